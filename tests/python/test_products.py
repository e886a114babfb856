"""Products and convolutions with what is fused into them, half precision, and tuning."""

import re

import numpy as np
import onnx
import pytest
import xxhash
from support import FIXTURES, assert_right, command, make_session, onnxruntime_session, parse_model

import unbent


def model_of(inputs, body, **weights):
    """Float inputs by shape, nodes in ONNX's text syntax that give `y`, and weights by shape or value."""
    random = np.random.default_rng(0)
    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in inputs.items())
    model = parse_model(f"g ({declared}) => (float[] y) {{ {body} }}")
    for name, value in weights.items():
        array = random.standard_normal(value).astype(np.float32) if isinstance(value, tuple) else value
        array = np.float32(array) if isinstance(array, float) else np.asarray(array)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model, {name: random.standard_normal(shape).astype(np.float32) for name, shape in inputs.items()}


def checked_counts(model, feed):
    session = make_session(model, intra_op_num_threads=2)
    assert_right(session.run(None, feed)[0], make_session(model, reference=True).run(None, feed)[0])
    return session.inspect().operator_counts


def after_product(steps):
    shape = (2, 7, 19)
    return model_of(
        {"x": (2, 7, 13), "r": shape, "s": shape},
        f"p = MatMul(x, w)  {steps}",
        w=(13, 19), v=(13, 19), b=(19,), rows=(7, 1), two=2.0, far=50.0, half=0.5, inf=float("inf"), nan=float("nan"),
    )  # fmt: skip


@pytest.mark.parametrize(
    "steps",
    [
        "q = Add(p, b)  u = Div(q, two)  v2 = Sub(b, u)  y = Mul(v2, b)",
        "q = Add(p, r)  u = Add(q, b)  y = Relu(u)",
        "q = Relu(p)  u = Mul(q, s)  v2 = Add(r, u)  y = Clip(v2, half, two)",
        "y = Clip(p, two, half)",
        "q = Gelu(p)  y = Add(q, r)",
        "y = HardSigmoid(p)",
        "q = HardSwish(p)  y = Min(q, half)",
        "q = LeakyRelu<alpha = 0.3>(p)  y = Add(q, r)",
        "q = Sigmoid(p)  u = MatMul(x, v)  y = Mul(q, u)",
    ],
)
def test_steps_after_a_product_join_it(steps):
    assert "Map" not in checked_counts(*after_product(steps))


@pytest.mark.parametrize(
    "steps",
    [
        "y = Add(p, rows)",
        "y = Mul(p, p)",
        "q = Add(p, far)  y = Div(two, q)",
        "y = Sub(r, p)",
        "y = Mul(p, inf)",
        "y = Max(p, nan)",
        "q = Relu(p)  y = Add(q, b)",
        "q = Tanh(p)  y = Mul(q, two)",
        "q = Add(p, r)  y = Tanh(q)",
        "q = Add(p, r)  y = Mul(q, s)",
        "q = Add(p, r)  y = Add(q, s)",
        "q = Tanh(p)  u = Relu(q)  y = Add(u, r)",
        "q = Relu(p)  y = Sub(q, p)",
    ],
)
def test_near_misses_stay_right(steps):
    checked_counts(*after_product(steps))


def test_a_residual_joins_a_product_through_a_reshape():
    body = "p = Gemm<transB = 1, alpha = 0.5>(x, w, b)  q = Reshape(p, shape)  y = Add(q, r)"
    model = model_of({"x": (6, 5), "r": (2, 3, 9)}, body, w=(9, 5), b=(9,), shape=[2, 3, 9])
    assert "Map" not in checked_counts(*model)


def test_projections_of_one_input_merge():
    body = (
        "q = MatMul(x, a)  k = MatMul(x, b)  v = MatMul(x, c)  u = Add(v, d)  y = Concat<axis = 1>(u, q, k)"
    )
    assert (
        checked_counts(*model_of({"x": (5, 8)}, body, a=(8, 21), b=(8, 3), c=(8, 16), d=(16,)))["Linear"] == 1
    )


@pytest.mark.parametrize(("fill", "pads"), [(0.0, 0), (1.0, 1)])
def test_zero_padding_and_batch_norm_join_a_convolution(fill, pads):
    body = """p = Pad(x, pads, fill)  c = Conv<strides = [2, 1], group = 2>(p, w, b)
              n = BatchNormalization(c, b, b, b, spread)  y = Relu(n)"""
    weights = {
        "w": (6, 2, 3, 2),
        "b": (6,),
        "spread": np.full(6, 2, np.float32),
        "pads": [0, 0, 2, 0, 0, 0, 1, 3],
    }
    counts = checked_counts(*model_of({"x": (2, 4, 7, 5)}, body, fill=fill, **weights))
    assert (counts.get("Pad", 0), counts["FusedConv"], counts.get("Map", 0)) == (pads, 1, 0)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("operator", "x", "w"),
    [
        ("Conv", (2, 5, 3, 4), (7, 5, 1, 1)),
        ("Conv<pads = [1, 0]>", (2, 5, 3), (7, 5, 1)),
        ("Conv<pads = [1, 1, 1, 1]>", (1, 32, 19, 22), (40, 32, 3, 3)),
        ("Conv<group = 9, dilations = [2]>", (2, 9, 11), (18, 1, 3)),
        ("Conv<strides = [1, 2, 1]>", (1, 2, 3, 5, 4), (3, 2, 2, 2, 3)),
        ("ConvTranspose", (2, 5, 3, 4), (5, 7, 1, 1)),
        ("ConvTranspose<group = 2, strides = [2, 3], output_padding = [1, 2]>", (2, 4, 3, 4), (4, 3, 3, 2)),
        ("MatMul", (2, 1, 5, 6), (3, 6, 4)),
        ("MatMul", (6,), (1, 6, 4)),
    ],
)
def test_weights_may_be_constants_or_inputs(operator, x, w, constant):
    inputs, weights = ({"x": x}, {"w": w}) if constant else ({"x": x, "w": w}, {})
    checked_counts(*model_of(inputs, f"y = {operator}(x, w)", **weights))


@pytest.mark.parametrize("operator", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, "])
def test_pooling_with_a_window_past_the_padding(operator):
    window = "kernel_shape = [3, 4], strides = [2, 3], pads = [1, 0, 1, 1], ceil_mode = 1>"
    checked_counts(*model_of({"x": (2, 11, 8, 10)}, f"y = {operator}{window}(x)"))


@pytest.mark.parametrize(
    "conversion", ["Cast<to = 10>(p)", "QuantizeLinear(p, step, u8)", "QuantizeLinear(p, step, i8)"]
)
@pytest.mark.parametrize(
    ("product", "x", "w"),
    [
        ("MatMul", (130, 40), (40, 37)),
        ("Conv", (2, 5, 9, 8), (21, 5, 2, 2)),
        ("Conv<pads = [1, 1, 1, 1]>", (1, 32, 19, 21), (40, 32, 3, 3)),
        ("Conv<group = 70, dilations = [2, 2]>", (1, 70, 9, 19), (70, 1, 3, 3)),
        ("ConvTranspose<strides = [2, 2]>", (1, 6, 5, 7), (6, 9, 3, 3)),
    ],
)
def test_a_product_stores_its_result_as_the_type_that_follows(product, x, w, conversion):
    def session_and_feed(last):
        body = f"q = {product}(x, w)  p = LeakyRelu(q)  y = {last}"
        model, feed = model_of({"x": x}, body, w=w, step=0.125, u8=np.uint8(9), i8=np.int8(-9))
        model.graph.output[0].ClearField("type")
        return make_session(model, intra_op_num_threads=2), feed

    plain, feed = session_and_feed("Identity(p)")
    floats = plain.run(None, feed)[0]
    session, _ = session_and_feed(conversion)
    found = session.run(None, feed)[0]
    if "Cast" in conversion:
        expected = floats.astype(np.float16)
    else:
        zero, limits = (9, np.iinfo(np.uint8)) if "u8" in conversion else (-9, np.iinfo(np.int8))
        expected = np.clip(np.rint(floats * 8) + zero, limits.min, limits.max).astype(limits.dtype)
    np.testing.assert_array_equal(found, expected, strict=True)
    summary = session.inspect()
    assert "Map" not in summary.operator_counts or summary.target == "baseline"


def test_half_precision_rounds_products_and_a_huge_input_drowns_no_others():
    w = np.random.default_rng(1).standard_normal((96, 80), np.float32)
    w[5, ::2] = 0
    model, feed = model_of({"x": (12, 96)}, "y = MatMul(x, w)", w=w)
    feed["x"][3, 5] = 1e5
    exact = make_session(model).run(None, feed)[0]
    session = make_session(model, precision="fp16")
    found = session.run(None, feed)[0]
    for columns in (slice(0, None, 2), slice(1, None, 2)):
        assert_right(found[3, columns], exact[3, columns], "fp16")
    assert_right(found[4:], exact[4:], "fp16")
    assert np.array_equal(found[4:], exact[4:]) == (not session.inspect().target.startswith("avx"))


@pytest.mark.parametrize("steps", ["u = Mul(q, a)  y = Add(c, u)", "y = Mul(a, q)", "y = Add(q, c)"])
def test_a_scale_and_shift_after_an_activation_fold_and_round_as_written(steps):
    weights = {"w": (13, 19), "a": 0.3, "c": -0.7}
    model, feed = model_of({"x": (9, 13)}, f"p = MatMul(x, w)  q = HardSwish(p)  {steps}", **weights)
    before, _ = model_of({"x": (9, 13)}, "p = MatMul(x, w)  y = HardSwish(p)", **weights)
    assert "Map" not in checked_counts(model, feed)
    (q,) = make_session(before).run(None, feed)
    answer = q * np.float32(0.3 if "Mul" in steps else 1) + np.float32(-0.7 if "Add" in steps else 0)
    np.testing.assert_array_equal(make_session(model).run(None, feed)[0], answer)


@pytest.mark.parametrize(
    "window",
    [
        "pads = [1, 1, 1, 1]",
        "strides = [2, 2], pads = [0, 0, 1, 1]",
        "dilations = [2, 1], pads = [6, 0, 5, 2]",
        "strides = [4, 1]",
    ],
)
def test_an_image_that_is_made_in_bands_gives_the_whole_answer(window):
    body = f"e = Conv(x, w)  r = Relu(e)  d = Conv<group = 96, {window}>(r, k)  y = Conv(d, v)"
    model, _ = model_of({"x": (1, 8, 1, 1)}, body, w=(96, 8, 1, 1), k=(96, 1, 3, 3), v=(8, 96, 1, 1))
    for axis in (0, 2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"n{axis}"
    oracle, random = onnxruntime_session(model), np.random.default_rng(0)
    for threads in (1, 3):
        session = make_session(model, intra_op_num_threads=threads)
        assert session.inspect().operator_counts["Group"] == 1
        for shape in [(1, 8, 201, 67), (5, 8, 31, 50), (1, 8, 5, 4), (0, 8, 5, 4)]:
            feed = {"x": random.standard_normal(shape, np.float32)}
            (found,) = session.run(None, feed)
            assert_right(found, oracle.run(None, feed)[0]) if shape[0] else np.testing.assert_equal(
                len(found), 0
            )


def tune(capfd, **options):
    """What a session reports while it runs a product and a convolution."""
    body = "c = Conv(x, w)  y = MatMul(c, v)"
    model, feed = model_of({"x": (1, 16, 12, 12)}, body, w=(16, 16, 3, 3), v=(10, 40))
    found = make_session(model, intra_op_num_threads=2, **options).run(None, feed)[0]
    assert_right(found, make_session(model, reference=True).run(None, feed)[0])
    return capfd.readouterr().err


def test_tuning_shows_progress_and_is_not_repeated(tmp_path, capfd, monkeypatch):
    cache = tmp_path / "timings"
    assert tune(capfd, timing_cache=cache) == ""
    assert not cache.exists()
    assert "tuned conv" in tune(capfd, tune=True, timing_cache=cache)
    assert "linear float32 160x10x40 threads 2" in cache.read_text()
    monkeypatch.setenv("UNBENT_TIMING_CACHE", str(cache))
    assert tune(capfd, tune=True) == ""
    assert list(tmp_path.iterdir()) == [cache]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-9],
        lambda text: text.replace("threads 2", "threads 3"),
        lambda text: text.replace("cache 2\n", "cache 2\nanother "),
        lambda text: "",
    ],
)
def test_a_damaged_or_foreign_cache_is_ignored_and_replaced(tmp_path, capfd, damage):
    cache = tmp_path / "timings"
    tune(capfd, tune=True, timing_cache=cache)
    cache.write_text(damage(cache.read_text()))
    assert "ignoring the timing cache" in tune(capfd, timing_cache=cache)
    assert "tuned conv" in tune(capfd, tune=True, timing_cache=cache)
    assert tune(capfd, timing_cache=cache) == ""


def test_a_cache_of_version_1_is_not_tuned_again(tmp_path, capfd):
    cache = tmp_path / "timings"
    tune(capfd, tune=True, timing_cache=cache)
    _, machine, *entries, _ = cache.read_text().splitlines()
    keys = [entry.partition(" ")[2] for entry in entries]
    for place in range(4):
        text = "".join(
            f"{line}\n" for line in ["unbent timing cache 1", machine, *(f"{place} {key}" for key in keys)]
        )
        cache.write_text(f"{text}checksum {xxhash.xxh3_128_hexdigest(text.encode())}\n")
        assert tune(capfd, tune=True, timing_cache=cache) == ""
        assert cache.read_text().startswith("unbent timing cache 2\n")


def test_a_cache_survives_a_better_target(tmp_path):
    case, cache = FIXTURES / "resnet50", tmp_path / "timings"
    arguments = ["run", case / "model.onnx", "-i", case / "io.npz", "--tune", "--timing-cache", cache]
    if not make_session(case / "model.onnx").inspect().target.startswith("avx"):
        pytest.skip("the processor has no AVX2")
    narrow, wide = (command(*arguments, env=env).stderr for env in ({"UNBENT_CPU_TARGET": "avx2"}, {}))
    # A wider core shares the columns of some products that a narrow one takes in tiles, and so tunes those too.
    first, more = (set(re.findall(r"unbent: tuned (.*): ", text)) for text in (narrow, wide))
    assert first and not first & more and len(wide.splitlines()) == len(more)


def test_a_cache_that_cannot_be_written_is_refused(tmp_path, capfd):
    with pytest.raises(unbent.Error, match="cannot write the timing cache"):
        tune(capfd, tune=True, timing_cache=tmp_path / "missing/timings")
