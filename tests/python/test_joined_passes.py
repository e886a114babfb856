"""Work that the CPU joins to save a pass over memory: pairs of steps, reductions, and windows with their
transposes."""

import numpy as np
import onnx
import pytest
from single_node import RANDOM, check, floats, node_model, reals
from support import assert_right, make_session


def graph_of(session):
    return session.inspect().graph


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64, np.int8, np.uint8])
@pytest.mark.parametrize(("low", "high"), [(2, 9), (9, 2)])
def test_a_clamp(dtype, low, high):
    x = RANDOM.integers(0, 14, 9001).astype(dtype)
    if x.dtype.kind == "f":
        x[:3] = np.nan, np.inf, -np.inf
    check("Clip", x, dtype(low), dtype(high), answers=[np.minimum(np.maximum(x, dtype(low)), dtype(high))])


def test_a_scale_and_a_shift_round_twice():
    session = make_session(
        "g (float[n] x) => (float[n] y) <float a = {0.3}, float b = {-0.7}> { t = Mul(x, a) y = Add(t, b) }"
    )
    x = floats(5000)
    assert session.run(None, {"x": x})[0].tobytes() == (x * np.float32(0.3) + np.float32(-0.7)).tobytes()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_a_cast_to_a_short_integer_saturates(dtype):
    x = np.resize([np.nan, np.inf, -np.inf, 1e12, -1e12, 99.9, -0.9, 32767.5], 100)
    limits = np.iinfo(dtype)
    answer = np.trunc(np.nan_to_num(x)).clip(limits.min, limits.max).astype(dtype)
    check("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), answers=[answer])


@pytest.mark.parametrize("name", ["Sin", "Cos"])
def test_sines_of_doubles(name):
    x = np.concatenate([RANDOM.uniform(-800, 800, 999), np.arange(-400, 400) * np.pi / 2, [0, 1e-300, 1e22]])
    model, feed = node_model(name, [x])
    np.testing.assert_allclose(make_session(model).run(None, feed)[0], getattr(np, name.lower())(x), 2e-15)


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(255), np.int8(-128), np.int8(3)])
def test_quantising_rounds_halves_to_even_before_the_zero_point(zero):
    x = np.float32([*(np.arange(-1100, 1100) / 4), np.inf, -np.inf, 1e30, np.nan])
    limits = np.iinfo(zero.dtype)
    answer = np.nan_to_num((np.round(x) + zero).clip(limits.min, limits.max)).astype(zero.dtype)
    for known in ({}, {"constant": (1, 2)}):
        model, feed = node_model("QuantizeLinear", [x, np.float32(1), zero], **known)
        assert make_session(model).run(None, feed)[0].tolist() == answer.tolist()


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("first", ["x", "half"])
def test_a_sum_with_dequantised_bytes_rounds_each_step(dtype, first):
    session = make_session(f"""g (float[n] x, {dtype}[n] codes) => (float[n] y)
        <float scale = {{0.3}}, {dtype} zero = {{7}}, float half = {{0.5}}> {{
        t = DequantizeLinear(codes, scale, zero) y = Add({first}, t)
    }}""")
    x, codes = floats(1001), RANDOM.integers(0, 256, 1001).astype(dtype)
    answer = (x if first == "x" else np.float32(0.5)) + (np.float32(codes) - 7) * np.float32(0.3)
    assert session.run(None, {"x": x, "codes": codes})[0].tobytes() == answer.tobytes()


SHAPES = [
    (1, 70001, 1),
    (3, 20000, 1),
    (5000, 7, 1),
    (2, 900, 33),
    (1, 70, 9000),
    (40, 3, 50),
    (2, 0, 3),
    (0, 2, 3),
]


@pytest.mark.parametrize("shape", SHAPES)
def test_reductions_of_one_tensor(shape):
    text = """g (float[a, b, c] x) => (float[a, 1, c] mean, float[a, 1, c] high, float[a, 1, c] low) <int64[1] axes = {1}> {
        t = Abs(x)
        mean = ReduceMean(t, axes) high = ReduceMax(t, axes) low = ReduceMin(t, axes)
    }"""
    x = floats(*shape)
    sessions = [make_session(text, intra_op_num_threads=threads) for threads in (1, 3)]
    assert graph_of(sessions[0]).count("JoinedReductions") == 1
    one, three = (session.run(None, {"x": x}) for session in sessions)
    for found, same, answer in zip(
        one, three, make_session(text, reference=True).run(None, {"x": x}), strict=True
    ):
        assert found.tobytes() == same.tobytes()
        np.testing.assert_allclose(found, answer, 1e-6)


@pytest.mark.parametrize("odd", [[], [np.nan], [np.inf], [np.inf, -np.inf], [3e38, 3e38, -3e38, -3e38]])
@pytest.mark.parametrize("place", [0, 4097, 69990])
def test_extremes_see_what_is_not_finite(odd, place):
    x = floats(70001)
    x[place : place + len(odd)] = odd
    session = make_session(
        "g (float[n] x) => (float[1] high, float[1] low) { high = ReduceMax(x) low = ReduceMin(x) }"
    )
    assert "JoinedReductions" in graph_of(session)
    np.testing.assert_array_equal(session.run(None, {"x": x}), [[x.max()], [x.min()]])
    check("ReduceMax", x, answers=[reals(x.max())])
    check("ReduceMin", x, answers=[reals(x.min())])


@pytest.mark.parametrize("seed", range(40))
def test_a_lone_window_in_bands(seed):
    random = np.random.default_rng(seed)
    rank, channels = seed % 3 + 1, int(random.choice([17, 24, 64]))
    sides = [[3001], [67, 23], [11, 9, 8]][rank - 1]
    size = random.integers(1, 5, rank)
    window = {
        "kernel_shape": size,
        "strides": random.integers(1, 4, rank),
        "pads": random.integers(0, np.tile(size, 2)),
    }
    x = floats(seed % 2 + 1, channels, *sides)
    check("AveragePool", x, count_include_pad=seed // 2 % 2, **window)
    check("MaxPool", x.astype(np.float16), **window)
    window |= {"dilations": random.integers(1, 3, rank), "pads": random.integers(0, 9, 2 * rank)}
    outputs = channels * int(random.choice([1, 2]))
    check("Conv", x, floats(outputs, 1, *size), floats(outputs), group=channels, **window)


@pytest.mark.parametrize("channels", [1, 3, 9])
def test_a_lone_shallow_convolution(channels):
    image = RANDOM.integers(0, 256, (2, channels, 20, 75), np.uint8)
    check(
        "ConvInteger",
        image,
        RANDOM.integers(0, 256, (21, channels, 3, 3), np.uint8),
        np.uint8(255),
        pads=[1] * 4,
    )
    check("Conv", floats(*image.shape), floats(21, channels, 3, 2), floats(21), strides=[1, 2])


@pytest.mark.parametrize("dtypes", [(np.uint8, np.int8), (np.int8, np.uint8), (np.uint8, np.uint8)])
def test_integer_sums_that_float32_cannot_hold(dtypes):
    a, b = (
        RANDOM.integers(90, 128, shape).astype(dtype)
        for shape, dtype in zip([(2, 5, 3001), (3001, 37)], dtypes, strict=True)
    )
    answer = (np.int32(a) - 3) @ (np.int32(b) - 1)
    assert answer.min() > 2**24
    check("MatMulInteger", a, b, dtypes[0](3), dtypes[1](1), answers=[answer])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scale", [0.5, 2])
def test_resizing_many_tiny_planes(dtype, mode, scale):
    x = RANDOM.integers(0, 256, (3, 47, 6, 8)).astype(dtype)
    model, feed = node_model("Resize", [x, None, reals(1, 1, scale, scale)], constant=(2,), mode=mode)
    session = make_session(model)
    apart = [session.run(None, {"x0": plane[None, None]})[0] for plane in x.reshape(-1, 6, 8)]
    found = session.run(None, feed)[0]
    assert_right(found, np.reshape(apart, found.shape))


def test_one_step_is_taken_again_for_each_reader():
    session = make_session("""g (float[n, m] x, float[n, 1] mean) => (float[n, m] y, float[n, m] z) {
        t = Sub(x, mean) y = Exp(t) z = Abs(t)
    }""")
    assert graph_of(session).count("Map{") == 2
    x, mean = floats(5, 7), floats(5, 1)
    for found, answer in zip(
        session.run(None, {"x": x, "mean": mean}), [np.exp(x - mean), abs(x - mean)], strict=True
    ):
        assert_right(found, answer)
