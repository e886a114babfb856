"""A node that is wrong is refused with its cause."""

import numpy as np
import pytest
from single_node import floats, ints, reals, run

import unbent

X = floats(2, 3)
IMAGE = floats(1, 2, 4, 4)
WRONG = [
    ("Reshape", [X, ints(-1, -1)], {"constant": [1]}, "-1 more than once"),
    ("Reshape", [X, ints(4, 2)], {}, "elements"),
    ("Squeeze", [X, ints(0)], {}, "must have size 1 to be squeezed, but has 2"),
    ("Unsqueeze", [X, ints(1, -3)], {}, "listed twice"),
    ("Transpose", [X], {"perm": [0]}, "must have 2 values, but has 1"),
    ("Expand", [X, ints(2, 2)], {}, "size 3 does not broadcast with 2"),
    ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step of a slice must not be 0"),
    ("Slice", [X, ints(0, 0), ints(1)], {}, "ends must have 2 values"),
    ("Split", [X, ints(1, 2)], {"outputs": 2}, "add up to 3, but the axis has size 2"),
    ("Pad", [X, ints(1, 1)], {}, "pads must have 4 values"),
    (
        "Pad",
        [X, ints(1, 1, 1, 1)],
        {"mode": "mirror"},
        "one of constant, reflect, edge, wrap, but is 'mirror'",
    ),
    ("Range", [np.int64(0), np.int64(3), np.int64(0)], {}, "step of a range must not be 0"),
    ("Clip", [X, floats(2)], {}, "input 1 must have one element, but has 2"),
    ("Gather", [X, ints(0, 2)], {}, "out of range"),
    ("GatherND", [X, floats(1, 1)], {}, "must hold integers"),
    ("Gemm", [floats(3), X], {}, "input 0 must have rank 2"),
    ("Conv", [X, X], {}, "spatial axes"),
    ("Conv", [IMAGE, floats(2, 2, 1, 1)], {"strides": [0, 1]}, "strides must be from 1"),
    ("MaxPool", [IMAGE], {"kernel_shape": [2]}, "must have 2 values, but has 1"),
    ("DepthToSpace", [IMAGE], {"blocksize": 0}, "blocksize must be from 1"),
    ("Resize", [IMAGE, None, reals(1, 1, 2)], {}, "expected 4 scales, found 3"),
    ("Resize", [IMAGE, None, reals(1, 1, 2, -1)], {"constant": [2]}, "must be positive"),
    ("RoiAlign", [IMAGE, floats(1, 4), ints(1)], {}, "out of range"),
    ("Einsum", [X], {"equation": "abc"}, "the term 'abc' does not fit"),
    ("Einsum", [X], {"equation": "ab->c"}, "in no input"),
    ("Einsum", [X], {"equation": "aa"}, "must have one size"),
    ("RegexFullMatch", [np.array(["a"], object)], {"pattern": "("}, "malformed"),
    ("Cast", [np.array(["one"], object)], {"to": 1}, "expected a number, found 'one'"),
    ("com.microsoft:FusedGemm", [X, floats(3, 2)], {"activation": "Glow"}, "not a known activation"),
]


@pytest.mark.parametrize(("op", "inputs", "details", "cause"), WRONG, ids=[row[0] for row in WRONG])
def test_is_refused(op, inputs, details, cause):
    with pytest.raises(unbent.Error, match=cause):
        run(op, *inputs, **details)
