"""The default density of one variable: a local log-quadratic, with any point masses beside it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.density.axis import Axis, Histogram
from kernstat.density.base import DensityEstimate, Traits, Univariate, wrap
from kernstat.density.choice import choose
from kernstat.density.distribution import Distribution
from kernstat.density.local import LocalDensity, solve, window_sums
from kernstat.density.sample import Sample

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)


@dataclass(frozen=True, eq=False)
class Curve(Univariate):
    """Local fits at the centres of cells, with a cubic through their logarithms.

    Attributes
    ----------
    histogram : Histogram
        The rows, on their axis. Those of a circle are laid out for several turns.
    places, bandwidths : ndarray
        The bandwidth at some places on the axis.
    circle : (float, float) or None
        The ends of one turn, if the variable is periodic.
    plain : bool
        Whether the fit is a local constant away from any edge, as a given bandwidth asks.
    criterion : float
        Minus twice the cross-validated log-likelihood of a row, if the bandwidths were chosen.
    tails : (float, float)
        At each end, the scale of a logistic tail around the last row, or 0.
    """

    histogram: Histogram
    places: Array
    bandwidths: Array
    circle: tuple[float, float] | None = None
    plain: bool = False
    criterion: float = np.nan
    tails: tuple[float, ...] = (0.0, 0.0)

    @classmethod
    def chosen(cls, sample: Sample, bounds: Axis, circle: tuple[float, float] | None) -> Curve:
        """Return the density with its axis and its bandwidths chosen."""
        widest = np.inf
        if circle:
            (sample, bounds), widest = _unrolled(sample, circle, 1), np.ptp(circle) / 5
        cells, bandwidths, criterion = choose(sample, bounds, widest)
        sides = zip((-1, 1), cells.axis[:2], np.isfinite(bounds[:2]), strict=True)
        tails = tuple(0.0 if given else sample.tail(side, end) for side, end, given in sides)
        return cls(cells, cells.centres, bandwidths, circle, False, criterion / sample.nobs, tails)

    @classmethod
    def given(
        cls, sample: Sample, bounds: Axis, circle: tuple[float, float] | None, h: float
    ) -> Curve:
        """Return the density at one bandwidth."""
        if circle:
            # A wider kernel is flat around the circle too.
            h = min(h, np.ptp(circle))
            sample, bounds = _unrolled(sample, circle, int(6 * h / np.ptp(circle)) + 1)
        cells = Histogram(sample, bounds, sizes.DENSITY_CELLS, h / 4)
        return cls(cells, np.zeros(1), np.array([h]), circle, plain=True)

    @classmethod
    def restored(
        cls, sample: Sample, circle: tuple[float, float] | None, window: dict[str, Any]
    ) -> Curve:
        """Return the density that was chosen earlier, from its `window`."""
        sample = _unrolled(sample, circle, 1)[0] if circle else sample
        cells = Histogram(sample, Axis(*window["axis"]), window["cells"])
        return cls(cells, window["places"], window["bandwidths"], circle, tails=window["tails"])

    @property
    def window(self) -> dict[str, Any]:
        """All that was chosen, as plain data."""
        if self.plain:
            return {"bandwidth": self.bandwidths}
        chosen = {"axis": tuple(self._axis), "cells": self.histogram.count, "tails": self.tails}
        return {**chosen, "places": self.places, "bandwidths": self.bandwidths}

    @property
    def _axis(self) -> Axis:
        return self.histogram.axis

    @property
    def traits(self) -> list[Traits]:
        """What is allowed for."""
        sample, (low, high, logged) = self.histogram.sample, self._axis
        reach = max(sample.step, sample.spread / (75 if self.circle else 25))
        ties = sample.step, sample.copies, sample.atoms, reach
        rest = sample.frequencies, sample.coarsest, self.tails
        return [Traits(self.circle or (low, high), logged, *ties, *rest)]

    @property
    def widths(self) -> Array:
        """The median bandwidth at the rows, in the variable's own units."""
        at = self.histogram.quantiles(np.linspace(0.02, 0.98, 25))
        widths = np.interp(at, self.places, self.bandwidths) / np.exp(self._axis.log_slope(at))
        return np.median(widths, keepdims=True)

    @cached_property
    def _knots(self) -> Array:
        cells = self.histogram
        low, high = self.circle or cells.edges[[0, -1]]
        return np.r_[low, cells.centres[(cells.centres > low) & (cells.centres < high)], high]

    @cached_property
    def _h(self) -> Array:
        return np.interp(self._knots, self.places, self.bandwidths)

    @cached_property
    def _fits(self) -> LocalDensity:
        nodes, counts = self.histogram.nodes
        sums = window_sums(nodes[:, None] - self._knots, counts, self._h)
        low, high = ((limit - self._knots) / self._h for limit in self._axis.limits)
        inside = 1 - np.exp(-(np.minimum(np.minimum(-low, high), 30) ** 2) / 2)
        return solve(sums, low, high, inside**2 * self.plain)

    @cached_property
    def _log(self) -> Any:
        """The logarithm of the density on the axis, without the point masses."""
        from scipy.interpolate import PchipInterpolator

        knots, values = self._knots, self._fits.log - np.log(self._h)
        if self.circle:
            values -= np.interp(knots, knots[[0, -1]], values[[0, -1]])
        sample, axis = self.histogram.sample, self._axis
        for side, last in enumerate(axis.forward(sample.values[[0, -1]])):
            # Past the rows, the scale's slope must not make the density rise again.
            slopes, beyond = axis.log_slope(knots), knots > last if side else knots < last
            most = np.interp(last, knots, values + slopes) - slopes
            if tail := self.tails[side] * np.isinf(axis[side]):
                # Nor may an open end level off: it falls as it does over the last √n rows, by √n.
                most -= np.abs(axis.back(knots) - axis.back(last)) / tail * np.log(sample.nobs) / 2
            if axis.logged[side] or tail:
                values[beyond] = np.minimum(values, most)[beyond]
        log = PchipInterpolator(knots, values - values.max(), extrapolate=False)
        half = np.diff(knots)[:, None] / 2
        total = (np.exp(log(knots[:-1, None] + half * (1 + _NODES))) * half @ _WEIGHTS).sum()
        masses = sum(share for _, share in sample.atoms)
        log.c[-1] -= np.log(total / (1 - masses - self._tail_share * np.count_nonzero(self.tails)))
        return log

    @property
    def _tail_share(self) -> float:
        """The probability of each tail: that of half a row."""
        sample = self.histogram.sample
        return (1 - sum(share for _, share in sample.atoms)) / (2 * sample.nobs + 2)

    @cached_property
    def _reach(self) -> Array:
        """How far the tails may go: to an end that has none, and not to a sign that no row has."""
        (low, high), (lower, upper) = self._axis[:2], self.tails
        first, last = self.histogram.sample.values[[0, -1]]
        # Beside an open end, a 0 that is hardly past the rows may be any origin, as that of dates.
        low = (0 if max(low, first - lower) > 0 else -np.inf) if lower else low
        return np.array([low, (0 if min(high, last + upper) < 0 else np.inf) if upper else high])

    def _thin_tails(self, x: Array) -> Array:
        total, (low, high) = np.zeros(len(x)), self._reach
        for last, scale in zip(self.histogram.sample.values[[0, -1]], self.tails, strict=True):
            if scale:
                odds = np.exp(-np.minimum(np.abs(x - last) / scale, 600))
                total += (
                    odds
                    / (1 + odds) ** 2
                    / (scale * np.ptp(special.expit((self._reach - last) / scale)))
                )
        return total * self._tail_share * ((x >= low) & (x <= high))

    def _wrapped(self, at: Array) -> Array:
        return at[:, 0] if self.circle is None else wrap(at[:, 0], self.circle)

    def _smooth(self, x: Array) -> tuple[Array, Array]:
        """Return the places on the axis, and the density without the point masses."""
        t = self._axis.forward(x)
        with np.errstate(invalid="ignore", over="ignore"):
            return t, np.nan_to_num(np.exp(self._log(t) + self._axis.log_slope(t)))

    @cached_property
    def smeared(self) -> Distribution:
        """The integral of `pdf`, which has no jumps."""
        return Distribution(x := self.knots(), self.pdf(x[:, None]))

    def spread_atom(self, place: float, shares: Array) -> Array:
        """Return some quantiles of the peak that shows a point mass."""
        corners = next(corners for corners, _ in self.peaks if place in corners)
        return self.smeared.ppf(np.interp(shares, [0, 1], self.smeared.cdf(corners[[0, -1]])))

    def pdf(self, at: Array) -> Array:
        """Return the density."""
        x = self._wrapped(at)
        peaks = (np.interp(x, *peak, 0, 0) for peak in self.peaks)
        return sum(peaks, self._smooth(x)[1] + self._thin_tails(x))

    @cached_property
    def _rows(self) -> Array:
        """What each node adds to the logarithm at each knot, times the root of its count."""
        nodes, counts = self.histogram.nodes
        u = (nodes[:, None] - self._knots) / self._h
        weights = np.exp(-np.minimum(u * u / 2, 60)) * np.sqrt(counts)[:, None]
        return weights * self._fits.influence(np.clip(u, -11, 11))

    @cached_property
    def _beyond_rows(self) -> Array:
        """What the outermost rows add to the variance of the logarithm.

        A few rows cannot show how a tail ends, nor a small sample that an edge is quite sharp.
        """
        cells, extra = self.histogram, np.zeros(len(self._knots))
        below = np.interp(self._knots, cells.edges, np.r_[0, np.cumsum(cells.counts)])
        for rows, end in zip((below, cells.sample.nobs - below), self._axis.limits, strict=True):
            if not self.plain:
                share = 1.0 if np.isinf(end) else min((200 / cells.sample.nobs) ** 2, 1)
                extra += share * (tuning.TAIL_ROWS / (np.maximum(rows, 0) + 1)) ** 2
        return extra

    def estimate(self, at: Array) -> DensityEstimate:
        """Return the density with its variance."""
        x, cells = self._wrapped(at), self.histogram
        t, smooth = self._smooth(x)
        inside = (cells.centres >= self._knots[0]) & (cells.centres <= self._knots[-1])
        nobs, squares = cells.counts[inside].sum(), (self._rows**2).sum(axis=0)
        # The total is known, which takes 1/n from the variance of each logarithm.
        relative = np.log(np.maximum(squares - 1 / nobs, squares / 4))
        relative = np.exp(np.interp(t, self._knots, relative))
        # Past the rows, a log scale's windows would shrink to nothing.
        slope = self._axis.log_slope(np.clip(t, *cells.quantiles(np.array([0.0, 1.0]))))
        least = np.exp(slope) / np.interp(t, self._knots, self._h)
        supported = (x >= self._axis.low) & (x <= self._axis.high) & np.isfinite(t)
        dispersion = np.maximum(smooth * relative, np.where(supported, 0.28 * least / nobs, 0))
        thin = self._thin_tails(x)
        value, variance = smooth + thin, smooth * (smooth * relative) + thin**2
        for triangle, (_, share) in zip(self.peaks, cells.sample.atoms, strict=True):
            peak = np.interp(x, *triangle, 0, 0)
            value, variance = value + peak, variance + peak**2 * (1 - share) ** 2 / share / nobs
        tail = np.sqrt(relative + np.interp(t, self._knots, self._beyond_rows)) - np.sqrt(relative)
        return DensityEstimate(value, variance, dispersion, tail * (value == smooth + thin))

    def undersmoothed(self) -> Curve:
        """Return the density with narrower windows, on which intervals are built."""
        narrow = self.bandwidths * tuning.CURVE_UNDERSMOOTHING
        if not self.plain:
            cells = self.histogram
            # A window that is wider than the data is no less global for being narrowed a little.
            cap = tuning.WIDEST_CORRECTED * cells.scales
            narrow = np.interp(cells.centres, self.places, narrow)
            narrow = np.maximum(narrow / np.hypot(1, narrow / cap), 0.75 * cells.resolution)
            return replace(self, places=cells.centres, bandwidths=narrow)
        return replace(self, bandwidths=narrow)

    def knots(self) -> Array:
        """Return rising values that cover the density."""
        count = len(self._knots)
        t = np.interp(np.arange(4 * count - 3) / 4, np.arange(count), self._knots)
        x = self._axis.back(t)
        if not self.circle:
            # Rounding must not carry a hard edge out of the support.
            x = np.clip(x, self._axis.low, self._axis.high)
        # The density may jump at either end, and at any corner of a peak.
        corners = np.concatenate([x[[0, -1]], *(each[0] for each in self.peaks)])
        gaps = np.maximum(1e-9 * self.histogram.sample.spread, 4 * np.spacing(np.abs(corners)))
        beside = [np.linspace(each[0][0], each[0][-1], 41) for each in self.peaks]
        for side, end, scale in zip((-1, 1), x[[0, -1]], self.tails, strict=True):
            if scale:
                beside.append(
                    np.clip(end + side * scale * np.linspace(0, 6, 49) ** 2, *self._reach)
                )
        x = np.concatenate([x, *beside])
        near = np.r_[corners - gaps, corners + gaps]
        x = np.r_[x, near[(near > x.min()) & (near < x.max())]]
        return np.unique(x)

    def tube_length(self, low: float, high: float) -> float:
        """Return the length of the path of l/‖l‖ between two values."""
        rows = self._rows / np.linalg.norm(self._rows, axis=0)
        steps = np.arccos(np.clip((rows[:, 1:] * rows[:, :-1]).sum(axis=0), -1, 1))
        ends = self._knots[[0, -1]] if self.circle else self._axis.forward(np.array([low, high]))
        return float(np.ptp(np.interp(ends, self._knots, np.r_[0, np.cumsum(steps)])))


def _unrolled(sample: Sample, circle: tuple[float, float], turns: int) -> tuple[Sample, Axis]:
    """Lay out the values of a circle on a line, with some more turns on each side."""
    period, count = circle[1] - circle[0], 2 * turns + 1
    values = (sample.values + period * np.arange(-turns, turns + 1)[:, None]).ravel()
    mass = None if sample.mass is None else np.tile(sample.mass, count)
    reach = turns * period + sample.step / 2
    end = circle[1] + reach - sample.step * (sample.values[0] == circle[0])
    heaps = sample.heaps
    if heaps is not None:
        heaps = np.hstack([heaps + np.c_[[period * turn, 0]] for turn in range(-turns, turns + 1)])
    unrolled = replace(sample, values=values, mass=mass, nobs=count * sample.nobs, heaps=heaps)
    return unrolled, Axis(circle[0] - reach, end)
