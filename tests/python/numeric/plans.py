"""Chooses the input, the layers and the pool of threads that a seed stands for."""

import numpy as np

from . import data, layers, products
from .graph import Graph

ARITHMETIC = [
    layers.scale,
    layers.divide,
    layers.divide,
    layers.shift,
    layers.residual,
    layers.gate,
    layers.batch_norm,
]
ACTIVATIONS = [
    layers.activation,
    layers.activation,
    layers.spelled_activation,
    layers.spelled_activation,
    layers.spelled_leaky,
]
# Rounding passes through these on its way to a jump.
CONTINUOUS = [*ARITHMETIC, *ACTIVATIONS, layers.reduction, layers.round_by_adding]
NORMS = [
    layers.norm,
    layers.spelled_norm,
    layers.spelled_norm,
    layers.unit_vectors,
    layers.softmax,
    layers.softmax,
    layers.log_softmax,
]
QUANTISED = [products.quantise_dequantise, products.quantised_operator, products.integer_product]
COMPOUND = [products.gated, products.skip_connection, products.share_of_window]
JUMPS = [
    layers.comparison,
    layers.comparison,
    layers.step,
    layers.step,
    layers.logarithm,
    layers.logarithm,
    layers.division,
    layers.peak,
    products.tied_columns,
]
HALF_JUMPS = [layers.peak, layers.self_comparison, layers.overflow_guard]


def size(g, *choices):
    """The same in both runs, or not."""
    first, second = g.pick(*choices), g.pick(*choices)
    return first if first == second or g.chance(0.5) else (first, second)


def batch(g):
    return (g.pick(1, 2), 0) if g.chance(0.05) else size(g, 1, 1, 2, 3)


def body(g, products_, others, steps):
    """One or two main layers, with continuous steps around them."""
    plan = [g.pick(*steps)] if g.chance(0.2) else []
    for _ in range(g.pick(1, 1, 1, 2)):
        main = g.pick(
            products_, products_, others, others, QUANTISED if g.dtype == np.float32 else others, steps
        )
        plan += [g.pick(*main), *(g.pick(*steps) for _ in range(g.pick(0, 0, 1, 1, 2, 3)))]
    return plan


def rows(g):
    length = (5, 0) if g.chance(0.04) else size(g, 1, 2, 3, 7, 13)
    shape = [*g.pick([], [batch(g)]), length, g.pick(*products.WIDTHS)]
    others = NORMS + [products.few_bit_product] * (g.dtype == np.float32)
    return g.input(shape), body(g, [products.linear] * 3 + COMPOUND, others, CONTINUOUS)


def wide_rows(g):
    """Deep enough for int16, and at times with enough rows for each thread to take a tile of them."""
    g.precision = g.pick("fp16", "fp16", "fp32")
    x = g.input([size(g, 1, 5, 13, 25, 50, 150), g.pick(*products.WIDE, 257)])
    main = g.pick(
        *[products.linear] * 6, *COMPOUND, *[products.few_bit_product, *QUANTISED] * (g.dtype == np.float32)
    )
    return x, [
        *g.pick([], [], [g.pick(*NORMS)]),
        main,
        *(g.pick(*CONTINUOUS) for _ in range(g.pick(0, 0, 1, 2))),
    ]


def deep_rows(g):
    g.dtype = np.float32
    x = g.input([size(g, 1, 2, 7), g.pick(1000, 4096)], [data.off_centre, data.normal, data.flat])
    return x, [g.pick(products.deep_integer_product, products.integer_product, products.linear, *NORMS)]


def counts(g):
    """For these n, n * (1 / n) is not 1 in float32."""
    g.channel_axis = 1
    x = g.input([batch(g), g.pick(1, 4, 41), size(g, 41, 47, 55, 61), g.pick(1, 2)], data.WHOLE_INPUTS)
    return x, [g.pick(layers.reduction, layers.mean, layers.mean, layers.pool)]


def sequences(g):
    length = size(g, 1, 2, 5, 9, 20) if g.chance(0.9) else size(g, 0, 40, 70)
    x = g.input([batch(g), length, g.pick(2, 4, 6, 8, 16, 32)])
    return x, [layers.attention, *g.pick([], [], [g.pick(*ARITHMETIC)], [products.linear])]


def images(g):
    g.channel_axis = 1
    rank = g.pick(1, 2, 2, 2, 3)
    lengths = [size(g, *[(1, 4, 9, 30), (1, 3, 5, 6, 8), (1, 2, 3, 4)][rank - 1]) for _ in range(rank)]
    x = g.input([batch(g), g.pick(1, 1, 2, 3, 4, 6, 8, 16), *lengths])
    convolutions = [products.convolution] * 4 + [products.transposed_convolution] * 2 + COMPOUND
    return x, body(g, convolutions, NORMS + [layers.group_norm] * 4, CONTINUOUS + [layers.pool] * 4)


def wide_images(g):
    """With the channels and pixels that Winograd's method needs."""
    g.channel_axis = 1
    x = g.input([1, g.pick(16, 32, 32, 64), size(g, 8, 12, 15), g.pick(8, 12, 17)])
    main = g.pick(*[products.square_convolution] * 5, products.convolution)
    return x, [main, *(g.pick(*CONTINUOUS, layers.pool) for _ in range(g.pick(0, 0, 1, 2)))]


def large_images(g):
    g.channel_axis = 1
    x = g.input(
        [1, g.pick(1, 1, 2), g.pick(256, 400), 400], [data.flat, data.flat, data.positive, data.off_centre]
    )
    return x, [layers.large_average]


SHARES = {
    rows: 34,
    counts: 1,
    deep_rows: 1,
    images: 36,
    sequences: 16,
    wide_rows: 7,
    wide_images: 4.5,
    large_images: 0.5,
}


def random_graph(seed):
    g = Graph(seed)
    start = g.dice.choices(list(SHARES), list(SHARES.values()))[0]
    # Many threads cost time, and only large tensors are shared among them.
    is_large = start in (wide_rows, wide_images, large_images)
    g.threads = g.dice.choices([1, 3, 16, 64], [40, 35, 18, 7] if is_large else [75, 22, 2.5, 0.5])[0]
    with np.errstate(all="ignore"):
        x, plan = start(g)
        jumps = JUMPS + HALF_JUMPS * 3 * (g.dtype == np.float16)
        ending = [g.pick(*jumps)] if g.chance(0.45) else []
        for i, layer in enumerate(plan + ending):
            passes = all(later in (*CONTINUOUS, layers.pool) for later in plan[i + 1 :])
            own_product = ending == [products.tied_columns] and i < len(plan)
            g.reaches_jump = bool(ending) and passes and not own_product and layer != layers.attention
            g.layer = layer.__name__
            if i == len(plan) and g.chance(0.3):
                g.outputs.append(x)
            x = layer(g, x)
    g.outputs = list(dict.fromkeys([*g.outputs, x]))
    return g
