"""The way of `torch.export`, which refuses control flow on data, and keeps a record of what it assumed of sizes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from unbent._torch.sizes import Change, Place, Sizes
from unbent._torch.ways import Attempt, Export, Flat, Request, set_size


def attempts(request: Request) -> Iterator[Attempt]:
    example = request.example
    if example.is_scripted:
        raise TypeError("the module is already scripted or traced")
    was_optimised = False

    def optimise(program: Any) -> None:
        nonlocal was_optimised
        if request.options.get("optimize", True):
            was_optimised = True
            program.optimize()

    has_ints = example.inputs((int,)).values.keys() != example.inputs(()).values.keys()
    for numbers in [(int,), ()][: 1 + has_ints]:
        was_optimised = False
        yield partial(_export, request, numbers, optimise)
        # The exporter's optimiser only tidies the file, and has faults: to it, a scalar plus [0] is a scalar.
        if was_optimised:
            yield partial(_export, request, numbers, lambda _: None)


def _is_open(size: Any) -> bool:
    return (
        isinstance(size, torch.SymInt) and not size.node.shape_env.bound_sympy(size.node.expr).is_singleton()
    )


def _doubts(symbols: dict[Place, Any], sizes: Sizes) -> list[Change]:
    """For each assumption, values that break it. The ONNX file has no trace of them."""
    expressions = {place: symbol.node.expr for place, symbol in symbols.items()}
    example = {expr: sizes.of(place) for place, expr in expressions.items() if expr.is_Symbol}
    if not example:
        return []
    known = next(iter(symbols.values())).node.shape_env
    asserted = [each.expr for group in known.deferred_runtime_asserts.values() for each in group]
    conditions = [known.replace(each) for each in asserted + [guard.expr for guard in known.guards]]
    for symbol in example:
        conditions += [symbol >= known.var_to_range[symbol].lower, symbol <= known.var_to_range[symbol].upper]
    doubts = []
    for condition in dict.fromkeys(each for each in conditions if each.free_symbols <= example.keys()):
        marks = [int(atom) for atom in condition.atoms() if atom.is_Integer] + list(example.values())
        for symbol in sorted(condition.free_symbols, key=str):
            near = {mark + step for mark in (0, *marks) for step in (-1, 0, 1, 2)}
            for value in sorted(
                near | {example[symbol] * 2**power for power in range(1, 12)},
                key=lambda each: (each < 2, each),
            ):
                values = example | {symbol: value}
                change = {
                    place: int(expr.subs(values))
                    for place, expr in expressions.items()
                    if symbol in expr.free_symbols
                }
                if sizes.may_try(change) and _is_broken(condition, values):
                    doubts.append(change)
                    break
    return doubts


def _is_broken(condition: Any, values: dict[Any, int]) -> bool:
    try:
        return not condition.subs(values)
    except (ArithmeticError, AssertionError, TypeError):  # as for the remainder of a negative number
        return True


def _export(request: Request, numbers: tuple[type, ...], finish: Callable[[Any], None]) -> Export:
    inputs, sizes = request.example.inputs(numbers), request.sizes
    seen: dict[str, Any] = {}

    class Exported(Flat):
        def forward(self, *values: Any) -> tuple[Any, ...]:
            if torch.compiler.is_dynamo_compiling():
                raise NotImplementedError("strict mode would only repeat the failure, slowly")
            outputs, seen["result"] = self.flatten(values)
            by_path = dict(zip(inputs.values, values, strict=True))
            symbols = {place: by_path[place.path].size(place.axis) for place in sizes.places}
            symbols |= {
                Place(path, None): each for path, each in by_path.items() if not torch.is_tensor(each)
            }
            symbols = {place: each for place, each in symbols.items() if _is_open(each)}
            seen["open"], seen["doubts"] = set(symbols), _doubts(symbols, sizes)
            for place, size in sizes.places.items():
                if size.is_required and sizes.varies(place) and place not in symbols:
                    raise ValueError(
                        f"axis {place.axis} of '{place.path}' was fixed at {sizes.of(place)}, "
                        "as a Python loop over it, len() or int() does"
                    )
            return outputs

    auto = torch.export.Dim.AUTO
    shapes = tuple(
        {place.axis: auto for place in sizes.places if place.path == path} if torch.is_tensor(value) else auto
        for path, value in inputs.values.items()
    )
    options = {"verbose": False} | request.options | {"dynamo": True, "optimize": False}
    module = Exported(request.example, inputs)
    program = torch.onnx.export(
        module, tuple(inputs.values.values()), dynamic_shapes=(shapes,) if shapes else None, **options
    )
    finish(program)

    kinds = torch.export.graph_signature
    specs = program.exported_program.graph_signature.input_specs
    names = [spec.arg.name for spec in specs if spec.kind == kinds.InputKind.USER_INPUT]
    kept = {value.name: value for value in program.model.graph.inputs}
    found = {}
    for (path, value), name in zip(inputs.values.items(), names, strict=True):
        if torch.is_tensor(value) or Place(path, None) in seen["open"]:
            found[path] = kept.get(name)
        elif name in kept and not kept[name].uses():
            program.model.graph.inputs.remove(kept[name])
        elif name in kept:
            raise ValueError(f"'{path}' was fixed at {value}")
    for place in sizes.places.keys() - seen["open"]:
        if (value := found[place.path]) is not None:
            set_size(value, place, sizes.of(place))
    return Export(program.model, found, seen["result"], sizes, seen["doubts"])
