"""Fit a sum of terms to a Dask frame: start on the sample, and score on all the rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from kernstat import sizes
from kernstat.additive.fit import AdditiveFit
from kernstat.additive.smoother import AdditiveSmoother, DivergenceError
from kernstat.arrays import Array
from kernstat.fits.linear import LinearFit
from kernstat.inference.errors import ErrorModel
from kernstat.models.additive_windows import pilot_window, term_window, with_alpha
from kernstat.models.partitioned.model import Job
from kernstat.models.partitioned.stand_ins import errors_on, remarks
from kernstat.parallel import serial_blas
from kernstat.pooled.additive import Predictor, Report, Step, SummedInference, summed
from kernstat.pooled.cells import Cells, Pooling
from kernstat.pooled.curve import CellVariance
from kernstat.pooled.dependence import Dependence
from kernstat.pooled.scores import Likelihood
from kernstat.pooled.sums import Sums
from kernstat.results.additive import AdditiveResults
from kernstat.results.additive_estimation import AdditiveEstimation, Piece, Terms
from kernstat.results.partitioned import Carried
from kernstat.selection.select import Selection
from kernstat.smoothers.windows import Nearest, Window

MAX_PASSES = 15


def fit_terms(
    job: Job, model: Any, errors: ErrorModel, dependence: Dependence | None
) -> tuple[AdditiveResults, Carried]:
    """Return the results on the sample's rows, with the sums of all, and what predicts."""
    weighted, is_sum = job.rows.weighted(model.data), model is job.model
    assert weighted.y is not None
    terms = Terms(replace(model.specification, data=weighted), True)
    start, alpha = _on_sample(terms)
    likelihood = Likelihood.near(start.response, weighted.y, weighted.weights, weighted.offset)
    errors = replace(errors, selected=any(each.smooth.options.selector for each in terms.pieces))

    share = job.source.survey.nobs / len(weighted.points)
    terms = _with_pieces(terms, [p._replace(nobs=share * p.nobs) for p in terms.pieces])
    fit = terms.fit([terms.limited(j, pilot_window(p)) for j, p in enumerate(terms.pieces)], alpha)
    step = Step(likelihood, Predictor.of(start.working).on(_smoother(fit).layout))
    step = replace(
        step, poolings=tuple(_pooling(piece, len(terms.pieces)) for piece in terms.pieces)
    )
    sums = job.rows.total(step)
    predictor = Predictor.of(summed(fit, step.predictor, sums).working)

    cells = [pooling.cells(sums[f"cells {j}"]) for j, pooling in enumerate(step.poolings)]
    # A lone smooth is exact in memory, and so needs finer knots to come as near.
    finer = 1 if is_sum else 4**4
    pieces = [
        terms.piece_on(piece.smooth, piece.curve.level, own.ruler())._replace(
            nobs=finer * own.counts.sum()
        )
        for piece, own in zip(terms.pieces, cells, strict=True)
    ]
    terms, windows = _with_pieces(terms, pieces), []
    for j, own in enumerate(cells):
        values = _partial_fit(j, step.predictor, predictor, sums["gram"])
        timed = (
            dependence and dependence.time and pieces[j].smooth.term.numeric == dependence.time[:1]
        )
        chosen = _chosen(pieces[j], own, values, errors, dependence if timed else None)
        windows.append(terms.limited(j, chosen))

    fit = terms.fit(windows, alpha)
    step = Step(likelihood, predictor.on(_smoother(fit).layout))
    fit, step, sums = _scored(job, fit, step, Report(errors, dependence, is_sum))

    smoother = cast(AdditiveSmoother, fit.working.smoother)
    vars(smoother.layout)["means"] = sums["columns"] / sums["nobs"]
    null = step.likelihood.adopt(fit, sums, smoother.traces.sum(), smoother.norm)
    noise = None if is_sum else _noise(pieces[0], cells[0], errors)
    assert step.report is not None
    inference = SummedInference(
        fit, errors, sums=sums, dependent=step.report.dependence, noise=noise
    )
    specification = replace(model.specification, data=job.data(sums["nobs"]))
    parts = (specification, errors, Selection(Nearest(1.0)), True)
    estimation = AdditiveEstimation(*parts, terms=terms, windows=windows, alpha=alpha)
    estimation.fit, estimation.inference = fit, inference
    estimation.effects = inference.coefficients()
    knots = sum(curve.size for curve in smoother.curves)
    estimation.remarks = remarks(
        inference.meat, f"{knots:,} knots", "shown with a sample of the rows"
    )
    results = AdditiveResults(model, estimation)
    vars(results)["null_deviance"] = null
    predictor = Predictor.of(fit.working)
    return results, Carried(predictor, predictor)


def _noise(piece: Piece, cells: Cells, errors: ErrorModel) -> CellVariance:
    """Return the variance along a lone smooth, from how the residuals vary within its cells."""
    squares, rank = cells.moments.about_planes()
    df = np.maximum(cells.counts - 1 - rank, 0)
    return CellVariance.of(
        piece.smoother,
        cells,
        squares,
        df * (cells.moments.mass / cells.counts if errors.sampled else 1),
    )


def _smoother(fit: AdditiveFit) -> AdditiveSmoother:
    return cast(AdditiveSmoother, fit.base)


def _on_sample(terms: Terms) -> tuple[AdditiveFit, float | None]:
    """Return a fit to start from, and any negative binomial's α."""
    windows = [terms.limited(j, p.pilot(2 * p.pilot_span)) for j, p in enumerate(terms.pieces)]
    if not terms.specification.estimates_alpha:
        return terms.fit(windows, None, tolerance=0.1), None
    return with_alpha(terms, windows, terms.fit(windows, 0.5, tolerance=0.1), 8)


def _with_pieces(terms: Terms, pieces: list[Piece]) -> Terms:
    """Return the terms with other pieces, whose knots are few enough for a worker to sum over."""
    most = (min(sizes.PARTITIONED_KNOTS / max(len(pieces), 1), sizes.MAX_KNOTS) / sizes.KNOTS) ** 4
    other = Terms(terms.specification, terms.compiled)
    vars(other)["pieces"] = [piece._replace(nobs=min(piece.nobs, most)) for piece in pieces]
    return other


def _pooling(piece: Piece, curves: int) -> Pooling:
    points = piece.smoother.points
    count = sizes.PARTITIONED_CELLS * points.x.shape[1] // max(curves, 2)
    return Pooling.over(points, max(count, sizes.SEARCH_CELLS))


def _partial_fit(j: int, before: Predictor, after: Predictor, gram: Array) -> Any:
    """Return what makes partial residuals under a fit, of the residuals from an earlier one."""
    own, change = before.layout.slices[j], after.theta - before.theta
    change[before.layout.one] += after.level - before.level
    change[own] = 0
    mass = gram[own, own].sum(axis=1)
    values = before.theta[own] - gram[own] @ change / np.where(mass > 0, mass, np.inf)
    return lambda at: before.layout.curves[j].interpolate(at, values)


@serial_blas()
def _chosen(
    piece: Piece, cells: Cells, curve: Any, errors: ErrorModel, dependence: Dependence | None
) -> Window:
    options = piece.smooth.options
    if options.is_settled:
        return options.window
    nodes = cells.nodes(sampled=errors.sampled)
    base = piece.smoother.reduced(nodes.points, nodes.weights)
    partial = LinearFit(base, nodes.y + curve(nodes.points))
    return term_window(piece, partial, errors_on(cells, nodes, errors, dependence))


def _scored(
    job: Job, fit: AdditiveFit, step: Step, report: Report
) -> tuple[AdditiveFit, Step, Sums]:
    """Score until a step moves the fit by a χ² under 1. Return it, the last pass and its sums."""
    for _ in range(MAX_PASSES):
        sums, before = job.rows.total(step), step.predictor
        if step.solves:
            solved = summed(fit, before, sums)
        smoother, after = (
            cast(AdditiveSmoother, solved.working.smoother),
            Predictor.of(solved.working),
        )
        move, trace = after.theta - before.theta, smoother.traces.sum()
        move[before.layout.one] += after.level - before.level
        change, likelihood = (
            move @ smoother.design.gram @ move,
            step.likelihood.updated(sums, trace),
        )
        if step.report:
            known = (
                not likelihood.needs_scale
                or abs(likelihood.scale / step.likelihood.scale - 1) < 1e-4
            )
            if not step.solves:
                return solved, step, sums
            if change < likelihood.scale and known:
                sums["deviance"] += change - 2 * move @ sums["scores"]
                return solved, step, sums
        elif report.dependence:
            report = replace(report, dependence=report.dependence.blocked(fit.base.points.x, trace))
        if fit.response.is_unitless:
            after = replace(before, theta=before.theta + np.clip(move, -4, 4))
        step = Step(
            likelihood, after, not fit.is_linear, (), replace(report, solver=smoother.solver)
        )
    raise DivergenceError(
        f"The fit did not converge in {MAX_PASSES} passes. Terms that nearly separate the "
        "response can cause this. Use fewer terms, or wider windows."
    )
