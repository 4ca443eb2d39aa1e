"""What is assumed about the errors."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, combinations
from kernstat.inference.ties import Distinct, has_ties
from kernstat.inference.times import Trend
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.order import Order


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """What is assumed about the errors.

    Attributes
    ----------
    cov_type : str
        How their covariance is estimated.
    bias_correction : bool
        Whether intervals are centred on the corrected fit, and allow for small samples.
    groups : ndarray or None
        The cluster of each row, in two columns for two ways; or for "HAC" the rank of its time.
    maxlags : int or None
        The lag length of Newey and West's estimator.
    scale : float or None
        σ² where it is known, as for a binomial or Poisson response.
    selected : bool
        Whether the window was chosen from the same data.
    least_scale, per_weight : float
        For counts, the least of them above 0, up to 1; and the most events that a row expects for a
        unit of its working weight. They give the `floor` of the dispersion.
    is_count : bool
        False where that floor is of amounts, whose dispersion has a unit.
    time : str or None
        What orders the rows under "HAC", in words.
    sampled : bool
        Whether the weights are sampling weights, which say nothing of a row's variance.
    copies : float or None
        How often the typical row occurs, once that has been counted.
    options : dict
        Any other `cov_kwds`, as they were given.
    """

    cov_type: str
    bias_correction: bool
    groups: Array | None = None
    maxlags: int | None = None
    scale: float | None = None
    selected: bool = False
    least_scale: float = 0.0
    per_weight: float = 0.0
    is_count: bool = True
    time: str | None = None
    sampled: bool = False
    copies: float | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def in_order(self, order: Order) -> ErrorModel:
        """Return the model with its groups in the smoother's order."""
        return replace(self, groups=order.sort(self.groups))

    def counted(self, fit: Fit) -> ErrorModel:
        """Return the model with the `copies` of a fit's rows. Groups count them by themselves."""
        if self.copies is not None:
            return self
        smooths = fit.base.smooths()
        tied = self.groups is None and smooths and all(map(has_ties, smooths))
        return replace(self, copies=Distinct.of(fit.base.points, fit.y).copies() if tied else 1.0)

    def trend(self, fit: LinearFit) -> Trend | None:
        """Return the rows as a series, if they are one and time has a curve of its own."""
        if self.cov_type != "HAC" or self.groups is None:
            return None
        return Trend.of(fit, self.groups)

    def seasonality(self, fit: LinearFit) -> Array | None:
        """Return at each row any short pattern of a series, unless a lag length is given."""
        trend = self.trend(fit) if self.maxlags is None else None
        return trend and trend.seasonality()

    @property
    def is_modelled(self) -> bool:
        """Whether one scale gives every row's variance, so that its residual is not needed."""
        return self.cov_type == "nonrobust" or bool(self.scale and self.cov_type == "local")

    def ways(self) -> list[Array]:
        """Return the clusters; or with two ways, those of each and of their crossing."""
        assert self.groups is not None
        if self.groups.ndim == 1:
            return [self.groups]
        return [*self.groups.T, combinations(self.groups.T, len(self.groups))]

    @property
    def weighting(self) -> str:
        """How rows count in the variance function: by their weight, unless that is a precision.

        A count's squared Pearson residual is wild where it expects next to no events.
        """
        return "heavy" if self.sampled or self.least_scale else "precisions"

    def floor(self, weights: Any) -> Any:
        """Return the least dispersion of counts that have some working weights.

        A count that is 0 or at least c, with a mean m, has a variance of at least m(c - m). So a
        stretch without events cannot pass for one without noise.
        """
        return self.least_scale and np.maximum(self.least_scale - self.per_weight * weights, 0)

    def row_variances(
        self, squares: Array, shares: Array, hat: Array, smooth: Any, weights: Any
    ) -> Array:
        """Return each row's own variance at a weight of 1, from its squared residual.

        Under "local" that is drawn a little to the `smooth` variance function; and by up to one
        row more where few events are expected, whose residuals tell little.
        """
        if self.cov_type.startswith("HC"):
            return squares / np.maximum(1 - hat, 1e-8) ** max(int(self.cov_type[2]) - 1, 0)
        floor, pull = self.floor(weights), tuning.POOLED_PULL[self.sampled]
        if not self.sampled:
            pull = (
                pull + tuning.LEVERAGE_PULL * np.maximum(hat, 0) + floor / (self.least_scale or 1)
            )
        return (squares + pull * np.maximum(smooth, floor)) / (shares + pull)

    def level(self, nobs: float, df: float) -> float:
        """Return what multiplies the `row_variances`, given the residual df."""
        return nobs / (df or np.nan) if self.cov_type == "HC1" else 1.0
