"""What libraries call on ONNX Runtime, with the real one as the oracle."""

import copy
import pickle
import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from support import FIXTURES, PATIENCE, assert_runs_right, parse_model, python, runs_of

import unbent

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
        assert InvalidArgument is unbent.Error and onnxruntime.__version__.startswith("1.23.0+unbent.")
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert TypeHelper.ort_type_to_numpy_type("tensor(double)") is sys.modules["numpy"].float64
        assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime") > "1.2"
    """)
