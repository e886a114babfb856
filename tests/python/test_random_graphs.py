"""The optimised path against the reference path, and that against ONNX Runtime, on random models."""

import numpy as np
import pytest
from random_graphs import random_feeds, random_model
from support import make_session, onnxruntime_session


def check(seed):
    model = random_model(seed)
    oracle = onnxruntime_session(model)
    sessions = {"reference": make_session(model, reference=True), "optimised": make_session(model)}
    for feed in random_feeds(model, seed):
        answers = oracle.run(None, feed)
        for path, session in sessions.items():
            for found, answer in zip(session.run(None, feed), answers, strict=True):
                np.testing.assert_array_equal(found, answer, f"{path} path, seed {seed}", strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_random_model(seed):
    check(seed)


@pytest.mark.full
@pytest.mark.parametrize("first", range(1000, 6000, 250))
def test_many_random_models(first):
    for seed in range(first, first + 250):
        check(seed)
