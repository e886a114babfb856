"""Masked rows are skipped where no output depends on them, and every answer stays the reference path's."""

import json

import numpy as np
import onnx
import pytest
from encoders import MASKS, POOLINGS, PRODUCTS, WIDTH, WORDS, Encoder, feed_for, random_mask
from support import FIXTURES, assert_right, command, engine_of, feed_of, make_session, runs_of

import unbent

SKIPPED = "masked rows are skipped"
HIDING_MASKS = [name for name in MASKS if name not in ("mild", "blind_queries")]
BLIND_POOLINGS = [name for name in POOLINGS if name not in ("states", "plain_mean")]
# Padding at the end, holes, and none.
MASK = np.array([[1] * 3 + [0] * 9, [1, 0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 0], [1] * 12])


def assert_same(model, *feeds, **options):
    session, reference = make_session(model, **options), make_session(model, reference=True)
    for feed in feeds:
        for found, answer in zip(session.run(None, feed), reference.run(None, feed), strict=True):
            assert_right(found, answer)
    return session


@pytest.fixture
def scores_computed(tmp_path):
    """For each head of the first attention, from the operations that a profile counts."""

    def count(model, feed, *flags):
        onnx.save(model, tmp_path / "model.onnx")
        np.savez(tmp_path / "feed.npz", **feed)
        trace = tmp_path / "trace.json"
        arguments = (
            "-i",
            tmp_path / "feed.npz",
            "--profile",
            "--trace",
            trace,
            "--iterations",
            1,
            "--warmup",
            0,
        )
        command("bench", tmp_path / "model.onnx", *arguments, *flags)
        events = json.loads(trace.read_text())["traceEvents"]
        first = next(event for event in events if event["name"].startswith("attention"))
        return round(1e3 * first["dur"] * first["args"]["gflop_per_s"] / (4 * WIDTH))

    return count


@pytest.mark.parametrize("pooling", ["first", "mean"])
@pytest.mark.parametrize("mask", HIDING_MASKS)
def test_only_the_kept_rows_are_computed(scores_computed, mask, pooling):
    model = Encoder(mask, pooling).model()
    inspection = assert_same(model, feed_for(MASK)).inspect()
    assert (inspection.padding, inspection.fused_attention, inspection.plain_steps) == (SKIPPED, 2, [])
    # No other token of a causal sequence sees the last.
    kept = [3, 5, 11] if pooling == "first" and mask.startswith("causal") else MASK.sum(1)
    assert scores_computed(model, feed_for(MASK)) == np.square(kept).sum()


@pytest.mark.parametrize("pooling", BLIND_POOLINGS[1:])
def test_each_pooling_skips_padding_at_the_start(scores_computed, pooling):
    model, feed = Encoder("causal_unmasked", pooling).model(), feed_for(MASK[:, ::-1])
    assert_same(model, feed)
    assert scores_computed(model, feed) == (MASK.sum(1) ** 2).sum()


@pytest.mark.parametrize("shape", ["b,n", "3,12", "1,12", "1,n", "b,12", "?,?"])
@pytest.mark.parametrize("product", ["plain", "flat", "sequence_first"])
def test_rows_are_followed_through_any_layout(scores_computed, product, shape):
    mask = MASK[1:2] if shape.startswith("1") else MASK
    model = Encoder(product=product, shape=shape).model()
    assert_same(model, feed_for(mask))
    assert scores_computed(model, feed_for(mask)) == (mask.sum(1) ** 2).sum()


@pytest.mark.parametrize("seed", range(60))
def test_random_encoders_and_masks(seed):
    rng = np.random.default_rng(seed)
    products = [name for name in PRODUCTS if name not in ("static", "dynamic")]
    encoder = Encoder(*(str(rng.choice(list(names))) for names in (MASKS, POOLINGS, products)))
    sizes = [(rng.integers(1, 10), rng.integers(1, 20)) for _ in range(6)] + [(2, 90), (1, 1)]
    feeds = [feed_for(random_mask(rng, *size), seed) for size in sizes]
    if encoder.mask == "ten_thousand":
        # Beside -10,000, a score keeps only three decimals.
        for feed in feeds:
            feed["mask"][:, 0] = 1
    assert_same(encoder.model(), *feeds)


@pytest.mark.parametrize("pooling", ["first", "mean"])
@pytest.mark.parametrize("mask", MASKS)
def test_masks_that_are_empty_or_not_bits(mask, pooling):
    odd = [np.vstack([MASK, [value] + [1] * 5 + [0] * 5 + [value]]) for value in (-1, np.nan, np.inf, 0)]
    if mask != "ten_thousand":
        odd += [np.vstack([MASK, [1, 2] + [0] * 10]), np.zeros((2, 5)), np.vstack([MASK, np.zeros(12)])]
    assert_same(Encoder(mask, pooling).model(), *map(feed_for, [*odd, np.zeros((0, 4))]))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_a_masked_row_that_is_not_finite_still_spoils_its_sequence(pooling, value):
    session = assert_same(
        Encoder(pooling=pooling).model(table=lambda table: table[0].fill(value)), feed_for(MASK)
    )
    assert np.isnan(session.run(None, feed_for(MASK))[0]).all(1).tolist() == [True, True, False]


def test_nothing_is_skipped_if_only_masked_rows_might_overflow():
    def mark(table):
        table[:, 0] = 0
        table[0, 0] = 1000

    # The other rows have less than half of this element after the norm.
    model = Encoder().model(table=mark, a_wv=lambda weights: weights[0].fill(1e38))
    assert assert_same(model, feed_for(MASK)).inspect().padding.endswith("they might not be finite")


@pytest.mark.parametrize("name", ["a_wq", "a_wk", "b_wk"])
def test_keys_are_kept_if_a_score_could_outweigh_the_mask(scores_computed, name):
    def enlarge(weights):
        weights[:, WIDTH // 2 :] *= 1e5

    model = Encoder("ten_thousand").model(**{name: enlarge})
    session, feed = make_session(model), feed_for(MASK)
    other = feed | {"ids": np.where(MASK == 0, WORDS - 1, feed["ids"])}
    assert np.abs(session.run(None, feed)[0] - session.run(None, other)[0]).max() > 0.01
    assert scores_computed(model, feed) == MASK.size * MASK.shape[1]


def test_a_bad_word_is_an_error_in_a_masked_row_too():
    feed = feed_for(MASK)
    feed["ids"][0, -1] = WORDS
    with pytest.raises(unbent.Error, match=str(WORDS)):
        make_session(Encoder().model()).run(None, feed)


@pytest.mark.parametrize(
    ("encoder", "reason"),
    [
        (Encoder(pooling="states"), "an output holds them"),
        (Encoder(pooling="plain_mean"), "Reduce"),
        (Encoder(product="dynamic"), "reads them"),
    ],
)
def test_inspect_says_what_needs_the_masked_rows(encoder, reason):
    inspection = assert_same(encoder.model(), feed_for(MASK)).inspect()
    assert reason in inspection.padding and "PackedAttention" not in inspection.operator_counts


@pytest.mark.parametrize("product", ["weight_only", "static"])
def test_fixed_quantisation_is_no_obstacle(product):
    assert assert_same(Encoder(product=product).model(), feed_for(MASK)).inspect().padding == SKIPPED


def test_the_outputs_of_each_run_decide():
    model, feed = Encoder(outputs="float[] y, float[] states").model(), feed_for(MASK)
    session, answers = make_session(model), make_session(model, reference=True).run(None, feed)
    for names in (["y"], ["states"], ["y", "states"], ["y"]):
        for name, found in zip(names, session.run(names, feed), strict=True):
            assert_right(found, answers[name == "states"])


@pytest.mark.parametrize("product", ["plain", "flat", "dynamic"])
@pytest.mark.parametrize("mask", HIDING_MASKS)
def test_skip_padding_gives_zeros_at_masked_positions(mask, product):
    model = Encoder(mask, product=product, outputs="float[] y, float[] states, float[] start").model()
    session, plain = make_session(model, skip_padding=True), make_session(model)
    assert (session.inspect().padding == SKIPPED) == (product != "dynamic")
    for bits in (MASK, MASK[:, ::-1], np.ones((1, 7))):
        found, answers = (each.run(None, feed_for(bits)) for each in (session, plain))
        assert_right(found[0], answers[0])
        for states, answer in zip(found[1:], answers[1:], strict=True):
            assert_right(states[bits == 1], answer[bits == 1])
            assert not states[bits == 0].any()


def test_skip_padding_applies_to_an_engine_file_and_not_to_the_reference():
    path = FIXTURES / "minilm/model.onnx"
    session, arrays = make_session(engine_of(path), skip_padding=True), runs_of(FIXTURES / "minilm")[0]
    assert not arrays["mask"].all()
    assert_right(
        session.run(None, feed_of(session, arrays))[0], arrays["hidden"] * (arrays["mask"] == 1)[..., None]
    )
    with pytest.raises(unbent.Error, match="skip_padding needs fused attention"):
        make_session(path, skip_padding=True, reference=True)


def test_the_command_line(tmp_path, scores_computed):
    model = Encoder(pooling="states").model()
    assert scores_computed(model, feed_for(MASK)) == MASK.size * MASK.shape[1]
    assert scores_computed(model, feed_for(MASK), "--skip-padding") == (MASK.sum(1) ** 2).sum()
    assert f"padding: {SKIPPED}" in command("inspect", tmp_path / "model.onnx", "--skip-padding").stdout
    command("bisect", tmp_path / "model.onnx", "-i", tmp_path / "feed.npz", "--skip-padding")


def test_two_texts_each_have_their_own_rows():
    towers = [
        onnx.compose.add_prefix(Encoder(shape=shape, outputs="float[b,16] y").model(), prefix)
        for shape, prefix in (("b,m", "query_"), ("b,n", "text_"))
    ]
    model = onnx.compose.merge_models(*towers, io_map=[])
    feed = {f"query_{name}": array[:, :5] for name, array in feed_for(MASK).items()}
    feed |= {f"text_{name}": array for name, array in feed_for(MASK[::-1]).items()}
    assert assert_same(model, feed).inspect().operator_counts["PackedAttention"] == 4


def test_sizes_with_no_names_may_still_differ():
    feed = feed_for(MASK)
    model = Encoder(pooling="first", shape="?,?").model()
    assert_same(model, feed, feed | {"ids": feed["ids"][:, :1]}, feed)
