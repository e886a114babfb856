"""`generate` on pretrained models as optimum exports them. The exports are made once, in the user's cache."""

import os
import sys
from pathlib import Path

import answers
import numpy as np
import pytest
from support import ROOT, execute, make_session, python, python_of

pytestmark = pytest.mark.full

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "unbent/real"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google-t5/t5-small"


def exported(repository):
    folder = CACHE / repository.partition("/")[2]
    if not (folder / "case.npz").exists():
        # optimum needs an older transformers than the zoo does.
        interpreter = CACHE / "optimum/bin/python"
        execute(os.environ["UNBENT_TORCH_PYTHON"], "-m", "venv", "--system-site-packages", CACHE / "optimum")
        execute(interpreter, "-m", "pip", "install", "optimum-onnx[onnxruntime]", timeout=900)
        script = Path(__file__).with_name("export_with_optimum.py")
        execute(interpreter, "-B", script, folder, repository, timeout=1800)
    return folder


def assert_tokens_are_pytorchs(model, case, **inputs):
    steps = make_session(model).generate(
        case["prompt"], max_new_tokens=case["tokens"].shape[1], eos_token_id=case["end"], **inputs
    )
    assert np.stack(list(steps), 1).tolist() == case["tokens"].tolist()


def test_smollm_on_a_padded_batch():
    folder = exported(SMOLLM)
    case = answers.load(folder / "case.npz")
    assert_tokens_are_pytorchs(
        folder / "model.onnx", case, attention_mask=case["attention_mask"], prompt_piece=8
    )


@pytest.mark.parametrize("repository", [T5, "openai/whisper-tiny"])
def test_merged_decoders(repository):
    folder = exported(repository)
    case, encoder = answers.load(folder / "case.npz"), make_session(folder / "encoder_model.onnx")
    (hidden,) = encoder.run(None, {value.name: case[value.name] for value in encoder.get_inputs()})
    mask = {"encoder_attention_mask": case["attention_mask"]} if "attention_mask" in case else {}
    assert_tokens_are_pytorchs(
        folder / "decoder_model_merged.onnx", case, encoder_hidden_states=hidden, **mask
    )


def test_the_chat_example_remembers():
    chat = (sys.executable, "-B", ROOT / "examples/chat.py", "--model", exported(SMOLLM) / "model.onnx")
    messages = "My name is Ingrid. Say hello.\nWhat is my name?\n"
    lines = execute(*chat, "--temperature", 0, "--max-new-tokens", 20, input=messages).stdout.splitlines()
    assert len(lines) >= 2 and "Ingrid" in lines[-1]


def test_the_manual():
    for repository in (SMOLLM, T5):
        exported(repository)
    printed = python(python_of("generation.md"), cwd=CACHE).stdout
    assert all(part in printed for part in ("Paris", "Rome", "Das Haus ist wunderbar.", "closest: 1"))
