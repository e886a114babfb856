"""Holds an engine to a graph's bounds, and describes the first node at which it goes wrong."""

from typing import NamedTuple

import numpy as np
from support import onnxruntime_session

import unbent

from .bounds import excess
from .graph import RUNS
from .plans import random_graph


class Fault(NamedTuple):
    kind: str
    report: str


def optimised(g, model):
    options = unbent.SessionOptions(intra_op_num_threads=g.threads, precision=g.precision)
    return unbent.InferenceSession(model.SerializeToString(), options)


def reference(g, model):
    options = unbent.SessionOptions(intra_op_num_threads=1, reference=True)
    return unbent.InferenceSession(model.SerializeToString(), options)


def peer(g, model):
    return onnxruntime_session(model)


def is_beyond_peer(node):
    """Where ONNX Runtime is known to differ from PyTorch, or from the standard."""
    x = node.inputs[0]
    signed = [value for value in node.inputs if value.dtype == np.int8]
    return (
        node.op == "Sigmoid"  # its error is absolute
        or node.layer in ("large_average", "tied_columns")  # its sums are neither blocked nor in one order
        or (x.dtype == np.float16 and node.layer in ("peak", "self_comparison", "overflow_guard"))
        or (("Max" in node.op or "Min" in node.op) and any(np.isnan(run.value).any() for run in x.runs))
        or (
            node.op == "Softmax"
            and any(((run.value > 0) & (run.value < 1e-37)).any() for run in node.outputs[0].runs)
        )
        or (node.op == "ReduceMean" and any(run.value.size == 0 for run in x.runs))
        or node.op == "GroupNormalization"  # its variance cancels, and it refuses an empty batch
        or (node.op.startswith(("QLinear", "MatMulInteger")) and bool(signed))  # pairs saturate without VNNI
    )


def mismatch(found, value, run):
    """The worst element, if it is out of bounds."""
    expected = value.runs[run]
    if (found.dtype, found.shape) != (value.dtype, expected.shape):
        return Fault(
            "shape or type", f"is {found.dtype}{found.shape}, not {np.dtype(value.dtype)}{expected.shape}"
        )
    with np.errstate(all="ignore"):
        ratios = excess(found, expected)
    if ratios.max(initial=0) <= 1:
        return None
    at = tuple(int(i) for i in np.unravel_index(ratios.argmax(), ratios.shape))
    got, right, bound = float(found[at]), expected.value[at], expected.error[at]
    kind = (
        "inf or NaN"
        if not np.isfinite(got + right)
        else "inexact"
        if bound == 0
        else "zero"
        if got == 0
        else "out of bounds"
    )
    return Fault(
        kind,
        f"at {list(at)} is {got:.9g}, not {right:.9g} ± {bound:.3g}; {(ratios > 1).sum()} of {ratios.size} are wrong",
    )


def fault_in(g, outputs, engine):
    try:
        session = engine(g, g.model(outputs))
        results = [session.run(None, g.feed(run)) for run in range(RUNS)]
    except Exception as error:
        return Fault("refused", f"{type(error).__name__}: {error}")
    for run, result in enumerate(results):
        for found, value in zip(result, outputs, strict=True):
            if fault := mismatch(found, value, run):
                return Fault(fault.kind, f"in run {run}, {value.name} {fault.report}")
    return None


def judge(seed, engine=optimised):
    """Nothing, or the fault in the shortest start of the seed's graph that has one."""
    g = random_graph(seed)
    if (engine is peer and any(map(is_beyond_peer, g.nodes))) or not fault_in(g, g.outputs, engine):
        return None
    starts = [(node, node.outputs) for node in g.nodes if not g.needs_its_jump]
    for node, outputs in [*starts, (g.nodes[-1], g.outputs)]:
        if fault := fault_in(g, outputs, engine):
            heading = f"seed {seed}, precision {g.precision}, {g.threads} threads: {fault.report}"
            return Fault(
                f"{fault.kind}: {np.dtype(g.dtype)} {node.op} in {node.layer}",
                f"{heading}\n{g.text(outputs)}",
            )
    return Fault("not repeatable", f"seed {seed}\n{g.text(g.outputs)}")
