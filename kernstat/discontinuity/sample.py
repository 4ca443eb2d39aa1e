"""The data of a design in order of the score, and the passes that sum over its rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.data.partitioned.sums import Groups, Sums
from kernstat.exceptions import unsupported
from kernstat.inference.errors import ErrorModel
from kernstat.smoothers.kernels import Kernel
from kernstat.smoothers.order import distinct

# One value below the cutoff, and one at or above it.
Pair = tuple[float, float]
# The sides' names, by the sign of the score.
SIDES = {1: ("below", "at or above"), -1: ("at or below", "above")}


class TooFewRowsError(ValueError):
    """The rows near the cutoff cannot support the fit."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The moments of cells of rows along the score. In memory, each row is a cell.

    The treated side is always the upper one: where it lies below the cutoff, the score is mirrored.

    Attributes
    ----------
    x : ndarray
        Each cell's mean score less the cutoff, times `sign`, in rising order.
    columns : ndarray
        The means of the response, of any treatment and of the covariates, as rows.
    responses : int
        How many of those are not covariates.
    kernel : Kernel
        A compact kernel.
    errors : ErrorModel
        What is assumed about the errors.
    mass, counts, values : ndarray or None
        Each cell's weight, number of rows and number of distinct scores; None where all are 1.
    scatter : ndarray or None
        Each cell's sums of products of the score and the columns about their means; None for rows.
    ways : tuple
        The rows' clusters, by each way and by the crossing of two; or for "HAC" their times.
    is_whole : bool
        Whether these are all the rows of their groups, and not one of several chunks.
    shift : float
        The distance of the cutoff from the true one.
    least_rows : int
        The fewest rows for each coefficient in a selected window.
    sign : int
        -1 if the score is mirrored. A pair of sides ``[::sign]`` is in the user's order.
    levels : ndarray or None
        The rows' levels of each absorbed factor, as columns.
    """

    x: Array
    columns: Array
    responses: int
    kernel: Kernel
    errors: ErrorModel
    mass: Array | None = None
    counts: Array | None = None
    values: Array | None = None
    scatter: Array | None = None
    ways: tuple[Groups, ...] = ()
    is_whole: bool = True
    shift: float = 0.0
    least_rows: int = tuning.ROWS_PER_COEFFICIENT
    sign: int = 1
    levels: Array | None = None

    @cached_property
    def split(self) -> int:
        """The number of cells below the cutoff."""
        return int(self.x.searchsorted(0.0))

    @property
    def sides(self) -> tuple[slice, slice]:
        """The cells below the cutoff, and the others."""
        return slice(0, self.split), slice(self.split, len(self.x))

    @property
    def weights(self) -> Array:
        """The weight of each cell."""
        return np.ones(len(self.x)) if self.mass is None else self.mass

    @property
    def n_covariates(self) -> int:
        """The number of columns of covariates."""
        return len(self.columns) - self.responses

    @cached_property
    def sizes(self) -> Array:
        """The number of rows on each side."""
        if self.counts is None:
            return np.array([self.split, len(self.x) - self.split])
        return np.array([round(self.counts[side].sum()) for side in self.sides])

    @property
    def n_values(self) -> Array:
        """The number of distinct scores on each side."""
        if self.values is None:
            return np.array([len(each) for each in self.distances])
        return np.array([round(self.values[side].sum()) for side in self.sides])

    @property
    def is_tied(self) -> bool:
        """Whether tied rows are so many that what they share matters."""
        return self.sizes.sum() >= tuning.TIED_ROWS * self.n_values.sum()

    @cached_property
    def distances(self) -> tuple[Array, Array]:
        """The distinct distances of each side's cells from the cutoff, nearest first."""
        below, above = (distinct(self.x[side]) for side in self.sides)
        return -below[::-1], above

    def per_row(self, totals: Array) -> Array:
        """Return something for each cell, over its number of rows."""
        return totals if self.counts is None else totals / self.counts

    def part(self, cells: slice) -> Self:
        """Return some of the cells."""
        names = "x", "mass", "counts", "values", "scatter", "levels"
        arrays = {name: getattr(self, name) for name in names}
        kept = {name: each[cells] for name, each in arrays.items() if each is not None}
        ways = tuple((keys, codes[cells]) for keys, codes in self.ways)
        return replace(self, columns=self.columns[:, cells], ways=ways, **kept)

    def within(self, widths: Pair) -> Self:
        """Return the cells to which the kernel gives weight."""
        window = slice(*self.x.searchsorted(edges(self.kernel, widths)).tolist())
        return self if window == slice(0, len(self.x)) else self.part(window)

    def at_ranks(self, ranks: Any) -> Any:
        """Return the scores of the rows with some ranks."""
        if self.counts is not None:
            ranks = np.searchsorted(np.cumsum(self.counts), ranks, "right")
        return self.x[ranks]

    def quantiles(self, shares: Any) -> list[Array]:
        """Return each side's scores that are nearest to some quantiles."""
        sides = zip(map(self.part, self.sides), self.sizes, strict=True)
        return [side.at_ranks(np.rint(np.array(shares) * (n - 1)).astype(int)) for side, n in sides]

    def reach(self, values: int, rows: int = 1) -> Pair:
        """Return the least widths that hold so many distinct values and rows, or else all."""
        widths, (below, above) = [], self.sizes
        lasts = np.abs(self.at_ranks([max(below - rows, 0), below + min(rows, above) - 1]))
        for known, last in zip(self.distances, lasts, strict=True):
            count = max(values, int(np.searchsorted(known, last)) + 1)
            # The kernel is 0 at its edge, which so lies at the next value, unless that is far.
            inside = known[min(count, len(known)) - 1]
            beyond = 2 * inside if count < len(known) else inside * (1 + 1 / len(known))
            widths.append(float(min([beyond, *known[count : count + 1]])))
        return widths[0], widths[1]

    def require(self, degree: int, widths: Pair | None = None, name: str = "") -> None:
        """Refuse sides, or the window called `name`, that leave a polynomial no residual."""
        near = self if widths is None else self.within(widths)
        rows, values = near.sizes[:: self.sign], near.n_values[:: self.sign]
        below, above = SIDES[self.sign]
        if min(rows) < degree + 2 or min(map(len, near.distances)) < degree + 1:
            where, cure = (f"the {name} holds", "Widen it") if name else ("there are", "Add rows")
            raise TooFewRowsError(
                f"A fit of degree {degree} needs {degree + 2} rows with {degree + 1} distinct "
                f"values on each side, but {where} {rows[0]:,} row(s) with {values[0]:,} value(s) "
                f"{below} the cutoff, and {rows[1]:,} with {values[1]:,} {above} it. {cure}, "
                "or lower the degree; the correction for bias takes one degree more than the fit."
            )
        if widths is None or near.scatter is None:
            return
        for side in near.sides:
            # The score must vary far less within the cells than between them.
            within = near.scatter[side, 0, 0].sum() / near.weights[side].sum()
            if within > 2e-3 * np.cov(near.x[side], aweights=near.weights[side], ddof=0):
                unsupported("A bandwidth that holds so little of the score's range", "Widen it")


class Request(NamedTuple):
    """What to sum over the rows that lie within some widths of a sample's cutoff."""

    sample: Sample
    widths: Pair
    measure: Callable[[Sample], Sums]


@dataclass(frozen=True, eq=False)
class Source:
    """The rows of a design. In memory they are one chunk, which is also their `sample`.

    Attributes
    ----------
    scores : ndarray
        Scores about the cutoff in rising order, with no value left out between them.
    n_clusters : list of float
        The number of clusters of each way; infinite if they are too many to count.
    """

    sample: Sample
    scores: Array
    n_clusters: list[float]

    def placebos(self, shifts: list[float]) -> list[Sample]:
        """Return the sharp design at each false cutoff, of the rows on its side of the true one."""
        sharp, count = self.sample, self.sample.responses
        sharp = replace(sharp, columns=np.delete(sharp.columns, np.s_[1:count], 0), responses=1)
        sides = ((sharp.part(sharp.sides[shift > 0]), shift) for shift in shifts)
        return [replace(side, x=side.x - shift, shift=shift) for side, shift in sides]

    def total(self, requests: Sequence[Request]) -> list[Sums]:
        """Return the sums of some requests."""
        return [measure(sample.within(widths)) for sample, widths, measure in requests]


def edges(kernel: Kernel, widths: Pair) -> Pair:
    """Return the least score in a window, and the least beyond it."""
    # On a grid of decimals, rounding must not decide about the rows at the edge.
    reach = 1 + (1e-12 if kernel.flat else -1e-12)
    return -widths[0] * reach, widths[1] * reach


def wider(*pairs: Pair) -> Pair:
    """Return the greatest width on each side."""
    return max(pair[0] for pair in pairs), max(pair[1] for pair in pairs)


def exact_step(values: Array) -> float:
    """Return the step of the grid on which all of some sorted values lie, or 0."""
    gaps = np.diff(values)
    multiples = gaps / gaps.min(initial=np.inf)
    if (
        not 0 < multiples.max(initial=0) <= 1e6
        or np.abs(multiples - multiples.round()).max() > 0.05
    ):
        return 0.0
    return float(gaps.sum() / multiples.round().sum())
