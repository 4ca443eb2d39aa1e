"""An additive model whose X'WX and X'Wy are sums over all the rows, and whose rows are a sample."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from kernstat.common.arrays import Array, Chunk, Points
from kernstat.common.lazy import cached_property
from kernstat.data.partitioned.sums import Sums
from kernstat.inference.covariance import Covariance
from kernstat.inference.effects import Effects
from kernstat.inference.errors import ErrorModel
from kernstat.inference.variance import VarianceFunction
from kernstat.regression.additive_inference import AdditiveInference, OnKnots, pulled_squares
from kernstat.regression.losses.additive import AdditiveFit
from kernstat.regression.partitioned.cells import Pooling
from kernstat.regression.partitioned.dependence import Dependence, Meat
from kernstat.regression.partitioned.scores import Likelihood, Scores
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.knots.design import Design, gram, quadratic
from kernstat.smoothers.knots.layout import Layout
from kernstat.smoothers.knots.smoother import AdditiveSmoother
from kernstat.smoothers.knots.terms import Curve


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
class Report:
    """The sums behind the covariance.

    Attributes
    ----------
    errors, dependence : ErrorModel, Dependence or None
        What is assumed about the errors.
    pooled : bool
        Whether the rows' variances are drawn to the pooled one, as in a sum of smooths.
    solver : ndarray
        G, which gives the rows' leverages.
    """

    errors: ErrorModel
    dependence: Dependence | None
    pooled: bool
    solver: Any = None

    def measure(self, chunk: Chunk, x: Any, scores: Scores, scale: float) -> Sums:
        """Return the sums of some rows, given X and the pooled variance."""
        errors, v = self.errors, scores.squares
        sums = Sums(columns=x.T @ (np.ones(len(v)) if chunk.counts is None else chunk.counts))
        if self.dependence:
            sums |= self.dependence.measure(chunk, x, scores)
        if errors.cov_type == "cluster" or errors.is_modelled:
            return sums
        hat = quadratic(x, self.solver) * (1 if scores.information is None else scores.information)
        shares = np.maximum(1 - hat, 1e-8)
        if errors.cov_type.startswith("HC"):
            v = v / shares ** max(int(errors.cov_type[2]) - 1, 0)
        else:
            v = pulled_squares(errors, v, shares, hat, scale, self.pooled)
        return Sums(sums, meat=gram(x, scores.mass * v), variances=scores.total_of(v))


@dataclass(frozen=True, eq=False)
class Step:
    """One pass over the rows, about the fit so far.

    Attributes
    ----------
    likelihood, predictor : Likelihood, Predictor
        The family and the fit.
    solves : bool
        Whether to sum the equations of a step of scoring.
    poolings : tuple of Pooling
        The cells in which to sum the residuals for each curve, if any.
    report : Report or None
        What it takes to sum the statistics and the sandwich, if they are wanted.
    """

    likelihood: Likelihood
    predictor: Predictor
    solves: bool = True
    poolings: tuple[Pooling, ...] = ()
    report: Report | None = None

    def __call__(self, chunk: Chunk) -> Sums:
        """Return the sums of some rows."""
        layout, sums = self.predictor.layout, Sums()
        x = layout.basis(chunk.points)
        terms = x @ self.predictor.theta + self.predictor.level
        scores = self.likelihood.scores(chunk, terms)
        if self.solves:
            sums |= {"gram": gram(x, scores.mass), "scores": x.T @ scores.total}
        for j, pooling in enumerate(self.poolings):
            sums[f"cells {j}"] = _pooled(pooling, layout.curves[j], chunk, scores)
        if self.report is None:
            return Sums(sums, nobs=scores.total_of(None), pearson=scores.total_of(scores.squares))
        sums |= self.likelihood.measure(chunk, terms, scores)
        return Sums(sums, **self.report.measure(chunk, x, scores, self.likelihood.scale))


def _pooled(pooling: Pooling, curve: Curve, chunk: Chunk, scores: Scores) -> Sums:
    """Sum the working residuals over one curve's predictors."""
    term, points, weights = curve.term, chunk.points, scores.information
    rows, resid = term.own_rows(points, curve.level), scores.score
    resid = resid if weights is None else resid / (weights + 1e-300)
    if term.by_number is not None:
        by = np.where((by := points.x[:, term.by_number]) == 0, 1.0, by)
        resid, weights = resid / by, by * by * (1.0 if weights is None else weights)
    others = (None if v is None else v[rows] for v in (weights, chunk.counts, chunk.first_way))
    return pooling.measure(term.inner(points)[rows], [resid[rows]], *others)


@dataclass(frozen=True, eq=False, kw_only=True)
class _SummedDesign(Design):
    """A design whose sums are those of all the rows.

    Attributes
    ----------
    products : ndarray
        X'WX.
    sums, ones : ndarray
        X'W(y - `level`) for the working response, which is the only one; and X'W1.
    """

    products: Array
    sums: Array
    ones: Array
    level: float

    @cached_property
    def raw(self) -> Array:
        return self.products

    def totals(self, y: Array) -> Array:
        return self.sums - (y[0] - self.level) * self.ones


def summed(fit: AdditiveFit, predictor: Predictor, sums: Sums) -> AdditiveFit:
    """Return a fit to the sample that is one step of scoring, on all the rows, past a predictor."""
    base, fit = cast(AdditiveSmoother, fit.base), replace(fit)
    terms = predictor(base.points)
    weights, resid = fit.response.linearise(fit.y, terms + fit.known_part)
    smoother = base.reweighted(weights + 1e-12 * weights.mean())
    vars(smoother)["design"] = _SummedDesign(
        base.layout.x,
        1 / smoother.unit_variance,
        products=sums["gram"],
        sums=sums["gram"] @ predictor.theta + sums["scores"],
        ones=sums["gram"][base.layout.one],
        level=predictor.level,
    )
    # A far row's working residual would cost the level its digits, were it the first.
    resid[0] = 0
    vars(fit)["working"] = LinearFit(smoother, terms + resid)
    return fit


@dataclass(frozen=True, eq=False, kw_only=True)
class SummedInference(AdditiveInference):
    """An additive fit, with the `sums` of the pass that reported on it.

    `noise` is the variance along a lone smooth, for the intervals of new rows.
    """

    sums: Sums
    dependent: Dependence | None
    noise: VarianceFunction | None

    @cached_property
    def seasonality(self) -> None:
        """None: only a series in memory is searched for a pattern."""

    @cached_property
    def meat(self) -> Meat | None:
        """The covariance of X'Wy, if rows may be dependent."""
        if self.dependent is None:
            return None
        level = 1.0 * (np.arange(len(self.sums["columns"])) == self.smoother.layout.one)
        solver = (lambda: self.smoother.solver) if self.errors.bias_correction else None
        return self.dependent.meat(self.sums, level, solver, self.sums["squares"])

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance of the errors."""
        errors, working, sums = self.errors, self.fit.working, self.sums
        df = working.delta1
        if errors.is_modelled:
            meat = (errors.scale or working.scale) * self.smoother.design.gram
        elif self.meat and self.meat.matrices:
            meat, df = self.meat.matrices[0], self.meat.df
        elif errors.cov_type.startswith("HC"):
            meat = sums["meat"] * (sums["nobs"] / df if errors.cov_type == "HC1" else 1)
        else:
            meat = sums["meat"] * max(
                errors.least_scale * sums["nobs"] / (sums["variances"] + 1e-300), 1
            )
        v = working.base.unit_variance
        return OnKnots(v, df, whole=Covariance(v, df), meat=meat, nobs=round(sums["nobs"]))

    def coefficients(self) -> Effects:
        """Return the linear coefficients."""
        smoother = self.smoother
        rows = smoother.slopes
        params, root = rows @ smoother.design.totals(self.fit.working.y), rows @ self.meat_root
        return Effects(
            params,
            root @ root.T * bool(self.sums["pearson"]),
            np.full(len(rows), self.covariance.df),
            0,
        )

    def noise_variance(self, at: Points | None) -> tuple[Array | float, float]:
        """Return the variance, or dispersion, of a new row of weight 1, and its df."""
        errors = self.errors
        if errors.scale or self.noise is None or errors.cov_type == "nonrobust":
            return errors.scale or max(self.fit.working.scale, errors.least_scale), np.inf
        return np.maximum(self.noise(at and at.without_linear()), errors.least_scale), np.inf
