"""Dependence in the order of the rows, as of a Markov chain, a series or a panel.

It leaves the estimate as it is, and multiplies its variance at each point by the integrated
autocorrelation time of the rows' weights in the window there.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.density.base import Estimator
from kernstat.inference.pointwise import t_quantile
from kernstat.inference.serial import estimate_process

# The shares of the rows below the windows whose autocorrelation is measured.
PROBES = np.array([0.01, 0.04, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.96, 0.99])


class Chain(NamedTuple):
    """Some consecutive rows in which one variable is serially dependent.

    Attributes
    ----------
    rows : ndarray
        The rows, in order.
    ranks : ndarray
        The share of them below each, in that variable.
    time, df : float
        The ranks' autocorrelation time, apart from any trend, and its degrees of freedom.
    """

    rows: Array
    ranks: Array
    time: float
    df: float

    @classmethod
    def find(cls, rows: Array, dimension: int, copies: float) -> Chain | None:
        """Return the slowest of the first variables, if it shows more than its `copies`."""
        from scipy.stats import rankdata

        found = []
        for x in rows.T[:dimension] if len(rows) >= 30 else ():
            # Rows that were sorted, perhaps within groups, turn back seldom.
            turns, steps = sorted([(x[1:] > x[:-1]).sum(), (x[1:] < x[:-1]).sum()])
            if turns <= min(len(x) / 40, steps / 4):
                continue
            ranks = (rankdata(x) - 0.5) / len(x)
            # The spread may persist where the level does not, as that of returns does.
            both = zip((ranks, np.abs(ranks - 0.5)), tuning.CHAIN_CORRELATIONS, strict=True)
            found += [cls(rows, ranks, *_time(*each)) for each in both]
        slowest = max(found, key=lambda chain: chain.time, default=None)
        return slowest if slowest and slowest.time > 1.25 * copies else None

    def factors(self, density: Estimator, nobs: float) -> tuple[Array, Array]:
        """Return some values of the first variable, and the factor on the variance at each."""
        probes = np.argsort(self.ranks)[(PROBES * len(self.ranks)).astype(int)]
        value, variance, *_ = density.estimate(self.rows[probes])
        copies = max(traits.copies for traits in density.traits)
        # A Gaussian window on the ranks has the estimate's relative variance at this width.
        widths = 0.28 / (1 + np.nan_to_num(variance / value**2) * nobs / copies)
        pairs = zip(self.ranks[probes], widths, strict=True)
        found = [_geyer(np.exp(-np.minimum(((self.ranks - u) / h) ** 2, 99) / 2)) for u, h in pairs]
        # The cap keeps out a trend. One window's time is noisy, so its neighbours' count too.
        capped = np.pad(np.minimum(found, 1.5 * self.time), 1, "edge")
        times = np.convolve(capped, np.ones(3) / 3, "valid")
        if self.rows.shape[1] > 1:
            times[:] = times.mean()
        student = (t_quantile(self.df, 0.01) / t_quantile(np.inf, 0.01)) ** 2
        return np.sort(self.rows[probes, 0]), np.maximum(times * student / copies, 1)


def _blocks(series: Array) -> Array:
    """Return sums of consecutive terms, scaled so that independent ones have a variance of 1."""
    size = -(-len(series) // sizes.CHAIN_BLOCKS)
    series = (series - series.mean()) / (series.std() + 1e-300)
    return series[: len(series) // size * size].reshape(-1, size).sum(axis=1) / size**0.5


def _time(series: Array, least: float) -> tuple[float, float]:
    """Return the autocorrelation time of what is not trend or strata, and its df."""
    # A few strata, one after another, leave most stretches of the rows independent.
    count = int(np.clip(len(series) // 25, 1, 15))
    parts = series[: len(series) // count * count].reshape(count, -1)
    parts = parts - parts.mean(axis=1, keepdims=True)
    lagged = (parts[:, 1:] * parts[:, :-1]).sum(axis=1) / ((parts**2).sum(axis=1) + 1e-300)
    if np.median(lagged) + 1 / parts.shape[1] < max(4 / len(series) ** 0.5, least):
        return 1.0, np.inf
    blocks = _blocks(series)
    process = estimate_process(blocks, 1, len(blocks) // 8, False)
    return float(2 * process.autocov.sum() - process.autocov[0]), process.df


def _geyer(series: Array) -> float:
    """Return the autocorrelation time by Geyer's initial monotone sequence."""
    count = len(blocks := _blocks(series))
    autocov = np.fft.irfft(np.abs(np.fft.rfft(blocks, 2 * count)) ** 2)[: count // 2 * 2] / count
    pairs = np.minimum.accumulate(autocov[::2] + autocov[1::2])
    return float(2 * pairs.clip(0).sum() - autocov[0])
