"""The distinct values that lie nearest to some place, with the rows at each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.grid import locate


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
