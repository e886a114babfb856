"""The benchmark's harness, on the miniature exports."""

import json
import re
import shutil
import sys
from xml.etree import ElementTree

import answers
import numpy as np
import onnx
import onnxruntime
import pytest
from decoders import HEAD, decoder, rename
from operators.catalogue import NOT_TIMED, catalogue
from support import COMMAND, FIXTURES, ROOT, execute


def compare(zoo, folder, *arguments, **options):
    tools = ["--zoo", zoo, "--fma-peak", COMMAND.parent / "fma_peak", "--json", folder / "out.json"]
    brief = ["--peers", "onnxruntime", "--rounds", 2, "--seconds", 0.01, "--patience", 120]
    text = execute(sys.executable, ROOT / "bench/compare.py", *tools, *brief, *arguments, **options).stdout
    return text, json.loads((folder / "out.json").read_text())["cases"]


@pytest.mark.parametrize("workload", ["timed", "batch8", "varying"])
def test_engines_are_timed_in_rounds(tmp_path, workload):
    text, cases = compare(
        FIXTURES, tmp_path, "viterbi", "--workload", workload, "--chart", tmp_path / "chart.svg"
    )
    ours, peer = cases["viterbi"]["unbent"], cases["viterbi"]["onnxruntime"]
    assert len(ours["round_ms"]) == len(peer["round_ms"]) == 2
    ratio = f"{peer['ms'] / ours['ms']:.2f}"
    assert f"{ratio}×" in text
    assert ratio in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()


def test_first_answers_are_timed_from_both_files():
    lines = execute(
        sys.executable, ROOT / "bench/first_answer.py", FIXTURES / "viterbi", "--rounds", 1
    ).stdout
    assert re.fullmatch(r"\| viterbi( \| \d+){3} \| \d+\.\d× \|", lines.splitlines()[-1])


def test_a_wrong_answer_gets_no_time(tmp_path):
    folder = shutil.copytree(FIXTURES / "doubling", tmp_path / "doubling")
    arrays = answers.load(folder / "io.npz")
    np.savez(folder / "io.npz", x=arrays["x"], grown=arrays["grown"] + 1)
    text, cases = compare(tmp_path, tmp_path, "doubling", status=1)
    assert "doubling, Unbent: wrong: grown" in text
    assert not cases["doubling"]["unbent"]["round_ms"]


@pytest.mark.parametrize("form", ["concat", "group_query"])
def test_each_way_to_generate_is_timed(tmp_path, form):
    model = decoder(form)
    rename(model.graph, lambda name: name.replace("past.", "past_key_values."))
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"decoder": {"head_size": HEAD}}}))
    brief = ["--positions", 40, "--prompt", 20, "--rounds", 1]
    lines = execute(
        sys.executable, "-m", "generation.compare", tmp_path / "model.onnx", *brief
    ).stdout.splitlines()
    assert len(lines) == 7  # a reply that differed would have a line of its own
    assert all(re.search(r"\| [\d.]+ \| [\d.]+ \|  \| [\d.]+× \|", line) for line in lines[2:])


def test_the_simulation_finds_the_critical_path():
    def simulate(workers, barrier):
        flags = ["--workers", workers, "--barrier", barrier, "--batch", 8, "--rows", 1000]
        lines = execute(COMMAND.parent / "many_cores", FIXTURES / "resnet50", *flags).stdout.splitlines()
        total, *kernels = np.array([line.split()[:8] for line in lines[2:]], float)
        np.testing.assert_allclose(np.sum(kernels, axis=0), total, atol=0.001 * len(kernels))
        _, path, alone, work, serial, _, jobs, _ = total
        assert float(lines[0].split()[-1].rstrip("%")) == pytest.approx(100 * alone / workers / path, abs=1)
        return path, work, serial, jobs

    path, work, serial, jobs = simulate(1, 1000)
    assert path == work == serial and jobs == 0
    path, work, serial, jobs = simulate(4, 0)
    assert jobs > 0 and serial + (work - serial) / 4 - 0.002 <= path < work
    path, work, serial, jobs = simulate(4, 1000)
    assert jobs + serial < path < jobs + work


def test_the_sweep_has_every_operator_that_onnx_runtime_runs():
    kernels = onnxruntime.capi._pybind_state.get_all_opkernel_def()
    names = {kernel.op_name for kernel in kernels if kernel.domain in ("", "ai.onnx.ml")}
    swept = {row.operator.removeprefix("ai.onnx.ml:") for row in catalogue("small")}
    assert names - swept == set(NOT_TIMED.split())
    importers = "".join(path.read_text() for path in (ROOT / "src/onnx/import/operators").glob("*.cc"))
    ours = {kernel.op_name for kernel in kernels if kernel.domain == "com.microsoft"}
    left_out = {name for name in ours if f'"{name}"' in importers and f"com.microsoft:{name}" not in swept}
    # ONNX Runtime runs the first only with its caches bound. The second does no work; the rest hold graphs.
    assert left_out == {"SparseAttention", "SampleOp", "BeamSearch", "Sampling"}


def test_onnx_runtime_runs_the_rows_of_its_own_domain():
    """The sweep would leave out any that it refused."""
    for row in catalogue("small"):
        if row.operator.startswith("com.microsoft:"):
            feed, constants = row.arrays()
            assert onnxruntime.InferenceSession(row.model(feed, constants, False, 21)).run(None, feed)


def test_the_sweep_times_both_engines(tmp_path):
    pattern, report = "^(Abs, int32|RoiAlign, float32, one channel, avg), small", tmp_path / "rows.json"
    text = execute(sys.executable, "-m", "operators.sweep", pattern, "--json", report).stdout
    rows = json.loads(report.read_text())
    assert "4 rows" in text
    assert all(row["ours"]["us"] > 0 and row["peer"]["us"] > 0 and not row["failure"] for row in rows)
