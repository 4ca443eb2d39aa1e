"""Results at every row of large data, from fits at a mesh of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.parallel import serial_blas
from kernstat.smoothers.base import VALUE, Deriv, Estimates, Smoother
from kernstat.smoothers.semiparametric import PartialSmoother
from kernstat.smoothers.surface.cells import Cells, StandIns
from kernstat.smoothers.surface.mesh import EXACT_ROWS, Mesh, build_mesh
from kernstat.smoothers.surface.smoother import SurfaceSmoother, check_size

# The narrowest window's radius, in cells: what is tried first, and what if that fails its check.
RESOLUTIONS = (10, 20)
# In standard errors, how far the fit on stand-ins may be from the exact one at the rows checked.
TOLERANCE, CHECKS = 0.02, 24

Probe = Callable[[SurfaceSmoother, Callable[[Array], Array], Array], Array]


@dataclass(frozen=True, eq=False)
class Plan:
    """How one fit is interpolated. Everything is built on first use.

    Attributes
    ----------
    smoother : SurfaceSmoother
        The exact smoother.
    probe : callable
        Given a smoother, the function that carries a response over to its rows, and some row
        numbers, returns the table that `build_mesh` describes.
    condensable : bool
        Whether the fit may be computed on stand-ins.
    """

    smoother: SurfaceSmoother
    probe: Probe
    condensable: bool = True

    @cached_property
    def _condensed(self) -> tuple[Cells, StandIns] | None:
        """The coarsest stand-ins that reproduce exact fits, if they are fewer than the rows."""
        exact, geometry = self.smoother, self.smoother.geometry
        if not self.condensable or exact.points.x.shape[1] > 3 or callable(exact.window.bandwidth):
            return None
        rows = np.random.default_rng(0).integers(exact.nobs, size=CHECKS)
        rows = np.r_[rows, exact.points.x.argmin(axis=0), exact.points.x.argmax(axis=0)]
        unit = geometry.unit(exact.window)
        radius = (exact.bandwidths(exact.points[rows]) / unit).min() * exact.kernel.radius
        values, variances, _, squares = self.probe(exact, lambda y: y, rows)
        for resolution in RESOLUTIONS:
            cells = Cells(exact.points, unit * radius / resolution, geometry.measured)
            if 2 * len(unit) * len(cells.pool.starts) > exact.nobs / 1.5:
                break
            stand_ins = StandIns.of(cells, exact.weights)
            near = self.probe(_on(exact, cells, stand_ins), stand_ins.response, rows)[0]
            if (np.abs(near - values) <= TOLERANCE * np.sqrt(variances * squares.mean())).all():
                return cells, stand_ins
        return None

    def source(self, smoother: SurfaceSmoother) -> tuple[SurfaceSmoother, StandIns | None]:
        """Return what computes a smoother's fits at the nodes, and its stand-ins if it has any."""
        if self._condensed is None:
            return smoother, None
        cells, stand_ins = self._condensed
        if smoother.weights is not self.smoother.weights:
            stand_ins = StandIns.of(cells, smoother.weights)
        return _on(smoother, cells, stand_ins), stand_ins

    @cached_property
    def mesh(self) -> Mesh:
        """The mesh."""
        exact = self.smoother
        if exact.points.x.shape[1] > 3:
            # In so many dimensions the mesh may need most of the rows.
            check_size(exact.nobs, exact.nobs)
        with serial_blas():
            source, stand_ins = self.source(exact)
            carry = stand_ins.response if stand_ins else lambda y: y
            return build_mesh(
                exact.points, exact.geometry.scales, lambda rows: self.probe(source, carry, rows)
            )


def _on(smoother: SurfaceSmoother, cells: Cells, stand_ins: StandIns) -> SurfaceSmoother:
    """Return the smoother on stand-ins, with the windows that the rows themselves give."""
    geometry = smoother.geometry
    if smoother.window.span is not None:
        rank, widen = smoother.window.rank(smoother.nobs)
        side = cells.unit[0] / geometry.scales[0] * widen / smoother.kernel.radius
        geometry = replace(geometry, ruler=lambda at: np.maximum(cells.radii(at, rank), 1) * side)
    return smoother.moved(stand_ins.points, stand_ins.weights).but(geometry=geometry)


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
        values, variances, leverage = source.evaluate(self.points[mesh.nodes], y, v, deriv)
        return Estimates.split(mesh.spread(np.vstack([leverage, values, variances])), len(y))

    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        return super().transpose(at, u, deriv) if at is not None else self.over_rows(u, deriv)

    def over_rows(self, u: Array, deriv: Deriv, level: tuple[int, int] | None = None) -> Array:
        """Return Σ_j u_j l at the rows, each with one factor set to a `level` if that is given."""
        mesh, (source, stand_ins) = self.plan.mesh, self.plan.source(self)
        back = source.transpose(self.points[mesh.nodes].at_level(level), mesh.collect(u), deriv)
        return np.array([stand_ins.transposed(row) for row in back]) if stand_ins else back


def _surface_fields(smoother: SurfaceSmoother) -> dict:
    return {field.name: getattr(smoother, field.name) for field in fields(SurfaceSmoother)}


def may_interpolate(smoother: Smoother) -> bool:
    """Return whether a smoother is a surface on enough rows to be given a plan."""
    return type(smoother) is SurfaceSmoother and not smoother.exact and smoother.nobs > EXACT_ROWS


def interpolating(smoother: Smoother, y: Array) -> Smoother:
    """Return a smoother that interpolates at the rows where that is due, checked on `y`."""
    if isinstance(smoother, PartialSmoother) and may_interpolate(smoother.template):
        z = smoother.points.linear
        design = np.column_stack([z, smoother.points.x])
        slopes = np.linalg.lstsq(design - design.mean(axis=0), y, rcond=None)[0]
        return smoother.but(template=interpolating(smoother.local(), y - z @ slopes[: z.shape[1]]))
    if not may_interpolate(smoother):
        return smoother
    points, unit = smoother.points, smoother.unit_variance

    def probe(source: SurfaceSmoother, carry: Callable[[Array], Array], rows: Array) -> Array:
        values, norms, leverage = source.evaluate(points[rows], [carry(y)], [source.unit_variance])
        return np.vstack([values, norms, leverage, (y[rows] - values) ** 2 / unit[rows]])

    assert isinstance(smoother, SurfaceSmoother)
    return MeshSmoother.of(Plan(smoother, probe))
