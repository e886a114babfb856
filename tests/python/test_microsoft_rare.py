"""The less common operators of com.microsoft, against ONNX Runtime's answers."""

import numpy as np
import pytest
from microsoft_operators import (
    RANDOM,
    assert_refused,
    check,
    codes,
    f32,
    floats,
    int32,
    kernels,
    placed,
    reseed,  # noqa: F401 (a fixture)
    scales,
    with_weights,
)
from single_node import ints, node_model, onnx_runtime
from support import assert_right, make_session


def some_outputs(op, inputs, outputs, **attributes):
    """A model and its feed, for a node that has only these outputs, of float32."""
    model, feed = node_model(f"com.microsoft:{op}", inputs, outputs=max(outputs) + 1, **attributes)
    for index in reversed(range(max(outputs) + 1)):
        model.graph.output[index].type.tensor_type.elem_type = 1
        if index not in outputs:
            model.graph.node[0].output[index] = ""
            del model.graph.output[index]
    return model, feed


def assert_all_right(model, feed, answers=None):
    for found, answer in zip(
        make_session(model).run(None, feed), answers or onnx_runtime(model, feed), strict=True
    ):
        assert_right(found, answer)


@pytest.mark.parametrize("op", ["MemcpyFromHost", "MemcpyToHost", "com.microsoft:SampleOp"])
def test_copies(op):
    x = floats(2, 3)
    assert_all_right(*node_model(op, [x]), [x])


@pytest.mark.parametrize("dtype", [f32, np.float16])
@pytest.mark.parametrize("flat", [False, True])
def test_hyper_connections(flat, dtype):
    x = floats(2, 5, *([24] if flat else [3, 8])).astype(dtype)
    form = {"num_branches": 3} if flat else {}
    for scale in (None, floats(8), floats(24), floats(3, 8)):
        check("BranchwiseRMSNorm", x, scale, epsilon=0.1, **form)
    for gates in (floats(2, 5, 3), floats(2, 5, 3, 1), floats(2, 5, 3, 8)):
        check("HyperConnectionPreMix", x, gates, reduction_scale=0.5, **form)
        for mix in (None, floats(2, 5, 3, 3)):
            check("HyperConnectionPostMix", x, floats(2, 5, 8).astype(dtype), gates, mix, **form)
    if flat:
        check("HyperConnectionPreMix", x, floats(2, 5, 24), **form)


@pytest.mark.parametrize("dtype", [f32, np.float16])
def test_gates(dtype):
    check("ScaledSiLU", floats(3, 7).astype(dtype), alpha=0.3)
    check("ScaledSiLU", floats(3, 7).astype(dtype), f32(-1.5), alpha=0.3)
    inputs = [floats(*shape).astype(dtype) for shape in [(2, 3, 4, 8)] * 2 + [(2, 3, 8)] + [(4, 8)] * 3]
    inputs[0][0, 0] = 0
    check("EngramGate", *inputs[:5])
    check("EngramGate", *inputs, outputs=2, epsilon=0.01)


@pytest.mark.parametrize(
    "groups",
    [
        {},
        {"n_group": 4, "topk_group": 2},
        {"n_group": 8, "topk_group": 3, "group_topk": 5, "router_sentinel": -50.0},
    ],
)
def test_group_router(groups):
    check("MoEGroupRouter", floats(2, 5, 16), floats(16) / 4, top_k=3, **groups)
    check("MoEGroupRouter", floats(9, 16).round(), np.zeros(16, f32), top_k=3, **groups)


@pytest.mark.parametrize("projected", [False, True])
def test_group_router_gives_all_scores(projected):
    x, bias, weights = (
        floats(5, 256 if projected else 16),
        floats(16),
        floats(16, 256) / 16 if projected else None,
    )
    assert_all_right(*some_outputs("MoEGroupRouter", [x, bias, weights], (1, 2), top_k=2))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("reset_on_eos", [0, 1])
@pytest.mark.parametrize("given", ["", "past", "offsets end", "segments", "past offsets end segments"])
def test_hashes_of_runs_of_tokens(given, reset_on_eos, dtype):
    ids, segments = RANDOM.integers(0, 6, (2, 9)).astype(dtype), np.int32(RANDOM.random((2, 9)) < 0.3)
    limits = np.iinfo(dtype)
    tables = RANDOM.integers(limits.min, limits.max, 4, dtype), dtype([11, 13, 17, 19, 23, 1009])
    details = {"max_ngram_size": 4, "n_head_per_ngram": 2, "pad_id": 9, "reset_on_eos": reset_on_eos}

    def optional(batch, segments):
        past = RANDOM.integers(0, 6, (batch, 3)).astype(dtype)
        inputs = {"past": past, "offsets": dtype(range(0, 600, 100)), "end": dtype(2), "segments": segments}
        return [x if name in given else None for name, x in inputs.items()]

    for length in (9, 1):
        check(
            "NGramHashMapping",
            ids[:, :length],
            *tables,
            *optional(2, segments[:, :length]),
            outputs=2,
            **details,
        )
    packed = ids.ravel(), *tables, int32(0, 1, 8, 10, 18), *optional(4, segments.ravel())
    check("VarlenNGramHashMapping", *packed, outputs=2 + ("segments" in given), **details)
    if "past offsets" in given:
        more = np.int32(RANDOM.random((4, 3)) < 0.3), int32(3, 2, -1, 9)
        check("VarlenNGramHashMapping", *packed, *more, outputs=4, state_update_capacity=3, **details)


@pytest.mark.parametrize(("size", "dilation"), [(4, 1), (3, 2), (1, 1)])
def test_a_causal_convolution_of_packed_sequences(size, dilation):
    inputs = (
        floats(12, 6),
        floats(6, 1, size),
        int32(0, 1, 9, 12),
        floats(6),
        floats(3, 6, (size - 1) * dilation),
    )
    check("VarlenCausalConvWithState", *inputs, outputs=2, dilation=dilation, activation="silu")
    check(
        "VarlenCausalConvWithState",
        *inputs,
        int32(2, 5, 1),
        outputs=3,
        dilation=dilation,
        state_update_capacity=3,
    )


@pytest.mark.parametrize("rule", ["gated_delta", "gated", "delta", "linear"])
@pytest.mark.parametrize("by_row", [(), (8,)])
def test_a_gated_delta_net_of_packed_sequences(rule, by_row):
    inputs = {0: floats(11, 2, 8), 1: floats(11, 2, 8), 2: floats(11, 4, 6), 3: int32(0, 2, 8, 11)}
    inputs |= {4: -abs(floats(11, 4, *by_row))} if "gated" in rule else {}
    inputs |= {5: abs(floats(11, 4))} if "delta" in rule else {}
    details = {"update_rule": rule, "qk_l2_norm": 1}
    check("GatedDeltaNet", *placed(inputs), outputs=2, **details)
    inputs |= {6: floats(3, 4, 6, 8), 9: int32(2, 5, 2)}
    for active in (None, int32(0)):
        check("GatedDeltaNet", *placed(inputs | {10: active}), outputs=3, state_update_capacity=2, **details)


def test_one_long_packed_sequence_does_not_pad_the_others():
    offsets = int32(*range(500), 2499)
    step, gate = floats(2499, 1, 8) / 4, abs(floats(2499, 1)) / 4
    inputs = step, step, step, offsets, -gate, gate, floats(500, 1, 8, 8)
    model, feed = node_model("com.microsoft:GatedDeltaNet", inputs, outputs=2)
    found = make_session(model, memory_limit=4 << 20).run(None, feed)
    for each, answer in zip(found, onnx_runtime(model, feed), strict=True):
        assert_right(each, answer)


def test_more_updates_are_asked_for_than_a_packed_sequence_has():
    step, gate = floats(7, 2, 8), abs(floats(7, 2))
    inputs = placed({0: step, 1: step, 2: step, 3: int32(0, 1, 7), 4: -gate, 5: gate, 9: int32(3, 3)})
    check("GatedDeltaNet", *inputs, outputs=3, state_update_capacity=3, qk_l2_norm=1)


@pytest.mark.parametrize("branches", [1, 4, 6])
@pytest.mark.parametrize("dtype", [f32, np.float16])
def test_few_streams_or_many_are_mixed(branches, dtype):
    shapes = (3, branches, 40), (3, 40), (3, branches), (3, branches, branches)
    check("HyperConnectionPostMix", *(floats(*shape).astype(dtype) for shape in shapes))


def test_packed_batching_changes_no_rotation():
    positions = np.array([[0, 1, 2, 3, 4] * 2])
    check("RotaryEmbedding", floats(1, 10, 16), positions, floats(8, 4), floats(8, 4), is_packed_batching=1)


@pytest.mark.parametrize(
    ("number", "elements", "size"),
    [
        (0, 1, 4),
        (1, 1, 2),
        (2, 32, 18),
        (6, 32, 22),
        (8, 32, 34),
        (13, 256, 176),
        (14, 256, 210),
        (20, 32, 18),
        (23, 256, 136),
        (30, 1, 2),
        (42, 64, 18),
    ],
)
def test_gather_packed(number, elements, size):
    # With this bit clear in each byte, every float is finite.
    table = codes(5, 2 * size) & 0xBF
    check(
        "GatherPacked",
        table,
        np.array([[4, 0, -1], [5, 2, 2]]),
        packed_type=number,
        K=2 * elements,
        output_dtype=1,
    )


@pytest.mark.parametrize(("number", "size"), [(8, 1088), (13, 704), (30, 2048)])
def test_many_packed_rows_take_one_pass(tmp_path, number, size):
    inputs = codes(9, size) & 0xBF, RANDOM.integers(-1, 10, (3, 101))
    details = {"packed_type": number, "K": 1024, "output_dtype": 1}
    check("GatherPacked", *inputs, **details)
    names = kernels(tmp_path, *with_weights("GatherPacked", *inputs, fed=2, **details)).replace("Reshape", "")
    assert names.split()[:2] == (["LookUpBytes"] if number == 30 else ["slabs", "LookUpBytes"])
    assert names.count(">") == sum(names.count(step) for step in ("JoinBytes", "Map", "DecodeRows"))


@pytest.mark.parametrize("has_zeros", [0, 1])
@pytest.mark.parametrize("depth", [64, 41])
def test_matmul_fp_q4(depth, has_zeros):
    """ONNX Runtime has a kernel only for AVX-512."""
    scale, zero, packed, x = (
        scales(7, 2, 1),
        codes(7, 2, has_zeros) % 16,
        codes(7, 2, 16),
        floats(2, 3, depth),
    )
    blob = np.concatenate([scale.view(np.uint8), zero, packed], 2).ravel()
    weights = (f32(np.concatenate([packed % 16, packed // 16], 2)) - (zero if has_zeros else 8)) * scale
    answer = x @ weights.reshape(7, 64)[:, :depth].T
    check("MatMulFpQ4", x, blob, ints(depth, 7), blk_quant_type=has_zeros, answers=[answer])


@pytest.mark.parametrize("spatial", [(9,), (6, 9), (3, 4, 9)])
def test_max_pool_with_a_mask(spatial):
    mask = np.int32(np.arange(9) < RANDOM.integers(1, 10, (1, 1, *spatial[:-1], 1)))
    each = np.ones(len(spatial), int)
    check(
        "MaxpoolWithMask",
        floats(2, 3, *spatial),
        mask,
        kernel_shape=3 * each,
        strides=2 * each,
        pads=[*each, *each],
    )


def test_word_conv_embedding():
    words = np.int32([[3, 1, 4, 1, 5, 2], [2, 0, 0, 0, 0, 0], [6, 5, 3, 5, 0, 0]])
    weights = floats(5, 1, 3, 4) / 3, floats(5), floats(7, 4)
    check("WordConvEmbedding", words, *weights, conv_window_size=3)
    check("WordConvEmbedding", words * 0, *weights, answers=[np.zeros((3, 5), f32)])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("layer", [0, 7])
def test_lstm_with_attention(direction, layer):
    d = 1 + (direction == "bidirectional")
    shapes = {
        0: (4, 2, 3),
        1: (d, 20, 3 + (layer or 6)),
        2: (d, 20, 5),
        8: (d, 5, 2),
        9: (d, 6, 2),
        10: (d, 2),
        11: (2, 8, 6),
    }
    if layer:
        shapes |= {3: (d, 40), 5: (d, 2, 5), 6: (d, 2, 5), 7: (d, 15), 13: (d, 11, layer)}
    inputs = {index: floats(*shape) / 2 for index, shape in shapes.items()} | {12: int32(5, 8)}
    for lengths in (None, int32(4, 2)):
        check("AttnLSTM", *placed(inputs | {4: lengths}), hidden_size=5, direction=direction, outputs=3)


@pytest.mark.parametrize("sizes", [{}, {"min_ngram_size": 2, "max_ngram_size": 5}])
def test_bifurcation_detector(sizes):
    cases = []
    for _ in range(60):
        source, start = RANDOM.integers(0, 3, RANDOM.integers(2, 12)), RANDOM.integers(0, 3)
        predicted = np.append(source[start:], 1) ^ (RANDOM.random(len(source) - start + 1) < 0.2)
        cases.append([source, RANDOM.integers(0, 3, RANDOM.integers(1, 5)), ints(start), predicted])
    for count in (3, 4):
        model, feed = node_model("com.microsoft:BifurcationDetector", cases[0][:count], outputs=2, **sizes)
        session = make_session(model)
        for case in cases:
            feed = dict(zip(feed, case, strict=False))
            for found, answer in zip(session.run(None, feed), onnx_runtime(model, feed), strict=True):
                assert_right(found, answer)


@pytest.mark.parametrize("size", [1, 2, 3, 12, 13, 20])
def test_gram_repeat_block(size):
    check("NGramRepeatBlock", RANDOM.integers(0, 3, (4, 12)), floats(4, 6), ngram_size=size)


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (6, 1), (7, 19), (1, 12, 5)])
def test_dynamic_time_warping(shape):
    check("DynamicTimeWarping", floats(*shape))
    check("DynamicTimeWarping", floats(*shape).round())


def beam_inputs(beams):
    """Of MultiHeadAttention, for a token after 5 in a buffer of 9."""
    rows = 2 * beams
    inputs = dict(enumerate(floats(3, rows, 1, 16))) | {
        3: floats(48),
        6: floats(rows, 2, 9, 8),
        7: floats(rows, 2, 9, 8),
    }
    return inputs | {8: int32(5), 9: np.int32(RANDOM.integers(0, beams, (2, beams, 9)))}


@pytest.mark.parametrize("beams", [1, 3])
def test_beams_read_each_other_s_caches(beams):
    inputs = beam_inputs(beams)
    assert_all_right(*some_outputs("MultiHeadAttention", placed(inputs), range(4), num_heads=2))
    inputs |= {4: np.int32(RANDOM.random((2 * beams, 6)) < 0.7), 5: floats(1, 2, 1, 6), 10: int32(beams)}
    reordered = [inputs[index] for index in (0, 1, 2, 4, 5, 6, 7, 8, 10, 9, 3)]
    check("DecoderMaskedMultiHeadAttention", *reordered, num_heads=2, outputs=3, past_present_share_buffer=1)


def test_cross_attention_gives_its_scores():
    q, (k, v), mask = floats(2, 3, 16), floats(2, 2, 2, 7, 8), np.int32(RANDOM.random((2, 7)) < 0.7)
    inputs = {0: q, 1: k, 2: v, 3: floats(48), 8: int32(5), 9: np.zeros((2, 1, 9), np.int32)}
    assert_all_right(*some_outputs("MultiHeadAttention", placed(inputs), (0, 3), num_heads=2))
    inputs = [q[:, :1], k, v, mask]
    assert_all_right(
        *some_outputs("DecoderMaskedMultiHeadAttention", inputs, (0, 3), num_heads=2, output_qk=1)
    )


HASHES = {"max_ngram_size": 2, "n_head_per_ngram": 1, "pad_id": 0}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("NGramHashMapping", [ints(1, 2)[None], ints(3, 5), ints(0)], HASHES, "vocabulary sizes above 0"),
        (
            "VarlenNGramHashMapping",
            [ints(1, 2), ints(3, 5), ints(7), int32(0, 2, 2)],
            HASHES,
            "rise from 0 to the . tokens",
        ),
        (
            "VarlenNGramHashMapping",
            [ints(1, 2), ints(3, 5), ints(7), int32(0, 3)],
            HASHES,
            "rise from 0 to the . tokens",
        ),
        (
            "GatherPacked",
            [codes(2, 66), ints(0)],
            {"packed_type": 16, "K": 256},
            "packed_type 16 is not supported",
        ),
        ("GatherPacked", [codes(2, 20), ints(0)], {"packed_type": 2, "K": 32}, "rows of 18 bytes, found 20"),
        (
            "MaxpoolWithMask",
            [floats(1, 1, 3), int32(1, 0, 1)[None, None]],
            {"kernel_shape": [2]},
            "zeros only at the ends",
        ),
        ("BifurcationDetector", [ints(1, 2), ints(1), ints(0), ints(1)], {}, "predicted tokens, found 1"),
        (
            "MultiHeadAttention",
            placed(beam_inputs(3) | {9: np.full((2, 3, 9), 3, np.int32)}),
            {"num_heads": 2},
            "out of range",
        ),
    ],
)
def test_bad_input_is_an_error(op, inputs, attributes, message):
    assert_refused(op, inputs, attributes, message)
