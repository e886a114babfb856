"""How the arguments of a call to a PyTorch module become the inputs of its export.

A path, such as `mask` or `past[0][1]`, names one value within the arguments, however they were passed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unbent._errors import Error

PLAIN = (bool, int, float, str, type(None))


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def map(self, change: Callable[[Any], Any]) -> "Call":
        """With each tensor changed."""
        import torch

        return Call(*torch.utils._pytree.tree_map_only(torch.Tensor, change, (self.args, self.kwargs)))

    def has_data(self) -> bool:
        return any(not isinstance(value, PLAIN) for _, value in leaves("", self))


def leaves(
    path: str, value: Any, whole: Callable[[str], bool] = lambda _: False
) -> Iterator[tuple[str, Any]]:
    """In the exporters' order. A container stays in one piece if its path is `whole`."""
    if isinstance(value, PLAIN) or hasattr(value, "__array__") or whole(path):
        yield path, value
        return
    if isinstance(value, Mapping):
        parts = [(f"[{key!r}]", part) for key, part in value.items()]
    elif isinstance(value, list | tuple):
        parts = [(f"[{index}]", part) for index, part in enumerate(value)]
    else:
        import torch

        # Classes that are registered with PyTorch have parts too; any other is its own only one.
        found = torch.utils._pytree.tree_leaves(value)
        yield from ((path if part is value else f"{path}[{at}]", part) for at, part in enumerate(found))
        return
    for key, part in parts:
        yield from leaves(path + key, part, whole)


@dataclass
class CallForm:
    positional: list[str]
    """The module's parameters that can be given by position."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The model's input for each path that has one."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """Numbers that the module has as defaults, by path."""
    constants: dict[str, Any] = field(default_factory=dict)
    """Python values that the export has built in, by path."""
    unused: set[str] = field(default_factory=set)
    """Paths of the example that the export has no use for."""

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self.positional + [f"args[{index}]" for index in range(len(args) - len(self.positional))]
        named = dict(zip(names, args, strict=False))
        if twice := named.keys() & kwargs.keys():
            raise Error(f"argument '{min(twice)}' is given twice")
        return named | dict(kwargs)

    def values(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, argument in self.arguments(args, kwargs).items():
            yield from leaves(name, argument, self.inputs.__contains__)

    def feed(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """A keyword that the module does not have may be the name of a model's input."""
        given, feed = self.defaults | dict(self.values(args, kwargs)), {}
        for path, value in given.items():
            if path in self.constants:
                if not isinstance(value, PLAIN) or value != self.constants[path]:
                    found = repr(value) if isinstance(value, PLAIN) else f"a {type(value).__name__}"
                    raise Error(
                        f"'{path}' was exported as the constant {self.constants[path]!r}, found {found}"
                    )
            elif path in self.inputs or path in self.inputs.values():
                feed[self.inputs.get(path, path)] = value
            elif path not in self.unused:
                raise Error(
                    f"'{path}' was not in the example; the export takes {', '.join(self.inputs) or 'nothing'}"
                )
        return feed
