"""Turns pictures, words and sound into tensors, for the examples and for their training alike."""

import string
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float32]

# PARSeq's classes: the end of the text, then these.
CHARACTERS = string.printable[:94]

TAGS = ["O", "B-person", "I-person", "B-place", "I-place", "B-date", "I-date"]

SAMPLE_RATE, WINDOW, HOP, BANDS = 16000, 400, 160, 40


def word_pixels(picture: Image.Image) -> Floats:
    """A picture cropped to one word, as PARSeq takes it: [3, 32, 128], from -1 to 1."""
    stretched = picture.convert("RGB").resize((128, 32), Image.Resampling.BICUBIC)
    return np.asarray(stretched, np.float32).transpose(2, 0, 1) / np.float32(127.5) - np.float32(1)


def spell(logits: Floats) -> str:
    """The text in PARSeq's [steps, classes]."""
    classes = [*logits.argmax(1).tolist(), 0]
    return "".join(CHARACTERS[index - 1] for index in classes[: classes.index(0)])


def photograph_pixels(path: Path, metadata: dict[str, str]) -> Floats:
    """Resized, cropped and normalised as the model's metadata says: [3, size, size]."""
    size = int(metadata["size"])
    picture = Image.open(path).convert("RGB")
    shorter = int(size / float(metadata["crop_share"]))
    width, height = (side * shorter // min(picture.size) for side in picture.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = picture.resize((width, height), Image.Resampling[metadata["interpolation"].upper()])
    pixels = np.asarray(resized.crop((left, top, left + size, top + size)), np.float32) / 255
    mean, deviation = (np.array(metadata[key].split(), np.float32) for key in ("mean", "deviation"))
    return ((pixels - mean) / deviation).transpose(2, 0, 1).astype(np.float32)


def labelled_photographs(folder: Path) -> list[Path]:
    """The pictures in each class's subfolder."""
    return sorted(path for path in folder.glob("*/*") if path.suffix.lower() in (".jpeg", ".jpg", ".png"))


def spellings(sentences: list[list[str]]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The first bytes of each word as [length, batch, 10], and which words are real and not padding."""
    letters = np.zeros((max(map(len, sentences)), len(sentences), 10), np.int64)
    for column, words in enumerate(sentences):
        for row, word in enumerate(words):
            start = list(word.encode()[:10])
            letters[row, column, : len(start)] = start
    return letters, letters[:, :, 0] != 0


def mel_filters() -> Floats:
    def mel(hertz: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.log1p(hertz / 700)

    bins = mel(np.linspace(0, SAMPLE_RATE / 2, WINDOW // 2 + 1))
    centres, spacing = np.linspace(0, bins[-1], BANDS + 2, retstep=True)
    return np.asarray(np.maximum(1 - np.abs(bins - centres[1:-1, None]) / spacing, 0), np.float32)


def log_mel(samples: Floats) -> Floats:
    """[BANDS, frames], with a frame for each whole window, one every HOP samples."""
    windows = np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(windows * np.hanning(WINDOW))) ** 2
    return np.asarray(np.log10(mel_filters() @ power.T + 1e-5) / 3, np.float32)
