"""Scores a classifier from training/export_classifier.py on an ImageNet-style folder, in fp32 and fp16."""

import argparse
import time
from pathlib import Path
from typing import Final

import numpy as np
from inputs import Floats, labelled_photographs, photograph_pixels
from tqdm import tqdm

import unbent

PRECISIONS: Final = ("fp32", "fp16")


def accuracy(logits: Floats, classes: list[int]) -> str:
    hits = np.argsort(-logits, 1)[:, :5] == np.array(classes)[:, None]
    return f"top-1 {hits[:, 0].mean():7.2%}  top-5 {hits.any(1).mean():7.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="PyTorch's logits are read from the .npz beside it, if any")
    parser.add_argument("folder", type=Path, help="has a subfolder for each class, such as n01440764")
    args = parser.parse_args()

    sessions = {
        name: unbent.InferenceSession(args.model, unbent.SessionOptions(precision=name))
        for name in PRECISIONS
    }
    metadata = sessions["fp32"].get_modelmeta().custom_metadata_map
    synsets, paths = metadata["synsets"].split(), labelled_photographs(args.folder)
    if not paths:
        parser.error(f"the subfolders of {args.folder} hold no pictures")
    if unknown := {path.parent.name for path in paths} - set(synsets):
        parser.error(f"these subfolders are not classes of the model: {', '.join(sorted(unknown))}")
    classes = [synsets.index(path.parent.name) for path in paths]

    logits = {name: np.zeros((len(paths), len(synsets)), np.float32) for name in PRECISIONS}
    seconds = dict.fromkeys(PRECISIONS, 0.0)
    for row, path in enumerate(tqdm(paths, "Unbent")):
        feed = {"images": photograph_pixels(path, metadata)[None]}
        for name, session in sessions.items():
            start = time.perf_counter()
            logits[name][row] = session.run(None, feed)[0][0]
            seconds[name] += time.perf_counter() - start

    answers = None
    if args.model.with_suffix(".npz").exists():
        saved = np.load(args.model.with_suffix(".npz"))
        answers = np.stack([saved[str(path.relative_to(args.folder))] for path in paths])
        print(f"PyTorch  {accuracy(answers, classes)}")
    for name in PRECISIONS:
        line = f"{name:<7}  {accuracy(logits[name], classes)}  {1e3 * seconds[name] / len(paths):.1f} ms each"
        if answers is not None:
            difference = np.abs(logits[name] - answers)
            line += f"  difference from PyTorch: mean {difference.mean():.1e}, worst {difference.max():.1e}"
        print(line)


if __name__ == "__main__":
    main()
