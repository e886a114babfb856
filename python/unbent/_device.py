"""Tensors on a GPU, which come and go through DLPack."""

from typing import Any

from unbent import _native
from unbent._errors import Error

# ONNX Runtime's key among a run's config entries, for a run that need not be finished when it returns.
UNSYNCHRONIZED = "disable_synchronize_execution_providers"

_DLPACK_CUDA = 2
_DLPACK_LEGACY_STREAM = 1
_DLPACK_NO_STREAM = -1


class DeviceTensor:
    """Give it to `torch.from_dlpack`, `cupy.from_dlpack` or another run."""

    def __init__(self, tensor: _native.DeviceTensor, source: Any = None) -> None:
        """A `source` is the other library's tensor whose memory this is."""
        self._tensor, self._source = tensor, source
        self.element_type, self.shape, self.address, self.device_id = tensor.describe()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        """The stream waits for the run that made it, and later runs wait before they use its memory again."""
        if options.get("copy") or options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceTensor can only be shared where it lies")
        if stream == _DLPACK_NO_STREAM:
            return self._tensor.capsule()
        return borrow(self, stream or 0).capsule()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.device_id


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA


def borrow(value: Any, stream: int | None) -> _native.DeviceTensor:
    """Has the tensor's maker order its work before what follows on `stream`, which is None for the CPU."""
    if stream is None:
        raise Error("expected a tensor on the CPU, found one on a GPU")
    if isinstance(value, DeviceTensor):
        if value._source is not None:
            return borrow(value._source, stream)
        value._tensor.use_on_stream(stream)
        return value._tensor
    # PyTorch exports no tensor that needs a gradient.
    value = value.detach() if hasattr(value, "detach") else value
    return _native.DeviceTensor.from_capsule(value.__dlpack__(stream=stream or _DLPACK_LEGACY_STREAM))
