"""Pretrained models from the Hugging Face hub, on real input."""

import os
from pathlib import Path

import answers
import numpy as np
import onnxruntime
import pytest
from support import assert_right, assert_runs_right, execute, make_session

pytestmark = pytest.mark.full

SENTENCES = [
    "A cat is asleep on the warm windowsill.",
    "The kitten dozes in the sun by the window.",
    "Interest rates rose by half a point on Tuesday, to the surprise of most economists.",
    "Oui.",
]


def minilm_and_sentences(name):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    model, vocabulary = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", file) for file in (f"onnx/{name}.onnx", "tokenizer.json")
    )
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.enable_padding()
    texts = tokenizer.encode_batch(SENTENCES)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feed = {name: np.array([getattr(text, field) for text in texts]) for name, field in fields.items()}
    return model, feed


def test_int8_minilm_is_as_near_the_float_model_as_in_onnx_runtime():
    """One code that rounds the other way spreads to all later ones, so two engines cannot agree closely."""
    (model, feed), (exact, _) = minilm_and_sentences("model_quantized"), minilm_and_sentences("model")
    (answer,) = onnxruntime.InferenceSession(exact).run(None, feed)
    ours, theirs = make_session(Path(model)), onnxruntime.InferenceSession(model)
    errors = [np.linalg.norm(session.run(None, feed)[0] - answer) for session in (ours, theirs)]
    assert errors[0] < 1.1 * errors[1]
    assert (ours.inspect().graph.count("Linear{integer"), ours.inspect().fused_attention) == (36, 6)


def test_minilm_embeds_sentences_as_onnx_runtime_does():
    model, feed = minilm_and_sentences("model")
    session = make_session(Path(model))
    (hidden,) = session.run(None, feed)
    assert_right(hidden, onnxruntime.InferenceSession(model).run(None, feed)[0])
    assert session.inspect().fused_attention == 6
    embeddings = (hidden * feed["attention_mask"][..., None]).sum(1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    assert np.argmax(embeddings[1:] @ embeddings[0]) == 0


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    from matplotlib.cbook import get_sample_data

    folder, script = (
        tmp_path_factory.mktemp("pretrained"),
        Path(__file__).with_name("export_pretrained_cases.py"),
    )
    photograph = get_sample_data("grace_hopper.jpg", asfileobj=False)
    execute(
        os.environ["UNBENT_TORCH_PYTHON"], script, folder, photograph, env={"PYTHONPATH": ""}, timeout=900
    )
    return folder


@pytest.mark.parametrize("name", ["minilm", "distilgpt2", "resnet18"])
def test_float32_is_within_three_times_onnx_runtimes_distance_from_float64(exports, name):
    model, arrays = exports / name / "model.onnx", answers.load(exports / name / "io.npz")
    sessions = make_session(model), onnxruntime.InferenceSession(model)
    assert_runs_right(sessions[0], arrays)
    ours, theirs = (
        answers.error(each.run(None, {"x": arrays["x"]})[0], arrays["double"]) for each in sessions
    )
    assert ours <= 3 * theirs


@pytest.mark.parametrize("name", ["minilm", "distilgpt2", "resnet18"])
def test_half_precision_is_within_twice_pytorchs_error(exports, name):
    arrays = answers.load(exports / name / "io.npz")
    (found,) = make_session(exports / name / "model.onnx", precision="fp16").run(None, {"x": arrays["x"]})
    assert_right(found, arrays["y"], "fp16")
    ours, theirs = abs(found - arrays["y"]), abs(arrays["half"] - arrays["y"])
    assert ours.mean() <= 2 * theirs.mean() and ours.max() <= 2 * theirs.max()
