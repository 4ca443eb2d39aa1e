"""A fit as tables over grids, from which it can be interpolated without its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.knots.terms import Term

# The points along each axis, by the number of axes, and the most in one table.
_SIDES, _MOST = {1: 1025, 2: 101, 3: 25}, 60_000

Predict = Callable[[Points], Array]


class Grid(NamedTuple):
    """A smooth term's values, for each cell of its factors that has rows."""

    numeric: list[int]
    factors: list[int]
    by_number: int | None
    period: float | None
    cells: Array
    axes: list[Array]
    values: Array
    # The term where its multiplier is 0.
    shift: float

    @classmethod
    def of(cls, term: Term, rows: Points, predict: Predict) -> Grid:
        """Tabulate what `predict` gives as a term's predictors vary."""
        numeric = list(term.numeric)
        factors = [*term.factors, *([] if term.by_factor is None else [term.by_factor])]
        cells = rows.codes[np.unique(rows.groups(factors), return_index=True)[1]][:, factors]
        side = int((_MOST / len(cells)) ** (1 / len(numeric)))
        side = max(min(side, _SIDES.get(len(numeric), 11)), 5)
        axes = [_axis(rows.x[:, j], side, term.period) for j in numeric]
        x = np.column_stack([each.ravel() for each in np.meshgrid(*axes, indexing="ij")])
        at, shift = rows[np.zeros(len(x) * len(cells), np.intp)], 0.0
        at.x[:, numeric], at.codes[:, factors] = (
            np.tile(x, (len(cells), 1)),
            cells.repeat(len(x), 0),
        )
        if term.by_number is not None:
            at.x[:, term.by_number] = 0
            shift = float(predict(at[:1])[0])
            at.x[:, term.by_number] = 1
        values = (predict(at) - shift).reshape(len(cells), *map(len, axes))
        return cls(numeric, factors, term.by_number, term.period, cells, axes, values, shift)

    def read(self, at: Points) -> Array:
        """Return the term at some points; NaN outside the grid."""
        from scipy.interpolate import interpn

        x, found = at.x[:, self.numeric], np.full(len(at), np.nan)
        x = x if self.period is None else x % self.period
        for cell, values in zip(self.cells, self.values, strict=True):
            if (own := (at.codes[:, self.factors] == cell).all(axis=1)).any():
                found[own] = interpn(self.axes, values, x[own], bounds_error=False)
        return self.shift + (found if self.by_number is None else found * at.x[:, self.by_number])


def _axis(x: Array, count: int, period: float | None) -> Array:
    """Return points that follow both the range and, coarsely, the quantiles."""
    if period is not None:
        return np.linspace(0, period, count)
    marks = np.unique(np.quantile(x, np.linspace(0, 1, 18)))
    # The margin keeps the ends in reach after rounding.
    marks[[0, -1]] += np.ptp(marks) * np.array([-1e-9, 1e-9])
    passed = np.linspace(0, 1, len(marks)) + (marks - marks[0]) / np.ptp(marks)
    return np.unique(np.interp(np.linspace(0, 2, count), passed, marks))


class Tabulation(NamedTuple):
    """A sum of tabulated smooths, linear terms and absorbed effects."""

    grids: list[Grid]
    origin: Array
    slopes: Array
    effects: list[Array]
    constant: float

    @classmethod
    def of(cls, grids: list[Grid], rows: Points, predict: Predict) -> Tabulation:
        """Return the tables of a fit whose smooths are in `grids`."""

        def copies(count: int) -> Points:
            return rows[np.full(count, len(rows) // 2)]

        base, steps = copies(1), np.array([np.ptp(column) for column in rows.columns.each()])
        height, slopes, effects = predict(base)[0], steps, []
        if len(steps):
            moved = replace(copies(len(steps)), linear=np.asarray(base.linear) + np.diag(steps))
            slopes = (predict(moved) - height) / steps
        for j, codes in enumerate(() if rows.absorbed is None else rows.absorbed.T):
            at = copies(codes.max() + 1)
            assert at.absorbed is not None
            at.absorbed[:, j] = np.arange(len(at))
            effects.append(predict(at) - height)
        tables = cls(grids, rows.linear.mean(axis=0), slopes, effects, 0.0)
        some = rows[:: len(rows) // 50 + 1]
        return tables._replace(constant=float(np.nanmedian(predict(some) - tables.read(some))))

    def read(self, at: Points) -> Array:
        """Return the fit at some points."""
        total = self.constant + (np.asarray(at.linear) - self.origin) @ self.slopes
        for effect, codes in zip(
            self.effects, () if at.absorbed is None else at.absorbed.T, strict=True
        ):
            total += effect[codes]
        return total + sum(grid.read(at) for grid in self.grids)
