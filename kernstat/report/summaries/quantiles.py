"""Several quantiles' fits, side by side."""

from __future__ import annotations

from collections.abc import Sequence

from kernstat.report.summaries.regression import summarise
from kernstat.report.summaries.tables import Summary, Table
from kernstat.report.views import SummaryView


def summarise_quantiles(q: Sequence[float], views: Sequence[SummaryView], alpha: float) -> Summary:
    """Return one summary from those of each quantile, with intervals at level 1 - `alpha`."""
    heads, first, tables = ["", *(f"q = {each:g}" for each in q)], views[0], []
    for own in zip(*(summarise(view, alpha).tables[1:] for view in views), strict=True):
        rows = []
        for cells in zip(*(table.data[1:] for table in own), strict=True):
            for j, name in list(enumerate(own[0].data[0]))[1:]:
                if name not in ("t", "z", "chi2", "chi2 df"):
                    label = cells[0][0] if j == 1 else f"  {'p-value' if '|' in name else name}"
                    rows.append([label, *(each[j] for each in cells)])
        tables.append(Table(own[0].title, heads, rows))
    fits = [
        [pairs[0][0], *(value for _, value in pairs)]
        for pairs in zip(*(view.statistics[:4] for view in views), strict=True)
    ]
    shared = [pair for pair in first.settings if pair[0] not in ("Quantile", "Df Residuals")]
    half, title = (len(shared) + 1) // 2, f"{first.title} Regression Results"
    notes = [*first.notes, "Where curves would cross, their values are sorted."]
    return Summary(title, shared[:half], shared[half:], [Table("Fit", heads, fits), *tables], notes)
