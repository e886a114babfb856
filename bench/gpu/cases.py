"""Where the proof's cases lie."""

import fcntl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpu.jobs import BUNDLE, work_folder


@contextmanager
def holding(name: str, is_alone: bool = True) -> Iterator[None]:
    """A lock between workers."""
    with open(work_folder() / f"{name}.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        yield


def small_case(name: str) -> Path:
    return BUNDLE / "cases" / name


def zoo_case(name: str) -> Path:
    """Exports it if this machine has not yet."""
    folder = work_folder() / "zoo" / name
    folder.parent.mkdir(exist_ok=True)
    with holding(name):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=work_folder()) as scratch:
                subprocess.run([sys.executable, BUNDLE / "zoo/export.py", scratch, name], check=True)
                Path(scratch, name).rename(folder)
    return folder
