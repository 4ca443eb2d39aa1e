"""Fit one smooth to a Dask frame: sum its cells, fit their nodes, and sum the residuals."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Chunk, Points
from kernstat.data.partitioned.sums import Sums
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import Response
from kernstat.inference.pointwise import Inference
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.base import is_binary
from kernstat.regression.losses.likelihood import LikelihoodFit
from kernstat.regression.partitioned.cells import Cells, Nodes, Pooling
from kernstat.regression.partitioned.curve import PooledInference, Residuals, knots_for
from kernstat.regression.partitioned.dependence import Dependence
from kernstat.regression.partitioned.model import Job
from kernstat.regression.partitioned.scores import Likelihood
from kernstat.regression.partitioned.stand_ins import errors_on, remarks
from kernstat.regression.results.partitioned import Carried
from kernstat.regression.smoothness import choose
from kernstat.regression.specification import Specification
from kernstat.regression.terms import RowTerms, local_smoother
from kernstat.report.views import Observations
from kernstat.selection.select import Selection
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.order import Order


def fits_on_cells(model: Specification) -> bool:
    """Return whether the cells of a model's one smooth hold all that its fit needs."""
    response, data = Response(model.loss.family), model.data
    rates = response.name == "Poisson" and response.is_log
    alone = model.is_plain and not (data.linear_names or model.loss.estimated)
    return alone and (data.offset is None or rates)


def _measure(pooling: Pooling, centre: float, chunk: Chunk) -> Sums:
    y, weights = chunk.y, chunk.weights
    if chunk.offset is not None:
        # Poisson counts tell the same as their rates do, under weights times the exposure.
        exposure = np.exp(chunk.offset)
        y, weights = y / exposure, exposure if weights is None else weights * exposure
    return pooling.measure(chunk.points, [y - centre], weights, chunk.counts, chunk.first_way)


def fit_smooth(
    job: Job, errors: ErrorModel, dependence: Dependence | None
) -> tuple[Estimation, Carried]:
    """Return the fit on the cells' nodes, and what predicts on the workers."""
    specification, sample = job.model.specification, job.model.data
    (smooth,), response = specification.smooths, Response(specification.loss.family)
    options, d = smooth.options, len(sample.numeric)
    pooling = Pooling.over(sample.points, sizes.PARTITIONED_CELLS << (d - 1))
    centre = float(np.median(sample.y)) if response.is_least_squares else 0.0
    cells = pooling.cells(job.rows.total(partial(_measure, pooling, centre)))

    nodes = cells.nodes(_limits(response, sample.y), errors.sampled)
    nodes = nodes._replace(y=nodes.y + centre)
    ruler = local_smoother(smooth, cells.ruler(), exact=False)[0]
    on_nodes = ruler.reduced(nodes.points, nodes.weights)
    fit = specification.loss.on_rows(on_nodes, nodes.y, None, False)
    fit = replace(fit, on_cells=True) if isinstance(fit, LikelihoodFit) else fit
    assumed, selection = errors_on(cells, nodes, errors, dependence), Selection(options.window)
    if assumed.cov_type == "HAC":
        # The nodes of a trend are a series of their own, which needs no blocks.
        errors, dependence = replace(errors, time=sample.numeric[0].name), None
    if not options.is_settled:
        selection = choose(fit, options, assumed)
    fit, ruler = fit.with_window(selection.window), ruler.but(window=selection.window)

    trace = float(fit.hat.sum())
    residuals = _residuals(Inference(fit, errors), response, cells, nodes, ruler)
    if dependence:
        blocked = dependence.blocked(ruler.points.x, trace)
        residuals = replace(residuals, dependence=blocked, curve=knots_for(ruler))
    residuals, sums = _summed(job, residuals, trace)
    null = residuals.likelihood.adopt(fit, sums, trace, float(fit.working.norms.sum()))

    errors = replace(errors, groups=assumed.groups)
    inference = PooledInference(
        fit, errors, cells=cells, nodes=nodes, ruler=ruler, residuals=residuals, sums=sums
    )
    specification = replace(specification, data=job.data(sums["nobs"]))
    estimation = Estimation(specification, errors, RowTerms(specification), [selection])
    estimation.fit, estimation.inference, estimation.ruler = fit, inference, ruler
    said = remarks(inference.note, f"{len(cells.counts):,} cells", "points are means of cells")
    estimation.remarks = said._replace(shown=_means(cells, centre, residuals, sample.y))
    estimation.order, estimation.null_loss = Order(None), null
    return estimation, Carried(residuals.fitted, replace(fit).predict)


def _residuals(
    inference: Inference, response: Response, cells: Cells, nodes: Nodes, ruler: Smoother
) -> Residuals:
    """Return the pass that sums the residuals of a fit to nodes, were the rows independent."""
    fit, working = inference.fit, inference.fit.working
    finer = type(working)(inference.centre(), working.y)
    # Along a line it is quick to fit at every node, and not to interpolate.
    fitted = fit.predict(nodes.points if ruler.on_line else None)
    gap = np.nan_to_num(fitted - finer.fitted) * inference.errors.bias_correction
    gap /= np.bincount(nodes.cells)[nodes.cells]
    gaps = np.bincount(cells.labels[nodes.cells], gap, cells.pooling.grid.size)
    likelihood = Likelihood.near(response, nodes.y, nodes.weights, None)
    return Residuals(likelihood, cells.planes(nodes, fitted), gaps)


def _summed(job: Job, residuals: Residuals, trace: float) -> tuple[Residuals, Sums]:
    """Return the last pass and its sums. A second is needed where the dispersion is unknown."""
    sums = job.rows.total(residuals)
    if not residuals.likelihood.needs_scale:
        return residuals, sums
    residuals = replace(residuals, likelihood=residuals.likelihood.updated(sums, trace))
    return residuals, job.rows.total(residuals)


def _means(
    cells: Cells, centre: float, residuals: Residuals, y: Any
) -> tuple[Points, Observations]:
    """Return the cells' own means to plot, since the nodes' responses are partly made up."""
    at, means = cells.centres, cells.moments.mean[:, -1] + centre
    rows = Observations(means, weights=cells.moments.mass, binary=is_binary(y))
    if at.x.shape[1] == 1:
        return at, rows
    fitted = residuals.likelihood.response.mean(residuals.fitted(at, cells.labels))
    return at, rows._replace(
        values=means - fitted, caption="points are partial residuals", about_curve=True
    )


def _limits(response: Response, y: Any) -> tuple[float, float]:
    """Return the responses that a family allows."""
    if response.is_least_squares:
        return -np.inf, np.inf
    return y.min(), 1.0 if response.name == "Binomial" else np.inf
