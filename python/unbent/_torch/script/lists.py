"""Each operation on a list or a dict: in Python where the items are known, and else on its columns."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import torch

from unbent._torch.script import recipes
from unbent._torch.script.emit import BOOL, INT, TENSOR, Value, is_constant, is_none
from unbent._torch.script.heap import Heap, Listed, Native, Packed, Ref, Sliced
from unbent._torch.script.layouts import NUMBERS, Layout, Nested, Number, Tensor, Unsupported, layout_of

# The arguments after the first: a `l`ist, an `e`lement, or a `c`onstant.
_READS: dict[str, tuple[str, Callable[..., Any]]] = {
    "len": ("", len),
    "__getitem__": ("c", operator.getitem),
    "slice": ("ccc", lambda items, *bounds: items[slice(*bounds)]),
    "add": ("l", operator.add),
    "mul": ("c", operator.mul),
    "copy": ("", lambda items: items.copy()),
    "list": ("", list),
    "keys": ("", list),
    "values": ("", lambda items: list(items.values())),
    "items": ("", lambda items: list(items.items())),
}
_CHANGES: dict[str, tuple[str, Callable[..., Any]]] = {
    "append": ("e", list.append),
    "extend": ("l", list.extend),
    "add_": ("l", list.extend),
    "insert": ("ce", list.insert),
    "_set_item": ("ce", operator.setitem),
    "pop": ("c", lambda items, at: items.pop(at)),
    "Delete": ("c", operator.delitem),
    "reverse": ("", list.reverse),
    "clear": ("", lambda items: items.clear()),
}


class ListOperation:
    """One node that takes a list first. `lower` gives its result, or `NotImplemented` to leave it as it is."""

    def __init__(self, heap: Heap, node: Any, ref: Ref) -> None:
        self._heap, self._emit, self._node, self._ref = heap, heap.emit, node, ref
        self._name = node.kind().split("::")[1]

    def lower(self, *arguments: Any) -> Any:
        result = self._in_python(arguments)
        if result is not NotImplemented or self._suits_exporter(arguments):
            return result
        method = getattr(self, f"_on_{self._name.strip('_').lower()}", None)
        if self._name == "add_":
            method = self._on_extend
        if self._name == "mul_":
            self._heap.change(self._ref, Packed(self._heap.columns(self._on_mul(*arguments))))
            self._heap.share_elements(self._ref, self._ref)
            return self._ref
        return method(*arguments) if method else NotImplemented

    def _in_python(self, arguments: tuple[Any, ...]) -> Any:
        state = self._heap.state(self._ref)
        operations = _READS | _CHANGES
        if isinstance(state, Listed) and isinstance(state.items, dict):
            operations["__contains__"] = "c", operator.contains
        if not isinstance(state, Listed) or self._name not in operations:
            return NotImplemented
        kinds, function = operations[self._name]
        if len(kinds) != len(arguments):
            return NotImplemented
        known = []
        for kind, argument in zip(kinds, arguments, strict=True):
            if kind == "c" and is_constant(argument):
                known.append(argument.toIValue())
            elif kind == "l" and isinstance(other := self._heap.state(argument), Listed):
                known.append(other.items)
            elif kind == "e":
                known.append(argument)
            else:
                return NotImplemented
        items = state.items.copy()
        try:
            result = function(items, *known)
        except IndexError:
            return NotImplemented  # an error only if this point is reached with the list as it is now
        if self._name in _CHANGES:
            self._heap.change(self._ref, Listed(items))
        return self._ref if result is None else self._from_python(result, outermost=True)

    def _from_python(self, result: Any, outermost: bool = False) -> Any:
        if isinstance(result, list) and outermost:
            return self._heap.add(self._node.output().type(), Listed(list(map(self._from_python, result))))
        if isinstance(result, dict):
            return self._heap.add(self._ref.type, Listed(result))
        if isinstance(result, tuple):
            return tuple(map(self._from_python, result))
        return self._emit.constant(result) if isinstance(result, int | float | str) else result

    def _suits_exporter(self, arguments: tuple[Any, ...]) -> bool:
        """It follows the sizes in a shape only through these."""
        states = [self._heap.state(each) for each in (self._ref, *arguments) if isinstance(each, Ref)]
        if not all(isinstance(state, Listed | Native) for state in states):
            return False
        if self._name in ("tensor", "as_tensor"):
            return True
        if self._name in ("len", "__getitem__"):
            return isinstance(states[0], Native)
        is_plain_slice = (
            self._name == "slice" and all(map(is_constant, arguments)) and arguments[2].toIValue() == 1
        )
        return str(self._ref.type) == "List[int]" and (is_plain_slice or self._name == "add")

    def _columns(self) -> list[Value]:
        return self._heap.columns(self._ref)

    def _on_len(self) -> Value:
        return self._heap.length(self._ref)

    def _place(self, at: Value) -> Value:
        if is_constant(at) and at.toIValue() >= 0:
            return at
        return self._emit.paste(recipes.from_front, at, self._on_len())

    def _edit(self, action: str, at: Value | None, element: Any) -> Ref:
        end = self._on_len()
        place = [] if at is None else [at]
        pairs = zip(self._columns(), self._heap.entries(self._ref.layout, element), strict=True)
        columns = [self._emit.on_column(action, column, *place, entry) for column, entry in pairs]
        self._heap.change(self._ref, Packed(columns), moves=at is not None)
        self._heap.link(self._ref, end if at is None else at, element)
        return self._ref

    def _window(self) -> Sliced:
        state = self._heap.state(self._ref)
        return (
            state
            if isinstance(state, Sliced)
            else Sliced(self._columns(), self._emit.constant(0), self._on_len(), 1)
        )

    def _sliced(self, start: Value | None, stop: Value | None, step: int) -> Packed | Sliced:
        emit = self._emit
        if step < 0:  # a forward slice of the reversed list
            start, stop = (
                None if each is None else emit.paste(recipes.mirrored, each) for each in (start, stop)
            )
        if not any(column.is_sequence for column in self._ref.layout.columns):
            vectors = [emit.on_column("flip", each) if step < 0 else each for each in self._columns()]
            bounds = 0 if start is None else start, sys.maxsize if stop is None else stop, abs(step)
            return Packed([emit.on_column("slice", each, *bounds) for each in vectors])
        whole = self._window()
        first, length, stride = whole.first, whole.length, whole.step
        if step < 0:
            first, stride = emit.paste(recipes.place_in_slice, -1, first, length, stride), -stride
        start = emit.constant(0) if start is None else emit.paste(recipes.within, start, length)
        stop = length if stop is None else emit.paste(recipes.within, stop, length)
        first = emit.op("aten::__derive_index", INT, start, first, stride)
        return Sliced(whole.columns, first, emit.range_length(start, stop, abs(step)), stride * abs(step))

    def _derived(self, state: Packed | Sliced, *others: Ref) -> Ref:
        result = self._heap.add(self._ref.type, state)
        for source in (self._ref, *others):
            self._heap.share_elements(result, source)
        return result

    def _on_getitem(self, at: Value) -> Any:
        return self._heap.element(self._ref, at)

    def _on_append(self, element: Any) -> Ref:
        return self._edit("append", None, element)

    def _on_insert(self, at: Value, element: Any) -> Ref:
        is_front = is_constant(at) and at.toIValue() == 0
        return self._edit(
            "insert", at if is_front else self._emit.paste(recipes.within, at, self._on_len()), element
        )

    def _on_set_item(self, at: Value, element: Any) -> Ref:
        return self._edit("set", self._place(at), element)

    def _on_pop(self, at: Value) -> Any:
        element = self._on_getitem(at)
        self._on_delete(at)
        return element

    def _on_delete(self, at: Value) -> None:
        at = self._place(at)
        columns = [self._emit.on_column("erase", column, at) for column in self._columns()]
        self._heap.change(self._ref, Packed(columns), moves=True)

    def _on_remove(self, number: Value) -> None:
        self._on_delete(self._on_index(number))

    def _on_clear(self) -> None:
        empty = [self._emit.column(column, []) for column in self._ref.layout.columns]
        self._heap.change(self._ref, Packed(empty), moves=True)

    def _on_reverse(self) -> None:
        self._heap.change(self._ref, self._sliced(None, None, -1), moves=True)

    def _joined(self, other: Ref) -> Packed:
        pairs = zip(self._columns(), self._heap.columns(other), strict=True)
        return Packed([self._emit.on_column("join", *pair) for pair in pairs])

    def _on_add(self, other: Ref) -> Ref:
        return self._derived(self._joined(other), other)

    def _on_extend(self, other: Ref) -> Ref:
        self._heap.change(self._ref, self._joined(other))
        self._heap.share_elements(self._ref, other)
        return self._ref

    def _on_copy(self) -> Ref:
        state = self._heap.state(self._ref)
        return self._derived(state if isinstance(state, Sliced) else Packed(self._columns()))

    _on_list = _on_copy

    def _taken(self, order: Value) -> Packed:
        return Packed([self._emit.on_column("take", column, order) for column in self._columns()])

    def _on_mul(self, times: Value) -> Ref:
        result = self._derived(
            self._taken(self._emit.paste(recipes.repeated_positions, self._on_len(), times))
        )
        self._heap.share_elements(result, result)
        return result

    def _on_slice(self, start: Value, stop: Value, step: Value) -> Ref:
        if not is_constant(step):
            raise Unsupported("the step of a list's slice must be a constant")
        start, stop = (None if is_none(bound) else bound for bound in (start, stop))
        return self._derived(self._sliced(start, stop, step.toIValue()))

    def _sorted(self, descending: Any) -> Packed:
        if any(column.is_sequence for column in self._ref.layout.columns):
            raise Unsupported("only numbers, and tuples of them, can be sorted")
        order = self._emit.paste(recipes.positions, self._on_len())
        for keys in reversed(self._columns()):
            order = self._emit.paste(recipes.sorted_positions, order, keys, descending)
        return self._taken(order)

    def _on_sort(self, descending: Value) -> None:
        self._heap.change(self._ref, self._sorted(descending))

    def _on_sorted(self) -> Ref:
        return self._derived(self._sorted(False))

    def _of_numbers(self, recipe: Callable[..., Any], *others: Any, kind: type | None = None) -> Value:
        layout = self._ref.layout
        if not isinstance(layout, Number):
            raise Unsupported(
                f"{self._name} takes a list of numbers, found a {self._ref.type.annotation_str}"
            )
        tensors = [
            self._heap.columns(each)[0] if isinstance(each, Ref) else self._emit.entry(each, layout)
            for each in (self._ref, *others)
        ]
        kind = kind or NUMBERS[self._node.output().type().kind()]
        return self._emit.number(self._emit.paste(recipe, *tensors), kind)

    def _on_max(self, *other: Ref) -> Any:
        return NotImplemented if other else self._of_numbers(recipes.vector_max)

    def _on_min(self, *other: Ref) -> Any:
        return NotImplemented if other else self._of_numbers(recipes.vector_min)

    def _on_sum(self) -> Value:
        return self._of_numbers(recipes.vector_sum)

    def _on_any(self) -> Value:
        return self._of_numbers(recipes.vector_any)

    def _on_all(self) -> Value:
        return self._of_numbers(recipes.vector_all)

    def _on_count(self, number: Value) -> Value:
        return self._of_numbers(recipes.vector_count, number)

    _on_contains = _on_count

    def _on_index(self, number: Value) -> Value:
        return self._of_numbers(recipes.vector_index, number, kind=int)

    def _on_ne(self, other: Ref) -> Value:
        return self._of_numbers(recipes.vectors_differ, other)

    def _on_eq(self, other: Ref) -> Value:
        return self._emit.op("aten::__not__", BOOL, self._on_ne(other))

    def _on_tensor(self, dtype: Value, *_: Value) -> Value:
        layout: Layout = self._ref.layout
        numbers = layout.inner if isinstance(layout, Nested) else layout
        if not isinstance(numbers, Number):
            raise Unsupported(f"a tensor cannot be made of a {self._ref.type.annotation_str}")
        (column,) = self._columns()
        tensor = column if numbers is layout else self._emit.op("aten::stack", TENSOR, column, 0)
        if is_none(dtype):
            dtype = {int: torch.int64, bool: torch.bool}.get(numbers.kind, torch.get_default_dtype())
        return self._emit.paste(recipes.cast, tensor, dtype)

    _on_as_tensor = _on_tensor


def tensor_to_list(heap: Heap, tensor: Value, result_type: Any) -> Any:
    layout = layout_of(result_type)
    if isinstance(layout, Number):
        return heap.emit.number(tensor, layout.kind)
    if not isinstance(layout, Nested) or len(layout.inner.columns) != 1:
        raise Unsupported("tolist() takes a tensor of at most two axes")
    tensor = heap.emit.paste(recipes.cast, tensor, getattr(torch, str(layout.columns[0].dtype)))
    is_matrix = isinstance(layout.inner, Nested)
    return heap.add(
        result_type, Packed([heap.emit.paste(recipes.sequence_of_rows, tensor) if is_matrix else tensor])
    )


def as_operand(heap: Heap, ref: Ref) -> Value:
    """A list as an ordinary operator takes it."""
    state = heap.state(ref)
    if isinstance(state, Native):
        return state.value
    if isinstance(state, Listed) and isinstance(state.items, list):
        if not all(isinstance(item, torch._C.Value) for item in state.items):
            raise Unsupported(f"this operator cannot take a {ref.type.annotation_str}")
        return heap.emit.op("prim::ListConstruct", ref.type, *state.items)
    if ref.layout == Number(int):
        return heap.emit.op("unbent::ints", torch._C.ListType(INT), *heap.columns(ref))
    if ref.layout != Tensor():
        raise Unsupported(f"this operator cannot take a {ref.type.annotation_str} that is made at run time")
    return heap.columns(ref)[0]
