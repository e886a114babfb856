"""The proof's results: a line of results.jsonl for each job, and summary.txt."""

import json
import os
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpu.jobs import PARTS, Job

Record = dict[str, Any]


def read_records(path: Path) -> list[Record]:
    records = []
    for line in path.read_text().splitlines():
        # A call that was killed may have left half a line.
        with suppress(json.JSONDecodeError):
            records.append(json.loads(line))
    return records


class Results:
    def __init__(self, folder: Path, earlier: list[Path], jobs: list[Job], build: str, gpu: str) -> None:
        self.folder, self.jobs, self.build, self.gpu = folder, jobs, build, gpu
        self.lock, self.file = threading.Lock(), folder / "results.jsonl"
        paths = [*earlier, *[self.file] * self.file.exists()]
        lines = dict.fromkeys(json.dumps(record) for path in paths for record in read_records(path))
        self.replace(self.file, "".join(f"{line}\n" for line in lines))
        self.records: dict[str, list[Record]] = {}
        for record in map(json.loads, lines):
            self.records.setdefault(record["name"], []).append(record)
        self.replace(folder / "summary.txt", self.summary())

    @staticmethod
    def replace(path: Path, text: str) -> None:
        draft = path.with_suffix(".tmp")
        draft.write_text(text)
        draft.replace(path)

    def find(self, job: Job) -> Record | None:
        """Another build proves nothing of this one, and times compare only on one kind of GPU."""
        for record in reversed(self.records.get(job.name, [])):
            if (job.is_peers or record["build"] == self.build) and (
                not job.engine or record["gpu"] == self.gpu
            ):
                return record
        return None

    def verdict(self, job: Job) -> str:
        return str((self.find(job) or {"verdict": "left"})["verdict"])

    def add(self, job: Job, outcome: Record) -> None:
        record = {"part": job.part, "name": job.name, **outcome, "build": self.build, "gpu": self.gpu}
        with self.lock, self.file.open("a") as file:
            print(json.dumps(record), file=file, flush=True)
            os.fsync(file.fileno())
            self.records.setdefault(job.name, []).append(record)
            self.replace(self.folder / "summary.txt", self.summary())
            if record["verdict"] == "failed":
                print(f"failed: {job.name}: {record['cause'][:300]}", flush=True)

    def tally(self, part: str) -> Counter[str]:
        return Counter(self.verdict(job) for job in self.jobs if job.part == part)

    def timing_rows(self) -> list[str]:
        times: dict[str, dict[str, Record]] = {}
        for job in self.jobs:
            if (record := self.find(job)) and "device_ms" in record:
                times.setdefault(job.name.removesuffix(f" {job.engine}"), {})[job.engine] = record
        rows = []
        for title, engines in times.items():
            cells = [
                f"{engine} {each['host_ms']:.3f}/{each['device_ms']:.3f}" for engine, each in engines.items()
            ]
            peers = [engine for engine in ("eager", "compile") if engine in engines]
            if peers and "unbent" in engines:
                best = min(peers, key=lambda engine: engines[engine]["device_ms"])
                cells.append(f"{engines[best]['device_ms'] / engines['unbent']['device_ms']:.2f}x {best}")
            rows.append(f"  {title}: {', '.join(cells)}")
        return rows

    def summary(self) -> str:
        lines = [f"{self.gpu}, build {self.build}"]
        for part in PARTS:
            if tally := self.tally(part):
                lines.append(
                    f"{part}: " + ", ".join(f"{count} {verdict}" for verdict, count in sorted(tally.items()))
                )
        if rows := self.timing_rows():
            lines += ["Milliseconds with tensors on the host/on the device:", *rows]
        causes: dict[str, list[str]] = {}
        for job in self.jobs:
            if (record := self.find(job)) and "cause" in record:
                cause = " ".join(record["cause"].split())[:200]
                causes.setdefault(f"{record['verdict']}: {cause}", []).append(job.name)
        for cause, names in sorted(causes.items()):
            lines.append(f"{cause} ({names[0]}{f', and {len(names) - 1} more' * (len(names) > 1)})")
        return "\n".join(lines) + "\n"
