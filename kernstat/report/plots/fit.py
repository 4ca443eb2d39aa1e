"""Lay out the panels of a fit's plot."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.common.validation import FOREIGN_KEYWORDS, reject_unknown
from kernstat.report.plots.contour import Surface, draw_contour
from kernstat.report.plots.curves import draw_panel
from kernstat.report.plots.figures import get_panels, label
from kernstat.report.plots.panels import Picture
from kernstat.report.plots.scatter import add_legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OPTIONS = ("at", "versus", "deriv", "band", "alpha", "show_data", "bins")


def plot_panels(pictures: list[Picture], ax: Any, style: dict[str, Any]) -> Figure:
    """Draw each picture on axes of its own."""
    if ax is not None and np.size(ax) == 1 < len(pictures):
        first = pictures[0]
        name = (first.variables[0] if isinstance(first, Surface) else first.variable).name
        raise ValueError(
            f"This plot has {len(pictures)} panels. Give as many axes in ax, or pick one with "
            f"predictor={name!r}, or in an additive model with term=."
        )
    curves = not all(isinstance(picture, Surface) for picture in pictures)
    _check_style(style, curves)
    fig, axes = get_panels(len(pictures), ax)
    captions, legends = {picture.caption for picture in pictures}, []
    for picture, one in zip(pictures, axes, strict=True):
        if isinstance(picture, Surface):
            draw_contour(one, picture, {} if curves else style)
        else:
            draw_panel(one, picture, style)
            if (names := [trace.name for trace in picture.traces]) not in legends:
                legends.append(names)
                add_legend(one)
        if (len(captions) > 1 or (one is axes[0] and (ax is not None or len(axes) == 1))) and (
            not one.get_title()
        ):
            _add_caption(one.set_title, picture.caption, one.bbox.width / fig.dpi)
    if ax is None and len(axes) > 1 == len(captions):
        _add_caption(fig.suptitle, captions.pop(), fig.get_figwidth())
    return fig


def _check_style(style: dict[str, Any], curves: bool) -> None:
    """Name the nearest option for a keyword that matplotlib would not know either."""
    from matplotlib.lines import Line2D

    strange = [name for name in style if not hasattr(Line2D, f"set_{name}")]
    strange = [name for name in strange if curves or name in FOREIGN_KEYWORDS]
    reject_unknown(strange, (*_OPTIONS, "color", "label", "linestyle"), "keyword of plot()")


def _add_caption(write: Any, text: str, inches: float) -> None:
    if text:
        lines = textwrap.wrap(text, max(int(13 * inches), 24))
        write("\n".join(map(label, lines)), fontsize="medium")
