"""The tables in the summary of a regression."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.arrays import Array, Points, commonest
from kernstat.fits.likelihood.fit import LikelihoodFit
from kernstat.parallel import serial_blas, shared_threads, thread_map
from kernstat.report import places, wording
from kernstat.report.summaries.notes import notes
from kernstat.report.summaries.tables import Summary, Table
from kernstat.report.text import fixed, number, percent
from kernstat.smoothers.windows import Nearest, Smooth

if TYPE_CHECKING:
    from kernstat.results.results import LocalResults

Pairs = list[tuple[str, object]]

MAX_LEVELS, EXTRAPOLATED = 6, " *"
_TITLES = {
    "NadarayaWatson": "Nadaraya-Watson",
    "Loess": "Loess",
    "Semiparametric": "Semiparametric",
    "LocalGLM": "Local Likelihood",
}


@shared_threads()
@serial_blas()
def summarise(results: LocalResults, alpha: float) -> Summary:
    """Return the summary of a fit, with intervals at level 1 - `alpha`."""
    name = _TITLES.get(type(results.model).__name__, "Local Polynomial")
    tables = [_effects(results, alpha), _tests(results), _curve(results, alpha)]
    remarks = notes(results)
    if any(str(row[0]).endswith(EXTRAPOLATED) for row in tables[-1].data):
        remarks.append("* marks a row that is extrapolated: no data lie near it.")
    if any("nan" in row for row in tables[-1].data):
        remarks.append("nan marks a value that too few rows in its window leave unidentified.")
    return Summary(
        f"{name} Regression Results", _settings(results), _statistics(results), tables, remarks
    )


def _settings(results: LocalResults) -> Pairs:
    model, fit, data = results.model, results._fit, results.model.data
    pairs: Pairs = [("Dep. Variable", model.endog_names), ("Model", type(model).__name__)]
    if isinstance(fit, LikelihoodFit):
        pairs += [("Model Family", fit.response.name), ("Link Function", fit.response.link_name)]
    pairs += [("Method", wording.method_name(results)), ("Kernel", model.kernel.name)]
    if model._options.robust_iter:
        pairs.append(("Robust Steps", model._options.robust_iter))
    pairs += [*_window(results), ("Smoothness", _how_set(results)), *_lambdas(results)]
    pairs += [("No. Observations", results.nobs)]
    if kinds := wording.weight_kinds(data):
        pairs.append(("Weights", ", ".join(kinds)))
    pairs += [("Rows Dropped", data.n_missing + data.n_zero_weight)]
    pairs += [("Df Residuals", fixed(results.df_resid, 2))]
    return [*pairs, ("Covariance Type", results.cov_type)]


def _window(results: LocalResults) -> Pairs:
    window, numeric = results._selection.window, results.model.data.numeric
    if isinstance(window, Smooth):
        return [("Span", f"{window.span:.11g} (smooth)")]
    if isinstance(window, Nearest):
        rows, text = window.rank(results.nobs), wording.span_text(window.span, results.nobs)
        return [("Span", f"{text} ({wording.counted(rows, 'row')})")]
    if not isinstance(window.bandwidth, np.ndarray):
        return [("Bandwidth", "varying")]
    return [
        (f"Bandwidth, {v.name}" if len(numeric) > 1 else "Bandwidth", wording.width_text(v, h))
        for v, h in zip(numeric, window.bandwidth, strict=True)
        if h < np.inf
    ]


def _how_set(results: LocalResults) -> str:
    options = results.model._options
    if options.target_df is not None:
        return f"target_df = {options.target_df:g}"
    if options.selector is None:
        return "given"
    if options.selector == "adaptive":
        return "adaptive"
    criterion = results._selection.method.get("criterion", options.selector)
    return f"chosen by {wording.selector_name(criterion)}"


def _lambdas(results: LocalResults) -> Pairs:
    free = results.model._options.free_lambdas
    return [
        (f"Lambda, {name}", f"{fixed(value)} ({'chosen' if j in free else 'given'})")
        for j, (name, value) in enumerate(results.factor_bandwidth.items())
    ]


def _statistics(results: Any) -> Pairs:
    pairs: Pairs
    if isinstance(results._fit, LikelihoodFit):
        pairs = [
            ("Deviance Explained", fixed(results.rsquared)),
            ("Deviance", number(results.deviance, 5)),
            ("Pearson chi2", number(results.pearson_chi2, 5)),
            ("Dispersion", number(results.dispersion)),
        ]
    else:
        pairs = [
            ("R-squared", fixed(results.rsquared)),
            ("Adj. R-squared", fixed(results.rsquared_adj)),
            ("Sigma", number(results.scale**0.5)),
            ("Sigma (trace)", number(results.estimate_scale("trace") ** 0.5)),
        ]
    return [
        *pairs,
        ("Effective Dimension", fixed(results.effective_dim, 2)),
        ("Log-Likelihood", fixed(results.llf, 2)),
        ("AIC", fixed(results.aic, 2)),
        ("AICc", fixed(results.aicc, 2)),
        ("BIC", fixed(results.bic, 2)),
        ("GCV", number(results.gcv)),
    ]


def _on_link(results: LocalResults) -> str:
    fit = results._fit
    linked = isinstance(fit, LikelihoodFit) and fit.response.link_name != "Identity"
    return ", on the link scale" if linked else ""


def _effects(results: LocalResults, alpha: float) -> Table:
    data, effects = results.model.data, results._effects
    columns = [effects.params, effects.bse, effects.tvalues, effects.pvalues]
    values = np.column_stack([*columns, effects.limits(alpha)])
    rows = [
        [name, number(coef), number(se), fixed(t), fixed(p), number(low), number(high)]
        for name, (coef, se, t, p, low, high) in zip(_effect_names(results), values, strict=True)
    ]
    title = "Average effects (mean slope" + (" or contrast)" if data.factors else ")")
    title = "Linear terms" if data.linear_names else title
    t = "t" if (effects.df < np.inf).any() else "z"
    heads = ["", "coef", "std err", t, f"P>|{t}|", *wording.limit_names(alpha)]
    return Table(title + _on_link(results), heads, rows)


def _effect_names(results: LocalResults) -> list[str]:
    data = results.model.data
    dated = {variable.name for variable in data.numeric if variable.is_time}
    if data.linear_names:
        dated = {name for name, v in data.decode(data.points[:1]).items() if v.dtype.kind in "mM"}
    return [f"{name} (per day)" if name in dated else name for name in results.model.exog_names]


def _tests(results: LocalResults) -> Table:
    data = results.model.data
    linear = "Linear and additive" if len(data.names) > 1 else "Linear"
    tests = (thread_map if data.nobs > 100_000 else map)(results.test_form, ["constant", "linear"])
    rows = [
        [name, fixed(test.statistic), fixed(test.df, 1), fixed(test.pvalue)]
        for name, test in zip(("No effect", linear), tests, strict=True)
    ]
    title = f"Tests of the {'smooth term' if data.linear_names else 'mean'}{_on_link(results)}"
    return Table(title, ["Null hypothesis", "chi2", "df", "p-value"], rows)


def _curve(results: LocalResults, alpha: float) -> Table:
    names, at = _curve_points(results)
    query = results._own(at)
    mean, corrected = results._prediction(query, 0)._columns(alpha)
    far = query.extrapolated(results._fit.base)
    names = [name + EXTRAPOLATED * bool(mark) for name, mark in zip(names, far, strict=True)]
    estimates = mean | corrected
    heads = {"mean": "fit", "corrected": "corrected", "corrected_se": "std err"}
    heads |= dict(zip(["mean_ci_lower", "mean_ci_upper"], wording.limit_names(alpha), strict=True))
    if not results.bias_correction:
        del heads["corrected"]
    # A response far from 0 needs more digits, or every limit would print the same.
    digits = wording.digits_for(estimates["mean"], np.fmax.reduce(estimates["corrected_se"]))
    columns = [
        [number(value, 4 if key == "corrected_se" else digits) for value in estimates[key].tolist()]
        for key in heads
    ]
    title = f"The fit, with pointwise {percent(1 - alpha)} intervals"
    return Table(title, ["", *heads.values()], zip(names, *columns, strict=True))


def _curve_points(results: LocalResults) -> tuple[list[str], Points]:
    """Return points that vary each predictor in turn about a typical row, and their names."""
    data, base = results.model.data, results._fit.base
    shares = np.array([0.05, 0.25, 0.5, 0.75, 0.95] if len(data.names) == 1 else [0.1, 0.5, 0.9])
    centre, quantiles = places.typical_point(base), places.predictor_quantiles(base, shares)
    names, parts = [], []
    for j, variable in enumerate(data.numeric):
        values, first = np.unique(quantiles[:, j], return_index=True)
        texts = wording.value_texts(variable, values)
        names += _quantile_names(variable.name, texts, shares[first])
        parts.append(places.varied(centre, "x", j, values))
    for j, factor in enumerate(data.factors):
        codes = commonest(base.points.codes[:, j], MAX_LEVELS)
        names += [f"{factor.name} = {factor.levels[code]}" for code in codes]
        parts.append(places.varied(centre, "codes", j, codes))
    return names, Points.joined(parts)


def _quantile_names(name: str, texts: list[str], shares: Array) -> list[str]:
    return [f"{name} = {t} ({percent(share)})" for t, share in zip(texts, shares, strict=True)]
