"""Times zoo cases under `torch.compile`, with Unbent and with Inductor. Needs PyTorch and an installed Unbent.

Exits with 1 if Unbent is the slower, or if its answers are not PyTorch's.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).parent / "zoo"))
from export import CASES


def milliseconds(model: Any, inputs: list[Any], seconds: float) -> float:
    times = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        model(*inputs)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["swinv2", "minilm"], metavar="NAME")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=2, help="to time each for")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    # Freezing lets Inductor pack the weights, as Unbent does.
    backends = {"unbent": {"intra_op_num_threads": args.threads}, "inductor": {"freezing": True}}
    print("| Case | Eager, ms | Unbent, ms | Inductor, ms | Speed-up |\n|---|--:|--:|--:|--:|")
    wins = []
    for name in args.names:
        torch.manual_seed(0)
        case = CASES[name]()
        model, inputs = case.model.eval(), list(case.feeds[0].values())
        with torch.no_grad():
            answer, times = model(*inputs), [milliseconds(model, inputs, args.seconds)]
            for backend, options in backends.items():
                torch.compiler.reset()
                compiled = torch.compile(model, backend=backend, options=options)
                torch.testing.assert_close(
                    compiled(*inputs), answer, rtol=0, atol=1e-4 * float(answer.abs().max())
                )
                times.append(milliseconds(compiled, inputs, args.seconds))
        print(
            f"| {name} | {' | '.join(f'{each:.3g}' for each in times)} | {times[2] / times[1]:.2f}× |",
            flush=True,
        )
        wins.append(times[1] < times[2])
    return 0 if all(wins) else 1


if __name__ == "__main__":
    sys.exit(main())
