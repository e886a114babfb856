"""Standing in for the `onnxruntime` package."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from unbent._errors import Error

# The release whose interface is covered; libraries refuse older ones.
ONNXRUNTIME_VERSION = "1.23.0"
_ERROR_NAMES = (
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "RuntimeException",
)


def _submodules(package: ModuleType) -> dict[str, ModuleType]:
    """The inner modules from which libraries take the same names, and the exception types."""
    names = {name: getattr(package, name) for name in package.__all__} | dict.fromkeys(_ERROR_NAMES, Error)
    modules = {"onnxruntime": package}
    inner = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")
    for name in ("onnxruntime.capi", *(f"onnxruntime.capi.{last}" for last in inner)):
        module = modules[name] = ModuleType(name)
        vars(module).update(names, __spec__=ModuleSpec(name, None), __path__=[])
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
    ONNX Runtime keeps it.
    """
    package = sys.modules["unbent"]
    if sys.modules.get("onnxruntime") is not package:
        sys.modules.update(_submodules(package))
        _announce_distribution()
