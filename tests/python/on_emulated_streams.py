"""Streams, staging, buffers and replay. test_cuda_streams.py runs this file on the emulator."""

import gc
from contextlib import closing

import numpy as np
import pytest
from decoders import CACHES, HEAD, HEADS, VOCABULARY, decoder, plain_tokens
from gpu import streams
from gpu.streams import X, on_gpu, run_on_gpu, unsynchronized
from numpy.testing import assert_array_equal
from on_emulator import NEGATE, number, setting
from support import FIXTURES, assert_right, assert_runs_right, make_session, runs_of

import unbent

COUNTS = "allocations captures event_waits invalidations kernels launches library_calls pageable_copies replays updates waits"


def counts_of(work):
    before = {name: number(name).value for name in COUNTS.split()}
    work()
    return {name: number(name).value - start for name, start in before.items()}


def share_replayed(counts):
    """A launch that is captured counts as not replayed, and only our own kernels count as run."""
    return 1 - (counts["launches"] + counts["library_calls"]) / counts["kernels"]


def run_bound(session, feed, buffers, options=None):
    binding = session.io_binding()
    for name, value in feed.items():
        binding.bind_cpu_input(name, value)
    for name, buffer in buffers.items():
        if isinstance(buffer, str):
            binding.bind_output(name, buffer)
        else:
            binding.bind_ortvalue_output(name, buffer)
    session.run_with_iobinding(binding, options)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize("name", [name for name in streams.CHECKS if "pytorch" not in name])
def test_what_the_proof_asks_of_streams(name):
    streams.check(name)


def test_a_borrowed_tensor_is_ordered_by_its_maker():
    with closing(streams.Caller()) as caller:
        y = unbent.OrtValue.from_dlpack(run_on_gpu(caller.session, caller.x, unsynchronized()))
        y.__dlpack__(stream=caller.other)
        assert_array_equal(caller.read(y.data_ptr(), X, caller.other), -X)


def test_a_shared_output_is_used_again():
    with closing(streams.Caller()) as caller:

        def run():
            run_on_gpu(caller.session, caller.x).__dlpack__(stream=caller.other)

        run()
        assert counts_of(run)["allocations"] == 0


def test_a_run_that_returns_early_does_not_wait():
    session, x = make_session(NEGATE), on_gpu(X)
    run_on_gpu(session, x)
    counts = counts_of(lambda: run_on_gpu(session, x, unsynchronized()))
    assert counts["waits"] == counts["event_waits"] == counts["kernels"] == 0


def test_a_run_that_returns_early_still_reports_its_fault():
    chain = "  ".join(f"t{i + 1} = CumSum(t{i}, zero)" for i in range(40))
    session = make_session(f"""g (float[n] table, int64[m] x) => (float[m] y) <int64 zero = {{0}}> {{
        ["pick"] t0 = Gather(table, x)  {chain}  y = Neg(t40) }}""")
    table = on_gpu(X[:100] * 0)

    def run(index):
        binding = session.io_binding()
        binding.bind_ortvalue_input("table", table)
        binding.bind_ortvalue_input("x", indices[index])
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding, unsynchronized())

    indices = {index: on_gpu(np.full(70, index)) for index in (5, 100)}
    for _ in range(3):
        with pytest.raises(unbent.Error, match="node 'pick': index 100 is out of range"):
            run(100)
        counts = counts_of(lambda: run(5))
        assert counts["waits"] == 0 < counts["kernels"] < 40


@pytest.mark.parametrize("count", [1, 2**14, 2**14 + 1, 2**18 + 3])
def test_copies_pass_through_pinned_memory(count):
    session = make_session(
        "g (float[n, 2] x) => (float[n, 2] y, float[2, n] z) { y = Neg(x)  z = Transpose(x) }"
    )
    x, outputs = np.arange(2 * count, dtype=np.float32).reshape(-1, 2), []
    assert counts_of(lambda: outputs.extend(session.run(None, {"x": x})))["pageable_copies"] == 0
    assert_array_equal(outputs[0], -x)
    assert_array_equal(outputs[1], x.T)
    counts = counts_of(lambda: session.run(None, {"x": x}))
    assert (counts["waits"], counts["allocations"]) == (1, 0)


def test_a_tensor_larger_than_the_staging():
    x = np.arange(9 << 20, dtype=np.int32)
    assert_array_equal(
        make_session("g (int32[n] x) => (int32[n] y) { y = Identity(x) }").run(None, {"x": x})[0], x
    )


def test_values_on_the_gpu():
    value = unbent.OrtValue.ortvalue_from_shape_and_type([2, 3], np.int16, "cuda")
    assert (value.device_name(), value.numpy().tolist()) == ("cuda", [[0] * 3] * 2)
    value.update_inplace(np.arange(6, dtype=np.int16))
    assert value.numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(unbent.Error, match=r"expected int16\[2, 3\] to copy, found float32\[4\]"):
        value.update_inplace(X[:4])
    with pytest.raises(unbent.Error, match="cannot be passed on a GPU"):
        on_gpu(np.array(["a"]))
    with pytest.raises(unbent.Error, match="no GPU was found at cuda:1"):
        unbent.OrtValue.ortvalue_from_numpy(X, "cuda", 1)


def test_outputs_go_to_buffers_of_both_kinds_or_stay():
    session = make_session(
        "g (float[n] x) => (float[n] a, float[n] b, float[n] c) { a = Neg(x) b = Abs(a) c = Add(x, x) }"
    )
    there, here = on_gpu(0 * X), unbent.OrtValue.ortvalue_from_numpy(0 * X)
    for rest in ("cpu", "cuda"):
        assert_array_equal(run_bound(session, {"x": X}, {"a": there, "b": here, "c": rest}), [-X, X, 2 * X])
    assert_array_equal([there.numpy(), here.numpy()], [-X, X])


def test_a_buffer_that_does_not_fit_is_refused_and_unchanged():
    buffer = on_gpu(X[:99])
    with pytest.raises(
        unbent.Error, match=r"output 'y': the buffer is float32\[99\], the value float32\[100\]"
    ):
        run_bound(make_session(NEGATE), {"x": X[:100]}, {"y": buffer})
    with pytest.raises(unbent.Error, match="output 'y': expected a buffer on the host, found one on cuda:0"):
        run_bound(make_session(NEGATE, reference=True), {"x": X[:99]}, {"y": buffer})
    assert_array_equal(buffer.numpy(), X[:99])
    session = make_session(NEGATE)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cuda", 0, np.float32, X.shape, X.ctypes.data)
    with pytest.raises(unbent.Error, match="expected an aligned address on cuda:0"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("count", [8, 3000])
def test_buffers_may_be_the_inputs(count):
    session = make_session("""g (float[n] a, float[n] b) => (float[n] c, float[n] d, float[n] e)
        <int64[1] last = {-1}, int64[1] end = {-1000000}, int64[1] zero = {0}> {
        c = Slice(b, last, end, zero, last)  d = Identity(a)  e = Identity(b) }""")
    a, b = on_gpu(X[:count]), on_gpu(-X[:count])
    found = run_bound(session, {"a": a, "b": b}, {"c": a, "d": b, "e": "cpu"})
    assert_array_equal(found, [-X[:count][::-1], X[:count], -X[:count]])


def test_a_cache_on_the_gpu_grows_in_place():
    session = make_session(
        "g (float[n] past, float[m] new) => (float[k] present) { present = Concat<axis = 0>(past, new) }"
    )
    room = on_gpu(X[:300])

    def grow(past, present, new):
        binding = session.io_binding()
        binding.bind_input("past", "cuda", 0, np.float32, [past], room.data_ptr())
        binding.bind_cpu_input("new", new)
        binding.bind_output("present", "cuda", 0, np.float32, [present], room.data_ptr())
        session.run_with_iobinding(binding)

    # One kernel uploads the new elements, and one appends them.
    assert counts_of(lambda: grow(100, 102, -X[:2]))["kernels"] == 2
    with pytest.raises(unbent.Error, match=r"the buffer is float32\[103\], the value float32\[104\]"):
        grow(102, 103, -X[:2])
    assert_array_equal(room.numpy(), [*X[:100], *-X[:2], *X[102:300]])


@pytest.mark.parametrize("commands", [1, 3])
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_an_invalidated_capture_is_issued_directly_and_tried_again(name, commands):
    session, arrays = make_session(FIXTURES / name / "model.onnx"), runs_of(FIXTURES / name)[-1]

    def runs(count):
        return counts_of(lambda: [assert_runs_right(session, arrays) for _ in range(count)])

    with setting("invalidate_at", commands):
        assert runs(3)["invalidations"] > 0
    runs(3)
    assert share_replayed(runs(1)) > 0.95


def varied_feeds(name, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        ids = random.integers(0, 120, (1, random.integers(1, 41 if name == "generate" else 71)))
        tokens = np.array(random.integers(8, 25))
        yield (
            {"prompt": ids, "count": tokens}
            if name == "generate"
            else {"ids": ids, "mask": np.ones_like(ids)}
        )


@pytest.mark.parametrize(("name", "warm_up"), [("generate", 12), ("minilm", 60)])
def test_varied_lengths_are_replayed(name, warm_up):
    path = FIXTURES / name / "model.onnx"
    session, reference = make_session(path), make_session(path, reference=True)
    feeds = list(varied_feeds(name, warm_up * 3 // 2))

    def check(feeds):
        for feed in feeds:
            for found, answer in zip(session.run(None, feed), reference.run(None, feed), strict=True):
                assert_right(found, answer)

    check(feeds[:warm_up])
    counts = counts_of(lambda: check(feeds[warm_up:]))
    assert share_replayed(counts) > 0.9
    assert counts["allocations"] == 0 < counts["updates"]


@pytest.mark.parametrize("name", ["generate", "viterbi", "swinv2"])
def test_a_steady_run_updates_nothing(name):
    session, arrays = make_session(FIXTURES / name / "model.onnx"), runs_of(FIXTURES / name)[1]
    counts = [counts_of(lambda: assert_runs_right(session, arrays)) for _ in range(5)][-1]
    assert counts["updates"] == counts["captures"] == 0 < counts["replays"]


def test_generate_keeps_its_caches_on_the_gpu():
    session = make_session(decoder("concat"))

    def generate(length):
        prompt = np.random.default_rng(length).integers(0, VOCABULARY, length).tolist()
        steps, tokens = session.generate([prompt], max_new_tokens=12), []
        tokens += [next(steps).item() for _ in range(2)]
        counts = counts_of(lambda: tokens.extend(step.item() for step in steps))
        assert tokens == plain_tokens(prompt, 12)
        return counts

    counts = [generate(length) for length in (23, 20, 22)][-1]
    assert counts["allocations"] == 0
    assert share_replayed(counts) > 0.9

    # Through `run`, each cache is also uploaded, copied into its present and downloaded.
    past, new = np.zeros((1, HEADS, 20, HEAD), np.float32), np.array([[20]])
    given = {"input_ids": new, "position_ids": new, "attention_mask": np.ones((1, 21), np.int64)}
    feed = {value.name: given.get(value.name, past) for value in session.get_inputs()}
    assert counts["kernels"] / 10 < counts_of(lambda: session.run(None, feed))["kernels"] - 2 * len(CACHES)


def test_no_rule_was_broken():
    gc.collect()
    assert number("violations").value == 0
