"""Checks of `unbent.from_torch`, for a Python that has PyTorch; test_install.py runs them."""

import pickle
import warnings

import numpy as np
import torch

import unbent

A, B, C = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def module_of(forward):
    return type("Module", (torch.nn.Module,), {"forward": forward})()


def assert_same(session, module, *args, **kwargs):
    torch.testing.assert_close(session(*args, **kwargs), module(*args, **kwargs))


def assert_refused(words, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except unbent.Error as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"expected an error with '{words}'")


def check_plain_modules():
    module = torch.nn.Sequential(torch.nn.Linear(8, 5), torch.nn.Dropout(), torch.nn.GELU())
    session = unbent.from_torch(module, torch.randn(3, 8), dynamic_shapes=[{0: "batch"}])
    assert module.training
    assert_same(pickle.loads(pickle.dumps(session)), module.eval(), torch.randn(8, 7, requires_grad=True).T)
    assert_same(unbent.from_torch(torch.nn.ReLU(), A.bfloat16()), torch.nn.ReLU(), B.bfloat16())


def check_keywords(dynamo):
    module = module_of(
        lambda self, x, unused=None, First=None, second=None, scale=2.0: x + First * scale - second
    )
    # With equal examples, no comparison could reveal a swap.
    for options in ({}, {"input_names": ["second", "x"]}):
        keywords = {"second": A, "First": A, "unused": A}
        session = unbent.from_torch(module, A, kwargs=keywords, dynamo=dynamo, **options)
        assert_same(session, module, A, A, B, C)
        assert_same(session, module, second=A, x=B, First=C, unused=A)
    assert_refused("twice", session, A, x=A)
    assert_refused("'other' was not in the example", session, A, A, B, C, other=A)
    session = unbent.from_torch(module, {"second": A, "First": B, "x": C}, dynamo=dynamo)
    assert_same(session, module, A, None, B, C)
    assert_refused("'unused' was exported as the constant None", session, A, A, B, C)


def check_nested_inputs_and_numbers(dynamo):
    module = module_of(
        lambda self, pair, flip, batch: (pair[1] if flip else pair[0]) + batch["a"] - batch["b"]
    )
    session = unbent.from_torch(module, ([A, B], True, {"b": A, "a": C}), dynamo=dynamo)
    assert_same(session, module, (C, A), True, {"a": B, "b": C})
    assert_refused("constant True", session, (C, A), False, {"a": B, "b": C})


def check_keyword_only_inputs():
    module = module_of(lambda self, *xs, a, **rest: xs[0] - xs[1] * a + rest["z"])
    session = unbent.from_torch(module, (A, B), kwargs={"z": A, "a": C})
    assert_same(session, module, B, C, a=A, z=B)
    assert_refused("dynamo=True", unbent.from_torch, module, (A, B), kwargs={"z": A, "a": C}, dynamo=False)


class Scripted(torch.nn.Module):
    def forward(self, x, y, rows: list[torch.Tensor], times: int = 2):
        for _ in range(times):
            x = x - y
        return x * rows[1]


def check_scripted_modules():
    module = torch.jit.script(Scripted())
    session = unbent.from_torch(module, A, kwargs={"rows": [A, B], "y": C})
    assert_same(session, module, B, A, [A, C])
    assert_same(session, module, B, times=3, rows=[A, C], y=C)
    module = torch.jit.trace(module_of(lambda self, x, y: x - y), (A, B))
    assert_same(unbent.from_torch(module, (A, B)), module, B, C)


def check_frozen_inputs():
    for words, forward in [
        ("no inputs", lambda self, x, n: torch.from_numpy(x.numpy() * 2) + 1),
        ("no inputs", lambda self, x, n: torch.tensor(x.tolist()) + 1),
        ("no input for n", lambda self, x, n: x * n.item()),
        ("other values", lambda self, x, n: x * n + n.item()),
        ("other values", lambda self, x, n: x / x.abs().max().item()),
    ]:
        assert_refused(words, unbent.from_torch, module_of(forward), (A, torch.tensor(3)), dynamo=False)


def check_exports_that_differ():
    def in_export(other, plain):
        return module_of(lambda self, x: other(x) if torch.onnx.is_in_onnx_export() else plain(x))

    for module in [
        in_export(lambda x: x * 1.01, lambda x: x + 0),
        in_export(lambda x: x[:2], lambda x: x + 0),
        in_export(lambda x: {"y": [x.abs(), -x]}, lambda x: {"y": [x.abs(), x]}),
        in_export(lambda x: (x + torch.rand_like(x), -x), lambda x: (x + torch.rand_like(x), x)),
        module_of(lambda self, x: x + float(np.random.default_rng().normal(size=9).sum())),
    ]:
        assert_refused("differs from the module", unbent.from_torch, module, A, dynamo=False)


def check_exports_that_may_differ(dynamo):
    noisy = unbent.from_torch(module_of(lambda self, x: x + torch.randn_like(x)), A, dynamo=dynamo)
    assert not torch.equal(noisy(A), noisy(A))
    # Nothing but rounding is left.
    x = torch.randn(1000)
    assert abs(unbent.from_torch(module_of(lambda self, x: (x - x.mean()).sum()), x, dynamo=dynamo)(x)) < 1e-3
    x = A.clone()
    assert torch.equal(
        unbent.from_torch(module_of(lambda self, x: x.add_(1) * 2), x, dynamo=dynamo)(x), (A + 1) * 2
    )
    assert torch.equal(x, A)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for check in [value for name, value in globals().items() if name.startswith("check_")]:
        for arguments in [(True,), (False,)] if check.__code__.co_argcount else [()]:
            print(check.__name__, *arguments, flush=True)
            check(*arguments)
