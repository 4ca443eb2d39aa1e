"""The summary of a regression."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Points, commonest
from kernstat.common.parallel import thread_map
from kernstat.data import Dataset
from kernstat.data.design import Grouped
from kernstat.data.query import Query
from kernstat.inference.effects import Effects
from kernstat.regression.estimation import Estimation
from kernstat.regression.results.bandwidth import by_level, window_size
from kernstat.regression.results.hypothesis import test_smooth
from kernstat.regression.results.notes import notes
from kernstat.regression.results.random import variance_table
from kernstat.regression.results.section import section_of
from kernstat.regression.specification import SmoothTerm
from kernstat.report import places, wording
from kernstat.report.tables import Pairs, Summary, Table, effects_table
from kernstat.report.wording import fixed, number, percent
from kernstat.sizes import HUGE_ROWS
from kernstat.smoothers.windows import Nearest

MAX_LEVELS, EXTRAPOLATED = 6, " *"
_DEGREES = ("constant", "linear", "quadratic", "cubic", "quartic", "quintic")
# The arguments of a `Summary`.
Contents = tuple[str, Pairs, Pairs, list[Table], list[str]]


def summarise(estimation: Estimation, alpha: float) -> Summary:
    """Return the summary of a fit, with intervals at level 1 - `alpha`."""
    return Summary(*contents(estimation, alpha, not estimation.specification.is_plain))


def summarise_quantiles(q: Sequence[float], fits: Sequence[Contents]) -> Summary:
    """Return the summaries of several quantiles, side by side."""
    titles, settings, statistics, bodies, remarks = zip(*fits, strict=True)
    heads = ["", *(f"q = {each:g}" for each in q)]
    rows = [
        [pairs[0][0], *(value for _, value in pairs)] for pairs in zip(*statistics, strict=True)
    ]
    tables = [Table("Fit", heads, rows[:4])]
    for own in zip(*bodies, strict=True):
        rows = []
        for cells in zip(*(table.data[1:] for table in own), strict=True):
            for j, name in list(enumerate(own[0].data[0]))[1:]:
                if name not in ("t", "z", "chi2", "chi2 df"):
                    label = cells[0][0] if j == 1 else f"  {'p-value' if '|' in name else name}"
                    rows.append([label, *(each[j] for each in cells)])
        tables.append(Table(own[0].title, heads, rows))
    shared = [pair for pair in settings[0] if pair[0] not in ("Quantile", "Df Residuals")]
    half, sorting = (len(shared) + 1) // 2, "Where curves would cross, their values are sorted."
    return Summary(titles[0], shared[:half], shared[half:], tables, [*remarks[0], sorting])


def contents(estimation: Estimation, alpha: float, by_term: bool) -> Contents:
    """Return the parts of a summary: `by_term`, or with one smooth's window, tests and curve."""
    model, data, effects = estimation.specification, estimation.data, estimation.effects
    particulars = estimation.loss.particulars(
        estimation.fit, estimation.errors, estimation.explained
    )
    settings = [
        ("Dep. Variable", data.response),
        ("Model", model.name),
        *particulars.settings,
        *([] if by_term else _smoother(estimation)),
        *(_absorbed(each) for each in data.grouped if not each.is_random),
        *_row_counts(estimation),
    ]
    statistics = [*particulars.statistics, *_criteria(estimation)]
    tables, remarks = [], notes(estimation, particulars, by_term)
    scale = ", on the link scale" if estimation.loss.link else ""
    if names := model.param_names[: len(effects.params)]:
        title = "Average effects (mean slope" + (" or contrast)" if data.factors else ")")
        title = "Linear terms" if data.linear_names else title
        tables.append(table_of_effects(title + scale, data, names, effects, alpha))
    if particulars.shows_ratios and data.linear_names:
        ratios = np.exp(np.c_[effects.params, effects.limits(alpha)])
        rows = [[name, *map(number, each)] for name, each in zip(names, ratios, strict=True)]
        heads = ["", "ratio", *wording.limit_names(alpha)]
        tables.append(Table(f"{estimation.loss.ratio_name}s", heads, rows))
    if not by_term:
        subject = "smooth term" if data.linear_names else particulars.subject
        tables += [_tests(estimation, f"Tests of the {subject}{scale}")]
        tables.append(curve_table(estimation, alpha, *curve_points(data, estimation.ruler.points)))
        if any(row[0].endswith(EXTRAPOLATED) for row in tables[-1].data):
            remarks.append("* marks a row that is extrapolated: no data lie near it.")
        if any("nan" in row for row in tables[-1].data):
            remarks.append("nan marks a value that too few rows in its window leave unidentified.")
    elif model.smooths:
        heads = ["", "window", "df", "chi2", "chi2 df", "p-value"]
        tables.append(Table(f"Smooth terms{scale}", heads, _term_rows(estimation)))
    tables += [variance_table(estimation)] if data.random else []
    return f"{model.title} Regression Results", settings, statistics, tables, remarks


def _absorbed(effects: Grouped) -> tuple[str, str]:
    slopes = effects.names[len(effects.names) - len(effects.slopes) :]
    trends = f"[{', '.join(slopes)}]" * bool(slopes)
    return f"Absorbed, {effects.factor.name}{trends}", f"{len(effects.factor.levels)} levels"


def table_of_effects(
    title: str, data: Dataset, names: list[str], effects: Effects, alpha: float, head: str = "coef"
) -> Table:
    """Return the table of some slopes and contrasts. Those of dates are per day."""
    dated = {name for name, v in data.decode(data.points[:1]).items() if v.dtype.kind in "mM"}
    dated |= {variable.name for variable in data.numeric if variable.is_time}
    names = [name + " (per day)" * (name in dated) for name in names]
    columns = [effects.params, effects.bse, effects.tvalues, effects.pvalues, effects.limits(alpha)]
    student = bool((effects.df < np.inf).any())
    return effects_table(title, names, np.column_stack(columns), student, alpha, head)


def term_table(estimation: Estimation) -> pd.DataFrame:
    """Return each smooth term's window, its degrees of freedom and its test of no effect."""

    def size(kind: str, curve: int) -> Any:
        found = window_size(estimation, curve, kind)
        return "varying" if callable(found) else found

    model, rows = estimation.specification, {}
    for smooth in model.smooths:
        curves = model.curves_of(smooth)
        sizes = [by_level(estimation, smooth, partial(size, k)) for k in ("span", "bandwidth")]
        if (test := estimation.tests.get(key := tuple(curves))) is None:
            test = estimation.tests[key] = test_smooth(estimation, curves, "absent")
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


def _tests(estimation: Estimation, title: str) -> Table:
    linear = "Linear and additive" if len(estimation.data.names) > 1 else "Linear"
    each = thread_map if estimation.data.n_total > HUGE_ROWS else map
    tests = each(partial(test_smooth, estimation, [0]), ["constant", "linear"])
    rows = [
        [name, fixed(statistic), fixed(df, 1), fixed(pvalue)]
        for name, (statistic, df, pvalue) in zip(("No effect", linear), tests, strict=True)
    ]
    return Table(title, ["Null hypothesis", "chi2", "df", "p-value"], rows)


def curve_table(estimation: Estimation, alpha: float, names: list[str], at: Points) -> Table:
    """Return the table of the fit at some named points."""
    scale, far = section_of(estimation).scale(Query(at)), estimation.extrapolated(Query(at))
    estimates = scale.columns(estimation.inference.pointwise(at), alpha)
    names = [name + EXTRAPOLATED * bool(mark) for name, mark in zip(names, far, strict=True)]
    heads = {"mean": "fit", "corrected": "corrected", "corrected_se": "std err"}
    heads |= dict(zip(["mean_ci_lower", "mean_ci_upper"], wording.limit_names(alpha), strict=True))
    if not estimation.errors.bias_correction:
        del heads["corrected"]
    # A response far from 0 needs more digits, or every limit would print the same.
    digits = wording.digits_for(estimates["mean"], np.fmax.reduce(estimates["corrected_se"]))
    columns = [
        [number(value, 4 if key == "corrected_se" else digits) for value in estimates[key].tolist()]
        for key in heads
    ]
    title = f"The fit, with pointwise {percent(1 - alpha)} intervals"
    return Table(title, ["", *heads.values()], zip(names, *columns, strict=True))


def curve_points(data: Dataset, points: Points) -> tuple[list[str], Points]:
    """Return points that vary each predictor in turn about a typical row, and their names."""
    shares = np.array([0.05, 0.25, 0.5, 0.75, 0.95] if len(data.names) == 1 else [0.1, 0.5, 0.9])
    centre, quantiles = places.typical_point(points), places.predictor_quantiles(points, shares)
    names, parts = [], []
    for j, variable in enumerate(data.numeric):
        values, first = np.unique(quantiles[:, j], return_index=True)
        texts = wording.value_texts(variable, values)
        pairs = zip(texts, shares[first], strict=True)
        names += [f"{variable.name} = {text} ({percent(share)})" for text, share in pairs]
        parts.append(places.varied(centre, "x", j, values))
    for j, factor in enumerate(data.factors):
        codes = commonest(points.codes[:, j], MAX_LEVELS)
        names += [f"{factor.name} = {factor.levels[code]}" for code in codes]
        parts.append(places.varied(centre, "codes", j, codes))
    return names, Points.joined(parts)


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
        ("No. Observations", data.n_total),
        *([("Weights", ", ".join(weights))] if weights else []),
        ("Rows Dropped", data.n_missing + data.n_zero_weight),
        ("Df Residuals", fixed(fit.df_fit.delta1, 2)),
        ("Covariance Type", estimation.errors.cov_type),
    ]


def _window(estimation: Estimation) -> Pairs:
    window, numeric, nobs = estimation.window, estimation.data.numeric, estimation.data.n_total
    if window.span is not None and window.counts_rows:
        rows = wording.counted(Nearest(window.span).rank(nobs), "row")
        return [("Span", f"{span_text(window.span, nobs)} ({rows})")]
    if window.span is not None:
        kind = " : ".join(f"{each:g}" for each in window.aspect) or "smooth"
        return [("Span", f"{window.span:.3g}" + f" ({kind})" * window.automatic)]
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
        ("Effective Dimension", fixed(estimation.data.n_total - fit.df_fit.delta1, 2)),
        ("Log-Likelihood", fixed(totals.llf, 2)),
        *((name, fixed(estimation.criterion(name.lower()), 2)) for name in ("AIC", "AICc", "BIC")),
        ("GCV", number(totals.value("gcv"))),
    ]
