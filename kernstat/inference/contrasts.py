"""What an estimate is of: a derivative at some points, perhaps less that at others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.inference.covariance import Covariance, Spread
from kernstat.inference.pointwise import Inference, Pointwise
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.knots.design import quadratic


@dataclass(frozen=True, eq=False)
class Target:
    """What a band is for: a derivative at some points, less that at others if they are given."""

    at: Points
    deriv: Deriv
    versus: Points | None = None

    def __getitem__(self, index: Array | slice) -> Target:
        return Target(self.at[index], self.deriv, self.versus and self.versus[index])

    @classmethod
    def joined(cls, parts: list[Target]) -> Target:
        """Return the points of several targets of one kind."""
        others = [each.versus for each in parts if each.versus is not None]
        at = Points.joined([each.at for each in parts])
        return cls(at, parts[0].deriv, Points.joined(others) if others else None)

    @property
    def apart(self) -> list[int]:
        """The factors whose levels are compared."""
        if self.versus is None:
            return []
        return np.flatnonzero((self.at.codes != self.versus.codes).any(axis=0)).tolist()

    def rows(self, smoother: Smoother, slopes: Array | None = None) -> Any:
        """Return l at each point, as a sparse array. Two rows of `slopes` multiply the sides."""
        rows = smoother.sparse(self.at, self.deriv)
        if self.versus is None:
            return rows
        other = smoother.sparse(self.versus, self.deriv)
        if slopes is not None:
            for side, factor in zip((rows, other), slopes, strict=True):
                side.data *= np.repeat(factor, np.diff(side.indptr))
        return rows - other

    def on_knots(self, smoother: Any, slopes: Array | None = None, matrix: Any = None) -> Array:
        """Return the same as what takes a design's X'Wy to the estimates, as `solved_basis`."""
        first, second = np.ones((2, 1, 1)) if slopes is None else slopes[:, :, None]
        rows = smoother.solved_basis(self.at, self.deriv, matrix) * first
        if self.versus is None:
            return rows
        return rows - smoother.solved_basis(self.versus, self.deriv, matrix) * second

    def variance(
        self, covariance: Covariance, smoother: Smoother, slopes: Array | None = None
    ) -> Array:
        """Return the variance of l'y."""
        if self.versus is None:
            return covariance.spread(smoother, self.at, covariance.v, self.deriv).variance
        design, knots = smoother.design, cast(Any, smoother)
        if design is not None and (design.is_random or smoother.points.absorbed is None):
            variance = quadratic(self.on_knots(smoother, slopes), covariance.meat(design))
            if not (design.is_random and self.deriv == VALUE):
                return variance
            sides = (
                [each._replace(values=each.values * gain) for each in knots.levels(at)]
                for at, gain in zip(
                    (self.at, self.versus),
                    np.ones(2) if slopes is None else slopes[..., None],
                    strict=True,
                )
            )
            return variance + design.error_variance(*sides) * np.mean(covariance.v * design.weights)
        step = 1 + (1 << 23) // smoother.nobs
        parts = (slice(start, start + step) for start in range(0, len(self.at), step))
        rows = (self[k].rows(smoother, None if slopes is None else slopes[:, k]) for k in parts)
        return np.concatenate([covariance.contrast(each) for each in rows])

    def curve_labels(self) -> Array | None:
        """Return which curve each point lies on; None unless they vary in one predictor alone."""
        at, other = self.at, self.versus or self.at
        varying = (at.x != at.x[0]).any(axis=0)
        if (
            not len(varying)
            or varying.sum() > 1
            or (at.x.shape[1] == 1 and not np.array_equal(at.x, other.x))
        ):
            return None
        if not (
            np.array_equal(at.x[:, varying], other.x[:, varying]) or (other.x == other.x[0]).all()
        ):
            return None
        absorbed = [
            codes for each in (at, other) for codes in each.effects[:2] if codes is not None
        ]
        fixed = np.hstack(
            [at.codes, at.linear, other.codes, other.linear, other.x[:, ~varying], *absorbed]
        )
        labels = np.zeros(len(at), dtype=np.intp)
        if (fixed != fixed[0]).any():
            labels = np.unique(fixed, axis=0, return_inverse=True)[1].ravel()
        return labels if labels.max() < sizes.BAND_CURVES else None

    def curves(self, smoother: Smoother) -> list[Target] | None:
        """Return each curve that the points lie on, traced finely; None if they are not curves."""
        return self.traced(partial(_trace, smoother))

    def traced(self, trace: Callable[[Points, int, float, float], Array]) -> list[Target] | None:
        """Return the same, at the values that `trace` gives along an axis between two ends."""
        if (labels := self.curve_labels()) is None:
            return None
        axis, curves = int((self.at.x != self.at.x[0]).any(axis=0).argmax()), []
        x, moves = (
            self.at.x[:, axis],
            self.versus and np.array_equal(self.at.x[:, axis], self.versus.x[:, axis]),
        )
        for label in range(labels.max() + 1):
            members = np.flatnonzero(labels == label)
            values = trace(self.at[members[:1]], axis, x[members].min(), x[members].max())
            curves.append(curve := self[np.full(len(values), members[0])])
            for side in (curve.at, curve.versus if moves else None):
                if side is not None:
                    side.x[:, axis] = values
        return curves


def _trace(smoother: Smoother, like: Points, axis: int, low: float, high: float) -> Array:
    """Return values from `low` to `high` at steps that are small beside the local window."""
    if low == high:
        return np.array([low])
    data, local = smoother.points.ranked[axis][:: smoother.nobs // 64 + 1], smoother.smooths()[0]
    probes = np.unique(np.r_[np.linspace(low, high, 33), data[(data > low) & (data < high)]])
    at = like[np.zeros(len(probes), int)]
    at.x[:, axis] = probes
    widths = np.minimum(smoother.bandwidths(at)[:, axis] * local.kernel.radius, (high - low) / 2)
    # A kernel with a jump makes a rough curve, which needs finer steps.
    density = (40 if local.kernel.flat else 6) * (1 + local.degree / 3)
    steps = np.r_[0, np.cumsum(np.diff(probes) * density / np.minimum(widths[1:], widths[:-1]))]
    count = int(min(steps[-1], 20 * smoother.nobs + 100)) + 2
    return np.interp(np.linspace(0, steps[-1], count), steps, probes)


# From the estimates on both sides, as two rows, to a function of each and its slope.
Transform = Callable[[Array], tuple[Array, Array]]


def both_sides(inference: Inference, target: Target) -> Array:
    """Return the fit on each side, borrowing nothing across the levels that are compared."""
    fit = inference.fit
    # On knots the curves of a factor's levels are apart already.
    if target.apart and fit.base.design is None:
        fit = fit.with_window(fit.base.unpooled(target.apart).window)
    return np.array([fit.predict(at, target.deriv) for at in (target.at, target.versus)])


def shown(inference: Inference, deriv: Deriv, values: Array) -> Array:
    """Return estimates of the working fit within any bounds, before they are compared."""
    return inference.fit.bounds.mean(values) if deriv == VALUE else values


def contrast(inference: Inference, target: Target, transform: Transform | None = None) -> Pointwise:
    """Return the differences, of the estimates or by the delta method of a function of them."""
    deriv, working, covariance = target.deriv, inference.fit.working, inference.covariance

    def spread(smoother: Smoother, own: Array | None) -> Spread:
        first, second = (
            covariance.spread(smoother, at, working.y, deriv) for at in (target.at, target.versus)
        )
        sides = (target.at, deriv, first.value), (target.versus, deriv, second.value)
        if (values := own) is None:
            values = np.array([inference.fit.constrained(smoother, *side) for side in sides])
            values = shown(inference, deriv, values)
        values, slopes = (values, None) if transform is None else transform(values)
        return Spread(
            values[0] - values[1],
            np.maximum(target.variance(covariance, smoother, slopes), 0),
            np.minimum(first.df, second.df),
            np.minimum(first.n_eff, second.n_eff),
        )

    plain = working.smoother.for_derivative(deriv, working.counts).unpooled(target.apart)
    fit = spread(plain, both_sides(inference, target))
    corrects = inference.errors.bias_correction
    centre = spread(inference.centre(deriv, target.apart), None) if corrects else fit
    lost = np.isnan(fit.value)
    return Pointwise(*(Spread(*np.where(lost, np.nan, each)) for each in (fit, centre)))
