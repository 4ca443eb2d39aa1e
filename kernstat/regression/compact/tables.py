"""Estimates as coefficients on knots, with a root of their covariance."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.exceptions import RemovedDataError
from kernstat.inference.covariance import Spread
from kernstat.inference.pointwise import Pointwise
from kernstat.smoothers.knots.design import pieces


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
    """

    numeric: list[int]
    factors: list[int]
    by_number: int | None
    period: float | None
    cells: Array
    axes: list[list[Array]]
    width: int

    @property
    def sizes(self) -> list[int]:
        """The number of knots in each cell."""
        return [int(np.prod([*map(len, axes)])) for axes in self.axes]

    def knots(self, like: Points) -> Points:
        """Return copies of a point that are moved to each knot, with any multiplier at 1."""
        at = like[np.zeros(sum(self.sizes), np.intp)]
        meshes = (np.meshgrid(*axes, indexing="ij") for axes in self.axes)
        at.x[:, self.numeric] = np.hstack([np.reshape(each, (len(each), -1)) for each in meshes]).T
        at.codes[:, self.factors] = self.cells.repeat(self.sizes, axis=0)
        if self.by_number is not None:
            at.x[:, self.by_number] = 1
        return at

    def entries(self, at: Points) -> tuple[Array, Array]:
        """Return the knots that each point reads, and their shares; NaN outside the data."""
        x = at.x[:, self.numeric] if self.period is None else at.x[:, self.numeric] % self.period
        numbers = np.zeros((len(x), self.width ** x.shape[1]), np.intp)
        shares, starts = np.full(numbers.shape, np.nan), np.cumsum([0, *self.sizes])
        for cell, axes, start in zip(self.cells, self.axes, starts, strict=False):
            own = np.flatnonzero((at.codes[:, self.factors] == cell).all(axis=1))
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


class Joint(NamedTuple):
    """The covariance of the coefficients of the fit, and of the corrected fit.

    Attributes
    ----------
    basis : Basis
        Their columns. Correlations need fewer knots than values do.
    roots : list of ndarray
        For each, an R for which the covariance is RR'.
    own : ndarray
        What is added to its diagonal: the variances of absorbed effects.
    compares : bool
        Whether it holds what clusters share, which a difference needs and a band does not.
    """

    basis: Basis
    roots: list[Array]
    own: Array
    compares: bool = True

    def variances(self, rows: Any) -> Array:
        """Return both variances of some combinations of the coefficients, as two rows."""
        found = np.tile(rows.multiply(rows) @ self.own, (2, 1))
        for variance, root in zip(found, self.roots, strict=True):
            for part in pieces(len(variance), root.shape[1] + 1):
                variance[part] += np.square(rows[part] @ root).sum(axis=1)
        return found


class Table(NamedTuple):
    """The whole fit or one term, at any point.

    Attributes
    ----------
    basis : Basis
        The columns.
    values : ndarray
        The coefficients of the fit and of the corrected fit, as two columns.
    details : dict of ndarray
        The coefficients of what changes slowly: the logarithms of the "variance" over that by
        `joint`, of "n_eff" times the variance, of a new row's "noise" and of the "trials" in a
        window; the inverse of "df"; and the flag "extrapolated".
    joint : Joint or None
        The covariance; None if it has too many knots, or was not saved.
    """

    basis: Basis
    values: Array
    details: dict[str, Array]
    joint: Joint | None

    @classmethod
    def from_state(cls, state: Any) -> Table:
        """Return the table that was stored as plain tuples."""
        basis, values, details, joint = state
        joint = joint and Joint(Basis.from_state(joint[0]), *joint[1:])
        return cls(Basis.from_state(basis), values, details, joint)

    def predict(self, at: Points) -> Array:
        """Return the fit."""
        return self.basis.matrix(at) @ self.values[:, 0]

    @property
    def _usual(self) -> float:
        """A variance in the units of the response."""
        return (
            np.square(self.joint.roots[0], dtype=float).sum(axis=1).mean() + 1e-300
            if self.joint
            else 1.0
        )

    def columns(self, at: Points) -> tuple[Any, Array]:
        """Return the columns of the `details`, and both variances by `joint`, or ones."""
        from scipy.sparse import csr_array, hstack

        joint = self.joint
        variances = joint.variances(joint.basis.matrix(at)) if joint else np.ones((2, len(at)))
        # Degrees of freedom and the like follow the variance, which is not a sum of terms.
        logs = np.log((variances[0] + 1e-300) / self._usual) / 10
        return csr_array(hstack([self.basis.matrix(at), csr_array(logs[:, None])])), variances

    def detail(self, name: str, at: Points) -> Array:
        """Return one of the `details`."""
        return (self.columns(at)[0] @ self.details[name]).T

    def pointwise(self, at: Points) -> Pointwise:
        """Return the estimates with their variances."""
        if not self.details:
            raise RemovedDataError.of("An interval from a file of format 2")
        rows, variances = self.columns(at)
        ratio, inverse, n_eff = ((rows @ self.details[k]).T for k in ("variance", "df", "n_eff"))
        variances = variances * np.exp(ratio)
        df, n_eff = 1 / np.clip(inverse, 1e-15, 10), np.exp(n_eff) / (variances + 1e-300)
        return Pointwise(*map(Spread, (rows[:, :-1] @ self.values).T, variances, df, n_eff))
