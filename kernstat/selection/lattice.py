"""The candidate windows, from the smallest allowed to the global polynomial."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.inference.correction import corrected_degree
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.windows import Fixed, Nearest, Window

# Windows this many times the data's range give the global polynomial to about 1e-4.
WIDEST = 100.0
# The bandwidths are this many to the octave, so that a minimum at a kink is met to 1e-6.
PER_OCTAVE = 2**18


@dataclass(frozen=True, eq=False)
class Lattice:
    """Candidate sizes of a window, numbered in increasing order.

    Attributes
    ----------
    like : Window
        The window that the candidates modify. Its bandwidths, if any, are the smallest.
    marks : ndarray
        The sizes that a search tries first, of which the last is the largest allowed.
    spans : ndarray or None
        The candidates if they are spans. Bandwidths are those of `like` times powers of 2.
    """

    like: Window
    marks: Array
    spans: Array | None = None

    @cached_property
    def grid(self) -> list[int]:
        """The positions of the marks."""
        return sorted({self.position(mark) for mark in self.marks})

    def value(self, position: int) -> float:
        """Return a candidate's span, or its multiple of the smallest bandwidths."""
        return 2 ** (position / PER_OCTAVE) if self.spans is None else float(self.spans[position])

    def position(self, value: float) -> int:
        """Return the position of the candidate at or just above a value."""
        value = min(value, self.marks[-1])
        if self.spans is None:
            return max(round(math.log2(value) * PER_OCTAVE / 1024) * 1024, 0)
        return int(np.searchsorted(self.spans, value * (1 - 1e-9)))

    def window(self, position: int) -> Window:
        """Return one candidate."""
        if isinstance(self.like.bandwidth, np.ndarray):
            return Fixed(self.value(position) * self.like.bandwidth, self.like.lambdas)
        return Nearest(self.value(position), self.like.lambdas)


def least_rows(smoother: Smoother) -> int:
    """Return the rank of the neighbour that sets the smallest window the corrected fit can use."""
    local = smoother.local()
    terms = local.terms(corrected_degree(smoother))
    return min(terms + 3 if local.on_line else int(1.5 * terms) + 4, smoother.nobs)


def spans(smoother: Smoother, per_octave: int) -> Lattice:
    """Return every whole number of rows, thinning to steps of 0.5%, and then spans above 1."""
    n, least = smoother.nobs, least_rows(smoother)
    rows = np.unique(np.rint(_geometric(least, n, 128)))
    values = np.r_[rows / n, _geometric(1, WIDEST**2, 32)[1:]]
    marks = np.r_[_geometric(least / n, 1, per_octave), 1.5, 3, 10, WIDEST**2]
    return Lattice(Nearest(1.0, smoother.window.lambdas), marks, values)


def bandwidths(smoother: Smoother, measured: Array, per_octave: int = 3) -> Lattice:
    """Return multiples of the bandwidths that would be a typical smallest window."""
    local = smoother.local()
    x, radius = local.points.x, smoother.kernel.radius
    ranges = np.ptp(x, axis=0)
    if local.on_line:
        probes = local.points[np.linspace(0, len(x) - 1, min(len(x), 255)).astype(int)]
    else:
        probes = local.points[np.lexsort(x.T)[:: len(x) // 64 + 1]]
    smallest = local.with_span(least_rows(smoother) / len(x), degree=corrected_degree(smoother))
    smallest = smallest.but(
        window=replace(smallest.window, lambdas=(1.0,) * len(local.window.lambdas))
    )
    least = np.where(measured, np.median(smallest.bandwidths(probes), axis=0), np.inf)
    # A Gaussian reaches past the window that a span gives it, so it may be narrower.
    # Among few values, which may be unevenly spaced, it can be narrower still.
    few = local.on_line and 20 * len(local.places.starts) <= len(x)
    least = least if smoother.kernel.compact else least / (8 if few else 2)
    whole = max((ranges / radius / least).max(), 1.0)
    marks = np.r_[_geometric(1, whole, per_octave), whole * np.array([1.5, 3, 10, WIDEST * radius])]
    like = Fixed(least, smoother.window.lambdas)
    return Lattice(like, marks)


def _geometric(low: float, high: float, per_octave: int) -> Array:
    count = int(np.ceil(np.log2(high / low) * per_octave - 1e-6))
    return low * (high / low) ** (np.arange(count + 1) / max(count, 1))
