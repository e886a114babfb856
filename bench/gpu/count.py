"""Counts what a warm run asks of a GPU, with no GPU: launches, bytes, replays, registers and instructions.

    PYTHONPATH=build/python:bench python bench/gpu/count.py ~/.cache/unbent/zoo/swinv2 --batch 32

The emulator takes the launches and computes none of them, so a full-size model takes seconds. A size or a
branch that depends on computed data gets nonsense, and such a model cannot be counted.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import answers
import numpy as np

from gpu import machine_code

ROOT = Path(__file__).parents[2]
LIBRARIES = ["cublasLt", "cudnn"]
TOTALS = ["launches", "library_calls", "replays", "allocations", "waits"]
WARM_UPS = 3


def count_launches(case: Path, batch: int, precision: Literal["fp32", "fp16"]) -> dict[str, Any]:
    """In a process that has the emulator in the driver's place."""
    import unbent

    emulator = ctypes.CDLL("libcuda.so.1")
    emulator.emulator_number.restype = ctypes.POINTER(ctypes.c_long)

    def number(name: str) -> Any:
        return emulator.emulator_number(name.encode()).contents

    number("counting").value, number("memory").value = 1, 1 << 40
    options = unbent.SessionOptions(precision=precision)
    session = unbent.InferenceSession(case / "model.onnx", options, ["CUDAExecutionProvider"])
    arrays = answers.load(case / "io.npz")
    feed = {value.name: arrays[value.name] for value in session.get_inputs()}
    feed = {name: np.concatenate([array] * batch) if array.ndim else array for name, array in feed.items()}
    for _ in range(WARM_UPS):
        session.run(None, feed)
    names = [*machine_code.read_sources(Path(os.environ["EMULATOR_SOURCES"]))[1], *LIBRARIES]
    for name in [*TOTALS, *(f"{what} {name}" for name in names for what in ("runs", "bytes"))]:
        number(name).value = 0
    session.run(None, feed)
    kernels = [
        {"name": name, "launches": number(f"runs {name}").value, "bytes": number(f"bytes {name}").value}
        for name in names
        if number(f"runs {name}").value
    ]
    launches = sum(kernel["launches"] for kernel in kernels)
    return {
        "launches": launches,
        "replayed": launches - number("launches").value - number("library_calls").value,
        "bytes": sum(kernel["bytes"] for kernel in kernels),
        **{name: number(name).value for name in ("replays", "allocations", "waits")},
        "kernels": sorted(kernels, key=lambda kernel: -kernel["bytes"]),
    }


def count(case: Path, build: Path, batch: int, precision: str, hot: int) -> dict[str, Any]:
    """The `hot` kernels of our own that move the most bytes are compiled for an H100."""
    with tempfile.TemporaryDirectory() as sources:
        environment = os.environ | {
            "LD_LIBRARY_PATH": str(build / "emulator"),
            "UNBENT_KERNEL_CACHE": str(build / "kernel-cache"),
            "EMULATOR_SOURCES": sources,
            "PYTHONPATH": os.pathsep.join([str(build / "python"), str(ROOT / "bench")]),
        }
        command = [sys.executable, __file__, str(case), f"--batch={batch}", f"--precision={precision}"]
        counts: dict[str, Any] = json.loads(
            subprocess.check_output([*command, "--emulated"], env=environment)
        )
        options, texts = machine_code.read_sources(Path(sources))
    chosen = [kernel for kernel in counts["kernels"] if kernel["name"] in texts][:hot]
    if chosen:
        wanted = {kernel["name"]: texts[kernel["name"]] for kernel in chosen}
        code = machine_code.compile_kernels(wanted, options, "sm_90", ROOT / "src")
        for kernel in chosen:
            kernel |= asdict(code[kernel["name"]]) | {"text": wanted[kernel["name"]]}
    return counts


def report(counts: dict[str, Any]) -> str:
    lines = [
        f"{counts['launches']} launches, {counts['replayed']} of them in {counts['replays']} replays of graphs; "
        f"{counts['bytes'] / 1e6:,.1f} MB moved; {counts['allocations']} allocations; {counts['waits']} waits",
        f"{'kernel':<36}{'launches':>9}{'MB':>9}{'registers':>11}{'instructions':>14}{'on tensor cores':>17}",
    ]
    for kernel in counts["kernels"]:
        line = f"{kernel['name']:<36}{kernel['launches']:>9}{kernel['bytes'] / 1e6:>9.1f}"
        if "registers" in kernel:
            line += (
                f"{kernel['registers']:>11}{kernel['instructions']:>14}{kernel['tensor_instructions']:>17}"
            )
            line += f"  spills {kernel['spilled_bytes']} bytes" if kernel["spilled_bytes"] else ""
        lines.append(line)
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", type=Path, help="a folder with model.onnx and io.npz")
    parser.add_argument("--batch", type=int, default=1, help="copies of the inputs, along their first axis")
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp16")
    parser.add_argument("--hot", type=int, default=12, help="how many kernels to compile")
    parser.add_argument("--build", type=Path, default=os.environ.get("UNBENT_BUILD", ROOT / "build"))
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--emulated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.emulated:
        print(json.dumps(count_launches(arguments.case, arguments.batch, arguments.precision)))
        return
    counts = count(
        arguments.case, arguments.build.resolve(), arguments.batch, arguments.precision, arguments.hot
    )
    print(json.dumps(counts) if arguments.json else report(counts))


if __name__ == "__main__":
    main()
