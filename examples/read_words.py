"""Reads the word in each picture with PARSeq, whose decoding loop runs inside the graph."""

import argparse
import time
from pathlib import Path

from inputs import spell, word_pixels
from PIL import Image

import unbent

HERE = Path(__file__).parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="*", type=Path, help="each cropped to one word")
    parser.add_argument("--model", type=Path, default=HERE / "models/reader.onnx")
    args = parser.parse_args()

    start = time.perf_counter()
    session = unbent.InferenceSession(args.model)
    print(f"Loaded {args.model.name} in {1e3 * (time.perf_counter() - start):.1f} ms")
    for path in args.pictures or sorted((HERE / "pictures").glob("*.png")):
        feed = {session.get_inputs()[0].name: word_pixels(Image.open(path))[None]}
        start = time.perf_counter()
        (logits,) = session.run(None, feed)
        elapsed = time.perf_counter() - start
        print(f"{path.name:<12} {spell(logits[0]):<12} {1e3 * elapsed:.2f} ms")


if __name__ == "__main__":
    main()
