from collections.abc import Mapping

import torch


def module_of(forward):
    return type("Module", (torch.nn.Module,), {"forward": forward})()


def assert_alike(found, answer):
    """In classes and structure too."""
    assert type(found) is type(answer)
    if isinstance(answer, torch.Tensor | float):
        torch.testing.assert_close(found, answer, rtol=1e-4, atol=1e-4)
    elif isinstance(answer, Mapping):
        assert list(found) == list(answer)
        assert_alike(list(found.values()), list(answer.values()))
    elif isinstance(answer, list | tuple):
        assert len(found) == len(answer)
        for pair in zip(found, answer, strict=True):
            assert_alike(*pair)
    elif hasattr(answer, "__dict__") and not callable(answer):
        assert_alike(vars(found), vars(answer))
    else:
        assert found == answer


def assert_same(session, module, *args, **kwargs):
    found = session(*args, **kwargs)
    with torch.no_grad():
        assert_alike(found, module(*args, **kwargs))


def padded(length, batch):
    """A mask, time first, whose first column is full."""
    ends = torch.randint(1, length + 1, (batch,))
    ends[0] = length
    return torch.arange(length)[:, None] < ends
