"""`unbent trtexec`, on command lines as people have them."""

import json
import os
import re
import shutil

import answers
import numpy as np
import onnx
import pytest
from support import FIXTURES, assert_right, command, identity_model, run_manual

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


def test_a_flag_without_meaning_gets_one_line():
    flags = [
        "--workspace=4096",
        "--memPoolSize=workspace:1G",
        "--memPoolSize=dlaSRAM:1",
        "--int8",
        "--useCudaGraph",
        "--threads",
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
        ("--exportTimes=absent/t.json", "absent/t.json"),
    ],
)
def test_errors(flag, words):
    brief = [other for other in BRIEF if other.split("=")[0] != flag.split("=")[0]]
    assert words in trtexec(f"--onnx={MODEL}", *brief, flag, status=2).stderr


def test_the_manuals_example():
    shutil.copytree(MODEL.parent, ".", dirs_exist_ok=True)
    assert run_manual("trtexec.md", ".").count("&&&& PASSED") == 2
