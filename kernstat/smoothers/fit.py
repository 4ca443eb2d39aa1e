"""The least squares fit, and what the other kinds of fit share with it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.smoothers.base import VALUE, Deriv, Estimates, Smoother
from kernstat.smoothers.bounds import Bounds
from kernstat.smoothers.build import interpolating
from kernstat.smoothers.cells import Moments
from kernstat.smoothers.criteria import Criteria, gaussian_llf, press
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.windows import Window


class Within(NamedTuple):
    """What is known of the real rows, where each row of a fit is a node that stands for many.

    Attributes
    ----------
    counts, sizes : ndarray
        How many rows each node stands for, and how many of those share one place.
    squares, df : ndarray
        The weighted sum of squares that the nodes leave out, and its degrees of freedom.
    heavy : ndarray
        What multiplies `squares` if each row counts by its weight, which is then no precision.
    spread : ndarray
        The variance of the rows' squares over the square of their mean: 2 for normal errors.
    """

    counts: Array
    sizes: Array
    squares: Array
    df: Array
    heavy: Array
    spread: Array


class Totals(NamedTuple):
    """The statistics of a fit to rows that are not at hand: `null` is a constant's loss."""

    criteria: Criteria
    delta1: float
    pearson: float
    null: float


@dataclass(frozen=True, eq=False)
class Fit(ABC):
    """A model's terms, fitted to a response under some loss. All is computed on first use.

    A loss is a subclass. It must give `smoother`, `working` and `fitted`. The other members have
    defaults, and the layers above use no member that is not here.

    Attributes
    ----------
    base : Smoother
        The terms, with the prior weights alone.
    y : ndarray
        The response, in the smoother's order.
    offset : ndarray or None
        What is added to the terms in each row.
    within : Within or None
        The real rows' sums, if these rows only summarise them.
    totals : Totals or None
        The statistics, if they have been summed over the real rows.
    is_linear : bool
        Whether the fit is Ly with an L that does not depend on y.
    least_pilot : float
        The least span at which a pilot fit is steady.
    """

    is_linear: ClassVar[bool] = False
    least_pilot: ClassVar[float] = 0.0
    base: Smoother
    y: Array
    offset: Array | None = None
    within: Within | None = field(default=None, kw_only=True)
    totals: Totals | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def smoother(self) -> Smoother:
        """The smoother with the weights that the fit ended with."""

    @property
    @abstractmethod
    def working(self) -> LinearFit:
        """The least squares fit that behaves like this one, on which inference is done."""

    @property
    @abstractmethod
    def fitted(self) -> Array:
        """The estimated mean of each row."""

    @property
    def nobs(self) -> int:
        """The number of rows that the criteria count."""
        if self.totals is not None:
            return self.totals.criteria.nobs
        return len(self.y) if self.within is None else round(self.within.counts.sum())

    @property
    def counts(self) -> Array | None:
        """How many real rows each row stands for; None if one."""
        return None if self.within is None else self.within.counts

    @property
    def idle(self) -> Array:
        """The rows that tell nothing of the terms."""
        return np.empty(0, dtype=np.intp)

    @property
    def informative(self) -> int | None:
        """How many ordinary rows these are worth to a test, if the response does not tell."""
        return None

    @property
    def abscissa(self) -> Array:
        """What residuals are drawn against."""
        return self.fitted

    @property
    def interpolated(self) -> bool:
        """Whether the fitted values are interpolated."""
        return self.smoother.interpolated

    @property
    def df_fit(self) -> LinearFit:
        """The fit whose L the degrees of freedom refer to."""
        return self.working

    @property
    def hat(self) -> Array:
        """The diagonal of L."""
        return self.df_fit.hat

    @property
    def criteria(self) -> Criteria:
        """The totals behind the criteria."""
        return self.working.criteria

    @property
    def free(self) -> Fit:
        """The fit without any constraint on its curves."""
        return self

    @property
    def for_selection(self) -> Fit:
        """The fit whose criteria compare windows."""
        return self

    def criteria_at(self, window: Window) -> Criteria:
        """Return the criteria with another window."""
        return self.with_window(window).criteria

    @property
    def known_scale(self) -> bool:
        """Whether the mean determines the variance."""
        return False

    @property
    def pearson(self) -> float:
        """The sum of the squared working residuals."""
        return self.working.ssr

    @property
    def dispersion(self) -> float:
        """Pearson's χ² over δ1, which a fit through every row cannot estimate."""
        return self.pearson / (self.working.delta1 or np.nan)

    @property
    def effects_scale(self) -> float:
        """The σ² that the variances of any random effects are relative to."""
        return self.working.scale

    @property
    def robust_weights(self) -> Array:
        """How far each row counts, from 0 for an outlier to 1."""
        return np.ones(len(self.y))

    @property
    def variance_df(self) -> float:
        """The degrees of freedom of whatever the working weights themselves estimate."""
        return np.inf

    @property
    def bounds(self) -> Bounds:
        """The limits within which the working fit's estimates are shown."""
        return Bounds()

    @property
    def effect_gains(self) -> Array | float:
        """What multiplies each row's marginal effects, where the link's slope understates them."""
        return 1.0

    @property
    def variance_ratios(self) -> Array | None:
        """What multiplies each row's variance under a known scale, beside its weight."""
        return None

    def covariance(self, errors: Any, usual: Callable[[], Any]) -> Any:
        """Return the covariance of the working response, given what finds the `usual` one."""
        return usual()

    def for_intervals(self, corrected: Smoother) -> Smoother:
        """Return the smoother on which intervals are centred, given the usual one."""
        return corrected

    def nonlinearity(self, at: Points | None, deriv: Deriv, n_eff: Array) -> Array | float:
        """Return the share that an estimate's variance gains from not being linear in the rows."""
        return 0.0

    def guarded(self, at: Points | None, value: Array, variance: Array) -> Array:
        """Return the corrected fit's estimates, or this fit's own where those make no sense."""
        return value

    def constrained(
        self, smoother: Smoother, at: Points | None, deriv: Deriv, value: Array
    ) -> Array:
        """Return the estimates on which intervals are centred, given those of a free `smoother`."""
        return value

    def sandwich(self, at: Points | None, deriv: Deriv = VALUE) -> Array | None:
        """Return the estimates and their variances at σ² = 1, if each window gives its own."""
        return None

    def local_problem(self, at: Points, kernel: Array) -> tuple[Array, Array]:
        """Return the weights and response of the window at one point, given its kernel."""
        return self.smoother.weighted(kernel), self.y - self.smoother.linear_part(self.y)

    @cached_property
    def total_squares(self) -> float:
        """The weighted sum of squares of the response about its mean; 0 for a constant."""
        if self.totals is not None:
            return self.totals.null
        weights, shifted = self.base.weights, self.y - self.y[0]
        shifted -= shifted.mean() if weights is None else np.average(shifted, weights=weights)
        within = 0.0 if self.within is None else self.within.squares.sum()
        return float(np.einsum("i,i", shifted, self.base.weighted(shifted)) + within)

    @cached_property
    def rounding(self) -> float:
        """The loss below which rounding, and not the data, tells fits apart."""
        digits = (4e-15 * self.y[0]) ** 2 * self.base.nobs * self.base.mean_weight
        return 1e-18 * self.total_squares + digits + 1e-290

    def linearised(self) -> LinearFit:
        """Return a working fit that is good enough to select a window on."""
        return self.working

    def predict(self, at: Points | None, deriv: Deriv = VALUE) -> Array:
        """Return the estimate at some points, on the scale of the local polynomial."""
        return self.smoother.for_derivative(deriv, self.counts).apply(at, self.y, deriv)

    def unsorted(self, at: Points | None, deriv: Deriv) -> Array:
        """Return the estimates before they are confined to `bounds`, or kept from crossing."""
        return self.predict(at, deriv)

    def fitted_at(self, eta: Array) -> Array:
        """Return the fitted values at a linear predictor, which includes any offset."""
        return eta

    def pearson_of(self, fitted: Array) -> float:
        """Return `pearson` for other fitted values."""
        return self.criteria_of(fitted, fitted).loss

    def criteria_of(self, eta: Array, fitted: Array) -> Criteria:
        """Return the criteria at another linear predictor, with the same degrees of freedom."""
        squares = self.base.weighted((self.working.resid + self.fitted - fitted) ** 2)
        return self.working._criteria(self.base, squares, self.hat, 0.0)

    def with_window(self, window: Window) -> Self:
        """Return the fit with another window."""
        return replace(self, base=self.base.but(window=window), totals=None)

    def take(self, rows: Array) -> Self:
        """Return the fit to some rows, given in increasing order."""
        offset = None if self.offset is None else self.offset[rows]
        base = self.base.subset(rows)
        return replace(self, base=base, y=self.y[rows], offset=offset, within=None, totals=None)

    def on(self, cells: Partition) -> Fit:
        """Return the fit to the means of some cells."""
        weights = self.base.weights
        offset = None if self.offset is None else cells.mean(self.offset, weights)
        y = cells.mean(self.y, weights)
        return replace(self, base=self.base.on(cells), y=y, offset=offset, within=None, totals=None)

    def loss_on(self, other: Self) -> float:
        """Return the loss of this fit's predictions on another's rows."""
        errors = other.y - self.predict(other.base.points)
        return float((errors**2 / other.base.unit_variance).sum())


@dataclass(frozen=True, eq=False)
class LinearFit(Fit):
    """The weighted least squares fit, Ly. Any `shift` in y moves the terms, and is no residual."""

    is_linear = True
    shift: Array | None = field(default=None, kw_only=True)

    @property
    def shifted(self) -> Array | float:
        """What the shift adds to y - Ly."""
        return 0.0 if self.shift is None else self.shift - self.base.design.effects(self.shift)

    @cached_property
    def smoother(self) -> Smoother:
        """L."""
        return interpolating(self.base, self.y)

    @property
    def working(self) -> LinearFit:
        """The fit itself."""
        return self

    @cached_property
    def _full(self) -> Estimates:
        return self.smoother.at_rows(self.y)

    @cached_property
    def fitted(self) -> Array:
        """Ly."""
        return self.smoother.apply(None, self.y)

    @cached_property
    def resid(self) -> Array:
        """(I - L)y."""
        resid = self.y - self._full.values[0]
        return resid if self.shift is None else resid - self.shifted

    @cached_property
    def hat(self) -> Array:
        """The diagonal of L."""
        return self.base.weighted(self._full.leverage)

    @cached_property
    def norms(self) -> Array:
        """The diagonal of LL', where L is taken as W^½ L W^-½."""
        return self.base.weighted(self._full.variances[0])

    @cached_property
    def squares(self) -> Array:
        """The weighted squared residuals."""
        squares = self.base.weighted(self.resid * self.resid)
        return squares if self.within is None else squares + self.within.squares

    @property
    def shares(self) -> Array:
        """The diagonal of (I - L)(I - L)': each squared residual's expectation when σ² is 1."""
        shares = self.norms - self.hat
        shares -= self.hat
        shares += 1 if self.within is None else 1 + self.within.df
        return np.maximum(shares, 0, out=shares)

    @cached_property
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        return float(self.squares.sum()) if self.totals is None else self.totals.pearson

    @cached_property
    def delta1(self) -> float:
        """tr[(I - L)(I - L)']."""
        if self.totals is not None:
            return self.totals.delta1
        delta1 = float(self.nobs - 2 * self.hat.sum() + self.norms.sum())
        return delta1 if delta1 > 1e-9 * self.nobs else 0.0

    @property
    def scale(self) -> float:
        """σ² = ssr / δ1, which a fit through every row cannot estimate."""
        return self.ssr / self.delta1 if self.delta1 else np.nan

    @cached_property
    def criteria(self) -> Criteria:
        """The totals behind the criteria."""
        if self.totals is not None:
            return self.totals.criteria
        return self._criteria(self.base, self.squares, self.hat, 0.0)

    def criteria_at(self, window: Window) -> Criteria:
        """Return the criteria with another window, from exact fits."""
        smoother = self.base.but(window=window)
        squares, hat = squares_and_hat(smoother, self.y)
        squares = squares if self.within is None else squares + self.within.squares
        return self._criteria(smoother, squares, hat, self.rounding)

    def _criteria(self, smoother: Smoother, squares: Array, hat: Array, floor: float) -> Criteria:
        """Return the criteria, with losses no lower than `floor`."""
        ssr, own = (
            max(float(squares.sum()), floor),
            hat if self.within is None else hat / self.counts,
        )
        # A closure on the fit would make a cycle, and keep its arrays until the next collection.
        y = self.y
        return Criteria(
            self.nobs,
            float(hat.sum()),
            ssr,
            gaussian_llf(ssr, self.nobs, smoother.log_weight),
            lambda: max(press(smoother, y, squares, own), floor),
        )

    def on(self, cells: Partition) -> CellFit:
        """Return the fit to the means of some cells, which knows the loss of their rows."""
        y = cells.mean(self.y, self.base.weights)
        return CellFit(self.base.on(cells), y, row_fit=self, cells=cells)


@dataclass(frozen=True, eq=False)
class ResidualFit(LinearFit):
    """A fit that is wanted only for the size of its residuals, and may interpolate to get them."""

    @cached_property
    def _full(self) -> Estimates:
        return self.smoother.roughly([self.y], [self.base.unit_variance])


@dataclass(frozen=True, eq=False, kw_only=True)
class CellFit(LinearFit):
    """A fit to the means of cells, which scores windows at a cost that is free of n.

    Attributes
    ----------
    row_fit : LinearFit
        The fit on the rows.
    cells : Partition
        The cells.
    """

    row_fit: LinearFit
    cells: Partition

    @property
    def nobs(self) -> int:
        """The number of rows that the criteria count."""
        return self.row_fit.nobs if self.base.on_line else len(self.y)

    @cached_property
    def _moments(self) -> Moments:
        base = self.row_fit.base
        return Moments.of([*base.points.x.T, self.row_fit.y], base.weights, self.cells)

    @cached_property
    def rows_in_cells(self) -> Array:
        """The number of real rows in each cell."""
        counts = self.row_fit.counts
        return self.cells.counts if counts is None else self.cells.total(counts)

    @cached_property
    def _left_out(self) -> Array | float:
        within = self.row_fit.within
        return 0.0 if within is None else self.cells.total(within.squares)

    @cached_property
    def about_planes(self) -> tuple[Array, Array]:
        """Each cell's sum of squares about its own plane, and the degrees of freedom of that."""
        squares, rank = self._moments.about_planes()
        return squares + self._left_out, np.maximum(self.rows_in_cells - 1.0 - rank, 0)

    @property
    def is_exact(self) -> bool:
        """Whether each cell is one place, so that the fit is that to the rows."""
        return len(self.cells) == len(self.row_fit.base.places)

    @cached_property
    def _log_weight(self) -> float:
        return self.row_fit.base.log_weight

    @cached_property
    def criteria(self) -> Criteria:
        """The totals behind the criteria."""
        return self.criteria_at(self.base.window)

    def criteria_at(self, window: Window) -> Criteria:
        """Return the criteria: on a line, those of the rows under a fit linear in each cell."""
        if not self.base.on_line:
            return super().criteria_at(window)
        smoother, floor, n = self.base.but(window=window), self.row_fit.rounding, self.nobs
        (fitted,), _, leverage = smoother.evaluate(None, [self.y])
        slope, hat = np.gradient(fitted, smoother.points.x[:, 0]), smoother.weighted(leverage)
        (xx, xy), (_, yy) = self._moments.scatter.T
        squares = smoother.weighted((self.y - fitted) ** 2) + yy + slope * (slope * xx - 2 * xy)
        squares += self._left_out

        def left_out() -> float:
            rows, cells = self.row_fit.base.but(window=window), self.cells
            if rows.weights is None or self.row_fit.within is not None:
                return max(press(smoother, self.y, squares, hat / self.rows_in_cells), floor)
            # Each row has its own leverage.
            y, offset = self.row_fit.y, rows.points.x[:, 0] - cells.repeat(smoother.points.x[:, 0])
            resid = y - cells.repeat(fitted) - cells.repeat(slope) * offset
            own = rows.weighted(cells.repeat(leverage))
            return max(press(rows, y, rows.weighted(resid**2), own), floor)

        ssr = max(float(squares.sum()), floor)
        return Criteria(n, float(hat.sum()), ssr, gaussian_llf(ssr, n, self._log_weight), left_out)


def squares_and_hat(smoother: Smoother, y: Array) -> tuple[Array, Array]:
    """Return all that a criterion needs of a fit, which is quicker than a `LinearFit`."""
    (fitted,), _, leverage = smoother.evaluate(None, [y])
    return smoother.weighted((y - fitted) ** 2), smoother.weighted(leverage)
