"""Kernel densities, read off the smoothers of degree 0."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.arrays import Array, Points
from kernstat.kernels import Kernel
from kernstat.lazy import cached_property
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.build import build_smoother
from kernstat.smoothers.order import Order
from kernstat.smoothers.windows import Fixed


class DensityEstimate(NamedTuple):
    """A density at some points.

    Attributes
    ----------
    value, variance : ndarray
        The estimate and its variance.
    dispersion : ndarray
        How fast that variance grows with the true density, as a count's does with its mean.
    """

    value: Array
    variance: Array
    dispersion: Array

    def limits(self, critical: float) -> tuple[Array, Array]:
        """Return the score interval, which keeps a positive width where no row is near."""
        return score_limits(self.value, self.variance, self.dispersion, critical)


@dataclass(frozen=True, eq=False)
class Density:
    """The product-kernel density of the first columns of some rows, given the others.

    Attributes
    ----------
    x : ndarray
        The rows.
    weights : ndarray or None
        Their sampling weights.
    kernel : Kernel
        The kernel.
    bandwidth : ndarray
        One width for each column.
    dimension : int
        How many columns the density is of; it is conditional on the rest.
    compiled : bool
        Use the compiled engine even for small passes.
    """

    x: Array
    weights: Array | None
    kernel: Kernel
    bandwidth: Array
    dimension: int
    compiled: bool

    @property
    def conditional(self) -> bool:
        """Whether some columns are given."""
        return self.dimension < self.x.shape[1]

    @cached_property
    def shares(self) -> Array:
        """The weights, scaled to sum to 1."""
        return shares_of(self.weights, len(self.x))

    def pdf(self, at: Array) -> Array:
        """Return the density; NaN where no row is near the values that it is conditional on."""
        joint, given = self._masses(at)
        return self._peak * joint / np.where(given > 0, given, np.nan)

    def left_out(self) -> Array:
        """Return the density at each row with that row deleted; 0 where no other is near."""
        joint, given = (np.maximum(mass - self.shares, 0) for mass in self._masses(self.x))
        # Below this, what is left of a mass is the rounding error of the subtraction.
        return self._peak * joint / (given + 1e-7 * self.shares)

    def estimate(self, at: Array) -> DensityEstimate:
        """Return the density with its variance, for independent rows.

        The variance is f² Σ (l_i − m_i)², where l_i and m_i are the shares of row i in the kernel
        sums above and below the fraction.
        """
        value = self.pdf(at)
        apart, norm = self._conditional_norms(at) if self.conditional else self._norms(at)
        variance = value**2 * np.where(value > 0, np.maximum(apart, 0), 0)
        roughness = np.prod(self.kernel.roughness / self.bandwidth[: self.dimension])
        return DensityEstimate(value, variance, roughness * norm)

    def undersmoothed(self) -> Density:
        """Return the density with narrower windows, on which intervals are built."""
        return replace(self, bandwidth=self.bandwidth * tuning.UNDERSMOOTHING)

    @property
    def _peak(self) -> float:
        return float(np.prod(self.kernel.peak / self.bandwidth[: self.dimension]))

    @cached_property
    def _joint(self) -> tuple[Smoother, Order]:
        return self._smoother(0)

    @cached_property
    def _given(self) -> tuple[Smoother, Order]:
        return self._smoother(self.dimension)

    def _smoother(self, first: int) -> tuple[Smoother, Order]:
        """Return the local mean over the columns from `first` on."""
        bandwidth = self.bandwidth[first:]
        return build_smoother(
            Points.numeric(np.ascontiguousarray(self.x[:, first:])),
            None if self.weights is None else self.shares * len(self.x),
            np.ones(len(bandwidth), dtype=bool),
            (),
            exact=True,
            compiled=self.compiled,
            kernel=self.kernel,
            degree=0,
            window=Fixed(bandwidth),
        )

    def _masses(self, at: Array) -> tuple[Array, Array]:
        """Return the mean of K(u)/K(0) over all the columns, and over the given ones."""
        joint = _mass(self._joint[0], at)
        if not self.conditional:
            return joint, np.ones(len(at))
        return joint, _mass(self._given[0], at[:, self.dimension :])

    def _norms(self, at: Array) -> tuple[Array, Array]:
        """Return Σ (l_i − m_i)² and Σ m_i², where m is the same at every point."""
        smoother, order = self._joint
        ones, norm = np.ones(len(self.x)), self.shares @ self.shares
        sums = smoother.evaluate(Points.numeric(at), [order.sort(self.shares)], [ones])
        return sums.variances[0] - 2 * sums.values[0] + norm, np.full(len(at), norm)

    def _conditional_norms(self, at: Array) -> tuple[Array, Array]:
        """Return Σ (l_i − m_i)² and Σ m_i², where m is the local mean over the given columns."""
        ones, rest = np.ones(len(self.x)), Points.numeric(at[:, self.dimension :])
        _, (own,), joint = self._joint[0].evaluate(Points.numeric(at), v=[ones])
        _, (norm,), given = self._given[0].evaluate(rest, v=[ones])
        overlap = self._overlap(at) if self.kernel.compact else self._product(at) * joint * given
        apart = own - 2 * overlap + norm
        # Where l is m, the root of a rounding error would pass for a standard error.
        return np.where(apart < 1e-13 * norm, 0.0, apart), norm

    def _product(self, at: Array) -> Array:
        """Return the sum of the products of the two Gaussian weights, which is a narrower one."""
        narrow = self.bandwidth / np.where(np.arange(at.shape[1]) < self.dimension, 1, 2**0.5)
        squared = replace(self, weights=self.shares**2, bandwidth=narrow)
        return _mass(squared._joint[0], at) * len(self.x) ** 2 * (self.shares @ self.shares)

    def _overlap(self, at: Array) -> Array:
        """Return Σ l_i m_i from the rows of l and m."""
        (given, order), overlap = self._given, np.empty(len(at))
        place = order.restore(np.arange(len(self.x)))
        for block in self._joint[0].rows(Points.numeric(at)):
            m = given.matrix(Points.numeric(at[block.points, self.dimension :]))
            overlap[block.points] = (m[:, place[block.near[0]]] * block.l).sum(axis=1)
        return overlap


def score_limits(
    value: Array, variance: Array, dispersion: Array, critical: Array | float
) -> tuple[Array, Array]:
    """Return Wilson's limits for a rate whose variance grows by `dispersion` for each unit."""
    shift = critical**2 * dispersion / 2
    half = np.hypot(critical * np.sqrt(variance), shift)
    return np.maximum(value + shift - half, 0), value + shift + half


def shares_of(weights: Array | None, nobs: int) -> Array:
    """Return weights that sum to 1."""
    return np.full(nobs, 1 / nobs) if weights is None else weights / weights.sum()


def _mass(smoother: Smoother, at: Array) -> Array:
    """Return the mean of K(u)/K(0): a local mean's leverage is 1 over its sum, or NaN if none."""
    leverage = smoother.evaluate(Points.numeric(at)).leverage
    return np.nan_to_num(1 / leverage) / smoother.nobs
