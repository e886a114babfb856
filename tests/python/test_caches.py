"""A decoder's caches: passed through `run`, and with past and present in one buffer."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import assert_right, make_session, onnxruntime_session, python
from test_outputs import MEASURING, bind
from weighted_graphs import normal

import unbent

HEADS, SHARED, WIDTH = 6, 2, 16
TYPES = {"float": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
SPLIT = "s = Constant<value_ints = [0, 0, -1, 16]>()" + "".join(
    f" {x}r = Reshape({x}, s) {x}h = Transpose<perm = [0, 2, 1, 3]>({x}r)" for x in "qkv"
)
REPEAT = "two = Constant<value_ints = [2]>() by = Constant<value_ints = [1, 1, 3, 1, 1]>()" + "".join(
    f""" {x}u = Unsqueeze(new_{x}, two) {x}e = Expand({x}u, by) {x}b = Shape<end = 1>(new_{x})
    {x}n = Shape<start = 2>(new_{x}) {x}m = Constant<value_ints = [6]>() {x}s = Concat<axis = 0>({x}b, {x}m, {x}n)
    {x}g = Reshape({x}e, {x}s)"""
    for x in "kv"
)
# Each makes y, new_k and new_v. The caches of the first three grow, and the others have a fixed capacity.
DECODERS = {
    "Concat": f"""{SPLIT} new_k = Concat<axis = 2>(past_k, kh) new_v = Concat<axis = 2>(past_v, vh) {REPEAT}
        t = Transpose<perm = [0, 1, 3, 2]>(kg) p = MatMul(qh, t) w = Softmax(p) y = MatMul(w, vg)""",
    "Attention": """y, new_k, new_v = Attention<q_num_heads = 6, kv_num_heads = 2, is_causal = 1>
        (q, k, v, "", past_k, past_v)""",
    "MultiHeadAttention": """y, new_k, new_v = com.microsoft.MultiHeadAttention<num_heads = 2>
        (k, k, v, "", "", "", past_k, past_v)""",
    "GroupQueryAttention": """y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 2>
        (q, k, v, past_k, past_v, last, total)""",
    "sinks": """y, new_k, new_v = com.microsoft.GroupQueryAttention
        <num_heads = 6, kv_num_heads = 2, smooth_softmax = 1>(q, k, v, past_k, past_v, last, total)""",
    "TensorScatter": f"""{SPLIT} new_k = TensorScatter(past_k, kh, starts) new_v = TensorScatter(past_v, vh, starts)
        y = Attention(qh, new_k, new_v, "", "", "", ends)""",
    "shared MultiHeadAttention": """y, new_k, new_v = com.microsoft.MultiHeadAttention<num_heads = 2>
        (k, k, v, "", "", "", past_k, past_v, before)""",
}
GROWING = list(DECODERS)[:3]
FIXED = list(DECODERS)[3:]


def decoder(nodes, kind="float"):
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 24, "com.microsoft": 1]>
        g ({kind}[b, n, 96] q, {kind}[b, n, 32] k, {kind}[b, n, 32] v, {kind}[b, 2, p, 16] past_k,
           {kind}[b, 2, p, 16] past_v, int32[b] last, int32 total, int32[1] before, int64[b] starts, int64[b] ends)
        => (y, new_k, new_v) {{ {nodes} }}"""
    )


def step(batch, length, fresh, dtype=np.float32):
    """All the inputs but the caches."""
    heads = {"q": HEADS, "k": SHARED, "v": SHARED}
    return {
        name: (normal(batch, fresh, count * WIDTH, seed=length + ord(name)) / 2).astype(dtype)
        for name, count in heads.items()
    } | {
        "last": np.full(batch, length + fresh - 1, np.int32),
        "total": np.array(length + fresh, np.int32),
        "before": np.array([length], np.int32),
        "starts": np.full(batch, length),
        "ends": np.full(batch, length + fresh),
    }


def start_of(room, batch, rows):
    return room[: batch * SHARED * rows * WIDTH].reshape(batch, SHARED, rows, WIDTH)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("name", DECODERS)
def test_one_buffer_gives_what_run_gives(name, kind, batch):
    capacity, dtype = 640, TYPES[kind]
    model = decoder(DECODERS[name], kind)
    session, reference = make_session(model), make_session(model, reference=True)
    rooms = {x: np.zeros(batch * SHARED * capacity * WIDTH, dtype) for x in "kv"}

    def caches(prefix, rows):
        return {prefix + x: start_of(rooms[x], batch, rows if name in GROWING else capacity) for x in "kv"}

    length = 0
    for fresh in (1, 40, 1, 3, 560, 1, 2):
        feed = step(batch, length, fresh, dtype) | caches("past_", length)
        expected = session.run(None, feed)
        if fresh < 100:
            answers = reference.run(None, feed)
            # Half floats round the output, and on the reference path the weights too.
            error = {"float": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}[kind]
            np.testing.assert_allclose(np.float32(expected[0]), np.float32(answers[0]), atol=error)
            np.testing.assert_array_equal(expected[1:], answers[1:])
        length += fresh
        buffers = {"y": np.empty_like(expected[0])} | caches("new_", length)
        session.run_with_iobinding(bind(session, feed, buffers))
        for found, answer in zip(buffers.values(), expected, strict=True):
            np.testing.assert_array_equal(found, answer)


@pytest.mark.parametrize("name", [*GROWING, "GroupQueryAttention", "sinks", "TensorScatter"])
def test_a_long_step_is_that_of_onnx_runtime(name):
    model = decoder(DECODERS[name])
    feed = step(2, 1500, 1) | {f"past_{x}": normal(2, SHARED, 1500, WIDTH, seed=ord(x)) for x in "kv"}
    if name == "TensorScatter":
        feed |= {"starts": np.array([700, 1200]), "ends": np.array([701, 1201])}
    for found, answer in zip(
        make_session(model).run(None, feed), onnxruntime_session(model).run(None, feed), strict=True
    ):
        assert_right(found, answer)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("name", [name for name in DECODERS if name != "sinks"])
def test_attention_writes_its_caches(name, kind):
    counts = make_session(decoder(DECODERS[name], kind)).inspect().operator_counts
    assert counts["Attention"] == 1
    assert not {"WriteCache", "ScatterND", "Pad"} & set(counts)


def test_a_cache_of_an_open_width_is_written_by_its_attention():
    model = decoder(DECODERS["GroupQueryAttention"])
    for past in model.graph.input[3:5]:
        past.type.tensor_type.shape.dim[3].dim_param = "width"
    session = make_session(model)
    assert "WriteCache" not in session.inspect().operator_counts
    feed = step(2, 200, 1) | {f"past_{x}": normal(2, SHARED, 200, WIDTH, seed=ord(x)) for x in "kv"}
    for found, answer in zip(
        session.run(None, feed), onnxruntime_session(model).run(None, feed), strict=True
    ):
        assert_right(found, answer)
    with pytest.raises(unbent.Error, match="16"):
        session.run(None, feed | {f"past_{x}": normal(2, SHARED, 200, 1) for x in "kv"})


def test_sequences_of_unequal_lengths_keep_their_later_rows():
    model = decoder(DECODERS["GroupQueryAttention"])
    session = make_session(model)
    feed = step(2, 200, 1) | {f"past_{x}": normal(2, SHARED, 300, WIDTH, seed=ord(x)) for x in "kv"}
    feed["last"][0] = 37
    answers = make_session(model, reference=True).run(None, feed)
    buffers = {"y": np.empty_like(answers[0]), "new_k": feed["past_k"], "new_v": feed["past_v"]}
    results = session.run(None, feed)
    session.run_with_iobinding(bind(session, feed, buffers))
    for found in (results, list(buffers.values())):
        assert_right(found[0], answers[0])
        np.testing.assert_array_equal(found[1:], answers[1:])


def test_the_room_to_spare_is_never_touched():
    python(
        MEASURING
        + """
    from test_caches import DECODERS, FIXED, TYPES, bind, decoder, step
    for name in FIXED:
        for kind in ("float", "float16"):
            session = make_session(decoder(DECODERS[name], kind))
            k, v = np.zeros((2, 1, 2, 1 << 20, 16), TYPES[kind])
            feed = step(1, 50, 1, k.dtype) | {"past_k": k, "past_v": v}
            binding = bind(session, feed, {"new_k": k, "new_v": v})
            binding.bind_output("y")
            growth = peak_growth(lambda: session.run_with_iobinding(binding))
            assert growth < 32, (name, kind, growth)
            assert np.array_equal(v[0, :, 50].ravel(), feed["v"].ravel())
    """
    )


@pytest.mark.parametrize(
    ("nodes", "written"),
    [
        # The past has another reader.
        (
            DECODERS["Concat"].replace(" y = ", " z = ") + " m = ReduceSum(past_k) y = Add(z, m)",
            {"k": "k", "v": "v"},
        ),
        # Each present is bound to the other's past.
        (DECODERS["Concat"], {"k": "v", "v": "k"}),
        (
            f"""c = Greater(total, before) y, new_k, new_v = If(c) <
            then_branch = t () => (z, a_k, a_v) {{ {DECODERS["Concat"].replace("new_", "a_").replace(" y = ", " z = ")} }},
            else_branch = e () => (c_y, c_k, c_v) {{ c_y = Neg(past_v) c_k = Neg(past_v) c_v = Neg(past_v) }}>""",
            {"k": "k", "v": "v"},
        ),
    ],
    ids=["read twice", "crossed", "branch"],
)
def test_a_past_that_is_still_needed_is_spared(nodes, written):
    session = make_session(decoder(nodes))
    rooms = {x: normal(SHARED * 51 * WIDTH, seed=ord(x)) for x in "kv"}
    feed = step(1, 50, 1) | {f"past_{x}": start_of(rooms[x], 1, 50) for x in "kv"}
    expected = make_session(decoder(nodes), reference=True).run(None, feed)
    buffers = {"y": np.empty_like(expected[0])} | {
        f"new_{x}": start_of(rooms[written[x]], 1, 51) for x in "kv"
    }
    session.run_with_iobinding(bind(session, feed, buffers))
    for found, answer in zip(buffers.values(), expected, strict=True):
        assert_right(found, answer)


def test_one_array_as_both_pasts_is_spared():
    session = make_session(decoder(DECODERS["GroupQueryAttention"]))
    past = normal(1, SHARED, 64, WIDTH)
    feed = step(1, 50, 1) | {"past_k": past, "past_v": past}
    expected = session.run(None, feed)
    buffers = {"y": np.empty_like(expected[0]), "new_k": past, "new_v": np.empty_like(past)}
    session.run_with_iobinding(bind(session, feed, buffers))
    for found, answer in zip(buffers.values(), expected, strict=True):
        np.testing.assert_array_equal(found, answer)


def test_a_state_that_no_attention_reads_survives_an_error():
    session = make_session(
        """g (float[2, n] past, float[2, 1] x, int64[1] i) => (float[2, m] present, float[?, ?] y) {
            present = Concat<axis = 1>(past, x)  y = Gather(present, i) }"""
    )
    room = np.arange(8, dtype=np.float32)
    feed = {"past": room[:6].reshape(2, 3), "x": normal(2, 1), "i": np.array([9])}
    buffers = {"present": room.reshape(2, 4), "y": np.empty((1, 4), np.float32)}
    with pytest.raises(unbent.Error, match="9"):
        session.run_with_iobinding(bind(session, feed, buffers))
    assert room.tolist() == list(range(8))


def test_a_position_past_the_capacity_is_an_error():
    session = make_session(decoder(DECODERS["TensorScatter"]))
    k, v = np.zeros((2, 1, SHARED, 32, WIDTH), np.float32)
    with pytest.raises(unbent.Error, match="32"):
        session.run_with_iobinding(
            bind(session, step(1, 32, 1) | {"past_k": k, "past_v": v}, {"new_k": k, "new_v": v})
        )
    assert not k.any() and not v.any()
