"""The rule for shortcuts: what rounds differently must not change an answer, and must still be taken elsewhere."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import make_session
from weighted_graphs import model_of, normal, run

F16, F32 = np.float16, np.float32
PADDED = "Conv<pads = [1, 1, 1, 1]>"


def convolved(x, w):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)])
    return np.einsum("nchwij,ocij->nohw", sliding_window_view(padded, (3, 3), (2, 3)), w, optimize=True)


def convolve(x, w):
    return run(f"g (float{list(x.shape)} x) => (float[] y) {{ y = {PADDED}(x, w) }}", {"x": x}, w=w)[0]


def assert_near_own_terms(found, x, w, tolerance):
    assert np.all(abs(found - convolved(x, w)) <= tolerance * convolved(abs(x), abs(w)))


# The graph.

CONSTANTS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "tiny": 1e-8, "n": 3, "yes": True}
CONSTANTS |= {"slopes": normal(24), "v": normal(24, 24), "flipped": [24, 24], "k": [2]}


def reaches_jump(steps):
    graph = f"g (float[24, 24] x) => (float[] z) {{ p = MatMul(x, w)  {steps}  z = Cast<to = 1>(y) }}"
    session = make_session(model_of(graph, w=normal(24, 24, seed=1), **CONSTANTS))
    return "as written" in next(line for line in session.inspect().graph.splitlines() if "Linear" in line)


def in_loop(body):
    return f"""y, u = Loop(n, yes, x, p) <body = b (int64 i, bool c, float[24, 24] s, float[24, 24] t)
        => (bool d, float[24, 24] s2, float[24, 24] t2) {{ d = Identity(c)  {body} }}>"""


@pytest.mark.parametrize(
    "steps",
    [
        "y = Equal(p, zero)",
        "y = Greater(p, x)",
        "y = Sign(p)",
        "q = Relu(p)  y = Floor(q)",
        "y = Cast<to = 6>(p)",
        "y = Cast<to = 9>(p)",
        "y = Div(x, p)",
        "q = Abs(p)  u = Add(q, tiny)  y = Div(x, u)",
        "y = Reciprocal(p)",
        "y = Sqrt(p)",
        "y = Pow(p, half)",
        "y = Mod<fmod = 1>(p, two)",
        "q = Softmax(p)  y = Log(q)",
        "q = Transpose(p)  u = ReduceSum(q)  y = Round(u)",
        "q = Concat<axis = 0>(x, p)  y = NonZero(q)",
        "y = ThresholdedRelu(p)",
        "q = Less(p, zero)  y = Where(q, x, p)",
        "q = Less(p, zero)  u = Mul(p, half)  r = Where(q, u, p)  y = Where(q, r, x)",
        "y = ArgMax<axis = 0>(p)",
        "q = Transpose(p)  y = ArgMax<axis = 1>(q)",
        "q = MatMul(x, v)  u = Add(q, p)  y = Ceil(u)",
        "q = SequenceConstruct(p, x)  u = ConcatFromSequence<axis = 0>(q)  y = Ceil(u)",
        in_loop("s2 = Floor(t)  t2 = Sin(s)"),
        in_loop("s2 = Sin(t)  t2 = Floor(s)"),
    ],
)
def test_a_jump_is_seen(steps):
    assert reaches_jump(steps)


@pytest.mark.parametrize(
    "steps",
    [
        *(
            f"y = {name}(p)"
            for name in ["Relu", "LeakyRelu", "Elu", "Selu", "Celu", "Gelu", "Mish", "Softsign", "HardSwish"]
        ),
        "y = PRelu(p, slopes)",
        "q = Greater(p, zero)  u = Mul(p, half)  y = Where(q, p, u)",
        "q = Neg(p)  e = Exp(q)  u = Add(one, e)  y = Div(p, u)",
        "y = Clip(p, zero, two)",
        "y = Div(p, x)",
        "y = Pow(p, two)",
        "q = Softmax(p)  y = ArgMax<axis = 1>(q)",
        "y, at = TopK<axis = 0>(p, k)",
        "q = MatMul(p, v)  y = Floor(q)",
        "q = LayerNormalization(p, slopes)  y = Floor(q)",
        "q = Floor(x)  y = Add(p, q)",
        in_loop("s2 = Add(s, t)  t2 = Sin(t)"),
    ],
)
def test_continuous_steps_are_no_jump(steps):
    assert not reaches_jump(steps)


def test_a_count_under_a_hole_is_zero():
    graph = f"""g (float[1,64,32,32] x, float[1,64,32,32] m) => (float[1,64,32,32] y) {{
        count = {PADDED}(m, ones)  hole = Equal(count, zero)  seen = Mul(x, m)  raw = {PADDED}(seen, w)
        share = Div(all, count)  scaled = Mul(raw, share)  y = Where(hole, zero, scaled) }}"""
    x, m = normal(1, 64, 32, 32), np.ones((1, 64, 32, 32), F32)
    m[..., 9:23, 10:27] = 0
    ones, w = np.ones((64, 64, 3, 3), F32), normal(64, 64, 3, 3, seed=1) / 24
    (y,) = run(graph, {"x": x, "m": m}, ones=ones, w=w, zero=0.0, all=576.0)
    np.testing.assert_allclose(y, convolved(x * m, w) * 576 / np.maximum(convolved(m, ones), 1), atol=1e-4)


def test_a_jump_in_a_later_stage_is_seen():
    graph = f"""g (float[1,32,32,32] x, float[1] at) => (float[] y) {{
        c = {PADDED}(x, w)  r = Round(at)  axis = Cast<to = 7>(r)  u = Unsqueeze(c, axis)  y = Sign(u) }}"""
    assert "as written" in make_session(model_of(graph, w=normal(32, 32, 3, 3))).inspect().graph


def test_a_flat_image_has_flat_features_where_they_are_compared():
    graph = f"g (float[1,32,32,32] x) => (int64[] y) {{ c = {PADDED}(x, w)  y = ArgMax<axis = 3>(c) }}"
    (y,) = run(graph, {"x": np.full((1, 32, 32, 32), 0.7, F32)}, w=normal(32, 32, 3, 3))
    assert set(y.flat) == {0, 1, 31}


@pytest.mark.parametrize("step", ["Div(sums, cells)", "Mul(sums, share)"])
@pytest.mark.parametrize("side", [3, 5, 7, 11])
def test_a_box_filter_of_ones_is_one(side, step):
    graph = f"g (float[1,1,12,12] m) => (float[] y) {{ sums = Conv(m, ones)  y = {step} }}"
    cells = F32(side * side)
    feed = {"m": np.ones((1, 1, 12, 12), F32)}
    (y,) = run(graph, feed, ones=np.ones((1, 1, side, side), F32), cells=cells, share=1 / cells)
    assert np.all(y == (1 if "Div" in step else cells * (1 / cells)))


@pytest.mark.parametrize("group", [1, 8])
def test_a_small_bias_survives_terms_that_cancel(group):
    graph = f"g (float[1,8,20] x) => (float[] y) {{ y = Conv<group = {group}>(x, w, b) }}"
    w = np.tile(F32([1, -1]), (8, 8 // group, 1))
    assert np.all(run(graph, {"x": np.ones((1, 8, 20), F32)}, w=w, b=np.full(8, 1e-8, F32))[0] == F32(1e-8))


def test_adding_a_large_number_rounds():
    graph = "g (float[4, 16] x) => (float[] y) { p = MatMul(x, w)  q = Add(p, big)  y = Sub(q, big) }"
    x, w = normal(4, 16), normal(16, 16, seed=1)
    np.testing.assert_array_equal(run(graph, {"x": x}, w=w, big=float(3 << 22))[0], np.round(x @ w))


# The weights.


def narrows(w):
    """Whether --fp16 changes a product's bits."""
    graph = f"g (float[12, {len(w)}] x) => (float[] y) {{ y = MatMul(x, w) }}"
    feed = {"x": normal(12, len(w), seed=9)}
    return not np.array_equal(
        *(run(graph, feed, mode, w=F32(w))[0] for mode in ("fp32", "fp16")), equal_nan=True
    )


def with_column(column):
    w = normal(256, 80)
    w[:, 37] = column
    return w


DEPTHS, COLUMNS = np.ogrid[:256, :80]
HAND_MADE = {
    "whole numbers": np.round(normal(256, 80) * 300),
    "sixteenths": np.round(normal(256, 80) * 40) / 16,
    "few values": np.sign(normal(256, 80)) * 0.3,
    "bands": np.maximum(1 - abs(DEPTHS - 3.1 * COLUMNS) / 3.2, 0),
    "bands with tails": np.exp(-(((DEPTHS - 3.1 * COLUMNS) / 20) ** 2)),
    "blocks": normal(256, 80) * (DEPTHS // 128 == COLUMNS // 40),
    "a triangle": normal(256, 80) * (DEPTHS <= 3 * COLUMNS),
}
TRAINED = {
    "normal": normal(256, 80),
    "positive": abs(normal(256, 80)),
    "long tails": normal(256, 80) * np.exp(normal(256, 80, seed=1) / 2),
    "a dead column": with_column(0),
    "unused inputs": normal(256, 80) * np.where(DEPTHS % 2, 1, 1e-9),
    "unused inputs and dead columns": normal(256, 80) * np.where((DEPTHS % 2) * (COLUMNS % 9), 1, 1e-9),
    "scaled columns": normal(256, 80) * np.exp(2 * normal(80, seed=1)),
    "stored as bfloat16": (normal(256, 80).view(np.uint32) & 0xFFFF0000).view(F32),
}


@pytest.mark.parametrize("kind", HAND_MADE)
def test_hand_made_weights_take_no_shortcut(kind):
    assert not narrows(HAND_MADE[kind])


@pytest.mark.parametrize("column", [0.3 * (np.arange(256) == 5), 1 / 255], ids=["picks", "averages"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_hand_made_column_among_trained_ones_is_as_written(column, precision):
    w, feed = np.hstack([with_column(column), normal(256, 240, seed=2)]), {"x": normal(12, 256, seed=9)}
    graph = "g (float[12, 256] x) => (float[] y{}) {{ y = MatMul(x, w) {} }}"
    (found,) = run(graph.format("", ""), feed, precision, w=F32(w))
    as_written, _ = run(graph.format(", float[] f", "f = Floor(y)"), feed, precision, w=F32(w))
    np.testing.assert_array_equal(found[:, 37], as_written[:, 37])
    assert precision == "fp32" or narrows(w) == narrows(normal(256, 320))


@pytest.mark.parametrize("kind", TRAINED)
def test_trained_weights_do(kind):
    graph = "g (float[12, 256] x) => (float[] y) { p = MatMul(x, w)  y = Div(p, three) }"
    assert (
        "Map" not in make_session(model_of(graph, w=F32(TRAINED[kind]), three=3.0)).inspect().operator_counts
    )


def test_a_log_mel_keeps_its_quiet_bands_in_half_precision():
    graph = "g (float[96,256] power) => (float[] y) { mel = MatMul(power, bank)  y = Log(mel) }"
    power = F32((abs(normal(96, 256)) + 0.5) * np.where(np.arange(256) < 128, 1, 1e-4))
    bank = F32(HAND_MADE["bands"])
    np.testing.assert_allclose(
        run(graph, {"power": power}, "fp16", bank=bank)[0], np.log(power @ bank), atol=1e-5
    )


def test_whole_numbers_are_convolved_exactly():
    x, w = np.round(normal(1, 32, 32, 32) * 9), np.round(normal(32, 32, 3, 3, seed=1) * 5)
    np.testing.assert_array_equal(convolve(x, w), convolved(x, w))


def test_a_tap_of_zeros_hides_its_pixel():
    x, w = normal(1, 32, 32, 32), normal(32, 32, 3, 3, seed=1)
    w[..., 1, 1] = 0
    changed = x.copy()
    changed[..., 14, 14] += 1
    np.testing.assert_array_equal(convolve(x, w)[..., 14, 14], convolve(changed, w)[..., 14, 14])


# The data.


@pytest.mark.parametrize("size", [1e3, 1e8, 3e38])
@pytest.mark.parametrize("shape", [(32, 32), (13, 30), (6, 7)])
def test_a_huge_pixel_spoils_no_other_window(shape, size):
    x, w = normal(8, 32, *shape), normal(32, 32, 3, 3, seed=1) / 17
    for image in range(8):
        x[image, image, (image + 2) % shape[0], 3 * image % shape[1]] = size
    assert_near_own_terms(convolve(x, w), x, w, 1e-5)


def test_a_loud_channel_with_faint_weights_hides_no_huge_pixel():
    x, w = normal(1, 32, 32, 32), normal(32, 32, 3, 3, seed=1)
    x[:, 0] *= 1e7
    w[:, 0] /= 1e7
    x[0, 5, 13, 13] = 1e6
    assert_near_own_terms(convolve(x, w), x, w, 1e-5)


@pytest.mark.parametrize("quiet", [0, 1e-6])
def test_quiet_windows_keep_their_own_precision(quiet):
    x, w = normal(2, 32, 30, 33), normal(32, 32, 3, 3, seed=1)
    x[0, :, 9:23, 10:27] *= quiet
    x[1] *= np.where(normal(30, 33, seed=2) > 1.3, 1, quiet)
    assert_near_own_terms(convolve(x, w), x, w, 1e-5)


def test_winograd_is_still_taken_on_ordinary_images():
    x, w = np.maximum(normal(1, 64, 30, 33), 0), normal(64, 64, 3, 3, seed=1)
    graph = f"g (float[1,64,30,33] x) => (float[] y, float[] f) {{ y = {PADDED}(x, w)  f = Floor(y) }}"
    differs = (convolve(x, w) != run(graph, {"x": x}, w=w)[0]).any(1)
    assert differs.all()


# Models stored in float16.


def halves(body, x, outputs="float16[] y", **weights):
    weights = {name: F16(value) for name, value in weights.items()}
    return run(f"g (float16{list(x.shape)} x) => ({outputs}) {{ {body} }}", {"x": x}, **weights)


@pytest.mark.parametrize(
    "top",
    [
        "top = ReduceMax(p)",
        "wide = Cast<to = 1>(p)  most = ReduceMax(wide)  top = Cast<to = 10>(most)",
        "t = Transpose(p)  n = Neg(t)  least = ReduceMin(n)  u = Cast<to = 11>(least)  m = Neg(u)  top = Cast<to = 10>(m)",
    ],
)
def test_a_half_equals_its_own_maximum(top):
    x = F16(normal(4, 5))
    (y,) = halves(f"p = Mul(x, gain)  {top}  y = Equal(p, top)", x, "bool[] y", gain=1.3)
    np.testing.assert_array_equal(y, x * F16(1.3) == (x * F16(1.3)).max())


def test_an_overflow_of_halves_meets_its_guard():
    (y,) = halves("p = Mul(x, x)  over = IsInf(p)  y = Where(over, top, p)", F16([1, 300]), top=65504)
    np.testing.assert_array_equal(y, F16([1, 65504]))


@pytest.mark.parametrize("copy", ["Identity(p)", "Transpose(p)", "Concat<axis = 0>(p, x)"])
def test_a_half_that_is_given_out_is_rounded_for_its_other_readers(copy):
    x = F16(normal(8, 8))
    y, _ = halves(f"p = Mul(x, gain)  z = {copy}  y = Sub(p, x)", x, "float16[] y, float16[] z", gain=1.003)
    np.testing.assert_array_equal(y, x * F16(1.003) - x)


def test_a_half_equals_its_copy_through_float32():
    body = "p = Mul(x, gain)  wide = Cast<to = 1>(p)  copy = Cast<to = 10>(wide)  y = Sub(p, copy)"
    assert not halves(body, F16(normal(8, 8)), gain=1.3)[0].any()


def test_ties_of_halves_are_ranked_as_ties():
    x = F16([[1, 2, 3]])
    assert halves("p = Add(x, far)  y = ArgMax<axis = 1>(p)", x, "int64[] y", far=8192)[0] == 0


def test_a_block_of_halves_still_fuses():
    graph = """g (float16[6, 32] x) => (float16[] y) {
        p = MatMul(x, w)  q = Add(p, b)  u = LeakyRelu(q)  mean = ReduceMean(u, last)  d = Sub(u, mean)
        s = Mul(d, d)  v = ReduceMean(s, last)  e = Add(v, tiny)  r = Sqrt(e)  n = Div(d, r)  y = MatMul(n, w) }"""
    model = model_of(graph, w=F16(normal(32, 32)), b=F16(normal(32)), tiny=F16(1e-3), last=[1])
    counts = make_session(model).inspect().operator_counts
    assert (counts["Linear"], counts["Norm"], counts["Map"]) == (2, 1, 1)


def test_a_unit_norm_of_halves_is_still_found():
    graph = "g (float16[6, 32] x) => (float16[] y) { n = ReduceL2(x, last)  m = Max(n, tiny)  y = Div(x, m) }"
    assert make_session(model_of(graph, tiny=F16(1e-4), last=[1])).inspect().operator_counts["Norm"] == 1
