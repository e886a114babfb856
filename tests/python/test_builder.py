"""Networks written in Python, against NumPy and against ONNX Runtime on the same bytes."""

import re

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from support import COMMAND, ROOT, assert_right, execute, python

import unbent
from unbent import builder as F

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def build(function, *arrays):
    """Every size is left open."""
    net = F.Network()
    feed = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    net.output("y", function(*(net.input(name, x.dtype, [None] * x.ndim) for name, x in feed.items())))
    return net.to_onnx(), feed


def run(function, *arrays):
    model, feed = build(function, *arrays)
    return unbent.InferenceSession(model).run(None, feed)[0]


def scattered(x, mask, source):
    x, mask = (array.copy() for array in np.broadcast_arrays(x, mask))
    x[mask] = source.ravel()[: mask.sum()]
    return x


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float16])
@pytest.mark.parametrize("shape", [(1,), (256,), (3, 16), (5, 6, 8)])
def test_masked_scatter(dtype, shape):
    x, source = (100 * normal(*shape)).astype(dtype), (100 * normal(2, *shape)).astype(dtype)
    masks = [normal(*each) > 0 for each in (shape, shape[-1:], (*shape[:-1], 1), (2, *shape))]
    for mask in [*masks, np.zeros(shape, bool), np.ones(shape, bool)]:
        found = run(F.masked_scatter, x, mask, source)
        np.testing.assert_array_equal(found, scattered(x, mask, source), strict=True)
    with pytest.raises(unbent.Error, match=f"test_builder.py.*expected {x.size} .*found {x.size - 1}"):
        run(F.masked_scatter, x, np.ones(shape, bool), x.ravel()[1:])


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


X, Y, W = normal(2, 3, 4), normal(3, 4), normal(5, 4)
ALIKE = [
    "1 + x * y - 2 / (abs(y) + 1) ** 2",
    "-(Y - x) @ W.T",
    "(x < y) & ~(x >= 1) | (0 > y) ^ (x <= y) ^ (x == x) ^ (y != 0)",
    "m.minimum(m.sin(x), 0.5) + m.maximum(m.cos(x), m.tanh(y)) + m.log(m.sqrt(m.exp(y)))",
    "m.where(x > 0, y, -1) + m.cumsum(x, 1) + m.triu(x, 1) - m.tril(y)",
    "m.sum(x) + m.mean(x, 0) + m.amax(x, (0, -1))[:, None] + m.amin(y, 0)",
    "m.argmax(x, -1) * 2",
    "m.stack([y, Y], -1)",
    "m.take(m.reshape(x, [-1, m.size(y, 0)]), [2, 0], 1)",
    "m.broadcast_to(m.squeeze(y[:1], 0), [m.size(x, 0), 4]) + y[0, m.arange(m.size(x, -1))]",
    "x[1, ::-1, None, 1:-1]",
    "x[None, ..., -1, None, ::2]",
    "x[:, [2, 0], 3:0:-2]",
]
PAIRS = [(text, text) for text in ALIKE] + [
    ("m.cast(m.relu(x), 'int32')", "m.maximum(x, 0).astype('int32')"),
    ("m.silu(x) + m.sigmoid(y)", "x / (1 + m.exp(-x)) + 1 / (1 + m.exp(-y))"),
    ("m.cat([m.permute(x, [-1, 0, 1])[:, 0], W.T], 1)", "m.hstack([x[0].T, W.T])"),
    ("m.masked_fill(x, y > 0, -np.inf)", "m.where(y > 0, -np.inf, x)"),
    ("m.masked_select(x, y > 0)", "x[:, y > 0].ravel()"),
    ("m.nonzero(x > 0)", "m.argwhere(x > 0)"),
    ("m.where(x > 0, 1, 0.5)", "m.where(x > 0, 1, 0.5).astype('float32')"),
    ("m.softmax(x, -1) + m.log_softmax(y, 1)", "softmax(x) + m.log(softmax(y))"),
    ("m.linear(x, W, W[:, 0])", "x @ W.T + W[:, 0]"),
    ("m.layer_norm(x, eps=0.0)", "(x - x.mean(-1)[..., None]) / x.std(-1)[..., None]"),
    ("m.rms_norm(x, y, axis=1)", "x / m.sqrt((x * x).mean((1, 2), keepdims=True)) * y"),
    (
        "m.conv(x, Y[None, :, :3], None, 2, 1)",
        "(np.pad(x, [(0, 0), (0, 0), (1, 1)])[..., [[0, 1, 2], [2, 3, 4]]] * Y[:, None, :3]).sum((1, 3))[:, None]",
    ),
    (
        "m.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True)",
        "softmax(x @ x.mT / 2 + m.triu(m.full((3, 3), -m.inf, 'f'), 1))[None] @ x",
    ),
    (
        "m.scaled_dot_product_attention(x[None], x[None], x[None], y[:, :1], scale=1.0)",
        "softmax(x @ x.mT)[None] @ x",
    ),
    ("x.network.op('LeakyRelu', x, alpha=0.25) * 0.5", "m.where(x > 0, x, x / 4) / 2"),
    ("x.network.op('com.microsoft::Gelu', x) - m.gelu(x) + 1", "m.ones_like(x)"),
    ("x.network.op('Split', x, [1, 3], outputs=2, axis=2)[1]", "x[..., 1:]"),
    ("m.loop(3, x, lambda i, s: s + m.cast(i, s.dtype) * y)", "x + 3 * y"),
    ("m.loop(None, y, lambda i, s: m.cat([s, s]), lambda s: m.size(s, 0) < 10)", "m.tile(y, (4, 1))"),
    ("m.loop(5, [x, 0], lambda i, s, n: (s * 2, n + 1), lambda s, n: n < 0)[0]", "x"),
    ("m.cond(m.size(x, 0) > 5, lambda: x[5], lambda: y)", "y"),
]


@pytest.mark.parametrize(("built", "plain"), PAIRS, ids=[built for built, _ in PAIRS])
def test_functions(built, plain):
    answer = eval(plain, globals() | {"m": np, "x": X, "y": Y})
    model, feed = build(lambda x, y: eval(built, globals() | {"m": F, "x": x, "y": y}), X, Y)
    for engine in (unbent, onnxruntime):
        assert_right(engine.InferenceSession(model).run(None, feed)[0], answer)


def test_any_operator_can_have_a_body():
    def running_sum(x):
        net = x.network
        body = net.subgraph(["float32", None], lambda total, row: [total + row] * 2)
        return net.op("Scan", np.zeros(4, np.float32), x, outputs=2, body=body, num_scan_inputs=1)[1]

    assert_right(run(running_sum, Y), Y.cumsum(0))


@pytest.mark.parametrize(
    "dtype", [bool, np.uint64, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.uint2, object]
)
def test_constants_are_copied_whatever_their_type(dtype):
    array = np.array([["a", "", "é"]], object) if dtype is object else np.array([[1, 0, 1]]).astype(dtype)
    net, answer = F.Network(), array.T.copy()
    net.output("y", array.T)
    array[:] = array[0, 1]
    np.testing.assert_array_equal(
        unbent.InferenceSession(net.to_onnx()).run(None, {})[0], answer, strict=True
    )


def leak(x):
    made = []
    F.loop(1, x, lambda i, s: made.append(s + 1) or s)
    return made[0] + 1


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: x * 0.5, "expected an integer to go with uint8, found the float 0.5"),
        (lambda x: x + 256, "expected a number that uint8 can hold, found 256"),
        (lambda x: x + 2**70, "that int64 can hold"),
        (lambda x: x + F.Network().constant(1), "found one of another"),
        (lambda x: F.relu(X), "found only constants"),
        (lambda x: x.network.input("x", "int8", []), "already has an input or an output named 'x'"),
        (lambda x: x if x > 0 else -x, "not known until the network runs"),
        (list, "not known until the network runs"),
        (leak, "is used outside it"),
        (lambda x: F.loop(1, x, lambda i, s: (s, s)), "expected 1 states from the body of the loop, found 2"),
        (lambda x: F.loop(None, x, lambda i, s: s), "found neither"),
        (lambda x: F.cond(x[0] > 0, lambda: x, lambda: (x, x)), "found 1 and 2"),
        (lambda x: F.loop(1, x, lambda i, s: x.network.output("s", s)), "inside a loop or a branch"),
    ],
)
def test_misuse_is_named_and_the_network_stays_usable(misuse, message):
    net = F.Network()
    x = net.input("x", "uint8", ["n"])
    with pytest.raises(unbent.Error, match=message):
        misuse(x)
    net.output("y", x + 1)
    assert unbent.InferenceSession(net.to_onnx()).run(None, {"x": [1]})[0] == 2


def test_the_stub_lists_every_function():
    listed = re.findall(r"(?m)^(?:def|class) (\w+)", (ROOT / "python/unbent/builder.pyi").read_text())
    assert set(listed) == {name for name in dir(unbent._native.builder) if not name.startswith("_")}


def test_the_manuals_examples_run(tmp_path):
    def examples(language):
        return "\n".join(re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs/builder.md").read_text()))

    assert (
        python(examples("python") + "print(session.inspect().fused_attention)").stdout
        == "(2, 7, 64)\n[16 10]\n1\n"
    )
    library = COMMAND.parent
    flags = ["-std=c++20", f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lunbent"]
    execute("c++", "-xc++", "-", *flags, "-o", tmp_path / "example", input=examples("cpp"))
    assert execute(tmp_path / "example").stdout == "1 10 30 "
