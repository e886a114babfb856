"""Timeouts, Ctrl-C, the memory limit and forks; see docs/limits.md."""

import contextlib
import math
import signal
import threading
import time

import numpy as np
import onnx
import pytest
from support import FIXTURES, command, feed_of, make_session, parse_model, python, runs_of

import unbent


def model_of(body, feed, **weights):
    """Inputs of open sizes, and the one output y."""
    inputs = ", ".join(
        f"{onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()}"
        f"[{', '.join('?' * x.ndim)}] {name}"
        for name, x in feed.items()
    )
    model = parse_model(f"g ({inputs}) => (y) {{ {body} }}".replace("[]", ""), opset=23)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def noise(*shape, dtype=np.float32):
    """Quick to make at any size."""
    return np.resize(np.random.default_rng(0).uniform(-1, 1, 10_007).astype(dtype), shape)


def apart(count):
    """Boxes of which none suppresses another."""
    return (np.arange(count, dtype=np.float32)[None, :, None] + np.float32([0, 0, 0.5, 0.5])).copy()


# Each gives a body, a feed and weights, for a length at which its one kernel takes many seconds.
LONG = {
    "attention": (100_000, lambda n: ("y = Attention(q, q, q)", {"q": noise(1, 1, n, 64)}, {})),
    "product": (12_000, lambda n: ("t = Transpose(x)  y = MatMul(x, t)", {"x": noise(n, 3000)}, {})),
    "product of doubles": (5000, lambda n: ("y = MatMul(x, x)", {"x": noise(n, n, dtype=float)}, {})),
    "convolution": (
        300,
        lambda n: (
            "y = Conv<pads=[20,20,20,20]>(x, w)",
            {"x": noise(1, 64, n, n)},
            {"w": noise(32, 64, 41, 41)},
        ),
    ),
    "depthwise": (
        200_000,
        lambda n: (
            "y = Conv<group=16, pads=[0,50000]>(x, w)",
            {"x": noise(1, 16, n)},
            {"w": noise(16, 1, 50_000)},
        ),
    ),
    "pool": (
        3000,
        lambda n: (
            "y = AveragePool<kernel_shape=[299,299], pads=[149,149,149,149]>(x)",
            {"x": noise(1, 2, n, n)},
            {},
        ),
    ),
    "recurrence": (
        20_000,
        lambda n: (
            "y = RNN<hidden_size=1500>(x, w, r)",
            {"x": noise(n, 1, 1)},
            {"w": noise(1, 1500, 1), "r": noise(1, 1500, 1500) / 50},
        ),
    ),
    "sort": (30_000_000, lambda n: ("k = Shape(x)  y, i = TopK(x, k)", {"x": noise(n)}, {})),
    "suppression": (
        300_000,
        lambda n: (
            "y = NonMaxSuppression(x, s, most)",
            {"x": apart(n), "s": noise(1, 1, n)},
            {"most": np.int64([2**40])},
        ),
    ),
    "determinant": (3000, lambda n: ("y = Det(x)", {"x": noise(n, n)}, {})),
}


@contextlib.contextmanager
def stops_soon(error):
    """The bound is loose, and on this thread's own time, so that a busy machine cannot break it."""
    start = time.thread_time()
    with pytest.raises(error):
        yield
    assert time.thread_time() - start < 1


@contextlib.contextmanager
def ctrl_c_after(seconds):
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", LONG)
def test_one_long_kernel_is_stopped_and_the_session_stays_sound(name, threads):
    length, make = LONG[name]
    body, feed, weights = make(length)
    small = make(20)[1]
    session = make_session(model_of(body, feed, **weights), intra_op_num_threads=threads)
    before = session.run(None, small)[0]
    with stops_soon(unbent.Cancelled):
        session.run(None, feed, unbent.RunOptions(timeout=0.1))
    np.testing.assert_array_equal(session.run(None, small)[0], before)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", ["attention", "recurrence", "product of doubles"])
def test_terminate_and_ctrl_c_reach_into_a_kernel(name, threads):
    length, make = LONG[name]
    body, feed, weights = make(length)
    session = make_session(model_of(body, feed, **weights), intra_op_num_threads=threads)
    with stops_soon(KeyboardInterrupt), ctrl_c_after(0.1):
        session.run(None, feed)
    options = unbent.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with stops_soon(unbent.Cancelled):
        session.run(None, feed, options)


def test_a_run_that_ends_past_its_timeout_is_cancelled():
    session = make_session("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    with pytest.raises(unbent.Cancelled, match="timeout"):
        session.run(None, {"x": noise(1)}, unbent.RunOptions(timeout=1e-9))


def slow_to_fold():
    """The determinant of a constant, in a branch, whose errors the importer would keep for the run."""
    branch = "{} = {}() => (float[?, ?] {}) {{ {} }}".format
    body = f"""y = If<{branch("then_branch", "a", "p", "d = Det(w)  p = Mul(d, x)")},
                      {branch("else_branch", "b", "q", "q = Neg(x)")}>(go)"""
    return model_of(body, {"go": np.bool_(True), "x": noise(1, 1)}, w=noise(3000, 3000))


def test_ctrl_c_stops_a_load(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(slow_to_fold(), path)
    with stops_soon(KeyboardInterrupt), ctrl_c_after(0.1):
        unbent.InferenceSession(path)
    with stops_soon(KeyboardInterrupt), ctrl_c_after(0.1):
        unbent.build_engine(path, tmp_path / "model.unbent")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}])
def test_a_first_run_may_be_stopped_anywhere(name, options):
    """With no ranks declared, the first run also compiles, folds and packs."""
    model = onnx.load(FIXTURES / name / "model.onnx")
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    fresh, stopped = (make_session(model, intra_op_num_threads=3, **options) for _ in range(2))
    feed = feed_of(fresh, runs_of(FIXTURES / name)[0])
    timeout, found = 1e-5, None
    while found is None:
        with contextlib.suppress(unbent.Cancelled):
            found = stopped.run(None, feed, unbent.RunOptions(timeout=timeout))
        timeout *= 1.3
    assert timeout > 2e-5
    for output, answer in zip(found, fresh.run(None, feed), strict=True):
        np.testing.assert_array_equal(output, answer)


def text(length, count=1):
    return np.array(["a" * length] * count, dtype=object)


MEBI = 2**20
# Each takes far over 16 MiB for a length of MEBI, while its tensors of numbers or pointers take less.
HUNGRY = {
    "doubled string": lambda n: (
        """y = Loop(trips, "", x) <body = b (int64 i, bool c, string[1] s) => (bool d, string[1] t) {
            d = Identity(c)  t = StringConcat(s, s) }>""",
        {"x": text(n)},
        {"trips": np.int64(6)},
    ),
    "doubled constant": lambda n: (
        "a = StringConcat(w, w)  b = StringConcat(a, a)  c = StringConcat(b, b)  d = StringConcat(c, c)"
        "  e = StringConcat(d, d)  y = Equal(e, x)",
        {"x": text(1)},
        {"w": text(n)},
    ),
    "repeated string": lambda n: ("y = Expand(x, size)", {"x": text(n)}, {"size": np.int64([64])}),
    "strings that live together": lambda n: (
        "".join(f"t{i} = StringConcat(x, w{i})  " for i in range(24))
        + f"y = Concat<axis=0>({', '.join(f't{i}' for i in range(24))})",
        {"x": text(n)},
        {f"w{i}": text(i) for i in range(24)},
    ),
    "split string": lambda n: ('p, y = StringSplit<delimiter="a">(x)', {"x": text(n)}, {}),
    "packed operand": lambda n: ("y = MatMul(a, b)", {"a": noise(200, 4096), "b": noise(4096, n // 512)}, {}),
    "widened operand": lambda n: ("y = Det(x)", {"x": noise(2 * math.isqrt(n), 2 * math.isqrt(n))}, {}),
    "table of keys": lambda n: ("y = Unique(x)", {"x": np.arange(n, dtype=np.int32)}, {}),
    "shared elements": lambda n: (
        f"t = Neg(x)  y = SequenceConstruct({', '.join(['t'] * 32)})",
        {"x": noise(n // 4)},
        {},
    ),
}


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("name", HUNGRY)
def test_the_memory_limit_counts_strings_and_temporaries(name, reference):
    def run(length, **options):
        body, feed, weights = HUNGRY[name](length)
        return make_session(model_of(body, feed, **weights), reference=reference, **options).run(None, feed)

    with pytest.raises(unbent.Error, match=f"memory limit is {16 * MEBI}"):
        run(MEBI, memory_limit=16 * MEBI)
    np.testing.assert_equal(run(1024, memory_limit=16 * MEBI), run(1024))


@pytest.mark.parametrize("name", ["packed operand", "widened operand", "repeated string"])
def test_memory_is_refunded_after_a_run_and_after_a_refusal(name):
    body, large, weights = HUNGRY[name](MEBI)
    small = HUNGRY[name](MEBI // 64)[1]
    session = make_session(model_of(body, large, **weights), memory_limit=16 * MEBI)
    kept = []
    for _ in range(20):
        with pytest.raises(unbent.Error, match="memory limit"):
            session.run(None, large)
        kept.append(session.run(None, small))
    np.testing.assert_equal(kept[0], kept[-1])


def test_forked_workers_draw_their_own_noise_unless_it_is_seeded():
    python("""
        import os, numpy as np, support
        session = support.make_session('''g () => (float[4] free, float[4] seeded) {
            free = RandomNormal<shape=[4]>()  seeded = RandomNormal<shape=[4], seed=3.0>() }''')
        session.run(None, {})
        reader, writer = os.pipe()
        for _ in range(3):
            if (child := os.fork()) == 0:
                os.write(writer, np.stack(session.run(None, {})).tobytes())
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        draws = [*np.frombuffer(os.read(reader, 96), np.float32).reshape(3, 2, 4), session.run(None, {})]
        assert len({free.tobytes() for free, _ in draws}) == 4
        assert len({seeded.tobytes() for _, seeded in draws}) == 1
    """)


# Each defines work(i), which spends most of its time under some lock.
BUSY = {
    "noise": """
        session = support.make_session("g () => (float[200000] y) { y = RandomNormal<shape=[200000], seed=1.0>() }")
        work = lambda i: session.run(None, {})""",
    "tuning": """
        session = support.make_session(
            model_of("y = MatMul(x, w)", {"x": noise(1, 1)}, w=noise(256, 256)), tune=True, log_severity_level=4)
        work = lambda i: session.run(None, {"x": noise(8 + i % 500, 256)})""",
    "variants": """
        session = support.make_session(
            model_of("t = ReduceSum<keepdims=0>(x, axes)  y = MatMul(t, w)",
                     {"x": noise(1, 1, 1), "axes": np.int64([0])}, w=noise(64, 512)))
        work = lambda i: session.run(None, {"x": noise(2, 2, 64), "axes": np.int64([0] if i % 2 else [0, 1])})""",
    "streams": """
        session = support.make_session(model_of("y = Conv(x, w)", {"x": noise(1, 1, 1)}, w=noise(8, 8, 3)))
        work = lambda i: session.stream({"x": 2}).push({"x": noise(1 + i % 40, 8, 5)})""",
    "pattern": """
        feed = {"x": np.array(["".join(np.random.default_rng(0).choice(["a", "b"], 50_000))], dtype=object)}
        session = support.make_session(model_of('y = RegexFullMatch<pattern="[ab]*a[ab]{12}">(x)', feed))
        work = lambda i: session.run(None, feed)""",
}


@pytest.mark.parametrize("name", BUSY)
def test_a_fork_during_a_run_leaves_the_child_able_to_run(name):
    python(f"""
        import itertools, os, signal, threading, time, numpy as np, support
        from test_limits import model_of, noise
        {BUSY[name]}
        done = threading.Event()
        thread = threading.Thread(target=lambda: any(work(i) and done.is_set() for i in itertools.count()))
        thread.start()
        try:
            for i in range(10):
                time.sleep(0.002)
                if (child := os.fork()) == 0:
                    signal.alarm(20)
                    work(499 - i)
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
            thread.join()
    """)


@pytest.mark.parametrize(
    "contents", [(FIXTURES / "doubling/model.onnx").read_bytes(), bytes(64), b"notes\n"], ids=len
)
def test_tuning_never_replaces_a_file_of_another_kind(tmp_path, capfd, contents):
    model, precious = FIXTURES / "doubling/model.onnx", tmp_path / "precious"
    precious.write_bytes(contents)
    with pytest.raises(unbent.Error, match="precious.*a file of another kind"):
        make_session(model, tune=True, timing_cache=precious)
    refusal = command("bench", model, "--tune", env={"UNBENT_TIMING_CACHE": str(precious)}, status=2)
    assert "a file of another kind" in refusal.stderr
    make_session(model, timing_cache=precious)
    assert "not a timing cache" in capfd.readouterr().err
    assert precious.read_bytes() == contents


def test_a_file_that_takes_the_place_of_the_cache_is_kept(tmp_path):
    cache, feed = tmp_path / "timings", {"x": noise(64, 64)}
    session = make_session(model_of("y = MatMul(x, w)", feed, w=noise(64, 64)), tune=True, timing_cache=cache)
    cache.write_text("notes")
    with pytest.raises(unbent.Error, match="a file of another kind"):
        session.run(None, feed)
    assert cache.read_text() == "notes"


@pytest.mark.parametrize("damage", [lambda text: text[:7], lambda text: "x" + text[1:]])
def test_a_cache_with_a_damaged_title_is_still_replaced(tmp_path, damage):
    model, cache = FIXTURES / "doubling/model.onnx", tmp_path / "timings"
    make_session(model, tune=True, timing_cache=cache)
    whole = cache.read_text()
    cache.write_text(damage(whole))
    make_session(model, tune=True, timing_cache=cache)
    assert cache.read_text() == whole
