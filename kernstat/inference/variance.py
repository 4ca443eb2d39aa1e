"""The error variance as a smooth function of the predictors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.neighbourhood import neighbourhood, variance_cells
from kernstat.smoothers.partition import Partition


def has_point_mass(y: Array) -> bool:
    """Return whether one value, such as 0, makes up much of a response."""
    values, counts = np.unique(y[:: len(y) // 500 + 1], return_counts=True)
    return len(y) > 20 and bool(np.mean(y == values[counts.argmax()]) > 0.3)


def relative_weights(smoother: Smoother) -> Array:
    """Return each row's weight over the mean weight of its neighbours."""
    assert smoother.weights is not None
    cells = variance_cells(smoother)
    usual = neighbourhood(smoother, cells).apply(None, cells.mean(smoother.weights))
    return smoother.weights / cells.repeat(np.maximum(usual, 1e-12 * smoother.mean_weight))


def design_effect(smoother: Smoother, squares: Array, sampled: bool) -> float:
    """Return by how much the heavier rows' standardised `squares` exceed the others'.

    That is 1 for precisions, and is taken as 1 unless the weights are `sampled` or it is clear.
    """
    if smoother.weights is None or not squares.any():
        return 1.0
    weights = relative_weights(smoother)
    effect = float(np.average(squares, weights=weights) / squares.mean())
    error = (
        np.std(weights) / weights.mean() * np.std(squares) / squares.mean() / len(squares) ** 0.5
    )
    return max(effect, 1.0) if sampled or effect > max(1 + 3 * error, tuning.HEAVY) else 1.0


@dataclass(frozen=True, eq=False)
class VarianceFunction:
    """Squared residuals, smoothed over a multiple of √n neighbours.

    The smooth is divided by that of diag[(I - L)(I - L)'], which makes it unbiased. Heavy tails
    or a discrete response can leave a stretch of residuals misleadingly small, so some
    pseudo-rows at the pooled variance are added, and the degrees of freedom allow for kurtosis.

    Attributes
    ----------
    fit : LinearFit
        The fit whose residuals are used.
    weighted : bool
        Count each row as much as it counts in the fit, since its weight is not its precision.
    """

    fit: LinearFit
    weighted: bool = False

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        """Each row's squared residual, and its degrees of freedom."""
        fit = self.fit
        if not self.weighted:
            return fit.squares, fit.shares
        weights = relative_weights(fit.base)
        weights *= weights.sum() / (weights @ weights)
        return fit.squares * weights, fit.shares * np.clip(1 - fit.hat, 0.2, 1) * weights

    @cached_property
    def _scale(self) -> float:
        squares, shares = self._rows
        return (
            float(squares.sum() / shares.sum())
            if self.weighted and shares.any()
            else self.fit.scale
        )

    @cached_property
    def _cells(self) -> Partition:
        return variance_cells(self.fit.base)

    @cached_property
    def _smoother(self) -> Smoother:
        return neighbourhood(self.fit.base, self._cells)

    @cached_property
    def _columns(self) -> list[Array]:
        return [self._cells.mean(each) for each in self._rows]

    def _smooth(self, at: Points | None) -> tuple[Array, Array]:
        """Return the sum of squares near each point, and its degrees of freedom."""
        smoother = self._smoother
        values, norms, _ = smoother.evaluate(at, self._columns, [smoother.unit_variance])
        squares, df = np.maximum(values, 0)
        if smoother.on_line and smoother.nobs > 20:
            # At the ends of the data a mean lags behind a rising variance, and a line does not.
            line = smoother.but(degree=1).apply(at, self._columns[0])
            squares = np.clip(line, squares, 2 * squares)
        return squares / norms[0], df / norms[0]

    @cached_property
    def _at_cells(self) -> tuple[Array, Array]:
        return self._smooth(None)

    @cached_property
    def kurtosis(self) -> float:
        """The kurtosis of the residuals over their local standard deviation."""
        squares, df = self._at_cells
        pooled = self._scale
        if not pooled > 0:
            return 3.0
        # A wild residual inflates its own local variance, which would hide it.
        local = (squares + 1e-3 * pooled) / (df + 1e-3)
        standard = self._rows[0] / self._cells.repeat(local)
        return float(np.einsum("i,i", standard, standard) * len(standard) / standard.sum() ** 2)

    @cached_property
    def _has_point_mass(self) -> bool:
        return has_point_mass(self.fit.y)

    @property
    def _pseudo_rows(self) -> float:
        return max(
            (self.kurtosis - 4) / 2, tuning.POINT_MASS_ROWS if self._has_point_mass else 1e-3
        )

    def _shrink(self, squares: Array, df: Array) -> Array:
        return (squares + self._pseudo_rows * self._scale) / (df + self._pseudo_rows)

    def nearby(self, values: Array, at: Points | None) -> Array:
        """Return the mean of some values of the rows near some points, or near the rows."""
        usual = self._smoother.apply(at, self._cells.mean(values))
        return self._cells.repeat(usual) if at is None else usual

    def __call__(self, at: Points | None) -> Array:
        """Return σ²(x), the variance of a row of weight 1, at some points or at the rows."""
        if at is None:
            return self._cells.repeat(self._shrink(*self._at_cells))
        return self._shrink(*self._smooth(at))

    @cached_property
    def df(self) -> float:
        """Satterthwaite's degrees of freedom for a typical value of the function."""
        typical = 1 / np.average(1 / (self._at_cells[1] + 1), weights=self._cells.counts)
        # A large residual widens its own interval, so only part of the kurtosis counts against
        # coverage; but where rare events are missing, the mean and the variance fall together.
        share = 1.0 if self._has_point_mass else 0.125
        df = typical / (1 + share * max(self.kurtosis - 3, 0))
        return min(max(df, min(typical, 6.0)), self.fit.delta1)
