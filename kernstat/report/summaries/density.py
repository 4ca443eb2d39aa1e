"""The summary of a density."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kernstat.arrays import Array, effective_count, order_statistics
from kernstat.report import wording
from kernstat.report.places import along
from kernstat.report.summaries.tables import Summary, Table
from kernstat.report.text import number, percent

if TYPE_CHECKING:
    from kernstat.results.density import KernelDensityResults

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)


def summarise_density(results: KernelDensityResults, alpha: float) -> Summary:
    """Return the summary of a density, with intervals at level 1 - `alpha`."""
    model, data, density = results.model, results.model.data, results._density
    left: list[tuple[str, object]] = [
        ("Density", wording.density_name(results)),
        ("Kernel", model.kernel.name),
        ("Smoothness", _how_set(model._bandwidth)),
    ]
    right: list[tuple[str, object]] = [
        ("No. Observations", data.nobs),
        ("Rows Dropped", data.n_missing + data.n_zero_weight),
    ]
    if data.weights is not None:
        right.append(("Effective Rows", f"{effective_count(density.shares):.1f}"))
    tables = [_variables(results), _values(results, alpha)]
    return Summary("Kernel Density Results", left, right, tables, _notes(results))


def _how_set(bandwidth: Array | str) -> str:
    if not isinstance(bandwidth, str):
        return "given"
    name = "Sheather-Jones" if bandwidth == "plugin" else wording.selector_name(bandwidth)
    return f"chosen by {name}"


def _variables(results: KernelDensityResults) -> Table:
    density = results._density
    rows = [
        [
            v.name,
            wording.width_text(v, h),
            *wording.value_texts(v, order_statistics(x, [0, 0.5, 1])),
        ]
        for v, h, x in zip(results.model.data.numeric, density.bandwidth, density.x.T, strict=True)
    ]
    return Table("Variables", ["", "bandwidth", "min", "median", "max"], rows)


def _values(results: KernelDensityResults, alpha: float) -> Table:
    first, *others = results.model.data.numeric
    at = along(results._density.x, 0, QUANTILES)
    frame = results._prediction(at).summary_frame(alpha)
    names = wording.value_texts(first, at[:, 0])
    rows = [[name, *map(number, row[:4])] for name, row in zip(names, frame.values, strict=True)]
    title = f"Density at quantiles of {first.name}"
    title += ", with other variables at their median" if others else ""
    return Table(title, [first.name, "density", "std err", *wording.limit_names(alpha)], rows)


def _notes(results: KernelDensityResults) -> list[str]:
    numeric, density = results.model.data.numeric, results._density
    notes = ["Intervals are pointwise, and take the rows as independent."]
    if results.bias_correction:
        notes[0] += " They are built on a narrower window, to allow for the bias of smoothing."
    else:
        notes[0] += " They do not allow for the bias of smoothing, which lowers peaks."
    for variable, x in zip(numeric[: density.dimension], density.x.T, strict=False):
        values, counts = np.unique(x, return_counts=True)
        if counts.max() > max(len(x) / 5, 5):
            value = wording.value_texts(variable, values[np.r_[counts.argmax(), 0, -1]])[0]
            notes.append(
                f"{variable.name} is {value} in {percent(round(counts.max() / len(x), 2))} of the "
                "rows. A point mass has no density: the height there depends on the bandwidth."
            )
        if variable.is_time:
            notes.append(f"The density is per day of {variable.name}.")
    if density.weights is not None:
        notes.append("Weights are taken as sampling weights. The quantiles are unweighted.")
    return notes
