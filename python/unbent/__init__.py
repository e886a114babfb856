"""Runs ONNX models as they were exported, behind ONNX Runtime's interface.

>>> session = unbent.InferenceSession("model.onnx")
>>> outputs = session.run(None, {"images": images})
"""

from unbent._binding import IOBinding, OrtValue
from unbent._errors import Cancelled, Error, InternalError
from unbent._generate import Generator
from unbent._native import version
from unbent._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)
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
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Inspection",
    "InternalError",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "Stream",
    "TorchSession",
    "build_engine",
    "disable_telemetry_events",
    "from_torch",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def disable_telemetry_events() -> None:
    """Unbent has no telemetry."""


def set_default_logger_verbosity(level: int) -> None:
    """Verbose logging has one level."""
