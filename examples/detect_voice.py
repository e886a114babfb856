"""Says when speech starts and stops in sound, as it arrives.

From a microphone: arecord -f S16_LE -r 16000 | python detect_voice.py -
"""

import argparse
import sys
import time
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from inputs import HOP, SAMPLE_RATE, WINDOW, Floats, log_mel

import unbent

HERE = Path(__file__).parent
CHUNK = SAMPLE_RATE // 20
# How much likelier, as a logarithm, the other state must be for a change to count.
MARGIN = 2.0


def feature_chunks(sound: wave.Wave_read) -> Iterator[Floats]:
    pending = np.zeros(0, np.float32)
    while data := sound.readframes(CHUNK):
        pending = np.append(pending, np.frombuffer(data, np.int16, len(data) // 2) / np.float32(32768))
        if len(pending) >= WINDOW:
            features = log_mel(pending)
            pending = pending[features.shape[1] * HOP :]
            yield features


def listen(sound: wave.Wave_read) -> None:
    stream = unbent.InferenceSession(HERE / "models/detector.onnx").stream({"features": 2})
    speaking, frames, busy = False, 0, 0.0
    for features in feature_chunks(sound):
        start = time.perf_counter()
        (logits,) = stream.push({"features": features[None]})
        busy += time.perf_counter() - start
        for silence, speech in logits[0]:
            if (silence - speech if speaking else speech - silence) > MARGIN:
                speaking = not speaking
                print(
                    f"{frames * HOP / SAMPLE_RATE:6.2f} s  speech {'starts' if speaking else 'stops'}",
                    flush=True,
                )
            frames += 1
    print(f"{frames * HOP / SAMPLE_RATE:.1f} s of sound took {1e3 * busy:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "sound", nargs="?", default=str(HERE / "sample.wav"), help="a WAV file, or - for a pipe"
    )
    source = parser.parse_args().sound
    with wave.open(sys.stdin.buffer if source == "-" else source, "rb") as sound:
        if (sound.getnchannels(), sound.getsampwidth(), sound.getframerate()) != (1, 2, SAMPLE_RATE):
            parser.error(
                f"expected one channel of 16 bits at {SAMPLE_RATE} Hz, found {sound.getparams()[:3]}"
            )
        listen(sound)


if __name__ == "__main__":
    main()
