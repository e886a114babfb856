"""The backend of `torch.compile(model, backend="unbent")`, which PyTorch finds by its entry point."""

import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from unbent._errors import Error
from unbent._options import SessionOptions, native_options
from unbent._torch.convert import convert


class _InferenceOnly(torch.autograd.Function):  # type: ignore[misc]
    """Without this, a model of several graphs would be trained in part, and nothing would say so."""

    @staticmethod
    def forward(context: Any, run: Callable[[], Sequence[Any]], *_: Any) -> tuple[Any, ...]:
        return tuple(run())

    @staticmethod
    def backward(context: Any, *_: Any) -> None:
        raise Error("the 'unbent' backend computes no gradients; train without it")


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _is_weight(node: Any, value: Any) -> bool:
    marks = node.meta.get("tensor_dict", {})
    return isinstance(value, torch.nn.Parameter) or "_dynamo_static_input_type" in marks


def _symbol(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) and not size.node.expr.is_number else None


@dataclass
class _Built:
    stamp: list[Any]
    """What the weights were, since the session has its own copy of them."""
    run: Callable[[Sequence[Any]], Sequence[Any]]
    watchers: list[Any]


class _CompiledGraph:
    """Dynamo passes the weights as inputs, and calls one graph for every module of a class."""

    def __init__(self, graph: Any, examples: Sequence[Any], options: SessionOptions) -> None:
        self._graph, self._options = graph, options
        nodes = graph.graph.find_nodes(op="placeholder")
        fakes = [node.meta.get("example_value") for node in nodes]
        self._weights = [at for at, pair in enumerate(zip(nodes, examples, strict=True)) if _is_weight(*pair)]
        others = [at for at in range(len(nodes)) if at not in self._weights]
        axes = {
            (at, axis): _symbol(size)
            for at in others
            if torch.is_tensor(fakes[at])
            for axis, size in enumerate(fakes[at].shape)
            if _symbol(size) is not None
        }
        places = {symbol: place for place, symbol in axes.items()}
        # An open size is an input of its own too.
        self._sizes = {at: places[_symbol(fakes[at])] for at in others if _symbol(fakes[at]) in places}
        self._inputs = [at for at in others if at not in self._sizes]
        auto = torch.export.Dim.AUTO
        self._shapes = tuple({axis: auto for each, axis in axes if each == at} for at in self._inputs)
        self._built: dict[tuple[Any, ...], _Built] = {}
        self._fixed: list[int] = []
        self._lock = threading.Lock()
        self._in_pytorch = lambda values: graph(*values)

    def __call__(self, *values: Any) -> Sequence[Any]:
        built = self._find(values)
        needs_gradients = torch.is_grad_enabled() and [
            each for each in values if getattr(each, "requires_grad", False)
        ]
        if needs_gradients and built.run is not self._in_pytorch:
            return list(_InferenceOnly.apply(lambda: built.run(values), *needs_gradients))
        return built.run(values)

    def _key(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return (*(id(values[at]) for at in self._weights), *(values[at] for at in self._fixed))

    def _find(self, values: Sequence[Any]) -> _Built:
        weights = [values[at] for at in self._weights]
        stamp = [(tensor.data_ptr(), _version(tensor)) for tensor in weights]
        with self._lock:
            built = self._built.get(self._key(values))
            if built is None or (built.stamp != stamp and built.run is not self._in_pytorch):
                run = self._build(values)
                key, table = self._key(values), self._built
                watchers = [weakref.ref(tensor, lambda _: table.pop(key, None)) for tensor in weights]
                built = table[key] = _Built(stamp, run, watchers)
        return built

    def _has_effects(self, values: Sequence[Any]) -> bool:
        """If the graph changes an input, or gives a view of one that later code may change."""
        with torch.inference_mode(False), torch.no_grad():
            copies = [each.clone() if torch.is_tensor(each) else each for each in values]
            tensors = list(filter(torch.is_tensor, copies))
            before = list(map(_version, tensors))
            outputs = list(filter(torch.is_tensor, self._graph(*copies)))
        memory = {tensor.untyped_storage().data_ptr() for tensor in tensors if tensor.numel()}
        is_view = (tensor.untyped_storage().data_ptr() in memory for tensor in outputs)
        return before != list(map(_version, tensors)) or any(is_view) or not outputs

    def _build(self, values: Sequence[Any]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        try:
            if self._has_effects(values):
                raise Error(
                    "it changes its inputs or buffers, or gives views of them; is the model in evaluation mode?"
                )
            return self._convert(values)
        except Error as error:
            warnings.warn(f"a graph runs in PyTorch: {error}", stacklevel=2)
            return self._in_pytorch

    def _convert(self, values: Sequence[Any]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        compiled = self

        class WithWeights(torch.nn.Module):  # type: ignore[misc]
            def forward(self, *inputs: Any) -> Any:
                given = dict(zip(compiled._inputs, inputs, strict=True))
                given |= {at: self.get_buffer(f"weight_{at}") for at in compiled._weights}
                given |= {at: given[each].size(axis) for at, (each, axis) in compiled._sizes.items()}
                return compiled._graph.forward(*(given[at] for at in sorted(given)))

        module = WithWeights()
        with torch.inference_mode(False):
            for at in self._weights:
                module.register_buffer(f"weight_{at}", values[at].detach())
            inputs = tuple(values[at] for at in self._inputs)
            session = convert(
                module, inputs, {}, self._options, "export", {"dynamic_shapes": (self._shapes,)}
            )
        constants = session._form.constants if session._form else {}
        self._fixed = [at for index, at in enumerate(self._inputs) if f"args[{index}]" in constants]
        return lambda values: session(*(values[at] for at in self._inputs))


def compile_graph(graph: Any, examples: Sequence[Any], options: dict[str, Any] | None = None) -> Any:
    """`options` are the fields of `SessionOptions`."""
    try:
        sess_options = SessionOptions(**options or {})
    except TypeError as error:
        raise Error(f"options: {error}") from None
    native_options(sess_options)
    return _CompiledGraph(graph, examples, sess_options)
