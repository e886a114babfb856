"""Kernels for boxes, patches, images of few channels and large scatters, against ONNX Runtime and their
plain definitions."""

import numpy as np
import pytest
from single_node import RANDOM, check, floats, ints, node_model, reals, run
from support import assert_right, make_session

import unbent


def check_plainly(op, *inputs, **details):
    model, feed = node_model(op, inputs, **details)
    found, expected = (make_session(model, reference=plain).run(None, feed) for plain in (False, True))
    for one, other in zip(found, expected, strict=True):
        assert_right(one, other)


def boxes(count):
    corners = RANDOM.uniform(-6, 24, (count, 2))
    return np.hstack([corners, corners + RANDOM.uniform(0, 30, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize("channels", [1, 3, 37])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 3])
def test_roi_align(channels, mode, ratio):
    image, batch = floats(2, channels, 19, 23), RANDOM.integers(0, 2, 40)
    details = {"mode": mode, "sampling_ratio": ratio, "output_height": 3, "output_width": 5}
    check("RoiAlign", image, boxes(40), batch, **details)
    odd = reals([9, 9, 2, 3], [-90, -90, -50, -50], [3, 4, 3, 4], [-99, 0, 300, 18], [0, 0, 23, 19])
    image[0, 0, 5, 5] = np.nan
    check_plainly("RoiAlign", image, odd, ints(0, 1, -1, 0, 0), **details)


@pytest.mark.parametrize("channels", [1, 3, 37])
def test_max_roi_pool(channels):
    image = floats(2, channels, 19, 23)
    regions = np.hstack([RANDOM.integers(0, 2, (40, 1)).astype(np.float32), boxes(40)])
    check("MaxRoiPool", image, regions, pooled_shape=[4, 3], spatial_scale=0.75)
    odd = reals([0, 9, 9, 2, 3], [1, -90, -90, -50, -50], [0, -1e9, 0, 1e30, 18], [0, 0, 0, 23, 19])
    image[0, 0, 5, 5] = np.nan
    check_plainly("MaxRoiPool", image, odd, pooled_shape=[4, 3])


def test_boxes_that_cannot_be_pooled():
    image = floats(1, 2, 5, 5)
    assert not run("RoiAlign", image, reals([np.nan, 0, 3, 3]), ints(0))[0].any()
    assert not run("MaxRoiPool", image, reals([0, np.nan, 0, 3, 3]), pooled_shape=[2, 2])[0].any()
    for far in (1e9, np.inf):
        with pytest.raises(unbent.Error, match="samples along a side"):
            run("RoiAlign", image, reals([0, 0, far, 3]), ints(0))
    with pytest.raises(unbent.Error, match="no pixels"):
        run("RoiAlign", floats(1, 2, 0, 5), reals([0, 0, 3, 3]), ints(0))
    with pytest.raises(unbent.Error, match="coordinates of a box"):
        run("RoiAlign", image, reals([0, 0, 3]), ints(0))


@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (4, 2), (6, 2), (38, 1)])
def test_deform_conv(channels, groups):
    image, weights = floats(2, channels, 7, 37), floats(4, channels // groups, 2, 3)
    offsets, mask = 3 * floats(2, 12 * groups, 7, 18), floats(2, 6 * groups, 7, 18)
    details = {"group": groups, "offset_group": groups, "strides": [1, 2], "pads": [1, 0, 1, 1]}
    check("DeformConv", image, weights, offsets, floats(4), mask, dilations=[2, 1], **details)
    offsets.flat[:5] = np.nan, np.inf, -np.inf, 1e30, -3e9
    check_plainly("DeformConv", image, weights, offsets, dilations=[2, 1], **details)


@pytest.mark.parametrize("spatial", [(21,), (3, 4, 5)])
def test_deform_conv_of_other_ranks(spatial):
    axes, positions = len(spatial), [size - 1 for size in spatial]
    for batch in (2, 0):
        offsets = floats(batch, axes * 2**axes, *positions)
        check_plainly("DeformConv", floats(batch, 3, *spatial), floats(2, 3, *[2] * axes), offsets)


def test_sizes_that_disagree_with_the_window():
    with pytest.raises(unbent.Error, match="a size of the offsets"):
        run("DeformConv", floats(1, 1, 4, 4), floats(1, 1, 2, 2), floats(1, 8, 3, 2))
    with pytest.raises(unbent.Error, match="9 columns, but found 4 and 8"):
        run("Col2Im", floats(1, 4, 8), ints(4, 4), ints(2, 2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_col2im(dtype):
    x, operands = floats(2, 18, 4 * 35), (ints(7, 37), ints(2, 3))
    details = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    (answer,) = run("Col2Im", x, *operands, **details)
    check("Col2Im", x, *operands, **details)
    assert_right(run("Col2Im", x.astype(dtype), *operands, **details)[0].astype(np.float32), answer)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (3, 1), (3, 3), (15, 5)])
@pytest.mark.parametrize("stride", [1, 2])
def test_convolutions_of_few_channels(op, channels, groups, stride):
    operands = floats(2, channels, 9, 45), floats(channels, channels // groups, 3, 4), floats(channels)
    check(op, *operands, group=groups, strides=[stride] * 2, pads=[1, 2, 0, 1])


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_filters_of_a_signal(op):
    check(op, floats(2, 2, 70, 1), floats(2, 2, 5, 1), strides=[3, 1], pads=[2, 0, 1, 0])
    check(op, floats(1, 1, 3000), floats(1, 1, 1201), pads=[600, 600])


@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(18, 20, 1), (8, 34, 2), (20, 20, 20)])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 4, 2, 0], [3, 0, 0, 0]])
def test_a_transposed_convolution_of_stride_one(inputs, outputs, groups, pads):
    operands = floats(2, inputs, 6, 9), floats(inputs, outputs // groups, 3, 3), floats(outputs)
    check("ConvTranspose", *operands, group=groups, dilations=[1, 2], pads=pads)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("channels", [1, 3, 20])
@pytest.mark.parametrize(("size", "stride"), [(3, 2), (9, 1), (77, 1), (64, 3)])
def test_pools_of_any_width(op, channels, size, stride):
    details = {"kernel_shape": [2, size], "strides": [1, stride], "pads": [1, 2, 0, 1], "ceil_mode": 1}
    check(op, floats(2, channels, 3, 150), **details)
    check(op, floats(2, channels, 3, size + 2), **details)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int8])
def test_max_pool_with_indices(dtype):
    image = RANDOM.integers(-4, 5, (2, 3, 9, 11)).astype(dtype)
    image[image == image.min()] += 1
    check("MaxPool", image, outputs=2, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1])


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_scatter_that_threads_share_keeps_its_order(axis, reduction):
    data, updates = floats(9, 31, 301), floats(8, 30, 300)
    places = RANDOM.integers(-5, 5, updates.shape)
    check("ScatterElements", data, places, updates, axis=axis, reduction=reduction)
    places[-1, -1, -1] = 301
    with pytest.raises(unbent.Error, match="index 301 is out of range"):
        run("ScatterElements", data, places, updates, axis=axis, reduction=reduction)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
def test_transposes_of_any_element_and_width(dtype):
    session = make_session(node_model("Transpose", [np.zeros((1, 1), dtype)])[0])
    for short in (2, 3, 4, 5, 15, 16, 17, 70):
        for long in (17, 64, 1031):
            for shape in ((short, long), (long, short)):
                x = RANDOM.integers(0, 256, shape).astype(dtype)
                np.testing.assert_array_equal(session.run(None, {"x0": x})[0], x.T)
