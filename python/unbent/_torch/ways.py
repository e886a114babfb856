"""What the three ways of converting a module have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import TorchTensor

from unbent._torch.calls import Slot
from unbent._torch.example import Example, Inputs
from unbent._torch.sizes import Change, Place, Sizes
from unbent._torch.structure import NUMBERS, is_tensor, leaves, outline


@dataclass
class Request:
    example: Example
    sizes: Sizes
    names_sizes: bool
    """If the caller said which sizes are open."""
    options: dict[str, Any]
    """For `torch.onnx.export`."""
    folder: Path


@dataclass
class Export:
    model: Any
    inputs: dict[str, Any]
    """The graph's input for each path, or None where the exporter found no use for it."""
    result: Any
    """The outline of the module's result, with slots for the graph's outputs."""
    sizes: Sizes
    doubts: list[Change] = field(default_factory=list)
    """Sizes and numbers at which the module took a decision that the graph has built in."""
    dropped_checks: list[str] = field(default_factory=list)
    """The file and line of each `assert` or `raise` that is known to be missing."""


Attempt = Callable[[], Export]
_SYMBOLS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
NUMBER_TYPES = {int: torch.int64, float: torch.float64, bool: torch.bool}


class Flat(torch.nn.Module):  # type: ignore[misc]
    """The module with flat inputs and outputs, which is all that either exporter takes without fail."""

    def __init__(self, example: Example, inputs: Inputs) -> None:
        super().__init__()
        self.module = example.module
        # As an attribute, the exporters would copy and restore what it holds.
        self._call: Callable[[Any], Any] = lambda values: example.apply(
            example.target, inputs.arguments(values)
        )
        self._kinds = {
            path: type(value) for path, value in leaves("", example.result) if type(value) in NUMBERS
        }
        self.training = False

    def flatten(self, values: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        """Calls the module, and gives its outputs and their outline."""
        outputs = []

        def take(path: str, value: Any) -> Any:
            if kind := _SYMBOLS.get(type(value)):
                outputs.append(torch.scalar_tensor(value, dtype=NUMBER_TYPES[kind]))
                return Slot(kind)
            if not torch.is_tensor(value):
                if is_tensor(value):
                    raise TypeError(
                        f"the result has a {type(value).__name__} at {path or 'its top'}, not a tensor"
                    )
                return value
            outputs.append(torch.view_as_real(value) if value.is_complex() else value)
            # Tracing makes a tensor of a size.
            return Slot(complex if value.is_complex() else self._kinds.get(path))

        tree = outline("", self._call(values), take)
        return tuple(outputs), tree


def set_size(graph_input: Any, place: Place, size: int | str) -> None:
    graph_input.shape = ir.Shape(
        [size if axis == place.axis else each for axis, each in enumerate(graph_input.shape)]
    )


def as_tensors(value: Any) -> Any:
    """An input as the model takes it: a number is a tensor, a list of them a vector, and any other list a sequence."""
    if torch.is_tensor(value):
        return value.clone()
    first = next(leaf for _, leaf in leaves("", value))
    if torch.is_tensor(first):
        return [tensor.clone() for tensor in value]
    make = partial(torch.tensor, dtype=NUMBER_TYPES[type(first)])
    return list(map(make, value)) if isinstance(value, list) and isinstance(value[0], list) else make(value)


def stand_ins(inputs: Inputs) -> tuple[Any, ...]:
    """A tensor for each input: for a sequence, its first."""
    return tuple(
        each[0] if isinstance(each, list) else each for each in map(as_tensors, inputs.values.values())
    )


def _forget_sizes(model: Any) -> None:
    """The exporter declares those of a loop's first trip, and other engines believe it."""
    inner = [value for graph in model.graph.subgraphs() for value in graph.inputs[2:]]
    for value in inner + [value for node in model.graph.all_nodes() for value in node.outputs]:
        is_needed = value.shape is not None and value in model.graph.outputs
        value.shape = ir.Shape([None] * len(value.shape)) if is_needed else None


def export_torchscript(
    request: Request, sizes: Sizes, function: Any, inputs: Inputs, weights: Sequence[Any] = ()
) -> tuple[Any, dict[str, Any]]:
    """By PyTorch's older exporter. Gives the model, and its input for each path.

    The function takes `weights` after its inputs, and the model holds them.
    """
    # Names are all that tells the inputs apart, once the unused ones are gone.
    names = {path: f"unbent.{index}" for index, path in enumerate(inputs.values)}
    axes: dict[str, dict[int | None, str]] = {
        names[path]: {0: f"length_{index}"}
        for index, (path, value) in enumerate(inputs.values.items())
        if isinstance(value, list)
    }
    for index, (place, size) in enumerate(sizes.places.items()):
        if place.path in names:
            axes.setdefault(names[place.path], {})[place.axis] = size.name or f"size_{index}"
    path = request.folder / "model.onnx"
    held = {f"weight.{index}": tensor for index, tensor in enumerate(weights)}
    options = request.options | {
        "dynamo": False,
        "input_names": [*names.values(), *held],
        "dynamic_axes": axes,
    }
    torch.onnx.export(function, (*stand_ins(inputs), *weights), str(path), **options)
    model = ir.load(path)
    if any(node.op_type == "Loop" for node in model.graph.all_nodes()):
        _forget_sizes(model)
    kept = {value.name: value for value in model.graph.inputs}
    for name in filter(held.__contains__, kept):
        model.graph.inputs.remove(kept[name])
        kept[name].const_value = TorchTensor(held[name].contiguous(), name)
        model.graph.register_initializer(kept[name])
    return model, {path: kept.get(name) for path, name in names.items()}
