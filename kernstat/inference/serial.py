"""How much serial dependence inflates the variance of a smooth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array
from kernstat.fits.linear import LinearFit


class LongRun(NamedTuple):
    """An autoregression for the errors, relative to their variance.

    Attributes
    ----------
    ratio : float
        The long-run variance.
    df : float
        Its degrees of freedom.
    phi : ndarray
        The coefficients.
    innovation : float
        The variance of the innovations.
    """

    ratio: float = 1.0
    df: float = np.inf
    phi: Array = np.empty(0)
    innovation: float = 1.0

    def spectrum(self, length: int) -> Array:
        """Return the spectrum at the frequencies of a real FFT, brought to `ratio` at 0."""
        gain = np.abs(np.fft.rfft(np.r_[1, -self.phi], length)) ** 2
        spectrum = self.innovation / np.maximum(gain, 1e-12)
        if spectrum[0] > self.ratio:
            return np.minimum(spectrum, np.maximum(self.ratio, spectrum * self.ratio / spectrum[0]))
        return spectrum + (self.ratio - spectrum[0])


def autocovariances(series: Array, lags: int) -> Array:
    """Return the mean product of a series and itself, at each lag from 0."""
    n = len(series)
    return np.array([np.einsum("i,i", series[j:], series[: n - j]) for j in range(lags + 1)]) / n


def long_run(fit: LinearFit, times: Array) -> LongRun:
    """Estimate the long-run variance ratio from an autoregression on the residuals.

    `times` numbers the distinct times from 0. Rows that share a time are summed, so that their
    correlation counts too. The ratio is never below 1.
    """
    if not fit.scale > 0:
        return LongRun()
    resid = fit.resid / np.sqrt(fit.base.unit_variance * fit.scale)
    series = np.bincount(times, resid) / np.sqrt(np.bincount(times))
    count = len(series)
    lags = int(min(10 * np.log10(count), count / 6, 30))
    gamma = autocovariances(series, lags)
    if not gamma[0] > 1e-12:
        return LongRun()
    removed = min((fit.base.nobs - fit.delta1) / count, 1.0)
    orders = range(min(lags, 1), lags + 1)
    order = min(
        orders, key=lambda p: count * np.log(_autoregression(gamma, p)[0]) + p * np.log(count)
    )
    ratio = 0.0
    for _ in range(8):
        # The fit has taken the lowest frequencies out of every autocovariance; put them back.
        innovation, phi = _autoregression(gamma + min(ratio * removed, gamma[0]), order)
        ratio = innovation / max(1 - phi.sum(), 1e-6) ** 2
    ratio = max(min(ratio, max(gamma[0], 1) / removed / 2), 1.0)
    df = count / (2 * max(order, 1) * max(ratio / max(gamma[0], 1), 1))
    return LongRun(ratio, max(df, 6.0), phi, innovation)


def _autoregression(gamma: Array, order: int) -> tuple[float, Array]:
    """Return the innovation variance and the Yule-Walker coefficients."""
    lag = np.arange(order)
    phi = np.linalg.solve(gamma[np.abs(lag[:, None] - lag)], gamma[1 : order + 1])
    return max(gamma[0] - phi @ gamma[1 : order + 1], 1e-300), phi
