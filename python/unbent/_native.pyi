from collections.abc import Callable, Iterable
from typing import Any

from unbent._values import Native

version: str

# Name, ONNX element type or 0, shape, whether a sequence, whether optional, labels of a ZipMap.
_Declared = tuple[str, int, list[int | str | None] | None, bool, bool, list[Any] | None]
# Name of an output, ONNX element type, shape, address.
_Buffer = tuple[str, int, tuple[int, ...], int]
# Tokens, their mask or None, and the most new tokens.
_Prompt = tuple[Native, Native, int]

def build_engine(
    model: bytes, engine: bytes, options: dict[str, Any], exercise: Callable[[Session], None], /
) -> None: ...
def cuda_device_count() -> int: ...

class DeviceTensor:
    @staticmethod
    def from_capsule(capsule: Any, /) -> DeviceTensor: ...
    @staticmethod
    def at_address(code: int, shape: Iterable[int], address: int, device: int, /) -> DeviceTensor: ...
    def capsule(self) -> Any: ...
    def is_dense(self) -> bool: ...
    # ONNX element type, shape, address, device.
    def describe(self) -> tuple[int, list[int], int, int]: ...

class Flag:
    value: bool

class Stream:
    def push(self, feed: dict[str, Any], to_native: Callable[[str, Any], Native], /) -> list[Any]: ...
    def finish(self) -> list[Any]: ...
    def reset(self) -> None: ...
    def delay(self) -> int: ...
    def output_axes(self) -> list[int | None]: ...

class Generator:
    def next(self, terminate: Flag | None, timeout: float) -> Any: ...
    def resume(self, prompt: _Prompt, /) -> None: ...

class Session:
    @staticmethod
    def load(model: bytes, is_path: bool, options: dict[str, Any], /) -> Session: ...
    def inputs(self) -> list[_Declared]: ...
    def overridable_inputs(self) -> list[_Declared]: ...
    def outputs(self) -> list[_Declared]: ...
    def metadata(self) -> tuple[str, str, str, str, int, dict[str, str]]: ...
    def inspect(
        self,
    ) -> tuple[
        str,
        dict[str, int],
        int,
        list[tuple[str, str]],
        str,
        int,
        list[tuple[str, str]],
        list[tuple[str, str]],
        str,
    ]: ...
    def stream(self, time_axes: dict[str, int], /) -> Stream: ...
    def generate(
        self,
        prompt: _Prompt,
        options: dict[str, Any],
        inputs: dict[str, Any],
        to_native: Callable[[str, Any], Native],
        /,
    ) -> Generator: ...
    def run(
        self,
        names: Iterable[str],
        feed: dict[str, Any],
        to_native: Callable[[str, Any], Native],
        terminate: Flag | None,
        timeout: float,
        stream: int,
        device_outputs: bool,
        buffers: Iterable[_Buffer],
        # For each output to give as a list of dicts, the column of each key.
        zipped: dict[str, dict[Any, int]],
    ) -> list[Any]: ...
