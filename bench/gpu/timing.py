"""Prints one engine's median time: `timing.py ENGINE CASE PRECISION BATCH DEVICE`.

Every engine takes its inputs from the host and gives its outputs to the host, as the command does.
"""

import importlib
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpu.prove import ENGINE, environment

SECONDS = 1.0
Run = Callable[[], Any]


@dataclass
class Task:
    case: Path
    half: bool
    batch: int
    device: str

    @property
    def model(self) -> str:
        return str(self.case / "model.onnx")

    def feed(self, names: list[str]) -> dict[str, Any]:
        with np.load(self.case / "io.npz") as arrays:
            return {
                name: np.concatenate([arrays[name]] * self.batch) if self.batch > 1 else arrays[name]
                for name in names
            }


def unbent_milliseconds(task: Task) -> float:
    def report(*arguments: Any) -> Any:
        return json.loads(
            subprocess.check_output([ENGINE, *map(str, arguments), "--json"], env=environment(ENGINE))
        )

    names = [value["name"] for value in report("inspect", task.model)["inputs"]]
    flags = ["--device", task.device, "--duration", SECONDS, "--tune", *["--fp16"] * task.half]
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **task.feed(names))
        return float(report("bench", task.model, "-i", file.name, *flags)["latency_ms"]["p50"])


def pytorch(task: Task, compiles: bool = False) -> Run:
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    case = importlib.import_module("export").CASES[task.case.name]()
    dtype = torch.float16 if task.half else torch.float32
    model = case.model.to(task.device, dtype)
    model = torch.compile(model, mode="reduce-overhead") if compiles else model
    inputs = [torch.from_numpy(array) for array in task.feed(list(case.feeds[0])).values()]
    # The models make their own tensors with no device or dtype.
    torch.set_default_device(task.device)
    torch.set_default_dtype(dtype)

    def run() -> Any:
        with torch.inference_mode():
            result = model(
                *[x.to(task.device).to(dtype if x.is_floating_point() else x.dtype) for x in inputs]
            )
            return [y.cpu() for y in (result if isinstance(result, tuple) else [result])]

    return run


def onnxruntime(task: Task) -> Run:
    """It has no fp16 mode, so it runs the fp32 file, with TF32 in the fp16 rows."""
    library = importlib.import_module("onnxruntime")
    name = f"{task.device.upper()}ExecutionProvider"
    options = {"use_tf32": int(task.half)} if task.device == "cuda" else {}
    session = library.InferenceSession(task.model, providers=[(name, options)])
    if session.get_providers()[0] != name:
        raise RuntimeError(f"ONNX Runtime has no {name}")
    feed = task.feed([value.name for value in session.get_inputs()])
    return lambda: session.run(None, feed)


def tensorrt(task: Task) -> Run:
    trt, torch = importlib.import_module("tensorrt"), importlib.import_module("torch")
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network, config, profile = (
        builder.create_network(),
        builder.create_builder_config(),
        builder.create_optimization_profile(),
    )
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(task.model):
        raise RuntimeError(f"TensorRT refuses the model: {parser.get_error(0)}")
    feed = task.feed([network.get_input(i).name for i in range(network.num_inputs)])
    for name, array in feed.items():
        profile.set_shape(name, *[array.shape] * 3)
    config.add_optimization_profile(profile)
    config.set_flag(trt.BuilderFlag.FP16) if task.half else config.clear_flag(trt.BuilderFlag.TF32)
    engine = trt.Runtime(logger).deserialize_cuda_engine(builder.build_serialized_network(network, config))
    context, buffers = engine.create_execution_context(), {}
    for name, array in feed.items():
        context.set_input_shape(name, array.shape)
    for name in engine:
        empty = np.empty(tuple(context.get_tensor_shape(name)), trt.nptype(engine.get_tensor_dtype(name)))
        buffers[name] = torch.from_numpy(empty).cuda()
        context.set_tensor_address(name, buffers[name].data_ptr())
    stream = torch.cuda.Stream()

    def run() -> Any:
        with torch.cuda.stream(stream):
            for name, array in feed.items():
                buffers[name].copy_(torch.from_numpy(array))
            if not context.execute_async_v3(stream.cuda_stream):
                raise RuntimeError("TensorRT could not run the model")
            return [buffer.cpu() for name, buffer in buffers.items() if name not in feed]

    return run


def median_milliseconds(run: Run) -> float:
    for _ in range(5):
        run()
    times: list[float] = []
    while len(times) < 5 or sum(times) < SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


PEERS: dict[str, Callable[[Task], Run]] = {
    "eager": pytorch,
    "compile": lambda task: pytorch(task, compiles=True),
    "tensorrt": tensorrt,
    "onnxruntime": onnxruntime,
}


def main() -> None:
    engine, case, precision, batch, device = sys.argv[1:]
    task = Task(Path(case), precision == "fp16", int(batch), device)
    if engine in ("tensorrt", "onnxruntime") and not importlib.util.find_spec(engine):
        print("not installed")
    else:
        print(
            f"{unbent_milliseconds(task) if engine == 'unbent' else median_milliseconds(PEERS[engine](task)):.3f} ms"
        )


if __name__ == "__main__":
    main()
