"""The proof's checks of answers. As a program, it checks the small cases that it is given."""

import ctypes
import platform
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from answers import TOLERANCE, Arrays, load, mismatch

import unbent
from gpu.cases import small_case, zoo_case
from gpu.instructions import verdicts
from gpu.jobs import BUNDLE, PRECISIONS, Skipped

# Fewer commands than this may each be alone between two waits, and so in no graph.
FEW_COMMANDS = 16


def open_session(case: Path, precision: str, tune: bool = False) -> unbent.InferenceSession:
    """Raises where a provider list would move on to the CPU."""
    options = unbent.SessionOptions(precision="fp16" if precision == "fp16" else "fp32", tune=tune)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "provider")
        return unbent.InferenceSession(case / "model.onnx", options, ["CUDAExecutionProvider"])


def count_commands() -> Any:
    """Those issued directly, replayed, and updated before a replay, since the process began."""
    module = ctypes.CDLL(str(BUNDLE / "engine/libunbent_cuda.so"))
    return np.array((ctypes.c_int64 * 3).in_dll(module, "unbent_cuda_commands"))


def machine() -> dict[str, Any]:
    case = next((BUNDLE / "cases").iterdir())
    return {"gpu": open_session(case, "fp32").inspect().target, "python": platform.python_version()}


def instructions() -> None:
    wrong = [name for name, is_right in verdicts(BUNDLE / "src").items() if not is_right]
    assert not wrong, f"these differ from their definitions: {', '.join(wrong)}"


def run_decoy(session: unbent.InferenceSession, feed: Arrays, shift: int) -> None:
    """Runs on other elements in the same shapes. Small integer tensors are likely to be sizes, so they stay."""
    floats = {
        name: (np.roll(x, shift) / 2).astype(x.dtype) for name, x in feed.items() if x.dtype.kind == "f"
    }
    others = {name: np.roll(x, shift) for name, x in feed.items() if x.size > 8}
    for changes in (others | floats, floats):
        try:
            session.run(None, feed | changes, unbent.RunOptions(timeout=30))
            return
        except (unbent.Error, unbent.Cancelled):
            continue
    session.run(None, feed)


def faults_of(session: unbent.InferenceSession, feed: Arrays, arrays: Arrays, precision: str) -> str:
    names = [value.name for value in session.get_outputs()]
    found = zip(names, session.run(None, feed), strict=True)
    faults = {name: mismatch(output, arrays[name], TOLERANCE[precision]) for name, output in found}
    return "; ".join(f"'{name}': {fault}" for name, fault in faults.items() if fault)


def answers(source: str, name: str, precision: str, files: str = "io*.npz") -> dict[str, Any]:
    """Checks each file's fourth run, which is replayed, and is the first to have the file's inputs."""
    case = small_case(name) if source == "small" else zoo_case(name)
    session, counts = open_session(case, precision), []
    for file in sorted(case.glob(files)):
        arrays = load(file)
        inputs = session.get_inputs() + session.get_overridable_initializers()
        feed = {value.name: arrays[value.name] for value in inputs if value.name in arrays}
        for shift in (1, 2, 3):
            run_decoy(session, feed, shift)
        before = count_commands()
        if faults := faults_of(session, feed, arrays, precision):
            is_wrong_at_once = faults_of(open_session(case, precision), feed, arrays, precision)
            raise AssertionError(
                f"{file.name}: {faults} (a first run is {'wrong too' if is_wrong_at_once else 'right'})"
            )
        counts.append(count_commands() - before)
    assert counts, f"{case} has no {files}"
    issued, replayed, updated = np.sum(counts, axis=0).tolist()
    assert replayed or issued < FEW_COMMANDS, f"none of {issued} commands was replayed"
    return {"issued": issued, "replayed": replayed, "updated": updated}


def sanitize(tool: str, names: list[str]) -> None:
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if program is None:
        raise Skipped("compute-sanitizer is not installed")
    # The module asks the driver about addresses and captures that may fail, and checks each status itself.
    command = [program, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    result = subprocess.run(
        [*command, sys.executable, "-m", "gpu.checks", *names],
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if "Device not supported" in result.stdout:
        raise Skipped("compute-sanitizer does not support this device")
    assert result.returncode == 0, result.stdout[:4000]


if __name__ == "__main__":
    for case_name in sys.argv[1:]:
        for each in PRECISIONS:
            print(case_name, each, flush=True)
            answers("small", case_name, each, "io.npz")
