"""4- and 2-bit elements as ONNX keeps them in memory: several to a byte, the first in the low bits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unbent._dtypes import CODES, TYPES
from unbent._values import Array


def _bits(dtype: np.dtype[Any]) -> int:
    return TYPES[CODES[dtype.name]].bits


def is_packed(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and dtype.name in CODES and _bits(dtype) < 8


def packed_size(dtype: np.dtype[Any], shape: Sequence[int]) -> int:
    return (math.prod(shape) * _bits(dtype) + 7) // 8


@dataclass(frozen=True)
class PackedArray:
    memory: Array
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @classmethod
    def pack(cls, array: Array) -> "PackedArray":
        """From an array of `ml_dtypes`, which has an element to a byte."""
        bits, elements = _bits(array.dtype), array.reshape(-1).view(np.uint8)
        memory = np.zeros(packed_size(array.dtype, array.shape), np.uint8)
        for place in range(8 // bits):
            part = elements[place :: 8 // bits]
            memory[: len(part)] |= (part & np.uint8(2**bits - 1)) << np.uint8(place * bits)
        return cls(memory, array.dtype, array.shape)

    def unpack(self) -> Array:
        """A read-only copy, as a write to it would be lost."""
        bits = _bits(self.dtype)
        elements = (self.memory[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
        array = elements.reshape(-1)[: math.prod(self.shape)].view(self.dtype).reshape(self.shape)
        array.flags.writeable = False
        return array
