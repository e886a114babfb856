"""Streams give what one run on the whole input gives, however it is cut."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import onnx
import pytest
from support import (
    FIXTURES,
    ROOT,
    assert_right,
    command,
    make_session,
    onnxruntime_session,
    parse_model,
    python,
    runs_of,
)

import unbent

VOICE = FIXTURES / "voice_detector"


def model_of(body, outputs="y", inputs="", **weights):
    """Over x [batch, 4, time]. The keywords are the shapes of random initializers, or int64 values."""
    model = parse_model(f"g (float[b, 4, t] x{inputs}) => ({outputs}) {{ {body} }}")
    random = np.random.default_rng(0)
    for name, given in weights.items():
        array = random.standard_normal(given, np.float32) / 2 if isinstance(given, tuple) else np.array(given)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def conv(attributes, size=3):
    return model_of(f"y = Conv<{attributes}>(x, w)", w=(5, 4, size))


def transposed(attributes, size):
    return model_of(f"y = ConvTranspose<{attributes}>(x, w, c)", w=(4, 5, size), c=(5,))


def recurrent(op, gates, outputs, attributes=""):
    body = f"s = Transpose<perm = [2, 0, 1]>(x)  {outputs} = {op}<hidden_size = 3{attributes}>(s, w, r, c)"
    return model_of(body, outputs, w=(1, 3 * gates, 4), r=(1, 3 * gates, 3), c=(1, 6 * gates))


def stepping(step, before="", states="h0", after="y = Identity(all)", **weights):
    """A Loop over the frames of x, with the state h [batch, 4]."""
    body = f"""shape = Shape(x)  n = Gather(shape, two)  lead = Shape<end = 2>(x)  h0 = ConstantOfShape(lead)  {before}
        last, all = Loop(n, "", {states}) <body = b (int64 i, bool c, h{step} }}>  {after}"""
    return model_of(body, "y, last", two=2, one=1, w=(4, 4), **weights)


CELL = "d = Identity(c)  f = Gather<axis = 2>(x, i)  p = MatMul(h, w)  q = Add(p, f)  g = Tanh(q)"
SCAN = """lead = Shape<end = 2>(x)  h0 = ConstantOfShape(lead)
    last, y = Scan<num_scan_inputs = 1, scan_input_axes = [2], scan_output_axes = [1], {} body =
        b (h, f) => (g, o) {{ p = Add(h, f)  g = Tanh(p)  o = Mul(g, f) }}>(h0, x)"""
WINDOW = "kernel_shape = [3], strides = [2], pads = [1, 1]"

# The model and its delay.
STREAMS = {
    "identity": (model_of("y = Identity(x)  z = Relu(x)", "y, z"), 0),
    "causal": (conv("pads = [4, 0], dilations = [2]"), 0),
    "centred": (conv("pads = [2, 2], dilations = [2]"), 2),
    "valid": (conv("strides = [2]"), 2),
    "stride past the window": (conv("strides = [5], pads = [1, 3]", 2), 0),
    "same": (conv('auto_pad = "SAME_UPPER"', 4), 2),
    "same with a stride": (conv('auto_pad = "SAME_LOWER", strides = [2]'), 1),
    "pointwise": (conv("strides = [1]", 1), 0),
    "two axes": (
        model_of(
            "u = Unsqueeze(x, a)  y = Conv<pads = [1, 1, 1, 1], strides = [2, 3]>(u, w)",
            a=[1],
            w=(2, 1, 3, 3),
        ),
        1,
    ),
    "residual with look-ahead": (
        model_of(
            "c = Conv<pads = [1, 1]>(x, w)  r = Relu(c)  e = Conv<pads = [1, 1]>(r, w)  y = Add(e, x)",
            "y, r",
            w=(4, 4, 3),
        ),
        2,
    ),
    "chomped": (
        model_of("c = Conv<pads = [2, 2]>(x, w)  y = Slice(c, s, e, a)", w=(4, 4, 3), s=[0], e=[-2], a=[2]),
        0,
    ),
    "every third": (model_of("y = Slice(x, s, e, a, k)", s=[2], e=[2**62], a=[2], k=[3]), 2),
    "padded": (model_of("y = Pad(x, p, v)", p=[0, 1, 2, 0, 0, 3], v=()), 0),
    "zeros first": (
        model_of(
            "s = Shape<end = 2>(x)  f = Concat<axis = 0>(s, k)  z = ConstantOfShape(f)  y = Concat<axis = 2>(z, x)",
            k=[3],
        ),
        0,
    ),
    "frames after": (
        model_of(
            "s = Shape<end = 2>(x)  f = Concat<axis = 0>(s, k)  z = ConstantOfShape(f)  y = Concat<axis = 2>(x, z)",
            k=[2],
        ),
        0,
    ),
    "reflected": (model_of('y = Pad<mode = "reflect">(x, p)', p=[0, 1, 2, 0, 0, 1]), 0),
    "edges repeated": (model_of('y = Pad<mode = "edge">(x, p)', p=[0, 0, 70, 0, 0, 3]), 0),
    "less a first frame": (model_of("f = Gather<axis = 2>(x, k)  y = Sub(x, f)", "y, f", k=[2]), 0),
    "last frames": (
        model_of("y = Gather<axis = 2>(x, k)  z = Gather<axis = 2>(x, m)", "y, z", k=-1, m=-3),
        0,
    ),
    "upsampled": (model_of('y = Resize(x, "", k)', k=np.float32([1, 1, 3])), 0),
    "transposed": (transposed("strides = [2], pads = [1, 1]", 4), 1),
    "transposed with gaps": (transposed("strides = [5], output_padding = [3]", 2), 0),
    "transposed and dilated": (transposed("strides = [3], dilations = [2], output_padding = [2]", 3), 0),
    "max pool": (model_of(f"y = MaxPool<{WINDOW}, ceil_mode = 1>(x)"), 1),
    "average pool": (model_of(f"y = AveragePool<{WINDOW}>(x)"), 1),
    "average with pads": (model_of(f"y = AveragePool<{WINDOW}, count_include_pad = 1, ceil_mode = 1>(x)"), 1),
    "frames dealt out": (model_of("s = Transpose<perm = [0, 2, 1]>(x)  y = Reshape(s, k)", k=[0, -1, 2]), 0),
    "frames gathered": (
        model_of(
            "s = Transpose<perm = [0, 2, 1]>(x)  d = Reshape(s, k)  y = Reshape(d, m)",
            k=[0, -1, 1],
            m=[0, -1, 2],
        ),
        0,
    ),
    "across channels": (model_of("s = Softmax<axis = 1>(x)  y = ReduceMax(s, a)", a=[1]), 0),
    "running sum": (model_of("y = CumSum(x, a)  z = CumSum<exclusive = 1>(x, a)", "y, z", a=2), 0),
    "positions": (
        model_of(
            "s = Shape(x)  n = Gather(s, two)  i = Range(zero, n, one)  p = Cast<to = 1>(i)  y = Add(x, p)",
            zero=0,
            one=1,
            two=2,
        ),
        0,
    ),
    "rnn": (recurrent("RNN", 1, "y"), 0),
    "gru": (recurrent("GRU", 3, "y, h"), 0),
    "lstm": (recurrent("LSTM", 4, "y, h, m"), 0),
    "clipped lstm": (recurrent("LSTM", 4, "y, h, m", ", clip = 0.5"), 0),
    "scan": (model_of(SCAN.format(""), "y, last"), 0),
    "loop": (stepping(f") => (d, g, o) {{ {CELL}  k = Cast<to = 1>(i)  o = Add(g, k)"), 0),
    "loop into a list": (
        stepping(
            f", list) => (d, g, more) {{ {CELL}  more = SequenceInsert(list, g)",
            "empty = SequenceEmpty()",
            "h0, empty",
            "y = ConcatFromSequence<axis = 1>(all)",
        ),
        0,
    ),
}


def stream_through(stream, x, cuts, time=2):
    pieces = [stream.push({"x": chunk}) for chunk in np.split(x, cuts, axis=time)] + [stream.finish()]
    for axis, output in zip(stream.output_axes, zip(*pieces, strict=True), strict=True):
        assert axis is not None or all(piece.shape == (0,) for piece in output[:-1])
        yield output[-1] if axis is None else np.concatenate(output, axis)


@pytest.mark.parametrize("name", STREAMS)
def test_any_chunking_gives_the_whole_answer(name):
    model, delay = STREAMS[name]
    whole = make_session(model, reference=True)
    stream = make_session(model).stream({"x": 2})
    assert stream.delay == delay
    random = np.random.default_rng(1)
    for batch, length in [(1, 3), (1, 24), (2, 25), (2, 26), (3, 41)]:
        x = random.standard_normal((batch, 4, length), np.float32)
        for cuts in (range(1, length), np.sort(random.integers(0, length + 1, 5)), []):
            for found, answer in zip(stream_through(stream, x, cuts), whole.run(None, {"x": x}), strict=True):
                assert_right(found, answer)
            stream.reset()


@pytest.mark.parametrize("case", sorted((FIXTURES / "streams").iterdir()), ids=lambda case: case.name)
def test_pytorchs_spellings_give_pytorchs_answers(case):
    session = make_session(case / "model.onnx")
    stream = session.stream({"x": 1})
    for arrays in runs_of(case):
        assert_right(session.run(None, {"x": arrays["x"]})[0], arrays["y"])
        # Past 64 rows, the indices of a write are no longer followed as sizes.
        for x, y in [(arrays["x"], arrays["y"]), [np.concatenate([arrays[name]] * 3) for name in "xy"]]:
            for cuts in (range(1, x.shape[1]), [2, 2, 3], []):
                assert_right(*stream_through(stream, x, cuts, time=1), y)
                stream.reset()
    x = np.ones((1, 1, 4), np.float32)
    pushes = [stream.push({"x": x})[0] for _ in range(20)]
    assert stream.output_axes == [None] or sum(push.shape[1] for push in pushes[-4:]) >= 2
    if case.name != "codec":
        stream.reset()
        assert_right(*stream_through(stream, x, [], time=1), session.run(None, {"x": x})[0])


def test_a_short_time_fourier_transform_streams():
    body = """s = ReduceSum<keepdims = 0>(x, one)  p = Pad<mode = "reflect">(s, pads)  u = Unsqueeze(p, two)
        y = STFT(u, step, window)"""
    model = model_of(body, one=[1], two=[2], pads=[0, 6, 0, 6], step=5, window=(12,))
    x = np.random.default_rng(1).standard_normal((2, 4, 83), np.float32)
    (answer,) = onnxruntime_session(model).run(None, {"x": x})
    for cuts in (range(1, 83), [30, 31, 70]):
        assert_right(*stream_through(make_session(model).stream({"x": 2}), x, cuts), answer)


def test_a_stream_shorter_than_its_reflection_is_refused():
    stream = make_session(STREAMS["reflected"][0]).stream({"x": 2})
    assert stream.push({"x": np.ones((1, 4, 2), np.float32)})[0].shape[2] == 0
    with pytest.raises(unbent.Error, match="cannot take a stream of 2 frames"):
        stream.finish()


def test_a_frame_comes_as_soon_as_it_is_known():
    stream = make_session(STREAMS["residual with look-ahead"][0]).stream({"x": -1})
    pushes = [stream.push({"x": np.ones((1, 4, 1), np.float32)}) for _ in range(4)] + [stream.finish()]
    assert [[output.shape[2] for output in push] for push in pushes] == [
        [0, 0],
        [0, 1],
        [1, 1],
        [1, 1],
        [2, 1],
    ]


REFUSED = {
    "y = ReduceMean": model_of("y = ReduceMean(x, a)", a=[2]),
    "y = Softmax": model_of("y = Softmax<axis = 2>(x)"),
    "y = MatMul": model_of("s = Transpose<perm = [0, 2, 1]>(x)  y = MatMul(s, x)"),
    "y = CumSum": model_of("y = CumSum<reverse = 1>(x, a)", a=2),
    "y = GRU": recurrent("GRU", 3, "y", ', direction = "reverse"'),
    "y = Slice": model_of("t = Shape<start = 2>(x)  s = Div(t, a)  y = Slice(x, s, t, a)", a=[2]),
    "y = Pad": model_of('y = Pad<mode = "wrap">(x, p)', p=[0, 0, 2, 0, 0, 0]),
    "y = Concat": model_of("f = Gather<axis = 2>(x, k)  y = Concat<axis = 2>(f, x)", k=[-1]),
    "y = Sub": model_of("f = Gather<axis = 2>(x, k)  y = Sub(x, f)", k=[-1]),
    "y = Resize": model_of('y = Resize<mode = "linear">(x, "", k)', k=np.float32([1, 1, 2])),
    "y = Conv": conv('auto_pad = "SAME_UPPER", strides = [2]'),
    "y = Div": model_of("s = Shape<start = 2>(x)  n = Cast<to = 1>(s)  y = Div(x, n)"),
    "y = Add": model_of("y = Add(x, w)", w=(1, 4, 50)),
    "Scan": model_of(SCAN.format("scan_input_directions = [1],"), "y, last"),
    "Loop": stepping(f") => (d, g, o) {{ {CELL}  o = ReduceSum(x)"),
}


@pytest.mark.parametrize("node", REFUSED)
def test_a_model_that_needs_the_whole_input_is_refused(node):
    with pytest.raises(unbent.Error, match=f"cannot stream node '[^']*{node}"):
        make_session(REFUSED[node]).stream({"x": 2})


def test_other_inputs_come_once_and_streamed_ones_together():
    model = model_of(
        "g = Mul(x, gain)  y = Where(keep, g, gain)", inputs=", float[b, 4, 1] gain, bool[t] keep"
    )
    stream = make_session(model).stream({"x": 2, "keep": 0})
    x, gain, keep = np.ones((2, 4, 3), np.float32), np.full((2, 4, 1), 5, np.float32), np.ones(3, bool)
    faults = [
        ({"x": x}, "missing input 'keep'"),
        ({"x": x, "keep": keep[:2]}, "expected 3 frames"),
        ({"x": x[0], "keep": keep}, "expected rank 3"),
        ({"x": x, "keep": keep, "other": x}, "no input 'other'"),
        ({"x": x.astype(np.float64), "keep": keep}, "expected .*float32"),
    ]
    for first in (True, False):
        for feed, message in faults:
            with pytest.raises(unbent.Error, match=message):
                stream.push(feed)
        (y,) = stream.push({"x": 2 * x, "keep": keep} | ({"gain": gain} if first else {}))
        np.testing.assert_array_equal(y, 10 * x)
        gain += 1
    with pytest.raises(unbent.Error, match="'gain' is not streamed"):
        stream.push({"x": x, "keep": keep, "gain": gain})
    with pytest.raises(unbent.Error, match=r"expected float32\[2, 4, 3\]"):
        stream.push({"x": x[:1], "keep": keep})


def test_the_ends_of_a_stream():
    session = make_session(conv("strides = [1]", 5))
    for axes, message in [({}, "needs an input"), ({"z": 0}, "no input 'z'"), ({"x": 3}, "no axis 3")]:
        with pytest.raises(unbent.Error, match=message):
            session.stream(axes)
    stream = session.stream({"x": 2})
    del session
    assert stream.finish()[0].shape == (1, 5, 0)
    with pytest.raises(unbent.Error, match="has finished"):
        stream.push({"x": np.ones((1, 4, 1), np.float32)})
    stream.reset()
    stream.push({"x": np.ones((1, 4, 2), np.float32)})
    with pytest.raises(unbent.Error, match="cannot take a stream of 2 frames: node 'y = Conv'"):
        stream.finish()


@pytest.mark.parametrize("reference", [False, True])
def test_streams_of_one_session_are_independent(reference):
    session = make_session(VOICE / "model.onnx", reference=reference)
    features = runs_of(VOICE)[0]["features"][:, :, :40]

    def check(chunk):
        stream, own = session.stream({"features": 2}), features * chunk
        pieces = [
            stream.push({"features": own[:, :, i : i + chunk]})[0] for i in range(0, own.shape[2], chunk)
        ]
        assert_right(np.concatenate(pieces + stream.finish(), 1), session.run(None, {"features": own})[0])

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, [1, 2, 7]))


@pytest.mark.full
def test_memory_stays_constant_over_a_million_frames():
    source = """
        import resource, sys, numpy as np, unbent
        session = unbent.InferenceSession(sys.argv[1])
        stream = session.stream({"features": 2})
        chunk = np.ones((1, session.get_inputs()[0].shape[1], 50), np.float32)
        for pushes in (1000, 19000):
            assert all(stream.push({"features": chunk})[0].shape[1] == 50 for _ in range(pushes))
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    early, late = map(int, python(source, VOICE / "model.onnx").stdout.split())
    assert late - early < 1024


def test_the_command_streams():
    run = ["run", VOICE / "model.onnx", "--inputs", VOICE / "io.npz", "--expect", VOICE / "io.npz"]
    assert "right" in command(*run, "--stream", "features:2", "--chunk", 7).stdout
    assert "expected NAME:AXIS" in command(*run, "--stream", "features", status=2).stderr
    assert "--chunk" in command(*run, "--stream", "features:2", "--chunk", 0, status=2).stderr


def test_the_manuals_example_runs():
    examples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/streams.md").read_text())
    assert python("\n".join(examples), cwd=ROOT).stdout == "0 True\n"


def random_layer(random, x, y, name, weights):
    """ONNX text that makes y [batch, 4, time] from x."""
    size, stride, dilation = random.integers(1, [5, 4, 3])
    before, after = random.integers(0, size, 2)
    reach = (size - 1) * dilation
    lead = random.integers(0, reach + 1)
    window = f"kernel_shape = [{size}], strides = [{stride}], pads = [{before}, {after}]"
    weights |= {f"{name}w": (4, 4, size), f"{name}p": [0, 0, before, 0, 0, after], f"{name}k": [stride]}
    weights |= {f"{name}s": [before], f"{name}e": [-1 - after], f"{name}r": (1, 4, 4)}
    layers = [
        f"{y} = Conv<{window}, dilations = [{dilation}]>({x}, {name}w)",
        f"{y} = MaxPool<{window}, ceil_mode = {lead % 2}>({x})",
        f"{y} = AveragePool<{window}, ceil_mode = {lead % 2}, count_include_pad = {size % 2}>({x})",
        f"{y} = Pad({x}, {name}p)",
        f'{name} = Neg({x})  {y} = Pad<mode = "{("reflect", "edge")[lead % 2]}">({name}, {name}p)',
        f"{y} = ConvTranspose<{window}, dilations = [{dilation}], output_padding = [{lead % stride}]>({x}, {name}w)",
        f"{y} = Slice({x}, {name}s, {name}e, axes, {name}k)",
        f"{name} = CumSum({x}, axis)  {y} = Sin({name})",
        f"{name} = Conv<pads = [{lead}, {reach - lead}], dilations = [{dilation}]>({x}, {name}w)  {y} = Add({x}, {name})",
        f"""{name} = Transpose<perm = [2, 0, 1]>({x})  {name}h = RNN<hidden_size = 4>({name}, {name}r, {name}r)
            {name}q = Squeeze({name}h, second)  {y} = Transpose<perm = [1, 2, 0]>({name}q)""",
    ]
    return layers[random.integers(len(layers))]


@pytest.mark.parametrize("seed", range(60))
def test_random_stacks_of_layers(seed):
    random = np.random.default_rng(seed)
    weights = {"axes": [2], "axis": 2, "second": [1]}
    names = ["x", "u", "v", "z", "y"]
    layers = [random_layer(random, x, y, f"{y}_", weights) for x, y in pairwise(names)]
    model = model_of("\n".join(layers), "y, v", **weights)
    x = random.standard_normal((2, 4, random.integers(400, 430)), np.float32)
    cuts = np.cumsum(random.integers(0, 7, 40))
    outputs = stream_through(make_session(model).stream({"x": 2}), x, cuts)
    for found, answer in zip(outputs, make_session(model, reference=True).run(None, {"x": x}), strict=True):
        assert_right(found, answer)
