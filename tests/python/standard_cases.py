"""The cases that ship with onnx: those of single nodes, which it makes on demand, and its simple models."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


class Case(NamedTuple):
    model: onnx.ModelProto
    runs: list[tuple[list[Any], list[Any]]]
    """Inputs and answers."""
    rtol: float
    atol: float


def read_values(folder: Path, role: str, declared: Any) -> list[Any]:
    values = []
    for index in range(len(list(folder.glob(f"{role}_*.pb")))):
        message, convert = READERS[declared[index].type.WhichOneof("value")]
        values.append(convert(message.FromString((folder / f"{role}_{index}.pb").read_bytes())))
    return values


def as_array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def standard_cases() -> dict[str, Case]:
    cases = {}
    # Some make infinities and NaNs on purpose.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made: list[Any] = load_model_tests(kind="node")
    for case in made:
        runs = [([*map(as_array, inputs)], [*map(as_array, answers)]) for inputs, answers in case.data_sets]
        cases[case.name] = Case(case.model, runs, case.rtol, case.atol)
    for case in load_model_tests(kind="simple"):
        model = onnx.load(Path(case.model_dir) / "model.onnx")
        runs = [
            (
                read_values(folder, "input", model.graph.input),
                read_values(folder, "output", model.graph.output),
            )
            for folder in Path(case.model_dir).glob("test_data_set_*")
        ]
        cases[case.name] = Case(model, runs, case.rtol, case.atol)
    return cases
