"""ONNX Runtime's execution providers, of which Unbent offers the CPU."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from unbent._errors import Error

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def check_providers(providers: Providers | None, options: ProviderOptions | None) -> None:
    """As in ONNX Runtime, a provider that is not available is a warning, and the CPU runs the model."""
    if providers is None:
        return
    if isinstance(providers, str):
        raise Error(f"providers: expected a list, found '{providers}'")
    if options and len(options) != len(providers):
        raise Error(f"expected options for {len(providers)} providers, found {len(options)}")
    for provider in providers:
        name = provider if isinstance(provider, str) else provider[0]
        if name != CPU:
            warnings.warn(f"provider '{name}' is not available; using {CPU}", stacklevel=3)


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise Error(f"expected device 'cpu', found '{device_type}'")
