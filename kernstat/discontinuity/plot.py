"""The picture of a discontinuity: binned means, and the fit on each side."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.validation import whole_number
from kernstat.report.plots.figures import (
    GREY,
    add_legend,
    axis_values,
    get_panels,
    label,
    name_axis,
)
from kernstat.report.views import CutoffView

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_BINS = 40


def plot_cutoff(view: CutoffView, bins: int | None, ax: Any, binned: bool = False) -> Figure:
    """Draw the fits, and means whose areas follow their weight. `binned` rows are those means."""
    bins = None if bins is None else whole_number("bins", bins, 1, 10_000)
    fig, (ax,) = get_panels(1, ax)

    def show(x: Array) -> Array:
        return axis_values(view.variable, view.cutoff + x)

    means: list[Any] = [side if binned else bin_means(*side, bins) for side in view.rows]
    x, y, mass = np.concatenate(means, axis=1)
    areas = np.clip(22 * mass / np.median(mass), 5, 60)
    ax.scatter(show(x), y, areas, color=GREY, linewidths=0, alpha=0.8, label="binned means")
    for (at, fit), name in zip(view.fits, ("fit within the bandwidth", "_nolegend_"), strict=True):
        ax.plot(show(at), fit, color="C0", linewidth=2, label=name)
    ax.axvline(show(np.zeros(1))[0], color=GREY, linewidth=0.8, linestyle="--")
    name_axis(ax.xaxis, view.variable)
    ax.set_ylabel(label(view.response))
    add_legend(ax)
    return fig


def bin_means(x: Array, y: Array, weights: Array, bins: int | None) -> Array:
    """Return the mean score, mean response and weight of the equal bins of one side."""
    values, codes = np.unique(x, return_inverse=True)
    if bins is not None or len(values) > min(MAX_BINS, len(x) / 2):
        count = bins or int(np.clip(len(x) ** 0.5, 12, MAX_BINS))
        codes = np.minimum(np.abs(x) / (np.abs(x).max() or 1) * count, count - 1).astype(int)
    sums = np.array([np.bincount(codes, weights * each) for each in (x, y, 1)])
    sums = sums[:, sums[2] > 0]
    return np.vstack([sums[:2] / sums[2], sums[2]])
