"""Fit a sum of terms to a Dask frame: start on the sample, and score on all the rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.data.partitioned.sums import Sums
from kernstat.inference.errors import ErrorModel
from kernstat.inference.pointwise import Inference
from kernstat.inference.ties import Sharing
from kernstat.inference.variance import variance_function
from kernstat.regression.controls import controls
from kernstat.regression.estimation import Estimation, Summed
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
from kernstat.regression.smoothness import Partials, choose_windows
from kernstat.regression.terms import KnotTerms, Piece, refitted
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.windows import Window


def fit_terms(job: Job) -> tuple[Estimation, Carried]:
    """Return the fit on the sample's rows with the sums of all, and what predicts."""
    rows = SummedPartials(job)
    selections = choose_windows(rows)
    windows = [each.window for each in selections]
    if not rows.sums:
        rows.refit(windows)
    terms, errors, model = rows.terms, rows.errors, job.model.specification
    fit: Any = terms.fit(rows.loss, windows)
    terms.check_surfaces()
    sharing = [(terms.pieces[j], x) for j, w in enumerate(windows) if (x := rows.sharing(j, w))]
    report = Report(errors, TiedRows.of(sharing, model.data.points))
    by_time = None if rows.time is None else ByTime.over(rows.time, terms.points, errors.time)
    step = Step(rows.likelihood, rows.after.on(fit.base.layout), extra=by_time)
    fit, report, sums = _scored(job, fit, step, report)
    covariance, note = report.covariance(fit, sums)
    summed = Summed(
        Inference(fit, errors, covariance),
        fit.base,
        note,
        f"{sum(curve.size for curve in fit.base.curves):,} knots",
        "shown with a sample of the rows",
    )
    found_alpha = {"shape": fit.response.family.alpha} if rows.loss.estimated else {}
    model = replace(model, data=job.data(fit.nobs), loss=replace(rows.loss, **found_alpha))
    predictor = Predictor.of(fit.working)
    return Estimation(model, errors, terms, selections, summed), Carried(predictor, predictor)


class SummedPartials(Partials):
    """Partial residuals in cells along each curve. A refit is one pass over the rows.

    Attributes
    ----------
    likelihood, heavy : Likelihood, float
        The loss as a worker needs it, and `Within.heavy`.
    start, after : Predictor
        The fit to the sample, and one step from there on all the rows.
    by_curve, sums, cells : ByCurve, Sums, list of Cells
        How the residuals of the first are summed, the sums, and each curve's cells.
    errors, time : ErrorModel, Ticks or None
        What the first pass tells of the errors.
    """

    def __init__(self, job: Job) -> None:
        model, sample = job.model.specification, job.weighted()
        terms = KnotTerms(replace(model, data=sample), sizes.LONE_KNOTS * model.allows_rows)
        pieces, share = terms.pieces, job.source.survey.nobs / len(sample.points)
        wide = [terms.limited(j, each.pilot(2 * each.pilot_span)) for j, each in enumerate(pieces)]
        fit = terms.fit(model.loss, wide, tolerance=0.1)
        self.loss, fit = refitted(terms, model.loss, wide, 8, fit)
        likelihood = Likelihood.near(fit.response, terms.y, sample.weights, sample.offset)
        self.likelihood = replace(likelihood, estimates_alpha=bool(self.loss.estimated))
        self.job, self.start, self.by_curve = job, Predictor.of(fit.working), _by_curve(job, pieces)
        self.heavy, self.sums, self.controls = job.heavy(self.likelihood, self.start), Sums(), {}
        self.terms = _with_pieces(terms, [each._replace(nobs=share * each.nobs) for each in pieces])

    def refit(self, windows: list[Window]) -> None:
        """Take a step on all the rows, from the sample's fit."""
        job, first = self.job, not self.sums
        fit: Any = self.terms.fit(self.loss, windows, tolerance=0.1)
        # The pilot's windows are too narrow for the sample, unlike those that the rows have chosen.
        self.start = self.start.on(fit.base.layout) if first else Predictor.of(fit.working)
        self.sums = sums = job.rows.total(Step(self.likelihood, self.start, extra=self.by_curve))
        self.cells = [x.cells(sums[f"cells {j}"]) for j, x in enumerate(self.by_curve.poolings)]
        self.after = Predictor.of(SummedFit.of(fit, self.start, sums, job.counts).working)
        if first:
            self.errors, self.time = job.errors(sums)
            self.controls = controls(self.terms.specification, self.time)
            self.terms = _on_cells(self.terms, self.cells)

    def _shape(self, j: int) -> tuple[tuple[float, float], float, float]:
        """Return the arguments from which a curve's cells make nodes."""
        curve, points = self.terms.pieces[j].curve, self.job.model.data.points
        rows = curve.term.own_rows(points, curve.level)
        per_place = self.job.rows_per_place(curve.term.inner(points), rows)
        return (-np.inf, np.inf), per_place, self.heavy

    def _on(self, j: int, nodes: Nodes) -> LinearFit:
        """Return one curve's fit to its partial residuals, from the nodes of the residuals."""
        start, gram = self.start, self.sums["gram"]
        own, change = start.layout.slices[j], self.after.move_from(start)
        change[own] = 0
        mass = gram[own, own].sum(axis=1)
        values = start.theta[own] - gram[own] @ change / np.where(mass > 0, mass, np.inf)
        y = nodes.y + start.layout.curves[j].interpolate(nodes.points, values)
        smoother = self.terms.pieces[j].smoother.reduced(nodes.points, nodes.weights)
        return LinearFit(smoother, y, within=nodes.within)

    def partial(self, j: int) -> tuple[LinearFit, ErrorModel]:
        """Return the fit of one curve to its partial residuals, and the model of their errors."""
        errors, unions = self.job.assumed(self.errors, None), self.by_curve.unions[j]
        serial, term = errors.cov_type == "HAC", self.terms.pieces[j].smooth.term
        in_time = serial and self.time is not None and term.numeric == (self.time.axis,)
        if unions is not None and not in_time and (serial or errors.cov_type == "cluster"):
            nodes, groups = unions.nodes(self.sums[f"unions {j}"], *self._shape(j))
            return self._on(j, nodes), replace(errors, cov_type="cluster", groups=groups)
        nodes = self.cells[j].nodes(*self._shape(j))
        if in_time:
            errors = replace(errors, groups=nodes.time_blocks(0, sizes.FINE_CELLS))
        elif serial:
            errors = replace(errors, cov_type="local")
        return self._on(j, nodes), errors

    def sharing(self, j: int, window: Window) -> Sharing | None:
        """Return what the rows at a curve's places share, if that is looked for."""
        errors, term = self.errors, self.terms.pieces[j].smooth.term
        if errors.cov_type != "local" or not window.automatic or term.by_number is not None:
            return None
        fit = self._on(j, self.cells[j].nodes(*self._shape(j))).with_window(window)
        variance = errors.scale or variance_function(fit, errors.weighting)(None)
        return Sharing.of(fit, np.full(len(fit.y), variance), errors.copies or 1.0)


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
