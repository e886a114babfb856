"""From a PyTorch module to a session in one call."""

import warnings
from collections.abc import Sequence
from typing import Any

from unbent._device import DeviceTensor, is_on_gpu
from unbent._dtypes import TYPES, code_of
from unbent._errors import Error
from unbent._options import SessionOptions
from unbent._session import InferenceSession

# A share of the largest magnitude, wide enough for bfloat16.
_ROUGHLY = 0.05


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

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Gives the only output, or a tuple of them; on the GPU if any input is."""
        names = [name for name, *_ in self._sess.inputs()]
        if len(inputs) > len(names):
            raise Error(f"expected at most {len(names)} inputs, found {len(inputs)}")
        feed = dict(zip(names, inputs, strict=False), **named)
        outputs = tuple(map(_to_torch, self._run(None, feed, None, any(map(is_on_gpu, feed.values())))))
        return outputs[0] if len(outputs) == 1 else outputs


def _check_export(module: Any, session: TorchSession, inputs: tuple[Any, ...]) -> None:
    """Exporters have faults of their own, which would otherwise pass for ours, or go unseen."""
    import torch

    if len(inputs) != len(session.get_inputs()) or not all(map(torch.is_tensor, inputs)):
        return
    with torch.no_grad():
        results = session(*inputs), module(*(tensor.clone() for tensor in inputs))
    found, answers = (result if isinstance(result, tuple) else (result,) for result in results)
    if len(found) != len(answers) or not all(map(torch.is_tensor, found + answers)):
        return
    for index, (ours, answer) in enumerate(zip(found, answers, strict=True)):
        ours, answer = ours.double(), answer.double()
        allowed = _ROUGHLY * float(answer.nan_to_num(0, 0, 0).abs().max()) if answer.numel() else 0
        if ours.shape != answer.shape or not torch.allclose(ours, answer, 0, allowed, equal_nan=True):
            message = f"output {index} of the export differs from the module's on the example"
            warnings.warn(f"{message}; unless it is random, try the other value of dynamo=", stacklevel=3)


def from_torch(
    module: Any,
    example_inputs: Any | Sequence[Any],
    sess_options: SessionOptions | None = None,
    **export_options: Any,
) -> TorchSession:
    """Exports a module in evaluation mode, loads it, and warns if the two differ on the example.

    Other keywords go to `torch.onnx.export`. Sizes are those of the example unless they name
    `dynamic_shapes` or `dynamic_axes`. The model must be under 2 GB.
    """
    import tempfile
    from pathlib import Path

    import torch

    inputs = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    scripted = isinstance(module, torch.jit.ScriptModule)
    options = {"dynamo": not scripted, "external_data": False, "verbose": False} | export_options
    modes = [(layer, layer.training) for layer in module.modules()]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        try:
            torch.onnx.export(module.eval(), inputs, path, **options)
            session = TorchSession(path.read_bytes(), sess_options)
            _check_export(module, session, inputs)
        finally:
            for layer, training in modes:
                layer.training = training
    return session
