"""The covariance of the errors, and from it the variance of any l'y."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernstat.arrays import Array, Points, effective_count
from kernstat.inference.ties import Components
from kernstat.inference.times import Timeline, blocks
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

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        weighted = rows * self.v
        df = effective_count(weighted * rows) if self.raw else np.full(len(rows), np.inf)
        return weighted @ rows.T, np.minimum(self.df, df)

    @property
    def smooth(self) -> Array | None:
        """The rows' variances, if they come from a function of the smooth's predictors alone."""
        return None if self.raw or self.scale is not None else self.v / self.inflation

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
    """Errors that are correlated in time. `v` includes the factor that a smooth of time sees.

    Attributes
    ----------
    lines : list of Timeline
        The ways in which the rows form a series; an estimate takes its greatest variance.
    in_time : bool
        Whether time is a predictor.
    rhythm : ndarray or None
        A short fixed pattern. What an estimate takes up of it counts as error.
    """

    lines: list[Timeline]
    in_time: bool
    rhythm: Array | None = None

    def spread(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        plain = super().spread(smoother, at, y, deriv)
        points, step = smoother.points if at is None else at, (1 << 22) // smoother.nobs + 1
        count = int(
            np.clip(1e6 / smoother.nobs, 5 if self.in_time and smoother.on_line else 25, 400)
        )

        def ratios(some: Array) -> Array:
            parts = (points[some[j : j + step]] for j in range(0, len(some), step))
            return np.concatenate([self._ratios(smoother.matrix(each, deriv)) for each in parts])

        if not len(points):
            return plain
        return plain._replace(variance=plain.variance * _borrowed(points, count, ratios))

    def _leak(self, rows: Array) -> Array | float:
        return 0.0 if self.rhythm is None else rows @ self.rhythm

    def _ratios(self, rows: Array) -> Array:
        """Return the variance of each row of l times y, over that which `v` gives."""
        scaled = np.nan_to_num(rows) * np.sqrt(self.v)
        excess = [np.diag(line.excess(scaled)) for line in self.lines]
        total = np.max(excess, axis=0) + self.inflation * self._leak(np.nan_to_num(rows)) ** 2
        ratios = 1 + total / (np.einsum("ij,ij->i", scaled, scaled) + 1e-300)
        return np.maximum(ratios, 1e-3) / self.inflation

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, for rows that may vary at any frequency."""
        scaled = rows * np.sqrt(self.v / self.inflation)
        plain = scaled @ scaled.T
        options = [plain + line.excess(scaled) for line in self.lines]
        variances = np.max([np.diag(each) for each in options], axis=0)
        return rescaled(options[0], variances + self._leak(rows) ** 2), np.full(len(rows), self.df)

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return super().contrast(rows) * self._ratios(rows.toarray())

    def for_tests(self) -> Covariance:
        """Return the covariance that sums the scores of a test."""
        if not self.in_time:
            groups = cluster_groups(blocks(self.lines[0].times), 1.0)
            return Sandwich(self.v, self.df, groups=groups, resid=np.sqrt(self.v))
        # The scores hold each row's whole variance, though not what its date's rows share.
        ratios = [
            line.process.fitted_share(8)
            / (line.process.autocov[0] if line.process.length == len(self.v) else 1)
            for line in self.lines
        ]
        return Covariance(self.v, self.df, inflation=max(*ratios, 1.0))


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

    @property
    def smooth(self) -> Array | None:
        """The rows' variances."""
        return self.plain

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, for rows that may vary within a place."""
        scaled = rows * np.sqrt(self.plain)
        totals, share = self.places.total(scaled.T), self.parts.correlation
        return (
            1 - share
        ) * self.parts.copies * scaled @ scaled.T + share * totals.T @ totals, np.full(
            len(rows), self.df
        )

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

        def ratios(some: Array) -> Array:
            variance, df = self._sum(smoother, points[some], deriv)
            return np.array([variance / np.maximum(plain.variance[some], 1e-300), df])

        ratio, df = _borrowed(points, count, ratios)
        return plain._replace(variance=plain.variance * ratio, df=df)

    @property
    def smooth(self) -> None:
        """None, since every residual counts."""

    @property
    def root(self) -> Any:
        """A sparse matrix, with a column for each group, whose square is the covariance."""
        return self.groups.multiply(self.resid[None]).T.tocsr()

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
        share = 0.6 / self.overlap if self.overlap > 1 else 0.85
        return np.clip(share * count - (self.overlap == 1) / 2, 2, max(self.df, 2))

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        totals = self.groups @ (rows * self.resid).T
        return totals.T @ totals, self._df(effective_count((self.groups @ rows.T**2).T))

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return self._squares(rows, self.groups.T.tocsr())

    def pooled(self, pool: Pool, weights: Array | None) -> Sandwich:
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


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoWay(Covariance):
    """Errors that may be correlated within either of two sets of clusters.

    The variance is Cameron, Gelbach and Miller's: that of each way, less that of their crossing.

    Attributes
    ----------
    ways : tuple of Sandwich
        The first way, the second and their crossing.
    """

    ways: tuple[Sandwich, ...]

    def _total(self, parts: list[Array]) -> Array:
        """Add up variances. The sum can be tiny or negative by chance, and then one way serves."""
        total, either = parts[0] + parts[1] - parts[2], np.maximum(parts[0], parts[1])
        return np.maximum(total, either) if self.raw else np.where(total > 0, total, either)

    def _df(self, variances: list[Array], df: list[Array]) -> Array:
        """Return the degrees of freedom of the way that has fewer, as far as it matters."""
        shares = [each / (variances[0] + variances[1] + 1e-300) for each in variances[:2]]
        with np.errstate(divide="ignore"):
            return np.minimum(1 / (shares[0] / df[0] + shares[1] / df[1]), max(self.df, 2))

    def spread(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        parts = [way.spread(smoother, at, y, deriv) for way in self.ways]
        variances = [part.variance for part in parts]
        df = self._df(variances, [part.df for part in parts])
        return parts[0]._replace(variance=self._total(variances), df=df)

    @property
    def smooth(self) -> None:
        """None, since every residual counts."""

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        covs, df = zip(*(way.of(rows) for way in self.ways), strict=True)
        variances = [np.diag(cov) for cov in covs]
        cov = _positive(covs[0] + covs[1] - covs[2], covs[0] + covs[1])
        return rescaled(cov, self._total(variances)), self._df(variances, list(df))

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return self._total([way.contrast(rows) for way in self.ways])

    def wild(self, resid: Array) -> Covariance:
        """Return the covariance of a wild bootstrap, by the way with fewer clusters."""
        return min(self.ways[:2], key=lambda way: way.groups.shape[0]).wild(resid)

    def contributions(self, design: Any, scores: Array) -> Array | None:
        """Return the share of each cluster of either way; None if they are many."""
        parts = [way.contributions(design, scores) for way in self.ways[:2]]
        few = [part for part in parts if part is not None]
        return np.vstack(few) if few else None

    def of_scores(self, design: Any, scores: Array) -> Array:
        """Return the covariance matrix of ``design.T @ scores``."""
        first, second, both = (way.of_scores(design, scores) for way in self.ways)
        return first + second - both


def _positive(cov: Array, fallback: Array) -> Array:
    """Return a covariance matrix unless it has a negative eigenvalue, and otherwise another."""
    scaled = rescaled(cov, np.ones(len(cov)))
    valid = np.isfinite(scaled).all() and (np.diag(cov) > 0).all()
    return cov if valid and np.linalg.eigvalsh(scaled)[0] > -1e-10 else fallback


def rescaled(cov: Array, variances: Array) -> Array:
    """Return a covariance matrix with the same correlations and other variances."""
    own = np.diag(cov)
    factors = np.sqrt(np.maximum(variances, 0) / np.where(own > 0, own, np.inf))
    return cov * factors * factors[:, None]


def _borrowed(points: Points, count: int, compute: Callable[[Array], Array]) -> Array:
    """Compute something that changes slowly at `count` points; the rest take a neighbour's."""
    if len(points) <= count:
        return compute(np.arange(len(points)))
    from scipy.spatial import KDTree

    place = np.column_stack([points.x / (points.x.std(axis=0) + 1e-300), 1e6 * points.codes])
    some = np.argsort(place[:, 0])[np.linspace(0, len(points) - 1, count).astype(int)]
    return compute(some)[..., KDTree(place[some]).query(place)[1]]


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
