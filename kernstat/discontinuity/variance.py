"""The variance of a jump, from the residuals of the polynomials on each side."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.arrays import Array, combinations, effective_count
from kernstat.inference.covariance import Covariance
from kernstat.inference.errors import ErrorModel
from kernstat.inference.sandwich import Sandwich, TwoWay, bartlett_groups, cluster_groups

Leverage = Callable[[Array | None], Array]


class Variance(NamedTuple):
    """A variance, and its degrees of freedom."""

    value: float
    df: float

    def plus(self, other: Variance) -> Variance:
        """Return the sum, with Satterthwaite's degrees of freedom."""
        if not other.value:
            return self
        total = self.value + other.value
        shares = sum((each.value / total) ** 2 / each.df for each in (self, other))
        return Variance(total, 1 / shares if shares else np.inf)


def variance_of(
    row: Array, resid: Array, errors: ErrorModel, leverage: Leverage, spent: int
) -> Variance:
    """Return the variance of l'y, from the residuals of a fit with `spent` coefficients."""
    if errors.cov_type == "cluster":
        covariance = _clustered(resid, errors, leverage, spent)
    elif errors.cov_type == "HAC":
        covariance = _serial(resid, errors, leverage)
    else:
        # Bell and McCaffrey's degrees of freedom: few rows carry most of an estimate at an edge.
        df = max(float(effective_count(row * row)), 2) if errors.bias_correction else np.inf
        covariance = Covariance(_squares(resid, errors.cov_type, leverage, spent), df)
    value, dfs = covariance.of(row[None])
    return Variance(float(value[0, 0]), float(dfs[0]))


def _squares(resid: Array, cov_type: str, leverage: Leverage, spent: int) -> Array:
    if cov_type in ("HC0", "HC1"):
        return resid**2 * (len(resid) / max(len(resid) - spent, 1) if cov_type == "HC1" else 1)
    kept = np.maximum(1 - leverage(None), 1e-8)
    return resid**2 / (kept * kept if cov_type == "HC3" else kept)


def _clustered(resid: Array, errors: ErrorModel, leverage: Leverage, spent: int) -> Covariance:
    ways, n = [], len(resid)
    for labels in errors.ways():
        codes = combinations([labels], n)
        count = int(codes.max()) + 1
        if errors.bias_correction:
            own = resid / np.sqrt(1 - np.clip(leverage(codes), 0, tuning.MOST_LEVERAGE))
            ways.append(Sandwich(own, count - 1, True, groups=cluster_groups(codes, 1), resid=own))
        else:
            factor = count / max(count - 1, 1) * (n - 1) / max(n - spent, 1)
            ways.append(Sandwich(resid, np.inf, groups=cluster_groups(codes, factor), resid=resid))
    if len(ways) == 1:
        return ways[0]
    return TwoWay(resid, max(ways[0].df, ways[1].df), errors.bias_correction, ways=tuple(ways))


def _serial(resid: Array, errors: ErrorModel, leverage: Leverage) -> Covariance:
    assert errors.groups is not None
    times = errors.groups - errors.groups.min()
    lags = _lag_length(np.bincount(times, resid)) if errors.maxlags is None else errors.maxlags
    groups = bartlett_groups(times, lags)
    if not errors.bias_correction:
        return Sandwich(resid, np.inf, groups=groups, resid=resid)
    resid = resid / np.sqrt(1 - np.clip(leverage(times), 0, tuning.MOST_LEVERAGE))
    return Sandwich(resid, np.inf, True, groups=groups, resid=resid, overlap=lags + 1)


def _lag_length(sums: Array) -> int:
    """Return Andrews' lag length for Bartlett's weights, under a first-order autoregression."""
    rho = np.clip(sums[1:] @ sums[:-1] / (sums @ sums or 1.0), 0, 0.97)
    lags = 1.1447 * (len(sums) * (2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
    return int(min(lags, len(sums) / 4))
