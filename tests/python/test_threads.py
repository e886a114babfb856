"""Sessions and callers that share threads, and sessions of many."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import answers
import numpy as np
import pytest
from support import FIXTURES, assert_right, execute, make_session

import unbent


@pytest.mark.parametrize("threads", [3, 16, 70])
@pytest.mark.parametrize("case", ["minilm", "swinv2_pyramid", "resnet50", "mobilenetv3", "llama_prefill"])
def test_callers_at_once_get_the_bits_of_one_alone(case, threads):
    session = make_session(FIXTURES / case / "model.onnx", intra_op_num_threads=threads)
    arrays = answers.load(FIXTURES / case / "io.npz")
    feed = {value.name: arrays[value.name] for value in session.get_inputs()}
    alone = session.run(None, feed)
    for value, found in zip(session.get_outputs(), alone, strict=True):
        assert_right(found, arrays[value.name])
    with ThreadPoolExecutor(4) as callers:
        for outputs in callers.map(lambda _: session.run(None, feed), range(12)):
            assert [found.tobytes() for found in outputs] == [found.tobytes() for found in alone]


@pytest.mark.parametrize("threads", [3, 7, 16])
def test_a_chain_is_right_as_its_tiles_shorten_and_end(threads):
    random = np.random.default_rng(0)
    up, down = (random.standard_normal(shape, np.float32) / 8 for shape in [(96, 200), (200, 96)])
    constants = ", ".join(
        f"float{list(array.shape)} {name} = {{{', '.join(map(str, array.flat))}}}"
        for name, array in [("up", up), ("down", down)]
    )
    session = make_session(
        f"""g (float[n,96] x) => (float[] y) <{constants}> {{
        h = MatMul(x, up) g = Relu(h) d = MatMul(g, down) y = Add(d, x) }}""",
        intra_op_num_threads=threads,
    )
    assert session.inspect().operator_counts["Group"] == 1
    x = random.standard_normal((60 * threads, 96), np.float32)
    y = np.maximum(x @ up, 0) @ down + x
    for first in random.permutation(np.arange(0, len(x) + 1, 5)):
        assert_right(session.run(None, {"x": x[first:]})[0], y[first:])


SHARING = """
import os, sys, time, numpy as np, unbent

def start(threads):
    session = unbent.InferenceSession(sys.argv[1], unbent.SessionOptions(intra_op_num_threads=threads))
    session.run(None, {value.name: np.ones((64, 64), np.int64) for value in session.get_inputs()})
    return session

def workers():
    return len(os.listdir("/proc/self/task")) - before

before = len(os.listdir("/proc/self/task"))
sessions = [start(0), start(0)]
cores = sessions[0].inspect().threads
sessions.append(start(cores))
assert workers() == cores - 1
sessions.append(start(cores + 1))
assert workers() == 2 * cores - 1

if (child := os.fork()) == 0:
    before = 1
    sessions.append(start(0))
    os._exit(workers() != cores - 1)
assert os.waitpid(child, 0)[1] == 0

sessions.clear()
while workers() > 0:  # a thread is listed for a moment after it is joined
    time.sleep(0.01)
"""


def test_sessions_of_the_default_size_share_workers_that_end_with_the_last():
    package = str(Path(unbent.__file__).parents[1])
    execute(sys.executable, "-c", SHARING, FIXTURES / "minilm/model.onnx", env={"PYTHONPATH": package})
