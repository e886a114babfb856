"""Times the engines on one case: answers first, then interleaved rounds."""

import statistics
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import answers
import numpy as np
import onnx
from cases import EVERY_CASE, INT8, batch_of_eight, padding_mask
from engines import ENGINES, PEERS, rivals
from worker import Task, Worker, WorkerFailed

FEWEST_CALLS = 2
MOST_VARYING_CALLS = 16
# A peer that is this many times slower than the best peer is timed no further.
HOPELESS = 2
# For bf16, and for quantised models, in which a code that rounds the other way moves all later ones.
COARSE = 0.25


@dataclass(frozen=True)
class Settings:
    engines: list[str]
    workload: str
    threads: int
    rounds: int
    seconds: float
    patience: float


@dataclass
class Result:
    version: str = ""
    failure: str = ""
    ms: float = 0
    """The median of every timed call."""
    round_ms: list[float] = field(default_factory=list)
    load_ms: float = 0
    """From after the import to the first answer."""
    peak_mib: float = 0
    """Resident memory of the whole process, Python included."""
    error: float = 0


def prepare(folder: Path, workload: str, inputs: Path) -> answers.Arrays:
    """Writes the inputs, and gives the answers in the model's order."""
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    # Every engine finds the weights in the page cache.
    for data in folder.glob("*.data"):
        data.read_bytes()
    arrays = answers.load(folder / "io.npz")
    if workload == "batch8":
        arrays = batch_of_eight(EVERY_CASE[folder.name], arrays)
    np.savez(inputs, allow_pickle=False, **{value.name: arrays[value.name] for value in graph.input})
    return {value.name: arrays[value.name] for value in graph.output}


def check(task: Task, expected: answers.Arrays) -> float:
    """Gives the largest error of an output."""
    tolerance = COARSE if task.case in INT8 else answers.TOLERANCE.get(ENGINES[task.engine].precision, COARSE)
    mask = padding_mask(task.case)
    rows = answers.load(Path(task.inputs))[mask] != 0 if mask else ...
    errors = []
    for found, (name, answer) in zip(
        answers.load(Path(task.outputs)).values(), expected.items(), strict=True
    ):
        if fault := answers.mismatch(found[rows], answer[rows], tolerance):
            raise WorkerFailed(f"wrong: {name}: {fault}")
        errors.append(answers.error(found[rows], answer[rows]))
    return max(errors)


def contenders(results: dict[str, Result]) -> list[str]:
    running = {name: result.ms for name, result in results.items() if not result.failure}

    def is_hopeless(name: str) -> bool:
        return any(running[name] > HOPELESS * running[peer] for peer in rivals(name) if peer in running)

    return [name for name in running if name not in PEERS or not is_hopeless(name)]


def time_rounds(workers: dict[str, Worker], results: dict[str, Result], settings: Settings) -> None:
    times: dict[str, list[float]] = {name: [] for name in workers}
    names = [name for name, result in results.items() if not result.failure]
    calls = FEWEST_CALLS
    if names and settings.workload == "varying":  # every engine gets the same lengths
        fastest = min(results[name].ms for name in names)
        calls = int(np.clip(1e3 * settings.seconds / fastest, FEWEST_CALLS, MOST_VARYING_CALLS))
    for number in range(settings.rounds):
        for name in names[::-1] if number % 2 else names:
            result = results[name]
            try:
                patience = settings.patience + settings.seconds + 2e-3 * calls * result.ms
                reply = workers[name].ask(patience, calls=calls, seconds=settings.seconds)
            except WorkerFailed as failure:
                result.failure = str(failure)
                continue
            times[name] += reply["times_ms"]
            result.round_ms.append(statistics.median(reply["times_ms"]))
            result.ms, result.peak_mib = statistics.median(times[name]), reply["peak_mib"]
        names = contenders(results)


def measure(folder: Path, settings: Settings) -> dict[str, Result]:
    results = {name: Result() for name in settings.engines}
    workers: dict[str, Worker] = {}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        inputs, outputs = scratch / "inputs.npz", scratch / "outputs.npz"
        expected = prepare(folder, settings.workload, inputs)
        for name, result in results.items():
            paths = str(folder / "model.onnx"), str(inputs), str(outputs)
            task = Task(name, folder.name, *paths, settings.threads, settings.workload == "varying")
            worker = workers[name] = Worker(task)
            stack.callback(worker.close)
            try:
                reply = worker.ask(settings.patience)
                result.version, result.ms, result.load_ms = (
                    reply["version"],
                    reply["warm_ms"],
                    reply["load_ms"],
                )
                result.error = check(task, expected)
            except WorkerFailed as failure:
                result.failure = str(failure)
                worker.close()
        time_rounds(workers, results, settings)
    return results
