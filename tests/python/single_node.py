"""Models of one operator, run on each path and compared with an oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from support import assert_right, make_session

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def reals(*values):
    return np.array(values, np.float32)


def node_model(op, inputs, *, constant=(), symbolic=True, outputs=1, opset=21, **attributes):
    """A model and its feed. `op` may have a domain before a colon, an input may be None, and those whose
    numbers are in `constant` become initializers."""
    domain, _, name = op.rpartition(":")
    names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    given = {i: np.asarray(array) for i, array in enumerate(inputs) if array is not None}
    feed = {names[i]: array for i, array in given.items() if i not in constant}
    declared = [
        helper.make_tensor_value_info(
            key,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [None] * array.ndim if symbolic else array.shape,
        )
        for key, array in feed.items()
    ]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        "g",
        declared,
        [onnx.ValueInfoProto(name=result) for result in results],
        [numpy_helper.from_array(array, names[i]) for i, array in given.items() if i in constant],
    )
    versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 4}
    opsets = [helper.make_opsetid(key, versions[key]) for key in {"", domain}]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def run(op, *inputs, **details):
    model, feed = node_model(op, inputs, **details)
    return make_session(model).run(None, feed)


def onnx_runtime(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def check(op, *inputs, answers=None, **details):
    """Compares with `answers`, or else with ONNX Runtime: once with every size and input unknown until the
    run, and once with fixed sizes and only the first input unknown."""
    if answers is None:
        answers = onnx_runtime(*node_model(op, inputs, symbolic=False, **details))
    details["outputs"] = len(answers)
    for known in ({}, {"symbolic": False, "constant": range(1, len(inputs))}):
        model, feed = node_model(op, inputs, **known, **details)
        for reference in (False, True):
            results = make_session(model, reference=reference).run(None, feed)
            for found, answer in zip(results, answers, strict=True):
                assert_right(found, np.asarray(answer))
