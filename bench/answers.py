"""What counts as a right answer, for the benchmark and the tests alike."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
TOLERANCE = {"fp32": 1e-4, "fp16": 5e-3}


def load(path: Path) -> Arrays:
    with np.load(path) as archive:
        return dict(archive)


def error(found: NDArray[Any], answer: NDArray[Any]) -> float:
    """The L2 distance between the finite elements, as a share of the answer's norm."""
    finite = np.isfinite(answer)
    found, answer = found[finite].astype(np.float64), answer[finite].astype(np.float64)
    return float(np.linalg.norm(found - answer) / (np.linalg.norm(answer) or 1))


def mismatch(found: NDArray[Any], answer: NDArray[Any], tolerance: float) -> str | None:
    """None for the same shape and type, equal integers, the same NaNs and infinities, and no float
    further off than `tolerance` times the answer's largest magnitude."""
    if (found.dtype, found.shape) != (answer.dtype, answer.shape):
        return f"expected {answer.dtype}{list(answer.shape)}, found {found.dtype}{list(found.shape)}"
    if answer.dtype.kind not in "fV":
        wrong = np.count_nonzero(found != answer)
        return f"{wrong} of {answer.size} elements differ" if wrong else None
    found, answer = found.astype(np.float64), answer.astype(np.float64)
    finite = np.isfinite(answer)
    if not np.array_equal(found[~finite], answer[~finite], equal_nan=True):
        return "the answer's NaNs or infinities are missing"
    worst = np.abs(found[finite] - answer[finite]).max(initial=0)
    allowed = tolerance * np.abs(answer[finite]).max(initial=0)
    return None if worst <= allowed else f"off by {worst:.2g}, where {allowed:.2g} is allowed"
