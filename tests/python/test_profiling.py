"""The trace that `enable_profiling` writes, with ONNX Runtime as the oracle."""

import json
import pickle
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import parse_model

import unbent

FEED = {"x": np.ones((2, 3), np.float32)}
both = pytest.mark.parametrize("runtime", [unbent, onnxruntime], ids=lambda module: module.__name__)


def session_of(runtime, prefix):
    model = parse_model("g (float[n,3] x) => (float[n,3] y) { y = Softmax(x) }")
    model.graph.node[0].name = "the node"
    options = runtime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(prefix)
    return runtime.InferenceSession(model.SerializeToString(), options)


def events_named(path, start):
    return [event for event in json.loads(Path(path).read_text()) if event["name"].startswith(start)]


@both
def test_a_trace_has_each_run_and_its_kernels(runtime, tmp_path):
    before = time.time_ns()
    session = session_of(runtime, tmp_path / "trace")
    assert before <= session.get_profiling_start_time_ns() <= time.time_ns()
    for _ in range(3):
        session.run(None, FEED)
    path = session.end_profiling()
    assert path.startswith(f"{tmp_path}/trace_") and path.endswith(".json")
    session.run(None, FEED)
    assert session.end_profiling() == ""
    assert len(events_named(path, "session_initialization")) == 1
    runs, kernels = events_named(path, "model_run"), events_named(path, "the")
    assert len(runs) == 3
    for run, kernel in zip(runs, kernels, strict=True):
        assert (kernel["cat"], kernel["ph"], kernel["args"]["provider"]) == (
            "Node",
            "X",
            "CPUExecutionProvider",
        )
        assert kernel["name"].endswith("_kernel_time") and kernel["args"]["op_name"]
        assert run["ts"] <= kernel["ts"] and kernel["ts"] + kernel["dur"] <= run["ts"] + run["dur"] + 1


@both
def test_a_session_that_is_dropped_writes_its_trace(runtime, tmp_path):
    session_of(runtime, tmp_path / "trace").run(None, FEED)
    (path,) = tmp_path.iterdir()
    assert len(events_named(path, "model_run")) == 1


def test_sessions_of_one_moment_and_copies_have_their_own_files(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 10**18)
    session = session_of(unbent, tmp_path / "trace")
    session.run(None, FEED)
    twin = pickle.loads(pickle.dumps(session))
    assert [len(events_named(each.end_profiling(), "model_run")) for each in (session, twin)] == [1, 0]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_full_trace_stops_growing(tmp_path, monkeypatch):
    monkeypatch.setattr("unbent._trace.MOST_EVENTS", 2)
    session = session_of(unbent, tmp_path / "trace")
    session.run(None, FEED)
    with pytest.warns(UserWarning, match="the profile is full"):
        session.run(None, FEED)
    assert len(events_named(session.end_profiling(), "model_run")) == 1


def test_a_prefix_that_cannot_be_written_is_an_error_at_once(tmp_path):
    with pytest.raises(unbent.Error, match="cannot write the profile .*absent.*No such file"):
        session_of(unbent, tmp_path / "absent/trace")
