"""Layers without a matrix of weights, as operators and as exporters spell them. Each takes a graph and a value."""

import math

import numpy as np

from . import data
from .bounds import Bounded, monotone
from .operators import inexact
from .products import divisor_of, least, linear, vector, window


def per_channel(g, x):
    return vector(g, x.shape[g.channel_axis], *[1] * (x.rank - 1 - g.channel_axis % x.rank))


def operand(g, x):
    """A number, a vector of channels, or an input that broadcasts to `x`."""
    if g.chance(0.4):
        return g.pick(2, 3, 7, 25, 49, -1) if g.is_whole else g.pick(0.1, 0.125, 3, -1.7, 255, 1e-6, 1e9, 0)
    return per_channel(g, x) if g.chance(0.7) else g.input([g.pick(size, size, 1) for size in x.shape])


# Continuous steps.


def scale(g, x):
    return x * operand(g, x)


def divide(g, x):
    return x / operand(g, x)


def shift(g, x):
    other = operand(g, x)
    return x + other if g.chance(0.6) else x - other if g.chance(0.6) else other - x


def residual(g, x):
    return x + g.input(x.shape)


def gate(g, x):
    return x * g.input(x.shape)


def round_by_adding(g, x):
    """Adding 1.5 * 2^23 and taking it away leaves the nearest whole number, unless the steps are merged."""
    if g.dtype != np.float32:
        return shift(g, x)
    rounder = g.constant(1.5 * 2**23)
    y = g.emit("Sub", g.emit("Add", x, rounder), rounder)
    y.runs = [monotone(np.rint, run).unless(run.size + run.error > 2**22) for run in x.runs]
    return y


def batch_norm(g, x):
    if not isinstance(channels := x.shape[1], int) or channels == 0:
        return scale(g, x)
    variance = g.constant(data.positive(g.rng, channels) * g.pick(1, 1, 1e-4, 0), name="variances")
    return g.emit("BatchNormalization", x, *(vector(g, channels) for _ in range(3)), variance, epsilon=1e-5)


def clip(g, x, low, high):
    if g.chance(0.5):
        return g.emit("Clip", x, g.literal(low), g.literal(high))
    steps = g.dice.sample([("Max", low), ("Min", high)], 2)
    return g.binary(steps[1][0], g.binary(steps[0][0], x, steps[0][1]), steps[1][1])


def activation(g, x):
    return g.pick(
        lambda: g.emit("Relu", x),
        lambda: g.emit(
            g.pick("Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Softplus", "Elu", "Abs", "Neg"), x
        ),
        lambda: g.emit(g.pick("Sigmoid", "Tanh", "HardSwish", "Exp"), x),
        lambda: g.emit("Gelu", x, approximate=g.pick("none", "tanh")),
        lambda: g.emit("LeakyRelu", x, alpha=g.number(g.pick(0.1, 2.0))),
        lambda: g.emit("PRelu", x, per_channel(g, x)),
        lambda: clip(g, x, *g.pick((0, 6), (-1, 1), (2, 1))),
    )()


def power(g, x, exponent):
    if exponent in (2, 3) and g.chance(0.5):
        return x * g.again(x) if exponent == 2 else x * g.again(x) * x
    return g.emit("Pow", x, g.literal(exponent))


def spelled_activation(g, x):
    """x times a gate times a number, in any order."""
    y, root = g.again(x), math.sqrt(2 / math.pi)
    opening, factor = g.pick(
        lambda: (1 + g.emit("Erf", y / math.sqrt(2) if g.chance(0.5) else y * math.sqrt(0.5)), 2),
        lambda: (1 + g.emit("Tanh", root * (y + 0.044715 * power(g, y, 3))), 2),
        lambda: (1 + g.emit("Tanh", y * root * (1 + 0.044715 * y * y)), 2),
        lambda: (g.emit("Sigmoid", y if g.chance(0.7) else y * g.pick(1, 1.702)), 1),
        lambda: (clip(g, y + 3, 0, 6), 6),
        lambda: (clip(g, y / 6 + 0.5, 0, 1), 1),
        lambda: (g.emit("HardSigmoid", y, alpha=g.number(1 / 6), beta=g.number(0.5)), 1),
    )()
    y = g.pick(
        lambda: x * opening if factor == 1 else opening / factor * x,
        lambda: x * opening if factor == 1 else x / factor * opening,
        lambda: x * opening / factor,
        lambda: x * opening * (1 / factor),
        lambda: x * (1 / factor) * opening,
        lambda: x * g.pick(2, 0) * opening / (2 * factor),
    )()
    # A recognised activation has a formula of its own, which need not be exact where this one is.
    y.runs = [inexact(run) for run in y.runs]
    return y


def spelled_leaky(g, x):
    return g.emit("Where", g.binary(g.pick("Less", "Less", "Greater"), x, 0), g.again(x) * 0.2, x)


def pool(g, x):
    if g.chance(0.2):
        return g.emit(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    size, attributes = window(g, x)
    size = [min(taps, least(length)) for taps, length in zip(size, x.shape[2:], strict=True)]
    pads = [min(pad, taps - 1) for pad, taps in zip(attributes["pads"], size * 2, strict=True)]
    attributes = {"kernel_shape": size, "strides": attributes["strides"], "pads": pads}
    if g.chance(0.4):
        return g.emit("MaxPool", x, **attributes)
    return g.emit("AveragePool", x, count_include_pad=g.pick(0, 1), **attributes)


def reduction(g, x):
    op = g.pick(
        "ReduceSum", "ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare"
    )
    y = g.reduce(op, x, *g.dice.sample(range(x.rank), g.pick(1, 1, 2)))
    return y if g.chance(0.6) else x - y


def mean(g, x):
    return g.reduce("ReduceMean", x, *g.pick((1,), (2,), (2, 3)))


def large_average(g, x):
    whole = {"kernel_shape": list(x.shape[2:]), "strides": [1, 1], "pads": [0] * 4, "count_include_pad": 0}
    return g.pick(
        lambda: g.emit("AveragePool", x, **whole),
        lambda: g.emit("AveragePool", x, **whole),
        lambda: g.emit("GlobalAveragePool", x),
        lambda: g.reduce(g.pick("ReduceMean", "ReduceSum", "ReduceL2"), x, *g.pick((2, 3), (0, 1, 2, 3))),
        lambda: g.reduce("ReduceMean", g.emit("Reshape", x, g.integers(-1, 2)), 0),
    )()


# Norms.


def epsilon(g):
    return g.number(g.pick(1e-5, 1e-5, 1e-12, 0.1))


def affine(g, x):
    x = x * per_channel(g, x) if g.chance(0.6) else x
    return x + per_channel(g, x) if g.chance(0.6) else x


def quotient(g, a, b):
    return a / b if g.chance(0.6) else a * (1 / b if g.chance(0.5) else g.emit("Reciprocal", b))


def norm(g, x):
    axis = g.pick(-1, -1, -2)
    sizes = [size if isinstance(size, int) and size else 1 for size in x.shape[axis:]]
    if tuple(sizes) != x.shape[axis:] or g.chance(0.25):
        return g.emit("LpNormalization", x, axis=g.axis(x, g.channel_axis), p=g.pick(1, 2, 2))
    if g.chance(0.6):
        return g.emit(
            "LayerNormalization", x, vector(g, *sizes), vector(g, *sizes), axis=axis, epsilon=epsilon(g)
        )
    return g.emit("RMSNormalization", x, vector(g, *sizes), axis=axis, epsilon=epsilon(g))


def spelled_norm(g, x):
    axis = g.pick(-1, g.channel_axis)
    if g.chance(0.6):
        x = x - g.reduce("ReduceMean", g.again(x), g.axis(x, axis))
    variance = g.reduce("ReduceSum" if g.slip() else "ReduceMean", power(g, x, 2), g.axis(x, axis))
    if g.chance(0.85):
        variance = variance + g.pick(1e-5, 1e-12, 0.1)
    if g.chance(0.2):
        return affine(g, g.again(x) * power(g, variance, -0.5))
    root = g.emit("Sqrt", variance) if g.chance(0.8) else power(g, variance, 0.5)
    return affine(g, quotient(g, g.again(x), g.binary("Max", root, 0.5) if g.slip() else root))


def unit_vectors(g, x, axis=None):
    axis = g.axis(x, axis or g.channel_axis)
    length = (
        g.reduce("ReduceL2", x, axis)
        if g.chance(0.5)
        else g.emit("Sqrt", g.reduce("ReduceSum", power(g, x, 2), axis))
    )
    if g.chance(0.8):
        length = g.binary("Max", length, g.pick(1e-12, 1e-12, 1e-3, 2))
    if g.chance(0.3):
        length = g.emit("Expand", length, g.emit("Shape", x, dtype=np.int64))
    return quotient(g, g.again(x), length)


def group_norm(g, x):
    channels = x.shape[1]
    groups = divisor_of(g, channels)
    if g.chance(0.25):
        return g.emit(
            "InstanceNormalization", x, vector(g, channels), vector(g, channels), epsilon=epsilon(g)
        )
    if g.chance(0.4) or least(x.shape[0]) == 0:
        return g.emit(
            "GroupNormalization",
            x,
            vector(g, channels),
            vector(g, channels),
            num_groups=groups,
            epsilon=epsilon(g),
        )
    grouped = g.emit("Reshape", x, g.integers(0, groups, -1))
    neutral = [vector(g, groups) if g.slip() else g.constant([g.number(each)] * groups) for each in (1, 0)]
    normed = g.emit("InstanceNormalization", grouped, *neutral, epsilon=epsilon(g))
    return affine(g, g.emit("Reshape", normed, g.emit("Shape", x, dtype=np.int64)))


def softmax(g, x, axis=None):
    axis = g.axis(x, axis or g.pick(-1, g.channel_axis))
    if g.chance(0.7):
        return g.emit("Softmax", x, axis=axis)
    powers = g.emit("Exp", x - g.reduce("ReduceMin" if g.slip() else "ReduceMax", g.again(x), axis))
    return quotient(g, powers, g.reduce("ReduceSum", g.again(powers), g.axis(x, axis)))


def log_softmax(g, x):
    return g.emit("LogSoftmax", x, axis=g.axis(x, g.channel_axis))


# Attention.


def masked(g, scores):
    batch, heads, queries, keys = scores.shape
    shape = [g.pick(batch, 1), g.pick(heads, 1, 1), g.pick(queries, 1), keys]
    fill = g.pick(-math.inf, -math.inf, float(np.finfo(g.dtype).min), -1e4, -1e9)
    offset = g.pick(0, 0, 0, 1, -1, 3)
    if g.chance(0.2):
        return scores + g.input(shape)
    if g.chance(0.5):
        visible = g.input(shape, [data.mask], np.bool_)
    elif isinstance(queries, int) and isinstance(keys, int) and queries * keys and g.chance(0.6):
        triangle = np.tri(queries, keys, offset, bool)
        triangle[-1, 0] ^= g.slip()
        visible = g.constant(triangle, np.bool_, "triangle")
    else:
        full = g.emit("Expand", g.literal(fill), g.emit("Shape", scores, dtype=np.int64, start=2))
        return scores + g.emit("Trilu", full, g.constant(offset + 1, np.int64), upper=int(not g.slip()))
    return g.pick(
        lambda: g.emit("Where", visible, scores, g.literal(fill)),
        lambda: g.emit("Where", g.emit("Not", visible), g.literal(fill), scores),
        lambda: scores + g.emit("Where", visible, g.literal(0), g.literal(fill)),
        lambda: scores + (1 - g.cast(visible, g.dtype)) * max(fill, float(np.finfo(g.dtype).min)),
    )()


def attention(g, x):
    batch, queries, channels = x.shape
    heads = g.pick(*(n for n in (1, 2, 3, 4) if channels % n == 0))
    width = channels // heads

    def split(value, *order):
        return g.emit("Transpose", g.emit("Reshape", value, g.integers(0, 0, heads, width)), perm=order)

    if g.chance(0.25):
        q, k, v = (linear(g, x, channels) for _ in range(3))
        q, k, v = split(q, 0, 2, 1, 3), split(k, 0, 2, 1, 3), split(v, 0, 2, 1, 3)
    else:
        keys = g.pick(queries, queries, 1, 5, 17, 70, (3, 33), (4, 0))
        shape = [batch, g.pick(heads, heads, 1), keys, width]
        q, k, v = split(x, 0, 2, 1, 3), g.input(shape), g.input(shape)
    if g.chance(0.15):
        q, k = unit_vectors(g, q, -1), unit_vectors(g, k, -1)
    k = g.emit("Transpose", k, perm=(0, 1, 3, 2))
    scores = g.pick(
        lambda: g.emit("MatMul", q, k),
        lambda: g.emit("MatMul", q, k) / math.sqrt(width),
        lambda: g.emit("MatMul", q, k) * vector(g, heads, 1, 1),
        lambda: g.emit("MatMul", q * width**-0.5, k),
        lambda: g.emit("MatMul", q * width**-0.25, k * width**-0.25),
    )()
    for _ in range(g.pick(0, 1, 1, 1, 2)):
        scores = masked(g, scores)
    p = softmax(g, scores * g.pick(0.5, -1, 2) if g.chance(0.1) else scores, -1)
    # PyTorch's fused attention and ONNX Runtime's Softmax drop a weight too small for a normal float.
    p.runs = [run.widened(np.where(abs(run.value) < 2.0**-126, abs(run.value), 0)) for run in p.runs]
    if g.chance(0.4):
        p = g.emit("Where", g.emit("IsNaN", g.again(p)), g.literal(0), p)
    merged = g.emit("Transpose", g.emit("MatMul", p, v), perm=(0, 2, 1, 3))
    return g.emit("Reshape", merged, g.integers(0, 0, channels))


# Jumps, which turn a rounding into another answer.


def comparison(g, x):
    """With a number that occurs, so that there are ties."""
    known = x.runs[0].value.ravel()
    limit = known[g.dice.randrange(known.size)] if known.size and g.chance(0.6) else g.pick(0, 0, 1)
    truth = g.emit(g.pick("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), x, g.constant(limit))
    return truth if g.chance(0.7) else g.emit("Where", truth, g.constant(7), x)


def step(g, x):
    return (
        g.emit(g.pick("Floor", "Floor", "Ceil", "Round", "Sign", "Sign"), x)
        if g.chance(0.85)
        else g.cast(x, np.int32)
    )


def logarithm(g, x):
    x = g.pick(lambda: x, lambda: g.emit("Abs", x), lambda: g.binary("Max", x, 1e-10))()
    # Above a floor that the engine can see, it would be no jump.
    return g.emit("Log", x if any((run.value < 0.5).any() for run in x.runs) else g.emit("Abs", x))


def division(g, x):
    return g.emit("Div", g.constant(1) if g.chance(0.5) else g.input(x.shape), x)


def stored_again(g, x):
    """The same value, after a trip that changes nothing."""
    return g.cast(g.cast(x, np.float32), x.dtype) if g.chance(0.7) else x


def peak(g, x):
    """Some element is equal to the maximum, though no bound may say which."""
    axis = g.channel_axis
    if g.chance(0.5):
        top = g.cast(g.reduce("ReduceMax", g.cast(x, np.float32), axis), x.dtype)
    else:
        top = g.reduce("ReduceMax", stored_again(g, x), axis)
    found = g.reduce("ReduceMax", g.cast(g.emit("Equal", x, top), np.float32), axis)
    unsure = [(np.isnan(run.value) | run.unknown).any(axis, keepdims=True) for run in x.runs]
    found.runs = [Bounded(np.ones(each.shape), each) for each in unsure]
    return found


def self_comparison(g, x):
    same = g.emit(g.pick("Equal", "LessOrEqual", "GreaterOrEqual"), x, stored_again(g, x))
    same.runs = [Bounded(~np.isnan(run.value), run.unknown) for run in x.runs]
    return same


def overflow_guard(g, x):
    """Whether or not a product overflows, what passes its guard is finite."""
    top = float(np.finfo(g.dtype).max)
    large = g.emit("Mul", x, g.constant(top / g.pick(1, 3, 50)))
    guarded = g.emit("Where", g.emit("IsInf", large), g.constant(top), large)
    for i, (run, source) in enumerate(zip(guarded.runs, x.runs, strict=True)):
        finite = run.unknown & ~source.unknown & ~np.isnan(source.value)
        guarded.runs[i] = Bounded(np.where(finite, 0, run.value), np.where(finite, top, run.error))
    return guarded
