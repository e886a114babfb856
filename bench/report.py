"""The results as Markdown tables."""

from collections.abc import Callable
from dataclasses import dataclass

from cases import CASES
from engines import ENGINES, PEERS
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
        getattr(results[name], figure) for name in PEERS if name in results and not results[name].failure
    ]
    own: float = getattr(results[engine], figure)
    return min(peers) / own if peers and not results[engine].failure else None


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def cell(result: Result, figure: str) -> str:
    return result.failure.split(":")[0] if result.failure else number(getattr(result, figure))


def ratio(value: float | None) -> str:
    return f"{value:.2f}×" if value else ""


def share_of_peak(report: Report, case: str) -> str:
    work, result = CASES[case].gigaflops, report.cases[case]["unbent"]
    copies = {"timed": 1, "batch8": 8}.get(report.settings.workload)
    if not (work and copies and report.fma_peak) or result.failure:
        return ""
    return f"{1e3 * work * copies / result.ms / report.fma_peak:.0%}"


def table(report: Report, figure: str, extra: dict[str, Callable[[str], str]]) -> str:
    engines = report.settings.engines
    ratios = [f"Best peer / {ENGINES[name].title}" for name in report.ours]
    rows = [["Case", *(ENGINES[name].title for name in engines), *ratios, *extra]]
    for case, results in report.cases.items():
        figures = [cell(results[name], figure) for name in engines]
        ratios = [ratio(advantage(results, name, figure)) for name in report.ours]
        rows.append([case, *figures, *ratios, *(column(case) for column in extra.values())])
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
    parts = [
        f"{report.processor}, threads: {settings.threads}, FMA peak: {report.fma_peak:.0f} GFLOP/s, "
        f"workload: {settings.workload}.\n"
        + ", ".join(f"{title} {version}" for title, version in versions.items())
        + ".",
        "Median time of a run, in ms:",
        table(report, "ms", peak if report.ours else {}),
        "Load to first answer, in ms:",
        table(report, "load_ms", {}),
        "Peak memory of the process, in MiB:",
        table(report, "peak_mib", {}),
    ]
    return "\n\n".join(parts + ["\n".join(failures)] * bool(failures)) + "\n"
