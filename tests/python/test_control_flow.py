"""If, Loop, Scan, sequences and optionals against ONNX Runtime, and how models are cut into stages."""

import re

import numpy as np
import pytest
from support import engine_of, make_session, onnxruntime_session, parse_model

import unbent

DICE = np.random.default_rng(0)
CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] front = {0}, int64[1] flat = {-1},
    bool yes = {1}, float half = {0.5}>"""


def floats(*shape):
    return DICE.integers(-8, 9, shape).astype(np.float32)


def integer(value):
    return np.array(value, np.int64)


def trips(*counts, shape=(2, 3)):
    return [{"n": integer(count), "x": floats(*shape)} for count in counts]


def shapes(*all_shapes):
    return [{"x": floats(*shape)} for shape in all_shapes]


def flags(shape=(2, 3)):
    return [{"c": np.array(c), "x": floats(*shape)} for c in (True, False, True)]


def signs(*rows):
    return [{"x": np.array(row, np.float32)} for row in rows]


def model_of(signature, nodes, opset=21):
    return parse_model(f"g {signature} {CONSTANTS} {{ {nodes} }}", opset)


# Each is compiled as one graph: a signature, nodes and feeds.
WHOLE = {
    "states_swap": (
        "(int64 n, float[2,3] x) => (float[2,3] y, float[2,3] z)",
        """w = Neg(x)  y, z = Loop(n, yes, x, w) <body = b (int64 i, bool c, float[2,3] p, float[2,3] q)
            => (bool d, float[2,3] r, float[2,3] s) { d = Identity(c)  r = Identity(q)  s = Add(p, half) }>""",
        trips(0, 1, 2, 5, -3),
    ),
    "sizes_start_equal_and_part": (
        "(int64 n, float[k] x) => (float[?] y, float[?] z)",
        """y, z = Loop(n, yes, x, x) <body = b (int64 i, bool c, float[?] p, float[?] q)
            => (bool d, float[?] r, float[?] s) { d = Identity(c)  r = Concat<axis = 0>(p, x)  s = Concat<axis = 0>(q, p) }>""",
        trips(0, 1, 2, 4, shape=(2,)),
    ),
    "state_shrinks_to_nothing": (
        "(int64 n, float[k] x) => (float[?] y)",
        """y = Loop(n, yes, x) <body = b (int64 i, bool c, float[?] p) => (bool d, float[?] r) {
            d = Identity(c)  r = Slice(p, front, flat) }>""",
        trips(1, 3, 5, shape=(3,)),
    ),
    "scalar_state_wraps": (
        "(int64 n, float[2,3] x) => (int64 y, bool[?] negative)",
        """y, negative = Loop(n, yes, one) <body = b (int64 i, bool c, int64 p) => (bool d, int64 r, bool s) {
            d = Identity(c)  r = Add(p, p)  s = Less(r, zero) }>""",
        trips(3, 63, 66),
    ),
    "counter_falls_below_zero": (
        "(int64 n, float[2,3] x) => (int64 y, int64[?] sizes)",
        """y, sizes = Loop(n, yes, two) <body = b (int64 i, bool c, int64 p) => (bool d, int64 r, int64 s) {
            d = Identity(c)  r = Sub(p, one)  s = Abs(r) }>""",
        trips(1, 6),
    ),
    "state_is_handed_back_untouched": (
        "(int64 n, float[2,3] x) => (int64[1] axes, float[?,3] y)",
        """axes, y = Loop(n, yes, front) <body = b (int64 i, bool c, int64[1] p) => (bool d, int64[1] r, float[3] s) {
            d = Identity(c)  r = Identity(p)  s = ReduceSum<keepdims = 0>(x, p) }>""",
        trips(0, 2),
    ),
    "inner_trips_follow_outer_iteration": (
        "(int64 n, float[k] x) => (float[?] y)",
        """y = Loop(n, yes, x) <body = b (int64 i, bool c, float[?] p) => (bool d, float[?] r) { d = Identity(c)
            r = Loop(i, yes, p) <body = a (int64 j, bool e, float[?] q) => (bool f, float[?] s) {
                f = Identity(e)  t = Cast<to = 1>(j)  u = Add(x, t)  s = Concat<axis = 0>(q, u) }> }>""",
        trips(0, 1, 4, shape=(2,)),
    ),
    "sequence_of_growing_elements": (
        "(int64 n, float[k] x) => (float[?] y, float[?] second)",
        """e = SequenceConstruct(x)
        all = Loop(n, yes, e) <body = b (int64 i, bool c, seq(float[?]) p) => (bool d, seq(float[?]) r) {
            d = Identity(c)  last = SequenceAt(p, i)  more = Concat<axis = 0>(last, x)  r = SequenceInsert(p, more) }>
        y = ConcatFromSequence<axis = 0>(all)  second = SequenceAt(all, one)""",
        trips(1, 3, shape=(2,)),
    ),
    "sequence_is_drained": (
        "(int64 n, float[4,3] x) => (seq(float[3]) rest, float[?,3] taken)",
        """rows = SplitToSequence<keepdims = 0>(x)
        rest, taken = Loop(n, yes, rows) <body = b (int64 i, bool c, seq(float[3]) p) => (bool d, seq(float[3]) r, float[3] s) {
            d = Identity(c)  s = SequenceAt(p, zero)  r = SequenceErase(p, zero) }>""",
        trips(1, 4, shape=(4, 3)),
    ),
    "unbind_drops_its_axis": (
        "(float[a,3] x) => (seq(float[3]) rows, float[3] last)",
        """rows = SplitToSequence<keepdims = 0>(x, one)  back = Neg(one)  last = SequenceAt(rows, back)""",
        shapes((2, 3), (1, 3)),
    ),
    "embedding_bags_may_be_empty": (
        "(float[5,3] x, int64[k] picks, int64[4] starts) => (float[3,3] y)",
        """bags = Add(one, two)  y = Loop(bags, yes) <body = b (int64 i, bool c) => (bool d, float[3] m) {
            d = Identity(c)  at = Unsqueeze(i, front)  next = Add(at, one)
            from = Gather(starts, at)  to = Gather(starts, next)
            bag = Slice(picks, from, to)  rows = Gather(x, bag)  m = ReduceMean<keepdims = 0>(rows, front) }>""",
        [{"x": floats(5, 3), "picks": integer([4, 0, 2]), "starts": integer([0, 0, 2, 3])}],
    ),
    "branches_differ_in_size": (
        "(bool c, float[2,3] x) => (float[?,3] y, int64 count)",
        """y, count = If(c) <then_branch = t () => (float[4,3] a, int64 k) { a = Concat<axis = 0>(x, x)  k = Identity(two) },
            else_branch = e () => (float[2,3] b, int64 l) { b = Neg(x)  l = Size(b) }>""",
        flags(),
    ),
    "branches_differ_in_rank_by_input": (
        "(bool c, float[2,3] x) => (float[] y)",
        """z = If(c) <then_branch = t () => (float[] a) { a = Reshape(x, flat) }, else_branch = e () => (float[] b) { b = Neg(x) }>
        y = Softmax(z)""",
        flags(),
    ),
    "scan_along_axes_in_both_directions": (
        "(float[a,b] x) => (float[?] y, float[?,?] z)",
        """start = ReduceMax<keepdims = 0>(x, flat)
        y, z = Scan(start, x, x) <num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [0, 1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[?] p, float[?] u, float[?] v) => (float[?] r, float[?] s) { r = Add(p, u)  s = Mul(r, v) }>""",
        shapes((2, 3), (1, 1), (3, 5)),
    ),
    "sequence_map": (
        "(seq(float[?]) xs, float[1] x) => (seq(float[?]) y)",
        "y = SequenceMap(xs, x) <body = b (float[?] p, float[1] q) => (float[?] r) { r = Mul(p, q) }>",
        [{"xs": [floats(n) for n in sizes], "x": floats(1)} for sizes in ((2, 5, 1), (3,))],
    ),
    "uneven_split": (
        "(float[a,b] x) => (seq(float[?,?]) y)",
        "y = SplitToSequence<axis = 1>(x, two)",
        shapes((2, 5), (1, 4), (3, 1)),
    ),
    "squeeze_of_unknown_sizes": (
        "(float[a,b] x) => (float[] y)",
        "y = Squeeze(x)",
        shapes((2, 3), (1, 3), (1, 1), (2, 3)),
    ),
    "rank_is_undeclared": ("(float[] x) => (float[] y)", "y = Transpose(x)", shapes((2, 3), (), (2, 0, 4))),
    "axes_are_an_input": (
        "(float[2,3] x, int64[k] axes) => (float[] y)",
        "y = ReduceSum<keepdims = 0>(x, axes)",
        [{"x": floats(2, 3), "axes": integer(axes)} for axes in ([0], [1], [0, 1], [0])],
    ),
}

# Each takes more than one stage.
STAGED = {
    "rank_depends_on_data": (
        "(float[k] x) => (float[] y, float[k] z)",
        "w = Neg(x)  found = NonZero(x)  at = Squeeze(found)  y = Gather(w, at)  z = Mul(w, half)",
        signs([0, 1, 2], [0, 3, 0], [0, 0], [4, 5]),
    ),
    "branches_differ_in_rank_by_data": (
        "(float[k] x) => (float[] y)",
        """sum = ReduceSum<keepdims = 0>(x)  c = Less(half, sum)
        z = If(c) <then_branch = t () => (float[] a) { a = Unsqueeze(x, front) }, else_branch = e () => (float[] b) { b = Neg(x) }>
        y = Add(z, sum)""",
        signs([1, 2], [-1, -2, 0], [3]),
    ),
    "cut_inside_a_branch": (
        "(bool c, float[2,3] x) => (float[] y)",
        """y = If(c) <then_branch = t () => (float[] a) { m = Relu(x)  f = NonZero(m)  s = Squeeze(f)  a = Cast<to = 1>(s) },
            else_branch = e () => (float[] b) { b = Neg(x) }>""",
        flags(),
    ),
    "state_gains_axes": (
        "(int64 n, float[2,3] x) => (float[] y, int64[?] ranks)",
        """w = Neg(x)  z, ranks = Loop(n, yes, w) <body = b (int64 i, bool c, float[] p) => (bool d, float[] r, int64 s) {
            d = Identity(c)  u = Unsqueeze(p, front)  r = Add(u, x)  shape = Shape(r)  s = Size(shape) }>
        y = Mul(z, half)""",
        trips(0, 1, 3),
    ),
    "elements_differ_in_rank": (
        "(int64 n, float[2,3] x) => (float[] y)",
        "line = Reshape(x, flat)  both = SequenceConstruct(x, line)  z = SequenceAt(both, n)  y = Neg(z)",
        trips(0, 1, -1, -2),
    ),
}


def assert_same(found, answer):
    if isinstance(answer, list):
        for pair in zip(found, answer, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_allclose(found, answer, rtol=1e-6, atol=1e-7, strict=True)


def run_logged(capfd, model, feeds):
    """The lines that say what was compiled."""
    session = make_session(model, log_severity_level=1)
    for feed in feeds:
        session.run(None, feed)
    return [line for line in capfd.readouterr().err.splitlines() if "compiled variant" in line]


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("name", WHOLE | STAGED)
def test_answers(name, reference):
    signature, nodes, feeds = (WHOLE | STAGED)[name]
    model = model_of(signature, nodes)
    session, oracle = make_session(model, reference=reference), onnxruntime_session(model)
    for feed in feeds * 2:
        assert_same(session.run(None, feed), oracle.run(None, feed))
    assert session.inspect().graph


@pytest.mark.parametrize("name", WHOLE | STAGED)
def test_stages(capfd, name):
    signature, nodes, feeds = (WHOLE | STAGED)[name]
    lines = run_logged(capfd, model_of(signature, nodes), feeds)
    assert all("runs to the end" in line for line in lines) == (name in WHOLE), lines
    assert len(run_logged(capfd, model_of(signature, nodes), feeds * 2)) == len(lines)


def test_a_loop_with_no_condition_input_obeys_its_body_as_in_onnx_runtime():
    model = parse_model("""g (int64 n, float[1] x) => (float[1] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
            d = Less(i, i)  t = Add(s, s) }> }""")
    feed = {"n": integer(3), "x": np.float32([1])}
    assert make_session(model).run(None, feed) == onnxruntime_session(model).run(None, feed) == [2]


def test_new_sizes_compile_nothing_and_an_empty_one_once(capfd):
    model = model_of("(float[a,b] x) => (float[a,b] y)", "y = Relu(x)")
    assert len(run_logged(capfd, model, shapes((1, 1), (2, 2), (7, 3)))) == 1
    assert len(run_logged(capfd, model, shapes((0, 1), (0, 2), (7, 3)))) == 2


def test_new_scales_compile_nothing_and_a_slice_past_its_axis_once(capfd):
    model = parse_model('g (float[n] x, float[1] s) => (y) { y = Resize(x, "", s) }')
    feeds = [{"x": np.ones(4, np.float32), "s": np.float32([scale])} for scale in (2, 3, 0.5)]
    assert len(run_logged(capfd, model, feeds)) == 1
    model = parse_model("g (float[n] x) => (y) <int64[1] a = {0}, int64[1] b = {5}> { y = Slice(x, a, b) }")
    assert len(run_logged(capfd, model, shapes((8,), (6,), (3,), (2,)))) == 2


def test_more_variants_than_the_cache_holds():
    session = make_session(model_of("(float[] x) => (float[] y)", "y = Squeeze(x)"))
    for pattern in [*range(64), 0, 63]:
        x = floats(*(1 + (pattern >> axis & 1) for axis in range(6)))
        assert_same(session.run(None, {"x": x})[0], x.squeeze())


def test_scan_of_opset_8_pads_short_items():
    graph = """g (int64[2] lengths, float[2,1] s, float[2,3,1] x) => (float[2,1] y, float[2,3,1] z) {
        y, z = Scan(lengths, s, x) <num_scan_inputs = 1, directions = [1],
            body = b (float[1] p, float[1] u) => (float[1] r, float[1] t) { r = Add(p, u)  t = Neg(r) }> }"""
    model, feed = (
        parse_model(graph, opset=8),
        {"lengths": integer([3, 2]), "s": floats(2, 1), "x": floats(2, 3, 1)},
    )
    assert_same(make_session(model).run(None, feed), onnxruntime_session(model).run(None, feed))


def test_an_optional_state_gains_a_value():
    nodes = """none = Optional<type = float[2,3]>()
        y = Loop(n, yes, none) <body = b (int64 i, bool c, optional(float[2,3]) p) => (bool d, optional(float[2,3]) r) {
            d = Identity(c)  present = OptionalHasElement(p)
            sum = If(present) <then_branch = t () => (float[2,3] a) { old = OptionalGetElement(p)  a = Add(old, x) },
                               else_branch = e () => (float[2,3] f) { f = Identity(x) }>
            r = Optional(sum) }>"""
    session, x = (
        make_session(model_of("(int64 n, float[2,3] x) => (optional(float[2,3]) y)", nodes)),
        floats(2, 3),
    )
    assert session.run(None, {"n": integer(0), "x": x}) == [None]
    assert_same(session.run(None, {"n": integer(3), "x": x})[0], 3 * x)


@pytest.mark.parametrize("reference", [False, True])
def test_a_fault_matters_only_where_it_runs(reference):
    nodes = """y = Loop(n, yes, x) <body = b (int64 i, bool c, float[2,3] p) => (bool d, float[2,3] r) {
        d = Identity(c)  late = Less(one, i)
        r = If(late) <then_branch = t () => (float[2,3] a) { [product] a = MatMul(p, p) },
                      else_branch = e () => (float[2,3] f) { f = Add(p, p) }> }>"""
    session = make_session(model_of("(int64 n, float[2,3] x) => (float[2,3] y)", nodes), reference=reference)
    x = floats(2, 3)
    with pytest.raises(unbent.Error, match="node 'product'"):
        session.run(None, {"n": integer(3), "x": x})
    assert_same(session.run(None, {"n": integer(2), "x": x})[0], 4 * x)


def test_a_wrong_guess_at_load_is_no_error():
    graph = """g (float[n] a, float[n] b) => (float[?,2] y) <float[1] end = {0}, int64[1] axes = {1}> {
        c = Concat<axis = 0>(a, end)  p = Unsqueeze(b, axes)  q = Unsqueeze(c, axes)  y = Concat<axis = 1>(p, q) }"""
    (y,) = make_session(graph).run(None, {"a": np.float32([1]), "b": np.float32([2, 3])})
    assert y.tolist() == [[2, 1], [3, 0]]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (
            "s = SequenceConstruct(x)  y = SequenceAt(s, n)",
            "position 2 is out of range for a sequence of length 1",
        ),
        (
            """y = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, float[?] r) {
                d = Identity(c)  end = Unsqueeze(i, front)  r = Slice(x, front, end) }>""",
            "shape|size",
        ),
        (
            """z = Range(zero, n, one)
            y = Scan(x, z) <num_scan_inputs = 2, body = b (float p, int64 q) => (float r) { r = Pow(p, q) }>""",
            "lengths 3 and 2",
        ),
    ],
)
def test_faults_at_run_time(nodes, words):
    session = make_session(model_of("(int64 n, float[k] x) => (float[] y)", nodes))
    with pytest.raises(unbent.Error, match=words):
        session.run(None, {"n": integer(2), "x": floats(3)})


def test_deep_nesting_of_growing_states_loads():
    depth = 24
    nodes = f"r{depth} = Concat<axis = 0>(p{depth}, x)"
    for level in reversed(range(depth)):
        nodes = f"""r{level} = Loop(n, yes, p{level}) <body = b (int64 i{level}, bool c{level}, float[?] p{level + 1})
            => (bool c{level}, float[?] r{level + 1}) {{ {nodes} }}>"""
    session = make_session(model_of("(int64 n, float[k] p0, float[1] x) => (float[?] r0)", nodes))
    (y,) = session.run(None, {"n": integer(1), "p0": np.float32([1, 2]), "x": np.float32([3])})
    assert y.tolist() == [1, 2, 3]


def test_work_that_left_a_loop_is_done_only_if_the_loop_runs():
    model = """g (int64 n, bool go, float[1,1] x, float[4,4] a) => (float[1,1] y, float[4,4] shared) {
        shared = Abs(a)
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[1,1] s) => (bool d, float[1,1] t) {
            d = Identity(c)  square = MatMul(shared, a)  mean = ReduceMean(square)  t = Add(s, mean) }> }"""
    session, oracle = make_session(model), onnxruntime_session(parse_model(model))
    for count, go in ((0, True), (3, True), (3, False), (-1, True), (1, True)):
        feed = {"n": integer(count), "go": np.array(go), "x": floats(1, 1), "a": floats(4, 4)}
        np.testing.assert_equal(session.run(None, feed), oracle.run(None, feed))
    graph = session.inspect().graph
    assert graph.index("abs") < graph.index("If{") < graph.index("MatMul") < graph.index("Loop{")


def test_a_check_in_a_branch_does_not_stand_for_the_same_one_after_it():
    model = """g (bool c, float[n] x, float[m] w) => (float y) {
        at = Size(w)
        first = If(c) <then_branch = t () => (float a) { a = Gather(x, at) },
                       else_branch = e () => (float b) { b = ReduceSum<keepdims = 0>(x) }>
        twice = Mul(x, first)  y = Gather(twice, at) }"""
    session = make_session(model)
    feed = {"c": np.array(False), "x": np.float32([1, 2, 3])}
    assert session.run(None, feed | {"w": floats(2)}) == [18]
    with pytest.raises(unbent.Error, match="index 3"):
        session.run(None, feed | {"w": floats(3)})


def test_views_in_a_loop_follow_a_state_whose_layout_changes():
    model = """g (int64 n, float[?,?] x) => (float[?,?] y, float[?] seen) <int64[1] flat = {-1}> {
        none = Constant<value = float[0] {}>()
        y, seen = Loop(n, , x, none) <body = b (int64 i, bool c, float[?,?] s, float[?] so_far)
            => (bool d, float[?,?] t, float[?] more) {
            d = Identity(c)  t = Transpose(s)  two = Constant<value = int64 {2}>()  at = Mod(i, two)
            row = Gather(s, at)  all = Reshape(s, flat)  more = Concat<axis = 0>(so_far, row, all) }> }"""
    session, oracle = make_session(model), onnxruntime_session(parse_model(model))
    for feed in trips(5, 1, shape=(3, 3)) + trips(4, shape=(2, 3)):
        np.testing.assert_equal(session.run(None, feed), oracle.run(None, feed))


def test_skipped_work_takes_no_zeros_from_after_the_loop():
    model = """g (int64 n, float[1,1] x, float[rows,4] a) => (float[1,1] y, float[rows,4] blank) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[1,1] s) => (bool d, float[1,1] t) {
            d = Identity(c)  soft = Softmax(a)  shifted = Max(soft, s)  top = ReduceMax(shifted)  t = Add(s, top) }>
        shape = Shape(a)
        blank = ConstantOfShape(shape) }"""
    session, oracle = make_session(model), onnxruntime_session(parse_model(model))
    for count in (0, 3):
        feed = {"n": integer(count), "x": np.float32([[2]]), "a": floats(3, 4)}
        np.testing.assert_equal(session.run(None, feed), oracle.run(None, feed))
    assert "If{" in session.inspect().graph


CHECKED = """g (float[n] x, int64 trips) => (float[n] y) <int64[2] start = {0, 129116957666932},
    int64 nought = {0}, int64 far = {99}, int64 limit = {2}, int64[1] axis = {0}, int64[1] one = {1}> {
    token = Loop(trips, "", nought) <body = b (int64 i, bool go, int64 before) => (bool again, int64 after) {
        again = Identity(go)  fails = Greater(i, limit)
        after = If(fails) <else_branch = e () => (int64 same) { same = Identity(before) },
            then_branch = t () => (int64 checked) {
                trip = Unsqueeze(i, axis)  shape = Shape(x)  numbers = Concat<axis = 0>(start, trip, one, shape)
                at = Where(fails, far, nought)
                ["unbent.check 0: trip {} on [{...}], {}"] checked = Gather(numbers, at) }> }>
    lift = Cast<to = 1>(token)  y = Add(x, lift) }"""


@pytest.mark.parametrize("reference", [False, True])
def test_a_stated_check_keeps_its_branch_and_its_loop_alive(reference):
    session, x = make_session(CHECKED, reference=reference), np.float32([1, 2])
    assert session.run(None, {"x": x, "trips": np.array(3)})[0].tolist() == [1, 2]
    with pytest.raises(unbent.Error, match=r"trip 3 on \[2\], \?$"):
        session.run(None, {"x": x, "trips": np.array(9)})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (
            "unbent.check 0: {{} {{{}} {{...} 100%s \\n\n été 数 [{...}]",
            "{} {3} {...} 100%s \\n\n été 数 [2]",
        ),
        ("first/unbent.check 0: trip {}", "trip 3"),
        ("renamed {}", "the input fails the model's own check at node 'renamed {}'"),
    ],
)
@pytest.mark.parametrize("way", ["reference", "compiled", "engine"])
def test_a_stated_check_keeps_its_text_and_outlives_its_name(name, message, way):
    # Nothing but the check itself needs the token.
    passing = "y = If(truth) <then_branch = p () => (u) { u = Identity(x) }, else_branch = q () => (v) { v = Identity(x) }>"
    model = parse_model(
        CHECKED.replace(
            "lift = Cast<to = 1>(token)  y = Add(x, lift)", f"truth = Cast<to = 9>(token)  {passing}"
        )
    )
    model.graph.node[0].attribute[0].g.node[-1].attribute[1].g.node[-1].name = name
    source = engine_of(model.SerializeToString()) if way == "engine" else model.SerializeToString()
    session = unbent.InferenceSession(source, unbent.SessionOptions(reference=way == "reference"))
    with pytest.raises(unbent.Error, match=re.escape(message) + "$"):
        session.run(None, {"x": np.float32([1, 2]), "trips": np.array(9)})


def test_a_gather_that_has_only_the_name_of_a_check_is_a_gather():
    session = make_session('g (float[n] x, int64 at) => (y) { ["unbent.check 0: no"] y = Gather(x, at) }')
    assert session.run(None, {"x": np.float32([4, 5]), "at": np.array(1)})[0] == 5
