"""The way of tracing, which takes any Python, and records only what the example made it do."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from unbent._torch.frozen import Watch
from unbent._torch.ways import Attempt, Export, Flat, Request, export_torchscript


def attempts(request: Request) -> Iterator[Attempt]:
    example = request.example
    if example.inputs((int, float)).values.keys() != example.inputs(()).values.keys():
        yield partial(_trace, request, (int, float))
    yield partial(_trace, request, ())


class Traced(Flat):
    """Raises `Frozen` if the trace would hold for the example's data alone."""

    def forward(self, *values: Any) -> tuple[Any, ...]:
        with Watch(values) as watch:
            outputs, self.result = self.flatten(values)
        self.thresholds, self.dropped_checks = watch.conclude()
        return outputs


def _trace(request: Request, numbers: tuple[type, ...]) -> Export:
    inputs, sizes = request.example.inputs(numbers), request.sizes
    module = Traced(request.example, inputs)
    model, found = export_torchscript(request, sizes, module, inputs)
    return Export(model, found, module.result, sizes, sizes.around(module.thresholds), module.dropped_checks)
