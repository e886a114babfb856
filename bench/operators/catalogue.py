"""The rows of the sweep. `n` is the side of a square operand: one family of rows is small, and one large."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from operators.microsoft import MICROSOFT
from operators.rows import F32, Fed, Operand, Row, Shape, floats, indices, rows, w, x

SIDES = {"small": 32, "large": 768}

FLOATS = "float32 float64 float16"
WHOLE = "int32 int64 uint8"
NUMBERS = f"{FLOATS} {WHOLE}"
WIDE = "float32 float64 int32 int64"
MOVED = "float32 int64 uint8"

# What does no work on elements, or needs a graph around it. The zoo's loops time control flow and sequences.
NOT_TIMED = """
    ConcatFromSequence If Loop MemcpyFromHost MemcpyToHost Optional OptionalGetElement OptionalHasElement Scan
    SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    CastMap DictVectorizer
"""


def element_wise(n: int) -> Iterator[Row]:
    a, positive, unit = x(n, n), x(n, n, low=1, high=9), x(n, n, low=-0.9, high=0.9)
    yield from rows("Abs Neg Sign Relu Identity", NUMBERS, a)
    yield from rows("Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish", FLOATS, a)
    yield from rows(
        "IsInf IsNaN LeakyRelu Mish Round Selu Shrink Sigmoid Sin Sinh Softplus Softsign", FLOATS, a
    )
    yield from rows("Tan Tanh ThresholdedRelu Swish Dropout", FLOATS, a)
    yield from rows("Acosh Log Reciprocal Sqrt", FLOATS, positive)
    yield from rows("Acos Asin Atanh", FLOATS, unit)
    yield from rows("Affine ParametricSoftplus ScaledTanh", F32, a, opset=7, alpha=0.5, beta=2.0)
    yield from rows("Scale", F32, a, opset=7, scale=0.5)
    yield from rows("BitwiseNot", WHOLE, a)
    yield from rows("Not", "bool", a)
    yield from rows("Clip", NUMBERS, a, w(low=0, high=0), w(low=1, high=1))
    for detail, shape in {"": (n, n), "row": (n,), "column": (n, 1), "scalar": ()}.items():
        dtypes = f"{NUMBERS} int8 int16 uint16 uint32" if not detail else "float32 int64"
        b = x(*shape, low=1, high=9)
        yield from rows("Add Sub Mul Div Max Min Equal Less PRelu", dtypes, a, b, detail=detail)
        yield from rows("And Or Xor Equal", "bool", a, b, detail=detail)
        yield from rows("Where", dtypes, x(n, n, dtype="bool"), a, b, detail=detail)
    yield from rows("Greater GreaterOrEqual LessOrEqual Mean Sum", "float32 float64", a, a)
    yield from rows("Add Mul", F32, x(n * n // 4, 3), w(3), detail="three channels")
    yield from rows("Mod", WHOLE, a, positive)
    yield from rows("Mod", NUMBERS, a, positive, detail="fmod", fmod=1)
    yield from rows("Pow", WIDE, positive, x(n, n, low=0, high=3))
    for exponent in (0.5, 2, 2.2):
        yield from rows("Pow", FLOATS, positive, w(low=exponent, high=exponent), detail=f"to {exponent}")
    yield from rows("BitwiseAnd BitwiseOr BitwiseXor", WHOLE, a, a)
    yield from rows("BitShift", "uint8 uint32 uint64", a, x(n, n, low=0, high=7), direction="LEFT")
    for target in f"{NUMBERS} bool int8 int16 uint16 uint32".split():
        code = helper.np_dtype_to_tensor_dtype(np.dtype(target))
        yield from rows("Cast", f"{NUMBERS} bool", x(n, n, low=0, high=99), detail=f"to {target}", to=code)
    yield from rows("Cast", "uint16 uint32 uint64", a, detail="to float32", to=TensorProto.FLOAT)
    yield from rows("BitCast", F32, a, opset=26, to=TensorProto.INT32)


def along_axes(n: int) -> Iterator[Row]:
    shapes: dict[str, tuple[Shape, int]] = {
        "first axis": ((n, n), 0),
        "last axis": ((n, n), 1),
        "short last axis": ((n * n // 4, 4), 1),
        "short first axis": ((4, n * n // 4), 0),
        "one line": ((n * n,), 0),
    }
    for detail, (shape, axis) in shapes.items():
        a, near_one = x(*shape), Operand(shape, 0.99, 1.01)
        usual = "short" not in detail and "line" not in detail
        some = f"{WIDE} float16 uint8" if usual else "float32 int64"
        yield from rows("ReduceSum ReduceMax ReduceMean", some, a, [axis], detail=detail)
        yield from rows("ReduceProd", some, near_one, [axis], detail=detail)
        yield from rows("ArgMax", some, a, detail=detail, axis=axis)
        yield from rows("CumSum", some, a, axis, detail=detail)
        yield from rows("Softmax LogSoftmax Hardmax", FLOATS if usual else F32, a, detail=detail, axis=axis)
        for k in {1, min(shape[axis], 10), shape[axis]}:
            yield from rows(
                "TopK",
                WIDE if usual and k == 10 else F32,
                a,
                [k],
                outputs=2,
                axis=axis,
                detail=f"{detail}, k {'all' if k == shape[axis] else k}",
            )
        if usual:
            yield from rows("ReduceMin ReduceL1 ReduceL2 ReduceSumSquare", WIDE, a, [axis], detail=detail)
            yield from rows("ReduceLogSum ReduceLogSumExp", FLOATS, near_one, [axis], detail=detail)
            yield from rows("ReduceMax", "bool", a, [axis], detail=detail)
            yield from rows("ArgMin", F32, a, detail=detail, axis=axis)
            yield from rows("CumProd", F32, near_one, axis, detail=detail, opset=26)
            yield from rows("LpNormalization", FLOATS, a, detail=detail, axis=axis)
    yield from rows("ReduceSum", F32, x(n // 8, n, 8), [0, 2], detail="outer axes")
    batch = x(8, 48, n // 16, n // 16)
    yield from rows("ReduceSum ReduceMax", "float32 float64", batch, [0, 2, 3], detail="all but channels")
    yield from rows("TopK", F32, x(n * n // 4), [50], outputs=2, detail="a vocabulary")
    yield from rows("SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss", F32, x(n, n), indices(n, n))
    yield from rows("LayerNormalization", FLOATS, x(n, n), w(n), w(n))
    yield from rows("LayerNormalization", F32, x(n * n // 8, 8), w(8), w(8), detail="short rows")
    yield from rows("RMSNormalization SimplifiedLayerNormalization", FLOATS, x(n, n), w(n))


def movement(n: int) -> Iterator[Row]:
    a, image = x(n, n), x(1, 16, n // 4, n // 4)
    yield from rows("Flatten Shape Size Squeeze", F32, a)
    yield from rows("Reshape", F32, a, [-1, 8])
    yield from rows("Unsqueeze", F32, a, [1])
    yield from rows("Transpose Trilu EyeLike NonZero", f"{MOVED} float16 bool", a)
    yield from rows("Transpose", MOVED, x(1, n // 2, n // 2, 3), detail="to planes", perm=[0, 3, 1, 2])
    yield from rows("Transpose", MOVED, x(1, 3, n // 2, n // 2), detail="to pixels", perm=[0, 2, 3, 1])
    for axis, detail in enumerate(("first axis", "last axis")):
        yield from rows("Concat", MOVED, a, a, detail=detail, axis=axis)
        yield from rows("Split", MOVED, a, detail=detail, outputs=2, axis=axis, num_outputs=2)
        yield from rows("SplitToSequence", F32, a, n // 4, detail=detail, axis=axis)
        for step in (1, 2, -1):
            ends = ([1], [n]) if step > 0 else ([n], [0])
            yield from rows("Slice", MOVED, a, *ends, [axis], [step], detail=f"{detail}, step {step}")
        yield from rows("Gather", MOVED, a, indices(n, n), detail=detail, axis=axis)
        yield from rows("GatherElements", MOVED, a, indices(n, n, n), detail=detail, axis=axis)
        yield from rows("ScatterElements", MOVED, a, indices(n, n, n), a, detail=detail, axis=axis)
        yield from rows("Compress", MOVED, a, x(n, dtype="bool"), detail=detail, axis=axis)
        yield from rows("Tile", MOVED, a, [2 - axis, 1 + axis], detail=detail)
        yield from rows("Expand", MOVED, x(*((1, n), (n, 1))[axis]), [n, n], detail=detail)
        yield from rows("OneHot", F32, indices(n, n), n, floats(0, 1), detail=detail, axis=axis)
    yield from rows("DynamicSlice", F32, a, [1], [n], opset=7)
    yield from rows("Concat", MOVED, x(n * n // 2, 1), x(n * n // 2, 1), detail="columns", axis=1)
    yield from rows("Gather", MOVED, x(n * n), indices(n * n, n * n), detail="elements")
    yield from rows("Compress", MOVED, a, x(n * n, dtype="bool"), detail="elements")
    yield from rows("Scatter", F32, a, indices(n, n, n), a, opset=10)
    yield from rows("ScatterElements", F32, a, indices(n, n, n), a, detail="add", reduction="add")
    for detail, width, updates in (("rows", 1, x(n, n)), ("elements", 2, x(n))):
        places = Fed(np.stack([np.random.default_rng(0).permutation(n)] * width, 1))
        yield from rows("ScatterND", MOVED, a, places, updates, detail=detail)
    yield from rows("GatherND", MOVED, a, indices(n, n, 1), detail="rows")
    yield from rows("GatherND", MOVED, a, indices(n, n * n // 4, 2), detail="elements")
    yield from rows("TensorScatter", F32, x(2, 4, n, 64), x(2, 4, 1, 64), indices(n, 2))
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield from rows("Pad", MOVED, image, [0, 0, 2, 2] * 2, detail=mode, mode=mode)
    yield from rows("DepthToSpace SpaceToDepth", MOVED, image, blocksize=2)
    yield from rows("DepthToSpace", F32, image, detail="CRD", blocksize=2, mode="CRD")
    yield from rows("CenterCropPad", F32, image, [1, 16, n // 8, n // 2])
    yield from rows("Crop", F32, image, opset=7, border=[1, 1, 1, 1])
    yield from rows("ReverseSequence", F32, x(n, 8, 64), Operand((8,), 1, n, "int64"))
    yield from rows("ConstantOfShape", F32, Fed(np.array([n, n])))
    yield from rows("Range", "float32 int64", x(low=0, high=0), x(low=n * n, high=n * n), x(low=1, high=1))
    yield from rows("Unique", "float32 int64", x(n * n // 8), outputs=4)


def products(n: int) -> Iterator[Row]:
    m = max(n // 2, 32)
    yield from rows("MatMul", f"{WIDE} float16", x(m, m), w(m, m), detail="weights")
    yield from rows("MatMul Gemm", f"{WIDE} float16", x(m, m), x(m, m))
    yield from rows("MatMul", FLOATS, x(1, n), w(n, n), detail="one row")
    yield from rows("MatMul", F32, x(n, n), x(n), detail="one column")
    yield from rows("MatMul", "float32 float64", x(n * 8, 3, 3), x(n * 8, 3, 3), detail="tiny matrices")
    yield from rows("MatMul", F32, x(12, n // 4, 64), x(12, 64, n // 4), detail="heads")
    yield from rows("MatMul", F32, x(n * n // 6, 3), x(3, 3), detail="points")
    yield from rows("MatMul", WIDE, x(8, n * 128), x(n * 128, 8), detail="deep")
    yield from rows("MatMul", WIDE, x(n * 4, 1, 64), x(n * 4, 64, 1), detail="dots")
    yield from rows("Einsum", F32, x(n, n), detail="diagonal", equation="ii->i")
    yield from rows("Einsum", "float32 float64", x(8, m // 2, 64), x(8, m // 2, 64), equation="bid,bjd->bij")
    yield from rows("Einsum", F32, x(n, n), x(n, n), detail="row by row", equation="ij,ij->i")
    yield from rows("Det com.microsoft:Inverse", F32, x(n, 4, 4), detail="tiny matrices")
    yield from rows("Det com.microsoft:Inverse", F32, x(m // 4, m // 4, low=-0.3, high=0.3))
    yield from rows("com.microsoft:CDist", F32, x(m, 64), x(m, 64), metric="euclidean")
    left, scale, zero = x(m, m, dtype="uint8"), np.float32(0.02), np.uint8(40)
    for detail, right in {"weights": w(m, m), "": x(m, m)}.items():
        yield from rows("MatMulInteger", "uint8 int8", left, right, zero, detail=detail)
        yield from rows(
            "QLinearMatMul",
            "uint8",
            left,
            scale,
            zero,
            right,
            scale,
            zero,
            np.float32(9),
            zero,
            detail=detail,
        )
    yield from rows("QuantizeLinear", F32, x(n, n), scale, zero)
    yield from rows("DynamicQuantizeLinear", F32, x(n, n), outputs=3)
    yield from rows("DequantizeLinear", "uint8 int8", x(n, n), scale)
    heads = x(1, 8, n // 2, 64)
    yield from rows("Attention", "float32 float16", heads, heads, heads)
    yield from rows("Attention", F32, heads, heads, heads, detail="soft cap", softcap=30.0, is_causal=1)
    yield from rows("RotaryEmbedding", F32, heads, x(1, n // 2, 32), x(1, n // 2, 32))
    steps, hidden = n // 8, n // 4
    for operator, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        weights = w(1, gates * hidden, hidden, low=-0.05, high=0.05)
        for batch in (1, 16):
            yield from rows(
                operator,
                F32,
                x(steps, batch, hidden),
                weights,
                weights,
                hidden_size=hidden,
                detail=f"batch {batch}",
            )


def images(n: int) -> Iterator[Row]:
    for detail, c, side in (
        ("one channel", 1, n),
        ("three channels", 3, n // 2),
        ("many channels", 64, n // 8 + 4),
    ):
        a = x(1, c, side, side)
        for size, stride in ((2, 2), (3, 1), (3, 2), (7, 1)):
            window: dict[str, Any] = {"kernel_shape": [size] * 2, "strides": [stride] * 2}
            window |= {"pads": [(size - 1) // 2] * 4, "detail": f"{detail}, {size}x{size} by {stride}"}
            usual = (size, stride) == (3, 2)
            yield from rows("MaxPool", f"{FLOATS} uint8" if usual else F32, a, **window)
            yield from rows("AveragePool LpPool", F32, a, **window)
            yield from rows("Conv", FLOATS if usual else F32, a, w(c, c, size, size), **window)
            yield from rows(
                "ConvTranspose", F32, x(1, c, side // 2, side // 2), w(c, c, size, size), **window
            )
            window["detail"] += ", depthwise"
            if c > 1:
                yield from rows(
                    "Conv",
                    F32,
                    a,
                    w(c, 1, size, size),
                    group=c,
                    **window,
                )
        yield from rows(
            "MaxPool", F32, a, detail=f"{detail}, indices", outputs=2, kernel_shape=[2, 2], strides=[2, 2]
        )
        yield from rows(
            "MaxUnpool",
            F32,
            a,
            indices(c * side * side, *a.shape),
            detail=detail,
            kernel_shape=[2, 2],
            strides=[2, 2],
        )
        yield from rows(
            "GlobalAveragePool GlobalMaxPool GlobalLpPool MeanVarianceNormalization", F32, a, detail=detail
        )
        yield from rows(
            "BatchNormalization", FLOATS, a, w(c), w(c), w(c), w(c, low=1, high=2.5), detail=detail
        )
        yield from rows("InstanceNormalization", F32, a, w(c), w(c), detail=detail)
        yield from rows("GroupNormalization", F32, a, w(c), w(c), detail=detail, num_groups=min(c, 8))
        yield from rows("LRN", F32, a, detail=detail, size=5)
        yield from rows("ImageScaler", F32, a, detail=detail, opset=7, scale=0.5, bias=[1.0] * c)
        codes, scale, zero = x(*a.shape, dtype="uint8"), np.float32(0.02), np.uint8(40)
        yield from rows("ConvInteger", "uint8", codes, w(16, c, 3, 3), zero, detail=detail)
        yield from rows(
            "QLinearConv",
            "int8",
            codes,
            scale,
            zero,
            w(16, c, 3, 3),
            scale,
            np.int8(0),
            np.float32(1),
            zero,
            detail=detail,
        )
        offsets = x(1, 18, side - 2, side - 2)
        yield from rows("DeformConv", F32, a, w(c, c, 3, 3), offsets, detail=detail)
        for mode in ("nearest", "linear", "cubic"):
            for factor in (0.4, 2):
                yield from rows(
                    "Resize",
                    "float32 uint8",
                    a,
                    None,
                    floats(1, 1, factor, factor),
                    mode=mode,
                    detail=f"{detail}, {mode} by {factor}",
                )
            yield from rows(
                "GridSample",
                F32,
                a,
                x(1, side, side, 2, low=-1, high=1),
                mode=mode,
                detail=f"{detail}, {mode}",
            )
        for mode in ("nearest", "linear"):
            yield from rows(
                "Resize",
                "float32 uint8",
                x(1, side, side, c),
                None,
                floats(1, 0.4, 0.4, 1),
                mode=mode,
                detail=f"{detail} last, {mode} by 0.4",
            )
        yield from rows("Upsample", F32, a, floats(1, 1, 2, 2), detail=detail, opset=9)
        yield from rows("Col2Im", F32, x(1, c * 4, (side - 1) ** 2), [side, side], [2, 2], detail=detail)
        corners = np.random.default_rng(0).random((n // 4, 2), np.float32) * side * 0.8
        boxes = np.hstack([corners, corners + side * 0.1])
        boxes[0] = 0, 0, side - 1, side - 1
        batch = np.zeros(len(boxes), np.int64)
        for mode in ("avg", "max"):
            yield from rows(
                "RoiAlign",
                F32,
                a,
                Fed(boxes),
                Fed(batch),
                detail=f"{detail}, {mode}",
                mode=mode,
                output_height=7,
                output_width=7,
            )
        yield from rows(
            "MaxRoiPool", F32, a, Fed(np.pad(boxes, [(0, 0), (1, 0)])), detail=detail, pooled_shape=[7, 7]
        )
        yield from rows(
            "com.microsoft:CropAndResize",
            F32,
            a,
            Fed(boxes / np.float32(side)),
            Fed(batch.astype(np.int32)),
            np.array([14, 14], np.int32),
            detail=detail,
        )
    yield from rows("Conv", F32, x(1, 3, n // 2 + 20, n // 2), w(3, 1, 21, 1), detail="down columns", group=3)
    yield from rows("Conv", F32, x(1, 1, n * n), w(1, 1, 2), detail="one channel of audio")
    yield from rows("Conv", F32, x(1, 60, n // 8, n // 8), w(60, 3, 3, 3), detail="groups of three", group=20)
    yield from rows("Conv", F32, x(1, 32, n // 8, n // 8), x(32, 32, 3, 3), detail="weights as an input")
    yield from rows(
        "MaxPool AveragePool", F32, x(1, 8, n * 16), detail="a long window", kernel_shape=[n // 4]
    )
    yield from rows("AffineGrid", F32, x(4, 2, 3), [4, 3, n // 2, n // 2])
    corners = np.random.default_rng(0).random((1, n * 4, 2), np.float32)
    yield from rows(
        "NonMaxSuppression",
        F32,
        Fed(np.dstack([corners, corners + np.float32(0.1)])),
        x(1, 4, n * 4, low=0, high=1),
        [100],
        floats(0.5),
        floats(0.3),
    )


def signals(n: int) -> Iterator[Row]:
    yield from rows("DFT", "float32 float64", x(n // 8, 512, 1), None, 1)
    yield from rows("STFT", F32, x(1, n * 64, 1), 128, w(512))
    yield from rows("BlackmanWindow HammingWindow HannWindow", F32, Fed(np.array(n)))
    yield from rows("MelWeightMatrix", F32, Fed(np.array(8)), n, 16000, np.float32(0), np.float32(8000))
    yield from rows("RandomNormalLike RandomUniformLike Bernoulli", "float32 float64", x(n, n, low=0, high=1))
    yield from rows("RandomNormal RandomUniform", F32, shape=[n, n])
    yield from rows("Multinomial", F32, x(4, n * 64), sample_size=100)


def texts(n: int) -> Iterator[Row]:
    words = x(n * 8)
    yield from rows("StringConcat Equal", "str", words, words)
    yield from rows("StringSplit", "str", words, outputs=2)
    yield from rows("StringNormalizer", "str", words, case_change_action="UPPER", locale="C")
    yield from rows("RegexFullMatch", "str", words, pattern=r"\w+ \d\d")
    yield from rows("Gather", "str", words, indices(n, n * 8))
    yield from rows(
        "com.microsoft:Tokenizer", "str", words, mark=0, mincharnum=1, pad_value="#", tokenexp=r"\w+"
    )
    yield from rows(
        "TfIdfVectorizer",
        "int64",
        x(n // 4, 256),
        mode="TF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=0,
        ngram_counts=[0, 100],
        ngram_indexes=list(range(150)),
        pool_int64s=list(range(100)) * 2,
    )


def forest(trees: int, depth: int, features: int) -> dict[str, Any]:
    """Full trees, as the nodes of TreeEnsembleRegressor and TreeEnsembleClassifier."""
    random, size = np.random.default_rng(0), 2 ** (depth + 1) - 1
    ids = np.tile(np.arange(size), trees)
    is_leaf = ids >= size // 2
    return {
        "nodes_treeids": np.repeat(np.arange(trees), size),
        "nodes_nodeids": ids,
        "nodes_featureids": random.integers(0, features, len(ids)),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        "nodes_values": random.uniform(-1, 1, len(ids)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * ids + 2),
    }


def trees(a: Operand) -> Iterator[Row]:
    random, nodes = np.random.default_rng(0), forest(100, 6, a.shape[1])
    is_leaf = nodes["nodes_truenodeids"] == 0
    leaves = {"treeids": nodes["nodes_treeids"][is_leaf], "nodeids": nodes["nodes_nodeids"][is_leaf]}
    weights = leaves["weights"] = random.uniform(-1, 1, is_leaf.sum())
    targets = {f"target_{key}": value for key, value in (leaves | {"ids": leaves["treeids"] * 0}).items()}
    yield from rows("ai.onnx.ml:TreeEnsembleRegressor", F32, a, n_targets=1, **nodes, **targets)
    classes = {f"class_{key}": value for key, value in (leaves | {"ids": leaves["treeids"] % 4}).items()}
    yield from rows(
        "ai.onnx.ml:TreeEnsembleClassifier",
        F32,
        a,
        outputs=2,
        classlabels_int64s=[0, 1, 2, 3],
        post_transform="SOFTMAX",
        **nodes,
        **classes,
    )
    numbers = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    links: dict[str, Any] = {}
    for side in ("true", "false"):
        child = (np.arange(len(is_leaf)) - nodes["nodes_nodeids"] + nodes[f"nodes_{side}nodeids"])[~is_leaf]
        links |= {f"nodes_{side}nodeids": numbers[child], f"nodes_{side}leafs": is_leaf[child].astype(int)}
    tensors = {
        "nodes_splits": nodes["nodes_values"][~is_leaf].astype(np.float32),
        "nodes_modes": np.zeros((~is_leaf).sum(), np.uint8),
        "leaf_weights": weights.astype(np.float32),
    }
    links |= {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    yield from rows(
        "ai.onnx.ml:TreeEnsemble",
        F32,
        a,
        opset=5,
        n_targets=1,
        leaf_targetids=leaves["treeids"] * 0,
        tree_roots=numbers[nodes["nodes_nodeids"] == 0],
        nodes_featureids=nodes["nodes_featureids"][~is_leaf],
        **links,
    )


def learning(n: int) -> Iterator[Row]:
    count = 1 if n == SIDES["small"] else 10_000
    a, random = x(count, 32), np.random.default_rng(0)

    def ml(name: str, *details: Any, **attributes: Any) -> Iterator[Row]:
        return rows(f"ai.onnx.ml:{name}", *details, **attributes)

    def reals(size: int) -> Any:
        return random.uniform(-1, 1, size)

    yield from trees(a)
    yield from ml("Binarizer", F32, a)
    yield from ml("Normalizer", F32, a, norm="L2")
    yield from ml("Scaler", F32, a, offset=reals(32), scale=reals(32))
    yield from ml("Imputer", F32, a, imputed_value_floats=reals(32), replaced_value_float=0.0)
    yield from ml("ArrayFeatureExtractor", F32, a, [3, 5, 9])
    yield from ml("FeatureVectorizer", F32, a, a, inputdimensions=[32, 32])
    keys, words = list(range(-10_000, 10_000)), [f"word {number}" for number in range(500)]
    yield from ml("LabelEncoder", "int64", x(count * 8), keys_int64s=keys, values_int64s=keys[::-1])
    yield from ml("LabelEncoder", "str", x(count), keys_strings=words, values_int64s=keys[:500])
    yield from ml("CategoryMapper", "str", x(count), cats_strings=words, cats_int64s=keys[:500])
    yield from ml("OneHotEncoder", "int64", x(count, 1), cats_int64s=list(range(50)))
    yield from ml("LinearRegressor", F32, a, coefficients=reals(32), intercepts=reals(1))
    yield from ml(
        "LinearClassifier",
        F32,
        a,
        outputs=2,
        coefficients=reals(128),
        intercepts=reals(4),
        classlabels_ints=[0, 1, 2, 3],
        post_transform="SOFTMAX",
    )
    kernel = {"kernel_type": "RBF", "kernel_params": [0.02, 0.0, 3.0], "support_vectors": reals(90 * 32)}
    yield from ml("SVMRegressor", F32, a, n_supports=90, coefficients=reals(90), rho=reals(1), **kernel)
    yield from ml(
        "SVMClassifier",
        F32,
        a,
        outputs=2,
        vectors_per_class=[30] * 3,
        coefficients=reals(180),
        rho=reals(3),
        classlabels_ints=[0, 1, 2],
        **kernel,
    )
    yield from ml("ZipMap", F32, x(count, 4), classlabels_int64s=[0, 1, 2, 3])


def catalogue(size: str) -> Iterator[Row]:
    for family in (
        element_wise,
        along_axes,
        movement,
        products,
        images,
        signals,
        texts,
        learning,
        *MICROSOFT,
    ):
        yield from family(SIDES[size])
