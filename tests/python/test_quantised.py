"""Quantised and half-precision models, against ONNX Runtime and exact arithmetic."""

import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from quantised_models import MICROSOFT, RandomGraph, decoder
from support import assert_right, make_session

import unbent

f32 = np.float32
INTEGER, WEIGHT_ONLY = ("Linear", "integer"), ("Linear", "weight_only")


class Graph(RandomGraph):
    def peer(self, output):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        model = self.model(output).SerializeToString()
        return onnxruntime.InferenceSession(model, options).run(None, self.feed)[0]

    def run(self, output, **options):
        return make_session(self.model(output), **options).run(None, self.feed)[0]

    def operators(self, output):
        return make_session(self.model(output)).inspect().operator_counts

    def products(self, output):
        """The op and the weight format of each quantised product."""
        graph = make_session(self.model(output)).inspect().graph
        return re.findall(r"(\w+){[^}]*\b(integer|weight_only|half)\b", graph)

    def check(self, output, answer=None):
        """Both paths give the answer, which by default is ONNX Runtime's."""
        answer = self.peer(output) if answer is None else answer
        for reference in (False, True):
            assert_right(self.run(output, reference=reference), answer)

    def check_codes(self, output):
        """A value within rounding error of halfway may go to either code."""
        answer = self.peer(output)
        for reference in (False, True):
            found = self.run(output, reference=reference)
            assert (found.dtype, found.shape) == (answer.dtype, answer.shape)
            assert np.abs(found.astype(int) - answer).max() <= 1
            assert np.mean(found != answer) < 0.01


@pytest.fixture
def g():
    return Graph()


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize("right", [np.uint8, np.int8])
@pytest.mark.parametrize("rows", [0, 1, 53])
def test_integer_products_are_exact_over_the_whole_range(g, left, right, rows):
    a, b = g.integers(left, rows, 77), g.integers(right, 77, 35)
    a[:1], b[:, 0], b[:, 1] = np.iinfo(left).max, np.iinfo(right).max, np.iinfo(right).min
    a_zero, b_zero = g.integers(left), g.integers(right, 35)
    sums = g("MatMulInteger", g.input(a), b, g.input(a_zero), b_zero)
    exact = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    g.check(sums, exact)
    y = g("Cast", sums, to=onnx.TensorProto.FLOAT)
    np.testing.assert_array_equal(g.run(y), exact.astype(f32))
    assert rows == 0 or (g.operators(y), g.products(y)) == ({"Linear": 1}, [INTEGER])


@pytest.mark.parametrize("columns", [(), (24,)])
def test_a_dynamically_quantised_layer_is_one_product(g, columns):
    x = g.input(g.normal(2, 9, 24))
    codes, scale, zero = g("DynamicQuantizeLinear", x, outputs=3)
    sums = g("MatMulInteger", codes, g.integers(np.int8, 24, 24) // 2, zero)
    y = g("Mul", g("Cast", sums, to=onnx.TensorProto.FLOAT), g("Mul", scale, g.scales(*columns)))
    y = g("Add", g("Relu", g("Add", g.normal(24), y)), x)
    g.check(y)
    assert "residual" in make_session(g.model(y)).inspect().graph.split("Linear{integer")[1]


@pytest.mark.parametrize("x", [np.zeros(3), [1, 2, 3], [-1, -2, -4], [-1, 0.3, 2]])
def test_dynamic_quantisation_covers_zero(g, x):
    for output in g("DynamicQuantizeLinear", g.input(np.array(x, f32)), outputs=3):
        g.check(output)


CONVOLUTIONS = [
    ((7, 5, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
    ((19, 5, 2, 3), {"dilations": [1, 2], "auto_pad": "VALID"}),
    ((7, 5, 1, 1), {}),
    ((5, 1, 3, 3), {"group": 5, "pads": [1, 1, 1, 1]}),
]


@pytest.mark.parametrize(("shape", "attributes"), CONVOLUTIONS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_convolutions(g, shape, attributes, dtype):
    x, zero = g.input(g.integers(dtype, 2, 5, 9, 8)), dtype(7)
    weights, scales, zeros = g.integers(np.int8, *shape) // 2, g.scales(shape[0]), np.zeros(shape[0], np.int8)
    bias = g.integers(np.int16, shape[0]).astype(np.int32)
    operands = (x, f32(0.02), zero, weights, scales, zeros, f32(0.2), zero, bias)
    g.check_codes(g("QLinearConv", *operands, **attributes))

    left, right = g("DequantizeLinear", x, f32(0.02), zero), g("DequantizeLinear", weights, scales, axis=0)
    paired = g("Conv", left, right, g("DequantizeLinear", bias, scales * 0.02, axis=0), **attributes)
    integer = g("Cast", g("ConvInteger", x, weights, zero, np.int8(3), **attributes), to=1)
    for y in (paired, integer):
        g.check(y)
        op = "Linear" if shape[2:] == (1, 1) else "FusedConv"
        assert op in g.operators(y)
        assert g.products(y) == [(op, "integer")]


def rounded(g, x, scale, zero):
    return g("DequantizeLinear", g("QuantizeLinear", x, f32(scale), zero), f32(scale), zero)


def weights_of(g, *shape, axis=0):
    zeros = g.integers(np.int8, shape[axis]) // 16
    return g("DequantizeLinear", g.integers(np.int8, *shape) // 2, g.scales(shape[axis]), zeros, axis=axis)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("op", "shape", "attributes"),
    [
        ("Conv", (37, 1, 3, 3), {"group": 37, "strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ("Conv", (37, 1, 5, 5), {"group": 37, "pads": [2, 2, 2, 2]}),
        ("Conv", (37, 1, 2, 4), {"group": 37, "dilations": [2, 3]}),
        ("ConvTranspose", (37, 9, 2, 2), {"strides": [2, 2]}),
        ("ConvTranspose", (37, 3, 4, 3), {"strides": [2, 2], "pads": [1, 1, 1, 0]}),
    ],
)
def test_depthwise_and_transposed_convolutions_read_bytes(g, dtype, op, shape, attributes):
    x = g("DequantizeLinear", g.input(g.integers(dtype, 2, 37, 6, 23)), f32(0.02), dtype(7))
    y = g(op, x, weights_of(g, *shape, axis=int(op != "Conv")), **attributes)
    g.check(y)
    assert g.products(y) == [("FusedConv", "integer")]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_no_float_tensor_lies_between_quantised_layers(g, dtype):
    zero = dtype(5)
    x = g("DequantizeLinear", g.input(g.integers(dtype, 1, 8, 12, 14)), f32(0.02), zero)
    skip = rounded(g, g("Conv", x, weights_of(g, 20, 8, 3, 3), pads=[1] * 4), 0.25, zero)
    small = rounded(g, g("MaxPool", skip, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 0.25, zero)
    mixed = rounded(g, g("Conv", small, weights_of(g, 20, 1, 3, 3), group=20, pads=[1] * 4), 0.5, zero)
    added = rounded(g, g("Add", mixed, small), 0.7, zero)
    grown = rounded(g, g("ConvTranspose", added, weights_of(g, 20, 8, 2, 2, axis=1), strides=[2, 2]), 2, zero)
    doubled = rounded(g, g("Resize", added, "", f32([1, 1, 2, 2])), 0.7, zero)
    joined = rounded(g, g("Concat", skip, grown, doubled, axis=1), 1.7, zero)
    y = g("QuantizeLinear", g("Conv", joined, weights_of(g, 4, 48, 1, 1)), f32(9), zero)
    g.check_codes(y)
    assert not re.findall(r"%\d+: float32.*", make_session(g.model(y)).inspect().graph)


def test_a_pool_stays_after_a_dequantisation_that_turns_the_order(g):
    x = g("DequantizeLinear", g.input(g.integers(np.uint8, 1, 3, 8, 8)), f32(-0.5), np.uint8(9))
    g.check(g("MaxPool", x, kernel_shape=[2, 2]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("scale", [1, 0.25, 0.037])
def test_quantising_in_one_step_keeps_every_bit(g, dtype, scale):
    edges = [np.nan, np.inf, -np.inf, 0, -0.0, 1e30, -1e30, 1e-40]
    x = g.input(f32([*edges, *(np.arange(-700, 700) / 2 * scale), *g.normal(33)]))
    codes = g("QuantizeLinear", x, f32(scale), dtype(9))
    given = g("DequantizeLinear", g.input(g.integers(dtype, 77)), f32(scale), dtype(9))
    for y in (codes, given, g("DequantizeLinear", codes, f32(0.3), dtype(120))):
        assert g.run(y).tobytes() == g.run(y, reference=True).tobytes()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("side", [3, 23])
def test_a_quantised_network_runs_in_tiles(g, dtype, side):
    """Every scale is a power of two, so no code depends on the order of the arithmetic."""

    def rounded(x, scale):
        return g("DequantizeLinear", g("QuantizeLinear", x, f32(scale), dtype(5)), f32(scale), dtype(5))

    def conv(x, shape, **attributes):
        weights = g("DequantizeLinear", g.integers(np.int8, *shape), f32(2**-9), np.int8(0))
        return rounded(g("Conv", x, weights, **attributes), 2**-4)

    stem = conv(
        rounded(g.input(g.normal(2, 3, 2 * side, side)), 2**-5),
        (16, 3, 3, 3),
        pads=[1, 1, 1, 1],
        strides=[2, 1],
    )
    wide = conv(conv(stem, (40, 16, 1, 1)), (40, 1, 3, 3), pads=[1, 1, 1, 1], group=40)
    joined = rounded(g("Add", conv(wide, (16, 40, 1, 1)), stem), 2**-4)
    y = conv(conv(joined, (24, 16, 3, 3), pads=[2, 0, 0, 2], dilations=[1, 2]), (8, 24, 1, 1))
    np.testing.assert_array_equal(g.run(y, intra_op_num_threads=3), g.run(y, reference=True))
    assert side == 3 or g.operators(y)["Group"] >= 3


def test_fused_products_of_onnx_runtime(g):
    a, b, bias = g.input(g.integers(np.uint8, 11, 40)), g.integers(np.int8, 40, 20) // 2, g.normal(20)
    scale, zero, scales, zeros = f32(0.02), np.uint8(120), g.scales(20), np.zeros(20, np.int8)
    x = g.input(g.normal(3, 40))
    g.check(g("DynamicQuantizeMatMul", x, b, scales, zeros, bias, domain=MICROSOFT))
    g.check(g("MatMulIntegerToFloat", a, b, scale, scales, zero, zeros, bias, domain=MICROSOFT))
    operands = (a, scale, zero, b.T, scales, zeros, g.integers(np.int16, 20).astype(np.int32))
    y = g("QGemm", *operands, transB=1, alpha=0.5, domain=MICROSOFT)
    g.check(y)
    assert (g.operators(y), g.products(y)) == ({"Linear": 1}, [INTEGER])
    g.check_codes(g("QLinearMatMul", a, scale, zero, b, scales, zeros, f32(0.1), zero))


def test_qlinear_operators(g):
    a = (g.input(g.integers(np.uint8, 4, 6, 8, 8)), f32(0.0213), np.uint8(120))
    b = (g.input(g.integers(np.uint8, 4, 6, 8, 8)), f32(0.0171), np.uint8(90))
    out = (f32(0.0117), np.uint8(100))
    for name, inputs, attributes in [
        ("QLinearAdd", a + b + out, {}),
        ("QLinearMul", a + b + out, {}),
        ("QLinearSigmoid", a + out, {}),
        ("QLinearLeakyRelu", a + out, {"alpha": 0.2}),
        ("QLinearConcat", out + a + b, {"axis": 1}),
        ("QLinearWhere", (g.input(g.normal(8) > 0), *a, *b, *out), {}),
        ("QLinearSoftmax", (*a, f32(1 / 256), np.uint8(0)), {"axis": -1, "opset": 13}),
        ("QLinearGlobalAveragePool", a + out, {"channels_last": 1}),
        ("QLinearAveragePool", a + out, {"kernel_shape": [3, 2], "strides": [2, 2]}),
    ]:
        g.check_codes(g(name, *inputs, domain=MICROSOFT, **attributes))


def n_bit_product(g, x, bits, block, zeros, level=0):
    depth, columns = x.shape[-1], 37
    blocks = -(-depth // block)
    zero_points = {
        None: "",
        "packed": g.integers(np.uint8, columns, -(-blocks * bits // 8)),
        "float": g.normal(columns, blocks),
    }[zeros]
    weights = (
        g.integers(np.uint8, columns, blocks, block * bits // 8),
        g.scales(columns, blocks),
        zero_points,
    )
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
    return g("MatMulNBits", g.input(x), *weights, "", g.normal(columns), domain=MICROSOFT, **sizes)


@pytest.mark.parametrize("rows", [1, 7, 37])
@pytest.mark.parametrize(
    ("bits", "block", "depth", "zeros"),
    [
        (4, 32, 96, None),
        (4, 16, 70, "packed"),
        (4, 128, 256, "float"),
        (8, 32, 96, "packed"),
        (2, 32, 128, None),
    ],
)
def test_n_bit_products(g, rows, bits, block, depth, zeros):
    y = n_bit_product(g, g.normal(1, rows, depth), bits, block, zeros)
    g.check(y)
    assert g.products(y) == [WEIGHT_ONLY]


@pytest.mark.parametrize("rows", [1, 31])
@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("bits", [4, 8])
def test_accuracy_level_4_rounds_inputs_as_onnx_runtime_does(g, rows, zeros, bits):
    x = g.normal(rows, 96)
    x[0, :32] = 0
    y = n_bit_product(g, x, bits, 32, zeros, level=4)
    g.check(y)
    assert "rounds_input" in make_session(g.model(y)).inspect().graph


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("rows", [2, 7])
def test_a_value_that_is_not_finite_spoils_only_its_row(g, level, rows):
    x = g.normal(rows, 128)
    x[0, 70] = np.inf
    y = n_bit_product(g, x, 4, 64, "packed", level)
    found, answer = g.run(y), g.run(y, reference=True)
    np.testing.assert_array_equal(found[0], answer[0])
    assert_right(found[1:], answer[1:])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("rows", [1, 9])
def test_dequantised_weights_stay_quantised(g, dtype, rows):
    x, codes = g.input(g.normal(rows, 72)), g.integers(dtype, 72, 21)
    blocked = g("DequantizeLinear", codes, g.scales(3, 21), g.integers(dtype, 3, 21), axis=0, block_size=32)
    by_row = g("DequantizeLinear", codes.T.copy(), g.scales(21), axis=0)
    for y in (g("MatMul", x, blocked), g("Gemm", x, by_row, g.normal(21), transB=1)):
        g.check(y)
        assert (g.operators(y), g.products(y)) == ({"Linear": 1}, [WEIGHT_ONLY])
    g.check(g("MatMul", x, g("DequantizeLinear", codes, g.scales(72), axis=0)))


def half_product(g, x, bits, codes=None, scales=None, columns=211):
    """Its result with --fp16, its plain one, and whether --fp16 rounds it more than float32 does."""
    blocks = x.shape[-1] // 32
    codes = g.integers(np.uint8, columns, blocks, 4 * bits) if codes is None else codes
    scales = g.scales(columns, blocks) if scales is None else scales
    sizes = {"K": x.shape[-1], "N": columns, "bits": bits, "block_size": 32}
    y = g("MatMulNBits", g.input(x), codes, scales, domain=MICROSOFT, **sizes)
    found = g.run(y, precision="fp16")
    return found, g.run(y, reference=True), not np.array_equal(found, g.run(y), equal_nan=True)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [23, 301])
def test_weight_only_products_take_half_precision(g, bits, rows):
    x = g.normal(rows, 352)
    x[1, 7], x[2, 9], x[3] = 1e5, np.inf, 0
    codes = g.integers(np.uint8, 211, 11, 4 * bits)
    codes[5, 1:] = 0x88 if bits == 4 else 0x80
    found, answer, rounds = half_product(g, x, bits, codes)
    target = make_session("g (float[1] x) => (float[1] y) { y = Neg(x) }").inspect().target
    assert rounds == (rows > 100 and target.startswith("avx"))
    np.testing.assert_array_equal(found[2:4], answer[2:4])
    assert_right(found[4:, 5], answer[4:, 5])
    for row in (0, 1, *range(4, rows)):
        assert_right(found[row], answer[row], "fp16")


def test_weight_only_products_of_whole_numbers_stay_exact(g):
    x = g.integers(np.int8, 64, 352).astype(f32)
    found, answer, rounds = half_product(g, x, 4, scales=np.ones((211, 11), f32))
    assert not rounds
    np.testing.assert_array_equal(found, answer)


def test_tables_are_dequantised_after_the_lookup(g):
    indices = g.input(np.array([[4, 0, -1], [2, 2, 1]]))
    scales, attributes = g.scales(500, 3), {"block_size": 16, "domain": MICROSOFT}
    packed = (g.integers(np.uint8, 500, 24), indices, scales)
    for y in [
        g("GatherBlockQuantized", *packed, **attributes),
        g("GatherBlockQuantized", *packed, g.integers(np.uint8, 500, 2), **attributes),
        g("GatherBlockQuantized", g.integers(ml_dtypes.int4, 500, 48), indices, scales, **attributes),
        g("Gather", g("DequantizeLinear", g.integers(np.int8, 500, 48), g.scales(500), axis=0), indices),
    ]:
        g.check(y)
        assert "float32[500, 48]" not in make_session(g.model(y)).inspect().graph


@pytest.mark.parametrize("tokens", [1, 10])
def test_a_4_bit_decoder(g, tokens):
    logits, *_ = decoder(g, tokens, past=5, layers=2, words=100)
    g.check(logits)
    assert (g.products(logits), g.operators(logits)["Attention"]) == ([WEIGHT_ONLY] * 15, 2)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("rows", [40, 97, 500])
def test_weight_only_products_run_in_tiles(g, level, rows):
    def product(x, depth, columns):
        weights = g.integers(np.uint8, columns, depth // 32, 16), g.scales(columns, depth // 32)
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": 32, "accuracy_level": level}
        return g("MatMulNBits", x, *weights, domain=MICROSOFT, **sizes)

    # Each product reads the input itself: a rounding of a computed value could go either way.
    x = g.input(g.normal(1, rows, 64))
    gated = g("Mul", g("Sigmoid", product(x, 64, 37)), product(x, 64, 37))
    y = g("LayerNormalization", gated, g.normal(37))
    assert_right(g.run(y, intra_op_num_threads=2), g.peer(y))
    graph = make_session(g.model(y)).inspect().graph
    assert graph.split("Group{")[1].count("Linear{weight_only") == 2


def test_scales_that_do_not_fit_are_refused(g):
    y = g("DequantizeLinear", g.input(g.integers(np.int8, 4, 6)), g.scales(4, 2), block_size=2)
    with pytest.raises(unbent.Error, match="expected 3 for axis 1 of the scales, found 2"):
        g.run(y)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_computed_in_float32(g, dtype):
    x, weights, bias = (g.normal(*shape).astype(dtype) for shape in [(5, 16), (16, 8), (8,)])
    y = g("Softmax", g("Relu", g("Add", g("MatMul", g.input(x), weights), bias)))
    powers = np.exp(np.maximum(x.astype(float) @ weights.astype(float) + bias.astype(float), 0))
    np.testing.assert_array_equal(g.run(y), (powers / powers.sum(-1, keepdims=True)).astype(dtype))
    assert g.operators(y) == {"Map": 2, "Linear": 1, "Softmax": 1}


def as_float32(g, value):
    return g("Cast", value, to=onnx.TensorProto.FLOAT)


def assert_rounded_once(found, exact, dtype):
    """Each is the exact result, or a neighbour that float32 sums could round to."""
    step = float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(found.astype(float), exact, rtol=step / 2, atol=2e-6 * np.abs(exact).max())


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("rows", [1, 2, 8, 13, 150])
def test_half_weights_are_read_as_stored(g, dtype, rows):
    x, left, right, bias = (g.normal(*s).astype(dtype) for s in [(rows, 203), (203, 150), (171, 203), (171,)])
    given = g.input(x)
    products = g("MatMul", given, left), g("Gemm", given, right, bias, transB=1, alpha=0.5)
    y = g("Concat", *products, axis=1)
    x, left, right, bias = (each.astype(float) for each in (x, left, right, bias))
    assert_rounded_once(g.run(y), np.hstack([x @ left, x @ right.T / 2 + bias]), dtype)
    assert g.products(y) == [("Linear", "half")]
    assert "float32[203," not in make_session(g.model(y)).inspect().graph


def test_a_tied_embedding_stays_in_halves(g):
    table, ids = g.normal(3000, 256).astype(np.float16), np.array([[7, 2999, 0]])
    shared = g.name_of(table)
    y = g("MatMul", g("Gather", shared, g.input(ids)), g("Transpose", shared))
    found = g.run(y)
    assert_rounded_once(found, table[ids].astype(float) @ table.T.astype(float), np.float16)
    assert not re.search(r"float32\[(1, )?(3000, 256|256, 3000)]", make_session(g.model(y)).inspect().graph)


def test_half_weights_of_two_types_are_not_merged(g):
    x, weights = g.integers(np.int8, 3, 40).astype(f32), g.integers(ml_dtypes.int4, 40, 24).astype(f32)
    given = g.input(x)
    types = [(onnx.TensorProto.FLOAT16, np.float16), (onnx.TensorProto.BFLOAT16, ml_dtypes.bfloat16)]
    products = [g("MatMul", g("Cast", given, to=to), weights.astype(dtype)) for to, dtype in types]
    y = g("Concat", *(as_float32(g, each) for each in products), axis=1)
    assert_right(g.run(y), np.hstack([x @ weights] * 2), "fp16")


@pytest.mark.parametrize("rows", [23, 301])
def test_half_weights_take_half_precision(g, rows):
    x, weights = g.normal(rows, 352).astype(np.float16), g.normal(352, 211).astype(np.float16)
    y = g("MatMul", g.input(x), weights)
    found = g.run(y, precision="fp16")
    assert_right(found, (x.astype(float) @ weights.astype(float)).astype(np.float16), "fp16")
    target = make_session(g.model(y)).inspect().target
    assert np.array_equal(found, g.run(y)) != (rows > 100 and target.startswith("avx"))


def test_half_tables_and_caches_stay_halves(g):
    table, past = g.normal(300, 32).astype(np.float16), g.input(g.normal(4, 32).astype(np.float16))
    rows = g("Gather", table, g.input(np.array([7, -1])))
    weights = (g.integers(np.uint8, 32, 1, 16), g.scales(32).astype(np.float16))
    new = g("MatMulNBits", rows, *weights, K=32, N=32, block_size=32, domain=MICROSOFT)
    y = g("Concat", past, g("Tanh", new), axis=0)
    assert_right(g.run(y), g.peer(y), "fp16")
    graph = make_session(g.model(y)).inspect().graph
    assert "float32[300, 32]" not in graph and "float32[4, 32]" not in graph and "weight_only" in graph


def test_a_loop_over_halves():
    session = make_session("""g (int64 n, float16[2] x) => (float16[2] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float16[2] s) => (bool d, float16[2] t) {
            d = Identity(c)  h = Neg(s)  u = Sub(x, h)  t = Abs(u) }> }""")
    (found,) = session.run(None, {"n": 3, "x": np.array([1, 20000], np.float16)})
    np.testing.assert_array_equal(found, np.array([4, np.inf], np.float16), strict=True)


def test_a_cast_in_the_model_still_rounds(g):
    half = g("Cast", g.input(np.array([2049, 70000], f32)), to=onnx.TensorProto.FLOAT16)
    y = g("Cast", g("Neg", half), to=onnx.TensorProto.FLOAT)
    np.testing.assert_array_equal(g.run(y), [-2048, -np.inf])
