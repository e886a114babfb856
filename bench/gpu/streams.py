"""What the Python package promises of DLPack and of callers' streams. The tests ask the same of the emulator."""

import importlib
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import onnx
from numpy.testing import assert_array_equal

import unbent
from gpu.driver import Driver
from gpu.jobs import Skipped

X = np.arange(50_000, dtype=np.float32)
NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"


def open_session(graph: str, stream: int = 0) -> unbent.InferenceSession:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]>\n{graph}').SerializeToString()
    providers = [("CUDAExecutionProvider", {"user_compute_stream": stream})]
    session = unbent.InferenceSession(model, providers=providers)
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    return session


def on_gpu(array: Any) -> unbent.OrtValue:
    return unbent.OrtValue.ortvalue_from_numpy(array, "cuda")


def unsynchronized() -> unbent.RunOptions:
    options = unbent.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options


def run_on_gpu(
    session: unbent.InferenceSession, x: Any, options: unbent.RunOptions | None = None
) -> unbent.OrtValue:
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding, options)
    return binding.get_outputs()[0]


class Caller(Driver):
    """Has a session on a stream of its own, whose kernels are loaded, and a second stream."""

    def __init__(self) -> None:
        super().__init__()
        self.stream, self.other = self.new_stream(), self.new_stream()
        self.session = open_session(NEGATE, self.stream)
        self.x, self.spare = on_gpu(X), on_gpu(0 * X)
        self.scratch = unbent.OrtValue.ortvalue_from_shape_and_type([2**27], np.uint8, "cuda")
        run_on_gpu(self.session, self.x)

    def hold_up(self, stream: int) -> None:
        self.delay(stream, self.scratch.data_ptr(), self.scratch.shape()[0])


def a_queued_read_sees_its_own_run(caller: Caller) -> None:
    for stream in (caller.other, caller.stream):
        y = run_on_gpu(caller.session, X)
        capsule = y.__dlpack__(stream=stream)
        caller.hold_up(stream)
        caller.copy(caller.spare.data_ptr(), y.data_ptr(), X.nbytes, stream)
        del y, capsule
        assert_array_equal(run_on_gpu(caller.session, X + 1).numpy(), -X - 1)
        assert_array_equal(caller.read(caller.spare.data_ptr(), X, stream), -X)


def a_run_follows_the_callers_stream(caller: Caller) -> None:
    caller.hold_up(caller.stream)
    caller.copy(caller.spare.data_ptr(), caller.x.data_ptr(), X.nbytes, caller.stream)
    assert_array_equal(caller.session.run(None, {"x": caller.spare})[0], -X)


def streams_follow_a_run_that_returns_early(caller: Caller) -> None:
    for factor, stream in enumerate((caller.stream, caller.other), 2):
        x = on_gpu(factor * X)
        caller.hold_up(caller.stream)
        y = run_on_gpu(caller.session, x, unsynchronized())
        y.__dlpack__(stream=stream)
        assert_array_equal(caller.read(y.data_ptr(), X, stream), -factor * X)


def runs_that_return_early_keep_their_inputs_from_the_host(caller: Caller) -> None:
    caller.hold_up(caller.stream)
    arrays = [X[:count] + step for count in (100, X.size) for step in range(3)]
    for array, y in [(array, run_on_gpu(caller.session, array, unsynchronized())) for array in arrays]:
        assert_array_equal(y.numpy(), -array)


def outputs_go_into_the_callers_buffers(caller: Caller) -> None:
    for options, target in ((None, caller.spare), (unsynchronized(), caller.x)):
        binding = caller.session.io_binding()
        binding.bind_ortvalue_input("x", caller.x)
        binding.bind_output("y", "cuda", 0, np.float32, X.shape, target.data_ptr())
        caller.session.run_with_iobinding(binding, options)
        binding.synchronize_outputs()
        assert_array_equal(caller.read(target.data_ptr(), X, caller.other), -X)


def another_thread_may_wait_for_the_device(caller: Caller) -> None:
    is_done = threading.Event()

    def keep_waiting() -> None:
        driver = Driver()
        # Its own call fails during a capture.
        while not is_done.wait(1e-5):
            driver.library.cuCtxSynchronize()

    thread = threading.Thread(target=keep_waiting)
    thread.start()
    try:
        for session in [open_session(NEGATE) for _ in range(20)]:
            for step in range(4):
                assert_array_equal(session.run(None, {"x": X[:100] + step})[0], -X[:100] - step)
    finally:
        is_done.set()
        thread.join()


def pytorch_shares_tensors_and_streams(caller: Caller) -> None:
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise Skipped(error) from None
    if not torch.cuda.is_available():
        raise Skipped("PyTorch finds no GPU")
    ours, other = torch.cuda.Stream(), torch.cuda.Stream()
    session, copies = open_session(NEGATE, ours.cuda_stream), []
    for step in range(6):
        with torch.cuda.stream(ours):
            caller.hold_up(ours.cuda_stream)
            x = torch.arange(2 * X.size, device="cuda").float().add(step)[::2]
            y = run_on_gpu(session, x, unsynchronized())
        with torch.cuda.stream(other):
            caller.hold_up(other.cuda_stream)
            copies.append(torch.from_dlpack(y).clone())
    torch.cuda.synchronize()
    for step, copy in enumerate(copies):
        assert_array_equal(copy.cpu().numpy(), -2 * X - step)


CHECKS: dict[str, Callable[[Caller], None]] = {
    each.__name__: each
    for each in (
        a_queued_read_sees_its_own_run,
        a_run_follows_the_callers_stream,
        streams_follow_a_run_that_returns_early,
        runs_that_return_early_keep_their_inputs_from_the_host,
        outputs_go_into_the_callers_buffers,
        another_thread_may_wait_for_the_device,
        pytorch_shares_tensors_and_streams,
    )
}


def check(name: str) -> None:
    with closing(Caller()) as caller:
        CHECKS[name](caller)
