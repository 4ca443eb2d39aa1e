"""A chart of several quantiles, as of growth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.common.arrays import commonest
from kernstat.report import places
from kernstat.report.plots.figures import axis_values, get_panels, label, name_axis
from kernstat.report.plots.scatter import bulk_range, sample
from kernstat.report.views import CurveView
from kernstat.report.wording import held_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PANELS = 8


def plot_chart(
    q: Sequence[float], views: Sequence[CurveView], ax: Any, show_data: bool, style: dict[str, Any]
) -> Figure:
    """Draw each quantile's curve, named at its end, in a panel for each of the largest groups."""
    middle = int(np.abs(np.subtract(q, 0.5)).argmin())
    data, points, groups = views[0].data, views[0].points, views[0].points.groups()
    shown, variable = commonest(groups, MAX_PANELS), data.numeric[0]
    (fig, axes), resid = get_panels(len(shown), ax), views[middle].observations().values
    for group, one in zip(shown, axes, strict=True):
        rows = np.flatnonzero(groups == group)
        like = replace(places.typical_point(points), codes=points.codes[rows[:1]])
        x, (low, high) = points.x[rows, 0], views[0].extent(0)
        grid = np.linspace(max(low, x.min()), min(high, x.max()), 301)
        curves = np.array([view.predict(places.varied(like, "x", 0, grid)) for view in views])
        along = axis_values(variable, grid)
        for j, curve in enumerate(curves):
            own = {"color": "C0", "label": f"q = {q[j]:g}", "zorder": 3}
            (line,) = one.plot(along, curve, **{**own, "linewidth": 1 + (j == middle), **style})
            where: Any = {"xytext": (3, 0), "textcoords": "offset points", "va": "center"}
            text = f"{100 * q[j]:g}"
            one.annotate(
                text, (along[-1], curve[-1]), color=line.get_color(), size="small", **where
            )
        if show_data and resid is not None:
            some = rows[sample(len(rows))]
            at = places.varied(like, "x", 0, points.x[some, 0])
            y, faint = views[middle].predict(at) + resid[some], min(0.6, 15 / len(some) ** 0.5)
            one.plot(
                axis_values(variable, at.x[:, 0]), y, ".", color="0.4", alpha=faint, ms=4, mew=0
            )
            if ax is None:
                bottom, top = bulk_range(y, curves)
                one.set_ylim(bottom - (top - bottom) / 25, top + (top - bottom) / 25)
        if ax is None and len(axes) > 1 and one is not axes[0]:
            one.sharey(axes[0])
        levels = zip(data.factors, like.codes[0], strict=True)
        title = ", ".join(f"{factor.name} = {factor.levels[code]}" for factor, code in levels)
        one.set_title(label(title), fontsize="medium")
        one.set_xmargin(0.08)
        one.set_ylabel(label(data.response))
        name_axis(one.xaxis, variable)
    if ax is None and (held := held_text(data, others=True)):
        fig.suptitle(label(held.capitalize()), fontsize="medium")
    return fig
