"""Calls `torch.onnx.export`, and finds which argument each input of the model stands for.

The two exporters put keywords in different orders, and differ in what they do with Python numbers and
with tensors that are not used.
"""

import inspect
from pathlib import Path
from typing import Any

from unbent._errors import Error
from unbent._session import InferenceSession
from unbent._torch_calls import PLAIN, Call, CallForm, leaves

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)


def _scripted_signature(module: Any) -> inspect.Signature:
    return inspect.Signature(
        [
            _Parameter(
                argument.name.replace(".", "_"),
                _Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else _Parameter.empty,
            )
            for argument in module.forward.schema.arguments[1:]
        ]
    )


class Exporter:
    def __init__(self, module: Any, example: Call, options: dict[str, Any]) -> None:
        import torch

        self._module = module
        self._scripted = isinstance(module, torch.jit.ScriptModule)
        self._options: dict[str, Any] = {
            "dynamo": not self._scripted,
            "external_data": False,
            "verbose": False,
        } | options
        self._signature = _scripted_signature(module) if self._scripted else inspect.signature(module.forward)
        self._parameters = self._signature.parameters.values()
        self._form = CallForm([each.name for each in self._parameters if each.kind in _POSITIONAL])
        self.example = self._with_keywords(example)
        try:
            self._signature.bind(*self.example.args, **self.example.kwargs)
        except TypeError as error:
            raise Error(f"the example does not suit the module's forward{self._signature}: {error}") from None

    def _with_keywords(self, example: Call) -> Call:
        """As in `torch.onnx.export`, a dict at the end holds keywords; here only if the module takes them."""
        if example.kwargs or not example.args or not isinstance(example.args[-1], dict):
            return example
        *args, last = example.args
        try:
            self._signature.bind(*args, **last)
        except TypeError:
            return example
        return Call(tuple(args), last)

    def export(self, path: Path) -> dict[str, str]:
        """Gives the name of the input for each path; the model may lack those that are not used."""
        # A tensor that is given twice would be traced as one input, and a module may change its inputs.
        example = self.example.map(lambda tensor: tensor.detach().clone())
        return (self._by_dynamo if self._options["dynamo"] else self._by_torchscript)(example, path)

    def _call_exporter(self, call: Call, path: Path, **more: Any) -> Any:
        import torch

        # An empty dict keeps the one before it from being taken for keywords.
        ends_in_dict = not call.kwargs and call.args and isinstance(call.args[-1], dict)
        args = (*call.args, {}) if ends_in_dict else call.args
        return torch.onnx.export(self._module, args, path, kwargs=call.kwargs or None, **self._options | more)

    def _by_dynamo(self, example: Call, path: Path) -> dict[str, str]:
        import torch

        program = self._call_exporter(example, path)
        kinds = torch.export.graph_signature
        specs = program.exported_program.graph_signature.input_specs
        arguments = [spec.arg for spec in specs if spec.kind == kinds.InputKind.USER_INPUT]
        paths = [
            path
            for (path, _), argument in zip(self._form.values(*example), arguments, strict=True)
            if not isinstance(argument, kinds.ConstantArgument)
        ]
        return dict(zip(paths, (value.name for value in program.model.graph.inputs), strict=False))

    def _by_torchscript(self, example: Call, path: Path) -> dict[str, str]:
        """Names every input, as that is all that tells them apart once the unused ones are gone."""
        bound = self._signature.bind(*example.args, **example.kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise Error(
                f"'{next(iter(bound.kwargs))}' can be passed only by keyword, which needs dynamo=True"
            )
        arguments = self._form.arguments(bound.args, {})

        def is_sequence(path: str) -> bool:
            return self._scripted and isinstance(arguments.get(path), list)

        paths = [
            path
            for name, argument in arguments.items()
            for path, value in leaves(name, argument, is_sequence)
            if self._scripted or not isinstance(value, str | None)
        ]
        names = list(self._options.get("input_names") or [])
        for path_name in paths[len(names) :]:
            name = path_name
            while name in names or name in (self._options.get("output_names") or []):
                name += "_"
            names.append(name)
        self._call_exporter(Call(bound.args, {}), path, input_names=names)
        return dict(zip(paths, names, strict=False))

    def form(self, names: dict[str, str], session: InferenceSession) -> CallForm:
        form, kept = self._form, {value.name for value in session.get_inputs()}
        form.inputs = {path: name for path, name in names.items() if name in kept}
        if unknown := kept - set(form.inputs.values()):
            raise Error(
                f"the export has an input '{min(unknown)}', which stands for no argument of the example"
            )
        defaults = {each.name: each.default for each in self._parameters if each.default is not each.empty}
        form.defaults = {path: value for path, value in form.values((), defaults) if isinstance(value, PLAIN)}
        given = form.arguments(*self.example)
        for path, value in form.values((), defaults | given):
            if path in form.inputs:
                continue
            if isinstance(value, PLAIN):
                form.constants[path] = value
            else:
                form.unused.add(path)
        # A default that the example overrides with something of another structure never applies.
        known = form.inputs.keys() | form.constants.keys()
        form.defaults = {path: value for path, value in form.defaults.items() if path in known}
        return form
