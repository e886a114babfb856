"""What `enable_profiling` records: a trace in Chrome's format, with the fields that ONNX Runtime's tools read."""

import json
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from unbent import _native
from unbent._errors import Error

# A session may be left recording for days.
MOST_EVENTS = 1_000_000


class _Event(NamedTuple):
    category: str
    name: str
    start: float
    seconds: float
    thread: int
    details: dict[str, Any]


def _create(prefix: str, now_ns: int) -> str:
    """Makes an empty file that no other session has, and gives its name."""
    milliseconds = now_ns // 10**6
    while True:
        moment = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(milliseconds // 1000))
        name = f"{prefix}_{moment}_{milliseconds % 1000:03}.json"
        try:
            with open(name, "x"):
                return name
        except FileExistsError:
            milliseconds += 1
        except OSError as error:
            raise Error(f"cannot write the profile '{name}': {error.strerror}") from None


def _write(path: str, events: list[_Event], origin: float) -> None:
    process = os.getpid()
    lines = (
        json.dumps(
            {
                "cat": event.category,
                "name": event.name,
                "ph": "X",
                "pid": process,
                "tid": event.thread,
                "ts": round(1e6 * (event.start - origin), 3),
                "dur": round(1e6 * event.seconds, 3),
                "args": event.details,
            }
        )
        for event in events
    )
    try:
        with open(path, "w") as file:
            file.write("[\n" + ",\n".join(lines) + "\n]\n")
    except OSError as error:
        raise Error(f"cannot write the profile '{path}': {error.strerror}") from None


def _write_if_made_by(process: int, path: str, events: list[_Event], origin: float) -> None:
    if os.getpid() == process:
        _write(path, events, origin)


class Trace:
    """Starts before its session loads. It is written when it is dropped, if `write` has not been called."""

    def __init__(self, prefix: str) -> None:
        self.started_ns = time.time_ns()
        self._origin = time.monotonic()
        self._prefix = prefix
        self._events: list[_Event] = []

    def loaded(self) -> None:
        self._add_span("session_initialization", self._origin)
        self._name = _create(self._prefix, self.started_ns)
        self._path = os.path.abspath(self._name)
        self._at_end = weakref.finalize(
            self, _write_if_made_by, os.getpid(), self._path, self._events, self._origin
        )

    def _add_span(self, name: str, start: float) -> None:
        self._events.append(
            _Event("Session", name, start, time.monotonic() - start, threading.get_native_id(), {})
        )

    def recording(self, run: Callable[..., list[Any]], provider: str) -> Callable[..., list[Any]]:
        """Wraps a native session's `run`."""
        if len(self._events) >= MOST_EVENTS:
            warnings.warn(
                f"the profile is full at {MOST_EVENTS} events, and leaves later runs out", stacklevel=4
            )
            return run

        def recorded(*arguments: Any, **keywords: Any) -> list[Any]:
            profile, start = _native.Profile(), time.monotonic()
            try:
                return run(*arguments, **keywords, profile=profile)
            finally:
                self._add_span("model_run", start)
                thread = threading.get_native_id()
                for kernel, nodes, began, seconds in profile.events():
                    name = f"{nodes[0] if nodes else kernel}_kernel_time"
                    details = {"op_name": kernel, "provider": provider, "nodes": nodes}
                    self._events.append(_Event("Node", name, began, seconds, thread, details))

        return recorded

    def write(self) -> str:
        """Gives the file's name."""
        _write(self._path, self._events, self._origin)
        self._at_end.detach()
        return self._name
