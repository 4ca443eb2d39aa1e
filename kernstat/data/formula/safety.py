"""Refuse an expression from a file unless all that it can reach is on a list."""

from __future__ import annotations

import ast
from collections.abc import Container
from types import ModuleType
from typing import Any

from kernstat.data.formula.expressions import builtin_names, expression
from kernstat.storage.trust import SAFE, refusal

_SYNTAX = (
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)
# Of columns, arrays and dates. apply, agg and transform are absent: they call a method by name.
_ATTRIBUTES = """abs astype between clip cumsum diff fillna isin isna map mask max mean median min
    notna quantile rank round shift std sum to_numpy values var where cat codes str contains
    endswith len lower startswith strip upper dt date day day_name day_of_week day_of_year
    dayofweek dayofyear days days_in_month floor hour isocalendar minute month month_name normalize
    quarter second seconds total_seconds tz_convert tz_localize week weekday year"""
_FUNCTIONS = SAFE["builtins"] | SAFE["patsy.builtins"] | {"C", "np", "pd"}


def check_safe(code: str, columns: Container[str], scope: dict[str, Any]) -> None:
    """Ask for trust unless an expression is safe, whatever values its columns take later.

    The functions and modules in `scope` were checked as the file was read.
    """
    parsed, known = expression(code), builtin_names() | scope
    # A column hides a built-in that is read, but not one that is called.
    read = [name for name in parsed.names if name in known and name not in columns]
    unsafe = [n for n in (*read, *parsed.calls.values()) if n not in scope and n not in _FUNCTIONS]
    # This is the tree that is compiled, in which a name that is read begins with $.
    for node in ast.walk(parsed.tree):
        if isinstance(node, ast.Attribute):
            name = node.value.id[1:] if isinstance(node.value, ast.Name) else ""
            if node.attr not in _attributes(known[name] if name in read else None):
                unsafe.append(f".{node.attr}")
        elif not isinstance(node, _SYNTAX):
            unsafe.append(type(node).__name__)
    if unsafe:
        raise refusal(f"{unsafe[0]} in {code}")


def _attributes(owner: Any) -> Container[str]:
    if not isinstance(owner, ModuleType):
        return _ATTRIBUTES.split()
    return SAFE.get("patsy.builtins" if owner.__name__ == "patsy" else owner.__name__, ())
