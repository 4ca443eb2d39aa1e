"""Estimate the covariance of the errors in the way that `cov_type` asks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, combinations, effective_count
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.inference.correlated import Serial, Shared
from kernstat.inference.covariance import Covariance
from kernstat.inference.delta import interval_df
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import is_overdispersed
from kernstat.inference.mixed import Loaded, Mixed, with_effects
from kernstat.inference.sandwich import Sandwich, TwoWay, bartlett_groups, cluster_groups
from kernstat.inference.ties import Sharing, has_ties
from kernstat.inference.times import serial_df, time_axis, timelines
from kernstat.inference.variance import (
    VarianceFunction,
    design_effect,
    linear_factor,
    row_weights,
    variance_function,
    weighted_scale,
)
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.knots.effects import Levels, sparse_levels
from kernstat.smoothers.pilots import partial_fit


@dataclass(frozen=True, eq=False)
class Residuals:
    """A `fit`, the least squares fit whose residuals give its variances, and what is assumed."""

    fit: Fit
    raw: LinearFit
    errors: ErrorModel
    shifts: Array | None = None

    @cached_property
    def seasonality(self) -> Array | None:
        """Any short pattern of a series, at each row."""
        return self.errors.seasonality(self.fit.working)

    @cached_property
    def source(self) -> LinearFit:
        """The fit to the response less that pattern."""
        return self.steady(self.raw)

    def steady(self, fit: LinearFit) -> LinearFit:
        """Return a fit without any short pattern of a series."""
        return fit if self.seasonality is None else replace(fit, y=fit.y - self.seasonality)

    @cached_property
    def _plain(self) -> VarianceFunction:
        return variance_function(self.source)

    @cached_property
    def variance(self) -> VarianceFunction:
        """σ²(x). In a default window, weights that are clearly no precisions are not taken so."""
        source, heavy = self.source, self.errors.weighting == "heavy"
        if not heavy and self.fit.base.weights is not None and self._automatic:
            squares = source.squares / (self._plain(None) * source.shares.clip(0.05) + 1e-300)
            heavy = design_effect(self.fit.working, np.nan_to_num(squares), False) > 1
        return variance_function(source, "heavy") if heavy else self._plain

    @cached_property
    def of_new_rows(self) -> VarianceFunction:
        """The same for a new row, of which any pattern is part."""
        if self.errors.sampled:
            return variance_function(self.raw, "ignored")
        if self.seasonality is not None:
            return variance_function(self.raw, self.errors.weighting)
        return self.variance if self.errors.least_scale else self._plain

    @cached_property
    def smooth(self) -> Array:
        """The variance of each row, by the variance function."""
        v, base = self.variance(None), self.raw.base
        if base.design is None:
            v = v * linear_factor(self.source, v, None)
        v = (
            np.maximum(v, self.errors.floor(row_weights(self.raw)))
            if self.errors.least_scale
            else v
        )
        return v if base.weights is None else v * base.unit_variance

    @cached_property
    def is_poisson_in_waves(self) -> bool:
        """Whether counts show no overdispersion, and a few rows hold most of their events.

        Those few would decide a smooth variance function, and leave it next to no df.
        """
        if not (self.errors.least_scale and self.errors.is_count):
            return False
        rows = effective_count(row_weights(fit := self.source))
        return bool(rows < len(fit.y) / 3) and not is_overdispersed(weighted_scale(fit), rows)

    @cached_property
    def _automatic(self) -> list[int]:
        return [j for j, each in enumerate(self.fit.base.smooths()) if each.window.automatic]

    @cached_property
    def tied_curves(self) -> list[int]:
        """The curves that have ties, where what they share is allowed for, as it is by default."""
        smooths = self.fit.base.smooths() if self.errors.cov_type == "local" else []
        return [j for j in self._automatic if smooths and has_ties(smooths[j], self.fit.within)]

    @serial_blas()
    def covariance(self) -> Covariance:
        """Return the covariance of the errors."""
        random = self.raw.base.points.random is not None
        usual = _mixed if random else ESTIMATORS[self.errors.cov_type].covariance
        return self.fit.covariance(self.errors, partial(usual, self))


def _constant(residuals: Residuals) -> Covariance:
    fit, known = residuals.fit.working, residuals.errors.scale
    if known and (ratios := residuals.fit.variance_ratios) is not None:
        return Covariance(known * ratios * fit.base.unit_variance, np.inf, pulled=True)
    scale, df = (known, np.inf) if known else (fit.scale, interval_df(fit))
    return Covariance(scale * fit.base.unit_variance, df, scale=scale)


def _own_squares(residuals: Residuals) -> Covariance:
    """Return the covariance in which each row has its own squared residual."""
    errors, fit = residuals.errors, residuals.source
    local = not errors.cov_type.startswith("HC")
    hat, design, rows = fit.hat, fit.base.design, 1 if fit.within is None else fit.within.counts
    hat = hat - design.leverage if local and design is not None else hat
    squares = fit.squares if fit.within is None else fit.squares * fit.within.heavy / rows
    smooth, weights = (
        local and residuals.variance(None),
        errors.least_scale and row_weights(fit),
    )
    v = errors.row_variances(squares, fit.shares, hat / rows, smooth, weights)
    v = v * errors.level(fit.nobs, fit.delta1)
    df = fit.delta1 if errors.bias_correction else np.inf
    raw = errors.bias_correction and fit.within is None
    return Covariance(v * fit.base.unit_variance, df, raw, pulled=local)


def _local(residuals: Residuals) -> Covariance:
    """Return variances that change smoothly, with what tied rows share."""
    errors = residuals.errors
    if errors.scale:
        smooth = _constant(residuals)
    else:
        smooth = Covariance(residuals.smooth, residuals.variance.df)
    if residuals.tied_curves and (shared := _tied(residuals, smooth)):
        return shared
    return smooth if errors.scale else _independent(residuals, smooth)


def _independent(residuals: Residuals, smooth: Covariance) -> Covariance:
    """On knots the variance may follow absorbed effects or several terms at once, in any way."""
    fit, errors = residuals.fit.working, residuals.errors
    few = errors.least_scale > 0.99 and errors.is_count and fit.delta1 < tuning.FEW_CLUSTERS
    if few and not is_overdispersed(fit.ssr / (fit.delta1 + 1e-9), fit.delta1 + 1e-9):
        # A few counts tell little of their dispersion, so the family's own has a say.
        df = fit.delta1 + tuning.FAMILY_DF
        scale = max((fit.ssr + tuning.FAMILY_DF) / df, 1.0)
        return Covariance(scale * fit.base.unit_variance, df, scale=scale)
    on_rows = fit.base.design is None
    return smooth if on_rows and not residuals.is_poisson_in_waves else _own_squares(residuals)


def _tied(residuals: Residuals, independent: Covariance) -> Shared | None:
    from scipy.sparse import csr_array, vstack

    fit, v = residuals.fit.working, independent.v
    copies, found = residuals.errors.counted(residuals.fit).copies or 1.0, []
    for j in residuals.tied_curves:
        curve_fit, rows, gain = partial_fit(fit, j)
        found.append((Sharing.of(curve_fit, fit.base.weighted(v)[rows] * gain, copies), rows, j))
    found = [each for each in found if each[0].parts.shared] or found[: int(copies > 1)]
    if not found:
        return None
    plain, numbers = v * max(each.level for each, *_ in found), np.arange(len(v))
    own, total, groups = np.ones(len(v)), np.zeros(len(v)), []
    for (places, counts, _, correlations, _), rows, _ in found:
        own[rows] -= places.repeat(correlations)
        total[rows] += places.repeat(correlations * counts)
        where = places.repeat(np.arange(len(places))), numbers[rows]
        roots = np.sqrt(places.repeat(correlations) * plain[rows])
        groups.append(csr_array((roots, where), (len(places), len(v))))
    own, (most, _, curve) = own.clip(0) * copies, max(found, key=lambda each: each[0].typical)
    if not fit.base.is_sum:
        # Then l is the same within a place, whose rows may as well be independent.
        own, total, groups = own + total, np.zeros(len(v)), [csr_array((1, len(v)))]
    return Shared(
        plain * (own + total),
        most.df(independent.df),
        plain=plain,
        own=plain * own,
        groups=vstack(groups, format="csr"),
        curve=curve,
        parts=most.parts,
    )


def _serial(residuals: Residuals) -> Covariance:
    errors, source, v = residuals.errors, residuals.source, residuals.smooth
    times, pattern, df = errors.groups, residuals.seasonality, residuals.variance.df
    assert times is not None
    if errors.maxlags is not None:
        run, corrects = errors.maxlags + 1, errors.bias_correction
        # The fit shrinks the sum of a run of residuals.
        resid = source.resid / np.sqrt(1 - corrects * np.clip(source.hat * run, 0, 0.5))
        groups, df = bartlett_groups(times, errors.maxlags), source.delta1 if corrects else np.inf
        return Sandwich(v, df, corrects, groups=groups, resid=resid, overlap=run)
    points = source.base.points
    lines = timelines(residuals.steady(residuals.fit.working), source, times, v)
    # Steep waves can pass for dependence, which would also make their counts overdispersed.
    if pattern is None and (residuals.is_poisson_in_waves or all(each.is_plain for each in lines)):
        return _independent(residuals, Covariance(v, df))
    in_time, ratio = time_axis(points.x, times) is not None, 1.0
    if in_time:
        trace = max(float(source.hat.sum()) / (points.groups().max() + 1), 3.0)
        ratio = max(max(line.process.fitted_share(trace) for line in lines), 1e-3)
    df = serial_df(df, lines)
    return Serial(
        v * ratio,
        df,
        inflation=ratio,
        lines=lines,
        resid=source.resid,
        in_time=in_time,
        seasonality=pattern,
    )


def _clustered(residuals: Residuals) -> Covariance:
    errors, ways = residuals.errors, residuals.errors.ways()
    if residuals.raw.base.points.absorbed is None:
        found = [_one_way(residuals, codes) for codes in ways]
    else:
        found = _beside_effects(residuals, ways)
    if len(found) == 1:
        return found[0]
    raw = errors.bias_correction and found[0].raw
    return TwoWay(residuals.smooth, max(found[0].df, found[1].df), raw, ways=tuple(found))


def _one_way(residuals: Residuals, codes: Array) -> Sandwich:
    fit, v = residuals.source, residuals.smooth
    count, n, smoother = codes.max() + 1, fit.base.nobs, fit.smoother
    # Effects nested in the clusters take nothing from a cluster's score.
    nested = sum(
        np.ptp(codes[column != 0]) == 0 for column in smoother.points.columns.each() if column.any()
    )
    absorbed = nested >= count / 2
    left = fit.delta1 + nested * absorbed
    groups = cluster_groups(codes, count / max(count - 1, 1) * (n - 1) / max(left, 1))
    if not residuals.errors.bias_correction:
        return Sandwich(v, np.inf, groups=groups, resid=fit.resid)
    if count == n:
        leverage = fit.hat
    elif absorbed:
        # The level of each cluster has gone, which leaves the curve's shape.
        leverage = np.minimum(_cluster_leverage(smoother.local(), codes), 3 / count)
    else:
        leverage = _cluster_leverage(smoother, codes)
    resid = fit.resid / np.sqrt(1 - np.clip(leverage, 0, tuning.MOST_LEVERAGE))
    return Sandwich(v, count - 1, True, groups=groups, resid=resid)


def _cluster_leverage(smoother: Smoother, codes: Array) -> Array:
    """Return about how much of each row's fitted value comes from its own cluster."""
    # Signs that are constant within clusters cancel what the other clusters give.
    probes = int(np.clip(2e6 / len(codes), 2, 24))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (probes, codes.max() + 1))
    # Numbering clusters by their first row keeps their names from mattering.
    rank = np.argsort(np.argsort(np.unique(codes, return_index=True)[1]))
    signs = signs[:, rank[codes]]
    own = (smoother.roughly(list(signs)).values * signs).mean(axis=0)
    return (np.bincount(codes, own) / np.bincount(codes))[codes]


def _beside_effects(residuals: Residuals, ways: list[Array]) -> list[Sandwich]:
    """Return sandwiches with fixest's factor, which counts no absorbed effect within a cluster."""
    fit = residuals.source
    smoother: Any = fit.base
    levels = smoother.points.absorbed
    kept = _shared_rows(levels, residuals.fit.idle)
    used, fitted = int(kept.sum()), smoother.traces.sum() + 1
    for codes in levels.T:
        nested = any(combinations([codes, way], len(way)).max() == codes.max() for way in ways[:2])
        fitted += 0 if nested else _count(codes[kept]) - 1
    count = min(_count(codes[kept]) for codes in ways[:2])
    factor = count / max(count - 1, 1) * (used - 1) / max(used - fitted, 1)
    raw, df = residuals.errors.bias_correction and bool(smoother.curves), max(count - 1, 1)
    return [
        Sandwich(residuals.smooth, df, raw, groups=cluster_groups(codes, factor), resid=fit.resid)
        for codes in ways
    ]


def _count(codes: Array) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


def _shared_rows(levels: Array, idle: Array) -> Array:
    """Return the rows that no effect fits alone, even once such rows are left out."""
    kept = np.ones(len(levels), dtype=bool)
    kept[idle] = False
    while True:
        alone = np.any([np.bincount(codes, kept)[codes] == 1 for codes in levels.T], axis=0) & kept
        if not alone.any() or alone.sum() == kept.sum():
            return kept
        kept &= ~alone


def _mixed(residuals: Residuals) -> Mixed:
    """Return the covariance beside random effects. A cluster shows the effects within it."""
    from scipy.sparse import csr_array

    fit, errors, design = residuals.source, residuals.errors, residuals.raw.base.design
    ways = errors.ways() if errors.cov_type == "cluster" else []
    nested: list[Levels] = []
    others: list[Levels] = []
    for each in (each for each in design.factors if each.is_random):
        inside = any(
            combinations([each.codes, way], len(way)).max() < each.number for way in ways[:2]
        )
        (nested if inside else others).append(each)
    columns = partial(sparse_levels, rows=design.nobs)
    z, scale = columns(nested), residuals.fit.effects_scale
    v = scale / design.weights
    if ways:
        resid = with_effects(fit.resid, z, design.weights)
        found = [_beside_random(residuals, codes, resid, v) for codes in ways]
        df, raw = max(each.df for each in found[:2]), errors.bias_correction
        inner: Covariance = found[0] if len(found) == 1 else TwoWay(v, df, raw, ways=tuple(found))
    else:
        inner = ESTIMATORS[errors.cov_type].covariance(residuals)
        # With a scale, it would take X'WX̃ for its own part, which has the effects' too.
        scale, inner = inner.scale or scale, replace(inner, scale=None)
    loaded = []
    for each in others:
        left = each.number - _own_pull(fit.base, each.codes).sum()
        loaded.append(Loaded(v, max(left, 1), loads=columns([each]).T.tocsr() * scale**0.5))
    if residuals.shifts is not None:
        loaded.append(Loaded(v, np.inf, loads=csr_array(residuals.shifts)))
    parts: Any = {"inner": inner, "nested": z, "others": tuple(loaded), "weights": design.weights}
    return Mixed(scale / design.weights, inner.df, True, **parts)


def _beside_random(residuals: Residuals, codes: Array, resid: Array, v: Array) -> Sandwich:
    pull = _own_pull(residuals.raw.base, codes).clip(max=tuning.MOST_LEVERAGE)
    groups, resid = cluster_groups(codes, 1.0), resid / np.sqrt(1 - pull)[codes]
    return Sandwich(v, len(pull) - 1, residuals.errors.bias_correction, groups=groups, resid=resid)


def _own_pull(smoother: Any, codes: Array) -> Array:
    """Return how much of each cluster's level the population's fit follows."""
    least, groups = np.full(codes.max() + 1, 1 / (codes.max() + 1)), cluster_groups(codes, 1.0)
    if len(least) > sizes.SMALL_ROWS:
        return least
    means = (groups @ smoother.layout.x).toarray() / np.bincount(codes)[:, None]
    totals = smoother.design.summed(groups.multiply(smoother.design.weights[None]).tocsr())
    return np.maximum(np.einsum("ij,ij->i", means @ smoother.solver, totals), least)


class Estimator(NamedTuple):
    """A `cov_type`.

    Attributes
    ----------
    covariance : callable
        What estimates it.
    assumes : str
        What the summary says that rows are taken as; {} is the name of their variance.
    keywords : tuple of str
        Its `cov_kwds`. "groups", and "time" with "maxlags", are read into the fields of the
        `ErrorModel`; any others are its `options`.
    is_summed : bool
        Whether the passes over a Dask frame give it.
    """

    covariance: Callable[[Residuals], Covariance]
    assumes: str
    keywords: tuple[str, ...] = ()
    is_summed: bool = False


_HC = Estimator(_own_squares, "independent, each with its own variance", is_summed=True)
ESTIMATORS = {
    "local": Estimator(_local, "independent, with a {} that changes smoothly", is_summed=True),
    "nonrobust": Estimator(_constant, "independent, with a constant {}", is_summed=True),
    **dict.fromkeys(("HC0", "HC1", "HC2", "HC3"), _HC),
    "cluster": Estimator(_clustered, "correlated within clusters", ("groups",), True),
    "HAC": Estimator(_serial, "correlated in time", ("time", "maxlags"), True),
}
