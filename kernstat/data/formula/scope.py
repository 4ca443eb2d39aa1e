"""Find each name of a formula, in the data or else in the caller's namespace."""

from __future__ import annotations

import ast
import copy
import numbers
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.validation import ADVICE, unknown
from kernstat.data.formula.expressions import Expression, builtin_names, expression
from kernstat.data.formula.syntax import Formula
from kernstat.data.values.columns import Column, Table

_SEQUENCES = (np.ndarray, list, tuple, range, pd.Series, pd.Index, pd.Categorical, pd.DataFrame)


def capture(eval_env: Any = None) -> Any:
    """Return the namespace in which a formula's other names are looked up.

    Parameters
    ----------
    eval_env : None, int, dict or patsy.EvalEnvironment
        The namespace, or how many calls further up it is. As in statsmodels, -1 is an empty one.
        None and 0 stand for the caller of the function that calls this.

    Returns
    -------
    patsy.EvalEnvironment
    """
    from patsy import EvalEnvironment

    if isinstance(eval_env, EvalEnvironment):
        return eval_env
    if isinstance(eval_env, Mapping):
        return EvalEnvironment([eval_env])
    if eval_env is not None and not isinstance(eval_env, numbers.Integral):
        raise TypeError(
            f"eval_env must be an integer, a dict or a patsy.EvalEnvironment, not {eval_env!r}."
        )
    levels = int(eval_env or 0)
    if levels < 0:
        return EvalEnvironment([])
    try:
        return EvalEnvironment.capture(levels, reference=2)
    except (ValueError, AttributeError):
        raise ValueError(f"eval_env={levels} is deeper than the calls that led here.") from None


def resolve(
    parsed: Formula, table: Table, namespace: Any
) -> tuple[dict[str, Column], dict[str, Any]]:
    """Return the columns that a formula reads, and copies of the other things that it names."""
    expressions = [expression(code) for code in parsed.codes()]
    names = dict.fromkeys(name for each in expressions for name in each.names)
    columns = {name: table.read(name) for name in names if name in table}
    scope: dict[str, Any] = {}
    for each in expressions:
        if each.owners and not each.code.endswith(")") and each.code in table.keys:
            raise ValueError(f"Python reads the dot in {each.code} as an attribute.")
        for name in each.names:
            if name in columns or (name not in namespace and name in builtin_names()):
                continue
            if name not in namespace:
                raise ValueError(table.not_found(name))
            if name in each.operands and _has_rows(namespace[name], table, each.bare):
                columns[name] = _outside_column(namespace[name], name, table)
            else:
                scope[name] = _snapshot(namespace[name], name)
        scope |= _functions(each, namespace)
        _require_column(each, columns, table)
        _refuse_unit_trends(each, columns)
    return columns, scope


def smooth_options(
    given: tuple[tuple[str, str], ...], columns: dict[str, Column], namespace: Any
) -> dict[str, Any]:
    """Evaluate the keywords of lo(). In those that refer to predictors, a column is its name."""
    options = {}
    for option, code in given:
        each = expression(code)
        known = builtin_names() | {n: namespace[n] for n in each.names if n in namespace}
        if option in ("parametric", "factor_bandwidth"):
            known |= {name: name for name in columns}
        known |= _functions(each, namespace)
        try:
            values = {name: known[name] for name in each.names}
            value = each.run(values, {slot: known[name] for slot, name in each.calls.items()})
        except Exception as error:  # The expression can call any function of the user's.
            cause = f"{error} is not defined" if isinstance(error, KeyError) else error
            raise ValueError(f"Cannot evaluate {option}={code} in lo(): {cause}.") from error
        options[option] = _snapshot(value, option)
    return options


def _has_rows(value: Any, table: Table, bare: bool) -> bool:
    if not isinstance(value, _SEQUENCES) or getattr(value, "ndim", 1) == 0:
        return False
    return bare or table.nrows in (None, len(value))


def _outside_column(values: Any, name: str, table: Table) -> Column:
    if getattr(values, "ndim", 1) > 1 and values.shape[1] > 1:
        raise ValueError(
            f"The formula uses {name!r}, which has several columns. Give them as the data, and "
            "write their names alone, so that new data can be matched to them."
        )
    return table.adopt(values, name)


def _snapshot(value: Any, name: str) -> Any:
    if callable(value) or isinstance(value, ModuleType):
        return value
    try:
        return copy.deepcopy(value)
    except TypeError as error:
        raise TypeError(f"Cannot keep a copy of {name!r} ({error}); use a plain value.") from None


def _functions(each: Expression, namespace: Any) -> dict[str, Any]:
    """Return the caller's own functions among those that an expression calls."""
    import patsy.builtins

    found = {}
    for name in each.calls.values():
        function = namespace.get(name)
        if callable(function) and function is not getattr(patsy.builtins, name, None):
            found[name] = function
        elif name not in builtin_names():
            if callable(vars(np).get(name)):
                raise ValueError(f"Unknown function {name!r} in {each.code}. Write np.{name}.")
            if advice := ADVICE["function"].get(name):
                raise ValueError(f"Unknown function {name!r} in {each.code}. {advice}")
            message = unknown("function", name, patsy.builtins.__all__)
            raise ValueError(f"{message} Or define it before the call.")
    return found


def _refuse_unit_trends(each: Expression, columns: dict[str, Column]) -> None:
    """Refuse fixest's id[t], which Python reads as the rows of one column that another labels."""
    if not isinstance(tree := each.tree, ast.Subscript) or not isinstance(tree.value, ast.Name):
        return
    unit, inside = tree.value.id[1:], (getattr(n, "id", "")[1:] for n in ast.walk(tree.slice))
    slope = next((name for name in inside if name in columns), None)
    if unit in columns and slope:
        raise ValueError(
            f"{each.code} would index one column by another. For a slope in {slope} at each level "
            f"of {unit}, write the linear term C({unit}):{slope}, before any bar."
        )


def _require_column(each: Expression, columns: dict[str, Column], table: Table) -> None:
    if any(name in columns for name in each.names):
        return
    for name in each.names:
        if name not in each.owners:
            raise ValueError(table.not_found(name))
    raise ValueError(
        f"The term {each.code} uses no column, so it cannot be computed for new data. Add its "
        "values to the data as a column, and write column names without quotes."
    )
