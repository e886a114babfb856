"""A `PackedSequence` stays padded, as ONNX's recurrent operators take it, from its packing to its unpacking."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.onnx import symbolic_opset9

from unbent._torch.script import operators, recipes
from unbent._torch.script.emit import INT, TENSOR, Emitter, Value, is_constant
from unbent._torch.script.layouts import Unsupported

RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@dataclass
class Data:
    padded: Value
    """Time first."""


@dataclass
class BatchSizes:
    lengths: Value


def _run(name: str, padded: Any, lengths: Any, *others: Any) -> tuple[Any, ...]:
    data, batch_sizes = torch._VF._pack_padded_sequence(padded, lengths.long().cpu(), False)
    data, *states = getattr(torch, name)(data, batch_sizes, *others)
    return torch._VF._pad_packed_sequence(data, batch_sizes, False, 0.0, len(padded))[0], *states


for _name in RECURRENT:
    _state, _states = ("Tensor[]", "Tensor, Tensor") if _name == "lstm" else ("Tensor", "Tensor")
    operators.define(
        f"{_name}(Tensor padded, Tensor lengths, {_state} state, Tensor[] weights, bool has_biases, int layers, "
        f"float dropout, bool trains, bool is_bidirectional) -> (Tensor, {_states})",
        partial(_run, _name),
        getattr(symbolic_opset9, _name),
    )


def lower(emit: Emitter, node: Any, inputs: list[Any]) -> list[Any]:
    """For `_pack_padded_sequence`, and each operator that takes what it gives."""
    name, first = node.kind().split("::")[1], inputs[0]
    is_of_front = len(inputs) > 1 and all(is_constant(each) and each.toIValue() == 0 for each in inputs[1:])
    if name == "_pack_padded_sequence":
        padded = emit.op("aten::transpose", TENSOR, first, 0, 1) if _flag(inputs[2]) else first
        return [Data(padded), BatchSizes(inputs[1])]
    if name in RECURRENT:
        lengths = emit.paste(recipes.cast, inputs[1].lengths, torch.int32)
        layer = emit.node(f"unbent::{name}", first.padded, lengths, *inputs[2:])
        padded, *states = (layer.addOutput().setType(TENSOR) for _ in node.outputs())
        return [Data(padded), *states]
    if name == "_pad_packed_sequence":
        padded = emit.paste(recipes.padded_to, first.padded, inputs[1].lengths, *inputs[3:])
        return [
            emit.op("aten::transpose", TENSOR, padded, 0, 1) if _flag(inputs[2]) else padded,
            inputs[1].lengths,
        ]
    if name in ("dtype", "device"):
        return [
            emit.op(
                node.kind(), node.output().type(), first.padded if isinstance(first, Data) else first.lengths
            )
        ]
    if isinstance(first, BatchSizes) and name == "select" and is_of_front:
        return [emit.tensor(emit.op("aten::size", INT, first.lengths, 0), int)]
    if isinstance(first, BatchSizes) and name == "size" and is_of_front:
        return [emit.number(emit.on_column("max", first.lengths), int)]
    raise Unsupported(f"{node.kind()} cannot take a PackedSequence's data; only recurrent layers can")


def _flag(value: Value) -> bool:
    if not is_constant(value):
        raise Unsupported("batch_first must be a constant")
    return bool(value.toIValue())
