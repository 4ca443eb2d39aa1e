"""The candidate windows, from the smallest allowed to the global polynomial."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernstat.arrays import Array
from kernstat.inference.correction import corrected_degree
from kernstat.smoothers.base import Smoother, Window

# Windows this many times the data's range give the global polynomial to about 1e-4.
WIDEST = 100.0


@dataclass(frozen=True, eq=False)
class Lattice:
    """Candidate sizes of a window, in increasing order.

    Attributes
    ----------
    values : ndarray
        Spans, or multiples of the bandwidths of `like`.
    grid : list of int
        The positions that a search tries first.
    like : Window
        The window that the values modify.
    """

    values: Array
    grid: list[int]
    like: Window

    def window(self, position: int) -> Window:
        """Return one candidate."""
        value = float(self.values[position])
        if self.like.span is not None:
            return replace(self.like, span=value)
        assert isinstance(self.like.bandwidth, np.ndarray)
        return replace(self.like, bandwidth=value * self.like.bandwidth)

    def position(self, value: float) -> int:
        """Return the position of the first candidate that is at least `value`, or the last."""
        return min(int(np.searchsorted(self.values, value * (1 - 1e-12))), len(self.values) - 1)


def least_rows(smoother: Smoother) -> int:
    """Return the rank of the neighbour that sets the smallest window the corrected fit can use."""
    local = smoother.local()
    terms = local.terms(corrected_degree(smoother))
    return min(terms + 3 if local.merges else int(1.5 * terms) + 4, smoother.nobs)


def spans(smoother: Smoother, per_octave: int = 3) -> Lattice:
    """Return every whole number of rows, thinning to steps of 0.5%, and then spans above 1."""
    n, least = smoother.nobs, least_rows(smoother)
    rows = np.unique(np.rint(_geometric(least, n, 128)))
    values = np.r_[rows / n, _geometric(1, WIDEST**2, 32)[1:]]
    marks = np.r_[_geometric(least / n, 1, per_octave), 1.5, 3, 10, WIDEST**2]
    return _lattice(values, marks, replace(smoother.window, span=1.0, bandwidth=None))


def bandwidths(smoother: Smoother, measured: Array, per_octave: int = 3) -> Lattice:
    """Return multiples of the bandwidths that would be a typical smallest window."""
    local = smoother.local()
    x, radius = local.points.x, smoother.kernel.radius
    ranges = np.ptp(x, axis=0)
    if local.merges:
        probes = local.points[np.linspace(0, len(x) - 1, min(len(x), 255)).astype(int)]
    else:
        probes = local.points[np.lexsort(x.T)[:: len(x) // 64 + 1]]
    smallest = local.with_span(least_rows(smoother) / len(x), degree=corrected_degree(smoother))
    smallest = smallest.but(
        window=replace(smallest.window, lambdas=(1.0,) * len(local.window.lambdas))
    )
    least = np.where(measured, np.median(smallest.bandwidths(probes), axis=0), np.inf)
    # A Gaussian reaches past the window that a span gives it, so it may be narrower.
    least = least if smoother.kernel.compact else least / 2
    whole = max((ranges / radius / least).max(), 1.0)
    marks = np.r_[_geometric(1, whole, per_octave), whole * np.array([1.5, 3, 10, WIDEST * radius])]
    like = replace(smoother.window, span=None, bandwidth=least)
    return _lattice(_geometric(1, marks[-1], 1024), marks, like)


def _geometric(low: float, high: float, per_octave: int) -> Array:
    count = int(np.ceil(np.log2(high / low) * per_octave - 1e-6))
    return low * (high / low) ** (np.arange(count + 1) / max(count, 1))


def _lattice(values: Array, marks: Array, like: Window) -> Lattice:
    grid = np.minimum(np.searchsorted(values, marks * (1 - 1e-9)), len(values) - 1)
    return Lattice(values, np.unique(grid).tolist(), like)
