"""The covariance of the errors, and from it the variance of any l'y."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernstat.arrays import Array, Points, effective_count
from kernstat.inference.serial import LongRun
from kernstat.inference.ties import Components
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.pool import Pool

# Past this many (point, row) pairs a sandwich is computed on a grid.
SANDWICH_PAIRS = 2e8
# With more independent rows than this, a test needs no small-sample corrections.
FEW_UNITS = 4000


class Spread(NamedTuple):
    """Estimates with their variances, degrees of freedom and effective numbers of rows."""

    value: Array
    variance: Array
    df: Array
    n_eff: Array


@dataclass(frozen=True, eq=False)
class Covariance:
    """Errors taken as independent, with a variance for each row.

    Attributes
    ----------
    v : ndarray
        The variance of each row.
    df : float
        The degrees of freedom of the estimate.
    raw : bool
        Whether `v` holds unsmoothed squared residuals, of which each estimate uses only some.
    inflation : float
        The factor for serial dependence that `v` includes.
    scale : float or None
        σ², where `v` is that over each row's weight.
    """

    v: Array
    df: float
    raw: bool = False
    inflation: float = 1.0
    scale: float | None = None

    def spread(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        v = [smoother.unit_variance, self.v] if self.scale is None else [smoother.unit_variance]
        (value,), (norm, *own), _ = smoother.evaluate(at, [y], v, deriv)
        variance = own[0] if self.scale is None else self.scale * norm
        if deriv.order:
            norm = smoother.evaluate(at, v=[smoother.unit_variance]).variances[0]
        n_eff = effective_rows(smoother, norm)
        df = (
            np.minimum(np.maximum(0.5 * n_eff, 2), self.df)
            if self.raw
            else np.full(len(value), self.df)
        )
        return Spread(value, np.maximum(variance, 0), df, n_eff)

    def of(self, rows: Array) -> tuple[Array, float]:
        """Return the covariance matrix of ``rows @ y``, and its degrees of freedom."""
        weighted = rows * self.v
        df = effective_count(weighted * rows).min() if self.raw else np.inf
        return weighted @ rows.T, min(self.df, df)

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return rows.multiply(rows) @ self.v

    def for_tests(self) -> Covariance:
        """Return the covariance that sums the scores of a test."""
        return self

    def wild(self, resid: Array) -> Covariance:
        """Return the covariance of a wild bootstrap of some residuals."""
        return replace(self, v=resid**2 * self.inflation, scale=None)

    def pooled(self, pool: Pool, weights: Array | None) -> Covariance:
        """Return the covariance of the weighted means of pools of rows."""
        return replace(self, v=pool.variance(self.v, weights))

    def noise(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` draws of errors with this covariance."""
        return rng.standard_normal((count, len(self.v))) * np.sqrt(self.v)

    def contributions(self, design: Any, scores: Array) -> Array | None:
        """Return each independent unit's share of ``design.T @ scores``; None if they are many."""
        if len(scores) > FEW_UNITS:
            return None
        return (design.columns() * (scores * self.inflation**0.5)).T

    def of_scores(self, design: Any, scores: Array) -> Array:
        """Return the covariance matrix of ``design.T @ scores``."""
        return design.gram(scores * scores * self.inflation)


@dataclass(frozen=True, eq=False, kw_only=True)
class Serial(Covariance):
    """Autoregressive errors. A smooth sees only their long-run variance, which `v` includes.

    Attributes
    ----------
    times : ndarray
        The rank of each row's time.
    process : LongRun
        The autoregression.
    """

    times: Array
    process: LongRun

    def of(self, rows: Array) -> tuple[Array, float]:
        """Return the covariance matrix of ``rows @ y``, for rows that may vary at any frequency."""
        scaled, counts = rows * np.sqrt(self.v / self.inflation), np.bincount(self.times)
        series = np.array([np.bincount(self.times, row) for row in scaled]) / np.sqrt(counts)
        length = 1 << (len(counts) + 200).bit_length()
        excess = np.fft.irfft(np.fft.rfft(series, length) * (self.process.spectrum(length) - 1))
        return scaled @ scaled.T + series @ excess[:, : len(counts)].T, self.df


@dataclass(frozen=True, eq=False, kw_only=True)
class Shared(Covariance):
    """Errors that are equally correlated within each place, which `v` includes for a smooth.

    Attributes
    ----------
    places : Pool
        The rows of each place.
    plain : ndarray
        The variance of each row.
    parts : Components
        What the rows of a place share.
    """

    places: Pool
    plain: Array
    parts: Components

    def of(self, rows: Array) -> tuple[Array, float]:
        """Return the covariance matrix of ``rows @ y``, for rows that may vary within a place."""
        scaled = rows * np.sqrt(self.plain)
        totals, share = self.places.total(scaled.T), self.parts.correlation
        return (
            1 - share
        ) * self.parts.copies * scaled @ scaled.T + share * totals.T @ totals, self.df

    def for_tests(self) -> Covariance:
        """Return the covariance that takes each place as a cluster."""
        groups = cluster_groups(self.places.repeat(np.arange(len(self.places.starts))), 1.0)
        return Sandwich(self.v, self.df, groups=groups, resid=np.sqrt(self.plain))


@dataclass(frozen=True, eq=False, kw_only=True)
class Sandwich(Covariance):
    """Errors that may be correlated within groups of rows, which may overlap.

    Clusters are such groups. Newey and West's estimator is the one whose groups are all the runs
    of maxlags + 1 times. `v` holds the variances that would hold under independence.

    Attributes
    ----------
    groups : sparse array
        One row for each group, holding a common factor where a row belongs to it.
    resid : ndarray
        The residuals.
    overlap : int
        The number of groups that each row belongs to.
    """

    groups: Any
    resid: Array
    overlap: int = 1

    def spread(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        plain = super().spread(smoother, at, y, deriv)
        points = smoother.points if at is None else at
        pairs = 2 * np.nansum(plain.n_eff)
        count = int(max(len(points) * SANDWICH_PAIRS / 4 / max(pairs, 1), 200))
        if pairs < SANDWICH_PAIRS or len(points) < 4 * count:
            variance, df = self._sum(smoother, points, deriv)
            return plain._replace(variance=variance, df=df)
        from scipy.spatial import KDTree

        # The ratio to the independent variance changes slowly, so a point borrows its neighbour's.
        place = np.column_stack([points.x / (points.x.std(axis=0) + 1e-300), 1e6 * points.codes])
        some = np.argsort(place[:, 0])[np.linspace(0, len(points) - 1, count).astype(int)]
        variance, df = self._sum(smoother, points[some], deriv)
        nearest = KDTree(place[some]).query(place)[1]
        ratio = variance / np.maximum(plain.variance[some], 1e-300)
        return plain._replace(variance=plain.variance * ratio[nearest], df=df[nearest])

    def _sum(self, smoother: Smoother, at: Points, deriv: Deriv) -> tuple[Array, Array]:
        variance, df = np.empty((2, len(at)))
        members = self.groups.T.tocsr()
        for block in smoother.rows(at, deriv):
            rows = block.sparse(smoother.nobs)
            variance[block.points] = self._squares(rows, members)
            df[block.points] = self._df(effective_count(rows.multiply(rows) @ members))
        return variance, df

    def _squares(self, rows: Any, members: Any) -> Array:
        scaled = rows.copy()
        scaled.data *= self.resid[rows.indices]
        totals = scaled @ members
        return totals.multiply(totals).sum(axis=1)

    def _df(self, count: Array) -> Array:
        if not self.raw:
            return np.full(len(count), self.df)
        return np.clip(0.6 * count / self.overlap, 2, self.df)

    def of(self, rows: Array) -> tuple[Array, float]:
        """Return the covariance matrix of ``rows @ y``, and its degrees of freedom."""
        totals = self.groups @ (rows * self.resid).T
        return totals.T @ totals, self._df(effective_count((self.groups @ rows.T**2).T)).min()

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return self._squares(rows, self.groups.T.tocsr())

    def pooled(self, pool: Pool, weights: Array | None) -> Covariance:
        """Return the covariance of the weighted means of pools, with `resid` inside `groups`."""
        shares = (1.0 if weights is None else weights) / pool.repeat(pool.mass(weights))
        groups = pool.total_columns(self.groups.multiply((shares * self.resid)[None])).tocsr()
        v = pool.variance(self.v, weights)
        return replace(self, v=v, groups=groups, resid=np.ones(len(v)))

    def noise(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` draws of the residuals, with one multiplier for each group."""
        return (rng.standard_normal((count, self.groups.shape[0])) @ self.groups) * self.resid

    def contributions(self, design: Any, scores: Array) -> Array | None:
        """Return each group's share of ``design.T @ scores``; None if they are many."""
        if self.groups.shape[0] > FEW_UNITS * self.overlap:
            return None
        return design.premultiplied(self.groups.multiply(scores[None]).tocsr())

    def of_scores(self, design: Any, scores: Array) -> Array:
        """Return the covariance matrix of ``design.T @ scores``."""
        return design.premultiplied_gram(self.groups.multiply(scores[None]).tocsr())


def effective_rows(smoother: Smoother, norm: Array) -> Array:
    """Return how many rows a plain mean needs to have the variance `norm` times σ²."""
    return 1 / (norm * smoother.mean_weight)


def cluster_groups(codes: Array, factor: float) -> Any:
    """Return the membership matrix of clusters, for a variance multiplied by `factor`."""
    from scipy.sparse import csr_array

    return csr_array((np.full(len(codes), factor**0.5), (codes, np.arange(len(codes)))))


def bartlett_groups(times: Array, maxlags: int) -> Any:
    """Return the membership matrix that gives Bartlett's weights to the autocovariances."""
    from scipy.sparse import csc_array

    width = maxlags + 1
    runs = (times[:, None] + np.arange(width)).ravel()
    starts = np.arange(len(times) + 1) * width
    return csc_array((np.full(len(runs), width**-0.5), runs, starts)).tocsr()
