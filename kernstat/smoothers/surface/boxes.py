"""Boxes of rows, each with a grid of nodes, and interpolation within them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array
from kernstat.smoothers.surface.polynomials import exponents, monomials

# By the number of axes: a box's nodes along each, and the degree of its polynomial.
GRIDS = {1: (25, 6), 2: (7, 4), 3: (5, 3)}
CHUNK = 1 << 13


class Grid(NamedTuple):
    """A box's polynomial: its exponents, and the maps to it and to its misfit from the nodes."""

    powers: Array
    fit: Array
    misfit: Array


@cache
def _grid(axes: int) -> Grid:
    side, degree = GRIDS[axes]
    powers = exponents(degree, (degree,) * axes)
    basis = monomials(np.array(list(product(np.linspace(-1, 1, side), repeat=axes))).T, powers)
    fit = np.linalg.pinv(basis)
    return Grid(powers, fit, np.eye(len(fit)) - fit @ basis)


class Boxes(NamedTuple):
    """Boxes of one size.

    Between the nodes, a value is that of the least squares polynomial, plus its misfit at the
    nodes interpolated linearly. The misfit follows the kinks and the jitter of a span's radius.

    Attributes
    ----------
    x : ndarray
        The predictors of all the data, with a row for each axis.
    rows, counts : ndarray
        The rows, box by box, and how many each box has.
    low : ndarray
        The low corner of each box, with a row for each axis.
    width : ndarray
        Their width along each axis.
    nodes : ndarray
        The numbers of the nodes of each box, as a grid; -1 until they are fitted.
    """

    x: Array
    rows: Array
    counts: Array
    low: Array
    width: Array
    nodes: Array

    @property
    def grid(self) -> Grid:
        """The polynomial."""
        return _grid(len(self.x))

    @property
    def starts(self) -> Array:
        """Where each box's rows start."""
        return np.cumsum(self.counts) - self.counts

    def at_nodes(self, values: Array) -> Array:
        """Return each row of `values` by box and node."""
        return values[:, self.nodes.reshape(len(self.nodes), -1)]

    def where(self, chosen: Array) -> Boxes:
        """Return the boxes that a mask picks."""
        rows = self.rows if chosen.all() else self.rows[np.repeat(chosen, self.counts)]
        counts, low, nodes = self.counts[chosen], self.low[:, chosen], self.nodes[chosen]
        return Boxes(self.x, rows, counts, low, self.width, nodes)

    def halved(self, axis: int) -> Boxes:
        """Return the lower halves along an axis, and then the upper. They keep their nodes."""
        half = self.width * (np.arange(len(self.x)) == axis) / 2
        upper = self.x[axis].take(self.rows) >= np.repeat(self.low[axis] + half[axis], self.counts)
        above = np.add.reduceat(upper, self.starts, dtype=np.intp)
        old = np.moveaxis(self.nodes, axis + 1, 0)
        nodes = np.full((2 * len(self.nodes), *self.nodes.shape[1:]), -1)
        middle = len(old) // 2
        np.moveaxis(nodes, axis + 1, 0)[::2] = np.hstack([old[: middle + 1], old[middle:]])
        return Boxes(
            self.x,
            np.concatenate([self.rows[~upper], self.rows[upper]]),
            np.concatenate([self.counts - above, above]),
            np.hstack([self.low, self.low + half[:, None]]),
            self.width - half,
            nodes,
        )

    def places(self, rows: Array, box: Array) -> Array:
        """Return where some rows lie in their boxes, from -1 to 1 along each axis."""
        axes = zip(self.x, self.low, self.width, strict=True)
        return np.array([(x.take(rows) - low.take(box)) * (2 / w) - 1 for x, low, w in axes])

    def spread(self, values: Array, out: Array) -> None:
        """Interpolate each row of `values`, from the nodes to these boxes' columns of `out`."""
        known = self.at_nodes(values)
        coefficients, misfits = known @ self.grid.fit, known @ self.grid.misfit
        for rows, basis, parts, corners, shares in self._chunks():
            smooth = np.hstack([coefficients[:, box] @ basis[:, part] for box, part in parts])
            for row, polynomial, misfit in zip(out, smooth, misfits, strict=True):
                row[rows] = polynomial + np.einsum("ij,ij->j", misfit.take(corners), shares)

    def collect(self, u: Array, out: Array) -> None:
        """Add the transpose of `spread` to `out`."""
        sums = np.zeros((len(u), len(self.nodes), len(self.grid.powers)))
        misfits = np.zeros((len(u), len(self.nodes), len(self.grid.misfit)))
        for rows, basis, parts, corners, shares in self._chunks():
            weights = u.take(rows, axis=1)
            for box, part in parts:
                sums[:, box] += weights[:, part] @ basis[:, part].T
            for misfit, weight in zip(misfits, weights, strict=True):
                np.add.at(misfit.ravel(), corners.ravel(), (shares * weight).ravel())
        totals = sums @ self.grid.fit.T + misfits @ self.grid.misfit
        for row, known in zip(out, totals, strict=True):
            row += np.bincount(self.nodes.ravel(), known.ravel(), len(row))

    def _chunks(self) -> Iterator[tuple[Array, Array, list[tuple[int, slice]], Array, Array]]:
        """Yield rows that fit the cache: their basis, each box's part, and their nearest nodes."""
        owners, side = np.repeat(np.arange(len(self.counts)), self.counts), self.nodes.shape[1]
        for start in range(0, len(owners), CHUNK):
            rows, box = self.rows[start : start + CHUNK], owners[start : start + CHUNK]
            places, corners, shares = self.places(rows, box), box[None], np.ones((1, 1))
            for place in (places + 1) * ((side - 1) / 2):
                below = np.minimum(place.astype(np.intp), side - 2)
                corners, upper = corners * side + below, shares * (place - below)
                corners = np.vstack([corners, corners + 1])
                shares = np.vstack([shares - upper, upper])
            cuts = np.searchsorted(box, np.arange(box[0], box[-1] + 2)).tolist()
            parts = [(each, slice(*ends)) for each, ends in enumerate(pairwise(cuts), box[0])]
            yield rows, monomials(places, self.grid.powers), parts, corners, shares
