"""Times a token from `generate` and a prompt, beside ONNX Runtime on its fastest path and the speed of memory.

It takes decoders as optimum or onnxruntime-genai's builder export them.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import unbent

STEPS = 16
# Inputs of which a token reads one row.
TABLES = {
    "Gather": [0],
    "GatherBlockQuantized": [0, 2, 3],
    "GroupQueryAttention": [7, 8],
    "RotaryEmbedding": [2, 3],
}

Tokens = NDArray[np.int64]
Engine = Callable[[Tokens], Iterator[Tokens]]


def bandwidth(threads: int) -> float:
    """Bytes a second that so many threads read together, from far more memory than any cache holds."""
    parts = np.ones((threads, (1 << 30) // 4 // threads), np.int32)
    best = math.inf
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(7):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            best = min(best, time.perf_counter() - start)
    return parts.nbytes / best


@dataclass
class Model:
    path: Path
    weight_bytes: int
    """Those that each token reads."""
    caches: dict[str, tuple[int, int, "np.dtype[Any]"]]
    """Heads, their width and type."""
    shares_buffer: bool

    def bytes_at(self, positions: int) -> int:
        row = sum(heads * width * dtype.itemsize for heads, width, dtype in self.caches.values())
        return self.weight_bytes + positions * row


def describe(path: Path, head_width: int | None) -> Model:
    graph = onnx.load(path).graph
    read = {
        name
        for node in graph.node
        for index, name in enumerate(node.input)
        if index not in TABLES.get(node.op_type, [])
    }
    weights = sum(onnx.numpy_helper.to_array(each).nbytes for each in graph.initializer if each.name in read)
    caches = {}
    for value in graph.input:
        if value.name.startswith("past_key_values"):
            tensor = value.type.tensor_type
            if not (width := tensor.shape.dim[3].dim_value or head_width):
                raise SystemExit(f"{path} leaves the width of a head open: pass --head-width")
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            caches[value.name] = (tensor.shape.dim[1].dim_value, width, dtype)
    return Model(path, weights, caches, any(node.op_type == "GroupQueryAttention" for node in graph.node))


def ours(model: Model, threads: int) -> Engine:
    session = unbent.InferenceSession(model.path, unbent.SessionOptions(intra_op_num_threads=threads))
    return partial(session.generate, max_new_tokens=STEPS + 1)


def theirs(model: Model, threads: int) -> Engine:
    """Past and present are one buffer if the model allows it. Otherwise each present is bound as the next past."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = onnxruntime.InferenceSession(model.path, options)
    takes = {value.name for value in session.get_inputs()}

    def steps(ids: Tokens) -> Iterator[Tokens]:
        capacity = ids.shape[1] + STEPS if model.shares_buffer else 0
        caches = [
            onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros((1, heads, capacity, width), dtype))
            for heads, width, dtype in model.caches.values()
        ]
        binding, length = session.io_binding(), 0
        for _ in range(STEPS + 1):
            positions = np.arange(length, length + ids.shape[1])[None]
            feed = {"input_ids": ids, "position_ids": positions}
            feed["attention_mask"] = np.ones((1, length + ids.shape[1]), np.int64)
            for name in takes & feed.keys():
                binding.bind_cpu_input(name, feed[name])
            binding.bind_output("logits")
            for name, cache in zip(model.caches, caches, strict=True):
                present = name.replace("past_key_values", "present")
                if not model.shares_buffer:
                    binding.bind_ortvalue_input(name, cache)
                    binding.bind_output(present)
                elif length == 0:
                    binding.bind_ortvalue_input(name, cache)
                    binding.bind_ortvalue_output(present, cache)
            session.run_with_iobinding(binding)
            logits, *presents = binding.get_outputs()
            caches = caches if model.shares_buffer else presents
            length, ids = length + ids.shape[1], logits.numpy()[:, -1:].argmax(-1)
            yield ids[0]

    return steps


def prompt_of(length: int) -> Tokens:
    return np.random.default_rng(0).integers(10, 90, (1, length))


def token_ms(engine: Engine, positions: int) -> float:
    steps = engine(prompt_of(max(positions - STEPS // 2, 1)))
    stamps = [time.perf_counter() for _ in steps]
    return 1e3 * float(np.median(np.diff(stamps)))


def prompt_ms(engine: Engine, length: int) -> float:
    """Until the first token."""
    start = time.perf_counter()
    next(engine(prompt_of(length)))
    return 1e3 * (time.perf_counter() - start)


def measure(engine: Engine, args: argparse.Namespace) -> list[float]:
    token_ms(engine, 32)
    works = [partial(token_ms, engine, positions) for positions in args.positions]
    works.append(partial(prompt_ms, engine, args.prompt))
    return [statistics.median(work() for _ in range(args.rounds)) for work in works]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--positions", type=int, nargs="+", default=[32, 512, 2000])
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--head-width", type=int, help="for a model that does not declare it")
    args = parser.parse_args()

    speed = bandwidth(args.threads)
    print(f"{args.threads} threads read {speed / 1e9:.1f} GB/s. ONNX Runtime is {onnxruntime.__version__}.\n")
    print("| Model | Work | Unbent, ms | ONNX Runtime, ms | Speed-up | Floor, ms | Of bandwidth |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for path in args.models:
        name, model = f"{path.parent.name}/{path.stem}", describe(path, args.head_width)
        # One engine at a time, since idle threads of the other would spin.
        own, peer = (measure(make(model, args.threads), args) for make in (ours, theirs))
        for positions, mine, other in zip([*args.positions, None], own, peer, strict=True):
            work, bound = f"prompt of {args.prompt}", " | "
            if positions is not None:
                floor = 1e3 * model.bytes_at(positions) / speed
                work, bound = f"token at {positions}", f"{floor:.2f} | {floor / mine:.0%}"
            print(
                f"| {name} | {work} | {mine:.2f} | {other:.2f} | {other / mine:.2f} | {bound} |", flush=True
            )


if __name__ == "__main__":
    main()
