"""Rewrites a frozen TorchScript graph as one with no tuples, optionals, dicts, exceptions or changing lists.

Each old value stands for a new one, a `Ref` to a list, a Python tuple of such, a `Maybe`, or `UNSET`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from unbent._torch.script import padded, recipes
from unbent._torch.script.checks import add_check, is_mark
from unbent._torch.script.emit import BOOL, INT, SEQUENCE, TENSOR, Emitter, Value, is_constant, is_none
from unbent._torch.script.heap import Heap, Listed, Native, Packed, Ref, Spoils, State
from unbent._torch.script.layouts import NUMBERS, Unsupported
from unbent._torch.script.lists import ListOperation, as_operand, tensor_to_list
from unbent._torch.script.types import PLACEHOLDER, without_sizes

UNSET = object()
"""What a variable holds on a path that never reads it, such as the one after a `break`."""
_CONVERSIONS = {"Int", "Float", "Bool", "IntImplicit", "FloatImplicit", "ScalarImplicit", "item"}
_UNREAD = {"TensorType": PLACEHOLDER, "IntType": 0, "FloatType": 0.0, "NumberType": 0.0, "BoolType": False}
_IGNORED = {"prim::Print", "aten::warn"}
_CHANGES_A_LIST = re.compile(r"[\])]\(\w+!\)")


@dataclass
class Maybe:
    is_given: Value
    value: Any


class Located(Unsupported):
    """Its message has the line of source."""


def _refs(value: Any, value_type: Any) -> Iterator[Ref | None]:
    """One for each list in the type."""
    kind = value_type.kind()
    if kind == "OptionalType":
        yield from _refs(value.value if isinstance(value, Maybe) else value, value_type.getElementType())
    elif kind == "TupleType":
        for at, field_type in enumerate(value_type.elements()):
            yield from _refs(value[at] if isinstance(value, tuple) else UNSET, field_type)
    elif kind in ("ListType", "DictType"):
        yield value if isinstance(value, Ref) else None


def _pairs(new: list[Any], old: list[Any], types: list[Any]) -> list[tuple[Ref, Ref]]:
    return [
        (a, b)
        for new_value, old_value, value_type in zip(new, old, types, strict=True)
        for a, b in zip(_refs(new_value, value_type), _refs(old_value, value_type), strict=True)
        if a and b and a is not b
    ]


class Lowering:
    def __init__(self) -> None:
        self.emit = Emitter()
        self.heap = Heap(self.emit)
        self._values: dict[int, Any] = {}

    def block(self, block: Any, inputs: list[Any]) -> list[Any]:
        self._bind(block.inputs(), inputs)
        for node in block.nodes():
            try:
                self._bind(node.outputs(), self._node(node, self._read(node.inputs())))
            except Located:
                raise
            except Unsupported as error:
                raise Located(f"{error}\n{node.sourceRange()}") from None
        return self._read(block.outputs())

    def _bind(self, old: Any, new: list[Any]) -> None:
        self._values.update(zip((value.unique() for value in old), new, strict=False))

    def _read(self, old: Any) -> list[Any]:
        return [self._values[value.unique()] for value in old]

    def _node(self, node: Any, inputs: list[Any]) -> list[Any]:
        kind, types = node.kind(), [output.type() for output in node.outputs()]
        space, name = kind.split("::")
        if is_mark(node):
            return self._fail(node.s("message"), inputs)
        if kind in _IGNORED:
            return []
        if space == "prim" and (method := getattr(self, f"_on_{name.lower()}", None)):
            return list(method(node, *inputs))
        if any(each is UNSET for each in inputs):
            return [UNSET] * len(types)
        if kind in ("aten::__is__", "aten::__isnot__") and any(map(is_none, inputs)):
            return [self._compare_with_none(inputs[is_none(inputs[0])], kind == "aten::__isnot__")]
        if kind == "unbent::as_traced" and not (is_constant(inputs[1]) and inputs[1].toIValue()):
            raise Unsupported(
                "a submodule that can only be traced is given a number that varies; pass a tensor"
            )
        if kind in ("aten::cpu", "aten::cuda", "unbent::as_traced"):
            return inputs[:1]
        if kind == "aten::_unwrap_optional":
            return self._on_unchecked_cast(node, *inputs)
        if kind == "aten::all" and not isinstance(inputs[0], Ref):  # the exporter's takes only bools
            inputs[0] = self.emit.paste(recipes.truths, inputs[0])
        if kind == "aten::mul" and isinstance(inputs[1], Ref):
            inputs.reverse()
        if name == "_pack_padded_sequence" or any(
            isinstance(each, padded.Data | padded.BatchSizes) for each in inputs
        ):
            return padded.lower(
                self.emit,
                node,
                [as_operand(self.heap, each) if isinstance(each, Ref) else each for each in inputs],
            )
        if inputs and isinstance(inputs[0], Ref):
            result = ListOperation(self.heap, node, inputs[0]).lower(*inputs[1:])
            if result is not NotImplemented:
                return [result]
        elif name in _CONVERSIONS and inputs[0].type().kind() != "StringType":
            return [self.emit.number(inputs[0], NUMBERS[types[0].kind()])]
        elif kind == "aten::floordiv" and types[0].kind() == "IntType":
            return [self.emit.floor_divide(*inputs)]
        elif kind == "aten::__range_length" and is_constant(inputs[2]):
            return [self.emit.range_length(inputs[0], inputs[1], inputs[2].toIValue())]
        return self._copy(node, inputs)

    def _fail(self, message: str, numbers: list[Any]) -> list[Any]:
        tensors = [
            (self.heap.columns(each)[0], True)
            if isinstance(each, Ref)
            else (self.emit.tensor(each, int), False)
            for each in numbers
        ]
        add_check(self.emit, message, tensors)
        return []

    def _copy(self, node: Any, inputs: list[Any]) -> list[Any]:
        if list(node.blocks()) or _CHANGES_A_LIST.search(node.schema()):
            raise Unsupported(f"{node.kind()} has no ONNX form")
        copy = self.emit.node(node.kind(), *map(self._operand, inputs))
        copy.copyAttributes(node)
        copy.copyMetadata(node)
        outputs = [copy.addOutput().setType(without_sizes(output.type())) for output in node.outputs()]
        # What a list's known length decides is thus decided here, and a branch that cannot be taken is not met.
        if (
            len(outputs) == 1
            and outputs[0].type().kind() in NUMBERS
            and inputs
            and all(map(is_constant, inputs))
        ):
            return [self._folded(copy)]
        return [
            self.heap.add(each.type(), Native(each)) if each.type().kind() == "ListType" else each
            for each in outputs
        ]

    def _folded(self, node: Any) -> Value:
        small = Emitter()
        result = small.op(node.kind(), node.output().type(), *(each.toIValue() for each in node.inputs()))
        small.graph.registerOutput(result)
        torch._C._jit_pass_constant_propagation(small.graph)
        (result,) = small.graph.outputs()
        return self.emit.constant(result.toIValue()) if is_constant(result) else node.output()

    def _operand(self, value: Any) -> Value:
        if isinstance(value, Ref):
            return as_operand(self.heap, value)
        if not isinstance(value, torch._C.Value):
            raise Unsupported("this operator cannot take a tuple, or a value that is None only at times")
        return value

    def _compare_with_none(self, value: Any, is_not: bool) -> Value:
        if isinstance(value, Maybe):
            return value.is_given if is_not else self.emit.op("aten::__not__", BOOL, value.is_given)
        return self.emit.constant(is_none(value) != is_not)

    def _constant(self, constant: Any, constant_type: Any) -> Any:
        if constant_type.kind() == "OptionalType" and constant is not None:
            constant_type = constant_type.getElementType()
        if isinstance(constant, tuple):
            return tuple(map(self._constant, constant, constant_type.elements()))
        if isinstance(constant, list):
            items = [self._constant(item, constant_type.getElementType()) for item in constant]
            return self.heap.add(constant_type, Listed(items))
        if isinstance(constant, dict):
            named = {
                key: self._constant(item, constant_type.getValueType()) for key, item in constant.items()
            }
            return self.heap.add(constant_type, Listed(named))
        if isinstance(constant, torch.ScriptModule):
            return constant
        return self.emit.constant(constant.detach() if isinstance(constant, torch.Tensor) else constant)

    def _on_constant(self, node: Any) -> list[Any]:
        return [self._constant(node.output().toIValue(), node.output().type())]

    def _on_getattr(self, node: Any, owner: Any) -> list[Any]:
        """Freezing leaves the attributes that it cannot prove unchanged; the check finds those that do change."""
        if not isinstance(owner, torch.ScriptModule):
            raise Unsupported("an object of a scripted class has no ONNX form")
        return [self._constant(owner.getattr(node.s("name")), node.output().type())]

    def _on_setattr(self, node: Any, *_: Any) -> list[Any]:
        raise Unsupported(f"the module changes its attribute '{node.s('name')}'; pass state in and out")

    def _on_isinstance(self, node: Any, value: Any) -> list[Any]:
        if not isinstance(value, torch._C.Value | Ref):
            raise Unsupported("isinstance takes a tensor, a number or a list")
        found = value.type if isinstance(value, Ref) else value.type()
        return [self.emit.constant(any(map(found.isSubtypeOf, node.tys("types"))))]

    def _on_uninitialized(self, node: Any) -> list[Any]:
        return [UNSET]

    def _on_unchecked_cast(self, node: Any, value: Any) -> list[Any]:
        if node.output().type().kind() == "OptionalType":
            return [value]
        if is_none(value):
            raise Unsupported("this is None on a path that the example did not take; annotate it as Optional")
        return [value.value if isinstance(value, Maybe) else value]

    def _on_tupleconstruct(self, node: Any, *fields: Any) -> list[Any]:
        return [fields]

    def _on_tupleunpack(self, node: Any, fields: Any) -> list[Any]:
        return [UNSET] * node.outputsSize() if fields is UNSET else list(fields)

    def _on_tupleindex(self, node: Any, fields: Any, at: Value) -> list[Any]:
        if fields is UNSET or is_constant(at):
            return [fields if fields is UNSET else fields[at.toIValue()]]
        items = self.heap.add(torch._C.ListType(node.output().type()), Listed(list(fields)))
        return [self.heap.element(items, at)]

    def _on_listconstruct(self, node: Any, *items: Any) -> list[Any]:
        return [self.heap.add(node.output().type(), Listed(list(items)))]

    def _on_dictconstruct(self, node: Any, *parts: Any) -> list[Any]:
        if not all(map(is_constant, parts[::2])):
            raise Unsupported("a dict's keys must be constants")
        items = {key.toIValue(): value for key, value in zip(parts[::2], parts[1::2], strict=True)}
        return [self.heap.add(node.output().type(), Listed(items))]

    def _on_listunpack(self, node: Any, ref: Ref) -> list[Any]:
        state = self.heap.state(ref)
        if isinstance(state, Native):
            return self._copy(node, [ref])
        if isinstance(state, Listed) and len(state.items) == node.outputsSize():
            return list(state.items)
        return [self.heap.element(ref, self.emit.constant(at)) for at in range(node.outputsSize())]

    def _on_tolist(self, node: Any, tensor: Value, *_: Value) -> list[Any]:
        return [tensor_to_list(self.heap, tensor, node.output().type())]

    def _flatten(self, value: Any, value_type: Any) -> list[Value]:
        """The values that cross the edge of a branch or a loop, which the type alone decides."""
        kind = value_type.kind()
        if kind == "OptionalType":
            if not isinstance(value, Maybe):
                is_given = value is not UNSET and not is_none(value)
                value = Maybe(self.emit.constant(is_given), value if is_given else UNSET)
            return [value.is_given, *self._flatten(value.value, value_type.getElementType())]
        if kind == "TupleType":
            fields = [UNSET] * len(value_type.elements()) if value is UNSET else value
            return [
                each
                for pair in zip(fields, value_type.elements(), strict=True)
                for each in self._flatten(*pair)
            ]
        if kind in ("ListType", "DictType"):
            if value is UNSET:
                return [self.emit.column(column, []) for column in Ref(value_type).layout.columns]
            self.heap.detach(value)
            return self.heap.columns(value)
        if kind == "NoneType":
            return []
        if value is not UNSET:
            if kind == "NumberType":  # an int on one path may be a float on another
                value = self.emit.number(self.emit.tensor(value, float), complex)
            return [value]
        if kind not in _UNREAD:
            raise Unsupported(f"a {value_type.annotation_str} cannot depend on a branch or a loop")
        return [self.emit.constant(_UNREAD[kind])]

    def _gather(self, values: Iterator[Value], value_type: Any, refs: Iterator[Ref]) -> Any:
        """Undoes `_flatten`; lists take their names from `refs`."""
        kind = value_type.kind()
        if kind == "OptionalType":
            is_given, value = next(values), self._gather(values, value_type.getElementType(), refs)
            if is_constant(is_given):
                return value if is_given.toIValue() else self.emit.constant(None)
            return Maybe(is_given, value)
        if kind == "TupleType":
            return tuple(self._gather(values, field_type, refs) for field_type in value_type.elements())
        if kind == "ListType":
            ref = next(refs)
            self.heap.states[ref] = Packed([next(values) for _ in ref.layout.columns])
            return ref
        return self.emit.constant(None) if kind == "NoneType" else next(values)

    def _on_if(self, node: Any, condition: Value) -> list[Any]:
        blocks = list(node.blocks())
        if is_constant(condition):
            return self.block(blocks[not condition.toIValue()], [])

        outer, branching = self.heap, self.emit.node("prim::If", condition)
        sides = []
        for block in blocks:
            end, self.heap = branching.addBlock(), outer.fork()
            with self.emit.before(end.returnNode()):
                sides.append((end, self.heap, self.block(block, [])))
        results = list(sides[0][2])
        differing = [
            at for at, (a, b) in enumerate(zip(results, sides[1][2], strict=True)) if not _same(a, b, outer)
        ]
        types = [node.outputsAt(at).type() for at in differing]
        changed = self._changed(
            outer, [(end, heap, [values[at] for at in differing]) for end, heap, values in sides], types
        )
        spoiled = [ref for ref in changed if any(heap.states[ref] is None for _, heap, _ in sides)]
        carried = [ref for ref in changed if ref not in spoiled]
        all_types = types + [ref.type for ref in carried]

        yields = []
        for end, self.heap, values in sides:
            with self.emit.before(end.returnNode()):
                yields.append(self._flatten_all([values[at] for at in differing] + carried, all_types))
        merged = []
        for pair in zip(*yields, strict=True):
            if pair[0].unique() == pair[1].unique():
                merged.append(pair[0])
                continue
            for (end, _, _), value in zip(sides, pair, strict=True):
                end.registerOutput(value)
            merged.append(branching.addOutput().setType(_plain_type(pair[0])))

        self.heap = outer
        gathered = self._gather_all(merged, all_types, _new_refs(types) + carried)[: len(types)]
        kept = set(outer.states) - {ref for pair in zip(gathered, types, strict=True) for ref in _refs(*pair)}
        outer.states.update(dict.fromkeys(spoiled))
        for _, heap, values in sides:
            outer.facts |= heap.renamed_facts(_pairs(gathered, [values[at] for at in differing], types), kept)
        for at, value in zip(differing, gathered, strict=True):
            results[at] = value
        return results

    def _changed(self, outer: Heap, sides: list[tuple[Any, Heap, list[Any]]], types: list[Any]) -> list[Ref]:
        """The outer lists that a block leaves in another state, once those that it gives stand alone."""
        for end, heap, values in sides:
            with self.emit.before(end.returnNode()):
                for pair in zip(values, types, strict=True):
                    for ref in filter(None, _refs(*pair)):
                        heap.detach(ref)
        return [
            ref
            for ref, state in outer.states.items()
            if any(heap.states[ref] is not state for _, heap, _ in sides)
        ]

    def _flatten_all(self, values: list[Any], types: list[Any]) -> list[Value]:
        return [each for pair in zip(values, types, strict=True) for each in self._flatten(*pair)]

    def _gather_all(self, values: list[Value], types: list[Any], refs: list[Ref]) -> list[Any]:
        remaining, names = iter(values), iter(refs)
        return [self._gather(remaining, value_type, names) for value_type in types]

    def _on_loop(self, node: Any, trips: Value, enters: Value, *initial: Any) -> list[Any]:
        """Lowers the body again until what it assumes of the lists at its start is true at its end."""
        (body,) = node.blocks()
        types = [output.type() for output in node.outputs()]
        outer, names = self.heap, _new_refs(types)
        carried: list[Ref] = []
        spoiled: list[Ref] = []
        facts: set[Spoils] = set()
        while True:
            self.heap = outer
            all_types = types + [ref.type for ref in carried]
            firsts = self._flatten_all([*initial, *carried], all_types)
            loop = self.emit.node("prim::Loop", trips, enters, *firsts)
            end = loop.addBlock()
            iteration = end.addInputToBlock().setType(INT)
            self.heap = outer.fork()
            inputs = [end.addInputToBlock().setType(_plain_type(each)) for each in firsts]
            parameters = self._gather_all(inputs, all_types, names + carried)[: len(types)]
            facts |= outer.renamed_facts(_pairs(parameters, list(initial), types), set(outer.states))
            self.heap.facts |= facts
            self.heap.states.update(dict.fromkeys(spoiled))
            start: dict[Ref, State] = {ref: self.heap.states[ref] for ref in outer.states}
            with self.emit.before(end.returnNode()):
                repeats, *results = self.block(body, [iteration, *parameters])
                changed = self._changed(Heap(self.emit, start), [(end, self.heap, results)], types)
                for ref in changed:
                    self.heap.detach(ref)
                renamed = [
                    pair
                    for parameter, result, value_type in zip(parameters, results, types, strict=True)
                    for pair in zip(_refs(parameter, value_type), _refs(result, value_type), strict=True)
                ]
                found = self.heap.renamed_facts([(a, b) for a, b in renamed if a and b], set(outer.states))
                lost = [ref for ref in changed if self.heap.states[ref] is None]
                gained = [ref for ref in changed if ref not in carried and ref not in lost]
                if not gained and not lost and found <= facts:
                    for value in (repeats, *self._flatten_all(results + carried, all_types)):
                        end.registerOutput(value)
                    break
            loop.destroy()
            carried = [ref for ref in carried + gained if ref not in lost]
            spoiled += lost
            facts |= found
        self.heap = outer
        outputs = [loop.addOutput().setType(_plain_type(each)) for each in firsts]
        outer.facts |= facts
        outer.states.update(dict.fromkeys(spoiled))
        return self._gather_all(outputs, all_types, names + carried)[: len(types)]

    def input(self, input_type: Any, example: Any) -> Any:
        value = self.emit.graph.addInput().setType(TENSOR)
        if isinstance(example, list):
            value = self.emit.op(
                "unbent::sequence", SEQUENCE, value, self.emit.op("prim::ListConstruct", SEQUENCE, *example)
            )
        if input_type.kind() in NUMBERS:
            return self.emit.number(value, NUMBERS[input_type.kind()])
        return self.heap.add(input_type, Packed([value])) if input_type.kind() == "ListType" else value


def _plain_type(value: Value) -> Any:
    return TENSOR if value.type().kind() == "TensorType" else value.type()


def _same(a: Any, b: Any, outer: Heap) -> bool:
    if isinstance(a, torch._C.Value) and isinstance(b, torch._C.Value):
        return bool(a.unique() == b.unique())
    return a is b and (not isinstance(a, Ref) or a in outer.states)


def _new_refs(types: list[Any]) -> list[Ref]:
    def lists(value_type: Any) -> list[Ref]:
        if value_type.kind() in ("OptionalType", "TupleType"):
            return _new_refs(value_type.containedTypes())
        return [Ref(value_type)] if value_type.kind() == "ListType" else []

    return [ref for value_type in types for ref in lists(value_type)]
