"""Weights that a session's options give, with ONNX Runtime as the oracle."""

import gc
import pickle

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from support import engine_of, parse_model

import unbent

FOLDER = "session.model_external_initializers_file_folder_path"
X = np.ones((2, 96), np.float32)
STORED, GIVEN = np.random.default_rng(0).integers(-9, 9, (2, 96, 64)).astype(np.float32)
both = pytest.mark.parametrize("runtime", [unbent, onnxruntime], ids=lambda module: module.__name__)


def model(location=None):
    made = parse_model("g (float[n,96] x) => (float[n,64] y) { y = MatMul(x, w) }")
    made.graph.initializer.append(onnx.numpy_helper.from_array(STORED, "w"))
    if location:
        onnx.external_data_helper.set_external_data(made.graph.initializer[0], location, 0, STORED.nbytes)
        made.graph.initializer[0].ClearField("raw_data")
    return made.SerializeToString()


def assert_multiplies_by(session, weights):
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X @ weights)


def options_with(value, name="w"):
    options = unbent.SessionOptions()
    options.add_initializer(name, unbent.OrtValue.ortvalue_from_numpy(value))
    return options


@both
@pytest.mark.parametrize("external", [False, True])
def test_an_initializer_is_replaced(runtime, external):
    options, value = runtime.SessionOptions(), runtime.OrtValue.ortvalue_from_numpy(GIVEN)
    if external:
        options.add_external_initializers(["w"], [value])
    else:
        options.add_initializer("w", value)
    assert_multiplies_by(runtime.InferenceSession(model("absent.bin" if external else None), options), GIVEN)
    with pytest.raises(RuntimeError):
        options.add_external_initializers(["w"], [value]) if external else options.add_initializer("w", value)


@both
@pytest.mark.parametrize("by_path", [False, True])
def test_external_data_is_found_in_a_given_folder(runtime, tmp_path, by_path):
    (tmp_path / "weights").mkdir()
    GIVEN.tofile(tmp_path / "weights/w.bin")
    STORED.tofile(tmp_path / "w.bin")
    (tmp_path / "model.onnx").write_bytes(model("w.bin"))
    options = runtime.SessionOptions()
    options.add_session_config_entry(FOLDER, str(tmp_path / "weights"))
    source = tmp_path / "model.onnx" if by_path else model("w.bin")
    assert_multiplies_by(runtime.InferenceSession(source, options), GIVEN)


def test_a_location_cannot_leave_the_given_folder(tmp_path):
    GIVEN.tofile(tmp_path / "w.bin")
    (tmp_path / "weights").mkdir()
    options = unbent.SessionOptions()
    options.add_session_config_entry(FOLDER, str(tmp_path / "weights"))
    with pytest.raises(unbent.Error, match="leaves the model's folder"):
        unbent.InferenceSession(model("../w.bin"), options)


@both
def test_external_files_come_from_memory(runtime):
    options, contents = runtime.SessionOptions(), GIVEN.tobytes()
    options.add_external_initializers_from_files_in_memory(["w.bin"], [contents], [len(contents)])
    assert_multiplies_by(runtime.InferenceSession(model("w.bin"), options), GIVEN)


def test_a_file_in_memory_may_be_too_short():
    options = unbent.SessionOptions()
    with pytest.raises(unbent.Error, match="expected a length of 0 to 4, found 5"):
        options.add_external_initializers_from_files_in_memory(["w.bin"], [b"1234"], [5])
    options.add_external_initializers_from_files_in_memory(["./w.bin"], [GIVEN.tobytes()], [100])
    with pytest.raises(unbent.Error, match="'w.bin' is cut off: it has 100 bytes"):
        unbent.InferenceSession(model("w.bin"), options)


@pytest.mark.parametrize(
    ("value", "found"), [(GIVEN.T, r"float32\[64, 96\]"), (GIVEN.astype("f8"), "float64")]
)
def test_the_type_and_shape_must_be_the_models(value, found):
    with pytest.raises(unbent.Error, match=rf"initializer 'w': expected float32\[96, 64\], found {found}"):
        unbent.InferenceSession(model(), options_with(value))


def test_a_name_that_the_model_lacks_is_a_warning(capfd):
    assert_multiplies_by(unbent.InferenceSession(model(), options_with(GIVEN, "typo")), STORED)
    assert "'typo' is not used" in capfd.readouterr().err


def test_the_weights_live_as_long_as_the_session_and_its_copies():
    options = options_with(GIVEN.copy())
    options.reference = True  # it packs nothing
    session = unbent.InferenceSession(model("absent.bin"), options)
    del options
    gc.collect()
    np.full_like(GIVEN, np.nan)
    assert_multiplies_by(session, GIVEN)
    assert_multiplies_by(pickle.loads(pickle.dumps(session)), GIVEN)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.bfloat16, bool])
def test_other_types(dtype):
    made = parse_model("g () => (float[3] y) { y = Cast<to = 1>(w) }")
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(3, dtype), "w"))
    given = np.array([-2, 0, 5]).astype(dtype)
    (y,) = unbent.InferenceSession(made.SerializeToString(), options_with(given)).run(None, {})
    np.testing.assert_array_equal(y, given.astype(np.float32))


def test_an_engine_file_does_not_use_its_graph_of_the_old_weights():
    assert_multiplies_by(unbent.InferenceSession(engine_of(model()), options_with(GIVEN)), GIVEN)


def test_building_an_engine_refuses_them(tmp_path):
    (tmp_path / "model.onnx").write_bytes(model())
    with pytest.raises(unbent.Error, match="supply no others"):
        unbent.build_engine(tmp_path / "model.onnx", tmp_path / "model.unbent", options_with(GIVEN))
