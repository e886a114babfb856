"""Networks written in Python. `builder.pyi` lists the functions, and docs/builder.md explains them.

>>> net = Network()
>>> net.output("y", relu(net.input("x", "float32", ["batch", 4])) * 2)
>>> session = unbent.InferenceSession(net.to_onnx())
"""

import builtins
import operator
from typing import Any, NoReturn

from unbent._errors import Error
from unbent._native.builder import *  # noqa: F403
from unbent._native.builder import Value, slice, take, unsqueeze


def _index_axis(x: Value, axis: int, item: Any) -> Value:
    if item is None:
        return unsqueeze(x, axis)
    if isinstance(item, builtins.slice):
        return slice(x, axis, item.start, item.stop, 1 if item.step is None else operator.index(item.step))
    return take(x, item, axis)


def _index(x: Value, key: Any) -> Value:
    items = key if isinstance(key, tuple) else (key,)
    ellipses = [place for place, item in enumerate(items) if item is ...]
    tensors = [
        item for item in items if not isinstance(item, int | builtins.slice | None) and item is not ...
    ]
    if len(ellipses) > 1 or len(tensors) > 1:
        raise Error("expected at most one ellipsis and one tensor in an index")
    split = ellipses[0] if ellipses else len(items)
    # From the middle outwards, so that axes which come and go do not move those still to be indexed.
    for side, first_axis, direction in ((items[:split], 0, 1), (items[:split:-1], -1, -1)):
        for place in reversed(range(len(side))):
            outer = builtins.sum(item is not None for item in side[:place])
            x = _index_axis(x, first_axis + direction * outer, side[place])
    return x


def _refuse(x: Value) -> NoReturn:
    raise Error("a value is not known until the network runs: use cond(), loop() or where()")


Value.__getitem__ = _index
Value.__bool__ = Value.__iter__ = _refuse
# NumPy then leaves `array + value` to us.
Value.__array_ufunc__ = None
