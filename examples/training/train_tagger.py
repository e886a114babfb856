"""Trains a small BiGRU-CRF on sentences from a few templates, with made-up names."""

import calendar
import random
import string

import torch
from fitting import export, fit
from inputs import TAGS, spellings
from loops import Viterbi
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

TEMPLATES = [
    "person flew|drove|moved|went to place",
    "we|they|I met|saw|called person in|near|at place",
    "the parcel|letter|news from place reached|surprised person",
    "person lives|works in|near place with person",
    "person met|saw|called person",
    "a train|bus|boat to place left|stopped|came early|late",
    "it rained|snowed in place",
]


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.letters = nn.Embedding(256, 8)
        self.words = nn.Linear(80, 32)
        self.gru = nn.GRU(32, 24, bidirectional=True)
        self.head = nn.Linear(48, len(TAGS))
        self.viterbi = torch.jit.script(Viterbi(len(TAGS)))

    def emissions(self, letters: Tensor, mask: Tensor) -> Tensor:
        words = self.words(self.letters(letters).flatten(2)).tanh()
        states, _ = self.gru(pack_padded_sequence(words, mask.sum(0), enforce_sorted=False))
        return self.head(pad_packed_sequence(states)[0])

    def loss(self, letters: Tensor, mask: Tensor, tags: Tensor) -> Tensor:
        """The log of the sum over all paths, less the score of the right one."""
        scores, crf = self.emissions(letters, mask), self.viterbi
        paths = crf.first + scores[0]
        for step, live in zip(scores[1:], mask[1:], strict=True):
            paths = torch.where(live[:, None], (paths[:, :, None] + crf.moves).logsumexp(1) + step, paths)
        right = (scores.gather(2, tags[..., None])[..., 0] * mask).sum(0)
        right = right + (crf.moves[tags[:-1], tags[1:]] * mask[1:]).sum(0)
        right = right + crf.first[tags[0]] + crf.last[tags.gather(0, mask.sum(0, keepdim=True) - 1)[0]]
        return ((paths + crf.last).logsumexp(1) - right).mean()

    def forward(self, letters: Tensor, mask: Tensor) -> Tensor:
        return self.viterbi(self.emissions(letters, mask), mask)


def span(kind: str) -> list[str]:
    if kind != "date":
        letters = string.ascii_lowercase + 3 * "aeiou"
        names = (
            "".join(random.choices(letters, k=random.randint(3, 10))) for _ in range(random.randint(1, 2))
        )
        return [name.title() for name in names]
    day = [random.choice(calendar.day_name[:])]
    return random.choice([day, [str(random.randint(1, 31)), random.choice(calendar.month_name[1:])]])


def sentence() -> tuple[list[str], list[int]]:
    template = random.choice(["{}", "{} on|by date", "on|by date {}"]).format(random.choice(TEMPLATES))
    words, tags = [], []
    for slot in template.split():
        if f"B-{slot}" in TAGS:
            filling = span(slot)
            words += filling
            tags += [f"B-{slot}"] + [f"I-{slot}"] * (len(filling) - 1)
        else:
            words.append(random.choice(slot.split("|")))
            tags.append("O")
    return words, [TAGS.index(tag) for tag in tags]


def batch(size: int) -> tuple[Tensor, Tensor, Tensor]:
    sentences, tags = zip(*(sentence() for _ in range(size)), strict=True)
    letters, mask = map(torch.from_numpy, spellings(list(sentences)))
    return letters, mask, nn.utils.rnn.pad_sequence([torch.tensor(row) for row in tags])


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    model = Tagger()
    fit(model, lambda _: model.loss(*batch(32)), 600, 2e-2)
    letters, mask, tags = batch(1000)
    right = ((tags == model(letters, mask).T) | ~mask).all(0).sum()
    print(f"{right} of 1000 fresh sentences are tagged right")
    axes = {
        "letters": {0: "length", 1: "batch"},
        "mask": {0: "length", 1: "batch"},
        "tags": {0: "batch", 1: "length"},
    }
    export(
        torch.jit.trace(model, (letters, mask)),
        "tagger.onnx",
        {"letters": letters, "mask": mask},
        "tags",
        axes,
    )


if __name__ == "__main__":
    main()
