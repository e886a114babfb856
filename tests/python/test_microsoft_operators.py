"""What ONNX Runtime's quantisers and its builder of generative models write, against its own answers."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
import single_node
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from single_node import node_model, onnx_runtime
from support import assert_right, command, make_session, parse_model

import unbent

f32 = np.float32
RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def reseed():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(f32)


def scales(*shape):
    return RANDOM.uniform(0.005, 0.02, shape).astype(f32)


def codes(*shape, dtype=np.uint8):
    return RANDOM.integers(0, 256, shape).astype(dtype)


def int32(*values):
    return np.array(values, np.int32)


def placed(inputs):
    """A list from inputs by their numbers."""
    return [inputs.get(index) for index in range(max(inputs) + 1)]


def check(op, *inputs, **details):
    single_node.check(f"com.microsoft:{op}", *inputs, **details)


def peer(op, *inputs, **details):
    return onnx_runtime(*node_model(f"com.microsoft:{op}", inputs, symbolic=False, **details))


def with_weights(op, *inputs, fed=1, **details):
    """A model and its feed, which is the first inputs."""
    constant = range(fed, len(inputs))
    return node_model(f"com.microsoft:{op}", inputs, symbolic=False, constant=constant, **details)


def kernels(folder, model, feed):
    """The names of the steps that a run takes. None is a plain definition."""
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "feed.npz", **feed)
    options = "--inputs", folder / "feed.npz", "--iterations", 1, "--warmup", 0, "--threads", 1, "--profile"
    profile = json.loads(command("bench", folder / "model.onnx", *options, "--json").stdout)["profile"]
    names = " ".join(kernel["kernel"] for kernel in profile["kernels"])
    assert "(plain)" not in names
    return names


def quantised(folder, model, **options):
    onnx.save(model, folder / "float.onnx")
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(folder / "float.onnx", folder / "int8.onnx", extra_options=extra, **options)
    return onnx.load(folder / "int8.onnx")


def assert_agrees(model, feed, op):
    assert op in {node.op_type for node in model.graph.node}
    for reference in (False, True):
        results = make_session(model, reference=reference).run(None, feed)
        for found, answer in zip(results, onnx_runtime(model, feed), strict=True):
            assert_right(found, answer)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_an_lstm_from_the_quantiser(tmp_path, direction, per_channel):
    count = 2 if direction == "bidirectional" else 1
    inputs = [floats(5, 2, 24), floats(count, 32, 24) / 4, floats(count, 32, 8) / 4, floats(count, 64)]
    attributes = {"outputs": 3, "hidden_size": 8, "direction": direction, "constant": range(1, 4)}
    model, feed = node_model("LSTM", [*inputs, None, floats(count, 2, 8), floats(count, 2, 8)], **attributes)
    model = quantised(tmp_path, model, per_channel=per_channel, reduce_range=True)
    assert_agrees(model, feed, "DynamicQuantizeLSTM")
    assert kernels(tmp_path, model, feed).count("int8") == 1 + count

    # Where lengths differ, a step's range is taken over other rows than in ONNX Runtime.
    model, feed = node_model("LSTM", [*inputs, int32(5, 2)], **attributes)
    model = quantised(tmp_path, model, per_channel=per_channel, reduce_range=True)
    for found, answer in zip(make_session(model).run(None, feed), onnx_runtime(model, feed), strict=True):
        assert np.abs(found - answer).max() < 0.02
        assert np.array_equal(found == 0, answer == 0)


@pytest.mark.parametrize("per_channel", [False, True])
def test_attention_from_the_quantiser(tmp_path, per_channel):
    inputs = floats(2, 5, 16), floats(16, 48), floats(48), int32(5, 3)
    model, feed = with_weights("Attention", *inputs, num_heads=2)
    model = quantised(tmp_path, model, per_channel=per_channel, reduce_range=True)
    assert_agrees(model, feed, "QAttention")
    assert "int8" in kernels(tmp_path, model, feed)


def test_quantised_attention_with_a_past():
    inputs = (
        codes(2, 3, 16),
        codes(16, 48) // 4,
        floats(48),
        scales(1),
        scales(1),
        None,
        codes(1),
        int32(30).astype(np.uint8),
    )
    check("QAttention", *inputs, floats(2, 2, 2, 4, 8), outputs=2, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("weight_type", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
def test_embeddings_from_the_quantiser(tmp_path, weight_type):
    ids = codes(2, 5).astype(np.int32)
    tables = floats(256, 16), floats(9, 16), floats(2, 16), floats(16), floats(16)
    mask = int32([1, 1, 1, 1, 1], [1, 1, 0, 0, 0])
    model, feed = with_weights("EmbedLayerNormalization", ids, ids % 2, *tables, mask, fed=2, outputs=2)
    model = quantised(tmp_path, model, weight_type=weight_type)
    assert_agrees(model, feed, "QEmbedLayerNormalization")
    kernels(tmp_path, model, feed)


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("depth", "columns"), [(256, 192), (37, 5)])
def test_four_bit_floats_from_the_quantiser(tmp_path, kind, depth, columns):
    model, feed = node_model("MatMul", [floats(2, 3, depth), floats(depth, columns)], constant=[1])
    quantiser = MatMulBnb4Quantizer(model, kind, 64)
    quantiser.process()
    assert_agrees(quantiser.model.model, feed, "MatMulBnb4")
    assert "float32" in kernels(tmp_path, quantiser.model.model, feed)


def test_four_bit_floats_in_a_branch_are_packed(tmp_path):
    model = parse_model("""g (float[1,256] x, bool c) => (float[] y) { y = If(c) <
        then_branch = t () => (float[] a) {
            a = com.microsoft.MatMulBnb4<K = 256, N = 256, block_size = 64, quant_type = 1>(x, w, s) },
        else_branch = e () => (float[] b) { b = Neg(x) }> }""")
    for name, array in {"w": codes(32768), "s": scales(1024)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    names = kernels(tmp_path, model, {"x": floats(1, 256), "c": np.array(True)})
    assert "float32" in names
    assert "Gather" not in names


def test_four_bit_floats_that_are_not_transposed():
    """ONNX Runtime's CPU kernel ignores the attribute, so it is asked only for the weights."""
    x, weights, attributes = (
        floats(3, 6),
        (codes(24), scales(3)),
        {"N": 6, "K": 8, "block_size": 16, "quant_type": 1},
    )
    (turned,) = peer("MatMulBnb4", np.eye(8, dtype=f32), *weights, **attributes)
    check("MatMulBnb4", x, *weights, answers=[x @ turned.T], **attributes, transB=0)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("order", ["sorted", "shuffled", "uneven"])
def test_weights_whose_blocks_are_listed(tmp_path, order, has_zeros):
    blocks = np.arange(128, dtype=np.int32) // 32
    blocks = {"sorted": blocks, "shuffled": RANDOM.permutation(blocks), "uneven": RANDOM.choice(blocks, 128)}[
        order
    ]
    inputs = (
        floats(3, 128),
        codes(10, 4, 16),
        scales(40),
        codes(20) if has_zeros else None,
        blocks,
        floats(10),
    )
    attributes = {"K": 128, "N": 10, "block_size": 32}
    # Beside g_idx, ONNX Runtime's CPU kernel reads zero points only if they are floats.
    zeros = np.stack([inputs[3] % 16, inputs[3] // 16], 1).ravel().astype(f32) if has_zeros else None
    answers = peer("MatMulNBits", *inputs[:3], zeros, *inputs[4:], **attributes)
    check("MatMulNBits", *inputs, answers=answers, **attributes)
    names = kernels(tmp_path, *with_weights("MatMulNBits", *inputs, **attributes))
    assert ("weight_only" in names) == (order != "uneven")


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


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


@pytest.mark.parametrize("normalises", [0, 1])
@pytest.mark.parametrize(
    "attributes",
    [{"activation_type": name} for name in ("relu", "gelu", "silu", "identity")]
    + [SWIGLU, SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 2.0}],
)
def test_experts(attributes, normalises):
    width = 24 if "swiglu_fusion" in attributes else 12
    scores = floats(14, 5)
    scores[0] = 1
    inputs = (
        floats(2, 7, 10),
        scores,
        floats(5, width, 10),
        floats(5, width),
        floats(5, 10, 12),
        floats(5, 10),
    )
    check("MoE", *inputs, k=2, normalize_routing_weights=normalises, **attributes)


def test_the_other_layouts_of_gated_experts():
    """ONNX Runtime has them on GPUs only."""
    x, scores, both, down = floats(7, 10), floats(7, 5), floats(5, 24, 10), floats(5, 10, 12)
    answers = peer("MoE", x, scores, both, None, down, k=2, **SWIGLU)
    gate, up = both[:, ::2], both[:, 1::2]
    check(
        "MoE",
        x,
        scores,
        np.concatenate([gate, up], 1),
        None,
        down,
        answers=answers,
        k=2,
        **SWIGLU | {"swiglu_fusion": 2},
    )
    for name in ("swiglu", "silu"):
        check("MoE", x, scores, gate, None, down, None, up, answers=answers, k=2, activation_type=name)


def test_experts_gated_by_gelu():
    x, up, down = floats(7, 10), floats(1, 24, 10), floats(1, 10, 12)
    gate, linear = x @ up[0, ::2].T, x @ up[0, 1::2].T
    answers = [(peer("FastGelu", gate)[0] * linear) @ down[0].T]
    check("MoE", x, floats(7, 1), up, None, down, answers=answers, activation_type="geglu", swiglu_fusion=1)


def quantised_experts(tokens, bits, block, has_zeros=False):
    inputs = {0: floats(tokens, 64), 1: floats(tokens, 4)}
    for layer, (columns, depth) in enumerate([(256, 64), (64, 128)]):
        shape = (4, columns, depth // block) if block else (4, columns)
        inputs[2 + 3 * layer] = codes(4, columns, depth * bits // 8)
        inputs[3 + 3 * layer] = scales(*shape) * 2 ** (5 - bits)
        inputs[4 + 3 * layer] = floats(4, columns)
        if has_zeros:
            inputs[11 + layer] = codes(*shape[:-1], -(-shape[-1] * bits // 8))
    return inputs, SWIGLU | {"k": 2, "expert_weight_bits": bits} | ({"block_size": block} if block else {})


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(4, 0), (4, 32), (8, 0), (2, 16)])
def test_quantised_experts(bits, block, has_zeros):
    inputs, attributes = quantised_experts(9, bits, block, has_zeros)
    check("QMoE", *placed(inputs), **attributes)


@pytest.mark.parametrize("normalises", [0, 1])
def test_experts_with_shares_of_their_own(normalises):
    inputs, attributes = quantised_experts(3, 4, 32)
    check("QMoE", *placed(inputs | {14: scales(3, 4)}), **attributes, normalize_routing_weights=normalises)


@pytest.mark.parametrize("tokens", [0, 1, 1200])
@pytest.mark.parametrize("threads", [1, 3])
def test_experts_are_packed_and_take_any_number_of_tokens(tmp_path, tokens, threads):
    inputs, attributes = quantised_experts(tokens, 4, 32)
    inputs[1][:, 0] += 2
    model, feed = with_weights("QMoE", *placed(inputs), fed=2, **attributes)
    (found,) = make_session(model, intra_op_num_threads=threads).run(None, feed)
    assert_right(found, onnx_runtime(model, feed)[0] if tokens else inputs[0])
    if tokens == 1:
        assert kernels(tmp_path, model, feed).count("grouped weight_only") == 2


def test_experts_in_halves_stay_halves(tmp_path):
    halves = [floats(*shape).astype(np.float16) for shape in [(9, 40), (9, 5), (5, 48, 40), (5, 40, 24)]]

    def experts(dtype):
        x, scores, up, down = (each.astype(dtype) for each in halves)
        return with_weights("MoE", x, scores, up, None, down, fed=2, k=2, **SWIGLU)

    model, feed = experts(np.float16)
    (answer,) = onnx_runtime(*experts(np.float32))
    for reference in (False, True):
        (found,) = make_session(model, reference=reference).run(None, feed)
        assert_right(found, answer.astype(np.float16), "fp16")
    assert kernels(tmp_path, model, feed).count("grouped float16") == 2


def test_experts_round_their_inputs_if_the_model_lets_them(tmp_path):
    inputs, attributes = quantised_experts(5, 4, 32)
    model, feed = with_weights("QMoE", *placed(inputs), fed=2, **attributes, accuracy_level=4)
    assert "weight_only_int8" in kernels(tmp_path, model, feed)
    (answer,) = onnx_runtime(model, feed)
    assert np.abs(make_session(model).run(None, feed)[0] - answer).max() < 2e-3 * np.abs(answer).max()


def test_experts_of_eight_bits_in_blocks():
    """ONNX Runtime would round their inputs, so it is given the weights as floats."""
    inputs, attributes = quantised_experts(5, 8, 32)
    up, down = ((inputs[i].astype(f32) - 128) * inputs[i + 1].repeat(32, 2) for i in (2, 5))
    floated = inputs[0], inputs[1], up, inputs[4], down, inputs[7]
    answers = peer("MoE", *floated, k=2, normalize_routing_weights=1, **SWIGLU)
    check("QMoE", *placed(inputs), answers=answers, **attributes)


def test_a_grouped_product_has_the_kernel_of_experts(tmp_path):
    x, weights, bias = floats(4, 6), floats(3, 6, 5), floats(3, 5)
    chosen = np.array([[0, 2], [2, 2], [-1, 1], [3, 0]])
    answer = np.einsum("tk,tckn->tcn", x, weights[chosen % 3]) + bias[chosen % 3]
    answer[2, 0] = answer[3, 0] = 0
    single_node.check("GroupedMatMul", x, weights, chosen, bias, answers=[answer], opset=29)
    model, feed = node_model("GroupedMatMul", [x, weights, chosen, bias], constant=[1, 3], opset=29)
    assert "grouped float32" in kernels(tmp_path, model, feed)


def test_an_expert_that_is_not_chosen_is_not_read():
    x, scores, up, down = floats(6, 8), floats(6, 3), floats(3, 4, 8), floats(3, 8, 4)
    scores[:, 1] = -9
    answers = peer("MoE", x, scores, up, None, down, k=2)
    up[1] = down[1] = np.nan
    check("MoE", x, scores, up, None, down, answers=answers, k=2)


SLIDING = HEADS | {"sliding_window_cache": 1, "local_window_size": 4}
EXPERTS = [floats(3, 8), floats(3, 2), floats(2, 4, 8), None, floats(2, 8, 4)]
BUFFERS = [floats(1, 2, 8)] * 3 + [None] * 3 + [floats(1, 1, 4, 8)] * 2
BLOCKS = [floats(1, 16), codes(1, 1, 8), scales(1), None]
SIZES = {"K": 16, "N": 1, "block_size": 16}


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
        ("MoE", EXPERTS, {"k": 3}, "3"),
        ("MoE", [EXPERTS[0], floats(3, 5), *EXPERTS[2:]], {}, "5 experts, found 2"),
        ("MoE", [EXPERTS[0], floats(4, 2), *EXPERTS[2:]], {}, "for 3 tokens, found 4"),
        ("MoE", [*EXPERTS[:4], floats(1, 8, 4)], {}, "2 experts, found 1"),
        ("MoE", EXPERTS, {"activation_type": "swiglu"}, "swiglu_fusion 1 or 2"),
        ("MoE", EXPERTS, {"use_sparse_mixer": 1}, "unless it is 0"),
        ("MatMulNBits", [*BLOCKS[:1], codes(1, 1, 8), scales(1), None, np.full(16, 2, np.int32)], SIZES, "2"),
        ("MatMulBnb4", BLOCKS[:3], SIZES | {"quant_type": 0, "N": 2}, "must have 16 values, but has 8"),
        ("MatMulBnb4", BLOCKS[:3], SIZES | {"quant_type": 2}, "0 .FP4. or 1 .NF4., found 2"),
        ("LinearAttention", [floats(1, 2, 12)] * 3, {"q_num_heads": 2, "kv_num_heads": 3}, "cannot share"),
    ],
)
def test_what_does_not_fit_is_refused(op, inputs, attributes, message):
    for constant in ((), range(1, len(inputs))):
        model, feed = node_model(f"com.microsoft:{op}", inputs, constant=constant, **attributes)
        with pytest.raises(unbent.Error, match=message):
            make_session(model).run(None, feed)
