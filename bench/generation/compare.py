"""Times tokens and prompts beside ONNX Runtime, llama.cpp and the speed of memory.

It takes decoders as optimum or onnxruntime-genai's builder export them. llama.cpp reads MODEL.gguf, if that lies
beside MODEL.onnx.
"""

import argparse
import itertools
import math
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from apart import in_child

from generation.engines import ENGINES, STEPS, Engine, Tokens
from generation.model import Model, describe

PATIENCE_SECONDS = 600
PEERS = ("onnxruntime binding", "llama.cpp")


@dataclass(frozen=True)
class Times:
    """In milliseconds."""

    load: float
    """Until the first token of a short prompt."""
    tokens: dict[int, float]
    """By the positions in the cache."""
    speeds: dict[int, float]
    """Bytes a second that memory gave just after each of those: a host may move its guest between cores."""
    prompt: float
    reply: list[int]
    """Its first tokens, for the short prompt."""


def bandwidth(threads: int) -> float:
    """Bytes a second that so many threads read together, from far more memory than any cache holds."""
    parts = np.ones((threads, (1 << 29) // 4 // threads), np.int32)
    time.sleep(0.01)  # until an engine's threads have stopped spinning
    best, cpus = math.inf, itertools.cycle(os.sched_getaffinity(0))
    with ThreadPoolExecutor(threads, initializer=lambda: os.sched_setaffinity(0, {next(cpus)})) as pool:
        for _ in range(7):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            best = min(best, time.perf_counter() - start)
    return parts.nbytes / best


def prompt_of(length: int) -> Tokens:
    """A cycle, which a trained model goes on with in any format."""
    return 40 + np.arange(length)[None] % 7


def token_ms(engine: Engine, positions: int) -> float:
    stamps = [time.perf_counter() for _ in engine(prompt_of(max(positions - STEPS // 2, 1)))]
    return 1e3 * float(np.median(np.diff(stamps)))


def prompt_ms(engine: Engine, length: int) -> float:
    """Until the first token."""
    start = time.perf_counter()
    next(engine(prompt_of(length)))
    return 1e3 * (time.perf_counter() - start)


def measure(name: str, model: Model, positions: list[int], args: argparse.Namespace) -> Times:
    start = time.perf_counter()
    engine = ENGINES[name](model, args.threads)
    steps = engine(prompt_of(32))
    first = next(steps)
    load = 1e3 * (time.perf_counter() - start)
    reply = [first, *steps][:4]
    tokens, speeds = {}, {}
    for at in positions:
        tokens[at] = token_ms(engine, at)
        speeds[at] = bandwidth(args.threads) if name == "generate" else 0
    return Times(load, tokens, speeds, min(prompt_ms(engine, args.prompt) for _ in range(2)), reply)


def compare(model: Model, args: argparse.Namespace) -> dict[str, Times]:
    """Medians of interleaved rounds, each in a new process, since the idle threads of another engine would spin."""
    rounds: dict[str, list[Times]] = {name: [] for name in ENGINES}
    if not model.path.with_suffix(".gguf").exists():
        del rounds["llama.cpp"]
    for _ in range(args.rounds):
        for name, times in list(rounds.items()):
            positions = args.positions if name in ("generate", *PEERS) else args.positions[-1:]
            result = in_child(PATIENCE_SECONDS, measure, name, model, positions, args)
            if isinstance(result, str):
                if name not in ("onnxruntime run", *PEERS):
                    raise SystemExit(f"{name} fails on {model.path}: {result}")
                print(f"{name} fails on {model.path}: {result}", file=sys.stderr)
                del rounds[name]
            else:
                times.append(result)
    return {
        name: Times(
            statistics.median(each.load for each in times),
            {at: statistics.median(each.tokens[at] for each in times) for at in times[0].tokens},
            {at: statistics.median(each.speeds[at] for each in times) for at in times[0].tokens},
            statistics.median(each.prompt for each in times),
            times[0].reply,
        )
        for name, times in rounds.items()
    }


def row(model: Model, work: str, ours: float, peers: list[float | None], floor: float | None = None) -> str:
    best = min(filter(None, peers), default=None)
    cells = [f"{ms:.3g}" if ms and ms < 1000 else f"{ms:.0f}" if ms else "" for ms in (ours, *peers)]
    cells += [
        f"{best / ours:.2f}×" if best else "",
        *((f"{floor:.3g}", f"{floor / ours:.0%}") if floor else ("", "")),
    ]
    return f"| {model.path.parent.name} | {work} | {' | '.join(cells)} |"


def report(model: Model, times: dict[str, Times], args: argparse.Namespace) -> list[str]:
    own, peers, longest = times["generate"], [times.get(name) for name in PEERS], args.positions[-1]
    lines = [
        row(
            model,
            f"a token at {at}",
            ms,
            [peer.tokens[at] if peer else None for peer in peers],
            1e3 * model.bytes_at(at) / own.speeds[at],
        )
        for at, ms in own.tokens.items()
    ]
    for way in ("run", "binding"):
        ours, theirs = times[f"unbent {way}"], times.get(f"onnxruntime {way}")
        lines.append(
            row(
                model,
                f"the same by {way}",
                ours.tokens[longest],
                [theirs.tokens[longest] if theirs else None, None],
            )
        )
    lines.append(
        row(
            model, f"a prompt of {args.prompt}", own.prompt, [peer.prompt if peer else None for peer in peers]
        )
    )
    lines.append(row(model, "load to first token", own.load, [peer.load if peer else None for peer in peers]))
    lines += [
        f"{name} replies {each.reply}, and generate {own.reply}"
        for name, each in times.items()
        if each.reply != own.reply
    ]
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench --generation", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", type=Path, metavar="MODEL.onnx", help="(default: SmolLM2 in four formats)")
    add("--usual", type=Path, help="the folder of those four")
    add("--threads", type=int, default=2)
    add("--positions", type=int, nargs="+", default=[32, 512, 2000])
    add("--prompt", type=int, default=512)
    add("--rounds", type=int, default=3)
    args = parser.parse_args()

    print(
        "| Model | Work | Unbent, ms | ONNX Runtime, ms | llama.cpp, ms | Ratio | Floor, ms | Of bandwidth |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for model in map(describe, args.models or sorted(args.usual.glob("*/model.onnx"))):
        print("\n".join(report(model, compare(model, args), args)), flush=True)


if __name__ == "__main__":
    main()
