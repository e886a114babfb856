"""Which sizes are open, and calls at other sizes than the example's."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from unbent._errors import Error
from unbent._torch.example import Arguments, Example, changed, fresh_name, values_of
from unbent._torch.structure import leaves, parts, path_of

# A probe may be this many times the example, or have this many elements.
_GROWTH, _ELEMENTS = 16, 2**16


class Place(NamedTuple):
    """An axis of a tensor, or a number."""

    path: str
    axis: int | None


Change = dict[Place, Any]


@dataclass
class OpenSize:
    name: str | None = None
    is_required: bool = True
    """False for `Dim.AUTO`."""
    allows: Callable[[int], bool] = lambda size: True


def _open_size(dim: Any) -> OpenSize | None:
    if dim is None or isinstance(dim, int):
        return None
    if isinstance(dim, str):
        return OpenSize(dim)
    hint = getattr(getattr(dim, "type", None), "name", None)
    if hint == "STATIC":
        return None
    if hint is None and not isinstance(dim, torch.export.Dim):
        raise Error(f"dynamic_shapes: expected a name, a Dim or None for an axis, found {dim!r}")
    # A derived Dim, such as 2 * n + 1, is linear.
    linear = getattr(dim, "fn", lambda size: size)
    first, step = linear(0), linear(1) - linear(0)

    def allows(size: int) -> bool:
        return bool(
            (dim.min or 0) <= size <= (size if dim.max is None else dim.max) and (size - first) % step == 0
        )

    return OpenSize(None if hint else dim.__name__, hint != "AUTO", allows)


def _of_tensor(path: str, tensor: Any, spec: Any) -> dict[Place, OpenSize]:
    if not isinstance(spec, Mapping | list | tuple):
        raise Error(f"the sizes of '{path}': expected a dict or a list of axes, found {spec!r}")
    found = {}
    for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
        if not isinstance(axis, int) or not -tensor.dim() <= axis < tensor.dim():
            raise Error(f"the sizes of '{path}': expected an axis below {tensor.dim()}, found {axis!r}")
        if size := _open_size(dim):
            found[Place(path, axis % tensor.dim())] = size
    return found


def _of_value(path: str, value: Any, spec: Any) -> dict[Place, OpenSize]:
    children = parts(value)
    if spec is None or (children is None and not torch.is_tensor(value)):
        return {}
    if children is None:
        return _of_tensor(path, value, spec)
    if isinstance(spec, Mapping) and not any(
        isinstance(dim, Mapping | list | tuple) for dim in spec.values()
    ):
        pairs = [(each, part, spec) for each, part in leaves(path, value)] if any(spec.values()) else []
    else:
        specs = _by_key(path, list(children), spec)
        pairs = [(path_of(path, value, key), children[key], each) for key, each in specs.items()]
    return {place: size for pair in pairs for place, size in _of_value(*pair).items()}


def _by_key(path: str, keys: list[Any], spec: Any) -> Mapping[Any, Any]:
    if isinstance(spec, list | tuple) and len(spec) == len(keys):
        return dict(zip(keys, spec, strict=True))
    if isinstance(spec, Mapping) and all(key in keys for key in spec):
        return spec
    raise Error(f"dynamic_shapes: expected the sizes of {keys} for {path}, found {spec!r}")


def from_dynamic_shapes(example: Example, spec: Any) -> dict[Place, OpenSize]:
    """As `torch.export` takes it: by the parameters' names, or in their order."""
    arguments = example.in_signature_order()
    bound = example.apply(example.signature.bind, arguments).arguments
    is_flat = len(spec) == len(arguments) != len(bound) or (
        isinstance(spec, Mapping) and spec.keys() - bound.keys()
    )
    if example.is_scripted and not isinstance(spec, Mapping):  # its defaults are among the arguments
        is_flat, spec = True, [*spec, *[None] * (len(arguments) - len(spec))]
    specs = dict(_by_key("the arguments", list(arguments if is_flat else bound), spec))
    for name, parameter in example.signature.parameters.items():
        if not is_flat and parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            extra = _by_key(name, list(parts(bound.get(name)) or {}), specs.pop(name, None) or {})
            specs |= {key if isinstance(key, str) else f"args[{key}]": each for key, each in extra.items()}
    return {
        place: size
        for name, each in specs.items()
        for place, size in _of_value(name, arguments[name], each).items()
    }


def from_dynamic_axes(
    example: Example, spec: Any, names: dict[str, str], outputs: list[str]
) -> dict[Place, OpenSize]:
    """By the inputs' names, which `names` has for the paths that the caller named."""
    tensors = {path: value for path, value in values_of(example.arguments) if torch.is_tensor(value)}
    paths = {name: path for path in tensors for name in (path, fresh_name(path, ()))}
    paths |= {name: path for path, name in names.items()}
    if unknown := spec.keys() - paths.keys() - set(outputs):
        raise Error(f"dynamic_axes: expected names among {sorted(paths) + outputs}, found '{min(unknown)}'")
    found: dict[Place, OpenSize] = {}
    for name, axes in spec.items():
        if (path := paths.get(name)) in tensors:
            dims = axes if isinstance(axes, Mapping) else dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
            found |= _of_tensor(path, tensors[path], dims)
    return found


def with_change(arguments: Arguments, change: Change) -> Arguments:
    """A tensor grows by repeating its end, which keeps a mask or a length valid."""

    def resize(path: str, value: Any) -> Any:
        for place, size in change.items():
            if place == (path, None):
                return size
            if place.path == path:
                rows = torch.arange(size, device=value.device).clamp(max=value.size(place.axis) - 1)
                shape = [size if axis == place.axis else each for axis, each in enumerate(value.shape)]
                value = (
                    value.index_select(place.axis, rows) if value.size(place.axis) else value.new_zeros(shape)
                )
        return value

    return changed(arguments, resize)


class Sizes:
    def __init__(self, example: Example, places: dict[Place, OpenSize]) -> None:
        self._example, self.places = example, places
        self._values = dict(values_of(example.arguments))
        self.grown = self._find_growth()
        """For each set of axes that vary together, another size that the module takes."""

    @classmethod
    def found_by_trial(cls, example: Example) -> "Sizes":
        tensors = [(path, value) for path, value in values_of(example.arguments) if torch.is_tensor(value)]
        sizes = cls(
            example, {Place(path, axis): OpenSize() for path, value in tensors for axis in range(value.dim())}
        )
        sizes.places = {
            place: OpenSize(f"size_{index}") for index, each in enumerate(sizes.grown) for place in each
        }
        return sizes

    def of(self, place: Place) -> int:
        value = self._values[place.path]
        return int(value if place.axis is None else value.size(place.axis))

    def varies(self, place: Place) -> bool:
        return any(place in change for change in self.grown)

    def around(self, thresholds: set[int]) -> list[Change]:
        near = sorted({threshold + step for threshold in thresholds for step in (-1, 0, 1)}, reverse=True)
        return [dict.fromkeys(group, size) for size in near for group in self.grown]

    def may_try(self, change: Change) -> bool:
        growth: dict[str, float] = defaultdict(lambda: 1.0)
        for place, size in change.items():
            if place.axis is None:
                if abs(size) > max(_GROWTH * abs(self.of(place)), _GROWTH**2):
                    return False
            elif size < 1 or place not in self.places or not self.places[place].allows(size):
                return False
            else:
                growth[place.path] *= size / max(self.of(place), 1)
        return all(
            times <= _GROWTH or times * self._values[path].numel() <= _ELEMENTS
            for path, times in growth.items()
        )

    def _find_growth(self) -> list[Change]:
        """Axes of one name surely vary together; others may, if they are equal in the example."""
        grown: list[Change] = []
        tried = []
        keys: list[Callable[[Place], Any]] = [
            lambda place: self.places[place].name,
            lambda place: place.axis,
            lambda _: 0,
        ]
        for key in keys:
            groups = defaultdict(list)
            for place in self.places:
                if key(place) is not None and not any(place in change for change in grown):
                    groups[key(place), self.of(place)].append(place)
            for (_, size), group in groups.items():
                if group not in tried:
                    tried.append(group)
                    changes = (dict.fromkeys(group, other) for other in (size + 1, 2 * size or 2, size - 1))
                    grown += [found] if (found := next(filter(self._is_accepted, changes), None)) else []
        return grown

    def _is_accepted(self, change: Change) -> bool:
        return self.may_try(change) and self._example.accepts(with_change(self._example.arguments, change))
