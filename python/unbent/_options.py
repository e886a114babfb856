"""Options of sessions and runs, under ONNX Runtime's names."""

import copy
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

import numpy as np

from unbent import _native
from unbent._binding import OrtValue
from unbent._errors import Error
from unbent._values import Array, tagged

_EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"

_default_log_severity = 2
_seed: int | None = None


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def set_default_logger_severity(severity: int) -> None:
    """For sessions made from now on: 0 verbose, 1 info, 2 warning, 3 error, 4 fatal."""
    global _default_log_severity
    _default_log_severity = severity


def set_seed(seed: int) -> None:
    """In sessions made from now on, random operators that have no seed of their own draw from this one."""
    global _seed
    _seed = operator.index(seed) % 2**64


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    """0 means the cores that this process may use."""
    log_severity_level: int = -1
    """0 verbose, 1 info, 2 warning, 3 error, 4 fatal; -1 means the default."""
    precision: Literal["fp32", "fp16"] = "fp32"
    """With "fp16", products and convolutions may have fp16-grade accuracy, for speed."""
    reference: bool = False
    """Use each operator's plain definition, with no rewrite and no tuned kernel: slow, for checking."""
    skip_padding: bool = False
    """Give zeros for the masked positions of hidden states, so that they need not be computed."""
    memory_limit: int = 0
    """Bytes that the tensors of one run may take; 0 means what the machine or cgroup has."""
    tune: bool = False
    """Time candidate tilings on the first run of each shape, and keep the fastest."""
    timing_cache: str | os.PathLike[str] = ""
    """Where tuning results live; by default $UNBENT_TIMING_CACHE."""
    plugins: list[str | os.PathLike[str]] = field(default_factory=list)
    """Shared libraries of custom operators, or folders of them."""
    enable_profiling: bool = False
    """Record each run's kernels, until `InferenceSession.end_profiling` writes them."""
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    """After `replace_onnxruntime`, the real package writes its optimised model there, if it is installed."""
    _initializers: dict[str, OrtValue] = field(default_factory=dict, repr=False)
    _external_files: dict[str, Array] = field(default_factory=dict, repr=False)
    _external_folder: str = field(default="", repr=False)

    # These tune ONNX Runtime's own workings, and change nothing here.
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Adds to `plugins`. The library is one made for Unbent, and loads with each session."""
        self.plugins.append(os.path.abspath(path))

    def add_initializer(self, name: str, ort_value: OrtValue) -> None:
        """Takes the place of the model's. Its memory is shared, and must not change while a session lives."""
        self.add_external_initializers([name], [ort_value])

    def add_external_initializers(self, names: Sequence[str], ort_values: Sequence[OrtValue]) -> None:
        """As `add_initializer`. The files that the model names for them are not opened."""
        if len(names) != len(ort_values):
            raise Error(f"expected a value for each of {len(names)} initializers, found {len(ort_values)}")
        added: dict[str, OrtValue] = {}
        for name, value in zip(names, ort_values, strict=True):
            if not isinstance(value, OrtValue):
                raise TypeError(f"initializer '{name}': expected an OrtValue, found {type(value).__name__}")
            if not value.is_tensor() or value.device_name() != "cpu":
                raise Error(f"initializer '{name}': expected a tensor on the CPU")
            if name in added or name in self._initializers:
                raise Error(f"initializer '{name}' has been added already")
            added[name] = value
        self._initializers |= added

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Copies the contents of the files that the model names as its external data."""
        if not len(names) == len(buffers) == len(lengths):
            raise Error(f"expected {len(names)} buffers and lengths, found {len(buffers)} and {len(lengths)}")
        added = {}
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            contents = np.frombuffer(buffer, np.uint8)
            if not 0 <= length <= contents.size:
                raise Error(f"file '{name}': expected a length of 0 to {contents.size}, found {length}")
            added[name] = contents[:length].copy()
        self._external_files |= added

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value
        if key == _EXTERNAL_FOLDER:
            self._external_folder = value and os.path.abspath(value)

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise Error(f"there is no session config entry '{key}'")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Changes nothing: every size stays open, at no cost."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name


def snapshot(options: SessionOptions) -> SessionOptions:
    """A copy that later changes leave alone. It shares the weights."""
    weights = [*options._initializers.values(), *options._external_files.values()]
    return copy.deepcopy(options, {id(each): each for each in weights})


def _within(options: SessionOptions, name: str, lowest: int, highest: int) -> int:
    value = operator.index(getattr(options, name))
    if not lowest <= value <= highest:
        raise Error(f"{name}: expected {lowest} to {highest}, found {value}")
    return value


def native_options(options: SessionOptions) -> dict[str, Any]:
    if options.precision not in ("fp32", "fp16"):
        raise Error(f"precision: expected 'fp32' or 'fp16', found {options.precision!r}")
    severity = _within(options, "log_severity_level", -1, 4)
    return {
        # ONNX Runtime takes -1 for the default too.
        "threads": max(0, _within(options, "intra_op_num_threads", -1, 2**15)),
        "fp16": options.precision == "fp16",
        "reference": bool(options.reference),
        "skip_padding": bool(options.skip_padding),
        "memory_limit": _within(options, "memory_limit", 0, 2**63),
        "log_severity": _default_log_severity if severity < 0 else severity,
        "tune": bool(options.tune),
        "timing_cache": os.fsencode(options.timing_cache),
        "plugins": [os.fsencode(path) for path in options.plugins],
        "initializers": {name: tagged(value.numpy()) for name, value in options._initializers.items()},
        "external_files": {name: tagged(contents) for name, contents in options._external_files.items()},
        "external_folder": os.fsencode(options._external_folder),
        "seed": _seed,
    }


@dataclass(slots=True, kw_only=True)
class RunOptions:
    timeout: float = 0.0
    """Seconds after which a run raises `Cancelled`; 0 means none."""

    # These change nothing here.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _stop: _native.Flag = field(default_factory=_native.Flag, repr=False)

    @property
    def terminate(self) -> bool:
        """Set from any thread to make the runs that use these options raise `Cancelled`."""
        return self._stop.value

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.value = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise Error(f"there is no run config entry '{key}'")
        return self._entries[key]
