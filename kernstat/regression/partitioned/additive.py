"""Fit a sum of terms to a Dask frame: start on the sample, and score on all the rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.common.parallel import serial_blas
from kernstat.data.clock import Ticks
from kernstat.data.partitioned.sums import Sums
from kernstat.inference.errors import ErrorModel
from kernstat.inference.pointwise import Inference
from kernstat.inference.ties import Sharing
from kernstat.inference.variance import variance_function
from kernstat.regression.estimation import Estimation, Summed
from kernstat.regression.losses.base import Loss
from kernstat.regression.losses.likelihood import Move
from kernstat.regression.partitioned.cells import Cells, Nodes, Pooling, Unions
from kernstat.regression.partitioned.dependence import TiedRows
from kernstat.regression.partitioned.job import Job
from kernstat.regression.partitioned.knots import (
    ByCurve,
    ByTime,
    Predictor,
    Report,
    Step,
    SummedFit,
)
from kernstat.regression.partitioned.scores import Likelihood
from kernstat.regression.results.partitioned import Carried
from kernstat.regression.smoothness import pilot_window, term_selection
from kernstat.regression.terms import KnotTerms, Piece, refitted
from kernstat.selection.select import Selection
from kernstat.smoothers.fit import LinearFit

_UNLIMITED = -np.inf, np.inf


def fit_terms(job: Job) -> tuple[Estimation, Carried]:
    """Return the fit on the sample's rows with the sums of all, and what predicts."""
    model = job.model.specification
    terms = KnotTerms(replace(model, data=job.weighted()), sizes.LONE_KNOTS * model.allows_rows)
    pilot = _pilot(job, terms)
    errors, time = job.errors(pilot.sums)
    terms = _on_cells(terms, pilot.cells)
    with serial_blas():
        found = [_examine(job, terms, j, pilot, errors, time) for j in range(len(terms.pieces))]
    fit: Any = terms.fit(pilot.loss, [selection.window for selection, _ in found])
    sharing = [(piece, each) for piece, (_, each) in zip(terms.pieces, found, strict=True) if each]
    report = Report(errors, TiedRows.of(sharing, model.data.points))
    by_time = None if time is None else ByTime.over(time, terms.points, errors.time)
    step = Step(pilot.likelihood, pilot.predictor.on(fit.base.layout), extra=by_time)
    fit, report, sums = _scored(job, fit, step, report)
    covariance, note = report.covariance(fit, sums)
    summed = Summed(
        Inference(fit, errors, covariance),
        fit.base,
        note,
        f"{sum(curve.size for curve in fit.base.curves):,} knots",
        "shown with a sample of the rows",
    )
    found_alpha = {"alpha": fit.response.family.alpha} if pilot.loss.estimated else {}
    model = replace(model, data=job.data(fit.nobs), loss=replace(pilot.loss, **found_alpha))
    selections, predictor = [selection for selection, _ in found], Predictor.of(fit.working)
    return Estimation(model, errors, terms, selections, summed), Carried(predictor, predictor)


class _Pilot(NamedTuple):
    """The first pass over the rows, in narrow windows.

    Attributes
    ----------
    loss, likelihood : Loss, Likelihood
        The loss with its parameters settled, and the same as a worker needs it.
    start, predictor : Predictor
        The fit to the sample, and one step from there on all the rows.
    by_curve, sums, cells : ByCurve, Sums, list of Cells
        How the residuals of the first were summed, the sums, and each curve's cells.
    heavy : float
        As in `Within`.
    """

    loss: Loss
    likelihood: Likelihood
    start: Predictor
    predictor: Predictor
    by_curve: ByCurve
    sums: Sums
    cells: list[Cells]
    heavy: float


def _pilot(job: Job, terms: KnotTerms) -> _Pilot:
    sample, loss, pieces = terms.specification.data, terms.specification.loss, terms.pieces
    wide = [terms.limited(j, each.pilot(2 * each.pilot_span)) for j, each in enumerate(pieces)]
    loss, fit = refitted(terms, loss, wide, 8, terms.fit(loss, wide, tolerance=0.1))
    likelihood = Likelihood.near(fit.response, terms.y, sample.weights, sample.offset)
    likelihood = replace(likelihood, estimates_alpha=bool(loss.estimated))
    start, share = Predictor.of(fit.working), job.source.survey.nobs / len(sample.points)
    heavy = job.heavy(likelihood, start)
    terms = _with_pieces(terms, [each._replace(nobs=share * each.nobs) for each in pieces])
    narrow: Any = terms.fit(
        loss, [terms.limited(j, pilot_window(p)) for j, p in enumerate(terms.pieces)], tolerance=0.1
    )
    start, by_curve = start.on(narrow.base.layout), _by_curve(job, pieces)
    sums = job.rows.total(Step(likelihood, start, extra=by_curve))
    cells = [pooling.cells(sums[f"cells {j}"]) for j, pooling in enumerate(by_curve.poolings)]
    after = Predictor.of(SummedFit.of(narrow, start, sums, job.counts).working)
    return _Pilot(loss, likelihood, start, after, by_curve, sums, cells, heavy)


def _by_curve(job: Job, pieces: list[Piece]) -> ByCurve:
    poolings, unions, times = [], [], job.possible_times
    for piece in pieces:
        points = piece.smoother.points
        count = sizes.PARTITIONED_CELLS * points.x.shape[1] // max(len(pieces), 2)
        poolings.append(Pooling.over(points, max(count, sizes.SEARCH_CELLS)))
        # To a curve along another predictor, blocks of time are clusters.
        grouped = job.is_clustered or (times and piece.smooth.term.numeric != (times[0].axis,))
        wanted = grouped and not piece.smooth.options.is_settled
        unions.append(Unions.over(points) if wanted else None)
    x = job.model.data.points.x[:, times[0].axis] if times else np.zeros(1)
    return ByCurve(
        poolings, unions, job.census, np.quantile(x, np.arange(sizes.UNIONS) / sizes.UNIONS)
    )


def _on_cells(terms: KnotTerms, cells: list[Cells]) -> KnotTerms:
    """Return the terms with spans measured as among all the rows."""
    pieces = []
    for piece, own in zip(terms.pieces, cells, strict=True):
        piece = terms.piece_on(piece.smooth, piece.curve.level, own.ruler())
        pieces.append(piece._replace(nobs=own.counts.sum()))
    return _with_pieces(terms, pieces)


def _with_pieces(terms: KnotTerms, pieces: list[Piece]) -> KnotTerms:
    """Return the terms with other pieces, whose knots are few enough for a worker to sum over."""
    most = (min(sizes.PARTITIONED_KNOTS / max(len(pieces), 1), sizes.MAX_KNOTS) / sizes.KNOTS) ** 4
    pieces = [piece._replace(nobs=min(piece.nobs, most)) for piece in pieces]
    return KnotTerms(terms.specification, terms.least_knots, pieces)


def _partial_fit(piece: Piece, j: int, pilot: _Pilot, nodes: Nodes) -> LinearFit:
    """Return one curve's fit to its partial residuals, from the nodes of the pilot's residuals."""
    start, gram = pilot.start, pilot.sums["gram"]
    own, change = start.layout.slices[j], pilot.predictor.move_from(start)
    change[own] = 0
    mass = gram[own, own].sum(axis=1)
    values = start.theta[own] - gram[own] @ change / np.where(mass > 0, mass, np.inf)
    y = nodes.y + start.layout.curves[j].interpolate(nodes.points, values)
    return LinearFit(piece.smoother.reduced(nodes.points, nodes.weights), y, within=nodes.within)


def _examine(
    job: Job, terms: KnotTerms, j: int, pilot: _Pilot, errors: ErrorModel, time: Ticks | None
) -> tuple[Selection, Sharing | None]:
    """Return one curve's window, and what the rows at its places share if that is looked for."""
    piece, unions = terms.pieces[j], pilot.by_curve.unions[j]
    term, options = piece.smooth.term, piece.smooth.options
    rows = term.own_rows(job.model.data.points, piece.curve.level)
    shape = _UNLIMITED, job.rows_per_place(term.inner(job.model.data.points), rows), pilot.heavy
    nodes = pilot.cells[j].nodes(*shape)
    partial = own = _partial_fit(piece, j, pilot, nodes)
    if options.is_settled:
        selection = Selection(terms.limited(j, options.window))
    else:
        assumed = job.assumed(errors, None)
        if assumed.cov_type == "HAC" and time is not None and term.numeric == (time.axis,):
            assumed = replace(assumed, groups=nodes.time_blocks(0, sizes.FINE_CELLS))
        elif unions is not None and assumed.cov_type in ("HAC", "cluster"):
            some, groups = unions.nodes(pilot.sums[f"unions {j}"], *shape)
            own = _partial_fit(piece, j, pilot, some)
            assumed = replace(assumed, cov_type="cluster", groups=groups)
        elif assumed.cov_type == "HAC":
            assumed = replace(assumed, cov_type="local")
        selection = term_selection(terms, j, own, assumed)
    if errors.cov_type != "local" or not selection.window.automatic or term.by_number is not None:
        return selection, None
    partial = partial.with_window(selection.window)
    variance = (
        np.full(len(nodes.y), errors.scale)
        if errors.scale
        else variance_function(partial, errors.weighting)(None)
    )
    return selection, Sharing.of(partial, variance, errors.copies or 1.0)


def _scored(job: Job, fit: Any, step: Step, report: Report) -> tuple[SummedFit, Report, Sums]:
    """Score until a step moves the fit by a χ² under 1. Return it, its report and their sums."""
    start, solved = step.predictor, None

    def solve(theta: Array) -> tuple[Any, Move | None]:
        nonlocal step, report, solved
        step = replace(step, predictor=replace(start, theta=theta))
        sums = job.rows.total(step)
        if step.solves:
            current = replace(fit, response=step.likelihood.response)
            solved = SummedFit.of(current, step.predictor, sums, job.counts)
        assert solved is not None
        smoother, move = solved.knots, Predictor.of(solved.working).move_from(step.predictor)
        likelihood, gram = step.likelihood.updated(sums, solved.trace), smoother.design.gram
        change, one = move @ gram @ move, start.layout.one
        if isinstance(step.extra, Report) and likelihood.response is step.likelihood.response:
            known = abs(likelihood.scale / step.likelihood.scale - 1) < 1e-4
            if not step.solves or (
                change < likelihood.scale and (known or not likelihood.needs_scale)
            ):
                sums["deviance"] += change - 2 * move @ sums["scores"] if step.solves else 0
                totals = step.likelihood.totals(sums, solved.trace, smoother.norm)
                return (replace(solved, totals=totals), step.extra, sums), None
        elif isinstance(step.extra, ByTime):
            report = replace(report, dependence=step.extra.series(sums))
        step = Step(likelihood, start, not fit.is_linear, report.on(solved))
        return None, Move(move, change / gram[one, one])

    def at_rows(theta: Array) -> Array:
        return fit.base.layout.x @ theta + start.level + fit.known_part

    return fit.converge(solve, start.theta, 0.0, at_rows)
