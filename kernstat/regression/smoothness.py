"""Settle each curve's window in the way that its options ask; in a sum, on partial residuals."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.exceptions import SelectionWarning, muted, warn
from kernstat.inference.errors import ErrorModel
from kernstat.regression.losses.base import Loss
from kernstat.regression.losses.likelihood import AdditiveFit
from kernstat.regression.options import Options
from kernstat.regression.terms import KnotTerms, Piece, refitted
from kernstat.selection import rules
from kernstat.selection.auto import select_auto, selects_alike
from kernstat.selection.rules import adaptive
from kernstat.selection.select import Request, Selection, select
from kernstat.smoothers.criteria import CRITERIA
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.pilots import partial_fit, pilot, smooth_part
from kernstat.smoothers.windows import Window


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
        single = select(fit, Request("aicc", "span", (), options.measured), errors)
        plain = smooth_part(fit.with_window(single.window).working)
        widths = adaptive(plain, single.method.get("inflation", 1.0))
        return replace(single, window=plain.base.with_bandwidth(widths).window, bound=None)
    plain = smooth_part((fit if fit.is_linear else pilot(fit)).working)
    rule = rules.rule_of_thumb if selector == "rot" else rules.plug_in
    return Selection(plain.base.with_bandwidth(np.array([rule(plain)])).window)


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


def choose_windows(
    terms: KnotTerms, loss: Loss, errors: ErrorModel
) -> tuple[list[Selection], Loss]:
    """Return each curve's window, and the loss with its parameters settled."""
    least = loss.least_span(terms.specification.data.nobs)
    pieces, start = terms.pieces, None
    windows = [pilot_window(piece) for piece in pieces]
    free = [j for j, piece in enumerate(pieces) if not piece.smooth.options.is_settled]
    for j in free:
        windows[j] = terms.limited(j, windows[j], least)
    selections = [Selection(window) for window in windows]
    last: dict[int, LinearFit] = {}
    for _ in range(3 if free else 0):
        fit = terms.fit(loss, windows, tolerance=0.1, start=start)
        loss, fit = refitted(terms, loss, windows, 1, fit)
        before, start, errors = list(windows), fit.linear_predictor, errors.counted(fit)
        for j in free:
            partial, own = _partial(j, fit, errors)
            if j not in last or not selects_alike(partial, last[j]):
                last[j], selections[j] = partial, term_selection(terms, j, partial, own, least)
                windows[j] = selections[j].window
        # A pilot that was fine enough for every curve has left none of one in another.
        ratios = np.array([_ratio(pieces[j], windows[j], before[j]) for j in free])
        large = len(fit.y) > sizes.SMALL_ROWS
        if ratios.min() > 0.7 and (large or ratios.max() < 1.5):
            break
    if loss.estimated:
        fit = terms.fit(loss, windows, tolerance=0.1, start=start)
        loss = refitted(terms, loss, windows, 8, fit)[0]
    return selections, loss


def pilot_window(piece: Piece) -> Window:
    """Return a curve's window if it is given, and else one to start from."""
    options = piece.smooth.options
    given = options.selector is None and options.target_df is None
    return options.window if given else piece.pilot(piece.pilot_span)


def _ratio(piece: Piece, new: Window, old: Window) -> float:
    """Return how many times wider one window is than another."""
    if new.automatic and old.automatic:
        return min(new.span or 1, 2) / min(old.span or 1, 2)
    at = piece.smoother.points[:: len(piece.rows) // 8 + 1]
    first, second = (piece.smoother.but(window=each).bandwidths(at) for each in (new, old))
    measured = piece.smooth.options.measured
    return float(np.median(first[:, measured] / second[:, measured]))


def _partial(j: int, fit: AdditiveFit, errors: ErrorModel) -> tuple[LinearFit, ErrorModel]:
    """Return the fit of one curve to its partial residuals, and the model of their errors."""
    partial, rows, gain = partial_fit(fit.working, j)
    groups = errors.groups
    if groups is not None:
        groups = _renumbered(groups[rows], len(partial.y) < len(groups))
    return partial, replace(errors, groups=groups, scale=errors.scale and errors.scale * gain)


def term_selection(
    terms: KnotTerms, j: int, partial: LinearFit, errors: ErrorModel, least: float = 0.0
) -> Selection:
    """Return the window that a curve's options choose on its partial residuals."""
    # A term's own narrowest window is no sign that the model follows the data.
    with muted(SelectionWarning):
        found = choose(partial, terms.pieces[j].smooth.options, errors)
    return replace(found, window=terms.limited(j, found.window, least))


def _renumbered(groups: Array, needed: bool) -> Array:
    if not needed:
        return groups
    return np.apply_along_axis(lambda codes: np.unique(codes, return_inverse=True)[1], 0, groups)
