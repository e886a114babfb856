"""Times quantised models beside ONNX Runtime, and prints how far the answers differ."""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import answers
import numpy as np
import onnx
from measure import Result, Settings, time_rounds
from quantised_models import RandomGraph, decoder
from worker import Task, Worker

ENGINES = ["unbent", "onnxruntime"]


def minilm() -> tuple[onnx.ModelProto, answers.Arrays]:
    from huggingface_hub import hf_hub_download

    ids = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")), feed


def llama(tokens: int, past: int, level: int) -> tuple[onnx.ModelProto, answers.Arrays]:
    g = RandomGraph()
    return g.model(*decoder(g, tokens, past, layers=30, words=49152, level=level)), g.feed


CASES: dict[str, Callable[[], tuple[onnx.ModelProto, answers.Arrays]]] = {
    "minilm_int8": minilm,
    "decode_q4": partial(llama, 1, 128, 0),
    "prefill_q4": partial(llama, 128, 0, 0),
    "decode_q4_level4": partial(llama, 1, 128, 4),
    "prefill_q4_level4": partial(llama, 128, 0, 4),
}


def compare(folder: Path, settings: Settings) -> str:
    results, workers, firsts = {}, {}, []
    with ExitStack() as stack:
        for name in ENGINES:
            paths = (str(folder / file) for file in ("model.onnx", "io.npz", "outputs.npz"))
            model, inputs, outputs = paths
            workers[name] = Worker(Task(name, folder.name, model, inputs, outputs, settings.threads, False))
            stack.callback(workers[name].close)
            reply = workers[name].ask(settings.patience)
            results[name] = Result(ms=reply["warm_ms"], load_ms=reply["load_ms"])
            firsts.append(answers.load(Path(outputs))["arr_0"])
        time_rounds(workers, results, settings)
    cells = [f"{r.ms:.2f} ms, load {r.load_ms:.0f} ms, {r.peak_mib:.0f} MiB" for r in results.values()]
    difference = np.abs(firsts[0] - firsts[1]).max() / np.abs(firsts[1]).max()
    return f"| {folder.name} | {' | '.join(cells)} | {difference:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.3, help="length of each of three turns")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to keep the models between runs")
    args = parser.parse_args()
    print("| Case | Unbent | ONNX Runtime | Difference |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.cases or CASES:
            folder = (args.keep or Path(scratch)) / name
            if not (folder / "io.npz").exists():
                folder.mkdir(parents=True, exist_ok=True)
                model, feed = CASES[name]()
                onnx.save(model, folder / "model.onnx")
                np.savez(folder / "io.npz", allow_pickle=False, **feed)
            print(compare(folder, Settings(ENGINES, "timed", args.threads, 3, args.seconds, 60)), flush=True)


if __name__ == "__main__":
    main()
