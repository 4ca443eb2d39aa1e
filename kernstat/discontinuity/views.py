"""What the summary and the plot of a discontinuity are told."""

from __future__ import annotations

import numpy as np

from kernstat import sizes, tuning
from kernstat.discontinuity.design import Design
from kernstat.discontinuity.jump import Jump
from kernstat.discontinuity.sample import Sample
from kernstat.report.views import CutoffView, DiscontinuityView
from kernstat.report.wording import counted, value_texts, width_text

UNBOUNDED = (
    "The first stage is too weak to bound the effect, so its interval is infinite. Do not rely on "
    "the estimate or its standard error; the p-value still holds."
)
# The plot shows so many bandwidths on each side, so that the fits are never a speck.
SHOWN_WIDTHS = 5


def cautions(jump: Jump) -> list[str]:
    """Return what makes an interval doubtful."""
    sample, degree, found = jump.sample, jump.settings.degree, []
    rows = min(sample.sizes)
    if rows < tuning.ROWS_PER_COEFFICIENT * (degree + 1):
        found.append(f"One side has only {rows} rows in use, so the standard error is rough.")
    elif jump.coarse and min(map(len, sample.distances)) <= degree + 2:
        found.append(
            f"One side has only {degree + 2} distinct values, so the polynomial's form cannot be "
            "checked, and the interval takes it to be right."
        )
    if not np.ptp(sample.y[0]):
        found.append("The response is constant near the cutoff, so the interval has no width.")
    if sample.errors.cov_type == "cluster":
        count = min(_cluster_counts(sample))
        if count < tuning.FEW_CUTOFF_CLUSTERS:
            found.append(
                f"The window has only {counted(count, 'cluster')}, so the standard error is rough."
            )
    return found


def _cluster_counts(sample: Sample) -> list[int]:
    return [len(np.unique(codes[codes >= 0])) for codes in sample.ways()]


def _clusters_text(part: Sample, whole: Sample) -> str:
    # Too many clusters of a Dask frame are merged at random, and then fill over half the table.
    merged = [whole.summed and 2 * n > sizes.CLUSTER_TABLE[1] for n in _cluster_counts(whole)]
    counts = zip(_cluster_counts(part)[:2], merged, strict=False)
    return " and ".join(f"{count:,}{'+' * more}" for count, more in counts)


def summary_view(design: Design, sample: Sample, jump: Jump, alpha: float) -> DiscontinuityView:
    """Return the contents of the summary."""
    data, variable, errors = design.data, design.data.numeric[0], sample.errors
    degree, deriv, bandwidth, bias_bandwidth = jump.settings
    assert bandwidth and bias_bandwidth
    fuzzy, kinds = len(sample.y) > 1, {"corrected": True, "conventional": False}
    estimates = {f"effect, {kind}": jump.estimate(flag) for kind, flag in kinds.items()}
    if fuzzy:
        estimates |= {f"first stage, {kind}": jump.jump(1, flag) for kind, flag in kinds.items()}
    effects = np.array([estimate.numbers(alpha) for estimate in estimates.values()])
    kind = ("", " kink", f", derivative {deriv}")[min(deriv, 2)]
    settings = [
        ("Dep. Variable", data.response),
        ("Running variable", variable.name),
        ("Cutoff", value_texts(variable, design.cutoff + np.array([0, *sample.x[[0, -1]]]))[0]),
        ("Design", ("fuzzy" if fuzzy else "sharp") + kind),
        *[("Treatment", design.treatment)] * fuzzy,
    ]
    statistics = [
        ("No. Observations", f"{data.nobs:,}"),
        ("Degree, kernel", f"{degree}, {design.kernel.name}"),
        ("Bandwidth", "given" if design.settings.bandwidth else "MSE-optimal"),
        ("Covariance Type", errors.cov_type),
    ]
    if errors.cov_type == "cluster":
        statistics += [
            ("No. Clusters", _clusters_text(sample, sample)),
            ("Clusters Used", _clusters_text(jump.sample, sample)),
        ]
    used = sample.part(sample.window(bandwidth))
    sides = [
        ["Rows", *(f"{count:,}" for count in sample.sizes)],
        ["Bandwidth", *(width_text(variable, width) for width in bandwidth)],
        ["Rows used", *(f"{count:,}" for count in sample.counts(bandwidth))],
        ["Distinct values used", *(f"{used.part(side).n_values:,}" for side in used.sides)],
        ["Bias bandwidth", *(width_text(variable, width) for width in bias_bandwidth)],
        ["Rows used for the bias", *(f"{count:,}" for count in sample.counts(bias_bandwidth))],
    ]
    notes = _notes(design, jump) + [UNBOUNDED] * bool(np.isinf(effects[0, -1])) + cautions(jump)
    student = any((each.effect.df < np.inf).any() for each in estimates.values())
    title, names = "Regression Discontinuity", list(estimates)
    return DiscontinuityView(
        title, data, settings, statistics, names, effects, student, "", notes, sides
    )


def _notes(design: Design, jump: Jump) -> list[str]:
    data, corrected = design.data, jump.sample.errors.bias_correction
    notes = {
        f"params holds the {'corrected' if corrected else 'conventional'} effect. The conventional "
        "interval ignores the bias, and so covers too seldom.": True,
        "The corrected effect's interval and p-value are Anderson and Rubin's, which hold for a "
        "weak first stage too.": data.treatment is not None,
        "Rows are tied, so the corrected standard error counts how far the mean at each value "
        "lies off the polynomial.": jump.coarse,
        "The rows of a Dask frame were summed in cells, on which the fit is computed. Where "
        "distinct values are many, their number is estimated.": jump.sample.summed,
        "Slopes are per day.": data.numeric[0].is_time and jump.settings.deriv > 0,
        f"Covariates: {', '.join(data.linear_terms)}.": bool(data.linear_terms),
        f"Dropped for missing values: {counted(data.n_missing, 'row')}.": data.n_missing > 0,
        f"Dropped for a weight of 0: {counted(data.n_zero_weight, 'row')}.": data.n_zero_weight > 0,
    }
    return [note for note, applies in notes.items() if applies]


def cutoff_view(design: Design, sample: Sample, jump: Jump) -> CutoffView:
    """Return the rows near the cutoff, at the covariates' means there, and both fits."""
    widths, near = jump.settings.bandwidth, jump.sample
    assert widths
    shown = sample.part(sample.window((SHOWN_WIDTHS * widths[0], SHOWN_WIDTHS * widths[1])))
    shown = shown.part(shown.fitted)
    y, local, name = shown.y[0], near.y[0], str(design.data.response)
    if jump.adjustment:
        slopes = jump.adjustment.solver @ (local - local[0])
        centre = np.average(near.z, axis=1, weights=jump.fit.weights)[:, None]
        y, local = y - slopes @ (shown.z - centre), local - slopes @ (near.z - centre)
        name += ", net of covariates"
    weights = np.ones(len(y)) if shown.weights is None else shown.weights
    ends = max(-widths[0], sample.x[0]), min(widths[1], sample.x[-1])
    fits = []
    for (rows, fit), end in zip(jump.fit.fits, ends, strict=True):
        x = np.linspace(0, end, 50)
        fits.append((x, np.polyval(fit.coefficients(local[rows])[::-1], x)))
    sides = [(shown.x[side], y[side], weights[side]) for side in shown.sides]
    return CutoffView(design.data.numeric[0], design.cutoff, name, sides, fits)
