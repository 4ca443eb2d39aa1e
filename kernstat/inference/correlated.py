"""Covariances from a model of what rows share: in time, or at one place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.inference.covariance import Covariance, Spread, borrowed, rescaled
from kernstat.inference.sandwich import Sandwich, cluster_groups
from kernstat.inference.ties import Components
from kernstat.inference.times import Timeline, blocks
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.partition import Partition


@dataclass(frozen=True, eq=False, kw_only=True)
class Serial(Covariance):
    """Errors that are correlated in time. `v` includes the factor that a smooth of time sees.

    Attributes
    ----------
    lines : list of Timeline
        The ways in which the rows form a series; an estimate takes its greatest variance.
    in_time : bool
        Whether time is a predictor.
    seasonality : ndarray or None
        A short fixed pattern. What an estimate takes up of it counts as error.
    """

    lines: list[Timeline]
    in_time: bool
    seasonality: Array | None = None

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
        return plain._replace(variance=plain.variance * borrowed(points, count, ratios))

    def of_design(self, design: Any) -> None:
        """Return None, since each series must be whole."""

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
        return self._of(scaled @ scaled.T, [line.excess(scaled) for line in self.lines], rows)

    def of_combinations(self, rows: Any) -> tuple[Array, Array]:
        """Return the same for rows that give only their products, and their totals by group."""
        v = self.v / self.inflation
        excess = [line.of_totals(rows.totals(line.times, np.sqrt(v))) for line in self.lines]
        return self._of(rows.gram(v), excess, rows)

    def _of(self, plain: Array, excess: list[Array], rows: Any) -> tuple[Array, Array]:
        options = [plain + each for each in excess]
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
    places : Partition
        The rows of each place.
    plain : ndarray
        The variance of each row.
    parts : Components
        What the rows of a place share.
    """

    places: Partition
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
        own = (1 - share) * self.parts.copies * scaled @ scaled.T
        return own + share * totals.T @ totals, np.full(len(rows), self.df)

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a sparse design."""
        scaled, share = design.weights * np.sqrt(self.plain), self.parts.correlation
        own = (1 - share) * self.parts.copies * design.weighted_gram(scaled**2)
        return own + share * design.summed_gram(self.places.sums(scaled))

    def for_tests(self) -> Covariance:
        """Return the covariance that takes each place as a cluster."""
        groups = cluster_groups(self.places.repeat(np.arange(len(self.places.starts))), 1.0)
        return Sandwich(self.v, self.df, groups=groups, resid=np.sqrt(self.plain))
