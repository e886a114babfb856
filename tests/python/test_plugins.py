"""Custom operators, with the example plugin built against the installed package."""

import shutil

import numpy as np
import onnx
import pytest
from support import COMMAND, ROOT, assert_right, command, execute, make_session, parse_model, run_manual

import unbent

WINDOW = np.float32([1, 2, 0.5])
CALL = "energy, loudest = other.FrameEnergy<hop = 2>(signal, window)"


def model_of(nodes=CALL, functions=""):
    model = parse_model(f"""g (float[b,n] signal) => (float[b,?] energy, int64[b] loudest)
        <float[3] window = {{1, 2, 0.5}}, int64 two = {{2}}> {{ {nodes} }} {functions}""")
    return onnx.parser.parse_model(onnx.printer.to_text(model).replace("other", "example"))


def answers_for(signal):
    frames = np.lib.stride_tricks.sliding_window_view(signal, 3, axis=1)[:, ::2]
    energy = np.square(frames * WINDOW).sum(2)
    return energy, energy.argmax(1)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the manual's examples have run."""
    folder = tmp_path_factory.mktemp("plugin")
    execute("cmake", "--install", COMMAND.parent, "--prefix", folder / "prefix")
    shutil.copytree(ROOT / "examples/plugin", folder / "examples/plugin")
    onnx.save(model_of(), folder / "model.onnx")
    energy, loudest = answers_for(noise(2, 9))
    np.savez(folder / "io.npz", signal=noise(2, 9), energy=energy, loudest=loudest)
    assert "loudest: 2" in run_manual("plugins.md", folder, {"PREFIX": str(folder / "prefix")})
    return folder


def compile_plugin(path, operator, code="", version="UNBENT_API_VERSION"):
    source = f"""#include <unbent/plugin.h>
        static const char* refuse(const void* state, const unbent_call* call) {{ return "no luck"; }}
        static const char* prepare(unbent_node* node, void** state) {{ {code} return 0; }}
        static const unbent_operator operator = {{ {operator}, prepare, 0, refuse }};
        static const unbent_plugin plugin = {{ {version}, 1, &operator }};
        const unbent_plugin* unbent_plugin_entry(void) {{ return &plugin; }}"""
    execute("cc", "-shared", "-fPIC", "-I", ROOT / "include", "-o", path, "-x", "c", "-", input=source)
    return path


@pytest.mark.parametrize("options", [{}, {"reference": True}, {"precision": "fp16"}], ids=str)
def test_one_compilation_serves_every_shape(folder, capfd, options):
    session = make_session(model_of(), plugins=[folder / "plugin"], log_severity_level=1, **options)
    for signal in (noise(1, 3), noise(5, 100), noise(12, 3).T[:, ::-1]):
        for found, answer in zip(session.run(None, {"signal": signal}), answers_for(signal), strict=True):
            assert_right(found, answer)
    with pytest.raises(unbent.Error, match="FrameEnergy.*shorter than the window"):
        session.run(None, {"signal": noise(1, 2)})
    assert capfd.readouterr().err.count("compiled variant") == 1


def test_in_a_loop_on_a_state_that_shrinks(folder):
    nodes = """energy, all = Loop(two, "", signal) <body = b (int64 i, bool c, float[b,?] s) => (bool c, float[b,?] t, int64[b] l) {
        t, l = other.FrameEnergy<hop = 2>(s, window) }>  loudest = ReduceMax<keepdims = 0>(all)"""
    (energy,) = make_session(model_of(nodes), plugins=[folder / "plugin"]).run(
        ["energy"], {"signal": noise(2, 30)}
    )
    assert_right(energy, answers_for(answers_for(noise(2, 30))[0])[0])


def test_a_plugin_takes_the_place_of_a_function(folder):
    function = """<domain: "other", opset_import: ["": 21]> FrameEnergy <hop> (s, w) => (e, l) {
        e = Neg(s)  l = ArgMax<axis = 1, keepdims = 0>(s) }"""
    model, feed = model_of(functions=function), {"signal": noise(2, 9)}
    assert make_session(model).run(None, feed)[0].shape == (2, 9)
    assert make_session(model, plugins=[folder / "plugin"]).run(None, feed)[0].shape == (2, 4)


def test_a_plugin_takes_the_place_of_a_function_in_an_engine_file(folder, tmp_path):
    function = """<domain: "other", opset_import: ["": 21]> FrameEnergy <hop> (s, w) => (e, l) {
        e = Neg(s)  l = ArgMax<axis = 1, keepdims = 0>(s) }"""
    onnx.save(model_of(functions=function), tmp_path / "model.onnx")
    command("build", tmp_path / "model.onnx")
    session = make_session(tmp_path / "model.unbent", plugins=[folder / "plugin"])
    assert session.run(None, {"signal": noise(2, 9)})[0].shape == (2, 4)


def test_an_engine_file_loads_no_plugin(folder):
    command("build", folder / "model.onnx", "--plugins", folder / "plugin")
    run = ["run", folder / "model.unbent", "--inputs", folder / "io.npz", "--expect", folder / "io.npz"]
    assert (
        "unsupported operator: example.FrameEnergy" in command(*run, status=2, cwd=folder / "plugin").stderr
    )
    command(*run, "--plugins", "libframe_energy.so", cwd=folder / "plugin")


@pytest.mark.parametrize("flag", ["--plugins", "--staticPlugins"])
def test_trtexec_loads_the_plugins_that_it_is_given(folder, flag):
    run = ["trtexec", f"--onnx={folder / 'model.onnx'}", "--shapes=signal:2x9", "--duration=0", "--warmUp=0"]
    assert "example.FrameEnergy" in command(*run, status=2).stderr
    assert "PASSED" in command(*run, f"{flag}={folder / 'plugin'}").stdout


def test_a_node_that_the_plugin_refuses(folder):
    with pytest.raises(unbent.Error, match="FrameEnergy.*hop must be positive"):
        make_session(model_of(CALL.replace("2", "0")), plugins=[folder / "plugin"])


OWN = '"other", "Own"'
SET = "node->set_output(node, 0, UNBENT_FLOAT32, 1, {});"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((OWN, "", "99"), "needs version 99"),
        (('"", "Relu"',), "standard operator"),
        ((OWN,), "did not set output 0"),
        ((OWN, "unbent_size s = {77};" + SET.format("&s")), "size that it was not given"),
        ((OWN, "unbent_size s = node->size(node, -2);" + SET.format("&s")), "the size -2"),
        (
            (
                OWN,
                'node->require(node, node->size(node, 0), "odd {} braces {");'
                + SET.format("node->inputs[1].shape"),
            ),
            "odd",
        ),
        (
            (OWN, 'if (node->inputs[0].dtype) return "present";' + SET.format("node->inputs[1].shape")),
            "Own.*no luck",
        ),
        ((OWN, 'return *(const char**)node->attribute(node, "word")->data == 0 ? 0 : "read";'), "read"),
    ],
)
def test_faulty_plugins(tmp_path, arguments, words):
    plugin = compile_plugin(tmp_path / "faulty.so", *arguments)
    with pytest.raises(unbent.Error, match=words):
        graph = 'g (float[n] x) => (float[n] y) { y = other.Own<word = "w">("", x) }'
        make_session(graph, plugins=[plugin]).run(None, {"x": noise(2)})


def test_paths_that_are_no_plugin(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.so").write_text("words")
    execute("cc", "-shared", "-o", tmp_path / "other.so", "-x", "c", "-", input="int RegisterCustomOps;")
    twins = [compile_plugin(tmp_path / name, OWN) for name in ("a.so", "b.so")]
    cases = {
        "holds no plugin": ["empty"],
        "No such file": ["gone.so"],
        "text.so": ["text.so"],
        "ported": ["other.so"],
        "defined twice": twins,
    }
    for words, paths in cases.items():
        with pytest.raises(unbent.Error, match=words):
            make_session(model_of(), plugins=[tmp_path / path for path in paths])
