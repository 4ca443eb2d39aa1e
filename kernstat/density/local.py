"""The log-quadratic density that has the greatest likelihood in a Gaussian window.

The window times that density is a normal curve, cut off at any edge. So the maximum is the one
whose mass, mean and variance are those of the rows under the window.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from kernstat import tuning
from kernstat.common.arrays import Array

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_ROOT = (2 * np.pi) ** 0.5


class LocalDensity(NamedTuple):
    """The fits in some windows. Distances are in bandwidths from each window's own point.

    Attributes
    ----------
    log : ndarray
        The logarithm of the rows per bandwidth at the point.
    mass, mean, sd : ndarray
        The weight of the rows in the window, and their mean and standard deviation.
    linear, quadratic : ndarray
        A row at the standardised distance z adds its weight times 1 + linear z + quadratic
        (z² - 1), over `mass`, to `log`.
    """

    log: Array
    mass: Array
    mean: Array
    sd: Array
    linear: Array
    quadratic: Array

    def influence(self, distance: Array | float) -> Array:
        """Return what a row of weight 1 at some distances, along the first axis, adds to `log`."""
        z = (distance - self.mean) / self.sd
        return (1 + self.linear * z + self.quadratic * (z * z - 1)) / self.mass


def window_sums(distance: Array, counts: Array, h: Array) -> Array:
    """Return the sums of 1, u and u² under each window, whose points are the columns."""
    u = distance / h.astype(distance.dtype)
    # Underflow is slow.
    weights = np.clip(u, -11, 11, out=u) * u
    weights *= -0.5
    np.exp(weights, out=weights)
    # In single precision, BLAS would give sums that depend on its number of threads.
    mass = np.einsum("i,ij", counts, weights)
    weights *= u
    first = np.einsum("i,ij", counts, weights)
    weights *= u
    return np.array([mass, first, np.einsum("i,ij", counts, weights)], dtype=float)


def solve(sums: Array, low: Array, high: Array, stiffness: Array | float = 0.0) -> LocalDensity:
    """Fit the windows with some `sums`, whose edges lie at `low` and `high`.

    A fraction of a row, spread evenly, keeps a window of one row from fitting a spike. So does
    `stiffness`, which at 1 holds the density constant across the window.
    """
    mass = sums[0]
    free = (1 - stiffness) * mass / (mass + tuning.FLAT_ROWS)
    flat = _cut_normal(np.clip(low, -9, 0), np.clip(high, 0, 9))
    mean, square = free * sums[1:] / mass + (1 - free) * flat
    sd = np.sqrt(np.maximum(square - mean**2, 1e-8 * square))
    own, low, high = -mean / sd, (low - mean) / sd, (high - mean) / sd
    log, skew, kurtosis = -(own**2) / 2 - np.log(_ROOT), 0 * own, 0 * own + 3
    if (cut := (low > -4.5) | (high < 4.5)).any():
        log[cut], skew[cut], kurtosis[cut] = _truncated(own[cut], low[cut], high[cut])
    quadratic = (own**2 - 1 - skew * own) / np.maximum(kurtosis - 1 - skew**2, 0.05)
    linear = own - skew * quadratic
    return LocalDensity(log + np.log(mass / sd), mass, mean, sd, free * linear, free * quadratic)


def _cut_normal(low: Array, high: Array) -> Array:
    """Return the first two moments of a standard normal between two limits."""
    share = (special.ndtr(high) - special.ndtr(low)) * _ROOT
    below, above = np.exp(-(low**2) / 2) / share, np.exp(-(high**2) / 2) / share
    return np.array([below - above, 1 + low * below - high * above])


def _truncated(at: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Return log p(at), skewness and kurtosis of the log-quadratic p with mean 0 and variance 1."""
    low, high = (
        np.maximum(low, np.minimum(2.5 * high - 9, -5)),
        np.minimum(high, np.maximum(2.5 * low + 9, 5)),
    )
    half = (high - low) / 2
    z = (low + half)[:, None] + half[:, None] * _NODES
    square = z * z
    powers = np.stack([z, square, square * z, square * square])
    # The start runs from the normal's curvature to none, as the nearer edge closes in.
    b = -0.5 * np.clip((np.minimum(-low, high) - 1) / 1.2, 0, 1) * np.clip(half - 1.7, 0, 1)
    a = -(1 + 2 * b) * np.clip(1 / -low - 1 / high, -1, 1)
    for _ in range(12):
        p = np.exp(a[:, None] * z + b[:, None] * square) * _WEIGHTS
        total = p.sum(axis=1)
        m1, m2, m3, m4 = np.einsum("kij,ij->ki", powers, p) / total
        v11, v12, v22 = m2 - m1 * m1, m3 - m1 * m2, m4 - m2 * m2
        determinant = v11 * v22 - v12 * v12 + 1e-12
        da, db = (
            (-m1 * v22 - (1 - m2) * v12) / determinant,
            ((1 - m2) * v11 + m1 * v12) / determinant,
        )
        change = np.sqrt(np.abs(db * (1 - m2) - da * m1))
        # The last step is taken to first order, which is all that its small size needs.
        log = (a + da) * at + (b + db) * at * at - np.log(total * half) - da * m1 - db * m2
        if change.max() < 3e-3:
            break
        length = 1 / np.maximum(1, np.maximum(change, 6 * np.abs(db)))
        a, b = a + length * da, b + length * db
    return np.where((at >= low - 1e-9) & (at <= high + 1e-9), log, -at * at / 2 - 1), m3, m4
