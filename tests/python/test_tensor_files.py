"""Tensor files as users have them, read and written by the command and checked by NumPy."""

import io
import resource
import signal
import zipfile

import answers
import ml_dtypes
import numpy as np
import onnx
import pytest
from support import command, identity_model, parse_model

BLOCK = np.arange(24).reshape(2, 3, 4)
FLOATS = BLOCK.astype(np.float32)
ARRAYS = {
    **{
        code: BLOCK.astype(code)
        for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")
    },
    "big_endian": BLOCK.astype(">f8"),
    "fortran": np.asfortranarray(BLOCK.astype(">i2")),
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((2, 0, 3), np.float32),
    "text": np.array([["", "plain"], ["été", "字🙂"]]),
    "big_endian_text": np.asfortranarray(np.array([["a", "été"], ["字", ""]], ">U3")),
    "bytes": np.array([b"\xff\xfe", b"a"]),
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def echo(element_type, *arguments, shape=(2, 3, 4), source="x", **options):
    """Runs Identity, and gives the process's result."""
    onnx.save(identity_model(element_type, shape, source), "model.onnx")
    return command("run", "model.onnx", "--save", "out.npz", "--inputs", *arguments, **options)


def assert_echoed(array):
    found = answers.load("out.npz")["y"]
    assert (found.dtype, found.shape) == (array.dtype.newbyteorder("="), array.shape)
    assert np.array_equal(found, array)


@pytest.mark.parametrize("name", ARRAYS)
def test_types_and_layouts(name):
    array = ARRAYS[name]
    is_text = array.dtype.kind in "US"
    code = (
        onnx.TensorProto.STRING
        if is_text
        else onnx.helper.np_dtype_to_tensor_dtype(array.dtype.newbyteorder("="))
    )
    np.save("x.npy", array)
    np.savez_compressed("x.npz", x=array, unused=np.array([{"pickled": 1}]))
    for file in ("x.npy", "x.npz"):
        echo(code, file, shape=array.shape)
        assert_echoed(array)


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4]
)
def test_types_that_numpy_lacks(dtype):
    array = (BLOCK % 8 - 4).astype(dtype)
    np.savez("io.npz", x=array, y=array)
    echo(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), "io.npz", "--expect", "io.npz")
    assert np.array_equal(answers.load("out.npz")["y"].view(dtype), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_zip64_and_npy_versions(monkeypatch, version):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    with zipfile.ZipFile("x.npz", "w") as archive, archive.open("x.npy", "w", force_zip64=True) as entry:
        np.lib.format.write_array(entry, FLOATS, version)
    echo(onnx.TensorProto.FLOAT, "x.npz")
    assert_echoed(FLOATS)


@pytest.mark.parametrize("name", ["/model/input:0", "two words", "a=b,c", "entrée", "x.npy"])
def test_odd_names(name):
    np.savez("in put=é.npz", **{name: FLOATS})
    FLOATS.tofile("x.bin")
    for arguments in (["in put=é.npz"], [f"{name}=x.bin", "--shapes", f"{name}:2x3x4"]):
        echo(onnx.TensorProto.FLOAT, *arguments, source=name, shape=["a", "b", "c"])
        assert_echoed(FLOATS)
    onnx.save(identity_model(onnx.TensorProto.FLOAT, FLOATS.shape, result=name), "model.onnx")
    command("run", "model.onnx", "--inputs", "x.bin", "--save", "out.npz")
    assert list(np.load("out.npz")) == [name]


def test_raw_elements_fill_one_open_size():
    FLOATS.tofile("x.bin")
    echo(onnx.TensorProto.FLOAT, "x.bin", shape=["batch", 3, 4])
    assert_echoed(FLOATS)
    assert "several open sizes" in echo(onnx.TensorProto.FLOAT, "x.bin", shape=["a", "b", 4], status=2).stderr
    assert "expected 80 bytes" in echo(onnx.TensorProto.FLOAT, "x.bin", shape=["a", 5], status=2).stderr


def test_protos_go_by_name_and_else_in_order():
    onnx.save(parse_model("g (int64 a, int64 b) => (int64 y) { y = Sub(a, b) }"), "model.onnx")
    for file, value, name in (("a.pb", 7, ""), ("b.pb", 2, "b"), ("y.pb", 5, "")):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.array(value), name), file)
    command("run", "model.onnx", "--inputs", "b.pb", "a.pb", "--expect", "y.pb")
    assert "too many" in command("run", "model.onnx", "--inputs", "b.pb", "a.pb", "y.pb", status=2).stderr


def test_sequences_are_numbered_arrays():
    graph = "g (seq(int64[?]) s, int64[?] x) => (seq(int64[?]) t) { t = SequenceInsert(s, x) }"
    onnx.save(parse_model(graph), "model.onnx")
    np.savez("io.npz", **{"s[0]": [1], "x": [2, 3]})
    command("run", "model.onnx", "--inputs", "io.npz", "--save", "out.npz")
    assert {name: array.tolist() for name, array in answers.load("out.npz").items()} == {
        "t[0]": [1],
        "t[1]": [2, 3],
    }
    command("run", "model.onnx", "--inputs", "io.npz", "--expect", "out.npz")


def npy(header, data=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data


def npz(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


DAMAGED = {
    "empty.npy": (b"", "cut off"),
    "page.npy": (b"<!DOCTYPE html>", "not a .npy file"),
    "short.npy": (npy("{'descr': '<f4', 'shape': (2, 3, 4)}", bytes(95)), "cut off"),
    "huge.npy": (npy("{'descr': '<f4', 'shape': (1000000, 1000000)}"), "cut off"),
    "negative.npy": (npy("{'descr': '<f4', 'shape': (-1,)}"), "expected a size"),
    "deep.npy": (npy("{'descr': '<f4', 'shape': (" + "1," * 99 + ")}", bytes(4)), "rank 99"),
    "complex.npy": (npy("{'descr': '<c8', 'shape': ()}", bytes(8)), "'<c8'"),
    "thin.npy": (npy("{'descr': '<U0', 'shape': (1000000000000,)}"), "width 0"),
    "page.npz": (b"<!DOCTYPE html>", "not a .npz file"),
    "short.npz": (npz(x=FLOATS)[:-30], "cut off"),
    "flipped.npz": (npz(x=FLOATS).replace(FLOATS.tobytes(), FLOATS[::-1].tobytes()), "CRC"),
    "pickle.npz": (npz(x=np.array([None])), "pickled"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, name):
    contents, words = DAMAGED[name]
    (tmp_path / name).write_bytes(contents)
    message = echo(onnx.TensorProto.FLOAT, name, status=2).stderr
    assert name in message
    assert words in message


def test_a_failed_save_leaves_the_old_file(tmp_path):
    def allow_only_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    np.save("x.npy", FLOATS)
    (tmp_path / "out.npz").write_text("old")
    assert (
        "cannot write"
        in echo(onnx.TensorProto.FLOAT, "x.npy", status=2, preexec_fn=allow_only_small_files).stderr
    )
    assert (tmp_path / "out.npz").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"x.npy", "model.onnx", "out.npz"}
