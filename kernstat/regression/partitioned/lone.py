"""Fit one smooth to a Dask frame: sum its cells, fit their nodes, and sum the residuals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Chunk, Points, effective_count
from kernstat.common.columns import scaled, sparse_rows
from kernstat.data.clock import Ticks
from kernstat.data.partitioned.sums import Sums
from kernstat.inference.covariance import Covariance, Spread, rescaled
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import Response
from kernstat.inference.pointwise import Inference
from kernstat.inference.sandwich import cluster_df
from kernstat.regression.estimation import Estimation, Summed
from kernstat.regression.losses.base import Observations, is_binary
from kernstat.regression.partitioned.cells import Cells, Nodes, Planes, Pooling, Unions
from kernstat.regression.partitioned.dependence import ClusterScores, cluster_meat, measure_clusters
from kernstat.regression.partitioned.job import Census, Job
from kernstat.regression.partitioned.scores import Likelihood, heavy_factor
from kernstat.regression.results.partitioned import Carried
from kernstat.regression.smoothness import choose
from kernstat.regression.specification import Specification
from kernstat.regression.terms import RowTerms, local_smoother
from kernstat.selection.select import Selection
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.cells import locate
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.knots.design import gram, quadratic
from kernstat.smoothers.knots.surface import curve_of
from kernstat.smoothers.knots.terms import Curve, Term
from kernstat.smoothers.pilots import pilot


def fits_on_cells(model: Specification) -> bool:
    """Return whether the cells of a model's one smooth hold all that its fit needs."""
    response, data = Response(model.loss.family), model.data
    rates = response.name == "Poisson" and response.is_log
    alone = model.is_plain and not (data.linear_names or model.loss.estimated)
    return alone and (data.offset is None or rates)


def fit_smooth(job: Job) -> tuple[Estimation, Carried]:
    """Return the fit to the cells' nodes, and what predicts on the workers."""
    model: Specification = job.model.specification
    sample, smooth, response = model.data, model.smooths[0], Response(model.loss.family)
    count = sizes.PARTITIONED_CELLS << (len(sample.numeric) - 1)
    pooling = Pooling.over(sample.points, count, fourth=bool(job.possible_times))
    unions = (
        Unions.over(sample.points) if job.is_clustered and not smooth.options.is_settled else None
    )
    centre = float(np.median(job.model.endog)) if response.is_least_squares else 0.0
    sums = job.rows.total(partial(_measure, pooling, unions, job.census, centre))
    cells, (errors, time) = pooling.cells(sums), job.errors(sums)
    ruler = local_smoother(smooth, cells.ruler(), exact=False)[0]
    shape = _limits(response, sample.y), job.rows_per_place(sample.points)

    def fit_to(nodes: Nodes) -> Fit:
        smoother = ruler.reduced(nodes.points, nodes.weights)
        return replace(
            model.loss.on_rows(smoother, nodes.y + centre, None, False), within=nodes.within
        )

    nodes = cells.nodes(*shape, 1.0)
    likelihood = Likelihood.near(response, nodes.y + centre, nodes.weights, None)
    if time is not None:
        errors = replace(errors, groups=nodes.time_blocks(time.axis, sizes.FINE_CELLS))
    selection = Selection(smooth.options.window)
    if not smooth.options.is_settled:
        heavy = job.heavy(likelihood, lambda at: pilot(fit_to(nodes)).predict(at))
        some, groups = (
            unions.nodes(sums["unions"], *shape, heavy)
            if unions
            else (cells.nodes(*shape, heavy), errors.groups)
        )
        selection = choose(fit_to(some), smooth.options, job.assumed(errors, groups))
    fit, ruler = fit_to(nodes).with_window(selection.window), ruler.but(window=selection.window)
    residuals = _residuals(Inference(fit, errors), likelihood, cells, nodes, ruler, time)
    fit, sums = _with_totals(job, fit, residuals, cells.labels[nodes.cells])
    given, note = (
        _clustered(fit, errors, residuals.curve, sums) if residuals.curve else (None, None)
    )
    summed = Summed(
        Inference(fit, errors, given),
        ruler,
        note,
        f"{len(cells.counts):,} cells",
        "points are means of cells",
        _means(cells, centre, residuals, sample.y),
    )
    model = replace(model, data=job.data(fit.nobs))
    estimation = Estimation(model, errors, RowTerms(model), [selection], summed)
    return estimation, Carried(residuals.fitted, replace(fit).predict)


def _measure(
    pooling: Pooling, unions: Unions | None, census: Census, centre: float, chunk: Chunk
) -> Sums:
    y, weights = chunk.y, chunk.weights
    if chunk.offset is not None:
        # Poisson counts tell the same as their rates do, under weights times the exposure.
        exposure = np.exp(chunk.offset)
        y, weights = y / exposure, exposure if weights is None else weights * exposure
    columns = [y - centre], weights, chunk.counts
    sums = Sums(pooling.measure(chunk.points, *columns) | census.measure(chunk))
    if unions is not None:
        sums["unions"] = unions.measure(chunk.points, chunk.first_way, *columns)
    return sums


def _limits(response: Response, y: Any) -> tuple[float, float]:
    """Return the responses that a family allows."""
    if response.is_least_squares:
        return -np.inf, np.inf
    return y.min(), 1.0 if response.name == "Binomial" else np.inf


@dataclass(frozen=True, eq=False)
class _Residuals:
    """The pass that sums the residuals of a fit.

    Attributes
    ----------
    likelihood, fitted : Likelihood, Planes
        The family and the fit.
    gap, curve : ndarray, Curve
        With clusters: by how much the fit exceeds the corrected one in each cell, and knots
        between which its weights are nearly linear.
    blocks : (int, ndarray), optional
        The column of time and the starts of its blocks, where those serve as clusters.
    """

    likelihood: Likelihood
    fitted: Planes
    gap: Any = None
    curve: Curve | None = None
    blocks: tuple[int, Array] | None = None

    def __call__(self, chunk: Chunk) -> Sums:
        labels = self.fitted.grid.labels(chunk.points)
        terms = self.fitted(chunk.points, labels)
        scores = self.likelihood.scores(chunk, terms)
        sums = self.likelihood.measure(chunk, terms, scores)
        if chunk.weights is not None or chunk.offset is not None:
            sums["heavy"] = scores.heaviness(labels, self.fitted.grid.size)
        if self.blocks is not None:
            axis, starts = self.blocks
            way = np.arange(len(starts), dtype=np.uint64), locate(starts, chunk.points.x[:, axis])
            chunk = chunk._replace(clusters=(way,))
        if self.curve is not None:
            gap = self.gap.take(labels) * (
                1.0 if scores.information is None else scores.information
            )
            x, scores = _basis(self.curve, chunk.points), scores._replace(score=scores.score + gap)
            sums |= {
                "meat": gram(x, scores.total * scores.score),
                **measure_clusters(chunk, x, scores),
            }
        return sums


def _basis(curve: Curve, at: Points) -> Any:
    return sparse_rows(*curve.basis(at), curve.size)


def _residuals(
    inference: Inference,
    likelihood: Likelihood,
    cells: Cells,
    nodes: Nodes,
    ruler: Smoother,
    time: Ticks | None,
) -> _Residuals:
    # Along a line it is quick to fit at every node, and not to interpolate.
    fitted = inference.fit.predict(nodes.points if ruler.on_line else None)
    blocks, x, codes = None, ruler.points.x, ruler.points.codes
    if time is not None and x.shape[1] > 1:
        # Cells hide how the other predictors move with the errors, which blocks of time show.
        count = int(min(inference.fit.nobs**0.5, sizes.SMALL_ROWS))
        blocks = time.axis, np.unique(np.quantile(x[:, time.axis], np.arange(count) / count))
    elif inference.errors.cov_type != "cluster":
        return _Residuals(likelihood, cells.planes(nodes, fitted))
    gap = np.nan_to_num(fitted - inference.residuals.raw.fitted)
    gap /= np.bincount(nodes.cells)[nodes.cells]
    gaps = np.bincount(cells.labels[nodes.cells], gap, cells.pooling.grid.size)
    term = Term("", tuple(range(x.shape[1])), tuple(range(codes.shape[1])))
    curve = curve_of(term)(term, 0, ruler).with_window(ruler.window, sizes.SCORE_KNOTS).portable()
    return _Residuals(likelihood, cells.planes(nodes, fitted), gaps, curve, blocks)


def _with_totals(job: Job, fit: Fit, residuals: _Residuals, labels: Array) -> tuple[Fit, Sums]:
    """Return the fit with the last pass's sums. An unknown dispersion takes a second pass."""
    sums, likelihood, trace = job.rows.total(residuals), residuals.likelihood, float(fit.hat.sum())
    if likelihood.needs_scale:
        likelihood = likelihood.updated(sums, trace)
        sums = job.rows.total(replace(residuals, likelihood=likelihood))
    within: Any = fit.within
    if "heavy" in sums:
        within = within._replace(heavy=heavy_factor(sums["heavy"])[labels])
    totals = likelihood.totals(sums, trace, float(fit.working.norms.sum()))
    return replace(fit, within=within, totals=totals), sums


def _means(
    cells: Cells, centre: float, residuals: _Residuals, y: Any
) -> tuple[Points, Observations]:
    """Return the cells' own means, to plot."""
    at, means = cells.centres, cells.moments.mean[:, -1] + centre
    rows = Observations(means, weights=cells.moments.mass, binary=is_binary(y))
    if at.x.shape[1] == 1:
        return at, rows
    fitted = residuals.likelihood.response.mean(residuals.fitted(at, cells.labels))
    caption = "points are partial residuals"
    return at, rows._replace(values=means - fitted, caption=caption, about_curve=True)


def _clustered(fit: Fit, errors: ErrorModel, curve: Curve, sums: Sums) -> tuple[Covariance, str]:
    """Return the covariance of the nodes under clusters, and what it allows for."""
    base, basis = fit.working.base, _basis(curve, fit.base.points)
    products = gram(basis, 1 / base.unit_variance)
    norm = np.sqrt(np.diag(products)) + 1e-150
    inverse = np.linalg.pinv(products / norm / norm[:, None], 1e-9, hermitian=True)
    inverse *= np.outer(*[(norm > 1e-100) / norm] * 2)
    solver = cache(lambda: np.nan_to_num(base.sparse(curve.knots) @ basis @ inverse))
    meat = cluster_meat(sums, np.ones(curve.size), solver if errors.bias_correction else None)
    v = Inference(fit, replace(errors, cov_type="HC0")).covariance.v
    excess = [each - sums["meat"] for each in meat.matrices]
    parts = {"basis": basis, "inverse": inverse, "excess": excess, "mass": meat.mass}
    if errors.cov_type == "cluster":
        source = Inference(fit, errors).residuals.raw
        clusters = ClusterScores(sums, np.ones(curve.size), basis, source, [slice(None)])
        return _Projected(v, meat.df, clusters=clusters, **parts), meat.note
    note = f"Standard errors allow for serial dependence in the order of {errors.time}."
    return _Projected(v, meat.df, least=Inference(fit, errors).covariance, **parts), note


@dataclass(frozen=True, eq=False, kw_only=True)
class _Projected(Covariance):
    """Independent nodes, and what clusters add to the totals at some knots.

    Attributes
    ----------
    basis, inverse : sparse array, ndarray
        B and G, for which GB'l is what an estimate takes of those totals.
    excess : sequence of ndarray
        What is added to their covariance; and then any other estimates of that, of which a
        variance takes the greatest.
    mass : ndarray or None
        The clusters' weights at the knots, if they are few.
    least : Covariance, optional
        Another covariance, below whose variances none falls.
    clusters, shares : ClusterScores, ndarray, optional
        What gives the clusters' totals under a null model; and under one, those totals.
    """

    basis: Any
    inverse: Array
    excess: Sequence[Array]
    mass: Array | None
    least: Covariance | None = None
    clusters: ClusterScores | None = None
    shares: Array | None = None

    def _with_excess(self, own: Array, rows: Any) -> tuple[Array, Array, Array]:
        """Return the variances of some rows l, their degrees of freedom, and their knots' part."""
        knots = np.nan_to_num(rows @ self.basis @ self.inverse)
        added = np.max([quadratic(knots, each) for each in self.excess], axis=0)
        df = np.full(len(knots), self.df)
        if self.mass is not None:
            df = cluster_df(effective_count(np.abs(knots @ self.mass.T)), len(self.mass) - 1)
        return np.maximum(own + added, 0.01 * own), df, knots

    def by_rows(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        _, variance, df, _ = found = super().by_rows(smoother, at, y, deriv)
        for block in smoother.rows(at or smoother.points, deriv) if len(df) else ():
            some, rows = block.points, block.sparse(smoother.nobs)
            variance[some], df[some], _ = self._with_excess(variance[some], rows)
        if self.least is not None:
            np.fmax(variance, self.least.by_rows(smoother, at, y, deriv).variance, out=variance)
        return found

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        cov = super().of(rows)[0]
        variances, df, knots = self._with_excess(np.diag(cov), rows)
        if self.least is not None:
            variances = np.fmax(variances, np.diag(self.least.of(rows)[0]))
        return rescaled(cov + knots @ self.excess[0] @ knots.T, variances), df.clip(max=self.df)

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a design on the nodes."""
        knots = self._taken_by(design)
        return super().of_design(design) + knots @ self.excess[0] @ knots.T

    def _taken_by(self, design: Any) -> Array:
        """Return what X'Wy takes of the totals at the knots."""
        return design.summed(scaled(self.basis, design.weights).T.tocsr()).T @ self.inverse

    def under_null(self, resid: Array) -> Covariance | None:
        """Return the covariance from the clusters' totals of a null model's residuals."""
        if self.clusters is None:
            return None
        matrix, shares = self.clusters.about(resid)
        return replace(self, excess=[matrix - self.clusters.sums["meat"]], shares=shares)

    def unshrunk(self, design: Any, basis: Array) -> Covariance:
        """Return the covariance with the level that a null's `basis` took from a large cluster."""
        assert self.clusters is not None
        gain, shares = self.clusters.unshrunk(self.shares, basis @ self._taken_by(design))
        return replace(self, excess=[self.excess[0] + gain], shares=shares)

    def units(self, design: Any) -> Array | None:
        """Return each cluster's share of X'W times those residuals, if they are few."""
        return None if self.shares is None else self.shares @ self._taken_by(design).T

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return self._with_excess(super().contrast(rows), rows)[0]
