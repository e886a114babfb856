"""A row of the sweep: one operator, on operands of one dtype and size."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from answers import Arrays
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Shape = tuple[int, ...]
F32 = "float32"
OPSETS = {"ai.onnx.ml": 3, "com.microsoft": 1}
# ONNX Runtime lacks the later versions of some operators.
LATEST_OPSETS = (24, 21)


@dataclass(frozen=True)
class Operand:
    """Random elements, of the row's dtype unless it has its own."""

    shape: Shape
    low: float = -2
    high: float = 2
    dtype: str | None = None
    constant: bool = False

    def make(self, dtype: str, random: np.random.Generator) -> NDArray[Any]:
        dtype = self.dtype or dtype
        if dtype == "bool":
            return np.asarray(random.random(self.shape) < 0.5)
        if dtype == "str":
            words = np.array([f"word {number}" for number in range(1000)], object)
            return np.asarray(words[random.integers(0, len(words), self.shape)])
        if "int" in dtype:
            usual = (self.low, self.high) == (-2, 2)
            low, high = (0 if dtype[0] == "u" else -100, 100) if usual else (self.low, self.high)
            return np.asarray(
                random.integers(int(np.ceil(low)), int(high) + 1, self.shape, np.dtype(dtype).type)
            )
        uniform = random.random(self.shape, np.float32)
        return np.asarray(uniform * (self.high - self.low) + self.low, dtype)


def x(*shape: int, low: float = -2, high: float = 2, dtype: str | None = None) -> Operand:
    return Operand(shape, low, high, dtype)


def w(*shape: int, low: float = -2, high: float = 2, dtype: str | None = None) -> Operand:
    return Operand(shape, low, high, dtype, constant=True)


def indices(count: int, *shape: int) -> Operand:
    return Operand(shape, 0, count - 1, "int64")


def floats(*values: float) -> Any:
    return np.array(values, np.float32)


@dataclass(frozen=True)
class Fed:
    """An input that is given at each run, where a plain array would be a constant."""

    array: NDArray[Any]


@dataclass(frozen=True)
class Row:
    operator: str
    """With its domain before a colon, if it has one."""
    detail: str
    dtype: str
    operands: tuple[Any, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    opset: int | None = None

    def arrays(self) -> tuple[Arrays, Arrays]:
        """The feed and the constants."""
        random = np.random.default_rng(0)
        feed: Arrays = {}
        constants: Arrays = {}
        for index, operand in enumerate(self.operands):
            if isinstance(operand, Operand):
                (constants if operand.constant else feed)[f"x{index}"] = operand.make(self.dtype, random)
            elif isinstance(operand, Fed):
                feed[f"x{index}"] = operand.array
            elif operand is not None:
                constants[f"x{index}"] = np.asarray(operand)
        return feed, constants

    def model(self, feed: Arrays, constants: Arrays, open_sizes: bool, opset: int) -> bytes:
        """Open sizes that are equal have one name, as exporters give them."""
        domain, _, name = self.operator.rpartition(":")
        names = ["" if operand is None else f"x{index}" for index, operand in enumerate(self.operands)]
        results = [f"y{index}" for index in range(self.outputs)]
        inputs = [
            helper.make_tensor_value_info(
                key,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                [f"n{size}" if open_sizes and size > 1 else size for size in array.shape],
            )
            for key, array in feed.items()
        ]
        graph = helper.make_graph(
            [helper.make_node(name, names, results, domain=domain, **self.attributes)],
            "sweep",
            inputs,
            [onnx.ValueInfoProto(name=result) for result in results],
            [numpy_helper.from_array(array, key) for key, array in constants.items()],
        )
        versions = {"": opset} | OPSETS | ({domain: self.opset} if self.opset else {})
        opsets = [helper.make_opsetid(key, versions[key]) for key in {"", domain}]
        model: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
        return model


def rows(
    operators: str,
    dtypes: str,
    *operands: Any,
    detail: str = "",
    outputs: int = 1,
    opset: int | None = None,
    **attributes: Any,
) -> Iterator[Row]:
    """One for each operator and dtype, which are separated by spaces."""
    for operator in operators.split():
        for dtype in dtypes.split():
            yield Row(operator, detail, dtype, operands, attributes, outputs, opset)
