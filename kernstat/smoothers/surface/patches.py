"""Boxes in which a spline through a few of the places stands for all the others."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, count_terms
from kernstat.common.parallel import thread_map
from kernstat.smoothers.backend import LANES, aligned, load
from kernstat.smoothers.hierarchy import Hierarchy


def _loops() -> ModuleType:
    return load("kernstat.smoothers.surface.scan.patches")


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
            ramp = np.arange(float(LANES))[None]
            _loops().choose(tree.x, tree.metric, own, known, space, ramp, places)
            points = tree.x.take(places, axis=1)
            nodes = np.ascontiguousarray((points.transpose(1, 2, 0) - frame[:, :1]) * frame[:, 1:2])
            system = np.zeros((len(own), len(ridge), len(ridge)))
            _loops().equations(points, frame, nodes, _space(d, len(ridge), 0), system)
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
            _loops().carry(x, boxes, coefficients[part], values, space, backward)

        list(thread_map(work, _shares(self.runs)))


def _space(axes: int, terms: int, columns: int) -> tuple[Array, ...]:
    sums = aligned(columns, terms, LANES)
    sums.fill(0.0)
    return aligned(axes, LANES), aligned(terms, LANES), aligned(1, LANES), sums
