"""A predictor for Ray Data's `map_batches`. Needs `pip install unbent[ray]`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray

from unbent._errors import Error
from unbent._options import SessionOptions
from unbent._session import InferenceSession
from unbent._values import Array


def _assigned_cpus() -> int:
    """Ray reserves CPUs for an actor but does not confine it, so by default a session would take them all."""
    if not ray.is_initialized() or ray.get_runtime_context().get_actor_id() is None:
        return 0
    return max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))


class Predictor:
    """Loads the model once for each actor, and runs it on as many threads as the actor has CPUs.

    >>> dataset.map_batches(Predictor, fn_constructor_args=["model.onnx"], batch_size=32, num_cpus=2)
    """

    def __init__(
        self,
        model: "str | bytes | os.PathLike[str] | ray.ObjectRef[bytes]",
        sess_options: SessionOptions | None = None,
        *,
        columns: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
        keep: Sequence[str] = (),
    ) -> None:
        """`model` is a path that every node can read, the model's bytes, or `ray.put` of those.

        Each input comes from the column of its name, or of the name that `columns` gives for it.
        The result has the columns of `keep`, and `outputs`, by default all.
        """
        options = sess_options or SessionOptions()
        options = dataclasses.replace(
            options, intra_op_num_threads=options.intra_op_num_threads or _assigned_cpus()
        )
        self.session = InferenceSession(
            ray.get(model) if isinstance(model, ray.ObjectRef) else model, options
        )
        self._columns = {value.name: value.name for value in self.session.get_inputs()} | dict(columns or {})
        self._outputs = list(outputs or (value.name for value in self.session.get_outputs()))
        self._keep = list(keep)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        for column in (*self._columns.values(), *self._keep):
            if column not in batch:
                raise Error(f"the batch has no column '{column}'; it has {list(batch)}")
        feed = {name: _stacked(column, batch[column]) for name, column in self._columns.items()}
        outputs = dict(zip(self._outputs, self.session.run(self._outputs, feed), strict=True))
        return {column: batch[column] for column in self._keep} | outputs


def _stacked(name: str, column: Array) -> Array:
    """Ray gives a column of lists, as from Parquet, as an array of arrays."""
    if column.dtype != object or not len(column) or isinstance(column[0], str | bytes):
        return column
    if len({np.shape(row) for row in column}) > 1:
        raise Error(f"the rows of column '{name}' differ in shape; pad them first")
    return np.stack(list(column))
