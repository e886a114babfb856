"""Standing in for the `onnxruntime` package."""

import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from unbent import _ort_tools
from unbent._dtypes import TYPES, numpy_type, type_text
from unbent._errors import ONNXRUNTIME_ERRORS, Error
from unbent._native import version

# The release whose interface is covered; libraries refuse older ones.
ONNXRUNTIME_VERSION = f"1.23.0+unbent.{version}"


class TypeHelper:
    """What optimum takes from ONNX Runtime's tools, for when they are not installed."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        codes = {type_text(code): code for code in TYPES}
        if ort_type not in codes:
            raise Error(f"{ort_type} is not a type of tensor")
        scalar: type[np.generic] = numpy_type(codes[ort_type]).type
        return scalar

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, np.dtype(TypeHelper.ort_type_to_numpy_type(ort_type)).name)


def _submodules(package: ModuleType, real_folders: list[str]) -> dict[str, ModuleType]:
    """The inner modules from which libraries take the same names, and the exception types."""
    names = {name: getattr(package, name) for name in package.__all__} | ONNXRUNTIME_ERRORS
    native = names | {"__getattr__": _ort_tools.native_name}
    contents: dict[str, dict[str, Any]] = {
        "onnxruntime.capi": {"__path__": [os.path.join(folder, "capi") for folder in real_folders]},
        "onnxruntime.capi._pybind_state": native,
        "onnxruntime.capi.onnxruntime_inference_collection": names,
        "onnxruntime.capi.onnxruntime_pybind11_state": native,
    }
    if not real_folders:
        contents["onnxruntime.transformers"] = {}
        contents["onnxruntime.transformers.io_binding_helper"] = {"TypeHelper": TypeHelper}
    modules = {"onnxruntime": package}
    for name, members in contents.items():
        module = modules[name] = ModuleType(name)
        vars(module).update({"__spec__": ModuleSpec(name, None), "__path__": []} | members)
        parent, _, last = name.rpartition(".")
        setattr(modules[parent], last, module)
    return modules


def _announce_distribution() -> None:
    """Libraries ask `importlib.metadata` whether ONNX Runtime is installed before they import it."""
    from importlib import metadata  # slow to import

    class Distribution(metadata.Distribution):
        def read_text(self, filename: str) -> str | None:
            return f"Name: onnxruntime\nVersion: {ONNXRUNTIME_VERSION}\n" if filename == "METADATA" else None

        def locate_file(self, path: Any) -> Any:
            raise FileNotFoundError(path)

    class Finder(metadata.DistributionFinder):
        def find_spec(self, *arguments: Any) -> None:
            return None

        def find_distributions(self, context: Any = None) -> list[metadata.Distribution]:
            return [Distribution()] if getattr(context, "name", None) == "onnxruntime" else []

    sys.meta_path.append(Finder())


def replace_onnxruntime() -> None:
    """Makes later imports of `onnxruntime` in this process give Unbent.

    Call it before importing the libraries that should use Unbent: one that has already imported
    ONNX Runtime keeps it. Since they check it, `__version__` becomes that of an ONNX Runtime release.
    If the real package is installed, its `quantization`, `transformers` and `tools` can still be imported.
    """
    package = sys.modules["unbent"]
    if sys.modules.get("onnxruntime") is not package:
        vars(package)["__version__"] = ONNXRUNTIME_VERSION
        sys.modules.update(_submodules(package, _ort_tools.adopt(package)))
        _announce_distribution()
