"""Trains a small causal voice detector to tell espeak-ng's speech from noise and tones."""

import io
import random
import re
import subprocess
import wave
from pydoc_data.topics import topics

import numpy as np
import torch
from fitting import EXAMPLES, export, fit
from inputs import HOP, SAMPLE_RATE, WINDOW, Floats, log_mel
from networks import VoiceDetector
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import cross_entropy

WORDS = re.findall(r"\b[a-z]{2,9}\b", " ".join(topics.values()))
LENGTH = 4 * SAMPLE_RATE
RANDOM = np.random.default_rng(0)


def normalised(samples: ArrayLike) -> Floats:
    return np.asarray(samples / np.abs(samples).max(), np.float32)


def speak(text: str) -> Floats:
    voice = f"en+{random.choice('mf')}{random.randint(1, 5)}"
    manner = ["-v", voice, "-p", str(random.randint(20, 80)), "-s", str(random.randint(140, 200))]
    result = subprocess.run(["espeak-ng", "--stdout", *manner, text], capture_output=True, check=True)
    with wave.open(io.BytesIO(result.stdout)) as sound:
        samples = np.frombuffer(sound.readframes(LENGTH), np.int16)
        step = sound.getframerate() / SAMPLE_RATE
    loud = np.flatnonzero(np.abs(samples) > 1000)
    speech = np.interp(np.arange(loud[0], loud[-1], step), np.arange(len(samples)), samples)
    return normalised(speech)[: LENGTH // 2]


def noise(length: int) -> Floats:
    """From white to brown."""
    spectrum = np.fft.rfft(RANDOM.standard_normal(length))
    samples = np.fft.irfft(spectrum / np.arange(20, len(spectrum) + 20) ** random.random(), length)
    return normalised(samples)


def tone(length: int) -> Floats:
    phase = 2 * np.pi * random.uniform(100, 1200) / SAMPLE_RATE * np.arange(length, dtype=np.float32)
    samples = sum(random.random() * np.sin(harmonic * phase) / harmonic for harmonic in range(1, 6))
    return normalised(samples)


def scene() -> tuple[Tensor, Tensor]:
    """Features, and whether each frame ends in speech."""
    samples = noise(LENGTH) * 10 ** random.uniform(-4, -1.3)
    spoken = np.zeros(LENGTH, np.int64)
    speech = speak(" ".join(random.choices(WORDS, k=random.randint(1, 5))))
    for event in (random.choice([noise, tone])(random.randint(800, SAMPLE_RATE)), speech):
        start = random.randrange(LENGTH - len(event))
        samples[start : start + len(event)] += event * 10 ** random.uniform(-1.2, -0.2)
        spoken[start : start + len(event)] = event is speech
    return torch.from_numpy(log_mel(samples)), torch.from_numpy(spoken[WINDOW - 1 :: HOP].copy())


def write_sample() -> None:
    """A tone from 0.3 to 0.8 s, and speech from 1.2 s."""
    gap = np.zeros(SAMPLE_RATE // 10)
    samples = np.concatenate(
        [*[gap] * 3, tone(SAMPLE_RATE // 2), *[gap] * 4, speak("can you hear me"), *[gap] * 6]
    )
    with wave.open(str(EXAMPLES / "sample.wav"), "wb") as sound:
        sound.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        sound.writeframes((12000 * samples + 300 * noise(len(samples))).astype(np.int16).tobytes())


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    features, labels = (torch.stack(part) for part in zip(*(scene() for _ in range(500)), strict=True))
    model = VoiceDetector(24)

    def loss_of_step(_: int) -> Tensor:
        scenes, start = torch.randint(100, len(features), (32,)), random.randrange(labels.size(1) - 150)
        frames = slice(start, start + 150)
        return cross_entropy(model(features[scenes, :, frames]).transpose(1, 2), labels[scenes, frames])

    fit(model, loss_of_step, 400, 1e-2)
    right = (model(features[:100]).argmax(2) == labels[:100]).float().mean()
    print(f"{right:.1%} of the frames of 100 unseen scenes are right")
    export(
        model,
        "detector.onnx",
        {"features": features[:1]},
        "speech",
        {"features": {2: "time"}, "speech": {1: "time"}},
    )
    write_sample()


if __name__ == "__main__":
    main()
