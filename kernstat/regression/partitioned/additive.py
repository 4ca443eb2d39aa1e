"""Fit a sum of terms to a Dask frame: start on the sample, and score on all the rows."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.parallel import serial_blas
from kernstat.data.partitioned.sums import Sums
from kernstat.inference.errors import ErrorModel
from kernstat.regression.additive_windows import pilot_window, term_selection
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.additive import AdditiveFit
from kernstat.regression.losses.base import Loss
from kernstat.regression.partitioned.cells import Cells, Pooling
from kernstat.regression.partitioned.curve import CellVariance
from kernstat.regression.partitioned.dependence import Dependence
from kernstat.regression.partitioned.knots import Predictor, Report, Step, SummedInference, summed
from kernstat.regression.partitioned.model import Job
from kernstat.regression.partitioned.scores import Likelihood
from kernstat.regression.partitioned.stand_ins import errors_on, remarks
from kernstat.regression.results.partitioned import Carried
from kernstat.regression.terms import KnotTerms, Piece, refitted
from kernstat.selection.select import Selection
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.knots.smoother import AdditiveSmoother, DivergenceError

MAX_PASSES = 15


def fit_terms(
    job: Job, errors: ErrorModel, dependence: Dependence | None
) -> tuple[Estimation, Carried]:
    """Return the fit on the sample's rows, with the sums of all, and what predicts."""
    model = job.model.specification
    # The knots are those of memory, and finer for a lone smooth, which memory fits on the rows.
    is_sum = not model.allows_rows or bool(model.data.linear_names)
    least = sizes.LONE_KNOTS * (model.allows_rows and is_sum)
    terms = KnotTerms(replace(model, data=job.rows.weighted(model.data)), least)
    pilot = _pilot(job, terms)
    terms = _on_cells(terms, pilot.cells, 1 if is_sum else sizes.LONE_FINER)
    selections = [_selection(terms, j, pilot, errors, dependence) for j in range(len(terms.pieces))]

    fit = terms.fit(pilot.loss, [each.window for each in selections])
    step = Step(pilot.step.likelihood, pilot.predictor.on(_smoother(fit).layout))
    fit, step, sums = _scored(job, fit, step, Report(errors, dependence, is_sum))

    model = replace(model, data=job.data(sums["nobs"]), loss=pilot.loss)
    estimation = Estimation(model, errors, terms, selections)
    noise = None if is_sum else _noise(terms.pieces[0], pilot.cells[0], errors)
    estimation.null_loss = _settle(estimation, fit, step, sums, noise)
    predictor = Predictor.of(fit.working)
    return estimation, Carried(predictor, predictor)


class _Pilot(NamedTuple):
    """The first pass and its sums, the fit that it leads to, each curve's cells, and the loss."""

    step: Step
    sums: Sums
    predictor: Predictor
    cells: list[Cells]
    loss: Loss


def _pilot(job: Job, terms: KnotTerms) -> _Pilot:
    """Fit the sample, and take one step from there on all the rows, in narrow windows."""
    sample, (loss, start) = terms.specification.data, _on_sample(terms)
    assert sample.y is not None
    likelihood = Likelihood.near(start.response, sample.y, sample.weights, sample.offset)
    share = job.source.survey.nobs / len(sample.points)
    terms = _with_pieces(terms, [p._replace(nobs=share * p.nobs) for p in terms.pieces])
    fit = terms.fit(loss, [terms.limited(j, pilot_window(p)) for j, p in enumerate(terms.pieces)])
    poolings = tuple(_pooling(piece, len(terms.pieces)) for piece in terms.pieces)
    step = Step(likelihood, Predictor.of(start.working).on(_smoother(fit).layout), True, poolings)
    sums = job.rows.total(step)
    cells = [pooling.cells(sums[f"cells {j}"]) for j, pooling in enumerate(poolings)]
    return _Pilot(step, sums, Predictor.of(summed(fit, step.predictor, sums).working), cells, loss)


def _on_cells(terms: KnotTerms, cells: list[Cells], finer: int) -> KnotTerms:
    """Return the terms with spans measured as among all the rows, and `finer` times the knots."""
    pieces = []
    for piece, own in zip(terms.pieces, cells, strict=True):
        piece = terms.piece_on(piece.smooth, piece.curve.level, own.ruler())
        # Knots go as the fourth root of the rows.
        pieces.append(piece._replace(nobs=finer**4 * own.counts.sum()))
    return _with_pieces(terms, pieces)


def _settle(
    estimation: Estimation,
    fit: AdditiveFit,
    step: Step,
    sums: Sums,
    noise: CellVariance | None,
) -> float:
    """Give an estimation the fit and the sums of the last pass, and return the null deviance."""
    assert step.report is not None
    smoother = cast(AdditiveSmoother, fit.working.smoother)
    vars(smoother.layout)["means"] = sums["columns"] / sums["nobs"]
    null = step.likelihood.adopt(fit, sums, smoother.traces.sum(), smoother.norm)
    inference = SummedInference(
        fit, estimation.errors, sums=sums, dependent=step.report.dependence, noise=noise
    )
    estimation.fit, estimation.inference = fit, inference
    estimation.effects = inference.coefficients()
    knots = f"{sum(curve.size for curve in smoother.curves):,} knots"
    estimation.remarks = remarks(
        inference.meat and inference.meat.note, knots, "shown with a sample of the rows"
    )
    return null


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


def _on_sample(terms: KnotTerms) -> tuple[Loss, AdditiveFit]:
    """Return the loss with any negative binomial's α, and a fit to start from."""
    windows = [terms.limited(j, p.pilot(2 * p.pilot_span)) for j, p in enumerate(terms.pieces)]
    loss = terms.specification.loss
    return refitted(terms, loss, windows, 8, terms.fit(loss, windows, tolerance=0.1))


def _with_pieces(terms: KnotTerms, pieces: list[Piece]) -> KnotTerms:
    """Return the terms with other pieces, whose knots are few enough for a worker to sum over."""
    most = (min(sizes.PARTITIONED_KNOTS / max(len(pieces), 1), sizes.MAX_KNOTS) / sizes.KNOTS) ** 4
    pieces = [piece._replace(nobs=min(piece.nobs, most)) for piece in pieces]
    return KnotTerms(terms.specification, terms.least_knots, pieces)


def _pooling(piece: Piece, curves: int) -> Pooling:
    points = piece.smoother.points
    count = sizes.PARTITIONED_CELLS * points.x.shape[1] // max(curves, 2)
    return Pooling.over(points, max(count, sizes.SEARCH_CELLS))


def _partial_fit(j: int, pilot: _Pilot, at: Points) -> Array:
    """Return what makes partial residuals under the pilot, of the residuals that it summed."""
    before, gram = pilot.step.predictor, pilot.sums["gram"]
    own, change = before.layout.slices[j], pilot.predictor.move_from(before)
    change[own] = 0
    mass = gram[own, own].sum(axis=1)
    values = before.theta[own] - gram[own] @ change / np.where(mass > 0, mass, np.inf)
    return before.layout.curves[j].interpolate(at, values)


@serial_blas()
def _selection(
    terms: KnotTerms, j: int, pilot: _Pilot, errors: ErrorModel, dependence: Dependence | None
) -> Selection:
    """Return one curve's window, which if it is not given is chosen on the nodes of its cells."""
    piece, cells = terms.pieces[j], pilot.cells[j]
    if piece.smooth.options.is_settled:
        return Selection(terms.limited(j, piece.smooth.options.window))
    nodes = cells.nodes(sampled=errors.sampled)
    base = piece.smoother.reduced(nodes.points, nodes.weights)
    partial = LinearFit(base, nodes.y + _partial_fit(j, pilot, nodes.points))
    timed = dependence and dependence.time and piece.smooth.term.numeric == dependence.time[:1]
    assumed = errors_on(cells, nodes, errors, dependence if timed else None)
    return term_selection(terms, j, partial, assumed)


def _scored(
    job: Job, fit: AdditiveFit, step: Step, report: Report
) -> tuple[AdditiveFit, Step, Sums]:
    """Score until a step moves the fit by a χ² under 1. Return it, the last pass and its sums."""
    for _ in range(MAX_PASSES):
        sums, before = job.rows.total(step), step.predictor
        if step.solves:
            solved = summed(fit, before, sums)
        smoother = cast(AdditiveSmoother, solved.working.smoother)
        after, trace = Predictor.of(solved.working), smoother.traces.sum()
        move, likelihood = after.move_from(before), step.likelihood.updated(sums, trace)
        change = move @ smoother.design.gram @ move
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
