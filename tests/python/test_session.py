"""The Python package: values in and out, errors, and ways to stop a run."""

import gc
import threading

import numpy as np
import onnx
import pytest
from support import (
    ENDLESS_DOUBLING,
    ENDLESS_LOOP,
    FIXTURES,
    ROOT,
    assert_right,
    identity_model,
    make_session,
    parse_model,
    python,
    python_of,
)

import unbent
import unbent.backend
from unbent._dtypes import STRING, TYPES

AFFINE = "g (float[n,3] x) => (float[n,3] y, float[n,3] z) <float two = {2}> { y = Mul(x, two)  z = Neg(x) }"
X = np.arange(12, dtype=np.float32).reshape(4, 3)
ENDLESS = {"go": np.array(True), "x": np.float32([1])}


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def field_of_records(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", "u1")])
    records["value"] = array
    return records["value"]


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


LAYOUTS = {
    "fortran": np.asfortranarray(X),
    "reversed": X[::-1, ::-1],
    "every_other": X[::2],
    "broadcast": np.broadcast_to(X[1], (5, 3)),
    "read_only": np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
    "big_endian": X.astype(">f4"),
    "unaligned": unaligned(X),
    "field": field_of_records(X),
    "empty": X[:0],
    "empty_unaligned": unaligned(X)[:0],
    "nested_list": X.tolist(),
}


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout_is_read_and_left_unchanged(name, reference):
    x = LAYOUTS[name]
    before = np.array(x, np.float32)
    y, z = make_session(AFFINE, reference=reference).run(None, {"x": x})
    np.testing.assert_array_equal(y, 2 * before, strict=True)
    np.testing.assert_array_equal(z, -before, strict=True)
    np.testing.assert_array_equal(x, before)


def test_dlpack_in_and_out():
    (z,) = make_session(AFFINE).run(["z"], {"x": OnlyDlpack(X.copy())})
    np.testing.assert_array_equal(np.from_dlpack(z), -X)


@pytest.mark.parametrize("shape", [(), (2, 3), (0, 2)])
@pytest.mark.parametrize("code", [code for code in TYPES if code != STRING])
def test_every_number_type(code, shape):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    x = np.resize(np.float32([1, -2, 0.5, 4, 0]), shape).astype(np.int8).astype(dtype).T
    session = make_session(identity_model(code, x.shape))
    (y,) = session.run(None, {"x": x})
    assert (y.dtype, y.shape, y.tobytes()) == (dtype, x.shape, x.tobytes())
    assert session.get_inputs()[0].type == f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"


@pytest.mark.parametrize(("size", "place"), [(3, 1), (1000, 999), (1000, 70), (900_000, 800_001)])
@pytest.mark.parametrize("byte", [2, 255])
def test_any_byte_but_zero_is_true(size, place, byte):
    session = make_session("g (bool[n] x) => (int64[n] y) { y = Cast<to = 7>(x) }", intra_op_num_threads=2)
    x = np.resize(np.uint8([1, 0, 0]), size)
    x[place] = byte
    assert_right(session.run(None, {"x": x.view(bool)})[0], np.int64(x != 0))
    assert_right(session.run(None, {"x": x[::-1].view(bool)})[0], np.int64(x[::-1] != 0))
    assert_right(session.stream({"x": 0}).push({"x": x.view(bool)})[0], np.int64(x != 0))
    assert x[place] == byte


@pytest.mark.parametrize(
    "convert", [list, np.array, lambda x: np.array(x, object), lambda x: np.char.encode(x)]
)
def test_strings(convert):
    texts = [["", "été"], ["a\0b", "🙂"]]
    (y,) = make_session(identity_model(STRING, [2, 2])).run(None, {"x": convert(texts)})
    assert (y.dtype, y.tolist()) == (object, texts)


def test_sequences_are_lists():
    session = make_session(
        "g (seq(float[?]) s, float[?] x) => (seq(float[?]) t) { t = SequenceInsert(s, x) }"
    )
    assert session.get_inputs()[0].type == "seq(tensor(float))"
    for given in ([], [X[0], X[1, :2]]):
        (found,) = session.run(None, {"s": given, "x": X[:, 0]})
        assert [array.tolist() for array in found] == [array.tolist() for array in (*given, X[:, 0])]


def test_an_absent_optional_is_none():
    graph = "g (optional(float[3]) x) => (bool has, optional(float[3]) y) { has = OptionalHasElement(x)  y = Identity(x) }"
    session = make_session(graph)
    assert session.run(None, {"x": None}) == session.run(None, {}) == [False, None]
    has, y = session.run(None, {"x": X[0]})
    assert (has.item(), y.tolist()) == (True, [0, 1, 2])


def test_an_initializer_can_be_overridden():
    session = make_session("g (int64 x, int64 k) => (int64 y) <int64 k = {10}> { y = Add(x, k) }")
    assert [value.name for value in session.get_inputs() + session.get_overridable_initializers()] == [
        "x",
        "k",
    ]
    assert [session.run(None, feed)[0] for feed in ({"x": 1}, {"x": 1, "k": np.int64(5)}, {"x": 2})] == [
        11,
        6,
        12,
    ]


def test_outputs_belong_to_the_caller():
    graph = "g (float[n,3] x) => (float[n,3] same, float[1] fixed, float[n,3] y) <float[1] k = {7}> { same = Identity(x)  fixed = Identity(k)  y = Neg(x) }"
    session, x = make_session(graph), X.copy()
    for output in session.run(None, {"x": x}):
        output[...] = 99
    same, fixed, y = session.run(None, {"x": x})
    session.run(None, {"x": 5 * x})
    x[...] = 0
    del session
    gc.collect()
    assert (same.tolist(), fixed.tolist(), y.tolist()) == (X.tolist(), [7], (-X).tolist())


@pytest.mark.parametrize(
    ("names", "feed", "words"),
    [
        (None, {}, ["'x'"]),
        (None, {"x": X, "extra": X}, ["'extra'"]),
        (None, {"x": None}, ["'x'"]),
        (None, {"x": X.astype(np.float64)}, ["'x'", "float32", "float64"]),
        (None, {"x": X.astype(np.complex64)}, ["'x'", "complex64"]),
        (None, {"x": X.T}, ["'x'", "3", "4"]),
        (None, {"x": X[0]}, ["'x'"]),
        (None, {"x": [[1, 2, 3], [4]]}, ["'x'"]),
        (None, {"x": "text"}, ["'x'"]),
        (None, {"x": np.array([None])}, ["'x'"]),
        (None, {1: X}, ["int"]),
        (["w"], {"x": X}, ["'w'"]),
        ("y", {"x": X}, ["list"]),
    ],
)
def test_a_wrong_call_is_named_and_the_session_lives(names, feed, words):
    session = make_session(AFFINE)
    with pytest.raises(unbent.Error) as raised:
        session.run(names, feed)
    assert all(word in str(raised.value) for word in words), raised.value
    np.testing.assert_array_equal(session.run(["z", "y", "z"], {"x": X}), [-X, 2 * X, -X])


def test_a_list_is_not_rounded_to_integers():
    with pytest.raises(unbent.Error, match="'x'.*int64"):
        make_session(identity_model(onnx.TensorProto.INT64, [1])).run(None, {"x": [1.5]})


@pytest.mark.parametrize("reference", [False, True])
def test_an_index_out_of_range_is_named(reference):
    session = make_session(
        "g (float[4,3] x, int64[1] at) => (float[1,3] y) { y = Gather(x, at) }", reference=reference
    )
    with pytest.raises(unbent.Error, match="4711"):
        session.run(None, {"x": X, "at": [4711]})
    assert session.run(None, {"x": X, "at": [-1]})[0].tolist() == [[9, 10, 11]]


def test_every_unsupported_operator_is_listed_at_load():
    with pytest.raises(unbent.Error, match="(?s)(?=.*Frobnicate)(?=.*Twiddle)"):
        make_session("g (float[1] x) => (float[1] z) { y = other.Frobnicate(x)  z = Twiddle(y) }")


@pytest.mark.parametrize(
    "options", [{"precision": "fp8"}, {"intra_op_num_threads": -2}, {"memory_limit": -1}]
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(unbent.Error, match=next(iter(options))):
        make_session(AFFINE, **options)


def test_inspect():
    path = FIXTURES / "minilm/model.onnx"
    tuned, plain = (
        make_session(path, intra_op_num_threads=3).inspect(),
        make_session(path, reference=True).inspect(),
    )
    assert (tuned.fused_attention, tuned.missed_attention, tuned.threads) == (2, [], 3)
    assert sum(tuned.operator_counts.values()) < sum(plain.operator_counts.values())


@pytest.mark.parametrize("reference", [False, True])
def test_a_run_can_be_stopped(reference):
    """The timer's thread can set the flag only because the run has released the GIL."""
    session, options = make_session(ENDLESS_LOOP, reference=reference), unbent.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for stopping in (options, unbent.RunOptions(timeout=0.05)):
        with pytest.raises(unbent.Cancelled):
            session.run(None, ENDLESS, stopping)
    options.terminate = False
    assert session.run(None, ENDLESS | {"go": False}, options)[0] == [1]


@pytest.mark.parametrize("reference", [False, True])
def test_endless_growth_meets_the_memory_limit(reference):
    session = make_session(ENDLESS_DOUBLING, memory_limit=2**24, reference=reference)
    with pytest.raises(unbent.Error, match="memory"):
        session.run(None, ENDLESS)
    assert session.run(None, ENDLESS | {"go": False})[0] == [1]


def test_ctrl_c_raises_keyboard_interrupt():
    python("""
        import os, signal, threading, pytest, support
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = support.make_session(support.ENDLESS_LOOP)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            session.run(None, {"go": True, "x": [1]})
        assert session.run(None, {"go": False, "x": [1]})[0] == [1]
    """)


def test_only_numpy_is_imported():
    python(
        """
        import sys, unbent
        unbent.InferenceSession(sys.argv[1]).run(None, {"x": [1]})
        assert not {"ml_dtypes", "onnx", "onnxruntime", "torch"} & set(sys.modules)
        """,
        FIXTURES / "doubling/model.onnx",
    )


def test_onnx_backend():
    assert unbent.backend.supports_device("CPU")
    assert not unbent.backend.supports_device("CUDA:0")
    np.testing.assert_array_equal(unbent.backend.prepare(parse_model(AFFINE)).run([X])["z"], -X)
    (found,) = unbent.backend.run_node(onnx.helper.make_node("Sub", ["a", "b"], ["c"]), [X, X[0]])
    np.testing.assert_array_equal(found, X - X[0])


def test_the_manuals_examples_run():
    assert "['batch', 3, 32, 128]" in python(python_of("python.md"), cwd=ROOT).stdout
