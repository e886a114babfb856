"""Names what a photograph shows, with a classifier from training/export_classifier.py."""

import argparse
import time
from pathlib import Path

import numpy as np
from inputs import photograph_pixels

import unbent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photographs", nargs="+", type=Path)
    args = parser.parse_args()

    session = unbent.InferenceSession(args.model)
    metadata = session.get_modelmeta().custom_metadata_map
    labels = metadata["labels"].splitlines()
    for path in args.photographs:
        feed = {"images": photograph_pixels(path, metadata)[None]}
        start = time.perf_counter()
        logits = session.run(None, feed)[0][0]
        print(f"{path}  ({1e3 * (time.perf_counter() - start):.0f} ms)")
        weights = np.exp(logits - logits.max())
        for index in np.argsort(-weights)[:5]:
            print(f"{weights[index] / weights.sum():8.1%}  {labels[index]}")


if __name__ == "__main__":
    main()
