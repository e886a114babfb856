"""Attention, caches and gates from ONNX Runtime's builder of generative models, against its own answers."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from microsoft_operators import (
    assert_refused,
    check,
    codes,
    f32,
    floats,
    int32,
    kernels,
    peer,
    placed,
    reseed,  # noqa: F401 (a fixture)
    scales,
    with_weights,
)
from single_node import node_model, onnx_runtime
from support import assert_right, make_session

HEADS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}


def group_query(queries, ends, rows, fresh=None):
    """The inputs by number, for sequences that end at `ends` and a cache of `rows`."""
    batch, fresh = len(ends), queries if fresh is None else fresh
    inputs = [floats(batch, queries, 128), floats(batch, fresh, 64), floats(batch, fresh, 64)]
    inputs += [floats(batch, 2, rows, 32), floats(batch, 2, rows, 32), int32(*ends) - 1, int32(max(ends))]
    return dict(enumerate([*inputs, floats(32, 8), floats(32, 8)]))


def check_group_query(inputs, **attributes):
    """ONNX Runtime leaves anything in the rows that a sliding cache does not use, where we put zeros."""
    answers = peer("GroupQueryAttention", *placed(inputs), **HEADS, **attributes)
    if attributes.get("sliding_window_cache"):
        capacity = inputs[3].shape[2]
        for entry, last in enumerate(inputs[5]):
            used = last + 1
            while used > capacity:
                used -= capacity - attributes["local_window_size"] + 1
            answers[1][entry, :, used:] = answers[2][entry, :, used:] = 0
    check("GroupQueryAttention", *placed(inputs), answers=answers, **HEADS, **attributes)


@pytest.mark.parametrize("capacity", [4, 7])
@pytest.mark.parametrize(
    ("queries", "ends"), [(3, [3]), (13, [13]), (1, [8]), (1, [12, 3, 21]), (5, [9]), (9, [20]), (9, [9, 9])]
)
def test_a_cache_that_slides(capacity, queries, ends):
    inputs = group_query(queries, ends, capacity) | {10: floats(1, 4, queries, max(ends)), 11: floats(4)}
    check_group_query(
        inputs,
        do_rotary=1,
        sliding_window_cache=1,
        local_window_size=4,
    )


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize("slides", [False, True])
@pytest.mark.parametrize(("queries", "end"), [(5, 5), (1, 7), (3, 9)])
def test_a_quantised_cache(bits, kind, slides, queries, end):
    rows = 4 if slides else end - queries
    inputs = group_query(queries, [end], rows)
    for index in (0, 1):
        inputs[3 + index] = codes(1, 2, rows, 4 * bits, dtype=np.int8 if bits == 8 else np.uint8)
        inputs[12 + index] = (scales(1) if kind == "PER_TENSOR" else scales(1, 2, 1, 32)) * 2 ** (8 - bits)
    window = {"sliding_window_cache": 1, "local_window_size": 3} if slides else {}
    check_group_query(
        inputs,
        **window,
        do_rotary=1,
        k_quant_type=kind,
        v_quant_type=kind,
        kv_cache_bit_width=bits,
    )


@pytest.mark.parametrize(("queries", "end"), [(5, 5), (1, 7), (3, 9)])
def test_a_layer_that_reads_the_cache_of_another(queries, end):
    check("GroupQueryAttention", *placed(group_query(queries, [end], end, fresh=0)), **HEADS, do_rotary=1)


@pytest.mark.parametrize("slides", [False, True])
@pytest.mark.parametrize("has_positions", [False, True])
def test_padded_chunks_in_a_shared_buffer(slides, has_positions):
    ends, counts = [9, 2, 6, 12], int32(4, 2, 0, 1)
    inputs = group_query(4, ends, 5 if slides else 16) | {6: int32(16), 16: counts}
    if has_positions:
        inputs[9] = codes(4, 4).astype(np.int64) % 32
    window = {"sliding_window_cache": 1, "local_window_size": 5} if slides else {}
    model, feed = node_model(
        "com.microsoft:GroupQueryAttention", placed(inputs), **HEADS, **window, do_rotary=1
    )
    answers = onnx_runtime(model, feed)
    for reference in (False, True):
        y, *caches = make_session(model, reference=reference).run(None, feed)
        # What lies past a sequence's end is not specified.
        for entry, (end, count) in enumerate(zip(ends, counts, strict=True)):
            assert_right(y[entry, :count], answers[0][entry, :count])
            for cache, answer in zip(caches, answers[1:], strict=True):
                assert_right(cache[entry, :, :end], answer[entry, :, :end])


def check_sparse_attention(inputs, **attributes):
    """ONNX Runtime takes it only with each cache bound to one buffer."""
    attributes |= HEADS | {"sparse_block_size": 16}
    model, feed = node_model("com.microsoft:SparseAttention", inputs, **attributes)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array.copy()) for name, array in feed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    check("SparseAttention", *inputs, answers=binding.copy_outputs_to_cpu(), **attributes)


@pytest.mark.parametrize(("queries", "ends"), [(60, [60, 60]), (1, [35, 35]), (1, [49])])
@pytest.mark.parametrize("rotates", [0, 1])
def test_sparse_attention(queries, ends, rotates):
    starts = np.int32([[0, 1, 3, 5, 8], [0, 1, 3, 6, 9]])
    columns = np.int32([[0, 0, 1, 1, 2, 1, 2, 3, -1], [0, 0, 1, 0, 1, 2, 0, 2, 3]])
    inputs = placed(group_query(queries, ends, 64))[:5]
    inputs += [starts, columns, int32(max(ends)), int32(*ends), *[floats(64, 16) for _ in range(2 * rotates)]]
    check_sparse_attention(inputs, do_rotary=rotates)


def test_a_float8_cache():
    """ONNX Runtime has it on GPUs only, so it is given the floats that the cache stands for."""
    inputs = group_query(3, [8], 5)
    stored = {index: (inputs[index] * 4).astype(ml_dtypes.float8_e4m3fn) for index in (1, 2, 3, 4)}
    floated = inputs | {index: each.astype(f32) / 4 for index, each in stored.items()}
    y, *caches = peer("GroupQueryAttention", *placed(floated), **HEADS)
    answers = [y, *((cache * 4).astype(ml_dtypes.float8_e4m3fn) for cache in caches)]
    inputs |= {3: stored[3], 4: stored[4], 12: f32([0.25]), 13: f32([0.25])}
    attributes = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    check("GroupQueryAttention", *placed(inputs), answers=answers, **HEADS, **attributes)


def test_norms_of_queries_and_keys():
    """ONNX Runtime has them on GPUs only, so it is given their results."""
    inputs, weights = group_query(3, [8], 5), {14: floats(32), 15: floats(32)}
    normalised = dict(inputs)
    for index, epsilon in enumerate((0.5, 0.1)):
        x = inputs[index].reshape(1, 3, -1, 32)
        y = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weights[14 + index]
        normalised[index] = y.reshape(1, 3, -1)
    answers = peer("GroupQueryAttention", *placed(normalised), **HEADS, do_rotary=1)
    check(
        "GroupQueryAttention",
        *placed(inputs | weights),
        answers=answers,
        **HEADS,
        do_rotary=1,
        qk_norm_epsilon=0.5,
        k_norm_epsilon=0.1,
    )


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(("queries", "past"), [(3, 0), (1, 4), (2, 5)])
def test_multi_head_attention_in_a_shared_buffer(queries, past, causal):
    fresh = [floats(2, queries, 16) for _ in range(3)]
    buffers = floats(2, 2, 7, 8), floats(2, 2, 7, 8)
    check(
        "MultiHeadAttention",
        *fresh,
        None,
        None,
        None,
        *buffers,
        int32(past),
        outputs=3,
        num_heads=2,
        unidirectional=causal,
    )


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotation_by_three_positions(layout, interleaved):
    inputs = floats(2, 5, 48), codes(3, 2, 5).astype(np.int64) % 9, floats(9, 8), floats(9, 8)
    check(
        "MRotaryEmbedding",
        *inputs,
        num_heads=2,
        rotary_embedding_dim=16,
        mrope_section=[5, 2, 1],
        mrope_layout=layout,
        interleaved=interleaved,
        scale=0.5,
    )


def check_with_window(op, inputs, timed, axis, window, **attributes):
    """The state is input 3, and the inputs numbered in `timed` have steps along `axis`. ONNX Runtime keeps a
    window of states on GPUs only, so it is run for each."""
    answers = peer(op, *inputs, outputs=2, **attributes)

    def state_after(steps):
        early = [
            x.take(range(steps), axis) if i in timed and x is not None else x for i, x in enumerate(inputs)
        ]
        return peer(op, *early, outputs=2, **attributes)[1] if steps > 0 else np.zeros_like(inputs[3])

    if window:
        answers[1] = np.stack([state_after(inputs[0].shape[axis] - back) for back in reversed(range(window))])
        inputs = [
            *inputs[:3],
            np.concatenate([floats(window - 1, *inputs[3].shape), inputs[3][None]]),
            *inputs[4:],
        ]
    check(op, *inputs, answers=answers, state_window=window, **attributes)


@pytest.mark.parametrize("steps", [1, 6])
@pytest.mark.parametrize("window", [0, 3])
@pytest.mark.parametrize("channels_last", [0, 1])
def test_causal_convolution(steps, window, channels_last):
    x, past = (
        (floats(2, steps, 2, 3), floats(2, 4, 2, 3))
        if channels_last
        else (floats(2, 6, steps), floats(2, 6, 4))
    )
    attributes = {"activation": "silu", "dilation": 2, "channels_last": channels_last}
    check_with_window(
        "CausalConvWithState",
        [x, floats(6, 1, 3), floats(6), past],
        {0},
        2 - channels_last,
        window,
        **attributes,
    )


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(
    ("queries", "keys", "heads", "width"), [(2, 2, 2, 64), (4, 2, 2, 83), (2, 2, 4, 5), (4, 2, 4, 16)]
)
@pytest.mark.parametrize(("steps", "window"), [(7, 0), (5, 2), (1, 3)])
def test_linear_attention(rule, queries, keys, heads, width, steps, window):
    decays = -np.abs(floats(2, steps, heads * (6 if window else 1))) if "gated" in rule else None
    rates = np.abs(floats(2, steps, heads)) / 2 if "delta" in rule else None
    inputs = [floats(2, steps, queries * 6), floats(2, steps, keys * 6) / 3, floats(2, steps, heads * width)]
    inputs += [floats(2, heads, 6, width), decays, rates]
    attributes = {"q_num_heads": queries, "kv_num_heads": heads, "update_rule": rule}
    check_with_window("LinearAttention", inputs, {0, 1, 2, 4, 5}, 1, window, **attributes)


@pytest.mark.parametrize("tokens", [(10,), (2, 5)])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("gate", ["none", "softplus", "sigmoid"])
def test_gated_delta_net(tmp_path, tokens, packed, gate):
    parts = [floats(*tokens, 2, 8), floats(*tokens, 2, 8), floats(*tokens, 4, 6)]
    if packed:
        parts = [np.concatenate([part.reshape(*tokens, -1) for part in parts], -1), None, None]
    each = (4, 8) if gate == "sigmoid" else (4,)
    inputs = *parts, None, -np.abs(floats(*tokens, *each)), floats(*tokens, 4), floats(2, 4, 6, 8)
    inputs += () if gate == "none" else (floats(4), floats(*each))
    attributes = {"outputs": 2, "gate_activation": gate, "beta_activation": "sigmoid", "qk_l2_norm": 1}
    check("GatedDeltaNet", *inputs, **attributes)
    kernels(tmp_path, *with_weights("GatedDeltaNet", *inputs, fed=7, **attributes))


def test_gates():
    check("LinearAttentionGate", floats(2, 3, 4) * 20, floats(4), floats(4), floats(2, 3, 4), outputs=2)
    check("GatedAdd", floats(2, 3, 4), floats(2, 3, 4), floats(2, 3, 1))
    for activation in ("silu", "sigmoid"):
        check("GatedRMSNorm", floats(2, 3, 12), floats(4), floats(2, 3, 12), activation=activation)


SLIDING = HEADS | {"sliding_window_cache": 1, "local_window_size": 4}
BUFFERS = [floats(1, 2, 8)] * 3 + [None] * 3 + [floats(1, 1, 4, 8)] * 2


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("GroupQueryAttention", placed(group_query(1, [5], 3)), SLIDING, "window of 4, found 3 rows"),
        (
            "GroupQueryAttention",
            placed(group_query(2, [5], 4) | {16: int32(3)}),
            SLIDING,
            "query_seqlens from 0 to 2",
        ),
        (
            "GroupQueryAttention",
            placed(group_query(1, [5], 4) | {14: floats(32)}),
            HEADS,
            "both queries and keys",
        ),
        (
            "GroupQueryAttention",
            placed(group_query(1, [5], 4)),
            HEADS | {"k_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8},
            "cache of int8, found float32",
        ),
        ("MultiHeadAttention", [*BUFFERS, int32(3)], {"num_heads": 1}, "buffer for 5 positions, found 4"),
        ("MultiHeadAttention", [*BUFFERS, int32(-1)], {"num_heads": 1}, "0 or more, found -1"),
        ("LinearAttention", [floats(1, 2, 12)] * 3, {"q_num_heads": 2, "kv_num_heads": 3}, "cannot share"),
    ],
)
def test_what_does_not_fit_is_refused(op, inputs, attributes, message):
    assert_refused(op, inputs, attributes, message)
