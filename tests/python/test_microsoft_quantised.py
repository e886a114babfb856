"""What ONNX Runtime's quantisers write, against its own answers."""

import numpy as np
import onnx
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
    peer,
    reseed,  # noqa: F401 (a fixture)
    scales,
    with_weights,
)
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from single_node import node_model, onnx_runtime
from support import assert_right, make_session, parse_model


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
    assert kernels(tmp_path, model, feed).count("int8") == 2

    # Where lengths differ, a step's range is taken over other rows than in ONNX Runtime.
    model, feed = node_model("LSTM", [*inputs, int32(5, 2)], **attributes)
    model = quantised(tmp_path, model, per_channel=per_channel, reduce_range=True)
    for found, answer in zip(make_session(model).run(None, feed), onnx_runtime(model, feed), strict=True):
        assert np.abs(found - answer).max() < 0.02
        assert np.array_equal(found == 0, answer == 0)


def quantised_lstm(batch, hidden, dtype, peepholes=False):
    """Weights have seven bits, since ONNX Runtime's sums may saturate without VNNI."""
    weights = [(codes(1, depth, 4 * hidden) // 2).astype(dtype) for depth in (5, hidden)]
    each = scales(1, 4 * hidden) / 8, np.full((1, 4 * hidden), 64 if dtype == np.uint8 else 0, dtype)
    states = floats(1, batch, hidden), floats(1, batch, hidden)
    seen = floats(1, 3 * hidden) if peepholes else None
    return floats(3, batch, 5), *weights, floats(1, 8 * hidden), None, *states, seen, *each, *each


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("peepholes", "details"), [(False, {}), (True, {}), (False, {"clip": 0.8})])
def test_quantised_lstms_whose_weights_may_be_inputs(dtype, peepholes, details):
    check(
        "DynamicQuantizeLSTM", *quantised_lstm(2, 37, dtype, peepholes), hidden_size=37, outputs=3, **details
    )


@pytest.mark.parametrize("batch", [0, 1, 2, 13])
def test_threads_share_a_quantised_lstm_by_units_or_by_rows(batch):
    model, feed = with_weights("DynamicQuantizeLSTM", *quantised_lstm(batch, 150, np.uint8), hidden_size=150)
    one, two = (make_session(model, intra_op_num_threads=threads).run(None, feed)[0] for threads in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert_right(two, make_session(model, reference=True).run(None, feed)[0])


@pytest.mark.parametrize(
    "x",
    [
        [0, 0],
        [-0.0],
        [3, 5],
        [-3, -5],
        [-1e-45],
        [-1e-43, 1e-44],
        [-3e38, 3e38],
        [1, np.inf],
        [-np.inf],
        [1, np.nan],
        [],
    ],
)
def test_the_range_of_a_dynamic_quantiser_has_the_bits_of_its_definition(x):
    model, feed = node_model("DynamicQuantizeLinear", [f32(x)], outputs=3)
    results = (make_session(model, reference=reference).run(None, feed) for reference in (False, True))
    for found, answer in zip(*results, strict=True):
        np.testing.assert_array_equal(found, answer, strict=True)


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


BLOCKS = [floats(1, 16), codes(1, 1, 8), scales(1), None]
SIZES = {"K": 16, "N": 1, "block_size": 16}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("MatMulNBits", [*BLOCKS[:1], codes(1, 1, 8), scales(1), None, np.full(16, 2, np.int32)], SIZES, "2"),
        ("MatMulBnb4", BLOCKS[:3], SIZES | {"quant_type": 0, "N": 2}, "must have 16 values, but has 8"),
        ("MatMulBnb4", BLOCKS[:3], SIZES | {"quant_type": 2}, "0 .FP4. or 1 .NF4., found 2"),
    ],
)
def test_what_does_not_fit_is_refused(op, inputs, attributes, message):
    assert_refused(op, inputs, attributes, message)
