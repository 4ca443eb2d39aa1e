"""Products of quadratic B-splines, on a lattice of cells from which the empty parts may be cut."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.common.columns import sparse_rows
from kernstat.common.lazy import cached_property
from kernstat.smoothers.knots.terms import intervals


@dataclass(frozen=True, eq=False)
class Lattice:
    """The splines on some cells. Each has a knot at its centre, which is Greville's point.

    Attributes
    ----------
    axes : sequence of ndarray
        The edges of the cells along each predictor.
    kept : ndarray
        Which splines there are. A point in a cell that lacks some continues the nearest whole one.
    """

    axes: Sequence[Array]
    kept: Array

    @classmethod
    def over(cls, axes: Sequence[Array], x: Array) -> Lattice:
        """Return all the splines if they are few, and else those that reach some points."""
        from scipy.ndimage import maximum_filter

        few = math.prod(len(each) + 1 for each in axes) <= sizes.MAX_KNOTS
        used = np.full([len(each) - 1 for each in axes], few)
        used[tuple(map(intervals, axes, x.T))] = True
        return cls(axes, maximum_filter(np.pad(used, 1), 3))

    @cached_property
    def size(self) -> int:
        """The number of splines."""
        return int(self.kept.sum())

    @cached_property
    def _homes(self) -> Array:
        """At each spline, the index along each axis of the nearest cell that has all its own."""
        from scipy.ndimage import distance_transform_edt, minimum_filter

        whole = minimum_filter(self.kept, 3, mode="constant")
        return distance_transform_edt(~whole, return_distances=False, return_indices=True) - 1

    @cached_property
    def probes(self) -> Array:
        """For each spline a point of a whole cell. The values there determine the coefficients."""
        columns = []
        for axis, index, homes in zip(self.axes, np.nonzero(self.kept), self._homes, strict=True):
            cell = homes[self.kept]
            columns.append(axis[cell] + np.diff(axis)[cell] * (0.1 + 0.4 * (index - cell)))
        return np.column_stack(columns)

    @cached_property
    def centres(self) -> list[Array]:
        """The knots along each axis."""
        return [np.r_[axis[0], (axis[1:] + axis[:-1]) / 2, axis[-1]] for axis in self.axes]

    @cached_property
    def knots(self) -> Array:
        """The knot of each spline."""
        return np.column_stack([*map(np.take, self.centres, np.nonzero(self.kept))])

    def basis(self, x: Array) -> tuple[Array, Array]:
        """Return the splines that each point reads, and their values."""
        cells = tuple(each + 1 for each in map(intervals, self.axes, x.T))
        first, steps, shares = np.zeros(len(x), np.intp), np.zeros(1, np.intp), np.ones((1, len(x)))
        for axis, values, homes in zip(self.axes, x.T, self._homes, strict=True):
            cell, count = homes[cells], len(axis) + 1
            first, steps = first * count + cell, np.add.outer(steps * count, range(3)).ravel()
            shares = (shares[:, None] * _splines(axis, cell, values)).reshape(len(steps), len(x))
        return (np.cumsum(self.kept, dtype=np.int32) - 1).take(first + steps[:, None]).T, shares.T

    def monomials(self, powers: Array, origin: Array, unit: Array) -> Array:
        """Return the coefficients of some monomials, as columns; exact up to the square of each."""
        found = np.ones((self.size, len(powers)))
        for j, (axis, index) in enumerate(zip(self.axes, np.nonzero(self.kept), strict=True)):
            edges = (np.r_[axis[0], axis, axis[-1]][:, None] - origin[j]) / unit[j]
            ends, middles = edges ** powers[:, j], ((edges[1:] + edges[:-1]) / 2) ** powers[:, j]
            found *= (2 * middles - (ends[1:] + ends[:-1]) / 2)[index]
        return found

    def through(self, values: Array) -> Array:
        """Return the coefficients that give some values, or columns of them, at the probes."""
        from scipy.linalg import cho_solve

        basis = sparse_rows(*self.basis(self.probes), self.size)
        factor = cholesky(basis, np.ones(self.size), 1e-12)
        return values + cho_solve(factor, basis.T @ (values - basis @ values), check_finite=False)


def cholesky(basis: Any, weights: Array, ridge: Array | float) -> Any:
    """Return the factor of X'WX for a sparse X, with a ridge beside that of its rounding."""
    from scipy.linalg import cho_factor

    gram = (basis.T @ basis.multiply(weights[:, None]).tocsr()).toarray(order="F")
    np.fill_diagonal(gram, np.diag(gram) * (1 + 1e-12) + ridge)
    return cho_factor(gram, overwrite_a=True, check_finite=False)


def _splines(axis: Array, cell: Array, x: Array) -> Array:
    """Return the three splines of each value's cell, as straight lines past the next cells."""
    edges = np.r_[axis[0], axis, axis[-1]]
    before, low, high, after = (edges.take(cell + j) for j in range(4))
    near = np.clip(x, before, after)
    first = (high - near) * (high - near - 2 * (x - near)) / ((high - before) * (high - low))
    last = (near - low) * (near - low + 2 * (x - near)) / ((after - low) * (high - low))
    return np.array([first, 1 - first - last, last])
