"""Seeded random models with loops, branches, views, index-put, sequences and growing states.

Every number is a small integer, so all engines must give the same answers exactly, and a model is
valid for every input size from 1 to LARGEST_INPUT.
"""

import itertools
import math
import random
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FLOAT, INT, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
LARGEST_INPUT, MOST_TRIPS, MOST_ELEMENTS, DEEPEST = 5, 4, 20_000, 2
# The largest magnitude of an input or a state, and of an operand of arithmetic.
TAME, WILD = 9, 2000
FAR = 2**63 - 1


@dataclass(frozen=True)
class Size:
    """Equal sizes are equal in every run."""

    low: int
    high: int
    name: str = ""


def fixed(size):
    return Size(size, size)


ONE = fixed(1)


@dataclass(frozen=True)
class Value:
    name: str
    dtype: int
    shape: tuple
    magnitude: int = TAME

    @property
    def rank(self):
        return len(self.shape)

    def resized(self, axis, size):
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def without(self, axis):
        return self.shape[:axis] + self.shape[axis + 1 :]

    def declared(self):
        return helper.make_tensor_value_info(self.name, self.dtype, [None] * self.rank)


def broadcasts_to(small, large):
    pairs = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and all(a in (ONE, b) for a, b in pairs)


class Scope:
    """A graph under construction, and the values that it can see."""

    def __init__(self, dice, names, visible=(), depth=0):
        self.dice, self.names, self.depth = dice, names, depth
        self.values, self.nodes = list(visible), []

    def new_name(self):
        return f"v{next(self.names)}"

    def new_size(self, low, high):
        return fixed(low) if low == high else Size(low, high, self.new_name())

    def raw(self, op, *inputs, outputs=1, **attributes):
        names = [self.new_name() for _ in range(outputs)]
        operands = [x if isinstance(x, str) else x.name for x in inputs]
        self.nodes.append(helper.make_node(op, operands, names, **attributes))
        return names[0] if outputs == 1 else names

    def keep(self, value):
        if math.prod(size.high for size in value.shape) <= MOST_ELEMENTS and value.rank <= 4:
            self.values.append(value)
        return value

    def add(self, op, like, *others, dtype=None, shape=None, magnitude=None, **attributes):
        """An operator whose result is like its first operand, but for what is given."""
        name = self.raw(op, like, *others, **attributes)
        shape = like.shape if shape is None else tuple(shape)
        return self.keep(Value(name, dtype or like.dtype, shape, magnitude or like.magnitude))

    def constant(self, elements, dtype=INT):
        array = np.array(elements, helper.tensor_dtype_to_np_dtype(dtype))
        name = self.raw("Constant", value=numpy_helper.from_array(array))
        return Value(name, dtype, tuple(map(fixed, array.shape)))

    def weights(self, shape, dtype=FLOAT):
        low, high = (0, 1) if dtype == BOOL else (-2, 2)
        elements = [self.dice.randint(low, high) for _ in range(math.prod(shape))]
        return self.constant(np.reshape(elements, shape), dtype)

    def pick(self, fits=lambda value: True):
        """Prefers recent values, which makes chains."""
        candidates = [value for value in self.values if fits(value)]
        return candidates[int(len(candidates) * self.dice.random() ** 0.4)] if candidates else None

    def pick_axis(self, low=0, dtypes=(FLOAT, INT, BOOL)):
        x = self.pick(lambda v: v.dtype in dtypes and v.rank and all(size.low >= low for size in v.shape))
        return x, self.dice.randrange(x.rank)

    def tame(self, x, limit=TAME):
        if x.magnitude <= limit or x.dtype == BOOL:
            return x
        if self.dice.random() < 0.5:
            return self.add(
                "Mod", x, self.constant(TAME, x.dtype), magnitude=TAME, fmod=int(x.dtype == FLOAT)
            )
        return self.add("Clip", x, *(self.constant(end, x.dtype) for end in (-TAME, TAME)), magnitude=TAME)

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.add("Cast", x, dtype=dtype, to=dtype)

    def size_of(self, x, axis):
        name = self.raw("Gather", self.raw("Shape", x), self.constant(axis))
        return self.keep(Value(name, INT, (), max(x.shape[axis].high, 1)))

    def scalar(self):
        return self.pick(lambda v: v.dtype == INT and not v.rank)

    def vector_of(self, scalar):
        return self.raw("Unsqueeze", scalar, self.constant([0]))

    def position_in(self, x, axis):
        return self.raw("Mod", self.scalar(), self.size_of(x, axis))

    def truth(self):
        if self.dice.random() < 0.6:
            parity = self.raw("Mod", self.scalar(), self.constant(self.dice.randint(2, 3)))
            return self.raw("Less", self.constant(0), parity)
        x = self.tame(self.cast(self.pick(), FLOAT))
        return self.raw("Less", self.raw("ReduceSum", x, keepdims=0), self.constant(1, FLOAT))

    def partner(self, x):
        """Something that broadcasts to the shape of x."""
        found = self.pick(lambda v: broadcasts_to(v.shape, x.shape))
        if self.dice.random() < 0.8:
            return self.cast(found, x.dtype)
        return self.weights([1 if size.name else size.low for size in x.shape[-2:]], x.dtype)

    def alike(self, x):
        """Something with the shape and type of x: x itself, another such value, or a new one."""
        choice = self.dice.random()
        if choice < 0.4:
            return self.pick(lambda v: (v.shape, v.dtype) == (x.shape, x.dtype)) or x
        if choice < 0.7 and x.rank and x.shape[0].low:
            return self.index_put(x)
        return self.arithmetic(x)

    def arithmetic(self, x=None):
        x = self.tame(x or self.pick(), WILD)
        y = self.tame(self.partner(x), WILD)
        ops = ["And", "Or", "Xor"] if x.dtype == BOOL else ["Add", "Sub", "Mul", "Max", "Min"]
        op = self.dice.choice(ops)
        magnitude = x.magnitude * y.magnitude if op == "Mul" else x.magnitude + y.magnitude
        return self.add(op, *self.dice.sample([x, y], 2), shape=x.shape, magnitude=min(magnitude, WILD**2))

    def unary(self):
        x = self.pick(lambda v: v.dtype == FLOAT)
        self.add(self.dice.choice(["Neg", "Abs", "Relu", "Sign", "Identity"]), x)

    def convert(self):
        self.cast(self.pick(), self.dice.choice([FLOAT, FLOAT, INT, BOOL]))

    def choose(self):
        x = self.pick(lambda v: v.dtype != BOOL)
        y, z = self.partner(x), self.partner(x)
        mask = self.add(self.dice.choice(["Less", "Equal", "GreaterOrEqual"]), x, y, dtype=BOOL)
        self.add("Where", mask, x, z, dtype=x.dtype, magnitude=max(x.magnitude, z.magnitude))

    def transpose(self):
        x, _ = self.pick_axis()
        order = self.dice.sample(range(x.rank), x.rank)
        self.add("Transpose", x, shape=[x.shape[axis] for axis in order], perm=order)

    def slice(self, x=None, axis=None):
        x, axis = (x, axis) if x else self.pick_axis()
        windows = [
            (0, 1, 1),
            (-1, FAR, 1),
            (1, FAR, 1),
            (0, -1, 1),
            (0, FAR, 2),
            (-1, -FAR, -1),
            (-2, -FAR, -2),
        ]
        start, end, step = self.dice.choice(windows)
        # The standard clamps a backward start that is before the front, and Python does not.
        start = -1 if step < 0 and x.shape[axis].low < 2 else start
        size = x.shape[axis]
        counts = [len(range(n)[start:end:step]) for n in range(size.low, size.high + 1)]
        whole = counts == list(range(size.low, size.high + 1))
        shape = x.resized(axis, size if whole else self.new_size(min(counts), max(counts)))
        return self.add("Slice", x, *(self.constant([n]) for n in (start, end, axis, step)), shape=shape)

    def prefix(self):
        x, axis = self.pick_axis(low=1)
        end = self.vector_of(self.raw("Add", self.position_in(x, axis), self.constant(1)))
        shape = x.resized(axis, self.new_size(1, x.shape[axis].high))
        self.add("Slice", x, self.constant([0]), end, self.constant([axis]), shape=shape)

    def reshape(self):
        x, axis = self.pick_axis(low=1)
        if x.shape[axis] == ONE:
            self.add("Squeeze", x, self.constant([axis]), shape=x.without(axis))
        elif axis == x.rank - 1:
            self.add("Unsqueeze", x, self.constant([axis]), shape=(*x.shape[:axis], ONE, x.shape[axis]))
        else:
            low, high = (math.prod(getattr(size, end) for size in x.shape[axis:]) for end in ("low", "high"))
            shape = (*x.shape[:axis], self.new_size(low, high))
            self.add("Reshape", x, self.constant([0] * axis + [-1]), shape=shape)

    def expand(self):
        x = self.pick()
        self.add("Expand", self.partner(x), self.raw("Shape", x), shape=x.shape)

    def concat(self, x=None, axis=None):
        x, axis = (x, axis) if x else self.pick_axis()
        y = self.pick(lambda v: v.rank == x.rank and v.without(axis) == x.without(axis)) or x
        a, b = x.shape[axis], y.shape[axis]
        shape = x.resized(axis, self.new_size(a.low + b.low, a.high + b.high))
        parts = self.dice.sample([x, self.cast(y, x.dtype)], 2)
        return self.add("Concat", *parts, shape=shape, magnitude=max(x.magnitude, y.magnitude), axis=axis)

    def pad(self):
        x, axis = self.pick_axis(low=1, dtypes=[FLOAT])
        pads = [0] * 2 * x.rank
        pads[axis], pads[axis + x.rank] = self.dice.randint(0, 2), 1
        more = sum(pads)
        size = self.new_size(x.shape[axis].low + more, x.shape[axis].high + more)
        self.add("Pad", x, self.constant(pads), shape=x.resized(axis, size))

    def gather(self):
        x, axis = self.pick_axis(low=1)
        source = self.pick(lambda v: v.dtype == INT and v.rank <= 2)
        shape = (*x.shape[:axis], *source.shape, *x.shape[axis + 1 :])
        self.add("Gather", x, self.raw("Mod", source, self.size_of(x, axis)), shape=shape, axis=axis)

    def index_put(self, x=None):
        x = x or self.pick_axis(low=1)[0]
        row = self.add("Gather", x, self.position_in(x, 0), shape=x.shape[1:])
        update = self.arithmetic(row) if self.dice.random() < 0.7 else row
        at = self.vector_of(self.position_in(x, 0))
        return self.add("ScatterND", x, at, update, magnitude=max(x.magnitude, update.magnitude))

    def reduce(self):
        x, axis = self.pick_axis(low=1, dtypes=[FLOAT, INT])
        x, size, keep = self.tame(x), x.shape[axis].high, self.dice.randint(0, 1)
        form = {"shape": x.resized(axis, ONE) if keep else x.without(axis), "magnitude": TAME * size}
        match self.dice.choice(["ReduceSum", "ReduceMax", "ArgMax", "CumSum"]):
            case "ArgMax":
                self.add("ArgMax", x, dtype=INT, axis=axis, keepdims=keep, **form)
            case "CumSum":
                self.add("CumSum", x, self.constant(axis), magnitude=TAME * size)
            case op:
                self.add(op, x, self.constant([axis]), keepdims=keep, **form)

    def multiply(self):
        x = self.tame(self.pick(lambda v: v.dtype == FLOAT and v.rank > 1 and all(s.low for s in v.shape)))
        depth = x.shape[-1]
        if depth.name or depth.low > 40 or self.dice.random() < 0.3:
            order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
            right, width = self.raw("Transpose", self.tame(self.alike(x)), perm=order), x.shape[-2]
        else:
            width = fixed(self.dice.choice([1, 3, 17]))
            right = self.weights([depth.low, width.low])
        self.add("MatMul", x, right, shape=(*x.shape[:-1], width), magnitude=TAME * TAME * depth.high)

    def triangle(self):
        x = self.pick(lambda v: v.dtype == FLOAT and v.rank > 1)
        self.add("Trilu", x, self.scalar(), upper=self.dice.randint(0, 1))

    def count(self):
        x, axis = self.pick_axis()
        name = self.raw("Range", self.constant(0), self.size_of(x, axis), self.constant(1))
        self.keep(Value(name, INT, (x.shape[axis],), max(x.shape[axis].high, 1)))

    def select(self):
        x, axis = self.pick_axis(low=1, dtypes=[FLOAT, INT])
        others = self.constant([other for other in range(x.rank) if other != axis])
        sums = self.raw("ReduceSum", self.tame(x), others, keepdims=0) if x.rank > 1 else x
        found = self.raw("NonZero", self.raw("Less", self.constant(0, x.dtype), sums))
        shape = x.resized(axis, self.new_size(0, x.shape[axis].high))
        self.add("Gather", x, self.raw("Squeeze", found, self.constant([0])), shape=shape, axis=axis)

    def inner(self, *inputs):
        scope = Scope(self.dice, self.names, [*self.values, *inputs], self.depth + 1)
        scope.grow(self.dice.randint(0, 5))
        return scope

    def graph(self, inputs, outputs):
        """Takes declarations. Some engines want each output to come from a node of its own."""
        for output in outputs:
            output.name = self.raw("Identity", output.name)
        return helper.make_graph(self.nodes, self.new_name(), inputs, outputs)

    def branch(self):
        sources = [self.pick_axis() for _ in range(self.dice.randint(1, 2))]
        changes_rank = self.dice.random() < 0.15
        graphs, results = {}, []
        for role in ("then_branch", "else_branch"):
            scope = self.inner()
            options = [lambda x, axis, scope=scope: scope.alike(x)] * 4 + [scope.slice, scope.concat]
            results.append([self.dice.choice(options)(x, axis) for x, axis in sources])
            outputs = [value.declared() for value in results[-1]]
            if changes_rank:
                outputs[0].name = scope.vector_of(outputs[0].name) if graphs else outputs[0].name
                outputs[0].type.tensor_type.ClearField("shape")
            graphs[role] = scope.graph([], outputs)
        names = self.raw("If", self.truth(), outputs=len(sources), **graphs)
        for i, (name, a, b) in enumerate(zip(np.atleast_1d(names).tolist(), *results, strict=True)):
            shape = [
                p if p == q else self.new_size(min(p.low, q.low), max(p.high, q.high))
                for p, q in zip(a.shape, b.shape, strict=True)
            ]
            if changes_rank and i == 0:
                sizes = self.raw("Shape", name, start=-a.rank)
                name = self.raw("Reshape", name, sizes, allowzero=1)
            self.keep(Value(name, a.dtype, tuple(shape), max(a.magnitude, b.magnitude)))

    def growing_state(self):
        """The initial value, what the body sees, and a function that makes the body's result."""
        x, axis = self.pick_axis(low=1)
        x = self.tame(x)
        size = Size(1, x.shape[axis].high + MOST_TRIPS, self.new_name())
        initial = x
        if self.dice.random() < 0.3:
            size = replace(size, low=0)
            initial = replace(x, name=self.raw("Slice", x, *(self.constant([n]) for n in (0, 0, axis))))
        state = Value(self.new_name(), x.dtype, x.resized(axis, size))

        def step(body):
            source = state if size.low and self.dice.random() < 0.7 else x
            at = body.vector_of(body.position_in(source, axis))
            piece = body.tame(
                body.alike(body.add("Gather", source, at, shape=x.resized(axis, ONE), axis=axis))
            )
            old = body.tame(body.alike(state)) if self.dice.random() < 0.3 else state
            parts = [old, piece] if self.dice.random() < 0.8 else [piece, old]
            shape = x.resized(axis, body.new_size(1, size.high + 1))
            return body.add("Concat", *parts, shape=shape, axis=axis)

        return initial, state, step

    def steady_state(self):
        x = self.tame(self.scalar() if self.dice.random() < 0.2 else self.pick())
        state = replace(x, name=self.new_name(), magnitude=TAME)
        return x, state, lambda body: body.tame(body.alike(state))

    def loop(self):
        kinds = [self.steady_state, self.steady_state, self.growing_state]
        states = [self.dice.choice(kinds)() for _ in range(self.dice.randint(1, 3))]
        iteration, go = Value(self.new_name(), INT, ()), Value(self.new_name(), BOOL, ())
        body = self.inner(*(state for _, state, _ in states), iteration)
        results = [step(body).declared() for _, _, step in states]
        body.grow(self.dice.randint(0, 2))
        repeat = replace(go, name=body.truth()) if self.dice.random() < 0.3 else go
        inputs = [iteration.declared(), go.declared(), *(state.declared() for _, state, _ in states)]
        initial = [value for value, _, _ in states]

        known = {size for value in self.values for size in value.shape}
        element = body.pick(lambda v: v.rank < 4 and all(size in known for size in v.shape))
        collects = self.dice.choice(["nothing", "scan", "sequence"])
        if collects == "scan":
            results.append(element.declared())
        if collects == "sequence":
            inputs.append(helper.make_tensor_sequence_value_info(self.new_name(), element.dtype, None))
            longer = body.raw("SequenceInsert", inputs[-1].name, element)
            results.append(helper.make_tensor_sequence_value_info(longer, element.dtype, None))
            initial.append(self.raw("SequenceEmpty", dtype=element.dtype))

        # Engines differ on the shape of what a loop of no trips collects.
        least = int(collects != "nothing")
        trips = self.raw(
            "Add", self.raw("Mod", self.scalar(), self.constant(MOST_TRIPS)), self.constant(least)
        )
        graph = body.graph(inputs, [repeat.declared(), *results])
        names = self.raw("Loop", trips, self.constant(True, BOOL), *initial, outputs=len(results), body=graph)
        names = np.atleast_1d(names).tolist()
        for name, (_, state, _) in zip(names, states, strict=False):
            self.keep(replace(state, name=name))
        if collects != "nothing":
            self.collect(names[-1], element, collects == "sequence")

    def collect(self, name, element, is_sequence):
        if is_sequence:
            at = self.raw("Mod", self.scalar(), self.raw("SequenceLength", name))
            self.keep(replace(element, name=self.raw("SequenceAt", name, at)))
            name = self.raw("ConcatFromSequence", name, axis=0, new_axis=1)
        self.keep(replace(element, name=name, shape=(self.new_size(1, MOST_TRIPS), *element.shape)))

    def grow(self, steps):
        moves = [self.arithmetic] * 3 + [self.unary, self.convert, self.choose, self.transpose, self.slice]
        moves += [self.prefix, self.reshape, self.expand, self.concat, self.pad, self.gather, self.index_put]
        moves += [self.reduce, self.multiply, self.triangle, self.count, self.select]
        moves += [self.branch, self.loop, self.loop] * 2 * (self.depth < DEEPEST)
        for _ in range(steps):
            self.dice.choice(moves)()


def random_model(seed):
    dice = random.Random(seed)
    rows, columns = Size(1, LARGEST_INPUT, "rows"), Size(1, LARGEST_INPUT, "columns")
    width = fixed(dice.choice([1, 3, 8, 19]))
    inputs = [
        Value("n", INT, ()),
        Value("ids", INT, (columns,)),
        Value("mask", BOOL, (rows, columns)),
        Value("table", FLOAT, (fixed(4), width)),
        Value("x", FLOAT, (rows, columns, width)),
    ]
    scope = Scope(dice, itertools.count(), inputs)
    scope.grow(dice.randint(3, 12))
    outputs = {scope.values[-1], *(scope.pick() for _ in range(3))}
    declared = [
        helper.make_tensor_value_info(x.name, x.dtype, [size.name or size.low for size in x.shape])
        for x in inputs
    ]
    graph = scope.graph(declared, [x.declared() for x in sorted(outputs, key=lambda x: x.name)])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def random_feeds(model, seed, count=4):
    dice = np.random.default_rng(seed)
    for _ in range(count):
        sizes = {name: dice.integers(1, LARGEST_INPUT + 1) for name in ("rows", "columns")}
        feed = {}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
            low, high = (0, 1) if tensor.elem_type == BOOL else (-TAME, TAME)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            feed[value.name] = np.array(dice.integers(low, high + 1, shape), dtype)
        yield feed
