"""ONNX's element types, and their names in NumPy and ONNX Runtime."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from unbent._errors import Error

STRING = 8
BFLOAT16 = 16


class ElementType(NamedTuple):
    numpy: str
    onnx: str
    bits: int
    built_in: bool = True


TYPES = {
    1: ElementType("float32", "float", 32),
    2: ElementType("uint8", "uint8", 8),
    3: ElementType("int8", "int8", 8),
    4: ElementType("uint16", "uint16", 16),
    5: ElementType("int16", "int16", 16),
    6: ElementType("int32", "int32", 32),
    7: ElementType("int64", "int64", 64),
    STRING: ElementType("object", "string", 64),
    9: ElementType("bool", "bool", 8),
    10: ElementType("float16", "float16", 16),
    11: ElementType("float64", "double", 64),
    12: ElementType("uint32", "uint32", 32),
    13: ElementType("uint64", "uint64", 64),
    BFLOAT16: ElementType("bfloat16", "bfloat16", 16, built_in=False),
    17: ElementType("float8_e4m3fn", "float8e4m3fn", 8, built_in=False),
    18: ElementType("float8_e4m3fnuz", "float8e4m3fnuz", 8, built_in=False),
    19: ElementType("float8_e5m2", "float8e5m2", 8, built_in=False),
    20: ElementType("float8_e5m2fnuz", "float8e5m2fnuz", 8, built_in=False),
    21: ElementType("uint4", "uint4", 4, built_in=False),
    22: ElementType("int4", "int4", 4, built_in=False),
    23: ElementType("float4_e2m1fn", "float4e2m1", 4, built_in=False),
    24: ElementType("float8_e8m0fnu", "float8e8m0", 8, built_in=False),
    25: ElementType("uint2", "uint2", 2, built_in=False),
    26: ElementType("int2", "int2", 2, built_in=False),
}
CODES = {element.numpy: code for code, element in TYPES.items()}


def numpy_type(element_type: int | DTypeLike) -> np.dtype[Any]:
    """Takes ONNX's number for a type, or anything that NumPy takes."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in TYPES:
        raise Error(f"ONNX element type {element_type} is not supported")
    element = TYPES[element_type]
    if element.built_in:
        return np.dtype(element.numpy)
    import ml_dtypes  # slow to import, and few models need it

    scalar: type[np.generic] = getattr(ml_dtypes, element.numpy)
    return np.dtype(scalar)


def code_of(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "OUST":
        return STRING
    return _code_of_numbers(dtype)


@cache  # a dtype's name takes microseconds to make
def _code_of_numbers(dtype: np.dtype[Any]) -> int:
    if dtype.name not in CODES:
        raise Error(f"NumPy's type {dtype} is not supported")
    return CODES[dtype.name]


def type_text(code: int, is_sequence: bool = False, is_optional: bool = False) -> str:
    """As ONNX Runtime writes it, such as `seq(tensor(float))`."""
    text = f"tensor({TYPES[code].onnx if code else 'undefined'})"
    text = f"seq({text})" if is_sequence else text
    return f"optional({text})" if is_optional else text
