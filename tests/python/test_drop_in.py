"""What libraries call on ONNX Runtime, with the real one as the oracle."""

import copy
import pickle
import queue

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from support import FIXTURES, PATIENCE, assert_runs_right, execute, parse_model, python, runs_of

import unbent
from unbent._dtypes import code_of, type_text
from unbent._errors import ONNXRUNTIME_ERRORS

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def model_bytes():
    model = parse_model("""tiny (float[n,3] x, seq(int64[2]) s, int32[?] k) => (float[n,3] y, int64 count, int32[?] j)
        <int32[1] k = {4}> { y = Neg(x)  count = SequenceLength(s)  j = Abs(k) }""")
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = "past + 1"
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org", "words", 7
    onnx.helper.set_model_props(model, {"labels": "chat, été"})
    return model.SerializeToString()


NEGATE = parse_model(
    "g (float[n,3] x) => (float[n,3] y, float[n,3] z) { y = Neg(x)  z = Relu(x) }"
).SerializeToString()
both = pytest.mark.parametrize("runtime", [unbent, onnxruntime], ids=lambda module: module.__name__)


def test_the_model_is_described_alike():
    def describe(runtime):
        session = runtime.InferenceSession(model_bytes())
        meta = session.get_modelmeta()
        fields = ("producer_name", "graph_name", "domain", "description", "version", "custom_metadata_map")
        values = session.get_inputs() + session.get_outputs()[:2]
        return [(v.name, v.type, v.shape) for v in values], [getattr(meta, field) for field in fields]

    assert describe(unbent) == describe(onnxruntime)


@both
def test_options_and_providers(runtime):
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = runtime.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = ["CUDAExecutionProvider", ("CPUExecutionProvider", {})]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = runtime.InferenceSession(NEGATE, sess_options=options, providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert "CPUExecutionProvider" in runtime.get_available_providers()
    assert runtime.get_device() == "CPU"
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


@both
def test_ort_values(runtime):
    x = X.copy()
    value = runtime.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.device_name()) == ([2, 3], "tensor(float)", "cpu")
    assert (value.data_ptr(), value.element_type(), value.is_tensor()) == (x.ctypes.data, 1, True)
    value.update_inplace(2 * X)
    session = runtime.InferenceSession(NEGATE)
    (y,) = session.run_with_ort_values(["y"], {"x": value})
    np.testing.assert_array_equal(y.numpy(), -2 * X)
    np.testing.assert_array_equal(np.from_dlpack(y), -2 * X)
    np.testing.assert_array_equal(session.run(["y"], {"x": y})[0], 2 * X)


@both
def test_io_binding(runtime):
    session, x, z = runtime.InferenceSession(NEGATE), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    binding.bind_output("y")
    x -= 2
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(z, np.maximum(x, 0))
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [z, -x])
    assert binding.get_outputs()[0].data_ptr() == z.ctypes.data
    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


@both
def test_ort_device(runtime):
    def describe(device):
        return device.device_type(), device.device_id(), device.device_vendor_id(), device.device_mem_type()

    assert describe(runtime.OrtDevice.make("cpu", 0)) == (0, 0, 0, 0)
    assert describe(runtime.OrtDevice.make("cuda", 1)) == (1, 1, 0x10DE, 0)
    assert describe(runtime.OrtDevice.make("gpu", 2, 0x1002)) == (1, 2, 0x1002, 0)
    with pytest.raises(Exception, match="abacus"):
        runtime.OrtDevice.make("abacus", 0)


def test_preload_dlls_loads_what_a_folder_has(tmp_path):
    unbent.preload_dlls()
    with pytest.raises(unbent.Error, match="absent' is not a folder"):
        unbent.preload_dlls(directory=tmp_path / "absent")
    execute(
        "cc",
        "-shared",
        "-xc",
        "-",
        "-o",
        tmp_path / "libnvrtc.so.13",
        "-Wl,-soname,libnvrtc.so.13",
        input="int mark;",
    )
    (tmp_path / "libcudnn.so.9").write_text("no library")
    with pytest.raises(unbent.Error, match="libcudnn.so.9"):
        unbent.preload_dlls(cuda=False, directory=tmp_path)
    python(
        """
        import ctypes, sys, unbent
        unbent.preload_dlls(cudnn=False, directory=sys.argv[1])
        ctypes.CDLL("libnvrtc.so.13").mark
        """,
        tmp_path,
    )


def test_set_seed_repeats_the_draws_of_later_sessions():
    model = parse_model("""g () => (float[8] a, float[8] b, float[8] own) {
        a = RandomNormal<shape = [8]>()  b = RandomNormal<shape = [8]>()
        own = RandomNormal<shape = [8], seed = 1.0>() }""")
    python(
        """
        import sys, numpy as np, onnxruntime, unbent
        for runtime in (onnxruntime, unbent):
            def draws(seed):
                runtime.set_seed(seed)
                session = runtime.InferenceSession(bytes.fromhex(sys.argv[1]))
                return np.array([session.run(None, {}) for _ in range(2)])
            first, again, other = draws(3), draws(3), draws(-4)
            assert (first == again).all() and (first[0] != first[1]).all() and (first[:, 0] != first[:, 1]).all()
            assert (first[:, :2] != other[:, :2]).all() and (first[:, 2] == other[:, 2]).all()
        """,
        model.SerializeToString().hex(),
    )


def test_faults_have_the_classes_that_onnxruntime_gives_them(tmp_path):
    def run(names, feed):
        return lambda runtime: runtime.InferenceSession(NEGATE).run(names, feed)

    def load(model):
        return lambda runtime: runtime.InferenceSession(model)

    def stopped(runtime):
        options = runtime.RunOptions()
        options.terminate = True
        runtime.InferenceSession(NEGATE).run(None, {"x": X}, options)

    (tmp_path / "cut.onnx").write_bytes(NEGATE[:-20])
    gather = parse_model("g (float[n,3] x, int64 i) => (float[3] y) { y = Gather(x, i) }").SerializeToString()
    faults = [
        load(tmp_path / "absent.onnx"),
        load(tmp_path / "cut.onnx"),
        load(b"not a model"),
        load(parse_model("g (float x) => (float y) { y = Nothing(x) }").SerializeToString()),
        run(None, {}),
        run(None, {"typo": X}),
        run(None, {"x": X, "extra": X}),
        run(None, {"x": X.astype(np.float64)}),
        run(None, {"x": X.T}),
        run(["absent"], {"x": X}),
        lambda runtime: runtime.InferenceSession(gather).run(None, {"x": X, "i": np.array(7)}),
        stopped,
    ]
    classes = ONNXRUNTIME_ERRORS | {"ValueError": ValueError}
    for fault in faults:
        with pytest.raises(Exception) as theirs:
            fault(onnxruntime)
        with pytest.raises(unbent.Error) as ours:
            fault(unbent)
        assert isinstance(ours.value, classes[theirs.type.__name__]), (ours.value, theirs.value)
        for name in ("NoSuchFile", "InvalidProtobuf", "ValueError", "EPFail"):
            assert isinstance(ours.value, classes[name]) == (name == theirs.type.__name__), ours.value
        assert type(pickle.loads(pickle.dumps(ours.value))) is ours.type


def outputs_of(runtime, graph, extra=""):
    model = parse_model(graph)
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in extra.split())
    session = runtime.InferenceSession(model.SerializeToString())
    return [(value.name, value.type, value.shape) for value in session.get_outputs()]


@pytest.mark.parametrize(
    ("graph", "extra"),
    [
        ("g (float[n,2] x) => (float[?,?] y, float[a,b] z) { y = Relu(x)  z = Concat<axis = 1>(x, x) }", ""),
        ("g (float[n,2] x) => () { s = Shape(x)  k = NonZero(x)  u = Concat<axis = 0>(x, x) }", "s k u"),
        ("g (float[n,m] x, float[n,1] w) => () { y = Less(x, w)  t = Transpose(y) }", "y t"),
        ("g (float[?,2] x) => () { y = ReduceMax<keepdims = 0>(x)  q = SequenceConstruct(x) }", "y q"),
        ("g (float[] x) => () { y = IsNaN(x) }", "y"),
        ("g (float[n] x) => () <int64[1] a = {0}, int64[1] b = {10}> { y = Slice(x, a, b) }", "y"),
        ("g (float[n,1] x, int64[1] a) => () { b = Abs(a)  s = Squeeze(x, b)  y = Cast<to = 6>(s) }", "y"),
    ],
)
def test_outputs_have_inferred_types_and_shapes(graph, extra):
    assert outputs_of(unbent, graph, extra) == outputs_of(onnxruntime, graph, extra)


def test_a_default_of_open_shape_does_not_decide_an_output():
    graph = "g (int32[?] k) => (int32[?] j) <int32[1] k = {4}> { j = Abs(k) }"
    assert outputs_of(unbent, graph) == [("j", "tensor(int32)", [None])]


@pytest.mark.parametrize("case", sorted(path.parent.name for path in FIXTURES.glob("*/io.npz")))
def test_inferred_sizes_hold_for_every_run(case):
    model = onnx.load(FIXTURES / case / "model.onnx")
    for output in model.graph.output:
        output.ClearField("type")
    session = unbent.InferenceSession(model.SerializeToString())
    for arrays in runs_of(FIXTURES / case):
        sizes = {
            name: size
            for value in session.get_inputs()
            for name, size in zip(value.shape, arrays[value.name].shape, strict=True)
        }
        for value in session.get_outputs():
            answer = arrays[value.name]
            assert value.type == type_text(code_of(answer.dtype))
            if case == "parseq_stock":  # its ranks wait for a run
                continue
            for size, found in zip(value.shape, answer.shape, strict=True):
                assert size is None or sizes.get(size, size) == found


class OnlyDLPack:
    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


@pytest.mark.parametrize("writeable", [True, False])
def test_bfloat16_passes_through_dlpack(writeable):
    x = X.astype(ml_dtypes.bfloat16)
    x.flags.writeable = writeable
    value = unbent.OrtValue.ortvalue_from_numpy(x)
    twin = unbent.OrtValue.from_dlpack(OnlyDLPack(value))
    assert (twin.data_type(), twin.data_ptr()) == ("tensor(bfloat16)", x.ctypes.data)
    assert value.__dlpack_device__() == (1, 0)
    del x, value
    np.testing.assert_array_equal(twin.numpy().astype(np.float32), X)


def test_run_async():
    replies, session = queue.Queue(), unbent.InferenceSession(NEGATE)
    session.run_async(["y"], {"x": X}, lambda *reply: replies.put(reply), "tag")
    (y,), tag, error = replies.get(timeout=PATIENCE)
    assert (y.tolist(), tag, error) == ((-X).tolist(), "tag", "")
    session.run_async(["y"], {}, lambda *reply: replies.put(reply), None)
    assert "'x'" in replies.get(timeout=PATIENCE)[2]


class Labelled(unbent.InferenceSession):
    def __init__(self, model, label):
        super().__init__(model, unbent.SessionOptions(intra_op_num_threads=3))
        self.label = label


@pytest.mark.parametrize("from_bytes", [False, True])
def test_a_subclass_survives_pickling_and_copying(monkeypatch, tmp_path, from_bytes):
    folder = FIXTURES / "viterbi"
    monkeypatch.chdir(folder)
    session = Labelled((folder / "model.onnx").read_bytes() if from_bytes else "model.onnx", "tags")
    monkeypatch.chdir(tmp_path)
    for twin in (pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
        assert (type(twin), twin.label, twin.inspect().threads) == (Labelled, "tags", 3)
        assert_runs_right(twin, runs_of(folder)[0])


def test_errors_survive_pickling():
    assert type(pickle.loads(pickle.dumps(unbent.Cancelled("stopped")))) is unbent.Cancelled


def test_installing_changes_nothing():
    python("import unbent, onnxruntime; assert onnxruntime.InferenceSession is not unbent.InferenceSession")


def test_replace_onnxruntime():
    python("""
        import importlib.metadata, importlib.util, sys, unbent
        sys.path = [path for path in sys.path if "site-packages" not in path]
        unbent.replace_onnxruntime()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert onnxruntime is unbent and InferenceSession is unbent.InferenceSession
        assert InvalidArgument is unbent.InvalidArgument and onnxruntime.__version__.startswith("1.23.0+unbent.")
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert TypeHelper.ort_type_to_numpy_type("tensor(double)") is sys.modules["numpy"].float64
        assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime") > "1.2"
    """)
