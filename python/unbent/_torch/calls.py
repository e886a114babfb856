"""How a call to a module becomes a run of its export, and the run's outputs its result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from unbent._errors import Error
from unbent._torch.script.layouts import Layout, to_list
from unbent._torch.structure import NUMBERS, PLAIN, fill, is_tensor, leaves


@dataclass(frozen=True)
class Slot:
    """The place of the model's next input or output."""

    kind: type | Layout | None = None
    """A number's class, the layout of a list's elements, `complex` for a tensor of pairs, or None for a tensor."""


def result_of(tree: Any, outputs: list[Any], to_tensor: Callable[[Any], Any]) -> Any:
    remaining = iter(outputs)

    def take(leaf: Any) -> Any:
        if not isinstance(leaf, Slot):
            return leaf
        if leaf.kind is None:
            return to_tensor(next(remaining))
        if leaf.kind is complex:
            import torch

            return torch.view_as_complex(to_tensor(next(remaining)))
        if isinstance(leaf.kind, type):
            return leaf.kind(to_tensor(next(remaining)).item())
        return to_list(leaf.kind, remaining, to_tensor)

    return fill(tree, take)


def _described(value: Any) -> str:
    return repr(value) if isinstance(value, PLAIN) else f"a {type(value).__name__}"


@dataclass
class CallForm:
    positional: list[str]
    """The module's parameters that can be given by position."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The model's input for each path that has one."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """What the module has as defaults, by path."""
    constants: dict[str, Any] = field(default_factory=dict)
    """Python values that the export has built in, by path."""
    unused: set[str] = field(default_factory=set)
    """Paths of the example that the export has no use for."""
    tensors: set[str] = field(default_factory=set)
    """Paths at which the example has a tensor."""

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self.positional + [f"args[{index}]" for index in range(len(args) - len(self.positional))]
        named = dict(zip(names, args, strict=False))
        if twice := named.keys() & kwargs.keys():
            raise Error(f"argument '{min(twice)}' is given twice")
        return named | dict(kwargs)

    def values(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, argument in self.arguments(args, kwargs).items():
            yield from leaves(name, argument, self._is_whole)

    def _is_whole(self, path: str, _: Any) -> bool:
        return path in self.inputs or path in self.constants or path in self.unused

    def feed(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """A keyword that the module does not have may be the name of a model's input."""
        given, feed = self.defaults | dict(self.values(args, kwargs)), {}
        for path, value in given.items():
            if path in self.constants:
                if is_tensor(value) or value != self.constants[path]:
                    raise Error(
                        f"'{path}' was exported as the constant {self.constants[path]!r}, found {_described(value)}"
                    )
            elif path in self.tensors and isinstance(value, PLAIN) and not isinstance(value, NUMBERS):
                raise Error(f"'{path}' was exported as a tensor, found {_described(value)}")
            elif path in self.inputs or path in self.inputs.values():
                feed[self.inputs.get(path, path)] = value
            elif path not in self.unused:
                raise Error(
                    f"'{path}' was not in the example; the export takes {', '.join(self.inputs) or 'nothing'}"
                )
        if missing := self.constants.keys() - given.keys():
            raise Error(f"'{min(missing)}' was in the example, and is missing")
        return feed
