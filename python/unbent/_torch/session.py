"""A session that is called as its module was."""

import os
from pathlib import Path
from typing import Any

from unbent._device import DeviceTensor, is_on_gpu
from unbent._dtypes import TYPES, code_of
from unbent._errors import Error
from unbent._session import InferenceSession, build_engine
from unbent._torch import files
from unbent._torch.calls import CallForm, result_of


def _to_torch(value: Any) -> Any:
    import torch

    if value is None:
        return None
    if isinstance(value, list):
        return [_to_torch(element) for element in value]
    if isinstance(value, DeviceTensor) or TYPES[code_of(value.dtype)].built_in:
        return torch.from_dlpack(value)
    return torch.from_dlpack(value.view(f"i{value.itemsize}")).view(getattr(torch, value.dtype.name))


def _viewed(value: Any) -> Any:
    """A shortcut for most tensors, which saves microseconds that a small model would notice."""
    try:
        return value.numpy()
    except (AttributeError, RuntimeError, TypeError):
        return value


class TorchSession(InferenceSession):
    """A session that can also be called as its module was, with PyTorch tensors in and out."""

    way: str | None = None
    """How `from_torch` converted the module: "export", "script" or "trace"."""
    _form: CallForm | None = None
    _result: Any = None
    _folder: files.Folder | None = None

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Gives what the module would, with its tensors on the GPU if any input is.

        A session that was made from a file gives its only output, or a tuple of them.
        """
        if self._form is None:
            names = [value.name for value in self.get_inputs()]
            self._form = CallForm(names, inputs={name: name for name in names})
        feed = {name: _viewed(value) for name, value in self._form.feed(inputs, named).items()}
        outputs = self._run(None, feed, None, any(map(is_on_gpu, feed.values())))
        if self.way:
            return result_of(self._result, outputs, _to_torch)
        return _to_torch(outputs[0]) if len(outputs) == 1 else tuple(map(_to_torch, outputs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes ONNX if the name ends in `.onnx`, or an engine file if it ends in `.unbent`."""
        path, model = Path(path), self._model_path or self._model_bytes or b""
        if path.suffix == ".onnx":
            files.save_onnx(model, path)
        elif path.suffix == ".unbent":
            with files.as_file(model, path) as source:
                build_engine(source, path, self._sess_options)
        else:
            raise Error(f"save: expected a name that ends in .onnx or .unbent, found '{path.name}'")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_folder"}
