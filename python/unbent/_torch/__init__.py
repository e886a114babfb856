"""From a PyTorch module to a session in one call. PyTorch is imported only by that call."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from unbent._options import SessionOptions
from unbent._torch.session import TorchSession

__all__ = ["TorchSession", "from_torch"]


def from_torch(
    module: Any,
    example_inputs: Any | Sequence[Any] | Mapping[str, Any] = (),
    sess_options: SessionOptions | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    way: Literal["export", "script", "trace"] | None = None,
    **export_options: Any,
) -> TorchSession:
    """Converts a module, one of its methods or a function, in evaluation mode, and loads it.

    It takes the first of `torch.export`, scripting and tracing that gives the module's answers, or only `way`,
    and raises `Error` with each cause if none does. `kwargs` has the example's keyword arguments.
    `dynamic_shapes` or `dynamic_axes` names the sizes that may vary. Other keywords go to `torch.onnx.export`.
    """
    from unbent._torch.convert import convert

    args = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    return convert(module, args, dict(kwargs or {}), sess_options, way, export_options)
