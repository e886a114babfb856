"""What an OrtValue's address holds, and what a pointer is read as; ONNX Runtime is the oracle where it can be."""

import ctypes

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from support import parse_model

import unbent

both = pytest.mark.parametrize("runtime", [unbent, onnxruntime], ids=lambda module: module.__name__)
X = np.arange(12, dtype=np.float32).reshape(3, 4)
NEGATE = parse_model("g (float[n,m] x) => (float[n,m] y) { y = Neg(x) }").SerializeToString()
UNALIGNED = np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)
UNALIGNED[...] = X
LAYOUTS = {
    "transposed": X.T,
    "stepped": X[:, ::2],
    "reversed": X[::-1],
    "broadcast": np.broadcast_to(X[1], X.shape),
    "read_only": np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
    "unaligned": UNALIGNED,
    "big_endian": X.astype(">f4"),
}


def memory_of(value):
    return ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_address_holds_the_elements_in_order(layout):
    array = LAYOUTS[layout]
    dense = np.array(array, np.float32, order="C")
    value = unbent.OrtValue.ortvalue_from_numpy(array)
    assert memory_of(value) == dense.tobytes()
    assert memory_of(unbent.OrtValue.ortvalue_from_numpy_with_onnx_type(array, 6)) == dense.tobytes()
    if layout != "big_endian":  # which ONNX Runtime misreads, and DLPack lacks
        assert memory_of(onnxruntime.OrtValue.ortvalue_from_numpy(array)) == dense.tobytes()
    if layout in ("transposed", "stepped"):
        assert memory_of(unbent.OrtValue.from_dlpack(array)) == dense.tobytes()

    session, out = unbent.InferenceSession(NEGATE), unbent.OrtValue.ortvalue_from_numpy(dense.T.copy().T)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, value.shape(), value.data_ptr())
    binding.bind_output("y", "cpu", 0, np.float32, out.shape(), out.data_ptr())
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(out.numpy(), -dense)
    out.update_inplace(array)
    assert memory_of(out) == dense.tobytes()


def test_a_read_only_array_is_never_written():
    array, session = LAYOUTS["read_only"], unbent.InferenceSession(NEGATE)
    value, binding = unbent.OrtValue.ortvalue_from_numpy(array), session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y")
    value.update_inplace(2 * X.ravel())
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], -2 * X)
    np.testing.assert_array_equal(array, X)

    value = unbent.OrtValue.ortvalue_from_numpy(array)
    assert value.data_ptr() == array.ctypes.data
    with pytest.raises(unbent.Error, match="read-only"):
        value.update_inplace(X)


@both
@pytest.mark.parametrize(
    ("name", "code", "elements", "halved"),
    [
        ("int4", 22, [2, 4, -2, -8, 6], "21cf03"),
        ("uint4", 21, [2, 4, 14, 8, 6], "214703"),
        ("int2", 26, [-2, 0, 0, 1, -2], "0303"),
        ("uint2", 25, [2, 0, 0, 1, 2], "0101"),
    ],
)
def test_narrow_elements_are_packed(runtime, name, code, elements, halved):
    graph = f"""g ({name}[5] x) => (float[5] y, {name}[5] z) <float one = {{1}}, float two = {{2}}> {{
        y = DequantizeLinear(x, one)  z = QuantizeLinear<output_dtype = {code}>(y, two) }}"""
    session = runtime.InferenceSession(parse_model(graph, 25).SerializeToString())
    packed = bytes.fromhex("428e06" if name.endswith("4") else "4202")
    x, z = np.frombuffer(packed.ljust(5, b"\xff"), np.uint8).copy(), np.full(5, 0xAA, np.uint8)
    value = runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(x, code)
    assert (value.shape(), value.data_ptr(), memory_of(value)) == ([5], x.ctypes.data, packed)

    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, code, [5], x.ctypes.data)
    binding.bind_output("y")
    binding.bind_output("z", "cpu", 0, code, [5], z.ctypes.data)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].numpy().tolist() == elements
    assert z.tobytes().hex() == halved.ljust(10, "a")
    assert memory_of(session.run_with_ort_values(["z"], {"x": value})[0]).hex() == halved
    x[:] = 0
    session.run_with_iobinding(binding)
    assert not binding.get_outputs()[0].numpy().any()


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float4_e2m1fn])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 3)])
def test_arrays_of_narrow_elements_survive_packing(dtype, shape):
    array = np.resize([1, 2, 3, 0, -1], shape).astype(dtype).T
    value = unbent.OrtValue.ortvalue_from_numpy(array)
    np.testing.assert_array_equal(value.numpy(), array, strict=True)
    other = unbent.OrtValue.ortvalue_from_shape_and_type(array.shape, dtype)
    other.update_inplace(value)
    assert memory_of(other) == memory_of(value)
    assert value.tensor_size_in_bytes() == -(-array.size // (4 if dtype is ml_dtypes.uint2 else 2))
