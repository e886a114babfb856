"""Holds every #include to the layers that docs/architecture.md describes."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
GRAPH = {"base", "sym", "ir", "ops"}
MODEL = GRAPH | {"engine/file", "onnx", "engine"}
COMPILER = MODEL | {"passes", "compile"}
BACKEND = GRAPH | {"passes", "runtime", "backends/common"}

# What each folder of src/ may include, besides itself and the public headers.
LAYERS = {
    "base": set(),
    "sym": {"base"},
    "ir": {"base", "sym"},
    "ops": GRAPH,
    "engine/file": {"base"},
    "onnx": GRAPH | {"engine/file"},
    "engine": MODEL,
    "passes": GRAPH,
    "kernels/cpu": {"base"},
    "kernels/cuda": {"base"},
    "runtime": {"base", "sym"},
    "backends/common": BACKEND,
    "backends/cpu": BACKEND | {"kernels/cpu"},
    "backends/cuda": BACKEND | {"kernels/cuda"},
    "compile": BACKEND | MODEL | {"backends/cpu"},
    "io": {"base", "engine/file", "onnx"},
    "stream": COMPILER | {"kernels/cpu"},
    "generate": COMPILER,
    "bisect": COMPILER,
    "api": COMPILER | {"io", "stream", "generate"},
    "cli": {"base", "io"},
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


def layer_of(path: str) -> str | None:
    return next((layer for layer in LAYERS if path.startswith(f"{layer}/")), None)


def faults(file: Path, allowed: set[str]) -> Iterator[str]:
    for number, line in enumerate(file.read_text().splitlines(), 1):
        match = INCLUDE.match(line)
        if match and (".." in match[1] or layer_of(match[1]) not in {None, *allowed}):
            yield f"{file.relative_to(ROOT)}:{number}: this layer may not include {match[1]}"


def sources(folder: str) -> list[Path]:
    return sorted(file for file in (ROOT / folder).rglob("*") if file.suffix in (".cc", ".h", ".cu", ".cuh"))


def main() -> int:
    found = [fault for file in sources("include") + sources("python") for fault in faults(file, set())]
    for file in sources("src"):
        layer = layer_of(str(file.relative_to(ROOT / "src")))
        found += (
            faults(file, {layer, *LAYERS[layer]}) if layer else [f"{file.relative_to(ROOT)}: is in no layer"]
        )
    print("\n".join(found) or "Includes follow the layers")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
