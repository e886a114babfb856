"""The CUDA backend with no GPU: on the emulator, and through the real NVRTC."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from gpu import instructions, nvrtc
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


def assert_kernels_compile(sources):
    """Gives the names of the kernels, of which none may spill a register."""
    options, kernels = None, set()
    for file in sources.iterdir():
        options, text = file.read_text().split("\n", 1)
        kernels.update(text.removesuffix("\n\n").split("\n\n"))

    def report_for(architecture):
        chosen = [*options.replace("sm_80", architecture).split()[1:], "--ptxas-options=-v"]
        return nvrtc.compile_source("\n".join(sorted(kernels)), chosen, nvrtc.read_headers(ROOT / "src"))[1]

    with ThreadPoolExecutor() as pool:
        for report in pool.map(report_for, ["sm_80", "sm_90"]):
            spills = dict(
                re.findall(r"properties for (\w+_[0-9a-f]{16})\n.* (\d+) bytes spill stores", report)
            )
            assert len(spills) == len(kernels)
            assert [name for name, count in spills.items() if count != "0"] == []
    return [name.rsplit("_", 1)[0] for name in spills]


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
    names = assert_kernels_compile(tmp_path)
    # So every kernel that was written has run, and has compiled.
    written = re.findall(
        r'"(\w+)(?:<.*>)?\(arguments\)"', (ROOT / "src/backends/cuda/builtins.cc").read_text()
    )
    assert {*written, "map", "reduce", "arg_reduce", "scatter", "product"} == set(names)
    assert (names.count("attend_tiles"), names.count("attend_one_query")) == (6, 3)


@with_emulator
@pytest.mark.full
def test_the_wider_suites_on_the_emulator(tmp_path):
    run_emulated(FULL_SUITE, tmp_path)
    assert assert_kernels_compile(tmp_path)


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
