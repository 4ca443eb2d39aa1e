"""What the plots of a regression show."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.data.clock import find_clock, has_dates
from kernstat.inference.grid import trimmed_range
from kernstat.regression.estimation import Estimation
from kernstat.report.plots.figures import predictor_range
from kernstat.report.views import Observations, Range, ResidualView, SelectionView
from kernstat.selection.select import Selection
from kernstat.smoothers.fit import Fit


def extent(points: Points, column: int) -> Range:
    """Return the range of the default band, less any part that only an outlier reaches."""
    x = points.x[:, column]
    (low, high), (least, most) = trimmed_range(x, bool((x[1:] >= x[:-1]).all())), predictor_range(x)
    return max(low, least), min(high, most)


def is_binary(y: Array) -> bool:
    """Return whether a response is 0 or 1."""
    return y[0] in (0, 1) and not (y * (1 - y)).any()


def partial_residuals(fit: Fit) -> Observations:
    """Return the response, less the effect of the terms that a curve holds fixed."""
    points = fit.base.points
    rows = Observations(
        fit.y, "points are partial residuals", weights=fit.base.weights, binary=is_binary(fit.y)
    )
    if points.x.shape[1] > 1 or points.absorbed is not None or fit.offset is not None:
        return rows._replace(values=fit.y - fit.fitted, about_curve=True)
    if not points.linear.shape[1]:
        return rows
    # The coefficients alone are wanted, without the cost of their covariance.
    working = fit.working
    params = working.smoother.coefficients(working.y)
    effect = points.linear @ params
    return rows._replace(values=fit.y - effect + effect.mean())


def working_residuals(fit: Fit) -> Observations:
    """Return the residuals on the scale of the link, of which only a bin's mean is telling."""
    working = fit.working
    return Observations(
        working.y - fit.predict(None),
        "means are of partial residuals",
        about_curve=True,
        weights=working.base.weights,
        binary=is_binary(fit.y),
        singly=False,
    )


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


def selection_view(estimation: Estimation, table: pd.DataFrame | None) -> SelectionView:
    """Return the view of the search whose candidates are in `table`."""
    options, selection, widths = estimation.options, estimation.selection, None
    if table is None:
        cause = f"came from the {options.selector!r} formula" if options.selector else "was given"
        raise ValueError(
            f"There was no search to plot, since the smoothness {cause}. Fit with a criterion, "
            f"such as {options.size}='aicc'."
        )
    if options.selector == "adaptive" and callable(function := selection.window.bandwidth):
        grid = np.linspace(*extent(estimation.fit.base.points, 0), 401)
        widths = grid, function(grid)
    deviances = np.array([score.deviance for _, score in selection.tried])
    chosen = _chosen(selection, deviances)
    return SelectionView(table, deviances, chosen, estimation.data.numeric[0], widths)


def standard_view(view: ResidualView) -> ResidualView:
    """Return the view for residuals that the model makes standard normal."""
    line = view.sigma_line and (view.sigma_line[0], np.ones(len(view.sigma_line[0])))
    sigma, name = np.ones(len(view.resid)), "Standard deviation under the family"
    return replace(view, sigma=sigma, sigma_line=line, standardised=view.resid, sigma_name=name)


def _chosen(selection: Selection, deviances: Array) -> int:
    """Return which candidate was chosen; an adaptive bandwidth starts from the lowest."""
    choice = selection.window
    for j, (window, _) in enumerate(selection.tried):
        same = (window.span, window.lambdas) == (choice.span, choice.lambdas)
        if same and np.array_equal(window.bandwidth, choice.bandwidth):  # type: ignore[arg-type]
            return j
    return int(deviances.argmin())
