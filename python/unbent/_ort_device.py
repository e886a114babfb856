"""ONNX Runtime's names for devices, and its way to choose NVIDIA's libraries."""

import ctypes
import os
from pathlib import Path

from unbent._errors import Error

_CPU, _GPU = 0, 1
_NVIDIA = 0x10DE


class OrtDevice:
    """Names a device. Making one does not look for it."""

    def __init__(self, device_type: int, memory_type: int, device_id: int, *, vendor_id: int = 0) -> None:
        self._type, self._memory, self._id, self._vendor = device_type, memory_type, device_id, vendor_id

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        if ort_device_name not in ("cpu", "cuda", "gpu"):
            raise Error(f"expected device 'cpu', 'cuda' or 'gpu', found '{ort_device_name}'")
        if vendor_id < 0:
            vendor_id = _NVIDIA if ort_device_name == "cuda" else 0
        kind = _CPU if ort_device_name == "cpu" else _GPU
        return cls(kind, cls.default_memory(), device_id, vendor_id=int(vendor_id))

    @staticmethod
    def cpu() -> int:
        return _CPU

    @staticmethod
    def cuda() -> int:
        return _GPU

    gpu = cuda

    @staticmethod
    def default_memory() -> int:
        return 0

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return self._type

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> int:
        return self._memory


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | os.PathLike[str] | None = None
) -> None:
    """Loads those of NVIDIA's libraries that `directory` has, which sessions on a GPU then use.

    With none it does nothing, since such a session looks in the usual places by itself.
    """
    if not directory:
        return
    folder = Path(directory).absolute()
    if not folder.is_dir():
        raise Error(f"preload_dlls: '{directory}' is not a folder")
    for name, wanted in (("libnvrtc.so.13", cuda), ("libcublasLt.so.13", cuda), ("libcudnn.so.9", cudnn)):
        if wanted and (folder / name).exists():
            try:
                ctypes.CDLL(str(folder / name))
            except OSError as error:
                raise Error(f"preload_dlls: {error}") from None
