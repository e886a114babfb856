class Error(RuntimeError):
    """A fault in what the caller gave: a file, a model, an input or an option."""

    __module__ = "unbent"


class Cancelled(Error):
    """A run was stopped by its timeout or by `RunOptions.terminate`."""

    __module__ = "unbent"


class InternalError(RuntimeError):
    """A fault in Unbent itself."""

    __module__ = "unbent"
