"""GridSample's and the Fourier transform's kernels, against their plain definitions."""

import numpy as np
import pytest
from single_node import floats, node_model, run
from support import assert_right, make_session

import unbent


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("shape", [(2, 1, 5, 4), (1, 2, 1, 7), (2, 3, 9), (1, 35, 3, 4, 2)])
def test_grid_sample_takes_any_coordinate_and_channels(mode, padding, align_corners, shape):
    axes = len(shape) - 2
    grid = 2 * floats(shape[0], 37, *[2] * (axes - 1), axes)
    # Halfway between pixels, and far outside.
    odd = [*np.arange(-8, 9) / 4, np.nan, np.inf, -np.inf, 1e30, -3e9, 70000.5]
    grid.flat[: len(odd)] = odd
    details = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    model, feed = node_model("GridSample", [floats(*shape), grid], **details)
    session = make_session(model)
    assert session.inspect().operator_counts["GridSample"] == 1
    assert_right(session.run(None, feed)[0], make_session(model, reference=True).run(None, feed)[0])


def test_an_empty_image_gives_zeros_but_has_no_border():
    image, grid = floats(1, 2, 0, 3), floats(1, 2, 2, 2)
    np.testing.assert_array_equal(run("GridSample", image, grid)[0], np.zeros((1, 2, 2, 2)))
    with pytest.raises(unbent.Error, match="no pixels"):
        run("GridSample", image, grid, padding_mode="border")


@pytest.mark.parametrize("length", [1, 2, 3, 8, 30, 31, 37, 400, 1001, 2 * 523, 10000])
@pytest.mark.parametrize("count", [1, 19])
def test_a_transform_of_any_length_is_as_accurate_as_float32_allows(length, count):
    for parts, inverse in [(1, 0), (2, 0), (2, 1)]:
        x = floats(count, length, parts)
        signal = x[..., 0] + 1j * (x[..., 1].astype(np.float64) if parts == 2 else np.float64(0))
        answer = (np.fft.ifft if inverse else np.fft.fft)(signal.astype(np.complex128))
        (y,) = run("DFT", x, inverse=inverse)
        assert np.linalg.norm(y[..., 0] + 1j * y[..., 1] - answer) < 5e-7 * np.linalg.norm(answer)


def test_a_loud_frame_leaves_the_others_alone():
    x = floats(1, 640, 1)
    x[0, :32], x[0, 32:64] = np.inf, 0
    (y,) = run("STFT", x, np.int64(32), None, np.int64(32), constant=(1, 3))
    assert not y[0, 1].any() and np.isfinite(y[0, 1:]).all()
