"""`make_seeds.py OUT` writes the fuzzers' first inputs to OUT/model and OUT/tensor_file."""

import copy
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

ROOT = Path(__file__).parents[1]
LARGEST = 8192
sys.path[:0] = [str(ROOT / "tests/python"), str(ROOT / "bench/zoo")]


def with_constants(model: onnx.ModelProto, inputs: list[Any], first: int) -> onnx.ModelProto:
    """The tensor inputs from `first` on become initializers, which puts their values in reach."""
    result = copy.deepcopy(model)
    for index in reversed(range(first, len(inputs))):
        if model.graph.input[index].type.HasField("tensor_type"):
            name = result.graph.input.pop(index).name
            result.graph.initializer.append(numpy_helper.from_array(np.asarray(inputs[index]), name))
    return result


def with_open_sizes(model: onnx.ModelProto) -> onnx.ModelProto:
    result = copy.deepcopy(model)
    for value in result.graph.input[:1]:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return result


def models() -> Iterator[onnx.ModelProto]:
    import traps
    from random_graphs import random_model
    from standard_cases import standard_cases

    for _, case in sorted(standard_cases().items()):
        inputs = case.runs[0][0]
        partly = with_constants(case.model, inputs, 1)
        yield from (case.model, partly, with_open_sizes(partly), with_constants(case.model, inputs, 0))
    yield from (onnx.parser.parse_model(traps.HEADER + text) for text, _ in traps.TRAPS.values())
    yield from map(random_model, range(400))


def tensor_files() -> Iterator[bytes]:
    grid = np.arange(6).reshape(2, 3)
    for array in (
        grid,
        grid.astype(">f4"),
        np.asfortranarray(grid > 2),
        grid.astype(str),
        grid[:0],
        grid[0, 0],
    ):
        arrays: dict[str, Any] = {"x": array, "s[0]": array}
        for save in (np.savez, np.savez_compressed):
            save(buffer := io.BytesIO(), **arrays)
            yield buffer.getvalue()
        np.save(buffer := io.BytesIO(), array)
        yield buffer.getvalue()
    for code in onnx.helper.get_all_tensor_dtypes():
        elements: list[Any] = ["a", "b"] if code == onnx.TensorProto.STRING else [1, 1]
        tensor = onnx.helper.make_tensor("x", code, [2], elements)
        yield tensor.SerializeToString()
        yield numpy_helper.from_array(numpy_helper.to_array(tensor)).SerializeToString()


def write(folder: Path, seeds: Iterator[bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(dict.fromkeys(seeds)):
        if len(seed) <= LARGEST:
            (folder / f"seed{index}").write_bytes(seed)


if __name__ == "__main__":
    write(Path(sys.argv[1], "model"), (model.SerializeToString() for model in models()))
    write(Path(sys.argv[1], "tensor_file"), tensor_files())
