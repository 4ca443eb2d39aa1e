"""Checked interpolation of fitted values, for data too large to fit at every row.

Boxes start about as wide as their windows. One whose spline is close enough to the fit becomes a
patch; the others give way to smaller ones, which keep their nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, count_terms
from kernstat.common.parallel import thread_map
from kernstat.smoothers.backend import LANES, RAMP, aligned
from kernstat.smoothers.hierarchy import Hierarchy, loops
from kernstat.smoothers.order import ranges


def count_nodes(axes: int) -> int:
    """Return how many nodes a patch has."""
    return {1: 16, 2: 48, 3: 96}.get(axes, max(64 * min(axes - 1, 4), 3 * count_terms(axes, 2)))


def _shares(runs: Array) -> list[slice]:
    """Share out boxes among threads, by their places and their nodes."""
    work = np.cumsum(runs[:, 1] - runs[:, 0] + 500)
    parts = int(min(work[-1] // sizes.LARGE_ROWS + 1, 4))
    ends = np.unique(np.r_[0, work.searchsorted(work[-1] * np.arange(1, parts) / parts), len(work)])
    return list(map(slice, ends[:-1], ends[1:]))


class Patches(NamedTuple):
    """Polyharmonic splines: r⁵ about each node, plus a quadratic.

    The nodes are places, so that none lies where the rows say nothing. Each is the farthest from
    those before it, which takes in corners and strays first.

    Attributes
    ----------
    boxes, runs : ndarray
        The boxes in their hierarchy, and the start and stop of their places.
    places : ndarray
        The nodes of each box.
    frames : ndarray
        For each box: its centre, what scales its offsets, and what then stretches them to ±1.
    nodes : ndarray
        The nodes in those frames.
    inverse : ndarray
        For each box, the map from the values at its nodes to its coefficients.
    """

    boxes: Array
    runs: Array
    places: Array
    frames: Array
    nodes: Array
    inverse: Array

    @classmethod
    def of(cls, tree: Hierarchy, boxes: Array, known: Array) -> Patches:
        """Choose the nodes of some boxes, beginning with any places whose `known` is not -1."""
        d, runs = len(tree.x), np.column_stack([tree.starts[boxes], tree.stops[boxes]])
        low, high = tree.corners[boxes, :d], tree.corners[boxes, d:]
        scale, half = tree.metric / tree.size[boxes, None], (high - low) / 2
        frames = np.stack([low + half, scale, 1 / np.where(half > 0, half * scale, 1)], axis=1)
        count, terms = count_nodes(d), count_terms(d, 2)
        ridge = np.diag(np.r_[np.full(count, -1e-12), np.full(terms, 1e-9)])

        def work(part: slice) -> Patches:
            own, frame = runs[part], frames[part]
            places = np.empty((len(own), count), np.intp)
            space = aligned(int(np.ptp(own, axis=1).max()) // LANES + 1, d + 1, LANES)
            loops().choose(tree.x, tree.metric, own, known, space, RAMP[None], places)
            points = tree.x.take(places, axis=1)
            nodes = np.ascontiguousarray((points.transpose(1, 2, 0) - frame[:, :1]) * frame[:, 1:2])
            system = np.zeros((len(own), len(ridge), len(ridge)))
            loops().equations(points, frame, nodes, _space(d, len(ridge), 0), system)
            system += ridge
            return cls(boxes[part], own, places, frame, nodes, np.linalg.inv(system)[:, :count])

        return cls.joined(list(thread_map(work, _shares(runs))))

    @classmethod
    def joined(cls, parts: Sequence[Patches]) -> Patches:
        """Return the patches of several sets."""
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, chosen: Array) -> Patches:
        """Return those that a mask picks."""
        return self if chosen.all() else Patches(*(each[chosen] for each in self))

    def loo_errors(self, values: Array) -> Array:
        """Return the leave-one-out errors at the last quarter of the nodes, by Rippa's formula."""
        last = np.arange(self.places.shape[1] * 3 // 4, self.places.shape[1])
        centred = values - values[:, :1]
        return (centred[:, None] @ self.inverse)[:, 0, last] / self.inverse[:, last, last]

    def spread(self, x: Array, values: Array, out: Array) -> None:
        """Interpolate each of `values`, which are by box and node, to its row of `out`."""
        values = values.transpose(1, 0, 2)
        coefficients = (values - values[:, :, :1]) @ self.inverse
        coefficients[:, :, values.shape[2]] += values[:, :, 0]
        self._carry(x, coefficients, out, False)

    def collect(self, x: Array, u: Array) -> Array:
        """Apply the transpose of `spread`."""
        sums = np.empty((len(self.boxes), len(u), self.inverse.shape[2]))
        self._carry(x, sums, np.array(u, dtype=float, order="C"), True)
        values = sums @ self.inverse.transpose(0, 2, 1)
        values[:, :, 0] += sums[:, :, values.shape[2]] - values.sum(axis=2)
        return values.transpose(1, 0, 2)

    def _carry(self, x: Array, coefficients: Array, values: Array, backward: bool) -> None:
        def work(part: slice) -> None:
            boxes = (self.runs[part], self.frames[part], self.nodes[part])
            space = _space(len(x), coefficients.shape[2], len(values) * backward)
            loops().carry(x, boxes, coefficients[part], values, space, backward)

        list(thread_map(work, _shares(self.runs)))


def _space(axes: int, terms: int, columns: int) -> tuple[Array, ...]:
    sums = aligned(columns, terms, LANES)
    sums.fill(0.0)
    return aligned(axes, LANES), aligned(terms, LANES), aligned(1, LANES), sums


# By the number of axes, the size of the first boxes over their windows' radius.
FIRST_SIZE = {1: 3.0, 2: 1.4, 3: 1.8}


@dataclass(frozen=True, eq=False)
class Mesh:
    """A linear map from fits at some of the places to all the rows.

    Attributes
    ----------
    tree : Hierarchy
        The places.
    patches : Patches or None
        The boxes in which nodes stand for all the places.
    alone : ndarray
        The places in no patch.
    """

    tree: Hierarchy
    patches: Patches | None
    alone: Array

    @property
    def nodes(self) -> Array:
        """The places that are fitted: those `alone`, and then each patch's."""
        return np.r_[self.alone, self.patches.places.ravel()] if self.patches else self.alone

    def spread(self, values: Array) -> Array:
        """Interpolate each row of `values` from the nodes to all the rows."""
        places, count = self.tree.places, len(self.alone)
        out = np.empty((len(values), len(places)))
        out[:, self.alone] = values[:, :count]
        if self.patches and len(values):
            known = values[:, count:].reshape(len(values), *self.patches.places.shape)
            self.patches.spread(self.tree.x, known, out)
        if places.order is None and len(places) == places.nobs:
            return out
        return np.array([*map(places.repeat, out)]).reshape(len(out), places.nobs)

    def collect(self, u: Array) -> Array:
        """Apply the transpose of `spread`."""
        places = self.tree.places
        if places.order is not None or len(places) < places.nobs:
            u = np.array([*map(places.total, u)])
        parts = [self.patches.collect(self.tree.x, u).reshape(len(u), -1)] if self.patches else []
        return np.hstack([u[:, self.alone], *parts])

    def table(self, known: Array, responses: int) -> Array:
        """Interpolate values, then variances, and last leverages, which stay positive."""
        known = known.copy()
        known[responses:-1] /= known[-1]
        known[-1] = np.log(known[-1])
        table = self.spread(known)
        np.exp(table[-1], out=table[-1])
        np.maximum(table[responses:-1], 0, out=table[responses:-1])
        table[responses:-1] *= table[-1]
        return table

    def repaired(self, leverage: Array, ratio: float = np.inf) -> Mesh:
        """Return the mesh for another estimate, given its leverage at the nodes.

        A patch gives way to its places if those are unknown, or differ by more than a `ratio`.
        """
        if not self.patches:
            return self
        known = leverage[len(self.alone) :].reshape(self.patches.places.shape)
        broken = ~(known.max(axis=1) / ratio <= known.min(axis=1))
        if not broken.any():
            return self
        alone = np.r_[self.alone, ranges(*self.patches.runs[broken].T)]
        return replace(
            self, patches=None if broken.all() else self.patches.where(~broken), alone=alone
        )


def standard_errors(values: Array, variances: Array) -> Array:
    """Return the unit of an error, which without noise is the rounding of all the `values`."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return np.sqrt(variances) + 1e-8 * (high - low) + 1e-14 * abs(high) + 1e-300


class Refinement:
    """Adaptive refinement of the boxes of one fit, which keeps the local fits that it computes.

    Parameters
    ----------
    tree, radii
        The boxes, and the window's radius in each.
    fit : callable
        Given places, returns a table: the values, their variances when σ² is 1, the leverages.
    squares : callable
        Given row numbers and the values there, returns the squared residuals that estimate σ².
    """

    def __init__(self, tree: Hierarchy, radii: Array, fit: Callable, squares: Callable) -> None:
        self.tree, self.radii, self.fit, self.squares = tree, radii, fit, squares
        self._known, self._table = np.full(len(self.tree.places), -1), np.empty((3, 0))

    def fits_at(self, places: Array) -> Array:
        """Return the fit's table at some places, and compute it only where that is new."""
        new = places[self._known[places] < 0]
        if len(new):
            self._known[new] = self._table.shape[1] + np.arange(len(new))
            self._table = np.hstack([self._table, self.fit(new)])
        return self._table[:, self._known[places]]

    def mesh(self, tolerance: float, coarser: Mesh | None = None) -> Mesh:
        """Return the mesh that meets a tolerance in standard errors."""
        tree, count = self.tree, count_nodes(len(self.tree.x))
        if coarser is None:
            wanted = self.radii * FIRST_SIZE.get(len(tree.x), 2.0)
            patches, alone = self._cover(tree.cut((tree.size <= wanted) | (tree.counts <= count)))
        else:
            patches, alone = coarser.patches, coarser.alone
        done = []
        while patches:
            excess = np.nan_to_num(self._errors(patches) / tolerance, nan=np.inf, posinf=np.inf)
            fails = excess > 1
            if not fails.all():
                done.append(patches.where(~fails))
            if not fails.any():
                break
            boxes = patches.boxes[fails]
            # The error falls with about the third or fourth power of the size.
            shrink = np.clip(0.9 * excess[fails] ** -0.3, 0.5, 0.85) ** min(3 / len(tree.x), 1)
            patches, more = self._cover(tree.within(boxes, tree.size[boxes] * shrink))
            alone = np.r_[alone, more]
        return Mesh(tree, Patches.joined(done) if done else None, alone)

    def _cover(self, boxes: Array) -> tuple[Patches | None, Array]:
        """Return the patches of those boxes that are worth one, and the places of the others."""
        tree = self.tree
        few = tree.counts[boxes] <= 1.25 * count_nodes(len(tree.x))
        patches = None if few.all() else Patches.of(tree, boxes[~few], self._known)
        return patches, ranges(tree.starts[boxes[few]], tree.stops[boxes[few]])

    def _errors(self, patches: Patches) -> Array:
        """Return in standard errors how far each patch may be from the fit."""
        places = patches.places
        values, variances, _ = self.fits_at(places.ravel()).reshape(3, *places.shape)
        with np.errstate(all="ignore"):
            errors = np.abs(patches.loo_errors(values))
            scale = self.squares(self.tree.rows_at(places), values).mean(axis=1)[:, None]
            errors /= standard_errors(self._table[0], variances[:, -errors.shape[1] :] * scale)
            typical = np.sqrt((errors**2).mean(axis=1))
            # The variances must be followed too, to a few times the same share of themselves.
            uneven = np.abs(patches.loo_errors(np.log(variances))).max(axis=1) / 3
            return np.max([errors.max(axis=1), 2 * typical, uneven], axis=0)
