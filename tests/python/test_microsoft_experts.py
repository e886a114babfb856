"""Mixtures of experts, against ONNX Runtime's answers."""

import numpy as np
import pytest
import single_node
from microsoft_operators import (
    assert_refused,
    check,
    codes,
    f32,
    floats,
    kernels,
    peer,
    placed,
    reseed,  # noqa: F401 (a fixture)
    scales,
    with_weights,
)
from single_node import node_model, onnx_runtime
from support import assert_right, make_session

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


EXPERTS = [floats(3, 8), floats(3, 2), floats(2, 4, 8), None, floats(2, 8, 4)]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("MoE", EXPERTS, {"k": 3}, "3"),
        ("MoE", [EXPERTS[0], floats(3, 5), *EXPERTS[2:]], {}, "5 experts, found 2"),
        ("MoE", [EXPERTS[0], floats(4, 2), *EXPERTS[2:]], {}, "for 3 tokens, found 4"),
        ("MoE", [*EXPERTS[:4], floats(1, 8, 4)], {}, "2 experts, found 1"),
        ("MoE", EXPERTS, {"activation_type": "swiglu"}, "swiglu_fusion 1 or 2"),
        ("MoE", EXPERTS, {"use_sparse_mixer": 1}, "unless it is 0"),
    ],
)
def test_what_does_not_fit_is_refused(op, inputs, attributes, message):
    assert_refused(op, inputs, attributes, message)
