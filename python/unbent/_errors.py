"""Exceptions, among them those of ONNX Runtime by its names."""


class Error(RuntimeError):
    """A fault in what the caller gave: a file, a model, an input or an option."""

    __module__ = "unbent"


class InternalError(RuntimeError):
    """A fault in Unbent itself."""

    __module__ = "unbent"


class NoSuchFile(Error):
    """The model's path names no file."""

    __module__ = "unbent"


class InvalidProtobuf(Error):
    """The bytes are no model, or one that is cut off or corrupt."""

    __module__ = "unbent"


class InvalidArgument(Error):
    """A run names an input or output that the model lacks, or an input is not as the model declares it."""

    __module__ = "unbent"


class MissingInput(InvalidArgument, ValueError):
    """A run lacks an input that the model needs."""

    __module__ = "unbent"


class Fail(Error): ...


class InvalidGraph(Error): ...


class NotImplemented(Error): ...


class RuntimeException(Error): ...


class Failure(Fail, InvalidArgument, InvalidGraph, NotImplemented, RuntimeException):
    """Any other fault that the engine finds. Which of these ONNX Runtime raises varies with the operator."""

    __module__ = "unbent"


class Cancelled(Fail):
    """A run was stopped by its timeout or by `RunOptions.terminate`."""

    __module__ = "unbent"


# Programs import and catch these, which nothing here raises.
_NEVER_RAISED = (
    "DeviceReset",
    "EPFail",
    "EngineError",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NotFound",
)
ONNXRUNTIME_ERRORS: dict[str, type] = {
    kind.__name__: kind for kind in (*Failure.__bases__, InvalidProtobuf, NoSuchFile)
} | {name: type(name, (Error,), {}) for name in _NEVER_RAISED}
