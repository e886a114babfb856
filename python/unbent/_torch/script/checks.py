"""Keeps a module's `assert` and `raise`, though ONNX has no exceptions.

Each becomes a Gather that is out of range where the module would raise: see src/onnx/import/operators/checks.h. It
gives a token of 0, which goes on through the later checks to the outputs, so that nothing takes it for dead code.
"""

import re
from typing import Any

import onnx_ir as ir
import torch

from unbent._torch.graphs import all_nodes
from unbent._torch.script.emit import BOOL, TENSOR, Emitter, Value, is_constant
from unbent._torch.script.operators import define

UNKNOWN = "?"
"""In a message, for a value that is neither a constant, an int nor a list of ints."""
PERCENT = re.compile(r"(%%|%[-+ #0-9.]*[a-zA-Z])")
_OUT_OF_RANGE = 2**30
_MARK = int.from_bytes(b"unbent", "big")
_INT64 = 7
_LAYERS = "/torch/nn/"
_MARKED_LINE = re.compile(r"(.*)\n\s*~+ <--- HERE")
_PLACE = re.compile(r'File "(.*)", line (\d+)')


def _always_raises(block: Any) -> bool:
    return any(
        node.kind() == "prim::RaiseException"
        or (node.kind() == "prim::If" and all(map(_always_raises, node.blocks())))
        for node in block.nodes()
    )


def _is_the_modules_own(node: Any) -> bool:
    """PyTorch's layers check what their operators refuse anyway."""
    return node.kind() == "prim::RaiseException" and _LAYERS not in node.sourceRange()


def _escaped(text: str) -> str:
    return text.replace("{", "{{")


def _text_of(value: Value, numbers: list[Value]) -> str:
    """Adds to `numbers` the values for which it has a place."""
    node, inputs = value.node(), list(value.node().inputs())
    if is_constant(value):
        return _escaped(str(value.toIValue()))
    if value.type().annotation_str in ("int", "List[int]"):
        numbers.append(value)
        return "{}" if value.type().kind() == "IntType" else "[{...}]"
    if node.kind() == "prim::TupleConstruct":
        return f"({', '.join(_text_of(each, numbers) for each in inputs)})"
    if value.type().kind() != "StringType":
        return UNKNOWN
    if node.kind() in ("aten::add", "aten::str"):
        return "".join(_text_of(each, numbers) for each in inputs)
    if node.kind() in ("aten::format", "aten::percentFormat") and is_constant(inputs[0]):
        place = r"(\{\})" if node.kind() == "aten::format" else PERCENT
        first, *rest = re.split(place, inputs[0].toIValue())
        text, arguments = _escaped(first), inputs[1:]
        for found, after in zip(rest[::2], rest[1::2], strict=True):
            text += "%" if found == "%%" else _text_of(arguments.pop(0), numbers) if arguments else UNKNOWN
            text += _escaped(after)
        return text
    return UNKNOWN


def _message_of(node: Any, numbers: list[Value]) -> str:
    message, *kind = node.inputs()
    name = str(kind[0].toIValue() or "Exception" if kind else "Exception").rpartition(".")[2]
    text = (f"{name}: " if name != "Exception" else "") + _text_of(message, numbers)
    line = _MARKED_LINE.search(node.sourceRange())
    return text + _escaped(line[1].strip()) if line and (not text or text.endswith("Error: ")) else text


def _mark(graph: Any, node: Any) -> None:
    """A `raise` becomes a Print, which may take any values, and which PyTorch's passes leave where it is."""
    numbers: list[Value] = []
    message = _message_of(node, numbers)
    mark = graph.create("prim::Print", [], 0).insertBefore(node).s_("message", message)
    mark.copyMetadata(node)
    for number in numbers:
        mark.addInput(number)


def is_mark(node: Any) -> bool:
    return bool(node.kind() == "prim::Print" and node.hasAttribute("message"))


def _set_aside(graph: Any, node: Any, side: int) -> None:
    """Moves a branch into an If of its own, which has no outputs."""
    block = list(node.blocks())[side]
    guard = graph.create("prim::If", [node.input()], 0).insertBefore(node)
    end = [guard.addBlock(), guard.addBlock()][side].returnNode()
    for inner in list(block.nodes()):
        inner.moveBefore(end)
    for at, output in enumerate(list(block.outputs())):
        unset = graph.create("prim::Uninitialized").insertBefore(block.returnNode())
        block.returnNode().replaceInput(at, unset.output().setType(output.type()))


def places_of_checks(graph: Any) -> list[str]:
    places = (_PLACE.search(node.sourceRange()) for node in all_nodes(graph) if _is_the_modules_own(node))
    return [":".join(place.groups()) if place else "an unknown line" for place in places]


def mark_checks(graph: Any, keeps: bool) -> None:
    """What follows a branch that raises may take it that the other one ran. Unless `keeps`, the checks are dropped."""
    nodes = list(all_nodes(graph))
    raises = [node for node in nodes if node.kind() == "prim::RaiseException"]
    branches = [
        (node, list(map(_always_raises, node.blocks()))) for node in nodes if node.kind() == "prim::If"
    ]
    for node in raises:
        if keeps and _is_the_modules_own(node):
            _mark(graph, node)
        node.destroy()
    for node, raising in branches:
        if not any(raising):
            continue
        side = raising.index(True)
        if any(map(is_mark, all_nodes(list(node.blocks())[side]))):
            _set_aside(graph, node, side)
        with graph.insert_point_guard(node):
            node.replaceInput(0, graph.insertConstant(bool(side)))
    torch._C._jit_pass_constant_propagation_immutable_types(graph)
    torch._C._jit_pass_dce(graph)


def add_check(emit: Emitter, message: str, numbers: list[tuple[Value, bool]]) -> None:
    """One that fails if it is reached. Takes tensors, and whether each is a list."""
    vector = emit.constant(torch.tensor([0, _MARK]))
    for number, is_list in numbers:
        vector = emit.op("unbent::with_numbers", TENSOR, vector, number, is_list)
    emit.op("unbent::check", TENSOR, torch.tensor(0), torch.tensor(True), vector, message)


def _holds_checks(node: Any) -> bool:
    return any(each.kind() == "unbent::check" for block in node.blocks() for each in all_nodes(block))


def _thread(emit: Emitter, block: Any, token: Value, is_reached: Value) -> Value:
    """Gives the token at the block's end.

    A check is told the conditions that lead to it. On constants alone, an engine might run it as it loads the model.
    """

    def only_if(condition: Value, wanted: bool) -> Value:
        return emit.op("unbent::only_if", TENSOR, is_reached, emit.tensor(condition, bool), wanted)

    for node in list(block.nodes()):
        if node.kind() == "unbent::check":
            node.replaceInput(0, token)
            node.replaceInput(1, is_reached)
            token = node.output()
        elif _holds_checks(node) and node.kind() == "prim::Loop":
            (body,) = node.blocks()
            with emit.before(next(iter(body.nodes()))):
                runs = only_if(emit.op("aten::ge", BOOL, next(iter(body.inputs())), 0), True)
            node.addInput(token)
            body.registerOutput(_thread(emit, body, body.addInputToBlock().setType(TENSOR), runs))
            token = node.addOutput().setType(TENSOR)
        elif _holds_checks(node):
            with emit.before(node):
                sides = [(side, only_if(node.input(), not at)) for at, side in enumerate(node.blocks())]
            if _only_fails(node):
                for side, is_taken in sides:
                    token = _thread(emit, side, token, is_taken)
                    for inner in list(side.nodes()):
                        inner.moveBefore(node)
                continue
            for side, is_taken in sides:
                side.registerOutput(_thread(emit, side, token, is_taken))
            token = node.addOutput().setType(TENSOR)
    return token


def _only_fails(node: Any) -> bool:
    """If its branches hold nothing that could not as well run always."""
    harmless = {"unbent::check", "unbent::with_numbers", "unbent::scalar", "prim::NumToTensor"}
    return not node.outputsSize() and all(
        each.kind() in harmless for side in node.blocks() for each in side.nodes()
    )


def thread_checks(emit: Emitter) -> bool:
    """If the graph has checks, it gets the token as one more output."""
    if not any(node.kind() == "unbent::check" for node in all_nodes(emit.graph)):
        return False
    first, always = emit.constant(torch.tensor(0)), emit.constant(torch.tensor(True))
    emit.graph.registerOutput(_thread(emit, emit.graph, first, always))
    return True


def await_checks(model: Any) -> None:
    """Names the checks, takes the token from the outputs, and has the others pass through an If on it."""
    graph = model.graph
    for number, node in enumerate(each for each in graph.all_nodes() if "__message" in each.attributes):
        node.name = f"unbent.check {number}: {node.attributes.pop('__message').value}"
    token, results = graph.outputs.pop(), list(graph.outputs)

    def passing(name: str) -> Any:
        copies = [ir.node("Identity", [value]) for value in results]
        for copy, value in zip(copies, results, strict=True):
            copy.outputs[0].type = value.type
        return ir.Graph([], [copy.outputs[0] for copy in copies], nodes=copies, name=name)

    truth = ir.node("Cast", [token], {"to": int(ir.DataType.BOOL)})
    branches = {name: passing(name) for name in ("then_branch", "else_branch")}
    after = ir.node("If", truth.outputs, branches, num_outputs=len(results))
    graph.extend([truth, after])
    for at, (output, value) in enumerate(zip(after.outputs, results, strict=True)):
        output.type, output.shape = value.type, value.shape
        graph.outputs[at] = output


def _constant(g: Any, value: Any) -> Any:
    return g.op("Constant", value_t=torch.tensor(value))


def _export_with_numbers(g: Any, vector: Any, numbers: Any, is_list: Any) -> Any:
    flat = g.op("Reshape", g.op("Cast", numbers, to_i=_INT64), _constant(g, [-1]))
    return g.op("Concat", vector, *[g.op("Shape", flat)] * bool(is_list.node().t("value")), flat, axis_i=0)


def _export_only_if(g: Any, truth: Any, condition: Any, wanted: Any) -> Any:
    return g.op("And", truth, condition if wanted.node().t("value") else g.op("Not", condition))


def _export_check(g: Any, token: Any, fails: Any, vector: Any, message: Any) -> Any:
    index = g.op("Mul", g.op("Cast", fails, to_i=_INT64), _constant(g, _OUT_OF_RANGE))
    return g.op("Gather", vector, g.op("Add", token, index), __message_s=message.node().s("value"))


# As the lowered graph runs only on the example, these need not fail there.
define(
    "with_numbers(Tensor vector, Tensor numbers, bool is_list) -> Tensor",
    lambda vector, *_: vector,
    _export_with_numbers,
)
define(
    "only_if(Tensor truth, Tensor condition, bool wanted) -> Tensor", lambda truth, *_: truth, _export_only_if
)
define(
    "check(Tensor token, Tensor fails, Tensor vector, str message) -> Tensor",
    lambda token, *_: token,
    _export_check,
)
