"""The picture of a discontinuity: binned means, and the fit on each side."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.validation import whole_number
from kernstat.data import Numeric
from kernstat.discontinuity.design import Design
from kernstat.discontinuity.jump import Jump
from kernstat.discontinuity.sample import Sample
from kernstat.report.figures import (
    GREY,
    add_legend,
    axis_values,
    get_panels,
    label,
    name_axis,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_BINS = 40
# The plot shows so many bandwidths on each side, so that the fits are never a speck.
SHOWN_WIDTHS = 5


class Picture(NamedTuple):
    """What the plot shows. Scores are measured from the cutoff."""

    cutoff: float
    response: str
    # For each side: its bins' mean scores, mean responses and weights; and its fit, as a line.
    means: list[Array]
    fits: list[tuple[Array, Array]]


def picture_of(design: Design, jump: Jump, bins: int | None, least_rows: int = 1) -> Picture:
    """Return both fits and the means of bins of enough rows, at the covariates' local means."""
    bins = None if bins is None else whole_number("bins", bins, 1, 10_000)
    sample, sides, adjustment = jump.sample, jump.estimator.fit, jump.estimator.adjustment
    below, above = sides.widths
    shown, near = (
        sample.within((SHOWN_WIDTHS * below, SHOWN_WIDTHS * above)),
        sample.within(sides.widths),
    )
    typical = np.average(near.columns, axis=1, weights=sides.weights(near))[:, None]
    typical[: sample.responses] = 0
    y, level = (adjustment.apply(each - typical)[0] for each in (shown.columns, sides.centre))
    fits, ends = [], (max(-below, sample.x[0]), min(above, sample.x[-1]))
    for fit, end in zip(sides.fits, ends, strict=True):
        x = np.linspace(0, end, 50)
        fits.append((x, level + adjustment.apply(fit.coefficients)[0] @ fit.basis(x)))
    means = [_bin_means(shown.part(side), y[side], bins, least_rows) for side in shown.sides]
    name = f"{design.data.response}{', net of covariates' if sample.n_covariates else ''}"
    return Picture(design.cutoff, name, means, fits)


def _bin_means(side: Sample, y: Array, bins: int | None, least_rows: int) -> Array:
    """Return the mean score, mean response and weight of the equal bins of one side."""
    x, nobs = side.x, side.sizes.sum()
    values, codes = np.unique(x, return_inverse=True)
    if bins is not None or len(values) > min(MAX_BINS, nobs / 2):
        count = bins or int(np.clip(nobs**0.5, 12, MAX_BINS))
        codes = np.minimum(np.abs(x) / (np.abs(x).max() or 1) * count, count - 1).astype(int)
    sums = np.array([np.bincount(codes, side.weights * each) for each in (x, y, 1)])
    sums = sums[:, np.bincount(codes, side.counts) >= least_rows]
    return np.vstack([sums[:2] / sums[2], sums[2]])


def plot_cutoff(picture: Picture, variable: Numeric, ax: Any) -> Figure:
    """Draw the fits, and means whose areas follow their weight."""
    fig, (ax,) = get_panels(1, ax)

    def show(x: Array) -> Array:
        return axis_values(variable, picture.cutoff + x)

    x, y, mass = np.concatenate(picture.means, axis=1)
    areas = np.clip(22 * mass / np.median(mass), 5, 60)
    ax.scatter(show(x), y, areas, color=GREY, linewidths=0, alpha=0.8, label="binned means")
    for (at, fit), name in zip(
        picture.fits, ("fit within the bandwidth", "_nolegend_"), strict=True
    ):
        ax.plot(show(at), fit, color="C0", linewidth=2, label=name)
    ax.axvline(show(np.zeros(1))[0], color=GREY, linewidth=0.8, linestyle="--")
    name_axis(ax.xaxis, variable)
    ax.set_ylabel(label(picture.response))
    add_legend(ax)
    return fig
