"""`generate`, on tiny decoders whose tokens NumPy knows."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from decoders import VOCABULARY, WIDTH, decoder, merged_decoder, plain_tokens, rename, softmax
from support import make_session, parse_model, python

import unbent

FORMS = {
    "concat": lambda: decoder("concat"),
    "square_mask": lambda: decoder("square_mask"),
    "attention": lambda: decoder("attention"),
    "group_query": lambda: decoder("group_query"),
    "multi_head": lambda: decoder("multi_head"),
    "multi_head_buffer": lambda: decoder("multi_head_buffer"),
    "no cache": lambda: decoder("none"),
    "no positions": lambda: decoder("concat", has_positions=False),
    "no mask": lambda: decoder("concat", has_mask=False, has_positions=False),
    "one int32 at a time": lambda: decoder("concat", ids="int32[1, 1]"),
}


@pytest.fixture(scope="module", params=FORMS)
def session(request):
    return make_session(FORMS[request.param]())


def prompts(*lengths, seed=0):
    random = np.random.default_rng(seed)
    return [random.integers(0, VOCABULARY, length).tolist() for length in lengths]


def padded(rows):
    """On the left, with a token that the model would refuse."""
    longest = max(map(len, rows))
    ids = np.array([[1000] * (longest - len(row)) + row for row in rows])
    return {"input_ids": ids, "attention_mask": (ids != 1000).astype(np.int64)}


def rows_of(steps):
    return np.stack(list(steps), 1).tolist()


def test_greedy_tokens(session):
    rows = prompts(5, 5, 5)
    steps = list(session.generate(np.array(rows), max_new_tokens=12))
    assert all(step.dtype == np.int64 and step.shape == (3,) for step in steps)
    assert rows_of(steps) == [plain_tokens(row, 12) for row in rows]
    assert len(np.unique(steps)) > 10
    assert list(session.generate(rows, max_new_tokens=0)) == []


def test_padding_changes_no_token(session):
    rows = prompts(7, 1, 4, 7)
    expected = [plain_tokens(row, 9) for row in rows]
    assert rows_of(session.generate(**padded(rows), max_new_tokens=9)) == expected
    holes = {name: np.insert(array, [5, 7], 0, 1) for name, array in padded(rows).items()}
    assert rows_of(session.generate(**holes, max_new_tokens=9)) == expected


def test_a_prompt_in_pieces(session):
    rows = prompts(23, 23)
    expected = [plain_tokens(row, 4) for row in rows]
    for piece in (1, 8, 44):
        assert rows_of(session.generate(rows, max_new_tokens=4, prompt_piece=piece)) == expected


def test_sequences_end_apart_and_go_on(session):
    rows = prompts(6, 3, 6)
    ends = [plain_tokens(row, count)[-1] for row, count in zip(rows, (2, 7, 4), strict=True)]
    replies = [plain_tokens(row, 20, ends=ends) for row in rows]
    longest = max(map(len, replies))
    assert min(map(len, replies)) < longest < 20
    for pad in (None, -1):
        steps = session.generate(**padded(rows), max_new_tokens=20, eos_token_id=ends, pad_token_id=pad)
        assert rows_of(steps) == [reply + [pad or ends[0]] * (longest - len(reply)) for reply in replies]
    assert next(steps, None) is None

    more = prompts(2, 5, 1, seed=1)
    found = rows_of(steps.resume(**padded(more), max_new_tokens=6))
    for tokens, *parts in zip(found, rows, replies, more, strict=True):
        history = [token for part in parts for token in part]
        assert [token for token in tokens if token >= 0] == plain_tokens(history, 6, ends=ends)


@pytest.mark.parametrize("form", ["concat", "group_query"])
def test_a_cache_outgrows_its_buffer(form):
    rows = prompts(3, 1)
    steps = make_session(decoder(form)).generate(**padded(rows), max_new_tokens=2**62)
    for row, tokens in zip(rows, rows_of(next(steps) for _ in range(280)), strict=True):
        for start in (0, 250, 270):
            assert tokens[start : start + 10] == plain_tokens(row + tokens[:start], 10)


@pytest.mark.parametrize("form", ["concat", "group_query"])
def test_on_the_reference_path(form):
    rows = prompts(4, 2)
    steps = make_session(decoder(form), reference=True).generate(**padded(rows), max_new_tokens=5)
    assert rows_of(steps) == [plain_tokens(row, 5) for row in rows]


def test_from_an_engine_file(tmp_path):
    onnx.save(decoder("concat"), tmp_path / "model.onnx")
    unbent.build_engine(tmp_path / "model.onnx", tmp_path / "model.unbent")
    (row,) = prompts(4)
    steps = unbent.InferenceSession(tmp_path / "model.unbent").generate([row], max_new_tokens=5)
    assert rows_of(steps) == [plain_tokens(row, 5)]


def test_a_merged_decoder_keeps_its_encoders_cache():
    session = make_session(merged_decoder())
    encoded = np.random.default_rng(0).standard_normal((3, 5, WIDTH)).astype(np.float32)
    for rows, piece in ((prompts(1, 1, 1), 512), (prompts(6, 2, 6), 512), (prompts(9, 9, 9), 12)):
        given = encoded.copy()
        steps = session.generate(
            **padded(rows), max_new_tokens=7, encoder_hidden_states=given, prompt_piece=piece
        )
        given[...] = 0
        assert rows_of(steps) == [plain_tokens(row, 7, own) for row, own in zip(rows, encoded, strict=True)]
    with pytest.raises(unbent.Error, match=r"what to give for 'encoder_hidden_states'\. Pass by name"):
        session.generate([[1]], max_new_tokens=1)
    with pytest.raises(unbent.Error, match="'encoder_hidden_states': expected 1 rows"):
        session.generate([[1]], max_new_tokens=1, encoder_hidden_states=encoded)


def test_a_state_of_fixed_size():
    """It starts as zeros, and sums the tokens. The next token is the sum's remainder by 7."""
    session = make_session("""g (int64[batch, length] input_ids, int64[batch, 1] past_sum)
        => (float[batch, 7] logits, int64[batch, 1] present_sum)
        <int64[1] axis = {1}, int64 seven = {7}, int64[7] all = {0, 1, 2, 3, 4, 5, 6}> {
        more = ReduceSum(input_ids, axis)  present_sum = Add(past_sum, more)
        rest = Mod(present_sum, seven)  best = Equal(rest, all)  logits = Cast<to = 1>(best) }""")
    assert rows_of(session.generate(**padded([[1, 2], [5]]), max_new_tokens=3)) == [[3, 6, 5], [5, 3, 6]]


def test_generators_are_independent(session):
    rows = prompts(3, 8, 5, 2)
    expected = [[plain_tokens(row, 10)] for row in rows]
    taking_turns = zip(*(session.generate([row], max_new_tokens=10) for row in rows), strict=True)
    assert np.stack(list(taking_turns), 2).tolist() == expected
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda row: rows_of(session.generate([row], max_new_tokens=10)), rows)) == expected
        )


def test_a_generator_outlives_its_session():
    steps = make_session(decoder("concat")).generate([[4, 2]], max_new_tokens=3)
    gc.collect()
    assert rows_of(steps) == [plain_tokens([4, 2], 3)]


def test_only_the_last_logits_are_made():
    """Those of the whole piece would be 100 MB."""
    model = parse_model("""g (int64[batch, length] input_ids) => (float[batch, length, 50000] logits) {
        x = Gather(embedding, input_ids)  logits = MatMul(x, head) }""")
    random = np.random.default_rng(0)
    embedding, head = (random.standard_normal(shape).astype(np.float32) for shape in ((9, 8), (8, 50000)))
    for name, array in (("embedding", embedding), ("head", head)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    session, ids = make_session(model, memory_limit=8 << 20), np.arange(500)[None] % 9
    with pytest.raises(unbent.Error, match="limit"):
        session.run(None, {"input_ids": ids})
    assert next(session.generate(ids, max_new_tokens=1)) == (embedding[ids[0, -1]] @ head).argmax()


def test_the_cache_counts_against_the_memory_limit():
    session = make_session(decoder("concat"), memory_limit=1 << 20)
    with pytest.raises(unbent.Error, match="limit"):
        next(session.generate(np.ones((64, 300), np.int64), max_new_tokens=1))


@pytest.fixture(scope="module")
def echo():
    """Its logits are an input."""
    return make_session("""g (int64[batch, length] input_ids, float[batch, words] given)
        => (float[batch, words] logits) { logits = Identity(given) }""")


def chances(logits, temperature=1, top_k=0, top_p=1):
    """By the definitions in transformers."""
    scores = logits / temperature
    if top_k:
        scores = np.where(scores < np.sort(scores)[-min(top_k, len(scores))], -np.inf, scores)
    order = np.argsort(scores)
    dropped = order[:-1][np.cumsum(softmax(scores[order]))[:-1] <= 1 - top_p]
    scores[dropped] = -np.inf
    return softmax(scores)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1},
        {"temperature": 0.4},
        {"top_k": 3},
        {"top_k": 1},
        {"top_k": 100},
        {"top_p": 0.45},
        {"top_p": 0.9},
        {"top_p": 0},
        {"temperature": 2, "top_k": 6, "top_p": 0.8},
    ],
)
def test_draws_follow_their_distribution(echo, settings):
    logits = np.float32([0.5, 2, -np.inf, 1, -1, 1.5, 1, 0, -3])
    given = np.tile(logits, (500, 1))
    steps = echo.generate(np.zeros((500, 1), np.int64), max_new_tokens=20, given=given, seed=3, **settings)
    found = np.bincount(np.ravel(list(steps)), minlength=len(logits)) / 10000
    expected = chances(logits.astype(np.float64), **settings)
    assert np.all(np.abs(found - expected) <= 4 * np.sqrt(expected * (1 - expected) / 10000))


def test_seeds(echo):
    def draws(**settings):
        return rows_of(
            echo.generate([[0], [0]], max_new_tokens=30, given=np.zeros((2, 50), np.float32), **settings)
        )

    assert draws(temperature=1, seed=5) == draws(temperature=1, seed=5) != draws(temperature=1, seed=6)
    assert draws(temperature=1) != draws(temperature=1)
    first, second = draws(temperature=1, seed=5)
    assert first != second
    assert draws(temperature=0, top_k=9) == draws(seed=5) == [[0] * 30] * 2


def test_the_penalty_is_applied_once_to_each_token_of_a_sequence(echo):
    given = np.float32([[8, 6, 5, 2.5], [-2, -3, -5, -7]])
    ids, mask = [[1, 0, 0], [1, 1, 0]], [[0, 1, 1], [0, 0, 1]]
    steps = echo.generate(ids, max_new_tokens=4, attention_mask=mask, repetition_penalty=2, given=given)
    assert rows_of(steps) == [[1, 2, 0, 0], [1, 0, 0, 0]]


def test_logits_that_are_not_finite(echo):
    steps = echo.generate([[0]], max_new_tokens=3, given=np.float32([[1, np.inf, 3]]), top_p=0.5)
    assert rows_of(steps) == [[1, 1, 1]]
    steps = echo.generate([[0]], max_new_tokens=3, given=np.float32([[1, 2, np.nan]]))
    for message in ("NaN as the logit of token 2", "cannot go on"):
        with pytest.raises(unbent.Error, match=message):
            next(steps)


def test_errors_say_which_names_to_pass():
    model = decoder("concat")
    names = {"input_ids": "ids", "logits": "scores", "attention_mask": "keep", "position_ids": "where"}
    rename(model.graph, lambda name: names.get(name, name.replace("past_key_values", "old")))
    session = make_session(model)
    caches = {value.name.replace("present", "old"): value.name for value in session.get_outputs()[1:]}
    for count, message in enumerate(
        [
            r"pass names=\{'input_ids': NAME\} with one of 'ids', 'keep'",
            r"pass names=\{'logits': NAME\} with one of 'scores'",
            r"what to give for 'keep', 'where', 'old.0.key'.*caches=\{INPUT: OUTPUT\}",
        ]
    ):
        with pytest.raises(unbent.Error, match=message):
            session.generate([[1]], max_new_tokens=1, names=dict(list(names.items())[:count]))
    rows = prompts(2, 4)
    steps = session.generate(**padded(rows), max_new_tokens=5, names=names, caches=caches)
    assert rows_of(steps) == [plain_tokens(row, 5) for row in rows]


def test_a_cache_of_unknown_shape_is_asked_for():
    session = make_session("""g (int64[batch, length] input_ids, float[batch, seen, width] past, float[batch, ?, ?] more)
        => (float[batch, total, width] logits, float[batch, total, width] present) {
        present = Concat<axis = 1>(past, more)  logits = Identity(present) }""")
    more = np.float32([[[1, 3, 2]]])
    with pytest.raises(unbent.Error, match=r"shape of the cache 'past'.*pass an empty one"):
        session.generate([[1]], max_new_tokens=1, more=more)
    with pytest.raises(unbent.Error, match="expected an empty one"):
        session.generate([[1]], max_new_tokens=1, more=more, past=more)
    assert rows_of(session.generate([[1]], max_new_tokens=2, more=more, past=more[:, :0])) == [[1, 1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_ids": [1, 2]}, r"input_ids: expected integers \[batch, length\].*found int64\[2\]"),
        ({"input_ids": [[1.5]]}, "input_ids: expected integers"),
        ({"input_ids": np.zeros((1, 0), np.int64)}, "not empty"),
        ({"input_ids": None}, "found None"),
        ({"input_ids": [[-1]]}, "0 or more, found -1"),
        ({"attention_mask": [[1]]}, r"expected the shape \[1, 2\]"),
        ({"attention_mask": [[0, 0]]}, "none in row 0"),
        ({"attention_mask": [[1, 2]]}, "expected 0 or 1"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"max_new_tokens": 1.5}, "max_new_tokens"),
        ({"eos_token_id": "end"}, "eos_token_id"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": np.nan}, "temperature"),
        ({"top_k": -1}, "top_k"),
        ({"top_p": 1.1}, "top_p"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"prompt_piece": 0}, "prompt_piece"),
        ({"num_beams": 4}, "'num_beams' is no option of generate"),
        ({"position_ids": [[0, 1]]}, "makes this one itself"),
        ({"names": {"tokens": "input_ids"}}, "found 'tokens'"),
        ({"names": {"logits": "scores"}}, "no output 'scores'"),
        ({"caches": {"old": "logits"}}, "no input 'old'"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(unbent.Error, match=message):
        make_session(decoder("concat")).generate(**{"input_ids": [[1, 2]], "max_new_tokens": 1} | arguments)


def test_a_refused_prompt_and_a_cancelled_step_change_nothing(session):
    rows, limits = prompts(4, 2), unbent.RunOptions()
    steps = session.generate(**padded(rows), max_new_tokens=6, run_options=limits)
    found = []
    for _ in range(6):
        limits.terminate = True
        with pytest.raises(unbent.Cancelled):
            next(steps)
        with pytest.raises(unbent.Error, match="expected 2 sequences"):
            steps.resume([[1]], max_new_tokens=1)
        limits.terminate = False
        found.append(next(steps))
    assert rows_of(found) == [plain_tokens(row, 6) for row in rows]


def test_steps_that_time_out_anywhere_are_taken_up_again(session):
    rows, limits = prompts(40, 25), unbent.RunOptions()
    steps = session.generate(**padded(rows), max_new_tokens=4, run_options=limits, prompt_piece=4)
    found = []
    while len(found) < 4:
        limits.timeout = 1.5 * limits.timeout + 1e-6
        try:
            found.append(next(steps))
            limits.timeout = 0
        except unbent.Cancelled:
            pass
    assert rows_of(found) == [plain_tokens(row, 4) for row in rows]


def test_ctrl_c_stops_a_step():
    python("""
        import signal, numpy as np
        from support import make_session
        session = make_session('''g (int64[1, n] input_ids, bool go, float[1, 2] x) => (float[1, 2] logits) {
            logits = Loop("", go, x) <body = b (int64 i, bool c, float[1, 2] s) => (bool d, float[1, 2] t) {
                d = Identity(c)  t = Sin(s) }> }''')
        steps = session.generate([[1]], max_new_tokens=1, go=np.array(True), x=np.ones((1, 2), np.float32))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            next(steps)
        except KeyboardInterrupt:
            raise SystemExit(0)
        raise SystemExit(1)""")
