"""How a list whose length is known only at run time is held in ONNX: as columns, each with an entry an element.

A column is a vector of numbers or a sequence of tensors. `List[int]` is a vector, `List[List[int]]` a sequence
of vectors, and a list of tuples has the columns of each field.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np


class Unsupported(Exception):
    """Something in a scripted graph has no form in ONNX."""


class Column(NamedTuple):
    is_sequence: bool
    dtype: str | None
    """Of numbers, or of the vectors in a sequence; None for the module's own tensors."""


@dataclass(frozen=True)
class Number:
    kind: type
    """`complex` stands for TorchScript's `number`, which `.item()` gives: an int or a float."""

    @property
    def columns(self) -> list[Column]:
        return [Column(False, {bool: "bool", int: "int64"}.get(self.kind, "float64"))]


@dataclass(frozen=True)
class Tensor:
    @property
    def columns(self) -> list[Column]:
        return [Column(True, None)]


@dataclass(frozen=True)
class Record:
    fields: tuple["Layout", ...]
    shell: type = tuple

    @property
    def columns(self) -> list[Column]:
        return [column for field in self.fields for column in field.columns]


@dataclass(frozen=True)
class Nested:
    """An element that is a list. Each of its sequences is joined into one vector, beside the pieces' lengths."""

    inner: "Layout"

    @property
    def columns(self) -> list[Column]:
        return [
            Column(True, dtype)
            for column in self.inner.columns
            for dtype in ((column.dtype, "int64") if column.is_sequence else (column.dtype,))
        ]


Layout = Number | Tensor | Record | Nested
NUMBERS = {"IntType": int, "FloatType": float, "BoolType": bool, "NumberType": complex}


def layout_of(element_type: Any) -> Layout | None:
    """For a TorchScript type, if lists of it have columns."""
    kind = element_type.kind()
    if kind in NUMBERS:
        return Number(NUMBERS[kind])
    if kind == "TensorType":
        return Tensor()
    if kind == "TupleType":
        fields = [layout_of(field) for field in element_type.elements()]
        return Record(tuple(filter(None, fields))) if fields and all(fields) else None
    if kind == "ListType":
        inner = layout_of(element_type.getElementType())
        return Nested(inner) if inner and all(column.dtype for column in inner.columns) else None
    return None


def holds_lists(layout: Layout | None) -> bool:
    return any(map(holds_lists, layout.fields)) if isinstance(layout, Record) else isinstance(layout, Nested)


def as_in_example(layout: Layout, elements: list[Any]) -> Layout:
    """With the classes that the module gave, where TorchScript's types leave them open."""
    if isinstance(layout, Number) and layout.kind is complex:
        return Number(type(elements[0]) if elements else float)
    if isinstance(layout, Nested):
        return Nested(as_in_example(layout.inner, [each for element in elements for each in element]))
    if isinstance(layout, Record):
        fields = (
            as_in_example(field, [each[at] for each in elements]) for at, field in enumerate(layout.fields)
        )
        return Record(tuple(fields), type(elements[0]) if elements else tuple)
    return layout


def to_list(layout: Layout, columns: Iterator[Any], to_tensor: Callable[[Any], Any]) -> list[Any]:
    """Takes the layout's columns from a session's outputs."""
    if isinstance(layout, Number):
        return list(_on_host(next(columns), to_tensor).astype(layout.kind, copy=False).tolist())
    if isinstance(layout, Tensor):
        return [to_tensor(array) for array in next(columns)]
    if isinstance(layout, Record):
        rows = zip(*(to_list(field, columns, to_tensor) for field in layout.fields), strict=True)
        return list(map(getattr(layout.shell, "_make", layout.shell), rows))

    def pieces(joined: Any, lengths: Any) -> list[Any]:
        joined, lengths = _on_host(joined, to_tensor), _on_host(lengths, to_tensor)
        return [joined[end - length : end] for length, end in zip(lengths, accumulate(lengths), strict=True)]

    inner = [
        list(map(pieces, next(columns), next(columns))) if column.is_sequence else next(columns)
        for column in layout.inner.columns
    ]
    return [to_list(layout.inner, iter(entries), to_tensor) for entries in zip(*inner, strict=True)]


def _on_host(vector: Any, to_tensor: Callable[[Any], Any]) -> Any:
    return vector if isinstance(vector, np.ndarray) else to_tensor(vector).cpu().numpy()
