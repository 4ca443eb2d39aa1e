"""Terms whose value in a row depends on other rows, such as x.shift(1) and x / x.max()."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data.formula.expressions import Value
from kernstat.data.formula.terms import Computed, Term, variables
from kernstat.data.values.columns import Column, cut, is_number, missing_rows, take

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
    def of(
        cls, terms: Iterable[Term], read: Callable[[str], Column], kept: Array | None
    ) -> Context | None:
        """Return the context of some terms, whose columns `read` gives, if they need one."""
        if kept is None or kept.all():
            return None

        def needs(term: Computed) -> bool:
            # A term may be undefined in the dropped rows, as x.astype(int) is at NaN.
            for rows in (None, kept):
                with suppress(ValueError, TypeError):
                    return reads_other_rows(term, {v: cut(read(v), rows) for v in term.variables})
            return False

        found = [term for term in terms if isinstance(term, Computed) and needs(term)]
        columns = {name: take(read(name), None) for name in variables(found)}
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
