"""Unedited libraries with real models, on ONNX Runtime and then on Unbent in its place.

Needs PyTorch, Unbent and requirements-libraries.txt.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import answers
import numpy as np
from numpy.typing import NDArray

Call = Callable[[], Any]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "unbent"
SENTENCES = [
    "A rainbow is an optical phenomenon caused by refraction and dispersion of light.",
    "The kitten dozes in the sun.",
    "Interest rates rose by half a point on Tuesday, to the surprise of most economists.",
    "Where is the nearest railway station?",
]


def download(repository: str, *files: str) -> Path:
    from huggingface_hub import hf_hub_download

    paths = [Path(hf_hub_download(repository, file)) for file in files]
    return paths[0]


def fastembed() -> Call:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    files = (
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "onnx/model.onnx",
    )
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, specific_model_path=str(download(name, *files).parent))
    return lambda: list(model.embed(SENTENCES * 4))


def optimum() -> Call:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name, folder = "distilbert/distilgpt2", CACHE / "distilgpt2"
    if not (folder / "model.onnx").exists():
        ORTModelForCausalLM.from_pretrained(name, export=True).save_pretrained(folder)
    model = ORTModelForCausalLM.from_pretrained(folder)
    prompt = AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt")
    return lambda: model.generate(**prompt, min_new_tokens=24, max_new_tokens=24, pad_token_id=0).numpy()


def download_voice() -> Path:
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return download("rhasspy/piper-voices", file, f"{file}.json")


def piper(session: object = None) -> Call:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(download_voice())
    voice.session = session or voice.session
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: np.concatenate(
        [part.audio_float_array for part in voice.synthesize(SENTENCES[0], without_noise)]
    )


def silero() -> Call:
    """On speech that the piper case made, between silences."""
    import torch
    from silero_vad import load_silero_vad

    speech = answers.load(Path("piper-tts.onnxruntime.npz"))["result"]
    at_16_khz = np.interp(np.arange(0, len(speech), 22050 / 16000), np.arange(len(speech)), speech)
    audio = torch.from_numpy(np.pad(at_16_khz, 16000).astype(np.float32))
    model = load_silero_vad(onnx=True)
    return lambda: model.audio_forward(audio, 16000).numpy()


LIBRARIES = {"fastembed": fastembed, "optimum": optimum, "piper-tts": piper, "silero-vad": silero}


def measure(library: str, runtime: str, calls: int) -> None:
    """Leaves its figures in the working folder."""
    if runtime == "unbent":
        import unbent

        unbent.replace_onnxruntime()
    call, times = LIBRARIES[library](), []
    result = np.asarray(call())
    assert sys.modules["onnxruntime"].__name__ == runtime
    for _ in range(calls):
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    np.savez(f"{library}.{runtime}.npz", result=result, ms=statistics.median(times))


def judge(library: str, ours: NDArray[Any], theirs: NDArray[Any]) -> str | None:
    """The voice amplifies rounding, so there both engines answer to float64."""
    if library != "piper-tts":
        return answers.mismatch(ours, theirs, answers.TOLERANCE["fp32"])
    from float64_oracle import Oracle

    oracle = Oracle(download_voice(), lambda session: piper(session)())
    faults = {"Unbent": oracle.mismatch(ours), "ONNX Runtime": oracle.mismatch(theirs)}
    return "; ".join(f"{engine} is {fault}" for engine, fault in faults.items() if fault) or None


def compare(library: str, calls: int, folder: Path) -> bool:
    for runtime in ("onnxruntime", "unbent"):
        command = [
            sys.executable,
            os.path.abspath(__file__),
            library,
            f"--calls={calls}",
            f"--only={runtime}",
        ]
        subprocess.run(
            command,
            cwd=folder,
            stdout=sys.stderr,
            check=True,
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
        )
    theirs, ours = (
        answers.load(folder / f"{library}.{runtime}.npz") for runtime in ("onnxruntime", "unbent")
    )
    fault = judge(library, ours["result"], theirs["result"])
    times = f"{theirs['ms']:.1f} | {ours['ms']:.1f} | {theirs['ms'] / ours['ms']:.2f}×"
    print(f"| {library} | {fault or 'same'} | {times} |", flush=True)
    return fault is None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "libraries", nargs="*", default=list(LIBRARIES), help="silero-vad needs piper-tts before it"
    )
    parser.add_argument("--calls", type=int, default=5)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only:
        measure(args.libraries[0], args.only, args.calls)
        return 0
    print("| Library | Result | ONNX Runtime, ms | Unbent, ms | Speed-up |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        same = [compare(library, args.calls, Path(folder)) for library in args.libraries]
    return int(not all(same))


if __name__ == "__main__":
    sys.exit(main())
