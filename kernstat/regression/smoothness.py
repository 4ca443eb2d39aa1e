"""Settle a model's window in the way that its options ask."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernstat.exceptions import SelectionWarning, warn
from kernstat.inference.errors import ErrorModel
from kernstat.regression.options import Options
from kernstat.selection import rules
from kernstat.selection.adaptive import adaptive
from kernstat.selection.auto import select_auto
from kernstat.selection.select import Request, Selection, select
from kernstat.smoothers.criteria import CRITERIA
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.pilots import pilot, smooth_part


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
