"""Random operators on tensors large enough to be cut into pieces, in any layout, against the reference path.
The elements are small whole numbers, so that most results are exact in any order."""

import math
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import make_session

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 17, 31, 33, 47, 64, 100, 130, 300, 1000, 5000]
FAR = 10**6


class Case:
    def __init__(self, seed, dtypes):
        self.dice, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.dice.choice
        self.nodes, self.constants, self.feed = [], [], {}
        self.dtype = self.pick(dtypes.split())
        self.shape = self.any_shape(self.dice.randint(2, 4), self.pick([300, 40_000, 200_000]))
        self.axis = self.dice.randrange(len(self.shape))
        self.axes = sorted(self.dice.sample(range(len(self.shape)), self.dice.randint(1, len(self.shape))))

    def any_shape(self, rank, count):
        while not count / 3 < math.prod(shape := self.dice.choices(SIZES, k=rank)) < count * 2:
            pass
        return shape

    def data(self, shape):
        return self.numbers.integers(0 if self.dtype == "uint8" else -3, 4, shape).astype(self.dtype)

    def fed(self, array):
        self.feed[name := f"x{len(self.feed)}"] = array
        return name

    def op(self, name, *inputs, **attributes):
        """An input that is no name is a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(name, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def view(self, shape):
        """An input that is dense, transposed, strided or broadcast."""
        way = self.pick(["dense", "dense", "transposed", "strided", "broadcast"])
        if way == "transposed":
            order = self.dice.sample(range(len(shape)), len(shape))
            return self.op("Transpose", self.fed(self.data(np.take(shape, np.argsort(order)))), perm=order)
        if way == "strided":
            axis, step = self.dice.randrange(len(shape)), self.pick([1, 2, -1])
            x = self.fed(self.data(resized(shape, axis, shape[axis] * abs(step) + 1)))
            return self.op("Slice", x, *(([1], [FAR]) if step > 0 else ([-1], [0])), [axis], [step])
        if way == "broadcast":
            return self.op("Expand", self.fed(self.data(self.fewer(shape))), shape)
        return self.fed(self.data(shape))

    def operand(self, shape):
        return self.data(shape) if self.dice.random() < 0.4 else self.view(shape)

    def fewer(self, shape):
        return [self.pick([1, size]) for size in shape]

    def model(self, output):
        is_open = self.pick([False, True])
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                [f"n{size}" if is_open and size > 1 else size for size in array.shape],
            )
            for name, array in self.feed.items()
        ]
        graph = helper.make_graph(self.nodes, "g", inputs, [onnx.ValueInfoProto(name=output)], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def resized(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


def pad(c):
    pads = [c.pick([0, min(1, size - 1), min(3, size - 1), -(size > 9)]) for size in c.shape * 2]
    return c.op("Pad", c.view(c.shape), pads, mode=c.pick(["constant", "edge", "reflect", "wrap"]))


def roll(c):
    x = c.view(c.shape)
    for axis in c.axes:
        cut = c.dice.randint(0, c.shape[axis])
        x = c.op(
            "Concat", c.op("Slice", x, [cut], [FAR], [axis]), c.op("Slice", x, [0], [cut], [axis]), axis=axis
        )
    return x


def concat(c):
    parts = [c.operand(resized(c.shape, c.axis, c.pick([0, 1, 2, c.shape[c.axis]]))) for _ in range(2)]
    return c.op("Concat", *parts, c.view(c.shape), axis=c.axis)


def reduce(c):
    x = c.view(c.shape)
    if c.pick([False, True]):
        x = c.op(c.pick(["Mul", "Sub", "Max"]), x, c.operand(c.fewer(c.shape)))
    return c.op(c.pick(["ReduceMax", "ReduceMin", "ReduceSum", "ReduceMean"]), x, c.axes)


def count(c):
    return c.op("ReduceSum", c.op("Cast", c.view(c.shape), to=c.pick([1, 6, 7, 11])), c.axes)


def search(c):
    return c.op(c.pick(["ArgMax", "ArgMin"]), c.view(c.shape), axis=c.axis, select_last_index=c.pick([0, 1]))


def normalise(c):
    x = c.op("Add", c.view(c.shape), c.operand(c.fewer(c.shape)))
    if c.pick([False, True]):
        return c.op("LayerNormalization", x, c.operand(c.shape[-1:]))
    return c.op("Mul", c.op(c.pick(["Softmax", "LogSoftmax"]), x, axis=c.axis), c.operand(c.fewer(c.shape)))


def multiply(c):
    batch, rows, depth, columns = c.any_shape(4, c.pick([3e3, 3e5, 3e6]))
    left = c.view([*c.pick([[batch], [1], []]), rows, depth])
    y = c.op("MatMul", left, c.operand([*c.pick([[batch], []]), depth, columns]))
    return c.op("Add", y, c.operand(c.pick([[columns], [rows, columns]])))


def convolve(c):
    channels, sides = c.pick([1, 3, 8, 20]), c.dice.choices([7, 20, 50, 99], k=c.pick([1, 2, 2]))
    groups = c.pick([1, channels, channels])
    outputs = channels if groups > 1 else c.pick([1, 5, 21])
    y = c.op(
        "Conv",
        c.view([c.pick([1, 2]), channels, *sides]),
        c.data([outputs, channels // groups, *c.dice.choices([1, 2, 3, 4, 7], k=len(sides))]),
        c.data([outputs]),
        group=groups,
        strides=c.dice.choices([1, 1, 1, 2], k=len(sides)),
        pads=c.dice.choices([0, 1, 4], k=2 * len(sides)),
    )
    return c.op("Cast", y, to=onnx.TensorProto.INT32) if c.dice.random() < 0.3 else y


def scatter(c):
    depth = c.axis + 1
    updates = min(max(c.pick([10, 200_000]) // math.prod(c.shape[depth:]), 1), 20_000)
    places = np.stack([c.numbers.integers(-size, size, updates) for size in c.shape[:depth]], 1)
    operands = c.view(c.shape), c.fed(places), c.view([updates, *c.shape[depth:]])
    return c.op("ScatterND", *operands, reduction=c.pick(["none", "add", "max"]))


def compress(c):
    flags = c.numbers.random(c.shape[c.axis] // c.pick([1, 2])) < c.dice.random()
    return c.op("Compress", c.view(c.shape), c.fed(flags), axis=c.axis)


MOVED = "float32 float16 int64 uint8"
NATIVE = "float32 float32 float64 int32 int64"
KINDS = {
    **dict.fromkeys([pad, roll, concat, compress, search], MOVED),
    **dict.fromkeys([reduce, multiply, scatter], NATIVE),
    **dict.fromkeys([normalise, convolve], "float32 float32 float16"),
    count: "uint8 int8 bool",
}


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("kind", KINDS)
def test_against_the_reference(kind, seed):
    case = Case(seed, KINDS[kind])
    model = case.model(kind(case))
    (answer,) = make_session(model, reference=True).run(None, case.feed)
    (found,) = make_session(model, intra_op_num_threads=case.pick([1, 2, 3, 5])).run(None, case.feed)
    assert (found.shape, found.dtype) == (answer.shape, answer.dtype)
    tolerance = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}.get(answer.dtype.name, 0)
    np.testing.assert_allclose(found, answer, 0, tolerance * np.abs(np.float64(answer)).max(initial=1))
