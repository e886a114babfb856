"""The host's side of the CUDA backend: its libraries, forks, streams, replay, and the proof."""

import json
import os
import shutil
import sys
import time

import numpy as np
import pytest
from support import FIXTURES, command, execute, python
from test_cuda import BUILD, EMULATED, MODEL, run_emulated, with_emulator

pytestmark = with_emulator
EMULATOR = BUILD / "emulator/libunbent_emulator.so"
NAMES = [link.name for link in EMULATOR.parent.glob("lib[cn]*")]
GENERATING = [
    "test_padding_changes_no_token[concat]",
    "test_sequences_end_apart_and_go_on[concat]",
    "test_sequences_end_apart_and_go_on[group_query]",
    "test_a_prompt_in_pieces[attention]",
    "test_greedy_tokens[multi_head_buffer]",
    "test_a_merged_decoder_keeps_its_encoders_cache",
    "test_a_state_of_fixed_size",
]
CHOOSE_PROVIDER = """
    import ctypes, sys, unbent
    number = ctypes.CDLL("libcuda.so.1").emulator_number
    number.restype = ctypes.POINTER(ctypes.c_long)
    for name, value in zip(sys.argv[2::2], sys.argv[3::2]):
        number(name.encode()).contents.value = int(value)
    session = unbent.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == unbent.get_available_providers() == ["CPUExecutionProvider"]"""


def link_emulator(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).symlink_to(EMULATOR)


def test_streams_buffers_and_replay_on_the_emulator(tmp_path):
    run_emulated(["on_emulated_streams.py", *[f"test_generate.py::{name}" for name in GENERATING]], tmp_path)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        (["major", 7], "expected a GPU of sm_80 or later, found Emulator of sm_70"),
        (["driver", 12080], "expected a driver for CUDA 13 (release 580 or later), found one for CUDA 12.8"),
        (["devices", 0], "no CUDA-capable device"),
    ],
)
def test_a_provider_list_moves_on_from_an_old_gpu_or_driver(setting, cause):
    assert cause in python(CHOOSE_PROVIDER, MODEL, *setting, env=EMULATED).stderr


def test_each_missing_library_is_named_at_load(tmp_path):
    missing = ["libnvrtc-builtins.so.13", "libcublasLt.so.13", "libcudnn_cnn.so.9"]
    link_emulator(tmp_path, [name for name in NAMES if not name.startswith(tuple(missing))])
    # It hides the machine's own.
    (tmp_path / "libcublasLt.so.13").touch()
    environment = {"LD_LIBRARY_PATH": str(tmp_path)}
    warning = python(CHOOSE_PROVIDER, MODEL, env=environment).stderr
    refusal = command("inspect", MODEL, "--device", "cuda", env=environment, status=2).stderr
    assert all(name in text for name in [*missing, "unbent[cuda]"] for text in (warning, refusal))


def test_nvidias_wheels_are_found_beside_the_package(tmp_path):
    """The machine's own NVRTC would make code that the emulator refuses."""
    package = tmp_path / "site/unbent"
    shutil.copytree(BUILD / "python/unbent", package)
    for library in BUILD.glob("libunbent*.so*"):
        shutil.copy(library, package)
    link_emulator(tmp_path / "site/nvidia/cu13/lib", [name for name in NAMES if "cudnn" not in name])
    link_emulator(tmp_path / "site/nvidia/cudnn/lib", [name for name in NAMES if "cudnn" in name])
    # The loader has one folder for the emulator, that of its first name, and the parts are sought there.
    link_emulator(
        tmp_path / "driver", [name for name in NAMES if name == "libcuda.so.1" or "_" in name or "-" in name]
    )
    case = FIXTURES / "resnet50"
    environment = EMULATED | {
        "LD_LIBRARY_PATH": f"{package}:{tmp_path / 'driver'}",
        "PYTHONPATH": str(package.parent),
    }
    command(
        "run",
        case / "model.onnx",
        "-i",
        case / "io.npz",
        "--expect",
        case / "io.npz",
        "--device",
        "cuda",
        env=environment,
    )
    source = "import sys, unbent; print(unbent.InferenceSession(sys.argv[1], None, ['CUDAExecutionProvider']).inspect().target)"
    assert "Emulator" in python(source, MODEL, env=environment).stdout


def test_the_child_of_a_fork_runs_on_the_cpu_and_refuses_the_gpu():
    source = """
        import gc, os, signal, threading, warnings, numpy as np, pytest, unbent
        from gpu.streams import NEGATE, X, open_session, run_on_gpu
        from support import parse_model

        model, both = parse_model(NEGATE).SerializeToString(), ["CUDAExecutionProvider", "CPUExecutionProvider"]
        on_cpu, on_gpu, is_done = unbent.InferenceSession(model), open_session(NEGATE), threading.Event()
        idle = open_session(NEGATE)
        held = run_on_gpu(idle, X)

        def work():
            while not is_done.is_set():
                run_on_gpu(on_gpu, X[:5000]).numpy()

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(60)
                with pytest.raises(unbent.Error, match="forked"):
                    idle.run(None, {"x": X})
                del held, idle
                gc.collect()
                with pytest.warns(UserWarning, match="forked"):
                    fresh = unbent.InferenceSession(model, providers=both)
                os._exit(not all((each.run(None, {"x": X})[0] == -X).all() for each in (on_cpu, fresh)))
            assert os.wait()[1] == 0
        is_done.set()
        thread.join()"""
    python(source, env=EMULATED)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proof") / "bundle"
    execute(sys.executable, "-m", "gpu.make_bundle", BUILD, folder)
    return folder


def prove(bundle, out, *arguments, status=0, env=None, interpreter=sys.executable):
    """Gives what it prints, and all the records."""
    words = [bundle / "gpu/prove.py", "--rehearse", "--workers", 1, "--out", out, *arguments]
    result = execute(
        interpreter, *words, status=status, env=EMULATED | {"PYTHONPATH": ""} | (env or {}), timeout=600
    )
    return result.stdout, [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]


def stand_in_for_sanitizer(folder, script):
    (folder / "compute-sanitizer").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "compute-sanitizer").chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def test_the_proof_stops_in_time_and_resumes_elsewhere(bundle, tmp_path):
    chosen = ["instructions", "answers", "sanitizer", "--only", "conv", "matmul"]
    _, earlier = prove(bundle, tmp_path / "first", *chosen[:2], *chosen[3:])
    assert [record["verdict"] for record in earlier] == ["passed"] * 5
    assert all(record["replayed"] > 0 for record in earlier[1:])

    hanging, start = stand_in_for_sanitizer(tmp_path, "sleep 100"), time.monotonic()
    resume = ["--resume", tmp_path / "first/results.jsonl"]
    text, records = prove(
        bundle, tmp_path / "second", *chosen, *resume, "--minutes", 0.15, status=3, env=hanging
    )
    assert (records, "2 jobs are left" in text, time.monotonic() - start < 30) == (earlier, True, True)

    _, records = prove(
        bundle, tmp_path / "second", *chosen, env=stand_in_for_sanitizer(tmp_path, 'shift 6; exec "$@"')
    )
    assert [record["part"] for record in records[5:]] == ["sanitizer"] * 2
    assert sorted(os.listdir(tmp_path / "second")) == ["log.txt", "results.jsonl", "summary.txt"]


def test_the_proof_fails_on_a_wrong_answer_or_an_empty_part(bundle, tmp_path):
    case = shutil.copytree(bundle / "cases/matmul", bundle / "cases/spoilt")
    arrays = dict(np.load(case / "io.npz"))
    np.savez(case / "io.npz", **arrays | {"y": arrays["y"] + 1})
    text, records = prove(bundle, tmp_path / "wrong", "answers", "--only", "spoilt", "matmul", status=1)
    assert [record["verdict"] for record in records] == ["passed", "failed"] * 2
    assert "a first run is wrong too" in text
    assert (
        "ran nothing: timings"
        in prove(bundle, tmp_path / "empty", "timings", "--only", "matmul", status=1)[0]
    )


def test_the_proof_times_engines_and_says_which_it_lacks(bundle, tmp_path):
    shutil.copytree(FIXTURES / "voice_detector", tmp_path / "work/zoo/voice_detector")
    engines = ["--engines", "unbent", "onnxruntime", "tensorrt"]
    chosen = ["rest", "--only", "voice_detector", "--work", tmp_path / "work", *engines]
    text, records = prove(bundle, tmp_path / "out", *chosen)
    timed = [
        record["name"] for record in records if min(record.get("host_ms", 0), record.get("device_ms", 0)) > 0
    ]
    assert {"voice_detector fp16 batch 1 unbent", "voice_detector fp32 batch 1 onnxruntime"} <= set(timed)
    assert "skipped: tensorrt is not installed" in text


@pytest.mark.full
def test_scripted_models_make_their_tensors_where_a_peer_runs():
    """PyTorch's meta device stands in for a GPU: neither mixes with the CPU."""
    source = """if True:
        import torch
        from gpu.peers import eager_case
        prompt = torch.zeros(1, 4, dtype=torch.long, device="meta")
        text, scores = eager_case("generate", "meta", torch.half).model(prompt, torch.tensor(2))
        print(text.device, scores.device, scores.dtype)"""
    assert execute(os.environ["UNBENT_TORCH_PYTHON"], "-Bc", source).stdout == "meta meta torch.float16\n"
