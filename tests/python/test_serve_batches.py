"""Which requests `unbent serve` joins, and that each still gets the answer that it would get alone."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import GRAPHS, add_model, serving
from support import FIXTURES, assert_right, make_session
from tritonclient.http import InferRequestedOutput


def batching(rows, seconds, more=""):
    return f"max_batch_size: {rows} dynamic_batching {{ max_queue_delay_microseconds: {seconds * 1e6:.0f} {more} }}"


def batch_sizes(server, feeds, session, outputs=None):
    """Sends the feeds at once, checks each answer, and gives the rows of each run that they took."""

    def counts():
        return {
            batch["batch_size"]: batch["compute_infer"]["count"]
            for batch in server.statistics("m")["batch_stats"]
        }

    names = outputs or [output.name for output in session.get_outputs()]
    before = counts()
    with ThreadPoolExecutor(len(feeds)) as pool:
        wanted = [InferRequestedOutput(name) for name in names]
        results = list(pool.map(lambda feed: server.infer("m", feed, outputs=wanted), feeds))
    for feed, result in zip(feeds, results, strict=True):
        for name, answer in zip(names, session.run(names, feed), strict=True):
            assert_right(result.as_numpy(name), answer)
    return [size for size, count in counts().items() for _ in range(count - before.get(size, 0))]


def test_a_batch_waits_until_it_is_full_or_of_a_preferred_size(tmp_path):
    add_model(tmp_path, "m", GRAPHS["log"], config=batching(4, 3600, "preferred_batch_size: 3"))
    feeds = [{"x": np.float32([value])} for value in range(2, 8)]
    with serving(tmp_path, "--timeout=3600") as server:
        assert batch_sizes(server, feeds, make_session(GRAPHS["log"])) == [3, 3]
        assert batch_sizes(server, [{"x": np.float32([2, 3])}] * 2, make_session(GRAPHS["log"])) == [4]
        # The delay would outlast this request's time.
        assert server.infer("m", {"x": np.float32([1])}, timeout=2_000_000).as_numpy("y") == [0]


def test_the_queue_policy(tmp_path):
    policy = "default_queue_policy { max_queue_size: 1 default_timeout_microseconds: 2000000 }"
    add_model(
        tmp_path, "lookup", GRAPHS["lookup"], config=f'input {{ name: "at" }} dynamic_batching {{ {policy} }}'
    )
    labels = 'model="lookup",version="1"'
    with ThreadPoolExecutor() as pool, serving(tmp_path) as server:
        endless = pool.submit(server.lookup, 0, go=True)
        server.await_metric("unbent_runs_total", 1, labels)
        assert (sorted(pool.map(server.lookup, [0, 1])), endless.done()) == ([429, 504], False)


def text(length, rows=1):
    ids = np.random.default_rng(length).integers(128, size=(rows, length))
    return {"ids": ids, "mask": np.ones_like(ids)}


@pytest.fixture
def encoder(tmp_path):
    shutil.copytree(FIXTURES / "minilm", tmp_path / "m/1")
    return make_session(FIXTURES / "minilm/model.onnx")


def test_an_encoder_joins_texts_of_different_lengths(tmp_path, encoder):
    add_model(tmp_path, "m", config=batching(5, 60))
    with serving(tmp_path) as server:
        assert batch_sizes(server, [text(1), text(20), text(7, rows=2), text(13)], encoder) == [5]


@pytest.mark.parametrize("cause", ["holes", "waste", "setting"])
def test_what_keeps_an_encoders_texts_apart(tmp_path, encoder, cause):
    setting = 'parameters { key: "join_lengths" value { string_value: "false" } }'
    add_model(tmp_path, "m", config=batching(4, 0.5) + (setting if cause == "setting" else ""))
    short, long = text(4, rows=3), text(120 if cause == "waste" else 9)
    short["mask"][0] = cause != "holes"
    with serving(tmp_path) as server:
        assert sorted(batch_sizes(server, [short, long], encoder)) == [1, 3]


def masked(body, outputs="y"):
    """The mask is not named like one, and no two sizes share a name."""
    return f"""g (float[a, b] x, int64[c, d] w) => ({outputs})
        <int64[1] axis = {{1}}, int64[1] two = {{2}}, int64 last = {{-1}}, float[1, 1, 3] taps = {{1, 2, 3}}> {{
        keep = Cast<to = 1>(w)  kept = Mul(x, keep)  count = ReduceSum(keep, axis)  sum = ReduceSum(kept, axis)
        length = Shape<start = 1>(x)  {body} }}"""


def sequences(*lengths):
    return [
        {
            "x": np.random.default_rng(n).uniform(-2, -1, (1, n)).astype(np.float32),
            "w": np.ones((1, n), np.int64),
        }
        for n in lengths
    ]


HARMLESS = {
    "a masked mean": "y = Div(sum, count)",
    "two axes of the length": "p = Unsqueeze(x, axis)  q = Unsqueeze(x, two)  y = Mul(p, q)",
    "a fixed size that equals the longest length": """
        eight = Constant<value_ints = [1, 8]>()  y = Expand(sum, eight)""",
}
HARMFUL = {
    "a mean over all": "y = ReduceMean(kept, axis)",
    "a maximum that zero can win": "y = ReduceMax(kept, axis)",
    "a softmax with no mask": "y = Softmax(kept)",
    "the last position": "y = Gather<axis = 1>(kept, last)",
    "a window that sees the padding": "e = Exp(kept)  u = Unsqueeze(e, axis)  y = Conv<pads = [1, 1]>(u, taps)",
    "half the length": "u = Unsqueeze(kept, axis)  y = MaxPool<kernel_shape = [2], strides = [2]>(u)",
    "a label": "y = ArgMin<axis = 1>(kept)",
    "a branch that no trial takes": """least = ReduceMin<keepdims = 0>(x)  limit = Constant<value_float = -1.0>()
        rare = Less(least, limit)  y = If(rare) <then_branch = t () => (p) { p = ReduceMean(x, axis) },
                                                  else_branch = e () => (q) { q = Div(sum, count) }>""",
}


@pytest.mark.parametrize("case", HARMLESS | HARMFUL)
def test_lengths_are_joined_only_where_padding_changes_nothing(tmp_path, case):
    graph = masked((HARMLESS | HARMFUL)[case])
    add_model(tmp_path, "m", graph, config=batching(3, 60 if case in HARMLESS else 0.3))
    with serving(tmp_path) as server:
        sizes = batch_sizes(server, sequences(8, 3, 5), make_session(graph))
    assert sizes == ([3] if case in HARMLESS else [1, 1, 1])


def test_it_depends_on_the_outputs_that_are_asked_for(tmp_path):
    graph = masked("y = Div(sum, count)  z = ReduceMean(x, axis)", "y, z")
    add_model(tmp_path, "m", graph, config=batching(2, 1))
    with serving(tmp_path) as server:
        assert batch_sizes(server, sequences(8, 3), make_session(graph), ["y"]) == [2]
        assert batch_sizes(server, sequences(8, 3), make_session(graph), ["y", "z"]) == [1, 1]


def test_a_model_that_changes_its_ways_at_some_length_is_found_out(tmp_path):
    """As rotary embeddings do that are scaled for long texts."""
    graph = masked("n = Constant<value_int = 40>()  long = Greater(length, n)  y = Where(long, count, sum)")
    add_model(tmp_path, "m", graph, config=batching(2, 1))
    with serving(tmp_path) as server:
        sizes = [
            batch_sizes(server, sequences(*lengths), make_session(graph))
            for lengths in [(3, 30), (50, 60), (20, 55), (3, 30)]
        ]
    assert sizes == [[2], [2], [1, 1], [1, 1]]
