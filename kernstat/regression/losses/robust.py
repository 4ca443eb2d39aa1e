"""Cleveland's robust fit, by bisquare reweighting."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.inference.errors import ErrorModel
from kernstat.regression.losses.base import Loss, Particulars
from kernstat.report.wording import counted
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.build import interpolating
from kernstat.smoothers.criteria import Criteria
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.kernels import KERNELS
from kernstat.smoothers.pilots import neighbourhood, variance_cells

# A rejected row keeps this weight, so that a window of rejected rows still has a solution.
FLOOR = 1e-14
# The summary counts the rows under this weight as outliers.
LOW_WEIGHT = 0.1


@dataclass(frozen=True, eq=False)
class RobustLoss(Loss):
    """Least squares after some `steps` of reweighting."""

    has_knots = is_likelihood = False
    steps: int

    def on_rows(self, smoother: Smoother, y: Array, offset: Array | None, exact: bool) -> Fit:
        """Return the robust fit."""
        return RobustFit(smoother, y, steps=self.steps)

    def particulars(self, fit: Fit, errors: ErrorModel, explained: float) -> Particulars:
        """Return the statistics of least squares, with the steps and the outliers."""
        low = counted(int(np.count_nonzero(fit.robust_weights < LOW_WEIGHT)), "row")
        note = (
            f"The robust fit gave {low} a weight below {LOW_WEIGHT} (see robust_weights). "
            "R-squared, sigma and the criteria discount outliers too."
        )
        found = super().particulars(fit, errors, explained)
        return replace(found, settings=[("Robust Steps", self.steps)], notes=[note])


def bisquare(u: Array) -> Array:
    """Return (1 - u²)² where |u| < 1, and 0 elsewhere."""
    return KERNELS["biweight"].shape(u)


@dataclass(frozen=True, eq=False, kw_only=True)
class RobustFit(Fit):
    """A fit that gives less weight to rows with large residuals.

    Attributes
    ----------
    steps : int
        The number of reweighting steps.
    """

    steps: int

    @cached_property
    def _last(self) -> tuple[Array, Smoother, Array]:
        """The last step's weights, and the smoother and fitted values that they give."""
        smoother = interpolating(self.base, self.y)
        (fitted,), _, leverage = smoother.evaluate(None, [self.y])
        leverage = leverage / tuning.EMPTIED
        for _ in range(self.steps):
            size = np.abs(self.y - fitted)
            weights = bisquare(size / max(6 * np.median(size), self._resolution))
            smoother, fitted, inflated = self._refit(weights)
            if not (inflated <= leverage).all():
                weights = np.maximum(weights, self._local_weights(size, ~(inflated <= leverage)))
                smoother, fitted, _ = self._refit(weights)
        return weights, smoother, fitted

    @property
    def robust_weights(self) -> Array:
        """The final robustness weights."""
        return self._last[0]

    @property
    def smoother(self) -> Smoother:
        """The smoother with the final weights."""
        return self._last[1]

    @property
    def fitted(self) -> Array:
        """The estimated centre of each row."""
        return self._last[2]

    @cached_property
    def df_fit(self) -> LinearFit:
        """The fit with the final weights, whose L is the one that users see."""
        return LinearFit(self.smoother, self.y)

    @cached_property
    def working(self) -> LinearFit:
        """The plain fit to the pseudo-values fit + ψ(r) / mean ψ'(r) of the M-estimator."""
        size = np.abs(self.y - self.fitted) / np.sqrt(
            self.base.unit_variance * self.base.mean_weight
        )
        weights = self.robust_weights
        cells = variance_cells(self.base)
        mean = neighbourhood(self.base, cells)
        # ψ has a local cutoff, or where the noise is large it would take that for outliers. The
        # mean size of the residuals that count is close to their median.
        for _ in range(3):
            total, mass = mean.evaluate(
                None, [cells.mean(weights * size), cells.mean(weights)]
            ).values
            cutoff = np.maximum(6 * total / np.maximum(mass, 1e-3), self._resolution)
            weights = bisquare(size / cells.repeat(cutoff))
        root = np.sqrt(weights)
        slope = max(float((root * (5 * root - 4)).mean()), 0.2)
        return LinearFit(self.base, self.fitted + weights * (self.y - self.fitted) / slope)

    @property
    def for_selection(self) -> Fit:
        """The fit to the pseudo-values, which hide the outliers."""
        return self.working

    @cached_property
    def criteria(self) -> Criteria:
        """The totals behind the criteria: the pseudo-values' loss, and the fit's own tr L."""
        return replace(self.working.criteria, trace=float(self.hat.sum()))

    @cached_property
    def _resolution(self) -> float:
        """The size of residual that rounding alone can make."""
        few = self.y[:: len(self.y) // 1000 + 1]
        spread = np.median(np.abs(few - np.median(few))) or np.ptp(self.y)
        return 1e-8 * spread + 1e-300

    def _refit(self, weights: Array) -> tuple[Smoother, Array, Array]:
        smoother = interpolating(self.base.reweighted(np.maximum(weights, FLOOR)), self.y)
        (fitted,), _, leverage = smoother.evaluate(None, [self.y])
        return smoother, fitted, leverage

    def _local_weights(self, size: Array, emptied: Array) -> Array:
        """Return weights for the rows near emptied windows, judged against their neighbours.

        Rows that are all rejected together are not outliers, but a feature that the fit misses.
        """
        mean = self.base.local().but(degree=0, weights=None)
        mean = interpolating(mean, size)
        (near, typical), _, own = mean.evaluate(None, [emptied * 1.0, size])
        others = (typical - own * size) / np.maximum(1 - own, 1e-6)
        return bisquare(size / np.maximum(3 * others, self._resolution)) * (near > 1e-3)
