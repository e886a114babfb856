"""The suites of cases, and the workloads that are made from their timed inputs."""

import random
from dataclasses import dataclass

import numpy as np
from answers import Arrays

WORKLOADS = ("timed", "batch8", "varying")


@dataclass(frozen=True)
class Case:
    gigaflops: float | None = None
    """Of the products and convolutions as the model writes them; skipping work can beat the peak."""
    batched: bool = False
    lengths: dict[str, int] | None = None
    """The axis of each input whose length is free."""
    padding_mask: str | None = None
    """An input whose zeros mark the rows of the outputs that need not be computed."""

    def has(self, workload: str) -> bool:
        return {"timed": True, "batch8": self.batched, "varying": self.lengths is not None}[workload]


TEXT = {"ids": 1, "mask": 1}
TIME_FIRST = {"emissions": 0, "mask": 0}
CASES = {
    "parseq_traced": Case(8.2, batched=True),
    "parseq_loop": Case(6.74, batched=True),
    "parseq_stock": Case(8.1, batched=True),
    "swinv2": Case(11.9, batched=True),
    "swinv2_pyramid": Case(57.2),
    "swin": Case(8.98),
    "minilm": Case(2.87, batched=True, lengths=TEXT),
    "whisper_encoder": Case(36.9),
    "llama_prefill": Case(38.7, batched=True, lengths=TEXT),
    "resnet50": Case(8.18, batched=True),
    "mobilenetv3": Case(0.433, batched=True),
    "generate": Case(batched=True, lengths={"prompt": 1}),
    "viterbi": Case(batched=True, lengths=TIME_FIRST),
    "doubling": Case(),
    "masked_scatter": Case(batched=True, lengths={"text": 1, "marked": 1}),
    "voice_detector": Case(0.2, lengths={"features": 2}),
}
FIELD = {
    name: Case() for name in ("unet_2d", "unet_3d", "optical_flow", "wav2vec2", "log_mel", "reranker")
} | {
    "embedder": Case(padding_mask="mask"),
    "vit_small": Case(batched=True),
    "darknet": Case(batched=True),
    "text_lines": Case(),
}
FAMILIES = dict.fromkeys(
    """convnext deberta densenet efficientformer efficientnet ghostnet gpt2 hrnet inception mixer mobilenetv2
    mobilevit poolformer pvt qwen regnet repvgg resnext segformer t5""".split(),  # noqa: SIM905
    Case(),
)
INT8 = {f"{name}_int8": Case() for name in ("resnet50", "unet_2d", "darknet", "mobilenetv2")}
SUITES = {"zoo": CASES, "field": FIELD, "families": FAMILIES, "int8": INT8}
EVERY_CASE = CASES | FIELD | FAMILIES | INT8


def padding_mask(name: str) -> str | None:
    return EVERY_CASE.get(name, Case()).padding_mask


def batch_of_eight(case: Case, arrays: Arrays) -> Arrays:
    """Eight copies of the inputs, and so of the answers."""
    lengths = case.lengths or {}
    return {
        name: np.concatenate([array] * 8, axis=1 if lengths.get(name) == 0 else 0) if array.ndim else array
        for name, array in arrays.items()
    }


def varying_lengths(case: Case, feed: Arrays, count: int) -> list[Arrays]:
    """The inputs cut to between half and all of their length, with no length again before all were used."""
    axes = case.lengths or {}
    full = next(feed[name].shape[axis] for name, axis in axes.items())
    lengths = random.Random(0).sample(range(full // 2, full), full - full // 2)
    return [
        feed | {name: feed[name][(slice(None),) * axis + (slice(length),)] for name, axis in axes.items()}
        for length in (lengths * count)[:count]
    ]
