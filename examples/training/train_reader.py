"""Trains a miniature PARSeq on random letters in the DejaVu fonts, and scores it on English words."""

import argparse
import functools
import random
import re
import string
from pydoc_data.topics import topics

import numpy as np
import torch
from fitting import EXAMPLES, export, fit
from inputs import CHARACTERS, spell, word_pixels
from parseq import Reader
from PIL import Image, ImageDraw, ImageFont, ImageOps
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

WIDTH, COLUMNS, LONGEST, BATCH = 64, 32, 9, 32
FONTS = [
    f"DejaVu{family}{weight}.ttf" for family in ("Sans", "Serif", "SansMono") for weight in ("", "-Bold")
]
SIZE = 24
IGNORED = -100
SAMPLES = ["unbent", "reads", "every", "picture", "quickly", "exported"]


class Encoder(nn.Module):
    """A vision transformer over columns. Its stem is convolutional, which learns letters in minutes."""

    def __init__(self) -> None:
        super().__init__()

        def layer(
            inputs: int, outputs: int, size: tuple[int, int], stride: tuple[int, int], pad: int
        ) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, size, stride, (0, pad), bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

        self.stem = nn.Sequential(
            layer(3, 16, (4, 4), (4, 2), 1),
            layer(16, 32, (4, 4), (2, 2), 1),
            layer(32, WIDTH, (3, 3), (1, 1), 1),
        )
        self.context = layer(WIDTH, WIDTH, (1, 5), (1, 1), 2)
        self.positions = nn.Parameter(0.3 * torch.randn(1, COLUMNS, WIDTH))
        self.blocks = nn.Sequential(Block(WIDTH, 2, 2), Block(WIDTH, 2, 2), nn.LayerNorm(WIDTH))

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images)
        return self.blocks((x + self.context(x)).flatten(2).transpose(1, 2) + self.positions)


@functools.cache
def font(name: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(name, SIZE)


@functools.cache
def glyph(name: str, letter: str) -> tuple[Image.Image, int]:
    picture = Image.new("L", (2 * SIZE, 2 * SIZE))
    ImageDraw.Draw(picture).text((SIZE // 2, 0), letter, 255, font(name))
    return picture, round(font(name).getlength(letter))


def canvas(text_width: float) -> tuple[Image.Image, int, int]:
    """With random margins, and where the text starts."""
    left, top = random.randint(1, 6), random.randint(-2, 2)
    size = (left + round(text_width) + random.randint(1, 6), top + SIZE + random.randint(5, 9))
    return Image.new("L", size), left, top


def training_sample() -> tuple[np.ndarray, list[int], np.ndarray]:
    """Ink, classes, and for each column the place in the word of the letter that lies in it."""
    word = random.choices(string.ascii_lowercase, k=random.randint(3, LONGEST))
    if random.random() < 0.2:
        place = random.randrange(1, len(word))
        word[place] = word[place - 1]
    name = random.choice(FONTS)
    glyphs = [glyph(name, letter) for letter in word]
    edges = np.cumsum([0] + [advance for _, advance in glyphs])
    picture, left, top = canvas(edges[-1])
    for (ink, _), edge in zip(glyphs, edges, strict=False):
        picture.paste(255, (left + int(edge) - SIZE // 2, top), ink)
    places = np.searchsorted(left + edges[1:-1], (np.arange(COLUMNS) + 0.5) * picture.width / COLUMNS)
    pixels = np.asarray(picture.resize((128, 32), Image.Resampling.BICUBIC))
    return pixels, [CHARACTERS.index(letter) + 1 for letter in word], places


def training_batch() -> tuple[Tensor, Tensor, Tensor]:
    inks, words, places = zip(*(training_sample() for _ in range(BATCH)), strict=True)
    dark, light = torch.rand(BATCH, 1, 1, 3) - 1, torch.rand(BATCH, 1, 1, 3) * 0.7 + 0.3
    ink = torch.from_numpy(np.stack(inks))[..., None] / 255
    ink = ink + 0.1 * torch.rand(BATCH, 1, 1, 1) * (torch.rand(ink.shape) - 0.5)
    targets = torch.tensor([[*word, 0] + [IGNORED] * (LONGEST - len(word)) for word in words])
    return torch.lerp(light, dark, ink).permute(0, 3, 1, 2), targets, torch.from_numpy(np.stack(places))


def photograph_of(word: str) -> Image.Image:
    """Set as a whole, with kerning, in a dark colour on a light one."""
    face = font(random.choice(FONTS))
    picture, left, top = canvas(face.getlength(word))
    ImageDraw.Draw(picture).text((left, top), word, 255, face)
    light, dark = ([random.randint(*span) for _ in range(3)] for span in ((170, 255), (0, 120)))
    return ImageOps.colorize(picture, tuple(light), tuple(dark))


def train(encoder: Encoder, reader: Reader, steps: int) -> None:
    # Naming each column's letter and its place shows the decoder where to look. It is not exported.
    guide = nn.Linear(WIDTH, len(CHARACTERS) + LONGEST)
    future = torch.full((reader.steps, reader.steps), float("-inf")).triu(1)
    cloze = future.tril(1)

    def loss_of_step(step: int) -> Tensor:
        images, targets, places = training_batch()
        columns = encoder(images)
        tokens = torch.cat([torch.full((BATCH, 1), reader.bos), targets[:, :-1].clamp(min=0)], 1)
        padding = torch.zeros(tokens.shape).masked_fill(tokens == reader.eos, float("-inf"))[:, None, None]
        bias = (cloze if step % 2 else future) + padding
        logits = reader.predict(reader.positions.expand(BATCH, -1, -1), tokens, columns, bias)
        letters, guessed_places = guide(columns).flatten(0, 1).split([len(CHARACTERS), LONGEST], 1)
        return (
            cross_entropy(logits.flatten(0, 1), targets.flatten())
            + cross_entropy(letters, targets.gather(1, places).flatten())
            + cross_entropy(guessed_places, places.flatten())
        )

    fit(nn.ModuleList([encoder, reader, guide]), loss_of_step, steps, 4e-3)


def score(model: nn.Module) -> None:
    english = sorted(set(re.findall(rf"\b[a-z]{{3,{LONGEST}}}\b", " ".join(topics.values()))))
    words = random.sample(english, 1000)
    logits = model(torch.from_numpy(np.stack([word_pixels(photograph_of(word)) for word in words])))
    right = sum(spell(row.numpy()) == word for row, word in zip(logits, words, strict=True))
    print(f"{right} of {len(words)} English words are read right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4000)
    args = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    encoder = Encoder().to(memory_format=torch.channels_last)
    reader = Reader(stop_early=True, width=WIDTH, heads=2, steps=LONGEST + 1)
    nn.init.normal_(reader.positions)
    nn.init.normal_(reader.embed.weight, std=0.1)
    train(encoder, reader, args.steps)

    example = training_batch()[0][:2].contiguous()
    model = torch.jit.script(nn.Sequential(torch.jit.trace(encoder, example), reader))
    export(model, "reader.onnx", {"images": example}, "logits", {"images": {0: "batch"}})
    score(nn.Sequential(encoder, reader))
    for index, word in enumerate(SAMPLES, 1):
        photograph_of(word).save(EXAMPLES / f"pictures/word{index}.png")


if __name__ == "__main__":
    main()
