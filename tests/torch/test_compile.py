"""`torch.compile(model, backend="unbent")`, by the installed entry point."""

import copy

import pytest
import torch
import transformers
from comparing import assert_alike, assert_same
from torch import nn

import unbent

pytestmark = pytest.mark.filterwarnings("error:a graph runs in PyTorch")


@pytest.fixture(autouse=True)
def sessions(monkeypatch):
    """The sessions that have run, in order."""
    torch.compiler.reset()
    found, call = {}, unbent.TorchSession.__call__
    monkeypatch.setattr(
        unbent.TorchSession, "__call__", lambda self, *inputs: call(found.setdefault(id(self), self), *inputs)
    )
    return found


def network():
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3)).eval()


def test_weights_are_built_in_and_sizes_open(sessions):
    module = network()
    compiled = torch.compile(module, backend="unbent", options={"intra_op_num_threads": 1})
    with torch.inference_mode():
        for batch in (2, 2, 3, 7, 20):
            assert_same(compiled, module, torch.randn(batch, 6))
    assert [len(each.get_inputs()) for each in sessions.values()] == [1, 1]
    assert {each.inspect().threads for each in sessions.values()} == {1}


@torch.no_grad()
def test_other_weights_give_other_answers(sessions):
    first, second, x = network(), network(), torch.randn(2, 6)
    for module in (first, second, first, second):
        assert_same(torch.compile(module, backend="unbent"), module, x)
    assert len(sessions) == 2
    first.load_state_dict(second.state_dict())
    assert_same(torch.compile(first, backend="unbent"), second, x)


@torch.no_grad()
def test_graph_breaks_and_numbers():
    def function(x, count, scale):
        x = x.sin() * count
        return {"y": x * scale if x.sum() > 0 else x[:count] - 1, "n": x.size(0)}

    compiled = torch.compile(function, backend="unbent")
    for count, sign in [(2, 1), (3, 1), (4, -1), (3, -1)]:
        assert_same(compiled, function, sign * torch.rand(count + 4), count, count / 4)


def test_transformers_generates_with_a_growing_cache(sessions):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).eval()
    options = {
        "inputs": torch.randint(50, (1, 4)),
        "min_new_tokens": 9,
        "max_new_tokens": 9,
        "do_sample": False,
    }
    answer = module.generate(**options)
    module.forward = torch.compile(module.forward, backend="unbent")
    assert_alike(module.generate(**options), answer)
    assert len(sessions) == 3


@torch.no_grad()
def test_a_graph_that_changes_its_buffers_stays_in_pytorch():
    module, x = network().train(), torch.randn(4, 6)
    twin = copy.deepcopy(module)
    with pytest.warns(UserWarning, match="runs in PyTorch"):
        assert_same(torch.compile(module, backend="unbent"), twin, x)
    assert_alike(module.state_dict(), twin.state_dict())


@torch.no_grad()
def test_a_graph_that_cannot_be_converted_stays_in_pytorch():
    with pytest.warns(UserWarning, match="(?s)runs in PyTorch.*linalg_eigh"):
        assert_same(
            torch.compile(lambda x: torch.linalg.eigh(x + 1)[0], backend="unbent"),
            lambda x: torch.linalg.eigh(x + 1)[0],
            torch.eye(3),
        )


def test_gradients_are_refused_only_when_asked_for():
    module, x = network(), torch.randn(2, 6)
    result = torch.compile(module, backend="unbent")(x)
    assert_alike(result.detach(), module(x).detach())
    with pytest.raises(unbent.Error, match="no gradients"):
        result.sum().backward()
