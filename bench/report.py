"""The results as Markdown tables."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from cases import EVERY_CASE
from engines import ENGINES, PEERS, rivals
from measure import Result, Settings

Results = dict[str, Result]


@dataclass
class Report:
    processor: str
    fma_peak: float
    """GFLOP/s on the benchmark's threads."""
    settings: Settings
    cases: dict[str, Results]

    @property
    def ours(self) -> list[str]:
        return [name for name in self.settings.engines if name not in PEERS]


def advantage(results: Results, engine: str, figure: str = "ms") -> float | None:
    """The best peer's figure over this engine's."""
    peers: list[float] = [
        getattr(results[name], figure)
        for name in rivals(engine)
        if name in results and not results[name].failure
    ]
    own: float = getattr(results[engine], figure)
    return min(peers) / own if peers and not results[engine].failure else None


def mean_advantage(report: Report, engine: str, figure: str) -> float | None:
    known = [value for results in report.cases.values() if (value := advantage(results, engine, figure))]
    return statistics.geometric_mean(known) if known else None


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def cell(result: Result, figure: str) -> str:
    if result.failure:
        return result.failure.split(":")[0]
    return f"{result.error:.0e}" if figure == "error" else number(getattr(result, figure))


def ratio(value: float | None) -> str:
    return f"{value:.2f}×" if value else ""


def share_of_peak(report: Report, case: str) -> str:
    work, result = EVERY_CASE[case].gigaflops, report.cases[case]["unbent"]
    copies = {"timed": 1, "batch8": 8}.get(report.settings.workload)
    if not (work and copies and report.fma_peak) or result.failure:
        return ""
    return f"{1e3 * work * copies / result.ms / report.fma_peak:.0%}"


def table(report: Report, figure: str, extra: dict[str, Callable[[str], str]]) -> str:
    engines = report.settings.engines
    ours = [] if figure == "error" else report.ours
    ratios = [f"Best peer / {ENGINES[name].title}" for name in ours]
    rows = [["Case", *(ENGINES[name].title for name in engines), *ratios, *extra]]
    for case, results in report.cases.items():
        figures = [cell(results[name], figure) for name in engines]
        ratios = [ratio(advantage(results, name, figure)) for name in ours]
        rows.append([case, *figures, *ratios, *(column(case) for column in extra.values())])
    if ours and len(report.cases) > 1:
        means = [ratio(mean_advantage(report, name, figure)) for name in ours]
        rows.append(["Geometric mean", *[""] * len(engines), *means, *[""] * len(extra)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(
        "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) + " |"
        for row in rows
    )


def markdown(report: Report) -> str:
    settings = report.settings
    everything = [
        (case, name, result) for case, results in report.cases.items() for name, result in results.items()
    ]
    versions = {ENGINES[name].title: result.version for _, name, result in everything if result.version}
    failures = [
        f"- {case}, {ENGINES[name].title}: {result.failure}"
        for case, name, result in everything
        if result.failure
    ]
    peak: dict[str, Callable[[str], str]] = {"Share of FMA peak": lambda case: share_of_peak(report, case)}
    has_work = any(EVERY_CASE[case].gigaflops for case in report.cases)
    parts = [
        f"{report.processor}, threads: {settings.threads}, FMA peak: {report.fma_peak:.0f} GFLOP/s, "
        f"workload: {settings.workload}.\n"
        + ", ".join(f"{title} {version}" for title, version in versions.items())
        + ".",
        "Median time of a run, in ms:",
        table(report, "ms", peak if report.ours and has_work else {}),
        "L2 distance from the right answer, as a share of its norm:",
        table(report, "error", {}),
        "Load to first answer, in ms:",
        table(report, "load_ms", {}),
        "Peak memory of the process, in MiB:",
        table(report, "peak_mib", {}),
    ]
    return "\n\n".join(parts + ["\n".join(failures)] * bool(failures)) + "\n"
