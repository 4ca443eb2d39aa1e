"""Time as a control: its curve takes what it can explain of the other predictors.

A window that suits the response's trend leaves the season to any predictor that shares it. So, as
in Belloni, Chernozhukov and Hansen's double selection, a window is chosen for those predictors too.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points
from kernstat.data.clock import Ticks
from kernstat.inference.errors import ErrorModel
from kernstat.regression.specification import Specification
from kernstat.regression.terms import KnotTerms, Piece
from kernstat.selection.auto import select_auto
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.windows import Smooth


class Control(NamedTuple):
    """The widest window that a curve of time may have, and the predictor that needs it."""

    window: Smooth
    name: str


def controls(model: Specification, time: Ticks | None) -> dict[int, Control]:
    """Return the control of each curve of `time` that has a default window, and needs one."""
    curves = [
        j
        for j, ((term, _, options, _), _) in enumerate(model.curves)
        if time and term.is_along(time.axis) and options.window.automatic and options.selector
    ]
    if time is None or not curves or not (drifting := _drifting(model, time.axis)):
        return {}
    terms, axes = KnotTerms(model), model.data.points.x.shape[1]
    smoother = terms.pilot([Smooth(np.inf)] * len(terms.pieces))
    layout, design = smoother.layout, smoother.design
    # The other terms may hold the season already, as a cycle or the months' dummies do.
    held = ~layout.parametric[layout.linear][[k - axes for k in drifting if k >= axes]].any(axis=0)
    without = [
        j
        for j, curve in enumerate(layout.curves)
        if {*curve.term.numeric, curve.term.by_number} & {*drifting}
    ]
    solution = smoother.solution(without, layout.parametric[:, held])
    names = [each.name for each in model.data.numeric] + list(model.data.linear_names)
    found: dict[int, list[Control]] = {}
    for k in drifting[: sizes.CONTROLS]:
        z = _column(terms.points, k)
        theta = solution.times(design.totals(z)[:, None])[:, 0]
        left = z - z[0] - layout.x @ theta
        z = left - design.effects(left) + layout.x @ (theta * layout.along(time.axis))
        for j in curves:
            if window := _window_for(terms.pieces[j], z):
                found.setdefault(j, []).append(Control(window, names[k]))
    return {j: min(own, key=lambda each: each.window.span) for j, own in found.items()}


def _column(points: Points, k: int) -> Array:
    """Return a numeric predictor; the linear columns are numbered after those of the smooths."""
    axes = points.x.shape[1]
    return points.x[:, k] if k < axes else points.columns.column(k - axes)


def _drifting(model: Specification, axis: int) -> list[int]:
    """Return the measured predictors that are correlated in time, from the most correlated.

    A step or a harmonic has no noise, and a curve that followed it would leave it nothing. Nor has
    a predictor under a period, such as the hour, though at uneven times it seems to.
    """
    points, axes = model.data.points, model.data.points.x.shape[1]
    cycles = {each.term.numeric[0] for each in model.smooths if each.term.period is not None}
    columns = [*range(axes), *(axes + each.places[0] for each in points.columns.numbers)]
    if len(columns) < 2:
        return []
    _, times, counts = np.unique(points.x[:, axis], return_inverse=True, return_counts=True)
    found: dict[int, float] = {}
    for k in set(columns) - {axis} - cycles:
        means = np.bincount(times, _column(points, k)) / counts
        means -= means.mean()
        lagged, total = means[1:] @ means[:-1], means @ means
        if lagged > 3 * total / len(means) ** 0.5:
            noise = np.median(np.diff(means, 2) ** 2) * len(means)
            found |= {k: lagged / total} if noise > tuning.NOISELESS * total else {}
    return sorted(found, key=found.__getitem__, reverse=True)


def _window_for(piece: Piece, z: Array) -> Smooth | None:
    """Return the window in which a curve of time controls for a noisy and bending predictor."""
    fit = LinearFit(piece.smoother, z[piece.rows])
    _, firsts, times = np.unique(fit.base.points.x[:, 0], return_index=True, return_inverse=True)
    errors = ErrorModel("HAC", True, times)
    pattern = errors.seasonality(fit)
    # A curve can follow a year of months, though not a week of days; a series would average both.
    if pattern is not None and np.corrcoef(pattern[firsts[1:]], pattern[firsts[:-1]])[0, 1] > 0.7:
        errors = ErrorModel("local", True)
    window = select_auto(fit, True, (), errors).window
    assert isinstance(window, Smooth)
    if window.span > 1 or fit.with_window(window).ssr <= tuning.NOISELESS * fit.total_squares:
        return None
    # Narrower windows than this have too few knots.
    window = replace(window, stretch=None, precise=False)
    return window.resized(max(tuning.CONTROL_NARROWING * window.span, 8 / sizes.MAX_KNOTS))
