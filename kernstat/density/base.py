"""What every estimator of a density gives, and the distribution and table of one variable."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, share_of_turn
from kernstat.common.lazy import cached_property
from kernstat.density.distribution import Distribution, cubic_through
from kernstat.inference.family import score_limits


class DensityEstimate(NamedTuple):
    """A density at some points.

    Attributes
    ----------
    value, variance : ndarray
        The estimate and its variance.
    dispersion : ndarray
        How fast that variance grows with the true density, as a count's does with its mean.
    tail : ndarray
        What few rows beyond a point add to the standard error of its logarithm, downwards.
    """

    value: Array
    variance: Array
    dispersion: Array
    tail: Array

    def limits(self, critical: float) -> tuple[Array, Array]:
        """Return the score interval, which keeps a positive width where no row is near."""
        lower, upper = score_limits(self.value, self.variance, self.dispersion, critical)
        return lower * np.exp(-critical * self.tail), upper


class Traits(NamedTuple):
    """What an estimator allows for in one variable.

    Attributes
    ----------
    support : (float, float)
        Where the density ends.
    logged : (bool, bool)
        At which ends it is smoothed on the logarithm of the distance; other ends are hard edges.
    step, copies, atoms, frequencies
        As in a `Sample`.
    reach : float
        Half the width of the peak that stands for a point mass in the density.
    coarsest : float
        The step of any heaps on round numbers, in the bulk of the rows.
    tails : (float, float)
        As in a `Curve`: 0 at an end past which there is no density.
    """

    support: tuple[float, float] = (-np.inf, np.inf)
    logged: tuple[bool, bool] = (False, False)
    step: float = 0.0
    copies: float = 1.0
    atoms: tuple[tuple[float, float], ...] = ()
    reach: float = 0.0
    frequencies: tuple[tuple[float, float], ...] = ()
    coarsest: float = 0.0
    tails: tuple[float, ...] = (0.0, 0.0)


class Estimator(ABC):
    """A density with its windows settled. Points have a column for each variable."""

    @abstractmethod
    def pdf(self, at: Array) -> Array:
        """Return the density."""

    @abstractmethod
    def estimate(self, at: Array) -> DensityEstimate:
        """Return the density with its variance."""

    @abstractmethod
    def undersmoothed(self) -> Estimator:
        """Return the density with narrower windows, on which intervals are built."""

    def margin(self, columns: list[int]) -> Estimator:
        """Return the density of some columns, given the same others, as a picture needs it."""
        return self

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Return random points, unless the density is conditional."""
        raise ValueError("A conditional density has no draws or contours. Use the joint one.")

    @property
    @abstractmethod
    def widths(self) -> Array:
        """The typical bandwidth along each variable."""

    @property
    @abstractmethod
    def traits(self) -> list[Traits]:
        """What is allowed for in each variable."""

    @property
    @abstractmethod
    def window(self) -> dict[str, Any]:
        """All that was chosen, as plain data."""

    def heights(self, shares: Array) -> Array:
        """Return the heights above which lie some shares of the probability, as Hyndman does."""
        draws = self.draw(np.random.default_rng(0), 20_000)
        return np.quantile(self.pdf(draws), 1 - shares)


class Univariate(Estimator):
    """An estimator that can be of one variable, and then has a distribution function."""

    @abstractmethod
    def knots(self) -> Array:
        """Return rising values that cover the density, between which it is nearly cubic."""

    @abstractmethod
    def tube_length(self, low: float, high: float) -> float:
        """Return the length of the path of l/‖l‖ between two values."""

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Return random points."""
        return self.distribution.ppf(rng.random(count))[:, None]

    @cached_property
    def peaks(self) -> list[tuple[Array, Array]]:
        """The corners and heights of the triangle that stands for each point mass."""
        traits, peaks = self.traits[0], []
        for place, share in traits.atoms:
            ends, (low, high) = place + np.array([-1, 1]) * traits.reach, traits.support
            ends = np.clip(ends, low, high) if low <= place <= high else ends
            corners = np.unique(np.r_[ends, place])
            peaks.append((corners, (corners == place) * 2 * share / np.ptp(ends)))
        return peaks

    @cached_property
    def distribution(self) -> Distribution:
        """The distribution, in which a point mass is a jump."""
        x, traits = self.knots(), self.traits[0]
        smooth = self.pdf(x[:, None]) - sum(np.interp(x, *peak, 0, 0) for peak in self.peaks)
        return Distribution(x, np.maximum(smooth, 0), traits.frequencies or traits.atoms)

    def modes(self, periodic: bool, estimates: Callable[[Array], Array]) -> Array:
        """Return the highest peak, and each other that stands clear of its surroundings."""
        from scipy.signal import find_peaks

        x = self.knots()
        value, variance, dispersion, tail = estimates(x[:, None])[0]
        variance = np.maximum(variance, value * dispersion / 2) + (value * tail) ** 2
        if periodic:
            # Cut the circle where the density is lowest.
            lowest = value[:-1].argmin()
            x, value, variance = (np.roll(each[:-1], -lowest) for each in (x, value, variance))
        peaks, found = find_peaks(np.r_[0, value, 0], prominence=0)
        peaks, bases = peaks - 1, np.array([found["left_bases"], found["right_bases"]])
        dips = bases[np.r_[0, value, 0][bases].argmax(axis=0), np.arange(len(peaks))]
        error = np.sqrt(variance[peaks] + np.r_[0, variance, 0][dips])
        clear = found["prominences"] > tuning.MODE_ERRORS * error
        return np.sort(x[peaks[clear | (peaks == value.argmax())]])


def wrap(x: Array, circle: tuple[float, float]) -> Array:
    """Return values within one turn of a circle."""
    period = circle[1] - circle[0]
    return circle[0] + period * share_of_turn(x - circle[0], period)


# The length of the tube is kept up to about so many of the knots.
TUBE_PLACES = 200


@dataclass(frozen=True, eq=False)
class Tabulated(Univariate):
    """A density with cubics between its knots.

    Attributes
    ----------
    x : ndarray
        The knots.
    tables : list of ndarray
        The `DensityEstimate` there, and then that of any narrower windows.
    tube : ndarray
        Some of the knots, and the length of the last table's tube up to each, as two rows.
    bandwidth : ndarray
        The typical bandwidth.
    allowed : tuple
        Its `Traits`.
    periodic : bool
        Whether the ends of the support are joined.
    """

    x: Array
    tables: list[Array]
    tube: Array
    bandwidth: Array
    allowed: tuple[Any, ...]
    periodic: bool

    @classmethod
    def of(cls, level: Any) -> Tabulated:
        """Tabulate the density of a `Level`, and that on which its intervals are built."""
        density, centre, periodic = level.density, level.centre, bool(level.specification.circle)
        x = density.knots()
        tables = list(level.estimates(x[:, None])[: 1 + level.bias_correction])
        some = np.union1d(x[:: len(x) // TUBE_PLACES + 1], x[-1])
        tube = np.array([some, [centre.tube_length(x[0], end) for end in some]])
        return cls(x, tables, tube, density.widths, tuple(density.traits[0]), periodic)

    @property
    def window(self) -> dict[str, Any]:
        """All that it holds, as plain data."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def widths(self) -> Array:
        """The typical bandwidth."""
        return self.bandwidth

    @property
    def traits(self) -> list[Traits]:
        """What is allowed for."""
        return [Traits(*self.allowed)]

    @cached_property
    def _cubics(self) -> list[tuple[Any, float]]:
        return [cubic_through(self.x, row) for row in self.tables[0]]

    def _read(self, j: int, at: Array) -> Array:
        (cubic, unit), (low, high) = self._cubics[j], self.traits[0].support
        x = wrap(at[:, 0], (low, high)) if self.periodic else at[:, 0]
        within = np.clip(x, self.x[0], self.x[-1])
        # Past the knots there is no density, but an interval still has its width.
        kept = (x == within) | ((j > 1) & (x >= low) & (x <= high))
        return np.maximum(cubic(within), 0) * unit * kept

    def pdf(self, at: Array) -> Array:
        """Return the density."""
        return self._read(0, at)

    def estimate(self, at: Array) -> DensityEstimate:
        """Return the density with its variance."""
        return DensityEstimate(*(self._read(j, at) for j in range(4)))

    def undersmoothed(self) -> Tabulated:
        """Return the density with narrower windows, on which intervals are built."""
        return replace(self, tables=self.tables[-1:])

    def knots(self) -> Array:
        """Return rising values that cover the density."""
        return self.x

    def tube_length(self, low: float, high: float) -> float:
        """Return the length of the path of l/‖l‖ between two values."""
        places, lengths = self.tube
        return float(
            lengths[-1] if self.periodic else np.ptp(np.interp([low, high], places, lengths))
        )
