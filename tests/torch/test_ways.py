"""Which way is taken, and what is refused."""

import numpy as np
import parseq
import pytest
import torch
from comparing import assert_same, module_of
from torch import nn
from weights import enliven

import unbent

A = torch.randn(4, generator=torch.Generator().manual_seed(0))


class Branches(nn.Module):
    def forward(self, x):
        if x.sum() > 100:
            return -x
        return x * 2


class Steps(nn.Module):
    def forward(self, x):
        total = x[0]
        for step in range(1, len(x)):
            total = total.tanh() + x[step]
        return total


class LongOnes(nn.Module):
    def forward(self, x):
        return x[::2] if x.size(0) > 300 else x + 1


class Thirds(nn.Module):
    def forward(self, x):
        return x * 3 if x.size(0) % 3 == 0 else x + 1


@pytest.mark.parametrize("module", [Branches(), Steps(), LongOnes(), Thirds()])
def test_control_flow_that_export_or_a_trace_would_fix_is_scripted(module):
    sizes = {"dynamic_shapes": [{0: "length"}]}
    session = unbent.from_torch(module, A, **sizes)
    assert session.way == "script"
    for length in (1, 9, 301):
        assert_same(session, module, torch.rand(length))
    with pytest.raises(unbent.Error, match="tracing: the (trace froze|export differs)"):
        unbent.from_torch(module, A, way="trace", **sizes)


def test_sizes_outside_a_declared_range_are_not_tried():
    shapes = [{0: torch.export.Dim("length", max=300)}]
    assert unbent.from_torch(LongOnes(), A, dynamic_shapes=shapes).way == "export"


def test_stock_parseq():
    module = enliven(parseq.Parseq(parseq.StockReader(width=24, heads=2, steps=4), depth=1, heads=2))
    session = unbent.from_torch(module, torch.randn(3, 3, 32, 128), dynamic_axes={"images": {0: "batch"}})
    for batch in (1, 2, 5):
        assert_same(session, module.eval(), torch.randn(batch, 3, 32, 128))


def through_a_view(self, x):
    marks = torch.zeros(2)
    marks[0] = x.sum()
    return -x if marks.max() > 100 else x


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: -x if x.sum() > 100 else x,
        lambda self, x: x * min(x.abs().max().item(), 1e-3),
        lambda self, x: -x if len(x[x > 100]) else x,
        lambda self, x: -x if (x > 100).nonzero().size(0) else x,
        lambda self, x: -x if 100 in x.tolist() else x,
        lambda self, x: -x if x.numpy().max() > 100 else x,
        lambda self, x: -x if torch.equal(x, x.round()) else x,
        through_a_view,
    ],
)
def test_a_trace_that_froze_data_is_refused_though_no_comparison_shows_it(forward):
    with pytest.raises(unbent.Error, match=r"the trace froze .* at .*test_ways\.py:\d+: "):
        unbent.from_torch(module_of(forward), A, way="trace")


def test_checks_and_decisions_on_sizes_do_not_stop_a_trace():
    def forward(self, x):
        assert x.isfinite().all()
        if x.max() > 100:
            raise ValueError
        return x[x > 0] if x.size(0) > 2 and torch.ones_like(x).all() else x

    module = module_of(forward)
    with pytest.warns(UserWarning, match="lacks the checks"):
        assert_same(unbent.from_torch(module, A, way="trace"), module, -A)


class Unscriptable(nn.Module):
    def forward(self, x, times):
        return -x if x.size(0) > 300 else sum(each * times for each in {x})


class AroundATrace(nn.Module):
    def __init__(self, is_from_data):
        super().__init__()
        self.inner, self.is_from_data = Unscriptable(), is_from_data

    def forward(self, x):
        return self.inner(x, 2 + int(x.max() > 100) if self.is_from_data else 2)


def test_what_a_traced_submodule_froze_is_found():
    assert_same(unbent.from_torch(AroundATrace(False), A, way="script"), AroundATrace(False), -A)
    with pytest.raises(unbent.Error, match="a number that varies"):
        unbent.from_torch(AroundATrace(True), A, way="script")
    with pytest.raises(unbent.Error, match="where axis 0 of 'x' is 301"):
        unbent.from_torch(AroundATrace(False), A, way="script", dynamic_shapes=[{0: "n"}])


class Keyed(nn.Module):
    def forward(self, x):
        return {x.dim(): x + 1}[1]


class AroundKeyed(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Keyed()

    def forward(self, x):
        return self.inner(x) if x.sum() < 100 else -x


def test_a_submodule_whose_script_has_no_onnx_form_is_traced():
    module = AroundKeyed()
    session = unbent.from_torch(module, A, way="script")
    for x in (-A, A + 100):
        assert_same(session, module, x)


def test_one_error_gives_each_cause():
    def forward(self, x):
        return x * float(np.median(x.numpy()))

    with pytest.raises(
        unbent.Error, match=r"(?s)- torch.export: .+numpy.+- scripting: .+- tracing: the trace froze"
    ):
        unbent.from_torch(module_of(forward), A)


def in_export(other, plain):
    return module_of(lambda self, x: other(x) if torch.onnx.is_in_onnx_export() else plain(x))


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x + self.calls


@pytest.mark.parametrize(
    "module",
    [
        in_export(lambda x: x * 1.01, lambda x: x + 0),
        in_export(lambda x: x[:2], lambda x: x + 0),
        in_export(lambda x: x.double(), lambda x: x + 0),
        in_export(lambda x: {"y": [x.abs(), -x]}, lambda x: {"y": [x.abs(), x]}),
        in_export(lambda x: (x + torch.rand_like(x), -x), lambda x: (x + torch.rand_like(x), x)),
        module_of(lambda self, x: x + float(np.random.default_rng().normal(size=9).sum())),
        module_of(lambda self, x: x + x.data),
        Counts(),
    ],
)
def test_exports_that_differ_are_refused(module):
    with pytest.raises(unbent.Error, match="differs from the module"):
        unbent.from_torch(module, A, dynamo=False)


@pytest.mark.parametrize("way", ["export", "trace"])
def test_exports_that_may_differ(way):
    noisy = unbent.from_torch(module_of(lambda self, x: x + torch.randn_like(x)), A, way=way)
    assert not torch.equal(noisy(A), noisy(A))
    # Nothing but rounding is left.
    x = torch.randn(1000)
    assert abs(unbent.from_torch(module_of(lambda self, x: (x - x.mean()).sum()), x, way=way)(x)) < 1e-3
