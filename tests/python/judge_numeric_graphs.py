"""Judges a range of the graphs of numeric/, and groups the failures by kind. $UNBENT_BUILD is the build."""

import argparse
import os
import signal
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import conftest  # noqa: F401 (finds the build)
from numeric import judge
from support import PATIENCE

BATCH = 500


def faults_of(seeds, engine):
    faults = {}
    for seed in seeds:
        signal.alarm(PATIENCE)
        faults[seed] = judge.judge(seed, engine)
    return {seed: fault for seed, fault in faults.items() if fault}


def isolated(seeds, engine):
    """In another process, so that a crash or a hang is one more fault."""
    try:
        with ProcessPoolExecutor(1) as pool:
            return pool.submit(faults_of, seeds, engine).result()
    except BrokenProcessPool:
        if len(seeds) == 1:
            g = judge.random_graph(seeds[0])
            return {seeds[0]: judge.Fault("crash or hang", f"seed {seeds[0]}\n{g.text(g.outputs)}")}
        return isolated(seeds[: len(seeds) // 2], engine) | isolated(seeds[len(seeds) // 2 :], engine)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--engine", choices=["optimised", "reference", "peer"], default="optimised")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    kinds = defaultdict(dict)
    for start in range(0, len(seeds), BATCH):
        for seed, fault in isolated(seeds[start : start + BATCH], getattr(judge, arguments.engine)).items():
            kinds[fault.kind][seed] = fault.report
    for kind, reports in sorted(kinds.items(), key=lambda item: -len(item[1])):
        print(f"{len(reports)} × {kind}: seeds {list(reports)[:8]}\n{min(reports.values(), key=len)}\n")
    print(f"{sum(map(len, kinds.values()))} of {len(seeds)} graphs failed, in {len(kinds)} ways")
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main())
