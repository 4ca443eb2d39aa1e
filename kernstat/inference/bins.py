"""The means of bins of rows, with intervals that allow for what the rows share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.inference.covariance import Covariance
from kernstat.inference.pointwise import t_quantile


class Means(NamedTuple):
    """The mean predictor and response of each bin, and the latter's variance with its df.

    For a 0/1 response `size` is the number of independent rows that a bin is worth; else NaN.
    """

    x: Array
    mean: Array
    variance: Array
    df: Array
    size: Array

    @classmethod
    def of(cls, sums: Array, origin: float) -> Means:
        """Return the means of independent rows, given their `bin_sums`."""
        rows, mass, x, y, others, squares, first, second = sums
        y, size = y / mass, mass**2 / squares
        df = np.where(rows > 1, np.maximum(size - 1, 1), np.nan)
        variance = np.maximum(second - 2 * y * first + y * y * squares, 0) / mass**2 * (df + 1) / df
        if others.any():
            return cls(x / mass, origin + y, variance, df, size * np.nan)
        return cls(x / mass, np.clip(origin + y, 0, 1), variance, np.full(len(y), np.inf), size)

    def dependent(self, effects: Array | float, df: Array | float) -> Means:
        """Return the means under some design effects, which are estimated with `df`."""
        df = np.minimum(self.df, df)
        return self._replace(variance=self.variance * effects, df=df, size=self.size / effects)

    def limits(self, alpha: float) -> tuple[Array, Array]:
        """Return the intervals; for a 0/1 response, Wilson's."""
        critical, share = t_quantile(self.df, alpha), self.mean
        if np.isnan(self.size).all():
            reach = critical * np.sqrt(self.variance)
            return share - reach, share + reach
        pull = critical**2 / self.size
        reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)


def bin_sums(
    codes: Array, count: int, x: Array, y: Array, origin: float, w: Array, repeats: Array | None
) -> Array:
    """Return sums for each bin that add across chunks. `origin` is a typical response."""
    squares, rest = w * w if repeats is None else w * w / repeats, y - origin
    columns = repeats, w, w * x, w * rest, y * (1 - y) != 0, squares, squares * rest
    return np.array([np.bincount(codes, each, count) for each in (*columns, squares * rest**2)])


def default_count(rows: int) -> int:
    """Return a number of bins with enough rows in each to estimate a proportion."""
    return int(np.clip(rows // 20, 4, 20))


def equal_bins(x: Array, count: int) -> Array:
    """Return the edges between about `count` bins of equal size. Tied rows stay together."""
    values, ties = np.unique(x, return_counts=True)
    cuts = ((np.cumsum(ties) - ties / 2) * count / len(x)).astype(int)
    starts = np.flatnonzero(np.diff(cuts)) if len(ties) > count else np.arange(len(ties) - 1)
    return np.maximum(
        values[starts] / 2 + values[starts + 1] / 2, np.nextafter(values[starts], np.inf)
    )


def binned(x: Array, y: Array, weights: Array | None, edges: Array) -> Means:
    """Return the means between some edges, as if the rows were independent."""
    codes, origin = edges.searchsorted(x, "right"), float(np.median(y[:: len(y) // 1000 + 1]))
    w = np.ones(len(x)) if weights is None else np.maximum(weights / weights.max(), 1e-100)
    return Means.of(bin_sums(codes, len(edges) + 1, x, y, origin, w, None), origin)


def design_effects(
    covariance: Covariance, x: Array, weights: Array | None, edges: Array
) -> tuple[Array, Array]:
    """Return by how much dependence multiplies the variance of each bin's mean, and the df of that.

    `x` and `weights` are of all the covariance's rows; x is NaN for those that are in no bin.
    """
    found = np.tile([[1.0], [np.inf]], len(edges) + 1)
    if not covariance.is_diagonal:
        codes, apart = np.where(np.isnan(x), -1, edges.searchsorted(x, "right")), covariance.apart
        for j in range(len(edges) + 1):
            row = np.where(codes == j, 1.0 if weights is None else weights, 0)
            (variance,), (df,) = covariance.of(row[None])
            if (independent := row**2 @ apart) > 0:
                found[:, j] = variance[0] / independent, df
    return found[0], found[1]
