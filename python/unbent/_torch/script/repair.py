"""Respells a function that TorchScript refuses for its form alone. The original is left as it is."""

import ast
import dataclasses
import inspect
import itertools
import linecache
import textwrap
import typing
from types import FunctionType
from typing import Any

import torch

from unbent._torch.script import messages
from unbent._torch.script.observe import ANY, NONE, Observation, Seen, Type, join

_numbers = itertools.count()
_NAMES = {name: getattr(typing, name) for name in ("Dict", "List", "NamedTuple", "Optional", "Tuple")}
_NAMES |= {"Tensor": torch.Tensor, "torch": torch}


def define(source: str, namespace: dict[str, Any], origin: str) -> dict[str, Any]:
    """Runs source in a copy of the namespace, so that TorchScript can read it again."""
    file = f"<{origin}, as scripted #{next(_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = namespace | _NAMES
    exec(compile(source, file, "exec"), namespace)
    return namespace


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _is_call_of(node: ast.AST, name: str) -> typing.TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name


def _annotated(node: ast.expr, node_type: Type) -> ast.expr:
    """An empty list is one of tensors unless it is told otherwise."""
    if isinstance(node, ast.List | ast.Dict) and ast.unparse(node) in ("[]", "{}"):
        is_usable = node_type.is_known and node_type.name == type(node).__name__
        return _parse(f"torch.jit.annotate({node_type}, {ast.unparse(node)})") if is_usable else node
    if isinstance(node, ast.List) and node_type.name == "List":
        node.elts = [_annotated(each, node_type.parts[0]) for each in node.elts]
    elif isinstance(node, ast.ListComp) and node_type.name == "List":
        node.elt = _annotated(node.elt, node_type.parts[0])
    elif isinstance(node, ast.Tuple) and node_type.name == "Tuple" and len(node.elts) == len(node_type.parts):
        node.elts = list(map(_annotated, node.elts, node_type.parts))
    elif isinstance(node, ast.Constant) and node.value is None and node_type != NONE and node_type.is_known:
        return _parse(f"torch.jit.annotate({join(node_type, NONE)}, None)")
    return node


class _Constants(ast.NodeTransformer):
    def __init__(self, constants: dict[str, Any]) -> None:
        self._constants = constants

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(self._constants[node.id]) if node.id in self._constants else node


class _Respelling(ast.NodeTransformer):
    def __init__(self, seen: Seen, namespace: dict[str, Any], is_entry: bool, keeps_checks: bool) -> None:
        self._seen, self._namespace, self._is_entry, self._keeps_checks = (
            seen,
            namespace,
            is_entry,
            keeps_checks,
        )
        self._variables: set[str] = set()
        self._added: list[ast.stmt] = []
        self.check_lines: list[int] = []

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        self._variables |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)} | {
            each.id
            for each in ast.walk(node)
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
        }
        arguments = node.args
        arguments.vararg = arguments.vararg if arguments.vararg and arguments.vararg.arg in used else None
        arguments.kwarg = arguments.kwarg if arguments.kwarg and arguments.kwarg.arg in used else None
        defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
        pairs = zip(arguments.args + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True)
        for argument, default in pairs:
            seen = self._seen.arguments[argument.arg]
            is_optional = isinstance(default, ast.Constant) and default.value is None
            # An argument that is always None takes with it the code that would use it.
            if seen.is_known and (argument.annotation is None or is_optional or seen == NONE):
                argument.annotation = _parse(str(join(seen, NONE) if is_optional else seen))
                if is_optional and seen != join(seen, NONE):
                    self._added += ast.parse(f"assert {argument.arg} is not None").body
                    node.body.insert(0, self._added[-1])
        node.decorator_list, node.returns = [], None
        return self.generic_visit(node)

    def _with_constants(self, node: ast.expr) -> ast.expr:
        """TorchScript cannot read a global number."""
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - self._variables
        known = {name: self._namespace.get(name) for name in names}
        constants = {name: value for name, value in known.items() if type(value) in (bool, int, float, str)}
        return typing.cast(ast.expr, _Constants(constants).visit(node))

    def _message(self, prefix: str, node: ast.expr) -> ast.expr:
        if not self._keeps_checks:
            return ast.Constant("")
        return messages.respelled(prefix, self._with_constants(node), self._variables - {"self"})

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.check_lines.append(node.lineno)
        made = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        name = ast.unparse(made).rpartition(".")[2] if made else "Exception"
        if isinstance(node.exc, ast.Call) and node.exc.args:
            message = self._message(f"{name}: ", node.exc.args[0])
        else:
            message = ast.Constant(name)
        return ast.Raise(ast.Call(_parse("Exception"), [message], []))

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        if node not in self._added:
            self.check_lines.append(node.lineno)
        # One for None tells TorchScript a type.
        narrows = any(
            isinstance(each, ast.IsNot) or _is_call_of(each, "isinstance") for each in ast.walk(node.test)
        )
        if not self._keeps_checks and not narrows:
            return ast.Pass()
        message = self._message("", node.msg or ast.Constant(ast.unparse(node.test)))
        return ast.Assert(self.visit(self._with_constants(node.test)), message)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_mode = ast.unparse(node) == "self.training" and isinstance(node.ctx, ast.Load)
        return ast.Constant(False) if is_mode else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        target = node.targets[0]
        names = target.elts if isinstance(target, ast.Tuple) else [target]
        types = [self._seen.variables[each.id] if isinstance(each, ast.Name) else ANY for each in names]
        node.value = _annotated(
            node.value, Type("Tuple", tuple(types)) if isinstance(target, ast.Tuple) else types[0]
        )
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        lines = range(node.lineno, (node.end_lineno or 0) + 1)
        self.generic_visit(node)
        if _is_call_of(node, "reversed") and len(node.args) == 1:
            return _reversed(node.args[0])
        if not isinstance(node.func, ast.Attribute):
            return node
        if node.func.attr == "bool" and not node.args:
            return _parse(f"({ast.unparse(node.func.value)}).to(torch.bool)")
        if node.func.attr == "append" and isinstance(node.func.value, ast.Name) and node.args:
            node.args[0] = _annotated(node.args[0], (*self._seen.variables[node.func.value.id].parts, ANY)[0])
        found = ANY
        for line in lines:
            found = join(found, self._seen.conversions[node.func.attr, line])
        if not found.is_known:
            return node
        text = ast.unparse(node)
        return _parse(
            f"{found}({text})" if node.func.attr == "item" else f"torch.jit.annotate({found}, {text})"
        )

    def visit_Return(self, node: ast.Return) -> ast.AST:
        """TorchScript has no dict of mixed values and no output classes, so the result leaves as pairs."""
        self.generic_visit(node)
        value, pairs = node.value, []
        if isinstance(value, ast.Dict) and all(isinstance(key, ast.Constant) for key in value.keys):
            pairs = list(zip(typing.cast(list[ast.expr], value.keys), value.values, strict=True))
        elif isinstance(value, ast.Call) and isinstance(value.func, ast.Name):
            made = self._namespace.get(value.func.id)
            if dataclasses.is_dataclass(made) and all(each.arg for each in value.keywords):
                named = dict(zip((each.name for each in dataclasses.fields(made)), value.args, strict=False))
                named |= {str(each.arg): each.value for each in value.keywords}
                pairs = [(ast.Constant(key), each) for key, each in named.items()]
        if pairs and self._is_entry:
            node.value = ast.Tuple([ast.Tuple(list(pair), ast.Load()) for pair in pairs], ast.Load())
        return node


def _reversed(items: ast.expr) -> ast.expr:
    if _is_call_of(items, "range") and len(items.args) < 3:
        start, stop = ["0", *map(ast.unparse, items.args)][-2:]
        return _parse(f"range(({stop}) - 1, ({start}) - 1, -1)")
    return _parse(f"list({ast.unparse(items)})[::-1]")


class Repairer:
    def __init__(
        self, observation: Observation, entry: Any, keeps_checks: bool, checks: dict[str, None]
    ) -> None:
        """Adds to `checks` the file and line of each that it meets."""
        self._keeps_checks, self._checks = keeps_checks, checks
        self._observation, self._entry = observation, getattr(inspect.unwrap(entry), "__code__", None)
        self._repaired: dict[Any, Any] = {}

    def ran(self, function: Any) -> bool:
        return (
            isinstance(function, FunctionType)
            and inspect.unwrap(function).__code__ in self._observation.functions
        )

    def repair(self, function: Any) -> Any:
        """With the functions that it calls."""
        function = inspect.unwrap(function)
        if function in self._repaired:
            return self._repaired[function]
        self._repaired[function] = function
        code = function.__code__
        lines, first = inspect.getsourcelines(function)
        # Indented, so that a method's text can stay as it is.
        tree = ast.parse("\n" * (first - 2) + "if True:\n" + textwrap.indent("".join(lines), " "))
        definition = typing.cast(ast.If, tree.body[0]).body[0]
        if not isinstance(definition, ast.FunctionDef):
            return function
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        namespace = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
        for name in {each.id for each in ast.walk(definition) if isinstance(each, ast.Name)}:
            if self.ran(namespace.get(name)):
                namespace[name] = self.repair(namespace[name])
        respelling = _Respelling(
            self._observation.functions[code], namespace, code is self._entry, self._keeps_checks
        )
        source = ast.unparse(ast.fix_missing_locations(respelling.visit(definition))) + "\n"
        self._checks.update(dict.fromkeys(f"{code.co_filename}:{line}" for line in respelling.check_lines))
        self._repaired[function] = define(source, namespace, f"{code.co_filename}:{first}")[definition.name]
        return self._repaired[function]
