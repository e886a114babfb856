"""Element-wise work and indexing by masks, against the reference path."""

import numpy as np
import pytest
from onnx import helper
from support import assert_right, make_session

import unbent

FLOATS = ["float32", "float64", "float16"]
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
NUMBERS = FLOATS + SIGNED + UNSIGNED

# Operators, their number of inputs and their dtypes.
FAMILIES = [
    ("Add Sub Mul Div Min Max Equal Less LessOrEqual", 2, NUMBERS),
    ("Mod BitwiseAnd BitwiseOr BitwiseXor", 2, SIGNED + UNSIGNED),
    ("And Or Xor Equal", 2, ["bool"]),
    ("Neg Abs Sign Relu", 1, FLOATS + SIGNED),
    ("Floor Ceil Round Sqrt Exp Log Erf Tanh Sigmoid Softplus IsNaN", 1, FLOATS),
    ("Gelu HardSwish Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh", 1, FLOATS),
    ("Pow", 2, [*FLOATS, "int32", "int64"]),
    ("BitwiseNot", 1, SIGNED + UNSIGNED),
    ("Not", 1, ["bool"]),
]
OPERATORS = [(op, arity, dtypes) for names, arity, dtypes in FAMILIES for op in names.split()]


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True, True])
    if dtype in FLOATS:
        return np.array([0, -0.0, 1, -1, 0.5, -2.5, 3, 0.01, 7.25, 100, -100, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    return np.concatenate([np.arange(-3, 9).astype(dtype), np.array([limits.min, limits.max], dtype)])


def run_both(model, feed):
    return [make_session(model, reference=reference).run(None, feed)[0] for reference in (False, True)]


@pytest.mark.parametrize(("op", "arity", "dtypes"), OPERATORS, ids=[row[0] for row in OPERATORS])
def test_functions_agree_on_edge_values(op, arity, dtypes):
    for dtype in dtypes:
        values = edge_values(dtype)
        feed = dict(zip("ab"[:arity], [values[:, None], values[None, :]], strict=False))
        element = helper.np_dtype_to_tensor_dtype(values.dtype)
        graph = helper.make_graph(
            [helper.make_node(op, list(feed), ["y"])],
            "g",
            [helper.make_tensor_value_info(name, element, array.shape) for name, array in feed.items()],
            [helper.make_empty_tensor_value_info("y")],
        )
        found, answer = run_both(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), feed)
        if answer.dtype.kind == "f":
            error = 8 * np.finfo(dtype).eps
            np.testing.assert_allclose(found, answer, rtol=error, atol=error, strict=True)
        else:
            np.testing.assert_array_equal(found, answer, strict=True)


def masked(body, mask_shape="a, b"):
    return f"""g (float[p, q, r] x, bool[{mask_shape}] m, float[n] v) => (y) {{
        found = NonZero(m)  at = Transpose(found)  {body} }}"""


def scattered(attributes=""):
    return f"""picked = GatherND(x, at)  shape = Shape(picked)  updates = Expand(v, shape)
        y = ScatterND{attributes}(x, at, updates)"""


SELECTED = "y = GatherND(x, at)"
SWAPPED = (
    "order = Constant<value_ints = [1, 0]>()  moved = Gather<axis = 1>(at, order)  y = GatherND(x, moved)"
)
REGROUPED = "shape = Shape(at)  moved = Reshape<allowzero = 1>(found, shape)  y = GatherND(x, moved)"


@pytest.mark.parametrize(
    ("graph", "mask_shape", "fused"),
    [
        (masked(SELECTED), (4, 4), "MaskedSelect"),
        (masked(SELECTED, "a"), (4,), "MaskedSelect"),
        (masked(SELECTED, "a, b, c"), (4, 4, 5), "MaskedSelect"),
        (masked(SELECTED), (3, 2), "MaskedSelect"),
        (masked(scattered()), (4, 4), "MaskedScatter"),
        (masked(scattered(), "a, b, c"), (4, 4, 5), "MaskedScatter"),
        (masked(scattered(), "a, b, c"), (4, 4, 1), "MaskedScatter"),
        (masked(scattered('<reduction = "add">')), (4, 4), None),
        (masked(SWAPPED), (4, 4), None),
        (masked(REGROUPED), (4, 4), None),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_indexing_by_a_mask_needs_no_indices(graph, mask_shape, fused):
    random = np.random.default_rng(0)
    for share in (0, 0.5, 1):
        feed = {
            "x": random.standard_normal((4, 4, 5), np.float32),
            "m": random.random(mask_shape) < share,
            "v": np.array([9], np.float32),
        }
        np.testing.assert_array_equal(*run_both(graph, feed), strict=True)
    listing = make_session(graph).inspect().operator_counts
    if fused:
        assert fused in listing
    else:
        assert "GatherND" in listing or "ScatterND" in listing


def test_a_mask_that_marks_past_the_data_is_refused():
    feed = {"x": np.zeros((2, 2, 1), np.float32), "m": np.ones((2, 3), bool), "v": np.zeros(1, np.float32)}
    with pytest.raises(unbent.Error, match="index 2 is out of range"):
        make_session(masked(SELECTED)).run(None, feed)


GROUP_NORM = """g (float[n, 2, h, w] x, float[6, 2, 1, 1] k) => (y) {{
    features = Conv(x, k)  shape = Shape(features)
    flat = Constant<value_ints = [0, {groups}, -1]>()  grouped = Reshape(features, flat)
    ones = Constant<value_floats = {ones}>()  zeros = Sub(ones, ones)
    normed = InstanceNormalization(grouped, ones, zeros)  merged = Reshape(normed, shape)
    weights = Constant<value = float[{weight_shape}] {{1, 2, 3, -4, 5, 6}}>()
    first = {first}(merged, weights)  y = {second}(first, weights) }}"""


@pytest.mark.parametrize(
    ("groups", "weight_shape", "first", "second", "maps"),
    [
        (3, "6, 1, 1", "Mul", "Add", 0),
        (1, "6, 1, 1", "Mul", "Add", 0),
        (6, "6, 1, 1", "Mul", "Add", 0),
        (3, "6, 1, 1", "Add", "Mul", 1),
        (3, "6", "Mul", "Add", 1),
        (4, "6, 1, 1", "Mul", "Add", 1),
    ],
)
def test_an_exported_group_norm_is_one_op(groups, weight_shape, first, second, maps):
    ones = [1.0] * groups
    graph = GROUP_NORM.format(groups=groups, ones=ones, weight_shape=weight_shape, first=first, second=second)
    random = np.random.default_rng(0)
    feed = {
        "x": random.standard_normal((2, 2, 4, 6), np.float32),
        "k": random.standard_normal((6, 2, 1, 1), np.float32),
    }
    assert_right(*run_both(graph, feed))
    assert make_session(graph).inspect().operator_counts.get("Map", 0) == maps
