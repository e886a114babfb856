"""Times the models that tests/python/test_real_models.py has exported, beside ONNX Runtime."""

import argparse
import tempfile
from pathlib import Path

from measure import Settings, prepare
from quantised import ENGINES, compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, metavar="FOLDER", help="with model.onnx and io.npz")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.3, help="length of each of three turns")
    args = parser.parse_args()
    print("| Case | Unbent | ONNX Runtime | Difference |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for case in args.cases:
            folder = Path(scratch) / case.name
            folder.mkdir()
            (folder / "model.onnx").symlink_to(case.resolve() / "model.onnx")
            prepare(case, "timed", folder / "io.npz")
            print(compare(folder, Settings(ENGINES, "timed", args.threads, 3, args.seconds, 60)), flush=True)


if __name__ == "__main__":
    main()
