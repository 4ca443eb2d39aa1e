"""Estimate the covariance of the errors in the way that `cov_type` asks."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernstat.common.arrays import Array, combinations
from kernstat.inference.correlated import Serial, Shared
from kernstat.inference.covariance import Covariance
from kernstat.inference.delta import interval_df
from kernstat.inference.sandwich import Sandwich, TwoWay, bartlett_groups, cluster_groups
from kernstat.inference.ties import count_copies, has_ties, variance_components
from kernstat.inference.times import is_trend, seasonality_of, time_axis, timelines
from kernstat.inference.variance import VarianceFunction
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.order import Order
from kernstat.smoothers.pilots import smooth_part

COV_TYPES = ("local", "nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """What is assumed about the errors.

    Attributes
    ----------
    cov_type : str
        One of `COV_TYPES`.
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
    least_scale : float
        The least that σ² can be.
    time : str or None
        What orders the rows under "HAC", in words.
    sampled : bool
        Whether the weights are sampling weights, which say nothing of a row's variance.
    counts : ndarray or None
        How many real rows each stands for, if it is only a stand-in.
    """

    cov_type: str
    bias_correction: bool
    groups: Array | None = None
    maxlags: int | None = None
    scale: float | None = None
    selected: bool = False
    least_scale: float = 0.0
    time: str | None = None
    sampled: bool = False
    counts: Array | None = None

    def in_order(self, order: Order) -> ErrorModel:
        """Return the model with its groups in the smoother's order."""
        return replace(self, groups=order.sort(self.groups))

    def estimate(
        self, whole: Fit, variance: VarianceFunction, seasonality: Array | None
    ) -> Covariance:
        """Return the covariance. `variance` is that of the residuals, less any `seasonality`."""
        fit, source = whole.working, variance.fit
        unit = fit.base.unit_variance
        if self.scale is not None and self.cov_type in ("local", "nonrobust"):
            return self.with_ties(whole, Covariance(self.scale * unit, np.inf, scale=self.scale))
        if self.cov_type == "nonrobust":
            return Covariance(fit.scale * unit, interval_df(fit), scale=fit.scale)
        if self.cov_type.startswith("HC"):
            return self._squared_residuals(source)
        v = variance(None)
        if self.least_scale:
            v = np.maximum(v, self.least_scale)
        v = v if fit.base.weights is None else v * unit
        if self.cov_type == "local":
            return self.with_ties(whole, Covariance(v, variance.df))
        assert self.groups is not None
        if self.cov_type == "cluster":
            ways = [self._clustered(source, v, codes) for codes in self.ways()]
            if len(ways) == 1:
                return ways[0]
            return TwoWay(v, max(ways[0].df, ways[1].df), self.bias_correction, ways=tuple(ways))
        if self.maxlags is not None:
            groups = bartlett_groups(self.groups, self.maxlags)
            resid = source.resid / self._kept_share(source, self.maxlags + 1)
            df = source.delta1 if self.bias_correction else np.inf
            return Sandwich(
                v, df, self.bias_correction, groups=groups, resid=resid, overlap=self.maxlags + 1
            )
        steady = fit if seasonality is None else replace(fit, y=fit.y - seasonality)
        lines, in_time = timelines(steady, source, self.groups, v), time_axis(fit.base, self.groups)
        plain = all(line.process.is_white and line.process.autocov[0] == 1 for line in lines)
        if plain and seasonality is None:
            return Covariance(v, variance.df)
        df = max(1 / (1 / max(variance.df, 1) + 1 / min(line.process.df for line in lines)), 2)
        ratio = 1.0
        if in_time is not None:
            trace = max(float(source.hat.sum()) / (fit.base.points.groups().max() + 1), 3.0)
            ratio = max(max(line.process.fitted_share(trace) for line in lines), 1e-3)
        return Serial(
            v * ratio,
            df,
            inflation=ratio,
            lines=lines,
            in_time=in_time is not None,
            seasonality=seasonality,
        )

    def is_trend(self, smoother: Smoother) -> bool:
        """Return whether the rows are a series whose time is the one numeric predictor."""
        return (
            self.cov_type == "HAC" and self.groups is not None and is_trend(smoother, self.groups)
        )

    def seasonality(self, fit: LinearFit) -> Array | None:
        """Return at each row any short pattern of a series, unless a lag length is given."""
        wanted = self.maxlags is None and self.is_trend(fit.base)
        return seasonality_of(smooth_part(fit)) if wanted else None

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

    def looks_for_ties(self, fit: Fit) -> bool:
        """Return whether there are ties, and what they share is allowed for, as by default."""
        return self.cov_type == "local" and fit.base.window.automatic and has_ties(fit.base)

    def with_ties(self, whole: Fit, independent: Covariance) -> Covariance:
        """Return a covariance with what tied rows share."""
        fit = whole.working
        if not self.looks_for_ties(fit):
            return independent
        base, v, copies = fit.base.local(), independent.v, count_copies(fit.base, whole.observed)
        parts = variance_components(base, smooth_part(fit).y, base.weighted(v), copies, self.counts)
        if not parts.shared and copies == 1:
            return independent
        # The fit has taken some of what is shared out of the residuals.
        v = v * np.clip(parts.own + parts.shared, 1.0, 1.5)
        places, inflation = base.places, parts.inflation(base.places, base.weights, self.counts)
        # Each place gives about 0.4 of a degree of freedom to the part that is shared.
        typical = float(np.median(inflation[places.firsts]))
        part = max(1 - copies / typical, 0)
        # The variance function too rests on fewer independent rows.
        rows = copies + max(typical - copies, 0) * parts.correlation
        df = max(1 / (rows / independent.df + part**2 / (0.4 * len(places.starts)) + 1e-300), 4)
        return Shared(v * inflation, float(df), places=places, plain=v, parts=parts)

    def _squared_residuals(self, fit: LinearFit) -> Covariance:
        v = fit.resid**2
        if self.cov_type == "HC1":
            v *= fit.base.nobs / fit.delta1 if fit.delta1 else np.nan
        elif self.cov_type != "HC0":
            v /= np.maximum(1 - fit.hat, 1e-8) ** (1 if self.cov_type == "HC2" else 2)
        return Covariance(v, fit.delta1 if self.bias_correction else np.inf, self.bias_correction)

    def _clustered(self, fit: LinearFit, v: Array, codes: Array) -> Sandwich:
        count, n, smoother = codes.max() + 1, fit.base.nobs, fit.smoother
        # Effects nested in the clusters take nothing from a cluster's score.
        nested = sum(
            np.ptp(codes[column != 0]) == 0
            for column in smoother.points.columns.each()
            if column.any()
        )
        absorbed = nested >= count / 2
        left = fit.delta1 + nested * absorbed
        groups = cluster_groups(codes, count / max(count - 1, 1) * (n - 1) / max(left, 1))
        if not self.bias_correction:
            return Sandwich(v, np.inf, groups=groups, resid=fit.resid)
        if count == n:
            leverage = fit.hat
        elif absorbed:
            # The level of each cluster has gone, which leaves the curve's shape.
            leverage = np.minimum(_cluster_leverage(smoother.local(), codes), 3 / count)
        else:
            leverage = _cluster_leverage(smoother, codes)
        resid = fit.resid / np.sqrt(1 - np.clip(leverage, 0, 0.8))
        return Sandwich(v, count - 1, True, groups=groups, resid=resid)

    def _kept_share(self, fit: LinearFit, run: int) -> Array | float:
        """Return the factor by which the fit shrinks the sum of a run of residuals."""
        return np.sqrt(1 - np.clip(fit.hat * run, 0, 0.5)) if self.bias_correction else 1.0


def _cluster_leverage(smoother: Smoother, codes: Array) -> Array:
    """Return about how much of each row's fitted value comes from its own cluster."""
    # Signs that are constant within clusters cancel what the other clusters give.
    probes = int(np.clip(2e6 / len(codes), 2, 24))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (probes, codes.max() + 1))
    # Numbering clusters by their first row keeps their names from mattering.
    rank = np.argsort(np.argsort(np.unique(codes, return_index=True)[1]))
    signs = signs[:, rank[codes]]
    own = (smoother.roughly(list(signs)) * signs).mean(axis=0)
    return (np.bincount(codes, own) / np.bincount(codes))[codes]
