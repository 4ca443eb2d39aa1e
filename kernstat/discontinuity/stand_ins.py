"""A sample whose entries stand for many rows each.

Some entries give the fits. Others, the probes, are too light to move those, and only pick up their
weights l and residuals for the variance: for squared weights, or for the rows of one cluster.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.discontinuity.sample import Pair, Sample, run_starts
from kernstat.discontinuity.variance import Leverage, Repeats, Variance, variance_of
from kernstat.exceptions import unsupported
from kernstat.inference.errors import ErrorModel

# A probe has this share of the weight of its rows.
LIGHT = 2.0**-70


class Entries(NamedTuple):
    """What each entry stands for.

    Attributes
    ----------
    counts : ndarray
        Its number of rows.
    values, shocks : ndarray
        Its share of the distinct scores, and of as many equally common ones as they are worth.
    squares : ndarray
        Its rows' squared weights. For a probe, this and the last two are 0.
    way : ndarray
        The way of clustering, or else 0, for whose variance it serves; -1 for none.
    """

    counts: Array
    values: Array
    shocks: Array
    squares: Array
    way: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class StandIns(Sample):
    """Entries with the moments of cells of rows.

    Attributes
    ----------
    entries : Entries
        What they stand for.
    gain : float
        The factor from the weight of the entries that give the variance to that of their rows.
    n_ways : int
        The number of sets of those.
    nearest : ndarray
        The scores near the cutoff, which have a cell each.
    rungs : ndarray
        The distances at which cells are cut beyond those.
    narrowest : float
        The least bandwidth that the probes can serve.
    at_shifts, at_edges : callable
        What sums the rows anew, for `placebos` and `for_bins`.
    """

    entries: Entries
    gain: float
    n_ways: int
    nearest: Array
    rungs: Array
    narrowest: float
    at_shifts: Callable[[list[float]], Iterable[Sample]]
    at_edges: Callable[[Array], Sample]

    summed: ClassVar[bool] = True

    @cached_property
    def fitted(self) -> Array:
        """The index of the entries that the fits rest on."""
        return np.flatnonzero(self.entries.values)

    @cached_property
    def _counts(self) -> Array:
        return self.entries.counts[self.fitted]

    @property
    def nobs(self) -> int:
        """The number of rows."""
        return sum(self.sizes)

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of rows on each side."""
        below, above = np.split(self._counts, [np.searchsorted(self.fitted, self.split)])
        return round(below.sum()), round(above.sum())

    @property
    def n_values(self) -> int:
        """The number of distinct scores, which beyond the nearest is an estimate."""
        return round(self.entries.values.sum())

    @property
    def squares(self) -> Array:
        """The sums of squared weights."""
        return self.entries.squares

    @property
    def deviation(self) -> float:
        """The standard deviation of the score."""
        return float(np.cov(self.x[self.fitted], aweights=self._counts, ddof=0)) ** 0.5

    @property
    def known_scores(self) -> Array:
        """Distinct scores in rising order, with none left out between them."""
        return self.nearest

    @cached_property
    def distances(self) -> tuple[Array, Array]:
        """How far each side's distinct entries lie from the cutoff, nearest first."""
        x = np.unique(self.x[self.fitted])
        return -x[x < 0][::-1], x[x >= 0]

    def part(self, rows: Any) -> Self:
        """Return some of the entries, in their order."""
        return replace(super().part(rows), entries=Entries(*(each[rows] for each in self.entries)))

    def placebos(self, shifts: list[float]) -> Iterable[Sample]:
        """Return the sharp design at each false cutoff, from more passes over the rows."""
        return self.at_shifts(shifts) if shifts else ()

    def for_bins(self, edges: Array) -> Sample:
        """Return a sample whose cells are cut at some edges too, from one more pass."""
        return self.at_edges(edges)

    def snapped(self, widths: Pair) -> Pair:
        """Return the nearest widths that cut through no cell."""
        below, above = (
            float(self.rungs[np.abs(self.rungs - width).argmin()])
            if len(self.rungs) and self.rungs[0] < width < self.rungs[-1]
            else width
            for width in widths
        )
        return below, above

    def at_ranks(self, ranks: Any) -> Any:
        """Return the scores of the rows with some ranks."""
        return self.x[self.fitted[np.searchsorted(np.cumsum(self._counts), np.add(ranks, 0.5))]]

    def distances_at(self, share: float) -> list[float]:
        """Return the distance that holds a share of each side's distinct values."""
        found = []
        for side, outwards in zip(self.sides, (-1, 1), strict=True):
            upto = np.cumsum(self.entries.values[side][::outwards])
            rank = int(share * (round(upto[-1]) - 1)) + 0.5
            found.append(abs(float(self.x[side][::outwards][np.searchsorted(upto, rank)])))
        return found

    def runs(self, length: int) -> Array | None:
        """Return where each side's runs of about so many rows start; None if tied rows fill any."""
        firsts = run_starts(self.x[self.fitted])
        counts = np.add.reduceat(self._counts, firsts)
        if (
            counts / np.add.reduceat(self.entries.values[self.fitted], firsts)
        ).max() > 1.5 * length:
            return None
        starts = self.fitted[firsts[run_starts((np.cumsum(counts) - counts + 0.5) // length)]]
        first = self.fitted[self.fitted >= self.split][0]
        return np.union1d(starts[1:][starts[1:] != first], [0, self.split])

    def values_in(self, starts: Array) -> Array:
        """Return the effective number of scores for which each run of equal ones stands."""
        return np.add.reduceat(self.entries.shocks, starts)

    def ways(self) -> list[Array]:
        """Return the clusters of each way, with -1 for the entries of any other."""
        groups: Any = self.errors.groups
        return [np.where(self.entries.way == j, groups, -1) for j in range(self.n_ways)]

    def require(self, degree: int, widths: Pair | None = None, name: str = "") -> None:
        """Refuse what a `Sample` does, and a window that the clusters' cells cannot resolve."""
        super().require(degree, widths, name)
        if widths and min(widths) < self.narrowest:
            what = f"With so many clusters, a bandwidth under {self.narrowest:.3g}"
            unsupported(what, "Give it to the model as its bandwidth")

    def variance(
        self, row: Array, resid: Array, errors: ErrorModel, leverage: Leverage, spent: int
    ) -> Variance:
        """Return the variance of l'y, as `variance_of` does."""
        gains, counts = self.gain * (self.entries.way >= 0), self.entries.counts
        # The cap on the covariates' leverage does not reach that of probes, which is tiny.
        capped = self.gain > 1 and len(self.z) and errors.cov_type == "local"
        most = tuning.MOST_LEVERAGE * counts if capped else np.inf

        def scaled(codes: Array | None) -> Array:
            return np.minimum(leverage(codes) * gains, most)

        repeats = Repeats(counts, self.nobs, self.ways() if errors.cov_type == "cluster" else None)
        return variance_of(row * gains, resid, errors, scaled, spent, repeats)

    def own_squares(self, row: Array) -> float:
        """Return Σ l_i l_j over the pairs of tied rows that a sandwich counts."""
        squares = (self.gain * row) ** 2 / (
            self.entries.counts if self.errors.groups is None else 1
        )
        return float(squares[self.entries.way == 0].sum())
