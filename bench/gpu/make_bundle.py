"""Packs a build for a machine with a GPU: `python -m gpu.make_bundle BUILD OUT`."""

import hashlib
import importlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from gpu import streams
from unbent import _native

ROOT = Path(__file__).parents[2]
LARGEST = 50 << 20
# Every machine has its own.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|pthread|rt|gcc_s|stdc\+\+)\.so")


def copy_engine(build: Path, out: Path) -> None:
    """The command and the libraries, and the Python package."""
    (out / "engine/libraries").mkdir(parents=True)
    shutil.copytree(ROOT / "python/unbent", out / "unbent", ignore=shutil.ignore_patterns("__pycache__"))
    binaries = {
        build / "unbent": out / "engine/unbent",
        build / "libunbent_cuda.so": out / "engine/libunbent_cuda.so",
        Path(_native.__file__): out / "unbent" / Path(_native.__file__).name,
    }
    for file in list(binaries):
        for name, path in re.findall(r"(\S+) => (/\S+)", subprocess.check_output(["ldd", file], text=True)):
            if not SYSTEM_LIBRARY.match(name):
                binaries[Path(path)] = (
                    out / ("engine" if name.startswith("libunbent") else "engine/libraries") / name
                )
    for source, place in binaries.items():
        subprocess.run(["strip", "--strip-debug", "-o", place, source], check=True)


def write_build(out: Path) -> None:
    """A digest of what is being proved, and the Python that the package is for."""
    digest = hashlib.sha256()
    for file in sorted([*out.glob("engine/*unbent*"), *out.glob("unbent/**/*.*")]):
        digest.update(file.read_bytes())
    (out / "build.txt").write_text("{} {}.{}\n".format(digest.hexdigest()[:12], *sys.version_info))


def write_kernel_cases(out: Path) -> None:
    cases = importlib.import_module("gpu_cases")
    for name, (model, feed) in cases.CASES.items():
        (out / name).mkdir()
        (out / name / "model.onnx").write_bytes(model.SerializeToString())
        np.savez(out / name / "io.npz", **feed, **cases.answers_of(name))


def main() -> None:
    build, out = map(Path, sys.argv[1:])
    if not (build / "libunbent_cuda.so").exists():
        sys.exit("The build has no CUDA module: it needs the headers of CUDA 13 and cuDNN 9")
    copy_engine(build, out)
    write_build(out)
    shutil.copy(ROOT / "bench/answers.py", out)
    (out / "checks.txt").write_text("\n".join(streams.CHECKS))
    for source, place in {
        "bench/gpu": "gpu",
        "bench/zoo": "zoo",
        "src/kernels/cuda": "src/kernels/cuda",
    }.items():
        shutil.copytree(ROOT / source, out / place, ignore=shutil.ignore_patterns("__pycache__"))
    for model in (ROOT / "tests/fixtures").glob("*/model.onnx"):
        shutil.copytree(model.parent, out / "cases" / model.parent.name)
    (out / "zoo/names.txt").write_text("\n".join(importlib.import_module("cases").CASES))
    traps = importlib.import_module("traps")
    traps.write(traps.TRAPS, out / "cases")
    write_kernel_cases(out / "cases")
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    print(
        f"{out} takes {size / 2**20:.0f} MB. On a machine with a GPU: python {out.name}/gpu/prove.py --out DIR"
    )
    sys.exit(size > LARGEST)


if __name__ == "__main__":
    main()
