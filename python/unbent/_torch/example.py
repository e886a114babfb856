"""The call that is to be converted, and which of its values become the model's inputs."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from unbent._errors import Error
from unbent._torch.calls import CallForm, Slot
from unbent._torch.structure import NUMBERS, Branch, Whole, fill, is_tensor, leaves, outline

Arguments = dict[str, Any]
"""By name: those given by position, and then the keywords."""

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)


def _signature(function: Any) -> inspect.Signature:
    if not isinstance(function, torch.ScriptMethod | torch.jit.ScriptFunction):
        return inspect.signature(function)
    return inspect.Signature(
        [
            _Parameter(
                argument.name.replace(".", "_"),
                _Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else _Parameter.empty,
            )
            for argument in function.schema.arguments[isinstance(function, torch.ScriptMethod) :]
        ]
    )


def changed(arguments: Arguments, change: Callable[[str, Any], Any]) -> Arguments:
    return {name: fill(outline(name, value, change)) for name, value in arguments.items()}


def copied(arguments: Arguments) -> Arguments:
    """A module may change its inputs, and a tensor that is given twice would be traced as one."""
    return changed(arguments, lambda _, value: value.detach().clone() if torch.is_tensor(value) else value)


def values_of(arguments: Arguments, whole: Whole | None = None) -> Iterator[tuple[str, Any]]:
    for name, value in arguments.items():
        yield from leaves(name, value, whole)


def fresh_name(path: str, taken: Iterable[str]) -> str:
    name, others = re.sub(r"\W+", "_", path).strip("_") or "value", set(taken)
    while name in others:
        name += "_"
    return name


def is_sequence(_: str, value: Any) -> bool:
    """If a scripted graph can take this list at any length."""
    if type(value) is not list or not value:
        return False
    if all(map(torch.is_tensor, value)):
        return len({(tensor.dtype, tensor.dim()) for tensor in value}) == 1
    rows = value if all(type(row) is list for row in value) else [value]
    kinds = {type(number) for row in rows for number in row}
    return len(kinds) == 1 and kinds <= set(NUMBERS)


@dataclass
class Inputs:
    values: dict[str, Any]
    """The example's, by path."""
    tree: Branch
    """The arguments, with a slot for each of those."""

    def arguments(self, values: Iterable[Any]) -> Arguments:
        remaining = iter(values)
        return dict(fill(self.tree, lambda leaf: next(remaining) if isinstance(leaf, Slot) else leaf))


class Example:
    def __init__(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not callable(target):
            raise Error(f"expected a module, a method of one or a function, found a {type(target).__name__}")
        self.target = target
        owner = target if isinstance(target, torch.nn.Module) else getattr(target, "__self__", None)
        self.module = owner if isinstance(owner, torch.nn.Module) else None
        self.function = target.forward if isinstance(target, torch.nn.Module) else target
        self.is_scripted = isinstance(self.function, torch.ScriptMethod | torch.jit.ScriptFunction)
        self.signature = _signature(self.function)
        parameters = self.signature.parameters.values()
        self._positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        args, kwargs = self._with_keywords(args, kwargs)
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Error(f"the example does not suit the module's forward{self.signature}: {error}") from None
        self.by_position = len(args)
        self.arguments = CallForm(self._positional).arguments(args, kwargs)
        if self.is_scripted:
            numbers = {name: value for name, value in self._defaults.items() if type(value) in NUMBERS}
            self.arguments |= {name: value for name, value in numbers.items() if name not in self.arguments}
        for path, value in values_of(self.arguments):
            if is_tensor(value) and not torch.is_tensor(value):
                raise Error(f"'{path}' in the example is a {type(value).__name__}; expected a PyTorch tensor")

    def _with_keywords(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """As in `torch.onnx.export`, a mapping at the end holds keywords; here only if the module takes them."""
        if kwargs or not args or not hasattr(args[-1], "keys"):
            return args, kwargs
        try:
            self.signature.bind(*args[:-1], **args[-1])
        except TypeError:
            return args, kwargs
        return args[:-1], dict(args[-1])

    def apply(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        named = list(arguments.items())
        return function(*(value for _, value in named[: self.by_position]), **dict(named[self.by_position :]))

    def run(self, arguments: Arguments) -> Any:
        with torch.no_grad():
            return self.apply(self.target, copied(arguments))

    def accepts(self, arguments: Arguments) -> bool:
        try:
            self.run(arguments)
        except Exception:
            return False
        return True

    @cached_property
    def result(self) -> Any:
        try:
            return self.run(self.arguments)
        except Exception as error:
            raise Error(f"the module fails on the example: {type(error).__name__}: {error}") from error

    def in_signature_order(self) -> Arguments:
        order = list(self.signature.parameters)
        named = list(self.arguments.items())
        keywords = sorted(named[self.by_position :], key=lambda pair: [*order, pair[0]].index(pair[0]))
        return dict(named[: self.by_position] + keywords)

    def inputs(self, numbers: tuple[type, ...], whole: Whole | None = None) -> Inputs:
        """The tensors, the numbers of those classes, and the containers that are `whole`."""
        values = {}

        def take(path: str, value: Any) -> Any:
            if not (torch.is_tensor(value) or type(value) in numbers or (whole and whole(path, value))):
                return value
            values[path] = value
            return Slot()

        children = {name: outline(name, value, take, whole) for name, value in copied(self.arguments).items()}
        return Inputs(values, Branch({}, children))

    def form(self, names: dict[str, str], offered: Iterable[str]) -> CallForm:
        """`names` has the model's input for each path that has one, out of those `offered` to the exporter."""
        form = CallForm(self._positional, names, unused=set(offered) - names.keys())
        for path, value in form.values((), self._defaults | self.arguments):
            if path not in names and path not in form.unused:
                if is_tensor(value):
                    form.unused.add(path)
                else:
                    form.constants[path] = value
            if path in names and is_tensor(value):
                form.tensors.add(path)
        # A default that the example overrides with something of another structure never applies.
        known = form.inputs.keys() | form.constants.keys()
        form.defaults = {path: value for path, value in form.values((), self._defaults) if path in known}
        return form
