"""`quantise_cases.py ZOO NAME_int8...` quantises cases to QDQ, as ONNX Runtime's documentation advises."""

import sys
import tempfile
from pathlib import Path

import answers
import numpy as np
import onnxruntime
from onnxruntime import quantization


class OneFeed:
    def __init__(self, feed: answers.Arrays) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> answers.Arrays | None:
        return next(self.feeds, None)


def quantise(source: Path, folder: Path) -> None:
    """The right answer is that of the file as it is written: floats between the roundings."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    arrays = answers.load(source / "io.npz")
    inputs = onnxruntime.InferenceSession(source / "model.onnx", options).get_inputs()
    feed = {value.name: arrays[value.name] for value in inputs}
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        prepared = Path(scratch) / "model.onnx"
        quantization.quant_pre_process(source / "model.onnx", prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            folder / "model.onnx",
            OneFeed(feed),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    outputs = dict(zip((value.name for value in session.get_outputs()), session.run(None, feed), strict=True))
    np.savez(folder / "io.npz", allow_pickle=False, **feed, **outputs)


if __name__ == "__main__":
    zoo = Path(sys.argv[1])
    for name in sys.argv[2:]:
        quantise(zoo / name.removesuffix("_int8"), zoo / name)
