"""The tables in the summary of a regression."""

from __future__ import annotations

import numpy as np

from kernstat.common.arrays import Points, commonest
from kernstat.data import Dataset
from kernstat.report import places, wording
from kernstat.report.summaries.tables import Summary, Table, effects_table
from kernstat.report.text import fixed, number, percent
from kernstat.report.views import CurveSummary, EffectsView, SummaryView

MAX_LEVELS, EXTRAPOLATED = 6, " *"


def summarise(view: SummaryView, alpha: float) -> Summary:
    """Return the summary of a fit, with intervals at level 1 - `alpha`."""
    tables, notes = [_effects(view, alpha)] if view.names else [], list(view.notes)
    if view.terms:
        heads = ["", "window", "df", "chi2", "chi2 df", "p-value"]
        tables.append(Table(_on_scale("Smooth terms", view), heads, view.terms))
    if view.curve:
        tables += [_tests(view, view.curve), _curve(view.data, view.curve, alpha)]
        if any(str(row[0]).endswith(EXTRAPOLATED) for row in tables[-1].data):
            notes.append("* marks a row that is extrapolated: no data lie near it.")
        if any("nan" in row for row in tables[-1].data):
            notes.append("nan marks a value that too few rows in its window leave unidentified.")
    title = f"{view.title} Regression Results"
    return Summary(title, view.settings, view.statistics, tables, notes)


def _on_scale(title: str, view: EffectsView) -> str:
    return f"{title}, on the {view.scale} scale" if view.scale else title


def _effects(view: EffectsView, alpha: float) -> Table:
    title = "Average effects (mean slope" + (" or contrast)" if view.data.factors else ")")
    title = "Linear terms" if view.data.linear_names else title
    return effects_table(
        _on_scale(title, view), _effect_names(view), view.effects, view.student, alpha
    )


def _effect_names(view: EffectsView) -> list[str]:
    data = view.data
    dated = {variable.name for variable in data.numeric if variable.is_time}
    if data.linear_names:
        dated = {name for name, v in data.decode(data.points[:1]).items() if v.dtype.kind in "mM"}
    return [f"{name} (per day)" if name in dated else name for name in view.names]


def _tests(view: SummaryView, curve: CurveSummary) -> Table:
    linear = "Linear and additive" if len(view.data.names) > 1 else "Linear"
    rows = [
        [name, fixed(statistic), fixed(df, 1), fixed(pvalue)]
        for name, (statistic, df, pvalue) in zip(("No effect", linear), curve.tests, strict=True)
    ]
    title = f"Tests of the {'smooth term' if view.data.linear_names else curve.subject}"
    return Table(_on_scale(title, view), ["Null hypothesis", "chi2", "df", "p-value"], rows)


def _curve(data: Dataset, curve: CurveSummary, alpha: float) -> Table:
    names, at = _curve_points(data, curve.points)
    estimates = curve.pointwise(at)
    far = estimates["extrapolated"]
    names = [name + EXTRAPOLATED * bool(mark) for name, mark in zip(names, far, strict=True)]
    heads = {"mean": "fit", "corrected": "corrected", "corrected_se": "std err"}
    heads |= dict(zip(["mean_ci_lower", "mean_ci_upper"], wording.limit_names(alpha), strict=True))
    if not curve.bias_correction:
        del heads["corrected"]
    # A response far from 0 needs more digits, or every limit would print the same.
    digits = wording.digits_for(estimates["mean"], np.fmax.reduce(estimates["corrected_se"]))
    columns = [
        [number(value, 4 if key == "corrected_se" else digits) for value in estimates[key].tolist()]
        for key in heads
    ]
    title = f"The fit, with pointwise {percent(1 - alpha)} intervals"
    return Table(title, ["", *heads.values()], zip(names, *columns, strict=True))


def _curve_points(data: Dataset, points: Points) -> tuple[list[str], Points]:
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
