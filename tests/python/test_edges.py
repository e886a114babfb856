"""Operators at their edges: empty tensors, codes in shapes, far positions, tiny and huge numbers."""

import itertools
import math

import numpy as np
import pytest
from single_node import check, floats, ints, run
from support import assert_right, make_session, onnxruntime_session, parse_model

import unbent


def both_paths(graph, opset=21):
    return [make_session(parse_model(graph, opset), reference=reference) for reference in (False, True)]


def reshaped(shape, stated, allowzero):
    """The standard's answer; else the shape as stated, if the input is empty and fits it; else None."""
    count = math.prod(shape)
    sizes = [
        shape[i] if size == 0 and not allowzero and i < len(shape) else size for i, size in enumerate(stated)
    ]
    if min(sizes) < -1 or sizes.count(-1) > 1:
        return None
    if -1 in sizes:
        known = -math.prod(sizes)
        if known == 0:
            return "open"
        return None if count % known else tuple(count // known if size == -1 else size for size in sizes)
    return next((tuple(each) for each in (sizes, stated) if math.prod(each) == count), None)


# Each gives the shape `to` from the sizes of x and of `like`, whose sizes are two more than it stands for.
SOURCES = {
    "data": "to = Identity(stated)",
    "sizes": "sizes = Shape(like)  to = Sub(sizes, two)",
    "computed data": "twice = Add(stated, stated)  real = Cast<to = 1>(twice)  back = Cast<to = 7>(real)  to = Div(back, two)",
}


@pytest.mark.parametrize("allowzero", [0, 1])
@pytest.mark.parametrize("source", [*SOURCES, "constant"])
def test_reshape_reads_every_code(source, allowzero):
    def session_for(nodes):
        return make_session(
            f"""g (float[?,?] x, int64[3] stated, float[?,?,?] like) => (float[?,?,?] y) <int64 two = {{2}}> {{
            {nodes}  y = Reshape<allowzero = {allowzero}>(x, to) }}"""
        )

    session = None if source == "constant" else session_for(SOURCES[source])
    for shape in [(2, 3), (1, 1), (0, 3), (2, 0), (0, 0)]:
        x = floats(*shape)
        for stated in itertools.product([-1, 0, 1, 2, 3], [-2, -1, 0, 1, 3], [-1, 0, 1, 2]):
            feed = {"x": x, "stated": ints(*stated), "like": floats(*(size + 2 for size in stated))}
            answer = reshaped(shape, stated, allowzero)
            try:
                current = session or session_for(f"to = Constant<value_ints = {list(stated)}>()")
                found = current.run(None, feed)[0]
            except unbent.Error:
                assert answer in (None, "open"), (shape, stated)
                continue
            assert answer in (found.shape, "open"), (shape, stated)
            assert np.array_equal(found.ravel(), x.ravel())


@pytest.mark.parametrize(
    ("graph", "shapes"),
    [
        (
            """g (float[1,2,n,4] x) => (float[2,n,4] y) <int64[1] heads = {2}, int64[1] width = {4}> {
            n = Shape<start = 2, end = 3>(x)  to = Concat<axis = 0>(heads, n, width)  y = Reshape(x, to) }""",
            {(1, 2, 3, 4): (2, 3, 4), (1, 2, 0, 4): (2, 0, 4)},
        ),
        (
            """g (float[n,2] x) => (float[n,2] y) <int64[1] one = {1}, int64[1] two = {2}, int64[1] code = {-1}> {
            n = Shape<end = 1>(x)  many = Greater(n, one)  rows = Where(many, code, n)
            to = Concat<axis = 0>(rows, two)  y = Reshape(x, to) }""",
            {(1, 2): (1, 2), (3, 2): (3, 2)},
        ),
        (
            """g (float[n,3,4] x) => (float[?,4] y) <int64[1] three = {3}, int64[1] four = {4}> {
            n = Shape<end = 1>(x)  rows = Sub(n, three)  to = Concat<axis = 0>(rows, four)  y = Reshape(x, to) }""",
            {(2, 3, 4): (6, 4)},
        ),
    ],
    ids=["moves an empty axis", "chooses -1", "computes -1"],
)
def test_reshape_by_sizes(graph, shapes):
    for session in both_paths(graph):
        for shape, answer in shapes.items():
            x = floats(*shape)
            assert np.array_equal(session.run(None, {"x": x})[0], x.reshape(answer))


def test_a_count_of_found_rows_keeps_its_place_when_it_is_zero():
    graph = """g (float[k,6] x, bool[k] keep) => (float[2,?,3] y) <int64[1] two = {2}, int64[1] three = {3}> {
        rows = Compress<axis = 0>(x, keep)  n = Shape<end = 1>(rows)
        to = Concat<axis = 0>(two, n, three)  y = Reshape(rows, to) }"""
    for session, count in itertools.product(both_paths(graph), (2, 0)):
        assert session.run(None, {"x": floats(4, 6), "keep": np.arange(4) < count})[0].shape == (2, count, 3)


@pytest.mark.parametrize("start", [2**31 - 1, 2**31 + 5, -(2**31) - 5, 0, -(2**63)])
@pytest.mark.parametrize("end", [2**31 - 1, 2**32 + 1, -(2**31), 2**50, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("step", [2**30, -(2**30)])
def test_slice_positions_past_int32_are_positions(start, end, step):
    session = make_session(f"""g (uint8[n] x) => (int64[1] y)
        <int64[1] start = {{{start}}}, int64[1] end = {{{end}}}, int64[1] axis = {{0}}, int64[1] step = {{{step}}},
         int64[1] scale = {{{2**30}}}, uint8[1] one = {{1}}> {{
        n = Shape(x)  cube = Mul(n, n)  length = Mul(cube, scale)  long = Expand(one, length)
        part = Slice(long, start, end, axis, step)  y = Shape(part) }}""")
    for n in (1, 3, 2):
        length = n * n * 2**30
        # Unlike Python, the standard clamps a backward start to the first element.
        first = max(start, -length) if step < 0 else start
        assert session.run(None, {"x": np.zeros(n, np.uint8)})[0] == len(range(length)[first:end:step])


@pytest.mark.parametrize("opset", [23, 24])
@pytest.mark.parametrize("mode", range(4))
def test_the_scores_of_attention_are_masked_from_mode_two(opset, mode):
    model = parse_model(
        f"""g (float[1,1,4,8] q, float[4,4] m) => (float[1,1,4,8] y, float[1,1,4,4] s) {{
        y, "", "", s = Attention<qk_matmul_output_mode = {mode}>(q, q, q, m) }}""",
        opset,
    )
    feed = {"q": floats(1, 1, 4, 8), "m": floats(4, 4)}
    assert_right(make_session(model).run(None, feed)[1], onnxruntime_session(model).run(None, feed)[1])


BAG = """j = Add(i, here)  k = Add(i, next)  from = Gather(bounds, j)  to = Gather(bounds, k)
    own = Slice(ids, from, to)  codes = Gather(table, own)"""
EXPORTED_BAG = """j = Gather(bounds, i)  k = Gather(ends, i)
    from = Unsqueeze(j, here)  to = Unsqueeze(k, here)  own = Slice(ids, from, to, here)  codes = Gather(table, own)"""
CLUSTER = "own = Equal(label, i)  found = NonZero(own)  at = Squeeze(found, here)  codes = Gather(table, at)"
# No rank can be told for `size`, so the session steps through the loop.
STEPPED = "some = NonZero(label)  loose = Squeeze(some)  size = Size(loose)  d = GreaterOrEqual(size, zero)"


@pytest.mark.parametrize("stepped", [False, True])
@pytest.mark.parametrize(
    ("gather", "rest", "answer"),
    [
        (BAG, "rows = Cast<to = 1>(codes)  out = ReduceMean<axes = [0], keepdims = 0>(rows)", [2, 0]),
        (BAG, "rows = Cast<to = 1>(codes)  out = ReduceMax<axes = [0], keepdims = 0>(rows)", [3, 0]),
        (
            EXPORTED_BAG,
            "rows = DequantizeLinear(codes, unit)  out = ReduceMean<axes = [0], keepdims = 0>(rows)",
            [2, 0],
        ),
        (
            BAG,
            "rows = Cast<to = 1>(codes)  m = ReduceMean<axes = [0], keepdims = 0>(rows)  out = Neg(m)",
            [-2, np.nan],
        ),
        (
            BAG,
            "c = Cast<to = 1>(codes)  rows = Neg(c)  out = ReduceMean<axes = [0], keepdims = 0>(rows)",
            [-2, np.nan],
        ),
        (
            CLUSTER,
            "rows = Cast<to = 1>(codes)  out = ReduceMean<axes = [0], keepdims = 0>(rows)",
            [2, np.nan],
        ),
        (CLUSTER.replace("table", "reals"), "out = ReduceMean<axes = [0], keepdims = 0>(codes)", [2, np.nan]),
        (
            CLUSTER.replace("table", "reals"),
            "m = ReduceMean<axes = [0], keepdims = 0>(codes)  empty = IsNaN(m)  out = Where(empty, unit, m)",
            [2, 1],
        ),
    ],
)
def test_only_an_embedding_bag_makes_zero_of_nothing(gather, rest, answer, stepped):
    graph = f"""g (int64[2] ids, int64[3] bounds, int64[2] label) => (float[2,1] y)
        <int64 n = {{2}}, int64 zero = {{0}}, bool yes = {{1}}, int64[1] here = {{0}}, int64[1] next = {{1}},
         int64[1] far = {{9}}, float unit = {{1}}, int8[2,1] table = {{1, 3}}, float[2,1] reals = {{1, 3}}> {{
        ends = Slice(bounds, next, far)
        y = Loop(n, yes) <body = b (int64 i, bool go) => (bool d, float[1] out) {{
            {STEPPED if stepped else "d = Identity(go)"}  {gather}  {rest} }}> }}"""
    for session in both_paths(graph, opset=17):
        found = session.run(None, {"ids": ints(0, 1), "bounds": ints(0, 2, 2), "label": ints(0, 0)})[0]
        np.testing.assert_array_equal(found.ravel(), answer)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(
    ("dtype", "size"),
    [(np.float32, size) for size in (2.0**-140, 1e-25, 1e-20, 1, 1e30)]
    + [(np.float64, size) for size in (1e-300, 1e-50, 1e300)]
    + [(np.float16, size) for size in (2.0**-24, 2.0**12)],
)
def test_a_vector_of_any_size_is_normalised(dtype, size, p):
    x = np.array([[3, -4], [1, 0], [0, 0]], dtype) * dtype(size)
    answer = np.array([[3, -4], [1, 0], [0, 0]]) / [[7 if p == 1 else 5], [1], [1]]
    np.testing.assert_allclose(run("LpNormalization", x, p=p)[0], answer, rtol=4 * np.finfo(dtype).eps)


def test_celu_with_a_negative_alpha_grows():
    x = np.float32([-30, -10, -1e-6, 0, 2])
    answer = np.where(x < 0, -np.expm1(-x.astype(float)), x)
    np.testing.assert_allclose(run("Celu", x, alpha=-1.0)[0], answer, rtol=1e-5)


def test_batch_norm_in_training_keeps_positions_apart_unless_spatial():
    x, ones = floats(5, 2, 3), np.ones((2, 3), np.float32)
    answers = [(x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5), x.mean(0), x.var(0)]
    inputs = x, ones, 0 * ones, ones, ones
    check("BatchNormalization", *inputs, answers=answers, opset=7, spatial=0, momentum=0.0)
