"""Tries each way of converting a module, until one gives its answers."""

import contextlib
import io
import logging
import re
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch

from unbent._errors import Error
from unbent._options import SessionOptions, native_options
from unbent._torch import by_export, by_script, by_trace, files
from unbent._torch.calls import Slot
from unbent._torch.check import check_export
from unbent._torch.example import Example, fresh_name, is_sequence, values_of
from unbent._torch.session import TorchSession
from unbent._torch.sizes import Sizes, from_dynamic_axes, from_dynamic_shapes
from unbent._torch.structure import NUMBERS, Branch
from unbent._torch.ways import Export, Request, set_size

_WAYS = {
    "export": ("torch.export", by_export),
    "script": ("scripting", by_script),
    "trace": ("tracing", by_trace),
}
_LINES_OF_A_CAUSE = 12
_ADVICE = re.compile(r"TORCH_LOGS|TORCHDYNAMO_|https://|draft_export|guard_or_false")


@contextlib.contextmanager
def _for_inference(module: Any) -> Iterator[None]:
    """Quietly, since PyTorch prints pages about a way that fails, and the next may work."""
    modes = [
        (layer, layer.training)
        for layer in (module.modules() if module is not None else ())
        if hasattr(layer, "training")
    ]
    disabled, is_fused = logging.root.manager.disable, torch.backends.mha.get_fastpath_enabled()
    try:
        if module is not None:
            module.eval()
        logging.disable()
        # Its fused attention gives other values than the plain one at padded positions.
        torch.backends.mha.set_fastpath_enabled(False)
        with (
            mock.patch.object(torch._C, "_jit_onnx_log", lambda *_: None),
            warnings.catch_warnings(),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(is_fused)
        logging.disable(disabled)
        for layer, training in modes:
            layer.training = training


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None and not isinstance(error, Error):
        error = error.__cause__
    lines = [line for line in str(error).splitlines() if line.strip() and not _ADVICE.search(line)]
    name = "" if type(error).__module__.startswith("unbent") else f"{type(error).__name__}: "
    return name + "\n    ".join(line[:300] for line in lines[:_LINES_OF_A_CAUSE])


def _output_paths(tree: Any, path: str) -> Iterator[str]:
    if isinstance(tree, Branch):
        for key, child in tree.children.items():
            name = tree.shell._fields[key] if hasattr(tree.shell, "_fields") else key
            yield from _output_paths(
                child, f"{path}_{name}" if path or isinstance(name, str) else f"output_{name}"
            )
    elif isinstance(tree, Slot):
        count = len(getattr(tree.kind, "columns", [None]))
        yield from ((path or "output") + f"_{index}" * (count > 1) for index in range(count))


def _name_values(export: Export, input_names: dict[str, str], output_names: list[str]) -> dict[str, str]:
    """The same names whichever the way. Gives the input's name for each path."""
    graph, names = export.model.graph, {}
    taken = [*input_names.values(), *output_names]
    for path, value in export.inputs.items():
        if value is not None:
            value.name = names[path] = input_names.get(path) or fresh_name(path, taken)
            taken.append(value.name)
    renamed = {}
    for place, size in export.sizes.places.items():
        value = export.inputs.get(place.path)
        if value is not None and size.name and not isinstance(value.shape[place.axis], int):
            renamed[value.shape[place.axis]] = size.name
            set_size(value, place, size.name)
    paths = list(_output_paths(export.result, ""))
    if len(paths) != len(graph.outputs):
        raise Error(f"the export has {len(graph.outputs)} outputs, and the module {len(paths)}")
    for index, (path, value) in enumerate(zip(paths, list(graph.outputs), strict=True)):
        # An output may be an input, or another output.
        copy = ir.node("Identity", [value])
        graph.append(copy)
        graph.outputs[index] = output = copy.outputs[0]
        output.name = output_names[index] if index < len(output_names) else fresh_name(path, taken)
        output.type = value.type
        output.shape = (
            None if value.shape is None else ir.Shape([renamed.get(size, size) for size in value.shape])
        )
        taken.append(output.name)
    return names


class _Conversion:
    def __init__(
        self, example: Example, sess_options: SessionOptions | None, options: dict[str, Any]
    ) -> None:
        self._example, self._sess_options, options = example, sess_options, dict(options)
        self._output_names = list(options.pop("output_names", None) or [])
        self._input_names = self._name_inputs(
            options.pop("input_names", None) or [], options.pop("dynamo", None)
        )
        shapes, axes = options.pop("dynamic_shapes", None), options.pop("dynamic_axes", None)
        if shapes is not None:
            places = from_dynamic_shapes(example, shapes)
        else:
            places = from_dynamic_axes(example, axes or {}, self._input_names, self._output_names)
        self._request = Request(
            example, Sizes(example, places), shapes is not None or axes is not None, options, Path()
        )

    def _name_inputs(self, names: list[str], dynamo: bool | None) -> dict[str, str]:
        """As the exporter that `torch.onnx.export` would take counts them."""
        example = self._example
        is_old = dynamo is False or example.is_scripted
        arguments = example.in_signature_order() if is_old else example.arguments
        values = values_of(arguments, is_sequence if example.is_scripted else None)
        kinds = (torch.Tensor, list, *NUMBERS) if is_old else torch.Tensor
        return dict(zip((path for path, value in values if isinstance(value, kinds)), names, strict=False))

    def _load(self, way: str, export: Export) -> tuple[TorchSession, str | None]:
        """Gives the session, and how it differs from the module in what it refuses."""
        form = self._example.form(_name_values(export, self._input_names, self._output_names), export.inputs)
        if not form.inputs and any(torch.is_tensor(value) for _, value in values_of(self._example.arguments)):
            raise Error(
                "the export has no inputs, so it is a constant: the module ignores them, or they were frozen"
            )
        model, folder = files.store(export.model)
        session = TorchSession(model, self._sess_options)
        session.way, session._form, session._result, session._folder = way, form, export.result, folder
        return session, check_export(self._example, session, form, export)

    def by(self, way: str) -> tuple[TorchSession, str | None]:
        """Raises the failure of its last attempt, which asks least."""
        failure: Exception = Error("it has nothing to try")
        with tempfile.TemporaryDirectory(prefix="unbent-") as folder:
            for attempt in _WAYS[way][1].attempts(replace(self._request, folder=Path(folder))):
                try:
                    return self._load(way, attempt())
                except Exception as error:
                    failure = error
        raise failure

    def has_fixed_numbers(self, session: TorchSession) -> bool:
        given = {path for path, value in values_of(self._example.arguments) if type(value) in (int, float)}
        return session._form is not None and bool(given & session._form.constants.keys())


def _ways(way: str | None, dynamo: bool | None, is_scripted: bool) -> list[str]:
    if way is not None:
        if way not in _WAYS:
            raise Error(f"way: expected one of {list(_WAYS)}, found {way!r}")
        return [way]
    if dynamo:
        return ["export"]
    return ["script", "trace"] if dynamo is False or is_scripted else list(_WAYS)


def convert(
    target: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    sess_options: SessionOptions | None,
    way: str | None,
    options: dict[str, Any],
) -> TorchSession:
    native_options(sess_options or SessionOptions())
    example = Example(target, args, kwargs)
    ways = _ways(way, options.get("dynamo"), example.is_scripted)
    causes: dict[str, Exception] = {}
    best: tuple[TorchSession, str | None] | None = None
    with _for_inference(example.module):
        example.result  # noqa: B018
        conversion = _Conversion(example, sess_options, options)
        for each in ways:
            try:
                found = conversion.by(each)
            except Exception as error:
                causes[each] = error
            else:
                best = best if best and found[1] else found
            # Scripting may keep open what `torch.export` has built in; tracing would not.
            if best and (each != "export" or not (best[1] or conversion.has_fixed_numbers(best[0]))):
                break
    if best is None:
        lines = "".join(f"\n- {_WAYS[each][0]}: {_cause(error)}" for each, error in causes.items())
        raise Error(f"cannot convert the module:{lines}") from (causes[ways[0]] if len(ways) == 1 else None)
    session, flaw = best
    if flaw:
        warnings.warn(flaw, stacklevel=3)
    return session
