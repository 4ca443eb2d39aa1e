"""Terms: the quantities that a model takes from the columns of its data."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, combinations
from kernstat.data.formula.expressions import Value, builtin_names, expression
from kernstat.data.formula.syntax import Formula, Grouping
from kernstat.data.values import text
from kernstat.data.values.columns import (
    Column,
    as_column,
    cut,
    is_number,
    is_text,
    missing_rows,
    take,
)
from kernstat.exceptions import UnsupportedError, unsupported


class Term:
    """A term that is one column as it stands.

    Attributes
    ----------
    name : str
        The name that results show.
    variables : tuple of str
        The columns that it reads.
    code : str
        How a formula spells it.
    optional : set of str
        The columns that may be missing in a row where the term is not, as in x.shift(1).
    """

    computed = False
    optional: frozenset[str] = frozenset()

    def __init__(self, name: str, variables: tuple[str, ...], code: str) -> None:
        self.name, self.variables, self.code = name, variables, code

    def learn(self, columns: dict[str, Column], rows: Array | None) -> Value:
        """Return the value in all rows, after stateful transforms have learnt from `rows`."""
        return self.evaluate(columns)

    def evaluate(self, columns: dict[str, Column]) -> Value:
        """Return the value, with the state learnt before."""
        return Value(columns[self.variables[0]])

    def peek(self, columns: dict[str, Column]) -> tuple[Value, dict[str, Any]]:
        """Return the value with stateful transforms as identities, and each one's argument."""
        return self.evaluate(columns), {}


class Computed(Term):
    """A term that is an expression in columns and in names from the caller.

    Attributes
    ----------
    state : dict
        The attributes that each call of a stateful transform, such as center(), has learnt. A call
        that has none learns when it is next evaluated.
    lessons : dict
        For a Dask frame: functions of those transforms that give the values to learn from.
    wraps_state : bool
        Whether it is a function of what a stateful transform returns.
    """

    computed = True

    def __init__(self, code: str, columns: Container[str], scope: dict[str, Any]) -> None:
        self._expression = parsed = expression(code)
        super().__init__(code, tuple(name for name in parsed.names if name in columns), code)
        known = builtin_names() | scope
        self._constants = {name: known[name] for name in parsed.names if name not in columns}
        self._functions = {slot: known[name] for slot, name in parsed.calls.items()}
        self._stateful = {
            s for s, f in self._functions.items() if hasattr(f, "__patsy_stateful_transform__")
        }
        self.state: dict[str, dict[str, Any]] = {}
        self.lessons: dict[str, Callable[[Any], Array]] = {}
        self.optional = frozenset(self.variables) - parsed.required
        outermost = getattr(getattr(parsed.tree, "func", None), "id", None)
        self.wraps_state = bool(self._stateful - {outermost})

    def learn(self, columns: dict[str, Column], rows: Array | None) -> Value:
        """Return the value in all rows, after stateful transforms have learnt from `rows`."""
        self.state = {}
        return self._evaluate(columns, partial(self._transform, rows))

    def evaluate(self, columns: dict[str, Column]) -> Value:
        """Return the value, with the state learnt before."""
        return self._evaluate(columns, partial(self._transform, None))

    def peek(self, columns: dict[str, Column]) -> tuple[Value, dict[str, Any]]:
        """Return the value with stateful transforms as identities, and each one's argument."""
        arguments: dict[str, Any] = {}

        def identity(slot: str, first: Any, *others: Any, **options: Any) -> Any:
            if np.ndim(first) != 1 or any(isinstance(each, pd.Series) for each in others):
                cure = "Give each column a transform of its own"
                unsupported(f"A stateful transform of several columns, as in {self.code},", cure)
            arguments[slot] = np.asarray(first, dtype=float)
            return first

        if self._expression.nests(self._stateful):
            unsupported(f"A stateful transform inside another, as in {self.code},", "Keep one")
        return self._evaluate(columns, identity), arguments

    def _transform(self, rows: Array | None, slot: str, /, *given: Any, **options: Any) -> Any:
        """Apply a stateful transform to the rows that are not missing."""

        def within(mask: Array) -> Sequence[Any]:
            return [a[mask] if np.shape(a)[:1] == mask.shape else a for a in given]

        function = self._functions[slot]
        transform = function.__patsy_stateful_transform__()
        usable = used = ~missing_rows(given[0])
        if slot in self.state:
            # patsy's transforms refuse to be pickled, and have no other way to be restored.
            vars(transform).update(self.state[slot])
        else:
            used = usable if rows is None else usable & rows
            lesson = self.lessons.get(slot)
            sample = [lesson(function), *given[1:]] if lesson else within(used)
            transform.memorize_chunk(*sample, **options)
            transform.memorize_finish()
            self.state[slot] = vars(transform)
        try:
            result = transform.transform(*within(usable), **options)
        except NotImplementedError:  # Dropped rows may lie beyond a spline's outer knots.
            usable, result = used, transform.transform(*within(used), **options)
        if usable.all():
            return result
        padded = np.full((len(usable), *np.shape(result)[1:]), np.nan)
        padded[usable] = result
        return pd.Series(padded) if padded.ndim == 1 else padded

    def _evaluate(self, columns: dict[str, Column], transform: Callable[..., Any]) -> Value:
        calls = self._functions | {slot: partial(transform, slot) for slot in self._stateful}
        series = {name: pd.Series(columns[name], name=name, copy=True) for name in self.variables}
        try:
            result = self._expression.run(self._constants | series, calls)
        except UnsupportedError:
            raise
        except Exception as error:  # The expression can call any function of the user's.
            raise self._failure(error, columns) from error
        value = result if isinstance(result, Value) else Value(result)
        nrows = len(columns[self.variables[0]])
        if np.shape(value.column)[:1] != (nrows,):
            raise ValueError(f"{self.code} must give one value for each of the {nrows} rows.")
        if np.ndim(value.column) == 2 and np.shape(value.column)[1] > 1 and not value.marked:
            return Value(np.asarray(value.column, dtype=np.float64))
        return value._replace(column=take(as_column(value.column, self.code), None))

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


class Crossed(Term):
    """The factor whose levels are the combinations of those of some `parts`, such as "a:1"."""

    computed = True

    def __init__(self, parts: list[Term], joint: str) -> None:
        name = joint.join(each.name for each in parts)
        super().__init__(name, tuple(variables(parts)), name)
        self.parts = parts

    def evaluate(self, columns: dict[str, Column]) -> Value:
        """Return the combination in each row."""
        parts = [pd.factorize(each.evaluate(columns).column, sort=True) for each in self.parts]
        known = np.all([codes >= 0 for codes, _ in parts], axis=0)
        cells, texts = np.full(len(known), -1), []
        cells[known] = combinations([codes[known] for codes, _ in parts], int(known.sum()))
        firsts = np.unique(cells, return_index=True)[1][int(not known.all()) :]
        for codes, levels in parts:
            texts.append(np.array([*map(_label, levels.tolist())], object)[codes[firsts]])
        labels = [*map(":".join, zip(*texts, strict=True))]
        return Value(pd.Categorical.from_codes(cells, labels), True)


def _label(level: Any) -> str:
    """Return a level as text that no other has, and that is the same for 1 and 1.0."""
    text = str(int(level) if isinstance(level, float) and level.is_integer() else level)
    return repr(text) if {":", "'"} & set(text) else text


@dataclass(eq=False)
class Terms:
    """The terms of one model, by role.

    Attributes
    ----------
    response : Term or None
        The response.
    smooth : list of Term
        The predictors of the smooth.
    linear : list of tuple of Term
        The linear terms, each a product of one or more.
    formula : str or None
        The formula that they came from.
    scope : dict
        What the formula took from the caller's namespace.
    syntax : str
        How it is read.
    names : dict or None
        Without a formula: the columns in each role, and whether they are `positional` (unnamed).
    curves : list or None
        In an additive model, the predictors and the `by` of each smooth term.
    groupings : list of Grouping
        The absorbed and random effects. Each has one term as its factor.
    counts : list of Term
        Any successes and failures, whose share is the response.
    """

    response: Term | None
    smooth: list[Term]
    linear: list[tuple[Term, ...]]
    formula: str | None = None
    scope: dict[str, Any] = field(default_factory=dict)
    syntax: str = "joint"
    names: dict[str, Any] | None = None
    curves: list[tuple[list[Term], Term | None]] | None = None
    groupings: list[Grouping] = field(default_factory=list)
    counts: list[Term] = field(default_factory=list)

    def grouped(self, is_random: bool) -> list[Term]:
        """Return the factors with random effects, or the absorbed ones."""
        return parts([each.factor for each in self.groupings if each.is_random == is_random])

    def required(self) -> list[Term]:
        """Return the terms without which there is no prediction, once each."""
        slopes = parts([product for each in self.groupings for product in each.slopes])
        return [*dict.fromkeys([*self.smooth, *parts(self.linear), *self.grouped(False), *slopes])]

    def predictors(self) -> list[Term]:
        """Return every term but the response, once each."""
        return list(dict.fromkeys([*self.required(), *self.grouped(True)]))

    def all(self) -> list[Term]:
        """Return every term."""
        return [self.response, *self.predictors()] if self.response else self.predictors()

    def computed(self) -> list[Computed]:
        """Return the terms that are expressions."""
        return [term for term in self.all() if isinstance(term, Computed)]

    def smooths(self) -> list[tuple[list[Term], Term | None]]:
        """Return the predictors and the `by` of each smooth, whether there is one or a sum."""
        return [(self.smooth, None)] if self.curves is None else self.curves


def make_terms(
    formula: str, parsed: Formula, columns: Container[str], scope: dict[str, Any]
) -> Terms:
    """Return the terms of a parsed formula whose names have been found."""
    terms = {code: _make_term(code, columns, scope) for code in parsed.codes()}
    curves = [
        ([terms[c] for c in args], terms[by] if by else None) for args, by, _ in parsed.curves
    ]

    def grouping(each: Grouping) -> Grouping:
        own = [terms[code] for code in each.factor]
        if len(own) > 1:
            crossed = Crossed(own, ":" if each.is_random else "^")
            own = [terms.setdefault(crossed.code, crossed)]
        slopes = tuple(tuple(terms[code] for code in product) for product in each.slopes)
        return each._replace(factor=tuple(own), slopes=slopes)

    counts = [terms[code] for code in parsed.counts]
    if parsed.response and counts:
        terms[parsed.response].name = share_name([each.name for each in counts])
    return Terms(
        terms[parsed.response] if parsed.response else None,
        [terms[code] for code in parsed.smooth],
        [tuple(terms[code] for code in product) for product in parsed.linear],
        formula,
        scope,
        parsed.syntax,
        curves=curves if parsed.curves or not parsed.smooth else None,
        groupings=[*map(grouping, parsed.groupings)],
        counts=counts,
    )


def share_name(counts: Sequence[str]) -> str:
    """Return the name of the response that some successes and failures make."""
    return "{0} / ({0} + {1})".format(*counts)


def array_terms(names: dict[str, Any]) -> Terms:
    """Return the terms of a model without a formula."""
    roles = [names.get(role, ()) for role in ("smooth", "linear", "absorbed", "groups", "slopes")]
    terms = {name: Term(name, (name,), name) for each in roles for name in each}
    smooth, linear, absorbed, groups, slopes = ([terms[name] for name in each] for each in roles)
    groupings = [Grouping((term,)) for term in absorbed]
    groupings += [Grouping((term,), tuple(zip(slopes)), is_random=True) for term in groups]
    # Two Series may well have the same name.
    y = names["response"]
    column = f"{y} (response)" if y in [*names["smooth"], *names["linear"]] else y
    return Terms(
        None if y is None else Term(y, (column,), y),
        smooth,
        [(term,) for term in linear],
        names=names,
        curves=[([term], None) for term in smooth] if names.get("additive") else None,
        groupings=groupings,
    )


def _make_term(code: str, columns: Container[str], scope: dict[str, Any]) -> Term:
    """Return the term for an expression; Q("a b") alone is named after its column."""
    parsed = expression(code)
    if parsed.bare:
        return Term(parsed.names[0], (parsed.names[0],), code)
    return Computed(code, columns, scope)


def parts(products: list[tuple[Term, ...]]) -> list[Term]:
    """Return the terms that occur in some products, once each."""
    return list(dict.fromkeys(term for product in products for term in product))


def required(terms: Any, columns: dict[str, Column]) -> list[tuple[str, Column]]:
    """Return the named columns without which a row has no value of some terms."""
    names = {name for term in terms for name in term.variables if name not in term.optional}
    return [(name, column) for name, column in columns.items() if name in names]


def variables(terms: Any) -> list[str]:
    """Return the columns that some terms read, once each, in order."""
    return list(dict.fromkeys(name for term in terms for name in term.variables))


_PIECE_ROWS = 200


@dataclass(frozen=True, eq=False)
class Context:
    """The rows as given, on which such terms are evaluated before any rows are dropped.

    Attributes
    ----------
    codes : list of str
        Those terms.
    columns : dict
        The columns that they read, with any missing values.
    kept : ndarray
        The mask of the rows that were not dropped.
    """

    codes: list[str]
    columns: dict[str, Column]
    kept: Array

    @classmethod
    def of(cls, terms: list[Computed], given: dict[str, Column], kept: Array) -> Context | None:
        """Return the context of some terms among the columns as given, if they need one."""

        def needs(term: Computed) -> bool:
            # A term may be undefined in the dropped rows, as x.astype(int) is at NaN.
            for rows in (None, kept):
                with suppress(ValueError, TypeError):
                    return reads_other_rows(term, {v: cut(given[v], rows) for v in term.variables})
            return False

        found = [term for term in terms if needs(term)]
        columns = {name: take(given[name], None) for name in variables(found)}
        return cls([term.code for term in found], columns, kept) if found else None

    def learn(self, term: Term, complete: Array | None) -> Value:
        """Return a term in the kept rows, with stateful transforms learnt from the `complete`."""
        rows = self.kept.copy()
        rows[self.kept] = True if complete is None else complete
        return term.learn(self.columns, rows).take(self.kept)


def reads_other_rows(
    term: Computed, columns: dict[str, Column], loose: Container[str] = ()
) -> bool:
    """Return whether a term changes when rows are evaluated alone, reordered or among others.

    The categories of the `loose` columns are those that occur in the rows at hand.
    """
    term, columns = copy(term), {name: columns[name] for name in term.variables}
    term.state = dict(term.state)  # What it learns here is not kept.
    whole = term.evaluate(columns).column
    for rows, piece in _pieces(columns, whole):
        for name in filter(loose.__contains__, columns):
            piece[name] = piece[name].remove_unused_categories()
        # An error in a piece, such as a quantile's of one row, shows nothing.
        with suppress(ValueError, TypeError):
            if not _same(whole[rows], term.evaluate(piece).column[: len(rows)]):
                return True
    return False


def _pieces(columns: dict[str, Column], whole: Column) -> Iterator[tuple[Array, dict[str, Any]]]:
    """Yield row numbers, and columns that begin with those rows."""
    count = len(whole)
    drawn = np.random.default_rng(0).choice(count, min(count, _PIECE_ROWS), replace=False)
    alone = {row for each in (whole, *columns.values()) for row in _extreme_rows(each, drawn)}
    for rows in (drawn, *np.array(sorted(alone), dtype=int)[:, None]):
        yield rows, {name: column[rows] for name, column in columns.items()}
    # Add rows that differ in one column, so that y.groupby(id) shows even if each id is unique.
    twice, mixed = np.r_[drawn, drawn], np.r_[drawn, drawn[::-1]]
    for changed in columns:
        yield drawn, {name: c[mixed if name == changed else twice] for name, c in columns.items()}


def _extreme_rows(column: Column, drawn: Array) -> list[int]:
    """Return a row that is missing, and those of the extremes or else of two drawn values."""
    absent = missing_rows(column)
    rows = [*drawn[:1], *np.flatnonzero(absent)[:1]]
    if column.ndim > 1 or absent.all():
        return rows
    if column.dtype.kind in "fibmM":
        return [*rows, pd.Series(column).argmin(), pd.Series(column).argmax()]
    return [*rows, drawn[pd.factorize(column[drawn])[0].argmax()]]


def _same(one: Column, other: Column) -> bool:
    absent = missing_rows(one)
    if one.shape != other.shape or (absent != missing_rows(other)).any():
        return False
    one, other = cut(one, ~absent), cut(other, ~absent)
    if is_number(one) and is_number(other):
        size = np.abs(one[np.isfinite(one)]).max(initial=0)
        return np.allclose(one, other, rtol=0, atol=1e-10 * size)
    return np.array_equal(np.asarray(one, dtype=object), np.asarray(other, dtype=object))
