"""Runs a measurement in a process of its own."""

import os
import pickle
import signal
from collections.abc import Callable
from typing import Any


def in_child(seconds: int, work: Callable[..., Any], *arguments: Any) -> Any:
    """Its result, or a text that says why there is none. No engine then inherits another's threads or memory."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        signal.alarm(seconds)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            result = work(*arguments)
        except Exception as error:
            result = " ".join(str(error).split())[:160]
        with open(writing, "wb") as pipe:
            pickle.dump(result, pipe)
        os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        reply = pipe.read()
    status = os.waitpid(child, 0)[1]
    return pickle.loads(reply) if reply else f"ends by {signal.Signals(os.WTERMSIG(status)).name}"
