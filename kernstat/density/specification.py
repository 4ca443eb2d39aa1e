"""A density before it is fitted, and the estimator that its options call for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.density.axis import Axis
from kernstat.density.bandwidths import select_bandwidth
from kernstat.density.base import Estimator
from kernstat.density.curve import Curve, wrap
from kernstat.density.joint import Joint
from kernstat.density.plain import Density
from kernstat.density.sample import Counted, Sample
from kernstat.smoothers.kernels import Kernel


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

    def wrapped(self, x: Array) -> Array:
        """Return rows within one turn of any circle."""
        return x if self.circle is None else wrap(x, self.circle)

    def choose(self, x: Array, weights: Array | None, counted: Counted | None = None) -> Estimator:
        """Return the density of some rows, choosing whatever is not given."""
        x, widths = self.wrapped(x), self.bandwidth
        if isinstance(widths, str) and widths == "auto":
            curves = [
                Curve.chosen(Sample.of(column, weights, counted), Axis(*bounds), self.circle)
                for column, bounds in zip(x.T, self.bounds.tolist(), strict=True)
            ]
            return curves[0] if len(curves) == 1 else Joint.chosen(x, weights, curves)
        if isinstance(widths, str):
            pilot = Density(x, weights, self.kernel, np.ones(x.shape[1]), self.dimension)
            widths = select_bandwidth(pilot, widths, counted)
        return self.build(x, weights, {"bandwidth": widths}, counted)

    def build(
        self,
        x: Array,
        weights: Array | None,
        window: dict[str, Any],
        counted: Counted | None = None,
    ) -> Estimator:
        """Return the density of some rows, given the `window` of an estimator."""
        x = self.wrapped(x)
        if "bandwidth" not in window:
            curves = [
                Curve.restored(Sample.of(column, weights), self.circle, margin)
                for column, margin in zip(x.T, window.get("margins", [window]), strict=True)
            ]
            if len(curves) == 1:
                return curves[0]
            return Joint(x, weights, curves, window["scored"], window["kernel"])
        widths = window["bandwidth"]
        if self.circle is None and not np.isfinite(self.bounds).any():
            worth = counted.worth if counted else 1.0
            return Density(x, weights, self.kernel, widths, self.dimension, worth=worth)
        bounds = np.where(np.isnan(self.bounds[0]), [-np.inf, np.inf], self.bounds[0])
        sample = Sample.as_given(x[:, 0], weights, counted)
        return Curve.given(sample, Axis(*bounds.tolist()), self.circle, widths[0])
