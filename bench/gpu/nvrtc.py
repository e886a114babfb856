"""NVRTC through ctypes, for the checks that go around the engine."""

import ctypes
from pathlib import Path
from typing import Any


def read_headers(source: Path) -> dict[str, str]:
    return {f"kernels/cuda/{file.name}": file.read_text() for file in (source / "kernels/cuda").iterdir()}


def options_for(architecture: str) -> list[str]:
    return [f"--gpu-architecture={architecture}", "--std=c++20", "--device-as-default-execution-space"]


def _texts(texts: list[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*[text.encode() for text in texts])


def compile_source(source: str, options: list[str], headers: dict[str, str]) -> tuple[bytes, str]:
    """Gives the cubin and the log."""
    [image], log = compile_into(["CUBIN"], source, options, headers)
    return image, log


def compile_into(
    kinds: list[str], source: str, options: list[str], headers: dict[str, str]
) -> tuple[list[bytes], str]:
    """Gives what NVRTC calls each of the kinds, and the log."""
    library, program = ctypes.CDLL("libnvrtc.so.13"), ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    texts, names = _texts(list(headers.values())), _texts(list(headers))
    library.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), b"check.cu", len(headers), texts, names
    )
    status = library.nvrtcCompileProgram(program, len(options), _texts(options))
    results, log = [fetch(kind) for kind in kinds], fetch("ProgramLog").decode()
    library.nvrtcDestroyProgram(ctypes.byref(program))
    if status:
        raise RuntimeError(log)
    return results, log
