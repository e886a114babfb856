"""The node, simple and PyTorch cases that ship with onnx, through `unbent.backend`."""

from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import unbent.backend

KINDS = ("node", "simple", "pytorch-converted", "pytorch-operator")
CASES = {case.name: case for kind in KINDS for case in load_model_tests(kind=kind)}

# docs/operators.md gives the reasons.
REFUSED = """
    adagrad adagrad_multiple adam adam_multiple momentum momentum_multiple nesterov_momentum
    gradient_of_add gradient_of_add_and_mul
    image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb image_decoder_decode_jpeg_bgr
    image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb image_decoder_decode_png_rgb
    image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb image_decoder_decode_webp_rgb
"""
DIFFERENT = """
    attention_3d_with_past_and_present_qk_matmul_softcap attention_4d_with_qk_matmul_softcap
    attention_3d_with_past_and_present_qk_matmul_bias attention_4d_with_past_and_present_qk_matmul_bias
    attention_4d_with_past_and_present_qk_matmul_bias_3d_mask
    attention_4d_with_past_and_present_qk_matmul_bias_3d_mask_causal
    attention_4d_with_past_and_present_qk_matmul_bias_4d_mask
    attention_4d_with_past_and_present_qk_matmul_bias_4d_mask_causal attention_4d_with_qk_matmul_bias
    dft_inverse dft_inverse_opset19 maxunpool_export_with_output_shape
    qlinearmatmul_2D_int8_float16 qlinearmatmul_2D_int8_float32
    qlinearmatmul_3D_int8_float16 qlinearmatmul_3D_int8_float32
    resize_downsample_scales_cubic_align_corners resize_downsample_scales_linear_align_corners
"""
# The runner cannot compare its answer, a sequence that holds a scalar.
UNCOMPARABLE = "loop16_seq_none"
# Their answers are one random draw, which ours equals only by chance.
RANDOM = """
    bernoulli bernoulli_double bernoulli_double_expanded bernoulli_expanded bernoulli_seed bernoulli_seed_expanded
"""


def names(text):
    return [f"test_{name}" for name in text.split()]


PASSED = sorted(set(CASES) - set(names(f"{REFUSED} {DIFFERENT} {UNCOMPARABLE} {RANDOM}")))
READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def read_values(folder, role, declared):
    values = []
    for index in range(len(list(folder.glob(f"{role}_*.pb")))):
        message, convert = READERS[declared[index].type.WhichOneof("value")]
        values.append(convert(message.FromString((folder / f"{role}_{index}.pb").read_bytes())))
    return values


def run_case(name, **options):
    case = CASES[name]
    model = onnx.load(Path(case.model_dir) / "model.onnx")
    prepared = unbent.backend.prepare(model, **options)
    folders = list(Path(case.model_dir).glob("test_data_set_*"))
    assert folders
    for folder in folders:
        found = list(prepared.run(read_values(folder, "input", model.graph.input)))
        answers = read_values(folder, "output", model.graph.output)
        Runner.assert_similar_outputs(answers, found, case.rtol, case.atol)


def test_the_counts_are_those_of_the_manual():
    manual = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    assert f"{len(PASSED):,} of the {len(CASES):,}" in manual


@pytest.mark.parametrize("reference", [False, True], ids=["optimised", "reference"])
@pytest.mark.parametrize("name", PASSED)
def test_passes(name, reference):
    run_case(name, reference=reference)


@pytest.mark.parametrize("name", names(REFUSED))
def test_is_refused(name):
    with pytest.raises(unbent.Error, match="support"):
        run_case(name)


@pytest.mark.parametrize("name", names(DIFFERENT))
def test_differs(name):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        for reference in (False, True):
            run_case(name, reference=reference)
