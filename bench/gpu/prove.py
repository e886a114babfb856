"""Checks and times Unbent on this machine's GPU. A failure does not stop the rest.

Each part has a limit of time, under which it says what it had to skip. Results go to results/PART.json.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parents[1]
ENGINE = BUNDLE / "engine/unbent"
RESULTS = BUNDLE / "results"
ZOO = RESULTS / "zoo"
# Timed first, and in fp16 first. The first two are also timed at batch 32.
LEADING = ["swinv2", "minilm", "swin", "parseq_loop", "generate", "viterbi"]
PRECISIONS = {"fp16": ["--fp16"], "fp32": []}
Job = tuple[str, list[Any]]


def environment(program: Any) -> dict[str, str]:
    """NVIDIA's libraries may be the ones that pip installed beside PyTorch. Python must not get the engine's."""
    wheels = [str(path) for entry in sys.path for path in Path(entry).glob("nvidia/*/lib")]
    own = [] if program == sys.executable else [str(ENGINE.parent)]
    libraries = [*own, *filter(None, [os.environ.get("LD_LIBRARY_PATH")]), *wheels]
    return {"UNBENT_KERNEL_CACHE": str(RESULTS / "kernels"), **os.environ} | {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "PYTHONPATH": os.pathsep.join([str(BUNDLE), str(BUNDLE / "zoo")]),
        "ORT_DISABLE_TELEMETRY": "1",
    }


def cases_in(folder: Path, args: argparse.Namespace) -> list[Path]:
    cases = [model.parent for model in sorted(folder.glob("*/model.onnx"))]
    chosen = [case for case in cases if not args.only or case.name in args.only]
    return sorted(chosen, key=lambda case: [*LEADING, case.name].index(case.name))


def checks(folder: Path, args: argparse.Namespace, files: str = "io*.npz") -> Iterator[Job]:
    for case in cases_in(folder, args):
        for file in sorted(case.glob(files)):
            for precision, flags in PRECISIONS.items():
                run = [
                    ENGINE,
                    "run",
                    case / "model.onnx",
                    "-i",
                    file,
                    "--expect",
                    file,
                    "--device",
                    args.device,
                ]
                yield f"{case.name} {file.name} {precision}", run + flags


def instructions(args: argparse.Namespace) -> Iterator[Job]:
    yield "instructions", [sys.executable, "-m", "gpu.instructions", BUNDLE / "src"]


def tests(args: argparse.Namespace) -> Iterator[Job]:
    return checks(BUNDLE / "cases", args)


def sanitizer(args: argparse.Namespace) -> Iterator[Job]:
    program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    for tool in ("memcheck", "racecheck"):
        for name, command in checks(BUNDLE / "cases", args, "io.npz"):
            yield f"{tool} {name}", [program, "--tool", tool, "--error-exitcode", "1", *command]


def export(args: argparse.Namespace) -> Iterator[Job]:
    for name in args.only or (BUNDLE / "zoo/names.txt").read_text().split():
        yield name, [sys.executable, "-B", BUNDLE / "zoo/export.py", ZOO, name]


def answers(args: argparse.Namespace) -> Iterator[Job]:
    return checks(ZOO, args)


def timings(args: argparse.Namespace) -> Iterator[Job]:
    for precision in PRECISIONS:
        for case in cases_in(ZOO, args):
            for batch in (1, 32) if case.name in LEADING[:2] else (1,):
                for engine in args.engines:
                    command = [
                        sys.executable,
                        "-m",
                        "gpu.timing",
                        engine,
                        case,
                        precision,
                        batch,
                        args.device,
                    ]
                    yield f"{case.name} {precision} batch {batch} {engine}", command


# The seconds that each may take, 20 minutes in all, and how many of its jobs run at once.
PARTS: dict[str, tuple[Callable[[argparse.Namespace], Iterator[Job]], int, int]] = {
    "instructions": (instructions, 20, 1),
    "tests": (tests, 130, 8),
    "sanitizer": (sanitizer, 240, 8),
    "export": (export, 150, 4),
    "answers": (answers, 90, 4),
    "timings": (timings, 570, 1),
}


def run_job(job: Job, deadline: float) -> dict[str, str]:
    name, command = job
    # So that one hung job leaves time for the others.
    seconds = min(deadline - time.monotonic(), 120)
    if seconds <= 0:
        return {"name": name, "verdict": "skipped", "output": "the part ran out of time"}
    try:
        words = [str(word) for word in command]
        result = subprocess.run(
            words, capture_output=True, text=True, timeout=seconds, env=environment(command[0])
        )
        verdict = "failed" if result.returncode else "passed"
        output = result.stdout + (result.stderr if result.returncode else "")
    except (OSError, subprocess.TimeoutExpired) as error:
        verdict, output = "failed", str(error)
    return {"name": name, "verdict": verdict, "output": output.strip()[-2000:]}


def run_part(part: str, args: argparse.Namespace) -> bool:
    jobs, seconds, workers = PARTS[part]
    deadline = time.monotonic() + seconds
    with ThreadPoolExecutor(min(workers, os.cpu_count() or 1)) as pool:
        results = list(pool.map(lambda job: run_job(job, deadline), jobs(args)))
    (RESULTS / f"{part}.json").write_text(json.dumps(results, indent=1))
    for result in results:
        if result["verdict"] == "failed" or part == "timings":
            print(f"  {result['name']}: {result['verdict']}: {result['output'].rpartition(os.linesep)[2]}")
    verdicts = [result["verdict"] for result in results]
    print(
        f"{part}: " + ", ".join(f"{verdicts.count(each)} {each}" for each in ("passed", "failed", "skipped"))
    )
    return set(verdicts) == {"passed"}


def main() -> int:
    engines = ["unbent", "eager", "compile", "tensorrt", "onnxruntime"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu rehearses")
    parser.add_argument("--only", nargs="+", metavar="CASE", help="these cases alone")
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines, help="those to time")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    RESULTS.mkdir(exist_ok=True)
    return [run_part(part, args) for part in args.parts or PARTS].count(False)


if __name__ == "__main__":
    sys.exit(main())
