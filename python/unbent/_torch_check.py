"""Exporters have faults of their own, which would otherwise pass for ours, or go unseen."""

import math
from collections.abc import Callable
from typing import Any

from unbent._errors import Error
from unbent._session import InferenceSession
from unbent._torch_calls import Call, CallForm, leaves

# Shares of the largest magnitude: well above rounding, as a false alarm would refuse a good model.
_ALLOWED = 2e-3
_ALLOWED_IN_16_BITS = 5e-2
# Enough that a random output all but surely shows two values.
_DRAWS = 8
_FREEZERS = ".item(), .tolist(), .numpy(), .data or an `if` on a tensor"


def _outputs(function: Callable[..., Any], call: Call) -> list[Any]:
    """As flat a list of tensors on the CPU as a model's outputs are."""
    import torch

    call = call.map(lambda tensor: tensor.detach().clone())
    with torch.no_grad():
        result = function(*call.args, **call.kwargs)
    values = (value for _, value in leaves("", result) if not isinstance(value, str | None))
    tensors = (torch.as_tensor(value).detach().cpu().clone() for value in values)
    return [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in tensors]


def _distance(found: Any, answer: Any) -> float:
    """Infinite if the shapes, the NaNs or the infinities differ."""
    import torch

    if found.shape != answer.shape:
        return math.inf
    found, answer = found.double(), answer.double()
    same = (found == answer) | (found.isnan() & answer.isnan())
    gaps = (found - answer).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)
    return float(gaps.max()) if gaps.numel() else 0


def _scaled(call: Call, spread: float, seed: int) -> Call:
    """Each float shrunk by a random share of up to `spread`, which keeps signs, zeros and ranges."""
    import torch

    generator = torch.Generator().manual_seed(seed)

    def scale(tensor: Any) -> Any:
        if not tensor.is_floating_point():
            return tensor
        share = spread * torch.rand(tensor.shape, generator=generator).to(tensor.device)
        return (tensor.double() * (1 - share) if tensor.double().any() else share).to(tensor.dtype)

    return call.map(scale)


class _Check:
    def __init__(self, module: Any, session: Any, example: Call) -> None:
        self._module, self._session = module, session
        tensors = [value for _, value in leaves("", example)] + list(module.parameters())
        halves = ("torch.float16", "torch.bfloat16")
        self._is_rough = session.get_session_options().precision != "fp32" or any(
            str(getattr(tensor, "dtype", "")) in halves for tensor in tensors
        )

    def difference(self, call: Call, answers: list[Any]) -> str | None:
        found = _outputs(self._session, call)
        if len(found) != len(answers):
            return f"the export has {len(found)} outputs, and the module {len(answers)}"
        for index, (ours, answer) in enumerate(zip(found, answers, strict=True)):
            distance = _distance(ours, answer)
            if distance > self._allowed(answer) and not self._is_excused(call, index, ours, answer, distance):
                if ours.shape != answer.shape:
                    return (
                        f"output {index} has shape {list(ours.shape)}, and the module's {list(answer.shape)}"
                    )
                return f"output {index} is off by up to {distance:.3g}"
        return None

    def _allowed(self, answer: Any) -> float:
        if not answer.is_floating_point() or not answer.numel():
            return 0
        share = _ALLOWED_IN_16_BITS if self._is_rough or answer.element_size() < 4 else _ALLOWED
        return share * float(answer.double().nan_to_num(0, 0, 0).abs().max())

    def _is_excused(self, call: Call, index: int, ours: Any, answer: Any, distance: float) -> bool:
        """If the output is random, or if rounding the inputs moves the module's own about as far."""
        import torch

        def moved(function: Any, call: Call, before: Any) -> float:
            again = _outputs(function, call)
            return _distance(again[index], before) if index < len(again) else torch.inf

        state = torch.get_rng_state()
        if any(moved(self._session, call, ours) for _ in range(_DRAWS)):
            return True
        varies = any(moved(self._module, call, answer) for _ in range(_DRAWS))
        if varies:
            # State that the module keeps, or noise from outside PyTorch, is frozen in the export.
            return not torch.equal(state, torch.get_rng_state())
        rounding = 1e-2 if self._is_rough else 1e-6
        spread = max(moved(self._module, _scaled(call, rounding, seed), answer) for seed in range(_DRAWS))
        return distance <= 4 * spread < torch.inf


def _other_integers(call: Call, form: CallForm) -> Call:
    """Indices and lengths one less, which keeps them in range. Masks change only if the export ignores them."""
    import torch

    ignored = {id(value) for path, value in form.values(*call) if path in form.unused}

    def change(tensor: Any) -> Any:
        if tensor.is_floating_point() or tensor.is_complex():
            return tensor
        wide = tensor.long()
        least = 1 - wide if id(tensor) in ignored else wide
        return torch.where(wide > 1, wide - 1, least).to(tensor.dtype)

    return call.map(change)


def check_export(module: Any, session: InferenceSession, form: CallForm, example: Call) -> None:
    """On the example, and then on other values, where whatever tracing has frozen shows."""
    check = _Check(module, session, example)
    if difference := check.difference(example, _outputs(module, example)):
        raise Error(
            f"the export differs from the module on the example: {difference}; try the other value of dynamo="
        )
    for other in (_scaled(example, 0.5, 0), _other_integers(example, form)):
        try:
            answers = _outputs(module, other)
        except Exception:
            continue  # those values are not valid for this module
        try:
            difference = check.difference(other, answers)
        except Error as error:
            difference = str(error)
        if difference:
            dropped = f"; it has no input for {', '.join(sorted(form.unused))}" if form.unused else ""
            raise Error(
                f"the export differs from the module on other values than the example's: {difference}{dropped}. "
                f"Tracing freezes a module's state, and what it takes from a tensor by {_FREEZERS}"
            )
