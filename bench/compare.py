"""Times Unbent beside ONNX Runtime, OpenVINO and tract on the zoo and other suites."""

import argparse
import json
import os
import platform
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import chart
from cases import EVERY_CASE, SUITES, WORKLOADS
from engines import PEERS, is_exact
from measure import Settings, measure
from report import Report, cell, markdown


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add(
        "cases", nargs="*", metavar="CASE", help=f"cases, or these suites: {', '.join(SUITES)} (default: zoo)"
    )
    add("--peers", default=",".join(PEERS), help="names with commas, or 'none' (default: %(default)s)")
    add("--peers-only", action="store_true", help="leave Unbent out")
    add("--fp16", action="store_true", help="also time Unbent in fp16, and OpenVINO at its defaults")
    add("--threads", type=int, default=min(2, len(os.sched_getaffinity(0))), help="(default: %(default)s)")
    add("--rounds", type=int, default=3, help="turns that each engine gets (default: %(default)s)")
    add("--seconds", type=float, default=0.5, help="length of a turn (default: %(default)s)")
    add(
        "--patience", type=float, default=20, help="seconds to wait for a first answer (default: %(default)s)"
    )
    add(
        "--workload",
        choices=WORKLOADS,
        default="timed",
        help="io.npz, eight copies of it, or a new length at each call",
    )
    add("--json", type=Path, metavar="FILE", help="write every figure")
    add("--markdown", type=Path, metavar="FILE", help="write the tables")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the speed against the best peer")
    # ./dev gives these.
    add("--zoo", type=Path, required=True, help=argparse.SUPPRESS)
    add("--fma-peak", type=Path, required=True, help=argparse.SUPPRESS)
    add("--list-missing", choices=SUITES, help=argparse.SUPPRESS)
    args = parser.parse_args()

    args.peers = [] if args.peers == "none" else args.peers.split(",")
    args.cases = [case for name in args.cases or ["zoo"] for case in SUITES.get(name, [name])]
    unknown = [name for name in args.peers if name not in PEERS] + [
        name for name in args.cases if name not in EVERY_CASE
    ]
    if unknown:
        parser.error(f"no peer or case is named {', '.join(unknown)}")
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    if args.peers_only and args.chart:
        parser.error("--chart needs Unbent's times")
    args.peers = [name for name in args.peers if args.fp16 or is_exact(name)]
    args.cases = [name for name in args.cases if EVERY_CASE[name].has(args.workload)]
    return args


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next(
        (line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine()
    )


def main() -> int:
    args = arguments()
    if args.list_missing:
        needed = {*args.cases, *(name.removesuffix("_int8") for name in args.cases)}
        wanted = (name for name in SUITES[args.list_missing] if name in needed)
        print(*(name for name in wanted if not (args.zoo / name / "model.onnx").exists()))
        return 0
    ours = [] if args.peers_only else ["unbent", "unbent-fp16"] if args.fp16 else ["unbent"]
    settings = Settings(
        ours + args.peers, args.workload, args.threads, args.rounds, args.seconds, args.patience
    )
    peak = float(subprocess.check_output([args.fma_peak, str(args.threads)]))
    report = Report(processor(), peak, settings, {})
    for case in args.cases:
        results = report.cases[case] = measure(args.zoo / case, settings)
        print(
            f"{case}:",
            ", ".join(f"{name} {cell(result, 'ms')}" for name, result in results.items()),
            file=sys.stderr,
        )

    print(markdown(report))
    if args.json:
        args.json.write_text(json.dumps(asdict(report), indent=1) + "\n")
    if args.markdown:
        args.markdown.write_text(markdown(report))
    if args.chart:
        args.chart.write_text(chart.svg(report))
    return int(any(results[name].failure for results in report.cases.values() for name in ours))


if __name__ == "__main__":
    sys.exit(main())
