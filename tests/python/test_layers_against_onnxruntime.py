"""Recurrent layers and the com.microsoft attention operators, with ONNX Runtime as the oracle."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_right, make_session, onnxruntime_session, parse_model

import unbent

MICROSOFT = "com.microsoft"
HEADS, WIDTH = 4, 16


def floats(*shape, scale=1.0):
    return scale * np.random.default_rng(shape).standard_normal(shape, np.float32)


def integers(*values):
    return np.array(values, np.int32)


def one_node(op, inputs, outputs, domain="", constant=(), **attributes):
    """The model and its feed. An input of None is left out, and those in `constant` are initializers."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    given = {name: array for name, array in zip(names, inputs, strict=True) if name}
    feed = {name: array for name, array in given.items() if int(name[1:]) not in constant}
    value = onnx.helper.make_tensor_value_info
    results = [f"y{index}" for index in range(outputs)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, names, results, domain=domain, **attributes)],
        "g",
        [value(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in feed.items()],
        [value(name, onnx.TensorProto.FLOAT, None) for name in results],
        [onnx.numpy_helper.from_array(x, name) for name, x in given.items() if name not in feed],
    )
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid(MICROSOFT, 1)]
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets), feed


def check(model, feed):
    answers = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for reference in (False, True):
        for found, answer in zip(
            make_session(model, reference=reference).run(None, feed), answers, strict=True
        ):
            assert_right(found, answer)


def recurrent(op, direction, lengths=None, peepholes=False, constant=(1, 2, 3), **attributes):
    gates, hidden, batch = {"RNN": 1, "GRU": 3, "LSTM": 4}[op], 11, 4
    count = 2 if direction == "bidirectional" else 1
    inputs = [
        floats(6, batch, 5),
        floats(count, gates * hidden, 5, scale=0.4),
        floats(count, gates * hidden, hidden, scale=0.3),
        floats(count, 2 * gates * hidden, scale=0.3),
        lengths,
        floats(count, batch, hidden),
    ]
    if op == "LSTM":
        inputs += [-2 * inputs[-1], floats(count, 3 * hidden) if peepholes else None]
    outputs = 3 if op == "LSTM" else 2
    return one_node(
        op, inputs, outputs, constant=constant, hidden_size=hidden, direction=direction, **attributes
    )


@pytest.mark.parametrize("lengths", [None, integers(6, 1, 4, 3)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("RNN", {}),
        ("RNN", {"clip": 0.7}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", {}),
        ("LSTM", {"constant": ()}),
        ("LSTM", {"peepholes": True}),
        ("LSTM", {"input_forget": 1, "clip": 0.7}),
    ],
)
def test_recurrent_layer(op, options, direction, lengths):
    check(*recurrent(op, direction, lengths, **options))


@pytest.mark.parametrize(
    ("op", "activations", "alphas", "betas"),
    [
        ("RNN", ["Relu", "Relu"], [0.0], [0.0]),
        ("RNN", ["Softsign", "Tanh"], [0.0], [0.0]),
        ("GRU", ["HardSigmoid", "Softsign", "Sigmoid", "ScaledTanh"], [0.3, 1.5], [0.4, 0.7]),
        (
            "LSTM",
            ["Sigmoid", "LeakyRelu", "Affine", "HardSigmoid", "Elu", "Tanh"],
            [0.1, 0.5, 0.2, 0.9],
            [0.1, 0.5],
        ),
    ],
)
def test_recurrent_activations(op, activations, alphas, betas):
    check(
        *recurrent(
            op, "bidirectional", activations=activations, activation_alpha=alphas, activation_beta=betas
        )
    )


@pytest.mark.parametrize("length", [-1, 7])
def test_sequence_length_out_of_range(length):
    model, feed = recurrent("GRU", "forward", integers(6, length, 1, 1))
    with pytest.raises(unbent.Error, match=f"from 0 to 6, found {length}"):
        make_session(model).run(None, feed)


def padding_mask(form, queries, keys):
    flags = (np.arange(keys) < [[keys], [keys - 2]]).astype(np.int32)
    return {
        "none": None,
        "ends": integers(keys, keys - 2),
        "ends_and_starts": integers(keys, keys - 1, 0, 1),
        "flags": flags,
        "matrix": np.repeat(flags[:, None], queries, 1),
    }[form]


@pytest.mark.parametrize(
    ("form", "past", "attributes"),
    [
        ("none", 0, {}),
        ("ends", 0, {"scale": 0.3}),
        ("ends_and_starts", 0, {}),
        ("flags", 0, {"qkv_hidden_sizes": [48, 48, 96]}),
        ("matrix", 0, {"mask_filter_value": -2.0}),
        ("flags", 3, {"unidirectional": 1}),
    ],
)
def test_attention(form, past, attributes):
    inputs = [
        floats(2, 5, 12),
        floats(12, 3 * HEADS * WIDTH, scale=0.3),
        floats(3 * HEADS * WIDTH),
        padding_mask(form, 5, 5 + past),
        floats(2, 2, HEADS, past, WIDTH) if past else None,
        floats(1, HEADS, 5, 5) if form == "ends" else None,
    ]
    check(*one_node("Attention", inputs, 2 if past else 1, MICROSOFT, (1, 2), num_heads=HEADS, **attributes))


@pytest.mark.parametrize(
    ("form", "queries", "past", "attributes"),
    [
        ("none", 5, 0, {"unidirectional": 1}),
        ("ends", 3, 0, {"scale": 0.3}),
        ("flags", 5, 4, {"unidirectional": 1}),
        ("matrix", 2, 4, {}),
        ("none", 1, 4, {"unidirectional": 1}),
    ],
)
def test_multi_head_attention(form, queries, past, attributes):
    fresh = queries if past else 5
    q, kv = floats(2, queries, HEADS * WIDTH), floats(2, 2, fresh, HEADS * WIDTH)
    cache = floats(2, 2, HEADS, past, WIDTH) if past else [None, None]
    mask, bias = padding_mask(form, queries, fresh + past), floats(2, 1, queries, fresh + past)
    inputs = [q, *kv, floats(3 * HEADS * WIDTH), mask, bias, *cache]
    check(*one_node("MultiHeadAttention", inputs, 3 if past else 1, MICROSOFT, num_heads=HEADS, **attributes))


def test_multi_head_attention_over_keys_in_heads():
    inputs = [floats(2, 3, HEADS * WIDTH), *floats(2, 2, HEADS, 7, WIDTH)]
    check(*one_node("MultiHeadAttention", inputs, 1, MICROSOFT, num_heads=HEADS))


def angle_tables(pairs):
    angles = floats(20, pairs, scale=3)
    return np.cos(angles), np.sin(angles)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, 64), [4], 8, {}),
        ((2, 4, 3, 22), [[0, 5, 9], [19, 1, 1]], 11, {}),
        ((1, 3, 64), [[2, 3, 4]], 5, {"num_heads": 4, "rotary_embedding_dim": 10}),
    ],
)
def test_rotary_embedding(shape, positions, pairs, attributes, interleaved):
    inputs = [floats(*shape), np.array(positions), *angle_tables(pairs)]
    check(*one_node("RotaryEmbedding", inputs, 1, MICROSOFT, interleaved=interleaved, **attributes))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "packed": True},
        {"local_window_size": 3, "scale": 0.2},
        {"softcap": 2.0},
        {"smooth_softmax": 1},
        {"sinks": True, "bias": True},
    ],
)
@pytest.mark.parametrize(
    ("queries", "past", "ends"), [(6, 0, [6, 6]), (1, 5, [6, 3]), (3, 4, [7]), (1, 9, [5])]
)
def test_group_query_attention(queries, past, ends, options):
    attributes = dict(options)
    packed, sinks, bias = (attributes.pop(key, False) for key in ("packed", "sinks", "bias"))
    batch, total = len(ends), max(ends)
    merged = floats(batch, queries, 2 * HEADS * WIDTH)
    parts = [merged, None, None] if packed else np.split(merged, [HEADS * WIDTH, (HEADS + 2) * WIDTH], 2)
    filled = np.arange(past) < np.array(ends)[:, None] - queries
    cache = floats(2, batch, 2, past, WIDTH) * filled[:, None, :, None]
    inputs = [
        *parts,
        *(cache if past else [None, None]),
        integers(*ends) - 1,
        np.array(total, np.int32),
        *(angle_tables(WIDTH // 2) if "do_rotary" in options else [None, None]),
        None,
        floats(1, HEADS, queries, total) if bias else None,
        floats(HEADS) if sinks else None,
    ]
    check(
        *one_node("GroupQueryAttention", inputs, 3, MICROSOFT, num_heads=HEADS, kv_num_heads=2, **attributes)
    )


@pytest.mark.parametrize("mode", [1, 2])
def test_a_soft_cap_comes_before_the_mask(mode):
    graph = f"""g (float[1,1,4,8] q, float[4,4] m) => (float[1,1,4,8] y, float[1,1,4,4] s) {{
        y, "", "", s = Attention<softcap = 2.0, qk_matmul_output_mode = {mode}>(q, q, q, m) }}"""
    model, random = parse_model(graph, opset=23), np.random.default_rng(0)
    feed = {"q": random.random((1, 1, 4, 8), np.float32), "m": random.random((4, 4), np.float32)}
    for found, answer in zip(
        make_session(model).run(None, feed), onnxruntime_session(model).run(None, feed), strict=True
    ):
        assert_right(found, answer)
