"""What the summary of a regression shows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.parallel import thread_map
from kernstat.regression.estimation import Estimation
from kernstat.regression.results.hypothesis import test_form
from kernstat.regression.results.notes import Particulars, notes
from kernstat.regression.results.prediction import Prediction
from kernstat.regression.results.query import Query
from kernstat.report import wording
from kernstat.report.text import fixed, number
from kernstat.report.views import Pairs, SummaryView
from kernstat.sizes import HUGE_ROWS
from kernstat.smoothers.windows import Nearest

_DEGREES = ("constant", "linear", "quadratic", "cubic", "quartic", "quintic")


def summary_view(
    estimation: Estimation,
    particulars: Particulars,
    prediction: Callable[[Query], Prediction],
    alpha: float,
) -> SummaryView:
    """Return the view, with intervals at level 1 - `alpha`."""
    data, base, effects = estimation.data, estimation.fit.base, estimation.effects
    columns = [effects.params, effects.bse, effects.tvalues, effects.pvalues, effects.limits(alpha)]

    def test(null: str) -> tuple[float, float, float]:
        outcome = test_form(estimation, null)
        return outcome.statistic, outcome.df, outcome.pvalue

    def pointwise(at: Points) -> dict[str, Array]:
        query = Query(at, quiet=True)
        mean, corrected = prediction(query)._mean_columns(alpha)
        return mean | corrected | {"extrapolated": query.extrapolated(base)}

    return SummaryView(
        title=estimation.specification.title,
        data=data,
        points=estimation.ruler.points,
        names=estimation.specification.param_names,
        effects=np.column_stack(columns),
        student=bool((effects.df < np.inf).any()),
        tests=list((thread_map if data.nobs > HUGE_ROWS else map)(test, ["constant", "linear"])),
        scale=particulars.scale,
        pointwise=pointwise,
        bias_correction=estimation.errors.bias_correction,
        notes=notes(estimation, particulars),
        settings=_settings(estimation, particulars.settings),
        statistics=[*particulars.statistics, *criteria(estimation)],
    )


def _settings(estimation: Estimation, particular: Pairs) -> Pairs:
    data, options, fit = estimation.data, estimation.options, estimation.fit
    return [
        ("Dep. Variable", data.response),
        ("Model", estimation.specification.name),
        *particular,
        ("Method", f"{'Damped' if fit.base.ridge else 'Local'} {_DEGREES[options.degree]}"),
        ("Kernel", options.kernel.name),
        *([("Robust Steps", options.robust_iter)] if options.robust_iter else []),
        *_window(estimation),
        ("Smoothness", _how_set(estimation)),
        *_lambdas(estimation),
        *row_counts(estimation),
    ]


def row_counts(estimation: Estimation) -> Pairs:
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
    criterion = estimation.selection.method.get("criterion", options.selector)
    return f"chosen by {wording.selector_name(criterion)}"


def _lambdas(estimation: Estimation) -> Pairs:
    free = estimation.options.free_lambdas
    return [
        (f"Lambda, {name}", f"{fixed(value)} ({'chosen' if j in free else 'given'})")
        for j, (name, value) in enumerate(estimation.lambdas.items())
    ]


def criteria(estimation: Estimation) -> Pairs:
    """Return the statistics that compare models."""
    fit, totals = estimation.fit, estimation.fit.criteria
    return [
        ("Effective Dimension", fixed(estimation.data.nobs - fit.df_fit.delta1, 2)),
        ("Log-Likelihood", fixed(totals.llf, 2)),
        *((name, fixed(estimation.criterion(name.lower()), 2)) for name in ("AIC", "AICc", "BIC")),
        ("GCV", number(totals.value("gcv"))),
    ]
