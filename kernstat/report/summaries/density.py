"""The summary of a density."""

from __future__ import annotations

import numpy as np

from kernstat.arrays import order_statistics
from kernstat.report import wording
from kernstat.report.places import along
from kernstat.report.summaries.tables import Summary, Table
from kernstat.report.text import number, percent
from kernstat.report.views import DensityView

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)


def summarise_density(view: DensityView, alpha: float) -> Summary:
    """Return the summary of a density, with intervals at level 1 - `alpha`."""
    data = view.data
    left: list[tuple[str, object]] = [
        ("Density", wording.density_name(view)),
        ("Kernel", view.kernel),
        ("Smoothness", _how_set(view.selector)),
    ]
    right: list[tuple[str, object]] = [
        ("No. Observations", data.nobs),
        ("Rows Dropped", data.n_missing + data.n_zero_weight),
    ]
    if view.effective_rows is not None:
        right.append(("Effective Rows", f"{view.effective_rows:.1f}"))
    tables = [_variables(view), _values(view, alpha)]
    return Summary("Kernel Density Results", left, right, tables, _notes(view))


def _how_set(selector: str | None) -> str:
    if selector is None:
        return "given"
    name = "Sheather-Jones" if selector == "plugin" else wording.selector_name(selector)
    return f"chosen by {name}"


def _variables(view: DensityView) -> Table:
    rows = [
        [
            v.name,
            wording.width_text(v, h),
            *wording.value_texts(v, order_statistics(x, [0, 0.5, 1])),
        ]
        for v, h, x in zip(view.data.numeric, view.bandwidth, view.x.T, strict=True)
    ]
    return Table("Variables", ["", "bandwidth", "min", "median", "max"], rows)


def _values(view: DensityView, alpha: float) -> Table:
    first, *others = view.data.numeric
    at = along(view.x, 0, QUANTILES)
    frame = view.pointwise(at, alpha)
    names = wording.value_texts(first, at[:, 0])
    rows = [[name, *map(number, row[:4])] for name, row in zip(names, frame.values, strict=True)]
    title = f"Density at quantiles of {first.name}"
    title += ", with other variables at their median" if others else ""
    return Table(title, [first.name, "density", "std err", *wording.limit_names(alpha)], rows)


def _notes(view: DensityView) -> list[str]:
    notes = ["Intervals are pointwise, and take the rows as independent."]
    if view.bias_correction:
        notes[0] += " They are built on a narrower window, to allow for the bias of smoothing."
    else:
        notes[0] += " They do not allow for the bias of smoothing, which lowers peaks."
    for variable, x in zip(view.data.numeric[: view.dimension], view.x.T, strict=False):
        values, counts = np.unique(x, return_counts=True)
        if counts.max() > max(len(x) / 5, 5):
            value = wording.value_texts(variable, values[np.r_[counts.argmax(), 0, -1]])[0]
            notes.append(
                f"{variable.name} is {value} in {percent(round(counts.max() / len(x), 2))} of the "
                "rows. A point mass has no density: the height there depends on the bandwidth."
            )
        if variable.is_time:
            notes.append(f"The density is per day of {variable.name}.")
    if view.data.weights is not None:
        notes.append("Weights are taken as sampling weights. The quantiles are unweighted.")
    return notes
