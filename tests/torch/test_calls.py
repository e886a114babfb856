"""The session is called as its module was, whichever the way."""

import dataclasses
import pickle
from typing import NamedTuple

import pytest
import torch
import transformers
from comparing import assert_alike, assert_same, module_of
from torch import Tensor, nn

import unbent

A, B, C = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
WAYS = ["export", "script", "trace"]


def test_plain_modules():
    module = nn.Sequential(nn.Linear(8, 5), nn.Dropout(), nn.GELU())
    session = unbent.from_torch(module, torch.randn(3, 8), dynamic_shapes=[{0: "batch"}])
    assert module.training
    assert session.way == "export"
    assert [each.shape for each in session.get_inputs() + session.get_outputs()] == [
        ["batch", 8],
        ["batch", 5],
    ]
    assert_same(pickle.loads(pickle.dumps(session)), module.eval(), torch.randn(8, 7, requires_grad=True).T)
    assert_same(unbent.from_torch(nn.ReLU(), A.bfloat16()), nn.ReLU(), B.bfloat16())


class Keywords(nn.Module):
    def forward(self, x, unused=None, First=None, second=None, scale=2.0):
        assert First is not None and second is not None
        return x + First * scale - second


@pytest.mark.parametrize("way", WAYS)
def test_keywords(way):
    module = Keywords()
    # With equal examples, no comparison could reveal a swap.
    keywords = {"second": A, "First": A, "unused": A}
    session = unbent.from_torch(module, A, kwargs=keywords, way=way, input_names=["second", "x"])
    assert_same(session, module, A, A, B, C)
    assert_same(session, module, second=A, x=B, First=C, unused=A)
    with pytest.raises(unbent.Error, match="twice"):
        session(A, x=A)
    with pytest.raises(unbent.Error, match="'other' was not in the example"):
        session(A, A, B, C, other=A)
    with pytest.raises(unbent.Error, match="'second' was exported as a tensor, found None"):
        session(A, A, B)
    session = unbent.from_torch(module, {"second": A, "First": B, "x": C}, way=way)
    assert_same(session, module, A, None, B, C)
    with pytest.raises(unbent.Error, match="'unused' was exported as the constant None"):
        session(A, A, B, C)


@pytest.mark.parametrize("way", ["export", "trace"])
def test_keyword_only_inputs(way):
    module = module_of(lambda self, *xs, a, **rest: xs[0] - xs[1] * a + rest["z"])
    assert_same(unbent.from_torch(module, (A, B), kwargs={"z": A, "a": C}, way=way), module, B, C, a=A, z=B)


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


class Nested(nn.Module):
    def forward(
        self,
        pair: Pair,
        batch: dict[str, Tensor],
        more: tuple[list[Tensor], Tensor],
        nothing: None,
        count: int,
    ):
        total = pair.low * count + batch["a"] - batch["b"] + more[0][1] * more[1]
        return Pair(total, pair.high), {"all": [total, total]}, (None, total.size(0) + count, 3, "text")


@pytest.mark.parametrize("way", WAYS)
def test_structures_and_ints_go_in_and_out(way):
    example = Pair(A, B), {"b": A, "a": C}, ([A, B], C), None, 2
    shapes = [{0: "n"}, {"b": {0: "n"}, "a": ["n"]}, [{0: "n"}, {0: "n"}], None, None]
    session = unbent.from_torch(Nested(), example, way=way, dynamic_shapes=shapes)
    assert {"pair_0", "batch_a", "more_1", "count"} <= {each.name for each in session.get_inputs()}
    assert [each.name for each in session.get_outputs()][:3] == [
        "output_0_low",
        "output_0_high",
        "output_1_all_0",
    ]
    a, b, c = torch.randn(3, 7)
    for count in (0, 5, -3):
        assert_same(
            pickle.loads(pickle.dumps(session)),
            Nested(),
            Pair(c, a),
            {"a": b, "b": c},
            ([b, a], a),
            None,
            count,
        )


@dataclasses.dataclass(frozen=True)
class Box:
    corner: Tensor
    label: str


def test_other_classes_go_in_and_out():
    module = module_of(
        lambda self, box: (Box(-box.corner, box.label), box.corner.max(0), torch.fft.rfft(box.corner))
    )
    session = unbent.from_torch(module, Box(A, "cat"))
    assert_same(session, module, Box(B, "cat"))
    with pytest.raises(unbent.Error, match="'box.label' was exported as the constant 'cat', found 'dog'"):
        session(Box(B, "dog"))


class Repeats(nn.Module):
    def forward(self, x, times: int, scale: float, flip: bool):
        for _ in range(times):
            x = x * scale + 1
        return -x if flip else x


def test_numbers_that_export_would_fix_stay_open_by_scripting():
    session = unbent.from_torch(Repeats(), (A, 2, 0.5, True))
    assert_same(session, Repeats(), B, 5, 1.5, False)
    session = unbent.from_torch(Repeats(), (A, 2, 0.5, True), dynamo=True)
    with pytest.raises(unbent.Error, match="'times' was exported as the constant 2, found 5"):
        session(B, 5, 0.5, True)


def test_a_number_that_must_be_a_constant_is_one():
    module = module_of(lambda self, x, axis: x.softmax(axis))
    session = unbent.from_torch(module, (torch.randn(3, 4), 1))
    assert_same(session, module, torch.randn(3, 4), 1)
    with pytest.raises(unbent.Error, match="constant 1, found 0"):
        session(torch.randn(3, 4), 0)


class Scripted(nn.Module):
    def forward(self, x, y, rows: list[Tensor], times: int = 2):
        for _ in range(times):
            x = x - y
        return x * rows[1]


def test_modules_that_are_already_scripted_or_traced():
    module = torch.jit.script(Scripted())
    session = unbent.from_torch(module, A, kwargs={"rows": [A, B], "y": C})
    assert_same(session, module, B, A, [A, C, B])
    assert_same(session, module, B, times=3, rows=[A, C], y=C)
    module = torch.jit.trace(module_of(lambda self, x, y: x - y), (A, B))
    assert_same(unbent.from_torch(module, (A, B)), module, B, C)


def test_a_transformers_decoder_takes_and_gives_its_own_classes():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).eval()

    def step(past, fresh):
        with torch.no_grad():
            cache = module(torch.randint(50, (2, past))).past_key_values
        return {"input_ids": torch.randint(50, (2, fresh)), "past_key_values": cache}

    shapes = {"input_ids": {1: "fresh"}, "past_key_values": {2: "past"}}
    session = unbent.from_torch(module, step(5, 3), dynamic_shapes=shapes)
    assert_same(session, module, **step(9, 2))
    first = session(**step(4, 1))
    assert_same(session, module, first.logits.argmax(-1), past_key_values=first.past_key_values)


@pytest.mark.parametrize("way", WAYS)
def test_inputs_are_never_changed(way):
    def doubled(x):
        return x.add_(1) * 2

    x = A.clone()
    assert_alike(unbent.from_torch(doubled, x, way=way)(x), (A + 1) * 2)
    assert torch.equal(x, A)


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("does not suit the module's forward", {"example_inputs": (A, B)}),
        ("the module fails on the example", {"example_inputs": A[:2]}),
        ("expected a PyTorch tensor", {"example_inputs": A.numpy()}),
        ("way: expected one of", {"example_inputs": A, "way": "guess"}),
        ("expected an axis below 1, found 1", {"example_inputs": A, "dynamic_shapes": [{1: "n"}]}),
        ("found {'x'", {"example_inputs": A, "dynamic_shapes": {"x": {0: "n"}}}),
        ("found 'x'", {"example_inputs": A, "dynamic_axes": {"x": [0]}}),
    ],
)
def test_mistakes_are_named(words, arguments):
    with pytest.raises(unbent.Error, match=words):
        unbent.from_torch(nn.Linear(4, 2), **arguments)
