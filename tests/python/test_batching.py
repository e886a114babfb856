"""The proof that a feed gets the same answer in a batch as alone. Each verdict is compared with what padding does."""

import numpy as np
import pytest
from encoders import MASKS, POOLINGS, PRODUCTS, WORDS, Encoder
from onnxruntime.transformers.float16 import convert_float_to_float16
from support import answers, make_session

ANY_LENGTHS = "joined at any lengths"


def joined(feeds):
    longest = max(feed["ids"].shape[1] for feed in feeds)
    return {
        name: np.concatenate(
            [np.pad(feed[name], [(0, 0), (0, longest - feed[name].shape[1])]) for feed in feeds]
        )
        for name in feeds[0]
    }


def padding_shows(session, feeds, name="y"):
    """Whether any feed, of one row, gets another answer in the batch than alone."""
    (whole,) = session.run([name], joined(feeds))
    for row, feed in enumerate(feeds):
        (alone,) = session.run([name], feed)
        part = whole[(slice(row, row + 1), *map(slice, alone.shape[1:]))]
        if answers.mismatch(part, alone, answers.TOLERANCE["fp32"]):
            return True
    return False


def texts(*lists):
    return [{"ids": np.int64([ids]), "mask": np.ones((1, len(ids)), np.float32)} for ids in lists]


def random_texts(*lengths):
    return texts(*(np.random.default_rng(length).integers(WORDS, size=length) for length in lengths))


def expect_verdict(model, feeds, leaks):
    session = make_session(model)
    summary = session.inspect().batching["y"]
    assert (not summary.startswith(ANY_LENGTHS), padding_shows(session, feeds)) == (leaks, leaks), summary


@pytest.mark.parametrize(
    "encoder",
    [Encoder(mask=mask) for mask in MASKS]
    + [Encoder(pooling=pooling) for pooling in POOLINGS]
    + [Encoder(product=product) for product in PRODUCTS],
    ids=lambda encoder: f"{encoder.mask}-{encoder.pooling}-{encoder.product}",
)
def test_encoders_in_every_spelling(encoder):
    leaks = {"mild", "blind_queries", "plain_mean", "dynamic"} & {
        encoder.mask,
        encoder.pooling,
        encoder.product,
    }
    expect_verdict(encoder.model(), random_texts(1, 9, 4, 30), bool(leaks))


@pytest.mark.parametrize("mask", ["lowest", "ten_thousand", "filled"])
def test_an_encoder_that_is_stored_in_float16(mask):
    model = convert_float_to_float16(Encoder(mask=mask).model(), keep_io_types=True)
    assert make_session(model).inspect().batching["y"].startswith(ANY_LENGTHS)


def test_a_mask_of_ten_thousand_that_large_weights_can_overcome():
    def enlarge(weights):
        weights *= 100

    model = Encoder(mask="ten_thousand").model(a_wq=enlarge, a_wk=enlarge)
    expect_verdict(model, random_texts(1, 2, 30), leaks=True)


def test_padding_whose_embedding_is_not_finite():
    def spoil(table):
        table[0] = np.inf

    expect_verdict(Encoder().model(table=spoil), texts([1, 2], [3, 4, 5]), leaks=True)


def graph_of(body):
    """Word 3 is rare, and has the lowest embedding. `x` is [batch, length]."""
    return f"""g (int64[a, b] ids, float[c, d] mask) => (y) <float[4] table = {{-5, 1, 2, -9}}, float zero = {{0}},
        float one = {{1}}, float low = {{-1e30}}, float[1, 1, 3] taps = {{1, 2, 3}}, int64 nought = {{0}},
        int64 unit = {{1}}, int64 rare = {{3}}, int64 limit = {{40}}, int64[1] rows = {{0}}, int64[1] axis = {{1}},
        int64[1] two = {{2}}, int64[1] back = {{-1}}, int64[1] all = {{-1000000}},
        bool[4, 4] lower = {{1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 1, 0, 1, 1, 1, 1}}> {{
        x = Gather(table, ids)  kept = Mul(x, mask)  shown = Cast<to = 9>(mask)  filled = Where(shown, x, low)
        size = Shape<start = 1>(ids)  length = Squeeze(size)  positions = Range(nought, length, unit)
        count = ReduceSum(mask, axis)  across = Unsqueeze(x, axis)  down = Unsqueeze(x, two)
        column = Unsqueeze(positions, axis)  {body} }}"""


SHORT = texts([1, 2], [2, 1, 3, 2], [3])
PAST_THE_LIMIT = texts([1, 2], [2] * 41)
ATTENDS = """scores = Mul(down, across)  hidden = Where(sees, scores, low)  shares = Softmax(hidden)
    y = MatMul(shares, down)"""
LAST = "whole = Cast<to = 7>(count)  at = Sub(whole, unit)"
# Both have each position twice on one axis: `k` side by side, and `v` a length apart.
TWO_ORDERS = """wide = Constant<value_ints = [0, 1, -1]>()  tall = Constant<value_ints = [0, -1, 1]>()
    p = Unsqueeze(kept, two)  beside = Concat<axis = 2>(p, p)  k = Reshape(beside, wide)
    r = Unsqueeze(kept, axis)  apart = Concat<axis = 1>(r, r)  v = Reshape(apart, tall)"""
HARMLESS = {
    "a masked maximum": "y = ReduceMax(filled, axis)",
    "the position of a masked maximum": "y = ArgMax<axis = 1>(filled)",
    "a masked softmax": "y = Softmax(filled)",
    "a masked log-softmax": "y = LogSoftmax(filled)",
    "the first position": "y = Gather<axis = 1>(x, nought)",
    "the last real position": f"{LAST}  y = GatherElements<axis = 1>(x, at)",
    "a running sum": "y = CumSum(x, unit)",
    "a masked running sum from the end": "y = CumSum<reverse = 1>(kept, unit)",
    "a window over zeros": "u = Unsqueeze(kept, axis)  y = Conv<pads = [1, 1]>(u, taps)",
    "a window that looks back": "y = Conv<pads = [2, 0]>(across, taps)",
    "a term for a word that padding is not": """is = Equal(ids, rare)  any = ReduceMax(is, axis)
        y = Where(any, x, kept)""",
    "a causal mask": f"sees = LessOrEqual(positions, column)  {ATTENDS}",
    "a corner of a causal mask": f"""ends = Concat<axis = 0>(size, size)  starts = Concat<axis = 0>(rows, rows)
        sees = Slice(lower, starts, ends)  {ATTENDS}""",
    "a sliding window": f"""gaps = Sub(positions, column)  far = Abs(gaps)  near = LessOrEqual(far, unit)
        keys = Unsqueeze(shown, axis)  sees = And(near, keys)  {ATTENDS}""",
    "a mask that is read by a flat index": """flat = Reshape(shown, back)  batch = Shape<end = 1>(ids)
        n = Squeeze(batch)  numbers = Range(nought, n, unit)  each = Unsqueeze(numbers, axis)  starts = Mul(each, length)
        at = Add(starts, positions)  again = Gather(flat, at)  z = Where(again, x, zero)  y = ReduceSum(z, axis)""",
}
# Those with a feed of their own show nothing on common words and short texts.
HARMFUL = {
    "a maximum that padding seldom wins": ("y = ReduceMax(x, axis)", texts([3], [1, 2])),
    "the position of that maximum": ("y = ArgMax<axis = 1>(x)", texts([3], [1, 2])),
    "a quantiser's range": (
        """lifted = Sub(x, one)  codes, step, middle = DynamicQuantizeLinear(lifted)
        y = DequantizeLinear(codes, step, middle)""",
        texts([3, 1], [1, 2, 0]),
    ),
    "a mean that a rare word switches on": (
        "is = Equal(ids, rare)  mean = ReduceMean(kept, axis)  y = Where(is, mean, x)",
        texts([3], [1, 2]),
    ),
    "a scale past some length": ("long = Greater(length, limit)  y = Where(long, one, x)", PAST_THE_LIMIT),
    "a scale by the largest position": (
        """top = ReduceMax(positions)  most = Max(top, limit)  by = Cast<to = 1>(most)  y = Div(x, by)""",
        texts([1, 2], [2] * 60),
    ),
    "a mask that fails past some position": (
        "late = GreaterOrEqual(positions, limit)  on = Or(shown, late)  z = Where(on, x, zero)  y = ReduceSum(z, axis)",
        PAST_THE_LIMIT,
    ),
    "a branch past some length": (
        """long = Greater(length, limit)
        y = If(long) <then_branch = t () => (p) { p = Neg(x) }, else_branch = e () => (q) { q = Abs(x) }>""",
        PAST_THE_LIMIT,
    ),
    "a mean over all": ("y = ReduceMean(kept, axis)", SHORT),
    "a division by the length": ("by = Cast<to = 1>(length)  y = Div(x, by)", SHORT),
    "a softmax with no mask": ("y = Softmax(kept)", SHORT),
    "the last position": ("y = Gather<axis = 1>(x, back)", SHORT),
    "one before the last real position": (
        f"{LAST}  before = Sub(at, unit)  y = GatherElements<axis = 1>(x, before)",
        SHORT,
    ),
    "a flip": ("y = Slice(x, back, all, axis, back)", SHORT),
    "a running sum from the end": ("y = CumSum<reverse = 1>(x, unit)", SHORT),
    "a window that sees the padding": ("y = Conv<pads = [1, 1]>(across, taps)", SHORT),
    "a pool over zeros": (
        "u = Unsqueeze(kept, axis)  y = MaxPool<kernel_shape = [3], pads = [1, 1]>(u)",
        SHORT,
    ),
    "a mask that looks one ahead": (
        f"next = Add(column, unit)  sees = LessOrEqual(positions, next)  {ATTENDS}",
        texts([1], [1, 2]),
    ),
    "a causal mask that hides the diagonal": (f"sees = Less(positions, column)  {ATTENDS}", SHORT),
    "a product of zero and infinity": (
        "z = Div(kept, mask)  w = Mul(z, mask)  y = ReduceSum(w, axis)",
        SHORT,
    ),
    "a position that a padded line picks": (
        """on = Equal(positions, column)  eye = Cast<to = 1>(on)  at = ArgMax<axis = 1, keepdims = 0>(eye)
        seen = Gather<axis = 1>(mask, at)  unseen = Sub(one, seen)  y = ReduceSum(unseen, axis)""",
        SHORT,
    ),
    "a product of positions in different orders": (f"{TWO_ORDERS}  y = MatMul(k, v)", SHORT),
    "keys and values in different orders": (
        f"""{TWO_ORDERS}  q = ReduceSum(k, two)  scores = MatMul(q, k)  m = Unsqueeze(shown, two)  s = Unsqueeze(shown, axis)
        pair = Concat<axis = 2>(m, m)  sees = Reshape(pair, wide)  hidden = Where(sees, scores, low)
        twice = Concat<axis = 1>(s, s)  also = Reshape(twice, wide)  both = Where(also, hidden, low)
        shares = Softmax(both)  y = MatMul(shares, v)""",
        texts([1, 1, 2], [1] * 8),
    ),
    "a position that wraps in a narrow integer": (
        """p = Cast<to = 3>(positions)  by = Constant<value = int8 {100}>()  w = Mul(p, by)  f = Cast<to = 1>(w)
        wraps = Less(f, zero)  on = Or(wraps, shown)  z = Where(on, x, zero)  y = ReduceSum(z, axis)""",
        SHORT,
    ),
    "padding that overflows a half float": (
        """by = Constant<value = float {2e4}>()  big = Mul(x, by)  half = Cast<to = 10>(big)  f = Cast<to = 1>(half)
        z = Mul(f, mask)  y = ReduceSum(z, axis)""",
        SHORT,
    ),
    "an index that wraps to the end": ("at = Sub(positions, unit)  y = Gather<axis = 1>(x, at)", SHORT),
    "a dilated window that looks ahead": ("y = Conv<pads = [3, 1], dilations = [2]>(across, taps)", SHORT),
    "a transposed window": ("y = ConvTranspose<pads = [1, 1]>(across, taps)", SHORT),
    "an upper triangle": ("s = Mul(down, across)  t = Trilu(s)  y = ReduceSum(t, two)", SHORT),
    "a norm along the length": ("y = LpNormalization(x)", SHORT),
    "the number of the row": (
        """batch = Shape<end = 1>(ids)  n = Squeeze(batch)  numbers = Range(nought, n, unit)
        each = Unsqueeze(numbers, axis)  y = Add(ids, each)""",
        SHORT,
    ),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_what_hides_padding(case):
    expect_verdict(graph_of(HARMLESS[case]), SHORT, leaks=False)


@pytest.mark.parametrize("case", HARMFUL)
def test_what_lets_padding_through(case):
    body, feeds = HARMFUL[case]
    expect_verdict(graph_of(body), feeds, leaks=True)


ROWS = "batch = Shape<end = 1>(ids)  n = Squeeze(batch)  numbers = Range(nought, n, unit)"
ROWS_LAST = "t = Transpose(x)  u = Unsqueeze(t, axis)"
MIXING = {
    "the first of all elements": "flat = Reshape(x, back)  first = Slice(flat, rows, axis)  y = Sub(x, first)",
    "a flip": f"{ROWS}  last = Sub(n, unit)  at = Sub(last, numbers)  y = Gather(x, at)",
    "a shift": "pads = Constant<value_ints = [1, 0, -1, 0]>()  y = Pad(x, pads)",
    "a window": f"{ROWS_LAST}  w = Conv<pads = [1, 1]>(u, taps)  y = Transpose(w)",
    "a pool": f"{ROWS_LAST}  w = MaxPool<kernel_shape = [3], pads = [1, 1]>(u)  y = Transpose(w)",
    "a spectrum": "y = DFT(down, , nought)",
    "a layer that takes them for time": """w = Constant<value = float[1, 1, 1] {0.5}>()
        y = RNN<hidden_size = 1>(down, w, w)""",
    "a broadcast against the length": "sums = ReduceSum<keepdims = 0>(x, axis)  y = Add(x, sums)",
    "a scale by their number, before a scatter": f"""{ROWS}  by = Cast<to = 1>(n)  d = Div(x, by)
        at = Mul(ids, nought)  y = ScatterElements<axis = 1>(d, at, d)""",
    "a branch on their number": f"""{ROWS}  many = Greater(n, unit)
        y = If(many) <then_branch = t () => (p) {{ p = Neg(x) }}, else_branch = e () => (q) {{ q = Abs(x) }}>""",
    "a first axis that has their size by chance": "y = NonZero(x)",
    "a count that equals theirs by chance": """is = Equal(ids, rare)  flat = Reshape(is, back)
        y = Compress(ids, flat)""",
}


@pytest.mark.parametrize("case", MIXING)
def test_rows_that_plainly_change_each_other(case):
    session = make_session(graph_of(MIXING[case]))
    assert session.inspect().batching["y"].startswith("never joined")
    assert padding_shows(session, texts([1, 2], [3, 3]))


@pytest.mark.parametrize(
    "body",
    [
        f"{ROWS}  each = Unsqueeze(numbers, axis)  y = ScatterND(x, each, kept)",
        """t = Transpose<perm = [1, 0, 2]>(down)  w = Constant<value = float[1, 1, 1] {0.5}>()
        h = RNN<hidden_size = 1>(t, w, w)  y = Transpose<perm = [2, 0, 1, 3]>(h)""",
    ],
)
def test_an_op_that_cannot_be_followed_is_trusted_to_keep_rows_apart(body):
    session = make_session(graph_of(body))
    assert "rows are taken to be independent" in session.inspect().batching["y"]
    assert not padding_shows(session, texts([1, 2], [3, 3]))


@pytest.mark.parametrize(("position", "masks"), [(15, "'m15'"), (16, "'m0' and 'm1' and ")])
def test_only_so_many_inputs_are_tried_as_the_one_mask(position, masks):
    names = [f"m{i}" for i in range(40)]
    session = make_session(f"""g ({", ".join(f"float[b, n] {name}" for name in names)}) => (y) {{
        x = Sum({", ".join(names)})  shown = Cast<to = 9>(m{position})  low = Constant<value_float = -1e30>()
        filled = Where(shown, x, low)  y = Softmax(filled) }}""")
    assert session.inspect().batching["y"].startswith(f"{ANY_LENGTHS}, with all ones in {masks}")


def test_the_summary_names_the_mask_or_the_cause():
    def summary(body):
        return make_session(graph_of(body)).inspect().batching["y"]

    assert summary("y = ReduceSum(kept, axis)") == ANY_LENGTHS
    assert summary("y = Softmax(filled)") == f"{ANY_LENGTHS}, with all ones in 'mask'"
    assert summary("[most] y = ReduceMax(x, axis)") == (
        "joined at equal sizes only, since the Reduce of node 'most' reads the padding"
    )
    assert summary("[shares] y = Softmax<axis = 0>(x)") == (
        "never joined, since the Softmax of node 'shares' works across the rows"
    )


# Each makes a value [batch, length] of `$a` and `$b`; `@` is its name.
STEPS = [
    "@ = Add($a, $b)",
    "@ = Mul($a, $b)",
    "@ = Max($a, $b)",
    "@ = Min($a, $b)",
    "@ = Neg($a)",
    "@ = Tanh($a)",
    "@ = Relu($a)",
    "@ = Mul($a, mask)",
    "@ = Where(shown, $a, low)",
    "@ = Where(shown, $a, zero)",
    "@ = Softmax($a)",
    "@ = CumSum($a, unit)",
    "@ = CumSum<reverse = 1>($a, unit)",
    "@p = Cast<to = 1>(positions)  @ = Add($a, @p)",
    "@p = Cast<to = 1>(positions)  @c = Less(@p, count)  @ = Where(@c, $a, zero)",
    "@n = Cast<to = 1>(length)  @ = Min($a, @n)",
    "@c = Less($a, zero)  @ = Where(@c, $b, one)",
    *(f"@r = Reduce{kind}($a, axis)  @ = Add(@r, $b)" for kind in ("Sum", "Max", "Min", "Mean")),
    *(
        f"@i = {kind}<axis = 1>($a)  @g = GatherElements<axis = 1>($b, @i)  @ = Add(@g, x)"
        for kind in ("ArgMax", "ArgMin")
    ),
    "@u = Unsqueeze($a, axis)  @w = Conv<pads = [1, 1]>(@u, taps)  @ = Squeeze(@w, axis)",
    *(
        f"""@q = Unsqueeze($a, two)  @k = Unsqueeze($b, axis)  @s = Mul(@q, @k)  @c = {order}(positions, column)
        @h = Where(@c, @s, {fill})  {mix}  @ = Squeeze(@m, two)"""
        for order in ("Less", "LessOrEqual", "Equal", "GreaterOrEqual")
        for fill, mix in [
            ("low", "@w = Softmax(@h)  @m = MatMul(@w, down)"),
            ("zero", "@m = ReduceSum(@h, two)"),
        ]
    ),
]


def test_no_random_graph_that_is_proved_leaks():
    rng, proved, leaky = np.random.default_rng(0), 0, 0
    feeds = texts([3], [1, 2], [0, 0, 3], [2, 1, 3, 2, 0, 1, 1], [3, 3], [2])
    for _ in range(400):
        names, lines = ["x", "kept", "mask"], []
        for index in range(rng.integers(1, 5)):
            step = STEPS[rng.integers(len(STEPS))].replace("@", f"v{index}")
            lines.append(step.replace("$a", names[-1] if index else "x").replace("$b", rng.choice(names)))
            names.append(f"v{index}")
        graph = graph_of(f"{' '.join(lines)}  y = Identity({names[-1]})")
        session = make_session(graph, reference=True)
        is_proved, leaks = (
            session.inspect().batching["y"].startswith(ANY_LENGTHS),
            padding_shows(session, feeds),
        )
        assert not (is_proved and leaks), graph
        proved, leaky = proved + is_proved, leaky + leaks
    assert min(proved, leaky) > 80
