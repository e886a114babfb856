"""Each portable rewrite fires where it should, not on near misses, and keeps the reference's answers."""

import numpy as np
import onnx
import pytest
from support import assert_right, make_session, parse_model

SEEDS = range(3)


def check(graph, counts, sizes=None, weights=None):
    """Runs the graph on random inputs, each named size drawn from `sizes` or from 1 to 6."""
    model = parse_model(graph, opset=18)
    for index, (name, shape) in enumerate((weights or {}).items()):
        values = np.random.default_rng(index).standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    session, reference = make_session(model, intra_op_num_threads=2), make_session(model, reference=True)
    found = session.inspect().operator_counts
    assert {name: found.get(name, 0) for name in counts} == counts, session.inspect().graph
    for seed in SEEDS:
        random, drawn, feed = np.random.default_rng(seed), {}, {}
        for value in session.get_inputs():
            for name in value.shape:
                if isinstance(name, str):
                    drawn.setdefault(name, random.choice((sizes or {}).get(name, range(1, 7))))
            feed[value.name] = random.standard_normal([drawn.get(n, n) for n in value.shape], np.float32)
        for output, answer in zip(session.run(None, feed), reference.run(None, feed), strict=True):
            assert_right(output, answer)
    return session.inspect().graph


NUMBERS = """float half = {0.5}, float one = {1}, float two = {2}, float three = {3}, float six = {6},
    float zero = {0}, float root2 = {1.4142135}, float inverse_root2 = {0.70710678}, float eps = {1e-5},
    float cubic = {0.044715}, float slope = {0.7978845608}, int64[1] last = {-1}, int64[1] first = {0}"""


def rows(body):
    return f"g (float[n,m,12] x) => (float[] y) <{NUMBERS}> {{ {body} }}"


TANH_GATE = "k = Mul(c, cubic) s = Add(x, k) a = Mul(s, slope) t = Tanh(a) g = Add(t, one) h = Mul(x, half)"


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("a = Div(x, root2) e = Erf(a) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)", "gelu("),
        ("a = Mul(inverse_root2, x) e = Erf(a) g = Add(one, e) h = Mul(half, x) y = Mul(g, h)", "gelu("),
        ("a = Div(x, root2) e = Erf(a) g = Add(e, one) h = Mul(half, g) y = Mul(x, h)", "gelu("),
        (f"c = Pow(x, three) {TANH_GATE} y = Mul(h, g)", "gelu_tanh("),
        (f"q = Mul(x, x) c = Mul(x, q) {TANH_GATE} y = Mul(h, g)", "gelu_tanh("),
        ("s = Sigmoid(x) y = Mul(s, x)", "silu("),
        ("a = Add(x, three) c = Clip(a, zero, six) p = Mul(x, c) y = Div(p, six)", "hard_swish("),
        ("s = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, s)", "hard_swish("),
        ("a = Div(x, two) e = Erf(a) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)", None),
        ("a = Div(x, root2) e = Erf(a) g = Add(e, two) p = Mul(x, g) y = Mul(p, half)", None),
        (f"c = Pow(x, two) {TANH_GATE} y = Mul(h, g)", None),
        ("a = Neg(x) s = Sigmoid(a) y = Mul(s, x)", None),
        ("s = HardSigmoid(x) y = Mul(x, s)", None),
    ],
)
def test_activations(body, name):
    text = check(rows(body), {"Map": 1})
    assert [each for each in ("gelu(", "gelu_tanh(", "silu(", "hard_swish(") if each in text] == [
        name
    ] * bool(name)


def layer_norm(mean_axes="last", square="Pow(d, two)", divide="y = Div(d, s)"):
    return f"""m = ReduceMean(x, {mean_axes}) d = Sub(x, m) p = {square} v = ReduceMean(p, last)
        e = Add(v, eps) s = Sqrt(e) {divide}"""


SOFTMAX = "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, {}) y = Div(e, s)"


@pytest.mark.parametrize(
    ("body", "counts"),
    [
        (layer_norm(), {"Norm": 1, "Reduce": 0, "Map": 0}),
        (layer_norm(square="Mul(d, d)", divide="r = Reciprocal(s) y = Mul(r, d)"), {"Norm": 1, "Map": 0}),
        (layer_norm(divide="z = Div(d, s) t = Mul(z, w) y = Add(b, t)"), {"Norm": 1, "Map": 0}),
        (layer_norm(divide="z = Div(d, s) t = Add(z, b) y = Mul(t, w)"), {"Norm": 1, "Map": 1}),
        (layer_norm(mean_axes="first"), {"Norm": 1, "Reduce": 1}),
        (layer_norm(square="Abs(d)"), {"Norm": 0}),
        (layer_norm(divide="y = Div(x, s)"), {"Norm": 0}),
        ("l = ReduceL2(x, last) c = Clip(l, eps) z = Shape(x) e = Expand(c, z) y = Div(x, e)", {"Norm": 1}),
        (SOFTMAX.format("last"), {"Softmax": 1, "Reduce": 0}),
        (SOFTMAX.format("first"), {"Softmax": 0}),
    ],
)
def test_norms_and_softmax(body, counts):
    check(rows(body), counts, weights={"w": [12], "b": [12]})


def test_an_extreme_and_its_index_take_one_pass():
    graph = "g (float[n,m] x) => (float[] a, int64[] b) <int64[1] axes = {1}> { a = %s(x, axes) b = ArgMax<axis = 1>(x) }"
    check(graph % "ReduceMax", {"ArgReduce": 1, "Reduce": 0})
    check(graph % "ReduceMin", {"ArgReduce": 1, "Reduce": 1})


def test_layers_stay_channels_last():
    check(
        """g (float[n,4,h,w] x) => (float[] y) <int64[8] pads = {0,0,1,0,0,0,0,1}, float one = {1}> {
        a = Conv<pads = [1,1,1,1]>(x, k) s = GlobalAveragePool(a) g = Sigmoid(s) b = Mul(a, g)
        c = Concat<axis = 1>(a, b) p = Pad(c, pads, one) y = MaxPool<kernel_shape = [2,2]>(p) }""",
        {"Transpose": 2},
        weights={"k": [8, 4, 3, 3]},
    )


@pytest.mark.parametrize(("shape", "left"), [("0,0,-1", 0), ("0,-1,3", 2)])
def test_transposes_cancel_across_a_reshape_of_adjacent_axes(shape, left):
    check(
        f"""g (float[n,2,3,5] x) => (float[] y) <int64[3] shape = {{{shape}}}> {{
        t = Transpose<perm = [0,3,1,2]>(x) r = Reshape(t, shape) y = Transpose<perm = [0,2,1]>(r) }}""",
        {"Transpose": left},
    )


@pytest.mark.parametrize(("mix", "rows_multiplied"), [("Softmax<axis = 2>", "1"), ("Softmax<axis = 1>", "m")])
def test_only_the_sliced_rows_are_computed(mix, rows_multiplied):
    text = check(
        f"""g (float[n,m,12] x) => (float[] y) <int64 end = {{-1}}> {{
        p = MatMul(x, w) s = {mix}(p) r = Add(s, p) y = Gather<axis = 1>(r, end) }}""",
        {"Linear": 1},
        weights={"w": [12, 20]},
    )
    assert f"[n, {rows_multiplied}, 20] = Linear" in text


SHUFFLE = """g (float[n,6,6,16] x) => (float[] y)
    <int64[8] pads = {0,0,0,0,0,2,2,0}, int64[1] zero = {0}, int64[1] three = {3}, int64[1] end = {99},
     int64[1] axis = {%d}, int64[6] split = {-1,2,4,2,4,16}, int64[3] merged = {-1,16,16}, float fill = {7}> {
    p = Pad(x, pads, fill) a = Slice(p, three, end, axis) b = Slice(p, zero, three, axis)
    c = Concat<axis = %d>(a, b) r = Reshape(c, split) t = Transpose<perm = [0,1,3,2,4,5]>(r)
    v = Reshape(t, merged) y = MatMul(v, w) }"""


def test_a_shuffle_of_rows_is_one_gather_inside_the_product():
    check(SHUFFLE % (1, 1), {"GatherRows": 1, "Group": 1}, weights={"w": [16, 24]})


def test_a_shuffle_within_rows_stays_a_copy():
    text = check(SHUFFLE % (3, 3), {}, weights={"w": [16, 24]})
    assert "float32[n, 8, 8, 16] = Concat" in text


def test_rows_are_gathered_before_the_product_so_that_it_takes_the_residual():
    text = check(
        """g (float[n,4,8,16] x, float[n,32,24] skip) => (float[] y) <int64[3] flat = {0,32,24}> {
        p = MatMul(x, w) q = Add(p, b) t = Transpose<perm = [0,2,1,3]>(q) r = Reshape(t, flat) y = Add(skip, r) }""",
        {"GatherRows": 1, "Map": 0},
        weights={"w": [16, 24], "b": [24]},
    )
    assert "Linear{residual}" in text


@pytest.mark.parametrize("length", [1, 47, 96, 97, 500, 1999])
def test_row_chains_at_any_height(length):
    check(
        """g (float[n,m,24] x) => (float[] y, float[] z) {
        a = LayerNormalization(x, s, s) h = MatMul(a, up) g = Relu(h) d = MatMul(g, down) z = Add(d, x)
        l = LayerNormalization(z, s) t = Sin(l) y = Mul(t, z) }""",
        {"Group": 1},
        sizes={"n": [1, 2], "m": [length]},
        weights={"s": [24], "up": [24, 40], "down": [40, 24]},
    )


@pytest.mark.parametrize("length", [1, 50, 401])
def test_a_concat_of_rows_joins_their_chain(length):
    check(
        """g (float[n,m,24] x) => (float[] y, float[] c) {
        h = MatMul(x, up) c = Concat<axis = -1>(x, h, x) g = Relu(c) d = MatMul(g, down) y = Concat<axis = 2>(d, h) }""",
        {"Group": 1},
        sizes={"n": [1, 2], "m": [length]},
        weights={"up": [24, 40], "down": [88, 24]},
    )


@pytest.mark.parametrize("window", ["pads = [1, 1, 1, 1]", "pads = [2, 3, 2, 3], dilations = [2, 3]"])
@pytest.mark.parametrize("side", [2, 11, 31])
def test_a_depthwise_window_starts_a_chain_even_on_its_own_residual(window, side):
    check(
        f"""g (float[n,20,h,w] x) => (float[] y) {{
        a = Conv(x, mix) r = Relu(a) e = Conv(r, mix) d = Conv<group = 20, {window}>(e, taps) s = Add(d, e) y = Conv(s, mix) }}""",
        {"Group": 2},
        sizes={"n": [1, 2], "h": [side], "w": [side + 2]},
        weights={"mix": [20, 20, 1, 1], "taps": [20, 1, 3, 3]},
    )


LOOP = """g (int64 trips, float[n,12] x, int64[2] at) => (float[] y) <bool yes = {1}> {
    y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[n,12] s) => (bool d, float[n,12] t) {
        d = Identity(c) k = Cos(x) g = Gather(x, at) m = ReduceSum(g) u = Mul(s, k) t = Add(u, m) }> }"""


def test_invariants_leave_a_loop_but_not_their_errors():
    session = make_session(LOOP)
    before, inside = session.inspect().graph.split("Loop{")
    assert "cos(" in before and "Gather" in inside
    feed = {"x": np.ones((1, 12), np.float32), "at": np.array([0, 5])}
    assert_right(session.run(None, feed | {"trips": np.array(0)})[0], feed["x"])
    with pytest.raises(Exception, match="index 5"):
        session.run(None, feed | {"trips": np.array(1)})


def test_a_broadcast_operand_is_not_recomputed_for_each_element():
    check("g (float[n,1] a, float[n,9] b) => (float[] y) { e = Exp(a) s = Sin(b) y = Add(e, s) }", {"Map": 2})
