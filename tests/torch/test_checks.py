"""Input that a module refuses gets the module's message, and no answer."""

import re

import onnx
import onnx.reference
import pytest
import torch
import torchcrf
from comparing import assert_same, module_of
from torch import nn

import unbent

pytestmark = pytest.mark.filterwarnings("error:.*the export")
LONGEST = 6
OPEN = [{0: "length"}]
X = torch.tensor([1.0, 2.0, 3.0])


def assert_refused(session, module, message, *inputs):
    with pytest.raises((AssertionError, ValueError, RuntimeError, torch.jit.Error)):
        module(*inputs)
    with pytest.raises(unbent.Error, match=f"^{re.escape(message)}$"):
        session(*inputs)


def on_data(self, x):
    assert bool((x > 0).all()), "expected positive numbers"
    return x.log()


def with_no_message(self, x):
    assert bool(x.min() > 0)
    return x + 1


def on_a_size(self, x):
    if x.size(0) > 6:
        raise ValueError(f"expected at most 6, found {x.size(0)} in {x.shape}")
    return x * 2


def in_a_branch(self, x):
    if bool(x[0] < 0):
        assert x.size(0) == 2, "a negative start needs a pair"
    return x * 2


def in_a_loop_with_no_result(self, x):
    for i in range(x.size(0)):
        if bool(x[i] < 0):
            raise ValueError("element " + str(i) + " is negative")
    return x * 2


def in_an_endless_loop(self, x):
    steps = 0
    while bool(x.sum() < 100):
        steps += 1
        if steps > 20:
            raise RuntimeError(f"no end after {steps} steps")
        x = x * 2
    return x


def before_an_operator_that_would_fail(self, x):
    at = int(x[0])
    if at >= x.size(0):
        raise ValueError("no element %d" % at)  # noqa: UP031
    return x[at]


def one_of_several(self, x):
    if bool(x[0] == 1):
        y = x + 1
    elif bool(x[0] == 2):
        return x
    elif bool(x[0] < 0):
        raise ValueError("negative")
    else:
        raise RuntimeError("unknown")
    return y


def by_torch(self, x):
    torch._assert(bool(x.max() < 9), "too large")
    return x


def with_lists(self, x):
    kept: list[int] = []
    for i in range(x.size(0)):
        assert len(kept) < 4, "too many"
        if bool(x[i] > 0):
            kept.append(i)
    return kept


REFUSALS = [
    (on_data, [1, -1], "AssertionError: expected positive numbers"),
    (with_no_message, [1, -1], "AssertionError: assert bool(x.min() > 0)"),
    (on_a_size, [1] * 7, "ValueError: expected at most 6, found 7 in [7]"),
    (in_a_branch, [-1, 1, 1], "AssertionError: a negative start needs a pair"),
    (in_a_loop_with_no_result, [1, 1, -1, -1], "ValueError: element 2 is negative"),
    (in_an_endless_loop, [0, 0], "RuntimeError: no end after 21 steps"),
    (before_an_operator_that_would_fail, [5, 1], "ValueError: no element 5"),
    (one_of_several, [-1, 1], "ValueError: negative"),
    (one_of_several, [7, 1], "RuntimeError: unknown"),
    (by_torch, [9, 1], "AssertionError: too large"),
    (with_lists, [1] * 5, "AssertionError: too many"),
]


@pytest.mark.parametrize(("forward", "refused", "message"), REFUSALS)
def test_a_scripted_module_refuses_as_it_did(forward, refused, message):
    module = torch.jit.script(module_of(forward))
    session = unbent.from_torch(module, X, dynamic_shapes=OPEN)
    assert_refused(session, module, message, torch.tensor(refused).float())
    for taken in (X, X[:2], torch.tensor([2.0, 1.0, 4.0, 5.0])):
        assert_same(session, module, taken)


@pytest.mark.parametrize(("forward", "refused", "message"), [REFUSALS[0], REFUSALS[2]])
def test_an_eager_module_is_converted_in_a_way_that_keeps_its_check(forward, refused, message):
    module = module_of(forward)
    session = unbent.from_torch(module, X, dynamic_shapes=OPEN)
    assert_refused(session, module, message, torch.tensor(refused).float())


class NeedsRepair(nn.Module):
    def forward(self, x, **unused):
        assert len(x) <= LONGEST, f"{type(self).__name__} takes {LONGEST}, not {tuple(x.shape)!r}"
        for value in reversed(x.tolist()):
            if value < 0:
                raise ValueError("{what} among {0}".format(len(x), what="a negative"))
        return x * 2


def test_messages_that_torchscript_cannot_take():
    module = NeedsRepair()
    session = unbent.from_torch(module, X, dynamic_shapes=OPEN)
    assert_refused(session, module, "AssertionError: ? takes 6, not [7]", torch.ones(7))
    assert_refused(session, module, "ValueError: a negative among 3", -X)


def with_braces(self, x):
    assert x.size(0) < 5, "{} {...} {{ 100%d\n" + f"{{{x.size(0)}}} été 数"
    return x * 2


def with_escapes(self, x):
    assert x.size(0) < 5, "{{a}} {} {{}} {}".format(x.size(0), x.dim())  # noqa: UP032
    return x * 2


def with_percent(self, x):
    assert x.size(0) < 5, "100%% of {} %d" % x.size(0)  # noqa: UP031
    return x * 2


class Unused(nn.Module):
    """TorchScript refuses `**unused`, so all is respelled."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, **unused):
        return self.inner(x)


def with_braces_in_its_line(self, x):
    assert x.size(0) < len("{} {{")
    return x * 2


@pytest.mark.parametrize(
    ("forward", "prepare", "message"),
    [
        (with_braces, torch.jit.script, "{} {...} {{ 100%d\n{7} été 数"),
        (with_percent, torch.jit.script, "100% of {} 7"),
        (with_braces_in_its_line, torch.jit.script, 'assert x.size(0) < len("{} {{")'),
        (with_braces, Unused, "{} {...} {{ 100%d\n{7} été 数"),
        (with_percent, Unused, "100% of {} 7"),
        (with_escapes, Unused, "{a} 7 {} 1"),
    ],
)
def test_a_message_keeps_its_text(tmp_path, forward, prepare, message):
    module = prepare(module_of(forward))
    session = unbent.from_torch(module, X, dynamic_shapes=OPEN, way="script")
    assert_refused(session, module, f"AssertionError: {message}", torch.ones(7))
    session.save(tmp_path / "m.unbent")
    with pytest.raises(unbent.Error, match=re.escape(message) + "$"):
        unbent.InferenceSession(tmp_path / "m.unbent").run(None, {"x": torch.ones(7).numpy()})


@pytest.mark.parametrize(("forward", "refused"), [refusal[:2] for refusal in REFUSALS[:5]])
def test_a_check_outlives_its_name(tmp_path, forward, refused):
    def rename(graph):
        for node in graph.node:
            node.name = ""
            for attribute in node.attribute:
                rename(attribute.g)

    unbent.from_torch(torch.jit.script(module_of(forward)), X, dynamic_shapes=OPEN).save(tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    rename(model.graph)
    session = unbent.InferenceSession(model.SerializeToString())
    torch.testing.assert_close(torch.from_numpy(session.run(None, {"x": X.numpy()})[0]), forward(None, X))
    with pytest.raises(unbent.Error, match="fails the model's own check"):
        session.run(None, {"x": torch.tensor(refused).float().numpy()})


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8])
def test_pytorch_crf_refuses_a_mask_that_starts_with_padding(dtype):
    crf, emissions, mask = torchcrf.CRF(5), torch.randn(7, 3, 5), torch.ones(7, 3, dtype=dtype)
    session = unbent.from_torch(crf.decode, (emissions, mask))
    mask[0, 1] = False
    assert_refused(
        session, crf.decode, "ValueError: mask of the first timestep must all be on", emissions, mask
    )


def test_saved_files_are_plain_onnx_and_keep_the_check(tmp_path):
    def forward(self, x):
        for i in range(x.size(0)):
            assert bool(x[i] > 0), f"element {i}"
        return x + 1, x * 2

    session = unbent.from_torch(torch.jit.script(module_of(forward)), X, dynamic_shapes=OPEN)
    good, bad = {"x": X.numpy()}, {"x": (X * torch.tensor([1, -1, 1])).numpy()}
    for name in ("m.onnx", "m.unbent"):
        session.save(tmp_path / name)
        for options in (unbent.SessionOptions(), unbent.SessionOptions(reference=True)):
            loaded = unbent.InferenceSession(tmp_path / name, options)
            assert [each.name for each in loaded.get_outputs()] == ["output_0", "output_1"]
            assert loaded.run(["output_1"], good)[0].tolist() == [2, 4, 6]
            with pytest.raises(unbent.Error, match="element 1"):
                loaded.run(["output_1"], bad)

    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert ([each.domain for each in model.opset_import], list(model.functions)) == ([""], [])
    other = onnx.reference.ReferenceEvaluator(model)
    assert other.run(None, good)[1].tolist() == [2, 4, 6]
    with pytest.raises(IndexError):
        other.run(None, bad)


def unscriptable(self, x):
    assert all(value > 0 for value in map(float, x))
    for _ in range(x.size(0)):
        x = x * 2
    return x


@pytest.mark.parametrize(
    ("forward", "way", "warning"),
    [
        (unscriptable, "script", r"lacks the checks at .*test_checks\.py:\d+$"),
        (on_data, "trace", r"lacks the checks at .*test_checks\.py:\d+$"),
        (
            on_a_size,
            "export",
            "gives an answer where axis 0 of 'x' is 7, and the module raises ValueError: expected",
        ),
    ],
)
def test_a_check_that_cannot_be_kept_is_named(forward, way, warning):
    module = module_of(forward)
    with pytest.warns(UserWarning, match=warning):
        session = unbent.from_torch(module, X, dynamic_shapes=OPEN, way=way)
    assert_same(session, module, X + 1)
