"""The proof's timings and profiles. Workers prepare engines at once, and one at a time measures."""

import importlib
import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpu import peers
from gpu.cases import holding, zoo_case
from gpu.jobs import BUNDLE
from gpu.peers import Run, Runs, Task

SECONDS = 0.5
LONGEST_PREPARATION = 200
WARM_RUNS = 5
PROFILE_ROWS = 25


def unbent_runs(task: Task) -> Runs:
    # A process that times only peers must not depend on the engine.
    import unbent
    from gpu.checks import open_session

    session = open_session(task.case, task.precision, tune=True)
    feed, binding = task.feed([value.name for value in session.get_inputs()]), session.io_binding()
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, unbent.OrtValue.ortvalue_from_numpy(array, "cuda"))
    for value in session.get_outputs():
        binding.bind_output(value.name, "cuda")
    return Runs(lambda: session.run(None, feed), lambda: session.run_with_iobinding(binding))


ENGINES: dict[str, Callable[[Task], Runs]] = {
    "unbent": unbent_runs,
    "eager": peers.pytorch,
    "compile": lambda task: peers.pytorch(task, compiles=True),
    "onnxruntime": peers.onnxruntime,
    "tensorrt": peers.tensorrt,
}


@contextmanager
def preparing() -> Iterator[None]:
    """Those that wait to measure must not time out behind one that never finishes."""

    def give_up(*_: Any) -> None:
        raise TimeoutError(f"it was not ready after {LONGEST_PREPARATION} s")

    with holding("quiet", is_alone=False):
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(LONGEST_PREPARATION)
        try:
            yield
        finally:
            signal.alarm(0)


def median_milliseconds(run: Run) -> float:
    for _ in range(WARM_RUNS):
        run()
    times: list[float] = []
    while len(times) < 5 or sum(times) < SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def measure(name: str, precision: str, batch: int, engine: str) -> dict[str, Any]:
    with preparing():
        runs = ENGINES[engine](Task(zoo_case(name), precision, batch))
    with holding("quiet"):
        return {
            "host_ms": median_milliseconds(runs.on_host),
            "device_ms": median_milliseconds(runs.on_device),
        }


def profile_steps(task: Task) -> Any:
    """By the command, which waits after each step, so its times include a launch."""

    def report(*arguments: Any) -> Any:
        return json.loads(subprocess.check_output([BUNDLE / "engine/unbent", *map(str, arguments), "--json"]))

    names = [value["name"] for value in report("inspect", task.model)["inputs"]]
    flags = ["--device", "cuda", "--iterations", 3, "--warmup", 1, "--profile", *["--fp16"] * task.is_half]
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **task.feed(names))
        return report("bench", task.model, "-i", file.name, *flags)["profile"]


def profile_kernels(run: Run) -> list[dict[str, Any]]:
    """By PyTorch's profiler, which has the GPU's own times for any kernel in the process, in a graph or not."""
    profiler = importlib.import_module("torch.profiler")
    for _ in range(WARM_RUNS):
        run()
    with profiler.profile(
        activities=[getattr(profiler.ProfilerActivity, peers.device().upper())]
    ) as recording:
        run()
    events = sorted(recording.key_averages(), key=lambda event: -event.device_time_total)
    rows = [{"kernel": each.key[:120], "calls": each.count, "us": each.device_time_total} for each in events]
    return [row for row in rows if row["us"] > 0][:PROFILE_ROWS]


def profile(name: str, precision: str, batch: int) -> dict[str, Any]:
    """In a process of its own, since a profiler slows the launches that come after it."""
    command = [sys.executable, "-m", "gpu.timing", name, precision, str(batch)]
    result: dict[str, Any] = json.loads(subprocess.check_output(command).splitlines()[-1])
    return result


def main(name: str, precision: str, batch: str) -> None:
    with preparing():
        importlib.import_module("torch")
        task = Task(zoo_case(name), precision, int(batch))
        runs = unbent_runs(task)
    with holding("quiet"):
        print(json.dumps({"steps": profile_steps(task), "kernels": profile_kernels(runs.on_device)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
