"""Products of quadratic B-splines, on a lattice of cells from which the empty parts may be cut."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.common.columns import sparse_rows
from kernstat.common.lazy import cached_property
from kernstat.smoothers.knots.design import pieces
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
        first, steps, parts = np.zeros(len(x), np.intp), np.zeros(1, np.intp), []
        for axis, values, homes in zip(self.axes, x.T, self._homes, strict=True):
            cell, count = homes[cells], len(axis) + 1
            first, steps = first * count + cell, np.add.outer(steps * count, range(3)).ravel()
            parts.append(_splines(axis, cell, values))
        shares = _products([own for own, _ in parts])
        # Outside its cell a point takes the tangent plane, since higher terms would run away.
        for j, (_, onward) in enumerate(parts):
            if len(out := np.flatnonzero(onward.any(axis=0))):
                factors = [onward if k == j else own for k, (own, _) in enumerate(parts)]
                shares[:, out] += _products([each[:, out] for each in factors])
        return (np.cumsum(self.kept, dtype=np.int32) - 1).take(first + steps[:, None]).T, shares.T

    def monomials(self, powers: Array, origin: Array, unit: Array) -> Array:
        """Return the coefficients of some monomials, as columns; exact up to the square of each."""
        found = np.ones((self.size, len(powers)))
        for j, (axis, index) in enumerate(zip(self.axes, np.nonzero(self.kept), strict=True)):
            edges = (np.r_[axis[0], axis, axis[-1]][:, None] - origin[j]) / unit[j]
            ends, middles = edges ** powers[:, j], ((edges[1:] + edges[:-1]) / 2) ** powers[:, j]
            found *= (2 * middles - (ends[1:] + ends[:-1]) / 2)[index]
        return found

    def along(self, axes: tuple[int, ...]) -> Array:
        """Return as columns the coefficients of the splines of only some predictors."""
        codes = np.unique(np.argwhere(self.kept)[:, axes], axis=0, return_inverse=True)[1].ravel()
        return np.eye(codes.max() + 1)[codes]

    def crossed(self, mass: Array) -> Array:
        """Return the splines' `mass` if the predictors were independent, except far from rows."""
        from scipy.ndimage import uniform_filter

        joint = np.zeros(self.kept.shape)
        joint[self.kept] = mass.clip(0) / mass.sum()
        axes = range(joint.ndim)
        product = math.prod(joint.sum(tuple(np.delete(axes, j)), keepdims=True) for j in axes)
        near, expected = (uniform_filter(each, 3, mode="constant") for each in (joint, product))
        return (product * (4 * near / (expected + 1e-15)).clip(1e-6, 1))[self.kept]

    def derivative(self, coefficients: Array, order: int, axis: int) -> Array:
        """Return the coefficients of some splines' derivatives, which differences give exactly."""
        step, values = 0.05 * np.diff(self.axes[axis]).min(), np.zeros(coefficients.shape)
        for k in range(order + 1):
            x = self.probes + (order / 2 - k) * step * (np.arange(len(self.axes)) == axis)
            basis = sparse_rows(*self.basis(x), self.size)
            values += (-1) ** k * math.comb(order, k) * (basis @ coefficients)
        return self.through(values / step**order)

    def through(self, values: Array) -> Array:
        """Return the coefficients that give some values, or columns of them, at the probes."""
        basis = sparse_rows(*self.basis(self.probes), self.size)
        solve = normal_equations(basis, np.ones(self.size), 1e-12)
        return values + solve(basis.T @ (values - basis @ values))


def normal_equations(basis: Any, weights: Array, ridge: Array | float) -> Callable[[Array], Array]:
    """Return what solves X'WX for some columns, in place, with a ridge beside that of rounding.

    Its factor is banded, and LAPACK would take the columns one at a time.
    """
    from scipy.linalg import cholesky_banded
    from scipy.linalg.lapack import dtrtri

    gram, size = (basis.T @ basis.multiply(weights[:, None]).tocsr()).tocoo(), basis.shape[1]
    below = gram.row - gram.col
    band = np.zeros((below.max() + 1, size))
    band[below[below >= 0], gram.col[below >= 0]] = gram.data[below >= 0]
    band[0] = band[0] * (1 + 1e-12) + ridge
    band, steps = cholesky_banded(band, lower=True, check_finite=False), []
    for own in pieces(size, 1 << 15):
        before = slice(gram.col[gram.row >= own.start].min(initial=own.start), own.start)
        rows, columns = np.ogrid[own, before.start : own.stop]
        inside = (rows >= columns) & (rows - columns < len(band))
        links, square = np.hsplit(
            band[(rows - columns) * inside, columns] * inside, [own.start - before.start]
        )
        steps.append((own, before, dtrtri(square, 1)[0], links))

    def solve(columns: Array) -> Array:
        for own, before, inverse, links in steps:
            columns[own] = inverse @ (columns[own] - links @ columns[before])
        for own, before, inverse, links in reversed(steps):
            columns[own] = inverse.T @ columns[own]
            columns[before] -= links.T @ columns[own]
        return columns

    return solve


def _splines(axis: Array, cell: Array, x: Array) -> tuple[Array, Array]:
    """Return the three splines of each value's cell, and what their tangents add past its ends."""
    edges = np.r_[axis[0], axis, axis[-1]]
    before, low, high, after = (edges.take(cell + j) for j in range(4))
    near = np.clip(x, low, high)
    falls, rises = (high - near) / (high - before), (near - low) / (after - low)
    first, last = np.array([falls * (high - near), rises * (near - low)]) / (high - low)
    onward = np.array([-falls, falls - rises, rises]) * (2 * (x - near) / (high - low))
    return np.array([first, 1 - first - last, last]), onward


def _products(factors: list[Array]) -> Array:
    """Return for each point, in a column, the products of one row from each factor."""
    return reduce(lambda a, b: (a[:, None] * b).reshape(3 * len(a), -1), factors)
