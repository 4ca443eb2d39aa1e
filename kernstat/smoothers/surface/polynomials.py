"""Polynomial bases in several variables, and weighted least squares on them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.base import Deriv

# Normal equations that magnify rounding errors more than this give way to the SVD.
MOST_LOSS = 1e10


@cache
def exponents(degree: int, highest: tuple[int, ...]) -> Array:
    """Return the powers in each monomial, by total degree and no higher than `highest`."""
    count = len(highest)
    powers = np.array(
        [
            np.bincount(np.array(axes, dtype=int), minlength=count)
            for total in range(degree + 1)
            for axes in combinations_with_replacement(range(count), total)
        ]
    )
    return powers[(powers <= highest).all(axis=1)]


@cache
def _recipe(powers: tuple[tuple[int, ...], ...]) -> list[tuple[int, int]]:
    """Return, for each monomial but the first, an earlier one and the axis that multiplies it."""
    place = {power: j for j, power in enumerate(powers)}
    steps = []
    for power in powers[1:]:
        axis = int(np.flatnonzero(power)[0])
        steps.append((place[(*power[:axis], power[axis] - 1, *power[axis + 1 :])], axis))
    return steps


def monomials(t: Array, powers: Array) -> Array:
    """Evaluate monomials, one to a row, where `t` has one variable to a row."""
    values = np.empty((len(powers), *t.shape[1:]))
    values[0] = 1.0
    for j, (earlier, axis) in enumerate(_recipe(tuple(map(tuple, powers.tolist()))), 1):
        np.multiply(values[earlier], t[axis], out=values[j])
    return values


@cache
def _products(degree: int, highest: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Return the basis, the basis followed by its products, and where each product is."""
    basis = exponents(degree, highest)
    place = {power: j for j, power in enumerate(map(tuple, basis.tolist()))}
    sums = (basis[:, None] + basis).reshape(-1, len(highest))
    for power in sorted(set(map(tuple, sums.tolist())), key=lambda power: (sum(power), power)):
        place.setdefault(power, len(place))
    pair = np.array([place[power] for power in map(tuple, sums.tolist())])
    return basis, np.array(list(place)), pair.reshape(len(basis), -1)


@dataclass(frozen=True, eq=False)
class LocalDesign:
    """One polynomial basis that a compact set of points shares, so that BLAS can do the sums.

    Attributes
    ----------
    powers : ndarray
        The exponents of the basis.
    products : ndarray
        The basis and then its pairwise products on the rows nearby, one to a row.
    pair : ndarray
        Which product is that of basis polynomials j and k.
    rows, points : ndarray
        The rows nearby and the points, centred and scaled, with one predictor to a row.
    unit : ndarray
        The scale of each predictor.
    ridges : ndarray
        For each point, the penalty on each squared coefficient per unit of its window's weight.
    """

    powers: Array
    products: Array
    pair: Array
    rows: Array
    points: Array
    unit: Array
    ridges: Array

    @classmethod
    def of(
        cls, x: Array, at: Array, unit: Array, degree: int, highest: tuple[int, ...], ridge: Array
    ) -> LocalDesign:
        """Build the basis on the rows `x` about the centre of `at`."""
        powers, extended, pair = _products(degree, tuple(min(h, degree) for h in highest))
        centre = at.mean(axis=0)[:, None]
        rows = np.subtract(x.T, centre, order="C") / unit[:, None]
        points, ridges = (
            (at.T - centre) / unit[:, None],
            np.outer(ridge, powers.sum(axis=1) == degree),
        )
        return cls(powers, monomials(rows, extended), pair, rows, points, unit, ridges)

    @property
    def basis(self) -> Array:
        """Z', with one polynomial to a row."""
        return self.products[: len(self.powers)]

    def gram(self, weight: Array) -> Array:
        """Return Z'WZ for each row of weights."""
        return (self.products @ weight.T).T[:, self.pair]

    def penalised(self, gram: Array, points: Array | slice = slice(None)) -> Array:
        """Add the ridge to Z'WZ at some of the points, in place, and return it."""
        each = np.arange(len(self.powers))
        gram[:, each, each] += self.ridges[points] * gram[:, :1, 0]
        return gram

    def functional(self, deriv: Deriv, points: Array | None = None) -> Array:
        """Return the derivative of each basis polynomial, with a row for each point."""
        points = self.points if points is None else points
        if deriv.order == 0:
            return monomials(points, self.powers).T
        lowered = self.powers.copy()
        lowered[:, deriv.axis] = np.maximum(lowered[:, deriv.axis] - deriv.order, 0)
        factor = np.array([math.perm(p, deriv.order) for p in self.powers[:, deriv.axis]])
        values = monomials(points, self.powers)[
            (lowered[:, None] == self.powers).all(2).argmax(1)
        ].T
        return values * factor / self.unit[deriv.axis] ** deriv.order

    def solve(self, weight: Array, deriv: Deriv, unwanted: Array) -> LocalSolution:
        """Solve each point's problem, given its row of weights; take no care of the `unwanted`."""
        target = self.functional(deriv)
        gram = self.gram(weight)
        mass, (inverse, loss) = gram[:, :1, 0].copy(), _invert(self.penalised(gram))
        with np.errstate(invalid="ignore", over="ignore"):
            row = (inverse @ target[:, :, None])[:, :, 0]
            if len(poor := np.flatnonzero((loss > 1e4) & (loss < MOST_LOSS))):
                # A step of refinement on the rows regains the digits that their products lost.
                met = (row[poor] @ self.basis * weight[poor]) @ self.basis.T
                unmet = (target - self.ridges * mass * row)[poor] - met
                row[poor] += (inverse[poor] @ unmet[:, :, None])[:, :, 0]
            leverage = (row * target).sum(axis=1) if target.any() else np.full(len(row), np.nan)
        special = {}
        for j in np.flatnonzero((~(loss < MOST_LOSS) | np.isnan(leverage)) & ~unwanted).tolist():
            special[j], leverage[j] = self._solve_alone(j, weight[j], deriv)
            row[j] = 0.0
        return LocalSolution(self, weight, row, leverage, special)

    def _solve_alone(self, j: int, weight: Array, deriv: Deriv) -> tuple[Array | float, float]:
        """Solve one ill-conditioned window about its own point, by the SVD."""
        used = np.flatnonzero(weight > weight.max(initial=0) * 1e-40)
        if not len(used):
            return np.nan, np.nan
        root = np.sqrt(weight[used])
        design = monomials(self.rows[:, used] - self.points[:, j, None], self.powers) * root
        extra = np.diag(np.sqrt(self.ridges[j] * weight.sum()))[:, self.ridges[j] > 0]
        design = np.hstack([design, extra])
        norm = np.linalg.norm(design, axis=1) + 1e-300
        target = self.functional(deriv, np.zeros((len(self.unit), 1)))[0]
        if target[norm < 1e-150].any() or not target.any():
            return np.nan, np.nan
        left, singular, right = np.linalg.svd(design / norm[:, None], full_matrices=False)
        rank, target = (singular > singular[0] * 1e-10).sum(), target / norm
        seen = target @ left[:, :rank]
        if np.abs(target - left[:, :rank] @ seen).max() > 1e-7 * np.abs(target).max():
            return np.nan, np.nan
        l, seen = np.zeros(len(weight)), seen / singular[:rank]
        l[used] = seen @ right[:rank, : len(used)] * root
        return l, float(seen @ seen)


@dataclass(frozen=True, eq=False)
class LocalSolution:
    """The solved problems of some points.

    Attributes
    ----------
    design, weight
        The problems.
    row : ndarray
        (Z'WZ)⁻¹e for each point.
    leverage : ndarray
        e'(Z'WZ)⁻¹e, which is NaN where the estimate is not identified.
    special : dict
        l itself for the points that needed the SVD.
    """

    design: LocalDesign
    weight: Array
    row: Array
    leverage: Array
    special: dict[int, Array | float]

    def at(self, chosen: Array) -> LocalSolution:
        """Return the solution for the points that a mask picks."""
        place = np.cumsum(chosen) - 1
        special = {int(place[j]): l for j, l in self.special.items() if chosen[j]}
        design = self.design
        design = replace(design, points=design.points[:, chosen], ridges=design.ridges[chosen])
        return LocalSolution(
            design, self.weight[chosen], self.row[chosen], self.leverage[chosen], special
        )

    def rows(self) -> Array:
        """Return l = e'(Z'WZ)⁻¹Z'W for each point."""
        l = self.row @ self.design.basis
        l *= self.weight
        for j, own in self.special.items():
            l[j] = own
        return l


def solve_grams(gram: Array, target: Array) -> Array:
    """Solve symmetric systems that may be singular, each with a row of `target` in its range."""
    scaled, norm = _unit_diagonal(gram, 1e-13)
    return np.linalg.solve(scaled, (target / norm)[:, :, None])[:, :, 0] / norm


def _invert(gram: Array) -> tuple[Array, Array]:
    """Invert symmetric matrices, and return how much each magnifies rounding errors."""
    scaled, norm = _unit_diagonal(gram, 4e-15)
    try:
        inverse = np.linalg.inv(scaled)
    except np.linalg.LinAlgError:
        scaled[np.linalg.slogdet(scaled)[0] == 0] += 1e-11 * np.eye(len(norm.T))
        inverse = np.linalg.inv(scaled)
    loss = np.abs(np.diagonal(inverse, axis1=1, axis2=2)).max(axis=1)
    return inverse / (norm[:, :, None] * norm[:, None, :]), loss


def _unit_diagonal(gram: Array, ridge: float) -> tuple[Array, Array]:
    """Scale symmetric matrices. A ridge of roundings keeps a singular one from stopping all."""
    norm = np.sqrt(np.maximum(np.diagonal(gram, axis1=1, axis2=2), 1e-250))
    return gram / (norm[:, :, None] * norm[:, None, :]) + ridge * np.eye(len(norm.T)), norm
