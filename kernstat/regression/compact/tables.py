"""Estimates as coefficients on knots, with a root of their covariance."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.knots.design import pieces
from kernstat.smoothers.knots.splines import Lattice


class Grid(NamedTuple):
    """The knots of a smooth term.

    Attributes
    ----------
    numeric, factors : list of int
        The columns of its predictors.
    by_number, period
        As in `Term`.
    cells, axes : ndarray, list
        The combinations of the factors' levels, and for each the knots along each predictor.
    width : int
        The knots along an axis that a point reads: 2 for linear interpolation, 4 for cubic.
    kept : list of ndarray, optional
        With a width of 3, what makes each cell's `axes` a `Lattice` of splines.
    """

    numeric: list[int]
    factors: list[int]
    by_number: int | None
    period: float | None
    cells: Array
    axes: list[list[Array]]
    width: int
    kept: list[Array] | None = None

    @property
    def _lattices(self) -> list[Lattice]:
        return [*map(Lattice, self.axes, self.kept or ())]

    def through(self, values: Array) -> Array:
        """Return the coefficients that give some columns of values at the knots."""
        parts = np.split(values, np.cumsum(self.sizes)[:-1])
        return np.concatenate([*map(Lattice.through, self._lattices, parts)] or parts)

    @property
    def sizes(self) -> list[int]:
        """The number of knots in each cell."""
        whole = [int(np.prod([*map(len, axes)])) for axes in self.axes]
        return [each.size for each in self._lattices] or whole

    def knots(self, like: Points) -> Points:
        """Return copies of a point that are moved to each knot, with any multiplier at 1."""
        at = like[np.zeros(sum(self.sizes), np.intp)]
        meshes = (np.meshgrid(*axes, indexing="ij") for axes in self.axes)
        places = [each.probes.T for each in self._lattices]
        at.x[:, self.numeric] = np.hstack(places or [np.reshape(m, (len(m), -1)) for m in meshes]).T
        at.codes[:, self.factors] = self.cells.repeat(self.sizes, axis=0)
        if self.by_number is not None:
            at.x[:, self.by_number] = 1
        return at

    def entries(self, at: Points) -> tuple[Array, Array]:
        """Return the knots that each point reads, and their shares; NaN outside the data."""
        x = at.x[:, self.numeric] if self.period is None else at.x[:, self.numeric] % self.period
        numbers = np.zeros((len(x), self.width ** x.shape[1]), np.intp)
        shares, starts = np.full(numbers.shape, np.nan), np.cumsum([0, *self.sizes])
        for j, (cell, axes, start) in enumerate(zip(self.cells, self.axes, starts, strict=False)):
            own = np.flatnonzero((at.codes[:, self.factors] == cell).all(axis=1))
            if self.kept:
                index, shares[own] = Lattice(axes, self.kept[j]).basis(x[own])
                numbers[own] = start + index
                continue
            index, share = np.zeros((1, len(own)), np.intp), np.ones((1, len(own)))
            for knots, values in zip(axes, x[own].T, strict=True) if len(own) else ():
                near, weights = _lagrange(knots, values, self.width)
                index = (index[:, None] * len(knots) + near).reshape(-1, len(own))
                share = (share[:, None] * weights).reshape(index.shape)
            numbers[own], shares[own] = start + index.T, share.T
        ends = np.array([[knots[[0, -1]] for knots in axes] for axes in self.axes])
        low, high = ends.min(axis=(0, 2)), ends.max(axis=(0, 2))
        # The margin keeps the ends in reach after rounding.
        shares[(np.abs(2 * x - low - high) > (high - low) * (1 + 1e-9)).any(axis=1)] = np.nan
        return numbers, shares if self.by_number is None else shares * at.x[:, [self.by_number]]


def _lagrange(knots: Array, x: Array, width: int) -> tuple[Array, Array]:
    """Return the `width` knots around each value, and their weights in the polynomial on them."""
    first = np.clip(np.searchsorted(knots, x) - width // 2, 0, len(knots) - width)
    near = first + np.arange(width)[:, None]
    nodes, weights = knots[near], np.ones(near.shape)
    for j, k in combinations(range(width), 2):
        share = (x - nodes[k]) / (nodes[j] - nodes[k])
        weights[j] *= share
        weights[k] *= 1 - share
    return near, weights


class Basis(NamedTuple):
    """The columns of a sum: a constant, the knots, the linear terms and the absorbed levels.

    Attributes
    ----------
    grids : list of Grid
        The knots of each smooth term.
    origin, steps : ndarray
        The centre and the unit of each linear column.
    levels : list of int
        The number of levels of each absorbed factor.
    """

    grids: list[Grid]
    origin: Array
    steps: Array
    levels: list[int]

    def matrix(self, at: Points) -> Any:
        """Return the columns at some points, as a sparse array."""
        from scipy.sparse import csr_array, hstack

        def block(numbers: Array, shares: Array, size: int) -> Any:
            starts = np.arange(len(at) + 1) * numbers.shape[1]
            return csr_array((shares.ravel(), numbers.ravel(), starts), (len(at), size))

        ones: Any = np.ones((len(at), 1))
        blocks = [ones, *(block(*grid.entries(at), sum(grid.sizes)) for grid in self.grids)]
        if len(self.steps):
            blocks.append((np.asarray(at.linear) - self.origin) / self.steps)
        codes: Any = at.absorbed
        blocks += [block(codes[:, [j]], ones, count) for j, count in enumerate(self.levels)]
        return csr_array(hstack([*map(csr_array, blocks)]))

    def moves(self, base: Points) -> Iterator[Points]:
        """Yield copies of a point with a step in each linear column, and at each absorbed level."""
        if count := len(self.steps):
            yield replace(base[np.zeros(count, np.intp)], linear=self.origin + np.diag(self.steps))
        for j, count in enumerate(self.levels):
            at: Any = base[np.zeros(count, np.intp)]
            at.absorbed[:, j] = np.arange(count)
            yield at

    @classmethod
    def from_state(cls, state: Any) -> Basis:
        """Return the basis that was stored as plain tuples."""
        return cls([Grid(*grid) for grid in state[0]], *state[1:])


class Errors(NamedTuple):
    """What gives the intervals of the fit and of the corrected fit.

    Attributes
    ----------
    basis : Basis
        The columns. Errors change slowly, and so may have fewer knots than values do.
    roots, unit : list of ndarray, float
        For each, an R that gives the coefficients' covariance, unit² RR'; none on many knots.
    own, means : ndarray or None
        The variances of absorbed effects, which add to its diagonal; and for a term that shares
        the roots of the whole fit, the means of the columns.
    compares : bool
        Whether it holds what clusters share, which a difference needs and a band does not.
    details : dict of ndarray
        The coefficients, in `columns`, of: the logarithms of the "variance" over that by the roots,
        of "n_eff" times the variance, of a new row's "noise" and of the "trials" in a window; the
        inverse of "df"; and the flag "extrapolated".
    """

    basis: Basis
    roots: list[Array]
    unit: float = 1.0
    own: Array | None = None
    means: Array | None = None
    compares: bool = True
    details: Any = None

    def root(self, corrected: int) -> Array:
        """Return one of the roots, in the units of the response."""
        root = self.roots[corrected] * np.array([self.unit])
        root[0] -= 0 if self.means is None else self.means @ root
        return root

    def variances(self, rows: Any) -> Array:
        """Return both variances of some combinations of the coefficients; without roots, ones."""
        found = np.full((2, rows.shape[0]), 0.0 if self.roots else 1.0)
        found += 0 if self.own is None else rows.multiply(rows) @ self.own
        for j, root in enumerate(map(self.root, range(len(self.roots)))):
            for part in pieces(rows.shape[0], root.shape[1] + 1):
                found[j, part] += np.square(rows[part] @ root).sum(axis=1)
        return found

    def columns(self, at: Points) -> tuple[Any, Array]:
        """Return the columns of the `details` at some points, and the `variances`."""
        from scipy.sparse import csr_array, hstack

        variances = self.variances(rows := self.basis.matrix(at)) + 1e-300
        # Degrees of freedom and the like follow the variance, which is not a sum of terms.
        logs = np.log(variances[0] / self.unit**2) / 10
        return csr_array(hstack([rows, csr_array(logs[:, None])])), variances

    def detail(self, name: str, at: Points) -> Array:
        """Return one of the `details`."""
        return self.columns(at)[0] @ self.details[name]

    def spread(self, at: Points) -> tuple[Array, Array, Array]:
        """Return the variance, df and n_eff, each with a row for the fit and the corrected fit."""
        rows, variances = self.columns(at)
        ratio, inverse, n_eff = ((rows @ self.details[k]).T for k in ("variance", "df", "n_eff"))
        variances = variances * np.exp(ratio)
        return variances, 1 / np.clip(inverse, 1e-15, 10), np.exp(n_eff) / (variances + 1e-300)


class Table(NamedTuple):
    """The whole fit or one term, at any point.

    Attributes
    ----------
    basis, values : Basis, ndarray
        The columns, and their coefficients: of the fit, and beside those of any corrected fit.
    errors : Errors or None
        What gives their intervals.
    """

    basis: Basis
    values: Array
    errors: Errors | None = None

    @classmethod
    def from_state(cls, state: Any) -> Table:
        """Return the table that was stored as plain tuples."""
        basis, values, errors = state
        errors = errors and Errors(Basis.from_state(errors[0]), *errors[1:])
        return cls(Basis.from_state(basis), values, errors)

    def at(self, points: Points) -> Array:
        """Return the fit at some points, and under it any corrected fit."""
        return (self.basis.matrix(points) @ self.values).T
