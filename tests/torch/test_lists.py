"""Each operation on lists, in functions that TorchScript takes as they are."""

from typing import NamedTuple

import pytest
import torch
from comparing import assert_same
from torch import Tensor

import unbent

CASES = []


def case(function):
    CASES.append(function)
    return function


def best(x: Tensor) -> list[int]:
    return [int(row.argmax()) for row in x]


@case
def edits_of_numbers(x: Tensor):
    tags = best(x)
    tags.insert(0, 7)
    tags.insert(-1, 8)
    tags.insert(100, 9)
    tags[-2] = tags[1] + 10
    tags[tags[1] % 2] += 1
    last, first = tags.pop(), tags.pop(0)
    tags.extend([first, last])
    tags += tags[:2]
    del tags[1]
    tags.remove(last)
    tags.reverse()
    return tags, first


@case
def edits_of_tensors(x: Tensor):
    rows = [row * 2 for row in x]
    rows.insert(0, x.sum(0))
    rows.insert(-1, x[0])
    rows.insert(100, -x[0])
    rows[-2] = rows[1] + 10
    last = rows.pop()
    rows.extend(rows[:2])
    rows += [last]
    del rows[1]
    rows.reverse()
    kept = rows.copy()
    rows.clear()
    rows.append(last)
    return kept, torch.stack(kept, 1), torch.cat(rows * 2 + kept)


@case
def slices(x: Tensor):
    tags, rows, n = best(x), [row + 1 for row in x], int(x[0].argmax()) - 1
    numbers = tags[:n][::-1], tags[n:], tags[n::-2], tags[:n:-1], tags[-2:0:-1], tags[1::3], tags[5:2]
    return numbers, rows[:n][::-1], rows[n::-2], rows[1::2]


@case
def questions(x: Tensor):
    tags, flags = best(x), [bool(row[0] > 0) for row in x]
    totals = max(tags), min(tags), sum(tags), tags.count(1), tags.index(tags[-1]), len(tags)
    return totals, 2 in tags, any(flags), all(flags), tags == tags[::-1], tags != tags[:-1], flags


@case
def floats_and_conversions(x: Tensor):
    total, values = 0.0, [float(row[0]) for row in x]
    for value in values:
        total += value * value
    whole = [int(value * 4) // 3 for value in values]
    return total, values, whole, x * total, x[0, 0] * total, torch.tensor(values), torch.tensor(whole)


@case
def items(x: Tensor):
    return (
        [row.argmax().item() for row in x],
        [row.max().item() for row in x],
        x.sum(0, keepdim=True)[:, :1].item(),
    )


@case
def tolist(x: Tensor):
    tags: list[int] = x.argmax(1).tolist()
    rows: list[list[float]] = x.tolist()
    return tags[::-1], rows[::-1], torch.tensor(rows)


@case
def sorting(x: Tensor):
    tags = best(x)
    pairs = [(tag, float(x[at, 0])) for at, tag in enumerate(tags)]
    pairs.sort(reverse=True)
    return sorted(tags), pairs


@case
def buckets(x: Tensor):
    groups = [torch.jit.annotate(list[int], []) for _ in range(x.size(1))]
    for at, tag in enumerate(best(x)):
        groups[tag].append(at)
    for group in groups:
        group.reverse()
    return groups


@case
def runs(x: Tensor):
    done: list[list[int]] = []
    current: list[int] = []
    for tag in best(x):
        if tag == 0:
            done.append(current)
            current = torch.jit.annotate(list[int], [])
        current.append(tag)
    if current:
        done.append(current)
    return done


@case
def changed_after_it_is_stored(x: Tensor):
    table: list[list[int]] = []
    for tag in best(x):
        row = [tag]
        table.append(row)
        for step in range(tag):
            row.append(step)
        table[0][0] += 1
    return table


@case
def three_deep(x: Tensor):
    cube: list[list[list[int]]] = []
    for tag in best(x):
        cube.append([list(range(count)) for count in range(tag)])
        if tag > 1:
            cube[-1][1].append(-tag)
    return cube


class Beam(NamedTuple):
    score: Tensor
    tags: list[int]


@case
def beams(x: Tensor):
    kept = [Beam(x.new_zeros(()), torch.jit.annotate(list[int], []))]
    for row in x:
        grown = [
            Beam(kept[at // 4].score + row[at % 4], kept[at // 4].tags + [at % 4])  # noqa: RUF005
            for at in range(4 * len(kept))
        ]
        order = torch.stack([beam.score for beam in grown]).topk(3)[1]
        kept = [grown[int(at)] for at in order]
    return kept


@case
def breaks_and_early_returns(x: Tensor):
    tags: list[int] = []
    for row in x:
        tag = int(row.argmax())
        if tag == 1:
            continue
        if tag == 2 and len(tags) > 1:
            break
        if len(tags) == 4:
            return tags[::-1], row
        tags.append(tag)
    return tags, x[0]


@case
def a_stack(x: Tensor):
    waiting, seen = best(x), 0
    while len(waiting) > 0:
        top = waiting.pop()
        if top > 1:
            waiting.append(top - 2)
        seen += 1
    return seen


@case
def elements_that_grow(x: Tensor):
    prefixes = [x[0]]
    for row in x:
        prefixes.append(torch.cat([prefixes[-1], row[: prefixes[-1].size(0) % 3 + 1]]))
    return prefixes


@case
def state_that_starts_as_none(x: Tensor):
    state: tuple[Tensor, Tensor] | None = None
    for row in x:
        state = (row, row) if state is None else (state[0] + row, torch.maximum(state[1], row))
    assert state is not None
    return {"sum": state[0], "max": state[1]}


@case
def shapes(x: Tensor):
    shape = list(x.shape)
    shape.insert(1, 2)
    shape[-1] = shape[-1] // 2
    pieces = [piece.sum() for piece in x.split(2)]
    return x.view(shape), pieces, x.shape[:1] == x.shape[1:], x.shape


@pytest.mark.parametrize("function", CASES)
def test_lists_are_lowered(function):
    session = unbent.from_torch(function, torch.randn(6, 4), way="script", dynamic_shapes=[{0: "length"}])
    for length in (1, 2, 4, 6, 6, 11, 40):
        assert_same(session, function, torch.randn(length, 4))


def takes_lists(rows: list[Tensor], picks: list[int], spans: list[list[int]]):
    return [rows[at] * sum(spans[at % len(spans)]) for at in picks]


def test_lists_come_in_at_any_length():
    a, b, c = torch.randn(2), torch.randn(2), torch.randn(5)
    session = unbent.from_torch(takes_lists, ([a, b], [1, 0], [[1], [2, 3]]), way="script")
    assert_same(session, takes_lists, [c, a, b], [2, 0, 0, 1], [[1, 2, 3], [], [4]])


def one_row_many_times(x: Tensor):
    row = [0]
    table = [row for _ in range(x.size(0))]
    if x.sum() > 100:
        table[0].append(1)
    return table


def two_names(x: Tensor):
    a, b = best(x), best(-x)
    either = a if x.sum() > 100 else b
    either.append(1)
    return a


def changed_under_a_copy(x: Tensor):
    table = [[tag] for tag in best(x)]
    backward = table[::-1]
    if x.sum() > 100:
        table[0].append(1)
    return backward


@pytest.mark.parametrize("function", [one_row_many_times, two_names, changed_under_a_copy])
def test_sharing_that_cannot_be_followed_is_refused_though_the_example_hides_it(function):
    with pytest.raises(unbent.Error, match="copy (it|that one) first"):
        unbent.from_torch(function, torch.randn(3, 4), way="script")
