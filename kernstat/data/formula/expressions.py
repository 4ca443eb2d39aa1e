"""Terms that a formula computes from columns, with patsy's stateful transforms."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Container, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data.formula.syntax import Formula, parse_expression
from kernstat.data.formula.terms import Term, Terms, Value
from kernstat.data.values import text
from kernstat.data.values.columns import Column, as_column, is_text, missing_rows
from kernstat.exceptions import unsupported

_BINDING = (ast.Lambda, ast.comprehension, ast.NamedExpr)
# These give a row a value though its own is missing. Elsewhere, as in x > 0, that is an accident.
_TAKE_MISSING = """shift rolling expanding ewm fillna ffill bfill interpolate nan_to_num
    isna isnull isnan notna notnull"""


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
    return Value(
        inner.column,
        True,
        inner.contrast if contrast is None else contrast,
        inner.levels if levels is None else list(levels),
    )


@lru_cache(maxsize=1)
def builtin_names() -> dict[str, Any]:
    """Return what every formula can use: Python's and patsy's built-ins, np and pd."""
    import builtins

    import patsy.builtins

    provided = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
    return vars(builtins) | provided | {"C": mark, "np": np, "pd": pd}


def _is_stateful(function: Any) -> bool:
    return hasattr(function, "__patsy_stateful_transform__")


class _Stateful:
    """One call of a stateful transform, which learns when first made and skips missing rows."""

    def __init__(self, function: Any, rows: Array | None, lesson: Callable | None) -> None:
        self._state = function.__patsy_stateful_transform__()
        self._rows, self._learnt, self._lesson = rows, False, lesson and lesson(function)

    def __call__(self, first: Any, *others: Any, **options: Any) -> Any:
        def within(rows: Array) -> list[Any]:
            given = [first, *others]
            if rows.all():
                return given
            return [a[rows] if np.shape(a)[:1] == rows.shape else a for a in given]

        usable = used = ~missing_rows(first)
        if not self._learnt:
            used = usable if self._rows is None else usable & self._rows
            taught = self._lesson is not None and not others
            self._state.memorize_chunk(*[self._lesson] if taught else within(used), **options)
            self._state.memorize_finish()
            self._learnt = True
        try:
            result = self._state.transform(*within(usable), **options)
        except NotImplementedError:  # Dropped rows may lie beyond a spline's outer knots.
            usable, result = used, self._state.transform(*within(used), **options)
        if usable.all():
            return result
        padded = np.full((len(usable), *np.shape(result)[1:]), np.nan)
        padded[usable] = result
        return pd.Series(padded) if padded.ndim == 1 else padded


class Computed(Term):
    """A term that is an expression in columns and in names from the caller."""

    computed = True

    def __init__(self, code: str, columns: Container[str], scope: dict[str, Any]) -> None:
        self._expression = parsed = expression(code)
        super().__init__(code, tuple(name for name in parsed.names if name in columns), code)
        known = builtin_names() | scope
        self._constants = {name: known[name] for name in parsed.names if name not in columns}
        self._functions = {slot: known[name] for slot, name in parsed.calls.items()}
        self._calls = self._functions
        self._lessons: dict[str, Callable] = {}
        self.optional = frozenset(self.variables).difference(_required(parsed.tree))
        outermost = getattr(getattr(parsed.tree, "func", None), "id", None)
        self.wraps_state = any(_is_stateful(f) and k != outermost for k, f in self._calls.items())

    def learn(self, columns: dict[str, Column], rows: Array | None) -> Value:
        """Return the value in all rows, after stateful transforms have learnt from `rows`."""
        self._start(rows)
        return self.evaluate(columns)

    def _start(self, rows: Array | None) -> None:
        self._calls = {
            slot: _Stateful(f, rows, self._lessons.get(slot)) if _is_stateful(f) else f
            for slot, f in self._functions.items()
        }

    def trial(self) -> Term:
        """Return the term if it has learnt, or else a copy that learns when first evaluated."""
        if self._calls is not self._functions:
            return self
        other = copy.copy(self)
        other._start(None)
        return other

    def peek(self, columns: dict[str, Column]) -> tuple[Value, dict[str, Any]]:
        """Return the value were stateful transforms to do nothing, and what each was given."""
        given: dict[str, Any] = {}

        def noted(slot: str, first: Any, *others: Any, **options: Any) -> Any:
            given[slot] = np.asarray(first, dtype=float)
            return first

        stateful = {slot for slot, f in self._functions.items() if _is_stateful(f)}
        if self._expression.nests(stateful):
            unsupported(f"A stateful transform inside another, as in {self.code},", "Keep one")
        calls = {k: partial(noted, k) if k in stateful else f for k, f in self._functions.items()}
        return self._evaluate(columns, calls), given

    def teach(self, lessons: dict[str, Callable[[Any], Array]]) -> None:
        """Have those transforms learn from what a function gives for each, and not from rows."""
        self._lessons = lessons

    def learnt(self) -> dict[str, dict[str, Any]]:
        """Return the attributes of each stateful transform."""

        def portable(value: Any) -> Any:
            return value.astype(float) if getattr(value, "dtype", None) == np.longdouble else value

        return {
            slot: {name: portable(value) for name, value in vars(call._state).items()}
            for slot, call in self._calls.items()
            if isinstance(call, _Stateful)
        }

    def recall(self, learnt: dict[str, dict[str, Any]]) -> None:
        """Give the stateful transforms what `learnt` returned, in place of learning."""
        self._start(None)
        for slot, call in self._calls.items():
            if isinstance(call, _Stateful):
                vars(call._state).update(learnt[slot])
                call._learnt = True

    def evaluate(self, columns: dict[str, Column]) -> Value:
        """Return the value, with the state learnt before."""
        return self._evaluate(columns, self._calls)

    def _evaluate(self, columns: dict[str, Column], calls: dict[str, Any]) -> Value:
        series = {name: pd.Series(columns[name], name=name, copy=True) for name in self.variables}
        try:
            result = self._expression.run(self._constants | series, calls)
        except Exception as error:  # The expression can call any function of the user's.
            raise self._failure(error, columns) from error
        value = result if isinstance(result, Value) else Value(result)
        nrows = len(columns[self.variables[0]])
        if np.shape(value.column)[:1] != (nrows,):
            raise ValueError(f"{self.code} must give one value for each of the {nrows} rows.")
        if np.ndim(value.column) == 2 and np.shape(value.column)[1] > 1 and not value.marked:
            return Value(np.asarray(value.column, dtype=np.float64))
        return value._replace(column=as_column(value.column, self.code))

    def _failure(self, error: Exception, columns: dict[str, Column]) -> Exception:
        for name in self.variables:
            problem = is_text(columns[name]) and text.misread(columns[name], name)
            if problem:
                return TypeError(f"Cannot evaluate {self.code}: {problem}.")
        if "outermost knots" in str(error):
            return ValueError(
                f"{self.code} is undefined beyond its outer knots. Stay within the range of the "
                "fit, widen it with lower_bound= and upper_bound=, or use cr()."
            )
        return ValueError(f"Cannot evaluate {self.code}: {str(error).rstrip('.')}.")


def make_term(code: str, columns: Container[str], scope: dict[str, Any]) -> Term:
    """Return the term for an expression; Q("a b") alone is named after its column."""
    parsed = expression(code)
    if parsed.bare:
        return Term(parsed.names[0], (parsed.names[0],), code)
    return Computed(code, columns, scope)


def make_terms(
    formula: str, parsed: Formula, columns: Container[str], scope: dict[str, Any]
) -> Terms:
    """Return the terms of a parsed formula whose names have been found."""
    terms = {code: make_term(code, columns, scope) for code in parsed.codes()}
    curves = [
        ([terms[c] for c in args], terms[by] if by else None) for args, by, _ in parsed.curves
    ]
    return Terms(
        terms[parsed.response] if parsed.response else None,
        [terms[code] for code in parsed.smooth],
        [tuple(terms[code] for code in product) for product in parsed.linear],
        formula,
        scope,
        curves=curves if parsed.curves or not parsed.smooth else None,
        absorbed=[terms[code] for code in parsed.absorbed],
    )
