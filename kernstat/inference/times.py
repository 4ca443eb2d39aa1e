"""The serial dependence of a fit's errors, whether or not time is one of its predictors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, combinations, commonest
from kernstat.inference.serial import Process, estimate_process, find_seasonality
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import LinearFit, Within
from kernstat.smoothers.partition import Partition


class Timeline(NamedTuple):
    """One way of lining the rows up as a series.

    Attributes
    ----------
    times : ndarray
        The place of each row in the series.
    process : Process
        That of each place's sum of standardised errors, over the root of its number of rows.
    """

    times: Array
    process: Process

    @property
    def is_plain(self) -> bool:
        """Whether the rows are independent."""
        return self.process.is_white and self.process.autocov[0] == 1

    def excess(self, scaled: Array) -> Array:
        """Return what dependence adds to ``scaled @ scaled.T``, for rows of l times each sd."""
        totals = np.array([np.bincount(self.times, row) for row in scaled])
        series = totals / np.sqrt(np.bincount(self.times))
        return series @ (self.process.covariance(series) - series).T


def series_meat(
    process: Process, independent: Array, counts: Array, totals: Array, scores: Array | None
) -> Array:
    """Return the covariance of X'Wy, given that of `independent` rows and some sums at each time.

    The `totals` are of [1, X] times each row's weight and standard deviation. Where a time is a
    block of several, the `scores` are the same with its residual in place of that deviation.
    """
    series = totals[:, 1:].T / np.sqrt(counts.clip(1))
    between = series @ process.covariance(series).T
    if scores is None:
        return independent + between - series @ series.T
    # What varies within a block sees dependence that the process does not, but a sandwich does.
    within = scores[:, 1:] - totals[:, 1:] * (scores[:, :1] / (totals[:, :1] + 1e-300))
    return between + within.T @ within


def time_axis(x: Array, times: Array) -> int | None:
    """Return the column of `x` that rises with time, if one does."""
    for axis, column in enumerate(x.T):
        values = np.empty(times.max() + 1)
        values[times] = column
        # Time may be coarser than the column, which then lies between its neighbours' values.
        ends = np.r_[-np.inf, values, np.inf]
        if (np.diff(values) > 0).all() and (
            (ends[times] < column) & (column < ends[times + 2])
        ).all():
            return axis
    return None


def serial_df(df: float, lines: list[Timeline]) -> float:
    """Return the degrees of freedom of a long-run variance, given those of the rows' own."""
    return max(1 / (1 / max(df, 1) + 1 / min(1e15, *(line.process.df for line in lines))), 4)


def blocks(times: Array) -> Array:
    """Return runs of time that are long enough to serve as clusters."""
    return times // max(int((times.max() + 1) ** 0.5), 1)


class Trend(NamedTuple):
    """Rows whose mean is a curve in time, for each of some `groups`, once other terms are out.

    The errors' process comes from `y` itself, since a fit that follows the noise would hide it.
    Its first `known` cosines are trend for certain.
    """

    x: Array
    times: Array
    groups: Array
    y: Array
    weights: Array | None
    within: Within | None
    known: int = 1

    @classmethod
    def of(cls, fit: LinearFit, times: Array) -> Trend | None:
        """Return the trend of a fit, if time has a curve of its own."""
        points = fit.base.points
        axis = time_axis(points.x, times)
        if axis is None or (y := fit.smoother.along(axis, fit.y)) is None:
            return None
        return cls(points.x[:, axis], times, points.groups(), y, fit.base.weights, fit.within)

    def _dates(self, rows: Array | slice = slice(None)) -> Partition:
        times = self.times[rows]
        if (times[1:] < times[:-1]).any():
            return Partition.ties([times * 1.0])
        return Partition(np.flatnonzero(np.diff(times, prepend=-1)), len(times))

    def is_dated(self) -> bool:
        """Return whether each time is one value, and not a block of a longer series."""
        dates = self._dates()
        return bool(np.array_equal(dates.repeat(self.x[dates.firsts]), self.x))

    def seasonality(self) -> Array | None:
        """Return at each row any short pattern, such as a week's."""
        if not self.is_dated():
            return None
        dates = self._dates()
        gaps = np.diff(self.x[dates.firsts])
        steps = np.r_[0, np.cumsum(np.clip(np.rint(gaps / np.median(gaps)), 1, 1e6))].astype(int)
        trust = _trust(dates.mass(self.weights))
        pattern = find_seasonality(dates.mean(self.y, self.weights), steps, trust)
        return None if pattern is None else dates.repeat(pattern)

    def _process(self, v: Array, rows: Array | slice = slice(None)) -> Process:
        dates = self._dates(rows)
        weights = None if self.weights is None else self.weights[rows]
        kept = _trust(dates.mass(weights)) == 1
        if (length := int(kept.sum())) < 4:
            return Process(np.ones(1), len(dates))
        pooled = bool(dates.counts.max() > 1 or self.within is not None)
        series, unit = dates.mean(self.y[rows], weights), dates.variance(v[rows], weights)
        process = estimate_process(series[kept], self.known, length, pooled)
        return _relative(process, float(unit[kept].mean()), not pooled)._replace(length=len(dates))

    def process(self, v: Array) -> Process:
        """Return the process relative to the variances `v`.

        With groups it is the mean of those of the largest, for the groups' series in turn.
        """
        if not self.groups.any():
            return self._process(v)
        largest = commonest(self.groups, sizes.SERIAL_GROUPS)
        found = [self._process(v, self.groups == group) for group in largest]
        autocov = np.zeros(max(len(each.autocov) for each in found))
        for each in found:
            autocov[: len(each.autocov)] += each.autocov / len(found)
        count = round(np.mean([each.length for each in found]) * (self.groups.max() + 1))
        return Process(autocov, count, len(found) ** 0.5 * min(each.df for each in found))

    def timelines(self, v: Array, standard: Array) -> list[Timeline]:
        """Return the series of all the rows and, with groups, that of each group's rows in turn."""
        if self.groups.any():
            level = np.bincount(self.groups, self.y) / np.bincount(self.groups)
            whole = self._replace(y=self.y - level[self.groups])._process(v)
            apart = combinations([self.groups, self.times], len(self.times))
            return [Timeline(self.times, whole), Timeline(apart, self.process(v))]
        process = self.process(v)
        if process.length < len(v) and self._units_last(process, v, standard):
            autocov = np.ones(min(process.length, sizes.MAX_LAG))
            autocov[: len(process.autocov)] += process.autocov
            process = process._replace(autocov=autocov)
        return [Timeline(self.times, process)]

    def _units_last(self, process: Process, v: Array, standard: Array) -> bool:
        """Return whether the rows of each date seem to be the same units, with lasting offsets.

        Then the dates' means, or else their spreads, vary less than those of fresh rows would.
        """
        if not self.is_dated():
            return False
        dates = self._dates()
        if process.autocov[0] < 1 - 2.5 * (2 / process.length) ** 0.5:
            return True
        within, squares = self.within, (standard - dates.repeat(dates.mean(standard))) ** 2
        counts = dates.mass(None if within is None else within.counts)
        if (full := counts > 2).sum() < 12:
            return False
        if within is None:
            spread = squares[dates.repeat(full)].var()
        else:
            squares = within.squares / (v * self.weights)
            spread = np.sum(within.spread * squares**2 / within.counts) / within.counts.sum()
        counts = counts[full]
        # Neighbouring dates would also be alike under a memory that is short.
        spreads, lag = dates.total(squares)[full] / (counts - 1), len(counts) // 12
        changes = np.mean((spreads[lag:] - spreads[:-lag]) ** 2) / 2
        fresh = spread * np.mean(counts**2 / (counts - 1.0) ** 3)
        return bool(changes < fresh * np.exp(-2.5 * (3 / full.sum()) ** 0.5))


def _trust(mass: Array) -> Array:
    """Return 1, or less in a stretch without events, whose rows show nothing of its variance."""
    return np.minimum(20 * mass / mass.mean(), 1)


def timelines(fit: LinearFit, residuals: LinearFit, times: Array, v: Array) -> list[Timeline]:
    """Return the series of all the rows and, with factors, that of each group's rows in turn."""
    base, standard = fit.base, np.nan_to_num(residuals.resid) / np.sqrt(v + 1e-300)
    if trend := Trend.of(fit, times):
        # A default curve that is far finer than usual, as a control is, holds all slow swings.
        known = _cosines(base, time_axis(base.points.x, times)) - tuning.ORDINARY_DF
        known *= all(each.window.automatic for each in base.smooths())
        return trend._replace(known=max(int(known), 1)).timelines(v, standard)
    # The fit has taken the slowest cosines out of its residuals.
    taken = _cosines(residuals.base, time_axis(base.points.x, times))
    lines, groups = [(times, taken)], base.points.groups()
    if base.points.codes.shape[1]:
        lines.append((combinations([groups, times], len(times)), taken * (groups.max() + 1)))
    found = []
    for index, known in lines:
        series = np.bincount(index, standard) / np.sqrt(np.bincount(index))
        process = estimate_process(series, int(known), 0, len(series) < base.nobs)
        found.append(Timeline(index, _relative(process, 1.0, len(series) == base.nobs)))
    return found


def _cosines(smoother: Smoother, axis: int | None) -> float:
    """Return about how many cosines a fit follows along any axis of time."""
    if axis is None:
        return 1.0
    local = smoother.local()
    widths = local.bandwidths(local.points[:: smoother.nobs // 16 + 1])[:, axis]
    radius = np.median(widths) * smoother.smooths()[0].kernel.radius
    return float(3 + 1.7 * np.ptp(smoother.points.x[:, axis]) / radius)


def _relative(process: Process, unit: float, single: bool) -> Process:
    if not unit > 0 or not process.autocov[0] > 0 or (single and process.is_white):
        return Process(np.ones(1), process.length)
    return process.scaled(1 / unit)
