"""Seeded data and checks for the tests of com.microsoft's operators."""

import json

import numpy as np
import onnx
import pytest
import single_node
from single_node import node_model, onnx_runtime
from support import command, make_session

import unbent

f32 = np.float32
RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def reseed():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(f32)


def scales(*shape):
    return RANDOM.uniform(0.005, 0.02, shape).astype(f32)


def codes(*shape, dtype=np.uint8):
    return RANDOM.integers(0, 256, shape).astype(dtype)


def int32(*values):
    return np.array(values, np.int32)


def placed(inputs):
    """A list from inputs by their numbers."""
    return [inputs.get(index) for index in range(max(inputs) + 1)]


def check(op, *inputs, **details):
    single_node.check(f"com.microsoft:{op}", *inputs, **details)


def peer(op, *inputs, **details):
    return onnx_runtime(*node_model(f"com.microsoft:{op}", inputs, symbolic=False, **details))


def with_weights(op, *inputs, fed=1, **details):
    """A model and its feed, which is the first inputs."""
    constant = range(fed, len(inputs))
    return node_model(f"com.microsoft:{op}", inputs, symbolic=False, constant=constant, **details)


def kernels(folder, model, feed):
    """The names of the steps that a run takes. None is a plain definition."""
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "feed.npz", **feed)
    options = "--inputs", folder / "feed.npz", "--iterations", 1, "--warmup", 0, "--threads", 1, "--profile"
    profile = json.loads(command("bench", folder / "model.onnx", *options, "--json").stdout)["profile"]
    names = " ".join(kernel["kernel"] for kernel in profile["kernels"])
    assert "(plain)" not in names
    return names


def assert_refused(op, inputs, attributes, message):
    for constant in ((), range(1, len(inputs))):
        model, feed = node_model(f"com.microsoft:{op}", inputs, constant=constant, **attributes)
        with pytest.raises(unbent.Error, match=message):
            make_session(model).run(None, feed)
