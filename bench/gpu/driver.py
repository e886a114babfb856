"""The few calls of the CUDA driver that stand in for a caller's library, on a GPU and on the emulator."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

NON_BLOCKING = 1


class Driver:
    """Makes the first GPU current on this thread."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent_v2", self.make("cuDevicePrimaryCtxRetain", ctypes.c_int(0)))

    def close(self) -> None:
        self.call("cuCtxSynchronize")
        self.make("cuCtxPopCurrent_v2")

    def call(self, name: str, *arguments: Any) -> None:
        """Integers are passed in 64 bits."""
        words = [ctypes.c_size_t(each) if isinstance(each, int) else each for each in arguments]
        if status := getattr(self.library, name)(*words):
            raise RuntimeError(f"{name} gave {status}")

    def make(self, name: str, *arguments: Any) -> int:
        result = ctypes.c_void_p()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value or 0

    def new_stream(self) -> int:
        return self.make("cuStreamCreate", NON_BLOCKING)

    def delay(self, stream: int, scratch: int, size: int) -> None:
        """Keeps a stream busy for tens of milliseconds. The emulator's run only when waited for."""
        for _ in range(0 if hasattr(self.library, "emulator_number") else 2**36 // size):
            self.call("cuMemsetD8Async", scratch, 0, size, stream)

    def copy(self, to: int, source: int, size: int, stream: int) -> None:
        self.call("cuMemcpyDtoDAsync_v2", to, source, size, stream)

    def read(self, address: int, like: NDArray[Any], stream: int) -> NDArray[Any]:
        """Waits for this stream alone."""
        result = np.empty_like(like)
        self.call("cuMemcpyDtoHAsync_v2", result.ctypes.data, address, result.nbytes, stream)
        self.call("cuStreamSynchronize", stream)
        return result
