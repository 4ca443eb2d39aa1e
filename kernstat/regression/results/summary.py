"""What the summary of a regression shows."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.common.parallel import thread_map
from kernstat.data import Dataset
from kernstat.regression.estimation import Estimation
from kernstat.regression.results.bandwidth import by_level, window_size
from kernstat.regression.results.hypothesis import test_smooth
from kernstat.regression.results.notes import notes
from kernstat.regression.results.prediction import Prediction
from kernstat.regression.results.query import Query
from kernstat.regression.results.section import Section
from kernstat.regression.specification import SmoothTerm
from kernstat.report import wording
from kernstat.report.text import fixed, number
from kernstat.report.views import CurveSummary, Pairs, SummaryView
from kernstat.sizes import HUGE_ROWS
from kernstat.smoothers.base import VALUE
from kernstat.smoothers.windows import Nearest

_DEGREES = ("constant", "linear", "quadratic", "cubic", "quartic", "quintic")


def summary_view(estimation: Estimation, alpha: float, by_term: bool = False) -> SummaryView:
    """Return what the summary shows, with intervals at level 1 - `alpha`.

    One plain smooth shows its window, tests and curve, unless the table `by_term` is asked for.
    """
    model, data, effects = estimation.specification, estimation.data, estimation.effects
    columns = [effects.params, effects.bse, effects.tvalues, effects.pvalues, effects.limits(alpha)]
    particulars = estimation.loss.particulars(
        estimation.fit, estimation.errors, estimation.explained
    )
    by_term = by_term or not model.is_plain
    return SummaryView(
        title=model.title,
        data=data,
        settings=[
            ("Dep. Variable", data.response),
            ("Model", model.name),
            *particulars.settings,
            *([] if by_term else _smoother(estimation)),
            *((f"Absorbed, {each.name}", f"{len(each.levels)} levels") for each in data.absorbed),
            *_row_counts(estimation),
        ],
        statistics=[*particulars.statistics, *_criteria(estimation)],
        names=model.param_names[: len(effects.params)],
        effects=np.column_stack(columns),
        student=bool((effects.df < np.inf).any()),
        scale=particulars.scale,
        terms=_term_rows(estimation) if by_term else [],
        curve=None if by_term else _curve(estimation, particulars.subject, alpha),
        notes=notes(estimation, particulars, by_term),
    )


def term_table(estimation: Estimation) -> pd.DataFrame:
    """Return each smooth term's window, its degrees of freedom and its test of no effect."""

    def size(kind: str, curve: int) -> Any:
        found = window_size(estimation, curve, kind)
        return "varying" if callable(found) else found

    model, rows = estimation.specification, {}
    for smooth in model.smooths:
        curves = model.curves_of(smooth)
        sizes = [by_level(estimation, smooth, partial(size, k)) for k in ("span", "bandwidth")]
        test = test_smooth(estimation, curves, "absent")
        rows[smooth.term.name] = [*sizes, sum(map(estimation.df, curves)), *test]
    columns = ["span", "bandwidth", "df", "chi2", "chi2_df", "pvalue"]
    return pd.DataFrame(list(rows.values()), list(rows), columns)


def _term_rows(estimation: Estimation) -> list[list[str]]:
    pairs = zip(estimation.specification.smooths, term_table(estimation).iterrows(), strict=True)
    return [
        [
            f"{name}{_by_text(smooth, estimation.data)}",
            _window_text(row),
            *map(fixed, row[["df", "chi2", "chi2_df", "pvalue"]], (2, 3, 2, 3)),
        ]
        for smooth, (name, row) in pairs
    ]


def _by_text(smooth: SmoothTerm, data: Dataset) -> str:
    term = smooth.term
    if not term.name.endswith(")") or not term.has_by:
        return ""
    if term.by_factor is not None:
        return f" by {data.factors[term.by_factor].name}"
    return f" times {data.numeric[term.by_number or 0].name}"


def _window_text(row: pd.Series) -> str:
    kind = "span" if isinstance(row["span"], dict) or pd.notna(row["span"]) else "bandwidth"
    values = row[kind]
    values = list(values.values()) if isinstance(values, dict) else [values]
    texts = [
        f"{x:.3g}" if isinstance(x, float) else str(x)
        for each in values
        for x in np.ravel(each).tolist()
    ]
    return f"{kind} {', '.join(texts[:4])}{', ...' * (len(texts) > 4)}"


def _curve(estimation: Estimation, subject: str, alpha: float) -> CurveSummary:
    def pointwise(at: Points) -> dict[str, Array]:
        query = Query(at, quiet=True)
        scale = Section(estimation, 0).scale(query)
        mean, corrected = Prediction(estimation.inference, query, VALUE, scale, 1.0)._mean_columns(
            alpha
        )
        return mean | corrected | {"extrapolated": query.extrapolated(estimation.fit.base)}

    each = thread_map if estimation.data.nobs > HUGE_ROWS else map
    tests = list(each(partial(test_smooth, estimation, [0]), ["constant", "linear"]))
    return CurveSummary(
        subject, estimation.ruler.points, tests, pointwise, estimation.errors.bias_correction
    )


def _smoother(estimation: Estimation) -> Pairs:
    options, kind = estimation.options, "Damped" if estimation.local().ridge else "Local"
    return [
        ("Method", f"{kind} {_DEGREES[options.degree]}"),
        ("Kernel", options.kernel.name),
        *_window(estimation),
        ("Smoothness", _how_set(estimation)),
        *_lambdas(estimation),
    ]


def _row_counts(estimation: Estimation) -> Pairs:
    """Return the settings that concern the rows and their errors."""
    data, fit = estimation.data, estimation.fit
    weights = [] if data.weights is None else ["sampling" if data.sampled else "precision"]
    weights += ["frequency"] * (data.repeats is not None)
    return [
        ("No. Observations", data.nobs),
        *([("Weights", ", ".join(weights))] if weights else []),
        ("Rows Dropped", data.n_missing + data.n_zero_weight),
        ("Df Residuals", fixed(fit.df_fit.delta1, 2)),
        ("Covariance Type", estimation.errors.cov_type),
    ]


def _window(estimation: Estimation) -> Pairs:
    window, numeric, nobs = estimation.window, estimation.data.numeric, estimation.data.nobs
    if window.span is not None and window.counts_rows:
        rows = wording.counted(Nearest(window.span).rank(nobs), "row")
        return [("Span", f"{span_text(window.span, nobs)} ({rows})")]
    if window.span is not None:
        return [("Span", f"{window.span:.11g}" + " (smooth)" * window.automatic)]
    if not isinstance(window.bandwidth, np.ndarray):
        return [("Bandwidth", "varying")]
    return [
        (f"Bandwidth, {v.name}" if len(numeric) > 1 else "Bandwidth", wording.width_text(v, h))
        for v, h in zip(numeric, window.bandwidth, strict=True)
        if h < np.inf
    ]


def span_text(span: float, nobs: int) -> str:
    """Return a span in few digits, and yet so that typing it back gives the same window."""
    rows = Nearest(span).rank(nobs)
    # Rounding down would drop a row from the window, so try rounding up as well.
    for digits in range(4, 18):
        half = 5 * 10.0 ** (np.floor(np.log10(span)) - digits)
        for text in (f"{span:.{digits}g}", f"{span + half:.{digits}g}"):
            if Nearest(float(text)).rank(nobs) == rows:
                return text
    return repr(span)


def _how_set(estimation: Estimation) -> str:
    options = estimation.options
    if options.target_df is not None:
        return f"target_df = {options.target_df:g}"
    if options.selector is None:
        return "given"
    if options.selector == "adaptive":
        return "adaptive"
    criterion = estimation.selections[0].method.get("criterion", options.selector)
    return f"chosen by {wording.selector_name(criterion)}"


def _lambdas(estimation: Estimation) -> Pairs:
    free = estimation.options.free_lambdas
    return [
        (f"Lambda, {name}", f"{fixed(value)} ({'chosen' if j in free else 'given'})")
        for j, (name, value) in enumerate(estimation.lambdas.items())
    ]


def _criteria(estimation: Estimation) -> Pairs:
    """Return the statistics that compare models."""
    fit, totals = estimation.fit, estimation.fit.criteria
    return [
        ("Effective Dimension", fixed(estimation.data.nobs - fit.df_fit.delta1, 2)),
        ("Log-Likelihood", fixed(totals.llf, 2)),
        *((name, fixed(estimation.criterion(name.lower()), 2)) for name in ("AIC", "AICc", "BIC")),
        ("GCV", number(totals.value("gcv"))),
    ]
