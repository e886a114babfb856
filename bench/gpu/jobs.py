"""The proof's jobs, the most valuable first. A job is a call that a worker makes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parents[1]
# The cases that have targets, with the batches at which they are timed.
LEADING = {
    "swinv2": (1, 32),
    "minilm": (1, 32),
    "swin": (1,),
    "parseq_loop": (1,),
    "generate": (1,),
    "viterbi": (1,),
}
PRECISIONS = ("fp16", "fp32")
ENGINES = ("unbent", "eager", "compile", "onnxruntime", "tensorrt")
PARTS = ("instructions", "answers", "python", "timings", "sanitizer", "rest")


class Skipped(Exception):
    """This machine lacks what the job needs."""


@dataclass(frozen=True)
class Job:
    part: str
    name: str
    function: str
    arguments: tuple[Any, ...] = ()
    seconds: float = 240
    """After which it counts as hung."""
    engine: str = ""
    """For a timing: whose it is."""

    @property
    def is_peers(self) -> bool:
        return self.engine not in ("", "unbent")


def work_folder() -> Path:
    """For what a machine can make again: exports and kernels."""
    return Path(os.environ["UNBENT_PROOF_WORK"])


def _lines(file: str) -> list[str]:
    return (BUNDLE / file).read_text().split()


def _answers(part: str, source: str, names: list[str]) -> Iterator[Job]:
    for precision in PRECISIONS:
        for name in names:
            yield Job(part, f"{source} {name} {precision}", "checks.answers", (source, name, precision))


def _timings(part: str, names: list[str], precision: str, engines: list[str]) -> Iterator[Job]:
    for name in names:
        for batch in LEADING.get(name, (1,)):
            for engine in engines:
                title, arguments = f"{name} {precision} batch {batch}", (name, precision, batch)
                yield Job(part, f"{title} {engine}", "timing.measure", (*arguments, engine), 330, engine)
                if engine == "unbent" and part == "timings":
                    yield Job(part, f"{title} profile", "timing.profile", arguments, 330, engine)


def _sanitizer(names: list[str]) -> Iterator[Job]:
    for tool in ("memcheck", "racecheck"):
        for start in range(0, len(names), 6):
            group = names[start : start + 6]
            yield Job("sanitizer", f"{tool} {' '.join(group)}", "checks.sanitize", (tool, group))


def plan(only: list[str], engines: list[str]) -> list[list[Job]]:
    """Rounds of jobs. Those of one round may run at once."""

    def chosen(names: list[str]) -> list[str]:
        return [name for name in names if name in only or not only]

    small, zoo = chosen(sorted(os.listdir(BUNDLE / "cases"))), chosen(_lines("zoo/names.txt"))
    if unknown := set(only) - {*small, *zoo}:
        raise ValueError(f"there is no case {', '.join(sorted(unknown))}")
    leading, others = [name for name in LEADING if name in zoo], [name for name in zoo if name not in LEADING]
    # A peer that compiles takes minutes, so each has a round of its own.
    turns = [
        [engine for engine in turn if engine in engines] for turn in (ENGINES[:2], ENGINES[2:3], ENGINES[3:])
    ]
    rounds = [
        [Job("instructions", "instructions", "checks.instructions", seconds=60)],
        [*_answers("answers", "small", small), *_answers("answers", "zoo", leading)],
        *([Job("python", name, "streams.check", (name,), 60)] for name in _lines("checks.txt")),
        *(list(_timings("timings", leading, "fp16", turn)) for turn in turns),
        list(_sanitizer(small)),
        list(_answers("rest", "zoo", others)),
        *([*_timings("rest", others, "fp16", turn), *_timings("rest", zoo, "fp32", turn)] for turn in turns),
    ]
    return [jobs for jobs in rounds if jobs]
