"""The kinds of window: how far a local fit looks from each point."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.smoothers.kernels import Kernel, leading_norm
from kernstat.smoothers.spacing import Bridges, Size, Spacing, Widths


@dataclass(frozen=True, eq=False, kw_only=True)
class Ruler(ABC):
    """A smoother's local problem, and what a window may ask of the engine that holds the rows."""

    weights: Array | None
    kernel: Kernel
    degree: int
    window: Window
    spacing: Spacing
    widened: bool

    @property
    def ridge(self) -> float:
        """The penalty on the squared top coefficients, per unit of a window's weight."""
        return self.window.ridge(self.kernel, self.degree)

    @property
    @abstractmethod
    def nobs(self) -> int:
        """The number of rows."""

    @property
    def length(self) -> float:
        """The length of a radius of 1 along the first predictor that enters the distance."""
        return 1.0

    @abstractmethod
    def nearest(self, x: Array, rank: int) -> Array:
        """Return the distance from each point to its `rank`-th nearest row."""


class Ties(NamedTuple):
    """How many distinct places the rows have, and the share of the rows in the largest heap."""

    places: int
    heap: float

    @classmethod
    def of(cls, counts: Array) -> Ties:
        """Summarise the number of rows at each place. Only rows past the average are a heap."""
        return cls(len(counts), float((counts.max() - counts.mean()) / counts.sum()))


@dataclass(frozen=True, eq=False)
class Window(ABC):
    """How far a local fit looks. Each kind has a `span` or a `bandwidth`.

    Attributes
    ----------
    span : float or None
        The size of a round window that follows the rows, and grows where it holds too few.
    bandwidth : ndarray, callable or None
        One width for each numeric predictor, or a function of the one predictor.
    lambdas : tuple of float
        For each factor, the weight of a row from another level.
    narrowing : float
        What multiplies the size of a corrected fit's window.
    precise : bool
        Whether the noise is so small beside the signal that the ridge and the floor fade.
    aspect : tuple of float
        For a default window that is not round, what multiplies its width along each predictor.
    automatic : bool
        Whether it keeps its own fits well determined. No textbook's numbers are then to be
        matched, so inference allows unasked for what tied rows share and for survey weights.
    counts_rows : bool
        Whether it holds a set number of rows, and so is very wide where they are sparse.
    constant : bool
        Whether it is centred on every point, and `bandwidth` alone gives its width.
    """

    automatic: ClassVar[bool] = False
    counts_rows: ClassVar[bool] = False
    constant: ClassVar[bool] = False
    precise: bool = field(default=False, kw_only=True)
    aspect: tuple[float, ...] = field(default=(), kw_only=True)
    span: float | None = field(default=None, init=False)
    bandwidth: Array | Callable[[Array], Array] | None = field(default=None, init=False)
    lambdas: tuple[float, ...] = ()
    narrowing: float = field(default=1.0, kw_only=True)

    @abstractmethod
    def radius(self, ruler: Ruler, x: Array) -> Array:
        """Return the half-width at each row of `x`, in the ruler's units."""

    def bridges(self, ruler: Ruler, x: Array) -> Bridges | None:
        """Return the windows of those rows of `x` that are not centred on them, if any."""
        return None

    def places(self, ties: Ties) -> int:
        """Return how many distinct places the window of a slope or a corrected fit must hold."""
        return 0

    def ridge(self, kernel: Kernel, degree: int) -> float:
        """Return the penalty on the squared top coefficients, per unit of a window's weight."""
        return 0.0

    def undamped(self) -> Window:
        """Return the same window without a ridge."""
        return self

    def for_slopes(self) -> Window:
        """Return the window for derivatives."""
        return self

    def corrected(self, degree: int, order: int, spacing: Spacing) -> tuple[Window, int]:
        """Return the window and the degree that remove the leading bias of a derivative."""
        return self, degree + (1 if (degree - order) % 2 else 2)


@dataclass(frozen=True, eq=False)
class Fixed(Window):
    """One width for each predictor, which is infinite for those left out of the distance."""

    constant = True
    bandwidth: Array = field()

    def radius(self, ruler: Ruler, x: Array) -> Array:
        """Return the half-width at each row of `x`, in the ruler's units."""
        width = self.bandwidth[np.isfinite(self.bandwidth)][0]
        return np.full(len(x), width / ruler.length * ruler.kernel.radius)


@dataclass(frozen=True, eq=False)
class Varying(Window):
    """A bandwidth that is a function of the one predictor."""

    bandwidth: Callable[[Array], Array] = field()

    def radius(self, ruler: Ruler, x: Array) -> Array:
        """Return the half-width at each row of `x`, in the ruler's units."""
        return self.bandwidth(x[:, 0]) * (ruler.kernel.radius / ruler.length)


@dataclass(frozen=True, eq=False)
class Nearest(Window):
    """Cleveland's window, which holds the nearest share `span` of the rows."""

    counts_rows = True
    span: float = field()

    def rank(self, nobs: int) -> int:
        """Return which nearest row sets the radius."""
        return min(max(int(min(self.span, 1.0) * nobs + 1e-5), 1), nobs)

    def radius(self, ruler: Ruler, x: Array) -> Array:
        """Return the half-width at each row of `x`, in the ruler's units."""
        distance = ruler.nearest(x, self.rank(ruler.nobs))
        return distance * self.span**0.5 if self.span > 1 else distance

    def places(self, ties: Ties) -> int:
        """Return how many distinct places the window of a slope or a corrected fit must hold.

        A heap of tied rows can fill a span, and must not leave it only its next neighbours.
        """
        share = self.rank(ties.places)
        return max(share // 2, min(int(share * (1 / (1 - ties.heap) - 0.5)), ties.places // 4))


@dataclass(frozen=True, eq=False)
class Smooth(Window):
    """The default window, whose width lies between a span's and a bandwidth's and has no kinks.

    Attributes
    ----------
    damped : bool
        Whether a ridge shrinks the coefficients of the highest degree, from 2 up.
    sloped : float
        For slopes, the share of its median width below which no heap of tied rows shrinks it.
    stretch : Widths or None
        What multiplies the width along the one predictor.
    """

    automatic = True
    span: float = field()
    damped: bool = False
    sloped: float = 0.0
    stretch: Widths | None = None

    def resized(self, span: float) -> Smooth:
        """Return the window with another span, rounded to three digits."""
        return replace(self, span=float(f"{span:.2e}"))

    def within(self, least: float, most: float = np.inf) -> Smooth:
        """Return the window whose span stays between two limits all along the curve."""
        window = (
            self if least <= self.span <= most else self.resized(np.clip(self.span, least, most))
        )
        if self.stretch is None or (least, most) == (0, np.inf):
            return window
        ratios = np.clip(self.stretch.widths * self.span, least, most) / window.span
        return replace(window, stretch=Widths(self.stretch.knots, ratios))

    def turned(self, period: float) -> Smooth:
        """Return the same window along three turns of a cycle."""
        if self.stretch is None:
            return self
        knots = np.add.outer([-period, 0, period], self.stretch.knots).ravel()
        return replace(self, stretch=Widths(knots, np.tile(self.stretch.widths, 3)))

    def radius(self, ruler: Ruler, x: Array) -> Array:
        """Return the half-width at each row of `x`, in the ruler's units."""
        radius = ruler.spacing.radius(x, self.size(ruler))
        return radius if ruler.length == 1 else radius / ruler.length

    def bridges(self, ruler: Ruler, x: Array) -> Bridges | None:
        """Return the windows of the rows of `x` that lie in gaps, if there are any."""
        return ruler.spacing.bridges(x, self.size(ruler))

    def size(self, ruler: Ruler) -> Size:
        """Return what it asks of the rows' spacing."""
        # The rows need not determine a coefficient that the ridge holds in check.
        # Precise rows get a value to spare instead, so that the fit leaves a residual.
        degree = ruler.degree + 1 if self.precise else max(ruler.degree - self.damped, 1)
        shape = self.sloped, self.stretch, self.narrowing, self.precise, self.aspect
        return Size(self.span, degree, ruler.kernel.compact, *shape)

    def ridge(self, kernel: Kernel, degree: int) -> float:
        """Return the penalty on the squared top coefficients, per unit of a window's weight."""
        if not self.damped or degree < 2:
            return 0.0
        share = tuning.DAMPING * (tuning.FAINT if self.precise else 1)
        return share / (degree - 1) ** 2 * leading_norm(kernel, degree)

    def undamped(self) -> Window:
        """Return the same window without a ridge."""
        return replace(self, damped=False)

    def for_slopes(self) -> Window:
        """Return the window for derivatives."""
        return replace(self, sloped=0.5)

    def corrected(self, degree: int, order: int, spacing: Spacing) -> tuple[Window, int]:
        """Return the window and the degree that remove the leading bias of a derivative.

        Two more degrees would flare at the ends and in gaps. Inside the data, a narrower window
        removes as much of a quadratic's bias for the same variance.
        """
        if order or degree % 2 or not degree:
            raised = super().corrected(degree, order, spacing)[1]
            window = self._narrowed(spacing, 0.5 * (degree > 1))
            # A window widens a little wherever the noise hides a bend, which biases a slope.
            stretch = self.stretch.tempered if order and self.stretch else self.stretch
            return replace(window, stretch=stretch), raised
        return self._narrowed(spacing, 1.0), degree + (not self.damped)

    def _narrowed(self, spacing: Spacing, power: float) -> Smooth:
        # A curve that needs many windows has sharp features, where the bias gathers.
        factor = np.clip(
            tuning.NARROWING * spacing.count_windows(self.span) ** -0.22, 0.5, tuning.NARROWING
        )
        return replace(self, narrowing=float(factor**power), damped=True)


def window_of(
    span: float | None,
    bandwidth: Array | Callable[[Array], Array] | None,
    lambdas: tuple[float, ...] = (),
) -> Window:
    """Return the window that a span, or else a bandwidth, stands for."""
    if span is not None:
        return Nearest(span, lambdas)
    assert bandwidth is not None
    return Varying(bandwidth, lambdas) if callable(bandwidth) else Fixed(bandwidth, lambdas)
