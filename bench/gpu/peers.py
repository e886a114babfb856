"""The engines that the proof times beside Unbent."""

import functools
import importlib
import os
import types
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from answers import load

from gpu.jobs import Skipped

Run = Callable[[], Any]
# The zoo's own modules, whose models make tensors with no device or dtype.
ZOO_MODULES = ("attention", "loops", "networks", "parseq")
FLOAT_FACTORIES = ("empty", "eye", "full", "ones", "zeros")


@dataclass
class Runs:
    """Each returns when the outputs are there."""

    on_host: Run
    on_device: Run


@dataclass
class Task:
    case: Path
    precision: str
    batch: int

    @property
    def is_half(self) -> bool:
        return self.precision == "fp16"

    @property
    def model(self) -> str:
        return str(self.case / "model.onnx")

    def feed(self, names: list[str]) -> dict[str, Any]:
        arrays = load(self.case / "io.npz")
        return {
            name: np.concatenate([arrays[name]] * self.batch) if self.batch > 1 else arrays[name]
            for name in names
        }

    def onnx_bytes(self) -> bytes:
        """For peers that take their precision from the file."""
        model = importlib.import_module("onnx").load(self.model)
        if self.is_half:
            model = need("onnxruntime.transformers.float16").convert_float_to_float16(
                model, keep_io_types=True
            )
        return bytes(model.SerializeToString())


def device() -> str:
    return os.environ["UNBENT_PROOF_PEERS"]


def need(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Skipped(f"{name} is not installed") from None


def torch_on(place: str, dtype: Any) -> types.ModuleType:
    """PyTorch, but making tensors there. `set_default_device` would slow each call of an eager model."""
    torch, placed = need("torch"), types.ModuleType("torch")
    vars(placed).update(vars(torch))
    for name in ("arange", "tensor"):
        setattr(placed, name, functools.partial(getattr(torch, name), device=place))
    for name in FLOAT_FACTORIES:
        setattr(placed, name, functools.partial(getattr(torch, name), device=place, dtype=dtype))
    return placed


def eager_case(name: str, place: str, dtype: Any) -> Any:
    """The case with nothing scripted or traced, for TorchScript makes its own tensors on the CPU."""
    torch, export = need("torch"), importlib.import_module("export")
    modules = [importlib.import_module(module) for module in ZOO_MODULES]
    for module in modules:
        vars(module)["torch"] = torch
    torch.manual_seed(0)
    with ExitStack() as stack:
        for function in ("script", "trace"):
            stack.enter_context(mock.patch.object(torch.jit, function, lambda model, *_: model))
        case = export.CASES[name]()
    case.model.to(place, dtype).eval()
    for module in modules:
        vars(module)["torch"] = torch_on(place, dtype)
    return case


def pytorch(task: Task, compiles: bool = False) -> Runs:
    torch = need("torch")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    dtype = torch.float16 if task.is_half else torch.float32
    case = eager_case(task.case.name, device(), dtype)
    if compiles:
        torch.compiler.reset()
    model = torch.compile(case.model, mode="reduce-overhead") if compiles else case.model
    on_host = [torch.from_numpy(array) for array in task.feed(list(case.feeds[0])).values()]
    wait = torch.get_device_module(device()).synchronize

    def upload() -> list[Any]:
        return [x.to(device()).to(dtype if x.is_floating_point() else x.dtype) for x in on_host]

    def forward(inputs: list[Any]) -> Any:
        with torch.inference_mode():
            result = model(*inputs)
        return result if isinstance(result, tuple) else (result,)

    resident = upload()
    runs = Runs(lambda: [y.cpu() for y in forward(upload())], lambda: (forward(resident), wait()))
    # The third run is the first that replays a graph.
    for _ in range(3):
        runs.on_host()
    return runs


def onnxruntime(task: Task) -> Runs:
    library, provider = need("onnxruntime"), f"{device().upper()}ExecutionProvider"
    if provider not in library.get_available_providers():
        raise Skipped("ONNX Runtime is the package for the CPU")
    options = {"use_tf32": 0} if device() == "cuda" else {}
    session = library.InferenceSession(task.onnx_bytes(), providers=[(provider, options)])
    if session.get_providers()[0] != provider:
        raise Skipped(f"ONNX Runtime could not load its {provider}")
    feed, binding = task.feed([value.name for value in session.get_inputs()]), session.io_binding()
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, library.OrtValue.ortvalue_from_numpy(array, device()))
    for value in session.get_outputs():
        binding.bind_output(value.name, device())
    return Runs(lambda: session.run(None, feed), lambda: session.run_with_iobinding(binding))


def tensorrt(task: Task) -> Runs:
    """With strong types, which release 10 offers and release 11 requires."""
    trt, torch = need("tensorrt"), need("torch")
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(task.onnx_bytes()):
        raise RuntimeError(f"TensorRT refuses the model: {parser.get_error(0)}")
    feed = task.feed([network.get_input(i).name for i in range(network.num_inputs)])
    for name, array in feed.items():
        profile.set_shape(name, *[array.shape] * 3)
    config.add_optimization_profile(profile)
    config.clear_flag(trt.BuilderFlag.TF32)
    engine = trt.Runtime(logger).deserialize_cuda_engine(builder.build_serialized_network(network, config))
    context, buffers = engine.create_execution_context(), {}
    for name, array in feed.items():
        context.set_input_shape(name, array.shape)
    for name in engine:
        empty = np.empty(tuple(context.get_tensor_shape(name)), trt.nptype(engine.get_tensor_dtype(name)))
        buffers[name] = torch.from_numpy(feed.get(name, empty)).cuda()
        context.set_tensor_address(name, buffers[name].data_ptr())
    stream = torch.cuda.Stream()

    def enqueue() -> None:
        if not context.execute_async_v3(stream.cuda_stream):
            raise RuntimeError("TensorRT could not run the model")

    def on_host() -> Any:
        with torch.cuda.stream(stream):
            for name, array in feed.items():
                buffers[name].copy_(torch.from_numpy(array))
            enqueue()
            return [buffer.cpu() for name, buffer in buffers.items() if name not in feed]

    def on_device() -> None:
        enqueue()
        stream.synchronize()

    return Runs(on_host, on_device)
