"""Points the tests, and the processes that they start, at the build: $UNBENT_BUILD or ./build."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.setdefault("UNBENT_BUILD", str(ROOT / "build"))).resolve()
PATHS = [str(path) for path in (BUILD / "python", ROOT / "bench", ROOT / "bench/zoo", Path(__file__).parent)]

sys.path[:0] = PATHS
os.environ.update(PYTHONPATH=os.pathsep.join(PATHS), UNBENT_VERIFY="1", ORT_DISABLE_TELEMETRY="1")
os.environ.pop("UNBENT_TIMING_CACHE", None)
pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session")
def trap_folder(tmp_path_factory):
    import traps

    folder = tmp_path_factory.mktemp("traps")
    traps.write(traps.TRAPS, folder)
    return folder
