"""What the training scripts share."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

EXAMPLES = Path(__file__).parents[1]


def fit(model: nn.Module, loss_of_step: Callable[[int], Tensor], steps: int, rate: float) -> None:
    """Leaves the model in evaluation mode."""
    optimiser = torch.optim.AdamW(model.parameters(), rate, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rate, total_steps=steps, pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    for step in range(steps):
        loss = loss_of_step(step)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()
        schedule.step()
        if step % (steps // 10) == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", flush=True)
    model.eval().requires_grad_(False)


def export(
    model: nn.Module, name: str, feed: dict[str, Tensor], output: str, axes: dict[str, dict[int, str]]
) -> None:
    torch.onnx.export(
        model, tuple(feed.values()), EXAMPLES / "models" / name, input_names=list(feed), output_names=[output],
        dynamic_axes=axes, opset_version=17, dynamo=False,
    )  # fmt: skip
