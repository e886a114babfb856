"""Runs that ask for some outputs or bring buffers for them, and what a session holds in memory."""

import itertools

import numpy as np
import pytest
from cases import CASES
from random_graphs import random_feeds, random_model
from support import FIXTURES, assert_right, feed_of, make_session, python, runs_of
from weighted_graphs import model_of, normal

import unbent

X = normal(4)
GUARD = 0xA5
# For scripts that measure memory. The peak of a new process starts at that of its parent, unless it is reset.
MEASURING = """
    import re, numpy as np, unbent
    from support import make_session
    from weighted_graphs import model_of, normal

    def megabytes(field):
        return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024

    def peak_growth(work):
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")
        before = megabytes("VmRSS")
        work()
        return megabytes("VmHWM") - before
"""


def compilations(capfd):
    return capfd.readouterr().err.count("compiled variant")


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Neg(x)  z = Gather(x, i)",
        # A stage ends at a rank that data decide.
        "a = Sub(i, i)  b = Unique(a)  u = Unsqueeze(x, b)  v = Squeeze(u)  y = Neg(v)  z = Gather(v, i)",
        """c = Equal(i, i)  y, z = If(c) <
            then_branch = t () => (float[?] a, float[?] b) { a = Neg(x)  b = Gather(x, i) },
            else_branch = e () => (float[?] d, float[?] f) { d = Abs(x)  f = Abs(x) }>""",
    ],
    ids=["plain", "stages", "branch"],
)
def test_what_only_other_outputs_need_does_not_run(nodes, reference):
    session = make_session(
        f"g (float[4] x, int64[1] i) => (float[?] y, float[?] z) {{ {nodes} }}", reference=reference
    )
    feed = {"x": X, "i": np.array([9])}
    first, second = session.run(["y", "y"], feed)
    assert first.tolist() == second.tolist() == (-X).tolist()
    assert not np.shares_memory(first, second)
    with pytest.raises(unbent.Error, match="9"):
        session.run(None, feed)
    assert session.run(["z"], feed | {"i": np.array([2])})[0].tolist() == [X[2]]
    # As in ONNX Runtime.
    with pytest.raises(unbent.Error, match="missing input 'i'"):
        session.run(["y"], {"x": X})


def test_a_subset_compiles_once_and_never_displaces_the_whole(capfd):
    names = [f"y{i}" for i in range(6)]
    outputs = ", ".join(f"float[4] {name}" for name in names)
    nodes = " ".join(f"y{i} = Add({names[i - 1] if i else 'x'}, x)" for i in range(6))
    session = make_session(f"g (float[4] x) => ({outputs}) {{ {nodes} }}", log_severity_level=1)
    feed = {"x": np.ones(4, np.float32)}
    capfd.readouterr()
    session.run(names[::-1], feed)
    assert compilations(capfd) == 0
    session.run(["y1", "y3"], feed)
    session.run(["y3", "y1", "y3"], feed)
    assert compilations(capfd) == 1
    for subset in itertools.permutations(range(6), 3):
        found = session.run([names[i] for i in subset], feed)
        assert [y[0] for y in found] == [i + 2 for i in subset]
    capfd.readouterr()
    session.run(None, feed)
    assert compilations(capfd) == 0
    session.run(["y1", "y3"], feed)
    assert compilations(capfd) == 1


def test_subsets_share_the_packed_weights():
    python(
        MEASURING
        + """
    outputs = ", ".join(f"float[1, 2048] y{i}" for i in range(40))
    nodes = "h = MatMul(x, w)  y0 = Add(h, h) " + " ".join(f"y{i + 1} = Add(y{i}, h)" for i in range(39))
    session = make_session(model_of(f"g (float[1, 4096] x) => ({outputs}) {{ {nodes} }}", w=normal(4096, 2048)))
    feed = {"x": normal(1, 4096)}
    growth = peak_growth(lambda: [session.run([f"y{i}"], feed) for i in range(40)])
    assert growth < 16, growth
    """
    )


def bind(session, feed, buffers):
    binding = session.io_binding()
    for name, value in feed.items():
        binding.bind_cpu_input(name, value)
    for name, buffer in buffers.items():
        binding.bind_output(name, "cpu", 0, buffer.dtype, buffer.shape, buffer.ctypes.data)
    return binding


def run_between_guards(session, feed, like, offset):
    """Binds each output to a buffer that is `offset` elements past a cache line, or one byte if that is None."""
    rooms, buffers = [], {}
    for output, array in zip(session.get_outputs(), like, strict=True):
        room = np.full(array.nbytes + 1024, GUARD, np.uint8)
        start = 256 + -room.ctypes.data % 64 + (1 if offset is None else offset * array.itemsize)
        buffers[output.name] = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        rooms += [room[:start], room[start + array.nbytes :]]
    session.run_with_iobinding(bind(session, feed, buffers))
    assert all((room == GUARD).all() for room in rooms)
    return list(buffers.values())


@pytest.mark.parametrize("name", CASES)
def test_exports_fill_their_buffers_and_no_more(name):
    session = make_session(FIXTURES / name / "model.onnx")
    for arrays in runs_of(FIXTURES / name):
        feed = feed_of(session, arrays)
        answers = session.run(None, feed)
        for offset in (0, 1, None):
            for found, answer in zip(
                run_between_guards(session, feed, answers, offset), answers, strict=True
            ):
                np.testing.assert_array_equal(found, answer)


@pytest.mark.parametrize("seed", range(60))
def test_random_models_in_buffers_and_by_subsets(seed):
    model = random_model(seed)
    session = make_session(model)
    for feed in random_feeds(model, seed):
        answers = session.run(None, feed)
        for found, answer in zip(run_between_guards(session, feed, answers, 1), answers, strict=True):
            np.testing.assert_array_equal(found, answer)
        for output, answer in zip(session.get_outputs(), answers, strict=True):
            np.testing.assert_array_equal(session.run([output.name], feed)[0], answer, strict=True)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Neg(x)  z = Identity(y)",
        "y = Neg(x)  z = Transpose(y)",
        "z = Neg(x)  y = Transpose(z)",
        "z = Neg(x)  y = ScatterND(z, corner, seven)",
        "a = Neg(x)  z = Transpose(a)  y = ScatterND(a, corner, seven)",
        "a = Neg(x)  y = ScatterND(a, corner, seven)  z = Abs(y)",
        "y = Identity(x)  z = Transpose(x)",
        """a = Neg(x)  z = Transpose(a)  y = If(c) <then_branch = t () => (float[?, ?] b) { b = Identity(a) },
            else_branch = e () => (float[?, ?] d) { d = Abs(x) }>""",
    ],
)
@pytest.mark.parametrize("onto_input", [None, "y", "z"])
def test_outputs_that_see_each_other_or_the_input(nodes, onto_input):
    graph = f"g (float[80, 80] x, bool c) => (float[80, 80] y, float[80, 80] z) {{ {nodes} }}"
    model = model_of(graph, corner=np.array([[0, 1]]), seven=np.float32([7]))
    session = make_session(model)
    for condition in (True, False):
        feed = {"x": normal(80, 80), "c": np.array(condition)}
        answers = make_session(model, reference=True).run(None, feed)
        buffers = {name: feed["x"] if name == onto_input else np.empty_like(feed["x"]) for name in "yz"}
        session.run_with_iobinding(bind(session, feed, buffers))
        np.testing.assert_array_equal(list(buffers.values()), answers)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Neg(x)",
        "a = Flatten<axis = 0>(x)  b = Softmax(a)  s = Shape(x)  y = Reshape(b, s)",
        "a = Neg(x)  y = ScatterND(a, corner, seven)",
        "y = Transpose(x)",
        "y = If(c) <then_branch = t () => (float[?, ?] b) { b = Neg(x) },"
        " else_branch = e () => (float[?, ?] d) { d = Abs(x) }>",
    ],
)
def test_a_bound_output_takes_no_memory_of_its_own(nodes):
    python(
        MEASURING
        + f"""
    graph = "g (float[4096, 4096] x, bool c) => (float[4096, 4096] y) {{ {nodes} }}"
    session = make_session(model_of(graph, corner=np.array([[0, 1]]), seven=np.float32([7])))
    x, y = np.ones((2, 4096, 4096), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_cpu_input("c", np.array(True))
    binding.bind_ortvalue_output("y", unbent.OrtValue.ortvalue_from_numpy(y))
    growth = peak_growth(lambda: session.run_with_iobinding(binding))
    assert growth < 16, growth
    assert np.array_equal(y, session.run(None, {{"x": x, "c": np.array(True)}})[0])
    """
    )


@pytest.mark.parametrize("buffer", [np.zeros(3, np.float32), np.zeros(5, np.float32), np.zeros(4, np.int32)])
def test_a_buffer_unlike_its_output_is_refused(buffer):
    session = make_session("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    message = rf"output 'y': the buffer is {buffer.dtype}\[{buffer.size}\], the value float32\[4\]"
    with pytest.raises(unbent.Error, match=message):
        session.run_with_iobinding(bind(session, {"x": X}, {"y": buffer}))
    assert not buffer.any()


def test_a_model_from_bytes_is_not_copied_and_outlives_its_name():
    python(
        MEASURING
        + """
    graph = "g (float[1, n, 4096] x) => (float[1, n, 4096] y) { y = MatMul(x, w) }"
    w, x = normal(4096, 4096), normal(1, 2, 4096)
    sources, sessions = [model_of(graph, w=w).SerializeToString()], []
    growth = peak_growth(lambda: sessions.append(unbent.InferenceSession(sources.pop())))
    assert growth < 96, growth  # the packed weights take 64
    # The first push reads the weights again, when only the stream is left.
    stream = sessions.pop().stream({"x": 1})
    assert np.allclose(stream.push({"x": x})[0], x @ w, atol=1e-2)
    """
    )


def integers(*shape):
    return np.random.default_rng(0).integers(-127, 128, shape, np.int8)


COMPUTED_WEIGHTS = {
    "low-rank update": (
        "u = MatMul(a, b)  s = Add(u, base)  w = Transpose(s)  y = MatMul(x, w)",
        (3, 200),
        {"a": normal(160, 4), "b": normal(4, 200), "base": normal(160, 200)},
        "Linear",
    ),
    "tiled": (
        "w = Tile(a, times)  y = MatMul(x, w)",
        (3, 200),
        {"a": normal(200, 40), "times": np.array([1, 4])},
        "Linear",
    ),
    "dequantised convolution": (
        "w = DequantizeLinear<axis = 0>(q, scale)  y = Conv(x, w)",
        (1, 48, 9, 9),
        {"q": integers(48, 48, 3, 3), "scale": normal(48) / 100},
        "FusedConv",
    ),
}


@pytest.mark.parametrize("name", COMPUTED_WEIGHTS)
def test_computed_weights_are_packed(name):
    nodes, shape, weights, product = COMPUTED_WEIGHTS[name]
    model = model_of(f"g (float{list(shape)} x) => (float[?] y) {{ {nodes} }}", **weights)
    session, feed = make_session(model), {"x": normal(*shape)}
    counts = session.inspect().operator_counts
    assert set(counts) - {"Transpose"} == {product}
    assert_right(session.run(None, feed)[0], make_session(model, reference=True).run(None, feed)[0])


def test_computed_weights_of_a_recurrence_are_packed():
    graph = """g (float[5, 2, 8] x) => (float[?] y) {
        r = DequantizeLinear(q, scale)  y = LSTM<hidden_size = 80>(x, w, r) }"""
    model = model_of(graph, w=normal(1, 320, 8), q=integers(1, 320, 80), scale=0.001)
    session, feed = make_session(model), {"x": normal(5, 2, 8)}
    assert "Dequantise" not in session.inspect().operator_counts
    assert_right(session.run(None, feed)[0], make_session(model, reference=True).run(None, feed)[0])


def test_weights_that_cannot_be_computed_fail_only_a_run():
    graph = "g (float[3, 200] x) => (float[3, 200] y) { w = Gather(a, rows)  y = MatMul(x, w) }"
    session = make_session(model_of(graph, a=normal(2, 200), rows=np.full(200, 5)))
    with pytest.raises(unbent.Error, match="Gather"):
        session.run(None, {"x": normal(3, 200)})


def test_a_large_constant_of_a_size_that_its_data_decide():
    graph = """g (float[n] x) => (float[?] y, float[?] z) {
        t = Tile(a, times)  i = NonZero(t)  f = Cast<to = 1>(i)  s = ReduceSum<keepdims = 0>(x)
        y = Mul(f, s)  z = Add(f, s) }"""
    session = make_session(model_of(graph, a=np.float32([0, 1, 1]), times=np.array([9000])))
    indices = np.nonzero(np.tile([0, 1, 1], 9000))
    for names in (None, ["z"], None):
        np.testing.assert_array_equal(session.run(names, {"x": np.float32([2])})[-1], np.add(indices, 2))
