"""Streams: a model that takes its input a chunk at a time."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from unbent import _native
from unbent._values import Native


class Stream:
    """From `InferenceSession.stream`. Joined along time, its outputs are those of a run on the whole input."""

    def __init__(self, native: _native.Stream, to_native: Callable[[str, Any], Native]) -> None:
        self._native = native
        self._to_native = to_native
        # A push releases the GIL.
        self._lock = threading.Lock()

    @property
    def delay(self) -> int:
        """How many frames of input must follow the one at which an output frame starts, for that to be known."""
        return self._native.delay()

    @property
    def output_axes(self) -> list[int | None]:
        """The time axis of each output. One that has none has the shape `(0,)` until `finish` gives it."""
        return self._native.output_axes()

    def push(self, feed: Mapping[str, Any]) -> list[Any]:
        """Takes the next frames of each streamed input, and gives the frames of each output that are now known.

        The first push also takes the other inputs, and fixes every size but time.
        """
        with self._lock:
            return self._native.push(feed if type(feed) is dict else dict(feed), self._to_native)

    def finish(self) -> list[Any]:
        """Ends the input, and gives the rest of each output."""
        with self._lock:
            return self._native.finish()

    def reset(self) -> None:
        """Starts over."""
        with self._lock:
            self._native.reset()
