"""The distribution function of one variable, and its inverse."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.common.arrays import Array


class Distribution:
    """Point masses, and a density with the remaining probability that is cubic between knots.

    Parameters
    ----------
    knots, density : ndarray
        Rising values, and a multiple of the density there.
    masses : sequence of (float, float)
        The place and probability of each mass, in rising order.
    """

    def __init__(self, knots: Array, density: Array, masses: Any = ()) -> None:
        self._knots, self._integral = knots, cubic_through(knots, density)[0].antiderivative()
        self._integral.c /= self._integral(knots[-1])
        self._totals = np.maximum.accumulate(self._integral(knots))
        self._places, shares = np.reshape(masses, (-1, 2)).T
        self._passed = np.r_[0, np.cumsum(shares)]
        self._rest = max(1 - self._passed[-1], 0)

    def cdf(self, x: Array) -> Array:
        """Return the probability up to each value."""
        smooth = self._rest * self._integral(np.clip(x, self._knots[0], self._knots[-1]))
        return np.clip(smooth + self._passed[np.searchsorted(self._places, x, "right")], 0, 1)

    def ppf(self, q: Array) -> Array:
        """Return the least value up to which there is each probability."""
        places = self._places
        if self._rest < 1e-9:
            return places[np.searchsorted(self._passed[1:-1], q - 1e-12)]
        # The quantile is the first mass that reaches q, unless the density reaches q before it.
        # The cubics leave a trace of probability past a mass at an edge.
        reached, trace = self.cdf(places), 1e-8
        j = np.searchsorted(reached + trace, q)
        x = self._smooth_ppf((q - self._passed[j]) / self._rest)
        mass = np.r_[places, np.inf][j]
        within = q >= np.r_[reached - np.diff(self._passed) - trace, np.inf][j]
        return np.where(within, mass, np.minimum(x, mass))

    def _smooth_ppf(self, q: Array) -> Array:
        knots, integral, totals = self._knots, self._integral, self._totals
        right = np.clip(np.searchsorted(totals, q), 1, len(knots) - 1)
        low, high, below = knots[right - 1], knots[right], totals[right - 1]
        x = low + (high - low) * np.clip((q - below) / (totals[right] - below + 1e-300), 0, 1)
        for _ in range(4):
            x = np.clip(x - (integral(x) - q) / (integral(x, 1) + 1e-300), low, high)
        return x


def cubic_through(x: Array, values: Array) -> tuple[Any, float]:
    """Return the monotone cubic in units of the peak, so that no slope overflows, and that unit."""
    from scipy.interpolate import PchipInterpolator

    with np.errstate(over="ignore", divide="ignore"):
        return PchipInterpolator(x, values / (unit := values.max() + 1e-300)), unit
