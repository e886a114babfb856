"""Operators that TorchScript lacks: edits of a list that leave it as it was, and conversions of numbers.

Each can run, since a lowered graph is run on the example, and can be exported.
"""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch

_library = torch.library.Library("unbent", "DEF")
_FIRST_OPSET = 11
_ONNX_TYPES = {"Long": 7, "Bool": 9, "Double": 11}
_TORCH_TYPES = {"Long": torch.int64, "Bool": torch.bool, "Double": torch.float64}


def define(schema: str, run: Callable[..., Any], export: Callable[..., Any] | None = None) -> None:
    name = _library.define(schema)
    _library.impl(name, run, "CompositeImplicitAutograd")
    if export:
        torch.onnx.register_custom_op_symbolic(f"unbent::{name}", export, _FIRST_OPSET)


def restore_sequences(model: Any) -> None:
    """Makes each input that stood for a sequence the sequence itself."""
    for node in [node for node in model.graph if node.domain == "unbent"]:
        (first,) = node.inputs
        first.type, first.shape = ir.SequenceType(first.type), ir.Shape([None] * len(first.shape))
        ir.convenience.replace_all_uses_with(node.outputs, [first], replace_graph_outputs=True)
        model.graph.remove(node, safe=True)
    model.opset_imports.pop("unbent", None)


def _export_scalar(g: Any, tensor: Any, kind: Any) -> Any:
    found = tensor.type().scalarType()
    wanted = kind.node().s("value")
    if not wanted and found:
        wanted = "Double" if found in ("Half", "BFloat16", "Float", "Double") else "Long"
    if tensor.type().dim() != 0:
        tensor = g.op("Reshape", tensor, g.op("Constant", value_t=torch.zeros(0, dtype=torch.int64)))
    return g.op("Cast", tensor, to_i=_ONNX_TYPES[wanted]) if wanted and wanted != found else tensor


def _scalar(tensor: Any, kind: str) -> Any:
    return tensor.reshape(()).to(_TORCH_TYPES[kind or ("Double" if tensor.is_floating_point() else "Long")])


# The exporter takes int(), float() and .item() for no work at all, whatever the tensor's type and rank.
define("scalar(Tensor tensor, str kind) -> Tensor", _scalar, _export_scalar)
# The exporter mistakes the types of the inputs after a list, so it is given the list's first element alone.
define(
    "sequence(Tensor first, Tensor[] example) -> Tensor[]",
    lambda first, example: example,
    lambda g, first, example: g.op("unbent::Sequence", first).setType(
        torch._C.ListType(first.type().with_sizes([None] * first.type().dim()))
    ),
)
# Marks a traced submodule's call, with whether its other arguments are those of the trace.
define("as_traced(Tensor first, bool is_same) -> Tensor", lambda first, is_same: first)
define("ints(Tensor vector) -> int[]", torch.Tensor.tolist, lambda g, vector: vector)
define(
    "append(Tensor[] tensors, Tensor last) -> Tensor[]",
    lambda tensors, last: [*tensors, last],
    lambda g, tensors, last: g.op("SequenceInsert", tensors, last),
)
define(
    "insert(Tensor[] tensors, int at, Tensor new) -> Tensor[]",
    lambda tensors, at, new: [*tensors[:at], new, *tensors[at:]],
    lambda g, tensors, at, new: g.op("SequenceInsert", tensors, new, at),
)
define(
    "erase(Tensor[] tensors, int at) -> Tensor[]",
    lambda tensors, at: tensors[:at] + tensors[at + 1 :],
    lambda g, tensors, at: g.op("SequenceErase", tensors, at),
)
