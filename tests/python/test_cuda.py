"""The CUDA backend with no GPU: on the emulator, and through the real NVRTC."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import gpu_cases
import numpy as np
import onnx
import pytest
from gpu import count, instructions, machine_code, nvrtc
from support import COMMAND, FIXTURES, ROOT, command, execute, make_session

import unbent

BUILD = COMMAND.parent
EMULATED = {
    "LD_LIBRARY_PATH": str(BUILD / "emulator"),
    "UNBENT_KERNEL_CACHE": str(BUILD / "kernel-cache"),
    "UNBENT_TEST_PROVIDER": "CUDAExecutionProvider",
}
# For each of two processes: other files' tests of answers, which then run on the GPU.
SUITES = [
    [
        "test_models.py::test_export_in_fp16",
        "test_models.py::test_trap_in_fp16",
        "test_attention.py::test_spelling_is_fused",
        "test_control_flow.py::test_faults_at_run_time",
        "test_strided_kernels.py::test_a_mask_that_marks_past_the_data_is_refused",
        *[f"test_random_graphs.py::test_random_model[{seed}]" for seed in range(30)],
    ],
    ["test_models.py::test_export", "test_models.py::test_trap", "on_emulator.py"],
]
FULL_SUITE = [
    "test_attention.py",
    "test_control_flow.py::test_answers",
    "test_layers_against_onnxruntime.py",
    "test_products.py::test_steps_after_a_product_join_it",
    "test_products.py::test_near_misses_stay_right",
    "test_microsoft_quantised.py",
    "test_random_graphs.py::test_random_model",
    "test_strided_kernels.py::test_functions_agree_on_edge_values",
    "test_strided_kernels.py::test_indexing_by_a_mask_needs_no_indices",
]
MODEL = FIXTURES / "viterbi/model.onnx"

with_emulator = pytest.mark.skipif(
    not (BUILD / "emulator/libunbent_emulator.so").exists(), reason="the CUDA toolkit was not found"
)
without_gpu = pytest.mark.skipif(unbent.get_device() == "GPU", reason="this machine has a GPU")


def run_emulated(tests, sources):
    arguments = [
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        "not three_threads and not reference",
        *tests,
    ]
    environment = EMULATED | {"EMULATOR_SOURCES": str(sources)}
    execute(sys.executable, *arguments, env=environment, cwd=ROOT / "tests/python", timeout=1800)


def family_of(kernel):
    return kernel.rsplit("_", 1)[0]


def assert_kernels_compile(sources, most=None):
    """Gives the families of the kernels. None may spill a register; `most` of each family are compiled."""
    options, kernels = machine_code.read_sources(sources)
    families = {family: list(names) for family, names in groupby(sorted(kernels), family_of)}
    chosen = {name: kernels[name] for names in families.values() for name in names[:most]}

    def compile_for(architecture):
        return machine_code.compile_kernels(chosen, options, architecture, ROOT / "src")

    with ThreadPoolExecutor() as pool:
        for code in pool.map(compile_for, ["sm_80", "sm_90"]):
            assert code.keys() == chosen.keys()
            assert [kernels[name] for name in code if code[name].spilled_bytes] == []
    return set(families)


@with_emulator
@pytest.mark.parametrize("name", ["viterbi", "masked_scatter", "swin"])
def test_a_graph_that_the_cpu_stored_serves_the_gpu(tmp_path, name):
    case, engine = FIXTURES / name, tmp_path / "model.unbent"
    command("build", case / "model.onnx", "-o", engine)
    files = ["--inputs", case / "io.npz", "--expect", case / "io.npz"]
    log = command("run", engine, *files, "--device", "cuda", "--verbose", env=EMULATED).stderr
    assert "took 1 optimised graph" in log


@without_gpu
def test_with_no_gpu_the_command_says_so():
    assert "no GPU was found" in command("inspect", MODEL, "--device", "cuda", status=2).stderr


@without_gpu
def test_with_no_gpu_a_provider_list_moves_on():
    with pytest.warns(UserWarning, match="no GPU was found"):
        session = unbent.InferenceSession(MODEL, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == unbent.get_available_providers() == ["CPUExecutionProvider"]
    assert session.inspect().target == make_session(MODEL).inspect().target


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"])
def test_an_unknown_device_is_refused(name):
    assert "expected the device" in command("inspect", MODEL, "--device", name, status=2).stderr


@with_emulator
def test_models_are_right_on_the_emulator_and_their_kernels_compile(tmp_path):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda tests: run_emulated(tests, tmp_path), SUITES))
    # So every kernel that was written has run, and has compiled.
    text = "".join(file.read_text() for file in (ROOT / "src/backends/cuda").glob("*.cc"))
    written = re.findall(r'"(\w+)(?:(?:<.*>)?\(arguments\)"|", "\w+Form")', text)
    assert assert_kernels_compile(tmp_path, 4) == {*written, "map", "reduce", "arg_reduce", "scatter"}


@with_emulator
@pytest.mark.full
def test_the_wider_suites_on_the_emulator(tmp_path):
    run_emulated(FULL_SUITE, tmp_path)
    assert assert_kernels_compile(tmp_path, 20)


@with_emulator
@pytest.mark.full
def test_no_kernel_of_the_cases_spills(tmp_path):
    run_emulated(["on_emulator.py"], tmp_path)
    assert assert_kernels_compile(tmp_path)


def count_case(folder, model, feed, hot=0):
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "io.npz", **feed)
    return count.count(folder, BUILD, 1, "fp16", hot)


@with_emulator
def test_the_counter_counts_each_operand_once(tmp_path):
    body = "p = MatMul(x, w)  h = Gelu(p)  q = MatMul(h, v)  y = Mul(q, row)"
    feed = {"x": gpu_cases.normal(32, 64), "row": gpu_cases.normal(96)}
    weights = {"w": gpu_cases.trained(64, 32), "v": gpu_cases.trained(32, 96)}
    counts = count_case(tmp_path, *gpu_cases.case(body, feed, **weights))
    moved = {family_of(kernel["name"]): kernel["bytes"] for kernel in counts["kernels"]}
    assert moved["multiply_tiles"] == 32 * 64 * 4 + 64 * 32 * 2 + 32 * 32 * 2
    assert moved["cublasLt"] == 32 * 32 * 2 + 32 * 96 * 2 + 32 * 96 * 4
    assert moved["map"] == (2 * 32 + 1) * 96 * 4
    # And a copy for each input and output.
    assert count.report(counts).startswith("6 launches, 6 of them in 1 replays")


@with_emulator
def test_with_enough_rows_two_products_and_their_neighbours_are_one_kernel(tmp_path):
    kernels = count_case(tmp_path, *gpu_cases.LARGE_CASES["two_products_in_a_tile"])["kernels"]
    assert [each["launches"] for each in kernels if family_of(each["name"]) != "copy"] == [1]


@with_emulator
def test_window_attention_is_small(tmp_path):
    body = """p = MatMul(x, w)  t = Reshape(p, shape)  u = Transpose<perm = [0, 2, 1, 3]>(t)
        a = Attention(u, u, u, bias)  y = MatMul(a, v)"""
    weights = {
        "w": gpu_cases.trained(32, 64),
        "v": gpu_cases.trained(32, 32),
        "bias": gpu_cases.normal(2, 64, 64),
    }
    model, feed = gpu_cases.case(body, {"x": gpu_cases.normal(3, 64, 32)}, shape=[3, 64, 2, 32], **weights)
    [kernel] = [each for each in count_case(tmp_path, model, feed, 9)["kernels"] if "attend" in each["name"]]
    assert (kernel["tensor_instructions"], kernel["spilled_bytes"]) == (32, 0)
    assert 32 < kernel["instructions"] < 1500
    assert kernel["registers"] <= 128


@with_emulator
def test_the_module_drives_the_real_nvrtc(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(BUILD / "emulator/libcuda.so.1")
    environment = {"LD_LIBRARY_PATH": str(tmp_path), "UNBENT_KERNEL_CACHE": str(tmp_path)}
    refusal = command("inspect", MODEL, "--device", "cuda", env=environment, status=2).stderr
    assert "the image is for real hardware" in refusal
    assert [file.read_bytes()[:4] for file in tmp_path.glob("*.cubin")] == [b"\x7fELF"]


@with_emulator
def test_the_emulators_instructions_meet_their_definitions():
    """The GPU bundle puts the same questions to the hardware."""
    result = execute(sys.executable, instructions.__file__, ROOT / "src", env=EMULATED)
    assert set(json.loads(result.stdout).values()) == {True}
    assert nvrtc.compile_source(
        instructions.SOURCE, nvrtc.options_for("sm_90"), nvrtc.read_headers(ROOT / "src")
    )[0]
