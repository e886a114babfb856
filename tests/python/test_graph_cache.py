"""The optimised graphs in an engine file: when they are used, and that they change no answer."""

import json
import sys

import numpy as np
import onnx
import pytest
from cases import CASES
from engine_format import pack_engine, sections_of
from onnx import numpy_helper
from support import FIXTURES, ROOT, command, execute, feed_of, make_session, parse_model, runs_of

import unbent

ONES = {"x": np.ones((2, 3), np.float32)}


def open_and_report(engine, capfd, feeds=(), **options):
    """The outputs for each feed, and what was logged."""
    capfd.readouterr()
    session = make_session(engine, log_severity_level=1, **options)
    return [session.run(None, feed) for feed in feeds], capfd.readouterr().err


def build(folder, model, examples=()):
    onnx.save(parse_model(model) if isinstance(model, str) else model, folder / "model.onnx")
    unbent.build_engine(
        folder / "model.onnx", folder / "model.unbent", unbent.SessionOptions(log_severity_level=1), examples
    )
    return (folder / "model.unbent").read_bytes()


def kernels_of(model, io, folder):
    flags = ["--warmup", 0, "--iterations", 1, "--profile", "--trace", folder / "trace.json", "--json"]
    report = json.loads(command("bench", model, "--inputs", io, *flags).stdout)
    return sorted((row["kernel"], row["sources"]) for row in report["profile"]["kernels"])


@pytest.mark.parametrize("name", CASES)
def test_an_export_is_not_compiled_again_and_gives_the_same_bits(tmp_path, capfd, name):
    case, engine = FIXTURES / name, tmp_path / "model.unbent"
    plain = make_session(case / "model.onnx")
    feeds = [feed_of(plain, arrays) for arrays in runs_of(case)]
    unbent.build_engine(case / "model.onnx", engine, examples=feeds)
    _, log = open_and_report(engine, capfd, feeds[:1])
    assert "from the engine file" in log and "compiled" not in log
    outputs, _ = open_and_report(engine, capfd, feeds)
    np.testing.assert_equal(outputs, [plain.run(None, feed) for feed in feeds])
    io = case / "io.npz"
    assert kernels_of(engine, io, tmp_path) == kernels_of(case / "model.onnx", io, tmp_path)


def test_other_inputs_compile_another_variant(tmp_path, capfd):
    engine = build(tmp_path, "g (float[n,3] x) => (float[] y) { y = Squeeze(x) }", [ONES])
    assert "compiled" not in open_and_report(engine, capfd, [ONES])[1]
    [[row]], log = open_and_report(engine, capfd, [{"x": ONES["x"][:1]}])
    assert row.shape == (3,) and "compiled" in log


def test_the_command_stores_the_graph_for_the_shapes_given(tmp_path, capfd):
    engine = tmp_path / "model.unbent"
    command(
        "build", FIXTURES / "parseq_stock/model.onnx", "-o", engine, "-i", FIXTURES / "parseq_stock/io.npz"
    )
    assert "took 1 optimised graph" in open_and_report(engine, capfd)[1]


def test_the_graph_of_another_release_is_ignored(tmp_path, capfd):
    sections = sections_of(build(tmp_path, "g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }"))
    assert "took 1" in open_and_report(pack_engine(sections), capfd)[1]
    sections["graphs"] = sections["graphs"][:32] + b"0" * 64 + sections["graphs"][96:]
    [[y]], log = open_and_report(pack_engine(sections), capfd, [ONES])
    assert "another release" in log and np.array_equal(y, -ONES["x"])


def test_the_graph_of_an_edited_model_is_ignored(tmp_path, capfd):
    sections = sections_of(build(tmp_path, "g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }"))
    sections["model"] = sections["model"].replace(b"Neg", b"Abs")
    assert np.array_equal(open_and_report(pack_engine(sections), capfd, [ONES])[0][0][0], ONES["x"])


def test_a_malformed_graph_is_ignored(tmp_path, capfd):
    sections = sections_of(build(tmp_path, "g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }"))
    sections["graphs"] = sections["graphs"][:-1] + b"\x7e"
    [[y]], log = open_and_report(pack_engine(sections), capfd, [ONES])
    assert "ignored" in log and np.array_equal(y, -ONES["x"])


def test_the_reference_path_takes_no_optimised_graph(tmp_path, capfd):
    engine = build(tmp_path, "g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }")
    assert "engine file" not in open_and_report(engine, capfd, reference=True)[1]


def test_errors_still_name_the_node(tmp_path):
    model = parse_model("g (float[n] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    model.graph.node[0].name = "lookup"
    with pytest.raises(unbent.Error, match="lookup"):
        make_session(build(tmp_path, model)).run(None, {"x": np.ones(2, np.float32), "i": np.array([2])})


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_weights_are_not_stored_twice(tmp_path, dtype):
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    model = parse_model(
        f"g ({kind}[n,2048] x) => ({kind}[n,1024] y) {{ t = Transpose(w)  y = MatMul(x, t) }}"
    )
    weights = np.random.default_rng(0).standard_normal((1024, 2048)).astype(dtype)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    engine = build(tmp_path, model)
    assert len(engine) < 1.01 * weights.nbytes
    [y] = make_session(engine).run(None, {"x": np.eye(2, 2048, dtype=dtype)})
    assert np.array_equal(y, weights.T[:2])


def test_a_model_with_state_says_why_it_has_no_cache(tmp_path, capfd):
    engine = build(tmp_path, "g (float[n,3] x) => (float[n,3] y) { y = RandomUniformLike(x) }")
    assert "not stored: a Random" in capfd.readouterr().err
    assert "graphs" not in sections_of(engine)


def test_other_suites_pass_through_engine_files():
    suites = [
        "attention",
        "control_flow",
        "layers_against_onnxruntime",
        "models",
        "operators",
        "quantised",
        "random_graphs",
        "rewrites",
    ]
    files = [ROOT / f"tests/python/test_{suite}.py" for suite in suites]
    chosen = "not other_target and not compile_nothing"
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", chosen]
    execute(sys.executable, *arguments, env={"UNBENT_TEST_ENGINES": "1"}, timeout=900)
