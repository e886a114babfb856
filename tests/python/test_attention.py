"""Attention is found in every spelling, gives the reference path's answers, and explains a near miss."""

import numpy as np
import pytest
from support import FIXTURES, assert_right, assert_runs_right, make_session, parse_model, runs_of

QKV = "float[b,4,m,8] q, float[b,4,n,8] k, float[b,4,n,6] v"
CONSTANTS = """float zero = {0}, float one = {1}, float half = {0.5}, float low = {-3.4e38}, float tiny = {1e-12},
    float mild = {-4}, int64[1] first = {0}, int64[1] second = {1}, int64[1] third = {2}, int64[1] last = {-1},
    int64 nought = {0}, int64 step = {1}, float[4,1,1] gains = {1, 2, 3, 4}"""
# Nodes that a case does not use are dropped.
PRELUDE = """inf = Div(one, zero)  hidden = Neg(inf)  kt = Transpose<perm = [0,1,3,2]>(k)  s = MatMul(q, kt)
    batch = Shape<end = 1>(q)  queries = Shape<start = 2, end = 3>(q)  keys = Shape<start = 2, end = 3>(k)
    both = Concat<axis = 0>(queries, keys)"""
END = "p = Softmax<axis = -1>(t)  y = MatMul(p, v)"


def model_of(body, more="", inputs=QKV, outputs="float[] y", prelude=PRELUDE):
    inputs = f"{inputs}, {more}" if more else inputs
    return parse_model(f"g ({inputs}) => ({outputs}) <{CONSTANTS}> {{ {prelude} {body} }}", opset=23)


def listed(name, *sizes):
    return f"{name} = Constant<value_ints = [{', '.join(map(str, sizes))}]>()"


def unit_rows(x):
    return f"""{x}_norm = ReduceL2({x}, last)  {x}_floor = Clip({x}_norm, tiny)  {x}_unit = Div({x}, {x}_floor)"""


def repeated(x):
    return f"""{listed(f"{x}_by", 1, 1, 2, 1, 1)}  {x}_batch = Shape<end = 1>({x})  {x}_rest = Shape<start = 2>({x})
        {listed(f"{x}_heads", 4)}  {x}_to = Concat<axis = 0>({x}_batch, {x}_heads, {x}_rest)  {x}_split = Unsqueeze({x}, third)
        {x}_twice = Expand({x}_split, {x}_by)  {x}_all = Reshape<allowzero = 1>({x}_twice, {x}_to)"""


def triangle(fill, diagonal):
    return f"""full = Expand({fill}, both)  past = Sub(keys, queries)  after = Add(past, second)
        diagonal = Squeeze({diagonal})  future = Trilu(full, diagonal)  t = Add(s, future)  {END}"""


# Each has the text that the fused op must show.
SPELLINGS = {
    "plain": (model_of(f"t = Identity(s)  {END}"), ""),
    "scaled": (model_of(f"t = Div(s, mild)  {END}"), ""),
    "split_scales": (model_of(f"a = Mul(q, half)  c = Mul(mild, kt)  t = MatMul(a, c)  {END}"), ""),
    "scale_of_each_head": (model_of(f"t = Div(s, by)  {END}", "float[4,1,1] by"), ""),
    "bias_then_scale": (
        model_of(f"a = Sub(s, bias)  t = Mul(a, half)  {END}", "float[m,n] bias"),
        "replaces=[false]",
    ),
    "two_biases": (
        model_of(
            f"a = Add(bias, s)  t = Add(a, padding)  {END}", "float[4,m,n] bias, float[b,1,1,n] padding"
        ),
        "replaces=[false, false]",
    ),
    "mask_with_more_batches": (
        model_of(f"t = Add(s, bias)  {END}", "float[3,1,m,n] bias", QKV.replace("b,", "1,")),
        "replaces=[false]",
    ),
    "where_inf": (model_of(f"t = Where(keep, s, hidden)  {END}", "bool[b,1,m,n] keep"), "replaces=[true]"),
    "where_mild": (model_of(f"t = Where(drop, mild, s)  {END}", "bool[m,n] drop"), "replaces=[true]"),
    "lowest": (
        model_of(f"a = Where(keep, zero, low)  t = Add(s, a)  {END}", "bool[b,1,m,n] keep"),
        "replaces=[false]",
    ),
    "soft_cap": (
        model_of(
            f"""a = Mul(s, half)  c = Tanh(a)  d = Div(c, half)  e = Where(keep, zero, low)  t = Add(d, e)  {END}""",
            "bool[b,1,m,n] keep",
        ),
        "soft_cap=2",
    ),
    "soft_cap_of_the_operator": (
        model_of("y = Attention<softcap = 3.0, is_causal = 1>(q, k, v)"),
        "soft_cap=3",
    ),
    "nan_guard": (
        model_of(
            """a = Where(keep, zero, hidden)  t = Add(s, a)  p = Softmax(t)  bad = IsNaN(p)
            w = Where(bad, zero, p)  y = MatMul(w, v)""",
            "bool[m,n] keep",
        ),
        "zero_if_nan",
    ),
    "triu": (model_of(triangle("hidden", "second")), "causal_offset=0"),
    "triu_after_past": (model_of(triangle("hidden", "after")), "causal"),
    "triu_of_lowest": (model_of(triangle("low", "second")), "causal_offset=0"),
    "triu_of_lowest_may_fill_rows": (model_of(triangle("low", "after")), "replaces=[false]"),
    "triu_of_mild": (model_of(triangle("mild", "second")), "replaces=[false]"),
    "compared_ranges": (
        model_of(
            f"""rows = Squeeze(queries)  columns = Squeeze(keys)  i = Range(nought, rows, step)
            j = Range(nought, columns, step)  down = Unsqueeze(i, second)  keep = GreaterOrEqual(down, j)
            a = Where(keep, zero, hidden)  t = Add(s, a)  {END}"""
        ),
        "causal_offset=0",
    ),
    "tril_hides_the_past": (
        model_of(f"full = Expand(hidden, both)  a = Trilu<upper = 0>(full)  t = Add(s, a)  {END}"),
        "replaces=[false]",
    ),
    "cosine": (
        model_of(
            f"""{unit_rows("q")} {unit_rows("k")}  c = Transpose<perm = [0,1,3,2]>(k_unit)
            a = MatMul(q_unit, c)  t = Mul(a, gains)  {END}"""
        ),
        "least_norm",
    ),
    "only_queries_normalised": (model_of(f"{unit_rows('q')}  t = MatMul(q_unit, kt)  {END}"), ""),
    "grouped_queries": (
        model_of(
            f"""{repeated("k")} {repeated("v")}  c = Transpose<perm = [0,1,3,2]>(k_all)  s = MatMul(q, c)
            t = Add(s, bias)  p = Softmax(t)  y = MatMul(p, v_all)""",
            inputs="float[b,4,m,8] q, float[b,2,n,8] k, float[b,2,n,8] v, float[4,m,n] bias",
            prelude="",
        ),
        "[b, 2, 2, m, 8]",
    ),
    "grouped_queries_before_their_transpose": (
        model_of(
            f"""k = Transpose<perm = [0,2,1,3]>(rows)  {repeated("k")}  y = Attention(q, k_all, k_all)""",
            inputs="float[b,4,m,8] q, float[b,n,2,8] rows",
            prelude="",
        ),
        "[b, 2, 2, m, 8]",
    ),
    "mask_of_each_window": (
        model_of(
            f"""{listed("apart", -1, 3, 2, 5, 5)} {listed("together", -1, 2, 5, 5)}  s = MatMul(q, k)
            a = Reshape(s, apart)  c = Add(a, mask)  t = Reshape(c, together)  {END}""",
            inputs="float[6,2,5,8] q, float[6,2,8,5] k, float[6,2,5,8] v, float[1,3,1,5,5] mask",
            prelude="",
        ),
        "replaces=[false]",
    ),
    "keys_first": (
        model_of(
            """qt = Transpose<perm = [0,1,3,2]>(q)  a = MatMul(k, qt)  t = Add(a, bias)  p = Softmax<axis = 2>(t)
            vt = Transpose<perm = [0,1,3,2]>(v)  y = MatMul(vt, p)""",
            "float[n,m] bias",
        ),
        "replaces=[false]",
    ),
    "heads_merged": (
        model_of("p = Softmax(s)  o = MatMul(p, v)  y = Transpose<perm = [2,0,1,3]>(o)"),
        "inner_axes=2",
    ),
    "matrices": (
        model_of(f"t = MatMul(q, k)  {END}", inputs="float[m,8] q, float[8,n] k, float[n,3] v", prelude=""),
        "",
    ),
    "operator": (
        model_of("y = Attention<is_causal = 1>(q, k, v, keep)", "bool[m,n] keep"),
        "causal_offset=0 zero_if_empty",
    ),
}

NEAR_MISSES = {
    "squashed": (model_of(f"t = Erf(s)  {END}"), "scores pass through"),
    "capped_late": (
        model_of(f"a = Add(s, bias)  t = Tanh(a)  {END}", "float[m,n] bias"),
        "capped after a bias",
    ),
    "scale_of_each_key": (model_of(f"t = Mul(s, by)  {END}", "float[n] by"), "scores pass through"),
    "scaled_by_zero": (model_of(f"t = Mul(s, zero)  {END}"), "scores pass through"),
    "filled_with_zero": (model_of(f"t = Where(keep, s, zero)  {END}", "bool[m,n] keep"), "not replaced"),
    "bias_before_gains": (
        model_of(f"a = Add(s, bias)  t = Mul(a, gains)  {END}", "float[m,n] bias"),
        "after a bias",
    ),
    "over_queries": (model_of("p = Softmax<axis = 2>(s)  y = MatMul(p, v)"), "not run over the keys"),
    "logarithm": (model_of("p = LogSoftmax(s)  y = MatMul(p, v)"), "logarithm"),
    "weights_given_out": (model_of(f"t = Identity(s)  {END}", outputs="float[] y, float[] p"), "another use"),
    "scores_given_out": (model_of(f"t = Mul(s, half)  {END}", outputs="float[] y, float[] s"), "another use"),
    "guard_of_one": (
        model_of("p = Softmax(s)  bad = IsNaN(p)  w = Where(bad, one, p)  y = MatMul(w, v)"),
        "weights pass through",
    ),
}


def random_feed(model, sizes, random):
    feed = {}
    for value in model.graph.input:
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in value.type.tensor_type.shape.dim]
        is_mask = value.name in ("keep", "drop")
        # A chance for each row leaves some rows with no key.
        chance = random.choice([0, 0.6, 1], (*shape[:-1], 1))
        feed[value.name] = (
            random.random(shape) < chance if is_mask else random.standard_normal(shape, np.float32)
        )
    return feed


def check_against_reference(model):
    session, reference = make_session(model), make_session(model, reference=True)
    random = np.random.default_rng(0)
    for b, m, n in [(2, 5, 7), (1, 1, 1), (3, 1, 19), (1, 27, 140), (2, 9, 3), (2, 0, 4), (1, 3, 0)]:
        feed = random_feed(model, {"b": b, "m": m, "n": n}, random)
        for found, answer in zip(session.run(None, feed), reference.run(None, feed), strict=True):
            assert_right(found, answer)
    return session.inspect()


def attention_lines(inspection):
    return "\n".join(line for line in inspection.graph.splitlines() if "Attention" in line)


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling_is_fused(name):
    model, text = SPELLINGS[name]
    inspection = check_against_reference(model)
    assert (inspection.fused_attention, inspection.missed_attention) == (1, [])
    assert text in attention_lines(inspection)
    assert not {"MatMul", "Softmax"} & set(inspection.operator_counts)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_is_right_and_explained(name):
    model, reason = NEAR_MISSES[name]
    inspection = check_against_reference(model)
    assert inspection.fused_attention == 0
    assert [reason in found for _, found in inspection.missed_attention] == [True]


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("timm_vit", 1),
        ("torch_decoder", 2),
        ("torchvision_swin", 2),
        ("torchvision_vit", 1),
        ("transformers_bert", 1),
        ("transformers_gpt2", 1),
        ("transformers_llama", 1),
        ("transformers_t5", 1),
    ],
)
def test_library_is_fused(name, count, exporter):
    folder = FIXTURES / "attention" / f"{name}_{exporter}"
    session = make_session(folder / "model.onnx")
    for arrays in runs_of(folder):
        assert_runs_right(session, arrays)
    inspection = session.inspect()
    assert (inspection.fused_attention, inspection.missed_attention) == (count, [])


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("generate", 4),
        ("llama_prefill", 2),
        ("minilm", 2),
        ("parseq_loop", 6),
        ("parseq_stock", 12),
        ("parseq_traced", 14),
        ("swin", 4),
        ("swinv2", 4),
        ("swinv2_pyramid", 4),
        ("whisper_encoder", 2),
    ],
)
def test_zoo_is_fused(name, count):
    session = make_session(FIXTURES / name / "model.onnx")
    assert_runs_right(session, runs_of(FIXTURES / name)[0])
    inspection = session.inspect()
    assert (inspection.fused_attention, inspection.missed_attention) == (count, [])
