"""Graphs in ONNX's text syntax, with weights by name."""

import numpy as np
import onnx
from support import make_session, parse_model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def model_of(graph, **weights):
    model = parse_model(graph)
    for name, value in weights.items():
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def run(graph, feed, precision="fp32", **weights):
    return make_session(model_of(graph, **weights), precision=precision).run(None, feed)
