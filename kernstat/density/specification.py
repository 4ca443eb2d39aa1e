"""A density's checked options, and the estimator that they call for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data import Dataset, Numeric
from kernstat.density.axis import Axis
from kernstat.density.bandwidths import select_bandwidth, select_bandwidths
from kernstat.density.base import Estimator, wrap
from kernstat.density.curve import Curve
from kernstat.density.folded import Folded
from kernstat.density.joint import Joint, Units
from kernstat.density.plain import Density
from kernstat.density.sample import Sample, Tally
from kernstat.smoothers.kernels import Kernel

# All that an estimator chose, as plain data.
Window = dict[str, Any]


@dataclass(frozen=True, eq=False)
class DensitySpecification:
    """The density of the first `dimension` variables, given any others.

    Attributes
    ----------
    dimension, kernel
        As in a `Density`.
    bandwidth : ndarray or str
        One width for each variable, or the name of a selector.
    bounds : ndarray
        The least and greatest values that each variable can take, as two columns; NaN where
        they were not given.
    circle : (float, float) or None
        The ends of one turn, if the one variable is periodic.
    """

    dimension: int
    kernel: Kernel
    bandwidth: Array | str
    bounds: Array
    circle: tuple[float, float] | None

    @property
    def selector(self) -> str | None:
        """The name of the selector, or None for a given bandwidth."""
        return self.bandwidth if isinstance(self.bandwidth, str) else None

    def wrapped(self, x: Array) -> Array:
        """Return rows within one turn of any circle."""
        return x if self.circle is None else wrap(x, self.circle)

    def fit(self, x: Array, weights: Array | None, window: Window | None = None) -> Estimator:
        """Return the density of some `wrapped` rows, at the `window` of an estimator if given."""
        if x.shape[1] == 1:
            return self.univariate(Tally.of(x[:, 0], weights), window)
        widths = window.get("bandwidth", "auto") if window else self.bandwidth
        conditional = self.dimension < x.shape[1]
        if str(widths) == "auto" and not conditional:
            margins = window["margins"] if window else [None] * x.shape[1]
            columns = zip(x.T, self.bounds, margins, strict=True)
            curves = [self._curve(Tally.of(v, weights), ends, own) for v, ends, own in columns]
            units = Units(x, weights, curves)
            return (
                Joint(units, window["scored"], window["kernel"]) if window else Joint.chosen(units)
            )
        if isinstance(widths, str):
            pilot = Density(x, weights, self.kernel, np.ones(x.shape[1]), self.dimension)
            widths = select_bandwidths(pilot, "cv" if widths == "auto" else widths)
        plain = Density(x, weights, self.kernel, widths, self.dimension)
        if not conditional:
            return plain
        support = window.get("support", np.inf) if window else self._support(plain)
        return Folded(plain, support) if np.isfinite(support).any() else plain

    def _support(self, plain: Density) -> Array:
        """Return the ends that were given, and by default those that are sure, or infinities."""
        support = self.bounds[: self.dimension].copy()
        for j, ends in enumerate(support if self.selector == "auto" else ()):
            (found,) = self._curve(Tally.of(plain.x[:, j], plain.weights), ends, None).traits
            # A point mass may lie outside the rest's support.
            within = np.array(found.support) * [-1, 1] >= [
                -plain.x[:, j].min(),
                plain.x[:, j].max(),
            ]
            support[j] = np.where(within & (np.array(found.tails) == 0), found.support, np.nan)
        return np.where(np.isnan(support), [-np.inf, np.inf], support)

    def univariate(self, tally: Tally, window: Window | None = None) -> Estimator:
        """Return the density of one variable, as `fit` does."""
        widths = window.get("bandwidth", "auto") if window else self.bandwidth
        if str(widths) == "auto":
            return self._curve(tally, self.bounds[0], window)
        if isinstance(widths, str):
            widths = select_bandwidth(tally, self.kernel, widths)
        if self.circle is None and not np.isfinite(self.bounds).any():
            return Density.of(tally, self.kernel, widths)
        bounds = np.where(np.isnan(self.bounds[0]), [-np.inf, np.inf], self.bounds[0])
        sample = Sample(tally.values, tally.mass, tally.nobs)
        return Curve.given(sample, Axis(*bounds.tolist()), self.circle, widths[0])

    def _curve(self, tally: Tally, bounds: Array, window: Window | None) -> Curve:
        if window:
            return Curve.restored(
                Sample.of(tally, bool(self.circle), window["axis"][:2]), self.circle, window
            )
        return Curve.chosen(
            Sample.of(tally, bool(self.circle)), Axis(*bounds.tolist()), self.circle
        )


def read_bounds(data: Dataset, value: Any) -> Array:
    """Return each variable's bounds as two columns: infinite if open, NaN if they are not given."""
    bounds = np.full((len(data.numeric), 2), np.nan)
    if value is not None and not isinstance(value, Mapping):
        if len(data.numeric) > 1:
            example = {data.numeric[0].name: (0, None)}
            raise TypeError(f"With several variables, bounds must be a dict, such as {example}.")
        value = {data.numeric[0].name: value}
    for name, pair in (value or {}).items():
        variable = data.find(name)
        if not (
            isinstance(variable, Numeric) and pd.api.types.is_list_like(pair) and len(pair) == 2
        ):
            raise TypeError(f"bounds must be a pair (low, high) of numbers or dates, not {pair!r}.")
        j = data.numeric.index(variable)
        low, high = bounds[j] = [_end(variable, *each) for each in zip(pair, (-1, 1), strict=True)]
        if not low < high:
            raise ValueError(f"bounds must rise from low to high, not {pair!r}.")
        x = data.points.x[:, j]
        if outside := np.count_nonzero((x < low) | (x > high)):
            first, last = variable.decode(np.array([x.min(), x.max()]))
            raise ValueError(
                f"{variable.name} runs from {first} to {last}, with {outside} rows outside the "
                f"bounds {pair!r}. Widen the bounds, or drop those rows."
            )
    return bounds


def _end(variable: Numeric, value: Any, side: int) -> float:
    if value is None or (isinstance(value, float) and np.isinf(value)):
        return side * np.inf if value is None else value
    return float(variable.encode([value])[0])


def read_circle(data: Dataset, value: Any) -> tuple[float, float] | None:
    """Return the ends of the turn in which a periodic variable is shown."""
    if value is None:
        return None
    if len(data.numeric) > 1:
        raise ValueError("period is for the density of one variable.")
    (variable,), x = data.numeric, data.points.x[:, 0]
    period, first = variable.width(value, "period"), variable.decode(x.min())
    if isinstance(first, pd.Timestamp):
        start = float(variable.encode([first.normalize()])[0])
    elif -period / 2 <= x.min() < 0 and x.max() <= period / 2:
        start = -period / 2
    else:
        # Months run from 1 to 12, where hours run from 0 to 23.
        start = x.min() if x.max() >= period > np.ptp(x) else 0.0
    if np.ptp(np.round((x - start) / period % 1, 10) % 1) == 0:
        raise ValueError(f"Every {variable.name} is at the same point of the period {value!r}.")
    return float(start), float(start + period)
