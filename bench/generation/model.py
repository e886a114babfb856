"""What a decoder's file says of its caches, and of the bytes that a token must read."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

# Inputs of which a token reads one row.
TABLES = {
    "Gather": [0],
    "GatherBlockQuantized": [0, 2, 3],
    "GroupQueryAttention": [7, 8],
    "RotaryEmbedding": [2, 3],
}


@dataclass
class Model:
    path: Path
    weight_bytes: int
    """Those that each token reads."""
    caches: dict[str, tuple[int, int, "np.dtype[Any]"]]
    """Heads, their width and type."""
    shares_buffer: bool

    def bytes_at(self, positions: int) -> int:
        row = sum(heads * width * dtype.itemsize for heads, width, dtype in self.caches.values())
        return self.weight_bytes + positions * row


def head_width(path: Path) -> int:
    """onnxruntime-genai's builder leaves it open in the model."""
    return int(json.loads(path.with_name("genai_config.json").read_text())["model"]["decoder"]["head_size"])


def describe(path: Path) -> Model:
    graph = onnx.load(path).graph
    read = {
        name
        for node in graph.node
        for index, name in enumerate(node.input)
        if index not in TABLES.get(node.op_type, [])
    }
    weights = sum(onnx.numpy_helper.to_array(each).nbytes for each in graph.initializer if each.name in read)
    caches = {}
    for value in graph.input:
        if value.name.startswith("past_key_values"):
            tensor = value.type.tensor_type
            width = tensor.shape.dim[3].dim_value or head_width(path)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            caches[value.name] = (tensor.shape.dim[1].dim_value, width, dtype)
    return Model(path, weights, caches, any(node.op_type == "GroupQueryAttention" for node in graph.node))
