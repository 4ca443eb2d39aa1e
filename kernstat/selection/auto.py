"""The default selector, which averages windows under a criterion in local units.

Every kind of fit is selected through its working least squares fit, on cells of rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.common.parallel import serial_blas
from kernstat.inference.errors import ErrorModel
from kernstat.inference.serial import Process
from kernstat.inference.ties import has_few_values, place_sizes, variance_components
from kernstat.inference.times import blocks
from kernstat.inference.variance import difference_scale
from kernstat.selection.search import Score
from kernstat.selection.select import Selection
from kernstat.selection.trials import Resolution, Trial, Trials
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.pilots import pilot, smooth_part
from kernstat.smoothers.windows import Smooth

WIDEST, NARROWEST = 24.0, 1e-9
LAMBDAS = (1.0, 0.5, 0.25, 0.1, 0.04, 0.01, 3e-3, 1e-3, 1e-4, 1e-6, 1e-9)


class Path(NamedTuple):
    """Windows from the smoothest to the roughest, and the window at any place between them."""

    trials: list[Trial]
    between: Callable[[float], Smooth]

    @property
    def traces(self) -> Array:
        """The tr L of each."""
        return np.array([trial.trace for trial in self.trials])


@dataclass(frozen=True, eq=False)
class Criterion:
    """The misfit of the cells' means in units of their own variance, plus a penalty on tr L.

    Attributes
    ----------
    variance : ndarray
        The variance of each cell's mean, times its weight.
    nobs : int
        The number of rows, less any linear terms.
    inflation : float
        What dependence between the rows multiplies the variance of a smooth by.
    most : float
        The tr L past which the penalty is strict.
    process : Process or None
        The errors of a series, of which wide and narrow windows fit different shares.
    """

    variance: Array
    nobs: int
    inflation: float
    most: float = np.inf
    process: Process | None = None

    def __call__(self, trial: Trial) -> float:
        """Return the criterion, on the scale of -2 log-likelihood."""
        k = trial.trace
        fitted = k if self.process is None else k * self.process.fitted_share(k) / self.inflation
        penalty = (
            2 * fitted + tuning.MARGIN * k**0.5 + tuning.STRICT_PENALTY * max(k - self.most, 0)
        )
        return self._misfit(trial) + penalty * _small_sample(k, self.nobs)

    def _misfit(self, trial: Trial) -> float:
        known = vars(self).setdefault("_known", {})
        if trial not in known:
            known[trial] = float(self._misfits(trial).sum())
        return known[trial]

    def _misfits(self, trial: Trial) -> Array:
        whole = max(self.inflation, 1.0 if self.process is None else self.process.autocov[0])
        z = np.sqrt(trial.squares / (self.variance * whole))
        huber = np.where(z < tuning.HUBER, z * z, tuning.HUBER * (2 * z - tuning.HUBER))
        return (huber * whole + trial.leak / self.variance) / self.inflation

    def capped(self, path: Path) -> Criterion:
        """Return the criterion with a limit on tr L, if more gains only a little everywhere."""
        strict = min(
            path.trials,
            key=lambda each: self._misfit(each) + tuning.STRICT_PENALTY * each.trace,
        )
        most = max(tuning.DF_LEEWAY * strict.trace, tuning.ORDINARY_DF + path.trials[0].trace - 2)
        rough = min(path.trials, key=self)
        if rough.trace <= most or self.process is not None:
            return self
        smooth = path.trials[np.abs(np.log(path.traces * 2 / most)).argmin()]
        parts = np.arange(8) * len(self.variance) // 8
        gain = np.add.reduceat(self._misfits(smooth) - self._misfits(rough), parts)
        spent = np.add.reduceat(rough.hat - smooth.hat, parts)
        return (
            replace(self, most=most) if np.median(gain - tuning.DIFFUSE_GAIN * spent) > 0 else self
        )

    def mean(self, path: Path) -> Smooth:
        """Return the window at the mean log df, under exp(-criterion / T) about the minimum."""
        values, traces = np.array([self(trial) for trial in path.trials]), path.traces
        best, places = int(values.argmin()), np.arange(len(values))
        if len(values) < 2 or not np.isfinite(values[best]):
            return path.between(0.0)
        dips = np.cumsum(values > values[best] + tuning.BARRIER)
        size = np.log(np.maximum.accumulate(traces) - traces[0] + tuning.DF_OFFSET) + 1e-3 * places
        chance = np.exp((values[best] - values) / tuning.TEMPERATURE) * (dips == dips[best])
        mean = np.average(size, weights=chance * (np.gradient(size) + 0.01))
        # Of windows that give nearly the same fit, the widest has the firmest slopes.
        return path.between(float(np.interp(mean - 0.02, size, places)))


def _small_sample(trace: float, nobs: int) -> float:
    return nobs / (nobs - trace - 2) if trace < nobs - 2.001 else np.inf


def pilot_span(rows: float) -> float:
    """Return a span that is narrower than most curves need."""
    return tuning.PILOT_SPAN * rows**-0.27


def selects_alike(fit: LinearFit, other: LinearFit) -> bool:
    """Return whether two responses on many sorted rows differ too little to move a window."""
    base = fit.base
    if not (base.on_line and base.nobs > sizes.EXACT_ROWS and base.weights is other.base.weights):
        return False
    cells, change = base.partition(sizes.SEARCH_CELLS), fit.y - other.y
    change -= change.mean()
    scale = difference_scale(fit)
    # The cells' means move the criterion, and the rest only the variances.
    moved = cells.mass(base.weights) @ cells.mean(change, base.weights) ** 2
    return bool(moved < scale and np.mean(base.weighted(change**2)) < 1e-3 * scale)


@serial_blas()
def select_auto(fit: Fit, span: bool, factors: tuple[int, ...], errors: ErrorModel) -> Selection:
    """Return the smooth window, with its `span` if asked and the λ of some `factors`."""
    errors = errors.counted(fit)
    window = fit.base.window
    assert isinstance(window, Smooth)
    settled = fit.is_linear and not fit.base.linear_terms
    if span and not settled:
        # Real features must not pass for outliers, or for the linear terms.
        window = window.resized(pilot(fit).base.window.span or 1.0)
    last = None
    for _ in range(3):
        plain = smooth_part(fit.with_window(window).linearised())
        if last is not None and selects_alike(plain, last):
            break
        last = plain
        seasonality = errors.seasonality(plain)
        plain = plain if seasonality is None else replace(plain, y=plain.y - seasonality)
        nobs = fit.nobs - fit.base.linear_terms
        chooser = Chooser(plain, nobs, errors, seasonality)
        selection, before = chooser.select(span, factors), window.span
        assert isinstance(selection.window, Smooth)
        window = selection.window
        if settled or abs(np.log(window.span / before)) < 0.5:
            break
    return selection


@dataclass(frozen=True, eq=False)
class Chooser:
    """The selection for one least squares fit without linear terms.

    Attributes
    ----------
    fit : LinearFit
        The fit, whose window is the one to start from.
    nobs : int
        The number of rows, less any linear terms that were taken out.
    errors : ErrorModel
        What is assumed about the errors.
    seasonality : ndarray or None
        A short pattern in time that was taken out of the response.
    """

    fit: LinearFit
    nobs: int
    errors: ErrorModel
    seasonality: Array | None

    def select(self, span: bool, factors: tuple[int, ...]) -> Selection:
        """Select on cells, and again on finer ones where these may hide a feature."""
        base, resolution = self.fit.base, Resolution(self.fit)
        for count in resolution.counts(sizes.SEARCH_CELLS * (1 if base.on_line else 2)):
            candidates = Trials(self.fit.on(base.partition(count)), self.seasonality)
            selection, trace = self._select_on(candidates, span, factors)
            # Neighbours that are dependent differ less than others, with no signal to hide.
            dependent = selection.method.get("inflation", 1) > tuning.DEPENDENT
            coarse = trace > candidates.count / 6
            if candidates.means.is_exact or not (
                coarse or (not dependent and resolution.hides_signal(candidates.means))
            ):
                break
        return selection

    def _select_on(
        self, candidates: Trials, span: bool, factors: tuple[int, ...]
    ) -> tuple[Selection, float]:
        window = self.fit.base.window
        assert isinstance(window, Smooth)
        # Pooled levels would pass their differences off as noise.
        start = _with_lambdas(window, factors, LAMBDAS[-4] if span else LAMBDAS[-1])
        path = (
            self._spans(candidates, start)
            if span
            else Path([candidates.trial(start)], lambda _: start)
        )
        uncapped = self._criterion(candidates, path)
        criterion = uncapped.capped(path)
        window, tried = criterion.mean(path), list(path.trials)
        if candidates.misfit(path.trials[0]) <= self.fit.rounding:
            window = path.trials[0].window
        for _ in range(2 if span and factors else 1):
            for factor in factors:
                levels = self._lambdas(candidates, window, factor)
                window, tried = uncapped.capped(levels).mean(levels), tried + levels.trials
            if span and factors:
                path = self._spans(candidates, window, 3 * candidates.trial(window).trace + 10)
                criterion = uncapped.capped(path)
                window, tried = criterion.mean(path), tried + path.trials
        best = min(path.trials, key=criterion)
        finest = len(path.trials) > 1 and best.trace > 0.99 * path.trials[-1].trace
        bound = "largest" if best is path.trials[0] else "smallest" if finest else None
        if bound == "smallest" and has_few_values(self.fit):
            # The means themselves are the best curve.
            window, bound = path.trials[-1].window, None
        chosen = candidates.trial(window)
        tried = [*(trial for trial in tried if trial is not chosen), chosen]
        tried = tried if factors else sorted(tried, key=lambda trial: trial.window.span)
        scores = [
            Score(v := criterion(each), v, each.trace, candidates.misfit(each)) for each in tried
        ]
        method: dict = {"criterion": "auto"}
        if self.errors.groups is not None:
            method |= {"dependence": self.errors.cov_type, "inflation": criterion.inflation}
        record: list = [(trial.window, score) for trial, score in zip(tried, scores, strict=True)]
        return Selection(window, record, bound if span else None, method), chosen.trace

    def _spans(self, candidates: Trials, like: Smooth, most: float = np.inf) -> Path:
        """Try spans from the global polynomial down, in steps that are longer where tr L stalls."""
        spacing, trials, span = self.fit.base.spacing, [], WIDEST
        most = min(most, 0.6 * self.nobs if candidates.means.is_exact else candidates.count / 2.5)
        while span > NARROWEST:
            trials.append(candidates.trial(like.resized(span)))
            if len(trials) > 1 and np.isnan(trials[-1].trace):
                # Cells that join several places leave so narrow a window too few.
                trials.pop()
                break
            if trials[-1].trace > most or spacing.is_at_floor(span):
                break
            stalled = len(trials) < 2 or trials[-1].trace < 1.03 * trials[-2].trace
            span /= 2 ** (min(spacing.axes, 2) / 3 * (2 if stalled else 1))
        logs = np.log([trial.window.span for trial in trials])
        return Path(trials, lambda place: like.resized(np.exp(_at(place, logs))))

    def _lambdas(self, candidates: Trials, like: Smooth, factor: int) -> Path:
        trials: list[Trial] = []
        for value in LAMBDAS:
            trials.append(candidates.trial(_with_lambdas(like, [factor], value)))
            if len(trials) > 4 and candidates.misfit(trials[-1]) > 0.999 * candidates.misfit(
                trials[-2]
            ):
                break

        def between(place: float) -> Smooth:
            return _with_lambdas(
                like, [factor], float(f"{np.exp(_at(place, np.log(LAMBDAS))):.3g}")
            )

        return Path(trials, between)

    def _criterion(self, candidates: Trials, path: Path) -> Criterion:
        """Estimate the variances from fits narrower than the best under one variance."""
        n, traces, errors, base = self.nobs, path.traces, self.errors, self.fit.base
        copies = errors.copies or 1.0
        aicc = [
            n * np.log(candidates.misfit(each) + self.fit.rounding)
            + 2 * (each.trace * copies + 1) * _small_sample(each.trace * copies, n)
            for each in path.trials
        ]
        finest = min(n / 2.5, 0.7 * candidates.count)
        level, shape = (
            path.trials[max(int((traces <= min(k, finest)).sum()) - 1, 0)]
            for k in (1.5 * traces[np.argmin(aicc)], 6 * traces[np.argmin(aicc)])
        )
        variance = (
            np.full(candidates.count, errors.scale)
            if errors.scale
            else candidates.variance(level, shape)
        )
        variance = np.maximum(variance, errors.floor(candidates.row_weights))
        if trend := errors.trend(self.fit):
            process = trend.process(candidates.means.cells.repeat(variance) * base.unit_variance)
            if process.is_white:
                return Criterion(variance, n, process.autocov[0])
            return Criterion(variance, n, max(process.fitted_share(10), 1e-6), process=process)
        weighting = (
            1.0
            if errors.scale
            else candidates.design_effect(level, variance, errors.weighting == "heavy")
        )
        criterion = Criterion(variance, n, copies * weighting)
        parts = variance_components(self.fit, candidates.means.cells.repeat(variance), copies)
        if parts.shared:
            # What a value's rows share, those of other levels may share too.
            places = Partition.ties(base.points.x.T) if base.window.lambdas else base.places
            inflation = places.repeat(parts.inflation(place_sizes(self.fit, places)))
            factor = candidates.means.cells.mean(inflation, base.weights)
            criterion = Criterion(variance * factor * (parts.own + parts.shared), n, weighting)
        if errors.groups is None:
            return criterion
        serial = errors.cov_type == "HAC"
        ways = [blocks(errors.groups)] if serial else errors.ways()
        return _allowing_for_clusters(
            criterion, candidates, path, ways, 1.0 if parts.shared or serial else 0.2
        )


def _allowing_for_clusters(
    criterion: Criterion, candidates: Trials, path: Path, ways: list[Array], least: float
) -> Criterion:
    """Scale a criterion by how much of the clusters' noise each further degree of freedom fits.

    A rough fit hides that noise from its residuals, so the estimate starts from a stiff one.
    """
    traces = path.traces
    trace = min(candidates.trial(criterion.mean(path)).trace, (max(map(np.max, ways[:2])) + 1) / 6)
    for _ in range(3):
        wide, narrow = (path.trials[np.abs(traces - k).argmin()] for k in (trace, 2 * trace + 2))
        if narrow.trace < wide.trace + 1:
            break
        gains = [candidates.cluster_gain(wide, narrow, codes, criterion.variance) for codes in ways]
        gain = max(sum(gains[:2]) - sum(gains[2:]), *gains[:2])
        criterion = replace(criterion, inflation=max(gain / (narrow.trace - wide.trace), least))
        trace = candidates.trial(criterion.mean(path)).trace
    return criterion


def _at(place: float, values: Array) -> float:
    return float(np.interp(place, np.arange(len(values)), values))


def _with_lambdas(window: Smooth, factors: Iterable[int], value: float) -> Smooth:
    lambdas = (value if j in factors else lam for j, lam in enumerate(window.lambdas))
    return replace(window, lambdas=tuple(lambdas))
