"""Local likelihood: a generalised linear model in each window."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.fits.criteria import Criteria, gaussian_llf
from kernstat.fits.family import Response
from kernstat.fits.linear import Fit, LinearFit
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.geometry import Geometry
from kernstat.smoothers.polynomials import LocalDesign, invert
from kernstat.smoothers.pool import Pool
from kernstat.smoothers.surface import Solved, SurfaceSmoother


@dataclass(frozen=True, eq=False)
class LikelihoodFit(Fit):
    """The maximum of the kernel-weighted likelihood at each point.

    Attributes
    ----------
    response : Response
        The family and link.
    offset : ndarray or None
        What is added to the local polynomial in each row.
    geometry : Geometry
        How distance is measured.
    exact : bool
        Forbid interpolated fitted values.
    """

    response: Response
    offset: Array | None
    geometry: Geometry
    exact: bool

    @cached_property
    def _windows(self) -> SurfaceSmoother:
        plain = SurfaceSmoother(
            points=self.base.points, geometry=self.geometry, exact=self.exact, **self.base.options()
        )

        def probe(rows: Array) -> Array:
            table = self._solve(plain, plain.points[rows], VALUE)
            if self.response.known_scale:
                return np.vstack([table, np.ones(len(rows))])
            mean = self.response.mean(table[0] + self._offset[rows])
            squares = self.response.pearson(self.y[rows], mean) / plain.unit_variance[rows]
            return np.vstack([table, squares])

        return plain.meshed(probe)

    @property
    def _offset(self) -> Array:
        return np.broadcast_to(0.0, len(self.y)) if self.offset is None else self.offset

    @cached_property
    def _at_rows(self) -> Array:
        mesh = self._windows.mesh
        return mesh.spread(mesh.probed) if mesh else self._solve(self._windows, None, VALUE)

    @property
    def interpolated(self) -> bool:
        """Whether the fitted values are interpolated."""
        return self._windows.interpolated

    @cached_property
    def linear_predictor(self) -> Array:
        """The local polynomial at each row, plus the offset."""
        return self._at_rows[0] + self._offset

    @cached_property
    def fitted(self) -> Array:
        """The estimated mean of each row."""
        return self.response.mean(self.linear_predictor)

    @cached_property
    def _linearised(self) -> tuple[Array, Array]:
        weights, resid = self.response.linearise(self.y, self.linear_predictor)
        return np.maximum(weights, 1e-9 * np.median(weights) + 1e-200), resid

    @cached_property
    def working(self) -> LinearFit:  # type: ignore[override]
        """The least squares fit to the working response of Fisher scoring."""
        weights, resid = self._linearised
        return LinearFit(self.base.reweighted(weights), self._at_rows[0] + resid)

    @property
    def smoother(self) -> Smoother:
        """The smoother with the working weights."""
        return self.working.smoother

    @cached_property
    def hat(self) -> Array:  # type: ignore[override]
        """The influence of each row on its own fitted value."""
        return np.clip(self.base.weighted(self._at_rows[2] * self._linearised[0]), 0, 1)

    @cached_property
    def pearson(self) -> float:
        """The sum of the squared Pearson residuals."""
        return float(self.base.weighted(self.response.pearson(self.y, self.fitted)).sum())

    @cached_property
    def criteria(self) -> Criteria:  # type: ignore[override]
        """The totals behind the criteria, with the deviance as the loss."""
        n, trace = len(self.y), float(self.hat.sum())
        parts = self.base.weighted(self.response.deviance(self.y, self.fitted))
        deviance = max(float(parts.sum()), 1e-300)
        if self.response.is_least_squares:
            llf = gaussian_llf(deviance, n, self.base.log_weight)
        else:
            scale = 1.0 if self.response.known_scale else self.pearson / max(n - trace, 1e-9)
            llf = self.response.loglike(self.y, self.fitted, self.base.weights, scale + 1e-300)
        left_out = lambda: float((parts / np.maximum(1 - self.hat, 1e-9) ** 2).sum())  # noqa: E731
        return Criteria(n, trace, deviance, llf, left_out)

    def predict(self, at: Points | None, deriv: Deriv = VALUE) -> Array:
        """Return the estimate on the scale of the link, without any offset."""
        return self.sandwich(at, deriv)[0]

    def sandwich(self, at: Points | None, deriv: Deriv = VALUE) -> Array:
        """Return the estimates and their variances at a dispersion of 1, as two rows."""
        if at is None and deriv == VALUE:
            return self._at_rows[:2]
        return self._solve(self._windows.for_derivative(deriv), at, deriv)[:2]

    def take(self, rows: Array) -> Self:
        """Return the fit to some rows, given in increasing order."""
        return replace(super().take(rows), offset=self._offset[rows])

    def pooled(self, pool: Pool) -> Self:
        """Return the fit to the means of pools of rows."""
        offset, weights = self.offset, self.base.weights
        if offset is not None and self.response.is_log:
            offset = np.log(pool.mean(np.exp(offset - offset.max()), weights)) + offset.max()
        elif offset is not None:
            offset = pool.mean(offset, weights)
        return replace(super().pooled(pool), offset=offset)

    def loss_on(self, other: Self) -> float:
        """Return the deviance of this fit's predictions on another's rows."""
        mean = self.response.mean(self.predict(other.base.points) + other._offset)
        return float(other.base.weighted(self.response.deviance(other.y, mean)).sum())

    def null_residuals(self, design: Any) -> tuple[Array | None, Array]:
        """Fit a global design by Fisher scoring; return the working weights and residuals."""
        return self._global(design.project, self.base.weights)[1:]

    def null_deviance(self) -> float:
        """Return the deviance of a constant on the link scale."""
        eta, _, _ = self._global(lambda z, w: np.average(z, weights=w), self.base.weights)
        return float(
            self.base.weighted(self.response.deviance(self.y, self.response.mean(eta))).sum()
        )

    def local_working(self, design: Array, weights: Array) -> tuple[Array, Array]:
        """Return the working weights and response at the maximum of one local likelihood."""

        def project(z: Array, w: Array) -> Array:
            scaled = design / (np.abs(design[weights > 0]).max(axis=0) + 1e-300)
            beta = np.linalg.lstsq(scaled * np.sqrt(w)[:, None], z * np.sqrt(w), rcond=None)[0]
            return np.where(weights > 0, scaled @ beta, self._at_rows[0])

        eta, working, resid = self._global(project, weights)
        return working, eta - self._offset + resid

    def _global(
        self, project: Callable[[Array, Array], Array], prior: Array | None
    ) -> tuple[Array, Array, Array]:
        """Return the linear predictor, working weights and residuals of one GLM on all rows."""
        start = self.response.family.link(self.response.nudged(self.y.mean(), len(self.y)))
        eta = start + self._offset - self._offset.mean()
        for _ in range(50):
            weights, resid = self.response.linearise(self.y, eta)
            weights = weights if prior is None else weights * prior
            move = project(eta - self._offset + resid, weights) + self._offset - eta
            change = np.average(move**2, weights=weights)
            if change <= 1e-18 * np.average(resid**2, weights=weights):
                break
            length = self.response.step_length(
                np.array([change]), eta[None], move[None], weights[None]
            )
            eta = eta + length * move
        return eta, weights, resid

    def _solve(self, windows: SurfaceSmoother, at: Points | None, deriv: Deriv) -> Array:
        """Return a table of the estimates, their variances and e'(Z'WZ)⁻¹e."""

        def maximise(block: Solved) -> Array:
            index, design = block.near, block.solution.design
            offset = None if self.offset is None else self.offset[index]
            with np.errstate(all="ignore"):
                beta, weight = _maximise(
                    self.response, design, block.solution.weight, self.y[index], offset
                )
                inverse, _ = invert(design.gram(weight))
                target = design.functional(deriv)
                row = (inverse @ target[:, :, None])[:, :, 0]
                kernel = block.solution.weight
                if windows.weights is not None:
                    kernel = kernel / windows.weights[index]
                variance = np.einsum("ij,ijk,ik->i", row, design.gram(weight * kernel), row)
                table = np.array(
                    [(beta * target).sum(axis=1), variance, (row * target).sum(axis=1)]
                )
            return np.where(
                np.isnan(block.solution.leverage), np.nan, np.vstack([table[0], abs(table[1:])])
            )

        return windows.tabulate(at, deriv, maximise, 3)


def _maximise(
    response: Response, design: LocalDesign, prior: Array, y: Array, offset: Array | None
) -> tuple[Array, Array]:
    """Return the coefficients in each window, and the weights at them.

    Where the likelihood has no maximum, as when every y is 0, a fraction of a row is added.
    """
    mass = prior.sum(axis=1) + 1e-300
    rows = mass**2 / (np.einsum("ij,ij->i", prior, prior) + 1e-300)
    mean = prior @ y / mass
    start = np.zeros((len(prior), len(design.powers)))
    start[:, 0] = response.family.link(response.nudged(mean, rows))
    if offset is not None:
        shift = np.log(prior @ np.exp(offset) / mass) if response.is_log else prior @ offset / mass
        start[:, 0] -= shift
    regular = np.flatnonzero(~response.on_boundary(mean))
    beta, weight = start.copy(), np.empty_like(prior)
    stuck = _score(response, design, prior, y[None], offset, beta, weight, regular)
    stuck = np.union1d(stuck, np.setdiff1d(np.arange(len(prior)), regular))
    if len(stuck) and response.known_scale:
        beta[stuck] = start[stuck]
        nudged = response.nudged(y, rows[:, None])
        _score(response, design, prior, nudged, offset, beta, weight, stuck)
    return beta, weight


def _score(
    response: Response,
    design: LocalDesign,
    prior: Array,
    y: Array,
    offset: Array | None,
    beta: Array,
    weight: Array,
    active: Array,
) -> Array:
    """Run Fisher scoring on the `active` windows in place; return those that did not converge."""
    basis = design.basis
    for _ in range(16 if response.known_scale and len(y) == 1 else 60):
        if not len(active):
            break
        near = prior if len(active) == len(prior) else prior[active]
        eta = beta[active] @ basis
        if offset is not None:
            eta += offset
        information, resid = response.linearise(y if len(y) == 1 else y[active], eta)
        information *= near
        weight[active] = information
        gram = design.gram(information)
        pull = resid * information
        gradient = pull @ basis.T
        step = (invert(gram)[0] @ gradient[:, :, None])[:, :, 0]
        # The mean squared change of the linear predictor.
        change = np.abs((step * gradient).sum(axis=1)) / gram[:, 0, 0]
        beta[active] += (
            step
            * response.step_length(change, eta, step @ basis if response.bounded else None, near)[
                :, None
            ]
        )
        size = (
            1.0
            if response.is_unitless
            else np.einsum("ij,ij->i", information, eta * eta) / gram[:, 0, 0]
        )
        active = active[change > 1e-15 * size]
    return active
