"""ONNX Runtime's own tools, after `replace_onnxruntime`."""

import os
import re
import shutil
import sys

import numpy as np
import onnx
import pytest
from support import FIXTURES, ROOT, assert_runs_right, execute, make_session, python, python_of, runs_of

import unbent

STARTS = {
    "real": "",
    "replaced": "import unbent; unbent.replace_onnxruntime()",
    "replaced late": "import onnxruntime.quantization, unbent; unbent.replace_onnxruntime()",
}


def test_the_manual_calibrates_a_model_as_the_real_package_does(tmp_path):
    scales = {}
    program = python_of("quantisation.md")
    for name, text in {
        "ours": program,
        "theirs": program.replace("unbent.replace_onnxruntime()", ""),
    }.items():
        folder = shutil.copytree(FIXTURES / "resnet50", tmp_path / name)
        result = python(text, cwd=folder)
        assert "Failed" not in result.stderr
        assert 0 < float(re.fullmatch(r"error: (.*)\n", result.stdout)[1]) < 0.05
        weights = onnx.load(folder / "int8.onnx").graph.initializer
        scales[name] = {w.name: onnx.numpy_helper.to_array(w) for w in weights if w.name.endswith("_scale")}
    assert scales["ours"].keys() == scales["theirs"].keys()
    for name, scale in scales["theirs"].items():
        np.testing.assert_allclose(scales["ours"][name], scale, rtol=1e-4)
    assert "integer" in make_session(tmp_path / "ours/int8.onnx").inspect().graph


def outcomes(program, tmp_path, interpreter=sys.executable, starts=STARTS):
    """The file that the program makes after each start. It finds a miniature MiniLM in its folder."""
    made = []
    for name, start in starts.items():
        folder = shutil.copytree(FIXTURES / "minilm", tmp_path / name)
        check = "import onnxruntime, unbent; assert onnxruntime is unbent" if start else ""
        execute(
            interpreter, "-c", "\n".join([start, *map(str.strip, program.splitlines()), check]), cwd=folder
        )
        made.append(onnx.load(folder / "made.onnx"))
    return made


def test_weights_are_quantised_alike(tmp_path):
    real, *others = outcomes(
        """
        import onnx, onnxruntime.quantization
        from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
        onnxruntime.quantization.quant_pre_process("model.onnx", "a.onnx", skip_symbolic_shape=True, save_as_external_data=True)
        quantiser = MatMulBnb4Quantizer(onnx.load("a.onnx"), MatMulBnb4Quantizer.NF4, 16)
        quantiser.process()
        quantiser.model.save_model_to_file("made.onnx")
        """,
        tmp_path,
    )
    assert "MatMulBnb4" in {node.op_type for node in real.graph.node}
    assert all(other.graph == real.graph for other in others)


def test_a_model_in_memory_is_prepared_alike(tmp_path):
    real, *others = outcomes(
        """
        import numpy, onnx, onnxruntime.quantization
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g (float[n,64] x) => (float[n,64] y) { t = Transpose(w)  y = MatMul(x, t) }')
        model.graph.initializer.append(onnx.numpy_helper.from_array(numpy.tri(64, dtype="f"), "w"))
        onnxruntime.quantization.quant_pre_process(model, "made.onnx", skip_symbolic_shape=True)
        """,
        tmp_path,
    )
    assert [node.op_type for node in real.graph.node] == ["MatMul"]
    assert all(other.graph == real.graph for other in others)


def test_a_saved_optimised_model_loads_again_and_a_failure_to_save_is_a_warning(tmp_path):
    shutil.copytree(FIXTURES / "resnet50", tmp_path, dirs_exist_ok=True)
    result = python(
        """
        import sys, unbent
        unbent.replace_onnxruntime()
        unbent.InferenceSession("model.onnx")
        assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
        for path in ("saved.onnx", "absent/saved.onnx"):
            unbent.InferenceSession("model.onnx", unbent.SessionOptions(optimized_model_filepath=path))
        assert sys.modules["onnxruntime"] is unbent
        """,
        cwd=tmp_path,
    )
    assert "ONNX Runtime did not write 'absent/saved.onnx'" in result.stderr
    assert_runs_right(unbent.InferenceSession(tmp_path / "saved.onnx"), runs_of(tmp_path)[0])


def test_every_exception_class_can_be_imported():
    python("""
        import unbent
        unbent.replace_onnxruntime()
        from onnxruntime.capi import onnxruntime_pybind11_state as state
        for name in "Fail InvalidArgument InvalidGraph NoSuchFile NoModel EngineError NotImplemented EPFail".split():
            assert issubclass(getattr(state, name), unbent.Error)
    """)


@pytest.mark.full
def test_with_pytorch_the_optimiser_fuses_alike_and_bfloat16_is_shared(tmp_path, monkeypatch):
    # PyTorch's Python need not be the build's, so this takes the wheel that fits it.
    monkeypatch.setenv("PYTHONPATH", "")
    execute(os.environ["UNBENT_TORCH_PYTHON"], "-m", "venv", "--system-site-packages", tmp_path / "venv")
    torch_python = tmp_path / "venv/bin/python"
    execute(torch_python, "-m", "pip", "install", "onnxruntime", "ml_dtypes>=0.5")
    execute(
        torch_python,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--find-links",
        ROOT / "dist",
        "--only-binary=:all:",
        "unbent",
    )
    real, ours = outcomes(
        """
        import ml_dtypes, numpy, torch, unbent
        value = unbent.OrtValue.ortvalue_from_numpy(numpy.array([1.5, -2], ml_dtypes.bfloat16))
        tensor = torch.from_dlpack(value)
        assert (tensor.dtype, tensor.tolist(), tensor.data_ptr()) == (torch.bfloat16, [1.5, -2], value.data_ptr())
        from onnxruntime.transformers import io_binding_helper, optimizer
        optimizer.optimize_model("model.onnx", "bert", opt_level=1).save_model_to_file("made.onnx")
        """,
        tmp_path,
        torch_python,
        {name: STARTS[name] for name in ("real", "replaced")},
    )
    assert ours.graph == real.graph and "com.microsoft" in {node.domain for node in ours.graph.node}
    assert_runs_right(make_session(ours), runs_of(FIXTURES / "minilm")[0])
