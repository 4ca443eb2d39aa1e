"""A formula's Python expressions: compiling them, finding their names and checking them."""

from __future__ import annotations

import ast
import copy
import numbers
from collections.abc import Container, Iterator, Mapping
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.validation import ADVICE, unknown
from kernstat.data.formula.syntax import Formula, parse_expression
from kernstat.data.values.columns import Column, Table, cut, is_number, is_time
from kernstat.storage.trust import SAFE, refusal

_BINDING = (ast.Lambda, ast.comprehension, ast.NamedExpr)
# Methods that accept missing values. Any other term is missing where its columns are, even x > 0.
_TAKE_MISSING = """shift rolling expanding ewm fillna ffill bfill interpolate nan_to_num
    isna isnull isnan notna notnull"""
# What an expression from an untrusted file may use.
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


class Value(NamedTuple):
    """A term's column, and what C() declared about it. A spline basis has several columns."""

    column: Column
    marked: bool = False
    contrast: Any = None
    levels: Any = None

    @property
    def is_factor(self) -> bool:
        """Whether the values are levels rather than quantities."""
        return self.marked or not (is_number(self.column) or is_time(self.column))

    def take(self, rows: Array | None) -> Value:
        """Return the value in some rows."""
        return self._replace(column=cut(self.column, rows))


class Expression(ast.NodeTransformer):
    """One expression, compiled, with the names that it uses.

    Attributes
    ----------
    tree : ast.expr
        The syntax that is compiled.
    names : list of str
        The names that it reads, those inside Q() included.
    operands : set of str
        Those outside keyword arguments, which may hold one value per row.
    owners : set of str
        Those whose attributes it reads.
    calls : dict
        The function that each call names. Calls are renamed apart, so that each has its own
        state and no column can shadow a function.
    required : set of str
        The names outside the calls that accept missing values, such as fillna().
    bare : bool
        Whether it is nothing but a name.
    """

    def __init__(self, code: str) -> None:
        self.code = code
        self.names: list[str] = []
        self.operands: set[str] = set()
        self.owners: set[str] = set()
        self.calls: dict[str, str] = {}
        self._keyword_depth = 0
        tree = parse_expression(code)
        _check(tree, code)
        self.tree = tree = self.visit(tree)
        self.required = set(_required(tree))
        self.bare = isinstance(tree, ast.Name)
        self.compiled = compile(ast.fix_missing_locations(ast.Expression(tree)), code, "eval")

    def _read(self, name: str) -> ast.Name:
        if name not in self.names:
            self.names.append(name)
        if not self._keyword_depth:
            self.operands.add(name)
        return ast.Name(f"${name}", ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Record a name as it was typed: Python's parser turns µ into μ."""
        return self._read(str(ast.get_source_segment(self.code, node)))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        """Record whose attribute is read."""
        node.value = self.visit(node.value)
        if isinstance(node.value, ast.Name):
            self.owners.add(node.value.id[1:])
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        """Note that the names inside are settings."""
        self._keyword_depth += 1
        self.generic_visit(node)
        self._keyword_depth -= 1
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        """Take powers of columns in floats, since those of integers overflow silently."""
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow) and not self._keyword_depth:
            node.right = ast.BinOp(node.right, ast.Mult(), ast.Constant(1.0))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Resolve Q(), and rename the function of any other call."""
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        if node.func.id == "Q":
            if len(node.args) != 1 or not isinstance(node.args[0], ast.Constant):
                raise ValueError(f'In {self.code}, Q() needs one quoted name: Q("wind speed").')
            return self._read(str(node.args[0].value))
        slot = f"call {len(self.calls)}"
        self.calls[slot] = node.func.id
        arguments = [self.visit(argument) for argument in node.args]
        return ast.Call(ast.Name(slot, ast.Load()), arguments, list(map(self.visit, node.keywords)))

    def nests(self, slots: set[str]) -> bool:
        """Return whether one of some calls lies inside another."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return any(
            sum(getattr(node, "id", "") in slots for node in ast.walk(call)) > 1
            for call in calls
            if getattr(call.func, "id", "") in slots
        )

    def run(self, values: dict[str, Any], functions: dict[str, Any]) -> Any:
        """Evaluate with these values of `names` and functions of `calls`."""
        namespace = {f"${name}": value for name, value in values.items()} | functions
        # Infinities and NaN are reported afterwards, with their row.
        with np.errstate(all="ignore"):
            return eval(self.compiled, {"__builtins__": __builtins__}, namespace)


@lru_cache(maxsize=1024)
def expression(code: str) -> Expression:
    """Return the compiled form of an expression."""
    return Expression(code)


def _required(node: ast.AST) -> Iterator[str]:
    """Yield the names that are read outside the calls that expect missing values."""
    if isinstance(node, ast.Name):
        yield node.id[1:]
    elif getattr(getattr(node, "func", None), "attr", None) not in _TAKE_MISSING.split():
        for child in ast.iter_child_nodes(node):
            yield from _required(child)


def _check(tree: ast.expr, code: str) -> None:
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitOr | ast.BitAnd):
        raise ValueError(
            f"A formula has no | or & operator, as in {code!r}. For a curve per group write "
            "'y ~ x + C(g)'; put logical conditions inside I()."
        )
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            raise ValueError(f"In {code!r}, ^ is not a power. Write one as I(x**2).")
        if isinstance(node, _BINDING):
            raise ValueError(f"{code!r} has a lambda or comprehension; call a named function.")


def mark(data: Any, contrast: Any = None, levels: Any = None) -> Value:
    """Mark values as categorical: the C() of formulas."""
    inner = data if isinstance(data, Value) else Value(data)
    contrast = inner.contrast if contrast is None else contrast
    return Value(inner.column, True, contrast, inner.levels if levels is None else list(levels))


@lru_cache(maxsize=1)
def builtin_names() -> dict[str, Any]:
    """Return what every formula can use: Python's and patsy's built-ins, np and pd."""
    import builtins

    import patsy.builtins

    provided = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
    return vars(builtins) | provided | {"C": mark, "np": np, "pd": pd}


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
            f"of {unit}, write it after a bar, as in 'y ~ lo(x) | {each.code}'."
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
