"""What the plots of a regression show."""

from __future__ import annotations

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.data.clock import find_clock, has_dates
from kernstat.inference.grid import trimmed_range
from kernstat.regression.estimation import Estimation
from kernstat.regression.options import RULES
from kernstat.regression.results.bandwidth import candidates
from kernstat.report.plots.figures import predictor_range
from kernstat.report.views import Range, ResidualView, SelectionView
from kernstat.selection.select import Selection


def extent(points: Points, column: int) -> Range:
    """Return the range of the default band, less any part that only an outlier reaches."""
    x = points.x[:, column]
    (low, high), (least, most) = trimmed_range(x, bool((x[1:] >= x[:-1]).all())), predictor_range(x)
    return max(low, least), min(high, most)


def residual_view(estimation: Estimation, name: str, resid: Array) -> ResidualView:
    """Return the view of some residuals, which are scaled to rows of weight 1."""
    data, fit, inference = estimation.data, estimation.fit, estimation.inference
    points, single = fit.base.points, len(data.numeric) == 1
    sigma, line, times = np.sqrt(inference.variance(None)), None, None
    spread = sigma * np.sqrt(fit.working.shares)
    if points.on_line:
        grid = np.linspace(*extent(points, 0), 201)
        line = grid, np.sqrt(inference.variance(Points.numeric(grid)))
    if inference.errors.cov_type == "HAC":
        times = inference.errors.groups
    elif has_dates(data):
        times = estimation.order.sort(find_clock(data).ranks)
    return ResidualView(
        name=name,
        resid=resid,
        sigma=sigma,
        sigma_line=line,
        standardised=resid / np.where(spread > 0, spread, np.nan),
        variable=data.numeric[0] if single else None,
        x=points.x[:, 0] if single else fit.fitted,
        leverage=lambda: fit.hat,
        times=times,
    )


def selection_views(estimation: Estimation, term: str | None) -> list[SelectionView]:
    """Return the view of each search for a term's windows, or for those of all the terms."""
    model = estimation.specification
    smooths = model.smooths if term is None else [model.find(term)]
    curves = [
        j for each in smooths for j in model.curves_of(each) if estimation.selections[j].tried
    ]
    if curves:
        return [_selection_view(estimation, j) for j in curves]
    if not smooths:
        raise ValueError("The model has no smooth term.")
    options, cause = smooths[0].options, "was given"
    if options.selector:
        by_rule = options.selector in RULES
        cause = f"came from the {options.selector!r} formula" if by_rule else "was saved without it"
    raise ValueError(
        f"There was no search to plot, since the smoothness {cause}. Fit with a criterion, "
        f"such as {options.size}='aicc'."
    )


def _selection_view(estimation: Estimation, curve: int) -> SelectionView:
    ((term, data, options, _), level), widths = estimation.specification.curves[curve], None
    selection, table, title = estimation.selections[curve], candidates(estimation, curve), term.name
    if options.selector == "adaptive" and callable(function := selection.window.bandwidth):
        grid = np.linspace(*extent(estimation.local(curve).points, 0), 401)
        widths = grid, function(grid)
    if term.by_factor is not None:
        by = estimation.data.factors[term.by_factor]
        title += f", {by.name} = {by.levels[level]}"
    deviances = np.array([score.deviance for _, score in selection.tried])
    chosen = _chosen(selection, deviances)
    return SelectionView(title, table, deviances, chosen, data.numeric[0], widths)


def _chosen(selection: Selection, deviances: Array) -> int:
    """Return which candidate was chosen; an adaptive bandwidth starts from the lowest."""
    choice = selection.window
    for j, (window, _) in enumerate(selection.tried):
        same = (window.span, window.lambdas) == (choice.span, choice.lambdas)
        if same and np.array_equal(window.bandwidth, choice.bandwidth):  # type: ignore[arg-type]
            return j
    return int(deviances.argmin())
