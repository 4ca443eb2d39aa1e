"""The summary of a discontinuity, and the cautions that come with a fit."""

from __future__ import annotations

import numpy as np

from kernstat import tuning
from kernstat.data.partitioned.sums import most_groups, ways_of
from kernstat.discontinuity.design import Design
from kernstat.discontinuity.jump import KINDS, Estimate, Jump
from kernstat.discontinuity.sample import SIDES
from kernstat.report.tables import Summary, Table, effects_table
from kernstat.report.wording import counted, value_texts, width_text

UNBOUNDED = (
    "The first stage is too weak to bound the effect, so its interval is infinite. Do not rely on "
    "the estimate or its standard error; the p-value still holds."
)


def cautions(jump: Jump) -> list[str]:
    """Return what makes an interval doubtful."""
    degree, found = jump.estimator.settings.degree, []
    near = jump.sample.within(jump.estimator.widths)
    if (rows := min(near.sizes)) < tuning.ROWS_PER_COEFFICIENT * (degree + 1):
        found.append(f"One side has only {rows} rows in use, so the standard error is rough.")
    elif jump.estimator.check and min(near.n_values) <= degree + 2:
        found.append(
            f"One side has only {degree + 2} distinct values, so the polynomial's form cannot be "
            "checked, and the interval takes it to be right."
        )
    if not np.ptp(near.columns[0]):
        found.append("The response is constant near the cutoff, so the interval has no width.")
    if near.errors.cov_type == "cluster":
        count = min(len(way.keys) for way in ways_of(jump.sums["corrected"]))
        if count < tuning.FEW_CUTOFF_CLUSTERS:
            found.append(
                f"The window has only {counted(count, 'cluster')}, so the standard error is rough."
            )
    return found


def estimates_of(jump: Jump) -> dict[str, Estimate]:
    """Return both kinds of the effect, and of any first stage, by name."""
    flags = True, False
    found = {f"effect, {KINDS[flag]}": jump.estimate(flag) for flag in flags}
    if jump.sample.responses > 1:
        found |= {f"first stage, {KINDS[flag]}": jump.of(1, flag) for flag in flags}
    return found


def estimates_table(estimates: dict[str, Estimate], alpha: float) -> tuple[Table, list[str]]:
    """Return the table of some estimates, and any note on it."""
    numbers = np.array([each.numbers(alpha) for each in estimates.values()])
    student = any((each.effect.df < np.inf).any() for each in estimates.values())
    table = effects_table("At the cutoff", list(estimates), numbers, student, alpha)
    return table, [UNBOUNDED] * bool(np.isinf(numbers[0, -1]))


def summarise(design: Design, jump: Jump, n_clusters: list[float], alpha: float) -> Summary:
    """Return the summary, with intervals at level 1 - `alpha`."""
    data, variable, sample, sign = design.data, design.score, jump.sample, design.sign
    degree, deriv, bandwidth, bias_bandwidth = jump.estimator.settings
    assert bandwidth and bias_bandwidth
    fuzzy, kind = sample.responses > 1, ("", " kink", f", derivative {deriv}")[min(deriv, 2)]
    settings = [
        ("Dep. Variable", data.response),
        ("Running variable", variable.name),
        ("Cutoff", value_texts(variable, design.cutoff + sign * np.r_[0, sample.x[[0, -1]]])[0]),
        ("Treated", SIDES[sign][sign > 0]),
        ("Design", ("fuzzy" if fuzzy else "sharp") + kind),
        *[("Treatment", design.treatment)] * fuzzy,
    ]
    statistics = [
        ("No. Observations", f"{data.n_total:,}"),
        ("Degree, kernel", f"{degree}, {design.kernel.name}"),
        ("Bandwidth", "given" if design.settings.bandwidth else "MSE-optimal"),
        ("Covariance Type", sample.errors.cov_type),
    ]
    if sample.errors.cov_type == "cluster":
        used = [np.inf if way.merged else way.count for way in ways_of(jump.sums["corrected"])]
        for name, counts in (("No. Clusters", n_clusters), ("Clusters Used", used)):
            texts = (f"{n:,}" if n < np.inf else f"{most_groups(1):,}+" for n in counts[:2])
            statistics.append((name, " and ".join(texts)))
    rows, bias_rows = jump.sums["counts"]
    sides = [
        ["Rows", *(f"{count:,}" for count in sample.sizes)],
        ["Bandwidth", *(width_text(variable, width) for width in bandwidth)],
        ["Rows used", *(f"{count:,}" for count in rows)],
        ["Distinct values used", *(f"{count:,}" for count in sample.within(bandwidth).n_values)],
        ["Bias bandwidth", *(width_text(variable, width) for width in bias_bandwidth)],
        ["Rows used for the bias", *(f"{count:,}" for count in bias_rows)],
    ]
    effects, unbounded = estimates_table(estimates_of(jump), alpha)
    sides = [[name, *pair[::sign]] for name, *pair in sides]
    tables = [effects, Table("The two sides", ["", *SIDES[sign]], sides)]
    notes = _notes(design, jump) + cautions(jump) + unbounded
    return Summary("Regression Discontinuity Results", settings, statistics, tables, notes)


def _notes(design: Design, jump: Jump) -> list[str]:
    data, corrected = design.data, jump.sample.errors.bias_correction
    notes = {
        f"params holds the {'corrected' if corrected else 'conventional'} effect. The conventional "
        "interval ignores the bias, and so covers too seldom.": True,
        "The corrected effect's interval and p-value are Anderson and Rubin's, which hold for a "
        "weak first stage too.": data.treatment is not None,
        "Rows are tied, so the corrected standard error counts how far the mean at each value "
        "lies off the polynomial.": jump.estimator.check,
        "The rows are in a Dask frame. Where distinct values are many, their number is "
        "estimated.": jump.sample.values is not None,
        "Slopes are per day.": data.numeric[0].is_time and jump.estimator.settings.deriv > 0,
        f"Covariates: {', '.join(data.linear_terms)}.": bool(data.linear_terms),
        f"Absorbed effects: {', '.join(each.name for each in data.absorbed)}.": bool(data.absorbed),
        f"Dropped for missing values: {counted(data.n_missing, 'row')}.": data.n_missing > 0,
        f"Dropped for a weight of 0: {counted(data.n_zero_weight, 'row')}.": data.n_zero_weight > 0,
    }
    return [note for note, applies in notes.items() if applies]
