"""The rows of a design, in order of their score, and the windows on each side of the cutoff."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernstat import tuning
from kernstat.arrays import Array
from kernstat.inference.errors import ErrorModel
from kernstat.kernels import Kernel
from kernstat.lazy import cached_property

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

    def part(self, rows: slice, shift: float = 0.0) -> Sample:
        """Return a run of the rows, with the cutoff moved by `shift`."""
        weights, groups = self.weights, self.errors.groups
        return Sample(
            self.x[rows] - shift if shift else self.x[rows],
            self.y[:, rows],
            self.z[:, rows],
            None if weights is None else weights[rows],
            self.errors if groups is None else replace(self.errors, groups=groups[rows]),
            self.kernel,
            self.least_rows,
        )

    def of(self, response: Array) -> Sample:
        """Return the sharp design of another response, without covariates."""
        return replace(self, y=response[None], z=self.z[:0])

    def counts(self, widths: Pair) -> tuple[int, int]:
        """Return the numbers of rows that a window holds on each side."""
        rows = self.window(widths)
        return self.split - rows.start, rows.stop - self.split

    def reach(self, values: int, rows: int = 1) -> Pair:
        """Return the least widths that hold so many distinct values and rows, or else all."""
        widths = []
        for distinct, x in zip(self.distances, self._outwards(), strict=True):
            last = abs(x[min(rows, len(x)) - 1])
            count = max(values, int(np.searchsorted(distinct, last)) + 1)
            # The kernel is 0 at its edge, which so lies at the next value, unless that is far.
            inside = distinct[min(count, len(distinct)) - 1]
            beyond = 2 * inside if count < len(distinct) else inside * (1 + 1 / len(distinct))
            widths.append(float(min([beyond, *distinct[count : count + 1]])))
        return widths[0], widths[1]

    def require(self, degree: int, widths: Pair | None = None, name: str = "") -> None:
        """Refuse sides, or the window called `name`, that leave a polynomial no residual."""
        near = self if widths is None else self.part(self.window(widths))
        rows = [side.stop - side.start for side in near.sides]
        values = [len(each) for each in near.distances]
        if min(rows) < degree + 2 or min(values) < degree + 1:
            where, cure = (f"the {name} holds", "Widen it") if name else ("there are", "Add rows")
            raise TooFewRowsError(
                f"A fit of degree {degree} needs {degree + 2} rows with {degree + 1} distinct "
                f"values on each side, but {where} {rows[0]:,} row(s) with {values[0]:,} value(s) "
                f"below the cutoff, and {rows[1]:,} with {values[1]:,} at or above it. {cure}, "
                "or lower the degree; the correction for bias takes one degree more than the fit."
            )

    def _outwards(self) -> tuple[Array, Array]:
        return self.x[: self.split][::-1], self.x[self.split :]


def run_starts(x: Array) -> Array:
    """Return where each distinct value of a sorted array first occurs."""
    first = np.ones(len(x), dtype=bool)
    np.not_equal(x[1:], x[:-1], out=first[1:])
    return np.flatnonzero(first)


def wider(*pairs: Pair) -> Pair:
    """Return the greatest width on each side."""
    return max(pair[0] for pair in pairs), max(pair[1] for pair in pairs)
