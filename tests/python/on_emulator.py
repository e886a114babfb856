"""What only a GPU session does. test_cuda.py runs this file with the emulator in the driver's place."""

import ctypes
import gc
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import gpu_cases
import numpy as np
import pytest
from support import (
    COMMAND,
    ENDLESS_DOUBLING,
    ENDLESS_LOOP,
    FIXTURES,
    ROOT,
    assert_right,
    assert_runs_right,
    command,
    execute,
    feed_of,
    make_session,
    parse_model,
    runs_of,
)

import unbent

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
EMULATOR = ctypes.CDLL("libcuda.so.1")
EMULATOR.emulator_number.restype = ctypes.POINTER(ctypes.c_long)
NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
X = np.arange(100, dtype=np.float32)


def number(name):
    return EMULATOR.emulator_number(name.encode()).contents


@contextmanager
def setting(name, value):
    before, number(name).value = number(name).value, value
    try:
        yield
    finally:
        number(name).value = before


def counts_of(work):
    names = [
        "allocations",
        "captures",
        "compilations",
        "kernels",
        "launches",
        "library_calls",
        "replays",
        "waits",
    ]
    before = {name: number(name).value for name in names}
    work()
    return {name: number(name).value - before[name] for name in names}


def session_on(model, **cuda_options):
    source = parse_model(model) if isinstance(model, str) else model
    return unbent.InferenceSession(source.SerializeToString(), providers=[(CUDA, cuda_options)])


def check_case(name, runs=1, **options):
    model, feed = (gpu_cases.CASES | gpu_cases.LARGE_CASES)[name]
    session = make_session(model, **options)
    results = [session.run(None, feed) for _ in range(runs)]
    for found, answer in zip(results[0], gpu_cases.answers_of(name).values(), strict=True):
        assert_right(found, answer, options.get("precision", "fp32"))
    assert len({b"".join(array.tobytes() for array in outputs) for outputs in results}) == 1
    return session


def warm_counts(name):
    session, arrays = make_session(FIXTURES / name / "model.onnx"), runs_of(FIXTURES / name)[0]
    return [counts_of(lambda: assert_runs_right(session, arrays)) for _ in range(5)][-1]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", gpu_cases.CASES)
def test_kernels_are_right_and_give_the_same_bits_in_any_order_of_threads(name, precision):
    steps = check_case(name, runs=2, precision=precision).inspect().host_steps
    assert [op for _, op in steps] == (["TopK"] if name == "on_the_host" else [])


@pytest.mark.parametrize("name", gpu_cases.LARGE_CASES)
def test_the_largest_tiles(name):
    assert counts_of(lambda: check_case(name, precision="fp16"))["library_calls"] == 0


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("few_rows_with_norm", 1),
        ("block", 2),
        ("signed_integer_product", 1),
        ("codes_4_40", 1),
        ("embeddings", 1),
        ("rotary", 2),
    ],
)
def test_neighbours_share_a_launch(name, kernels):
    model, feed = gpu_cases.CASES[name]
    session = make_session(model, precision="fp16")
    session.run(None, feed)
    counts = counts_of(lambda: session.run(None, feed))
    # Small inputs and outputs take a copy each.
    assert counts["kernels"] == kernels + len(feed) + len(model.graph.output)


def test_a_decoder_rotates_and_appends_inside_its_attention():
    counts = make_session(gpu_cases.CASES["decoder"][0]).inspect().operator_counts
    assert (counts["Attention"], counts["Appends"], counts.get("Concat")) == (1, 3, None)


@pytest.mark.parametrize("length", [5, 9000])
def test_log_softmax_keeps_what_is_near_zero(length):
    x = np.full((1, length), -30, np.float32)
    x[0, -2] = 0
    [found] = make_session("g (float[1, n] x) => (float[1, n] y) { y = LogSoftmax(x) }").run(None, {"x": x})
    np.testing.assert_allclose(found[0, -2], -(length - 1) * np.exp(-30), rtol=1e-5)


@pytest.mark.parametrize("product", ["Attention(x, x, x)", "MatMul(x, x)"])
def test_what_reaches_a_jump_is_not_rounded(product):
    feed = {"x": gpu_cases.normal(1, 1, 48, 48)}

    def is_rounded(steps):
        model, _ = gpu_cases.case(f"p = {product}  {steps}", feed, "p y")
        rounding = (
            make_session(model, precision="fp16") if "Att" in product else session_on(model, use_tf32="1")
        )
        return not np.array_equal(rounding.run(None, feed)[0], make_session(model).run(None, feed)[0])

    assert is_rounded("y = Relu(p)")
    assert not is_rounded("y = Floor(p)")


def test_a_float16_model_runs_in_float16_unless_it_reaches_a_jump():
    feed = {"x": gpu_cases.normal(1, 1, 20, 32).astype(np.float16)}
    weights = {name: gpu_cases.trained(32, 32).astype(np.float16) for name in "wv"}

    def rounded_nodes(step):
        body = f"p = MatMul(x, w)  a = Attention(p, p, p)  s = MatMul(a, v)  y = {step}(s)"
        model, _ = gpu_cases.case(body, feed, **weights)
        session = make_session(model)
        if step != "Floor":
            assert_right(
                session.run(None, feed)[0], make_session(model, reference=True).run(None, feed)[0], "fp16"
            )
        return session.inspect().graph.count("fp16")

    assert (rounded_nodes("Relu"), rounded_nodes("Floor")) == (3, 2)


def test_a_fused_lookup_reports_an_index_out_of_range():
    session = make_session("""g (float[t, 2] table, int64[n] i, float[n, 2] x) => (float[n, 2] y) {
        ["words"] e = Gather(table, i)  y = Add(e, x) }""")
    assert "Gather" not in session.inspect().operator_counts
    feed = {"table": X.reshape(50, 2), "x": X[:2].reshape(1, 2)}
    with pytest.raises(unbent.Error, match="^node 'words': index -51 is out of range: expected -50 to 49"):
        session.run(None, feed | {"i": np.array([-51])})
    assert session.run(None, feed | {"i": np.array([-1])})[0].tolist() == [[98, 100]]


def test_consecutive_rows_are_a_view_whose_range_is_checked():
    session = make_session("""g (float[t] table, float[n] past, float[m] x) => (float[m] y) {
        one = Constant<value = int64 {1}>()  first = Size(past)  count = Size(x)  end = Add(first, count)
        i = Range(first, end, one)  ["places"] y = Gather(table, i) }""")
    assert "Gather" not in session.inspect().operator_counts
    assert session.run(None, {"table": X, "past": X[:97], "x": X[:3]})[0].tolist() == [97, 98, 99]
    assert session.run(None, {"table": X[:5], "past": X, "x": X[:0]})[0].tolist() == []
    with pytest.raises(unbent.Error, match="'places'.*index 100 is out of range: expected -100 to 99"):
        session.run(None, {"table": X, "past": X[:98], "x": X[:3]})


def test_half_weights_keep_their_fused_product():
    x, w = (np.arange(rows * 24).reshape(rows, 24).astype(np.float16) % 7 - 3 for rows in (5, 24))
    model, feed = gpu_cases.case("p = MatMul(x, w)  y = Relu(p)", {"x": x}, w=w)
    session = make_session(model)
    np.testing.assert_array_equal(session.run(None, feed)[0], np.maximum(x @ w, 0))
    assert session.inspect().operator_counts["Linear"] == 1


@pytest.mark.parametrize("refused", [1, 2])
@pytest.mark.parametrize(
    "name", ["linear_residual_40", "linear_gelu_tanh_40", "matmul", "conv", "conv_uneven_pads"]
)
def test_what_a_library_does_not_support_still_runs(name, refused):
    with setting("refuse", refused):
        calls = counts_of(lambda: [check_case(name, precision=each) for each in ("fp32", "fp16")])[
            "library_calls"
        ]
    assert (calls > 0) == (refused == 1)


@pytest.mark.parametrize("name", ["linear_residual_40", "matmul", "conv"])
def test_tf32_only_when_asked(name):
    model, feed = gpu_cases.CASES[name]
    answer = gpu_cases.answers_of(name)["y"]
    exact, rounded = (
        np.nanmax(abs(session_on(model, use_tf32=asked).run(None, feed)[0] - answer)) for asked in "01"
    )
    assert exact < 1e-4 < rounded


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/model.onnx")), ids=lambda path: path.parent.name)
def test_no_step_of_the_zoo_is_on_the_host(path):
    inspection = make_session(path).inspect()
    assert (inspection.target, inspection.host_steps) == ("Emulator (sm_80)", [])


@pytest.mark.parametrize("name", ["swinv2", "resnet50", "generate", "viterbi"])
def test_a_warm_run_is_replayed(name):
    counts = warm_counts(name)
    assert counts["replays"] > 0
    assert counts["allocations"] == counts["captures"] == counts["library_calls"] == 0
    # A kernel that is alone in its batch needs no graph.
    assert counts["launches"] <= 2 < counts["kernels"]


def test_a_loop_reads_back_only_its_condition():
    def waits(condition, trips):
        session = make_session(f"""g (int64 n, float[3] x) => (float[?] y) {{
            go = Constant<value = bool {{1}}>()  zero = Constant<value = int64 {{0}}>()  one = Constant<value = int64 {{1}}>()
            count, y = Loop(n, go, zero, x) <body = b (int64 i, bool c, int64 k, float[?] s) => (bool d, int64 l, float[?] t) {{
                l = Add(k, one)  e = Gather(s, k)  total = Abs(e)  {condition}  t = Concat<axis = 0>(s, x) }}> }}""")
        feed = {"n": np.array(trips), "x": np.float32([1, 2, 3])}
        assert session.run(None, feed)[0].tolist() == [1, 2, 3] * (trips + 1)
        return counts_of(lambda: session.run(None, feed))["waits"]

    known, unknown = "d = Identity(c)", "d = Equal(total, e)"
    assert waits(known, 50) == waits(known, 10)
    assert waits(unknown, 50) == waits(unknown, 10) + 40


def test_running_out_of_memory_leaves_the_session_usable():
    session = make_session(ENDLESS_DOUBLING)
    gc.collect()
    with setting("memory", number("allocated").value + (4 << 20)):
        for _ in range(2):
            with pytest.raises(unbent.Error, match="out of memory: cuda:0"):
                session.run(None, {"go": np.array(True), "x": X[:1]})
            assert session.run(None, {"go": np.array(False), "x": X[1:2]})[0].tolist() == [1]


def test_a_session_gives_back_its_memory():
    gc.collect()
    before = number("allocated").value
    check_case("conv", runs=3)
    gc.collect()
    assert number("allocated").value == before


def test_an_index_out_of_range_names_its_node():
    session = make_session(
        'g (float[n] x, int64[m] i) => (float[m] y) { ["pick"] t = Gather(x, i)  y = Neg(t) }'
    )
    for _ in range(3):
        with pytest.raises(
            unbent.Error, match="^node 'pick': index 100 is out of range: expected -100 to 99"
        ):
            session.run(None, {"x": X, "i": np.array([1, 100])})
        assert session.run(None, {"x": X, "i": np.array([1, -1])})[0].tolist() == [-1, -99]


def test_an_endless_loop_can_be_stopped():
    with pytest.raises(unbent.Cancelled):
        make_session(ENDLESS_LOOP).run(
            None, {"go": np.array(True), "x": X[:1]}, unbent.RunOptions(timeout=0.05)
        )


def test_threads_share_a_session():
    session, runs = make_session(FIXTURES / "minilm/model.onnx"), runs_of(FIXTURES / "minilm")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda arrays: assert_runs_right(session, arrays), [runs[2]] * 12))


def test_skip_padding_gives_zeros():
    session = make_session(FIXTURES / "minilm/model.onnx", skip_padding=True)
    arrays = runs_of(FIXTURES / "minilm")[0]
    assert not arrays["mask"].all() and not session.inspect().host_steps
    assert_runs_right(session, arrays | {"hidden": np.where(arrays["mask"][..., None], arrays["hidden"], 0)})


def test_a_graph_with_strings_runs_on_the_host():
    session = make_session("g (string[n] x) => (bool[n] y) { y = Equal(x, x) }")
    assert session.run(None, {"x": ["a"]})[0].tolist() == [True]
    assert session.inspect().host_steps == [("all", "a graph with strings")]


def test_providers():
    model = parse_model(NEGATE).SerializeToString()
    assert (unbent.get_available_providers(), unbent.get_device()) == ([CUDA, CPU], "GPU")
    session = unbent.InferenceSession(model, providers=[CPU, CUDA])
    assert session.get_providers() == [CPU]
    session.set_providers([CUDA])
    assert (session.get_providers(), session.inspect().target) == ([CUDA, CPU], "Emulator (sm_80)")
    with pytest.warns(UserWarning, match="no GPU was found"):
        assert unbent.InferenceSession(model, None, [CUDA], [{"device_id": 1}]).get_providers() == [CPU]
    with pytest.raises(unbent.Error, match="reference path runs on the CPU"):
        unbent.InferenceSession(model, unbent.SessionOptions(reference=True), [CUDA])


class Foreign:
    """Another library's tensor, which notes the stream that it is asked to order its work before."""

    def __init__(self, value):
        self.value, self.__dlpack_device__ = value, value.__dlpack_device__

    def __dlpack__(self, stream):
        self.stream = stream
        return self.value.__dlpack__()


def run_to_gpu(session, x):
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0]


@pytest.mark.parametrize("count", [0, 3, 100])
def test_tensors_stay_on_the_gpu_through_dlpack(count):
    session = session_on(NEGATE)
    first = run_to_gpu(session, X[:count])
    assert (first.device_name(), first.shape(), first.__dlpack_device__()) == ("cuda", [count], (2, 0))
    second = Foreign(run_to_gpu(session, Foreign(first)))
    del first
    run_to_gpu(session, X[:count] + 1)
    assert session.run(None, {"x": second})[0].tolist() == (-X[:count]).tolist()
    assert second.stream == 1
    with pytest.raises(unbent.Error, match="input 'x': expected a tensor on the CPU"):
        make_session(NEGATE, reference=True).run(None, {"x": second})


def test_a_run_follows_the_work_on_the_callers_stream():
    context, stream, later = ctypes.c_void_p(), ctypes.c_void_p(), X * 2
    EMULATOR.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    EMULATOR.cuCtxPushCurrent_v2(context)
    EMULATOR.cuStreamCreate(ctypes.byref(stream), 1)
    session = session_on(NEGATE, user_compute_stream=stream.value)
    x = Foreign(run_to_gpu(session, X))
    address, source = ctypes.c_void_p(x.value.data_ptr()), ctypes.c_void_p(later.ctypes.data)
    assert EMULATOR.cuMemcpyHtoDAsync_v2(address, source, ctypes.c_size_t(later.nbytes), stream) == 0
    EMULATOR.cuCtxPopCurrent_v2(ctypes.byref(context))
    assert session.run(None, {"x": x})[0].tolist() == (-later).tolist()
    assert x.stream == stream.value


def test_a_host_address_is_not_taken_for_the_gpus():
    session = session_on(NEGATE)
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("y")
    with pytest.raises(unbent.Error, match="expected an aligned address on cuda:0"):
        session.run_with_iobinding(binding)


def test_tuned_algorithms_are_kept(tmp_path):
    def calls(**options):
        return counts_of(lambda: check_case("matmul", timing_cache=tmp_path / "timings", **options))[
            "library_calls"
        ]

    assert calls(tune=True) > calls(tune=True) == calls() == 1
    assert "Emulator (sm_80)\n" in (tmp_path / "timings").read_text()


def test_kernels_are_cached_on_disk_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    def compilations():
        return counts_of(lambda: make_session(NEGATE))["compilations"]

    monkeypatch.setenv("UNBENT_KERNEL_CACHE", str(tmp_path))
    assert [compilations(), compilations()] == [1, 0]
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    assert [compilations(), compilations()] == [1, 0]


def test_the_command_lists_host_steps_and_profiles(tmp_path):
    model = tmp_path / "model.onnx"
    model.write_bytes(gpu_cases.CASES["on_the_host"][0].SerializeToString())
    [step] = json.loads(command("inspect", model, "--device", "cuda:0", "--json").stdout)["host_steps"]
    assert (step["downloads"], step["uploads"]) == (["float32[3, 9]"], ["float32[3, 4]", "int64[3, 4]"])
    profile = ["--iterations", 2, "--warmup", 0, "--profile", "--trace", tmp_path / "trace.json"]
    assert "TopK" in command("bench", model, "--device", "cuda", *profile).stdout
    assert "no GPU was found at cuda:1" in command("inspect", model, "--device", "cuda:1", status=2).stderr


def test_a_plugin_works_on_the_stream(tmp_path):
    source = """#include <unbent/plugin.h>
        int cuMemcpyHtoDAsync_v2(void* to, const void* from, unsigned long bytes, void* stream);
        static const float seven = 7;
        static const char* on_cpu(const void* state, const unbent_call* call) { return "this is the CPU"; }
        static const char* on_gpu(const void* state, const unbent_call* call) {
          return cuMemcpyHtoDAsync_v2(call->outputs[0].data, &seven, 4, call->stream) ? "no copy" : 0;
        }
        static const char* prepare(unbent_node* node, void** state) {
          node->set_output(node, 0, UNBENT_FLOAT32, 0, 0);
          return 0;
        }
        static const unbent_operator seventh = {"other", "Seven", prepare, 0, on_cpu, on_gpu};
        static const unbent_plugin plugin = {UNBENT_API_VERSION, 1, &seventh};
        const unbent_plugin* unbent_plugin_entry(void) { return &plugin; }"""
    plugin, driver = tmp_path / "seven.so", COMMAND.parent / "emulator/libcuda.so.1"
    execute(
        "cc",
        "-shared",
        "-fPIC",
        "-I",
        ROOT / "include",
        "-o",
        plugin,
        "-xc",
        "-",
        "-xnone",
        driver,
        input=source,
    )
    graph = "g (float[n] x) => (float[n] y) { t = Neg(x)  s = other.Seven(t)  y = Mul(t, s) }"
    session = make_session(graph, plugins=[plugin])
    for _ in range(3):
        assert session.run(None, {"x": X})[0].tolist() == (-7 * X).tolist()


def test_the_manuals_examples(monkeypatch):
    monkeypatch.chdir(FIXTURES / "swinv2")
    arrays = runs_of(FIXTURES / "swinv2")[0]
    names = feed_of(make_session(FIXTURES / "swinv2/model.onnx"), arrays)
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/cuda.md").read_text())), names)
    assert_right(names["logits"], arrays["logits"], "fp16")
    assert names["on_gpu"].device_name() == "cuda"


def test_no_rule_was_broken():
    """Last, for what destructors could not report."""
    gc.collect()
    assert number("violations").value == 0
