"""Results at every row of large data, from fits on cells at a mesh of the rows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self, TypeGuard

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.smoothers.base import VALUE, Deriv, Estimates, Smoother
from kernstat.smoothers.hierarchy import Hierarchy, is_nested
from kernstat.smoothers.surface.condensed import CondensedSurface
from kernstat.smoothers.surface.mesh import Mesh, Refinement, standard_errors
from kernstat.smoothers.surface.smoother import SurfaceSmoother


class Accuracy(NamedTuple):
    """What is asked of an interpolation. Errors are in standard errors.

    Attributes
    ----------
    resolution : float
        How many cells go into a window's radius at first.
    cell_tolerance : float
        The root mean square error of fits on cells, above which these are made finer.
    tolerance : float
        The largest leave-one-out error in a patch.
    for_sums : (float, float)
        Those two for sums over the rows, in which the errors cancel.
    """

    resolution: float
    cell_tolerance: float
    tolerance: float
    for_sums: tuple[float, float]


# By the number of predictors. Halving an error costs a factor that grows with it.
ACCURACY = (
    Accuracy(6.0, 0.02, 0.05, (0.02, 1.0)),
    Accuracy(8.0, 0.03, 0.05, (0.03, 1.0)),
    Accuracy(3.8, 0.05, 0.2, (0.08, 1.0)),
    Accuracy(3.0, 0.05, 0.15, (0.3, 2.0)),
)
# Where so many exact passes would take a second or so, cells would save little, and a mesh is fine.
QUICK_PASSES, QUICK = 8, Accuracy(np.inf, 0.0, 0.02, (0.0, 1.0))
# So many random rows check the cells, beside the extremes.
CHECKED_ROWS = 64
# Another level's fit is interpolated where its variances over the fit's vary by less than this.
MAX_VARIANCE_RATIO = 30.0
# In standard deviations, where the Gaussian no longer matters to an interpolated value.
CUTOFF = 6.0


class Validated(NamedTuple):
    """Cells that were compared with exact fits, the fit on them, and those for sums."""

    cells: CondensedSurface
    solve: Callable[[Points], Array]
    for_sums: CondensedSurface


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
        Given a smoother, its response, some points and `deriv`, returns a table: the values, their
        variances when σ² is 1, and the leverages.
    squares : callable
        Given row numbers and the values there, returns the squared residuals that estimate σ².
    condensable : bool
        Whether the fit may be computed on cells.
    deriv : Deriv
        What is estimated.
    """

    smoother: SurfaceSmoother
    y: Array
    fit: Callable[[SurfaceSmoother, Array, Points, Deriv], Array]
    squares: Callable[[Array, Array], Array]
    condensable: bool = True
    deriv: Deriv = VALUE

    @cached_property
    def _boxes(self) -> tuple[Hierarchy, Array]:
        return self.smoother.boxes()

    @cached_property
    def _accuracy(self) -> Accuracy:
        if not is_long(self.smoother, self.smoother.points, QUICK_PASSES):
            return QUICK
        return ACCURACY[min(self.smoother.points.x.shape[1], len(ACCURACY)) - 1]

    def _fit(self, on: SurfaceSmoother, y: Sequence[Array], _: object, at: Points) -> Array:
        return self.fit(on, y[0], at, self.deriv)

    def _candidates(self, exact: SurfaceSmoother) -> Iterator[CondensedSurface]:
        """Yield ever finer cells, and last the rows."""
        (tree, radii), accuracy = self._boxes, self._accuracy
        if self.condensable and accuracy is not QUICK and not callable(exact.window.bandwidth):
            step = 1.4 ** min(3 / len(tree.x), 1)
            for power in range(4):
                yield CondensedSurface.of(exact, tree, radii / (accuracy.resolution * step**power))
        yield CondensedSurface(exact, tree)

    @cached_property
    def _validated(self) -> Validated:
        """The coarsest cells that reproduce exact fits, or else the rows."""
        exact, tree, accuracy = self.smoother.but(cutoff=CUTOFF), self._boxes[0], self._accuracy
        drawn = np.random.default_rng(0).integers(len(tree.places), size=CHECKED_ROWS)
        rows = tree.rows_at(np.r_[drawn, tree.x.argmin(axis=1), tree.x.argmax(axis=1)])
        at, rough = exact.points[rows], list[CondensedSurface]()
        values, variances, _ = self.fit(exact, self.y, at, self.deriv)
        scale = np.nan_to_num(self.squares(rows, values)).mean()
        unit = standard_errors(values, variances * scale)
        for cells in self._candidates(exact):
            solve = cells.solver([self.y], [], self._fit, self.deriv)
            errors = np.nan_to_num((solve(at)[0] - values) / unit)
            if (error := float(np.sqrt(np.mean(errors**2)))) <= accuracy.cell_tolerance:
                break
            rough += [cells] * (error <= accuracy.for_sums[0] and not rough)
        return Validated(cells, solve, (rough or [cells])[0])

    @property
    def cells(self) -> CondensedSurface:
        """What computes the fits at the nodes of a mesh."""
        return self._validated.cells

    @property
    def coarse_cells(self) -> CondensedSurface:
        """The same for sums over the rows."""
        return self._validated.for_sums

    @cached_property
    def _meshes(self) -> tuple[Mesh, Mesh, Array, Array]:
        rows, axes = self.smoother.points.x.shape
        if rows > (most := sizes.MAX_MESH_ROWS.get(axes, rows)):
            raise ValueError(
                f"With {axes} numeric predictors, the fit at every row takes up to {most:,} rows, "
                f"but there are {rows:,}. Use a sum of smooths, by ks.gam, or a sample."
            )
        with serial_blas():
            cells, solve, _ = self._validated
            refinement = Refinement(
                *self._boxes, lambda places: solve(cells.points(places)), self.squares
            )
            coarse = refinement.mesh(self._accuracy.for_sums[1])
            fine = refinement.mesh(self._accuracy.tolerance, coarse)
            return coarse, fine, refinement.fits_at(fine.nodes), refinement.fits_at(coarse.nodes)[2]

    @property
    def coarse_mesh(self) -> Mesh:
        """The mesh for sums over the rows."""
        return self._meshes[0]

    @property
    def mesh(self) -> Mesh:
        """The mesh for values at the rows."""
        return self._meshes[1]

    @property
    def coarse_leverage(self) -> Array:
        """The leverage at the nodes of the coarse mesh."""
        return self._meshes[3]

    def like(self, smoother: SurfaceSmoother, deriv: Deriv) -> Plan:
        """Return the plan of another estimate from the same rows."""
        plan = replace(self, smoother=smoother, deriv=deriv)
        if not deriv.order:
            return plan
        fitted = self.values()
        return replace(plan, squares=lambda rows, _: self.squares(rows, fitted[rows]))

    def at(self, at: Points, y: Sequence[Array], v: Sequence[Array], fit: Callable) -> Array:
        """Return ``fit(smoother, y, v, at)``, on the cells."""
        with serial_blas():
            return self.cells.solver(y, v, fit, self.deriv, strict=True)(at)

    def values(self) -> Array:
        """Return the fit at the rows."""
        return self.mesh.spread(self._meshes[2][:1])[0]

    def table(self) -> Array:
        """Return the table of `fit` at the rows."""
        return self.mesh.table(self._meshes[2], 1)


def _table(
    deriv: Deriv, smoother: Smoother, y: Sequence[Array], v: Sequence[Array], at: Points
) -> Array:
    return np.vstack(smoother.evaluate(at, y, v, deriv))


@dataclass(frozen=True, eq=False, kw_only=True)
class MeshSmoother(SurfaceSmoother):
    """A surface smoother that interpolates at the rows, and takes very many other points on cells.

    Attributes
    ----------
    plan : Plan
        The interpolation of the fit. Smoothers derived from this one reuse it for sums over the
        rows, and make their own for values there.
    recent : list of Plan
        The last of those.
    """

    plan: Plan
    recent: list[Plan] = field(default_factory=list)

    @property
    def interpolated(self) -> bool:
        """Whether results at the rows of the data are interpolated."""
        return True

    def moved(self, points: Points, weights: Array | None) -> Self:
        """Return the exact smoother on other data."""
        return self._exact().moved(points, weights)  # type: ignore[return-value]

    def _plan(self, deriv: Deriv) -> Plan:
        """Return the plan of this very smoother."""
        own = self.options().values()
        for plan in (self.plan, *self.recent):
            if plan.deriv == deriv and all(
                map(operator.is_, own, plan.smoother.options().values())
            ):
                return plan
        plan = self.plan.like(self._exact(), deriv)
        self.recent[:] = [plan, *self.recent[:1]]
        return plan

    def _plan_for_sums(self) -> Plan:
        """Return a plan with the same weights, whose cells and coarse mesh can be reused."""
        return self.plan if self.weights is self.plan.smoother.weights else self._plan(VALUE)

    def _coarse(self) -> tuple[Mesh, CondensedSurface]:
        plan = self._plan_for_sums()
        return plan.coarse_mesh, plan.coarse_cells.like(self)

    def evaluate(
        self,
        at: Points | None,
        y: Sequence[Array] = (),
        v: Sequence[Array] = (),
        deriv: Deriv = VALUE,
    ) -> Estimates:
        """Return l'y for each `y`, Σ l_i² v_i for each `v`, and the leverage."""
        if at is not None and not is_long(self, at):
            return super().evaluate(at, y, v, deriv)
        plan = self._plan(deriv)
        if at is None:
            return _fill(plan.mesh, plan.cells, y, v, deriv)
        table = plan.at(at, y, v, partial(_table, deriv))
        return Estimates(table[: len(y)], table[len(y) : -1], table[-1])

    def at_rows(self, y: Array) -> Estimates:
        """Return the fit at the rows, with its leverage and its variance when σ² is 1."""
        if y is not self.plan.y:
            return super().at_rows(y)
        table = self._plan(VALUE).table()
        return Estimates(table[:1], table[1:2], table[2])

    def roughly(self, y: Sequence[Array], v: Sequence[Array] = ()) -> Estimates:
        """Return what `evaluate` does at the rows, well enough for sums over many of them."""
        return _fill(*self._coarse(), y, v, VALUE)

    def apply(self, at: Points | None, y: Array, deriv: Deriv = VALUE) -> Array:
        """Return l'y at each point."""
        if at is None and y is self.plan.y:
            return self._plan(deriv).values()
        return super().apply(at, y, deriv)

    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        if at is not None:
            return super().transpose(at, u, deriv)
        plan = self._plan(deriv)
        return _collect(plan.mesh, plan.cells, u, deriv)

    def over_rows(self, u: Array, deriv: Deriv, level: tuple[int, int] | None = None) -> Array:
        """Return Σ_j u_j l at the rows, each with one factor set to a `level` if that is given."""
        plan, (mesh, cells) = self._plan_for_sums(), self._coarse()
        if deriv.order and level is None and self.degree > plan.smoother.degree:
            # The coarse mesh does not follow the slopes of a higher degree, which size a bias.
            return _collect(plan.mesh, cells, u, deriv)
        return _collect(mesh, cells, u, deriv, level, plan.coarse_leverage)


def _fill(
    mesh: Mesh, cells: CondensedSurface, y: Sequence[Array], v: Sequence[Array], deriv: Deriv
) -> Estimates:
    """Return the estimates at every row, from fits at the nodes of a mesh."""
    solve = cells.solver(y, v, partial(_table, deriv), deriv)
    known = solve(cells.points(mesh.nodes))
    if (repaired := mesh.repaired(known[-1])) is not mesh:
        known = solve(cells.points(repaired.nodes))
    table = repaired.table(known, len(y))
    return Estimates(table[: len(y)], table[len(y) : -1], table[-1])


def _collect(
    mesh: Mesh,
    cells: CondensedSurface,
    u: Array,
    deriv: Deriv,
    level: tuple[int, int] | None = None,
    usual_leverage: Array | float = 1.0,
) -> Array:
    """Apply the transpose of `_fill`, with one factor set to a `level` if that is given."""

    def attempt(mesh: Mesh) -> tuple[Array, Array]:
        return cells.transpose(cells.points(mesh.nodes).at_level(level), mesh.collect(u), deriv)

    leverage, back = attempt(mesh)
    # The mesh was refined without regard to where another level has rows.
    ratio = np.inf if level is None else MAX_VARIANCE_RATIO
    repaired = mesh.repaired(leverage / usual_leverage, ratio)
    return back if repaired is mesh else attempt(repaired)[1]


def is_long(smoother: SurfaceSmoother, at: Points, passes: float = 1.0) -> bool:
    """Return whether so many exact passes at some points would take over a second or so."""
    most = sizes.SURFACE_WORK / passes
    return len(at) * smoother.nobs * smoother.work_per_pair > most and smoother.work(at) > most


def may_interpolate(smoother: Smoother) -> TypeGuard[SurfaceSmoother]:
    """Return whether a smoother is a surface on enough rows to be given a plan."""
    return type(smoother) is SurfaceSmoother and not smoother.exact and is_nested(smoother.nobs)


def meshed(smoother: SurfaceSmoother, y: Array) -> MeshSmoother:
    """Return the smoother that interpolates at the rows, on a mesh that is checked on `y`."""
    unit = smoother.unit_variance

    def fit(source: SurfaceSmoother, response: Array, at: Points, deriv: Deriv) -> Array:
        return np.vstack(source.evaluate(at, [response], [source.unit_variance], deriv))

    plan = Plan(smoother, y, fit, lambda rows, values: (y[rows] - values) ** 2 / unit[rows])
    return MeshSmoother(plan=plan, **smoother.attributes())
