"""Values and formulas, spelled in C. Whatever comes from a bundle reaches the output only through these."""

import ast
import functools
import itertools
import re
from collections.abc import Mapping

from tiletune.kernels.errors import Refusal

_OPERATORS = {ast.Add: "sum", ast.Sub: "difference", ast.Mult: "product", ast.FloorDiv: "quotient", ast.Mod: "modulo"}
_COMPARISONS = {ast.Eq: "==", ast.LtE: "<=", ast.GtE: ">="}
_EXTREMES = {"min": "least", "max": "most"}
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 _.,:;=()`-]")


def integer(value: object) -> str:
    if not isinstance(value, int) or not 0 <= value < 1 << 63:
        raise Refusal("plan", f"holds {value!r:.40}, which is not a 64-bit count")
    return str(int(value))


def string(text: str) -> str:
    """Everything unusual becomes an octal escape: quotes, backslashes, line ends and the marks of trigraphs."""
    return '"' + _NOT_PLAIN.sub(lambda found: "".join(f"\\{byte:03o}" for byte in found[0].encode()), text[:400]) + '"'


def comment(text: str) -> str:
    return f"/* {_NOT_PLAIN.sub(' ', text)} */"


def expression(formula: str, names: Mapping[str, str]) -> str:
    """`names` gives the C for each name that the formula may read.

    Arithmetic goes through launcher.c's functions, which round as Python does and note an overflow in `e`.
    """

    def spelled(node: ast.expr) -> str:
        match node:
            case ast.Constant(value):
                return f"INT64_C({integer(value)})"
            case ast.Name(name) if name in names:
                return names[name]
            case ast.BinOp(left, ast.BitOr(), right):
                return f"({spelled(left)} | {spelled(right)})"
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return f"{_OPERATORS[type(operator)]}(e, {spelled(left)}, {spelled(right)})"
            case ast.Call(ast.Name("cdiv"), [left, right], []):
                return f"ceiling(e, {spelled(left)}, {spelled(right)})"
            case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _EXTREMES:
                return functools.reduce(lambda x, y: f"{_EXTREMES[name]}({x}, {y})", map(spelled, arguments))
            case ast.Compare(left, operators, others) if all(type(each) in _COMPARISONS for each in operators):
                pairs = zip(operators, itertools.pairwise(map(spelled, [left, *others])), strict=True)
                return "(" + " && ".join(f"order({x}, {y}) {_COMPARISONS[type(how)]} 0" for how, (x, y) in pairs) + ")"
        raise Refusal("plan", f"cannot compute {ast.unparse(node)!r:.60} in the formula {formula!r:.80}")

    try:
        return spelled(ast.parse(formula, mode="eval").body)
    except (SyntaxError, RecursionError):
        raise Refusal("plan", f"{formula!r:.80} is not a formula") from None
