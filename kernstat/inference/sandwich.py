"""Covariances from sums of residuals over clusters, or over runs of times."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points, effective_count
from kernstat.common.parallel import thread_map
from kernstat.inference.covariance import Covariance, Spread, borrowed, rescaled
from kernstat.smoothers.base import Deriv, Rows, Smoother
from kernstat.smoothers.partition import Partition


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

    def by_rows(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        plain = super().by_rows(smoother, at, y, deriv)
        points, coarse, cells = smoother.points if at is None else at, smoother, None
        pairs = 2 * np.nansum(plain.n_eff)
        count = int(max(len(points) * sizes.SANDWICH_PAIRS / 4 / max(pairs, 1), 200))
        if smoother.interpolated and not smoother.linear_terms:
            (coarse, cells), count = smoother.coarse(sizes.SANDWICH_CELLS), sizes.BAND_POINTS
        elif pairs < sizes.SANDWICH_PAIRS or len(points) < 4 * count:
            count = len(points)
        own, members = self, self.groups
        if cells is not None:
            own = self.pooled(cells, smoother.weights)
            members = self._by_cell(cells, smoother.weights, 1.0, power=2)
        root, members = own.root, members.T.tocsr()

        def measure(block: Rows) -> tuple[Array, Array, Array]:
            rows = block.sparse(coarse.nobs)
            totals, squares = rows @ root, rows.multiply(rows)
            ratio = totals.multiply(totals).sum(axis=1) / np.maximum(squares @ own.v, 1e-300)
            return block.points, ratio, self._df(effective_count(squares @ members))

        def ratios(some: Array) -> Array:
            """Return the variance over that of independent rows, and the df."""
            table, blocks = np.empty((2, len(some))), coarse.rows(points[some], deriv)
            parts = map(measure, blocks) if cells is None else thread_map(measure, [*blocks])
            for where, *found in parts:
                table[:, where] = found
            return table

        ratio, df = borrowed(points, count, ratios)
        return plain._replace(variance=plain.variance * ratio, df=df)

    @property
    def apart(self) -> Array:
        """The squared residuals."""
        return self.resid**2

    @property
    def root(self) -> Any:
        """A sparse matrix, with a column for each group, whose square is the covariance."""
        return self.groups.multiply(self.resid[None]).T.tocsr()

    def _df(self, count: Array) -> Array:
        if not self.raw:
            return np.full(len(count), self.df)
        if self.overlap == 1:
            return cluster_df(count, self.df)
        return np.clip(0.6 / self.overlap * count, 2, max(self.df, 2))

    def df_for(self, n_eff: Array) -> Array:
        """Return about the degrees of freedom of estimates that rest on so many rows."""
        count = effective_count(np.diff(self.groups.indptr) * 1.0)
        return self._df(1 / (1 / count + 1 / (n_eff * self.overlap)))

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a sparse design."""
        return design.summed_gram(self._scores(design))

    def _scores(self, design: Any) -> Any:
        return self.groups.multiply((design.weights * self.resid)[None]).tocsr()

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        totals = self.groups @ (rows * self.resid).T
        cov = totals.T @ totals
        cov = cov if isinstance(cov, np.ndarray) else cov.toarray()
        return cov, self._df(effective_count((self.groups @ rows.T**2).T))

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        totals = rows @ self.root
        return totals.multiply(totals).sum(axis=1)

    def under_null(self, resid: Array) -> Sandwich:
        """Return the sandwich of the null model's residuals."""
        return replace(self, resid=resid, df=np.inf, raw=False)

    def unshrunk(self, design: Any, basis: Array) -> Sandwich:
        """Return the sandwich with the level that a null's `basis` took from a large cluster."""
        if self.overlap > 1 or self.groups.shape[0] > sizes.SMALL_ROWS:
            return self
        weighted = self.groups.multiply(design.weights[None]).tocsr()
        mass = weighted @ self.groups.sum(axis=0)
        lost = lost_levels(design.summed(weighted) @ basis.T, weighted @ self.resid, mass)
        return replace(self, resid=self.resid + lost @ self.groups)

    def pooled(self, cells: Partition, weights: Array | None) -> Sandwich:
        """Return the covariance of the weighted means of cells, with `resid` inside `groups`."""
        groups, v = self._by_cell(cells, weights, self.resid), cells.variance(self.v, weights)
        return replace(self, v=v, groups=groups, resid=np.ones(len(v)))

    def _by_cell(self, cells: Partition, weights: Array | None, values: Any, power: int = 1) -> Any:
        """Return each group's total in each cell, of values times a power of the rows' shares."""
        shares = (1.0 if weights is None else weights) / cells.repeat(cells.mass(weights))
        return cells.total_columns(self.groups.multiply((shares**power * values)[None])).tocsr()

    def units(self, design: Any) -> Array | None:
        """Return each group's share of X'W times the residuals; None if they are many."""
        few = self.groups.shape[0] <= sizes.SMALL_ROWS
        return design.summed(self._scores(design)) if few else None

    def wild(self, resid: Array) -> Covariance:
        """Return itself, since its own residuals allow for their leverage."""
        return self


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

    @property
    def apart(self) -> Array:
        """The squared residuals."""
        return self.ways[2].apart

    def _total(self, parts: list[Array]) -> Array:
        """Add up variances. The sum can be tiny or negative by chance, and then one way serves."""
        total, either = parts[0] + parts[1] - parts[2], np.maximum(parts[0], parts[1])
        return np.maximum(total, either) if self.raw else np.where(total > 0, total, either)

    def _df(self, variances: list[Array], df: list[Array]) -> Array:
        """Return the degrees of freedom of the way that has fewer, as far as it matters."""
        shares = [each / (variances[0] + variances[1] + 1e-300) for each in variances[:2]]
        with np.errstate(divide="ignore"):
            return np.minimum(1 / (shares[0] / df[0] + shares[1] / df[1]), max(self.df, 2))

    def by_rows(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        parts = [way.by_rows(smoother, at, y, deriv) for way in self.ways]
        variances = [part.variance for part in parts]
        df = self._df(variances, [part.df for part in parts])
        return parts[0]._replace(variance=self._total(variances), df=df)

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        covs, df = zip(*(way.of(rows) for way in self.ways), strict=True)
        variances = [np.diag(cov) for cov in covs]
        cov = _positive(covs[0] + covs[1] - covs[2], covs[0] + covs[1])
        return rescaled(cov, self._total(variances)), self._df(variances, list(df))

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return self._total([way.contrast(rows) for way in self.ways])

    def df_for(self, n_eff: Array) -> Array:
        """Return about the degrees of freedom of estimates that rest on so many rows."""
        return np.minimum(*(way.df_for(n_eff) for way in self.ways[:2]))

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a sparse design, without negative variances."""
        return two_way_meat(*(way.of_design(design) for way in self.ways))

    def wild(self, resid: Array) -> Covariance:
        """Return the covariance of a wild bootstrap, by the way with fewer clusters."""
        return min(self.ways[:2], key=lambda way: way.groups.shape[0]).wild(resid)

    def under_null(self, resid: Array) -> TwoWay:
        """Return the same of each way."""
        return replace(self, ways=tuple(way.under_null(resid) for way in self.ways))

    def units(self, design: Any) -> Array | None:
        """Return the share of each cluster of either way; None if they are many."""
        few = [part for way in self.ways[:2] if (part := way.units(design)) is not None]
        return np.vstack(few) if few else None


def lost_levels(taken: Array, totals: Array, mass: Array) -> Array:
    """Return what a null model took from each cluster's mean residual, past what is typical.

    The clusters' totals are those of its orthonormal columns, of the residuals and of 1.
    """
    left = 1 - np.minimum(np.square(taken).sum(axis=1) / mass, tuning.MOST_LEVERAGE)
    return (np.sqrt(np.median(left) / left).clip(1) - 1) * totals / mass


def cluster_df(effective: Any, most: float) -> Array:
    """Return the degrees of freedom of a sandwich on an `effective` count of clusters."""
    return np.clip(0.85 * effective - 0.5, 2, max(most, 2))


def clusters_text(counts: list[int], more: Sequence[bool] = (False, False)) -> str:
    """Say how many clusters each way has, or that it has `more`."""
    ways = (
        f"each of {'over ' * over}{count:,} clusters"
        for count, over in zip(counts, more, strict=False)
    )
    few = " So few clusters make standard errors unreliable." * (min(counts) < tuning.FEW_CLUSTERS)
    return f"Rows may be correlated within {', and within '.join(ways)}.{few}"


def two_way_meat(first: Array, second: Array, both: Array) -> Array:
    """Return the covariance from those by each way and by their crossing, with none negative."""
    norm = np.sqrt(np.diag(first + second)) + 1e-150
    values, vectors = np.linalg.eigh((first + second - both) / norm / norm[:, None])
    return (vectors * np.maximum(values, 0)) @ vectors.T * norm * norm[:, None]


def greatest(first: Array, *others: Array) -> Array:
    """Return a covariance under which each estimate has about the greatest of its variances."""
    return first + sum(two_way_meat(each, 0 * each, first) for each in others)


def _positive(cov: Array, fallback: Array) -> Array:
    """Return a covariance matrix unless it has a negative eigenvalue, and otherwise another."""
    scaled = rescaled(cov, np.ones(len(cov)))
    valid = np.isfinite(scaled).all() and (np.diag(cov) > 0).all()
    return cov if valid and np.linalg.eigvalsh(scaled)[0] > -1e-10 else fallback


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
