"""Runs ONNX models as they were exported, behind ONNX Runtime's interface.

>>> session = unbent.InferenceSession("model.onnx")
>>> outputs = session.run(None, {"images": images})
"""

from unbent._binding import IOBinding, OrtValue
from unbent._errors import (
    Cancelled,
    Error,
    Failure,
    InternalError,
    InvalidArgument,
    InvalidProtobuf,
    MissingInput,
    NoSuchFile,
)
from unbent._generate import Generator
from unbent._native import version
from unbent._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
    set_seed,
)
from unbent._ort_device import OrtDevice, preload_dlls
from unbent._providers import get_all_providers, get_available_providers, get_device
from unbent._replace import replace_onnxruntime
from unbent._session import InferenceSession, Inspection, ModelMetadata, NodeArg, build_engine
from unbent._stream import Stream
from unbent._torch import TorchSession, from_torch

__version__ = version
__all__ = [
    "Cancelled",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Failure",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Inspection",
    "InternalError",
    "InvalidArgument",
    "InvalidProtobuf",
    "MissingInput",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtDevice",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "Stream",
    "TorchSession",
    "build_engine",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "from_torch",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def disable_telemetry_events() -> None:
    """Unbent has no telemetry."""


enable_telemetry_events = disable_telemetry_events


def get_version_string() -> str:
    return __version__


def set_default_logger_verbosity(level: int) -> None:
    """Verbose logging has one level."""
