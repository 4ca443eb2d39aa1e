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


def interpolate(known: Array, wanted: Any, values: Array) -> Array:
    """Return `values` where each rising row of `known` reaches `wanted`, or at its nearer end."""
    wanted = np.asarray(wanted).reshape(-1, 1)
    reached = known >= wanted
    reached[:, 0], reached[:, -1] = False, True
    above = reached.argmax(axis=1) + np.arange(0, known.size, known.shape[1])
    below = above - 1
    low, high, before = known.take(below), known.take(above), values.take(below)
    step = (np.minimum(np.maximum(wanted[:, 0], low), high) - low) / np.maximum(high - low, 1e-300)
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

    def is_at_floor(
        self, span: float, precise: bool = False, aspect: tuple[float, ...] = ()
    ) -> bool:
        """Return whether a smaller span would leave every window nearly as it is."""
        widths, floor = self._law(span), self._parts(Size(0.0, precise=precise, aspect=aspect))[1]
        return bool((widths < 0.4 * floor).all())

    @cached_property
    def _volumes(self) -> Array:
        return self._neighbours.distance * self._neighbours.share ** (1 / self.axes)

    def _law(self, span: float) -> Array:
        if span not in self._memo:
            volume = self._extent * span ** (2 / self.axes)
            widths = interpolate(self._volumes, volume, self._neighbours.distance)
            self._memo[span] = np.maximum(widths, volume)
        return self._memo[span]

    def _parts(self, size: Size) -> tuple[Array, Array]:
        """Return the width that the law gives each anchor, and the floor."""
        if ("parts", size) not in self._memo:
            widths, whole = (self._law(size.span * each) for each in (size.narrowing, 1.0))
            if size.sloped:
                widths = np.maximum(widths, np.median(widths) * size.sloped)
            scarce = min(tuning.AMPLE_ROWS / self.rows_per_place, 1) ** 0.5
            # A Gaussian reaches past its edge.
            room = (
                1 + tuning.FLOOR_ROOM * scarce
                if size.compact
                else 0.4 + (0.6 + tuning.FLOOR_ROOM) * scarce
            )
            room = (1.02 if size.compact else 0.45) if size.precise else room
            self._memo["parts", size] = (
                widths,
                room * self._needed(np.maximum(widths, whole) / room, size),
            )
        return self._memo["parts", size]
