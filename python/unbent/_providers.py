"""ONNX Runtime's execution providers, of which Unbent offers the CPU and CUDA."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unbent import _native
from unbent._errors import Error

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
HOST = -1
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Placement:
    """Where a session runs."""

    device: int = HOST
    tf32: bool = False
    stream: int = 0

    def native_options(self) -> dict[str, Any]:
        return {"device": self.device, "tf32": self.tf32}

    def provider_options(self) -> dict[str, dict[str, str]]:
        cuda = {"device_id": self.device, "use_tf32": int(self.tf32), "user_compute_stream": self.stream}
        return ({} if self.device == HOST else {CUDA: {key: str(cuda[key]) for key in cuda}}) | {CPU: {}}


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if _native.cuda_device_count() else [CPU]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if _native.cuda_device_count() else "CPU"


def _number(options: Mapping[str, Any], key: str) -> int:
    text = str(options.get(key, 0))
    text = {"True": "1", "False": "0"}.get(text, text)
    if not text.isdecimal() or int(text) >= 2**64:
        raise Error(f"{key}: expected a number that is not negative, found {options[key]!r}")
    return int(text)


def _obstacle(device: int) -> str | None:
    """Why a session cannot use this GPU."""
    try:
        _native.expect_cuda_device(min(device, 2**31 - 1))
    except Error as error:
        return str(error)
    return None


def choose_placement(providers: Providers | None, options: ProviderOptions | None) -> Placement:
    """As in ONNX Runtime, a provider that is not available is a warning, and the next one is tried."""
    if providers is None:
        return Placement()
    if isinstance(providers, str):
        raise Error(f"providers: expected a list, found '{providers}'")
    if options and len(options) != len(providers):
        raise Error(f"expected options for {len(providers)} providers, found {len(options)}")
    for index, provider in enumerate(providers):
        name, given = (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        if name == CPU:
            break
        reason = _obstacle(_number(given, "device_id")) if name == CUDA else "Unbent does not have it"
        if reason is None:
            tf32, stream = _number(given, "use_tf32"), _number(given, "user_compute_stream")
            return Placement(_number(given, "device_id"), bool(tf32), stream)
        warnings.warn(f"provider '{name}' is not available: {reason}", stacklevel=3)
    return Placement()


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise Error(f"expected device 'cpu' or 'cuda', found '{device_type}'")
