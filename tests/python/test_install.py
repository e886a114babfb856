"""Unbent as it is installed: by CMake, by pip, and from the wheels that `./dev wheel` makes."""

import os
import re
import sys
import zipfile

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
    """Into a new environment; checks the command and the package."""
    execute(*python, folder, env=CLEAN)
    execute(folder / "bin/python", "-m", "pip", "install", *what, env=CLEAN, timeout=BUILD_SECONDS)
    execute(folder / "bin/unbent", "run", MODEL, "--inputs", IO, "--expect", IO, env=CLEAN, cwd=folder)
    execute(folder / "bin/python", "-c", RUN_THE_MODEL, MODEL, IO, env=CLEAN, cwd=folder)


def wheels():
    found = sorted((ROOT / "dist").glob("*.whl"))
    assert found, "run ./dev wheel first"
    return found


def wheel_for_this_python():
    tag = "cp312-abi3" if sys.version_info >= (3, 12) else f"cp3{sys.version_info.minor}-"
    (wheel,) = (wheel for wheel in wheels() if tag in wheel.name)
    return wheel


@pytest.mark.full
def test_the_wheels_are_small_and_need_only_glibc_2_28(tmp_path):
    assert any("-cp312-abi3-" in wheel.name for wheel in wheels())
    system = {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libz", "libunbent"}
    for wheel in wheels():
        assert wheel.stat().st_size < 15e6 and "manylinux_2_28" in wheel.name
        zipfile.ZipFile(wheel).extractall(tmp_path / wheel.name)
        files = [path for path in (tmp_path / wheel.name).rglob("*") if path.is_file()]
        binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
        assert len(binaries) >= 4
        for binary in binaries:
            assert b"OpenSSL" not in binary.read_bytes()
            headers = execute("objdump", "--private-headers", binary).stdout
            assert set(re.findall(r"NEEDED +(lib[^.]+)", headers)) <= system
            for folders in re.findall(r"R(?:UN)?PATH +(.+)", headers):
                assert all(folder.startswith("$ORIGIN") for folder in folders.split(":"))
            assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", headers)) <= 28
        licences = {path.name for path in files if "licenses" in path.parts}
        assert licences == {"LICENSE", *os.listdir(ROOT / "packaging/licences")}


def test_every_library_that_is_built_in_has_its_licence():
    packages = set(
        re.findall(r"\b(?:lib)?([a-z0-9-]+?)3?-dev\)", (ROOT / "cmake/dependencies.cmake").read_text())
    )
    not_shipped = {"benchmark", "gtest", "python", "zlib1g"}
    names = {{"hwy": "highway", "zip": "libzip"}.get(name, name) for name in packages - not_shipped}
    licences = {path.stem for path in (ROOT / "packaging/licences").iterdir()}
    assert licences == names | {"libstdc++", "nanobind", "robin-map"}


@pytest.mark.full
def test_the_wheel_runs_a_model_and_names_a_fault(tmp_path):
    folder = tmp_path / "an [odd] name"
    install(folder, wheel_for_this_python())
    # Each binary has its own C++ library, and exceptions pass between them.
    assert "absent.onnx" in execute(folder / "bin/unbent", "run", "absent.onnx", status=2).stderr
    failed = execute(
        folder / "bin/python", "-c", "import unbent; unbent.InferenceSession(b'?')", status=1, env=CLEAN
    )
    assert "unbent.InvalidProtobuf: not an ONNX model" in failed.stderr


@pytest.mark.full
@pytest.mark.parametrize("way", ["--user", "--target", "--prefix"])
def test_the_command_works_however_it_is_installed(tmp_path, way):
    # Only an environment that sees the system's packages allows --user.
    execute(sys.executable, "-m", "venv", "--system-site-packages", tmp_path / "venv", env=CLEAN)
    place = tmp_path / "place"
    pip = (tmp_path / "venv/bin/python", "-m", "pip", "install", "--no-deps", "--ignore-installed")
    where = [way] if way == "--user" else [way, place]
    execute(*pip, *where, wheel_for_this_python(), env=CLEAN | {"PYTHONUSERBASE": str(place)})
    (installed,) = place.glob("**/bin/unbent")
    (tmp_path / "link").symlink_to(installed)
    for program in (installed, tmp_path / "link"):
        execute(program, "run", MODEL, "--inputs", IO, "--expect", IO, env=CLEAN, cwd=tmp_path)
    alone = installed.rename(tmp_path / "venv/alone")
    assert "found no package" in execute(alone, "--help", status=2).stderr


@pytest.mark.full
def test_pip_installs_the_last_commit_from_git(tmp_path, monkeypatch):
    commit = execute("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
    # The clone then finds the objects of ./build in the compiler cache.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))
    install(tmp_path / "venv", f"git+{ROOT.as_uri()}@{commit}", "--config-settings=build-dir=build")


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
