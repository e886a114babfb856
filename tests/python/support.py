"""What the test files share."""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import answers
import onnx
import onnxruntime

import unbent

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
COMMAND = Path(os.environ["UNBENT_BUILD"]).resolve() / "unbent"
# test_cuda.py runs other files again on the GPU.
PROVIDER = os.environ.get("UNBENT_TEST_PROVIDER", "CPUExecutionProvider")
# test_graph_cache.py runs other files again with each model in an engine file.
THROUGH_ENGINES = "UNBENT_TEST_ENGINES" in os.environ
# Seconds after which a process counts as hung.
PATIENCE = 120

# With `go` set, neither ends by itself.
ENDLESS_LOOP = """g (bool go, float[1] x) => (float[1] y) {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
        d = Identity(c)  t = Sin(s) }> }"""
ENDLESS_DOUBLING = """g (bool go, float[1] x) => (float[?] y) {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t) {
        d = Identity(c)  t = Concat<axis = 0>(s, s) }> }"""


def parse_model(graph, opset=21):
    """A model from a graph in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "other": 1]>\n{graph}')


def identity_model(element_type, shape=None, source="x", result="y"):
    value = onnx.helper.make_tensor_value_info
    node = onnx.helper.make_node("Identity", [source], [result])
    graph = onnx.helper.make_graph(
        [node], "g", [value(source, element_type, shape)], [value(result, element_type, shape)]
    )
    return onnx.helper.make_model(graph)


def engine_of(source):
    """The bytes of an engine file, from a model's path or bytes."""
    with tempfile.TemporaryDirectory() as folder:
        model, engine = Path(folder, "model.onnx"), Path(folder, "model.unbent")
        if isinstance(source, bytes):
            model.write_bytes(source)
        unbent.build_engine(model if isinstance(source, bytes) else source, engine)
        return engine.read_bytes()


def make_session(model, **options):
    """From a path, a ModelProto or a graph in text; the keywords are those of SessionOptions."""
    if isinstance(model, str):
        model = parse_model(model)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    if THROUGH_ENGINES and not options.get("reference"):
        source = engine_of(source)
    providers = [PROVIDER] if not options.get("reference") else None
    return unbent.InferenceSession(source, unbent.SessionOptions(**options), providers)


def onnxruntime_session(model):
    """The oracle, quiet and with no rewrites of its own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_right(found, answer, precision="fp32"):
    fault = answers.mismatch(found, answer, answers.TOLERANCE[precision])
    assert fault is None, fault


def runs_of(folder):
    """The inputs and answers of each io file of a case."""
    runs = [answers.load(path) for path in sorted(folder.glob("io*.npz"))]
    assert runs
    return runs


def feed_of(session, arrays):
    return {value.name: arrays[value.name] for value in session.get_inputs()}


def assert_runs_right(session, arrays, precision="fp32"):
    outputs = session.run(None, feed_of(session, arrays))
    for value, found in zip(session.get_outputs(), outputs, strict=True):
        assert_right(found, arrays[value.name], precision)


def execute(*arguments, status=0, env=None, timeout=PATIENCE, **options):
    """Runs a program, and asserts its exit status."""
    result = subprocess.run(
        [str(argument) for argument in arguments],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        env=os.environ | (env or {}),
        **options,
    )
    assert result.returncode == status, result.stdout[-4000:] + result.stderr[-4000:]
    return result


def command(*arguments, **options):
    return execute(COMMAND, *arguments, **options)


def python(source, *arguments, **options):
    """Runs code in a new interpreter, for what would disturb this one."""
    return execute(sys.executable, "-c", textwrap.dedent(source), *arguments, **options)


def examples_of(page):
    """The language and text of each shell and Python example on a page of docs/."""
    examples = re.findall(r"(?s)```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text())
    assert examples
    return examples


def python_of(page):
    """A page's Python examples as one program."""
    return "\n".join(text for kind, text in examples_of(page) if kind == "python")


def run_manual(page, folder, env=None):
    """Runs a page's examples in a folder, and gives what they print."""
    env = {"PATH": f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"} | (env or {})
    runners = {"sh": ("bash", "-ec"), "python": (sys.executable, "-c")}
    return "".join(
        execute(*runners[kind], text, cwd=folder, env=env).stdout for kind, text in examples_of(page)
    )
