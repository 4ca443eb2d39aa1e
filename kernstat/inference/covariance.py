"""The covariance of the errors, and from it the variance of any l'y."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, Points, effective_count
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.partition import Partition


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
    pulled : bool
        Whether raw squares are drawn the more to the variance function, the fewer they are.
    """

    v: Array
    df: float
    raw: bool = False
    inflation: float = 1.0
    scale: float | None = None
    pulled: bool = False

    @cached_property
    def _meats(self) -> dict[Any, Array]:
        return {}

    def meat(self, design: Any) -> Array:
        """Return `of_design`, computed once."""
        if design not in self._meats:
            with serial_blas():
                self._meats[design] = self.of_design(design)
        return self._meats[design]

    def spread(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        if (design := smoother.design) is None:
            return self.by_rows(smoother, at, y, deriv)
        knots: Any = smoother
        squares = design.weighted_gram(design.weights) if design.is_random else design.gram
        variance, norm = knots.variances(at, deriv, [self.meat(design), squares])
        if deriv == VALUE:
            variance += knots.effects_variance(at, self.v)
            norm += 0 if design.is_random else knots.effects_variance(at, smoother.unit_variance)
        # One term rests on about as many rows as its share of the degrees of freedom.
        traces = (knots.traces[own].sum() for own in knots.layout.slices)
        rows = design.nobs / (max(traces, default=0) + 1)
        n_eff = effective_rows(smoother, np.maximum(norm, 1e-300))
        n_eff = np.full(len(norm), rows) if deriv.order else np.minimum(n_eff, design.nobs)
        df = self.df_for(np.minimum(n_eff, rows))
        return Spread(smoother.apply(at, y, deriv), np.maximum(variance, 0), df, n_eff)

    def by_rows(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return the same from the weights l of the rows."""
        v = [smoother.unit_variance, self.v] if self.scale is None else [smoother.unit_variance]
        (value,), (norm, *own), _ = smoother.evaluate(at, [y], v, deriv)
        variance = own[0] if self.scale is None else self.scale * norm
        if deriv.order:
            norm = smoother.evaluate(at, v=[smoother.unit_variance]).variances[0]
        n_eff = effective_rows(smoother, norm)
        return Spread(value, np.maximum(variance, 0), self.df_for(n_eff), n_eff)

    def df_for(self, n_eff: Array) -> Array:
        """Return the degrees of freedom of estimates that rest on so many rows."""
        if not self.raw:
            return np.full(len(n_eff), self.df)
        # Rows without events count for next to nothing, but take the variance function's value.
        n_eff = np.maximum(n_eff, 1)
        steadier = (1 + self.pulled * tuning.LEVERAGE_PULL / n_eff) ** 2
        return np.minimum(np.maximum(0.5 * n_eff * steadier, 2), self.df)

    def df_of(self, design: Any, weights: Array, n_eff: float) -> float:
        """Return those of some combinations of X'Wy together, which rest on so many rows."""
        return self.df_for(np.array([n_eff]))[0]

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a sparse design."""
        if self.scale is not None:
            return self.scale * design.gram
        return design.weighted_gram(design.weights**2 * self.v)

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        weighted = rows * self.v
        df = effective_count(weighted * rows) if self.raw else np.full(len(rows), np.inf)
        return weighted @ rows.T, np.minimum(self.df, df)

    @property
    def is_diagonal(self) -> bool:
        """Whether the errors are independent, as in no subclass that does not say so."""
        return type(self) is Covariance

    @property
    def apart(self) -> Array:
        """The rows' own variances, with which `of` would agree if they were independent."""
        return self.v / self.inflation

    @property
    def smooth(self) -> Array | None:
        """The rows' variances, if they come from a function of the smooth's predictors alone."""
        is_smooth = self.is_diagonal and not (self.raw or self.pulled) and self.scale is None
        return self.v if is_smooth else None

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return rows.multiply(rows) @ self.v

    def wild(self, resid: Array) -> Covariance:
        """Return the covariance of a wild bootstrap of some residuals."""
        return Covariance(resid**2 * self.inflation, self.df)

    def unshrunk(self, design: Any, basis: Array) -> Covariance:
        """Return the covariance with the level that a null's `basis` took from a large cluster."""
        return self

    def under_null(self, resid: Array) -> Covariance | None:
        """Return the covariance for a score test, from the null model's residuals; or None."""
        return Covariance(resid**2, np.inf) if self.is_diagonal and self.scale is None else None

    def pooled(self, cells: Partition, weights: Array | None) -> Covariance:
        """Return the covariance of the weighted means of cells of rows."""
        return replace(self, v=cells.variance(self.v, weights))

    @property
    def root(self) -> Any:
        """The standard deviation of each row; or a sparse matrix whose square is the covariance."""
        return np.sqrt(self.v)

    def units(self, design: Any) -> Array | None:
        """Return each cluster's share of X'W times the residuals, if there are a few clusters."""
        return None


def rescaled(cov: Array, variances: Array) -> Array:
    """Return a covariance matrix with the same correlations and other variances."""
    own = np.diag(cov)
    factors = np.sqrt(np.maximum(variances, 0) / np.where(own > 0, own, np.inf))
    return cov * factors * factors[:, None]


def borrowed(points: Points, count: int, compute: Callable[[Array], Array]) -> Array:
    """Compute something that changes slowly at `count` points; the rest take a neighbour's."""
    if len(points) <= count:
        return compute(np.arange(len(points)))
    from scipy.spatial import KDTree

    place = np.column_stack([points.x / (points.x.std(axis=0) + 1e-300), 1e6 * points.codes])
    some = np.argsort(place[:, 0])[np.linspace(0, len(points) - 1, count).astype(int)]
    return compute(some)[..., KDTree(place[some]).query(place)[1]]


def effective_rows(smoother: Smoother, norm: Array) -> Array:
    """Return how many rows a plain mean needs to have the variance `norm` times σ²."""
    return 1 / np.maximum(norm * smoother.mean_weight, 1e-300)
