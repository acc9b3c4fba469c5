"""The integer formulas of a launch plan, such as `min(cdiv(m, 128) * batch, resident)`.

A plan arrives over the network, so a formula may hold only numbers, names, arithmetic and comparisons.
"""

import ast
import functools
from collections.abc import Mapping
from types import CodeType
from typing import Annotated

from pydantic import AfterValidator, Field


def cdiv(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


_FUNCTIONS = {"cdiv": cdiv, "min": min, "max": max}
_NODES = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.Call, ast.BinOp, ast.Compare),
    *(ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.BitOr, ast.Eq, ast.LtE, ast.GtE),
)
_GLOBALS = {"__builtins__": {}, **_FUNCTIONS}


@functools.lru_cache(maxsize=4096)
def _compiled(formula: str) -> CodeType:
    try:
        tree = ast.parse(formula, mode="eval")
    except SyntaxError as error:
        raise ValueError(f"{formula!r} is not a formula: {error.msg}") from None
    for node in ast.walk(tree):
        if (
            not isinstance(node, _NODES)
            or (isinstance(node, ast.Constant) and not isinstance(node.value, int))
            or (isinstance(node, ast.Name) and node.id.startswith("_"))
            or (isinstance(node, ast.Call) and getattr(node.func, "id", None) not in _FUNCTIONS)
        ):
            raise ValueError(f"{formula!r} is not a formula: only integer arithmetic, cdiv, min and max are allowed")
    return compile(tree, "<formula>", "eval")


def _checked(formula: str) -> str:
    _compiled(formula)
    return formula


Formula = Annotated[str, Field(max_length=200), AfterValidator(_checked)]


def evaluate(formula: str, values: Mapping[str, int]) -> int:
    return int(eval(_compiled(formula), _GLOBALS, values))
