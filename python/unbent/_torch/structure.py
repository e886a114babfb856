"""Takes nested arguments and results apart, and puts them together again.

A path, such as `mask`, `past[0][1]` or `batch['ids']`, names one value within them, as Python would.
"""

import copy
import enum
import types
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, SupportsFloat, SupportsInt

from unbent._errors import Error

NUMBERS = (bool, int, float)
PLAIN = (*NUMBERS, str, type(None))
_DEEPEST = 32

Whole = Callable[[str, Any], bool]


@dataclass
class Branch:
    shell: Any
    """The class of a list or a tuple, or else a copy of the container that holds nothing."""
    children: dict[Any, Any]


def is_tensor(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def parts(value: Any) -> dict[Any, Any] | None:
    """By index, key or attribute."""
    if isinstance(value, PLAIN) or is_tensor(value) or isinstance(value, type):
        return None
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    is_whole = callable(value) or isinstance(
        value, enum.Enum | types.ModuleType | SupportsInt | SupportsFloat
    )
    return dict(vars(value)) if hasattr(value, "__dict__") and not is_whole else None


def path_of(path: str, container: Any, key: Any) -> str:
    return f"{path}[{key!r}]" if isinstance(container, Mapping | list | tuple) else f"{path}.{key}"


def _parts_within(path: str, value: Any, whole: Whole | None, depth: int) -> dict[Any, Any] | None:
    if depth > _DEEPEST:
        raise Error(f"'{path[:60]}...' is nested over {_DEEPEST} deep, or holds itself")
    return None if whole and whole(path, value) else parts(value)


def leaves(path: str, value: Any, whole: Whole | None = None, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """A container that is `whole` stays in one piece."""
    found = _parts_within(path, value, whole, depth)
    if found is None:
        yield path, value
        return
    for key, part in found.items():
        yield from leaves(path_of(path, value, key), part, whole, depth + 1)


def _assign(container: Any, children: dict[Any, Any]) -> Any:
    for key, child in children.items():
        if isinstance(container, Mapping):
            container[key] = child  # type: ignore[index]
        else:
            object.__setattr__(container, key, child)
    return container


def shell_of(container: Any, keys: Any) -> Any:
    if isinstance(container, list | tuple):
        return type(container)
    is_fixed = isinstance(container, Mapping) and not isinstance(container, MutableMapping)
    return _assign({} if is_fixed else copy.copy(container), dict.fromkeys(keys))


def outline(
    path: str, value: Any, change: Callable[[str, Any], Any], whole: Whole | None = None, depth: int = 0
) -> Any:
    """Branches, with what `change` makes of each leaf."""
    found = _parts_within(path, value, whole, depth)
    if found is None:
        return change(path, value)
    children = {
        key: outline(path_of(path, value, key), part, change, whole, depth + 1) for key, part in found.items()
    }
    return Branch(shell_of(value, found), children)


def fill(tree: Any, change: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    """New containers of the outlined classes."""
    if not isinstance(tree, Branch):
        return change(tree)
    children = {key: fill(child, change) for key, child in tree.children.items()}
    if isinstance(tree.shell, type):
        return getattr(tree.shell, "_make", tree.shell)(list(children.values()))
    return _assign(copy.copy(tree.shell), children)
