"""The `unbent` command: reports, exit statuses and ways to stop it."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import answers
import numpy as np
import onnx
import pytest
from support import (
    COMMAND,
    ENDLESS_DOUBLING,
    ENDLESS_LOOP,
    FIXTURES,
    PATIENCE,
    assert_right,
    command,
    execute,
    parse_model,
)

import unbent

MODEL, IO = FIXTURES / "minilm/model.onnx", FIXTURES / "minilm/io.npz"


def report(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options).stdout)


def write_case(folder, graph, **arrays):
    onnx.save(parse_model(graph), folder / "model.onnx")
    np.savez(folder / "io.npz", **arrays)
    return folder / "model.onnx", "--inputs", folder / "io.npz"


@pytest.mark.parametrize(
    "flags", [[], ["--reference"], ["--fp16"], ["--threads", 3], ["--memory-limit", "1G"]]
)
def test_one_archive_serves_as_inputs_and_answers(flags):
    assert (
        "hidden: float32[1, 40, 32]  right"
        in command("run", MODEL, "--inputs", IO, "--expect", IO, *flags).stdout
    )


def test_saved_outputs_are_right(tmp_path):
    command("run", MODEL, "--inputs", IO, "--save", tmp_path / "out.npz")
    saved = answers.load(tmp_path / "out.npz")
    assert list(saved) == ["hidden"]
    assert_right(saved["hidden"], answers.load(IO)["hidden"])


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        (np.float32([100, np.nan, np.inf, 0.009]), 0, "right"),
        (np.float32([100, np.nan, np.inf, 0.011]), 1, "at [3] expected 0.0109"),
        (np.float32([100, 0, np.inf, 0]), 1, "expected 0, found nan"),
        (np.float32([100, np.nan, np.inf, np.nan]), 1, "expected nan, found 0"),
        (np.float32([100, np.nan, -np.inf, 0]), 1, "expected -inf, found inf"),
        (np.float32([[100, np.nan, np.inf, 0]]), 1, "expected float32[1, 4], found float32[4]"),
        (np.float64([100, np.nan, np.inf, 0]), 1, "expected float64[4], found float32[4]"),
    ],
)
def test_what_counts_as_right(tmp_path, answer, status, words):
    x = np.float32([100, np.nan, np.inf, 0])
    case = write_case(tmp_path, "g (float[4] x) => (float[4] y) { y = Identity(x) }", x=x, y=answer)
    assert words in command("run", *case, "--expect", case[-1], status=status).stdout
    assert report("run", *case, "--expect", case[-1], status=status)["right"] == (status == 0)
    assert (answers.mismatch(x, answer, 1e-4) is None) == (status == 0)


def test_integers_must_be_equal(tmp_path):
    case = write_case(
        tmp_path, "g (int64[1] x) => (int64[1] y) { y = Identity(x) }", x=[2**60], y=[2**60 + 1]
    )
    assert (
        f"expected {2**60 + 1}, found {2**60}" in command("run", *case, "--expect", case[-1], status=1).stdout
    )


def test_every_chosen_output_needs_an_answer(tmp_path):
    graph = "g (int64 x) => (int64 y, int64 z) { y = Neg(x)  z = Abs(x) }"
    case = write_case(tmp_path, graph, x=3, y=-3)
    assert "no answer for output 'z'" in command("run", *case, "--expect", case[-1], status=2).stderr
    assert len(report("run", *case, "--expect", case[-1], "--outputs", "y")["outputs"]) == 1


def test_an_input_that_is_also_an_output(tmp_path):
    case = write_case(
        tmp_path, "g (int64[2] x) => (int64[2] x, int64[2] y) { y = Neg(x) }", x=[1, 2], y=[-1, -2]
    )
    command("run", *case, "--expect", case[-1], "--save", tmp_path / "out.npz")
    assert {name: array.tolist() for name, array in answers.load(tmp_path / "out.npz").items()} == {
        "x": [1, 2],
        "y": [-1, -2],
    }


def test_external_data_is_found_from_any_folder(tmp_path):
    folder = shutil.copytree(MODEL.parent, tmp_path / "modèle à tester")
    command("run", Path(folder.name, "model.onnx"), "-i", IO, "--expect", IO, cwd=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.onnx"], "absent.onnx"),
        (["run", MODEL], "'ids'"),
        (["run", MODEL, "--inputs", "absent.npz"], "absent.npz"),
        (["run", MODEL, "--inputs", f"idz={IO}"], "'idz'"),
        (["run", MODEL, "--inputs", IO, "--outputs", "hiden"], "'hiden'"),
        (["run", MODEL, "--inputs", IO, "--save", "absent/out.npz"], "cannot write"),
        (["bench", MODEL, "--shapes", "idz:1x3"], "'idz'"),
        (["bench", MODEL, "--shapes", "ids:1x-3"], "NAME:1x3x224x224"),
    ],
)
def test_errors_name_their_cause(tmp_path, arguments, words):
    assert words in command(*arguments, status=2, cwd=tmp_path).stderr
    assert words in report(*arguments, status=2, cwd=tmp_path)["error"]


@pytest.mark.parametrize(
    "arguments",
    [[], ["walk"], ["run"], ["run", MODEL, "--thread", 1]]
    + [
        ["run", MODEL, "-i", IO, flag]
        for flag in ("--threads=-1", "--timeout=nan", "--memory-limit=-5", "--memory-limit=5X")
    ],
)
def test_a_wrong_command_line_is_an_error(arguments):
    assert "--help" in command(*arguments, status=2).stderr


@pytest.mark.parametrize("subcommand", ["run", "bench", "inspect"])
def test_help(subcommand):
    assert subcommand in command("--help").stdout
    assert {"--threads", "--json", "--fp16"} <= set(command(subcommand, "--help").stdout.split())


def test_version():
    assert command("--version").stdout.split() == ["unbent", unbent.__version__]


def test_inspect():
    inspection = report("inspect", MODEL)
    assert inspection["inputs"][0] == {"name": "ids", "dtype": "int64", "shape": ["batch", "length"]}
    assert [output["name"] for output in inspection["outputs"]] == ["hidden"]
    assert inspection["attention"] == {"fused": 2, "missed": []}
    text = command("inspect", MODEL).stdout
    assert "ids: int64[batch, length]" in text
    assert inspection["graph"] in text


def test_bench_makes_up_inputs():
    figures = report(
        "bench", MODEL, "--shapes", "ids:2x9,mask:2x9", "--iterations", 7, "--warmup", 0, "--threads", 1
    )
    assert figures["inputs"] == {"ids": "int64[2, 9]", "mask": "int64[2, 9]"}
    assert (figures["runs"], figures["threads"]) == (7, 1)
    latency = figures["latency_ms"]
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    assert figures["runs_per_s"] == pytest.approx(1e3 / latency["mean"])


def test_profile_names_the_models_nodes(tmp_path):
    arguments = ["bench", MODEL, "--inputs", IO, "--iterations", 2, "--warmup", 0, "--profile"]
    profile = report(*arguments, cwd=tmp_path)["profile"]
    products = {node.name for node in onnx.load(MODEL).graph.node if node.op_type == "MatMul"}
    assert products & {name for kernel in profile["kernels"] for name in kernel["sources"]}
    assert any(kernel["gflop_per_s"] > 0 for kernel in profile["kernels"])
    assert sum(kind["ms"] for kind in profile["kinds"]) == pytest.approx(
        sum(k["ms"] for k in profile["kernels"])
    )
    events = json.loads((tmp_path / "unbent-trace.json").read_text())["traceEvents"]
    assert len(events) == sum(kernel["calls"] for kernel in profile["kernels"])
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)
    assert "GFLOP/s" in command(*arguments, cwd=tmp_path).stdout


def test_timeout_stops_an_endless_loop(tmp_path):
    case = write_case(tmp_path, ENDLESS_LOOP, go=True, x=np.float32([1]))
    assert "time" in command("run", *case, "--timeout", 0.05, status=2).stderr


def test_memory_limit_stops_endless_growth(tmp_path):
    case = write_case(tmp_path, ENDLESS_DOUBLING, go=True, x=np.float32([1]))
    assert "memory" in command("run", *case, "--memory-limit", "16M", status=2).stderr


def catches_interrupts(process):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(status["SigCgt"], 16) >> (signal.SIGINT - 1) & 1


@pytest.mark.parametrize(("arguments", "go"), [(["run"], True), (["bench", "--duration", "1000"], False)])
def test_ctrl_c(tmp_path, arguments, go):
    case = write_case(tmp_path, ENDLESS_LOOP, go=go, x=np.float32([1]))
    process = subprocess.Popen([COMMAND, *arguments, *case])
    try:
        while process.poll() is None and not catches_interrupts(process):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    finally:
        process.kill()


@pytest.mark.parametrize("name", ["run", "build", "inspect", "serve", "trtexec"])
def test_ctrl_c_ends_a_load(tmp_path, name):
    """The load never ends, as its plugin waits to be interrupted."""
    source = '#include <unistd.h>\n__attribute__((constructor)) void hang() { write(1, "!", 1); for (;;) pause(); }'
    execute("cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "hang.so", input=source)
    model = write_case(tmp_path, "g (int64 x) => (int64 y) { y = Neg(x) }", x=1)[0]
    arguments = [f"--onnx={model}" if name == "trtexec" else model, "--plugins", tmp_path / "hang.so"]
    with subprocess.Popen([COMMAND, name, *arguments], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.read(1) == b"!"
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 130
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["run", "build"])
def test_a_timeout_ends_a_load(tmp_path, name):
    steps = " ".join(f"v{step + 1} = Sin(v{step})" for step in range(5000))
    model = write_case(tmp_path, f"g (float[n] v0) => (float[n] v5000) {{ {steps} }}", v0=[1.0])[0]
    # With no inputs, a load that ended would lead to another error, or to an engine file.
    assert "time" in command(name, model, "--timeout", 1e-3, status=2).stderr
    assert not list(tmp_path.glob("*.unbent*"))
