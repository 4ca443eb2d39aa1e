"""The variances of random effects: by REML, or for counts by Laplace's approximation.

Both minimise a function of the sums of one working fit, in which the curves are held as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.columns import scaled
from kernstat.common.parallel import serial_blas
from kernstat.data.design import Grouped
from kernstat.regression.losses.likelihood import AdditiveFit
from kernstat.smoothers.knots.design import dense
from kernstat.smoothers.knots.effects import Effect, block_diagonal, inverse_roots, sparse_levels

# In units of -2 log-likelihood, a gain that moves no variance by a hundredth of a standard error.
SETTLED = 1e-4
# That of finite differences.
STEP = 1e-3
# A point past this has effects of some 100,000 times the errors, which rounding swamps.
LARGEST = 12.0


def first_effects(grouped: Sequence[Grouped], points: Points, weight: float) -> tuple[Effect, ...]:
    """Return the effects, each random one with the variance of a row of some `weight`."""
    found = []
    for factor, column, is_random, names, slopes, parts in grouped:
        x = points.x[:, :0] if points.slopes is None else points.slopes[:, slopes]
        level = len(names) > len(slopes)
        # Centring would change a model in which a slope is uncorrelated with the intercept.
        centred = [level and (not is_random or part == parts[0]) for part in parts[level:]]
        centres = x.mean(axis=0) * centred
        spread = np.sqrt(np.mean((x - centres) ** 2, axis=0))
        for name in np.array(names[level:])[
            (np.ptp(x, axis=0) * level + spread * (not level)) == 0
        ]:
            raise ValueError(f"{name} is constant, so {factor.name} can have no slope in it.")
        coding = np.diag(np.r_[1, 1 / spread])
        coding[0, 1:] = -centres / spread
        root = np.eye(len(names)) / weight**0.5 if is_random else None
        found.append(Effect(column, len(factor.levels), slopes, coding[:, not level :], root))
    return tuple(found)


def free_entries(grouped: Sequence[Grouped]) -> list[Array]:
    """Return which entries of each effect's root are estimated."""
    return [np.tril(np.equal.outer(each.parts, each.parts)) & each.is_random for each in grouped]


class Likelihood:
    """-2 log-likelihood of a working fit, up to a constant, as a function of the effects' roots.

    A point is the `free` entries of the roots, on a scale that turns logarithmic as they grow.

    Attributes
    ----------
    effects : tuple of Effect
        Those of the fit.
    free : list of ndarray
        Which entries of their roots vary; the others are 0.
    unit : float
        The root at which an effect varies as a row does.
    """

    @serial_blas()
    def __init__(self, fit: AdditiveFit, free: list[Array], unit: float) -> None:
        working: Any = fit.working
        smoother, weights = working.smoother, working.smoother.design.weights
        self.effects, self.free, self.unit = smoother.effects, free, unit
        fixed, x = _fixed_directions(smoother), smoother.layout.x
        marginal = working.y - working.y[0] - x @ smoother.theta(working.y)
        marginal -= 0 if working.shift is None else working.shift
        # Laplace's term for the skew of the effects is linear in the residuals.
        own = np.column_stack([marginal] if fit.skew is None else [marginal, fit.skew])
        self._known, self._fixed = fit.skew is not None, fixed.shape[1]
        absorbed = [
            each.number * each.coding.shape[1] - 1 for each in self.effects if each.root is None
        ]
        self._df = len(weights) - self._fixed - sum(absorbed, bool(absorbed))

        def totals(z: Any) -> Array:
            sums = scaled(z, weights).T.tocsr()
            return np.c_[sums @ x @ fixed, sums @ own]

        self._main = smoother.design.main
        levels = [
            e._replace(root=None if e.root is None else np.eye(len(e.root))) for e in self.effects
        ]
        others = [each.at(smoother.points) for each in levels]
        main = others.pop(self._main)
        z, d = (sparse_levels(each, len(weights)) for each in ([main], others))
        self._blocks, self._z_totals, self._d_totals = main.squares(weights), totals(z), totals(d)
        self._zd, self._dd = (each.T.tocsr() @ scaled(d, weights) for each in (z, d))
        if d.shape[1] * z.shape[1] <= sizes.HUGE_ROWS:
            self._zd, self._dd = self._zd.toarray(), self._dd.toarray()
        cross = (own.T * weights) @ x @ fixed
        self._products = np.block(
            [[fixed.T @ smoother.design.raw @ fixed, cross.T], [cross, (own.T * weights) @ own]]
        )

    @property
    def point(self) -> Array:
        """The point of the fit's own roots."""
        return self._point_of(self.effects)

    def _point_of(self, effects: Sequence[Effect]) -> Array:
        pairs = zip(effects, self.free, strict=True)
        entries = [each.root[free] for each, free in pairs if each.root is not None]
        return np.arcsinh(np.concatenate(entries) / self.unit)

    def at(self, point: Array) -> tuple[Effect, ...]:
        """Return the effects at a point."""
        entries, found = iter(np.sinh(point) * self.unit), []
        for effect, free in zip(self.effects, self.free, strict=True):
            root = np.zeros(free.shape)
            root[free] = [next(entries) for _ in range(free.sum())]
            # The sign of a column is of no account.
            root *= np.where(np.diag(root) < 0, -1, 1)
            found.append(effect if effect.root is None else effect._replace(root=root))
        return tuple(found)

    def __call__(self, point: Array) -> float:
        """Return the function at a point."""
        return sum(self.parts(self.at(point)))

    def parts(self, given: Sequence[Effect]) -> tuple[float, float]:
        """Return log|Z'WZ + I| and the rest. An absorbed effect has a very large variance."""
        effects, large = [*given], 1e3 * self.unit
        roots = [large * np.eye(e.coding.shape[1]) if e.root is None else e.root for e in effects]
        root, _ = roots.pop(self._main), effects.pop(self._main)
        flat = np.kron(root.T, root.T) @ self._blocks.reshape(root.size, -1)
        inverse = inverse_roots(flat.reshape(self._blocks.shape), 1.0)
        logs = -2 * np.log(np.diagonal(inverse)).sum()
        scaling = block_diagonal(np.einsum("ij,jkm->kim", root, inverse))
        totals = scaling @ self._z_totals
        products = self._products - totals.T @ totals
        if roots:
            pairs = zip(roots, effects, strict=True)
            own = block_diagonal(*(np.repeat(r.T[..., None], e.number, 2) for r, e in pairs))
            cross = scaling @ self._zd
            sides = own @ (self._d_totals - cross.T @ totals)
            solved, more = _solved(own @ (own @ (self._dd - cross.T @ cross)).T, sides)
            logs, products = logs + more, products - sides.T @ solved
        fixed, cross = products[: self._fixed, : self._fixed], products[: self._fixed, self._fixed]
        squares = products[self._fixed, self._fixed] - cross @ np.linalg.solve(fixed, cross)
        if self._known:
            return logs, squares - products[-1, -1]
        squares = max(squares, 1e-14 * self._products[-1, -1]) + 1e-300
        return logs, np.linalg.slogdet(fixed)[1] + self._df * np.log(squares)

    @serial_blas()
    def lowest(self) -> tuple[Array, float]:
        """Return its lowest point by Newton's method, and by how much it is lower there."""
        point = self.point
        least = at_start = self(point)
        for _ in range(100):
            slope, curvature = self._derivatives(point, least)
            values, vectors = np.linalg.eigh(curvature)
            sides = vectors.T @ slope
            # The function is level where a variance is 0, whether or not that is its minimum.
            sides -= np.copysign(0.2, sides) * values * (values < -1e-3)
            step = -vectors @ (sides / (np.abs(values) + 1e-6)).clip(-1.5, 1.5)
            for share in 0.5 ** np.arange(12):
                if (gain := least - self(trial := (point + share * step).clip(-13, 13))) > 0:
                    point, least = trial, least - gain
                    break
            if gain < SETTLED:
                break
        rounded = np.where(np.abs(point) < 0.02, 0, point)
        if (rounded != point).any() and self(rounded) < least + SETTLED / 10:
            point = rounded
        return self._point_of(self.at(point)), at_start - least

    def _derivatives(self, point: Array, value: float) -> tuple[Array, Array]:
        steps = STEP * np.eye(len(point))
        above, below = (
            np.array([self(point + each) - value for each in k]) for k in (steps, -steps)
        )
        second = np.diag(above + below)
        for j, k in combinations(range(len(point)), 2):
            both = self(point + steps[j] + steps[k]) - value
            second[j, k] = second[k, j] = both - above[j] - above[k]
        return (above - below) / (2 * STEP), second / STEP**2


def _with(fit: AdditiveFit, effects: tuple[Effect, ...]) -> AdditiveFit:
    return replace(fit, base=fit.base.but(effects=effects), start=fit.linear_predictor)


def deviance(fit: AdditiveFit, own: Likelihood, effects: tuple[Effect, ...]) -> float:
    """Return -2 log-likelihood at some effects, up to a constant, given a fit's `own` function."""
    logs, rest = own.parts(effects)
    if fit.skew is None:
        return logs + rest
    fit = _with(fit, effects)
    pairs = zip(fit.effects(), effects, strict=True)
    squares = sum(np.sum(values**2) for values, each in pairs if each.root is not None)
    return fit.criteria.loss + squares + Likelihood(fit, own.free, own.unit).parts(effects)[0]


def shifts(fit: AdditiveFit, own: Likelihood) -> Array:
    """Return how the population's fit at the rows moves with each independent error in the roots.

    Under a link the terms grow with the variances, and so share their uncertainty.
    """
    from scipy.optimize import approx_fprime

    used, curves = np.flatnonzero(own.point), []
    slopes: list[Array] = []
    population = replace(fit.base.points, random=None)
    for point in [own.point, *(own.point + 0.05 * np.eye(len(own.point))[used])]:
        other = _with(fit, own.at(point)) if slopes else fit
        likelihood = Likelihood(other, own.free, own.unit) if slopes else own
        slopes.append(approx_fprime(point, likelihood, STEP)[used])
        curves.append(other.predict(population))
    changes, moves = ((np.array(each)[1:] - each[0]) / 0.05 for each in (slopes, curves))
    values, vectors = np.linalg.eigh((changes + changes.T) / 4)
    # A root that the rows hardly tell still lies within about 1 of its estimate.
    return (vectors / np.sqrt(np.maximum(values, 1))).T @ moves


def _solved(matrix: Any, sides: Array) -> tuple[Array, float]:
    """Return the solution of (M + I)x = b, and the logarithm of the determinant."""
    from scipy.linalg import cho_factor, cho_solve
    from scipy.sparse.linalg import splu

    size = matrix.shape[0]
    if isinstance(matrix, np.ndarray) or matrix.nnz > size**2 / 50:
        factor = cho_factor(dense(matrix) + np.eye(size), check_finite=False)
        return cho_solve(factor, sides, check_finite=False), 2 * np.log(np.diag(factor[0])).sum()
    factor = splu((matrix + block_diagonal(np.ones((1, 1, size)))).tocsc(), "MMD_AT_PLUS_A", 0)
    return factor.solve(sides), np.log(np.abs(factor.U.diagonal())).sum()


def _fixed_directions(smoother: Any) -> Array:
    """Return, as columns of coefficients, the linear terms and a wave for each df of a curve."""
    layout, design = smoother.layout, smoother.design
    columns = [layout.parametric]
    for curve, own in zip(smoother.curves, layout.slices, strict=True):
        waves = curve.waves(design.raw[own, own], round(smoother.traces[own].sum()))[:, 1:]
        columns.append(np.zeros((layout.linear.stop, waves.shape[1])))
        columns[-1][own] = waves
    whole = np.hstack(columns)
    whole /= np.sqrt(np.sum(whole * (design.raw @ whole), axis=0)) + 1e-150
    values, vectors = np.linalg.eigh(whole.T @ design.gram @ whole)
    return whole @ vectors[:, values > 1e-10]
