"""A density of one variable that is read off a table, and so needs no rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.density.base import DensityEstimate, Traits, Univariate, cubic_through, wrap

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
    def of(cls, density: Univariate, centre: Univariate) -> Tabulated:
        """Tabulate a density, and that on which its intervals are built."""
        x = density.knots()
        tables = [np.array(e.estimate(x[:, None])) for e in dict.fromkeys([density, centre])]
        some = np.union1d(x[:: len(x) // TUBE_PLACES + 1], x[-1])
        tube = np.array([some, [centre.tube_length(x[0], end) for end in some]])
        return cls(x, tables, tube, density.widths, tuple(density.traits[0]), density.is_periodic)

    @property
    def window(self) -> dict[str, Any]:
        """All that it holds, as plain data."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def is_periodic(self) -> bool:
        """Whether the ends of the support are joined."""
        return self.periodic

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
