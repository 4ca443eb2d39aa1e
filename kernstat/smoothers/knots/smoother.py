"""The additive smoother: the backfitting equations on the knots, solved directly.

With X the knots' bases and the linear terms, the coefficients are θ = G X̃'Wy for a small matrix G.
So every pass over the rows is one sparse product.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import Recent, cached_property, same_objects
from kernstat.common.parallel import serial_blas
from kernstat.smoothers.base import VALUE, Deriv, Estimates, Rows, Smoother
from kernstat.smoothers.kernels import KERNELS
from kernstat.smoothers.knots.design import (
    Design,
    pieces,
    product,
    quadratic,
    sandwich,
    times,
)
from kernstat.smoothers.knots.effects import AbsorbingDesign, Effect, Levels, RandomDesign
from kernstat.smoothers.knots.equations import Backfit, Refit, Solution, symmetric
from kernstat.smoothers.knots.layout import Layout
from kernstat.smoothers.knots.terms import Curve
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.windows import Nearest


class DivergenceError(ValueError):
    """The fit has no one finite answer in these windows."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditiveSmoother(Smoother):
    """Backfitted smooths, and Speckman's estimator for the linear terms beside them.

    Attributes
    ----------
    layout : Layout
        The columns of X.
    curves : tuple of Curve
        The smooths, whose knots are the layout's.
    effects : tuple of Effect
        The absorbed and random effects.
    baseline : Risks, optional
        A baseline hazard.
    known_design : Design, optional
        That of the smoother that this is a copy of, under the same weights.
    """

    layout: Layout
    curves: tuple[Curve, ...]
    effects: tuple[Effect, ...] = ()
    baseline: Any = None
    known_design: Design | None = None
    _maps: Recent = field(default_factory=Recent, init=False, repr=False)
    _mapped: Recent = field(default_factory=lambda: Recent(2), init=False, repr=False)

    @classmethod
    def of(
        cls,
        points: Points,
        weights: Array | None,
        curves: tuple[Curve, ...],
        effects: tuple[Effect, ...] = (),
    ) -> Self:
        """Return the smoother of some curves, which have the windows that it has no use for."""
        unused: Any = {"kernel": KERNELS["tricube"], "window": Nearest(1.0), "spacing": None}
        layout = Layout(points, curves)
        return cls(
            points=points,
            weights=weights,
            layout=layout,
            curves=curves,
            effects=effects,
            degree=0,
            **unused,
        )

    def has_knots(self, curves: Sequence[Curve]) -> bool:
        """Return whether other curves have the same knots, and so the same X."""
        pairs = zip(self.curves, curves, strict=True)
        return all(np.array_equal(a.knots.x, b.knots.x) for a, b in pairs)

    @cached_property
    def design(self) -> Design:
        """X with the weights."""
        if self.known_design is not None:
            return self.known_design
        parts = self.layout.x, 1 / self.unit_variance
        if not self.effects:
            return Design(*parts, baseline=self.baseline)
        kind = AbsorbingDesign if self.points.random is None else RandomDesign
        return kind(*parts, self.levels(self.points), baseline=self.baseline)

    def levels(self, at: Points) -> list[Levels]:
        """Return the effects' columns at some points."""
        return [each.at(at) for each in self.effects]

    def _has_effects(self, at: Points | None, deriv: Deriv) -> bool:
        return deriv == VALUE and (self.points if at is None else at).has_effects

    def but(self, **changes: Any) -> Self:
        """Return a copy with some attributes changed."""
        same = changes.keys().isdisjoint(("weights", "effects"))
        return replace(self, known_design=self.design if same else None, **changes)

    def termwise(self, change: Callable[[Smoother], Smoother]) -> Self:
        """Return the smoother with a change to each smooth."""
        return self.but(curves=tuple(replace(c, local=change(c.local)) for c in self.curves))

    def for_derivative(self, deriv: Deriv, counts: Array | None = None) -> Self:
        """Return the smoother that estimates a derivative."""
        return self.termwise(lambda local: local.for_derivative(deriv)) if deriv.order else self

    def unpooled(self, factors: Sequence[int]) -> Self:
        """Return the smoother itself: the curves of a factor's levels are apart already."""
        return self

    # The equations

    @cached_property
    def _own_grams(self) -> list[Array]:
        """What each smooth takes for its block of X'WX̃.

        Random effects leave little information on a predictor that varies mostly between their
        levels. Taken at its full weight, it would be smoothed far more than its window says.
        """
        design = self.design
        grams = [design.raw[own, own] for own in self.layout.slices]
        return [each * share for each, share in zip(grams, self._shares, strict=True)]

    @cached_property
    def _shares(self) -> list[float]:
        shrunk = self.design.is_shrunk
        return [max(self.bends_left(j), 1e-8) if shrunk else 1.0 for j in range(len(self.curves))]

    def bends_left(self, j: int) -> float:
        """Return the share of the information on a curve's bends that the effects leave."""
        own = self.layout.slices[j]
        raw, gram = self.design.raw[own, own], self.design.gram[own, own]
        waves = self.curves[j].waves(raw, 6)
        lines, bends = waves[:, :-5], waves[:, -4:]
        bends -= lines @ np.linalg.lstsq(lines.T @ raw @ lines, lines.T @ raw @ bends, None)[0]
        left, whole = (np.sum(bends * (each @ bends)) for each in (gram, raw))
        return left / whole if whole > 1e-9 * raw.sum() else 1.0

    @cached_property
    def operators(self) -> list[Array]:
        """Each smooth's map from totals to values, which are centred unless it holds the level."""
        operators = []
        for j, (curve, gram) in enumerate(zip(self.curves, self._own_grams, strict=True)):
            operator, mass = curve.operator(gram, VALUE), gram.sum(axis=1)
            if self.layout.is_centred:
                operator -= mass @ operator / mass.sum()
            if j in self.layout.lineless:
                line = curve.lines(mass)
                operator -= line @ np.linalg.solve(line.T @ gram @ line, line.T @ gram @ operator)
            operators.append(operator)
        return operators

    @cached_property
    def _coupling(self) -> Array:
        """What the coefficients take from each smooth's totals, apart from its own fit."""
        coupling = self.design.gram.copy()
        for own, gram in zip(self.layout.slices, self._own_grams, strict=True):
            coupling[own, own] -= gram
        return coupling

    @cached_property
    @serial_blas()
    def _backfit(self) -> Backfit | Refit:
        raw, blocks = self.design.raw, list(zip(self.layout.slices, self.operators, strict=True))
        apart = Backfit(blocks, len(raw))
        if len(blocks) + bool(self.design.rank or self.baseline) < 2:
            return apart
        backfit = apart.coupled(self._coupling)
        share = min(backfit.magnification(np.diag(raw)) / tuning.CONCURVITY - 1, 1)
        if share <= 0:
            return backfit
        # Local fits minimise nothing together, and where one curve can follow another they feed
        # on each other's errors. The change is gradual, so that scoring converges across it.
        pairs = zip(blocks, self._own_grams, strict=True)
        blocks = [(own, d + share * (symmetric(d, gram) - d)) for (own, d), gram in pairs]
        backfit = Backfit(blocks, len(raw)).coupled(self._coupling)
        if names := dict.fromkeys(self.curves[j].term.name for j in backfit.confounded()):
            raise DivergenceError(
                f"{' and '.join(names)} cannot be told apart from the other terms, since their "
                "predictors determine each other. Remove one, or make it linear."
            )
        return Refit(apart, backfit, self._coupling)

    @cached_property
    def _solved(self) -> Solution:
        return Solution.of(self._backfit, self.design.gram, self.layout.parametric)

    @serial_blas()
    def solution(self, without: Sequence[int], linear: Array) -> Solution:
        """Return G, with some curves left out, and `linear` for the parametric columns' X."""
        return Solution.of(self._backfit.without(without), self.design.gram, linear)

    @serial_blas()
    def concurvity(self, curves: Sequence[int]) -> float:
        """Return the greatest share of a predictor of some curves that the other terms explain."""
        design, slices = self.design, [self.layout.slices[j] for j in curves]
        pairs = zip(curves, slices, strict=True)
        parts = np.vstack([self.curves[j].lines(design.raw[own, own].sum(1)) for j, own in pairs])
        lines = np.zeros((len(design.gram), parts.shape[1]))
        lines[np.r_[tuple(slices)]] = parts
        left = lines - self.solution(curves, self.layout.parametric).times(design.gram @ lines)
        return float(1 - np.min(quadratic(left.T, design.gram) / quadratic(lines.T, design.raw)))

    @cached_property
    def solver(self) -> Array:
        """G."""
        return self._solved.dense()

    @cached_property
    def traces(self) -> Array:
        """What each column adds to tr L."""
        return np.einsum("ij,ji->i", self.solver, self.design.gram)

    @property
    @serial_blas()
    def norm(self) -> float:
        """Tr LL', but for absorbed effects."""
        gram = self.design.gram
        return float(np.einsum("ij,ij", sandwich(self.solver, gram, gram), gram))

    def map_for(self, deriv: Deriv) -> Array:
        """Return what takes X̃'Wy to the coefficients of ``layout.basis(at, deriv)``."""
        if deriv == VALUE:
            return self.solver
        return self._maps.get(deriv, lambda: self._map_for(deriv))

    @serial_blas()
    def _map_for(self, deriv: Deriv) -> Array:
        found, layout = np.zeros_like(self.solver), self.layout
        parts = zip(self.curves, layout.slices, layout.owned, self._own_grams, strict=True)
        for curve, own, columns, gram in parts:
            term = curve.term
            if deriv.term not in (None, term.name):
                continue
            if deriv.order and deriv.axis in term.numeric:
                partial = np.eye(len(found))[own] - self._coupling[own] @ self.solver
                inner = Deriv(deriv.order, term.numeric.index(deriv.axis))
                found[own] = curve.operator(gram, inner) @ partial
            elif not deriv.order or (deriv.order, deriv.axis) == (1, term.by_number):
                found[columns] = self.solver[columns]
        if not deriv.order:
            found[layout.one] = -self.design.means @ found
        return found

    def mapped(self, deriv: Deriv, meats: Sequence[Array]) -> list[Array]:
        """Return the covariance of those coefficients, for each of some covariances of X̃'Wy."""
        solver = self.map_for(deriv)
        # One term needs only its own rows.
        used = np.flatnonzero(solver.any(axis=1))

        def covariance(meat: Array) -> Array:
            found = np.zeros(solver.shape)
            found[np.ix_(used, used)] = sandwich(solver[used], meat)
            return found

        return [
            self._mapped.get((solver, m), functools.partial(covariance, m), same_objects)
            for m in meats
        ]

    def are_few(self, at: Points, deriv: Deriv) -> bool:
        """Return whether to solve for each of some points is quicker than to use `mapped`."""
        return 0 < len(at) < self.map_for(deriv).any(axis=1).sum()

    def variances(self, at: Points | None, deriv: Deriv, meats: Sequence[Array]) -> Array:
        """Return the variance at each point, for each of some covariances of X̃'Wy."""
        if at is None or not self.are_few(at, deriv):
            return self.forms(at, deriv, self.mapped(deriv, meats))
        rows = self.solved_basis(at, deriv)
        return np.reshape([quadratic(rows, meat) for meat in meats], (-1, len(at)))

    @serial_blas()
    def effects_variance(self, at: Points | None, v: Array) -> Array | float:
        """Return what the effects add to the variance at each point, given the rows'."""
        design = self.design
        if not (isinstance(design, AbsorbingDesign) and self._has_effects(at, VALUE)):
            return 0.0
        levels, relative = design.factors if at is None else self.levels(at), design.weights * v
        if isinstance(design, RandomDesign):
            return design.error_variance(levels) * relative.mean()
        variance = design.own_variance(v, levels)
        # The effects are uncorrelated with the curves only if the weights are the precisions.
        if np.ptp(relative) > 1e-9 * relative.max():
            # As in a balanced design, each factor adds its own means less the overall one.
            factors = [design.cross_covariance(v, j) for j in range(len(levels))]
            overall = design.totals(relative) / design.weights.sum() * (len(factors) - 1)
            for part, rows in self.swept_basis(at, VALUE):
                means = (of(own.part(part)) for of, own in zip(factors, levels, strict=True))
                solved = product(rows, self.solver)
                variance[part] += 2 * np.einsum("ij,ij->i", solved, sum(means, -overall))
        return variance

    @serial_blas()
    def solved_basis(self, at: Points, deriv: Deriv, matrix: Array | None = None) -> Array:
        """Return what takes X̃'Wy to the estimate at each point, or their basis times a `matrix`."""
        matrix = self.map_for(deriv) if matrix is None else matrix
        return np.vstack([times(rows, matrix) for _, rows in self.swept_basis(at, deriv)])

    # The protocol

    def swept_basis(self, at: Points | None, deriv: Deriv) -> Iterator[tuple[slice, Any]]:
        """Yield, in parts, the rows c for which l is c' times `map_for` times X̃'W."""
        basis = self.layout.basis(at, deriv)
        if not self._has_effects(at, deriv):
            yield slice(None), basis
            return
        design, levels = (
            cast(AbsorbingDesign, self.design),
            self.levels(self.points if at is None else at),
        )
        for part in pieces(*basis.shape):
            yield part, design.swept(basis[part], [each.part(part) for each in levels])

    @serial_blas()
    def forms(self, at: Points | None, deriv: Deriv, matrices: list[Array]) -> Array:
        """Return c'Mc at each point, for each matrix."""
        out = np.empty((len(matrices), self.nobs if at is None else len(at)))
        for part, rows in self.swept_basis(at, deriv) if matrices else ():
            out[:, part] = [quadratic(rows, each) for each in matrices]
        return out

    def theta(self, y: Array) -> Array:
        """Return the coefficients of X in the fit to `y` less its first value."""
        return self._solved.times(self.design.totals(y)[:, None])[:, 0]

    @serial_blas()
    def apply(self, at: Points | None, y: Array, deriv: Deriv = VALUE) -> Array:
        """Return l'y at each point."""
        if deriv != VALUE:
            return self.layout.basis(at, deriv) @ (self.map_for(deriv) @ self.design.totals(y))
        theta = self.theta(y)
        values = self.layout.basis(at) @ theta
        if self._has_effects(at, deriv):
            rest = y - y[0] - (values if at is None else self.layout.x @ theta)
            values += self.design.effects(rest, None if at is None else self.levels(at))
        return values + y[0]

    def evaluate(
        self,
        at: Points | None,
        y: Sequence[Array] = (),
        v: Sequence[Array] = (),
        deriv: Deriv = VALUE,
    ) -> Estimates:
        """Return l'y for each `y` and Σ l_i² v_i for each `v`; `at_rows` has the leverage."""
        design = self.design
        meats = [design.weighted_gram(design.weights**2 * each) for each in v]
        variances = self.variances(at, deriv, meats)
        for row, each in enumerate(v if deriv == VALUE else ()):
            variances[row] += self.effects_variance(at, each)
        values = np.reshape([self.apply(at, each, deriv) for each in y], (-1, variances.shape[1]))
        return Estimates(values, variances, np.full(variances.shape[1], np.nan))

    @serial_blas()
    def at_rows(self, y: Array) -> Estimates:
        """Return the fit at the rows, with its leverage and its variance when σ² is 1."""
        design, solver = self.design, self.solver
        matrices = [solver, sandwich(solver, design.gram, None if design.rank else design.raw)]
        if not self.effects or self.nobs <= sizes.LARGE_ROWS:
            parts = self.forms(None, VALUE, matrices)
        else:
            # Beside the effects' own, these are small, and only their sums need be exact.
            squares = design.weighted_gram(design.weights)
            sums = np.array([[np.einsum("ij,ji", each, squares)] for each in matrices])
            room = np.maximum(1 - design.leverage, 0)
            parts = sums * (room / np.sum(room) * self.unit_variance)
        if self.baseline:
            # The rows' distances are from their risk sets, which is allowed for in the sums.
            totals = [np.einsum("ij,ji", each, design.gram) for each in matrices]
            parts *= (totals / (parts @ design.weights + 1e-300))[:, None]
        leverage, norms = parts + design.leverage * self.unit_variance
        return Estimates(self.apply(None, y)[None], norms[None], leverage)

    def lift(self, weights: Array) -> Array:
        """Return the l of some combinations of X̃'Wy, one to a row."""
        return self.design.lift(weights)

    @serial_blas()
    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        combined = u @ self.layout.basis(at, deriv)
        if not self._has_effects(at, deriv):
            return self.lift(combined @ self.map_for(deriv))
        design, levels = cast(AbsorbingDesign, self.design), None if at is None else self.levels(at)
        own = np.array([design.lifted(row, levels) for row in u]) * design.weights
        return own + self.lift((combined - own @ self.layout.x) @ self.solver)

    def rows(self, at: Points, deriv: Deriv = VALUE) -> Iterator[Rows]:
        """Yield l at every point, in blocks of bounded size."""
        for part in pieces(len(at), max(self.nobs, 1 << 12)):
            where = np.arange(part.start, part.stop)
            l = self.transpose(at[part], np.eye(len(where)), deriv)
            yield Rows(where, np.arange(self.nobs)[None], l)

    @cached_property
    @serial_blas()
    def slopes(self) -> Array:
        """What takes X̃'Wy to the linear terms' coefficients."""
        return (
            self._solved.rest[self.layout.linear]
            @ self._solved.weights
            / self.layout.scales[:, None]
        )

    @cached_property
    def inflation(self) -> float:
        """The most by which the other columns multiply the variance of a linear coefficient."""
        gram, rows = self.design.gram, self.slopes * self.layout.scales[:, None]
        return float(np.max(quadratic(rows, gram) * np.diag(gram)[self.layout.linear]))

    @cached_property
    def coefficient_rows(self) -> Array:
        """The l of each linear term's coefficient."""
        return self.lift(self.slopes)

    def coefficients(self, y: Array) -> Array:
        """Return the linear terms' coefficients."""
        return np.einsum("ij,j->i", self.slopes, self.design.totals(y))

    def bandwidths(self, at: Points) -> Array:
        """Return the narrowest bandwidth along each predictor; a cycle's only without a trend's."""
        widths = np.full((2, *at.x.shape), np.inf)
        for curve in self.curves:
            own, columns = curve.local.bandwidths(curve.term.inner(at)), list(curve.term.numeric)
            kind = widths[int(curve.term.period is not None)]
            kind[:, columns] = np.minimum(kind[:, columns], own)
        return np.where(np.isinf(widths[0]), widths[1], widths[0])

    @property
    def on_line(self) -> bool:
        """False, since the rows are not sorted."""
        return False

    @property
    def is_sum(self) -> bool:
        """True, since neighbours along one predictor may differ in the others."""
        return True

    def smooths(self) -> list[Smoother]:
        """Return the smoother of each curve on its own rows."""
        return [curve.once.but(window=curve.local.window) for curve in self.curves]

    def along(self, axis: int, y: Array) -> Array | None:
        """Return `y` less all but its curves along one predictor alone; None if it has none."""
        if not (columns := self.layout.along(axis)).any():
            return None
        theta = self.solver @ self.design.totals(y)
        return y - self.apply(None, y) + self.layout.x @ (theta * columns)

    def partial(self, j: int, y: Array, resid: Array) -> tuple[Smoother, Array, Array, float]:
        """Return a curve's own smoother, its partial residuals, their rows and their gain."""
        from scipy.linalg import eigh

        curve, own = self.curves[j], self.layout.slices[j]
        # The other terms have taken their share of the noise out of the residuals.
        others = self.traces.sum() - self.traces[own].sum() + self.design.rank
        gain = self.nobs / max(self.nobs - others, self.nobs / 10)
        rest = resid.take(curve.rows) * gain
        theta = self.solver[own] @ self.design.totals(y)
        if self.design.is_shrunk:
            # What the effects took is given back, so that the noise is white at every scale.
            raw, gram, share = (
                self.design.raw[own, own],
                self.design.gram[own, own],
                self._shares[j],
            )
            shares, waves = eigh(gram, raw + np.diag(1e-9 * np.diag(raw) + 1e-12 * raw.max()))
            totals = (resid * self.design.weights) @ self.layout.x
            more = (shares.clip(1e-8) ** -0.5 - gain**0.5) * (totals[own] @ waves)
            rest, theta = rest / (gain * share) ** 0.5, theta + waves @ more / share**0.5
            gain = 1 / share
        weights = None if self.weights is None else self.weights.take(curve.rows)
        if curve.term.by_number is not None:
            by = self.points.x[curve.rows, curve.term.by_number]
            rest, weights = rest / by, by * by * (1.0 if weights is None else weights)
        rest += curve.interpolate(curve.once.points, theta)
        return curve.once.but(weights=weights), rest, curve.rows, gain

    @cached_property
    def places(self) -> Partition:
        """Each row by itself."""
        return Partition(np.arange(self.nobs), self.nobs)

    @property
    def max_degree(self) -> int:
        """The highest degree that the rows of every smooth identify."""
        return min((curve.local.max_degree for curve in self.curves), default=0)

    def unbridged(self, at: Points) -> Array:
        """Return the points that lie in a gap of some smooth."""
        found = np.zeros(len(at), dtype=bool)
        for curve in self.curves:
            rows = curve.term.rows(at, curve.level)
            if len(own := curve.term.inner(at)[rows]):
                found[rows] |= curve.local.unbridged(own)
        return found
