"""What onnx's own cases leave out: sizes unknown until the run, rare attributes, other domains and opsets."""

import itertools

import numpy as np
import pytest
from single_node import RANDOM, check, floats, ints, node_model, reals, run
from support import assert_right, make_session, parse_model

MAX, MIN = 2**63 - 1, -(2**63)
ENDS = (MIN, -7, -2, -1, 0, 1, 3, 7, MAX)


def texts(*values):
    return np.array(values, object)


def sliced(x, start, end, step):
    """Unlike Python, ONNX clamps a backward start that lies before the first element to it."""
    return x[max(start, -len(x)) if step < 0 else start : end : step]


@pytest.mark.parametrize("step", [1, 2, -1, -3, MAX, MIN])
def test_slice_clamps_constant_and_computed_ends(step):
    operands = (floats(1), ints(0), ints(0), ints(0), ints(step))
    computed = make_session(node_model("Slice", operands, constant=[3])[0])
    for start, end in itertools.product(ENDS, ENDS):
        model, _ = node_model(
            "Slice", (floats(1), ints(start), ints(end), *operands[3:]), constant=range(1, 5)
        )
        fixed = make_session(model)
        for x in (floats(0), floats(1), floats(5)):
            feed = {"x0": x, "x1": ints(start), "x2": ints(end), "x4": ints(step)}
            for found in fixed.run(None, {"x0": x}) + computed.run(None, feed):
                np.testing.assert_array_equal(found, sliced(x, start, end, step), f"{start}:{end}")


@pytest.mark.parametrize("shape", [(0, -1), (-1, 0, 2), (4, 3, 2), (-1,), (0, 0, 0, 1)])
def test_reshape_reads_its_codes(shape):
    check("Reshape", floats(2, 3, 4), ints(*shape))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_adds_and_removes(mode):
    x = floats(5, 6)
    check("Pad", x, ints(2, -1, -2, 3), mode=mode, answers=[np.pad(x[:-2, 1:], [(2, 0), (0, 3)], mode)])
    check("Pad", x, ints(13, 0, 0, 17), mode=mode, answers=[np.pad(x, [(13, 0), (0, 17)], mode)])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_resize(mode, transform):
    details = {"mode": mode, "coordinate_transformation_mode": transform}
    check("Resize", floats(2, 3, 7, 10), None, reals(1, 1, 1.7, 0.7), **details)
    check("Resize", floats(2, 3, 7, 10), None, reals(1, 1, 2, 0.5), **details)
    check("Resize", floats(2, 3, 8, 10), None, None, ints(2, 3, 5, 23), **details)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding, align_corners):
    check(
        "GridSample",
        floats(2, 3, 5, 4),
        floats(2, 6, 7, 2),
        mode=mode,
        padding_mode=padding,
        align_corners=align_corners,
    )


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
def test_roi_align(ratio, transform):
    regions = reals([0, 0, 30, 20], [-9, 3, 8, 40], [5, 5, 5.5, 6], [4, 4, 4, 4])
    details = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": ratio}
    for count in (4, 0):
        operands = (floats(2, 5, 12, 16), regions[:count], ints(1, 0, 1, 0)[:count])
        check("RoiAlign", *operands, coordinate_transformation_mode=transform, **details)


def test_non_max_suppression_of_many_boxes():
    boxes = RANDOM.uniform(0, 9, (2, 300, 4)).astype(np.float32)
    check("NonMaxSuppression", boxes, floats(2, 3, 300), ints(90), reals(0.4), reals(-1))
    check("NonMaxSuppression", boxes, floats(2, 3, 300), ints(MAX), reals(0.2), center_point_box=1)


@pytest.mark.parametrize(
    "equation",
    [
        "bhid,bhjd->bhij",
        "ab,bc,cd->da",
        "iij,jk->ik",
        "abc,cb",
        "...a,...ab->...b",
        "a,b->ba",
        "aBc->",
        "aba,a->b",
    ],
)
def test_einsum(equation):
    terms = equation.partition("->")[0].replace("...", "xy").split(",")
    operands = [floats(*(2 + ord(label) % 3 for label in term)) for term in terms]
    check("Einsum", *operands, equation=equation, answers=[np.einsum(equation, *operands)])


@pytest.mark.parametrize("length", [1, 2, 7, 16, 400])
def test_dft(length):
    x = floats(3, 20, 2)
    for inverse, transform in enumerate((np.fft.fft, np.fft.ifft)):
        y = transform(x[..., 0] + 1j * x[..., 1], length)
        check("DFT", x, np.int64(length), inverse=inverse, answers=[np.stack([y.real, y.imag], -1)])
    y = np.fft.irfft(x[..., 0] + 1j * x[..., 1], length)
    check("DFT", x, np.int64(length), inverse=1, onesided=1, answers=[y[..., None]])


IMAGE = floats(2, 4, 7, 6)
ROWS = floats(2, 3, 8)
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3]}
AS_ONNX_RUNTIME = [
    ("AveragePool", [IMAGE], WINDOW | {"pads": [1, 0, 1, 1], "ceil_mode": 1, "count_include_pad": 1}),
    ("AveragePool", [IMAGE], WINDOW | {"auto_pad": "SAME_LOWER"}),
    ("MaxPool", [IMAGE], WINDOW | {"outputs": 2, "ceil_mode": 1, "storage_order": 1}),
    ("LpPool", [IMAGE], WINDOW | {"p": 3, "ceil_mode": 1}),
    ("GlobalLpPool", [IMAGE], {}),
    ("MaxRoiPool", [IMAGE, reals([1, 0, 0, 5, 6], [0, 2.5, 1, 3, 20])], {"pooled_shape": [3, 2]}),
    ("Conv", [IMAGE, floats(6, 2, 3, 2), floats(6)], WINDOW | {"group": 2, "auto_pad": "SAME_UPPER"}),
    (
        "ConvTranspose",
        [IMAGE, floats(4, 3, 3, 2), floats(6)],
        WINDOW | {"group": 2, "output_padding": [1, 2]},
    ),
    ("ConvTranspose", [IMAGE, floats(4, 3, 3, 4)], {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    (
        "DeformConv",
        [IMAGE, floats(6, 2, 3, 2), floats(2, 24, 3, 2), floats(6), floats(2, 12, 3, 2)],
        WINDOW | {"group": 2, "offset_group": 2},
    ),
    ("Col2Im", [floats(2, 12, 8), ints(7, 6), ints(3, 2)], {"strides": [2, 3], "pads": [1, 0, 1, 0]}),
    (
        "MaxUnpool",
        [floats(1, 1, 2, 2), ints([[[6, 8], [16, 18]]]), ints(1, 1, 5, 5)],
        {"kernel_shape": [2, 2], "strides": [2, 2]},
    ),
    ("LRN", [floats(2, 7, 3, 3)], {"size": 3, "alpha": 0.5}),
    ("Softmax", [IMAGE], {"opset": 11, "axis": 2}),
    ("Upsample", [IMAGE], {"opset": 7, "scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
    ("Resize", [IMAGE, None, None, ints(2, 4, 3, 4)], {"mode": "cubic", "antialias": 1}),
    ("Tile", [floats(1, 3, 2), ints(2, 0, 3)], {}),
    ("Expand", [floats(3, 1), ints(2, 1, 4)], {}),
    ("Split", [floats(7, 2)], {"outputs": 3, "num_outputs": 3}),
    ("Squeeze", [floats(1, 3, 1)], {}),
    ("Range", [np.float32(1), np.float32(-2), np.float32(-0.4)], {}),
    ("Range", [np.int16(1), np.int16(-2), np.int16(1)], {}),
    ("ReverseSequence", [ROWS, ints(3, 0)], {"batch_axis": 0, "time_axis": 1}),
    ("ReduceLogSumExp", [ROWS * 1000, ints(2, 0)], {"keepdims": 0}),
    ("STFT", [floats(2, 50, 1), np.int64(7), floats(12)], {}),
    ("Det", [floats(3, 5, 5)], {}),
    ("Unique", [texts("b", "", "ab", "b", "a")], {"outputs": 4}),
    ("Unique", [ints([2, -1], [-3, 5], [2, -1])], {"outputs": 4, "axis": 0, "sorted": 0}),
    ("Cast", [texts("1e-5", "+INF", "-inf", "NaN", "3.25")], {"to": 1}),
    ("Cast", [texts(str(MAX), "-4")], {"to": 7}),
    ("Cast", [reals(0.1, np.nan, -np.inf, 25)], {"to": 8}),
    ("SimplifiedLayerNormalization", [ROWS, floats(8)], {}),
    ("com.microsoft:SkipLayerNormalization", [ROWS, floats(2, 3, 8), *floats(3, 8)], {}),
    ("com.microsoft:SkipSimplifiedLayerNormalization", [ROWS, floats(2, 3, 8), *floats(2, 8)], {}),
    (
        "com.microsoft:EmbedLayerNormalization",
        [
            *np.int32([[[4, 0, 2]], [[0, 1, 1]]]),
            floats(5, 8),
            floats(6, 8),
            floats(2, 8),
            *floats(2, 8),
            np.int32([[1, 1, 0]]),
        ],
        {"outputs": 3},
    ),
    ("com.microsoft:Gelu", [ROWS], {}),
    ("com.microsoft:BiasGelu", [ROWS, floats(8)], {}),
    ("com.microsoft:FastGelu", [ROWS, floats(8)], {}),
    ("com.microsoft:QuickGelu", [ROWS], {}),
    ("com.microsoft:FusedMatMul", [ROWS, floats(3, 5, 8)], {"alpha": 0.5, "transB": 1, "transBatchA": 1}),
    ("com.microsoft:FusedGemm", [*floats(3, 4, 4)], {"activation": "LeakyRelu", "activation_alpha": 0.3}),
    (
        "com.microsoft:FusedConv",
        [IMAGE, floats(4, 4, 1, 1), floats(4), floats(2, 4, 7, 6)],
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
    ),
    ("ai.onnx.ml:Scaler", [floats(3, 2)], {"offset": [1.0, 2.0], "scale": [3.0, 4.0]}),
    ("ai.onnx.ml:Normalizer", [floats(3, 4)], {"norm": "L1"}),
    (
        "ai.onnx.ml:Imputer",
        [reals([1, np.nan], [np.nan, 2])],
        {"imputed_value_floats": [7.0, 8.0], "replaced_value_float": np.nan},
    ),
    ("ai.onnx.ml:CategoryMapper", [ints(5, 6, 7)], {"cats_int64s": [7, 5], "cats_strings": ["a", "b"]}),
]


@pytest.mark.parametrize(
    ("op", "inputs", "details"), AS_ONNX_RUNTIME, ids=[row[0] for row in AS_ONNX_RUNTIME]
)
def test_agrees_with_onnx_runtime(op, inputs, details):
    check(op, *inputs, **details)


def test_operators_of_the_newest_opsets():
    def newest(op, *inputs, answer, **details):
        check(op, *inputs, opset=29, answers=answer if isinstance(answer, list) else [answer], **details)

    x, y = floats(2, 3, 4)
    for scale in (1, 1e-9):
        newest("Expm1", x * scale, answer=np.expm1(x * scale))
        newest("Log1p", abs(x) * scale, answer=np.log1p(abs(x) * scale))
    newest("SwiGLU", x, y, alpha=2.0, answer=x / (1 + np.exp(-2 * x)) * y)
    newest("GeGLU", x, y, answer=run("Gelu", x)[0] * y)
    newest("LogCumSumExp", x * 200, answer=np.logaddexp.accumulate(x * 200))
    newest("HammingWindow", np.int64(9), periodic=0, answer=np.hamming(9).astype(np.float32))
    newest(
        "BitShift", np.int8([-8, -8, 8]), np.int8([1, 9, -1]), direction="RIGHT", answer=np.int8([-4, -1, 0])
    )
    newest(
        "ScatterND", ints(1, 5, -4), np.int32([[2], [2]]), ints(1, 2), reduction="mean", answer=ints(1, 5, -1)
    )
    newest(
        "SpaceToDepth",
        run("DepthToSpace", IMAGE, blocksize=2, mode="CRD")[0],
        blocksize=2,
        mode="CRD",
        answer=IMAGE,
    )
    newest("Gemm", ROWS, x.T.repeat(2, 0), y[0, :3], answer=ROWS @ x.T.repeat(2, 0) + y[0, :3])
    weights, chosen, bias = floats(3, 4, 5), ints([2, 0], [0, 0], [2, 2]), floats(3, 5)
    newest(
        "GroupedMatMul",
        x,
        weights,
        chosen,
        bias,
        answer=np.einsum("mk,mskn->msn", x, weights[chosen]) + bias[chosen],
    )
    past, taps = floats(2, 3, 2), floats(3, 1, 2)
    whole = np.concatenate([past, ROWS], 2)
    convolved = whole[..., :8] * taps[..., 0] + whole[..., 2:] * taps[..., 1]
    newest("CausalConvWithState", ROWS, taps, None, past, dilation=2, answer=[convolved, ROWS[..., -2:]])
    for codes, words, details in (
        (np.uint8([[1, 2, 3], [31, 0, 16]]), np.uint8([[65, 12], [31, 64]]), {"bits": 5}),
        (np.uint8([2, 1, 1]), np.uint8([5 + (1 << 4)]), {"radix": 3, "group_size": 2}),
    ):
        newest("Pack", codes, answer=words, **details)
        newest("Unpack", words, np.int64(3), answer=codes, **details)


@pytest.mark.parametrize("rule", ["linear", "gated_delta"])
def test_linear_attention(rule):
    queries, keys, values, past = (
        floats(2, 5, 2, 3, 4),
        floats(2, 5, 2, 4),
        floats(2, 5, 2, 6),
        floats(2, 2, 4, 6),
    )
    decay, rate = -abs(floats(2, 5, 2)), abs(floats(2, 5, 1))
    states = [past]
    for t in range(5):
        state, update = states[-1], values[:, t]
        if rule != "linear":
            state = state * np.exp(decay[:, t, :, None, None])
            update = rate[:, t, None] * (update - np.einsum("bhk,bhkv->bhv", keys[:, t], state))
        states.append(state + keys[:, t, ..., None] * update[..., None, :])
    states = np.stack(states[1:], 1)
    inputs = (
        [x.reshape(2, 5, -1) for x in (queries, keys, values)] + [past] + [decay, rate] * (rule != "linear")
    )
    answers = [(queries @ states / 2).reshape(2, 5, -1), states[:, -1], states]
    check(
        "LinearAttention", *inputs, opset=29, q_num_heads=6, kv_num_heads=2, update_rule=rule, answers=answers
    )


def test_a_slice_by_a_length_has_that_length_until_it_passes_the_end():
    session = make_session("""g (float[n] x) => (float[?] y) <float[3] table = {1, 2, 3}, int64[1] zero = {0}> {
        length = Shape(x)  y = Slice(table, zero, length) }""")
    assert "float32[n] = Slice" in session.inspect().graph
    for length in (2, 5, 3):
        assert_right(session.run(None, {"x": floats(length)})[0], reals(1, 2, 3)[:length])


def test_a_recurrent_layer_of_no_steps_keeps_its_state():
    state = floats(1, 2, 4)
    inputs = (floats(0, 2, 3), floats(1, 4, 3), floats(1, 4, 4), None, None, state)
    check("RNN", *inputs, hidden_size=4, answers=[floats(0, 1, 2, 4), state])


def test_batch_normalisation_that_lists_its_statistics_is_in_training_mode():
    graph = """g (float[2,1] x) => (float[2,1] y) <float[1] one = {1}, float[1] zero = {0}> {
        y, a, b, c, d = BatchNormalization<epsilon = 0.0>(x, one, zero, zero, one) }"""
    (y,) = make_session(parse_model(graph, 11)).run(None, {"x": reals([2], [6])})
    assert_right(y, reals([-1], [1]))


@pytest.mark.parametrize("axis", [0, -1])
def test_a_scalar_is_reduced_along_an_axis(axis):
    check("ReduceL1", np.array(-3, np.float32), ints(axis), answers=[np.array(3, np.float32)])


def test_the_mean_of_nothing_is_not_a_number():
    (y,) = run("ReduceMean", floats(0, 2), ints(0))
    assert np.isnan(y).tolist() == [[True, True]]


def test_case_changes_beyond_ascii():
    details = {"stopwords": ["ÉTÉ"], "case_change_action": "UPPER"}
    check("StringNormalizer", texts("été", "ñandú"), answers=[texts("ÑANDÚ")], **details)


def test_random_numbers_have_their_distributions():
    count = 20000
    (normal,) = run("RandomNormal", shape=[count], mean=3.0, scale=2.0, seed=1.0)
    (uniform,) = run("RandomUniformLike", floats(count), low=1.0, high=5.0, seed=1.0)
    (hits,) = run("Bernoulli", np.full(count, 0.2), seed=1.0)
    (outcomes,) = run("Multinomial", np.log(reals([1, 1e-30, 3])), sample_size=count, seed=1.0)
    found = [
        normal.mean(),
        normal.std(),
        uniform.min(),
        uniform.max(),
        hits.mean(),
        *np.bincount(outcomes[0]) / count,
    ]
    np.testing.assert_allclose(found, [3, 2, 1, 5, 0.2, 0.25, 0, 0.75], rtol=0.05)


def test_a_seed_repeats_between_sessions_and_not_between_runs():
    model, _ = node_model("RandomUniform", [], shape=[8], seed=5.0)
    session = make_session(model)
    first, second = (session.run(None, {})[0] for _ in range(2))
    assert_right(make_session(model).run(None, {})[0], first)
    assert (first != second).all()
