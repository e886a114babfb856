"""Gives the tensors of a graph the types and ranks that they have on the example.

The exporter needs them, and cannot infer them for what comes out of a list or round a loop.
"""

from typing import Any

import torch

from unbent._torch.graphs import all_nodes
from unbent._torch.script import operators

PLACEHOLDER = torch.zeros(0, dtype=torch.complex64)
"""Stands for a tensor that is never read, until the type of those that take its place is known."""

_seen: dict[int, set[tuple[Any, int]]] = {}


def _note(tensor: Any, site: int) -> None:
    if tensor.dtype != PLACEHOLDER.dtype or tensor.numel():
        _seen.setdefault(site, set()).add((tensor.dtype, tensor.dim()))


operators.define("note(Tensor(a!) tensor, int site) -> ()", _note)


def _typed(dtype: Any, rank: int) -> Any:
    return torch._C.TensorType.create_from_tensor(torch.zeros((), dtype=dtype)).with_sizes([None] * rank)


def without_sizes(value_type: Any) -> Any:
    """A traced part has the example's sizes in its types."""
    if value_type.kind() != "TensorType":
        return value_type
    if value_type.dtype() is None or value_type.dim() is None:
        return torch._C.TensorType.get()
    return _typed(value_type.dtype(), value_type.dim())


def _tensors(graph: Any) -> list[Any]:
    outputs = (
        value for node in all_nodes(graph) if node.kind() != "prim::Constant" for value in node.outputs()
    )
    return [value for value in outputs if value.type().kind() == "TensorType"]


def _observe(graph: Any, inputs: tuple[Any, ...]) -> dict[int, set[tuple[Any, int]]]:
    noting = graph.copy()
    for site, value in enumerate(_tensors(noting)):
        with noting.insert_point_guard(value.node().owningBlock().returnNode()):
            noting.insertNode(noting.create("unbent::note", [value, noting.insertConstant(site)], 0))
    _seen.clear()
    with torch.jit.optimized_execution(False):
        torch._C._create_function_from_graph("observe", noting)(*inputs)
    return dict(_seen)


def _replace_placeholders(graph: Any, node: Any) -> None:
    """In each place from which an output of an If or a Loop may come."""
    ends = [block.returnNode() for block in node.blocks()] + [node] * (node.kind() == "prim::Loop")
    for back, output in enumerate(reversed(list(node.outputs())), 1):
        places = [(end, end.inputsSize() - back) for end in ends]
        types = [each.type() for each in (output, *(end.inputsAt(at) for end, at in places))]
        known = [
            each
            for each in types
            if each.kind() == "TensorType" and each.dtype() not in (None, PLACEHOLDER.dtype)
        ]
        for end, at in places:
            value = end.inputsAt(at)
            if value.type().kind() == "TensorType" and value.type().dtype() == PLACEHOLDER.dtype:
                zeros = torch.zeros([0] * known[0].dim(), dtype=known[0].dtype()) if known else torch.zeros(0)
                with graph.insert_point_guard(end):
                    end.replaceInput(at, graph.insertConstant(zeros))
        if known and output.type().dtype() is None:
            output.setType(without_sizes(known[0]))


def add_types(graph: Any, inputs: tuple[Any, ...]) -> None:
    seen = _observe(graph, inputs)
    for site, value in enumerate(_tensors(graph)):
        if len(seen.get(site, ())) == 1:
            value.setType(_typed(*seen[site].pop()))
    for node in reversed(list(all_nodes(graph))):
        if node.kind() in ("prim::If", "prim::Loop"):
            _replace_placeholders(graph, node)
    torch._C._jit_pass_dce(graph)
