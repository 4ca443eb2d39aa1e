"""The default density of several variables: a tilted Gaussian kernel, on the scale that suits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, effective_count
from kernstat.common.lazy import cached_property
from kernstat.density.bandwidths import GAUSSIAN, distinct_rows, normal_reference, search_rows
from kernstat.density.base import DensityEstimate, Estimator, Traits
from kernstat.density.curve import Curve
from kernstat.density.plain import Density, shares_of
from kernstat.smoothers.order import sort_rows


class Frame(NamedTuple):
    """The axes in which the rows have unit variances and the kernel is a product.

    Attributes
    ----------
    centre, basis : ndarray
        A point has the coordinates ``(point - centre) @ basis``.
    widths : ndarray
        The bandwidth along each axis, under 1.
    """

    centre: Array
    basis: Array
    widths: Array

    @classmethod
    def of(cls, x: Array, shares: Array, kernel: Array) -> Frame:
        """Return the axes for some rows and a kernel's covariance matrix."""
        from scipy.linalg import eigh

        # A wild row would leave the covariance no digits for the others.
        low, high = np.quantile(x[:: len(x) // 2000 + 1], [0.05, 0.95], axis=0)
        x = np.clip(x, low - 1e3 * (high - low), high + 1e3 * (high - low))
        squares, basis = eigh(kernel, np.cov(x.T, aweights=shares, ddof=0) + 1e-9 * kernel)
        return cls(shares @ x, basis, np.sqrt(np.clip(squares, 1e-20, 0.98)))

    def coordinates(self, x: Array) -> Array:
        """Return the coordinates of some points."""
        return (x - self.centre) @ self.basis

    def shrunk(self, x: Array) -> Array:
        """Return the kernels' centres, drawn in so that smoothing adds nothing to the variance."""
        return self.coordinates(x) * np.sqrt(1 - self.widths**2)


@dataclass(frozen=True, eq=False)
class Units:
    """The rows, their weights and the density of each variable, which all kernels share."""

    rows: Array
    weights: Array | None
    curves: list[Curve]

    @cached_property
    def independent(self) -> tuple[Array, Array]:
        """The independent rows and their shares, with rounded values spread over their steps."""
        x, shares = self.rows, shares_of(self.weights, len(self.rows))
        samples = [curve.histogram.sample for curve in self.curves]
        steps = np.array([max(sample.step, sample.coarsest) for sample in samples])
        if not any(sample.mass is not None for sample in samples):
            return x, shares
        if any(sample.copies > 1 for sample in samples) or not steps.all():
            x, shares = distinct_rows(x, shares)
        order = sort_rows([*x.T, shares])
        x, noise = order.sort(x), np.random.default_rng(0).random(x.shape)
        spread = x + (noise - 0.5) * steps
        for j, curve in enumerate(self.curves):
            for place, _ in samples[j].atoms:
                own = x[:, j] == place
                spread[own, j] = curve.spread_atom(place, noise[own, j])
        # Half a step past a rounded edge, a value comes back inside.
        low, high = np.transpose([curve.knots()[[0, -1]] for curve in self.curves])
        spread = np.where((spread < low) | (spread > high), 2 * x - spread, spread)
        return spread, order.sort(shares)

    @cached_property
    def scores(self) -> Array:
        """The normal scores of the independent rows."""
        return _scores(self.curves, self.independent[0])


@dataclass(frozen=True, eq=False)
class Joint(Estimator):
    """A mixture of tilted normal kernels, on the variables or on their normal scores.

    The scores come from each variable's own density, and so carry its edges, tails and modes.

    Attributes
    ----------
    units : Units
        The rows.
    scored : bool
        Whether the kernel is on the normal scores.
    kernel : ndarray
        Its covariance matrix.
    """

    units: Units
    scored: bool
    kernel: Array

    @classmethod
    def chosen(cls, rows: Units) -> Joint:
        """Return the density on the scale, and with the kernel, that cross-validate best."""
        curves, units, found = rows.curves, rows.independent, []
        edged = any(
            traits.atoms or (np.isfinite(traits.support) & ~np.array(traits.logged)).any()
            for (traits,) in (curve.traits for curve in curves)
        )
        some = search_rows(*units)
        x, shares = units[0][some], shares_of(units[1][some], len(some))
        rate = normal_reference(effective_count(units[1]), len(curves))
        rate /= normal_reference(effective_count(shares), len(curves))
        for scored in (True,) if edged else (False, True):
            z = _scores(curves, x) if scored else x
            kernel, score = _cross_validated(z, shares)
            if scored:
                margins = sum(curve.criterion for curve in curves)
                score += shares @ (z * z + np.log(2 * np.pi)).sum(axis=1) / 2 - margins / 2
            found.append((score, scored, kernel * rate**2))
        return cls(rows, *max(found, key=lambda each: each[0])[1:])

    @property
    def window(self) -> dict[str, Any]:
        """All that was chosen, as plain data."""
        margins = [curve.window for curve in self.units.curves]
        return {"margins": margins, "scored": self.scored, "kernel": self.kernel}

    @property
    def traits(self) -> list[Traits]:
        """What is allowed for in each variable."""
        found = [curve.traits[0] for curve in self.units.curves]
        return found if self.scored else [Traits(step=t.step, copies=t.copies) for t in found]

    @property
    def widths(self) -> Array:
        """The kernel's standard deviation along each variable, near the middle of the rows."""
        spreads = [
            curve.histogram.sample.spread if self.scored else 1 for curve in self.units.curves
        ]
        return np.sqrt(np.diag(self.kernel)) * spreads

    @cached_property
    def _mixture(self) -> tuple[Frame, Density]:
        x, shares = self.units.independent
        x = self.units.scores if self.scored else x
        frame = Frame.of(x, shares, self.kernel)
        centres, count = frame.shrunk(x), x.shape[1]
        pairs = sizes.ROUGH_DENSITY_PAIRS
        return frame, Density(centres, shares, GAUSSIAN, frame.widths, count, pairs)

    def _located(self, at: Array) -> tuple[Array, Array]:
        """Return the points' coordinates, and the density's factor for the change of scale."""
        frame, z = self._mixture[0], _scores(self.units.curves, at) if self.scored else at
        factor = np.full(len(at), abs(np.linalg.det(frame.basis)))
        for j, curve in enumerate(self.units.curves if self.scored else ()):
            factor *= curve.pdf(at[:, j, None]) / GAUSSIAN(z[:, j])
        return frame.coordinates(z), factor

    def pdf(self, at: Array) -> Array:
        """Return the density."""
        coordinates, factor = self._located(at)
        return self._mixture[1].pdf(coordinates) * factor

    def estimate(self, at: Array) -> DensityEstimate:
        """Return the density with its variance."""
        coordinates, factor = self._located(at)
        value, variance, dispersion, tail = self._mixture[1].estimate(coordinates)
        # Wide kernels leave the error of the estimated mean and covariance, and of any scores.
        squares, nobs = (coordinates**2).sum(axis=1), effective_count(self._mixture[1].shares)
        fitted = np.minimum((squares**2 + at.shape[1]) / 2, 50) / nobs
        relative = fitted * np.mean(self._mixture[0].widths ** 2)
        for j, curve in enumerate(self.units.curves if self.scored else ()):
            own = curve.estimate(at[:, j, None])
            relative += np.minimum(own.variance / (own.value**2 + 1e-300), 1)
        variance = (variance + value**2 * relative) * factor**2
        return DensityEstimate(value * factor, variance, dispersion * factor, tail)

    def undersmoothed(self) -> Joint:
        """Return the density with a narrower kernel, on which intervals are built."""
        frame = self._mixture[0]
        back = np.linalg.inv(frame.basis) * (frame.widths[:, None] * tuning.UNDERSMOOTHING)
        return replace(self, kernel=back.T @ back)

    def margin(self, columns: list[int]) -> Estimator:
        """Return the density of one column, or of all."""
        return self.units.curves[columns[0]] if len(columns) == 1 else self

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Return random points."""
        frame, mixture = self._mixture
        z = mixture.draw(rng, count) @ np.linalg.inv(frame.basis) + frame.centre
        if not self.scored:
            return z
        pairs = zip(self.units.curves, special.ndtr(z.T), strict=True)
        return np.column_stack([curve.distribution.ppf(shares) for curve, shares in pairs])


def _scores(curves: list[Curve], x: Array) -> Array:
    shares = np.column_stack([curve.smeared.cdf(v) for curve, v in zip(curves, x.T, strict=True)])
    # At a hard edge itself the score would be infinite.
    least = 0.1 / max(curve.histogram.sample.nobs for curve in curves)
    margin = np.where(
        [np.isfinite(curve.traits[0].support).any() for curve in curves], least, 1e-15
    )
    return special.ndtri(np.clip(shares, margin, 1 - margin))


def _cross_validated(x: Array, shares: Array) -> tuple[Array, float]:
    """Return the kernel with the highest leave-one-out likelihood, and that for a row.

    The EM algorithm gives its shape, as the covariance of the differences between neighbours.
    """
    from scipy.spatial.distance import cdist

    (count, d), x = x.shape, x - np.median(x, axis=0)
    spread = np.ptp(np.quantile(x, [0.05, 0.95], axis=0), axis=0) / 3.3
    spread = np.where(spread > 0, spread, x.std(axis=0))
    x, others = x / spread, shares * (1 - np.eye(count)) / (1 - shares[:, None])
    # One row's worth of density, spread widely, keeps an outlier from setting the kernel.
    background = 1 / (count * 10.0**d)

    def terms(at: Array, centres: Array, volume: float) -> Array:
        squares = np.minimum(cdist(at, centres, "sqeuclidean"), 200)
        return np.exp(-squares / 2) * others * (volume / (2 * np.pi) ** (d / 2))

    kernel = np.eye(d) * normal_reference(count, d) ** 2
    # Too few rows would leave the shape to chance.
    few = effective_count(shares) < 10 * d
    if few:
        kernel = kernel @ np.cov(x.T, aweights=shares, ddof=0) + 1e-3 * kernel
    for _ in range(0 if few else 30):
        inverse = np.linalg.inv(np.linalg.cholesky(kernel)).T
        near = terms(x @ inverse, x @ inverse, np.linalg.det(inverse))
        near *= (shares / (near.sum(axis=1) + background))[:, None]
        near += near.T
        moved = ((x.T * near.sum(axis=1)) @ x - x.T @ near @ x) / (near.sum() / 2)
        kernel = (moved + moved.T) / 2 + 1e-10 * np.eye(d)
        if np.abs(inverse.T @ kernel @ inverse - np.eye(d)).max() < 0.02:
            break

    def scored(frame: Frame) -> tuple[Array, float]:
        unit = frame.basis / frame.widths
        at, centres = frame.coordinates(x) / frame.widths, frame.shrunk(x) / frame.widths
        density = terms(at, centres, abs(np.linalg.det(unit))).sum(axis=1)
        back = np.linalg.inv(unit) * spread
        # The mean and covariance were fitted to the row that is left out too.
        optimism = np.mean(frame.widths**2) * d * (d + 3) / 2 / count
        score = shares @ np.log(density + background) - np.log(spread).sum() - optimism
        return back.T @ back, float(score)

    frames = (Frame.of(x, shares, kernel * 2.0**step) for step in range(6))
    return max(map(scored, frames), key=lambda each: each[1])
