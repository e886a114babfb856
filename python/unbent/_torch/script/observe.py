"""Watches the module run on the example, for the types that TorchScript would need written down."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from unbent._torch.example import Example


class Type(NamedTuple):
    name: str
    parts: tuple["Type", ...] = ()

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(map(str, self.parts))}]" if self.parts else self.name

    @property
    def is_known(self) -> bool:
        return self.name not in (ANY.name, OTHER.name) and all(part.is_known for part in self.parts)


ANY = Type("Any")
"""Of the elements of an empty list."""
OTHER = Type("object")
NONE = Type("None")
_NAMES = {bool: "bool", int: "int", float: "float", str: "str", type(None): "None", torch.dtype: "int"}
_TORCH = str(Path(torch.__file__).parent)
_DEEPEST = 8


def join(a: Type, b: Type) -> Type:
    if a == b or ANY in (a, b):
        return b if a == ANY else a
    if NONE in (a, b) or "Optional" in (a.name, b.name):
        given = (each.parts[0] if each.name == "Optional" else each for each in (a, b) if each != NONE)
        return Type("Optional", (reduce(join, given),))
    if a.name == b.name and len(a.parts) == len(b.parts):
        return Type(a.name, tuple(map(join, a.parts, b.parts)))
    return OTHER


def type_of(value: Any, depth: int = 0) -> Type:
    def of_all(values: Any) -> Type:
        return reduce(join, (type_of(each, depth + 1) for each in values), ANY)

    if depth > _DEEPEST:
        return OTHER
    if isinstance(value, torch.Tensor):
        return Type("Tensor")
    if isinstance(value, list | torch.Size):
        return Type("List", (of_all(value),))
    if type(value) is tuple and value:
        return Type("Tuple", tuple(type_of(each, depth + 1) for each in value))
    if type(value) is dict:
        return Type("Dict", (of_all(value), of_all(value.values())))
    return Type(_NAMES[type(value)]) if type(value) in _NAMES else OTHER


def _types() -> dict[Any, Type]:
    return defaultdict(lambda: ANY)


@dataclass
class Seen:
    """Of one function, over all its calls."""

    arguments: dict[str, Type] = field(default_factory=_types)
    variables: dict[str, Type] = field(default_factory=_types)
    """As they were when it returned."""
    conversions: dict[tuple[str, int], Type] = field(default_factory=_types)
    """What `item` or `tolist` gave, by line."""


class Observation:
    def __init__(self, example: Example) -> None:
        self.functions: dict[CodeType, Seen] = defaultdict(Seen)
        self.calls: dict[Any, list[tuple[tuple[Any, ...], dict[str, Any]]]] = defaultdict(list)
        """Each submodule's arguments."""
        self.users: set[Any] = set()
        """Modules that had a method run."""

        def note_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            self.calls[module].append((args, dict(kwargs)))

        modules = example.module.modules() if example.module is not None else ()
        eager = (each for each in modules if not isinstance(each, torch.jit.ScriptModule))
        hooks = [each.register_forward_pre_hook(note_call, with_kwargs=True) for each in eager]
        earlier = sys.getprofile()
        sys.setprofile(self._note)
        try:
            example.run(example.arguments)
        finally:
            sys.setprofile(earlier)
            for hook in hooks:
                hook.remove()

    def _note(self, frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if code.co_filename.startswith(_TORCH):
            return
        if event == "c_call":
            tensor = getattr(argument, "__self__", None)
            if argument.__name__ in ("item", "tolist") and isinstance(tensor, torch.Tensor):
                found = type_of(
                    torch.zeros(
                        [1] * tensor.dim() * (argument.__name__ != "item"), dtype=tensor.dtype
                    ).tolist()
                )
                while frame.f_back and frame.f_code.co_name == "<listcomp>":
                    frame = frame.f_back
                seen, key = self.functions[frame.f_code].conversions, (argument.__name__, frame.f_lineno)
                seen[key] = join(seen[key], found)
        elif event in ("call", "return"):
            types = self.functions[code].arguments if event == "call" else self.functions[code].variables
            for name, value in frame.f_locals.items():
                types[name] = join(types[name], type_of(value))
            if isinstance(owner := frame.f_locals.get("self"), torch.nn.Module):
                self.users.add(owner)
