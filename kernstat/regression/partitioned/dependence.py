"""The covariance of X'Wy from sums over clusters, or over blocks of a series."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, Chunk, effective_count
from kernstat.data.partitioned.sums import ClusterSums, Sums, mixed
from kernstat.inference.sandwich import cluster_df, clusters_text, two_way_meat
from kernstat.regression.partitioned.scores import Scores
from kernstat.smoothers.grid import locate
from kernstat.smoothers.knots.design import quadratic


class Meat(NamedTuple):
    """The covariance of X'Wy under dependence.

    Attributes
    ----------
    matrices : list of ndarray
        It, unless a series shows no dependence; and after that of two ways, each way's own.
    df : float
        Its degrees of freedom.
    mass : ndarray or None
        X'W1 in each cluster, where they are few.
    note : str
        What it allows for, in words.
    """

    matrices: list[Array]
    df: float
    mass: Array | None
    note: str


@dataclass(frozen=True, eq=False)
class Dependence:
    """The sets of rows whose errors may be correlated: the chunks' clusters, or blocks of time.

    Attributes
    ----------
    time : (int, str) or None
        The predictor that is the time of a series, and its name.
    starts : ndarray or None
        Where each block starts.
    """

    time: tuple[int, str] | None = None
    starts: Array | None = None

    def blocked(self, x: Array, trace: float) -> Dependence:
        """Return it with blocks that are long, yet many to a window of a fit with some tr L."""
        if self.time is None:
            return self
        count = int(np.clip(tuning.BLOCKS_PER_DF * trace, *tuning.TIME_BLOCKS))
        starts = np.quantile(x[:, self.time[0]], np.arange(count) / count, method="lower")
        return Dependence(self.time, np.unique(starts))

    def measure(self, chunk: Chunk, x: Any, scores: Scores) -> Sums:
        """Return the totals of a sparse design in each way of grouping the rows."""
        ways = list(chunk.clusters)
        if self.time is not None and self.starts is not None:
            blocks = locate(self.starts, chunk.points.x[:, self.time[0]])
            ways = [(np.arange(len(self.starts), dtype=np.uint64), blocks)]
        found = (ClusterSums.of(*way, x, scores.total, scores.mass) for way in with_crossing(ways))
        return Sums({f"way {j}": each for j, each in enumerate(found)})

    def meat(
        self, sums: Sums, level: Array, solver: Callable[[], Array] | None, squares: float
    ) -> Meat:
        """Return the covariance.

        X times `level` is 1. A `solver` takes X'Wy to the fit's coefficients, and corrects for
        what the fit takes from each cluster's residuals. `squares` is the sum of the rows' squared
        scores.
        """
        ways: list[ClusterSums] = [value for name, value in sums.items() if name.startswith("way")]
        fewest = min(ways[:2], key=lambda way: len(way.keys))
        if (count := len(fewest.keys)) < 2:
            raise ValueError("cov_type='cluster' needs at least 2 groups, but there is 1.")
        note = clusters_text([len(way.keys) for way in ways[:2]], [way.merged for way in ways])
        if self.time is not None:
            note = f"Standard errors allow for serial dependence in the order of {self.time[1]}"
            ratio = np.square(fewest.scores @ level).sum() / (squares + 1e-300)
            if ratio < 1 + 3 * (2 / count) ** 0.5:
                return Meat([], np.inf, None, f"{note}, of which the data show none.")
            note += f", within each of {count:,} blocks."
        parts = [_sandwich(way, level, solver) for way in ways]
        parts = parts if len(parts) == 1 else [two_way_meat(*parts), *parts[:2]]
        if solver is None:
            return Meat(parts[:1], np.inf, None, note)
        effective = count if fewest.mass is None else effective_count(fewest.mass @ level)
        return Meat(parts, float(cluster_df(effective, count - 1)), fewest.mass, note)


def with_crossing(ways: Sequence[tuple[Array, Array]]) -> list[tuple[Array, Array]]:
    """Return a chunk's clusters, and after two ways those of their crossing."""
    if len(ways) != 2:
        return list(ways)
    (first, rows), (second, columns) = ways
    pairs, codes = np.unique(rows * len(second) + columns, return_inverse=True)
    return [*ways, (mixed(first[pairs // len(second)] ^ mixed(second[pairs % len(second)])), codes)]


def _sandwich(way: ClusterSums, level: Array, solver: Callable[[], Array] | None) -> Array:
    count = len(way.keys)
    factors = np.full(count, count / (count - 1))
    if solver is not None and way.mass is not None:
        own = quadratic(way.mass, solver()) / (way.mass @ level + 1e-300)
        factors /= 1 - np.clip(own, 0, tuning.MOST_LEVERAGE)
    return way.scores.T * factors @ way.scores
