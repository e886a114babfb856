"""No command or call writes over a file that it reads, or writes two things to one file."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import command, parse_model

import unbent

GRAPH = """g (float[4] x, bool c) => (float[4] y) {
    y = If(c) <then_branch = a () => (float[4] t) { t = Add(x, w) }, else_branch = b () => (float[4] e) { e = Neg(x) }> }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Has external data of a weight, of a weight that is not used, and of one in a subgraph."""
    monkeypatch.chdir(tmp_path)
    model = parse_model(GRAPH)
    for graph, name in (
        (model.graph, "w"),
        (model.graph, "spare"),
        (model.graph.node[0].attribute[0].g, "inner"),
    ):
        graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), name))
    onnx.save(model, "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    np.savez("in.npz", x=np.zeros(4, np.float32), c=True)
    np.save("x.npy", np.zeros(4, np.float32))
    np.savez("answers.npz", y=np.ones(4, np.float32))
    Path("sub").mkdir()
    Path("sub/operators.so").write_bytes(b"refused before it is loaded")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(*arguments, **options):
    before = contents()
    assert "would overwrite" in command(*arguments, status=2, **options).stderr
    assert contents() == before


FED = "m.onnx --plugins sub --inputs in.npz x=x.npy"
TRTEXEC = "trtexec --onnx=m.onnx --plugins=sub/operators.so --loadInputs=c:in.npz,x:x.npy"
WRITERS = [
    f"build {FED} -o",
    f"run {FED} --save",
    f"bench {FED} --profile --trace",
    f"inspect {FED} --html",
    *(f"{name} {FED} --tune --timing-cache" for name in ("build", "run", "bench", "bisect")),
    *(
        f"{TRTEXEC} --{flag}"
        for flag in ("saveEngine", "timingCacheFile", "exportTimes", "exportProfile", "exportOutput")
    ),
]


@pytest.mark.parametrize("writer", WRITERS)
def test_every_writer_spares_every_file_that_is_read(writer):
    for target in ("m.onnx", "w", "spare", "inner", "in.npz", "x.npy", "sub/operators.so"):
        assert_refused(*writer.split(), target)


@pytest.mark.parametrize("target", ["m.onnx", "w", "in.npz", "answers.npz"])
def test_no_spelling_or_link_hides_a_clash(target):
    os.link(target, "hard")
    os.symlink(f"../{target}", "sub/soft")
    os.symlink("..", "sub/up")
    for path in (
        f"./{target}",
        f"sub/../{target}",
        Path(target).absolute(),
        "hard",
        "sub/soft",
        f"sub/up/{target}",
    ):
        assert_refused("run", "m.onnx", "--inputs", "in.npz", "--expect", "y=answers.npz", "--save", path)


def test_paths_that_are_not_given_clash_too():
    os.link("m.onnx", "m.unbent")
    os.symlink("w", "unbent-trace.json")
    assert_refused("build", "m.onnx")
    assert_refused("bench", "m.onnx", "--profile")
    assert_refused("serve", "m.onnx", "--port", 0, "--tune", env={"UNBENT_TIMING_CACHE": "w"})


def test_two_outputs_cannot_share_a_file():
    os.symlink("../new", "sub/dangling")
    for other in ("new", "sub/../new", "sub/dangling"):
        assert_refused("trtexec", "--onnx=m.onnx", "--exportTimes=new", f"--exportOutput={other}")
        assert_refused("build", "m.onnx", "-o", "new", "--tune", "--timing-cache", other)
    assert_refused("bisect", "m.onnx", "-o", "sub", "--tune", "--timing-cache", "sub/io.npz")
    command("trtexec", "--onnx=m.onnx", "--duration=0", "--exportTimes=/dev/null", "--exportOutput=/dev/null")


def test_an_engine_file_is_rebuilt_onto_itself_and_by_nothing_else():
    command("build", "m.onnx")
    command("build", "m.unbent")
    command("trtexec", "--loadEngine=m.unbent", "--saveEngine=./m.unbent", "--skipInference")
    unbent.build_engine("m.unbent", "m.unbent")
    assert_refused("inspect", "m.unbent", "--html", "m.unbent")
    assert_refused("build", "m.unbent", "--tune", "--timing-cache", "m.unbent")
    assert_refused("trtexec", "--onnx=m.onnx", "--loadEngine=m.unbent", "--saveEngine=m.onnx")
    for _ in range(2):
        command("run", "m.unbent", "--inputs", "in.npz", "--expect", "answers.npz", "--save", "out.npz")


@pytest.mark.parametrize("target", ["m.onnx", "w", "spare"])
def test_the_library_refuses_too(target):
    before = contents()
    with pytest.raises(unbent.Error, match="would overwrite the model"):
        unbent.build_engine("m.onnx", target)
    with pytest.raises(unbent.Error, match="would overwrite the model"):
        unbent.build_engine("m.onnx", "new", unbent.SessionOptions(tune=True, timing_cache=target))
    assert contents() == before
