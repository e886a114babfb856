"""Times every operator beside ONNX Runtime, and prints the worst first."""

import argparse
import ctypes
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from answers import Arrays
from apart import in_child
from engines import ENGINES, Job, import_engine

from operators.catalogue import SIDES, catalogue
from operators.rows import LATEST_OPSETS

# A row is a cliff past these ratios, unless the difference is too small to matter.
MOST_TIME, NEGLIGIBLE_US = 1.25, 5
MOST_MEMORY, NEGLIGIBLE_MIB = 2, 4
PATIENCE_SECONDS = 10
TRIES = 3
RANDOM = re.compile("Random|Bernoulli|Multinomial")


@dataclass(frozen=True)
class Timing:
    us: float
    mib: float
    """What loading and running added to the process at its peak."""


@dataclass(frozen=True)
class Result:
    name: str
    ours: Timing | None
    peer: Timing
    failure: str = ""

    @property
    def ratio(self) -> float:
        return self.ours.us / self.peer.us if self.ours else float("inf")

    @property
    def is_slow(self) -> bool:
        return not self.ours or self.ours.us > max(MOST_TIME * self.peer.us, self.peer.us + NEGLIGIBLE_US)

    @property
    def is_large(self) -> bool:
        limit = max(MOST_MEMORY * self.peer.mib, self.peer.mib + NEGLIGIBLE_MIB)
        return self.ours is not None and self.ours.mib > limit


def memory_mib(field: str) -> float:
    """Without the pages of libraries, which other sessions would share."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return (int(status[field].split()[0]) - int(status["RssFile"].split()[0])) / 1024


def samples(output: Any) -> Any:
    """The shape of an output and a few of its elements."""
    if isinstance(output, list):
        output = np.array([list(each.values()) if isinstance(each, dict) else each for each in output])
    return output.shape, output.ravel()[:: output.size // 1009 + 1].copy()


def time_engine(load: Callable[[], Any], feed: Arrays, seconds: float) -> tuple[Timing, list[Any]]:
    ctypes.CDLL(None).malloc_trim(0)  # else what the parent freed would be used without showing
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    before = memory_mib("VmRSS")
    run = load()
    answers = [samples(output) for output in run(feed)]
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        run(feed)
        times.append(time.perf_counter() - start)
    # A low quantile, since other programs can only add time.
    return Timing(1e6 * sorted(times)[len(times) // 4], memory_mib("VmHWM") - before), answers


def difference(found: list[Any], answers: list[Any]) -> str:
    """A coarse check that both did the same work; the tests judge accuracy."""
    for index, ((shape, ours), (expected, theirs)) in enumerate(zip(found, answers, strict=True)):
        if shape != expected:
            return f"output {index} has shape {shape}, not {expected}"
        if theirs.dtype.kind == "f":
            slack = 5e-3 * np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max(initial=0)
            same = np.isclose(ours, theirs, 0, slack, equal_nan=True)
        else:
            # A rounding may fall either way.
            same = abs(ours.astype(int) - theirs) <= 1 if theirs.dtype == np.uint8 else ours == theirs
        if same.sum() < 0.98 * same.size:
            return f"output {index} differs"
    return ""


def sweep(pattern: str, threads: int, seconds: float) -> Iterator[Result]:
    """Leaves out the rows that ONNX Runtime refuses."""
    modules = {name: import_engine(ENGINES[name], threads)[0] for name in ("unbent", "onnxruntime")}

    def measure(engine: str, model: bytes, feed: Arrays) -> Any:
        job = Job(model, threads, None)
        return in_child(
            PATIENCE_SECONDS, time_engine, lambda: ENGINES[engine].load(modules[engine], job), feed, seconds
        )

    def best_timing(engine: str, model: bytes, feed: Arrays) -> Timing:
        timings: list[Timing] = [measure(engine, model, feed)[0] for _ in range(TRIES)]
        return min(timings, key=lambda timing: timing.us)

    for size in SIDES:
        for row in catalogue(size):
            words = [row.operator.removeprefix("ai.onnx.ml:"), row.dtype, row.detail, size]
            names = {sizes: ", ".join(filter(None, [*words, sizes])) for sizes in ("fixed", "open")}
            wanted = [sizes for sizes, name in names.items() if re.search(pattern, name)]
            feed, constants = row.arrays() if wanted else ({}, {})
            for sizes in wanted:
                for opset in LATEST_OPSETS:
                    model = row.model(feed, constants, sizes == "open", opset)
                    peer = measure("onnxruntime", model, feed)
                    if not isinstance(peer, str):
                        break
                else:
                    break
                ours = measure("unbent", model, feed)
                if isinstance(ours, str):
                    yield Result(names[sizes], None, peer[0], ours)
                    continue
                failure = "" if RANDOM.search(row.operator) else difference(ours[1], peer[1])
                result = Result(names[sizes], ours[0], peer[0], failure)
                if result.is_slow:
                    # Among thousands of rows some are disturbed, so each engine gets the best of a few tries.
                    again = {engine: best_timing(engine, model, feed) for engine in modules}
                    result = replace(result, ours=again["unbent"], peer=again["onnxruntime"])
                yield result


def report(results: list[Result], worst: int) -> str:
    lines = [
        "| Row | Unbent, µs | ONNX Runtime, µs | Ratio | Unbent, MiB | ONNX Runtime, MiB |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    timed = [result for result in results if result.ours]
    for each in sorted(timed, key=lambda each: (each.is_slow or each.is_large, each.ratio), reverse=True)[
        :worst
    ]:
        assert each.ours
        figures = (each.ours.us, each.peer.us, each.ratio, each.ours.mib, each.peer.mib)
        lines.append("| {} | {:.1f} | {:.1f} | {:.2f} | {:.1f} | {:.1f} |".format(each.name, *figures))
    lines += ["", *(f"{result.name}: {result.failure}" for result in results if result.failure)]
    mean = statistics.geometric_mean(1 / result.ratio for result in timed) if timed else 0
    lines.append(
        f"{len(results)} rows: {sum(result.is_slow for result in timed)} over {MOST_TIME}× the time, "
        f"{sum(result.is_large for result in timed)} over {MOST_MEMORY}× the memory, "
        f"{sum(bool(result.failure) for result in results)} refused or different. "
        f"Geometric mean: {mean:.2f}× as fast."
    )
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench --operators", description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", help="only the rows whose names this regular expression finds")
    add("--threads", type=int, default=min(2, len(os.sched_getaffinity(0))), help="(default: %(default)s)")
    add("--seconds", type=float, default=0.01, help="for each engine and row (default: %(default)s)")
    add("--worst", type=int, default=40, help="rows to print (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="write every figure")
    args = parser.parse_args()
    results = list(sweep(args.pattern, args.threads, args.seconds))
    if not results:
        parser.error(f"no row that ONNX Runtime runs matches '{args.pattern}'")
    print(report(results, args.worst))
    if args.json:
        args.json.write_text(json.dumps([asdict(result) for result in results], indent=1) + "\n")
    return int(any(result.failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
