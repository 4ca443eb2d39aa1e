"""Results at every row of large data, from fits at a mesh of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Self, TypeGuard

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.parallel import serial_blas, shared_threads
from kernstat.smoothers.base import VALUE, Deriv, Estimates, Smoother
from kernstat.smoothers.surface.boxes import GRIDS
from kernstat.smoothers.surface.mesh import Mesh, Probe, build_mesh
from kernstat.smoothers.surface.smoother import SurfaceSmoother
from kernstat.smoothers.surface.stand_ins import Cells, StandIns

EXACT_ROWS = 10_000
# The narrowest window's radius, in cells: what is tried first, and what if that fails its check.
RESOLUTIONS = (10, 14, 20)
# In standard errors, how far the fit on stand-ins may be from the exact one at the rows checked.
TOLERANCE, CHECKS = 0.03, 24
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
        Whether the fit may be computed on stand-ins.
    """

    smoother: SurfaceSmoother
    y: Array
    fit: Callable[[SurfaceSmoother, Array, Points], Array]
    squares: Callable[[Array, Array], Array]
    condensable: bool = True

    @cached_property
    def _condensed(self) -> tuple[Cells, StandIns] | None:
        """The coarsest stand-ins that reproduce exact fits, if they are fewer than the rows."""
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
            cells = Cells(exact.points, unit * radius / resolution)
            if 2 * len(unit) * len(cells.pool.starts) > exact.nobs / 1.5:
                break
            stand_ins = StandIns.of(cells, exact.weights)
            near = self.fit(_on(exact, stand_ins), stand_ins.response(self.y), at)[0]
            if (np.abs(near - values) <= TOLERANCE * error).all():
                return cells, stand_ins
        return None

    def source(self, smoother: SurfaceSmoother) -> tuple[SurfaceSmoother, StandIns | None]:
        """Return what computes a smoother's fits at the nodes, and its stand-ins if it has any."""
        if self._condensed is None:
            return smoother.but(cutoff=CUTOFF), None
        cells, stand_ins = self._condensed
        if smoother.weights is not self.smoother.weights:
            stand_ins = StandIns.of(cells, smoother.weights)
        return _on(smoother, stand_ins), stand_ins

    @cached_property
    def mesh(self) -> Mesh:
        """The mesh."""
        exact, geometry = self.smoother, self.smoother.geometry
        # A fit is a polynomial in a parametric predictor, whose axis needs little halving.
        unit = np.where(geometry.measured, exact.problem.unit, 8 * geometry.scales)
        with serial_blas(), shared_threads():
            source, stand_ins = self.source(exact)
            y = stand_ins.response(self.y) if stand_ins else self.y
            probe = Probe(partial(self.fit, source, y), self.squares)
            return build_mesh(exact.tree, geometry.continuous, unit, probe)


def _on(smoother: SurfaceSmoother, stand_ins: StandIns) -> SurfaceSmoother:
    """Return the smoother on stand-ins, with the windows that the rows themselves give."""
    moved = smoother.moved(stand_ins.points, stand_ins.weights)
    return moved.but(ruler=smoother.ruler, cutoff=CUTOFF)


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
    def of(cls, plan: Plan) -> MeshSmoother:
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
        mesh, (source, stand_ins) = self.plan.mesh, self.plan.source(self)
        if stand_ins:
            y, v = (
                [stand_ins.response(each) for each in y],
                [stand_ins.variance(each) for each in v],
            )
        values, variances, leverage = source.evaluate(mesh.nodes, y, v, deriv)
        return Estimates.split(mesh.spread(np.vstack([leverage, values, variances])), len(y))

    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        return super().transpose(at, u, deriv) if at is not None else self.over_rows(u, deriv)

    def over_rows(self, u: Array, deriv: Deriv, level: tuple[int, int] | None = None) -> Array:
        """Return Σ_j u_j l at the rows, each with one factor set to a `level` if that is given."""
        mesh, (source, stand_ins) = self.plan.mesh, self.plan.source(self)
        back = source.transpose(mesh.nodes.at_level(level), mesh.collect(u), deriv)
        return np.array([stand_ins.transposed(row) for row in back]) if stand_ins else back


def _surface_fields(smoother: SurfaceSmoother) -> dict:
    return {field.name: getattr(smoother, field.name) for field in fields(SurfaceSmoother)}


def may_interpolate(smoother: Smoother) -> TypeGuard[SurfaceSmoother]:
    """Return whether a smoother is a surface on enough rows to be given a plan."""
    if type(smoother) is not SurfaceSmoother or smoother.exact or smoother.nobs <= EXACT_ROWS:
        return False
    return smoother.geometry.continuous.sum() in GRIDS


def meshed(smoother: SurfaceSmoother, y: Array) -> MeshSmoother:
    """Return the smoother that interpolates at the rows, on a mesh that is checked on `y`."""
    unit = smoother.unit_variance

    def fit(source: SurfaceSmoother, response: Array, at: Points) -> Array:
        return np.vstack(source.evaluate(at, [response], [source.unit_variance]))

    return MeshSmoother.of(
        Plan(smoother, y, fit, lambda rows, values: (y[rows] - values) ** 2 / unit[rows])
    )
