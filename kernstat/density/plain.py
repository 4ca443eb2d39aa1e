"""The plain kernel density, read off the smoothers of degree 0."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.density.base import DensityEstimate, Traits, Univariate
from kernstat.density.sample import Tally
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.build import build_smoother
from kernstat.smoothers.kernels import KERNELS, Kernel
from kernstat.smoothers.order import Order
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.surface.interpolation import CUTOFF
from kernstat.smoothers.windows import Fixed


@dataclass(frozen=True, eq=False)
class Density(Univariate):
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
    exact_pairs : float
        Past so many pairs of a point and a row, a joint Gaussian density is computed on cells.
    worth : ndarray or float
        With one column, the number of rows of equal weight that each value has.
    """

    x: Array
    weights: Array | None
    kernel: Kernel
    bandwidth: Array
    dimension: int
    exact_pairs: float = sizes.DENSITY_PAIRS
    worth: Array | float = 1.0

    @classmethod
    def of(cls, tally: Tally, kernel: Kernel, bandwidth: Array) -> Density:
        """Return the density of one variable."""
        # Gauss' two-point rule integrates a continuous kernel over each cell.
        x, mass, squares, *_ = tally.spread(32 if kernel.flat else 2)
        worth = 1.0 if mass is None or squares is None else mass * mass / squares
        return cls(x[:, None], mass, kernel, bandwidth, 1, worth=worth)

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
        if self._is_large(at):
            return self._peak * self._sums_on_cells(self.shares, self.bandwidth, at)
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
        if self.conditional and self.kernel.compact:
            # The variance reads every row at every point.
            _check_pairs(len(at), len(self.x))
        if self._is_large(at):
            value, norm = self.pdf(at), np.full(len(at), self.shares @ self.shares)
            squares = self._sums_on_cells(self.shares**2, self.bandwidth / 2**0.5, at)
            variance = np.maximum(self._peak**2 * squares - value**2 * norm, 0)
        else:
            value, apart, norm = (self._conditional_norms if self.conditional else self._norms)(at)
            variance = value**2 * np.where(value > 0, np.maximum(apart, 0), 0)
        roughness = np.prod(self.kernel.roughness / self.bandwidth[: self.dimension])
        return DensityEstimate(value, variance, roughness * norm, np.zeros(len(at)))

    def undersmoothed(self) -> Density:
        """Return the density with narrower windows, on which intervals are built."""
        return replace(self, bandwidth=self.bandwidth * tuning.UNDERSMOOTHING)

    @property
    def widths(self) -> Array:
        """The bandwidth along each variable."""
        return self.bandwidth

    @property
    def traits(self) -> list[Traits]:
        """Nothing is allowed for."""
        return [Traits()] * len(self.bandwidth)

    @property
    def window(self) -> dict[str, Any]:
        """All that was chosen, as plain data."""
        return {"bandwidth": self.bandwidth}

    def margin(self, columns: list[int]) -> Density:
        """Return the density of some columns: a product kernel integrates out those it omits."""
        kept = [*columns, *range(self.dimension, self.x.shape[1])]
        x, weights, bandwidth = self.x[:, kept], self.weights, self.bandwidth[kept]
        if len(x) > sizes.LARGE_ROWS and len(kept) > 1:
            cells = Partition.grid(Points.numeric(x), bandwidth * (self.kernel.radius / 8))
            x, weights = cells.mean(x, weights), cells.mass(weights)
        return replace(self, x=x, weights=weights, bandwidth=bandwidth, dimension=len(columns))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Return random points."""
        kernel, shape = self.kernel, (count, self.x.shape[1])
        if kernel.compact:
            radii = rng.beta(1 / kernel.inner, kernel.outer + 1, shape) ** (1 / kernel.inner)
            noise = radii * rng.choice([-1, 1], shape)
        else:
            noise = rng.standard_normal(shape)
        return rng.choice(self.x, count, p=self.shares) + noise * self.bandwidth

    def heights(self, shares: Array) -> Array:
        """Return the heights above which lie some shares of the probability."""
        return Univariate.heights(self.margin(list(range(self.dimension))), shares)

    def knots(self) -> Array:
        """Return rising values that cover the density."""
        x, h, reach = self.x[:, 0], self.bandwidth[0], 2 if self.kernel.compact else 8
        steps = np.unique(
            np.unique(np.floor((x - x.min()) / h))[:, None] + np.arange(-reach, reach)
        )
        parts = int(np.clip(2e5 / len(steps), 4, 256 if self.kernel.compact else 32))
        return np.unique(x.min() + (steps[:, None] + np.arange(parts) / parts) * h)

    def tube_length(self, low: float, high: float) -> float:
        """Return the length of the path of l/‖l‖ between two values."""
        step = self.kernel.radius / 25
        weights = self.kernel(np.arange(-100, 101) * step)
        angle = np.arccos(weights[1:] @ weights[:-1] / (weights @ weights))
        return float(angle * (high - low) / (step * self.bandwidth[0]))

    def _is_large(self, at: Array) -> bool:
        joint = self.x.shape[1] > 1 and not (self.conditional or self.kernel.compact)
        return joint and len(at) * len(self.x) > self.exact_pairs

    @cached_property
    def _grid(self) -> Partition:
        return Partition.grid(Points.numeric(self.x), self.bandwidth / 3)

    def _sums_on_cells(self, weights: Array, h: Array, at: Array) -> Array:
        """Return Σ w exp(-u²/2) from cells of the rows, at cells of the points.

        Across a cell of points its logarithm is nearly linear, with the slope of the mean shift.
        """
        rows, points = self._grid, Partition.grid(Points.numeric(at), h / 3)
        x, weights, centres = rows.mean(self.x, weights), rows.mass(weights), points.mean(at)
        smoother = Density(x, weights, KERNELS["gaussian"], h, len(h))._joint[0]
        means, _, leverage = smoother.but(cutoff=CUTOFF).evaluate(
            Points.numeric(centres), list(x.T)
        )
        slopes = np.nan_to_num(means - centres.T) / h[:, None] ** 2
        offsets = (
            each - points.repeat(centre) for each, centre in zip(at.T, centres.T, strict=True)
        )
        change = sum(map(np.multiply, offsets, map(points.repeat, slopes)))
        return (
            points.repeat(np.nan_to_num(1 / leverage))
            * weights.mean()
            * np.exp(np.minimum(change, 5))
        )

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
            kernel=self.kernel,
            degree=0,
            window=Fixed(bandwidth),
        )

    def _masses(self, at: Array) -> tuple[Array, Array]:
        """Return the mean of K(u)/K(0) over all the columns, and over the given ones."""
        if self.conditional and len(at) * len(self.x) > sizes.MAX_PAIRS:
            _check_pairs(len(at), self._rows_near(at[:: len(at) // 16 + 1]))
        joint = _mass(self._joint[0], at)
        if not self.conditional:
            return joint, np.ones(len(at))
        return joint, _mass(self._given[0], at[:, self.dimension :])

    def _rows_near(self, at: Array) -> float:
        """Return the mean number of rows that have weight at the given values of some points."""
        given, step = slice(self.dimension, None), len(self.x) // sizes.SMALL_ROWS + 1
        u = (self.x[::step, given] - at[:, None, given]) / self.bandwidth[given]
        return float((self.kernel(u).prod(axis=2) > 1e-16).mean() * len(self.x))

    def _norms(self, at: Array) -> tuple[Array, Array, Array]:
        """Return f, Σ (l_i − m_i)² and Σ m_i², where m is the same at every point."""
        smoother, order = self._joint
        v = np.ones(len(self.x)) / self.worth
        norm = self.shares @ (each := self.shares * v)
        sums = smoother.evaluate(Points.numeric(at), [order.sort(each)], [order.sort(v)])
        value = self._peak * np.nan_to_num(1 / sums.leverage) / smoother.nobs
        return value, sums.variances[0] - 2 * sums.values[0] + norm, np.full(len(at), norm)

    def _conditional_norms(self, at: Array) -> tuple[Array, Array, Array]:
        """Return f, Σ (l_i − m_i)² and Σ m_i², where m is the local mean over the given columns."""
        value = self.pdf(at)
        ones, rest = np.ones(len(self.x)), Points.numeric(at[:, self.dimension :])
        _, (own,), joint = self._joint[0].evaluate(Points.numeric(at), v=[ones])
        _, (norm,), given = self._given[0].evaluate(rest, v=[ones])
        overlap = self._overlap(at) if self.kernel.compact else self._product(at) * joint * given
        apart = own - 2 * overlap + norm
        # Where l is m, the root of a rounding error would pass for a standard error.
        return value, np.where(apart < 1e-13 * norm, 0.0, apart), norm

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


def shares_of(weights: Array | None, nobs: int) -> Array:
    """Return weights that sum to 1."""
    return np.full(nobs, 1 / nobs) if weights is None else weights / weights.sum()


def _check_pairs(points: int, rows: float) -> None:
    if points * rows > sizes.MAX_PAIRS:
        raise ValueError(
            f"A conditional density at {points:,} points, with about {rows:,.0f} rows for each, is "
            f"past the limit of {sizes.MAX_PAIRS:.0e} pairs. Use fewer points, such as a grid."
        )


def _mass(smoother: Smoother, at: Array) -> Array:
    """Return the mean of K(u)/K(0): a local mean's leverage is 1 over its sum, or NaN if none."""
    leverage = smoother.evaluate(Points.numeric(at)).leverage
    return np.nan_to_num(1 / leverage) / smoother.nobs
