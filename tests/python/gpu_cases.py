"""Small models that reach each GPU kernel on every path: odd sizes, several tiles, strides, NaN and inf."""

import numpy as np
import onnx
from support import make_session, parse_model

RANDOM = np.random.default_rng(0)
INF, NAN = float("inf"), float("nan")


def normal(*shape, holding=()):
    array = RANDOM.standard_normal(shape).astype(np.float32)
    for value in holding:
        array.flat[RANDOM.integers(array.size)] = value
    return array


def integers(high, *shape, low=0, dtype=np.int64):
    return RANDOM.integers(low, high, shape).astype(dtype)


def mask(*shape):
    return RANDOM.random(shape) < 0.4


def case(body, feed, outputs="y", **weights):
    """Nodes in ONNX's text syntax; the feed gives the inputs' types and shapes."""
    model = parse_model(f"g () => () {{ {body} }}", opset=23)
    for name, array in feed.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    for name, value in weights.items():
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model, feed


def attention(queries, keys, width, value_width, causal=0, holding=(), **more):
    feed = {
        "q": normal(1, 2, queries, width),
        "k": normal(1, 2, keys, width, holding=holding),
        "v": normal(1, 2, keys, value_width, holding=holding),
    }
    return case(f"y = Attention<is_causal = {causal}>({', '.join(feed | more)})", feed | more)


def cosine_attention(queries):
    body = """qn = ReduceL2(q, last)  qc = Clip(qn, tiny)  a = Div(q, qc)
        kn = ReduceL2(k, last)  kc = Clip(kn, tiny)  b = Div(k, kc)  bt = Transpose<perm = [0, 2, 1]>(b)
        s = MatMul(a, bt)  t = Mul(s, gain)  u = Add(t, bias)  p = Softmax(u)  y = MatMul(p, v)"""
    feed = {"q": normal(3, queries, 30), "k": normal(3, 49, 30), "v": normal(3, 49, 30)}
    return case(body, feed, last=[-1], tiny=1e-12, gain=10.0, bias=normal(queries, 49))


def linear(rows, steps):
    feed = {"x": normal(rows, 133, holding=[NAN]), "r": normal(rows, 37)}
    weights = {"w": normal(133, 37) / 8, "b": normal(37), "v": normal(37, 6)}
    return case(f"p = MatMul(x, w)  s = Add(p, b)  {steps}", feed, **weights)


def trained(*shape):
    return normal(*shape) / np.float32(np.sqrt(shape[0]))


def block(rows, width, steps="h = Gelu(b)"):
    """Two products between a shuffle of rows and a norm, with a residual."""
    body = f"""t = Transpose<perm = [1, 0, 2]>(x)  f = Reshape(t, flat)  a = MatMul(f, w)  b = Add(a, c)  {steps}
        p = MatMul(h, v)  n = LayerNormalization(p, g, g)  y = Add(n, r)"""
    feed = {"x": normal(rows // 3, 3, 16, holding=[NAN]), "r": normal(rows, width)}
    weights = {"w": trained(16, 128), "c": normal(128), "v": trained(128, width), "g": normal(width)}
    return case(body, feed, flat=[rows, 16], **weights)


def integer_product(op, attributes, x, w, zeros):
    """Both operands have zero points, and each column its own if `zeros` is an array."""
    return case(
        f"s = {op}{attributes}(x, w, xz, wz)  f = Cast<to = 1>(s)  m = Mul(f, unit)  y = Relu(m)",
        {"x": x, "xz": np.array(7, x.dtype)}, w=w, wz=np.asarray(zeros, w.dtype), unit=2.0**-10,
    )  # fmt: skip


def any_bytes(dtype, *shape):
    return integers(256, *shape, dtype=np.uint8).view(dtype)


def weight_only(rows, bits, depth, block_depth):
    model, feed = case(
        f"w = DequantizeLinear<axis = 0, block_size = {block_depth}>(codes, scales, zeros)  p = MatMul(x, w)  y = Tanh(p)",
        {"x": normal(rows, depth)},
        scales=np.abs(trained(depth // block_depth, 41)) / 2**bits / 4,
    )
    element = onnx.TensorProto.INT4 if bits == 4 else onnx.TensorProto.UINT8
    low = -8 if bits == 4 else 0
    for name, count in (("codes", depth), ("zeros", depth // block_depth)):
        codes = integers(low + 2**bits, count * 41, low=low)
        model.graph.initializer.append(onnx.helper.make_tensor(name, element, [count, 41], codes.tolist()))
    return model, feed


def decoder(prompt, width, pairs, interleaved):
    """A loop that rotates its queries and keys, and keeps caches that two heads share. It goes on one row at a time."""
    rotate = f"RotaryEmbedding<interleaved = {interleaved}, rotary_embedding_dim = {2 * pairs}>"
    body = f"""go = Constant<value = bool {{1}}>()
        last, keys, values, y, z = Loop(trips, go, x, past, past, none, none) <body = b (int64 i, bool c,
            float[1, 4, ?, {width}] s, float[1, 2, ?, {width}] k0, float[1, 2, ?, {width}] v0, float[?] y0, float[?] z0)
            => (bool d, float[1, 4, ?, {width}] t, float[1, 2, ?, {width}] k1, float[1, 2, ?, {width}] v1, float[?] y1, float[?] z1) {{
            d = Identity(c)  k, v = Split<axis = 1, num_outputs = 2>(s)
            before = Shape<start = 2, end = 3>(k0)  count = Shape<start = 2, end = 3>(s)  after = Add(before, count)
            cos = Slice(cosines, before, after, one)  sin = Slice(sines, before, after, one)
            qr = {rotate}(s, cos, sin)  kr = {rotate}(k, cos, sin)
            k1 = Concat<axis = 2>(k0, kr)  v1 = Concat<axis = 2>(v0, v)  a = Attention(qr, k1, v1)
            t = Slice(a, minus, end, two)  row = Reshape(a, minus)  negated = Neg(row)
            y1 = Concat<axis = 0>(y0, row)  z1 = Concat<axis = 0>(z0, negated) }}>"""
    feed = {
        "x": normal(1, 4, prompt, width),
        "past": normal(1, 2, 3, width),
        "none": normal(0),
        "trips": np.array(3),
    }
    angles = normal(1, 50, pairs)
    tables = {"cosines": np.cos(angles), "sines": np.sin(angles)}
    return case(body, feed, "keys values y z", one=[1], two=[2], minus=[-1], end=[99], **tables)


def convolution(op, attributes, image, weights, constant=True):
    body = f"c = {op}<{attributes}>(x, w)  y = Relu(c)"
    x, w = normal(*image), normal(*weights)
    return case(body, {"x": x}, w=w) if constant else case(body, {"x": x, "w": w})


def scatter(op, indices, updates, reduction="none"):
    feed = {"x": normal(9, 7), "i": indices, "u": normal(*updates)}
    return case(f'y = {op}<reduction = "{reduction}">(x, i, u)', feed)


def masked_scatter(dtype):
    marked = mask(3, 1500)
    feed = {
        "x": integers(99, 3, 1500, dtype=dtype),
        "m": marked,
        "u": integers(99, marked.sum(), dtype=dtype),
    }
    return case(
        "n = NonZero(m)  at = Transpose(n)  y = ScatterND(x, at, u)  z = GatherND(x, at)", feed, "y z"
    )


HOLES = mask(70, 150) & (np.arange(70) != 3)[:, None]
CASES = {
    **{f"decode_{width}": attention(1, 300, width, width - 3) for width in (31, 64, 128)},
    **{f"tiles_{width}": attention(70, 131, width, width - 3) for width in (31, 64, 128)},
    "too_wide_for_a_tile": attention(5, 6, 130, 130),
    "causal": attention(140, 140, 16, 16, causal=1),
    "causal_hides_no_nan": attention(140, 140, 16, 16, causal=1, holding=[NAN, INF]),
    "decode_with_nan": attention(2, 140, 16, 16, causal=1, holding=[NAN, INF]),
    "empty_rows": attention(70, 150, 8, 8, keep=HOLES),
    "decode_empty_rows": attention(4, 150, 8, 8, keep=HOLES[:4]),
    "cosine_window": cosine_attention(49),
    "cosine_decode": cosine_attention(1),
    **{
        f"linear_{name}_{rows}": linear(rows, steps)
        for rows in (7, 40)
        for name, steps in {
            "residual": "y = Add(s, r)",
            "relu": "t = Relu(s)  y = Add(t, r)",
            "gelu": "t = Gelu(s)  y = MatMul(t, v)",
            "gelu_tanh": 't = Gelu<approximate = "tanh">(s)  y = MatMul(t, v)',
            "gate": "t = Sigmoid(s)  u = Mul(t, r)  y = MatMul(u, v)",
        }.items()
    },
    "weights_past_float16": case(
        "p = MatMul(x, w)  q = Mul(p, small)  t = Tanh(q)  y = MatMul(t, v)",
        {"x": normal(20, 8)}, w=normal(8, 8), small=1e-7, v=normal(8, 3) * 1e6,
    ),
    "few_rows_with_norm": case(
        "n = RMSNormalization(x, g)  p = MatMul(n, w)  y = Sigmoid(p)", {"x": normal(6, 44)}, g=normal(44), w=trained(44, 19)
    ),
    "one_row": case("y = MatMul(x, w)", {"x": normal(1, 1064)}, w=trained(1064, 19)),
    "deep_product": case("p = MatMul(x, w)  h = Relu(p)  y = MatMul(h, v)", {"x": normal(9, 1030)}, w=trained(1030, 36), v=trained(36, 5)),
    "sums_past_float16": case(
        "p = MatMul(x, w)  y = LayerNormalization(p, g, g)", {"x": normal(9, 64) * 1e4}, w=trained(64, 400) * 99, g=normal(400)
    ),
    "operand_past_float16": case(
        "p = MatMul(x, w)  y = MatMul(p, v)", {"x": normal(3, 64)}, w=trained(64, 64) * 1e6, v=trained(64, 5)
    ),
    "block": block(75, 37),
    "integer_product": integer_product("MatMulInteger", "", any_bytes(np.uint8, 35, 203), any_bytes(np.uint8, 203, 37), np.arange(37)),
    "signed_integer_product": integer_product("MatMulInteger", "", any_bytes(np.int8, 3, 64), any_bytes(np.int8, 64, 8), 0),
    **{
        f"integer_conv_{name}": integer_product(
            "ConvInteger", f"<pads = [1, 0, 2, 1], strides = [1, 2], dilations = [2, 1], group = {groups}>",
            any_bytes(np.uint8, 2, channels, 6, 7), any_bytes(np.int8, 8, channels // groups, 3, 2), 3,
        )
        for name, channels, groups in (("gathered", 16, 1), ("narrow", 3, 1), ("depthwise", 8, 8))
    },
    **{f"codes_{bits}_{rows}": weight_only(rows, bits, 72 if bits == 4 else 128, 8 if bits == 4 else 64) for bits in (4, 8) for rows in (3, 40)},
    "decoder": decoder(37, 40, 16, 0),
    "decoder_interleaved": decoder(2, 17, 8, 1),
    "decode_in_parts": attention(2, 1100, 8, 8, keep=np.arange(2200).reshape(2, 1100) % 1100 // 32 % 3 != 1),
    "rotary": case(
        "y = RotaryEmbedding(x, c, s)  z = RotaryEmbedding<interleaved = 1>(x, c, s)",
        {"x": normal(2, 3, 5, 6), "c": normal(2, 5, 3), "s": normal(2, 5, 3)}, "y z",
    ),
    "embeddings": case(
        "a = Gather(words, i)  b = Gather(kinds, j)  s = Add(a, b)  y = Add(s, x)",
        {"i": integers(9, 2, 5, low=-9), "j": integers(2, 2, 5), "x": normal(5, 7)}, words=normal(9, 7), kinds=normal(2, 7),
    ),
    "matmul": case("t = Transpose<perm = [0, 2, 1]>(b)  y = MatMul(a, t)", {"a": normal(3, 41, 33), "b": normal(1, 35, 33)}),
    "matmul_broadcast": case("y = MatMul(a, b)", {"a": normal(3, 1, 31, 33), "b": normal(1, 2, 33, 35)}),
    "matmul_integers": case("y = MatMul(a, b)", {"a": integers(2**40, 3, 5), "b": integers(99, 5, 2)}),
    "conv": convolution("Conv", "pads = [1, 2, 1, 2], dilations = [1, 2], group = 2", (2, 6, 9, 8), (4, 3, 3, 3)),
    "conv_uneven_pads": convolution("Conv", "pads = [0, 2, 3, 0], strides = [2, 1]", (1, 3, 9, 8), (5, 3, 3, 2)),
    "conv_depthwise": convolution("Conv", "pads = [1, 1, 1, 1], group = 5", (2, 5, 6, 7), (10, 1, 3, 3)),
    "conv_depthwise_packed": convolution("Conv", "pads = [1, 3, 0, 1], strides = [1, 2], dilations = [1, 2], group = 8", (2, 8, 5, 21), (8, 1, 2, 3)),
    "conv_of_patches": convolution("Conv", "strides = [3, 2]", (2, 3, 10, 9), (6, 3, 3, 2)),
    "conv_apart": convolution("Conv", "strides = [2, 3], pads = [1, 0, 0, 1]", (2, 16, 7, 8), (6, 16, 2, 2)),
    "conv_3d": convolution("Conv", "strides = [1, 2, 1]", (1, 2, 4, 5, 4), (3, 2, 2, 2, 3)),
    "conv_transposed": convolution("ConvTranspose", "strides = [2, 3], pads = [1, 0, 0, 2], group = 2", (1, 4, 4, 5), (4, 3, 3, 3)),
    "conv_of_inputs": convolution("Conv", "group = 2", (1, 4, 9), (6, 2, 3), constant=False),
    "pools": case(
        """y = MaxPool<kernel_shape = [3, 2], pads = [1, 0, 1, 1], dilations = [1, 2]>(x)
        z = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2], ceil_mode = 1, count_include_pad = 1>(x)
        w = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(x)""",
        {"x": normal(2, 3, 8, 7, holding=[NAN])}, "y z w",
    ),
    "resize": case('y = Resize<mode = "cubic">(x, , scales)', {"x": normal(1, 2, 5, 6)}, scales=np.float32([1, 1, 1.7, 0.6])),
    "norms": case(
        "n = LayerNormalization(x, g, g)  y = Add(n, r)  z = RMSNormalization(r, g)",
        {"x": normal(11, 261, holding=[INF]), "r": normal(11, 261)}, "y z", g=normal(261),
    ),
    "norm_then_padded_shuffle": case(
        """n = LayerNormalization(x, g, g)  p = Pad(n, pads, fill)  t = Transpose<perm = [1, 0, 2]>(p)
        f = Reshape(t, rows)  y = MatMul(f, w)""",
        {"x": normal(5, 3, 18)}, g=normal(18), pads=[0, 0, 0, 1, 2, 0], fill=0.5, rows=[30, 18], w=normal(18, 4),
    ),
    "reductions": case(
        """y = ReduceSum(x, one)  z = ReduceMean(x, ends)  w = ReduceMin(x)  a = ArgMax<axis = 2>(ties)
        b = ArgMin<axis = 1, select_last_index = 1>(ties)  s = Softmax<axis = 1>(x)  l = LogSoftmax(x)""",
        {"x": normal(2, 300, 9, holding=[NAN]), "ties": integers(3, 2, 50, 40, dtype=np.int32)},
        "y z w a b s l", one=[1], ends=[0, 2],
    ),
    "long_lines": case(
        """y = ReduceSum(x, one)  a = ArgMax<axis = 1, select_last_index = 1>(ties)  c = CumSum<exclusive = 1>(ties, axis)
        m = Add(x, hidden)  s = Softmax(m)  t = ReduceMax(columns, zero)""",
        {"x": normal(2, 17001), "ties": integers(3, 1, 17001, dtype=np.int32), "columns": normal(2100, 9, holding=[NAN])},
        "y a c s t", one=[1], zero=[0], axis=1, hidden=np.float32([-INF] * 9000 + [0] * 8001),
    ),
    "scans": case(
        "y = CumSum(x, one)  z = CumSum<exclusive = 1, reverse = 1>(i, zero)",
        {"x": normal(2, 5000), "i": integers(2**50, 300, 9)}, "y z", one=1, zero=0,
    ),
    "gathers": case(
        "y = Gather<axis = 1>(x, i)  z = GatherElements<axis = 0>(x, i)  w = GatherND(x, i)",
        {"x": normal(5, 6, 1)[..., 0], "i": integers(5, 7, 2, low=-5)}, "y z w",
    ),
    "scatter_few": scatter("ScatterND", integers(3, 6, 1), (6, 7)),
    "scatter_many": scatter("ScatterND", integers(7, 700, 2, low=-7), (700,)),
    "scatter_sums": scatter("ScatterND", integers(9, 50, 1), (50, 7), "add"),
    "scatter_sorted_rows": scatter("ScatterND", integers(9, 601, 1, low=-9), (601, 7), "add"),
    "scatter_sorted_elements": scatter("ScatterElements", integers(9, 301, 5), (301, 5), "add"),
    "scatter_elements": scatter("ScatterElements", integers(9, 40, 5), (40, 5)),
    "scatter_largest": scatter("ScatterElements", integers(9, 40, 5), (40, 5), "max"),
    "non_zero": case("y = NonZero(m)", {"m": mask(7, 3, 500)}),
    **{f"masked_scatter_{dtype}": masked_scatter(dtype) for dtype in ("int32", "float32", "float16")},
    "ten_axes": case("y = Transpose(x)", {"x": normal(*[2] * 10)}),
    "on_the_host": case("t = Neg(x)  v, z = TopK(t, k)  y = Abs(v)", {"x": normal(3, 9)}, "y z", k=[4]),
}  # fmt: skip
# Only so many rows take the largest tiles.
LARGE_CASES = {
    "two_products_in_a_tile": block(6147, 36),
    "norm_of_wide_rows": case(
        "p = MatMul(x, w)  s = Add(p, r)  y = LayerNormalization(s, g, g)",
        {"x": normal(6145, 32), "r": normal(6145, 260)}, w=trained(32, 260), g=normal(260),
    ),
    "largest_tiles": case("p = MatMul(x, w)  y = Relu(p)", {"x": normal(1500, 40)}, w=trained(40, 1020)),
}  # fmt: skip


def answers_of(name):
    """The reference path's outputs, by name."""
    model, feed = (CASES | LARGE_CASES)[name]
    outputs = make_session(model, reference=True).run(None, feed)
    return {value.name: array for value, array in zip(model.graph.output, outputs, strict=True)}
