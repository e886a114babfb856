"""Makes a TorchScript graph of a module: as it is, or of a copy whose parts are respelled, or traced."""

import contextlib
import copy
import enum
import inspect
from collections import namedtuple
from functools import cached_property
from typing import Any

import torch

from unbent._torch.by_trace import Traced
from unbent._torch.calls import Slot
from unbent._torch.example import Example, Inputs, values_of
from unbent._torch.script.layouts import Unsupported
from unbent._torch.script.observe import Observation, type_of
from unbent._torch.script.repair import Repairer, define
from unbent._torch.structure import NUMBERS, PLAIN, Branch

# Their scripted code chooses fused operators that the exporter lacks.
_ALWAYS_TRACED = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer, torch.nn.TransformerEncoder)


def _expression(tree: Any, slots: Any, namespace: dict[str, Any]) -> str:
    """Source that builds an outlined value. An object becomes a named tuple."""
    if isinstance(tree, Slot):
        return str(next(slots))
    if not isinstance(tree, Branch):
        if isinstance(tree, float):
            return f"float('{tree}')"
        return repr(tree) if isinstance(tree, (*PLAIN, torch.dtype)) else "None"
    items = {key: _expression(child, slots, namespace) for key, child in tree.children.items()}
    listed = "".join(f"{item}, " for item in items.values())
    if tree.shell is list:
        return f"[{listed}]"
    if isinstance(tree.shell, type) and not hasattr(tree.shell, "_fields"):
        return f"({listed})"
    if isinstance(tree.shell, dict) and not hasattr(tree.shell, "__dataclass_fields__"):
        return "{" + ", ".join(f"{key!r}: {item}" for key, item in items.items()) + "}"
    name = f"Record{len(namespace)}"
    if isinstance(tree.shell, type):
        namespace[name] = tree.shell
    else:
        # A field that has no annotation is a tensor, so the others are left out.
        items = {key: item for key, item in items.items() if isinstance(tree.children[key], Slot)}
        namespace[name] = namedtuple(name, list(items), rename=True)
    return f"{name}({', '.join(items.values())})"


def _module(source: str, namespace: dict[str, Any], inner: Any) -> Any:
    forward = define(source, namespace, "a call")["forward"]
    module = type("Caller", (torch.nn.Module,), {"forward": forward})()
    module.inner = inner
    return module.eval()


def _entry_graph(target: Any, example: Example, inputs: Inputs) -> tuple[Any, Any]:
    """A frozen module that takes the inputs flat and has the other arguments built in, and its graph."""
    namespace: dict[str, Any] = {"function": target}
    owner = target if isinstance(target, torch.nn.Module) else getattr(target, "__self__", None)
    callee = (
        "function" if owner is None else "self.inner" if owner is target else f"self.inner.{target.__name__}"
    )
    names = [f"input_{index}" for index in range(len(inputs.values))]
    parameters = "".join(
        f", {name}: {type_of(value)}" for name, value in zip(names, inputs.values.values(), strict=True)
    )
    slots = iter(names)
    arguments = [
        f"{name}=" * (index >= example.by_position) + _expression(tree, slots, namespace)
        for index, (name, tree) in enumerate(inputs.tree.children.items())
    ]
    source = f"def forward(self{parameters}):\n    return {callee}({', '.join(arguments)})\n"
    frozen = torch._C._freeze_module(torch.jit.script(_module(source, namespace, owner)).eval()._c)
    return frozen, frozen._get_method("forward").graph


def _traced(module: Any, calls: list[tuple[tuple[Any, ...], dict[str, Any]]], source: "Source") -> Any:
    """A module that can be scripted, and is called as this one was."""
    if not calls:
        raise Unsupported("the example does not call it")
    examples = [Example(module, (*args, {}) if not kwargs else args, kwargs) for args, kwargs in calls]
    example, inputs = examples[0], examples[0].inputs(())
    if any(other.inputs(()).tree != inputs.tree for other in examples):
        raise Unsupported("it is called in several ways")
    flat = Traced(example, inputs)
    traced = torch.jit.trace(flat, tuple(inputs.values.values()), check_trace=False)
    source.thresholds |= flat.thresholds
    source.traced_checks += flat.dropped_checks
    namespace: dict[str, Any] = {}
    types = {name: type_of(value) for name, value in example.arguments.items()}
    parameters = "".join(f", {name}: {each}" for name, each in types.items())
    constants = [
        f"{path} == {_expression(value, None, namespace)}"
        for path, value in values_of(example.arguments)
        if isinstance(value, (*NUMBERS, str))
    ]
    first, *others = inputs.values
    operands = ", ".join([f"torch.ops.unbent.as_traced({first}, {' and '.join(constants) or True})", *others])
    result = _expression(flat.result, (f"outputs[{index}]" for index in range(2**31)), namespace)
    text = f"def forward(self{parameters}):\n    outputs = self.inner({operands})\n    return {result}\n"
    return torch.jit.script(_module(text, namespace, traced))


class _Copier:
    def __init__(self, example: Example, prefers_tracing: bool, source: "Source") -> None:
        self._observation, self._prefers_tracing, self._source = Observation(example), prefers_tracing, source
        self.repairer = Repairer(self._observation, example.function, source.keeps_checks, source.checks)

    def _is_used(self, module: Any) -> bool:
        return any(
            each in self._observation.calls or each in self._observation.users for each in module.modules()
        )

    def copy(self, module: Any, child_of: Any) -> Any:
        """Shares the module's weights."""
        if isinstance(module, torch.jit.ScriptModule):
            return module
        kind = type(module)
        members: dict[str, Any] = {}
        for name in dir(kind):
            member = inspect.getattr_static(kind, name)
            if isinstance(member, staticmethod) and self.repairer.ran(member.__func__):
                members[name] = staticmethod(self.repairer.repair(member.__func__))
            elif self.repairer.ran(member) and not name.startswith("__"):
                members[name] = self.repairer.repair(member)
        if members:
            # TorchScript compiles `forward` even where only another method is called.
            members.setdefault("forward", torch.nn.Module.forward)
            flags = [name for name, value in vars(module).items() if isinstance(value, PLAIN)]
            members["__constants__"] = [
                name for name in flags if name != "training" and not name.startswith("_")
            ]
        shadow = copy.copy(module)
        if members:
            shadow.__class__ = type(kind.__name__, (kind,), members)
        shadow._modules = {
            name: None if child is None else child_of(child) for name, child in module._modules.items()
        }
        return shadow

    def respelled(self, module: Any) -> Any:
        return self.copy(module, self.respelled)

    def _scripted(self, module: Any) -> Any:
        if any(isinstance(each, _ALWAYS_TRACED) for each in module.modules()):
            raise Unsupported("its scripted form cannot be exported")
        respelled = self.respelled(module)
        torch.jit.script(respelled)
        return respelled

    def _traced(self, module: Any) -> Any:
        return _traced(module, self._observation.calls.get(module, []), self._source)

    def scriptable(self, module: Any) -> Any:
        for form in (
            (self._traced, self._scripted) if self._prefers_tracing else (self._scripted, self._traced)
        ):
            with contextlib.suppress(Exception):
                return form(module)
        return self.copy(module, self.scriptable) if self._is_used(module) else torch.nn.Module()


class Repair(enum.Enum):
    NONE = enum.auto()
    SCRIPTING_FIRST = enum.auto()
    TRACING_FIRST = enum.auto()
    """For a submodule that TorchScript takes, but the exporter only if it is traced."""


class Source:
    def __init__(self, example: Example, repair: Repair, keeps_checks: bool) -> None:
        self._example, self._repair, self.keeps_checks = example, repair, keeps_checks
        self._failure: Exception | None = None
        self.thresholds: set[int] = set()
        """The numbers with which its traced parts compared sizes."""
        self.checks: dict[str, None] = {}
        """The file and line of each `assert` and `raise` that has been met."""
        self.traced_checks: list[str] = []
        """Of those on data in its traced parts."""

    @cached_property
    def _target(self) -> Any:
        example = self._example
        if self._repair is Repair.NONE:
            return example.target
        copier = _Copier(example, self._repair is Repair.TRACING_FIRST, self)
        if example.module is None:
            return copier.repairer.repair(example.target)
        module = copier.copy(example.module, copier.scriptable)
        return module if example.target is example.module else getattr(module, example.target.__name__)

    def graph(self, inputs: Inputs) -> tuple[Any, Any]:
        try:
            return _entry_graph(self._target, self._example, inputs)
        except Exception as error:
            # A second time, TorchScript complains only of what the first left behind.
            self._failure = self._failure or error
        raise self._failure
