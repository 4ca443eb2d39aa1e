"""Settle each curve's window in the way that its options ask; in a sum, on partial residuals."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.data.clock import find_series
from kernstat.exceptions import SelectionWarning, muted, warn
from kernstat.inference.errors import ErrorModel
from kernstat.regression.controls import Control, controls
from kernstat.regression.losses.base import Loss
from kernstat.regression.options import Options
from kernstat.regression.specification import Specification
from kernstat.regression.terms import KnotTerms, Piece, refitted
from kernstat.selection import rules
from kernstat.selection.auto import select_auto, selects_alike
from kernstat.selection.select import Request, Selection, select
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.criteria import CRITERIA
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.pilots import partial_fit, pilot, smooth_part
from kernstat.smoothers.windows import Smooth, Varying, Widths, Window


def choose(fit: Fit, options: Options, errors: ErrorModel) -> Selection:
    """Return the window, with the record of any search."""
    selector, lambdas = options.selector, options.free_lambdas
    if options.target_df is not None:
        return _for_target(fit, options, errors)
    if options.window.automatic:
        return warned(select_auto(fit, selector is not None, lambdas, errors), options)
    if selector in CRITERIA:
        request = Request(selector, options.size, lambdas, options.measured)
        return warned(select(fit, request, errors), options)
    if selector is None:
        return select(fit, Request("aicc", None, lambdas, options.measured), errors)
    if selector == "adaptive":
        found = select_auto(fit.with_window(Smooth(1.0)), True, (), errors)
        return replace(found, window=_as_function(fit.base.local(), found.window), bound=None)
    plain = smooth_part((fit if fit.is_linear else pilot(fit)).working)
    rule = rules.rule_of_thumb if selector == "rot" else rules.plug_in
    return Selection(plain.base.with_bandwidth(np.array([rule(plain)])).window)


def _as_function(smoother: Smoother, window: Window) -> Window:
    """Return a default window as a bandwidth that is a function of the predictor."""
    x = smoother.points.x[smoother.partition(sizes.FINE_CELLS).starts, 0]
    knots = np.union1d(np.r_[x, smoother.points.x[-1, 0]], (x[1:] + x[:-1]) / 2)
    widths = smoother.but(window=window).bandwidths(Points.numeric(knots))[:, 0]
    return Varying(Widths(knots, widths))


def warned(selection: Selection, options: Options) -> Selection:
    """Return a selection, with a warning if it is the narrowest allowed."""
    if selection.bound == "smallest":
        advice = "If neighbouring rows are dependent, use cov_type='HAC' or 'cluster'; or set"
        advice = "To smooth more, set" if "dependence" in selection.method else advice
        warn(
            f"{selection.method['criterion']} is lowest at the smallest {options.size} allowed, so "
            f"the fit follows the data closely. {advice} {options.size} yourself.",
            SelectionWarning,
        )
    return selection


def _for_target(fit: Fit, options: Options, errors: ErrorModel) -> Selection:
    def matched(fit: Fit) -> Fit:
        assert options.target_df is not None
        smoother = fit.base if fit.is_linear else pilot(fit).smoother
        target = options.target_df - options.linear_df + smoother.linear_terms
        return fit.with_window(smoother.with_span(rules.span_for_df(smoother, target)).window)

    fit = matched(fit)
    if options.free_lambdas:
        request = Request("aicc", None, options.free_lambdas, options.measured)
        fit = matched(fit.with_window(select(fit, request, errors).window))
    return Selection(fit.base.window)


class Partials(ABC):
    """A sum of terms with its rows, wherever those are, from which each window is chosen.

    Attributes
    ----------
    terms, loss : KnotTerms, Loss
        The model, as far as the rows have told of it.
    controls : dict
        By curve, the widest window that the other predictors allow.
    """

    terms: KnotTerms
    loss: Loss
    controls: dict[int, Control]

    @abstractmethod
    def refit(self, windows: list[Window]) -> None:
        """Fit the terms roughly in some windows."""

    @abstractmethod
    def partial(self, j: int) -> tuple[LinearFit, ErrorModel]:
        """Return the fit of one curve to its partial residuals, and the model of their errors."""


class RowPartials(Partials):
    """The partial residuals of rows in memory."""

    def __init__(self, terms: KnotTerms, loss: Loss, errors: ErrorModel) -> None:
        self.terms, self.loss, self.errors = terms, loss, errors
        self.controls = controls_in_memory(terms.specification)
        self.fit: Any = None

    def refit(self, windows: list[Window], steps: int = 1) -> None:
        """Fit the terms roughly in some windows, with some `steps` for the loss's parameters."""
        start = self.fit and self.fit.linear_predictor
        fit = self.terms.fit(self.loss, windows, tolerance=0.1, start=start)
        self.loss, self.fit = refitted(self.terms, self.loss, windows, steps, fit)
        self.errors = self.errors.counted(self.fit)

    def partial(self, j: int) -> tuple[LinearFit, ErrorModel]:
        """Return the fit of one curve to its partial residuals, and the model of their errors."""
        partial, rows, gain = partial_fit(self.fit.working, j)
        groups, scale = self.errors.groups, self.errors.scale
        if groups is not None:
            groups = _renumbered(groups[rows], len(partial.y) < len(groups))
        return partial, replace(self.errors, groups=groups, scale=scale and scale * gain)


def choose_windows(rows: Partials) -> list[Selection]:
    """Return each curve's window, chosen in up to three rounds from a narrow pilot."""
    pieces, nobs = rows.terms.pieces, rows.terms.specification.data.nobs
    free = [j for j, piece in enumerate(pieces) if not piece.smooth.options.is_settled]

    def limited(j: int, found: Selection) -> Selection:
        found = controlled(found, rows.controls.get(j), rows.terms.pieces[j].smoother)
        least = rows.loss.least_span(nobs)
        return replace(found, window=rows.terms.limited(j, found.window, least))

    selections = [Selection(pilot_window(piece)) for piece in pieces]
    selections = [limited(j, each) if j in free else each for j, each in enumerate(selections)]
    last: dict[int, LinearFit] = {}
    for _ in range(3 if free else 0):
        rows.refit(before := [each.window for each in selections])
        for j in free:
            partial, errors = rows.partial(j)
            if j not in last or not selects_alike(partial, last[j]):
                # A term's own narrowest window is no sign that the model follows the data.
                with muted(SelectionWarning):
                    found = choose(partial, pieces[j].smooth.options, errors)
                last[j], selections[j] = partial, limited(j, found)
        # A pilot that was fine enough for every curve has left none of one in another.
        ratios = [_ratio(pieces[j].smoother, selections[j].window, before[j]) for j in free]
        if min(ratios) > 0.7 and (nobs > sizes.SMALL_ROWS or max(ratios) < 1.5):
            break
    return selections


def controls_in_memory(model: Specification) -> dict[int, Control]:
    """Return the `controls` of a model that holds all its rows."""
    data = model.data
    several = len(data.numeric) + len(data.points.columns.numbers) > 1
    return controls(model, find_series(data, model.periodic)) if several else {}


def controlled(found: Selection, control: Control | None, smoother: Smoother) -> Selection:
    """Return a selection, or the window of its `control` if that is narrower."""
    if control is None:
        return found
    assert isinstance(found.window, Smooth)
    if _ratio(smoother, control.window, found.window) >= 1:
        return replace(found, window=found.window.within(0, control.window.span))
    window = replace(control.window, lambdas=found.window.lambdas)
    return Selection(window, found.tried, None, found.method | {"control": control.name})


def pilot_window(piece: Piece) -> Window:
    """Return a curve's window if it is given, and else one to start from."""
    options = piece.smooth.options
    given = options.selector is None and options.target_df is None
    return options.window if given else piece.pilot(piece.pilot_span)


def _ratio(smoother: Smoother, new: Window, old: Window) -> float:
    """Return how many times wider one window is than another."""
    if new.automatic and old.automatic:
        return min(new.span or 1, 2) / min(old.span or 1, 2)
    at = smoother.points[:: smoother.nobs // 8 + 1]
    first, second = (smoother.but(window=each).bandwidths(at) for each in (new, old))
    measured = np.isfinite(second[0])
    return float(np.median(first[:, measured] / second[:, measured]))


def _renumbered(groups: Array, needed: bool) -> Array:
    if not needed:
        return groups
    return np.apply_along_axis(lambda codes: np.unique(codes, return_inverse=True)[1], 0, groups)
