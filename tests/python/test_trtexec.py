"""`unbent trtexec`, on command lines as people have them."""

import json
import os
import re
import shutil

import answers
import numpy as np
import onnx
import pytest
from support import FIXTURES, assert_right, command, identity_model, parse_model, run_manual

MODEL = FIXTURES / "minilm/model.onnx"
BRIEF = ["--warmUp=0", "--duration=0", "--iterations=3"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trtexec(*arguments, **options):
    return command("trtexec", *arguments, **options)


def read(path):
    with open(path) as file:
        return json.load(file)


def test_an_engine_runs_past_its_shapes_and_exports_everything():
    ranges = ["--minShapes=ids:1x2,mask:1x2", "--optShapes=*:1x4", "--maxShapes='ids':2x8,'mask':2x8"]
    built = trtexec(
        f"--onnx={MODEL}", "--saveEngine=m.plan", *ranges, "--timingCacheFile=t.cache", "--skipInference"
    )
    assert "Throughput" not in built.stdout
    assert os.path.exists("t.cache")

    arrays = answers.load(FIXTURES / "minilm/io.1.npz")
    for name in ("ids", "mask"):
        arrays[name].tofile(f"{name}.bin")
    inputs = ["--shapes=ids:4x19,mask:4x19", "--loadInputs='ids':ids.bin,mask:mask.bin"]
    exports = ["--exportOutput=o.json", "--exportTimes=t.json", "--exportProfile=p.json"]
    text = trtexec(
        "--loadEngine=m.plan", *inputs, *exports, *BRIEF, "--infStreams=2", "--percentile=50,99.9"
    ).stdout
    assert re.search(r"Selected Device: (cpu|cuda:0)", text)
    assert re.search(r"Throughput: \S+ qps\n.*Latency: min = \S+ ms, .*percentile\(99.9%\) = \S+ ms\n", text)
    assert "&&&& PASSED" in text

    (output,) = read("o.json")
    assert (output["name"], output["dimensions"]) == ("hidden", "4x19x32")
    assert_right(np.float32(output["values"]).reshape(4, 19, 32), arrays["hidden"])
    assert [run["latencyMs"] > 0 for run in read("t.json")] == [True] * 6
    count, *kernels = read("p.json")
    assert count == {"count": 6}
    assert sum(kernel["percentage"] for kernel in kernels) == pytest.approx(100)


def test_shapes_default_to_opt_shapes_and_names_may_hold_colons():
    onnx.save(identity_model(onnx.TensorProto.INT32, ["a", "b"], source="in:0"), "m.onnx")
    np.arange(6, dtype=np.int32).tofile("x.bin")
    arguments = [
        "--onnx=m.onnx",
        "--optShapes='in:0':2x3",
        "--loadInputs='in:0':x.bin",
        "--dumpOutput",
        "--json",
    ]
    report = json.loads(trtexec(*arguments, *BRIEF).stdout)
    assert report["outputs"] == [{"name": "y", "dimensions": "2x3", "values": [0, 1, 2, 3, 4, 5]}]


def output_of(*arguments):
    (output,) = json.loads(trtexec(*arguments, "--dumpOutput", "--json", *BRIEF).stdout)["outputs"]
    return output


@pytest.mark.parametrize(
    ("inputs", "node", "shapes", "dimensions"),
    [
        ("int64[3] s", "Expand(one, s)", "s:2x3x4", "2x3x4"),
        ("int64[n] s", "Expand(one, s)", "s:2x3", "2x3"),
        ("int64[1] s", "Expand(one, s)", "s:5", "5"),
        ("int64 s", "Range(zero, s, one)", "s:7", "7"),
        ("int64[2] s, int64[n] x", "Reshape(x, s)", "s:-1x2,x:6", "3x2"),
        ("int64[3] s", "Neg(s)", "s:3", "3"),
    ],
)
def test_shapes_give_a_shape_tensor_its_values(inputs, node, shapes, dimensions):
    graph = f"g ({inputs}) => (y) <int64 zero = {{0}}, int64 one = {{1}}> {{ y = {node} }}"
    onnx.save(parse_model(graph), "m.onnx")
    for flag in ("--shapes", "--optShapes"):
        assert output_of("--onnx=m.onnx", f"{flag}={shapes}")["dimensions"] == dimensions


PROFILES = ["--profile=1", "--maxShapes=x:9", "--minShapes=x:7", "--profile=0", "--optShapes=x:2"]


@pytest.mark.parametrize(
    ("building", "running", "size"),
    [
        (["--maxShapes=x:9"], [], "9"),
        (["--minShapes=x:3"], [], "3"),
        (["--minShapes=x:3", "--optShapes=x:4", "--maxShapes=x:9"], [], "4"),
        (PROFILES, [], "2"),
        (PROFILES, ["--useProfile=1"], "9"),
        (PROFILES, ["--useProfile=1", "--shapes=x:8"], "8"),
    ],
)
def test_the_timed_shape_comes_from_the_profile_which_the_engine_keeps(building, running, size):
    onnx.save(identity_model(onnx.TensorProto.FLOAT, ["n"]), "m.onnx")
    assert output_of("--onnx=m.onnx", "--saveEngine=m.plan", *building, *running)["dimensions"] == size
    assert output_of("--loadEngine=m.plan", *running)["dimensions"] == size


def test_raw_files_have_the_types_of_the_input_formats():
    graph = "g (float[n] x, int64[n] k) => (float[n] y) { f = Cast<to = 1>(k)  y = Add(x, f) }"
    onnx.save(parse_model(graph), "m.onnx")
    np.float16([0.5, -2, 3.25, 1000]).tofile("x.bin")
    np.int32([1, 2, -3, 70000]).tofile("k.bin")
    files = "--loadInputs=k:k.bin,x:x.bin"
    built = output_of("--onnx=m.onnx", "--saveEngine=m.plan", "--inputIOFormats=fp16:chw,int32:chw", files)
    assert built["values"] == output_of("--loadEngine=m.plan", files)["values"] == [1.5, 0, 0.25, 71000]
    refused = trtexec("--onnx=m.onnx", "--inputIOFormats=int8:chw", files, status=2)
    assert "needs a scale" in refused.stderr and "&&&& FAILED" in refused.stdout


def vectorised(x, width):
    return np.pad(x, [(0, 0), (0, -x.shape[1] % width)] + [(0, 0)] * (x.ndim - 2), constant_values=-1)


LAYOUTS = {
    "hwc8+chw": lambda x: x,
    "hwc": lambda x: x.transpose(0, 2, 3, 1),
    "hwc8": lambda x: vectorised(x, 8).transpose(0, 2, 3, 1),
    "chw2": lambda x: vectorised(x, 2).reshape(2, 3, 2, 3, 4).transpose(0, 1, 3, 4, 2),
    "chw32": lambda x: vectorised(x, 32).transpose(0, 2, 3, 1),
    "dhwc": lambda x: x.transpose(1, 2, 3, 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_raw_files_have_the_layouts_of_the_input_formats(layout):
    onnx.save(identity_model(onnx.TensorProto.FLOAT, [2, 5, 3, 4]), "m.onnx")
    LAYOUTS[layout](np.arange(120, dtype=np.float32).reshape(2, 5, 3, 4)).tofile("x.bin")
    output = output_of("--onnx=m.onnx", f"--inputIOFormats={layout}", "--loadInputs=x:x.bin")
    assert (output["dimensions"], output["values"]) == ("2x5x3x4", list(range(120)))


def test_the_lines_and_fields_that_scripts_read():
    exports = ["--exportTimes=t.json", "--exportProfile=p.json", "--exportLayerInfo=l.json", "--dumpProfile"]
    text = trtexec(f"--onnx={MODEL}", "--warmUp=0", "--duration=0", "--iterations=20", *exports).stdout
    lines = dict(re.findall(r"(?m)^\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] ([\w ]+): (.*)$", text))
    assert {"Throughput", "Enqueue Time", "H2D Latency", "D2H Latency", "Total Host Walltime"} < set(lines)
    assert "Timing trace has 20 queries over" in text

    runs = read("t.json")
    stages = {f"{edge}{stage}Ms" for edge in ("start", "end") for stage in ("Enq", "H2d", "Compute", "D2h")}
    assert set(runs[0]) == stages | {"h2dMs", "computeMs", "d2hMs", "latencyMs"}
    ms = sorted(run["computeMs"] for run in runs)
    expected = {"min": ms[0], "max": ms[19], "mean": np.mean(ms), "median": np.median(ms)}
    expected |= {"percentile(90%)": ms[17], "percentile(95%)": ms[18], "percentile(99%)": ms[19]}
    for line in ("GPU Compute Time", "Latency"):
        figures = {name: float(value) for name, value in re.findall(r"(\S+) = (\S+) ms", lines[line])}
        assert figures == pytest.approx(expected, rel=1e-5)
    assert float(lines["Total GPU Compute Time"].split()[0]) == pytest.approx(sum(ms) / 1e3, rel=1e-5)

    _, *layers = read("p.json")
    # Half of the 20 runs take at least the median.
    assert all(0 < 10 * layer["medianMs"] <= layer["timeMs"] for layer in layers)
    assert "=== Profile (20 iterations ) ===" in text
    assert f"{layers[0]['medianMs']:.4f}" in next(
        row for row in text.splitlines() if layers[0]["name"] in row
    )
    assert read("l.json")["Bindings"] == ["ids", "mask", "hidden"]
    assert any("node_embedding" in name for name in read("l.json")["Layers"])


def test_a_flag_without_meaning_gets_one_line():
    flags = [
        "--workspace=4096",
        "--memPoolSize=workspace:1G",
        "--memPoolSize=dlaSRAM:1",
        "--int8",
        "--useCudaGraph",
        "--threads",
        "--noSpinWait",
        "--l2LimitForTiling=1024",
        "--decomposableAttentions=*",
        "--markUnfusedTensorsAsDebugTensors",
        "--saveDebugTensors=a:a.bin",
        "--distributiveIndependence",
        "--tuneBuildRoutes=-x=[a|b]",
    ]
    lines = trtexec(f"--onnx={MODEL}", "--buildOnly", *flags).stderr.splitlines()
    assert sorted(line.split()[1] for line in lines) == sorted({flag.split("=")[0] for flag in flags})
    assert all("has no effect" in line for line in lines)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--fp61", "--fp61"),
        ("--shapes=idz:1x2", "'idz'"),
        ("--loadInputs=ids.bin", "NAME:FILE"),
        ("--duration=long", "--duration"),
        ("--percentile=101", "--percentile"),
        ("--infStreams=0", "--infStreams"),
        ("--plugins=absent.so", "absent.so"),
        ("--shapes=ids:1x-2", "found [1, -2] for 'ids'"),
        ("--useProfile=1", "--useProfile: expected at most 0, found 1"),
        ("--profile=1", "for profile 0"),
        ("--profile=one", "expected an index"),
        ("--minShapes=idz:1x2", "'idz'"),
        ("--inputIOFormats=fp61:chw", "fp61"),
        ("--inputIOFormats=dla_linear", "dla_linear"),
        ("--inputIOFormats=chw,chw,chw", "or 2 for the model's inputs, found 3"),
        ("--loadRefOutputs=hidden:h.bin", "--loadRefOutputs is not supported"),
        ("--exportTimes=absent/t.json", "absent/t.json"),
    ],
)
def test_errors(flag, words):
    brief = [other for other in BRIEF if other.split("=")[0] != flag.split("=")[0]]
    result = trtexec(f"--onnx={MODEL}", *brief, flag, status=2)
    assert words in result.stderr
    assert "PASSED" not in result.stdout


def test_the_manuals_example():
    shutil.copytree(MODEL.parent, ".", dirs_exist_ok=True)
    assert run_manual("trtexec.md", ".").count("&&&& PASSED") == 2
