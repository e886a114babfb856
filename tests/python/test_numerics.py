"""Corners of floating point: tiny results, long sums, ties, and patterns with odd constants."""

import numpy as np
import pytest
from support import make_session
from weighted_graphs import model_of, normal, run

F32 = np.float32
ODD = [0.0, float("inf"), -float("inf"), float("nan"), 1e-40, 1e30]


def one(body, x, **weights):
    return run(f"g (float{list(x.shape)} x) => (float[] y) {{ {body} }}", {"x": x}, **weights)[0]


@pytest.mark.parametrize(
    "body",
    [
        "s = Sigmoid(x)",
        "s = Softplus(x)",
        "p = MatMul(x, eye)  s = Sigmoid(p)",
        "c = Concat<axis = 0>(x, zeros)  p = Softmax<axis = 0>(c)  s = Gather(p, first)",
        "c = Concat<axis = 0>(x, zeros)  t = Transpose(c)  u = Mul(t, ones)  p = Softmax(u)  s = Gather<axis = 1>(p, first)",
    ],
)
def test_probabilities_reach_the_denormals(body):
    x = F32([[-60, -81, -85, -87.5, -90, -95]])
    weights = {"eye": np.eye(6, dtype=F32), "zeros": 0 * x, "first": 0, "ones": np.ones((6, 2), F32)}
    np.testing.assert_allclose(one(f"{body}  y = Log(s)", x, **weights).ravel(), x[0], rtol=1e-5)


def attention(q, k, v, guarded=False):
    guard = "bad = IsNaN(p)  kept = Where(bad, zero, p)" if guarded else "kept = Identity(p)"
    declared = ", ".join(
        f"float{list(array.shape)} {name}" for name, array in zip("qkv", (q, k, v), strict=True)
    )
    graph = (
        f"g ({declared}) => (float[] y) {{ s = MatMul(q, k)  p = Softmax(s)  {guard}  y = MatMul(kept, v) }}"
    )
    session = make_session(model_of(graph, zero=0.0))
    assert session.inspect().fused_attention == 1
    return session.run(None, {"q": q, "k": k, "v": v})[0]


@pytest.mark.parametrize("queries", [1, 20])
def test_attention_keeps_small_weights(queries):
    y = attention(np.ones((1, queries, 1), F32), F32([[[0, -85]]]), F32([[[0], [1]]]))
    np.testing.assert_allclose(y, np.exp(-85), rtol=1e-4)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize(("queries", "keys"), [(2, 2), (20, 9), (50, 300)])
def test_guarded_attention_multiplies_its_zeros_by_the_values(queries, keys, poison):
    q, k, v = normal(2, queries, 4), normal(2, 4, keys), normal(2, keys, 5)
    q[:, 1], v[0, -1, 2] = np.nan, poison
    expected = np.zeros((2, 5))
    expected[0, 2] = np.nan
    np.testing.assert_array_equal(attention(q, k, v, guarded=True)[:, 1], expected)


@pytest.mark.parametrize("queries", [1, 8])
def test_attention_averages_many_keys(queries):
    keys = 1 << 18
    k = np.full((1, 1, keys), -0.3, F32)
    k[..., 0] = 0
    y = attention(np.ones((1, queries, 1), F32), k, np.full((1, keys, 8), 0.1, F32))
    np.testing.assert_allclose(y, 0.1, rtol=5e-5)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = AveragePool<kernel_shape = [1024, 1024]>(x)", (1, 1, 1024, 1024)),
        ("y = AveragePool<kernel_shape = [262144]>(x)", (1, 4, 1 << 18)),
        ("y = GlobalAveragePool(x)", (1, 4, 512, 512)),
        ("w = Reshape(share, square)  y = Conv(x, w)", (1, 1, 1024, 1024)),
        ("w = Reshape(four, halves)  y = Conv<group = 4>(x, w)", (1, 4, 512, 512)),
        ("y = MatMul(x, share)", (1, 1 << 20)),
        ("t = Transpose(x)  p = MatMul(x, t)  y = Div(p, tenth)", (1, 1 << 20)),
        ("t = Transpose(x)  p = MatMul(x, t)  y = Div(p, tenth)", (5, 1 << 20)),
    ],
)
def test_a_million_terms_are_averaged(body, shape):
    share = np.full(1 << 20, 2.0**-20, F32)
    weights = {"share": share, "four": 4 * share, "square": [1, 1, 1024, 1024], "halves": [4, 1, 512, 512]}
    y = one(body, np.full(shape, 0.1, F32), tenth=0.1 * 2**20, **weights)
    np.testing.assert_allclose(y, 0.1, rtol=3e-5)


@pytest.mark.parametrize("count", [41, 47, 49, 55, 61])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_mean_of_ones_is_one(count, axis):
    assert np.all(one("y = ReduceMean(x, axis)", np.ones((count, count), F32), axis=[axis]) == 1)


@pytest.mark.parametrize("body", ["u = LpNormalization(x)", "n = ReduceL2(x, last)  u = Div(x, n)"])
def test_a_unit_vector_along_an_axis_is_one(body):
    assert np.all(one(f"{body}  y = Floor(u)", np.diag(F32([41, 47, 55, 61])), last=[1]) == np.eye(4))


def test_an_element_at_the_mean_is_normalised_to_zero():
    x = F32([[-4, 1, 6], [-6, 3, 12], [-9, 0.5, 10]])
    assert not one("y = LayerNormalization(x, ones)", x, ones=np.ones(3, F32))[:, 1].any()


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("columns", [7, 24, 40, 1000])
@pytest.mark.parametrize("rows", [1, 3, 7, 13, 169, 193])
def test_equal_rows_and_columns_give_equal_bits(rows, columns, threads):
    graph = f"g (float[{rows}, 512] x) => (float[] y) {{ y = Gemm(x, w, b) }}"
    model = model_of(graph, w=np.tile(normal(512, 1), columns), b=np.full(columns, 0.3, F32))
    feed = {"x": np.tile(normal(512, seed=1), (rows, 1))}
    assert len(np.unique(make_session(model, intra_op_num_threads=threads).run(None, feed)[0])) == 1


PATTERNS = {
    "hard swish": ("a = Mul(c0, x)  b = Add(x, c1)  c = Clip(b, c2, c3)  d = Mul(a, c)  y = Div(d, c4)", [1, 3, 0, 6, 6]),
    "scaled hard swish": ("b = Add(x, c0)  c = Clip(b, c1, c2)  d = Mul(c, c3)  y = Mul(x, d)", [3, 0, 6, 1 / 6]),
    "gelu": ("a = Div(x, c0)  e = Erf(a)  b = Add(e, c1)  d = Mul(x, b)  y = Mul(d, c2)", [2**0.5, 1, 0.5]),
    "silu": ("a = Mul(x, c0)  b = Add(a, c1)  u = Sub(b, c1)  s = Sigmoid(u)  y = Mul(x, s)", [1, 1]),
    "l2 norm": ("n = ReduceL2(x, last)  m = Max(n, c0)  y = Div(x, m)", [1e-12]),
    "rms norm": ("s = Mul(x, x)  m = ReduceMean(s, last)  e = Add(m, c0)  r = Sqrt(e)  u = Div(x, r)  y = Mul(u, c1)", [1e-5, 2]),
    "epilogue": ("p = MatMul(x, w)  q = Add(p, c0)  u = Mul(q, c1)  v = Div(u, c2)  y = Min(v, c3)", [1, 3, 5, 1]),
    "leaky": ("p = MatMul(x, w)  n = Less(p, c0)  u = Mul(p, c1)  y = Where(n, u, p)", [0, 0.1]),
    "attention": ("t = Transpose(x)  s = MatMul(x, t)  q = Mul(s, c0)  u = Add(q, c1)  p = Softmax(u)  y = MatMul(p, x)", [0.3, 1]),
}  # fmt: skip


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_with_an_odd_constant_means_what_it_says(pattern, odd):
    body, constants = PATTERNS[pattern]
    x = normal(6, 16) * 2
    x[0] = 0
    for place in range(len(constants)):
        weights = {f"c{i}": odd if i == place else float(value) for i, value in enumerate(constants)}
        model = model_of(
            f"g (float[6, 16] x) => (float[] y) {{ {body} }}", last=[1], w=normal(16, 16), **weights
        )
        found, answer = (
            make_session(model, reference=plain).run(None, {"x": x})[0] for plain in (False, True)
        )
        np.testing.assert_allclose(found, answer, 1e-4, 1e-5, err_msg=f"constant {place}")


@pytest.mark.parametrize("constant", [False, True])
def test_a_deep_product_of_bytes_is_exact_though_it_is_cast(constant):
    x, w = np.random.default_rng(0).integers(128, 256, (2, 2, 700, 700), np.uint8)
    x, w = x[:, :3], w[..., :5]
    second = "" if constant else ", uint8[2, 700, 5] w"
    graph = (
        f"g (uint8[2, 3, 700] x{second}) => (float[] y) {{ s = MatMulInteger(x, w)  y = Cast<to = 1>(s) }}"
    )
    (y,) = run(graph, {"x": x}, w=w) if constant else run(graph, {"x": x, "w": w})
    np.testing.assert_array_equal(y, F32(x.astype(int) @ w))


def test_a_score_can_outweigh_a_finite_causal_mask():
    graph = """g (float[1,2,1] q, float[1,1,2] k, float[1,2,1] v) => (float[] y) {
        s = MatMul(q, k)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, v) }"""
    feed = {"q": np.ones((1, 2, 1), F32), "k": F32([[[0, 1e33]]]), "v": F32([[[1], [2]]])}
    assert np.all(run(graph, feed, mask=F32([[0, -1e31], [0, 0]]))[0] == 2)


@pytest.mark.parametrize("length", [2, 100])
def test_the_lowest_float_is_above_a_score_of_minus_infinity(length):
    graph = f"""g (float[1,{length},1] q, float[1,1,{length}] k, float[1,{length},1] v) => (float[] y) {{
        s = MatMul(q, k)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, v) }}"""
    ones = np.ones((1, length, 1), F32)
    feed = {"q": ones, "k": F32([[[-np.inf] + [0] * (length - 1)]]), "v": ones}
    mask = np.triu(np.full((length, length), np.finfo(F32).min), 1)
    np.testing.assert_allclose(run(graph, feed, mask=mask)[0], 1, rtol=1e-6)


@pytest.mark.parametrize("queries", [1, 20])
def test_scores_that_tie_as_whole_numbers_tie_once_scaled(queries):
    graph = f"""g (float[1,{queries},3] q, float[1,3,2] k, float[1,2,1] v) => (float[] y) {{
        s = MatMul(q, k)  t = Mul(s, gain)  p = Softmax(t)  y = MatMul(p, v) }}"""
    feed = {"q": np.tile(F32([7, 11, 18]), (1, queries, 1)), "k": F32([[[13, 0], [13, 0], [0, 13]]])}
    assert np.all(run(graph, feed | {"v": F32([[[0], [1]]])}, gain=1234.567)[0] == 0.5)
