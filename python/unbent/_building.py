"""What the native half of the builder asks of Python."""

import sys
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from unbent._dtypes import code_of, numpy_type
from unbent._values import Native, to_native

__all__ = ["call_site", "native_constant", "numpy_type", "type_code"]


def call_site() -> str:
    """The innermost line of the user's code."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("unbent."):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def native_constant(array: Any) -> Native:
    return to_native({}, "constant", array)


def type_code(dtype: DTypeLike) -> int:
    return code_of(numpy_type(dtype))
