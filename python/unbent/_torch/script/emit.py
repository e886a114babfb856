"""Writes nodes into a new TorchScript graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from unbent._torch.script import recipes
from unbent._torch.script.layouts import Column, Number

Value = Any
TENSOR, INT, BOOL = torch._C.TensorType.get(), torch._C.IntType.get(), torch._C.BoolType.get()
SEQUENCE = torch._C.ListType.ofTensors()
_CONVERSIONS = {
    int: ("Long", "aten::Int", INT),
    bool: ("Bool", "aten::Bool", BOOL),
    float: ("Double", "aten::Float", torch._C.FloatType.get()),
    complex: ("", "aten::item", torch._C.NumberType.get()),
}


def is_constant(value: Any) -> bool:
    return isinstance(value, torch._C.Value) and value.node().kind() == "prim::Constant"


def is_none(value: Any) -> bool:
    return isinstance(value, torch._C.Value) and value.type().kind() == "NoneType"


@cache
def _graph_of(recipe: Callable[..., Any]) -> Any:
    graph = torch.jit.script(recipe).inlined_graph
    torch._C._jit_pass_constant_pooling(graph)
    return graph


class Emitter:
    def __init__(self) -> None:
        self.graph = torch._C.Graph()
        self._constants: dict[tuple[type, str], Value] = {}

    def constant(self, constant: Any) -> Value:
        """At the top of the graph, and once, so that equal constants are one value."""
        key = type(constant), str(id(constant)) if isinstance(constant, torch.Tensor) else repr(constant)
        if key not in self._constants or isinstance(constant, torch.Tensor):
            with self.before(next(iter(self.graph.nodes()), self.graph.return_node())):
                self._constants[key] = self.graph.insertConstant(constant)
        return self._constants[key]

    @contextmanager
    def before(self, node: Any) -> Iterator[None]:
        with self.graph.insert_point_guard(node):
            yield

    def _values(self, arguments: tuple[Any, ...]) -> list[Value]:
        return [each if isinstance(each, torch._C.Value) else self.constant(each) for each in arguments]

    def node(self, kind: str, *arguments: Any) -> Any:
        """With no outputs yet."""
        return self.graph.insertNode(self.graph.create(kind, self._values(arguments), 0))

    def op(self, kind: str, result_type: Any, *arguments: Any) -> Value:
        return self.node(kind, *arguments).addOutput().setType(result_type)

    def paste(self, recipe: Callable[..., Any], *arguments: Any) -> Value:
        (result,) = self.graph.insertGraph(_graph_of(recipe), self._values(arguments))
        return list(result.node().inputs()) if result.type().kind() == "TupleType" else result

    def on_column(self, action: str, column: Value, *arguments: Any) -> Value:
        form = "sequence" if column.type().kind() == "ListType" else "vector"
        return self.paste(getattr(recipes, f"{form}_{action}"), column, *arguments)

    def column(self, column: Column, entries: list[Value]) -> Value:
        if column.is_sequence:
            return self.op("prim::ListConstruct", SEQUENCE, *entries)
        if not entries:
            return self.constant(torch.zeros(0, dtype=getattr(torch, str(column.dtype))))
        return self.paste(recipes.vector_of, self.op("prim::ListConstruct", SEQUENCE, *entries))

    def tensor(self, number: Value, kind: type) -> Value:
        """A tensor with no axes, of the type in which `kind` is held."""
        if number.type().kind() != "TensorType":
            number = self.op("prim::NumToTensor", TENSOR, number)
        return self.op("unbent::scalar", TENSOR, number, _CONVERSIONS[kind][0])

    def entry(self, number: Value, layout: Number) -> Value:
        return self.tensor(number, float if layout.kind is complex else layout.kind)

    def number(self, value: Value, kind: type) -> Value:
        """Python's conversion of a tensor or a number to `kind`."""
        _, conversion, result_type = _CONVERSIONS[kind]
        return self.op(conversion, result_type, self.tensor(value, kind))

    def floor_divide(self, a: Value, b: Value) -> Value:
        """The exporter's would round toward zero."""
        return self.number(self.paste(recipes.floor_divide, self.tensor(a, int), self.tensor(b, int)), int)

    def range_length(self, start: Value, stop: Value, step: int) -> Value:
        """The exporter's would be worked out in floats."""
        distance = self.paste(recipes.distance, *((start, stop) if step > 0 else (stop, start)), abs(step))
        return distance if abs(step) == 1 else self.floor_divide(distance, self.constant(abs(step)))
