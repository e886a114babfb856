"""GreedySearch, Sampling, BeamSearch and WhisperBeamSearch around tiny decoders, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from microsoft_operators import RANDOM, f32, floats, int32, reseed  # noqa: F401 (a fixture)
from onnx import helper, numpy_helper
from support import assert_right, engine_of, make_session, onnxruntime_session

import unbent

WORDS, PAD, END, START = 24, 0, 1, 2
GREEDY = "input_ids max_length min_length repetition_penalty vocab_mask prefix_vocab_mask attention_mask"
GREEDY += " presence_mask seed"
BEAMS = """input_ids max_length min_length num_beams num_return_sequences length_penalty repetition_penalty
    vocab_mask prefix_vocab_mask attention_mask decoder_input_ids logits_processor cross_qk_layer_head
    extra_decoding_ids temperature"""
PROMPTS = np.int32([[5, 9, 3, 7], [PAD, PAD, 11, 4], [PAD, 6, 6, 20]])


def decoder_only(length="s"):
    attention = "com.microsoft.Attention<num_heads = 2, unidirectional = 1>"
    past = "float[2,b,2,p,4] past_0, float[2,b,2,p,4] past_1"
    return f"""g (int32[b,{length}] input_ids, int32[b,{length}] position_ids,
        int32[b,t] attention_mask, {past})
        => (float[b,{length},WORDS] logits, {past.replace("past", "present").replace(",p,", ",t,")}) {{
        e = Gather(embedding, input_ids)  at = Gather(positions, position_ids)  x = Add(e, at)
        a, present_0 = {attention}(x, qkv, shift, attention_mask, past_0)
        y = Add(x, a)
        c, present_1 = {attention}(y, qkv, shift, attention_mask, past_1)
        z = Add(y, c)  h = Tanh(z)  l = MatMul(h, head)  logits = Add(l, liking) }}"""


def caches(tense, kind, length):
    return ", ".join(f"float[b,2,{length},4] {tense}_{part}_{kind}_0" for part in ("key", "value"))


def layer(tokens, past, cross, mask):
    attention = "com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = %d>"
    return f"""x = Gather(embedding, {tokens})  k = MatMul(x, keys)  v = MatMul(x, values)
        a, present_key_self_0, present_value_self_0 = {attention % 1}(x, k, v {past})  y = Add(x, a)
        c = {attention % 0}(y, {cross}_key_cross_0, {cross}_value_cross_0 {mask})
        z = Add(y, c)  h = Tanh(z)  l = MatMul(h, head)  logits = Add(l, liking)"""


def encoder_and_decoder(whisper=False, starts=True, takes_all=False):
    mask, masked = (
        ("", "") if whisper else (", int32[b,n] encoder_attention_mask", ', "", encoder_attention_mask')
    )
    source = "float[b,8,n]" if whisper else "int32[b,n]"
    read = (
        "Transpose<perm = [0, 2, 1]>(encoder_input_ids)"
        if whisper
        else "Gather(embedding, encoder_input_ids)"
    )
    inputs, outputs = f"{source} encoder_input_ids {mask}", caches("present", "cross", "n")
    if starts:
        inputs += ", int32[b,s] decoder_input_ids"
        outputs = f"""float[b,s,WORDS] logits, float[b,n,8] encoder_hidden_states,
            {caches("present", "self", "s")}, {outputs}"""
    encoder = f"""g ({inputs}) => ({outputs}) {{ encoder_hidden_states = {read}
        split = Constant<value_ints = [0, 0, 2, 4]>()  heads = Reshape(encoder_hidden_states, split)
        present_key_cross_0 = Transpose<perm = [0, 2, 1, 3]>(heads)
        present_value_cross_0 = Sin(present_key_cross_0)
        {layer("decoder_input_ids", "", "present", masked) if starts else ""} }}"""
    past = ', "", "", "", past_key_self_0, past_value_self_0'
    decoder = f"""g (int32[b,{"t" if takes_all else 1}] input_ids {mask},
        {caches("past", "self", "p")}, {caches("past", "cross", "n")})
        => (float[b,1,WORDS] logits, {caches("present", "self", "t")}) {{
        at = Constant<value_ints = [-1]>()  last = Gather<axis = 1>(input_ids, at)
        {layer("last", past, "past", masked)} }}"""
    return {
        "encoder": encoder,
        "decoder": decoder,
        "decoder_start_token_id": START,
        "model_type": 1 + whisper,
    }


def search(op, feed, outputs=1, words=WORDS, **attributes):
    """The end is likely enough that some sequences reach it."""
    random = np.random.default_rng(1)
    shapes = {
        "embedding": (words, 8),
        "positions": (40, 8),
        "qkv": (8, 24),
        "shift": (24,),
        "head": (8, words),
    }
    shapes |= {"keys": (8, 8), "values": (8, 8)}
    weights = {name: random.normal(0, 0.6, shape).astype(f32) for name, shape in shapes.items()}
    weights["liking"] = f32(np.arange(words) == END) * 1.5
    for role in {"decoder", "init_decoder", "encoder"} & set(attributes):
        attributes[role] = onnx.parser.parse_graph(attributes[role].replace("WORDS", str(words)))
    names = [name if name in feed else "" for name in (BEAMS if "Beam" in op else GREEDY).split()]
    results = [("sequences", onnx.TensorProto.INT32), *((f"scores{i}", 1) for i in range(1, outputs))]
    attributes = {"eos_token_id": END, "pad_token_id": PAD} | attributes
    node = helper.make_node(op, names, [name for name, _ in results], domain="com.microsoft", **attributes)
    while not node.input[-1]:
        node.input.pop()
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if x.size > 1 else x.shape
        )
        for name, x in feed.items()
    ]
    graph = helper.make_graph(
        [node],
        "g",
        declared,
        [helper.make_tensor_value_info(*each, None) for each in results],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def check(op, feed, *changes, **details):
    """Runs the feed, and then the feed with each change. Gives ONNX Runtime's sequences."""
    model = search(op, feed, **details)
    oracle, sequences = onnxruntime_session(model), []
    sessions = make_session(model), make_session(model, reference=True)
    for change in ({}, *changes):
        answers = oracle.run(None, feed | change)
        if "Beam" not in op:
            # Once all have ended, ONNX Runtime leaves anything in the rest of its output.
            (found,) = sessions[0].run(None, feed | change)
            answers[0][:, np.nonzero(found != PAD)[1].max() + 2 :] = PAD
        sequences.append(answers[0])
        for session in sessions:
            for found, answer in zip(session.run(None, feed | change), answers, strict=True):
                # Scores of banned tokens, and of beams that have not begun, would hide the others' errors.
                np.testing.assert_array_equal(found < -1e8, answer < -1e8, str(change))
                assert_right(found * (found > -1e8), answer * (answer > -1e8))
    return sequences


def greedy_feed(**more):
    return {
        "input_ids": PROMPTS,
        "max_length": int32(16),
        "min_length": int32(0),
        "repetition_penalty": f32([1]),
    } | more


def beam_feed(**more):
    return greedy_feed(num_beams=int32(4), num_return_sequences=int32(2), length_penalty=f32([1])) | more


def masks():
    vocabulary, first = (np.int32(RANDOM.random(shape) < 0.7) for shape in (WORDS, (3, WORDS)))
    vocabulary[END] = 1
    return {"vocab_mask": vocabulary, "prefix_vocab_mask": first, "attention_mask": np.int32(PROMPTS > 3)}


RULES = [{"min_length": int32(9)}, {"repetition_penalty": f32([1.7])}, {"repetition_penalty": f32([0.6])}]
SIZES = [
    {"input_ids": PROMPTS[1:2]},
    {"input_ids": PROMPTS[:, 3:]},
    {"max_length": int32(5)},
    {"max_length": int32(36)},
]
BEAM_RULES = [
    *({"length_penalty": f32([penalty])} for penalty in (-0.5, 0, 2)),
    {"num_beams": int32(1), "num_return_sequences": int32(1)},
    {"num_beams": int32(7), "num_return_sequences": int32(7)},
]
DECODERS = {
    "one decoder": {"decoder": decoder_only()},
    "two decoders": {"decoder": decoder_only(1), "init_decoder": decoder_only()},
}
ALL_KINDS = DECODERS | {
    "an encoder that starts": encoder_and_decoder(),
    "an encoder alone": encoder_and_decoder(starts=False),
    "a decoder of all tokens": encoder_and_decoder(takes_all=True),
}


@pytest.mark.parametrize("kind", DECODERS)
def test_greedy_search(kind):
    plain, *ruled = check("GreedySearch", greedy_feed(), *RULES, *SIZES, **DECODERS[kind])
    assert (plain[:, -1] == PAD).any()
    assert any((plain != each).any() for each in ruled[: len(RULES)])
    check("GreedySearch", greedy_feed(**masks()), *RULES, **DECODERS[kind])


@pytest.mark.parametrize("early_stopping", [0, 1])
@pytest.mark.parametrize("kind", ALL_KINDS)
def test_beam_search(kind, early_stopping):
    changes = *RULES, *SIZES, *BEAM_RULES
    sequences = check(
        "BeamSearch", beam_feed(), *changes, outputs=2, early_stopping=early_stopping, **ALL_KINDS[kind]
    )
    ends = np.concatenate([each[..., -1].ravel() for each in sequences])
    assert (ends == PAD).any() and (ends != PAD).any()


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_masks_and_the_scores_of_each_step(kind):
    check("BeamSearch", beam_feed(**masks()), *RULES, {"max_length": int32(5)}, outputs=3, **ALL_KINDS[kind])


@pytest.mark.parametrize("kind", ALL_KINDS)
@pytest.mark.parametrize("reference", [False, True])
def test_an_empty_batch(kind, reference):
    session = make_session(
        search("BeamSearch", beam_feed(), outputs=2, **ALL_KINDS[kind]), reference=reference
    )
    assert [each.shape for each in session.run(None, beam_feed(input_ids=PROMPTS[:0]))] == [
        (0, 2, 16),
        (0, 2),
    ]


def test_a_top_p_of_nothing_keeps_the_likeliest_token():
    feed = greedy_feed(min_length=int32(16), input_ids=RANDOM.integers(2, WORDS, (20, 3), np.int32))
    sampled, greedy = (
        make_session(search(op, feed, decoder=decoder_only())).run(None, feed)[0]
        for op in ("Sampling", "GreedySearch")
    )
    np.testing.assert_array_equal(sampled, greedy)


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_no_run_of_tokens_repeats(size):
    details = {"no_repeat_ngram_size": size, **DECODERS["two decoders"]}
    check("GreedySearch", greedy_feed(min_length=int32(16)), **details)
    check("BeamSearch", beam_feed(min_length=int32(14)), outputs=2, **details)


@pytest.mark.parametrize(
    ("op", "more", "attributes"),
    [
        ("GreedySearch", {}, {"vocab_size": 10}),
        (
            "Sampling",
            {"presence_mask": np.int32([np.arange(WORDS) >= 10] * 3)},
            {"presence_penalty": 99.0, "top_p": 0.9},
        ),
    ],
)
def test_other_ways_to_leave_tokens_out(op, more, attributes):
    """ONNX Runtime misreads both on the CPU, so its answer comes from a mask."""
    feed = greedy_feed(min_length=int32(16), input_ids=PROMPTS % 10)
    masked = feed | {"vocab_mask": np.int32(np.arange(WORDS) < 10)}
    details = {"decoder": decoder_only(), **attributes}
    (found,) = make_session(search(op, feed | more, **details)).run(None, feed | more)
    details.pop("vocab_size", None)
    assert_right(found, onnxruntime_session(search(op, masked, **details)).run(None, masked)[0])


@pytest.mark.parametrize(
    "attributes",
    [
        {"top_p": 1.0},
        {"top_p": 0.7, "temperature": 1.5},
        {"top_p": 0.05, "min_tokens_to_keep": 3},
        {"top_p": 0.6, "custom": 1},
    ],
)
def test_sampling_draws_the_same_tokens_from_a_seed(attributes):
    feed = greedy_feed(seed=int32(1), min_length=int32(10))
    seeds = ({"seed": int32(seed)} for seed in (2, 0, 2**31 - 1, 123456789))
    first, second, *_ = check(
        "Sampling", feed, *seeds, *RULES, *SIZES, **attributes, **DECODERS["two decoders"]
    )
    assert (first != second).any()
    check("Sampling", greedy_feed(), decoder=decoder_only(), **attributes)


WHISPER = encoder_and_decoder(whisper=True) | {
    "translate_token_id": 3,
    "transcribe_token_id": 4,
    "start_of_lm_token_id": 5,
    "no_timestamps_token_id": 6,
    "early_stopping": 1,
}


@pytest.mark.parametrize("first_timestamp", [20, 60, 74])
def test_whisper(first_timestamp):
    prompts = np.int32([[START, 8, 4], [START, 9, 3]])
    feed = beam_feed(
        input_ids=floats(2, 8, 5), decoder_input_ids=prompts, logits_processor=int32(0), temperature=f32([1])
    )
    timed = {"logits_processor": int32(1), "max_length": int32(30)}
    changes = (
        *RULES,
        {"temperature": f32([0.7])},
        timed,
        timed | {"min_length": int32(25)},
        timed | {"decoder_input_ids": np.int32([[START, first_timestamp + 1]] * 2)},
    )
    details = WHISPER | {"beginning_timestamp_token_id": first_timestamp, "eos_token_id": 15}
    check("WhisperBeamSearch", feed, *changes, outputs=2, words=80, **details)


@pytest.mark.parametrize("op", ["BeamSearch", "WhisperBeamSearch"])
def test_whisper_with_no_prompt(op):
    details = encoder_and_decoder(whisper=True)
    check(op, beam_feed(input_ids=floats(2, 8, 5)), outputs=2, **details)


@pytest.mark.parametrize("kind", ALL_KINDS)
@pytest.mark.parametrize("fed", [0, 1])
def test_inputs_that_are_constants(kind, fed):
    feed = beam_feed()
    model = search("BeamSearch", feed, outputs=2, **ALL_KINDS[kind])
    answers = onnxruntime_session(model).run(None, feed)
    model.graph.initializer.extend(numpy_helper.from_array(feed.pop(name), name) for name in list(feed)[fed:])
    del model.graph.input[fed:]
    for found, answer in zip(make_session(model).run(None, feed), answers, strict=True):
        assert_right(found, answer)


def test_a_decoder_that_cannot_be_compiled_whole():
    squeezed = """first = ReduceMin<keepdims = 0>(position_ids)  none = Sub(first, first)
        wide = Cast<to = 7>(none)  one = Constant<value_ints = [1]>()  axis = Add(wide, one)
        u = Unsqueeze(z, axis)  s = Squeeze(u, axis)  h = Tanh(s)"""
    check("BeamSearch", beam_feed(), outputs=3, decoder=decoder_only().replace("h = Tanh(z)", squeezed))


def test_a_search_is_one_loop_and_survives_an_engine_file():
    model = search("BeamSearch", beam_feed(), **DECODERS["two decoders"])
    session = unbent.InferenceSession(engine_of(model.SerializeToString()))
    assert_right(session.run(None, beam_feed())[0], onnxruntime_session(model).run(None, beam_feed())[0])
    inspection = session.inspect()
    assert (inspection.operator_counts["Loop"], inspection.fused_attention, inspection.plain_steps) == (
        1,
        4,
        [],
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_length": int32(4)}, "max_length above the prompt's 4 tokens, found 4"),
        (
            {"input_ids": PROMPTS[:, :0]},
            r"'sequences' \(BeamSearch\): .* prompt of 1 or more tokens, found 0",
        ),
        ({"num_beams": int32(0)}, "1 or more beams, found 0"),
        ({"num_return_sequences": int32(5)}, "from 1 to 4 sequences to return, one for each beam, found 5"),
        ({"repetition_penalty": f32([0])}, "repetition penalty must be positive"),
        ({"vocab_mask": int32(1, 0)}, "mask of 24 tokens, found 2"),
        ({"prefix_vocab_mask": np.ones((2, WORDS), np.int32)}, r"shape \[3, 24\], found \[2, 24\]"),
        ({"attention_mask": PROMPTS[:, 1:]}, r"shape \[3, 4\], found \[3, 3\]"),
        ({"input_ids": PROMPTS + WORDS}, "out of range"),
    ],
)
def test_bad_input_is_an_error(change, message):
    feed = beam_feed(**masks())
    session = make_session(search("BeamSearch", feed, **DECODERS["two decoders"]))
    with pytest.raises(unbent.Error, match=message):
        session.run(None, feed | change)


@pytest.mark.parametrize(
    ("op", "more", "details", "message"),
    [
        ("BeamSearch", {}, {}, "attribute 'decoder' is missing"),
        ("BeamSearch", {}, {"novel": 1}, "attribute 'novel' is not supported"),
        ("BeamSearch", {}, {"model_type": 3}, "'model_type' must be from 0 to 2"),
        ("BeamSearch", {}, {"model_type": 1, "decoder": decoder_only()}, "attribute 'encoder' is missing"),
        (
            "BeamSearch",
            {},
            encoder_and_decoder() | {"model_type": 0},
            "'encoder' is not supported with model_type 0",
        ),
        (
            "BeamSearch",
            {},
            {"decoder": encoder_and_decoder()["decoder"]},
            "5 inputs and 3 outputs in 'decoder', found 6 and 3",
        ),
        (
            "BeamSearch",
            {},
            {"decoder": decoder_only().replace("past_1", "past_sequence_length")},
            "share a buffer",
        ),
        (
            "BeamSearch",
            {"decoder_input_ids": PROMPTS},
            encoder_and_decoder(),
            r"input 10 \('decoder_input_ids'\) is not supported",
        ),
        ("WhisperBeamSearch", {"extra_decoding_ids": PROMPTS}, WHISPER, "input 13 .* is not supported"),
        ("WhisperBeamSearch", {}, WHISPER | {"outputs": 4}, "output 3 .* is not supported"),
    ],
)
def test_what_is_not_supported_is_refused_at_load(op, more, details, message):
    with pytest.raises(unbent.Error, match=message):
        make_session(search(op, beam_feed(**more), **details))
