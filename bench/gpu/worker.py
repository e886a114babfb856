"""A process that runs one job after another, and the handle by which the proof drives it."""

import faulthandler
import importlib
import json
import os
import select
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from typing import IO, Any

from gpu.jobs import Job, Skipped

Outcome = dict[str, Any]


class Worker:
    def __init__(self, environment: dict[str, str], log: IO[bytes]) -> None:
        self.environment, self.log = environment, log
        self.process: subprocess.Popen[bytes] | None = None

    def run(self, job: Job, seconds: float) -> Outcome | None:
        """None if the time ran out."""
        if self.process is None:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "gpu.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                env=self.environment,
                start_new_session=True,
            )
        requests, replies = self.process.stdin, self.process.stdout
        assert requests is not None and replies is not None
        with suppress(BrokenPipeError):
            os.write(requests.fileno(), json.dumps([job.name, job.function, job.arguments]).encode() + b"\n")
        if not select.select([replies], [], [], seconds)[0]:
            self.stop()
            return None
        reply = replies.readline()
        if not reply:
            return {"verdict": "failed", "cause": f"the worker ended with status {self.stop()}; see log.txt"}
        outcome: Outcome = json.loads(reply)
        # A fault on the GPU spoils the process's context for good.
        if outcome["verdict"] == "failed":
            self.stop()
        return outcome

    def stop(self) -> int:
        """Ends the process and those that it started. Gives its status."""
        process, self.process = self.process, None
        if process is None:
            return 0
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return process.returncode


def perform(name: str, function: str, arguments: list[Any]) -> Outcome:
    module, _, attribute = function.partition(".")
    try:
        return {"verdict": "passed"} | (
            getattr(importlib.import_module(f"gpu.{module}"), attribute)(*arguments) or {}
        )
    except Skipped as reason:
        return {"verdict": "skipped", "cause": str(reason)}
    except Exception as error:
        print(f"{name}:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
        return {"verdict": "failed", "cause": f"{type(error).__name__}: {error}"[:4000]}


def serve() -> None:
    faulthandler.enable()
    # Whatever a library prints goes to the log.
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        for request in sys.stdin:
            print(json.dumps(perform(*json.loads(request))), file=replies, flush=True)


if __name__ == "__main__":
    serve()
