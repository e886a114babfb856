"""Exporters have faults of their own, which would otherwise pass for ours, or go unseen."""

import ast
import contextlib
import linecache
import math
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from unbent._errors import Error
from unbent._session import InferenceSession
from unbent._torch.calls import CallForm
from unbent._torch.example import Arguments, Example, changed, values_of
from unbent._torch.sizes import Change, Place, with_change
from unbent._torch.structure import NUMBERS, leaves
from unbent._torch.ways import NUMBER_TYPES, Export

# Shares of the largest magnitude: well above rounding, as a false alarm would refuse a good model.
_ALLOWED = 2e-3
_ALLOWED_IN_16_BITS = 5e-2
# Enough that a random output all but surely shows two values.
_DRAWS = 8
_MOST_DOUBTS = 12
_MOST_NAMED = 4

Outputs = dict[str, Any]


def _is_numbers(_: str, value: Any) -> bool:
    return isinstance(value, list) and all(type(each) in NUMBERS for each in value)


def _outputs(result: Any) -> Outputs:
    """By path, with numbers as tensors on the CPU."""

    def comparable(value: Any) -> Any:
        if isinstance(value, (list, *NUMBERS)):
            first = value[0] if isinstance(value, list) and value else value
            return torch.tensor(value, dtype=NUMBER_TYPES.get(type(first), torch.float64))
        if not torch.is_tensor(value):
            return value
        value = value.detach().cpu().clone()
        return torch.view_as_real(value) if value.is_complex() else value

    return {path: comparable(value) for path, value in leaves("result", result, _is_numbers)}


def _distance(found: Any, answer: Any) -> float:
    """Infinite if the shapes, the NaNs or the infinities differ."""
    if not (torch.is_tensor(found) and torch.is_tensor(answer)):
        return 0 if type(found) is type(answer) and found == answer else math.inf
    if found.shape != answer.shape:
        return math.inf
    found, answer = found.double(), answer.double()
    same = (found == answer) | (found.isnan() & answer.isnan())
    gaps = (found - answer).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)
    return float(gaps.max()) if gaps.numel() else 0


def _scaled(arguments: Arguments, spread: float, seed: int) -> Arguments:
    """Each float shrunk by a random share of up to `spread`, which keeps signs, zeros and ranges."""
    generator = torch.Generator().manual_seed(seed)

    def scale(_: str, tensor: Any) -> Any:
        if not torch.is_tensor(tensor) or not tensor.is_floating_point():
            return tensor
        share = spread * torch.rand(tensor.shape, generator=generator).to(tensor.device)
        return (tensor.double() * (1 - share) if tensor.double().any() else share).to(tensor.dtype)

    return changed(arguments, scale)


def _described(value: Any) -> str:
    return (
        f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
        if torch.is_tensor(value)
        else repr(value)
    )


def _is_own_check(error: Exception) -> bool:
    """If it comes from an `assert` or a `raise` outside PyTorch."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    file = Path(frame.filename)
    if file.suffix != ".py" or file.is_relative_to(Path(torch.__file__).parent):
        return False
    return any(
        isinstance(node, ast.Assert | ast.Raise)
        and node.lineno <= (frame.lineno or 0) <= (node.end_lineno or 0)
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.filename))))
    )


class _Check:
    def __init__(self, example: Example, session: Any) -> None:
        self._example, self._exported = example, session
        weights = list(example.module.parameters()) if example.module is not None else []
        self._is_rough = session.get_session_options().precision != "fp32" or any(
            torch.is_tensor(tensor) and tensor.dtype in (torch.float16, torch.bfloat16)
            for tensor in [value for _, value in values_of(example.arguments)] + weights
        )

    def _module(self, arguments: Arguments) -> Outputs:
        return _outputs(self._example.run(arguments))

    def _session(self, arguments: Arguments) -> Outputs:
        return _outputs(self._example.apply(self._exported, arguments))

    def answers(self, arguments: Arguments) -> Outputs | None:
        """None if those values are not valid for this module."""
        try:
            return self._module(arguments)
        except Exception:
            return None

    def missed_refusal(self, arguments: Arguments) -> str | None:
        """What the module says, if it refuses values for which the session has an answer."""
        try:
            self._module(arguments)
        except Exception as error:
            if _is_own_check(error):
                with contextlib.suppress(Error):
                    self._session(arguments)
                    return f"{type(error).__name__}: {error}"
        return None

    def difference(self, arguments: Arguments, answers: Outputs) -> str | None:
        found = self._session(arguments)
        for path in dict.fromkeys([*answers, *found]):
            ours, answer = found.get(path), answers.get(path)
            distance = _distance(ours, answer)
            is_close = distance <= self._allowed(answer) or self._is_excused(
                arguments, path, ours, answer, distance
            )
            has_type = getattr(ours, "dtype", None) == getattr(answer, "dtype", None)
            if not (is_close and has_type) and _described(ours) != _described(answer):
                return f"{path} is {_described(ours)}, and the module's {_described(answer)}"
            if not is_close:
                return f"{path} is off by up to {distance:.3g}"
        return None

    def _allowed(self, answer: Any) -> float:
        if not torch.is_tensor(answer) or not answer.is_floating_point() or not answer.numel():
            return 0
        share = _ALLOWED_IN_16_BITS if self._is_rough or answer.element_size() < 4 else _ALLOWED
        return share * float(answer.double().nan_to_num(0, 0, 0).abs().max())

    def _is_excused(self, arguments: Arguments, path: str, ours: Any, answer: Any, distance: float) -> bool:
        """If the output is random, or if rounding the inputs moves the module's own about as far."""

        def moved(function: Callable[[Arguments], Outputs], arguments: Arguments, before: Any) -> float:
            return _distance(function(arguments).get(path), before)

        state = torch.get_rng_state()
        if any(moved(self._session, arguments, ours) for _ in range(_DRAWS)):
            return True
        varies = any(moved(self._module, arguments, answer) for _ in range(_DRAWS))
        if varies:
            # State that the module keeps, or noise from outside PyTorch, is frozen in the export.
            return not torch.equal(state, torch.get_rng_state())
        rounding = 1e-2 if self._is_rough else 1e-6
        spread = max(
            moved(self._module, _scaled(arguments, rounding, seed), answer) for seed in range(_DRAWS)
        )
        return distance <= 4 * spread < torch.inf


def _other_integers(arguments: Arguments, form: CallForm) -> Arguments:
    """Indices and lengths one less, which keeps them in range. Masks change only if the export ignores them."""

    def change(path: str, tensor: Any) -> Any:
        if not torch.is_tensor(tensor) or tensor.is_floating_point() or tensor.is_complex():
            return tensor
        wide = tensor.long()
        return torch.where(wide > 1, wide - 1, 1 - wide if path in form.unused else wide).to(tensor.dtype)

    return changed(arguments, change)


def _other_numbers(arguments: Arguments, export: Export) -> Iterator[Change]:
    for path, value in values_of(arguments):
        if path in export.inputs and type(value) in NUMBERS:
            others = {bool: [not value], int: [value + 1, value - 1], float: [0.75 * value or 0.5]}[
                type(value)
            ]
            yield from ({Place(path, None): other} for other in others)


def _where(change: Change) -> str:
    return "where " + " and ".join(
        f"'{place.path}' is {value}"
        if place.axis is None
        else f"axis {place.axis} of '{place.path}' is {value}"
        for place, value in change.items()
    )


def _is_open(export: Export, change: Change) -> bool:
    """If the caller required it to be, or the exporter left it so."""
    inputs = [(place, export.inputs.get(place.path)) for place in change if place.axis is not None]
    return all(
        export.sizes.places[place].is_required
        or value is None
        or not isinstance(value.shape[place.axis], int)
        for place, value in inputs
    )


def check_export(example: Example, session: InferenceSession, form: CallForm, export: Export) -> str | None:
    """On the example, and then on other values and sizes, where whatever was frozen shows.

    A wrong answer is an `Error`. A refusal at an unusual size, or a check that is missing, is only described.
    """
    check, arguments = _Check(example, session), example.arguments
    if difference := check.difference(arguments, _outputs(example.result)):
        raise Error(f"the export differs from the module on the example: {difference}")

    def compare(where: str, candidates: list[Arguments], may_refuse: bool = False) -> str | None:
        for other in candidates:
            if (answers := check.answers(other)) is None:
                continue
            try:
                difference = check.difference(other, answers)
            except Error as error:
                if may_refuse:
                    return f"unlike the module, the export fails {where}: {error}"
                difference = str(error)
            if difference:
                dropped = f"; it has no input for {', '.join(sorted(form.unused))}" if form.unused else ""
                raise Error(f"the export differs from the module {where}: {difference}{dropped}")
            return None
        refusal = check.missed_refusal(candidates[-1])
        return refusal and f"the export gives an answer {where}, and the module raises {refusal}"

    def compare_at(change: Change, may_refuse: bool) -> str | None:
        other = with_change(arguments, change)
        return compare(_where(change), [_scaled(other, 0.5, 1), other], may_refuse)

    for other in (_scaled(arguments, 0.5, 0), _other_integers(arguments, form)):
        compare("on other values than the example's", [other])
    sizes = export.sizes
    grown = [change for change in sizes.grown if _is_open(export, change)]
    flaws = [compare_at(change, may_refuse=False) for change in (*grown, *_other_numbers(arguments, export))]
    ones = [dict.fromkeys(change, 1) for change in grown if max(map(sizes.of, change)) > 1]
    edges = {tuple(change.items()): change for change in ones + export.doubts if sizes.may_try(change)}
    flaws += [
        compare_at(change, may_refuse=True) for change in list(edges.values())[: len(ones) + _MOST_DOUBTS]
    ]
    if dropped := list(dict.fromkeys(export.dropped_checks)):
        more = f" and {len(dropped) - _MOST_NAMED} more" * (len(dropped) > _MOST_NAMED)
        return f"the export lacks the checks at {', '.join(dropped[:_MOST_NAMED])}{more}"
    return next(filter(None, flaws), None)
