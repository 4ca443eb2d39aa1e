"""Work out the tables of a fit while its rows are at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.data.query import Query
from kernstat.data.setting import with_absorbed
from kernstat.inference.bands import Correlations
from kernstat.inference.contrasts import Target
from kernstat.inference.covariance import rescaled
from kernstat.inference.pointwise import Pointwise
from kernstat.inference.sandwich import Sandwich
from kernstat.regression.compact.tables import Basis, Errors, Grid, Table
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.likelihood import LikelihoodFit
from kernstat.report.places import typical_point
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.knots.effects import Levels
from kernstat.smoothers.knots.terms import Term
from kernstat.smoothers.order import distinct

# Errors of interpolation, in standard errors: the aim, the most that is accepted, and the most
# under which knots still give the correlations.
AIM, TOLERANCE, RESOLVED = 0.04, 0.1, 0.25
# What gives an estimate, or anything else that is linear in it, with a row for each point.
Estimate = Callable[[Points, Deriv], Array]


@dataclass(frozen=True, eq=False)
class Tabulator:
    """What tabulates one estimate: the fit or a term, without pooling the factors in `apart`."""

    estimation: Estimation
    deriv: Deriv = VALUE
    apart: tuple[int, ...] = ()

    def table(self, whole: Table | None = None) -> tuple[Table, float]:
        """Return the table, and its error at all but a twentieth of the points.

        The one term of a fit on the rows is the `whole`, less its mean.
        """
        if self.estimation.on_knots:
            table, errors, error = *self._on_knots(), 0.0
        elif whole and not self.apart:
            table, errors, error = *self._centred(whole), 0.0
        else:
            found = list(self._refined(self._values, sizes.STORED_KNOTS))
            table, error = found[-1]
            few = [each for each in found if len(each[0].values) <= sizes.STORED_JOINT]
            coarse, kept = (few or found)[-1][0].basis, few and few[-1][1] <= RESOLVED
            if not kept and len(coarse.steps):
                return table, np.inf
            errors = self._on_rows(coarse) if kept else Errors(table.basis, [])
        return table._replace(errors=self._detailed(errors)), error

    def curve(self, fit: Any) -> tuple[Table, float]:
        """Return the values of a quantile's fit, with their error."""

        def estimate(at: Points, deriv: Deriv) -> Array:
            return fit.unsorted(at, deriv)[:, None]

        if fit.windows:  # The solution of each window by itself jumps between the knots.
            return list(self._refined(estimate, sizes.QUANTILE_POINTS))[-1]
        basis = self._basis(self._knots(fit.base))
        return Table(basis, self._coefficients(basis, estimate)), 0.0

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

    def _values(self, at: Points, deriv: Deriv) -> Array:
        return np.array(self._pointwise(at))[:, 0].T

    @cached_property
    def _probes(self) -> tuple[Points, Array]:
        """Some of the rows and points between them, with the standard error of the fit at each."""
        points, rng = self.estimation.ruler.points, np.random.default_rng(0)
        at = points[rng.integers(len(points), size=400)]
        at.x[:200] += rng.uniform(size=(200, 1)) * (at.x[200:] - at.x[:200])
        return at, np.array(self._pointwise(at))[:, 1] ** 0.5

    @cached_property
    def _rows(self) -> Points:
        """A sample of the rows."""
        points = self.estimation.ruler.points
        return points[np.random.default_rng(0).integers(len(points), size=sizes.SMALL_ROWS)]

    @cached_property
    def _base(self) -> Points:
        """A typical point that has an estimate, with every multiplier at 0."""
        base, (probes, errors) = typical_row(self.estimation), self._probes
        if not np.isfinite(self._values(base, self.deriv)).all():
            base = replace(probes[np.argsort(errors[1])[:1]], linear=base.linear)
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

    def _coefficients(self, basis: Basis, estimate: Estimate) -> Array:
        """Return those of an estimate, by moving from one point."""
        base, deriv, smooths = self._base, self.deriv, self.estimation.specification.smooths
        # Terms may share a predictor, so each is moved by itself.
        several = len(basis.grids) > 1
        terms = [deriv._replace(term=each.term.name) for each in smooths] if several else [deriv]
        parts = [
            grid.through(estimate(grid.knots(base), term) - estimate(base, term))
            for grid, term in zip(basis.grids, terms, strict=False)
        ]
        level = estimate(base, deriv)
        moves = [estimate(at, deriv) - level for at in basis.moves(base)]
        return np.concatenate([level, *parts, *moves])

    def _reduced(self, basis: Basis, roots: list[Array], **others: Any) -> Errors:
        """Return the errors without the directions that hold next to none of any variance."""
        # Those of the rows count too, in which collinear columns cancel.
        rows, kept = basis.matrix(self._rows), []
        for root in roots:
            every = np.vstack([root, np.nan_to_num(rows @ root)])
            every = (every / (np.linalg.norm(every, axis=1, keepdims=True) + 1e-300)).astype("f4")
            vectors = np.linalg.eigh(every.T @ every)[1]
            lost = np.square(every @ vectors).cumsum(axis=1).max(axis=0)
            kept.append(root @ vectors[:, lost > 2e-3])
        sizes = np.linalg.norm(kept[0], axis=1)
        unit = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
        # Half precision serves where nothing cancels, and all is in its range.
        half = len(basis.grids) == 1 and not len(basis.steps) and sizes.max() < 1e3 * unit
        return Errors(
            basis, [(each / unit).astype("f2" if half else "f4") for each in kept], unit, **others
        )

    def _detailed(self, errors: Errors) -> Errors:
        """Return the errors with their details, by least squares on the knots and on some rows."""
        from scipy.sparse.linalg import lsqr

        estimation, fit, basis = self.estimation, self.estimation.fit, errors.basis
        # A quarter of the rows are shuffled by column, to bring in unusual combinations too.
        mixed, rng = self._rows[np.arange(len(self._rows))], np.random.default_rng(0)
        for each in (mixed.x, mixed.codes):
            each[::4] = rng.permuted(each[::4], axis=0)
        parts = [*(grid.knots(self._base) for grid in basis.grids), *basis.moves(self._base), mixed]
        at = Points.joined([replace(each, linear=np.asarray(each.linear)) for each in parts])
        if self.deriv != VALUE:
            at.linear[:] = self._base.linear  # type: ignore[index]
        _, variance, df, n_eff = np.swapaxes(self._pointwise(at), 0, 1)
        rows, raw = errors.columns(at)
        with np.errstate(all="ignore"):
            variance = variance + 1e-300
            found = {
                "variance": np.log(variance / raw),
                "df": 1 / df,
                "n_eff": np.log(n_eff * variance),
                "extrapolated": 1.0 * Query(at).extrapolated(fit.base),
            }
            if self.deriv == VALUE and not self.apart:
                noise = estimation.inference.noise_variance(at)[0]
                found["noise"] = np.log(np.broadcast_to(noise, len(at)) + 1e-300)
                if (
                    isinstance(fit, LikelihoodFit)
                    and fit.response.has_zeros
                    and not estimation.on_knots
                ):
                    found["trials"] = np.log(fit.trials(at))

        def solve(values: Array) -> Array:
            used = np.flatnonzero(np.isfinite(values + rows.sum(axis=1)))
            level = np.zeros(rows.shape[1])
            level[0] = np.median(values[used]) if len(used) else np.nan
            return level + lsqr(rows[used], values[used] - level[0], 1e-3, iter_lim=300)[0]

        details = {k: np.apply_along_axis(solve, 0, v.T).astype("f4") for k, v in found.items()}
        return errors._replace(details=details)

    # On knots the fit is in this form already

    def _knots(self, smoother: Smoother) -> list[Grid]:
        terms = (each.term for each in self.estimation.specification.smooths)
        grids = [knots_of(smoother, term) for term in terms if self.deriv.term in (None, term.name)]
        return [grid._replace(by_number=None) for grid in grids] if self.deriv.order else grids

    def _on_knots(self) -> tuple[Table, Errors]:
        smoother, covariance = self._smoothers[0], self.estimation.inference.covariance
        basis, y = self._basis(self._knots(smoother)), self.estimation.fit.working.y
        meat, values, roots = _root(covariance.meat(smoother.design)), [], []
        for each in self._smoothers:
            values.append(self._coefficients(basis, partial(_applied, each, y)))
            roots.append(self._coefficients(basis, each.solved_basis) @ meat)
        design, own = smoother.design, np.zeros(len(values[0]) - sum(basis.levels))
        for j, (codes, *_) in enumerate(design.factors if basis.levels else ()):
            w, levels = design.weights, np.arange(codes.max() + 1)
            variances = np.bincount(codes, w * w * covariance.v) / np.bincount(codes, w) ** 2
            # The part of an effect that is correlated with X̃'Wy joins the roots.
            loads = (
                design.cross_covariance(covariance.v, j)(Levels.of(levels)) @ np.linalg.pinv(meat).T
            )
            shared = np.square(loads).sum(axis=1) + 1e-300
            for root in roots:
                root[len(own) + levels] += loads * np.sqrt(variances / shared).clip(max=1)[:, None]
            own = np.r_[own, np.maximum(variances - shared, 1e-9 * variances)]
        return Table(basis, np.transpose(values)), self._reduced(basis, roots, own=own)

    # On the rows it is interpolated, between knots that are checked

    def _refined(self, estimate: Estimate, most: int) -> Iterator[tuple[Table, float]]:
        """Yield tables of ever more knots, up to about `most`, each with its error."""
        data, points = self.estimation.data, self.estimation.ruler.points
        count, levels = points.x.shape[1], [len(each.levels) for each in data.factors]
        cells = points.codes[np.unique(points.groups(), return_index=True)[1]]
        if np.prod(levels, dtype=float) <= 2 * len(cells):
            cells = np.array([*product(*map(range, levels))], np.intp)
        most = int(np.clip((most / len(cells)) ** (1 / count), 4, sizes.MAX_GRID_POINTS))
        # Along a few curves more knots cost little, and follow the intervals' width too.
        side = max(round(32 / count**1.5), 4, (count == 1) * sizes.GRID_POINTS // len(cells))
        # A window that is wide along one predictor needs more of the knots along the others.
        shares = np.array(self.estimation.window.aspect or [1.0] * count) ** -tuning.FILLED_POWER
        shares /= shares.prod() ** (1 / count)
        probes, errors = self._probes
        exact = estimate(probes, VALUE).T
        # A fit without noise is held to a share of its range.
        known = exact[np.isfinite(exact)]
        least = 1e-4 * (known.std() if len(known) else 0) + 1e-9 * np.abs(exact) + 1e-300
        while True:
            counts = np.rint(min(side, most) * shares).astype(int).clip(4)
            axes = [[*map(_axis, points.ranked, counts)]] * len(cells)
            grid = Grid([*range(count)], [*range(len(levels))], None, None, cells, axes, 4)
            table = Table(basis := self._basis([grid]), self._coefficients(basis, estimate))
            gaps = np.abs(table.at(probes) - exact) / np.fmax(errors[: len(exact)], least)
            gaps = np.where(np.isnan(exact), 0, np.nan_to_num(gaps, nan=np.inf)).max(axis=0)
            worst, usual = np.quantile(gaps, [0.99, 0.95], method="lower")
            yield table, usual
            if worst < AIM or side >= most:
                return
            side = round(side * 2 ** (1 / count**0.5))

    def _centred(self, whole: Table) -> tuple[Table, Errors]:
        assert whole.errors is not None
        values, base = whole.values.copy(), self._base
        values[0] += (
            self._values(base, self.deriv)[0] - replace(self, deriv=VALUE)._values(base, VALUE)[0]
        )
        means = np.nan_to_num(whole.errors.basis.matrix(self._rows).mean(axis=0))
        return whole._replace(values=values), whole.errors._replace(means=means)

    def _on_rows(self, basis: Basis) -> Errors:
        estimation, knots = self.estimation, basis.grids[0].knots(self._base)
        pairs, covariance = len(knots) * self._smoothers[0].nobs, estimation.inference.covariance
        # Cells keep what clusters share only if those are of one way, and their rows are at hand.
        pools = estimation.errors.cov_type != "cluster" or isinstance(covariance, Sandwich)
        exact = pairs <= sizes.STORED_PAIRS * (1 if pools else 4)
        covs = (self._covariance(each, knots, basis.steps, exact) for each in self._smoothers)
        roots = [np.pad(_root(cov), [(1, 0), (0, 0)]) for cov in covs]
        return self._reduced(basis, roots, compares=exact or pools)

    def _covariance(self, smoother: Any, knots: Points, steps: Array, exact: bool) -> Array:
        """Return that of the estimates at the knots, and of a step in each linear column."""
        covariance = self.estimation.inference.covariance
        slopes = smoother.coefficient_rows * steps[:, None]
        if exact:
            return covariance.of(np.vstack([np.nan_to_num(smoother.matrix(knots)), slopes]))[0]
        local = smoother.local()
        size = sizes.BAND_CELLS // (1 if local.on_line else 8)
        cov = Correlations.of(local, covariance, size).matrix(Target(knots, VALUE))
        variance = covariance.spread(local, knots, covariance.v, VALUE).variance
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
    by, cells, axes, kept = [] if term.by_factor is None else [term.by_factor], [], [], []
    for curve in smoother.curves:  # type: ignore[attr-defined]
        for codes in np.unique(curve.knots.codes, axis=0) if curve.term == term else ():
            cells.append([*codes, *[curve.level] * len(by)])
            axes.append(list(curve.axes))
            kept += [curve.lattice.kept] if len(term.numeric) > 1 else []
    columns, splines = (list(term.numeric), [*term.factors, *by]), (3, kept) if kept else (2,)
    return Grid(*columns, term.by_number, term.period, np.array(cells, np.intp), axes, *splines)


def _applied(smoother: Smoother, y: Array, at: Points, deriv: Deriv) -> Array:
    return smoother.apply(at, y, deriv)


def _axis(ranked: Array, count: int) -> Array:
    """Return knots that hold all of a few values, or else follow the range and the quantiles."""
    if len(values := distinct(ranked)) <= min(count, sizes.DISCRETE_VALUES, len(ranked) / 2):
        gaps, steps = len(values) - 1, -(-(count - 1) // (len(values) - 1))
        return np.interp(np.arange(gaps * steps + 1) / steps, np.arange(gaps + 1), values)
    marks = np.unique(np.quantile(ranked[:: len(ranked) // 4096 + 1], np.linspace(0, 1, 18)))
    marks = np.unique(np.r_[ranked[0], marks[1:-1], ranked[-1]])
    passed = np.linspace(0, 1, len(marks)) + (marks - marks[0]) / np.ptp(marks)
    return np.interp(np.linspace(0, 2, count), passed, marks)


def _root(cov: Array) -> Array:
    """Return an R for which RR' is a covariance, with as many columns as its rank."""
    from scipy.linalg.lapack import dpstrf

    cov = np.nan_to_num(cov)
    lower, pivots, rank, _ = dpstrf(rescaled(cov, np.ones(len(cov))), tol=1e-12, lower=1)
    return np.tril(lower)[np.argsort(pivots), :rank] * np.sqrt(np.diag(cov).clip(0))[:, None]
