"""Graphs and lists of many parts: the answers are right, and the time is in proportion to the parts."""

import time

import numpy as np
import pytest
from single_node import floats
from support import assert_right, make_session


def listed(pattern, count):
    return ", ".join(pattern.format(i) for i in range(count))


def unrolled_steps(count):
    indices = listed("int64 i{0} = {{{0}}}", count)
    steps = " ".join(f"g{i} = Gather(x, i{i})  t{i} = Tanh(g{i})" for i in range(count))
    joined = f"y = Concat<axis = 0>({listed('t{}', count)})"
    x = floats(count, 8)
    return (
        f"g (float[{count},8] x) => (float[] y) <{indices}> {{ {steps} {joined} }}",
        {"x": x},
        np.tanh(x).ravel(),
    )


def wide_split(count):
    parts = f"{listed('g{}', count)} = Split<num_outputs = {count}>(x)"
    steps = " ".join(f"t{i} = Neg(g{i})" for i in range(count))
    joined = f"y = Concat<axis = 0>({listed('t{}', count)})"
    x = floats(count, 8)
    return f"g (float[{count},8] x) => (float[] y) {{ {parts} {steps} {joined} }}", {"x": x}, -x


def assigned_rows(count):
    graph = """g (float[n,4] x) => (float[n,4] y) <bool yes = {1}> {
        rows = SplitToSequence<keepdims = 0>(x)  n = SequenceLength(rows)
        all = Loop(n, yes, rows) <body = b (int64 i, bool c, seq(float[4]) p) => (bool d, seq(float[4]) q) {
            d = Identity(c)  a = SequenceAt(p, i)  t = Neg(a)  e = SequenceErase(p, i)  q = SequenceInsert(e, t, i) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all) }"""
    x = floats(4 * count, 4)
    return graph, {"x": x}, -x


def seconds_for(graph, feed, answer):
    start = time.process_time()
    found = make_session(graph, intra_op_num_threads=1).run(None, feed)[0]
    seconds = time.process_time() - start
    assert_right(found, answer)
    return seconds


@pytest.mark.parametrize("make", [unrolled_steps, wide_split, assigned_rows])
def test_twenty_times_the_parts_take_far_less_than_four_hundred_times_as_long(make):
    assert seconds_for(*make(5000)) < 120 * seconds_for(*make(250))


@pytest.mark.parametrize("form", ["one node", "a chain", "computed sizes"])
def test_a_sum_of_many_inputs_whose_sizes_have_no_names(form):
    count = 1200 if form == "one node" else 520
    if form == "one node":
        nodes = f"y = Sum({listed('x{}', count)})"
    elif form == "a chain":
        nodes = " ".join(f"s{i + 1} = Add(s{i}, x{i + 1})" for i in range(count - 1))
        nodes = f"s0 = Identity(x0)  {nodes}  y = Identity(s{count - 1})"
    else:
        nodes = " ".join(f"u{i} = Unique(x{i})" for i in range(count)) + f" y = Sum({listed('u{}', count)})"
    session = make_session(f"g ({listed('float[?] x{}', count)}) => (float[?] y) {{ {nodes} }}")
    for short in (0, 100):
        feed = {f"x{i}": np.float32([1] if i < short else [1, 2]) for i in range(count)}
        assert session.run(None, feed)[0].tolist() == [count, 2 * count - short]


@pytest.mark.parametrize("keeps_earlier", [False, True])
def test_edits_of_a_list_are_those_of_python(keeps_earlier):
    """Each trip erases, inserts, or does both. An earlier state of the list must not see later edits."""
    earlier = "Identity(p)" if keeps_earlier else "Identity(old)"
    branch = "{} = {} () => (seq(float[?]) {}) {{ {} }}".format
    erase = branch("then_branch", "t", "less", "less = SequenceErase(p, from)")
    insert = branch("else_branch", "e", "more", "more = SequenceInsert(p, new, to)")
    both = branch(
        "then_branch", "tt", "same", "gap = SequenceErase(p, from)  same = SequenceInsert(gap, new, to)"
    )
    either = branch("else_branch", "ee", "other", f"other = If(erases) <{erase}, {insert}>")
    session = make_session(f"""g (seq(float[?]) start, int64 n, int64[?] froms, int64[?] tos, bool[?] erasures, bool[?] insertions)
        => (seq(float[?]) last, seq(float[?]) before) <bool yes = {{1}}, int64[1] axis = {{0}}> {{
        last, before = Loop(n, yes, start, start) <body = b (int64 i, bool c, seq(float[?]) p, seq(float[?]) old)
            => (bool d, seq(float[?]) q, seq(float[?]) kept) {{
            d = Identity(c)  from = Gather(froms, i)  to = Gather(tos, i)
            erases = Gather(erasures, i)  inserts = Gather(insertions, i)  replaces = And(erases, inserts)
            real = Cast<to = 1>(i)  new = Unsqueeze(real, axis)
            q = If(replaces) <{both}, {either}>  kept = {earlier} }}> }}""")
    random = np.random.default_rng(0)
    for trips in range(1, 60):
        start = [floats(i % 3) for i in range(4)]
        rows, edits = list(start), []
        for i in range(trips):
            before = list(rows)
            erases = len(rows) > 1 and random.random() < 0.6
            inserts = not erases or random.random() < 0.5
            source = random.choice([-1, random.integers(-len(rows), len(rows))])
            if erases:
                del rows[source]
            target = random.choice([len(rows), random.integers(-len(rows), len(rows) + 1)])
            if inserts:
                rows.insert(target, np.float32([i]))
            edits.append((source, target, erases, inserts))
        columns = map(np.array, zip(*edits, strict=True))
        feed = dict(zip(("froms", "tos", "erasures", "insertions"), columns, strict=True))
        results = session.run(None, feed | {"start": start, "n": np.array(trips)})
        for found, answer in zip(results, (rows, before if keeps_earlier else start), strict=True):
            assert [row.tolist() for row in found] == [row.tolist() for row in answer]
