import json

from support import FIXTURES, command


def bisect(name, folder, *flags, status):
    case = FIXTURES / name
    return command(
        "bisect", case / "model.onnx", "--inputs", case / "io.npz", "--out", folder, *flags, status=status
    )


def test_a_right_model_leaves_no_case(tmp_path):
    assert "agree" in bisect("parseq_loop", tmp_path / "case", status=0).stdout
    assert not (tmp_path / "case").exists()


def test_the_case_fails_as_the_model_did_and_is_never_overwritten(tmp_path):
    # No float32 kernel is this close to the reference, which sums in float64.
    strict = ["--tolerance", "1e-12"]
    report = json.loads(bisect("resnet50", tmp_path, *strict, "--json", status=1).stdout)
    assert report["kind"] == "kernel" and report["sources"] == report["nodes"] == ["/0/0.0/Conv"]
    again = ["run", tmp_path / "model.onnx", "--inputs", tmp_path / "io.npz", "--expect", tmp_path / "io.npz"]
    command(*again, *strict, status=1)
    command(*again)
    assert "in the way" in bisect("resnet50", tmp_path, status=2).stderr
