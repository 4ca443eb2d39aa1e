"""The serial dependence of a fit's errors, whether or not time is one of its predictors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, combinations, commonest
from kernstat.inference.seasonality import find_seasonality
from kernstat.inference.serial import Process, estimate_process
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.pilots import smooth_part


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

    def excess(self, scaled: Array) -> Array:
        """Return what dependence adds to ``scaled @ scaled.T``, for rows of l times each sd."""
        return self.of_totals(np.array([np.bincount(self.times, row) for row in scaled]))

    def of_totals(self, totals: Array) -> Array:
        """Return the same, given the totals of those rows at each time."""
        series = totals / np.sqrt(np.bincount(self.times))
        return series @ (self.process.covariance(series) - series).T


def time_axis(smoother: Smoother, times: Array) -> int | None:
    """Return the numeric predictor that rises with time, if one does."""
    for axis, x in enumerate(smoother.points.x.T):
        values = np.empty(times.max() + 1)
        values[times] = x
        if (values[1:] > values[:-1]).all() and np.array_equal(values[times], x):
            return axis
    return None


def is_trend(smoother: Smoother, times: Array) -> bool:
    """Return whether time is the smooth's one numeric predictor."""
    return smoother.has_one_axis and time_axis(smoother, times) is not None


def blocks(times: Array) -> Array:
    """Return runs of time that are long enough to serve as clusters."""
    return times // max(int((times.max() + 1) ** 0.5), 1)


def trend_process(fit: LinearFit, v: Array) -> Process:
    """Return the process about a smooth of time, relative to the variances `v`.

    It comes from the response itself, since a fit that follows the noise would hide it. With
    factors it is the mean of those of the largest groups, for the groups' series in turn.
    """
    plain = smooth_part(fit)
    cells = plain.base.points.groups()
    if not cells.any():
        return _about_trend(plain, v, slice(None))
    found = [
        _about_trend(plain, v, cells == cell) for cell in commonest(cells, sizes.SERIAL_GROUPS)
    ]
    autocov = np.zeros(max(len(each.autocov) for each in found))
    for each in found:
        autocov[: len(each.autocov)] += each.autocov / len(found)
    count = round(np.mean([each.length for each in found]) * (cells.max() + 1))
    return Process(autocov, count, len(found) ** 0.5 * min(each.df for each in found))


def seasonality_of(fit: LinearFit) -> Array | None:
    """Return at each row any short pattern, such as a week's, about a smooth of time."""
    places = _dates(fit.base, slice(None))
    gaps = np.diff(fit.base.points.x[places.firsts, 0])
    steps = np.r_[0, np.cumsum(np.clip(np.rint(gaps / np.median(gaps)), 1, 1e6))].astype(int)
    pattern = find_seasonality(places.mean(fit.y, fit.base.weights), steps)
    return None if pattern is None else places.repeat(pattern)


def _dates(base: Smoother, rows: Array | slice) -> Partition:
    return base.places if base.on_line else Partition.by_key(base.points.x[rows, 0])


def _about_trend(fit: LinearFit, v: Array, rows: Array | slice) -> Process:
    places = _dates(fit.base, rows)
    if (length := len(places.starts)) < 4:
        return Process(np.ones(1), length)
    weights = None if fit.base.weights is None else fit.base.weights[rows]
    pooled = bool(places.counts.max() > 1)
    process = estimate_process(places.mean(fit.y[rows], weights), 1, length, pooled)
    return _relative(process, float(places.variance(v[rows], weights).mean()), not pooled)


def timelines(fit: LinearFit, residuals: LinearFit, times: Array, v: Array) -> list[Timeline]:
    """Return the series of all the rows and, with factors, that of each group's rows in turn."""
    base, cells = fit.base, fit.base.points.groups()
    standard = np.nan_to_num(residuals.resid) / np.sqrt(v + 1e-300)
    trend = is_trend(base, times)
    if trend and cells.any():
        plain = smooth_part(fit)
        level = np.bincount(cells, plain.y) / np.bincount(cells)
        whole = _about_trend(LinearFit(plain.base, plain.y - level[cells]), v, slice(None))
        apart = combinations([cells, times], len(times))
        return [Timeline(times, whole), Timeline(apart, trend_process(fit, v))]
    if trend:
        process = trend_process(fit, v)
        if process.length < base.nobs and _units_last(process, base.places, standard):
            autocov = np.ones(min(process.length, sizes.MAX_LAG))
            autocov[: len(process.autocov)] += process.autocov
            process = process._replace(autocov=autocov)
        return [Timeline(times, process)]
    axis, taken = time_axis(base, times), 1.0
    if axis is not None:
        # The fit has taken the slowest cosines out of its residuals.
        smoother = residuals.base.local()
        widths = smoother.bandwidths(smoother.points[:: base.nobs // 16 + 1])[:, axis]
        taken = 3 + 1.7 * np.ptp(base.points.x[:, axis]) / (np.median(widths) * base.kernel.radius)
    lines = [(times, taken)]
    if base.points.codes.shape[1]:
        lines.append((combinations([cells, times], len(times)), taken * (cells.max() + 1)))
    found = []
    for index, known in lines:
        series = np.bincount(index, standard) / np.sqrt(np.bincount(index))
        process = estimate_process(series, int(known), 0, len(series) < base.nobs)
        found.append(Timeline(index, _relative(process, 1.0, len(series) == base.nobs)))
    return found


def _units_last(process: Process, dates: Partition, standard: Array) -> bool:
    """Return whether the rows of each date seem to be the same units, with lasting offsets.

    Then the dates' means, or else their spreads, vary less than those of fresh rows would.
    """
    if process.autocov[0] < 1 - 2.5 * (2 / process.length) ** 0.5:
        return True
    squares, full = (standard - dates.repeat(dates.mean(standard))) ** 2, dates.counts > 2
    if full.sum() < 12:
        return False
    counts = dates.counts[full]
    changes = np.mean(np.diff(dates.total(squares)[full] / (counts - 1)) ** 2) / 2
    fresh = squares[dates.repeat(full)].var() * np.mean(counts**2 / (counts - 1.0) ** 3)
    return bool(changes < fresh * np.exp(-2.5 * (3 / full.sum()) ** 0.5))


def _relative(process: Process, unit: float, single: bool) -> Process:
    if not unit > 0 or not process.autocov[0] > 0 or (single and process.is_white):
        return Process(np.ones(1), process.length)
    return process.scaled(1 / unit)
