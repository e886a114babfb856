"""Withdrawn operators, the general ones of com.microsoft, GGUF blocks and FlexAttention."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from single_node import RANDOM, check, floats, ints, node_model, reals, run
from support import assert_right, make_session, parse_model

import unbent

MS = "com.microsoft:"
IMAGE = floats(2, 3, 6, 7)


def int32(*values):
    return np.array(values, np.int32)


def case(op, *inputs, **details):
    return pytest.param(op, inputs, details, id=op)


@pytest.mark.parametrize(
    ("op", "inputs", "details"),
    [
        case("Affine", IMAGE, opset=7, alpha=0.5, beta=-1.0),
        case("Crop", IMAGE, opset=7, border=[1, 2, 3, 0]),
        case("Crop", IMAGE, opset=7, border=[1, 2, 0, 0], scale=[3, 5]),
        case("DynamicSlice", IMAGE, ints(1, -4), ints(100, -1), ints(1, 3), opset=9),
        case("DynamicSlice", IMAGE, int32(1), int32(2), opset=9),
        case("ImageScaler", IMAGE, opset=7, scale=0.5, bias=[1.0, 2.0, 3.0]),
        case("MeanVarianceNormalization", IMAGE, opset=7),
        case("MeanVarianceNormalization", IMAGE, opset=7, across_channels=1),
        case("MeanVarianceNormalization", IMAGE, opset=7, normalize_variance=0),
        case("ParametricSoftplus", IMAGE, opset=7, alpha=2.0, beta=0.5),
        case("Scale", IMAGE, opset=7, scale=3.0),
        case("ScaledTanh", IMAGE, opset=7, alpha=2.0, beta=0.5),
        case(MS + "CDist", floats(5, 3), floats(7, 3), metric="sqeuclidean"),
        case(MS + "CDist", floats(5, 9).astype(float), floats(1, 9).astype(float), metric="euclidean"),
        case(
            MS + "ConvTransposeWithDynamicPads", IMAGE, floats(3, 2, 3, 3), ints(1, 0, 2, 1), strides=[2, 2]
        ),
        case(MS + "ConvTransposeWithDynamicPads", IMAGE, floats(3, 2, 3, 3), ints(1, 1, 0, 0), floats(2)),
        case(MS + "ExpandDims", IMAGE, np.int32(-1)),
        case(MS + "ExpandDims", IMAGE, np.int32(1)),
        case(MS + "GatherND", IMAGE, int32([1, 2], [0, 1])),
        case(
            MS + "MatMulInteger16",
            (floats(3, 5) * 999).astype(np.int16),
            (floats(5, 2) * 999).astype(np.int16),
        ),
        case(
            MS + "NhwcMaxPool", (IMAGE * 30).astype(np.int8), kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1
        ),
        case(MS + "NhwcMaxPool", abs(IMAGE * 30).astype(np.uint8), kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        case(MS + "Pad", IMAGE, ints(0, 0, 1, 2, 0, 1, 0, 1), reals(4)),
        case(MS + "Pad", IMAGE, ints(0, 0, 1, 2, 0, 1, 0, 1), mode="reflect"),
        case(MS + "Range", np.int32(3), np.int32(9)),
        case(MS + "Range", np.float32(0.5), np.float32(4)),
        case(MS + "Range", ints(9), ints(-3), ints(-2)),
        case(MS + "TransposeMatMul", floats(2, 4, 3), floats(5, 4), transA=1, transB=1, alpha=0.5),
        case(MS + "UnfoldTensor", IMAGE, size=3),
        case(MS + "UnfoldTensor", IMAGE, size=2, step=3, dim=2),
        case(MS + "Unique", reals(2, 1, 1, 3, 4, 3), outputs=3),
        case("AffineGrid", floats(2, 2, 3), ints(2, 1, 5, 19), align_corners=1),
        case("AffineGrid", floats(2, 3, 4), ints(2, 1, 3, 4, 5)),
        case("Hardmax", floats(2, 140_000)),
        case("Range", np.int64(7), np.int64(-200_000), np.int64(-3)),
        case("Range", np.float64(0.5), np.float64(9), np.float64(0.25)),
    ],
)
def test_gives_the_answers_of_onnx_runtime(op, inputs, details):
    check(op, *inputs, **details)


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(1, 1), (4, 9), (1, 3), (60, 50)])
def test_crops_take_any_box(mode, size):
    boxes = np.vstack(
        [reals([0, 0, 1, 1], [1, 1, 0, 0]), RANDOM.uniform(-0.2, 1.2, (9, 4)).astype(np.float32)]
    )
    batch = RANDOM.integers(0, 2, len(boxes), np.int32)
    check(MS + "CropAndResize", IMAGE, boxes, batch, int32(*size), mode=mode, extrapolation_value=-3.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(1, 1), (5000, 4, 4), (2, 3, 8, 8), (9, 9), (2, 45, 45), (150, 150), (0, 3, 3)]
)
def test_inverses_and_determinants(shape, dtype):
    # Nearly orthogonal, so well conditioned and in need of pivots.
    x = (np.linalg.qr(floats(*shape))[0] * (1 + 0.02 * floats(*shape))).astype(dtype)
    check(MS + "Inverse", x, answers=[np.linalg.inv(x.astype(float)).astype(dtype)])
    check("Det", x, answers=[np.linalg.det(x.astype(float)).astype(dtype)])


def test_a_singular_matrix_has_the_determinant_0_and_no_finite_inverse():
    x = floats(20, 20)
    x[:, 11] = 0
    assert run("Det", x)[0] == 0
    assert not np.isfinite(run(MS + "Inverse", x)[0]).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax_keeps_what_is_near_zero_and_counts_ties(axis):
    x = floats(37, 37) - 30
    np.fill_diagonal(x, 0)
    x[3, 4] = 0
    others = np.where(np.eye(37), 0, np.exp(x.astype(float))).sum(axis, keepdims=True)
    np.testing.assert_allclose(run("LogSoftmax", x, axis=axis)[0], x - np.log1p(others), rtol=1e-5)


# Elements and bytes of a block.
BLOCKS = {
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_gguf_blocks_decode_exactly(name):
    elements, size = BLOCKS[name]
    x = RANDOM.integers(0, 256, 120 * size, np.uint8)
    details = {"opset": 29, "format": f"gguf:{name}", "shape": [60, 2 * elements]}
    model, feed = node_model("DequantizePacked", [x], **details)
    with np.errstate(all="ignore"):
        (answer,) = ReferenceEvaluator(model).run(None, feed)
    for reference in (False, True):
        np.testing.assert_array_equal(make_session(model, reference=reference).run(None, feed)[0], answer)


@pytest.mark.parametrize("name", ["q5_0", "q4_k"])
@pytest.mark.parametrize("step", [1, -2])
def test_many_blocks_go_to_half_floats_from_bytes_that_may_lie_apart(name, step):
    elements, size = BLOCKS[name]
    blocks = 150_000 // elements
    model = parse_model(f"""g (uint8[{blocks * size * abs(step)}] x) => (float16[{blocks * elements}] y)
        <int64[1] start = {{{min(step + 1, 0)}}}, int64[1] end = {{{step * 10**9}}}, int64[1] step = {{{step}}}> {{
        s = Slice(x, start, end, "", step)
        y = DequantizePacked<format = "gguf:{name}", shape = [{blocks * elements}], output_dtype = 10>(s) }}""")
    model.opset_import[0].version = 29
    feed = {"x": RANDOM.integers(0, 64, blocks * size * abs(step), np.uint8)}
    np.testing.assert_array_equal(
        make_session(model).run(None, feed)[0], ReferenceEvaluator(model).run(None, feed)[0]
    )


def flex_attention(body):
    model = parse_model(f"""g (float[b,4,l,8] q, float[b,2,s,8] k, float[b,2,s,6] v, float[s] bias) => (float[b,4,l,6] y) {{
        y = ai.onnx.preview.FlexAttention<score_mod = m (float[] a) => (float[] z) {{ z = {body} }}>(q, k, v) }}""")
    model.opset_import.add(domain="ai.onnx.preview", version=1)
    feed = {"q": floats(2, 4, 5, 8), "k": floats(2, 2, 7, 8), "v": floats(2, 2, 7, 6), "bias": floats(7)}
    return model, feed


def test_flex_attention_sees_outer_values_and_is_fused():
    model, feed = flex_attention("Add(a, bias)")
    q, k, v, bias = feed.values()
    powers = np.exp(q @ k.repeat(2, 1).mT / np.float32(8**0.5) + bias)
    session = make_session(model)
    assert_right(session.run(None, feed)[0], powers / powers.sum(-1, keepdims=True) @ v.repeat(2, 1))
    assert session.inspect().fused_attention == 1


def test_flex_attention_refuses_scores_of_another_shape():
    model, feed = flex_attention("Transpose<perm = [0, 1, 3, 2]>(a)")
    with pytest.raises(unbent.Error, match="expected size 5 on axis 2 of the scores, found 7"):
        make_session(model).run(None, feed)


BOX = reals([0, 0, 1, 1])
BYTES = np.zeros(18, np.uint8)


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize(
    ("op", "inputs", "details", "message"),
    [
        ("Crop", [IMAGE], {"border": [1, 1]}, "border"),
        ("Crop", [IMAGE], {"border": [-1, 0, 0, 0]}, "found -1"),
        ("Crop", [IMAGE], {"border": [4, 0, 4, 0]}, "-1"),
        ("Crop", [IMAGE], {"border": [1, 1, 0, 0], "scale": [6, 2]}, "6"),
        ("ImageScaler", [IMAGE], {"bias": [1.0]}, "each of 3 channels, found 1"),
        ("AffineGrid", [floats(2, 3, 2), ints(2, 1, 4, 4)], {}, "size 2 on axis 1 of theta, found 3"),
        ("DequantizePacked", [BYTES], {"format": "gguf:q4_0", "shape": [64]}, "36 bytes, found 18"),
        ("DequantizePacked", [BYTES], {"format": "gguf:q4_0", "shape": [2, 16]}, "multiple of 32"),
        (
            "DequantizePacked",
            [BYTES],
            {"format": "gguf:iq1_s", "shape": [256]},
            "'gguf:iq1_s' is not supported",
        ),
        ("Multinomial", [floats(2, 0)], {}, "at least one class"),
        (MS + "CDist", [floats(2, 3), floats(2, 3)], {"metric": "cosine"}, "cosine"),
        (MS + "CDist", [floats(2, 3), floats(2, 4)], {}, "3.*4"),
        (MS + "ConvTransposeWithDynamicPads", [IMAGE, floats(3, 2, 3, 3), ints(0, 0, -1, 0)], {}, "found -1"),
        (MS + "CropAndResize", [IMAGE, BOX, int32(2), int32(2, 2)], {}, "from 0 to 1, found 2"),
        (MS + "CropAndResize", [IMAGE, BOX, int32(0, 0), int32(2, 2)], {}, "number of batch indices"),
        (MS + "CropAndResize", [IMAGE, BOX, int32(0), int32(0, 2)], {}, "positive size"),
        (MS + "Inverse", [floats(2, 3)], {}, "square"),
        (MS + "UnfoldTensor", [IMAGE], {"size": 8}, "8 or more, found 7"),
    ],
)
def test_bad_input_is_an_error(op, inputs, details, message, reference):
    model, feed = node_model(op, inputs, **details)
    with pytest.raises(unbent.Error, match=message):
        make_session(model, reference=reference).run(None, feed)


def test_a_file_in_the_nchwc_layout_is_refused_with_advice():
    with pytest.raises(unbent.Error, match=r"NCHWc layout.*use the original model"):
        make_session("g (float[1,8,2,2] x) => (float[] y) { y = com.microsoft.nchwc.ReorderInput(x) }")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ["RandomUniformLike", "RandomNormalLike"])
def test_seeded_numbers_depend_on_neither_the_threads_nor_the_path(op, dtype):
    model, feed = node_model(op, [np.zeros(100_003, dtype)], seed=7.0)
    sessions = [
        make_session(model, **each)
        for each in ({"intra_op_num_threads": 1}, {"intra_op_num_threads": 3}, {"reference": True})
    ]
    runs = []
    for _ in range(2):
        one, three, plain = (session.run(None, feed)[0] for session in sessions)
        np.testing.assert_array_equal(one, three)
        np.testing.assert_allclose(one, plain, atol=1e-5 if dtype == np.float32 else 1e-13)
        runs.append(one)
    for later in (runs[1][:-1], runs[0][1:]):
        assert abs(np.corrcoef(runs[0][:-1], later)[0, 1]) < 0.015


def test_the_generator_gives_the_published_words_of_threefry():
    (numbers,) = run("RandomUniform", shape=[2], seed=0.0)
    assert list(numbers * 2**24) == [0x6B200159 >> 8, 0x99BA4EFE >> 8]


@pytest.mark.parametrize("reference", [False, True])
def test_multinomial_draws_each_row_by_its_own_weights(reference):
    weights = np.array([[0, 1, 0, 3, 0], [2, 0, 1, 0, 1]]) / 4
    with np.errstate(divide="ignore"):
        model, feed = node_model("Multinomial", [np.log(weights) + 500], sample_size=20_000, seed=2.0)
    (picks,) = make_session(model, reference=reference).run(None, feed)
    np.testing.assert_allclose(
        [np.bincount(row, minlength=5) / len(row) for row in picks], weights, rtol=0.05
    )
