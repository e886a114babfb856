"""One engine on one case, in a process of its own: `Worker` outside, and `serve` inside."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import answers
import numpy as np
from cases import EVERY_CASE, padding_mask, varying_lengths
from engines import ENGINES, Job, import_engine


@dataclass(frozen=True)
class Task:
    engine: str
    case: str
    model: str
    inputs: str
    outputs: str
    """Where the first answer goes, to be checked by a process whose memory is not measured."""
    threads: int
    varying: bool


class WorkerFailed(Exception):
    pass


class Worker:
    """Is stopped except while it answers, so that no pool of threads spins in another's time."""

    def __init__(self, task: Task) -> None:
        self._process = subprocess.Popen(
            [sys.executable, __file__, json.dumps(asdict(task))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )

    def ask(self, patience: float, **request: float) -> dict[str, Any]:
        """The first request loads the model; each later one times a round."""
        process = self._process
        assert process.stdin and process.stdout
        process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=process.stdin, flush=True)
        if not select.select([process.stdout], [], [], patience)[0]:
            raise WorkerFailed(f"no answer in {patience:.0f} s")
        line = process.stdout.readline()
        if not line:
            raise WorkerFailed(f"crashes with status {process.wait()}")
        process.send_signal(signal.SIGSTOP)
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise WorkerFailed(f"refuses: {reply['error']}")
        return reply

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def peak_mib() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


class Server:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.feed = answers.load(Path(task.inputs))
        self.calls = 0

    def load(self) -> dict[str, Any]:
        task, engine = self.task, ENGINES[self.task.engine]
        module, version = import_engine(engine, task.threads)
        start = time.perf_counter()
        fixed_feed, skips = None if task.varying else self.feed, padding_mask(task.case) is not None
        self.run = engine.load(module, Job(Path(task.model), task.threads, fixed_feed, skips))
        outputs = self.run(self.feed)
        load_ms = 1e3 * (time.perf_counter() - start)
        np.savez(task.outputs, *outputs)
        del outputs
        return {
            "version": version,
            "load_ms": load_ms,
            "warm_ms": self.time(self.feed),
            "peak_mib": peak_mib(),
        }

    def time(self, feed: answers.Arrays) -> float:
        start = time.perf_counter()
        self.run(feed)
        return 1e3 * (time.perf_counter() - start)

    def round(self, calls: int, seconds: float) -> dict[str, Any]:
        if self.task.varying:
            self.calls += calls
            feeds = varying_lengths(EVERY_CASE[self.task.case], self.feed, self.calls)[-calls:]
            times = [self.time({name: array.copy() for name, array in feed.items()}) for feed in feeds]
        else:
            times, end = [], time.perf_counter() + seconds
            while len(times) < calls or time.perf_counter() < end:
                times.append(self.time(self.feed))
        return {"times_ms": times, "peak_mib": peak_mib()}


def serve(task: Task) -> None:
    # Engines may print, so replies keep the real standard output to themselves.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    server = Server(task)
    for number, line in enumerate(sys.stdin):
        try:
            reply = server.round(**json.loads(line)) if number else server.load()
        except Exception as error:
            reply = {"error": " ".join(str(error).split())[:400]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(Task(**json.loads(sys.argv[1])))
