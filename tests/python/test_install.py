"""Unbent as it is installed: by CMake, by pip, and from the wheel that `./dev wheel` makes."""

import os
import sys

import pytest
from support import COMMAND, FIXTURES, ROOT, execute

MODEL, IO = FIXTURES / "parseq_loop/model.onnx", FIXTURES / "parseq_loop/io.npz"
CLEAN = {"PYTHONPATH": "", "LD_LIBRARY_PATH": ""}
BUILD_SECONDS = 3600

RUN_THE_MODEL = """
import pathlib, sys, numpy, unbent
io = numpy.load(sys.argv[2])
(logits,) = unbent.InferenceSession(sys.argv[1]).run(None, {"images": io["images"]})
assert abs(logits - io["logits"]).max() <= 1e-4 * abs(io["logits"]).max()
package = pathlib.Path(unbent.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists() and (package / "_native.pyi").exists()
print(pathlib.Path("/proc/self/maps").read_text())
"""


def test_an_outside_cmake_project_links_the_installed_library(tmp_path):
    execute("cmake", "--install", COMMAND.parent, "--prefix", tmp_path / "first place")
    prefix = (tmp_path / "first place").rename(tmp_path / "moved")
    execute(prefix / "bin/unbent", "run", MODEL, "--inputs", IO, "--expect", IO, env=CLEAN)
    execute("cmake", "-S", ROOT / "tests/consumer", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    execute("cmake", "--build", tmp_path / "build")
    assert execute(tmp_path / "build/consumer", MODEL, IO, env=CLEAN).stdout.endswith("right\n")
    assert "absent.onnx" in execute(tmp_path / "build/consumer", "absent.onnx", IO, status=2).stderr


def test_missing_libraries_are_named_as_packages(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "hwy")]
    assert (
        "apt-get install libfmt-dev libhwy-dev"
        in execute("cmake", "-S", ROOT, "-B", tmp_path, *hidden, status=1).stderr
    )


def install(folder, *what, python=(sys.executable, "-m", "venv")):
    """Into a new environment; checks the command and the package, and gives the memory map of a run."""
    execute(*python, folder, env=CLEAN)
    execute(folder / "bin/python", "-m", "pip", "install", *what, env=CLEAN, timeout=BUILD_SECONDS)
    execute(folder / "bin/unbent", "run", MODEL, "--inputs", IO, "--expect", IO, env=CLEAN, cwd=folder)
    return execute(folder / "bin/python", "-c", RUN_THE_MODEL, MODEL, IO, env=CLEAN, cwd=folder).stdout


@pytest.mark.full
def test_the_wheel_is_small_and_self_contained(tmp_path):
    (wheel,) = (ROOT / "dist").glob("*.whl")
    assert wheel.stat().st_size < 15e6
    libraries = [
        line for line in install(tmp_path, wheel).splitlines() if "/libzip" in line or "/libfmt" in line
    ]
    assert libraries
    assert all(str(tmp_path) in line for line in libraries)


@pytest.mark.full
def test_pip_installs_the_source_beside_pytorch_and_libraries_take_it(tmp_path):
    venv = (os.environ["UNBENT_TORCH_PYTHON"], "-m", "venv", "--system-site-packages")
    install(tmp_path, ROOT, "--config-settings=build-dir=build-pip", python=venv)
    assert (tmp_path / "bin/unbent").read_bytes().startswith(b"\x7fELF")
    python = tmp_path / "bin/python"
    execute(
        python, "-m", "pip", "install", "-r", ROOT / "tests/torch/requirements.txt", env=CLEAN, timeout=600
    )
    execute(python, "-m", "pytest", "-q", ROOT / "tests/torch", env=CLEAN, cwd=tmp_path, timeout=1800)

    execute(
        python,
        "-m",
        "pip",
        "install",
        "-r",
        ROOT / "bench/requirements-libraries.txt",
        env=CLEAN,
        timeout=BUILD_SECONDS,
    )
    table = execute(
        python, ROOT / "bench/libraries.py", "--calls", 1, env=CLEAN, timeout=BUILD_SECONDS
    ).stdout
    assert table.count("| same |") == 4
