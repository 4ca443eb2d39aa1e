"""Pick the picture that suits a model."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.data import Dataset, Numeric
from kernstat.report.plots.contour import draw_contour
from kernstat.report.plots.curves import Curves
from kernstat.report.plots.figures import get_panels, label
from kernstat.report.plots.scatter import add_legend
from kernstat.report.views import CurveView
from kernstat.report.wording import held_text
from kernstat.validation import check_alpha

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_fit(
    view: CurveView, ax: Any, columns: list[int], alpha: float, data: bool, style: dict[str, Any]
) -> Figure:
    """Draw a curve for each group, a contour, or a slice along each numeric predictor."""
    check_alpha(alpha)
    if len(columns) == 2 and not view.data.factors:
        fig, (ax,) = get_panels(1, ax)
        draw_contour(ax, view, data, style)
        _add_caption(ax.set_title, held_text(view.data, others=False))
        return fig
    return _plot_curves([Curves(view, j, alpha) for j in columns], ax, data, style)


def plot_terms(
    views: list[CurveView], ax: Any, alpha: float, data: bool, style: dict[str, Any]
) -> Figure:
    """Draw each term of a sum in a panel of its own."""
    check_alpha(alpha)
    fig, axes = get_panels(len(views), ax)
    for view, one in zip(views, axes, strict=True):
        if len(view.data.numeric) == 2 and not view.data.factors:
            draw_contour(one, view, data, {})
            continue
        curves = Curves(view, 0, alpha)
        curves.draw(one, data, style)
        _add_caption(one.set_title, curves.caption(False))
        if one is axes[0] or view.data.factors:
            add_legend(one)
    return fig


def _plot_curves(panels: list[Curves], ax: Any, data: bool, style: dict[str, Any]) -> Figure:
    if ax is not None and np.size(ax) == 1 < len(panels):
        raise ValueError(
            f"This plot has a panel for each of {len(panels)} predictors. Give as many axes in "
            f"ax, or pick one with predictor={panels[0].view.data.numeric[0].name!r}."
        )
    fig, axes = get_panels(len(panels), ax)
    for curves, one in zip(panels, axes, strict=True):
        curves.draw(one, data, style)
    add_legend(axes[0])
    whole = ax is None and len(axes) > 1
    _add_caption(fig.suptitle if whole else axes[0].set_title, panels[0].caption(data))
    return fig


def columns_along(data: Dataset, predictor: str | None) -> list[int]:
    """Return the column of the numeric predictor that a user names, or else all of them."""
    if predictor is None:
        return list(range(len(data.numeric)))
    variable = data.find(predictor)
    if not isinstance(variable, Numeric):
        raise ValueError(
            f"{predictor!r} is a factor, and each of its levels has a curve already. Name a "
            f"numeric predictor, such as {data.numeric[0].name!r}."
        )
    return [data.numeric.index(variable)]


def _add_caption(write: Any, text: str) -> None:
    if text:
        lines = textwrap.wrap(text[0].upper() + text[1:], 72)
        write("\n".join(map(label, lines)), fontsize="medium")
