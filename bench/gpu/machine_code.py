"""What the real NVRTC makes of the kernels that the emulator loaded."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path

from gpu import nvrtc

INSTRUCTION_BYTES = 16


@dataclass(frozen=True)
class Code:
    registers: int
    instructions: int
    """In its text: a loop counts once, and so does each side of a branch."""
    tensor_instructions: int
    spilled_bytes: int


def read_sources(folder: Path) -> tuple[list[str], dict[str, str]]:
    """NVRTC's options, and each kernel's text by its name, from a folder that was $EMULATOR_SOURCES."""
    options, kernels = "//", {}
    for file in sorted(folder.iterdir()):
        options, text = file.read_text().split("\n", 1)
        for kernel in text.removesuffix("\n\n").split("\n\n"):
            [name] = re.findall(r"UNBENT_KERNEL\((\w+)", kernel)
            kernels[name] = kernel
    return options.split()[1:], kernels


def section_sizes(image: bytes) -> dict[str, int]:
    """Of a 64-bit ELF file."""
    [start], (size, count, names) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<3H", image, 58)
    headers = [struct.unpack_from("<I20xQQ", image, start + i * size) for i in range(count)]
    _, first, length = headers[names]
    strings = image[first : first + length]
    return {strings[name : strings.index(0, name)].decode(): length for name, _, length in headers}


def compile_kernels(
    kernels: dict[str, str], options: list[str], architecture: str, source: Path
) -> dict[str, Code]:
    chosen = [re.sub(r"sm_\d+", architecture, option) for option in options] + ["--ptxas-options=-v"]
    (image, ptx), log = nvrtc.compile_into(
        ["CUBIN", "PTX"], "\n".join(kernels.values()), chosen, nvrtc.read_headers(source)
    )
    sizes = section_sizes(image)
    entries = {text.split("(")[0]: text for text in ptx.decode().split(".entry ")}
    reports = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores.*\n.*Used (\d+) registers", log)
    return {
        name: Code(
            int(registers),
            sizes[f".text.{name}"] // INSTRUCTION_BYTES,
            entries[name].count("mma.sync"),
            int(spilled),
        )
        for name, spilled, registers in reports
    }
