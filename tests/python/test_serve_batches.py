"""Which requests `unbent serve` joins, and that each still gets the answer that it would get alone."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from encoders import Encoder, feed_for
from servers import GRAPHS, add_model, serving
from support import FIXTURES, assert_right, make_session
from tritonclient.http import InferRequestedOutput
from tritonclient.utils import InferenceServerException


def batching(rows, seconds, more=""):
    return f"max_batch_size: {rows} dynamic_batching {{ max_queue_delay_microseconds: {seconds * 1e6:.0f} {more} }}"


def batch_sizes(server, feeds, session, outputs=None, precision="fp32"):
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
            assert_right(result.as_numpy(name), answer, precision)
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


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_encoder_joins_texts_of_different_lengths(tmp_path, encoder, precision):
    add_model(tmp_path, "m", config=batching(5, 60))
    with serving(tmp_path, *["--fp16"] * (precision == "fp16")) as server:
        assert batch_sizes(
            server, [text(1), text(20), text(7, rows=2), text(13)], encoder, precision=precision
        ) == [5]


@pytest.mark.parametrize("cause", ["none", "holes", "waste", "setting"])
def test_what_keeps_an_encoders_texts_apart(tmp_path, cause):
    model = Encoder().model()
    (tmp_path / "m/1").mkdir(parents=True)
    onnx.save(model, tmp_path / "m/1/model.onnx")
    setting = 'parameters { key: "join_lengths" value { string_value: "false" } }'
    add_model(tmp_path, "m", config=batching(4, 0.5) + (setting if cause == "setting" else ""))
    short, long = feed_for(np.ones((3, 4))), feed_for(np.ones((1, 90 if cause == "waste" else 9)))
    short["mask"][0] = cause != "holes"
    with serving(tmp_path) as server:
        assert sorted(batch_sizes(server, [short, long], make_session(model))) == (
            [4] if cause == "none" else [1, 3]
        )


def masked(body, outputs="y"):
    """The mask is not named like one, and no two sizes share a name."""
    return f"""g (float[a, b] x, int64[c, d] w) => ({outputs})
        <int64[1] axis = {{1}}, int64[1] two = {{2}}, int64[1] rows = {{0}}, float rare = {{-1.5}}> {{
        keep = Cast<to = 1>(w)  kept = Mul(x, keep)  count = ReduceSum(keep, axis)  sum = ReduceSum(kept, axis)
        length = Shape<start = 1>(x)  {body} }}"""


def sequences(*lengths):
    return [
        {
            "x": np.random.default_rng(n).uniform(-3, -2, (1, n)).astype(np.float32),
            "w": np.ones((1, n), np.int64),
        }
        for n in lengths
    ]


HARMLESS = {
    "a masked mean": "y = Div(sum, count)",
    "two axes of the length": "p = Unsqueeze(x, axis)  q = Unsqueeze(x, two)  y = Mul(p, q)",
    "a fixed size that equals the longest length": """
        eight = Constant<value_ints = [1, 8]>()  y = Expand(sum, eight)""",
    "a label for each position": "y = Less(x, rare)",
}
# Neither leaks on numbers from -1 to 1, nor on short texts. test_batching.py has many more.
HARMFUL = {
    "a maximum that padding seldom wins": "lift = Mul(keep, rare)  lifted = Sub(x, lift)  y = ReduceMax(lifted, axis)",
    "a scale that changes past some length": """
        n = Constant<value_int = 40>()  long = Greater(length, n)  y = Where(long, count, sum)""",
}


@pytest.mark.parametrize("case", HARMLESS | HARMFUL)
def test_lengths_are_joined_only_where_padding_changes_nothing(tmp_path, case):
    graph = masked((HARMLESS | HARMFUL)[case])
    add_model(tmp_path, "m", graph, config=batching(3, 60 if case in HARMLESS else 0.3))
    with serving(tmp_path) as server:
        lengths = (8, 3, 5) if case in HARMLESS else (42, 38, 39)
        sizes = batch_sizes(server, sequences(*lengths), make_session(graph))
        assert batch_sizes(server, sequences(4, 4, 4), make_session(graph)) == [3]
    assert sizes == ([3] if case in HARMLESS else [1, 1, 1])


def test_it_depends_on_the_outputs_that_are_asked_for(tmp_path):
    graph = masked("y = Div(sum, count)  z = ReduceMean(x, axis)", "y, z")
    add_model(tmp_path, "m", graph, config=batching(2, 1))
    with serving(tmp_path) as server:
        assert batch_sizes(server, sequences(8, 3), make_session(graph), ["y"]) == [2]
        assert batch_sizes(server, sequences(8, 3), make_session(graph), ["y", "z"]) == [1, 1]


def test_a_request_that_is_too_short_is_refused_in_company_too(tmp_path):
    graph = masked("fourth = Constant<value_int = 3>()  y = Gather<axis = 1>(x, fourth)")
    add_model(tmp_path, "m", graph, config=batching(2, 1))
    with serving(tmp_path) as server, ThreadPoolExecutor(2) as pool:
        assert batch_sizes(server, sequences(8, 4), make_session(graph)) == [2]
        long, short = (pool.submit(server.infer, "m", feed) for feed in sequences(8, 3))
        assert long.result().as_numpy("y").shape == (1,)
        with pytest.raises(InferenceServerException, match="out of range"):
            short.result()


def test_floats_past_what_the_proof_assumes_are_not_padded(tmp_path):
    graph = masked("""shown = Cast<to = 9>(w)  low = Constant<value_float = -1e9>()  filled = Where(shown, x, low)
        y = ReduceMax(filled, axis)""")
    add_model(tmp_path, "m", graph, config=batching(2, 1))
    feeds = sequences(8, 3)
    with serving(tmp_path) as server:
        assert batch_sizes(server, feeds, make_session(graph)) == [2]
        feeds[1]["x"] *= 1e10
        assert batch_sizes(server, feeds, make_session(graph)) == [1, 1]


@pytest.mark.parametrize(
    "body",
    [
        "codes, step, zero = DynamicQuantizeLinear(x)  y = DequantizeLinear(codes, step, zero)",
        "centre = ReduceMean(x, rows)  y = Sub(x, centre)",
    ],
)
def test_rows_that_change_each_other_are_never_joined(tmp_path, body):
    add_model(tmp_path, "m", masked(body), config=batching(2, 60))
    feeds = sequences(4, 4)
    feeds[1]["x"] *= 100
    with serving(tmp_path, stderr=subprocess.PIPE) as server:
        assert b"output 'y': never joined, since" in server.process.stderr.readline()
        assert batch_sizes(server, feeds, make_session(masked(body))) == [1, 1]


def test_an_output_whose_rank_depends_on_the_rows_is_not_joined_with_one_row(tmp_path):
    graph = masked("y = Squeeze(x)")
    add_model(tmp_path, "m", graph, config=batching(2, 0.3))
    with serving(tmp_path) as server:
        assert batch_sizes(server, sequences(4, 4), make_session(graph)) == [1, 1]


def test_a_source_and_a_target_of_different_lengths_are_joined_at_equal_sizes(tmp_path):
    graph = """g (int64[b, s] source, int64[b, t] target) => (y) <int64[1] axis = {1}> {
        x = Cast<to = 1>(source)  shares = Softmax(x)  most = ReduceMax(shares, axis)
        z = Cast<to = 1>(target)  y = Mul(z, most) }"""
    add_model(tmp_path, "m", graph, config=batching(2, 60))
    feeds = [{"source": np.int64([[1, 2, last]]), "target": np.int64([[last, 1]])} for last in (3, 5)]
    with serving(tmp_path) as server:
        assert batch_sizes(server, feeds, make_session(graph)) == [2]


def test_requests_that_override_a_weight_are_not_joined(tmp_path):
    graph = "g (float[b, 2] x, float[n] lift) => (y) <float[1] lift = {1}> { y = Add(x, lift) }"
    add_model(
        tmp_path,
        "m",
        graph,
        config='input { name: "lift" } dynamic_batching { max_queue_delay_microseconds: 300000 }',
    )
    feeds = [{"x": np.float32([[1, 2]]), "lift": np.float32([lift])} for lift in (10, 20)]
    with serving(tmp_path) as server:
        assert batch_sizes(server, feeds, make_session(graph)) == [1, 1]
