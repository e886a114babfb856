"""Kernels for what is not float32, and for awkward layouts: none may fall to its plain definition."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper
from single_node import RANDOM, check, floats, ints, node_model, reals
from support import assert_right, make_session

LAYOUTS = [
    ((37, 70), 0),
    ((37, 70), 1),
    ((600, 3), 1),
    ((3, 600), 0),
    ((3, 1500), 1),
    ((5, 19, 3), 1),
    ((1, 1), 0),
]


def numbers(dtype, *shape):
    """With many ties, and among floats a few NaN."""
    if dtype == "bool":
        return RANDOM.random(shape) < 0.9
    values = RANDOM.integers(0 if dtype[0] == "u" else -20, 20, shape).astype(dtype)
    if "float" in dtype:
        values[RANDOM.random(shape) < 0.002] = np.nan
    return values


def on_both_paths(op, *inputs, **details):
    """Pairs of the kernels' output and the plain definition's."""
    model, feed = node_model(op, inputs, **details)
    session = make_session(model)
    assert session.inspect().plain_steps == []
    return zip(session.run(None, feed), make_session(model, reference=True).run(None, feed), strict=True)


def assert_exact(op, *inputs, **details):
    for found, answer in on_both_paths(op, *inputs, **details):
        np.testing.assert_array_equal(found, answer, f"{op} {details}", strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "int8", "uint8"])
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_work_along_an_axis(dtype, shape, axis):
    x = numbers(dtype, *shape)
    for op in ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd"):
        operand = np.where(x == 0, 1, np.sign(x)).astype(dtype) if op == "ReduceProd" else x
        for found, answer in on_both_paths(op, operand, ints(axis), constant=[1]):
            np.testing.assert_allclose(found, answer, 2e-7, strict=True)
    for op, last in itertools.product(("ArgMax", "ArgMin"), (0, 1)):
        assert_exact(op, x, axis=axis, select_last_index=last)
    if x.itemsize == 1:
        return
    for exclusive, reverse in itertools.product((0, 1), (0, 1)):
        assert_exact("CumSum", x, np.array(axis), constant=[1], exclusive=exclusive, reverse=reverse)
    for k, largest in itertools.product((1, 3, 24, 25), (0, 1)):
        assert_exact("TopK", x, ints(min(k, shape[axis])), outputs=2, axis=axis, largest=largest)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize(("shape", "axis"), [*LAYOUTS, ((4, 0), 1)])
def test_all_and_any(op, shape, axis):
    assert_exact(op, numbers("bool", *shape), ints(axis), constant=[1])


CAST = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(CAST, 2)))
def test_casts_of_edge_values(source, target):
    edges = [
        sign * (2.0**power + step) for sign in (1, -1) for power in range(66) for step in (-1, -0.5, 0, 1)
    ]
    with np.errstate(all="ignore"):
        x = np.array([*edges, np.nan, np.inf, -np.inf, 65519.9, 65520, 2049]).astype(source)
    assert_exact("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts_past_the_width(dtype, direction):
    x = np.array([[1], [5], [np.iinfo(dtype).max]], dtype)
    assert_exact("BitShift", x, np.arange(200, dtype=dtype), direction=direction)


@pytest.mark.parametrize("op", ["Exp", "Log", "Tanh", "Asin", "Acos", "Atan"])
def test_functions_are_accurate_at_every_magnitude(op):
    dtype = np.float32 if op[0] == "A" else np.float64
    limits = np.finfo(dtype)
    sizes = np.concatenate(
        [np.geomspace(limits.tiny, limits.max / 2, 999), np.linspace(0, 1, 500), np.arange(690, 750)]
    )
    ((found, answer),) = on_both_paths(op, np.concatenate([sizes, -sizes]).astype(dtype))
    np.testing.assert_allclose(found, answer, 4 * limits.eps, limits.smallest_subnormal, strict=True)


def test_norms_of_float64():
    x, weights = RANDOM.standard_normal((5, 40)), RANDOM.standard_normal(40)
    for op, *inputs in [("Softmax", x), ("LogSoftmax", x), ("LayerNormalization", x, weights, weights)]:
        ((found, answer),) = on_both_paths(op, *inputs)
        np.testing.assert_allclose(found, answer, 0, 1e-13, strict=True)


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64"])
def test_products_of_wide_numbers(dtype):
    largest = 1000 if dtype == "float64" else np.iinfo(dtype).max
    a, b = (
        RANDOM.integers(-largest, largest, shape).astype(dtype) for shape in ((2, 1, 29, 50), (3, 50, 37))
    )
    assert_exact("MatMul", a, b)
    assert_exact("Einsum", a[0, 0].T.copy(), b[0].T.copy(), equation="ki,jk->ij")


@pytest.mark.parametrize(("left", "right"), list(itertools.product(["uint8", "int8"], repeat=2)))
@pytest.mark.parametrize("depth", [0, 1, 37, 700])
def test_products_of_bytes_that_are_both_inputs(left, right, depth):
    def codes(dtype, *shape):
        return np.asarray(RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype))

    a, b, zero_a, zero_b = codes(left, 2, 3, 19, depth), codes(right, 3, depth, 45), codes(left), codes(right)
    answer = (a.astype(np.int32) - zero_a) @ (b.astype(np.int32) - zero_b)
    check("MatMulInteger", a, b, zero_a, zero_b, answers=[answer])
    assert_exact("MatMulInteger", a, b, zero_a, zero_b)
    assert_exact("MatMulInteger", a, b, zero_a, codes(right, 45))


def test_an_integer_convolution_has_a_kernel():
    x, w = numbers("uint8", 1, 3, 9, 9), numbers("uint8", 4, 3, 3, 3)
    assert_exact("ConvInteger", x, w, np.uint8(7), constant=[1, 2], pads=[1, 1, 1, 1])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int8"])
@pytest.mark.parametrize("channels", [1, 3, 21])
def test_an_image_is_resized_in_one_pass(mode, dtype, channels):
    x = (floats(2, 29, 83, channels) * 40).clip(-120, 120).astype(np.int64).astype(dtype)
    for factors, antialias in [((2.3, 1.9), 0), ((0.4, 0.3), 0), ((0.3, 0.11), 1), ((1.5, 0.6), 0)]:
        details = {"constant": [2], "mode": mode, "antialias": antialias * (mode != "nearest")}
        for image, scales in [(x, (1, *factors, 1)), (x.transpose(0, 3, 1, 2).copy(), (1, 1, *factors))]:
            ((found, answer),) = on_both_paths("Resize", image, None, reals(*scales), **details)
            if dtype == "float32":
                assert_right(found, answer)
            else:
                # A result within rounding of halfway may go either way.
                step = np.spacing(abs(answer)) + 1e-4 if dtype == "float16" else 1
                assert np.all(abs(found.astype(float) - answer) <= step)
                assert np.mean(found != answer) < 0.02
    if mode != "nearest":
        model, _ = node_model("Resize", (x, None, reals(1, 2, 2, 1)), constant=[2], mode=mode)
        assert make_session(model).inspect().operator_counts["ResizePlanes"] == 1


def test_a_step_with_no_kernel_is_listed():
    model, _ = node_model("CumSum", (np.zeros(5, np.uint32), np.array(0)), constant=[1])
    [(node, op)] = make_session(model).inspect().plain_steps
    assert ("CumSum" in node, op) == (True, "PrefixScan")


def test_a_long_product_does_not_overflow_on_the_way():
    near_one = RANDOM.uniform(0.9, 1.1, 3000).astype(np.float32)
    for x in (near_one, np.tile(reals(2.0**100, 2.0**-100), 1500) * near_one):
        ((found, answer),) = on_both_paths("ReduceProd", x)
        np.testing.assert_allclose(found, answer, 2e-7, strict=True)


def test_a_mean_of_huge_integers_is_exact():
    assert_exact("ReduceMean", ints(2**60 + 7, 2**59 + 1, -5, 9, 4, -20).reshape(2, 3), ints(1), constant=[1])


def test_doubles_are_rounded_to_halves_once():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float)
    between = (halves[1:] + halves[:-1]) / 2
    x = np.concatenate([halves, between, np.nextafter(between, 0), -np.nextafter(between, np.inf)])
    check("Cast", x, to=TensorProto.FLOAT16, answers=[x.astype(np.float16)])
    assert_exact("Cast", x, to=TensorProto.FLOAT16)


@pytest.mark.parametrize("zero", [np.uint8(7), np.int8(-5)])
def test_quantising_by_a_computed_scale(zero):
    x = np.concatenate([np.arange(-700, 700) / 4, [np.nan, np.inf, -np.inf]]).astype(np.float32)
    for constant in ([], [2]):
        assert_exact("QuantizeLinear", x, np.float32(0.5), zero, constant=constant)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("length", [2, 8, 9])
def test_softmax_of_short_rows(op, length):
    x = floats(301, length) * 5
    x[3, 0], x[4, 1], x[5] = -np.inf, np.nan, -np.inf
    ((found, answer),) = on_both_paths(op, x)
    np.testing.assert_allclose(found, answer, 5e-6, strict=True)


def quantised_attention(weights):
    return f"""g (uint8[b, 3, m, 16] q, uint8[b, 1, 16, n] k, uint8[b, 3, n, 8] v, float[b, 1, 1, n] mask) => (y, p)
        <uint8 zero = {{128}}, uint8 none = {{0}}, float scale = {{0.00004}}, float step = {{0.001}}> {{
        sums = MatMulInteger(q, k, zero, zero)  s = Cast<to = 1>(sums)  scaled = Mul(s, scale)  t = Add(scaled, mask)
        p = Softmax(t)  {weights}  y = MatMulInteger(codes, v, lowest, zero) }}"""


@pytest.mark.parametrize(
    "weights",
    [
        "codes, unit, lowest = DynamicQuantizeLinear(p)",
        "lowest = Identity(none)  codes = QuantizeLinear(p, step, none)",
    ],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_quantised_attention_goes_a_slab_at_a_time(weights, threads):
    graph = quantised_attention(weights)
    session, plain = make_session(graph, intra_op_num_threads=threads), make_session(graph, reference=True)
    inspection = session.inspect()
    assert (inspection.fused_attention, inspection.missed_attention, inspection.plain_steps) == (1, [], [])
    for b, m, n in [(2, 1, 5), (7, 50, 61), (1, 700, 333), (0, 4, 4), (2, 0, 3), (2, 3, 0)]:
        shapes = {"q": (b, 3, m, 16), "k": (b, 1, 16, n), "v": (b, 3, n, 8)}
        feed = {name: RANDOM.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
        feed["mask"] = floats(b, 1, 1, n)
        (y, p), (right_y, right_p) = session.run(None, feed), plain.run(None, feed)
        assert_right(p, right_p)
        # A weight within rounding of halfway may take either code.
        assert (y.shape, np.sum(y != right_y) <= 0.02 * y.size) == (right_y.shape, True)
