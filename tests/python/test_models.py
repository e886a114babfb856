"""The miniature exports and the traps: every io file of a case, in one session."""

import re
import sys

import pytest
import traps
from cases import CASES
from support import FIXTURES, assert_runs_right, command, execute, make_session, runs_of

SETTINGS = {
    "one_thread": {"intra_op_num_threads": 1},
    "three_threads": {"intra_op_num_threads": 3},
    "reference": {"reference": True},
}


def check_case(folder, **options):
    session = make_session(folder / "model.onnx", **options)
    runs = runs_of(folder)
    for arrays in [*runs, runs[0]]:
        assert_runs_right(session, arrays, options.get("precision", "fp32"))


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", CASES)
def test_export(name, setting):
    check_case(FIXTURES / name, **SETTINGS[setting])


@pytest.mark.parametrize("name", CASES)
def test_export_in_fp16(name):
    check_case(FIXTURES / name, precision="fp16")


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", traps.TRAPS)
def test_trap(trap_folder, name, setting):
    check_case(trap_folder / name, **SETTINGS[setting])


@pytest.mark.parametrize("name", traps.TRAPS)
def test_trap_in_fp16(trap_folder, name):
    check_case(trap_folder / name, precision="fp16")


def test_every_other_target():
    """A process keeps one target, so each runs this file again in a process of its own."""
    case = FIXTURES / "voice_detector"
    refusal = command(
        "run", case / "model.onnx", "-i", case / "io.npz", env={"UNBENT_CPU_TARGET": "none"}, status=2
    )
    targets = re.search(r"this machine has: (.*)", refusal.stderr)[1].split(", ")
    assert "baseline" in targets
    targets.remove(make_session(case / "model.onnx").inspect().target)
    for target in targets:
        chosen = "three_threads or fp16"
        arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
        execute(sys.executable, *arguments, env={"UNBENT_CPU_TARGET": target}, timeout=900)
