"""A graph under construction, which knows what each of its values must be in each of two runs.

In some graphs the builder makes slips, so that every pattern also appears as its near misses: a wrong constant,
axis, operand or operator, or an intermediate that is also an output.
"""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from . import data
from .bounds import Bounded, perhaps_half
from .operators import OPERATORS

RUNS = 2
OPSETS = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
TRUTHS = {"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "IsNaN", "IsInf"}
MISTAKEN_FOR = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul", "Max": "Min", "Min": "Max"}


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def arithmetic(op, reflected=False):
    return lambda a, b: a.graph.binary(op, *((b, a) if reflected else (a, b)))


@dataclass(eq=False)
class Value:
    graph: "Graph"
    name: str
    dtype: type
    runs: list

    @property
    def shape(self):
        """A size that differs between the runs is a tuple."""
        sizes = zip(*(run.shape for run in self.runs), strict=True)
        return tuple(each[0] if len(set(each)) == 1 else each for each in sizes)

    @property
    def rank(self):
        return len(self.runs[0].shape)

    def declared(self, sized):
        sizes = [size if isinstance(size, int) else "n{}_{}".format(*size) for size in self.shape]
        return helper.make_tensor_value_info(
            self.name, element_type(self.dtype), sizes if sized else [None] * self.rank
        )

    __add__, __radd__ = arithmetic("Add"), arithmetic("Add", True)
    __sub__, __rsub__ = arithmetic("Sub"), arithmetic("Sub", True)
    __mul__, __rmul__ = arithmetic("Mul"), arithmetic("Mul", True)
    __truediv__, __rtruediv__ = arithmetic("Div"), arithmetic("Div", True)


class Node(NamedTuple):
    op: str
    inputs: list
    outputs: list
    attributes: dict
    layer: str


class Graph:
    def __init__(self, seed):
        self.dice, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.outputs, self.constants, self.inputs, self.kinds = [], [], {}, {}, {}
        self.count = 0
        self.dtype = np.float16 if self.chance(0.1) else np.float32
        self.precision = "fp16" if self.chance(0.3) else "fp32"
        self.slips = self.pick(0, 0, 0.05, 0.15)
        self.is_whole = self.chance(0.25)
        self.weight_kinds = data.WHOLE_WEIGHTS if self.is_whole else self.pick([data.trained], data.WEIGHTS)
        # The plan sets these: where the channels are, the layer being added, and whether it reaches a jump.
        self.channel_axis, self.layer, self.reaches_jump = -1, "", False
        # Whether a bound is tight only because of that jump, and so does not hold for a part of the graph.
        self.needs_its_jump = False

    def chance(self, probability):
        return self.dice.random() < probability

    def pick(self, *choices):
        return self.dice.choice(choices)

    def slip(self):
        return self.chance(self.slips)

    def value(self, prefix, dtype, runs):
        self.count += 1
        return Value(self, f"{prefix}{self.count}", dtype, runs)

    def input(self, shape, kinds=None, dtype=None):
        kinds = [
            self.pick(*kinds or (data.WHOLE_INPUTS if self.is_whole else data.INPUTS)) for _ in range(RUNS)
        ]
        shapes = [[size if isinstance(size, int) else size[run] for size in shape] for run in range(RUNS)]
        arrays = [
            np.array(kind(self.rng, each), dtype or self.dtype, order="C")
            for kind, each in zip(kinds, shapes, strict=True)
        ]
        value = self.value("x", dtype or self.dtype, [Bounded(array) for array in arrays])
        self.inputs[value], self.kinds[value] = arrays, ", then ".join(kind.__name__ for kind in kinds)
        return value

    def constant(self, array, dtype=None, name="c"):
        array = np.array(array, dtype or self.dtype, order="C")
        value = self.value(name, array.dtype.type, [Bounded(array)] * RUNS)
        self.constants[value] = array
        return value

    def integers(self, *numbers):
        return self.constant(numbers, np.int64)

    def number(self, right):
        if not self.slip():
            return right
        return self.pick(
            0.0,
            0.0,
            1.0,
            -right,
            math.inf,
            -math.inf,
            math.nan,
            right * 1.001,
            right * 1.00003,
            right + 0.5,
            1e-20,
            1e20,
        )

    def literal(self, right, dtype=None):
        return self.constant(self.number(float(right)), dtype)

    def axis(self, x, right):
        return self.dice.randrange(x.rank) if self.slip() else right

    def again(self, x):
        """A second use of a value."""
        return self.input(x.shape, dtype=x.dtype) if self.slip() else x

    def binary(self, op, a, b):
        dtype = (a if isinstance(a, Value) else b).dtype
        a, b = (each if isinstance(each, Value) else self.literal(each, dtype) for each in (a, b))
        if self.chance(0.3 if op in ("Add", "Mul", "Max", "Min") else self.slips / 3):
            a, b = b, a
        return self.emit(MISTAKEN_FOR.get(op, op) if self.chance(self.slips / 3) else op, a, b)

    def emit(self, op, *inputs, dtype=None, hints=None, **attributes):
        """Adds a node. Its bounded operator gets the `hints` as well as the attributes."""
        dtype = dtype or (np.bool_ if op in TRUTHS else inputs[op == "Where"].dtype)
        operands = zip(*(value.runs for value in inputs), strict=True)
        runs = [OPERATORS[op](*each, **attributes, **hints or {}) for each in operands]
        if isinstance(dtype, tuple):
            outputs = [self.value("v", each, [run[i] for run in runs]) for i, each in enumerate(dtype)]
        else:
            outputs = [
                self.value("v", dtype, [perhaps_half(run) for run in runs] if dtype == np.float16 else runs)
            ]
        self.nodes.append(Node(op, inputs, outputs, attributes, self.layer))
        if self.chance(self.slips / 2):
            self.outputs.append(outputs[0])
        return outputs if isinstance(dtype, tuple) else outputs[0]

    def cast(self, x, dtype):
        return self.emit("Cast", x, dtype=dtype, to=element_type(dtype))

    def reduce(self, op, x, *axes):
        return self.emit(op, x, self.integers(*axes))

    def needed_for(self, outputs):
        """The nodes, and the set of values."""
        nodes, values = [], set(outputs)
        for node in reversed(self.nodes):
            if values.intersection(node.outputs):
                nodes.append(node)
                values.update(node.inputs)
        return nodes[::-1], values

    def model(self, outputs):
        nodes, values = self.needed_for(outputs)
        graph = helper.make_graph(
            [
                helper.make_node(
                    node.op,
                    names(node.inputs),
                    names(node.outputs),
                    domain="com.microsoft" if node.op == "MatMulNBits" else "",
                    **node.attributes,
                )
                for node in nodes
            ],
            "g",
            [value.declared(True) for value in self.inputs],
            [value.declared(False) for value in outputs],
            [
                numpy_helper.from_array(array, value.name)
                for value, array in self.constants.items()
                if value in values
            ],
        )
        return helper.make_model(graph, opset_imports=OPSETS, ir_version=11)

    def feed(self, run):
        return {value.name: arrays[run] for value, arrays in self.inputs.items()}

    def text(self, outputs):
        def shown(value):
            if value not in self.constants:
                return value.name
            array = self.constants[value]
            return (
                str(array.tolist())
                if array.size <= 4 and array.ndim < 2
                else f"{value.name}{list(array.shape)}"
            )

        nodes, values = self.needed_for(outputs)
        lines = [
            f"{x.name}: {np.dtype(x.dtype)}{list(x.shape)} is {self.kinds[x]}"
            for x in self.inputs
            if x in values
        ]
        for node in nodes:
            operands = [*map(shown, node.inputs), *(f"{key}={each}" for key, each in node.attributes.items())]
            lines.append(f"{', '.join(names(node.outputs))} = {node.op}({', '.join(operands)})")
        return "\n".join(f"  {line}" for line in [*lines, f"return {', '.join(names(outputs))}"])


def names(values):
    return [value.name for value in values]
