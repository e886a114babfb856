"""Marks people, places and dates in sentences with a BiGRU and a CRF. Viterbi runs inside the graph."""

import argparse
from pathlib import Path

from inputs import TAGS, spellings

import unbent

SENTENCES = [
    "Noor Achterberg flew to Port Lincoln on Friday",
    "on 12 March we met Ingrid in Valparaiso",
    "the parcel from Osaka reached Tomas Okafor",
]


def marked(words: list[str], tags: list[str]) -> str:
    """A tag that starts with B- opens a span, and one with I- continues it."""
    pieces = []
    for word, tag, following in zip(words, tags, [*tags[1:], "O"], strict=True):
        opening = f"[{tag[2:]} " if tag.startswith("B-") else ""
        closing = "]" if tag != "O" and not following.startswith("I-") else ""
        pieces.append(opening + word + closing)
    return " ".join(pieces)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    sentences = [sentence.split() for sentence in parser.parse_args().sentences]
    if not all(sentences):
        parser.error("a sentence has no words")

    session = unbent.InferenceSession(Path(__file__).parent / "models/tagger.onnx")
    letters, mask = spellings(sentences)
    (paths,) = session.run(None, {"letters": letters, "mask": mask})
    for words, path in zip(sentences, paths, strict=True):
        print(marked(words, [TAGS[tag] for tag in path[: len(words)]]))


if __name__ == "__main__":
    main()
