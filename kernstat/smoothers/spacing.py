"""How the rows are spread, and the width that this gives the default window.

At some anchors the width h makes h^d times the share of the rows within h a constant, which is
Abramson's square-root law. A floor keeps the local polynomial well determined among ties and
at the ends. Between the anchors the result is smoothed on its own scale.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.smoothers.kernels import Kernel


@dataclass(frozen=True, eq=False)
class Widths:
    """A function of one predictor that is linear between knots and constant beyond them."""

    knots: Array
    widths: Array

    def __call__(self, x: Array) -> Array:
        """Return its value at each x."""
        return np.interp(x, self.knots, self.widths)

    @cached_property
    def tempered(self) -> Widths:
        """The same with values a little above 1 drawn to it, and large ones nearly kept."""
        return Widths(self.knots, self.widths / np.maximum(self.widths, 1) ** (1 / self.widths))


class Size(NamedTuple):
    """What a window asks for.

    Attributes
    ----------
    span : float
        Its size.
    degree : int
        That of the polynomial that its rows must determine.
    compact : bool
        Whether its kernel stops at the edge.
    sloped : float
        For a slope, about which a heap of tied rows says nothing: the least width over the median.
    stretch : Widths or None
        What multiplies the width along one predictor.
    narrowing : float
        What multiplies the span, but leaves the floor as it is.
    precise : bool
        Whether the rows have so little noise that a fit may rest on few of them.
    aspect : tuple of float
        What multiplies the width along each of several predictors, and so lowers the floor.
    """

    span: float
    degree: int = 1
    compact: bool = True
    sloped: float = 0.0
    stretch: Widths | None = None
    narrowing: float = 1.0
    precise: bool = False
    aspect: tuple[float, ...] = ()


class Bridges(NamedTuple):
    """The windows of points in gaps, each a mixture of those at its gap's two edges.

    A window about such a point would reach too deep into one side before it met the other.

    Attributes
    ----------
    points : ndarray
        Which of the points asked about these are.
    edges, radii, shares : ndarray
        The centre, half-width and share of the left window and of the right one, as two rows.
    """

    points: Array
    edges: Array
    radii: Array
    shares: Array

    def weights(self, kernel: Kernel, x: Array, growth: Array | float = 1.0) -> Array:
        """Return K(u)/K(0) for each point at some values `x`, with the radii times `growth`."""
        offsets = (x - self.edges[:, :, None]) / (self.radii * growth / kernel.radius)[:, :, None]
        return (kernel.shape(offsets) * self.shares[:, :, None]).sum(axis=0)

    def limits(self, reach: Array | float) -> tuple[Array, Array]:
        """Return the least and greatest values within so many radii of either edge."""
        return (self.edges - reach * self.radii).min(0), (self.edges + reach * self.radii).max(0)


class Neighbours(NamedTuple):
    """The share of the rows within each of some rising distances, with a row for each anchor."""

    distance: Array
    share: Array


def first_past(past: Array) -> Array:
    """Return where each row is first true, or else its end, as places in one flattened table."""
    past[..., -1] = True
    return past.argmax(axis=-1) + np.arange(past.shape[-2]) * past.shape[-1]


def interpolate(known: Array, wanted: Any, values: Array) -> Array:
    """Return `values` where each rising row of `known` reaches `wanted`, or at its nearer end.

    The last axis of `wanted` goes with those rows.
    """
    reached = known >= np.asarray(wanted)[..., None]
    reached[..., 0] = False
    above = first_past(reached)
    low, high, before = known.take(above - 1), known.take(above), values.take(above - 1)
    step = (np.minimum(np.maximum(wanted, low), high) - low) / np.maximum(high - low, 1e-300)
    return before + step * (values.take(above) - before)


def soft_maximum(a: Array, b: Array) -> Array:
    """Return the greater of two widths, without a kink where they cross."""
    larger = np.maximum(a, b)
    return larger * np.sqrt(np.sqrt(1 + np.square(np.square(np.minimum(a, b) / larger))))


@dataclass(frozen=True, eq=False)
class Spacing(ABC):
    """The layout of some rows. Nothing is computed until a smooth window asks.

    Attributes
    ----------
    x : ndarray
        The numeric predictors.
    weights : ndarray
        What multiplies the differences of each: 1 for the first that enters the distance, and 0
        for those that do not.
    """

    x: Array
    weights: Array
    _memo: dict = field(default_factory=dict)

    @property
    def axes(self) -> int:
        """The number of predictors that enter the distance."""
        return int(np.count_nonzero(self.weights))

    @property
    @abstractmethod
    def rows_per_place(self) -> float:
        """The median number of rows that share a place."""

    @abstractmethod
    def radius(self, x: Array, size: Size) -> Array:
        """Return the half-width at each row of `x`."""

    @property
    @abstractmethod
    def _neighbours(self) -> Neighbours:
        """The surroundings of each anchor."""

    @property
    @abstractmethod
    def _shares(self) -> Array:
        """The share of the rows that each anchor stands for."""

    @property
    @abstractmethod
    def _extent(self) -> float:
        """The radius of the bulk of the rows."""

    @abstractmethod
    def _needed(self, widths: Array, size: Size) -> Array:
        """Return the distance from each anchor that determines a polynomial, in given windows."""

    def bridges(self, x: Array, size: Size) -> Bridges | None:
        """Return the windows of the rows of `x` that lie in gaps, if there are any."""
        return None

    def count_windows(self, span: float) -> float:
        """Return about how many windows it takes to cover the rows."""
        (distance, share), widths = self._neighbours, soft_maximum(*self._parts(Size(span)))
        return float((self._shares / interpolate(distance, widths, share)).sum())

    def least_span(self, precise: bool = False, aspect: tuple[float, ...] = ()) -> float:
        """Return the span below which every window stays nearly as it is."""
        widths = 0.4 * self._parts(Size(0.0, precise=precise, aspect=aspect))[1]
        distance = self._neighbours.distance
        within = np.minimum(interpolate(distance, widths, self._volumes), widths)
        volumes = np.where(widths < distance[:, -1], within, widths)
        return float(volumes.min() / self._extent) ** (self.axes / 2)

    @cached_property
    def _volumes(self) -> Array:
        return self._neighbours.distance * self._neighbours.share ** (1 / self.axes)

    def _law(self, span: Any) -> Array:
        """Return the width at each anchor; for a column of spans, a row for each."""
        volume = self._extent * span ** (2 / self.axes)
        return np.maximum(interpolate(self._volumes, volume, self._neighbours.distance), volume)

    def _parts(self, size: Size) -> tuple[Array, Array]:
        if ("parts", size) not in self._memo:
            self._memo["parts", size] = self._floored(size, size.span)
        return self._memo["parts", size]

    def _floored(self, size: Size, span: Any) -> tuple[Array, Array]:
        """Return the width that the law gives each anchor at a `span`, and the floor."""
        widths = whole = self._law(span)
        if size.narrowing != 1:
            widths = self._law(span * size.narrowing)
        if size.sloped:
            widths = np.maximum(widths, np.median(widths, axis=-1, keepdims=True) * size.sloped)
        scarce = min(tuning.AMPLE_ROWS / self.rows_per_place, 1) ** 0.5
        # A Gaussian reaches past its edge.
        inside = 1.0 if size.compact else 0.4 + 0.6 * scarce
        room = inside + tuning.FLOOR_ROOM * scarce
        room = (1.02 if size.compact else 0.45) if size.precise else room
        return widths, room * self._needed(np.maximum(widths, whole) / room, size)
