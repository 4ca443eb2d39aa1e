"""Work out the tables of a fit while its rows are at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.data.setting import with_absorbed
from kernstat.inference.bands import Correlations
from kernstat.inference.contrasts import Target
from kernstat.inference.covariance import rescaled
from kernstat.inference.pointwise import Pointwise, t_quantile
from kernstat.inference.sandwich import Sandwich
from kernstat.regression.compact.tables import Basis, Grid, Joint, Table
from kernstat.regression.estimation import Estimation
from kernstat.regression.results.query import Query
from kernstat.report.places import typical_point
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.knots.terms import Term

# Errors of interpolation, in standard errors: the aim, the most that is accepted, and the most
# under which knots still give the correlations.
AIM, TOLERANCE, RESOLVED = 0.04, 0.1, 0.25


@dataclass(frozen=True, eq=False)
class Tabulator:
    """What tabulates one estimate: the fit or a term, without pooling the factors in `apart`."""

    estimation: Estimation
    deriv: Deriv = VALUE
    apart: tuple[int, ...] = ()

    def table(self, whole: Table | None = None) -> tuple[Table, float]:
        """Return the table, and its error at all but a twentieth of the points.

        The one term of a fit on the rows takes the knots that served for the `whole`.
        """
        if self.estimation.on_knots:
            return self._on_knots(), 0.0
        if whole and not self.apart:
            basis, knots = self._basis(whole.basis.grids), whole.basis.grids[0].knots(self._base)
            joint = whole.joint and self._joint(self._basis(whole.joint.basis.grids))
            values = self._values(basis, knots, found := self._pointwise(knots))
            return self._detailed(Table(basis, values, {}, joint), [(knots, found)]), 0.0
        coarse, best = None, np.inf
        for grid in self._grids():
            knots = grid.knots(self._base)
            basis, found = self._basis([grid]), self._pointwise(knots)
            trial = Table(basis, self._values(basis, knots, found), {}, None)
            errors = self._errors((basis.matrix(self._probes) @ trial.values).T)
            worst, usual = np.quantile(errors, [0.99, 0.95], method="lower")
            if best > RESOLVED and len(knots) <= sizes.STORED_JOINT:
                coarse, best = basis, usual
            # Along a curve, more knots cost little, and so follow the intervals' width too.
            cheap = len(grid.numeric) == 1 and len(knots) < sizes.GRID_POINTS * 2
            if worst < AIM and not (cheap and self._width_error(basis, knots, found) > AIM / 2):
                break
        joint = self._joint(coarse) if coarse and best <= RESOLVED else None
        if joint is None and len(basis.steps):
            return trial, np.inf
        known = [(knots, found), *[(self._probes, self._exact)] * bool(len(basis.steps))]
        return self._detailed(trial._replace(joint=joint), known), usual

    # What both smoothers share

    @cached_property
    def _smoothers(self) -> list[Any]:
        """Those of the fit, and of the centre of its intervals."""
        inference = self.estimation.inference
        plain = inference.fit.working.smoother.for_derivative(self.deriv, inference.fit.counts)
        plain = plain.unpooled(self.apart) if self.apart else plain
        return [plain, inference.centre(self.deriv, self.apart)]

    def _pointwise(self, at: Points) -> Pointwise:
        inference, fit = self.estimation.inference, self.estimation.fit
        if not self.apart:
            return inference.pointwise(at, self.deriv)
        own, centre = (
            inference.covariance.spread(each, at, fit.working.y, self.deriv)
            for each in self._smoothers
        )
        own = own._replace(value=self._unpooled.predict(at))
        return Pointwise(own, centre if inference.errors.bias_correction else own)

    @cached_property
    def _unpooled(self) -> Any:
        fit = self.estimation.fit
        return fit.with_window(fit.base.unpooled(self.apart).window)

    @cached_property
    def _base(self) -> Points:
        """A typical point, with every multiplier at 0."""
        base = typical_row(self.estimation)
        terms = (each.term for each in self.estimation.specification.smooths)
        base.x[:, [term.by_number for term in terms if term.by_number is not None]] = 0
        return base

    def _basis(self, grids: list[Grid]) -> Basis:
        if self.deriv != VALUE:
            return Basis(grids, np.empty(0), np.empty(0), [])
        data = self.estimation.data
        steps = np.array([column.std() or 1.0 for column in data.points.columns.each()])
        levels = [len(each.levels) for each in data.absorbed]
        return Basis(grids, np.asarray(self._base.linear)[0], steps, levels)

    def _detailed(self, table: Table, known: list[tuple[Points, Pointwise]]) -> Table:
        """Return the table with its details, by least squares on some `known` points and others."""
        from scipy.sparse.linalg import lsqr

        estimation, fit = self.estimation, self.estimation.fit
        centre = _finite(*known[0])
        known = known + [(at, self._pointwise(at)) for at in table.basis.moves(centre)]
        at = Points.joined([replace(at, linear=np.asarray(at.linear)) for at, _ in known])
        _, variance, df, n_eff = np.concatenate([each for _, each in known], axis=2).swapaxes(0, 1)
        rows, raw = table.columns(at)
        with np.errstate(all="ignore"):
            variance = variance + 1e-300
            found = {
                "variance": np.log(variance / (raw + 1e-300)),
                "df": 1 / df,
                "n_eff": np.log(n_eff * variance),
                "extrapolated": 1.0 * Query(at).extrapolated(fit.base),
            }
            if self.deriv == VALUE and not self.apart:
                noise = estimation.inference.noise_variance(at)[0]
                found["noise"] = np.log(np.broadcast_to(noise, len(at)) + 1e-300)
                if estimation.loss.counts_events and not estimation.on_knots:
                    found["trials"] = np.log(fit.trials(at))  # type: ignore[attr-defined]

        def solve(values: Array) -> Array:
            used = np.flatnonzero(np.isfinite(values + rows.sum(axis=1)))
            level = np.zeros(rows.shape[1])
            level[0] = np.median(values[used]) if len(used) else np.nan
            return level + lsqr(rows[used], values[used] - level[0], 1e-3, iter_lim=300)[0]

        details = {k: np.apply_along_axis(solve, 0, v.T).astype("f4") for k, v in found.items()}
        return table._replace(details=details)

    # On knots the fit is in this form already

    def coefficients(self, basis: Basis, estimate: Callable[[Points, Deriv], Array]) -> Array:
        """Return those of an estimate, or of its weights, by moving from one point."""
        base, deriv, smooths = self._base, self.deriv, self.estimation.specification.smooths
        # Terms may share a predictor, so each is moved by itself.
        several = len(basis.grids) > 1
        terms = [deriv._replace(term=each.term.name) for each in smooths] if several else [deriv]
        parts = [
            estimate(grid.knots(base), term) - estimate(base, term)
            for grid, term in zip(basis.grids, terms, strict=False)
        ]
        level = estimate(base, deriv)
        moves = [estimate(at, deriv) - level for at in basis.moves(base)]
        return np.concatenate([level, *parts, *moves])

    def _on_knots(self) -> Table:
        estimation, deriv, y = self.estimation, self.deriv, self.estimation.fit.working.y
        smoother, covariance = self._smoothers[0], estimation.inference.covariance
        terms = [each.term for each in estimation.specification.smooths]
        terms = [term for term in terms if deriv.term in (None, term.name)]
        grids = [knots_of(smoother, term) for term in terms]
        basis = self._basis([g._replace(by_number=None) for g in grids] if deriv.order else grids)

        meat, values, roots = _root(covariance.meat(smoother.design), 1e-12), [], []
        for each in self._smoothers:
            values.append(self.coefficients(basis, partial(_applied, each, y)))
            roots.append(_reduced(self.coefficients(basis, each.solved_basis) @ meat))
        w, own = smoother.design.weights, np.zeros(len(values[0]) - sum(basis.levels))
        for codes in smoother.points.absorbed.T if basis.levels else ():
            own = np.r_[own, np.bincount(codes, w * w * covariance.v) / np.bincount(codes, w) ** 2]
        table = Table(basis, np.transpose(values), {}, Joint(basis, roots, own))
        # Half of the rows are shuffled by column, to bring in unusual combinations too.
        points, rng = estimation.data.points, np.random.default_rng(0)
        rows = points[rng.integers(len(points), size=sizes.SMALL_ROWS)]
        for each in (rows.x, rows.codes):
            each[::2] = rng.permuted(each[::2], axis=0)
        places = [*(grid.knots(typical_row(estimation)) for grid in grids), rows]
        return self._detailed(table, [(at, self._pointwise(at)) for at in places])

    def curve(self, fit: Any, like: Table) -> tuple[Table, float]:
        """Return the values of a quantile's fit with their error, in the columns of another's."""
        terms = [each.term for each in self.estimation.specification.smooths]
        grids, error = [knots_of(fit.base, term) for term in terms], 0.0
        # The solution of each window by itself jumps between the knots.
        exact = fit.windows and fit.unsorted(probes := self._probes[::4], VALUE)
        while True:
            basis = like.basis._replace(grids=grids)
            table = Table(basis, self.coefficients(basis, fit.unsorted)[:, None], {}, None)
            if exact is None:
                return table, error
            errors = np.abs(table.predict(probes) - exact) / self._exact.fit.variance[::4] ** 0.5
            error = np.quantile(np.nan_to_num(errors), 0.95)
            grids = [grids[0]._replace(axes=[[*map(_halved, axes)] for axes in grids[0].axes])]
            if error < AIM or sum(grids[0].sizes) > sizes.QUANTILE_POINTS:
                return table, error

    # On the rows it is interpolated, between knots that are checked

    def _grids(self) -> Iterator[Grid]:
        """Yield ever finer grids over the data."""
        data, points = self.estimation.data, self.estimation.ruler.points
        count, levels = points.x.shape[1], [len(each.levels) for each in data.factors]
        cells = points.codes[np.unique(points.groups(), return_index=True)[1]]
        if np.prod(levels, dtype=float) <= 2 * len(cells):
            cells = np.array([*product(*map(range, levels))], np.intp)
        most = max(int((sizes.STORED_KNOTS / len(cells)) ** (1 / count)), 4)
        side = min(max(round(32 / count**1.5), 4), most)
        while True:
            axes = [[_axis(x, side) for x in points.ranked]] * len(cells)
            yield Grid([*range(count)], [*range(len(levels))], None, None, cells, axes, 4)
            if side == most or side > sizes.MAX_GRID_POINTS / 2:
                return
            side = min(round(side * 2 ** (1 / count**0.5)), most)

    @cached_property
    def _probes(self) -> Points:
        """Some of the rows, and points that are spread more evenly between them."""
        points, rng = self.estimation.ruler.points, np.random.default_rng(0)
        at = points[rng.integers(len(points), size=400)]
        at.x[:200] += rng.uniform(size=(200, 1)) * (at.x[200:] - at.x[:200])
        return at

    @cached_property
    def _exact(self) -> Pointwise:
        return self._pointwise(self._probes)

    def _errors(self, values: Array) -> Array:
        """Return the error of the fit or of the corrected fit at each probe, in standard errors."""
        exact, variance = np.array(self._exact)[:, :2].swapaxes(0, 1)
        # A fit without noise is held to a share of its range.
        known = exact[np.isfinite(exact)]
        least = 1e-4 * (known.std() if len(known) else 0) + 1e-9 * np.abs(exact) + 1e-300
        errors = np.abs(values - exact) / np.fmax(np.sqrt(variance), least)
        return np.where(np.isnan(exact), 0, np.nan_to_num(errors, nan=np.inf)).max(axis=0)

    def _width_error(self, basis: Basis, knots: Points, found: Pointwise) -> float:
        """Return the relative error of an interval's width, at nearly all the probes."""
        probes = replace(self._probes, linear=np.tile(basis.origin, (len(self._probes), 1)))
        exact = self._pointwise(probes) if len(basis.steps) else self._exact
        own, wanted = (
            np.log(t_quantile(each.df, 0.05) * each.variance**0.5 + 1e-300)
            for each in (found.centre, exact.centre)
        )
        errors = basis.matrix(probes)[:, 1 : 1 + len(knots)] @ own - wanted
        return float(np.quantile(np.nan_to_num(np.abs(errors)), 0.99))

    def _values(self, basis: Basis, knots: Points, found: Pointwise) -> Array:
        values = [np.zeros((2, 1)), np.array(found)[:, 0]]
        for at in basis.moves(base := _finite(knots, found)):
            values.append(
                np.array(self._pointwise(at))[:, 0] - np.array(self._pointwise(base))[:, 0]
            )
        return np.hstack(values).T

    def _joint(self, basis: Basis) -> Joint:
        estimation, knots = self.estimation, basis.grids[0].knots(self._base)
        pairs, covariance = len(knots) * self._smoothers[0].nobs, estimation.inference.covariance
        # Cells keep what clusters share only if those are of one way, and their rows are at hand.
        pools = estimation.errors.cov_type != "cluster" or isinstance(covariance, Sandwich)
        exact = pairs <= sizes.STORED_PAIRS * (1 if pools else 4)
        covs = (self._covariance(each, knots, basis.steps, exact) for each in self._smoothers)
        roots = [np.pad(_root(cov, 1e-4), [(1, 0), (0, 0)]).astype("f4") for cov in covs]
        return Joint(basis, roots, np.zeros(len(roots[0])), exact or pools)

    def _covariance(self, smoother: Any, knots: Points, steps: Array, exact: bool) -> Array:
        """Return that of the estimates at the knots, and of a step in each linear column."""
        covariance, deriv = self.estimation.inference.covariance, self.deriv
        slopes = smoother.coefficient_rows * steps[:, None] if len(steps) else np.empty((0, 0))
        if exact:
            rows = np.nan_to_num(smoother.matrix(knots, deriv))
            return covariance.of(np.vstack([rows, slopes]) if len(steps) else rows)[0]
        local = smoother.local() if len(steps) else smoother
        size = sizes.BAND_CELLS // (1 if local.on_line else 8)
        cov = Correlations.of(local, covariance, size).matrix(Target(knots, deriv))
        variance = covariance.spread(local, knots, covariance.v, deriv).variance
        cov = rescaled(cov, np.nan_to_num(variance))
        if not len(steps):
            return cov
        # On many rows the slopes are nearly independent of the smooth of the response.
        means = local.evaluate(knots, list(np.asarray(smoother.points.linear).T)).values
        loads = np.vstack([np.nan_to_num(knots.linear - means.T) / steps, np.eye(len(steps))])
        return np.pad(cov, (0, len(steps))) + loads @ covariance.of(slopes)[0] @ loads.T


def typical_row(estimation: Estimation) -> Points:
    """Return the point at which plots hold the other terms."""
    points = estimation.ruler.points
    if points.x.shape[1]:
        return with_absorbed(estimation.data, typical_point(points))
    linear = points.linear.mean(axis=0)[None]
    return with_absorbed(estimation.data, Points(points.x[:1], points.codes[:1], linear))


def knots_of(smoother: Smoother, term: Term) -> Grid:
    """Return the knots of a term of a sum."""
    by, cells, axes = [] if term.by_factor is None else [term.by_factor], [], []
    for curve in smoother.curves:  # type: ignore[attr-defined]
        for codes in np.unique(curve.knots.codes, axis=0) if curve.term == term else ():
            cells.append([*codes, *[curve.level] * len(by)])
            axes.append(list(curve.axes))
    columns = list(term.numeric), [*term.factors, *by]
    return Grid(*columns, term.by_number, term.period, np.array(cells, np.intp), axes, 2)


def _applied(smoother: Smoother, y: Array, at: Points, deriv: Deriv) -> Array:
    return smoother.apply(at, y, deriv)


def _finite(at: Points, found: Pointwise) -> Points:
    """Return the point that has the most precise estimate."""
    return at[np.argsort(found.centre.variance)[:1]]


def _axis(ranked: Array, count: int) -> Array:
    """Return knots that follow both the range and, coarsely, the quantiles."""
    marks = np.unique(np.quantile(ranked[:: len(ranked) // 4096 + 1], np.linspace(0, 1, 18)))
    marks = np.unique(np.r_[ranked[0], marks[1:-1], ranked[-1]])
    passed = np.linspace(0, 1, len(marks)) + (marks - marks[0]) / np.ptp(marks)
    return np.interp(np.linspace(0, 2, count), passed, marks)


def _halved(knots: Array) -> Array:
    return np.union1d(knots, (knots[1:] + knots[:-1]) / 2)


def _root(cov: Array, tolerance: float) -> Array:
    """Return an R of few columns, with RR' short of a covariance by a share of each variance."""
    from scipy.linalg.lapack import dpstrf

    cov = np.nan_to_num(cov)
    lower, pivots, rank, _ = dpstrf(rescaled(cov, np.ones(len(cov))), tol=tolerance, lower=1)
    return np.tril(lower)[np.argsort(pivots), :rank] * np.sqrt(np.diag(cov).clip(0))[:, None]


def _reduced(root: Array) -> Array:
    """Return a root without the directions that hold next to none of any coefficient's variance."""
    unit = root / (np.linalg.norm(root, axis=1, keepdims=True) + 1e-300)
    vectors = np.linalg.eigh(unit.T @ unit)[1]
    lost = np.square(unit @ vectors).cumsum(axis=1).max(axis=0)
    return (root @ vectors[:, lost > 2e-3]).astype("f4")
