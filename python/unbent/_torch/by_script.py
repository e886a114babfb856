"""The way of scripting, which keeps loops and branches."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from unbent._torch.calls import Slot
from unbent._torch.example import Inputs, is_sequence, values_of
from unbent._torch.script.checks import await_checks, mark_checks, places_of_checks, thread_checks
from unbent._torch.script.emit import TENSOR, is_constant, is_none
from unbent._torch.script.heap import Listed, Ref
from unbent._torch.script.layouts import NUMBERS as NUMBER_KINDS
from unbent._torch.script.layouts import Unsupported, as_in_example
from unbent._torch.script.lower import Lowering, Maybe
from unbent._torch.script.modules import Repair, Source
from unbent._torch.script.operators import restore_sequences
from unbent._torch.script.types import add_types
from unbent._torch.sizes import Sizes
from unbent._torch.structure import NUMBERS, Branch, parts, path_of, shell_of
from unbent._torch.ways import Attempt, Export, Request, as_tensors, export_torchscript, stand_ins

_LARGEST_CONSTANT = 1024


def attempts(request: Request) -> Iterator[Attempt]:
    """First with all that can vary left open, which a scripted graph usually allows."""
    example = request.example
    open_sizes = request.sizes if request.names_sizes else Sizes.found_by_trial(example)
    has_numbers = any(type(value) in NUMBERS for _, value in values_of(example.arguments))
    has_parts = example.module is not None and any(True for _ in example.module.children())
    repairs = list(Repair)[: 1 if example.is_scripted else 2 + has_parts]
    sources = [Source(example, repair, keeps_checks=True) for repair in repairs]
    unchecked = [Source(example, repair, keeps_checks=False) for repair in repairs]
    choices = [(NUMBERS, open_sizes)] + [((), open_sizes)] * has_numbers
    for numbers, sizes in choices + [((), request.sizes)] * bool(
        open_sizes.places and not request.names_sizes
    ):
        for source, checked in zip(sources + unchecked, sources * 2, strict=True):
            # A check may be all that TorchScript or the exporter could not take.
            if source is checked or checked.checks:
                inputs = example.inputs(numbers, is_sequence if numbers else None)
                yield partial(_script, request, source, inputs, sizes)


def _outputs(lowering: Lowering, path: str, value: Any, example: Any) -> Any:
    """Makes outputs of a lowered result, and gives its outline, with the classes that the module's own has."""
    emit, heap = lowering.emit, lowering.heap
    if isinstance(value, Maybe):
        raise Unsupported(f"the result{path} is None only at times")
    if isinstance(value, Ref):
        state = heap.state(value)
        if not isinstance(state, Listed):
            if not isinstance(example, list):
                return _sizes(lowering, path, value, example)
            for column in heap.columns(value):
                emit.graph.registerOutput(column)
            return Slot(as_in_example(value.layout, example))
        value = state.items
    if isinstance(value, tuple | list | dict):
        found, children = parts(example) or {}, parts(value) or {}
        if isinstance(value, tuple) and not isinstance(example, tuple | list):  # a repaired `return {...}`
            children = {key.toIValue(): each for key, each in value if key.toIValue() in found}
            children |= {key: emit.constant(each) for key, each in found.items() if key not in children}
        if children.keys() != found.keys():
            raise Unsupported(f"the result{path} has {list(children)} when scripted, and else {list(found)}")
        trees = {
            key: _outputs(lowering, path_of(path, example, key), children[key], each)
            for key, each in found.items()
        }
        return Branch(shell_of(example, found), trees)
    kind = NUMBER_KINDS.get(value.type().kind())
    if is_none(value) or (is_constant(value) and not torch.is_tensor(example)):
        return example
    emit.graph.registerOutput(emit.tensor(value, kind) if kind else value)
    return Slot(type(example) if kind else None)


def _sizes(lowering: Lowering, path: str, ref: Ref, example: Any) -> Any:
    """TorchScript has a list where the module gave a tuple, such as a shape."""
    items = tuple(lowering.heap.element(ref, lowering.emit.constant(at)) for at in range(len(example)))
    return _outputs(lowering, path, items, example)


def _take_weights(graph: Any) -> list[Any]:
    """Makes inputs of the large constants, which the exporter would copy for each use, and cannot past 2 GB."""
    weights = []
    for node in list(graph.nodes()):
        tensor = node.output().toIValue() if node.kind() == "prim::Constant" else None
        if isinstance(tensor, torch.Tensor) and tensor.numel() > _LARGEST_CONSTANT:
            node.output().replaceAllUsesWith(graph.addInput().setType(TENSOR))
            node.destroy()
            weights.append(tensor)
    return weights


def _script(request: Request, source: Source, inputs: Inputs, sizes: Sizes) -> Export:
    example = request.example
    module, graph = source.graph(inputs)
    source.checks.update(dict.fromkeys(places_of_checks(graph)))
    mark_checks(graph, source.keeps_checks)
    lowering = Lowering()
    types = [value.type() for value in graph.inputs()][1:]
    arguments = list(map(lowering.input, types, map(as_tensors, inputs.values.values())))
    (result,) = lowering.block(graph, [module, *arguments])
    tree = _outputs(lowering, "", result, example.result)
    has_checks = thread_checks(lowering.emit)
    lowered = lowering.emit.graph
    lowered.makeMultiOutputIntoTuple()
    torch._C._jit_pass_dce(lowered)
    with torch.no_grad(), torch.jit.optimized_execution(False):
        add_types(lowered, stand_ins(inputs))
        weights = _take_weights(lowered)
        function = torch._C._create_function_from_graph("forward", lowered)
        model, found = export_torchscript(request, sizes, function, inputs, weights)
    restore_sequences(model)
    if has_checks:
        await_checks(model)
    dropped = [*source.traced_checks, *([] if source.keeps_checks else source.checks)]
    return Export(model, found, tree, sizes, sizes.around(source.thresholds), dropped)
