"""The default selector, which averages windows under a criterion in local units.

Every kind of fit is selected through its working least squares fit, on cells of rows.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.common.parallel import serial_blas
from kernstat.inference.errors import ErrorModel
from kernstat.inference.serial import Process
from kernstat.inference.ties import has_few_values, place_sizes, variance_components
from kernstat.inference.times import blocks
from kernstat.inference.variance import difference_scale
from kernstat.selection.aspect import best_aspect, widening
from kernstat.selection.ladder import along, local_rungs, mean_rung
from kernstat.selection.search import Score
from kernstat.selection.select import Selection
from kernstat.selection.trials import Ladder, Resolution, Trials
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.pilots import pilot, smooth_part
from kernstat.smoothers.spacing import Widths
from kernstat.smoothers.windows import Smooth

# Past a span of 2 the fit is nearly the global polynomial, unless the rows have a long tail.
WIDE, NARROWEST = (24.0, 10.0, 5.0, 3.0), 1e-9
# A search that is repeated starts at this multiple of the span that it found.
NEAR = 4.0
LAMBDAS = (1.0, 0.5, 0.25, 0.1, 0.04, 0.01, 3e-3, 1e-3, 1e-4, 1e-6, 1e-9)


@dataclass(frozen=True, eq=False)
class Criterion:
    """The misfit of the cells' means in units of their own variance, plus a penalty on tr L.

    Attributes
    ----------
    variance : ndarray
        The variance of each cell's mean, times its weight.
    nobs : float
        The number of rows, less any linear terms; infinite where a small sample needs no caution.
    inflation : float
        What dependence between the rows multiplies the variance of a smooth by.
    most : float
        The tr L past which the penalty is strict.
    process : Process or None
        The errors of a series, of which wide and narrow windows fit different shares.
    """

    variance: Array
    nobs: float
    inflation: float
    most: float = np.inf
    process: Process | None = None

    def __call__(self, ladder: Ladder) -> Any:
        """Return the criterion, on the scale of -2 log-likelihood."""
        k = ladder.trace
        strict = tuning.STRICT_PENALTY * np.maximum(k - self.most, 0)
        penalty = 2 * k * self._fitted_share(k) + tuning.MARGIN * k**0.5 + strict
        return self._misfits(ladder).sum(axis=-1) + penalty * _small_sample(k, self.nobs)

    def _fitted_share(self, traces: Array) -> Any:
        """Return how much of the noise each degree of freedom fits."""
        if self.process is None:
            return np.ones(np.shape(traces))
        return np.vectorize(self.process.fitted_share)(traces) / self.inflation

    def _misfits(self, ladder: Ladder) -> Array:
        whole = max(self.inflation, 1.0 if self.process is None else self.process.autocov[0])
        z = np.sqrt(ladder.squares / (self.variance * whole))
        huber = np.where(z < tuning.HUBER, z * z, tuning.HUBER * (2 * z - tuning.HUBER))
        return (huber * whole + ladder.leak / self.variance) / self.inflation

    def capped(self, ladder: Ladder) -> Criterion:
        """Return the criterion with a limit on tr L, if more gains only a little everywhere."""
        misfits, traces = self._misfits(ladder), ladder.trace
        strict = traces[(misfits.sum(axis=1) + tuning.STRICT_PENALTY * traces).argmin()]
        most = max(tuning.DF_LEEWAY * strict, tuning.ORDINARY_DF + traces[0] - 2)
        rough = ladder[self(ladder).argmin()]
        if rough.trace <= most or self.process is not None:
            return self
        smooth = ladder.nearest(most / 2)
        parts = np.arange(8) * len(self.variance) // 8
        gain = np.add.reduceat(self._misfits(smooth) - self._misfits(rough), parts)
        spent = np.add.reduceat(rough.hat - smooth.hat, parts)
        return (
            replace(self, most=most) if np.median(gain - tuning.DIFFUSE_GAIN * spent) > 0 else self
        )

    def single(self, ladder: Ladder) -> float:
        """Return the best place on a ladder for the whole curve."""
        return mean_rung(self(ladder), ladder.trace)

    def local(self, ladder: Ladder, single: float, rows: Array) -> Array:
        """Return the best place for each cell of some `rows`, given the `single` one."""
        k = ladder.trace
        # Few rows leave the local variances as uncertain as the curve.
        doubt = min(_small_sample(np.interp(single, np.arange(len(k)), k), self.nobs), 1e9)
        strict = tuning.STRICT_PENALTY * np.maximum(1 - self.most / k, 0)
        # Unless the rows are precise, one of them alone is an outlier and not a feature.
        most = np.inf if ladder.windows[0].precise else 0.75 * tuning.HUBER**2 * rows
        misfits = (
            np.minimum(self._misfits(ladder), most) / doubt**1.5 + strict[:, None] * ladder.hat
        )
        path = local_rungs(misfits, ladder.hat * self._fitted_share(k)[:, None], single)
        return single + (path - single) / (1 + (4 * (doubt - 1)) ** 2)


def _small_sample(trace: Any, nobs: float) -> Any:
    return np.where(trace < nobs - 2.001, 1 / np.maximum(1 - (trace + 2) / nobs, 1e-9), np.inf)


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
        first, aspect = sizes.SEARCH_CELLS * (1 if base.on_line else 2), base.window.aspect
        surface, rough = base.spacing.axes > 1, None
        if surface:
            # Its search fits many more windows, at a cost of the square of the cells.
            first = min(max(base.nobs // 3, first // 2), first)
        for count in resolution.counts(first):
            candidates = Trials(self.fit.on(base.partition(count, aspect)), self.seasonality)
            selection, chosen = self._select_on(candidates, span, factors, rough)
            rough = chosen if surface else None
            # Neighbours that are dependent differ less than others, with no signal to hide.
            dependent = selection.method.get("inflation", 1) > tuning.DEPENDENT
            detail, aspect = widening(selection.window.aspect, aspect), selection.window.aspect
            coarse = chosen.trace * detail > candidates.count / 6 or candidates.blurs(chosen)
            if candidates.means.is_exact or not (
                coarse or (not dependent and resolution.hides_signal(candidates.means))
            ):
                break
        return selection

    def _select_on(
        self, candidates: Trials, span: bool, factors: tuple[int, ...], rough: Ladder | None
    ) -> tuple[Selection, Ladder]:
        """Select on some cells, near any `rough` choice that coarser ones gave for a surface."""
        window, base = self.fit.base.window, self.fit.base
        assert isinstance(window, Smooth)
        # Pooled levels would pass their differences off as noise.
        start = _with_lambdas(window, factors, LAMBDAS[-4] if span else LAMBDAS[-1])
        start = replace(start, stretch=None, precise=False) if span else start
        # Cells of a few rows have already shown the aspect, and about the size.
        known, most = rough is not None and base.nobs <= sizes.SMALL_ROWS, np.inf
        if rough is not None:
            start = replace(start, span=rough.windows.span, aspect=rough.windows.aspect)
            most = 3 * rough.trace + 10 if known else most
        near = rough is not None
        ladder = self._spans(candidates, start, most, near) if span else candidates.ladder([start])
        if span and base.on_line:
            ladder = self._precise(candidates, ladder) or ladder
        uncapped = self._criterion(candidates, ladder)
        criterion = uncapped.capped(ladder)
        single = (
            0.0 if candidates.misfit(ladder[0]) <= self.fit.rounding else criterion.single(ladder)
        )
        window = ladder.between(single)
        if span and single and base.spacing.axes > 1 and not known:
            shaped = best_aspect(
                window, base.spacing.weights > 0, lambda w: criterion(candidates.ladder([w]))[0]
            )
            if shaped.aspect != window.aspect:
                found = self._resized(candidates, uncapped, shaped, near=True)
                # The right shape saves degrees of freedom, and one that spends them is suspect.
                spent, before = candidates.ladder([found[2], window]).trace[[0, -1]]
                if spent < before or not _follows_offsets(candidates, *found):
                    ladder, criterion, window = found
        tried = [ladder]
        for _ in range(2 if span and factors else 1):
            for factor in factors:
                levels = self._lambdas(candidates, window, factor)
                window = levels.between(uncapped.capped(levels).single(levels))
                tried.append(levels)
            if span and factors:
                ladder, criterion, window = self._resized(candidates, uncapped, window)
                tried.append(ladder)
        best = criterion(ladder).argmin()
        finest = len(ladder) > 1 and ladder.trace[best] > 0.99 * ladder.trace[-1]
        bound = "largest" if best == 0 else "smallest" if finest else None
        if bound == "smallest" and has_few_values(self.fit):
            # The means themselves are the best curve.
            window, bound = ladder.windows[-1], None
        elif span and base.on_line and single:
            places = criterion.local(ladder, single, candidates.means.rows_in_cells)
            window = _stretched(window, ladder, candidates, places)
        chosen = candidates.ladder([window])
        record = [
            (tried_window, Score(value, value, trace, loss))
            for each in (*tried, chosen)
            for tried_window, value, trace, loss in zip(
                each.windows, criterion(each), each.trace, candidates.misfit(each), strict=True
            )
        ]
        record = record if factors else sorted(record, key=lambda pair: pair[0].span)
        method: dict = {"criterion": "auto"}
        if self.errors.groups is not None:
            method |= {"dependence": self.errors.cov_type, "inflation": criterion.inflation}
        return Selection(window, record, bound if span else None, method), chosen[0]

    def _resized(
        self, candidates: Trials, uncapped: Criterion, like: Smooth, near: bool = False
    ) -> tuple[Ladder, Criterion, Smooth]:
        """Select the span again, for a window that has changed in some other way."""
        ladder = self._spans(candidates, like, 3 * candidates.ladder([like]).trace[0] + 10, near)
        criterion = uncapped.capped(ladder)
        return ladder, criterion, ladder.between(criterion.single(ladder))

    def _spans(
        self, candidates: Trials, like: Smooth, most: float = np.inf, near: bool = False
    ) -> Ladder:
        """Try spans from the global polynomial down to the floor, or skip to those `near` one."""
        spacing, spans = self.fit.base.spacing, [*WIDE, 2.0]
        least = max(spacing.least_span(like.precise, like.aspect), NARROWEST)
        while spans[-1] > least:
            spans.append(spans[-1] / 2 ** (min(spacing.axes, 2) / 3))
        spans[1:-1] = [span for span in spans[1:-1] if not near or span < NEAR * like.span]
        exact = self.nobs * (0.95 if like.precise else 0.6)
        most = min(most, exact if candidates.means.is_exact else candidates.count / 2.5)
        ladder = candidates.ladder([like.resized(span) for span in spans], most)
        return ladder[: max(np.sum(ladder.trace < self.nobs - 0.3), 1)]

    def _lambdas(self, candidates: Trials, like: Smooth, factor: int) -> Ladder:
        ladder = candidates.ladder([_with_lambdas(like, [factor], value) for value in LAMBDAS])
        misfit = candidates.misfit(ladder)
        stalled = np.r_[misfit[4:] > 0.999 * misfit[3:-1], True]
        return ladder[: 5 + stalled.argmax()]

    def _precise(self, candidates: Trials, ladder: Ladder) -> Ladder | None:
        """Return the ladder for precise rows, if it predicts nearly all of their variation."""
        errors, rows = self.errors, self.nobs / (self.errors.copies or 1.0)
        usuals = candidates.gcv(ladder, rows)
        usual, few = usuals.min(), max(40 / rows, 1)
        total = tuning.PRECISE * candidates.variation(ladder[0])
        # The fewer the rows, the more of a curve the usual floor can hide.
        if errors.scale or errors.least_scale or usual > total * few**3:
            return None
        best = ladder[usuals.argmin()]
        like, many = replace(best.windows, precise=True), rows > tuning.FEW_PRECISE
        # Many rows seldom need it, and the rungs near the usual best show whether they do.
        other = self._spans(candidates, like, 2 * best.trace if many else np.inf, many)
        if many and rows * np.log(usual / candidates.gcv(other, rows).min()) <= tuning.BARRIER:
            return None
        other = self._spans(candidates, like) if many else other
        gcv = (scores := candidates.gcv(other, rows)).min()
        if other.trace[scores.argmin()] > rows / 2:
            # Much of what is not predicted is then the curve too; but chance alone must not pass.
            total *= np.clip(np.exp(-18 / rows) / tuning.PRECISE, 1, few)
        better = rows * np.log(usual / gcv) > -2
        # Its gain counts twice, since some misfit is still in its GCV.
        return other if better and gcv / usual * gcv < total else None

    def _criterion(self, candidates: Trials, path: Ladder) -> Criterion:
        """Estimate the variances from fits narrower than the best under one variance."""
        n, traces, errors, base = float(self.nobs), path.trace, self.errors, self.fit.base
        copies, finest = errors.copies or 1.0, min(n / 2.5, 0.7 * candidates.count)
        if path.windows[0].precise:
            best = traces[candidates.gcv(path, n / copies).argmin()]
            finest, n = max(finest, best), np.inf
        else:
            misfit = n * np.log(candidates.misfit(path) + self.fit.rounding)
            best = traces[
                (misfit + 2 * (traces * copies + 1) * _small_sample(traces * copies, n)).argmin()
            ]
        level, shape = (
            path[max(int((traces <= min(k * best, finest)).sum()) - 1, 0)] for k in (1.5, 6)
        )
        variance = (
            np.full(candidates.count, errors.scale)
            if errors.scale
            else candidates.variance(level, shape)
        )
        if path.windows[0].precise:
            # Near interpolation the residuals are mostly misfit, so count them as GCV does.
            variance = variance * candidates.residuals(level)[1].sum() / (self.nobs - level.trace)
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
        # A cluster's level cancels from a curve's shape only if it adds to all its rows alike.
        cancels = not (parts.shared or serial or errors.scale or errors.least_scale)
        return _allowing_for_clusters(criterion, candidates, path, ways, 0.2 if cancels else 1.0)


def _allowing_for_clusters(
    criterion: Criterion, candidates: Trials, path: Ladder, ways: list[Array], least: float
) -> Criterion:
    """Scale a criterion by how much of the clusters' noise each further degree of freedom fits.

    A rough fit hides that noise from its residuals, so the estimate starts from a stiff one.
    """

    def chosen(criterion: Criterion) -> float:
        return float(np.interp(criterion.single(path), np.arange(len(path)), path.trace))

    trace = min(chosen(criterion), (max(map(np.max, ways[:2])) + 1) / 6)
    for _ in range(3):
        wide, narrow = path.nearest(trace), path.nearest(2 * trace + 2)
        if narrow.trace < wide.trace + 1:
            break
        gains = [candidates.cluster_gain(wide, narrow, codes, criterion.variance) for codes in ways]
        gain = max(sum(gains[:2]) - sum(gains[2:]), *gains[:2])
        criterion = replace(criterion, inflation=max(gain / (narrow.trace - wide.trace), least))
        trace = chosen(criterion)
    return criterion


def _follows_offsets(candidates: Trials, path: Ladder, criterion: Criterion, thin: Smooth) -> bool:
    """Return whether a thin window fits errors that the rows share at each value across it."""
    base: Any = candidates.fit.base
    if not thin.aspect:
        return False
    axis = np.where(base.spacing.weights > 0, thin.aspect, np.inf).argmin()
    if base.geometry.distinct[axis] not in range(tuning.FEWEST_VALUES, base.nobs // 3):
        return False
    codes = np.unique(base.points.x[:, axis], return_inverse=True)[1]
    allowed = _allowing_for_clusters(criterion, candidates, path, [codes], 1.0)
    return allowed.inflation > 2 * max(criterion.inflation, 1)


def _stretched(window: Smooth, ladder: Ladder, candidates: Trials, places: Array) -> Smooth:
    """Return the window that has each cell's place on the ladder."""
    base: Any = candidates.means.base
    x = base.points.x[:, 0]
    laws = base.spacing.unfloored(x, np.array([each.span for each in (*ladder.windows, window)]))
    # A window that grew much faster than it moves would reach over what its neighbours avoid.
    widths, rise = np.exp(along(np.log(laws[:-1]), places)), 1.2 * (x - x[0])
    widths = np.minimum(
        np.minimum.accumulate(widths - rise) + rise,
        np.minimum.accumulate((widths + rise)[::-1])[::-1] - rise,
    )
    return replace(window, stretch=Widths(x.copy(), np.exp(np.log(widths / laws[-1]).round(3))))


def _with_lambdas(window: Smooth, factors: Iterable[int], value: float) -> Smooth:
    lambdas = (value if j in factors else lam for j, lam in enumerate(window.lambdas))
    return replace(window, lambdas=tuple(lambdas))
