"""Engine files: what they keep, and how damage and failed writes are met."""

import json
import os
import re
import resource
import shutil
import signal

import numpy as np
import onnx
import pytest
from engine_format import sections_of
from onnx import numpy_helper
from support import FIXTURES, assert_runs_right, command, make_session, parse_model, run_manual, runs_of

import unbent

VERSION_1 = FIXTURES / "version1.unbent"
WEIGHTS = (np.arange(64 * 80, dtype=np.float32) % 7).reshape(64, 80)
FEED = {"c": np.array(True), "x": np.ones((48, 64), np.float32)}


def product_model():
    """The model in VERSION_1. Its weights are a constant in a branch in a function."""
    model = parse_model("""g (bool c, float[n,64] x) => (float[n,?] y) { y = other.F(c, x) }
        <domain: "other", opset_import: ["": 21]> F (c, x) => (y) {
            y = If(c) <then_branch = t () => (float[] a) { w = Constant<value = float {0}>()  a = MatMul(x, w) },
                       else_branch = e () => (float[] b) { b = Neg(x) }> }""")
    model.functions[0].node[0].attribute[0].g.node[0].attribute[0].t.CopyFrom(
        numpy_helper.from_array(WEIGHTS)
    )
    return model


@pytest.fixture
def source(tmp_path):
    onnx.save(product_model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("name", ["parseq_loop", "swin", "minilm", "viterbi"])
def test_an_engine_needs_no_other_file(tmp_path, name):
    copy = shutil.copytree(FIXTURES / name, tmp_path / "copy")
    unbent.build_engine(copy / "model.onnx", tmp_path / "model.unbent")
    shutil.rmtree(copy)
    for model in (tmp_path / "model.unbent", (tmp_path / "model.unbent").read_bytes()):
        session = make_session(model)
        for arrays in runs_of(FIXTURES / name):
            assert_runs_right(session, arrays)


def test_every_command_takes_an_engine(tmp_path):
    case, engine = FIXTURES / "voice_detector", tmp_path / "model.unbent"
    command("build", case / "model.onnx", "-o", engine)
    io = ["--inputs", case / "io.npz"]
    assert "right" in command("run", engine, *io, "--expect", io[1], "--stream", "features:2").stdout
    assert "latency" in command("bench", engine, *io, "--duration", 0.01).stdout
    assert "agree" in command("bisect", engine, *io, cwd=tmp_path).stdout
    command("bisect", engine, *io, "--tolerance", 1e-12, "-o", tmp_path / "cut", status=1)
    command("run", tmp_path / "cut/model.onnx", "--inputs", tmp_path / "cut/io.npz")
    command("inspect", engine, *io, "--html", tmp_path / "page.html")
    assert "Recurrent" in (tmp_path / "page.html").read_text()


def test_version_1_still_opens():
    assert np.array_equal(make_session(VERSION_1).run(None, FEED)[0], FEED["x"] @ WEIGHTS)
    assert sections_of(VERSION_1.read_bytes())["weights"] == WEIGHTS.tobytes()


def test_large_weights_are_aligned_and_an_engine_can_be_rebuilt_in_place(tmp_path):
    model = parse_model("g () => (int8[?] y, float[?] z) { y = Identity(a)  z = Identity(b) }")
    arrays = {"a": np.arange(20_001).astype(np.int8), "b": np.arange(600_000, dtype=np.float32)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    onnx.save(model, tmp_path / "model.onnx")
    engine = tmp_path / "model.unbent"
    command("build", tmp_path / "model.onnx", "--fp16")
    first = engine.read_bytes()
    command("build", engine, "-o", engine)
    assert engine.read_bytes() == first and first.index(arrays["b"].tobytes()) % 64 == 0
    assert all(map(np.array_equal, make_session(engine).run(None, {}), arrays.values()))
    assert json.loads(command("bench", engine, "--duration", 0.01, "--json").stdout)["precision"] == "fp16"


def test_tuning_results_are_kept(source, capfd):
    engine, options = source.with_name("tuned"), unbent.SessionOptions(tune=True)
    unbent.build_engine(source, engine, options, [FEED])
    assert "tuned" in capfd.readouterr().err
    unbent.InferenceSession(engine, options).run(None, FEED)
    assert not capfd.readouterr().err


def test_tuning_results_of_another_machine_are_ignored(source):
    np.savez(io := source.with_name("io.npz"), **FEED, y=FEED["x"] @ WEIGHTS)
    command("build", source, "--tune", "--inputs", io, env={"UNBENT_CPU_TARGET": "baseline"})
    assert b"baseline" in sections_of(source.with_suffix(".unbent").read_bytes())["timings"]
    assert not command("run", source.with_suffix(".unbent"), "--inputs", io, "--expect", io).stderr


def test_every_damage_is_refused():
    data = VERSION_1.read_bytes()
    for position in [*range(8, 232), *range(4096, len(data), 97), len(data) - 1]:
        with pytest.raises(unbent.Error, match="damaged"):
            make_session(data[:position] + bytes([data[position] ^ 16]) + data[position + 1 :])
    for length in (8, 100, 4096, len(data) - 1):
        with pytest.raises(unbent.Error, match="cut off"):
            make_session(data[:length])
    with pytest.raises(unbent.Error, match="format version 2, and this release reads up to 1"):
        make_session(data[:8] + b"\2" + data[9:])


@pytest.mark.parametrize("operator", ["Neg(w)", "Gather(x, w)"])
def test_damage_to_large_weights_is_refused_as_that(tmp_path, operator):
    """They are checked while the model compiles, which a damaged index makes fail too."""
    model = parse_model(f"g () => (int64[?] y) <int64[1] x = {{7}}> {{ y = {operator} }}")
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(300_000, np.int64), "w"))
    onnx.save(model, tmp_path / "model.onnx")
    command("build", tmp_path / "model.onnx")
    data = bytearray((engine := tmp_path / "model.unbent").read_bytes())
    data[2_000_000] = 1
    engine.write_bytes(data)
    for source in (engine, bytes(data)):
        with pytest.raises(unbent.Error, match="damaged: its section 'weights'"):
            make_session(source)
    for arguments in (["build", engine], ["bisect", engine], ["inspect", engine]):
        assert re.search("model.unbent.*damaged", command(*arguments, status=2).stderr)


def test_a_failed_write_leaves_the_old_file(source):
    def allow_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    (engine := source.with_suffix(".unbent")).write_bytes(b"old")
    assert "File too large" in command("build", source, preexec_fn=allow_small_files, status=2).stderr
    assert sorted(os.listdir(source.parent)) == ["model.onnx", "model.unbent"]
    # At this limit the system kills the process in the middle of its writing.
    command(
        "build",
        source,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)),
        status=-signal.SIGXFSZ,
        cwd=source.parent,
    )
    assert engine.read_bytes() == b"old"


def test_what_cannot_be_built(source):
    assert "not a regular file" in command("build", source, "-o", source.parent, status=2).stderr
    onnx.save(parse_model("g (float x) => (float y) { y = Mystery(x) }"), source)
    assert "Mystery" in command("build", source, status=2).stderr
    assert os.listdir(source.parent) == ["model.onnx"]


def test_the_manuals_examples_run(tmp_path):
    folder = shutil.copytree(FIXTURES / "parseq_loop", tmp_path / "case")
    assert "right" in run_manual("engine-files.md", folder)
