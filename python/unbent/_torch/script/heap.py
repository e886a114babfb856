"""What each list of a scripted graph holds, at one point of the graph.

Python's lists are shared and changed in place, and ONNX's values are neither. So a list is a `Ref`, and a change
gives it a new state. Where two refs may or may not be one list, a change to one spoils the other, and only a use of
the spoiled one is refused.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unbent._torch.script import recipes
from unbent._torch.script.emit import Emitter, Value
from unbent._torch.script.layouts import (
    Column,
    Layout,
    Nested,
    Number,
    Record,
    Unsupported,
    holds_lists,
    layout_of,
)


@dataclass(eq=False)
class Ref:
    type: Any

    @property
    def layout(self) -> Layout:
        layout = layout_of(self.type.getElementType()) if self.type.kind() == "ListType" else None
        if layout is None:
            raise Unsupported(f"a {self.type.annotation_str} cannot be changed or indexed at run time")
        return layout

    @property
    def nests(self) -> bool:
        return self.type.kind() == "ListType" and holds_lists(layout_of(self.type.getElementType()))


@dataclass(eq=False)
class Listed:
    """A list or a dict whose items are known."""

    items: Any


@dataclass(eq=False)
class Native:
    """As an operator such as `size` or `split` gave it, which the exporter understands best."""

    value: Value


@dataclass(eq=False)
class Packed:
    columns: list[Value]


@dataclass(eq=False)
class Sliced:
    """Every `step`th entry of the columns, so that a walk over a slice of a sequence copies nothing."""

    columns: list[Value]
    first: Value
    length: Value
    step: int


@dataclass(eq=False)
class Within:
    """An element of another list, or a field of one, whose entries start in the column `first`."""

    parent: Ref
    at: Value
    first: int


State = Listed | Native | Packed | Sliced | Within | None


class Spoils(NamedTuple):
    """A change to an element of `changed` spoils `other`; if `directly`, so does a change to `changed` itself."""

    changed: Ref
    other: Ref
    directly: bool


@dataclass
class Heap:
    emit: Emitter
    states: dict[Ref, State] = field(default_factory=dict)
    facts: set[Spoils] = field(default_factory=set)

    def fork(self) -> "Heap":
        return Heap(self.emit, dict(self.states), set(self.facts))

    def state(self, ref: Ref) -> Listed | Native | Packed | Sliced | Within:
        state = self.states[ref]
        if state is None:
            raise Unsupported(
                f"this {ref.type.annotation_str} may share a list that was changed under another name; "
                "copy that one first"
            )
        return state

    def add(self, list_type: Any, state: State) -> Ref:
        ref = Ref(list_type)
        self.states[ref] = state
        if isinstance(state, Listed) and ref.nests:
            self.states[ref] = Packed(self.columns(ref))
            for at, item in enumerate(state.items):
                self.link(ref, self.emit.constant(at), item)
        return ref

    def columns(self, ref: Ref) -> list[Value]:
        state, layout = self.state(ref), ref.layout
        if isinstance(state, Packed):
            return state.columns
        if isinstance(state, Sliced):
            order = self.emit.paste(recipes.progression, state.first, state.length, state.step)
            return [self.emit.on_column("take", column, order) for column in state.columns]
        if isinstance(state, Listed):
            rows = [self.entries(layout, item) for item in state.items]
            return [
                self.emit.column(column, [row[at] for row in rows])
                for at, column in enumerate(layout.columns)
            ]
        if isinstance(state, Native):
            if layout == Number(int):
                return [self.emit.paste(recipes.vector_of_sizes, state.value)]
            if layout.columns != [Column(True, None)]:
                raise Unsupported(
                    f"the {ref.type.annotation_str} of {state.value.node().kind()} has no ONNX form"
                )
            return [state.value]
        held = self.columns(state.parent)[state.first :]
        entries = (self.emit.on_column("at", column, state.at) for column in held)
        return [
            self.emit.paste(recipes.split_vector, next(entries), next(entries))
            if column.is_sequence
            else next(entries)
            for column in layout.columns
        ]

    def entries(self, layout: Layout, element: Any) -> list[Value]:
        """What stands for an element in each column."""
        if isinstance(layout, Number):
            return [self.emit.entry(element, layout)]
        if isinstance(layout, Record):
            return [
                entry for pair in zip(layout.fields, element, strict=True) for entry in self.entries(*pair)
            ]
        return self._joined(layout.inner, self.columns(element)) if isinstance(layout, Nested) else [element]

    def _joined(self, layout: Layout, columns: list[Value]) -> list[Value]:
        entries: list[Value] = []
        for column, value in zip(layout.columns, columns, strict=True):
            empty = (self.emit.column(Column(False, dtype), []) for dtype in (column.dtype, "int64"))
            entries += self.emit.paste(recipes.join_vectors, value, *empty) if column.is_sequence else [value]
        return entries

    def length(self, ref: Ref) -> Value:
        state = self.state(ref)
        return (
            state.length if isinstance(state, Sliced) else self.emit.on_column("length", self.columns(ref)[0])
        )

    def element(self, ref: Ref, at: Value) -> Any:
        state = self.state(ref)
        columns = state.columns if isinstance(state, Sliced) else self.columns(ref)
        if ref.nests:  # an element's place must stay right as the list grows
            at = self.emit.paste(recipes.from_front, at, self.length(ref))
        place = at
        if isinstance(state, Sliced):
            place = self.emit.paste(recipes.place_in_slice, at, state.first, state.length, state.step)

        def read(layout: Layout, element_type: Any, first: int) -> Any:
            if isinstance(layout, Nested):
                return self.add(element_type, Within(ref, at, first))
            if isinstance(layout, Record):
                fields = zip(_fields(layout, first), element_type.elements(), strict=True)
                return tuple(read(part, part_type, start) for (part, start), part_type in fields)
            entry = self.emit.on_column("at", columns[first], place)
            return self.emit.number(entry, layout.kind) if isinstance(layout, Number) else entry

        return read(ref.layout, ref.type.getElementType(), 0)

    def change(
        self, ref: Ref, new: Listed | Packed | Sliced, *, moves: bool = False, directly: bool = True
    ) -> None:
        """`moves` if elements change places, or leave."""
        state = self.state(ref)
        if moves:
            for child in self._children(ref):
                self.detach(child)
        for fact in self.facts:
            if fact.changed is ref and (fact.directly or not directly):
                if fact.other is ref:
                    raise Unsupported("a list that another may hold more than once is changed; copy it first")
                self.states[fact.other] = None
        if not isinstance(state, Within):
            self.states[ref] = new
            return
        inner = self.columns(self.add(ref.type, new))
        columns = list(self.columns(state.parent))
        for index, entry in enumerate(self._joined(ref.layout, inner), state.first):
            columns[index] = self.emit.on_column("set", columns[index], state.at, entry)
        self.change(state.parent, Packed(columns), directly=False)

    def _children(self, ref: Ref) -> list[Ref]:
        return [
            each for each, state in self.states.items() if isinstance(state, Within) and state.parent is ref
        ]

    def _ancestors(self, ref: Ref) -> Iterator[Ref]:
        while isinstance(state := self.states[ref], Within):
            ref = state.parent
            yield ref

    def link(
        self, parent: Ref, at: Value, element: Any, layout: Layout | None = None, first: int = 0
    ) -> None:
        """Notes that an element has been stored, so that a later change to it is one to `parent`."""
        layout = layout or parent.layout
        if isinstance(layout, Record):
            for (part, start), item in zip(_fields(layout, first), element, strict=True):
                self.link(parent, at, item, part, start)
        elif isinstance(layout, Nested):
            for source in (element, *self._ancestors(element)):
                self._inherit_elements(parent, source)
            if isinstance(self.states[element], Within):
                for source in self._ancestors(element):
                    self.share_elements(parent, source)
            elif Spoils(element, parent, True) in self.facts:
                self.share_elements(parent, parent)
            else:
                self.states[element] = Within(parent, at, first)

    def detach(self, ref: Ref) -> None:
        """Gives an element of another list a state of its own."""
        state = self.states[ref]
        if not isinstance(state, Within):
            return
        ancestors = list(self._ancestors(ref))
        if any(self.states[each] is None for each in ancestors):
            self.states[ref] = None
            return
        self.states[ref] = Packed(self.columns(ref))
        for ancestor in ancestors:
            others = {ancestor} | {fact.other for fact in self.facts if fact.changed is ancestor}
            for other in others - {ref}:
                self.facts |= {Spoils(ref, other, True), Spoils(other, ref, False)}

    def _inherit_elements(self, new: Ref, old: Ref) -> None:
        for changed, other, directly in list(self.facts):
            if changed is old:
                self.facts.add(Spoils(new, new if other is old else other, False))
            elif other is old and changed is not new:
                self.facts.add(Spoils(changed, new, directly))

    def share_elements(self, new: Ref, old: Ref) -> None:
        """As a slice, a copy or a sum of lists does."""
        if new.nests:
            for source in (old, *self._ancestors(old)):
                self._inherit_elements(new, source)
                self.facts |= {Spoils(new, source, False), Spoils(source, new, False)}

    def renamed_facts(self, pairs: list[tuple[Ref, Ref]], kept: set[Ref]) -> set[Spoils]:
        """What holds of the refs in `kept`, and of new refs that stand for old ones, as in (new, old)."""

        def names(ref: Ref) -> list[Ref]:
            return [new for new, old in pairs if old is ref] + [ref] * (ref in kept)

        facts = {
            Spoils(changed, other, fact.directly)
            for fact in self.facts
            for changed in names(fact.changed)
            for other in names(fact.other)
        }
        return facts | {
            Spoils(a, b, True) for _, old in pairs for a in names(old) for b in names(old) if a is not b
        }


def _fields(record: Record, first: int) -> Iterator[tuple[Layout, int]]:
    for part in record.fields:
        yield part, first
        first += len(part.columns)
