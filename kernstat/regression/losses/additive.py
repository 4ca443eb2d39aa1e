"""The additive model under any family, by Hastie and Tibshirani's local scoring."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import cast

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.regression.losses.likelihood import LikelihoodFit
from kernstat.smoothers.base import VALUE, Deriv
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.knots.smoother import AdditiveSmoother, DivergenceError

MAX_STEPS = 100
# The linear predictor that stands for an infinite one.
_FAR = 30.0


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditiveFit(LikelihoodFit):
    """The fixed point of smoothing the working response under the working weights.

    Attributes
    ----------
    tolerance : float
        Scoring stops once a step moves the fit by a χ² of less than this.
    start : ndarray or None
        A linear predictor to start from.
    """

    tolerance: float = 1e-10
    start: Array | None = None

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        """Whether the fit is Ly with an L that does not depend on y."""
        return self.response.is_least_squares

    @cached_property
    def idle(self) -> Array:
        """The rows of absorbed levels whose response never leaves a limit. They tell nothing."""
        levels, idle = self.base.points.absorbed, np.zeros(len(self.y), dtype=bool)
        if levels is None or not self.response.known_scale:
            return np.flatnonzero(idle)
        inside = [self.y > 0, self.y < 1] if self.response.name == "Binomial" else [self.y > 0]
        while True:
            count = idle.sum()
            for codes, rows in product(levels.T, inside):
                idle |= np.bincount(codes, rows & ~idle)[codes] == 0
            if idle.all():
                raise ValueError(
                    "Separation: the absorbed effects give the response in every row. Absorb "
                    "factors within whose levels it varies."
                )
            if idle.sum() == count:
                return np.flatnonzero(idle)

    @cached_property
    @serial_blas()
    def working(self) -> LinearFit:
        """The least squares fit to the working response of the last step."""
        response, y, offset = self.response, self.y, self.known_part
        if self.is_linear:
            return LinearFit(self.base, y - offset)
        curves = cast(AdditiveSmoother, self.base).curves
        if response.known_scale and not all(c.least and c.local.window.automatic for c in curves):
            # A trace of the mean keeps a stretch without events from running off to infinity.
            y = y + (y.mean() - y) * (0.1 / len(y))
        eta = response.start(y) + offset - offset.mean() if self.start is None else self.start
        before, damping, idle, eta = np.inf, 1.0, self.idle, np.array(eta)
        eta[idle] = 0
        for _ in range(MAX_STEPS):
            weights, resid = response.linearise(y, eta)
            weights[idle], least = 0, 1e-12 * weights.mean()
            # A row whose weight is raised keeps its score.
            faint = np.flatnonzero(weights < least)
            weights[faint], resid[faint] = least, resid[faint] * weights[faint] / least
            resid[idle] = np.where(self.y[idle] > 0, _FAR, -_FAR)
            fit = LinearFit(self.base.reweighted(weights), eta - offset + resid)
            move, weights = fit.fitted + offset - eta, self.base.weighted(weights)
            move[idle] = 0
            change, noise = (np.einsum("i,i,i", each, each, weights) for each in (move, resid))
            if change <= self.tolerance * noise / len(y) + 1e-24 * weights.sum():
                return fit
            # Backfitting minimises nothing, so its steps can swing.
            damping, before = (damping / 2 if change > before else min(1.5 * damping, 1)), change
            size = np.array([change / weights.sum()])
            move *= damping * response.step_length(size, eta[None], move[None], weights[None])
            eta = eta + (np.clip(move, -4, 4) if response.is_unitless else move)
            if (
                response.is_binary(self.y)
                and np.delete((response.mean(eta) > 0.5) == self.y, idle).all()
            ):
                raise DivergenceError(
                    "Separation: the terms together tell every 0 from every 1, so the fit is "
                    "infinite. Use fewer terms, or wider windows."
                )
        raise DivergenceError(
            f"The fit did not converge in {MAX_STEPS} steps. Terms that nearly separate the "
            "response, or a link that leaves its range, can cause this. Use fewer terms, wider "
            "windows, or the family's usual link."
        )

    @property
    def interpolated(self) -> bool:
        """False: the fit is linear between its knots by definition."""
        return False

    @cached_property
    def linear_predictor(self) -> Array:
        """The sum of the terms at each row, plus the offset."""
        return self.working.fitted + self.known_part

    @property
    def hat(self) -> Array:
        """The influence of each row on its own fitted value."""
        return self.working.hat

    @property
    def trace(self) -> float:
        """Tr L, with no pass over the rows."""
        smoother = cast(AdditiveSmoother, self.working.smoother)
        return float(smoother.traces.sum() + smoother.design.rank)

    def predict(self, at: Points | None, deriv: Deriv = VALUE) -> Array:
        """Return the estimate on the scale of the link, without any offset."""
        return self.working.predict(at, deriv)

    def sandwich(self, at: Points | None, deriv: Deriv = VALUE) -> None:
        """Return None, since no window is a model by itself."""
