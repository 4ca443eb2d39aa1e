"""The columns of an additive model's design: knots, constants and linear terms."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.columns import SplitMatrix, sparse_rows
from kernstat.common.lazy import Recent, cached_property, same_objects
from kernstat.common.parallel import thread_map
from kernstat.smoothers.base import VALUE, Deriv
from kernstat.smoothers.knots.design import pieces
from kernstat.smoothers.knots.terms import Curve, Term


@dataclass(frozen=True, eq=False)
class Layout:
    """Each curve's knots and then its constant; a column of ones; and the linear terms.

    Attributes
    ----------
    points : Points
        The rows.
    curves : tuple of Curve
        The smooths, term by term.
    constants : tuple of int
        The columns of ones and constants that the linear and absorbed terms do not span.
    lineless : tuple of int
        The curves whose straight lines the absorbed effects hold.
    known_x, known_standard : optional
        X, and the centres and scales of the linear columns, from the layout that this is a copy of.
    """

    points: Points
    curves: tuple[Curve, ...]
    constants: tuple[int, ...] = ()
    lineless: tuple[int, ...] = field(default=(), kw_only=True)
    known_x: Any = None
    known_standard: tuple[Array, Array] | None = None
    _recent: Recent = field(default_factory=Recent, init=False, repr=False)

    @cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *(curve.size + 1 for curve in self.curves)]).tolist()

    @cached_property
    def slices(self) -> list[slice]:
        """The columns of each curve's knots."""
        return [
            slice(start, start + c.size)
            for start, c in zip(self._starts, self.curves, strict=False)
        ]

    @property
    def owned(self) -> list[slice]:
        """The same with each curve's constant."""
        return [slice(own.start, own.stop + 1) for own in self.slices]

    @property
    def one(self) -> int:
        """The column of ones."""
        return self._starts[-1]

    @property
    def linear(self) -> slice:
        """The columns of the linear terms."""
        return slice(self.one + 1, self.one + 1 + self.points.linear.shape[1])

    @property
    def is_centred(self) -> bool:
        """Whether the smooths are centred. A lone one holds the level, as in a local fit."""
        if len(self.curves) != 1 or self.points.has_effects:
            return True
        return self.curves[0].term.by_number is not None

    @cached_property
    def parametric(self) -> Array:
        """The columns that are fitted by least squares, as columns of the identity."""
        return 1.0 * (np.arange(self.linear.stop)[:, None] == np.r_[self.constants, self.linear])

    @cached_property
    def _standard(self) -> tuple[Array, Array]:
        if self.known_standard is not None:
            return self.known_standard
        centres, scales = (
            np.zeros(self.points.linear.shape[1]),
            np.ones(self.points.linear.shape[1]),
        )
        for block in self.points.columns.centred().numbers:
            centres[block.places], scales[block.places] = block.centre, block.scale
        return centres, scales

    @property
    def scales(self) -> Array:
        """What each linear column is divided by."""
        return self._standard[1]

    @cached_property
    def x(self) -> Any:
        """X, as a sparse array or what acts as one."""
        if self.known_x is not None:
            return self.known_x
        linear = self.points.columns
        if len(linear.numbers) < sizes.WIDE_COLUMNS or len(linear) <= sizes.SMALL_ROWS:
            return self._basis(self.points, None)
        # Many columns of numbers stay out of the sparse array, whose rows then take their order.
        linear = linear.centred()
        dense = [each._replace(places=each.places + self.linear.start) for each in linear.numbers]
        others = replace(self.points, linear=replace(linear, blocks=tuple(linear.factors)))
        if linear.rows is not None:
            back = np.zeros(linear.stored, dtype=np.intp)
            back[linear.rows] = np.arange(len(linear))
            others = others[back]
        return SplitMatrix(self._basis(others, None), dense, linear.rows)

    def along(self, axis: int) -> Array:
        """Return which columns are of curves along one predictor alone, without a period."""
        found = np.zeros(self.linear.stop, dtype=bool)
        for curve, own in zip(self.curves, self.owned, strict=True):
            found[own] = curve.term.is_along(axis)
        return found

    def identified(self, constants: tuple[int, ...], lineless: tuple[int, ...]) -> Layout:
        """Return the layout with the ones and constants to fit, and the lines to leave out."""
        known: Any = {"known_x": self.x, "known_standard": self._standard}
        return replace(self, constants=constants, lineless=lineless, **known)

    def portable(self) -> Layout:
        """Return the layout without its rows, which still gives the `basis` at other points."""
        curves = tuple(curve.portable() for curve in self.curves)
        return Layout(self.points[np.arange(0)], curves, self.constants, None, self._standard)

    def basis(self, at: Points | None, deriv: Deriv = VALUE) -> Any:
        """Return the rows of X at some points; for a slope in a multiplier, with that at 1."""
        axis = deriv.axis if deriv.order else None
        if at is None and (axis is None or all(c.term.by_number != axis for c in self.curves)):
            return self.x
        if at is None or len(at) > sizes.SMALL_ROWS:
            return self._basis(self.points if at is None else at, axis)
        # A prediction asks for the same points several times.
        return self._recent.get((at, axis), lambda: self._basis(at, axis), same_objects)

    @property
    def _widths(self) -> dict[Term, int]:
        return {curve.term: curve.width for curve in self.curves}

    def _basis(self, at: Points, unit: int | None) -> Any:
        width = sum(width + term.has_by for term, width in self._widths.items())
        width += 1 + len(at.columns.blocks)
        numbers, values = np.empty((len(at), width), np.int32), np.empty((len(at), width))

        def fill(part: slice) -> None:
            # Whole columns are quicker to write, and are then laid out by rows.
            own = [np.empty_like(each[part], order="F") for each in (numbers, values)]
            self._fill(at[part], unit, *own)
            numbers[part], values[part] = own

        # Runs of rows that stay in the cache.
        list(thread_map(fill, list(pieces(len(at), 64 + 8 * width))))
        return sparse_rows(numbers, values, self.linear.stop)

    def _fill(self, at: Points, unit: int | None, numbers: Array, values: Array) -> None:
        """Write the columns and values of each row of X."""
        j, values[:] = 0, 1.0
        pairs = zip(self.curves, self.slices, strict=True)
        for term, group in groupby(pairs, lambda pair: pair[0].term):
            inner, knots = term.inner(at), slice(j, j + self._widths[term])
            for curve, own in group:
                rows = term.rows(at, curve.level)
                found, values[rows, knots] = curve.basis(inner[rows])
                numbers[rows, knots] = found + own.start
                if term.has_by:
                    numbers[rows, knots.stop] = own.stop
            j = knots.stop + term.has_by
            if term.by_number not in (None, unit):
                values[:, knots.start : j] *= at.x[:, term.by_number, None]
        numbers[:, j] = self.one
        linear = at.columns.gathered().standardised(*self._standard)
        for k, block in enumerate(linear.blocks, j + 1):
            numbers[:, k], values[:, k] = block.entries()
        numbers[:, j + 1 :] += self.linear.start
