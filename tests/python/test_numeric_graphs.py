"""Random graphs of layers, each element against a bound from its own terms. See numeric/."""

import numpy as np
import pytest
from numeric import judge
from numeric.bounds import Bounded, excess, product
from numeric.operators import OPERATORS
from numeric.plans import random_graph
from numeric.products import WINOGRAD


def assert_no_faults(seeds, engine=judge.optimised):
    faults = [fault for seed in seeds if (fault := judge.judge(seed, engine))]
    assert not faults, "\n\n".join(f"{fault.kind}\n{fault.report}" for fault in faults[:5])


@pytest.mark.parametrize("first", range(0, 1000, 100))
def test_random_layers(first):
    assert_no_faults(range(first, first + 100))


@pytest.mark.full
@pytest.mark.parametrize("first", range(1000, 11_000, 1000))
def test_many_random_layers(first):
    assert_no_faults(range(first, first + 1000))


@pytest.mark.parametrize("engine", [judge.peer, judge.reference])
def test_plain_engines_are_within_the_bounds(engine):
    assert_no_faults(range(200), engine)


def test_most_bounds_are_tight():
    outputs = [run for seed in range(200) for value in random_graph(seed).outputs for run in value.runs]
    tight = [np.mean(run.error <= 1e-3 * run.size) for run in outputs if run.value.size]
    assert np.mean(tight) > 0.8


@pytest.mark.parametrize(
    ("x", "w", "shortcut", "found", "is_right"),
    [
        ([1, 2], [3, 4], 0, 11, True),
        ([1, 2], [3, 4], 0, 11.000001, False),
        ([1, 2], [3.1, 4], 0, 11.100001, True),
        ([1e8, 0.5], [0, 0.5], 0, 0.25001, False),
        ([1, 0.5], [0, 0.5], WINOGRAD, 0.25001, True),
        ([0, 0], [0.3, 0.5], WINOGRAD, 1e-30, False),
        ([np.inf, 1], [0, 1], 0, 1, False),
        ([np.inf, 1], [0, 1], 0, np.nan, True),
        ([1, 1], [0.5, 1], 0, np.nan, False),
    ],
)
def test_a_sum_answers_to_its_own_terms(x, w, shortcut, found, is_right):
    with np.errstate(all="ignore"):
        expected = product(Bounded([x]), Bounded([w]).transpose(), shortcut)
        assert (excess(np.float32([[found]]), expected).item() <= 1) == is_right


def test_a_comparison_is_judged_where_the_bound_decides_it():
    truth = OPERATORS["Less"](Bounded([1, 1, 0.5], [0, 1e-6, 1e-6]), Bounded(1))
    assert (truth.value.tolist(), truth.error.tolist()) == ([0, 0, 1], [0, 1, 0])
