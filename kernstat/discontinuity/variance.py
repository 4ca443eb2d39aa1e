"""The variance of a jump, from the residuals of the polynomials on each side."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, combinations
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


class Repeats(NamedTuple):
    """How many like rows each entry sums, the rows in all, and any clusters, where -1 is none."""

    counts: Array | float
    nobs: int
    ways: list[Array] | None = None


def variance_of(
    row: Array,
    resid: Array,
    errors: ErrorModel,
    leverage: Leverage,
    spent: int,
    repeats: Repeats | None = None,
) -> Variance:
    """Return the variance of l'y, from the residuals of a fit with `spent` coefficients."""
    counts, n, ways = repeats or Repeats(1.0, len(resid))
    # Its squares then add up to those of the rows.
    root = counts**0.5
    row = row / root if repeats else row
    if errors.cov_type == "cluster":
        covariance = _clustered(resid * root, errors, leverage, ways or errors.ways(), n, spent)
    elif errors.cov_type == "HAC":
        covariance = _serial(resid * root, errors, leverage, root)
    else:
        df = np.inf
        if errors.bias_correction:
            # Bell and McCaffrey's: few rows carry most of an estimate at an edge.
            shares = (row / (np.abs(row).max() + 1e-300)) ** 2
            df = max(float(shares.sum() ** 2 / (shares @ (shares / counts) + 1e-300)), 2)
        covariance = Covariance(_squares(resid, errors.cov_type, leverage, counts, n, spent), df)
    value, dfs = covariance.of(row[None])
    return Variance(float(value[0, 0]), float(dfs[0]))


def _squares(
    resid: Array, cov_type: str, leverage: Leverage, counts: Array | float, n: int, spent: int
) -> Array:
    if cov_type in ("HC0", "HC1"):
        return resid**2 * (n / max(n - spent, 1) if cov_type == "HC1" else 1)
    kept = np.maximum(1 - leverage(None) / counts, 1e-8)
    return resid**2 / (kept * kept if cov_type == "HC3" else kept)


def _clustered(
    resid: Array, errors: ErrorModel, leverage: Leverage, labelled: list[Array], n: int, spent: int
) -> Covariance:
    ways = []
    for labels in labelled:
        codes, first = combinations([labels + 1], len(resid)), int(labels.min() < 0)
        count = int(codes.max()) + 1 - first
        if errors.bias_correction:
            own = resid / np.sqrt(1 - np.clip(leverage(codes), 0, tuning.MOST_LEVERAGE))
            groups = cluster_groups(codes, 1)[first:]
            ways.append(Sandwich(own, count - 1, True, groups=groups, resid=own))
        else:
            factor = count / max(count - 1, 1) * (n - 1) / max(n - spent, 1)
            groups = cluster_groups(codes, factor)[first:]
            ways.append(Sandwich(resid, np.inf, groups=groups, resid=resid))
    if len(ways) == 1:
        return ways[0]
    return TwoWay(resid, max(ways[0].df, ways[1].df), errors.bias_correction, ways=tuple(ways))


def _serial(
    resid: Array, errors: ErrorModel, leverage: Leverage, root: Array | float
) -> Covariance:
    assert errors.groups is not None
    times = errors.groups - errors.groups.min()
    lags = errors.maxlags
    if lags is None:
        lags = _lag_length(np.bincount(times, resid * root))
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
