"""Tensor files as users have them, read and written by the command and checked by NumPy."""

import gzip
import io
import pickle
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


def test_the_first_bytes_tell_the_format_whatever_the_name(tmp_path):
    single, tensor = io.BytesIO(), onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, (2, 3, 4), FLOATS.flat)
    np.save(single, FLOATS)
    files = [single.getvalue(), npz(x=FLOATS), tensor.SerializeToString()]
    files.append(onnx.numpy_helper.from_array(FLOATS, "x").SerializeToString())
    for name in ("X.NPY", "x.npz", "x.pb", "x.bin", "x", "x.npy (1)"):
        for contents in files:
            (tmp_path / name).write_bytes(contents)
            echo(onnx.TensorProto.FLOAT, name, shape=["n", 3, 4])
            assert_echoed(FLOATS)
        FLOATS.tofile(name)
        echo(onnx.TensorProto.FLOAT, name)
        assert_echoed(FLOATS)


@pytest.mark.parametrize(
    "array", [np.int64([3, 300]), np.array(True), np.zeros((0, 2), "f4"), np.array(["a"])]
)
def test_a_proto_of_any_layout_is_known_without_its_ending(tmp_path, array):
    code = (
        onnx.TensorProto.STRING
        if array.dtype.kind == "U"
        else onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    )
    onnx.save_tensor(onnx.helper.make_tensor("x", code, array.shape, array.ravel().tolist()), "x.dat")
    echo(code, "x.dat", shape=[None] * array.ndim)
    assert_echoed(array)


TEXTS = [
    "1 2 3 4\n",
    "1.25",
    "[0.5, -1e-3]",
    "nan,inf\n",
    "largeur;durée\r\n1,5;2,5\r\n3;4\r\n",
    "name,width,a",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
def test_text_is_refused_even_if_its_size_fits(tmp_path, encoding):
    for text in TEXTS:
        contents = text.encode(encoding)
        (tmp_path / "x.bin").write_bytes(contents)
        for shape in (["n"], [len(contents) // 4]):
            assert "this is text" in echo(onnx.TensorProto.FLOAT, "x.bin", shape=shape, status=2).stderr, text
    (tmp_path / "x.bin").write_text("1,2,3")
    assert "this is text" in echo(onnx.TensorProto.UINT8, "x.bin", shape=[5], status=2).stderr


@pytest.mark.parametrize(
    "array",
    [
        np.float32([0.7]),
        np.float32([0.7, 0.9] * 50),
        np.full(100, 0.65, np.float16),
        np.arange(40, 120, dtype=np.uint8),
        np.uint8([10]),
        np.int16([49, 32, 50, 10]),
        np.int32([49, 32, 50, 10]),
        np.int32([8, 272, 123]),
    ],
)
def test_raw_elements_may_look_like_something_else(array):
    array.tofile("x.bin")
    echo(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), "x.bin", shape=["n"])
    assert_echoed(array)


FOREIGN = {
    "gzip": gzip.compress(bytes(96)),
    "pickle": pickle.dumps(FLOATS, 4),
    "WAV": b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0",
    "safetensors": b'\x10\0\0\0\0\0\0\0{"x":{"dtype":1}}',
    "torch.save": npz(**{"a/data.pkl": FLOATS}).replace(b"a/data.pkl.npy", b"saved/data.pkl"),
    "cut off": onnx.numpy_helper.from_array(FLOATS, "x").SerializeToString()[:40],
}


@pytest.mark.parametrize("words", FOREIGN)
def test_an_open_size_does_not_make_another_format_raw(tmp_path, words):
    (tmp_path / "x.bin").write_bytes(FOREIGN[words])
    assert words in echo(onnx.TensorProto.UINT8, "x.bin", shape=["n"], status=2).stderr


def test_save_writes_what_the_name_says(tmp_path):
    onnx.save(
        parse_model("g (float[2,3,4] x) => (float[2,3,4] y, float[2,3,4] z) { y = Neg(x) z = Abs(x) }"),
        "m.onnx",
    )
    np.save("x.npy", FLOATS)
    readers = {
        "out.npy": np.load,
        "OUT.NPY": np.load,
        "out.pb": lambda name: onnx.numpy_helper.to_array(onnx.load_tensor(name)),
        "out.bin": lambda name: np.fromfile(name, np.float32).reshape(FLOATS.shape),
    }
    run = ("run", "m.onnx", "--inputs", "x.npy", "--save")
    for name, read in readers.items():
        assert "one tensor" in command(*run, name, status=2).stderr
        assert not (tmp_path / name).exists()
        command(*run, name, "--outputs", "y")
        np.testing.assert_array_equal(read(name), -FLOATS, strict=True)
    command(*run, "out")
    assert list(np.load("out")) == ["y", "z"]
    assert "not as .csv" in command(*run, "out.csv", status=2).stderr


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
