"""The sweep's rows for com.microsoft, which ONNX Runtime's optimisers, quantisers and model builder write."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from operators.rows import F32, Fed, Operand, Row, floats, indices, rows, w, x

HALVES = "float32 float16"
SCALE, ZERO = np.float32(0.02), np.uint8(128)
HEADS, HEAD = 8, 64
WIDTH = HEADS * HEAD


def ms(operators: str, *details: Any, **attributes: Any) -> Iterator[Row]:
    return rows(" ".join(f"com.microsoft:{name}" for name in operators.split()), *details, **attributes)


def int32(*values: int) -> Fed:
    return Fed(np.array(values, np.int32))


def codes(*shape: int) -> Operand:
    return w(*shape, low=0, high=255, dtype="uint8")


def scales(*shape: int) -> Operand:
    return w(*shape, low=0.01, high=0.02)


def small(*shape: int) -> Operand:
    return w(*shape, low=-0.05, high=0.05)


def fused(n: int) -> Iterator[Row]:
    a, m = x(1, n, n), max(n // 2, 32)
    yield from ms("Gelu QuickGelu FastGelu", HALVES, a)
    yield from ms("BiasGelu FastGelu", HALVES, a, w(n), detail="bias")
    yield from ms("SkipLayerNormalization", HALVES, a, a, w(n), w(n), w(n))
    yield from ms("SkipSimplifiedLayerNormalization", HALVES, a, a, w(n))
    yield from ms("GatedAdd", F32, a, a, x(1, n, 1))
    yield from ms("GatedRMSNorm", F32, a, w(32), a)
    yield from ms("LinearAttentionGate", F32, x(1, n, 16), w(16), w(16), x(1, n, 16), outputs=2)
    ids = Operand((1, n), 0, 999, "int32")
    tables = w(1000, WIDTH), w(n, WIDTH), None
    yield from ms("EmbedLayerNormalization", F32, ids, None, *tables, w(WIDTH), w(WIDTH), outputs=2)
    yield from ms("FusedMatMul TransposeMatMul", F32, x(m, m), x(m, m), alpha=0.5, transB=1)
    yield from ms("FusedGemm", F32, x(m, m), w(m, m), w(m), activation="Relu")
    yield from ms("MatMulInteger16", "int16", x(m, m), w(m, m))
    for channels, side in ((3, n // 2), (64, n // 8)):
        image, filters = x(1, channels, side, side), w(channels, channels, 3, 3)
        detail = f"{channels} channels"
        yield from ms("FusedConv", F32, image, filters, w(channels), activation="Relu", detail=detail)
        yield from ms("ConvTransposeWithDynamicPads", F32, image, filters, [1, 1, 1, 1], detail=detail)
        yield from ms("GridSample", F32, image, x(1, side, side, 2, low=-1, high=1), detail=detail)
        pixels = x(1, side, side, channels)
        yield from ms("NhwcMaxPool", "uint8", pixels, kernel_shape=[3, 3], strides=[2, 2], detail=detail)


def general(n: int) -> Iterator[Row]:
    a = x(n, n)
    yield from ms("ExpandDims", F32, a, np.int32(1))
    yield from ms("GatherND", F32, a, indices(n, n, 1))
    yield from ms("Pad", F32, a, [2, 2, 2, 2])
    yield from ms("Range", F32, x(low=0, high=0), x(low=n * n, high=n * n), x(low=1, high=1))
    yield from ms("Trilu", F32, a)
    yield from ms("UnfoldTensor", F32, a, size=8, step=4)
    yield from ms("Unique", F32, x(n * n // 8), outputs=3)
    yield from ms("MurmurHash3", "int32 str", x(n * 8))


def attention(n: int) -> Iterator[Row]:
    length = n // 2
    sequence, token = x(1, length, WIDTH), x(1, 1, WIDTH)
    yield from ms("Attention", F32, sequence, small(WIDTH, 3 * WIDTH), small(3 * WIDTH), num_heads=HEADS)
    yield from ms("MultiHeadAttention", F32, sequence, sequence, sequence, num_heads=HEADS)
    past = x(1, HEADS, n, HEAD)
    decoding = token, token, token, None, None, None, past, past
    yield from ms("MultiHeadAttention", F32, *decoding, num_heads=HEADS, outputs=3, detail="a token")
    for detail, tokens, cached in (("a prompt", length, 0), ("a token", 1, n)):
        fresh, past, total = x(1, tokens, 2 * HEAD), x(1, 2, cached, HEAD), tokens + cached
        operands = x(1, tokens, WIDTH), fresh, fresh, past, past, int32(total - 1), int32(total)
        heads: dict[str, Any] = {"num_heads": HEADS, "kv_num_heads": 2}
        yield from ms("GroupQueryAttention", HALVES, *operands, outputs=3, detail=detail, **heads)

        step, rate = x(1, tokens, WIDTH, low=-0.1, high=0.1), x(1, tokens, HEADS, low=0, high=1)
        decay, state = x(1, tokens, HEADS, low=-1, high=0), x(1, HEADS, HEAD, HEAD)
        heads = {"q_num_heads": HEADS, "kv_num_heads": HEADS}
        yield from ms(
            "LinearAttention", F32, step, step, step, state, decay, rate, outputs=2, detail=detail, **heads
        )
        step = x(1, tokens, HEADS, HEAD, low=-0.1, high=0.1)
        yield from ms(
            "GatedDeltaNet", F32, step, step, step, None, decay, rate, state, outputs=2, detail=detail
        )
        signal = x(1, WIDTH, tokens), w(WIDTH, 1, 4), w(WIDTH), x(1, WIDTH, 3)
        yield from ms("CausalConvWithState", F32, *signal, activation="silu", outputs=2, detail=detail)
    angles = w(n, HEAD // 2), w(n, HEAD // 2)
    yield from ms("RotaryEmbedding", HALVES, sequence, indices(n, 1, length), *angles)
    yield from ms(
        "MRotaryEmbedding",
        F32,
        sequence,
        indices(n, 3, 1, length),
        *angles,
        mrope_section=[16, 8, 8],
        num_heads=HEADS,
    )


def narrow_weights(n: int) -> Iterator[Row]:
    for detail, tokens in (("one row", 1), ("many rows", n // 4)):
        a, blocks = x(tokens, n), n // 32
        sizes: dict[str, Any] = {"K": n, "N": n, "block_size": 32}
        for bits, level in ((2, 0), (4, 0), (4, 4), (8, 0), (8, 4)):
            weights = codes(n, blocks, 4 * bits), scales(n, blocks)
            named = f"{detail}, {bits} bits, level {level}"
            yield from ms(
                "MatMulNBits", HALVES, a, *weights, bits=bits, accuracy_level=level, detail=named, **sizes
            )
        yield from ms(
            "MatMulBnb4", F32, a, codes(n * n // 2), scales(n * blocks), quant_type=1, detail=detail, **sizes
        )
        yield from ms("DynamicQuantizeMatMul", F32, a, w(n, n, dtype="int8"), scales(n), detail=detail)

        width, routes = max(n // 4, 32), x(tokens, 8)
        gated: dict[str, Any] = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "detail": detail}
        yield from ms("MoE", F32, a, routes, small(8, 2 * width, n), None, small(8, n, width), **gated)
        first = codes(8, 2 * width, n // 2), scales(8, 2 * width), None
        yield from ms(
            "QMoE",
            F32,
            a,
            routes,
            *first,
            codes(8, n, width // 2),
            scales(8, n),
            expert_weight_bits=4,
            **gated,
        )
    yield from ms(
        "GatherBlockQuantized",
        F32,
        codes(1000, n // 2),
        indices(1000, n),
        scales(1000, n // 32),
        bits=4,
        block_size=32,
    )


def quantised(n: int) -> Iterator[Row]:
    a, m, q = x(n, n, low=0, high=255, dtype="uint8"), max(n // 2, 32), (SCALE, ZERO)
    yield from ms("QuantizeLinear", F32, x(n, n), *q)
    yield from ms("DequantizeLinear", "uint8", a, *q)
    yield from ms("QLinearAdd QLinearMul", "uint8", a, *q, a, *q, np.float32(0.05), ZERO)
    yield from ms("QLinearSigmoid QLinearLeakyRelu", "uint8", a, *q, np.float32(0.01), ZERO)
    yield Row(
        "com.microsoft:QLinearSoftmax", "", "uint8", (a, *q, np.float32(1 / 256), np.uint8(0)), {"opset": 13}
    )
    yield from ms("QLinearWhere", "uint8", x(n, n, dtype="bool"), a, *q, a, *q, np.float32(0.03), ZERO)
    yield from ms("QLinearConcat", "uint8", np.float32(0.03), ZERO, a, *q, a, *q, axis=1)
    left, right = x(m, m, dtype="uint8"), w(m, m, dtype="int8")
    yield from ms("MatMulIntegerToFloat", F32, left, right, SCALE, scales(m), ZERO)
    yield from ms("QGemm", "uint8", left, *q, right, SCALE, np.int8(0), None, np.float32(1), ZERO)
    side = n // 8
    for last, shape in enumerate([(1, 64, side, side), (1, side, side, 64)]):
        image = x(*shape)
        layout: dict[str, Any] = {"channels_last": last, "detail": ("planes", "pixels")[last]}
        yield from ms("QLinearGlobalAveragePool", "uint8", image, *q, *q, **layout)
        yield from ms(
            "QLinearAveragePool", "uint8", image, *q, *q, kernel_shape=[3, 3], strides=[2, 2], **layout
        )
        filters = w(64, 64, 3, 3, dtype="int8"), SCALE, np.int8(0)
        yield from ms("QLinearConv", "uint8", image, *q, *filters, np.float32(1), ZERO, **layout)

    sequence, weights = x(1, n // 2, WIDTH, dtype="uint8"), w(WIDTH, 3 * WIDTH, dtype="int8")
    yield from ms(
        "QAttention",
        F32,
        sequence,
        weights,
        small(3 * WIDTH),
        SCALE,
        np.float32(1e-3),
        None,
        np.uint8(50),
        num_heads=HEADS,
    )
    ids = Operand((1, n), 0, 999, "int32")
    tables = codes(1000, WIDTH), codes(n, WIDTH), None, codes(WIDTH), codes(WIDTH)
    each = [(part, part, None, part, part) for part in q]
    yield from ms("QEmbedLayerNormalization", F32, ids, None, *tables, None, *each[0], *each[1], outputs=2)
    hidden = n // 4
    gates, parameters = w(1, hidden, 4 * hidden, dtype="int8"), (floats(5e-4), np.zeros(1, np.int8))
    for batch in (1, 16):
        operands = x(n // 8, batch, hidden), gates, gates, *[None] * 5, *parameters, *parameters
        yield from ms("DynamicQuantizeLSTM", F32, *operands, hidden_size=hidden, detail=f"batch {batch}")


def streams(n: int) -> Iterator[Row]:
    tokens = n // 4
    four, one, gates = x(1, tokens, 4, n), x(1, tokens, n), x(1, tokens, 4)
    yield from ms("BranchwiseRMSNorm", HALVES, four, w(4, n))
    yield from ms("ScaledSiLU", HALVES, x(n, n), alpha=0.5)
    yield from ms("HyperConnectionPreMix", HALVES, four, gates)
    yield from ms("HyperConnectionPostMix", HALVES, four, one, gates, x(1, tokens, 4, 4))
    yield from ms("EngramGate", F32, four, four, one, w(4, n), w(4, n), w(4, n), outputs=2)
    for detail, count in (("a token", 1), ("a prompt", n)):
        routing: dict[str, Any] = {"top_k": 8, "n_group": 8, "topk_group": 4, "detail": detail}
        yield from ms("MoEGroupRouter", F32, x(count, 256), w(256), **routing)


def packed(n: int) -> Iterator[Row]:
    offsets = int32(0, 1, n // 4, n // 2, n)
    tables = np.array([1_000_003, 998_244_353, 2**40 + 1]), np.arange(16) * 2 + 100_003
    sizes: dict[str, Any] = {"max_ngram_size": 3, "n_head_per_ngram": 8, "pad_id": 0, "outputs": 2}
    yield from ms("NGramHashMapping", "int64", indices(1000, 4, n), *tables, **sizes)
    yield from ms("VarlenNGramHashMapping", "int64", indices(1000, n), *tables, offsets, **sizes)
    signal = x(n, WIDTH), w(WIDTH, 1, 4), offsets, w(WIDTH), x(4, WIDTH, 3)
    yield from ms("VarlenCausalConvWithState", F32, *signal, activation="silu", outputs=2)
    step, state = x(n, HEADS, HEAD, low=-0.1, high=0.1), x(4, HEADS, HEAD, HEAD)
    gates = x(n, HEADS, low=-1, high=0), x(n, HEADS, low=0, high=1)
    yield from ms("GatedDeltaNet", F32, step, step, step, offsets, *gates, state, outputs=2, detail="packed")
    step, state = x(n + 63, HEADS, HEAD, low=-0.1, high=0.1), x(64, HEADS, HEAD, HEAD)
    gates = x(n + 63, HEADS, low=-1, high=0), x(n + 63, HEADS, low=0, high=1)
    operands = step, step, step, int32(*range(64), n + 63), *gates, state
    yield from ms("GatedDeltaNet", F32, *operands, outputs=2, detail="one long among short")
    for detail, number, size in (
        ("float32", 0, 4096),
        ("float16", 1, 2048),
        ("q4_0", 2, 576),
        ("q5_0", 6, 704),
        ("q8_0", 8, 1088),
        ("q5_k", 13, 704),
        ("q6_k", 14, 840),
        ("iq4_nl", 20, 576),
        ("iq4_xs", 23, 544),
        ("bfloat16", 30, 2048),
        ("q2_0", 42, 288),
    ):
        table = w(1000, size, low=0, high=63, dtype="uint8")
        yield from ms(
            "GatherPacked",
            F32,
            table,
            indices(1000, n),
            packed_type=number,
            K=1024,
            output_dtype=1,
            detail=detail,
        )
    for detail, tokens in (("one row", 1), ("many rows", n // 4)):
        blob = w(n * n // 32 * 21, low=0, high=15, dtype="uint8")
        yield from ms("MatMulFpQ4", F32, x(tokens, n), blob, [n, n], detail=detail)


def sequences(n: int) -> Iterator[Row]:
    yield from ms("NGramRepeatBlock", F32, indices(8, 4, n // 4), x(4, 32 * n), ngram_size=3)
    source, start = indices(50, n // 4), Fed(np.array([0]))
    yield from ms("BifurcationDetector", "int64", source, source, start, indices(50, n // 4 + 1), outputs=2)
    yield from ms("DynamicTimeWarping", F32, x(n // 8, n))
    words = Operand((n // 4, 16), 1, 99, "int32")
    yield from ms("WordConvEmbedding", F32, words, w(128, 1, 3, 16), w(128), w(100, 16))
    mask = Fed(np.ones((1, 1, n // 8, n // 8), np.int32))
    yield from ms("MaxpoolWithMask", F32, x(1, 64, n // 8, n // 8), mask, kernel_shape=[3, 3], strides=[2, 2])
    h = n // 4
    cell = x(n // 16, 4, h), small(1, 4 * h, 2 * h), small(1, 4 * h, h), *[None] * 5
    memory = small(1, h, h), small(1, h, h), small(1, h), x(4, 32, h), int32(32, 32, 20, 9)
    yield from ms("AttnLSTM", F32, *cell, *memory, hidden_size=h)
    token, past = x(4, 1, WIDTH), x(4, HEADS, n // 2, HEAD)
    beams = int32(n // 4), int32(4), Operand((1, 4, n // 2), 0, 3, "int32")
    yield from ms(
        "DecoderMaskedMultiHeadAttention",
        F32,
        token,
        token,
        token,
        None,
        None,
        past,
        past,
        *beams,
        num_heads=HEADS,
        past_present_share_buffer=1,
        outputs=3,
    )


MICROSOFT = (fused, general, attention, narrow_weights, quantised, streams, packed, sequences)
