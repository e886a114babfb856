"""Times load to first answer from an engine file, beside the ONNX file in Unbent and in ONNX Runtime."""

import argparse
import math
import statistics
import tempfile
import time
from pathlib import Path

import answers
import numpy as np
from worker import Task, Worker, WorkerFailed

import unbent


def first_answer_ms(task: Task, pause: float) -> float:
    """Of the second of two processes, since the state in which the one before left memory can double a load."""
    for _ in range(2):
        time.sleep(pause)
        worker = Worker(task)
        try:
            reply = worker.ask(60)
        except WorkerFailed:
            return math.nan
        finally:
            worker.close()
    return float(reply["load_ms"])


def compare(case: Path, scratch: Path, args: argparse.Namespace) -> str:
    model, engine = case / "model.onnx", scratch / "model.unbent"
    arrays = answers.load(case / "io.npz")
    feed = {value.name: arrays[value.name] for value in unbent.InferenceSession(model).get_inputs()}
    np.savez(scratch / "inputs.npz", allow_pickle=False, **feed)
    unbent.build_engine(model, engine, examples=[feed])
    files = str(scratch / "inputs.npz"), str(scratch / "outputs.npz")
    tasks = [
        Task(name, case.name, str(path), *files, args.threads, False)
        for name, path in [("unbent", engine), ("unbent", model), ("onnxruntime", model)]
    ]
    rounds = [[first_answer_ms(task, args.pause) for task in tasks] for _ in range(args.rounds)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    cells = ["refuses" if math.isnan(ms) else f"{ms:.0f}" for ms in medians]
    ratio = medians[2] / medians[0]
    return f"| {case.name} | {' | '.join(cells)} | {'' if math.isnan(ratio) else f'{ratio:.1f}×'} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, metavar="FOLDER", help="with model.onnx and io.npz")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9, help="measurements of each figure")
    parser.add_argument("--pause", type=float, default=0, help="seconds to idle before each process")
    args = parser.parse_args()
    print(
        "| Case | Engine file | ONNX file | ONNX Runtime | ONNX Runtime / engine file |\n|---|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for case in args.cases:
            print(compare(case, Path(scratch), args), flush=True)


if __name__ == "__main__":
    main()
