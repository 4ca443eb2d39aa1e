"""Covariances from a model of what rows share: in time, or at one place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.inference.covariance import Covariance, Spread, borrowed, rescaled
from kernstat.inference.sandwich import cluster_groups, greatest
from kernstat.inference.ties import Components
from kernstat.inference.times import Timeline, series_meat
from kernstat.smoothers.base import Deriv, Smoother


@dataclass(frozen=True, eq=False, kw_only=True)
class Serial(Covariance):
    """Errors that are correlated in time. `v` includes the factor that a smooth of time sees.

    Attributes
    ----------
    lines : list of Timeline
        The ways in which the rows form a series; an estimate takes its greatest variance.
    resid : ndarray
        The residuals.
    in_time : bool
        Whether time is a predictor.
    seasonality : ndarray or None
        A short fixed pattern. What an estimate takes up of it counts as error.
    """

    lines: list[Timeline]
    resid: Array
    in_time: bool
    seasonality: Array | None = None

    @property
    def smooth(self) -> Array | None:
        """The rows' variances."""
        return self.apart

    def by_rows(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        plain = super().by_rows(smoother, at, y, deriv)
        points, step = smoother.points if at is None else at, (1 << 22) // smoother.nobs + 1
        count = int(
            np.clip(1e6 / smoother.nobs, 5 if self.in_time and smoother.on_line else 25, 400)
        )

        def ratios(some: Array) -> Array:
            parts = (points[some[j : j + step]] for j in range(0, len(some), step))
            return np.concatenate([self._ratios(smoother.matrix(each, deriv)) for each in parts])

        if not len(points):
            return plain
        return plain._replace(variance=plain.variance * borrowed(points, count, ratios))

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a sparse design."""
        from scipy.sparse import csr_array

        roots = design.weights * np.sqrt(self.v / self.inflation)
        independent, meats = design.weighted_gram(roots**2), []
        for times, process in self.lines:
            step = process.length * len(independent) // sizes.SERIES_TOTALS + 1
            groups = cluster_groups(times // step, 1.0)

            def totals(values: Array, groups: Any = groups) -> Array:
                return np.c_[groups @ values, design.summed(groups.multiply(values[None]).tocsr())]

            scores = totals(design.weights * self.resid) if step > 1 else None
            sums = groups.sum(axis=1), totals(roots), scores
            meats.append(series_meat(process.in_blocks(step), independent, *sums))
        if self.seasonality is None:
            return greatest(*meats)
        leak = design.summed(csr_array((design.weights * self.seasonality)[None]))
        return greatest(*meats) + leak.T @ leak

    def _leak(self, rows: Array) -> Array | float:
        return 0.0 if self.seasonality is None else rows @ self.seasonality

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
        options = [scaled @ scaled.T + line.excess(scaled) for line in self.lines]
        variances = np.max([np.diag(each) for each in options], axis=0)
        return rescaled(options[0], variances + self._leak(rows) ** 2), np.full(len(rows), self.df)

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return super().contrast(rows) * self._ratios(rows.toarray())


@dataclass(frozen=True, eq=False, kw_only=True)
class Shared(Covariance):
    """Errors that are equally correlated within each place of a curve.

    `v` includes that, for an estimate whose l is the same within a place.

    Attributes
    ----------
    plain, own : ndarray
        The variance of each row, and the part that it shares with none but its copies.
    groups : sparse array
        One row for each place, holding the root of the variance that each of its rows shares.
    curve, parts : int, Components
        The curve at whose places most is shared, and how much.
    """

    plain: Array
    own: Array
    groups: Any
    curve: int
    parts: Components

    @property
    def apart(self) -> Array:
        """The rows' variances."""
        return self.plain

    @property
    def smooth(self) -> Array | None:
        """The rows' variances."""
        return self.plain

    def by_rows(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        plain = super().by_rows(smoother, at, y, deriv)
        if not smoother.is_sum or deriv.order:
            return plain
        for block in smoother.rows(smoother.points if at is None else at, deriv):
            plain.variance[block.points] = self._variances(block.sparse(smoother.nobs))
        return plain

    def _variances(self, rows: Any) -> Array:
        return rows**2 @ self.own + ((rows @ self.groups.T) ** 2).sum(axis=1)

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return self._variances(rows)

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, for rows that may vary within a place."""
        totals = self.groups @ rows.T
        return (rows * self.own) @ rows.T + totals.T @ totals, np.full(len(rows), self.df)

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a sparse design."""
        shared = design.summed_gram(self.groups.multiply(design.weights[None]).tocsr())
        return design.weighted_gram(design.weights**2 * self.own) + shared
