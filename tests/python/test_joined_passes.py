"""Work that the CPU joins to save a pass over memory: pairs of steps, reductions, and windows with their
transposes."""

import numpy as np
import onnx
import pytest
from single_node import RANDOM, check, floats, ints, node_model, reals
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


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32])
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


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("seed", range(12))
def test_borders_on_several_axes_are_one_copy(mode, seed):
    random = np.random.default_rng(seed)
    shape = [(2, 3, 150, 131), (1, 300, 200, 3), (5, 9, 4, 7), (1, 20, 41, 50)][seed % 4]
    x = random.integers(0, 256, shape).astype([np.uint8, np.float32, np.int64][seed % 3])
    pads = np.zeros((4, 2), np.int64)
    for axis in {3, *random.integers(1, 3, 2)}:
        pads[axis] = random.integers(1, 3), random.integers(0, 3)
    check("Pad", x, pads.T.ravel(), mode=mode, answers=[np.pad(x, pads, mode)])
    model, _ = node_model("Pad", [x, pads.T.ravel()], constant=(1,), symbolic=seed < 6, mode=mode)
    counts = make_session(model).inspect().operator_counts
    assert (counts["Mosaic"], counts.get("Concat", 0)) == (1, 0)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("shape", [(300, 40, 7), (2, 3, 30000), (1, 9000, 1)])
def test_a_large_concat_of_uneven_parts(shape, axis):
    parts = [floats(*shape[:axis], size, *shape[axis + 1 :]) for size in (shape[axis], 0, 1, 3)]
    check("Concat", *parts, axis=axis, answers=[np.concatenate(parts, axis)])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("width", "turned"), [(64, 64), (46, 46), (40, 6)])
@pytest.mark.parametrize("heads", [{}, {"num_heads": 3}])
def test_a_rotary_looks_up_its_own_angles(dtype, interleaved, width, turned, heads):
    x = floats(*((2, 70, 3 * width) if heads else (2, 3, 70, width))).astype(dtype)
    x.flat[5:8] = np.inf, 6e-8, 6e4
    angles = floats(90, turned // 2)
    inputs = [x, np.cos(angles).astype(dtype), np.sin(angles).astype(dtype), RANDOM.integers(0, 90, (2, 70))]
    details = {"opset": 23, "interleaved": interleaved, "rotary_embedding_dim": turned, **heads}
    model, feed = node_model("RotaryEmbedding", inputs, constant=(1, 2), symbolic=False, **details)
    session = make_session(model)
    if session.inspect().target != "baseline":
        assert not {"Gather", "Map"} & set(session.inspect().operator_counts)
    answer = make_session(model, reference=True).run(None, feed)[0]
    np.testing.assert_allclose(session.run(None, feed)[0], answer, np.finfo(dtype).eps, 1e-6)
    feed["x3"][1, 69] = 90
    with pytest.raises(Exception, match="index 90 is out of range for an axis of size 90"):
        session.run(None, feed)


@pytest.mark.parametrize(
    ("n", "m", "d"), [(300, 200, 64), (1, 5000, 33), (3, 2, 70000), (0, 2, 3), (2, 2, 0)]
)
def test_distances_need_no_tensor_of_differences(n, m, d):
    text = """g (float[n, 1, d] x, float[1, m, d] y) => (float[n, m, 1] z) <int64[1] last = {2}> {
        t = Sub(x, y) s = Mul(t, t) u = ReduceSum(s, last) z = Sqrt(u)
    }"""
    session, x, y = make_session(text, intra_op_num_threads=3), floats(n, 1, d), floats(1, m, d)
    assert "JoinedReductions" in graph_of(session)
    answer = np.linalg.norm(np.float64(x) - y, axis=2, keepdims=True)
    np.testing.assert_allclose(session.run(None, {"x": x, "y": y})[0], answer, 1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_a_weighted_sum_of_broadcast_operands(seed):
    random = np.random.default_rng(seed)
    shape = random.permutation([[3, 5, 700, 9], [2, 1, 3, 20000], [40, 41, 1, 33]][seed % 3])
    first = random.integers(0, 4)
    axes = list(range(first, random.integers(first, 4) + 1))
    x, y = floats(*shape[::-1]), floats(*np.where(random.random(4) < 0.5, 1, shape))
    session = make_session(
        f"""g (float{list(map(int, x.shape))} x, float{list(map(int, y.shape))} y) => (float[] z, float[] high)
        <int64[{len(axes)}] axes = {{{", ".join(map(str, axes))}}}> {{
        t = Transpose(x) p = Mul(t, y) z = ReduceMean(p, axes) high = ReduceMax(p, axes) }}""",
        intra_op_num_threads=3,
    )
    z, high = session.run(None, {"x": x, "y": y})
    np.testing.assert_allclose(z, np.mean(x.T * y, tuple(axes), np.float64, keepdims=True), 1e-6, 1e-6)
    assert np.array_equal(high, np.max(x.T * y, tuple(axes), keepdims=True))


@pytest.mark.parametrize("source", ["uint8", "int8", "bool"])
@pytest.mark.parametrize(("target", "reduce"), [("float", "Mean"), ("double", "Sum"), ("int64", "Sum")])
@pytest.mark.parametrize("shape", [*SHAPES[:5], (90, 301, 1), (2, 3000, 64), (1, 600, 100)])
def test_sums_of_bytes(source, target, reduce, shape):
    code = getattr(onnx.TensorProto, target.upper())
    session = make_session(f"""g ({source}[a, b, c] x) => ({target}[a, 1, c] y) <int64[1] axes = {{1}}> {{
        t = Cast<to = {code}>(x) y = Reduce{reduce}(t, axes) }}""")
    for x in (RANDOM.integers(0, 256, shape).astype(source), np.full(shape, 255).astype(source)):
        answer = getattr(np, reduce.lower())(np.int64(x), 1, keepdims=True)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], answer, 1e-6 if target == "float" else 0)


@pytest.mark.parametrize("shape", [(700, 300), (3, 70000), (2, 50, 1000), (0, 4)])
def test_a_norm_of_halves_goes_in_slabs(shape):
    x, scale = floats(*shape).astype(np.float16), floats(shape[-1]).astype(np.float16)
    model, feed = node_model("RMSNormalization", [x, scale], opset=23)
    session = make_session(model, intra_op_num_threads=3)
    assert "Group{slabs}" in graph_of(session)
    answer = np.float64(x) / np.sqrt(np.mean(np.float64(x) ** 2, -1, keepdims=True) + 1e-5) * scale
    np.testing.assert_allclose(session.run(None, feed)[0], answer, 1e-3, 1e-7)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize(("shape", "flags"), [((90001,), 90001), ((500, 7), 500), ((500, 7), 300), ((9,), 0)])
def test_compressing_lists_no_indices(dtype, shape, flags):
    x, mask = RANDOM.integers(0, 99, shape).astype(dtype), RANDOM.random(flags) < 0.5
    check("Compress", x, mask, axis=0, answers=[np.compress(mask, x, 0)])
    assert "MaskedSelect" in graph_of(make_session(node_model("Compress", [x, mask], axis=0)[0]))


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
@pytest.mark.parametrize("shape", SHAPES[:6])
def test_sums_of_squares_in_other_dtypes(dtype, shape):
    x = RANDOM.integers(-99, 99, shape).astype(dtype)
    check("ReduceSumSquare", x, ints(1), answers=[np.sum(x * x, 1, dtype, keepdims=True)])


@pytest.mark.parametrize("dtype", ["float", "double"])
@pytest.mark.parametrize("added", ["Add(t, c)", "Add(c, t)"])
def test_a_product_that_is_added_rounds_twice(dtype, added):
    session = make_session(
        f"g ({dtype}[n, 1] a, {dtype}[m] b, {dtype}[n, m] c) => ({dtype}[n, m] y) {{ t = Mul(a, b) y = {added} }}"
    )
    for m in (1, 7, 1001):
        a, b, c = (RANDOM.normal(size=s).astype(dtype[0]) for s in ((9, 1), m, (9, m)))
        assert session.run(None, {"a": a, "b": b, "c": c})[0].tobytes() == (a * b + c).tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(
    "shapes",
    [
        *(((5001, depth), (depth, columns)) for depth, columns in [(2, 1), (3, 3), (4, 4), (4, 2)]),
        ((900, 1, 2, 3), (900, 5, 3, 4)),
        *(
            ((rows, depth), (depth, columns))
            for rows in (4, 130, 1025)
            for depth, columns in [(33, 1), (2500, 3)]
        ),
        ((3, 1, 70), (70, 37)),
        ((2, 3, 3), (2, 3, 5001)),
        ((130, 12), (12, 67)),
        ((40, 3, 20), (20, 33)),
        ((7, 8, 200), (7, 200, 17)),
        ((1029, 7), (7, 1)),
        ((333, 32), (32, 8)),
        ((2, 5, 700), (2, 700, 333)),
    ],
)
def test_products_with_a_short_side(dtype, shapes):
    a, b = (RANDOM.integers(-9, 9, shape).astype(dtype) for shape in shapes)
    check("MatMul", a, b, answers=[a @ b])


def test_equal_rows_get_equal_scores():
    for rows in range(110, 135):
        model, feed = node_model(
            "Gemm", [np.tile(floats(40), (rows, 1)), floats(40, 1), floats(1)], constant=(1, 2)
        )
        assert len(np.unique(make_session(model).run(None, feed)[0])) == 1


@pytest.mark.parametrize("width", [1, 3, 64])
@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_updates_that_meet_apply_in_order(width, reduction):
    data, places, updates = floats(50, width), RANDOM.integers(-50, 50, (9000, 1)), floats(9000, width)
    answer = data.copy()
    for (place,), update in zip(places, updates, strict=True):
        old = answer[place]
        answer[place] = {"none": update, "add": old + update, "max": np.maximum(old, update)}[reduction]
    model, feed = node_model("ScatterND", [data, places, updates], reduction=reduction)
    assert make_session(model, intra_op_num_threads=3).run(None, feed)[0].tobytes() == answer.tobytes()


@pytest.mark.parametrize("size", [[1, 4], [13, 13], [2, 9], [300, 1], [1, 1030]])
def test_a_wide_depthwise_window(size):
    x = floats(1, 24, size[0] + 5, size[1] + 11)
    check("Conv", x, floats(24, 1, *size), group=24, pads=[0, 2, 1, 3])


@pytest.mark.parametrize("seed", range(30))
def test_filters_of_wide_planes(seed):
    random = np.random.default_rng(seed)
    channels, size = int(random.choice([1, 3, 20])), [random.integers(1, 17), random.integers(1, 9)]
    x = floats(seed % 2 + 1, channels, size[0] + random.integers(0, 70), random.choice([70, 97, 450]))
    operands = x, floats(channels, 1, *size), floats(channels)
    if seed % 5 == 0:
        operands = [np.round(each).astype(np.float16) for each in operands]  # whose sums are exact
    window = {"pads": random.integers(0, 20, 4), "dilations": [1, seed % 3 + 1], "group": channels}
    check("Conv", *operands, **window)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize(
    "shape", [(1000, 16, 3), (37, 5, 1), (100, 31, 1), (17, 30, 15), (2, 5000, 3), (1, 600, 7)]
)
def test_short_rows_and_few_columns(dtype, shape):
    x = RANDOM.integers(-3, 4, shape).astype(dtype)
    check("ReduceSum", x, ints(1), answers=[x.sum(1, dtype, keepdims=True)])
    check("ReduceMin", x, ints(1), answers=[x.min(1, keepdims=True)])
    check("ReduceProd", np.sign(x + 9) * np.where(x < 0, -1, 1).astype(dtype), ints(1))
    for last in (0, 1):
        check("ArgMax", x, axis=1, select_last_index=last)
    for name in ("Softmax", "LogSoftmax") if dtype == np.float32 else ():
        check(name, x, axis=1)


@pytest.mark.parametrize("name", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("size", [[1, 9], [5, 1], [5, 9]])
def test_a_pool_of_whole_axes_is_a_reduction(name, size):
    x = floats(2, 3, 5, 9)
    check(name, x, kernel_shape=size, strides=size)
    assert "Pool{" not in graph_of(make_session(node_model(name, [x], symbolic=False, kernel_shape=size)[0]))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
@pytest.mark.parametrize("run", [2, 3, 4])
def test_transposing_short_runs(dtype, run):
    x = RANDOM.integers(0, 256, (70, 33, run)).astype(dtype)
    check("Transpose", x, perm=[1, 0, 2], answers=[x.transpose(1, 0, 2)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("exponent", [-1, 0, 1, 2, 3, 4])
def test_small_powers_of_integers(dtype, exponent):
    x = np.arange(-40, 40, dtype=dtype)
    answer = x**exponent if exponent >= 0 else np.where(abs(x) == 1, x, 0)
    check("Pow", x, dtype(exponent), answers=[answer])


@pytest.mark.parametrize("length", [9, 12, 13, 81, 130, 1025, 5000])
@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
def test_a_row_that_is_not_finite_spoils_no_other_softmax(name, length):
    x = floats(37, length)
    x[1, 0] = x[18, -1] = np.nan
    x[3, 2], x[5], x[7, :-1] = np.inf, -np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        shifted = np.float64(x) - x.max(1, keepdims=True)
        answer = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    model, feed = node_model(name, [x])
    found = make_session(model).run(None, feed)[0]
    np.testing.assert_allclose(found, np.exp(answer) if name == "Softmax" else answer, 2e-6)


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
