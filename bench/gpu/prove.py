"""Checks and times Unbent on this machine's GPU, the most valuable work first, and stops in time.

Each result is written as it comes. A later call does what is left, and then what failed.
The status is 0 if all is done and right, 1 if a job failed or a part ran nothing, and 3 if jobs are left.
"""

import argparse
import ctypes
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from gpu.jobs import BUNDLE, ENGINES, PARTS, Job, plan
from gpu.results import Results
from gpu.worker import Worker

SECONDS_TO_STOP = 3


def missing_libraries(work: Path) -> Path:
    """Links to those of the engine's libraries that this machine lacks. The others must not hide Python's."""
    folder = Path(tempfile.mkdtemp(dir=work))
    for library in (BUNDLE / "engine/libraries").iterdir():
        try:
            ctypes.CDLL(library.name)
        except OSError:
            (folder / library.name).symlink_to(library)
    return folder


def environment(work: Path, rehearses: bool) -> dict[str, str]:
    """NVIDIA's libraries may be the ones that pip installed beside PyTorch."""
    wheels = [path for entry in sys.path for path in Path(entry).glob("nvidia/*/lib")]
    given = filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    libraries = [BUNDLE / "engine", *given, *wheels, missing_libraries(work)]
    return {"UNBENT_KERNEL_CACHE": str(work / "kernels"), "OMP_NUM_THREADS": "4", **os.environ} | {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        "PYTHONPATH": os.pathsep.join([str(BUNDLE), str(BUNDLE / "zoo")]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "UNBENT_PROOF_WORK": str(work),
        "UNBENT_PROOF_PEERS": "cpu" if rehearses else "cuda",
    }


def run_round(jobs: list[Job], workers: list[Worker], results: Results, deadline: float) -> None:
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers[: len(jobs)]:
        idle.put(worker)

    def run(job: Job) -> None:
        seconds = min(job.seconds, deadline - time.monotonic())
        if seconds <= 0:
            return
        worker, start = idle.get(), time.monotonic()
        outcome = worker.run(job, seconds)
        idle.put(worker)
        if outcome is None and seconds < job.seconds:
            return
        outcome = outcome or {"verdict": "failed", "cause": f"it took over {seconds:.0f} s"}
        if job.is_peers and outcome["verdict"] == "failed":
            outcome = {"verdict": "skipped", "cause": f"{job.engine} failed: {outcome['cause']}"}
        results.add(job, outcome | {"seconds": round(time.monotonic() - start, 1)})

    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(run, jobs))


def status_of(results: Results, parts: list[str]) -> int:
    tallies = {part: results.tally(part) for part in parts}
    empty = [part for part, tally in tallies.items() if not tally["passed"] + tally["failed"] + tally["left"]]
    left = sum(tally["left"] for tally in tallies.values())
    if empty:
        print(f"These parts ran nothing: {', '.join(empty)}")
    if left:
        print(
            f"{left} jobs are left. Call again with this --out, or with --resume and a copy of results.jsonl."
        )
    return 1 if empty or any(tally["failed"] for tally in tallies.values()) else 3 if left else 0


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--minutes", type=float, default=8, help="the most that this call takes (default: 8)")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for results.jsonl, summary.txt and log.txt"
    )
    parser.add_argument(
        "--resume", type=Path, nargs="+", default=[], metavar="FILE", help="earlier calls' results.jsonl"
    )
    parser.add_argument("--only", nargs="+", default=[], metavar="CASE", help="these cases alone")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="those to time")
    parser.add_argument("--workers", type=int, default=min(8, os.cpu_count() or 1), help="processes at once")
    parser.add_argument(
        "--work",
        type=Path,
        default=BUNDLE.with_name("gpu-proof"),
        metavar="DIR",
        help="for exports and kernels",
    )
    parser.add_argument("--rehearse", action="store_true", help="on the emulator: the peers run on the CPU")
    return parser


def main() -> int:
    start, parser = time.monotonic(), make_parser()
    args = parser.parse_args()
    deadline, parts = start + 60 * args.minutes - SECONDS_TO_STOP, args.parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    if absent := [str(path) for path in args.resume if not path.is_file()]:
        parser.error(f"there is no file {', '.join(absent)}")
    if args.workers < 1 or not deadline > start:
        parser.error(f"expected at least one worker, and more than {SECONDS_TO_STOP} seconds")
    build, python = (BUNDLE / "build.txt").read_text().split()
    if python != (running := "{}.{}".format(*sys.version_info)):
        parser.error(
            f"the bundle is for Python {python}, and this is {running}: ./dev gpu-bundle python{running}"
        )
    try:
        rounds = [jobs for jobs in plan(args.only, args.engines) if jobs[0].part in parts]
    except ValueError as error:
        parser.error(str(error))
    for folder in (args.out, args.work):
        folder.mkdir(parents=True, exist_ok=True)

    with ExitStack() as stack:
        log, variables = (
            stack.enter_context((args.out / "log.txt").open("ab")),
            environment(args.work.resolve(), args.rehearse),
        )
        workers = [Worker(variables, log) for _ in range(args.workers)]
        for worker in workers:
            stack.callback(worker.stop)
        machine = workers[0].run(Job("", "machine", "checks.machine"), min(120, deadline - start))
        if machine is None or machine["verdict"] != "passed":
            print(
                f"No session could be made on the GPU: {machine['cause'] if machine else 'the time ran out'}"
            )
            return 1
        results = Results(
            args.out, args.resume, [job for jobs in rounds for job in jobs], build, machine["gpu"]
        )
        failed = [[job for job in jobs if results.verdict(job) == "failed"] for jobs in rounds]
        # Another machine may have what the last one lacked. A peer that failed would only waste the time again.
        left = [
            [job for job in jobs if results.verdict(job) in ("left", *["skipped"] * (not job.is_peers))]
            for jobs in rounds
        ]
        for jobs in left + failed:
            run_round(jobs, workers, results, deadline)
    print(results.summary(), end="")
    return status_of(results, parts)


if __name__ == "__main__":
    sys.exit(main())
