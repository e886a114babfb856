"""Quantised models with seeded random weights."""

import itertools
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

MICROSOFT = "com.microsoft"


class RandomGraph:
    """Builds a model and its feed. Calling it adds a node, whose array operands become initializers."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.feed: dict[str, NDArray[Any]] = {}
        self.names = (f"v{i}" for i in itertools.count())

    def integers(self, dtype: DTypeLike, *shape: int) -> NDArray[Any]:
        limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        return np.asarray(self.random.integers(limits.min, limits.max + 1, shape)).astype(dtype)

    def normal(self, *shape: int) -> NDArray[np.float32]:
        return self.random.standard_normal(shape, np.float32)

    def scales(self, *shape: int) -> NDArray[np.float32]:
        return np.asarray(self.random.uniform(0.01, 0.02, shape), np.float32)

    def input(self, array: Any) -> str:
        name = next(self.names)
        self.feed[name] = np.asarray(array)
        return name

    def name_of(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = next(self.names)
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def __call__(self, op_type: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        names = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, [self.name_of(i) for i in inputs], names, **attributes))
        return names[0] if outputs == 1 else names

    def model(self, *outputs: str) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feed.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", inputs, results, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def decoder(g: RandomGraph, tokens: int, past: int, layers: int, words: int, level: int = 0) -> list[str]:
    """One step of a Llama as wide as SmolLM2-135M, in 4 bits and ONNX Runtime's own operators.

    Gives the logits of the last token, then the new keys and values.
    """
    width, hidden, heads, kv_heads, head, block = 576, 1536, 9, 3, 64, 32

    def weights(rows: int, depth: int) -> tuple[Any, Any]:
        return g.integers(np.uint8, rows, depth // 2), g.scales(rows, depth // block) / 3

    def linear(x: str, depth: int, columns: int) -> Any:
        codes, scales = weights(columns, depth)
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": block, "accuracy_level": level}
        return g("MatMulNBits", x, codes.reshape(columns, -1, block // 2), scales, domain=MICROSOFT, **sizes)

    def norm(x: str) -> Any:
        return g("SimplifiedLayerNormalization", x, 1 + g.normal(width) / 10, axis=-1, epsilon=1e-5)

    angles = np.outer(np.arange(past + tokens), 1e4 ** np.linspace(0, -1, head // 2)).astype(np.float32)
    rotary = g.name_of(np.cos(angles)), g.name_of(np.sin(angles))
    lengths = g.input(np.array([past + tokens - 1], np.int32)), g.input(np.int32(past + tokens))
    table, scales = weights(words, width)
    ids = g.input(g.random.integers(words, size=(1, tokens)))
    x = g("GatherBlockQuantized", table, ids, scales, block_size=block, domain=MICROSOFT)
    caches = []
    for _ in range(layers):
        y = norm(x)
        qkv = [linear(y, width, count * head) for count in (heads, kv_heads, kv_heads)]
        cache = [g.input(g.normal(1, kv_heads, past, head)) for _ in "kv"]
        attention = {"num_heads": heads, "kv_num_heads": kv_heads, "do_rotary": 1, "domain": MICROSOFT}
        y, *cache = g("GroupQueryAttention", *qkv, *cache, *lengths, *rotary, outputs=3, **attention)
        caches += cache
        x = g("Add", x, linear(y, width, width))
        y = norm(x)
        gate = linear(y, width, hidden)
        y = g("Mul", g("Mul", gate, g("Sigmoid", gate)), linear(y, width, hidden))
        x = g("Add", x, linear(y, hidden, width))
    return [linear(norm(g("Gather", x, np.array([-1]), axis=1)), width, words), *caches]
