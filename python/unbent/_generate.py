"""Generators: a decoder that makes tokens a step at a time."""

import numbers
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unbent import _native
from unbent._errors import Error
from unbent._options import RunOptions
from unbent._values import to_native


def integer(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or abs(int(value)) >= 2**63:
        raise Error(f"{name}: expected an int64, found {value!r}")
    return int(value)


def real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise Error(f"{name}: expected a number, found {value!r}")
    return float(value)


def token_list(name: str, tokens: Any) -> list[int]:
    """From None, one token or several."""
    if tokens is None:
        return []
    each = list(tokens) if isinstance(tokens, set | frozenset) else tokens
    return [integer(name, token) for token in np.ravel(each).tolist()]


def native_prompt(input_ids: Any, attention_mask: Any, max_new_tokens: int) -> "_native._Prompt":
    if input_ids is None:
        raise Error("input_ids: expected integers [batch, length], found None")
    return (
        to_native({}, "input_ids", input_ids),
        to_native({}, "attention_mask", attention_mask),
        integer("max_new_tokens", max_new_tokens),
    )


class Generator:
    """From `InferenceSession.generate`. Each step yields the next token of each sequence, as int64 [batch].

    It ends after `max_new_tokens`, or once every sequence has had an `eos_token_id`. A step that is
    interrupted may be asked for again.
    """

    def __init__(self, native: _native.Generator, run_options: RunOptions | None) -> None:
        self._native = native
        self._run_options = run_options or RunOptions()
        # A step releases the GIL.
        self._lock = threading.Lock()

    def __iter__(self) -> "Generator":
        return self

    def __next__(self) -> NDArray[np.int64]:
        with self._lock:
            tokens: NDArray[np.int64] | None = self._native.next(
                self._run_options._stop, self._run_options.timeout
            )
        if tokens is None:
            raise StopIteration
        return tokens

    def resume(self, input_ids: Any, max_new_tokens: int, *, attention_mask: Any = None) -> "Generator":
        """Goes on from the cache with more tokens, which follow the last that was yielded. Gives itself."""
        prompt = native_prompt(input_ids, attention_mask, max_new_tokens)
        with self._lock:
            self._native.resume(prompt)
        return self
