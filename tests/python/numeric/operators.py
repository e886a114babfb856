"""ONNX's operators on bounded numbers. Each takes the node's inputs, and its attributes by name."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto

from . import bounds
from .bounds import TINY, UNIT, Bounded, lift, maximum, mean, minimum, monotone, product, total

# The roundings that an elementary function may be off by.
ELEMENTARY = 16
ZERO, ONE = Bounded(0), Bounded(1)


def integers(x):
    return tuple(int(each) for each in x.value.ravel())


def along(x, axis, rank):
    """A vector, laid along one axis of a tensor."""
    return x.reshape(-1, *[1] * (rank - 1 - axis % rank)) if x.shape else x


def inexact(x, roundings=4):
    """For a step inside an operator, whose formula an engine may arrange in another way."""
    return x.widened(roundings * UNIT * x.size)


# Element by element.


def sqrt(x):
    root = monotone(np.sqrt, x)
    return bounds.rounded(root.value, root.error)


def exp(x):
    return monotone(np.exp, x, ELEMENTARY)


def tanh(x):
    return monotone(np.tanh, x, ELEMENTARY)


def erf(x):
    return monotone(np.vectorize(math.erf, otypes=[float]), x).widened(ELEMENTARY * UNIT * (x.value != 0))


def sigmoid(x):
    # PyTorch's formula overflows, and so gives 0, once the answer is no longer a normal number.
    y = monotone(lambda v: 1 / (1 + np.exp(-v)), x, ELEMENTARY)
    return y.widened(2.0**-126 * (y.value != 0))


def power(x, exponent):
    p = exponent.value.item()
    if p in (2, 3):
        return x * x if p == 2 else inexact(x * x * x)
    return monotone(lambda v: v**p, x, ELEMENTARY).unless(x.size <= x.error)


def clip(x, low, high):
    return minimum(maximum(x, low), high).unless(np.isnan(low.value) | np.isnan(high.value))


def leaky(x, slope):
    return bounds.choose(bounds.less(x, ZERO), x * slope, x)


def hard_sigmoid(x, alpha=0.2, beta=0.5):
    return clip(inexact(x * alpha) + beta, ZERO, ONE)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * 0.5 * (inexact(tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))) + 1)
    return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)


def elu(x, alpha=1.0):
    return bounds.choose(bounds.less(x, ZERO), (exp(minimum(x, ZERO)) - 1) * alpha, x)


def negation(truth):
    return Bounded(1 - truth.value, truth.error)


def less_or_equal(a, b):
    greater = bounds.less(b, a)
    return Bounded(a.value <= b.value, greater.error)


def cast(x, to):
    if to == TensorProto.INT32:
        return monotone(np.trunc, x).unless(~(abs(x.value) + x.error < 2**31))
    if to == TensorProto.FLOAT16:
        return monotone(lambda v: np.float16(np.float32(v)).astype(float), x)
    return x.widened(UNIT * x.size * (x.size > 2**24))


# Products and windows.


def patches(x, size, strides, dilations, pads, fill=0):
    """[batch, channels, *positions, taps]"""
    rank = len(size)
    spans = [(k - 1) * d + 1 for k, d in zip(size, dilations, strict=True)]
    inside = [slice(before, before + n) for before, n in zip(pads, x.shape[2:], strict=False)]
    padded_shape = [n + pads[i] + pads[rank + i] for i, n in enumerate(x.shape[2:])]

    def cut(array, fill):
        padded = np.full((*array.shape[:2], *padded_shape), fill, float)
        padded[(..., *inside)] = array
        windows = sliding_window_view(padded, spans, range(2, 2 + rank))
        windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
        return windows.reshape(*windows.shape[:-rank], math.prod(size))

    return Bounded(cut(x.value, fill), cut(x.error, 0) if x.error.any() else None)


def conv(x, w, bias=None, *, group, strides, dilations, pads, shortcut=0, half=False):
    cut = patches(x, w.shape[2:], strides, dilations, pads)
    batch, channels, *positions, taps = cut.shape
    pixels, depth = math.prod(positions), channels // group * taps
    rows = cut.reshape(batch, group, channels // group, pixels, taps).transpose(0, 1, 3, 2, 4)
    columns = w.reshape(group, -1, depth).transpose(0, 2, 1)
    sums = product(
        rows.reshape(batch, group, pixels, depth), columns, shortcut, bias and bias.reshape(group, 1, -1)
    )
    y = sums.transpose(0, 1, 3, 2).reshape(batch, w.shape[0], *positions)
    return y if bias is None else with_bias(y, along(bias, 1, len(y.shape)), half)


def with_bias(sums, bias, half):
    return bounds.perhaps_half(sums) + bias if half else sums + bias


def conv_transpose(x, w, bias=None, *, group, strides, dilations, pads, **hints):
    rank = len(strides)

    def spread(array):
        lengths = [(n - 1) * step + 1 for n, step in zip(array.shape[2:], strides, strict=True)]
        spaced = np.zeros((*array.shape[:2], *lengths))
        spaced[(..., *(slice(None, None, step) for step in strides))] = array
        return spaced

    def flip(array):
        grouped = np.flip(array, range(2, 2 + rank)).reshape(group, -1, *array.shape[1:]).swapaxes(1, 2)
        return grouped.reshape(-1, *grouped.shape[2:])

    margins = [(w.shape[2 + i % rank] - 1) * dilations[i % rank] - pad for i, pad in enumerate(pads)]
    window = {"strides": [1] * rank, "dilations": dilations, "pads": margins}
    return conv(x.moved(spread), w.moved(flip), bias, group=group, **window, **hints)


def gemm(x, w, bias, *, alpha, beta, transB, shortcut, half):
    stored = bounds.perhaps_half if half else lift
    bias = stored(bias * stored(lift(beta)))
    sums = product(x, w.transpose() if transB else w, shortcut, bias / alpha)
    return with_bias(stored(sums) * stored(lift(alpha)), bias, half)


def max_pool(x, *, kernel_shape, strides, pads):
    cut = patches(x, kernel_shape, strides, [1] * len(strides), pads, -np.inf)
    return bounds.largest(cut, (-1,)).reshape(cut.shape[:-1])


def average_pool(x, *, kernel_shape, strides, pads, count_include_pad):
    window = (kernel_shape, strides, [1] * len(strides), pads)
    cells = patches(Bounded(np.ones((1, 1, *x.shape[2:]))), *window, count_include_pad).value.sum(-1)
    sums = total(patches(x, *window), (-1,))
    return sums.reshape(sums.shape[:-1]) / Bounded(cells)


def spatial(x):
    return tuple(range(2, len(x.shape)))


# Norms.


def standardised(x, axes, epsilon):
    # Scale and shift may be applied as x * a + b, as PyTorch does.
    centred = inexact(x) - inexact(mean(x, axes))
    return inexact(centred / sqrt(mean(centred * centred, axes) + epsilon))


def affine(centred, scale, bias):
    """The same arrangement makes NaN of an infinite scale."""
    return (centred * scale + bias).unless(np.isinf(scale.value))


def last_axes(x, first):
    return tuple(range(first % len(x.shape), len(x.shape)))


def group_norm(x, scale, bias, *, num_groups, epsilon):
    grouped = x.reshape(x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups)
    rank = len(x.shape)
    y = standardised(grouped, (2,), epsilon).reshape(x.shape)
    return affine(y, along(scale, 1, rank), along(bias, 1, rank))


def batch_norm(x, *statistics, epsilon):
    scale, bias, centre, variance = (along(each, 1, len(x.shape)) for each in statistics)
    return affine(inexact(x) - inexact(centre), inexact(scale / sqrt(variance + epsilon)), inexact(bias))


def unit_vectors(x, *, axis, p):
    length = sqrt(total(x * x, (axis,))) if p == 2 else total(Bounded(abs(x.value), x.error), (axis,))
    y = bounds.choose(bounds.equal(length, ZERO), ZERO, inexact(x / length))
    # Whether or not the squares underflow, no element of a unit vector is larger than 1.
    vanishing = length.may_be_zero & ~length.unknown | (length.value < 1e-18) & ~x.unknown.any(
        axis, keepdims=True
    )
    vanishing = vanishing & (length.value != 0) & np.isfinite(length.value)
    return Bounded(np.where(vanishing, 0, y.value), np.where(vanishing, 2, y.error))


def log_softmax(x, *, axis):
    shifted = x.value - x.value.max(axis, keepdims=True, initial=-np.inf)
    error = x.error + 4 * UNIT * Bounded(shifted).size
    value, low, high = (
        shifted + way * error - np.log(np.exp(shifted - way * error).sum(axis, keepdims=True))
        for way in (0, -1, 1)
    )
    y = bounds.between(value, low, high, x.unknown.any(axis, keepdims=True))
    return y.widened((min(x.shape[axis], bounds.LONGEST_CHAIN) + 2 * ELEMENTARY + 4 * y.size) * UNIT)


def softmax(x, *, axis):
    logarithm = log_softmax(x, axis=axis)
    y = monotone(np.exp, logarithm).widened(TINY)
    vanishes = (logarithm.high < -200) & ~logarithm.unknown
    return Bounded(np.where(vanishes, 0, y.value), np.where(vanishes, 0, y.error))


# Quantisation. `limits` is the range of the codes' type.


def quantise(x, scale, zero, *, limits):
    codes = monotone(lambda v: np.clip(np.rint(v) + zero.value, *limits), x / scale)
    return codes.unless(np.isnan(x.value))


def dequantise(codes, scale, zero, axis=1):
    rank = len(codes.shape)
    return (codes - along(zero, axis, rank)) * along(scale, axis, rank)


def quantise_dynamically(x):
    axes = tuple(range(len(x.shape)))
    top, bottom = (maximum(bounds.largest(each, axes), ZERO).reshape(()) for each in (x, -x))
    scale = (top + bottom) / 255
    scale = scale.unless(~(np.isfinite(scale.value) & (scale.value > 1e-30)))
    zero = quantise(bottom, scale, ZERO, limits=(0, 255))
    return quantise(x, scale, zero, limits=(0, 255)).widened(zero.error), scale, zero


def integer_product(a, b):
    return Bounded(a.value @ b.value, a.error @ b.size).unless(a.unknown.any(-1, keepdims=True))


def quantised_matmul(x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *, limits):
    sums = product(dequantise(x, x_scale, x_zero), dequantise(w, w_scale, w_zero))
    return quantise(inexact(sums), scale, zero, limits=limits)


def quantised_conv(x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias, *, limits, **window):
    real = dequantise(x, x_scale, x_zero), dequantise(w, w_scale, w_zero, 0), bias * x_scale * w_scale
    return quantise(inexact(conv(*real, **window)), scale, zero, limits=limits)


def matmul_n_bits(x, packed, scales, zeros=None, *, K, N, bits, block_size, accuracy_level, shortcut, half):
    def unpacked(array):
        codes = array.value.astype(int)[..., None] >> np.arange(0, 8, bits) & (2**bits - 1)
        return codes.reshape(*array.shape[:-1], -1)

    centre = 2 ** (bits - 1) if zeros is None else unpacked(zeros)[:, : packed.shape[1], None]
    w = Bounded(unpacked(packed) - centre) * scales.reshape(N, -1, 1)
    if accuracy_level == 4:  # inputs may be rounded to int8, and zero points summed apart
        w = w.widened(2**bits * ELEMENTARY * UNIT * scales.size.reshape(N, -1, 1))
        top = (abs(x.value) + x.error).max(-1, keepdims=True)
        x = x.widened(top / 250 + np.minimum(2 * top, 256 / bounds.LARGEST))  # 127 / top may overflow
        x = x.unless(~np.isfinite(x.value))
    return product(x, w.reshape(N, -1).moved(lambda array: array[:, :K].T), shortcut)


def reshape(x, shape):
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(integers(shape))])


def pad(x, pads, fill):
    margins = np.reshape(integers(pads), (2, -1)).T
    return Bounded(np.pad(x.value, margins, constant_values=fill.value.item()), np.pad(x.error, margins))


OPERATORS = {
    "Add": Bounded.__add__,
    "Sub": Bounded.__sub__,
    "Mul": Bounded.__mul__,
    "Div": Bounded.__truediv__,
    "Neg": Bounded.__neg__,
    "Max": maximum,
    "Min": minimum,
    "Pow": power,
    "Sqrt": sqrt,
    "Exp": exp,
    "Erf": erf,
    "Tanh": tanh,
    "Sigmoid": sigmoid,
    "Clip": clip,
    "Gelu": gelu,
    "Elu": elu,
    "HardSigmoid": hard_sigmoid,
    "Abs": lambda x: Bounded(abs(x.value), x.error),
    "Reciprocal": lambda x: ONE / x,
    "Log": lambda x: monotone(np.log, x, ELEMENTARY),
    "Relu": lambda x: maximum(x, ZERO),
    "LeakyRelu": lambda x, alpha: leaky(x, lift(alpha)),
    "PRelu": leaky,
    "HardSwish": lambda x: x * hard_sigmoid(x, 1 / 6),
    "Softplus": lambda x: monotone(lambda v: np.logaddexp(v, 0), x, 2 * ELEMENTARY),
    "Floor": lambda x: monotone(np.floor, x),
    "Ceil": lambda x: monotone(np.ceil, x),
    "Round": lambda x: monotone(np.rint, x),
    "Sign": lambda x: monotone(np.sign, x).unless(np.isnan(x.value)),
    "Cast": cast,
    "Equal": bounds.equal,
    "Less": bounds.less,
    "Greater": lambda a, b: bounds.less(b, a),
    "LessOrEqual": less_or_equal,
    "GreaterOrEqual": lambda a, b: less_or_equal(b, a),
    "Not": negation,
    "IsNaN": lambda x: Bounded(np.isnan(x.value), x.unknown),
    "IsInf": lambda x: Bounded(np.isinf(x.value), x.unknown),
    "Where": bounds.choose,
    "ReduceSum": lambda x, axes: total(x, integers(axes)),
    "ReduceMean": lambda x, axes: mean(x, integers(axes)),
    "ReduceMax": lambda x, axes: bounds.largest(x, integers(axes)),
    "ReduceMin": lambda x, axes: -bounds.largest(-x, integers(axes)),
    "ReduceL2": lambda x, axes: sqrt(total(x * x, integers(axes))),
    "ReduceSumSquare": lambda x, axes: total(x * x, integers(axes)),
    "MatMul": lambda a, b, shortcut=0, half=False: product(a, b, shortcut),
    "Gemm": gemm,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "GlobalAveragePool": lambda x: mean(x, spatial(x)),
    "GlobalMaxPool": lambda x: bounds.largest(x, spatial(x)),
    "BatchNormalization": batch_norm,
    "GroupNormalization": group_norm,
    "InstanceNormalization": lambda x, *affine, epsilon: group_norm(
        x, *affine, num_groups=x.shape[1], epsilon=epsilon
    ),
    "LayerNormalization": lambda x, scale, bias, axis, epsilon: (
        standardised(x, last_axes(x, axis), epsilon) * scale + bias
    ),
    "RMSNormalization": lambda x, scale, axis, epsilon: (
        inexact(x / sqrt(mean(x * x, last_axes(x, axis)) + epsilon)) * scale
    ),
    "LpNormalization": unit_vectors,
    "Softmax": softmax,
    "LogSoftmax": log_softmax,
    "QuantizeLinear": quantise,
    "DequantizeLinear": dequantise,
    "DynamicQuantizeLinear": quantise_dynamically,
    "MatMulInteger": lambda x, w, x_zero, w_zero: integer_product(x - x_zero, w - w_zero),
    "ConvInteger": lambda x, w, x_zero, w_zero, **window: conv(x - x_zero, w - w_zero, **window),
    "QLinearMatMul": quantised_matmul,
    "QLinearConv": quantised_conv,
    "MatMulNBits": matmul_n_bits,
    "Reshape": reshape,
    "Transpose": lambda x, perm: x.transpose(perm),
    "Pad": pad,
    "Shape": lambda x, start=0: Bounded(x.shape[start:]),
    "Expand": lambda x, shape: x.moved(lambda array: array * np.ones(integers(shape))),
    "Trilu": lambda x, k, upper: x.moved(lambda array: (np.triu if upper else np.tril)(array, *integers(k))),
}
