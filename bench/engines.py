"""Each engine behind one interface, at its default settings but for the threads and the precision."""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from answers import Arrays
from numpy.typing import NDArray

Run = Callable[[Arrays], list[NDArray[Any]]]


@dataclass(frozen=True)
class Job:
    model: Path | bytes
    threads: int
    fixed_feed: Arrays | None
    """The inputs, if their shapes will not change."""
    skip_padding: bool = False


def unbent(module: ModuleType, job: Job, precision: str = "fp32") -> Run:
    options = module.SessionOptions(
        intra_op_num_threads=job.threads, precision=precision, skip_padding=job.skip_padding
    )
    return partial(module.InferenceSession(job.model, options).run, None)


def onnxruntime_session(module: ModuleType, job: Job) -> Any:
    """Given a number of threads, it stops pinning them; a scheduler may then leave two on one core."""
    options = module.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.log_severity_level = 3  # its warnings would be timed too
    first, *others = sorted(os.sched_getaffinity(0))[: job.threads]
    if 0 < len(others) == job.threads - 1:
        options.add_session_config_entry(
            "session.intra_op_thread_affinities", ";".join(str(cpu + 1) for cpu in others)
        )
    session = module.InferenceSession(job.model, options, ["CPUExecutionProvider"])
    if len(others) == job.threads - 1:
        os.sched_setaffinity(0, {first})
    return session


def onnxruntime(module: ModuleType, job: Job) -> Run:
    return partial(onnxruntime_session(module, job).run, None)


def openvino(module: ModuleType, job: Job, **hints: str) -> Run:
    """Left to itself it computes in bf16 or fp16, where the processor has instructions for them."""
    settings = {"INFERENCE_NUM_THREADS": job.threads, "PERFORMANCE_HINT": "LATENCY", **hints}
    request = module.Core().compile_model(job.model, "CPU", settings).create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True).to_tuple())


def tract(module: ModuleType, job: Job) -> Run:
    """tract optimises for the shapes that it is told, so it is told them when they are fixed."""
    model = module.onnx().load(job.model)
    names = [model.input_name(index) for index in range(model.input_count())]
    for index, name in enumerate(names if job.fixed_feed else []):
        array = (job.fixed_feed or {})[name]
        kind = "bool" if array.dtype == np.bool_ else f"{array.dtype.kind}{8 * array.itemsize}"
        model.set_input_fact(index, ",".join([*map(str, array.shape), kind]))
    for index in range(model.output_count()):
        model.set_output_fact(index, None)
    runnable = model.into_model().into_runnable()
    return lambda feed: [output.to_numpy() for output in runnable.run([feed[name] for name in names])]


@dataclass(frozen=True)
class Engine:
    title: str
    module: str
    load: Callable[[ModuleType, Job], Run]
    precision: str = "fp32"


ENGINES = {
    "unbent": Engine("Unbent", "unbent", unbent),
    "unbent-fp16": Engine("Unbent fp16", "unbent", partial(unbent, precision="fp16"), "fp16"),
    "onnxruntime": Engine("ONNX Runtime", "onnxruntime", onnxruntime),
    "openvino": Engine("OpenVINO fp32", "openvino", partial(openvino, INFERENCE_PRECISION_HINT="f32")),
    "openvino-default": Engine("OpenVINO default", "openvino", openvino, "bf16"),
    "tract": Engine("tract", "tract", tract),
}
PEERS = [name for name, engine in ENGINES.items() if engine.module != "unbent"]


def is_exact(engine: str) -> bool:
    return ENGINES[engine].precision == "fp32"


def rivals(engine: str) -> list[str]:
    """The peers that it is compared with: in fp32, those in fp32."""
    return [name for name in PEERS if is_exact(name) or not is_exact(engine)]


def import_engine(engine: Engine, threads: int) -> tuple[ModuleType, str]:
    """The module and its version."""
    os.environ.update(RAYON_NUM_THREADS=str(threads), ORT_DISABLE_TELEMETRY="1", RUST_BACKTRACE="0")
    # OpenVINO's model converter, which is not needed, sends telemetry when it is imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    module = importlib.import_module(engine.module)
    version = module.__version__ if hasattr(module, "__version__") else module.version()
    return module, version.split("-")[0]
