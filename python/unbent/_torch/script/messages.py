"""Respells the message of an `assert` or a `raise` as one call of `format`, which TorchScript takes."""

import ast
import itertools
import string

from unbent._torch.script.checks import PERCENT, UNKNOWN

Parts = list[str | ast.expr]
_WRAPPERS = {"tuple", "list", "str", "repr"}


def _is_simple(node: ast.AST, variables: set[str]) -> bool:
    """If it is made of variables and their sizes, so that TorchScript surely takes it."""
    if isinstance(node, ast.Name):
        return node.id in variables
    if isinstance(node, ast.Attribute):
        is_own = ast.unparse(node.value) == "self" and not node.attr.startswith("_")
        return is_own or (node.attr in ("shape", "ndim") and _is_simple(node.value, variables))
    if isinstance(node, ast.Call):
        measures = isinstance(node.func, ast.Attribute) and node.func.attr in ("size", "dim", "numel")
        operands = [node.func.value, *node.args] if isinstance(node.func, ast.Attribute) else node.args
        is_known = (measures or ast.unparse(node.func) in ("len", "int")) and not node.keywords
        return is_known and all(_is_simple(each, variables) for each in operands)
    composed = ast.Constant | ast.Subscript | ast.Slice | ast.BinOp | ast.UnaryOp | ast.Tuple
    return isinstance(node, composed) and all(
        _is_simple(each, variables) for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)
    )


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _of_format(text: str, call: ast.Call) -> Parts:
    values = {str(at): each for at, each in enumerate(call.args)} | {
        str(each.arg): each.value for each in call.keywords
    }
    parts: Parts = []
    unnamed = itertools.count()
    for literal, field, _, _ in string.Formatter().parse(text):
        parts.append(literal)
        if field is not None:
            parts += _parts(values[key]) if (key := field or str(next(unnamed))) in values else [UNKNOWN]
    return parts


def _of_percent(text: str, right: ast.expr) -> Parts:
    values = list(right.elts) if isinstance(right, ast.Tuple) else [right]
    first, *rest = PERCENT.split(text)
    parts: Parts = [first]
    for found, after in zip(rest[::2], rest[1::2], strict=True):
        parts += ["%"] if found == "%%" else _parts(values.pop(0)) if values else [UNKNOWN]
        parts.append(after)
    return parts


def _parts(node: ast.expr) -> Parts:
    match node:
        case ast.Constant(value=value):
            return [str(value)]
        case ast.JoinedStr(values=values):
            return [part for each in values for part in _parts(each)]
        case ast.FormattedValue(value=value):
            return _parts(value)
        case ast.Call(func=ast.Name(id=name), args=[value]) if name in _WRAPPERS:
            return _parts(value)
        case ast.Call(func=ast.Attribute(value=ast.Constant(value=str(text)), attr="format")):
            return _of_format(text, node)
        case ast.BinOp(left=ast.Constant(value=str(text)), op=ast.Mod(), right=right):
            return _of_percent(text, right)
        case ast.BinOp(left=left, op=ast.Add(), right=right) if any(map(_is_text, ast.walk(node))):
            return _parts(left) + _parts(right)
    return [node]


def respelled(prefix: str, message: ast.expr, variables: set[str]) -> ast.expr:
    """Texts are arguments too, since TorchScript's `format` has no way to escape a brace."""
    parts: Parts = [prefix, *_parts(message)]
    shown = [part if isinstance(part, str) or _is_simple(part, variables) else UNKNOWN for part in parts]
    values = [ast.Constant(part) if isinstance(part, str) else part for part in shown]
    return ast.Call(ast.Attribute(ast.Constant("{}" * len(values)), "format", ast.Load()), values, [])
