"""Summaries of rows that add with ``+``, in any order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.smoothers.cells import locate


class Sums(dict[str, Any]):
    """Named sums. One that is absent is that of no rows."""

    def __add__(self, other: Sums) -> Sums:
        return Sums(self | other | {key: self[key] + other[key] for key in self if key in other})


def totals_by(codes: Array, size: int, x: Any, factors: Array) -> Array:
    """Return the totals by group of a sparse design of equally long rows, times `factors`."""
    width, length = x.shape[1], x.indptr[1]
    places = (x.indices.reshape(-1, length) + (codes * width)[:, None]).ravel()
    values = (x.data.reshape(-1, length) * factors[:, None]).ravel()
    return np.bincount(places, values, size * width).reshape(-1, width)


@dataclass(frozen=True, eq=False)
class ClusterSums:
    """The totals of a sparse design over each cluster.

    Too many clusters are merged at random, with random signs. Unions of independent clusters are
    independent, so the sandwich stays unbiased, and only rests on fewer terms.

    Attributes
    ----------
    keys : ndarray
        The hash of each cluster, or the number of each union.
    scores : ndarray
        The totals of the rows times their scores.
    mass : ndarray or None
        Those of the rows times their weights, while the clusters are few.
    merged : bool
        Whether these are unions.
    """

    keys: Array
    scores: Array
    mass: Array | None
    merged: bool = False

    @classmethod
    def of(cls, keys: Array, codes: Array, x: Any, scores: Array, weights: Any) -> ClusterSums:
        """Sum the rows of a design, given the clusters' hashes and each row's number among them."""
        width, merged = x.shape[1], len(keys) > _most(x.shape[1])
        if merged:
            unions, signs = _unions(keys, width)
            keys, codes, scores = np.arange(_most(width)), unions[codes], scores * signs[codes]
        few = weights is not None and not merged and len(keys) <= sizes.SMALL_ROWS
        summed = partial(totals_by, codes, len(keys), x)
        return cls(keys, summed(scores), summed(weights) if few else None, merged)

    def __add__(self, other: ClusterSums) -> ClusterSums:
        keys, width = np.union1d(self.keys, other.keys), self.scores.shape[1]
        if self.merged or other.merged or len(keys) > _most(width):
            scores = self._in_unions() + other._in_unions()
            return ClusterSums(np.arange(len(scores)), scores, None, True)
        few = len(keys) <= sizes.SMALL_ROWS and self.mass is not None
        scores, mass = np.zeros((len(keys), width)), np.zeros((len(keys) * few, width))
        for each in (self, other):
            rows = np.searchsorted(keys, each.keys)
            scores[rows] += each.scores
            if few and each.mass is not None:
                mass[rows] += each.mass
        return ClusterSums(keys, scores, mass if few else None)

    def _in_unions(self) -> Array:
        from scipy.sparse import csc_array

        if self.merged:
            return self.scores
        count, width = self.scores.shape
        unions, signs = _unions(self.keys, width)
        return csc_array((signs, unions, np.arange(count + 1)), (_most(width), count)) @ self.scores


def _most(width: int) -> int:
    """Return how many clusters are kept apart, beside a design of some width."""
    fewest, most, entries = sizes.CLUSTER_TABLE
    return int(np.clip(entries // width, fewest, most))


def _unions(keys: Array, width: int) -> tuple[Array, Array]:
    """Return the union that each cluster joins, and its sign there."""
    return (keys % np.uint64(_most(width))).astype(np.intp), (keys >> np.uint64(63)) * 2.0 - 1


@dataclass(frozen=True, eq=False)
class Nearest:
    """A frequency table of up to `limit` values. Those of different rows add.

    Attributes
    ----------
    centre : float
        The place.
    limit : int
        The most values.
    values : ndarray
        All those that are less than `radius` away, in order.
    sums : ndarray
        The number of rows at each, their weight and their squared weights, as three rows.
    radius : float
        Infinite while no value has been left out.
    ends : (float, float)
        The least and the greatest of all the values.
    """

    centre: float
    limit: int
    values: Array
    sums: Array
    radius: float = np.inf
    ends: tuple[float, float] = (np.inf, -np.inf)

    @classmethod
    def of(
        cls, x: Array, weights: Array | None, counts: Array | None, centre: float, limit: int
    ) -> Nearest:
        """Count some rows, of which each may stand for several."""
        ends = x.min(initial=np.inf), x.max(initial=-np.inf)
        values, rows = np.unique(x, return_counts=True)
        table = cls(centre, limit, values, np.tile(rows * 1.0, (3, 1)), np.inf, ends)._cut()
        if len(table.values) and (weights is not None or counts is not None):
            kept = np.abs(x - centre) < table.radius
            place = locate(table.values, x[kept])
            w, copies = (np.ones(len(place)) if v is None else v[kept] for v in (weights, counts))
            table.sums[:] = [np.bincount(place, v) for v in (copies, copies * w, copies * w * w)]
        return table

    @property
    def is_whole(self) -> bool:
        """Whether it holds every row."""
        return self.radius == np.inf

    def __add__(self, other: Nearest) -> Nearest:
        values, place = np.unique(np.r_[self.values, other.values], return_inverse=True)
        sums = np.array([np.bincount(place, each) for each in np.c_[self.sums, other.sums]], float)
        ends = min(self.ends[0], other.ends[0]), max(self.ends[1], other.ends[1])
        radius = min(self.radius, other.radius)
        return Nearest(self.centre, self.limit, values, sums, radius, ends)._cut()

    def _cut(self) -> Nearest:
        distances, radius = np.abs(self.values - self.centre), self.radius
        if len(distances) > self.limit:
            radius = min(radius, np.partition(distances, self.limit)[self.limit])
        kept = distances < radius
        values, sums = self.values[kept], self.sums[:, kept]
        return Nearest(self.centre, self.limit, values, sums, radius, self.ends)
