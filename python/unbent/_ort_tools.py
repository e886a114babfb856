"""Keeps the tools of an installed ONNX Runtime working once Unbent has taken its name.

They are Python, and run their sessions on Unbent. For rewriting graphs and packing weights they need the real
package's native half, which is loaded only then.
"""

import importlib
import importlib.util
import sys
import threading
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from unbent._options import GraphOptimizationLevel, SessionOptions

_NAME = "onnxruntime"
_TOOLS = ("datasets", "quantization", "tools", "transformers")

_installed = False
# The real package's modules, once it has been imported.
_real: dict[str, ModuleType] = {}
_importing = threading.Lock()


def _loaded() -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] == _NAME}


def adopt(package: ModuleType) -> list[str]:
    """Gives `package` the real one's tools, and returns its folders: none if it is not installed."""
    global _installed
    try:
        spec = importlib.util.find_spec(_NAME)
    except ValueError:  # something else stands in for it
        return []
    if spec is None or spec.origin is None:
        return []
    _installed = True
    _real.update(_loaded())
    for tool in _TOOLS:
        if f"{_NAME}.{tool}" in _real:
            setattr(package, tool, _real[f"{_NAME}.{tool}"])
    folders = list(spec.submodule_search_locations or [])
    package.__path__.extend(folders)
    return folders


def _real_module(name: str) -> Any:
    with _importing:
        if _NAME not in _real:
            # It imports its parts by their full names, so for that long it must have them.
            ours = _loaded()
            try:
                for taken in ours:
                    del sys.modules[taken]
                importlib.import_module(_NAME)
                _real.update(_loaded())
            finally:
                for left in _loaded().keys() - ours.keys():
                    del sys.modules[left]
                sys.modules.update(ours)
    return _real[name]


def native_name(name: str) -> Any:
    """The native functions that pack weights, such as `quantize_matmul_4bits`."""
    if not _installed or not name.startswith("quantize_"):
        raise AttributeError(f"Unbent has no '{name}' of ONNX Runtime's")
    return getattr(_real_module(f"{_NAME}.capi._pybind_state"), name)


def write_optimised_model(model: str | bytes, options: SessionOptions, keywords: Mapping[str, Any]) -> None:
    """The tools make a session only for this file. Other programs go on without it, so a failure is a warning."""
    if not _installed:
        return
    real = _real_module(_NAME)
    theirs = real.SessionOptions()
    theirs.optimized_model_filepath = options.optimized_model_filepath
    theirs.intra_op_num_threads = 1
    # Higher levels write layouts and operators that only ONNX Runtime can run.
    level = min(int(options.graph_optimization_level), GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
    theirs.graph_optimization_level = real.GraphOptimizationLevel(int(level))
    for key, value in options._entries.items():
        theirs.add_session_config_entry(key, value)
    try:
        values = [
            real.OrtValue.ortvalue_from_numpy_with_onnx_type(value.numpy(), value.element_type())
            for value in options._initializers.values()
        ]
        if values:
            theirs.add_external_initializers(list(options._initializers), values)
        if files := options._external_files:
            sizes = [contents.size for contents in files.values()]
            theirs.add_external_initializers_from_files_in_memory(list(files), list(files.values()), sizes)
        real.InferenceSession(model, theirs, ["CPUExecutionProvider"], **keywords)
    except Exception as error:
        warnings.warn(
            f"ONNX Runtime did not write '{options.optimized_model_filepath}': {error}", stacklevel=3
        )
