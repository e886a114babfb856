"""Finds where a trace hands Python a value that came from the inputs' data, and so freezes what Python does with it.

PyTorch warns of every such conversion, but most are of sizes, and harmless.
"""

import ast
import linecache
import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch

from unbent._torch.graphs import all_nodes

_READ_VALUES = {
    *(
        "__array__",
        "__bool__",
        "__complex__",
        "__contains__",
        "__dlpack__",
        "__float__",
        "__index__",
        "__int__",
    ),
    *("allclose", "equal", "is_nonzero", "item", "numpy", "tolist"),
}
_READ_LENGTHS = {"__len__", "__iter__", "split", "unbind"}
_SIZE_OF_FIRST = ("aten::size", "aten::numel", "aten::dim", "aten::new_", "aten::_shape_as_tensor")
_SIZE_OF_SECOND = {"aten::type_as", "aten::expand_as", "aten::view_as", "aten::reshape_as"}
_SIZED_BY_DATA = ("nonzero", "masked_select", "unique", "argwhere", "bincount", "pack_padded", "Call")
_TORCH = str(Path(torch.__file__).parent)


class Frozen(Exception):
    pass


class _Reading(NamedTuple):
    value: Any
    name: str
    file: str
    line: int


def _only_checks(file: str, line: int) -> bool:
    """If the line is an `assert`, or the condition of a `raise`."""
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.Assert | ast.If) and node.lineno <= line <= (node.test.end_lineno or 0):
            return isinstance(node, ast.Assert) or (isinstance(node.body[0], ast.Raise) and not node.orelse)
    return False


def _is_tensor(value: Any) -> bool:
    return "Tensor" in value.type().annotation_str


def _integers_behind(value: Any, depth: int = 4) -> set[int]:
    """The constants in arithmetic on sizes."""
    node = value.node()
    if node.kind() == "prim::Constant":
        constant = value.toIValue()
        constant = constant.tolist() if torch.is_tensor(constant) and not constant.dim() else constant
        return {constant} if type(constant) is int else set()
    if not depth or node.kind() == "aten::size":
        return set()
    return {number for each in node.inputs() for number in _integers_behind(each, depth - 1)}


class _Flow:
    """Which values of a graph depend on the data, and which have sizes that do."""

    def __init__(self, graph: Any, inputs: list[Any]) -> None:
        self._data = {value.unique() for value in inputs}
        self._sized: set[int] = set()
        self._bases: dict[int, int] = {}
        for node in all_nodes(graph):
            self._follow(node)

    def _base(self, value: Any) -> int:
        return self._bases.get(value.unique(), value.unique())

    def has_data(self, value: Any) -> bool:
        return value.unique() in self._data or self._base(value) in self._data

    def is_sized_by_data(self, value: Any) -> bool:
        return value.unique() in self._sized

    def _picks_sizes(self, node: Any, inputs: list[Any]) -> bool:
        kind = node.kind()
        if any(word in kind for word in _SIZED_BY_DATA) or not kind.startswith(("aten::", "prim::")):
            return any(map(self.has_data, inputs))
        if kind == "aten::index":
            indices = filter(self.has_data, inputs[1].node().inputs())
            return any(
                _is_tensor(each) and each.type().dtype() in (torch.bool, torch.uint8) for each in indices
            )
        if kind in ("aten::where", "aten::repeat_interleave"):
            return self.has_data(inputs[len(inputs) > 1]) and (len(inputs) == 1 or kind != "aten::where")
        return kind != "aten::select" and any(self.has_data(each) and not _is_tensor(each) for each in inputs)

    def _follow(self, node: Any) -> None:
        kind, inputs = node.kind(), list(node.inputs())
        read = inputs[:1] if kind in _SIZE_OF_SECOND else inputs
        if kind.startswith(_SIZE_OF_FIRST) or kind.endswith("_like"):
            read = inputs[1:]
        is_sized = any(map(self.is_sized_by_data, inputs)) or self._picks_sizes(node, inputs)
        has_data = is_sized or any(map(self.has_data, read)) or kind.startswith("aten::rand")
        result = node.schema().rpartition("->")[2]
        for output in node.outputs():
            if "(a" in result or kind == "prim::ListUnpack":
                self._bases[output.unique()] = self._base(inputs[0])
            if has_data:
                self._data |= {output.unique(), self._base(output)} if "!" in result else {output.unique()}
            is_scalar = output.type().kind() == "TensorType" and output.type().dim() == 0
            if is_sized and _is_tensor(output) and not is_scalar:
                self._sized.add(output.unique())


class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, inputs: tuple[Any, ...]) -> None:
        super().__init__()
        self._inputs = [torch._C._get_value_trace(tensor) for tensor in inputs]
        self._readings: list[_Reading] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name in _READ_VALUES or name in _READ_LENGTHS:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_filename.startswith(_TORCH):
                frame = frame.f_back
            for tensor in filter(torch.is_tensor, args):
                value = torch._C._get_value_trace(tensor.detach() if tensor.requires_grad else tensor)
                self._readings.append(_Reading(value, name, frame.f_code.co_filename, frame.f_lineno))
        return function(*args, **kwargs or {})

    def conclude(self) -> tuple[set[int], list[str]]:
        """Raises `Frozen`, or gives the numbers with which Python compared sizes, and where it checked data."""
        flow = _Flow(torch._C._get_tracing_state().graph(), self._inputs)
        thresholds, checks = set(), []
        for value, name, file, line in self._readings:
            is_frozen = flow.is_sized_by_data(value) if name in _READ_LENGTHS else flow.has_data(value)
            if is_frozen and not _only_checks(file, line):
                raise Frozen(
                    f"the trace froze what Python did with the inputs' data, by {name.strip('_')}() at "
                    f"{file}:{line}: {linecache.getline(file, line).strip()}"
                )
            if is_frozen:
                checks.append(f"{file}:{line}")
            if name == "__bool__":
                thresholds |= _integers_behind(value)
        return thresholds, checks
