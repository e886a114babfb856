"""Speech, text and detection models, end to end. Their exports are made once, in the user's cache."""

import json
import os
import shutil
from pathlib import Path

import answers
import numpy as np
import onnx
import onnxruntime
import pytest
from float64_oracle import Oracle
from support import assert_right, assert_runs_right, execute, feed_of, make_session, runs_of

pytestmark = pytest.mark.full

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "unbent/real"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "The quick brown fox jumps over the lazy dog.", and "Hello."
PHRASES = ["ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.", "həlˈoʊ."]  # noqa: RUF001


def exported(name):
    done = CACHE / f"{name}.done"
    if not done.exists():
        script = Path(__file__).with_name("export_real_models.py")
        execute(os.environ["UNBENT_TORCH_PYTHON"], "-B", script, CACHE, name, timeout=1800)
        done.touch()
    return CACHE / name


@pytest.fixture(scope="module")
def voice():
    """The case of a piper voice without noise, with ONNX Runtime's answers; and its speech at 16 kHz."""
    from huggingface_hub import hf_hub_download

    folder = CACHE / "piper"
    if (CACHE / "speech.npy").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    model = shutil.copy(hf_hub_download("rhasspy/piper-voices", VOICE), folder / "model.onnx")
    settings = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")).read_text())
    session = onnxruntime.InferenceSession(model)
    for file, phrase in zip(("io.npz", "io.1.npz"), PHRASES, strict=True):
        ids = [settings["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phrase}$")]
        feed = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.float32([0, 1, 0]),
        }
        np.savez(folder / file, **feed, output=session.run(None, feed)[0])
    speech = answers.load(folder / "io.npz")["output"].ravel()
    times = np.arange(0, len(speech), settings["audio"]["sample_rate"] / 16000)
    np.save(CACHE / "speech.npy", np.interp(times, np.arange(len(speech)), speech))
    return folder


def decoded(name):
    """The text of greedy decoding, whose tokens and first logits must be PyTorch's."""
    from tokenizers import Tokenizer

    folders = [exported(name).with_suffix(suffix) for suffix in (".start", ".step")]
    start, step = (make_session(folder / "model.onnx") for folder in folders)
    arrays = runs_of(folders[0])[0]
    # The caches are judged by the tokens: on Whisper's, ONNX Runtime too is 2e-4 away from PyTorch.
    assert_right(start.run(["logits"], feed_of(start, arrays))[0], arrays["logits"])
    assert_runs_right(step, runs_of(folders[1])[0])

    expected = json.loads((folders[0] / "tokens.json").read_text())
    state, tokens = feed_of(start, arrays), []
    while len(tokens) < len(expected):
        session = step if tokens else start
        names = [value.name.removeprefix("next.") for value in session.get_outputs()]
        state |= dict(zip(names, session.run(None, feed_of(session, state)), strict=True))
        state["ids"] = state["logits"][:, -1:].argmax(-1)
        tokens.append(state["ids"].item())
    assert tokens == expected
    return Tokenizer.from_file(str(folders[0] / "tokenizer.json")).decode(tokens)


@pytest.mark.parametrize("phrase", range(len(PHRASES)))
def test_piper_speaks_as_in_float64(voice, phrase):
    """The voice amplifies rounding, so ONNX Runtime is as far from the truth as we are, and cannot judge."""
    session, arrays = make_session(voice / "model.onnx"), runs_of(voice)[phrase]
    feed = feed_of(session, arrays)
    oracle = Oracle(voice / "model.onnx", lambda wide: wide.run(None, feed)[0])
    (speech,) = session.run(None, feed)
    assert oracle.mismatch(speech) is None
    assert oracle.mismatch(arrays["output"]) is None
    # It notices a tenth of a percent of volume, and weights of 16 bits.
    assert oracle.mismatch(speech * 1.001)
    model = onnx.load(voice / "model.onnx")
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        if array.dtype == np.float32:
            tensor.raw_data = array.astype(np.float16).astype(np.float32).tobytes()
    assert oracle.mismatch(make_session(model).run(None, feed)[0])


def test_distilgpt2_continues_a_sentence():
    assert "Friday" in decoded("distilgpt2")


def test_t5_translates():
    assert decoded("t5_small") == "Das Haus ist wunderbar."


@pytest.mark.usefixtures("voice")
def test_whisper_transcribes_the_voice():
    text = decoded("whisper_tiny").lower()
    assert "the quick brown" in text and "over the lazy" in text


def test_mask_rcnn_with_and_without_detections():
    folder = exported("mask_rcnn")
    session = make_session(folder / "model.onnx")
    runs = runs_of(folder)
    assert sorted(len(arrays["boxes"]) for arrays in runs) == [0, 10]
    for arrays in runs:
        assert_runs_right(session, arrays)
