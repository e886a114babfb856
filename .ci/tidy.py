"""Runs clang-tidy on every source of ours that the build compiles, but for files that have passed as they now stand."""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The AVX-512 kernels are the same source once more.
TIDY = ["clang-tidy-19", "--quiet", "--extra-arg=-UUNBENT_AVX512", "--extra-arg=-w"]


@cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def key_of(entry: dict[str, str], version: bytes) -> str:
    """Covers the checks, the flags and every file of ours that is read, but not where the checkout is."""
    words = shlex.split(entry["command"])
    flags = words[: words.index("-o")]
    rule = subprocess.check_output([*flags, "-MM", entry["file"]], cwd=entry["directory"], text=True)
    key = hashlib.sha256(version + " ".join(TIDY + flags).replace(str(ROOT), "").encode())
    for path in [str(ROOT / ".clang-tidy"), *shlex.split(rule.replace("\\\n", " "))[1:]]:
        key.update(digest_of(Path(entry["directory"], path)))
    return key.hexdigest()


def passes(build: Path, passed: Path, version: bytes, entry: dict[str, str]) -> bool:
    stamp = passed / key_of(entry, version)
    if stamp.exists():
        return True
    result = subprocess.run([*TIDY, "-p", build, entry["file"]], capture_output=True, text=True)
    if result.returncode:
        print(result.stdout or result.stderr, flush=True)
    else:
        stamp.touch()
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("cache", type=Path, help="a folder that remembers what has passed")
    parser.add_argument("paths", nargs="*", default=["."], help="files or folders to check")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    entries = {
        entry["file"]: entry
        for entry in json.loads((args.build / "compile_commands.json").read_text())
        if any(Path(entry["file"]).resolve().is_relative_to(ROOT / path) for path in args.paths)
        and "site-packages" not in Path(entry["file"]).parts
        and not Path(entry["file"]).resolve().is_relative_to(args.build.resolve())
    }
    check = partial(
        passes, args.build, args.cache, subprocess.check_output([TIDY[0], "--version"]).split(b"\n")[0]
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, entries.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    return int(not (results and all(results)))


if __name__ == "__main__":
    sys.exit(main())
