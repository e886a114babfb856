"""Layers that multiply by constant weights: matrices and convolutions, plain or quantised."""

import math

import numpy as np

from . import data
from .bounds import UNIT, Bounded

# Where weights look trained and the result reaches no jump, an element may be off by this share of the norm
# of its own window or row times the norm of its own weights. A window of zeros still gives exactly the bias.
WINOGRAD, INT16 = 1024 * UNIT, 2.0**-12
WIDTHS = (1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 17, 33, 40)
WIDE = (64, 64, 65, 80, 96, 100, 130)


def least(size):
    return size if isinstance(size, int) else min(size)


def divisor_of(g, size):
    return g.pick(*(n for n in range(1, size + 1) if size % n == 0))


def width_for(g, depth):
    return g.pick(*WIDE) if depth >= 64 and g.chance(0.8) else g.pick(*WIDTHS)


def allowances(g, look_trained, depth, size=(), strides=(), dilations=(), group=1, pads=()):
    """The hints that tell a product's operator how it may round."""
    winograd = list(size) == [3, 3] and strides == dilations == [1, 1] and group == 1
    shortcut = look_trained * (INT16 if g.precision == "fp16" and depth >= 64 else WINOGRAD * winograd)
    if shortcut and g.reaches_jump:
        shortcut, g.needs_its_jump = 0, True
    return {"shortcut": shortcut, "half": g.dtype == np.float16}


def weights(g, depth, columns, kind, *size, **attributes):
    """A matrix, its kind's name, and its allowances."""
    kind = kind or g.pick(*g.weight_kinds)
    hints = allowances(g, kind in data.LOOK_TRAINED, depth, size, **attributes)
    return kind(g.rng, (depth, columns)), kind.__name__, hints


def vector(g, *shape, dtype=None):
    """Scales or biases."""
    kind = (
        g.pick(data.whole, data.ones)
        if g.is_whole
        else g.pick(data.normal, data.normal, data.positive, data.holes)
    )
    array = np.array(kind(g.rng, shape), float)
    array.flat[0] = g.number(array.flat[0])
    return g.constant(array, dtype, kind.__name__)


def linear(g, x, columns=None, kind=None):
    depth = x.shape[-1]
    columns = columns or width_for(g, depth)
    matrix, name, hints = weights(g, depth, columns, kind)
    if x.rank != 2 or kind or g.chance(0.4):
        return g.emit("MatMul", x, g.constant(matrix, name=name), hints=hints)
    flipped = g.pick(0, 1)
    factors = {"alpha": g.pick(1.0, 1.0, 0.5, 0.04, -3.0), "beta": g.pick(1.0, 1.0, 2.0, 0.3)}
    w = g.constant(matrix.T if flipped else matrix, name=name)
    return g.emit("Gemm", x, w, vector(g, columns), hints=hints, transB=flipped, **factors)


def window(g, x, transposed=False):
    """The size of a kernel that fits, and the attributes of its convolution."""
    rank, plain = x.rank - 2, g.chance(0.5)
    shared = g.pick(1, 1, 2, 3, 3, 3, 5, 7 if rank < 3 else 2)
    size, strides, dilations, before, after = [], [], [], [], []
    for length in map(least, x.shape[2:]):
        taps, dilation = (shared, 1) if plain else (g.pick(1, 2, 3, 4), g.pick(1, 1, 2))
        pads = [g.pick(0, (taps - 1) // 2)] * 2 if plain else [g.dice.randrange(taps) for _ in range(2)]
        span = (taps - 1) * dilation + 1
        if sum(pads) >= span if transposed else span > length + sum(pads):
            taps, pads = min(taps, length), [0, 0]
            dilation = 1
        for each, chosen in zip(
            (size, strides, dilations, before, after),
            (taps, g.pick(1, 1, 1, 2, 2 if plain else 3), dilation, *pads),
            strict=True,
        ):
            each.append(chosen)
    return size, {"strides": strides, "dilations": dilations, "pads": before + after}


def filters(g, x, size, attributes, group, columns, kind=None, op="Conv"):
    inputs = x.shape[1] // group
    matrix, name, hints = weights(
        g, inputs * math.prod(size), columns, kind, *size, group=group, **attributes
    )
    w = matrix.T.reshape(columns, inputs, *size)
    if op == "ConvTranspose":
        w = w.reshape(group, -1, inputs, *size).swapaxes(1, 2).reshape(x.shape[1], -1, *size)
    bias = [vector(g, columns)] if not kind and g.chance(0.5) else []
    return g.emit(op, x, g.constant(w, name=name), *bias, hints=hints, group=group, **attributes)


def groups_and_columns(g, channels):
    group = g.pick(1, 1, 1, channels, divisor_of(g, channels))
    return group, width_for(g, channels) if group == 1 else group * g.pick(1, 1, 2, min(channels // group, 8))


def convolution(g, x):
    if g.chance(0.15):
        margins = [[0, 0, *(g.pick(0, 1, 2) for _ in x.shape[2:])] for _ in range(2)]
        x = g.emit("Pad", x, g.integers(*margins[0], *margins[1]), g.literal(0))
    return filters(g, x, *window(g, x), *groups_and_columns(g, x.shape[1]))


def transposed_convolution(g, x):
    if x.runs[0].value.size > 1500:
        return convolution(g, x)
    return filters(g, x, *window(g, x, True), *groups_and_columns(g, x.shape[1]), op="ConvTranspose")


def square_convolution(g, x, columns=None, kind=None, taps=3):
    rank = x.rank - 2
    attributes = {"strides": [1] * rank, "dilations": [1] * rank, "pads": [taps // 2] * 2 * rank}
    return filters(g, x, [taps] * rank, attributes, 1, columns or g.pick(16, 32, 32, 40), kind)


def projection(g, x, columns, kind=None):
    """Keeps every size but the channels."""
    if g.channel_axis == -1 or x.rank == 2:
        return linear(g, x, columns, kind)
    return square_convolution(g, x, columns, kind, g.pick(1, 1, 3))


def gated(g, x):
    columns = width_for(g, x.shape[g.channel_axis])
    gate = projection(g, x, columns)
    return g.emit(g.pick("Relu", "Sigmoid", "Gelu", "Tanh"), gate) * projection(g, g.again(x), columns)


def skip_connection(g, x):
    return projection(g, x, x.shape[g.channel_axis]) + x


def share_of_window(g, x):
    """Exactly 1 where a mask is full."""
    sums = projection(g, x, g.pick(1, 3, 16), data.ones)
    w = g.nodes[-1].inputs[1].runs[0].value
    return sums / (w.size // sums.shape[g.channel_axis])


def tied_columns(g, x):
    """Equal columns of weights give equal bits, though no bound says which."""
    sums = projection(g, x, g.pick(5, 17, 33, 40, 70, 100), g.pick(data.equal_columns, data.flat))
    ties = g.emit("Equal", sums, g.reduce("ReduceMax", sums, g.channel_axis))
    ties.runs = [Bounded(~np.isnan(run.value), run.unknown) for run in sums.runs]
    return ties


# Quantised layers.


def grid(g, dtype, step, *shape):
    """A scale near `step`, and a zero point."""
    scale = np.full(shape, g.pick(1, 0.5, 2)) if g.is_whole else step * g.rng.uniform(0.5, 2, shape)
    middle = 128 if dtype == np.uint8 else 0
    zero = np.full(shape, middle + g.pick(0, 0, -7, 20))
    return g.constant(scale, name="scales"), g.constant(zero, dtype, "zeros")


def limits(dtype):
    return {"limits": (np.iinfo(dtype).min, np.iinfo(dtype).max)}


def quantised(g, x, dtype):
    scale, zero = grid(g, dtype, 0.03)
    return g.emit("QuantizeLinear", x, scale, zero, dtype=dtype, hints=limits(dtype)), scale, zero


def dequantised(g, *operands, **attributes):
    return g.emit("DequantizeLinear", *operands, dtype=g.dtype, **attributes)


def quantised_weights(g, x, dtype, by_column):
    """Codes, scales and zero points, and the attributes of their product with `x`."""
    if g.channel_axis == -1:
        shape, attributes = [x.shape[-1], width_for(g, x.shape[-1])], {}
    else:
        (size, attributes), (group, columns) = window(g, x), groups_and_columns(g, x.shape[1])
        shape, attributes = [columns, x.shape[1] // group, *size], attributes | {"group": group}
    most = g.pick(1, 64, 128)
    codes = g.rng.integers(-most, most, shape) * g.pick(data.ones, data.ones, data.mask)(g.rng, shape)
    codes = g.constant(codes + (128 if dtype == np.uint8 else 0), dtype, "codes")
    columns = [shape[0 if attributes else 1]] if by_column else []
    return (codes, *grid(g, dtype, 0.004, *columns)), attributes


def byte_types(g):
    """Of inputs and of weights."""
    return g.pick((np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8))


def quantise_dequantise(g, x):
    types = byte_types(g)
    w, attributes = quantised_weights(g, x, types[1], g.chance(0.5))
    if g.chance(0.75):
        x = dequantised(g, *quantised(g, x, types[0]))
    shape = w[0].shape
    depth = math.prod(shape[1:]) if attributes else shape[0]
    hints = allowances(g, not g.is_whole, depth, shape[2:], **attributes)
    w = dequantised(g, *w, axis=0 if attributes else 1)
    y = g.emit("Conv" if attributes else "MatMul", x, w, hints=hints, **attributes)
    return dequantised(g, *quantised(g, y, types[0])) if g.chance(0.3) else y


def quantised_operator(g, x):
    types = byte_types(g)
    w, attributes = quantised_weights(g, x, types[1], g.chance(0.5))
    result = grid(g, types[0], 0.05)
    bias = [g.constant(g.rng.integers(-999, 999, w[0].shape[0]), np.int32)] if attributes else []
    op = "QLinearConv" if attributes else "QLinearMatMul"
    codes = g.emit(op, *quantised(g, x, types[0]), *w, *result, *bias, hints=limits(types[0]), **attributes)
    return dequantised(g, codes, *result)


def integer_product(g, x):
    (w, w_scale, w_zero), attributes = quantised_weights(
        g, x, g.pick(np.int8, np.uint8), g.channel_axis == -1 and g.chance(0.5)
    )
    if g.chance(0.6):
        codes, scale, zero = g.emit("DynamicQuantizeLinear", x, dtype=(np.uint8, np.float32, np.uint8))
    else:
        codes, scale, zero = quantised(g, x, np.uint8)
    sums = g.emit(
        "ConvInteger" if attributes else "MatMulInteger", codes, w, zero, w_zero, dtype=np.int32, **attributes
    )
    sums = g.cast(sums, np.float32)
    return sums * (scale * w_scale) if g.chance(0.7) else sums * scale * w_scale


def deep_integer_product(g, x):
    """Of two inputs, with partial sums that int32 holds and float32 does not."""
    codes, _, zero = quantised(g, x, np.uint8)
    other = g.input([x.shape[-1], g.pick(1, 3, 20)], [data.opposite_bytes], np.uint8)
    return g.cast(
        g.emit("MatMulInteger", codes, other, zero, g.constant(128, np.uint8), dtype=np.int32), np.float32
    )


def few_bit_product(g, x):
    depth, columns = x.shape[-1], width_for(g, x.shape[-1])
    bits, block = g.pick(2, 4, 4, 8), g.pick(16, 32, 32, 64)
    blocks = -(-depth // block)
    operands = [
        g.constant(g.rng.integers(0, 256, (columns, blocks, block * bits // 8)), np.uint8, "codes"),
        g.constant(
            g.pick(data.positive, data.normal, data.holes)(g.rng, (columns, blocks)) / 2**bits, name="scales"
        ),
    ]
    if g.chance(0.5):
        operands.append(
            g.constant(g.rng.integers(0, 256, (columns, -(-blocks * bits // 8))), np.uint8, "zeros")
        )
    return g.emit(
        "MatMulNBits",
        x,
        *operands,
        hints=allowances(g, True, depth),
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
        accuracy_level=g.pick(0, 0, 4),
    )
