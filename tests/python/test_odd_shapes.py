"""Shapes that the usual kernels fit badly, and that take another way."""

import numpy as np
import pytest
from single_node import RANDOM, check, floats, ints, node_model
from support import assert_right, make_session


def whole(dtype, *shape):
    return RANDOM.integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
@pytest.mark.parametrize("columns", [1, 3, 4])
@pytest.mark.parametrize("rows", [64, 1031])
def test_points_by_a_tiny_matrix(rows, depth, columns):
    check("Gemm", floats(rows, depth), floats(depth, columns), floats(columns))
    session = make_session(f"""g (float[n, 6] x, float[{depth}, {columns}] w) => (float[n, {columns}] y)
        <int64[1] first = {{1}}, int64[1] end = {{{1 + depth}}}, int64[1] axis = {{1}}> {{
        some = Slice(x, first, end, axis) y = MatMul(some, w)
    }}""")
    x, w = floats(rows, 6), floats(depth, columns)
    assert_right(session.run(None, {"x": x, "w": w})[0], x[:, 1 : 1 + depth] @ w)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 5, 9001), (9001, 3)), ((7, 1), (3, 1, 9)), ((40, 1, 33), (40, 33, 1)), ((2, 1, 0), (0, 1))],
)
def test_deep_outer_and_inner_products(dtype, left, right):
    a, b = whole(dtype, *left), whole(dtype, *right)
    check("MatMul", a, b, answers=[a @ b])


def test_an_outer_product_gives_no_negative_zero():
    model, feed = node_model("MatMul", [np.float32([[0], [2]]), np.float32([[-1, 0]])], symbolic=False)
    assert not np.signbit(make_session(model).run(None, feed)[0][0]).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("axes", [(0, 2), (0, 2, 3), (1, 3), (0, 2, 4), (0, 4)])
@pytest.mark.parametrize("name", ["Sum", "Max", "Mean"])
def test_axes_that_lie_apart(dtype, axes, name):
    x = whole(dtype, 3, 4, 5, 1, 7)
    answer = getattr(np, name.lower())(x, axes, keepdims=True).astype(dtype)
    check(f"Reduce{name}", x, ints(*axes), answers=[answer])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("count", [25, 300])
@pytest.mark.parametrize("order", ["random", "rising", "falling"])
def test_the_best_of_a_long_row(largest, count, order):
    x = np.round(floats(20001) * 50)
    x = {"random": x, "rising": np.sort(x), "falling": -np.sort(x)}[order]
    x[[5, 9000]] = np.nan
    keys = np.nan_to_num(x, nan=np.inf)
    places = np.argsort(-keys if largest else keys, kind="stable")[:count]
    model, feed = node_model("TopK", [x, ints(count)], outputs=2, largest=largest)
    assert make_session(model).run(None, feed)[1].tolist() == places.tolist()


@pytest.mark.parametrize(("channels", "groups"), [(3, 3), (4, 1)])
@pytest.mark.parametrize("size", [(5, 1), (3, 3)])
def test_one_convolution_takes_narrow_and_wide_images(channels, groups, size):
    weights = floats(6, channels // groups, *size)
    model, _ = node_model(
        "Conv", [floats(1, channels, 9, 9), weights], constant=(1,), group=groups, pads=[1] * 4
    )
    fast, plain = (make_session(model, reference=reference) for reference in (False, True))
    for batch, height, width in ((300, 5, 4), (1, 40, 1), (2, 9, 70), (3, 3, 20), (0, 5, 5)):
        feed = {"x0": floats(batch, channels, height, width)}
        assert_right(fast.run(None, feed)[0], plain.run(None, feed)[0])


@pytest.mark.parametrize("source", [np.float32, np.float64, np.int64, np.uint16, np.uint32, np.uint64])
@pytest.mark.parametrize("code", [1, 4, 5, 11, 12, 13])
def test_casts_of_unsigned_integers(source, code):
    edges = [0, 1, 2**15, 2**16 - 1, 2**31, 2**32 - 1, 2**53 + 2**29 + 1, 2**63, 2**64 - 1]
    x = np.resize(np.uint64(edges), 70).astype(source)
    x = np.concatenate([x, -x, [np.nan]], dtype=source) if x.dtype.kind == "f" else x
    model, feed = node_model("Cast", [x], to=code)
    found, answer = (make_session(model, reference=plain).run(None, feed)[0] for plain in (False, True))
    np.testing.assert_array_equal(found, answer)
