"""From a PyTorch module to a session in one call."""

from collections.abc import Mapping, Sequence
from typing import Any

from unbent._device import DeviceTensor, is_on_gpu
from unbent._dtypes import TYPES, code_of
from unbent._errors import Error
from unbent._options import SessionOptions
from unbent._session import InferenceSession
from unbent._torch_calls import Call, CallForm
from unbent._torch_check import check_export
from unbent._torch_export import Exporter


def _to_torch(value: Any) -> Any:
    import torch

    if value is None:
        return None
    if isinstance(value, list):
        return [_to_torch(element) for element in value]
    if isinstance(value, DeviceTensor) or TYPES[code_of(value.dtype)].built_in:
        return torch.from_dlpack(value)
    return torch.from_dlpack(value.view(f"i{value.itemsize}")).view(getattr(torch, value.dtype.name))


class TorchSession(InferenceSession):
    """A session that can also be called as its module was, with PyTorch tensors in and out."""

    _form: CallForm | None = None

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Gives the only output, or a tuple of them; on the GPU if any input is."""
        if self._form is None:
            names = [value.name for value in self.get_inputs()]
            self._form = CallForm(names, inputs={name: name for name in names})
        feed = self._form.feed(inputs, named)
        outputs = tuple(map(_to_torch, self._run(None, feed, None, any(map(is_on_gpu, feed.values())))))
        return outputs[0] if len(outputs) == 1 else outputs


def from_torch(
    module: Any,
    example_inputs: Any | Sequence[Any] | Mapping[str, Any] = (),
    sess_options: SessionOptions | None = None,
    **export_options: Any,
) -> TorchSession:
    """Exports a module in evaluation mode and loads it. Raises `Error` if the two give different answers.

    Other keywords go to `torch.onnx.export`; `kwargs` has the example's keyword arguments. Sizes are those
    of the example unless they name `dynamic_shapes` or `dynamic_axes`. The model must be under 2 GB.
    """
    import tempfile
    from pathlib import Path

    inputs = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    exporter = Exporter(module, Call(inputs, dict(export_options.pop("kwargs", None) or {})), export_options)
    modes = [(layer, layer.training) for layer in module.modules()]
    try:
        module.eval()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            names = exporter.export(path)
            session = TorchSession(path.read_bytes(), sess_options)
        session._form = exporter.form(names, session)
        if exporter.example.has_data() and not session.get_inputs():
            raise Error(
                "the export has no inputs, so it is a constant: either the module ignores them, or tracing froze "
                "their values, as it does for .item(), .tolist(), .numpy(), .data and inputs that are not tensors"
            )
        check_export(module, session, session._form, exporter.example)
    finally:
        for layer, training in modes:
            layer.training = training
    return session
