"""An additive model whose X'WX and X'Wy are sums over all the rows, and whose rows are a sample."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Chunk, Points
from kernstat.common.lazy import cached_property
from kernstat.data.clock import Ticks
from kernstat.data.partitioned.sums import Sums
from kernstat.inference.covariance import Covariance
from kernstat.inference.errors import ErrorModel
from kernstat.inference.times import Trend
from kernstat.inference.variance import variance_function
from kernstat.regression.losses.likelihood import AdditiveFit
from kernstat.regression.partitioned.cells import Pooling, Unions
from kernstat.regression.partitioned.dependence import (
    ClusterScores,
    SeriesRows,
    TiedRows,
    cluster_meat,
    measure_clusters,
)
from kernstat.regression.partitioned.job import Census
from kernstat.regression.partitioned.scores import Likelihood, Scores
from kernstat.smoothers.cells import locate
from kernstat.smoothers.fit import LinearFit, Within
from kernstat.smoothers.knots.design import Design, gram, quadratic
from kernstat.smoothers.knots.layout import Layout
from kernstat.smoothers.knots.smoother import AdditiveSmoother


@dataclass(frozen=True, eq=False)
class Predictor:
    """The sum of the terms, Xθ plus a `level`, in a form that is light to send."""

    layout: Layout
    theta: Array
    level: float

    @classmethod
    def of(cls, fit: LinearFit) -> Predictor:
        """Return that of a fit."""
        smoother = cast(AdditiveSmoother, fit.smoother)
        theta = smoother.solver @ smoother.design.totals(fit.y)
        return cls(smoother.layout.portable(), theta, float(fit.y[0]))

    def __call__(self, at: Points) -> Array:
        """Return the value at some points."""
        return self.layout.basis(at) @ self.theta + self.level

    def curve(self, j: int, at: Points) -> Array:
        """Return one curve at some of its own predictors' values."""
        return self.layout.curves[j].interpolate(at, self.theta[self.layout.slices[j]])

    def move_from(self, other: Predictor) -> Array:
        """Return the change in θ from another on the same knots, with that in the level."""
        move = self.theta - other.theta
        move[self.layout.one] += self.level - other.level
        return move

    def on(self, layout: Layout) -> Predictor:
        """Return nearly the same function on other knots."""
        theta, old = np.empty(layout.linear.stop), self.layout
        theta[layout.one :] = self.theta[old.one :]
        for j, (curve, own) in enumerate(zip(layout.curves, layout.slices, strict=True)):
            theta[own], theta[own.stop] = self.curve(j, curve.knots), self.theta[old.slices[j].stop]
        return Predictor(layout.portable(), theta, self.level)


@dataclass(frozen=True, eq=False)
class Step:
    """One pass over the rows, about the fit so far.

    Attributes
    ----------
    likelihood, predictor : Likelihood, Predictor
        The family and the fit.
    solves : bool
        Whether to sum the equations of a step of scoring.
    extra : ByCurve, ByTime, Report or None
        What else to sum.
    """

    likelihood: Likelihood
    predictor: Predictor
    solves: bool = True
    extra: ByCurve | ByTime | Report | None = None

    def __call__(self, chunk: Chunk) -> Sums:
        """Return the sums of some rows."""
        x = self.predictor.layout.basis(chunk.points)
        terms = x @ self.predictor.theta + self.predictor.level
        scores = self.likelihood.scores(chunk, terms)
        sums = Sums(nobs=scores.total_of(None), pearson=scores.total_of(scores.squares))
        if self.solves:
            counts = np.ones(len(terms)) if chunk.counts is None else chunk.counts
            sums |= {
                "gram": gram(x, scores.mass),
                "scores": x.T @ scores.total,
                "columns": x.T @ counts,
            }
        if isinstance(self.extra, Report):
            sums |= self.likelihood.measure(chunk, terms, scores)
        if self.extra is not None:
            sums |= self.extra.measure(chunk, x, scores, self.predictor)
        return sums


@dataclass(frozen=True, eq=False)
class ByCurve:
    """Sums the working residuals in cells along each curve, on which its window is chosen.

    Attributes
    ----------
    poolings, unions : list of Pooling, list of Unions or None
        Each curve's cells, and where rows are grouped, those that also part the groups.
    census, starts : Census, ndarray
        What else is counted, and the blocks of its first possible time, which serve as groups.
    """

    poolings: list[Pooling]
    unions: list[Unions | None]
    census: Census
    starts: Array

    def measure(self, chunk: Chunk, x: Any, scores: Scores, predictor: Predictor) -> Sums:
        """Return the sums of some rows."""
        sums, points, keys = self.census.measure(chunk), chunk.points, chunk.first_way
        if keys is None and any(self.unions):
            keys = locate(self.starts, points.x[:, self.census.times[0].axis]).astype(np.uint64)
        for j, curve in enumerate(predictor.layout.curves):
            term, resid, weights = curve.term, scores.residuals, scores.information
            if term.by_number is not None:
                by = np.where((by := points.x[:, term.by_number]) == 0, 1.0, by)
                resid, weights = resid / by, by * by * (1.0 if weights is None else weights)
            rows = term.own_rows(points, curve.level)
            own = [None if each is None else each[rows] for each in (weights, chunk.counts)]
            inner, columns = term.inner(points)[rows], [resid[rows]]
            sums[f"cells {j}"] = self.poolings[j].measure(inner, columns, *own)
            if (unions := self.unions[j]) is not None and keys is not None:
                sums[f"unions {j}"] = unions.measure(inner, keys[rows], columns, *own)
        return sums


@dataclass(frozen=True, eq=False)
class ByTime:
    """Sums the working response, less all terms but the curves of time, in cells along time."""

    time: Ticks
    name: Any
    pooling: Pooling

    @classmethod
    def over(cls, time: Ticks, sample: Points, name: Any) -> ByTime:
        """Return the cells, from a sample that holds every level and the extremes."""
        own = cls._points(time, sample)
        return cls(time, name, Pooling.over(own, 2 * sizes.PARTITIONED_CELLS, fourth=True))

    @staticmethod
    def _points(time: Ticks, points: Points) -> Points:
        return Points(
            points.x[:, [time.axis]], points.codes[:, list(time.factors)], points.x[:, :0]
        )

    def measure(self, chunk: Chunk, x: Any, scores: Scores, predictor: Predictor) -> Sums:
        """Return the sums of some rows."""
        trend = x @ (predictor.theta * predictor.layout.along(self.time.axis))
        own, y = self._points(self.time, chunk.points), scores.residuals + trend
        return Sums(times=self.pooling.measure(own, [y], scores.information, chunk.counts))

    def series(self, sums: Sums) -> SeriesRows:
        """Return the dependence that the sums show."""
        nodes = self.pooling.cells(sums["times"]).nodes((-np.inf, np.inf), 1.0, 1.0)
        x, groups = nodes.points.x[:, 0], nodes.points.groups()
        times = nodes.time_blocks(0, max(sizes.FINE_CELLS // (groups.max() + 1), sizes.UNIONS))
        trend = Trend(x, times, groups, nodes.y, nodes.weights, nodes.within)
        v = sums["pearson"] / sums["nobs"] / nodes.weights
        firsts = np.flatnonzero(np.diff(times, prepend=-1))
        starts = (x[firsts] + x[np.maximum(firsts - 1, 0)]) / 2
        lines = trend.timelines(v, np.zeros(len(v)))
        return SeriesRows(self.time, self.name, starts, lines, not trend.is_dated())


@dataclass(frozen=True, eq=False)
class Report:
    """Sums what the covariance of X'Wy needs.

    Attributes
    ----------
    errors, dependence : ErrorModel, TiedRows or SeriesRows or None
        What is assumed about the errors, and what was found.
    solver, variance : ndarray, ProductVariance
        G, which gives the rows' leverages, and the variance function of the sample.
    """

    errors: ErrorModel
    dependence: TiedRows | SeriesRows | None
    solver: Any = None
    variance: Any = None

    def on(self, fit: SummedFit) -> Report:
        """Return what reports on a fit."""
        found: Any = variance_function(fit.working, self.errors.weighting)
        variance = replace(found, layout=None)
        return replace(self, solver=fit.knots.solver, variance=variance)

    def measure(self, chunk: Chunk, x: Any, scores: Scores, predictor: Predictor) -> Sums:
        """Return the sums of some rows."""
        errors, information = self.errors, 1.0 if scores.information is None else scores.information
        if errors.cov_type == "cluster":
            return measure_clusters(chunk, x, scores)
        known, sums = errors.scale if errors.is_modelled else None, Sums()
        smooth = np.full(x.shape[0], known) if known else self.variance.given(x)
        if self.dependence is not None:
            roots = np.sqrt(smooth * information) * (1 if chunk.counts is None else chunk.counts)
            sums |= self.dependence.measure(chunk, x, roots, scores.total)
            sums["smooth"] = scores.total_of(smooth)
        if not errors.is_modelled:
            hat = quadratic(x, self.solver) * information
            shares = np.maximum(1 - hat, 1e-8)
            v = errors.row_variances(scores.squares, shares, hat, smooth, information)
            sums |= {"meat": gram(x, scores.mass * v), "variances": scores.total_of(v)}
        return sums

    def covariance(self, fit: SummedFit, sums: Sums) -> tuple[Covariance, str | None]:
        """Return the covariance of the errors, and any dependence that it allows for, in words."""
        errors, working, knots = self.errors, fit.working, fit.knots
        found = clusters = None
        if errors.cov_type == "cluster":
            level = 1.0 * (np.arange(len(knots.solver)) == knots.layout.one)
            pairs = zip(knots.curves, knots.layout.slices, strict=True)
            plain = [own for curve, own in pairs if curve.term.by_number is None]
            clusters = ClusterScores(
                sums, level, knots.layout.basis(knots.points[:]), working, plain
            )
            found = cluster_meat(
                sums, level, (lambda: knots.solver) if errors.bias_correction else None
            )
        elif errors.is_modelled:
            meat, scale = (errors.scale or working.scale) * knots.design.gram, 1.0
        else:
            level = errors.level(fit.nobs, working.delta1)
            meat, scale = sums["meat"] * level, sums["variances"] * level / sums.get("smooth", 1)
        if self.dependence is not None:
            found = self.dependence.meat(sums, meat, scale)
        meat, df = (found.matrices[0], found.df) if found else (meat, np.inf)
        meat = meat * bool(errors.scale or sums["pearson"])
        given = _Given(
            working.base.unit_variance, min(df, working.delta1), summed=meat, clusters=clusters
        )
        return given, found and found.note


@dataclass(frozen=True, eq=False, kw_only=True)
class _Given(Covariance):
    """The covariance of X'Wy as it was `summed`, which is all that is known of the rows."""

    summed: Array
    clusters: ClusterScores | None
    shares: Array | None = None

    def of_design(self, design: Any) -> Array:
        return self.summed

    def under_null(self, resid: Array) -> Covariance | None:
        if self.clusters is None:
            return None
        summed, shares = self.clusters.about(resid)
        return replace(self, summed=summed, shares=shares)

    def unshrunk(self, design: Any, basis: Array) -> Covariance:
        assert self.clusters is not None
        gain, shares = self.clusters.unshrunk(self.shares, basis)
        return replace(self, summed=self.summed + gain, shares=shares)

    def units(self, design: Any) -> Array | None:
        return self.shares


@dataclass(frozen=True, eq=False, kw_only=True)
class _SummedDesign(Design):
    """A design whose sums are those of all the rows.

    Attributes
    ----------
    sums : Sums
        X'WX, X'W times the working residuals, and the number of rows.
    predictor : Predictor
        The fit that those residuals are about. The working response is the only response.
    """

    sums: Sums
    predictor: Predictor

    @property
    def nobs(self) -> int:
        return round(self.sums["nobs"])

    @cached_property
    def means(self) -> Array:
        return self.sums["columns"] / self.nobs

    @cached_property
    def raw(self) -> Array:
        return self.sums["gram"]

    def totals(self, y: Array) -> Array:
        theta, level, ones = self.predictor.theta, self.predictor.level, self.predictor.layout.one
        return self.raw @ theta + self.sums["scores"] - (y[0] - level) * self.raw[ones]


@dataclass(frozen=True, eq=False, kw_only=True)
class SummedFit(AdditiveFit):
    """A fit on the sample's rows, which is one step of scoring, on all the rows, past another.

    Attributes
    ----------
    knots, working_y : AdditiveSmoother, ndarray
        The smoother with the sums of all the rows, and the sample's working response.
    """

    knots: AdditiveSmoother
    working_y: Array

    @classmethod
    def of(cls, fit: Any, predictor: Predictor, sums: Sums, counts: Array) -> SummedFit:
        """Take the step from a predictor, where each row of the sample stands for `counts`."""
        terms = predictor(fit.base.points)
        weights, resid = fit.response.linearise(fit.y, terms + fit.known_part)
        # A far row's working residual would cost the level its digits, were it the first.
        resid[0] = 0
        base = fit.base.reweighted(weights + 1e-12 * weights.mean())
        design = _SummedDesign(base.layout.x, base.weights, sums=sums, predictor=predictor)
        knots = replace(base, known_design=design)
        ones = np.ones(len(counts))
        within = Within(counts, ones, 0 * ones, counts - 1, ones, 2 * ones)
        parts = {name: getattr(fit, name) for name in ("base", "y", "offset", "response", "exact")}
        return cls(knots=knots, working_y=terms + resid, within=within, **parts)

    @cached_property
    def working(self) -> LinearFit:
        """The least squares fit to the working response."""
        return LinearFit(self.knots, self.working_y, within=self.within, totals=self.totals)
