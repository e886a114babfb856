"""Life inside a server: threads, fork, level memory, the same bits, and the floating-point mode."""

import ctypes
import ctypes.util
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cases import CASES
from support import FIXTURES, assert_runs_right, feed_of, make_session, python, runs_of

MIB = 2**20


@pytest.mark.parametrize(
    "name", ["minilm", "parseq_stock", "parseq_loop", "generate", "viterbi", "swinv2", "masked_scatter"]
)
def test_eight_threads_share_a_session(name):
    session, runs = (
        make_session(FIXTURES / name / "model.onnx", intra_op_num_threads=2),
        runs_of(FIXTURES / name),
    )

    def serve(first):
        for turn in range(first, first + 6):
            assert_runs_right(session, runs[turn % len(runs)])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))


def test_a_session_works_on_both_sides_of_a_fork():
    python("""
        import os, signal, support
        folder = support.FIXTURES / "minilm"
        session, runs = support.make_session(folder / "model.onnx", intra_op_num_threads=2), support.runs_of(folder)
        support.assert_runs_right(session, runs[0])
        child = os.fork()
        signal.alarm(support.PATIENCE - 10)
        for arrays in runs:
            support.assert_runs_right(session, arrays)
        del session
        assert child == 0 or os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", CASES)
def test_the_same_input_gives_the_same_bits(name, precision):
    """Whatever ran before, and in any session."""
    runs = runs_of(FIXTURES / name)
    seen = [set() for _ in runs]
    for order in (range(len(runs)), range(len(runs))[::-1]):
        session = make_session(FIXTURES / name / "model.onnx", intra_op_num_threads=3, precision=precision)
        for index in [*order] * 3:
            seen[index].add(
                b"".join(output.tobytes() for output in session.run(None, feed_of(session, runs[index])))
            )
    assert [len(variants) for variants in seen] == [1] * len(runs)


def test_the_floating_point_mode_is_left_alone_and_changes_no_answer():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    toward_zero = {"x86_64": 0xC00, "aarch64": 0xC00000}[platform.machine()]
    folder = FIXTURES / "swinv2"
    arrays, third = runs_of(folder)[0], lambda: np.float32(1) / np.float32(3)
    nearest = third()
    libm.fesetround(toward_zero)
    try:
        session = make_session(folder / "model.onnx", intra_op_num_threads=2)
        (logits,) = session.run(None, feed_of(session, arrays))
        assert third() < nearest
    finally:
        libm.fesetround(0)
    session = make_session(folder / "model.onnx", intra_op_num_threads=2)
    assert session.run(None, feed_of(session, arrays))[0].tobytes() == logits.tobytes()
    assert third() == nearest
    assert (np.float32(2e-38) / np.float32(8)).view(np.uint32) != 0, "denormals are flushed"


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth(step, count):
    """Of resident memory, over the last three quarters of the steps."""
    for index in range(count):
        if index == count // 4:
            before = resident()
        step(index)
    return resident() - before


def assert_memory_levels_off(count):
    session = make_session(FIXTURES / "minilm/model.onnx", intra_op_num_threads=1)
    side = int(count**0.5) + 1
    sizes = 1 + np.random.default_rng(0).permutation(np.argwhere(np.ones((side, side))))

    def step(index):
        ones = np.ones(sizes[index], np.int64)
        session.run(None, {"ids": ones, "mask": ones})

    assert growth(step, count) < 16 * MIB


@pytest.mark.parametrize("count", [600, pytest.param(10_000, marks=pytest.mark.full)])
def test_memory_levels_off_over_input_sizes(count):
    python(f"import test_server; test_server.assert_memory_levels_off({count})")


def assert_sessions_leave_nothing_behind(count):
    folder = FIXTURES / "minilm"
    arrays = runs_of(folder)[2]

    def handles():
        maps = Path("/proc/self/maps").read_text().count(str(folder))
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), maps

    def step(index):
        assert_runs_right(make_session(folder / "model.onnx", intra_op_num_threads=2), arrays)

    before = handles()
    assert growth(step, count) < 4 * MIB
    assert all(now <= then + 1 for now, then in zip(handles(), before, strict=True))


@pytest.mark.parametrize("count", [60, pytest.param(1000, marks=pytest.mark.full)])
def test_sessions_leave_nothing_behind(count):
    """In a new process, whose resident memory does not depend on what other tests left in the heap."""
    python(f"import test_server; test_server.assert_sessions_leave_nothing_behind({count})")
