"""Conversions for the values that the native module cannot view as they are."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unbent import _native
from unbent._device import borrow, is_on_gpu
from unbent._dtypes import BFLOAT16, CODES, STRING, TYPES, code_of, numpy_type
from unbent._errors import Error, InvalidArgument

Array = NDArray[Any]
# An element type, and strings or aligned elements of a built-in type of that size.
Tagged = tuple[int, Array]
Native = Tagged | list[Tagged] | _native.DeviceTensor | None


def to_array(value: Any, code: int = 0) -> Array:
    """Shares memory where it can. Only Python's own numbers and lists are converted to type `code`."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _from_torch(value, torch)
    if hasattr(value, "__array__"):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value)
    if code in (0, STRING):
        return np.array(value, object if code else None)
    given, array = np.array(value), np.array(value, numpy_type(code))
    if given.dtype.kind in "OUS" or (array.dtype.kind in "iub" and not np.array_equal(given, array)):
        raise Error(f"its values are not {array.dtype}")
    return array


def _from_dlpack(tensor: Any) -> Array:
    try:
        return np.from_dlpack(tensor)
    except (RuntimeError, BufferError) as error:
        if (bits := _native.bfloat16_from_dlpack(tensor)) is None:
            raise BufferError(error) from None
        return from_bits(bits, BFLOAT16)


def _from_torch(tensor: Any, torch: Any) -> Array:
    if tensor.device.type != "cpu":
        raise Error(f"expected a tensor on the CPU, found one on {tensor.device}")
    tensor = tensor.detach().resolve_neg()
    code = CODES.get(str(tensor.dtype).removeprefix("torch."))
    if code is None or TYPES[code].built_in:
        return np.from_dlpack(tensor)
    bits = torch.int16 if tensor.element_size() == 2 else torch.uint8
    return from_bits(np.from_dlpack(tensor.view(bits)), code)


def tagged(value: Any, declared: int = 0) -> Tagged:
    array = to_array(value, declared)
    code = code_of(array.dtype)
    if code == STRING:
        strings = array.astype(object)
        if not all(isinstance(text, str | bytes) for text in strings.flat):
            raise Error("an array of objects must hold only strings")
        return code, strings
    if not array.dtype.isnative:
        array = array.byteswap().view(array.dtype.newbyteorder())
    if not array.flags.aligned or array.size == 0 or any(step % array.itemsize for step in array.strides):
        array = array.copy()
    element = TYPES[code]
    if not element.built_in:
        array = array.view(f"u{array.itemsize}")
    if element.bits < 8:
        array = np.asarray(array & np.uint8(2**element.bits - 1))
    return code, array


def _row_of(entries: Mapping[Any, Any], code: int, columns: dict[Any, int]) -> Array:
    """The matrix that stands for a map. With no columns, it has every value, in the order of the keys."""
    by_text = isinstance(next(iter(columns), 0), str)
    for key in entries:
        if not isinstance(key, str if by_text else int | np.integer):
            raise Error(f"expected keys that are {'strings' if by_text else 'integers'}, found {key!r}")
    keys = [key for key in entries if key in columns] if columns else sorted(entries)
    values = to_array([[entries[key] for key in keys]], code)
    if not columns:
        return values
    row = np.full((1, len(columns)), "" if code == STRING else 0, values.dtype)
    row[:, [columns[key] for key in keys]] = values
    return row


def to_native(
    declared: dict[str, tuple[int, bool, dict[Any, int] | None]],
    name: str,
    value: Any,
    stream: int | None = None,
) -> Native:
    """`declared` has each input's element type, whether it is a sequence, and a map's column for each key.

    A GPU session has a `stream`.
    """
    code, is_sequence, columns = declared.get(name, (0, False, None))
    try:
        if value is None:
            return None
        if columns is not None and isinstance(value, Mapping):
            return tagged(_row_of(value, code, columns))
        if is_sequence and isinstance(value, list | tuple):
            return [tagged(element, code) for element in value]
        if not isinstance(value, np.ndarray) and is_on_gpu(value):
            return borrow(value, stream)
        return tagged(value, code)
    except (Error, TypeError, ValueError, OverflowError, BufferError) as error:
        raise InvalidArgument(f"input '{name}': {error}") from None


def from_bits(bits: Array, code: int) -> Array:
    return bits.view(numpy_type(code))


def array_of_nones(shape: list[int]) -> Array:
    return np.empty(shape, object)
