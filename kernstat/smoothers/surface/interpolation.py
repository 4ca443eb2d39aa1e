"""Results at every row of large data, from fits at a mesh of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Self, TypeGuard

import numpy as np

from kernstat import sizes
from kernstat.arrays import Array, Points
from kernstat.lazy import cached_property
from kernstat.parallel import serial_blas, shared_threads
from kernstat.smoothers.base import VALUE, Deriv, Estimates, Smoother
from kernstat.smoothers.cells import Quadrature
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.surface.boxes import GRIDS
from kernstat.smoothers.surface.mesh import Mesh, Probe, build_mesh
from kernstat.smoothers.surface.smoother import SurfaceSmoother

# The narrowest window's radius, in cells: what is tried first, and what if that fails its check.
RESOLUTIONS = (10, 14, 20)
# In standard errors, how far the fit by quadrature may be from the exact one at the rows checked.
TOLERANCE, CHECKS = 0.03, 24
# Quadrature matches only two moments, so it serves estimates as firm as a mean of so many rows.
FIRM_ROWS = 30
# In standard deviations, where the Gaussian no longer matters to an interpolated value.
CUTOFF = 6.0


@dataclass(frozen=True, eq=False)
class Plan:
    """How one fit is interpolated. Everything is built on first use.

    Attributes
    ----------
    smoother : SurfaceSmoother
        The exact smoother.
    y : ndarray
        The response.
    fit : callable
        Given a smoother, its response and some points, returns the table of a `Probe`.
    squares : callable
        As in a `Probe`.
    condensable : bool
        Whether the fit may be computed by quadrature.
    """

    smoother: SurfaceSmoother
    y: Array
    fit: Callable[[SurfaceSmoother, Array, Points], Array]
    squares: Callable[[Array, Array], Array]
    condensable: bool = True

    @cached_property
    def _condensed(self) -> tuple[Quadrature, float] | None:
        """The coarsest quadrature that reproduces exact fits, if it has fewer nodes than rows.

        The number is the least bandwidth, in the smoother's units, that it resolves.
        """
        exact, x = self.smoother, self.smoother.points.x
        if not self.condensable or x.shape[1] > 3 or callable(exact.window.bandwidth):
            return None
        rows = np.random.default_rng(0).integers(exact.nobs, size=CHECKS)
        rows = np.concatenate([rows, *([values.argmin(), values.argmax()] for values in x.T)])
        at, unit = exact.points[rows], exact.problem.unit
        radius = exact.problem.radii(at).min() * exact.kernel.radius
        values, variances, _ = self.fit(exact, self.y, at)
        error = np.sqrt(variances * self.squares(rows, values).mean())
        for resolution in RESOLUTIONS:
            cells = Partition.grid(exact.points, unit * radius / resolution)
            if 2 * len(unit) * len(cells) > exact.nobs / 1.5:
                break
            quadrature = Quadrature(cells, exact.points, exact.weights)
            near = self.fit(_on(exact, quadrature), quadrature.response(self.y), at)[0]
            if (np.abs(near - values) <= TOLERANCE * error).all():
                return quadrature, 0.6 * radius / exact.kernel.radius
        return None

    def source(self, smoother: SurfaceSmoother) -> Source:
        """Return what computes a smoother's fits at the nodes."""
        if self._condensed is None:
            return Source(smoother.but(cutoff=CUTOFF))
        quadrature, least = self._condensed
        if smoother.weights is not self.smoother.weights:
            quadrature = replace(quadrature, row_weights=smoother.weights)
        return Source(smoother.but(cutoff=CUTOFF), quadrature, least)

    @cached_property
    def mesh(self) -> Mesh:
        """The mesh."""
        exact, geometry = self.smoother, self.smoother.geometry
        # A fit is a polynomial in a parametric predictor, whose axis needs little halving.
        unit = np.where(geometry.measured, exact.problem.unit, 8 * geometry.scales)
        with serial_blas(), shared_threads():
            fit = self.source(exact).solver(
                [self.y], [], lambda on, y, _, at: self.fit(on, y[0], at)
            )
            probe = Probe(fit, self.squares)
            return build_mesh(exact.tree, geometry.continuous, unit, probe)


@dataclass(frozen=True, eq=False)
class Source:
    """Fits at given points: by quadrature where that can be trusted, and otherwise on the rows.

    Attributes
    ----------
    rows : SurfaceSmoother
        The smoother on the rows.
    quadrature : Quadrature or None
        Their summary.
    least : float
        The least bandwidth that the quadrature resolves.
    """

    rows: SurfaceSmoother
    quadrature: Quadrature | None = None
    least: float = 0.0

    @cached_property
    def _fewer(self) -> SurfaceSmoother:
        assert self.quadrature is not None
        return _on(self.rows, self.quadrature)

    def _suspect(self, at: Points, leverage: Array, deriv: Deriv) -> Array:
        """Return the points whose window is too narrow, or whose estimate magnifies errors."""
        problem = self._fewer.problem
        radius = problem.radii(at)
        size = leverage * (radius * problem.unit[deriv.axis] / 3) ** (2 * deriv.order)
        return np.flatnonzero(
            ~(size * self.rows.mean_weight * FIRM_ROWS < 1) | (radius < self.least)
        )

    def solver(
        self, y: Sequence[Array], v: Sequence[Array], fit: Callable, deriv: Deriv = VALUE
    ) -> Callable[[Points], Array]:
        """Return ``fit(smoother, y, v, at)`` as a function of `at`; its last row is leverage."""
        if self.quadrature is None:
            return partial(fit, self.rows, y, v)
        fewer = [*map(self.quadrature.response, y)], [*map(self.quadrature.variance, v)]

        def solve(at: Points) -> Array:
            table = fit(self._fewer, *fewer, at)
            if len(again := self._suspect(at, table[-1], deriv)):
                table[:, again] = fit(self.rows, y, v, at[again])
            return table

        return solve

    def route(self, at: Points, deriv: Deriv) -> tuple[Array, Array]:
        """Return the leverage at each point, and whether it must be fitted on the rows."""
        on_rows, leverage = np.ones(len(at), dtype=bool), np.empty(len(at))
        if self.quadrature is not None and len(at):
            leverage, on_rows = self._fewer.evaluate(at, deriv=deriv).leverage, ~on_rows
            on_rows[self._suspect(at, leverage, deriv)] = True
        if on_rows.any():
            leverage[on_rows] = self.rows.evaluate(at[on_rows], deriv=deriv).leverage
        return leverage, on_rows

    def transpose(self, at: Points, u: Array, deriv: Deriv, on_rows: Array) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, by the way that `route` gave."""
        wanted, back = u.any(axis=0), np.zeros((len(u), self.rows.nobs))
        if (some := wanted & on_rows).any():
            back += self.rows.transpose(at[some], u[:, some], deriv)
        if self.quadrature is not None and (some := wanted & ~on_rows).any():
            back += [
                *map(self.quadrature.transposed, self._fewer.transpose(at[some], u[:, some], deriv))
            ]
        return back


def _table(
    deriv: Deriv, smoother: Smoother, y: Sequence[Array], v: Sequence[Array], at: Points
) -> Array:
    return np.vstack(smoother.evaluate(at, y, v, deriv))


def _on(smoother: SurfaceSmoother, quadrature: Quadrature) -> SurfaceSmoother:
    """Return the smoother by quadrature, with the windows that the rows themselves give."""
    return smoother.reduced(quadrature.points, quadrature.weights).but(cutoff=CUTOFF)


@dataclass(frozen=True, eq=False, kw_only=True)
class MeshSmoother(SurfaceSmoother):
    """A surface smoother that is exact at given points, and interpolates at the rows.

    Attributes
    ----------
    plan : Plan
        The interpolation, which smoothers derived from this one share.
    """

    plan: Plan

    @property
    def interpolated(self) -> bool:
        """Whether results at the rows of the data are interpolated."""
        return True

    @classmethod
    def planned(cls, plan: Plan) -> MeshSmoother:
        """Return the smoother that follows a plan."""
        return cls(plan=plan, **_surface_fields(plan.smoother))

    def moved(self, points: Points, weights: Array | None) -> Self:
        """Return the exact smoother on other data."""
        return SurfaceSmoother(**_surface_fields(self)).moved(points, weights)  # type: ignore[return-value]

    def evaluate(
        self,
        at: Points | None,
        y: Sequence[Array] = (),
        v: Sequence[Array] = (),
        deriv: Deriv = VALUE,
    ) -> Estimates:
        """Return l'y for each `y`, Σ l_i² v_i for each `v`, and the leverage."""
        if at is not None:
            return super().evaluate(at, y, v, deriv)
        table = self.plan.mesh.fill(
            self.plan.source(self).solver(y, v, partial(_table, deriv), deriv)
        )
        return Estimates(table[: len(y)], table[len(y) : -1], table[-1])

    def _is_planned(self, y: Array) -> bool:
        """Return whether this is the fit that the mesh was made for, and so already holds."""
        own, planned = self.options().values(), self.plan.smoother.options().values()
        return y is self.plan.y and all(map(operator.is_, own, planned))

    def at_rows(self, y: Array, rough: bool = False) -> Estimates:
        """Return the fit at the rows, with its leverage and its variance when σ² is 1."""
        if not self._is_planned(y):
            return super().at_rows(y)
        table = self.plan.mesh.spread(self.plan.mesh.probed)
        return Estimates(table[:1], table[1:2], table[2])

    def apply(self, at: Points | None, y: Array, deriv: Deriv = VALUE) -> Array:
        """Return l'y at each point."""
        if at is None and deriv == VALUE and self._is_planned(y):
            return self.plan.mesh.spread(self.plan.mesh.probed[:1])[0]
        return super().apply(at, y, deriv)

    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        return super().transpose(at, u, deriv) if at is not None else self.over_rows(u, deriv)

    def over_rows(self, u: Array, deriv: Deriv, level: tuple[int, int] | None = None) -> Array:
        """Return Σ_j u_j l at the rows, each with one factor set to a `level` if that is given."""
        mesh, source = self.plan.mesh, self.plan.source(self)
        leverage, on_rows = source.route(mesh.nodes.at_level(level), deriv)
        mesh = mesh.trusted(leverage)
        nodes = mesh.nodes.at_level(level)
        on_rows = np.r_[on_rows, source.route(nodes[len(on_rows) :], deriv)[1]]
        return source.transpose(nodes, mesh.collect(u), deriv, on_rows)


def _surface_fields(smoother: SurfaceSmoother) -> dict:
    return {field.name: getattr(smoother, field.name) for field in fields(SurfaceSmoother)}


def may_interpolate(smoother: Smoother) -> TypeGuard[SurfaceSmoother]:
    """Return whether a smoother is a surface on enough rows to be given a plan."""
    if type(smoother) is not SurfaceSmoother or smoother.exact or smoother.nobs <= sizes.EXACT_ROWS:
        return False
    return smoother.geometry.continuous.sum() in GRIDS


def meshed(smoother: SurfaceSmoother, y: Array) -> MeshSmoother:
    """Return the smoother that interpolates at the rows, on a mesh that is checked on `y`."""
    unit = smoother.unit_variance

    def fit(source: SurfaceSmoother, response: Array, at: Points) -> Array:
        return np.vstack(source.evaluate(at, [response], [source.unit_variance]))

    return MeshSmoother.planned(
        Plan(smoother, y, fit, lambda rows, values: (y[rows] - values) ** 2 / unit[rows])
    )
