"""A model's answer in float64, by NumPy and onnx's reference operators; it shares no code with either engine.

For models that amplify rounding, where one float32 engine cannot judge another.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from answers import Arrays
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

Array = NDArray[Any]
# A sum of n terms in float32 errs as if each were off by about √n roundings, and n is up to a few thousand.
ROUNDINGS = 64
DRAWS = 4


class Conv(OpRun):
    """In one dimension, a product for each tap. onnx's own convolutions take minutes on audio."""

    def _run(self, x: Array, w: Array, b: Array | None = None, **given: Any) -> tuple[Array]:
        (stride,), (dilation,), pads = given["strides"], given["dilations"], given["pads"]
        x = np.pad(x, [(0, 0), (0, 0), pads])
        length = (x.shape[2] - dilation * (w.shape[2] - 1) - 1) // stride + 1
        x = x.reshape(len(x), given["group"], -1, x.shape[2])
        taps = np.moveaxis(w.reshape(given["group"], -1, *w.shape[1:]), -1, 0).copy()
        y = sum(tap @ x[..., at * dilation :: stride][..., :length] for at, tap in enumerate(taps))
        return (np.reshape(y, (len(x), len(w), length)) + (0 if b is None else b[:, None]),)


class ConvTranspose(OpRun):
    def _run(self, x: Array, w: Array, b: Array | None = None, **given: Any) -> tuple[Array]:
        (stride,), (before, after) = given["strides"], given["pads"]
        if (
            (given["group"], given["dilations"]) != (1, [1])
            or given["output_padding"]
            or given["output_shape"]
        ):
            raise NotImplementedError(f"ConvTranspose with {given}")
        y = np.zeros((len(x), w.shape[1], (x.shape[2] - 1) * stride + w.shape[2]))
        for at, tap in enumerate(w.T.copy()):
            y[..., at::stride][..., : x.shape[2]] += tap @ x
        return (y[..., before : y.shape[2] - after] + (0 if b is None else b[:, None]),)


class Erf(OpRun):
    """onnx's own rounds to float32."""

    def _run(self, x: Array) -> tuple[Array]:
        return (np.vectorize(math.erf, otypes=[np.float64])(x),)


class GatherElements(OpRun):
    """onnx's own refuses a negative axis."""

    def _run(self, data: Array, indices: Array, axis: int) -> tuple[Array]:
        return (np.take_along_axis(data, indices, axis),)


def _widened(model: onnx.ModelProto) -> onnx.ModelProto:
    single, double = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in [*model.graph.initializer, *(each.t for each in attributes if each.HasField("t"))]:
        if tensor.data_type == single:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == single:
            attribute.i = double
    return model


def _disturbed(model: onnx.ModelProto, seed: int) -> onnx.ModelProto:
    generator = np.random.default_rng(seed)
    weights = {node.input[1] for node in model.graph.node if node.op_type.startswith("Conv")}
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            array = onnx.numpy_helper.to_array(tensor)
            array = array * (1 + ROUNDINGS * 2.0**-24 * generator.uniform(-1, 1, array.shape))
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return model


class Float64Session:
    """Runs as a session does. With a seed, its convolutions' weights are off by up to `ROUNDINGS` roundings."""

    def __init__(self, path: Path, seed: int | None = None) -> None:
        model = _widened(onnx.load(path))
        operators = [Conv, ConvTranspose, Erf, GatherElements]
        self._evaluator = ReferenceEvaluator(
            model if seed is None else _disturbed(model, seed), new_ops=operators
        )

    def run(self, output_names: list[str] | None, feed: Arrays) -> list[Array]:
        wide = {name: x.astype(np.float64) if x.dtype == np.float32 else x for name, x in feed.items()}
        return [np.asarray(output) for output in self._evaluator.run(output_names, wide)]


class Oracle:
    """Allows an engine to be as far from the true answer as slightly wrong weights take it.

    That bound comes from the model and its input alone, so an engine's own noise cannot widen it.
    """

    def __init__(self, path: Path, call: Callable[[Float64Session], Array]) -> None:
        self._answer = call(Float64Session(path))
        moves = [self.distance(call(Float64Session(path, seed))) for seed in range(DRAWS)]
        self.allowed = float(np.sqrt(np.mean(np.square(moves))))
        if not math.isfinite(self.allowed):
            raise ValueError("the answer's shape depends on rounding; choose another input")

    def distance(self, found: Array) -> float:
        """The norm of the error, as a share of the answer's."""
        if found.shape != self._answer.shape:
            return math.inf
        return float(np.linalg.norm(found - self._answer) / np.linalg.norm(self._answer))

    def mismatch(self, found: Array) -> str | None:
        distance = self.distance(found)
        return (
            None
            if distance <= self.allowed
            else f"{distance:.2g} from float64, where {self.allowed:.2g} is allowed"
        )
