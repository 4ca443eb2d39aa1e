"""The rows of a design, in order of their score, and the windows on each side of the cutoff."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, combinations
from kernstat.common.lazy import cached_property
from kernstat.discontinuity.variance import Leverage, Variance, variance_of
from kernstat.inference.errors import ErrorModel
from kernstat.smoothers.kernels import Kernel

# One value below the cutoff, and one at or above it.
Pair = tuple[float, float]


class TooFewRowsError(ValueError):
    """A side of the cutoff cannot support its polynomial."""


@dataclass(frozen=True, eq=False)
class Sample:
    """What a jump is estimated from. Every array runs along the rows in its last axis.

    Attributes
    ----------
    x : ndarray
        The score less the cutoff, in rising order.
    y : ndarray
        The response, and in a fuzzy design the treatment below it.
    z : ndarray
        The covariates.
    weights : ndarray or None
        The weights.
    errors : ErrorModel
        What is assumed about the errors.
    kernel : Kernel
        A compact kernel.
    least_rows : int
        The fewest rows for each coefficient in a selected window.
    """

    x: Array
    y: Array
    z: Array
    weights: Array | None
    errors: ErrorModel
    kernel: Kernel
    least_rows: int = tuning.ROWS_PER_COEFFICIENT

    # Whether an entry may stand for many rows.
    summed: ClassVar[bool] = False

    @property
    def nobs(self) -> int:
        """The number of rows."""
        return len(self.x)

    @property
    def n_values(self) -> int:
        """The number of distinct scores."""
        return sum(map(len, self.distances))

    @property
    def fitted(self) -> Any:
        """The index of the entries that the fits rest on."""
        return slice(None)

    @property
    def squares(self) -> Array:
        """The squared weights."""
        return np.ones(len(self.x)) if self.weights is None else self.weights**2

    @property
    def deviation(self) -> float:
        """The standard deviation of the score."""
        return float(self.x.std())

    @property
    def known_scores(self) -> Array:
        """Distinct scores in rising order, with none left out between them."""
        return np.concatenate([-self.distances[0][::-1], self.distances[1]])

    @cached_property
    def split(self) -> int:
        """The number of rows below the cutoff."""
        return int(np.searchsorted(self.x, 0.0))

    @property
    def sides(self) -> tuple[slice, slice]:
        """The rows below the cutoff, and the others."""
        return slice(0, self.split), slice(self.split, len(self.x))

    @cached_property
    def distances(self) -> tuple[Array, Array]:
        """How far each side's distinct values lie from the cutoff, nearest first."""
        below, above = (x[run_starts(x)] for x in (self.x[side] for side in self.sides))
        return -below[::-1], above

    def window(self, widths: Pair) -> slice:
        """Return the rows to which the kernel gives weight."""
        # On a grid of decimals, rounding must not decide about the rows at the edge.
        reach = 1 + (1e-12 if self.kernel.flat else -1e-12)
        return slice(*np.searchsorted(self.x, [-widths[0] * reach, widths[1] * reach]).tolist())

    def part(self, rows: Any) -> Self:
        """Return some of the rows, in their order."""
        weights, groups = self.weights, self.errors.groups
        return replace(
            self,
            x=self.x[rows],
            y=self.y[:, rows],
            z=self.z[:, rows],
            weights=None if weights is None else weights[rows],
            errors=self.errors if groups is None else replace(self.errors, groups=groups[rows]),
        )

    def placebos(self, shifts: list[float]) -> Iterable[Sample]:
        """Return the sharp design at each false cutoff, of the rows on its side of the true one."""
        sides = ((self.part(self.sides[shift > 0]), shift) for shift in shifts)
        return (replace(side, x=side.x - shift, y=side.y[:1]) for side, shift in sides)

    def for_bins(self, edges: Array) -> Sample:
        """Return a sample in which the rows between some edges can be counted."""
        return self

    def snapped(self, widths: Pair) -> Pair:
        """Return the nearest widths whose rows are known exactly."""
        return widths

    def at_ranks(self, ranks: Any) -> Any:
        """Return the scores of the rows with some ranks."""
        return self.x[ranks]

    def quantiles(self, shares: Any) -> list[Array]:
        """Return each side's scores that are nearest to some quantiles."""
        sides = map(self.part, self.sides)
        return [s.at_ranks(np.rint(np.array(shares) * (s.nobs - 1)).astype(int)) for s in sides]

    def distances_at(self, share: float) -> list[float]:
        """Return the distance that holds a share of each side's distinct values."""
        return [float(each[int(share * (len(each) - 1))]) for each in self.distances]

    def runs(self, length: int) -> Array | None:
        """Return where each side's runs of so many rows start; None if tied rows fill any."""
        if (self.x[length::length] == self.x[:-length:length]).any():
            return None
        return np.concatenate([np.arange(side.start, side.stop, length) for side in self.sides])

    def values_in(self, starts: Array) -> Array | float:
        """Return the effective number of scores for which each run of equal ones stands."""
        return 1.0

    def ways(self) -> list[Array]:
        """Return the clusters of each way."""
        return self.errors.ways()

    def variance(
        self, row: Array, resid: Array, errors: ErrorModel, leverage: Leverage, spent: int
    ) -> Variance:
        """Return the variance of l'y, as `variance_of` does."""
        return variance_of(row, resid, errors, leverage, spent)

    def own_squares(self, row: Array) -> float:
        """Return Σ l_i l_j over the pairs of tied rows that a sandwich counts."""
        if self.errors.groups is not None:
            place = np.cumsum(np.r_[False, self.x[1:] != self.x[:-1]])
            row = np.bincount(combinations([place, self.ways()[0]], len(row)), row)
        return float(row @ row)

    def of(self, response: Array) -> Sample:
        """Return the sharp design of another response, without covariates."""
        return replace(self, y=response[None], z=self.z[:0])

    def counts(self, widths: Pair) -> tuple[int, int]:
        """Return the numbers of rows that a window holds on each side."""
        return self.part(self.window(widths)).sizes

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of rows on each side."""
        return self.split, len(self.x) - self.split

    def reach(self, values: int, rows: int = 1) -> Pair:
        """Return the least widths that hold so many distinct values and rows, or else all."""
        widths, (below, above) = [], self.sizes
        lasts = np.abs(self.at_ranks([max(below - rows, 0), below + min(rows, above) - 1]))
        for distinct, last in zip(self.distances, lasts, strict=True):
            count = max(values, int(np.searchsorted(distinct, last)) + 1)
            # The kernel is 0 at its edge, which so lies at the next value, unless that is far.
            inside = distinct[min(count, len(distinct)) - 1]
            beyond = 2 * inside if count < len(distinct) else inside * (1 + 1 / len(distinct))
            widths.append(float(min([beyond, *distinct[count : count + 1]])))
        return widths[0], widths[1]

    def require(self, degree: int, widths: Pair | None = None, name: str = "") -> None:
        """Refuse sides, or the window called `name`, that leave a polynomial no residual."""
        near = self if widths is None else self.part(self.window(widths))
        rows = near.sizes
        values = [len(each) for each in near.distances]
        if min(rows) < degree + 2 or min(values) < degree + 1:
            where, cure = (f"the {name} holds", "Widen it") if name else ("there are", "Add rows")
            raise TooFewRowsError(
                f"A fit of degree {degree} needs {degree + 2} rows with {degree + 1} distinct "
                f"values on each side, but {where} {rows[0]:,} row(s) with {values[0]:,} value(s) "
                f"below the cutoff, and {rows[1]:,} with {values[1]:,} at or above it. {cure}, "
                "or lower the degree; the correction for bias takes one degree more than the fit."
            )


def run_starts(x: Array) -> Array:
    """Return where each distinct value of a sorted array first occurs."""
    first = np.ones(len(x), dtype=bool)
    np.not_equal(x[1:], x[:-1], out=first[1:])
    return np.flatnonzero(first)


def wider(*pairs: Pair) -> Pair:
    """Return the greatest width on each side."""
    return max(pair[0] for pair in pairs), max(pair[1] for pair in pairs)
