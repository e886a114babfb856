from collections.abc import Callable, Iterable
from typing import Any

from unbent._values import Native

version: str

# Name, ONNX element type or 0, shape, whether a sequence, whether optional.
_Declared = tuple[str, int, list[int | str | None] | None, bool, bool]

class Flag:
    value: bool

class Session:
    @staticmethod
    def load(model: bytes, is_path: bool, options: dict[str, Any], /) -> Session: ...
    def inputs(self) -> list[_Declared]: ...
    def overridable_inputs(self) -> list[_Declared]: ...
    def outputs(self) -> list[_Declared]: ...
    def metadata(self) -> tuple[str, str, str, str, int, dict[str, str]]: ...
    def inspect(self) -> tuple[str, dict[str, int], int, list[tuple[str, str]], str, int]: ...
    def run(
        self,
        names: Iterable[str],
        feed: dict[str, Any],
        to_native: Callable[[str, Any], Native],
        terminate: Flag | None,
        timeout: float,
    ) -> list[Any]: ...
