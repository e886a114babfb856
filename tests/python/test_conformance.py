"""The cases that ship with onnx, through `unbent.backend`."""

from pathlib import Path

import pytest
from onnx.backend.test.runner import Runner
from standard_cases import standard_cases

import unbent.backend

CASES = standard_cases()

# docs/operators.md gives the reasons.
REFUSED = """
    adagrad adagrad_multiple adam adam_multiple momentum momentum_multiple nesterov_momentum
    gradient_of_add gradient_of_add_and_mul
    image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb image_decoder_decode_jpeg_bgr
    image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb image_decoder_decode_png_rgb
    image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb image_decoder_decode_webp_rgb
"""
DIFFERENT = """
    attention_4d_causal_fp16_expanded averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True
    dft_inverse dft_inverse_opset19
""" + " ".join(
    f"logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}"
    for bits in (16, 32, 64)
    for axis in (0, 1, -1)
    for version in ("", "_ver18")
)
# The runner cannot compare its answer, a sequence that holds a scalar.
UNCOMPARABLE = "loop16_seq_none"
# Their answers are one random draw, which ours equals only by chance.
RANDOM = """
    bernoulli bernoulli_double bernoulli_double_expanded bernoulli_expanded bernoulli_seed bernoulli_seed_expanded
"""


def names(text):
    return [f"test_{name}" for name in text.split()]


PASSED = sorted(set(CASES) - set(names(f"{REFUSED} {DIFFERENT} {UNCOMPARABLE} {RANDOM}")))


def run_case(name, **options):
    case = CASES[name]
    prepared = unbent.backend.prepare(case.model, **options)
    assert case.runs
    for inputs, answers in case.runs:
        Runner.assert_similar_outputs(answers, list(prepared.run(inputs)), case.rtol, case.atol)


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
