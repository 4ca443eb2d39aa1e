"""The pictures of a discontinuity: binned means, and the fit on each side."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.validation import check_alpha, whole_number
from kernstat.data import Numeric
from kernstat.data.partitioned.sums import Sums, ways_of
from kernstat.discontinuity.checks import Sorting
from kernstat.discontinuity.design import Design
from kernstat.discontinuity.jump import Jump
from kernstat.discontinuity.sample import Pair, Request, Sample, Source, wider
from kernstat.discontinuity.sides import Adjustment, Applied, Sides
from kernstat.discontinuity.variance import by_value, lags_of, measure_errors, variance
from kernstat.inference.bins import Means, bin_sums, default_count
from kernstat.report.figures import (
    GREY,
    Bins,
    Viewport,
    add_legend,
    axis_values,
    bulk_range,
    draw_bins,
    get_panels,
    label,
    name_axis,
)
from kernstat.report.wording import percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_BINS = 40
# The plot shows so many bandwidths on each side, so that the fits are never a speck.
SHOWN_WIDTHS = 5


class Picture(NamedTuple):
    """What a plot shows. Scores are measured from the cutoff."""

    cutoff: float
    response: str
    # The fields of the bins' `Means`; and each side's fit, as a line.
    means: list[Array]
    fits: list[tuple[Array, Array]]


@dataclass(frozen=True)
class _Binning:
    """The pass that sums one response, net of the covariates at their `typical` values, by bins.

    Under clusters or a series, or if rows are `tied`, it also sums the residuals of `wide` fits.
    """

    edges: Array
    adjustment: Adjustment
    index: int
    typical: Array
    origin: float
    wide: Sides
    tied: bool

    def __call__(self, rows: Sample) -> Sums:
        codes, count = self.edges.searchsorted(rows.x, "right"), len(self.edges) + 1
        y, w = self.adjustment.apply(rows.columns - self.typical)[self.index], rows.weights
        sums = Sums(bins=bin_sums(codes, count, rows.x, y, self.origin, w, rows.counts))
        if self.tied:
            rows = replace(rows, ways=(by_value(rows.x),))
        if rows.ways:
            resid = self.adjustment.apply(Applied(self.wide, rows).residuals)[self.index]
            sums["apart"] = np.bincount(codes, rows.per_row((w * resid) ** 2), count)
            for j in np.unique(codes):
                own = slice(*codes.searchsorted([j, j + 1]))
                cov_type = "cluster" if self.tied else rows.errors.cov_type
                sums[str(j)] = measure_errors(
                    rows.part(own), w[own], resid[None, own], [], cov_type
                )
        return sums


def picture_of(
    design: Design, source: Source, jump: Jump, index: int, bins: int | None, least_rows: int = 1
) -> Picture:
    """Return a response's fits, and its means in bins of enough rows, net of the other terms."""
    own, sample = jump.estimator, jump.sample
    reach = _shown(own.fit.widths)
    # Levels that have no row in the estimate's windows need effects too.
    widths = wider(reach, own.widths)
    rows, (sides, *_), adjustment, absorbed = own.adjusted(sample.within(widths), widths)
    typical = np.average(rows.columns, axis=1, weights=sides.weights(rows))[:, None]
    typical[: sample.responses] = 0
    level = adjustment.apply(sides.centre - typical)[index, 0]
    fits = _lines(sides, [adjustment.apply(fit.coefficients)[index] for fit in sides.fits], rows)
    degree = min(own.settings.degree + 3, min(map(len, rows.distances)) - 1)
    edges, wide = _edges(rows.within(reach), bins), Sides(rows, degree, widths)
    # What tied rows share is part of the mean at one value, but noise in a bin of several.
    pooled = rows.within(reach).n_values.sum() > len(edges) + 1
    tied = bool(own.check and pooled and sample.errors.cov_type == "local")
    binning = _Binning(edges, adjustment, index, typical, level, wide, tied)
    (sums,) = source.total([Request(rows, reach, binning)])
    kept = np.flatnonzero(sums["bins"][0] >= least_rows)
    means = Means.of(sums["bins"][:, kept], level)
    if "apart" in sums and len(kept):
        errors, mix = replace(sample.errors, bias_correction=True), np.eye(sample.responses)[index]
        if errors.cov_type == "HAC":
            lags = lags_of(ways_of(jump.sums["corrected"])[0], mix, errors)
            errors = replace(errors, maxlags=lags)
        totals, df = np.transpose([variance(sums[str(j)], np.ones(1), errors, 0) for j in kept])
        totals, apart = totals + 1e-300, sums["apart"][kept] + 1e-300
        # A bin has too few values to tell what its own rows share.
        effects = max(totals.sum() / apart.sum(), 1) if tied else totals / apart
        means = means.dependent(effects, np.inf if tied else df)
    name = design.treatment if index else design.data.response
    name = f"{name}{', net of covariates' if sample.n_covariates or absorbed else ''}"
    return _picture(design, name, means, [(x, level + y) for x, y in fits])


def density_picture(design: Design, sorting: Sorting) -> Picture:
    """Return the density of the score in wider bins than the test's, and the test's fits."""
    sides, histogram = sorting.jump.estimator.fit, sorting.jump.sample
    cells = slice(*histogram.x.searchsorted(np.multiply(_shown(sides.widths), [-1, 1])))
    shown, unit = histogram.part(cells), sorting.unit
    # A short histogram of many rows keeps its own bins.
    rows = shown.columns.sum() ** 2 / (sorting.variances[cells].sum() + 1e-300)
    codes = np.arange(len(shown.x))
    if len(codes) > min(2 * MAX_BINS, rows / 20):
        codes = _edges(shown, default_count(int(rows) // 2)).searchsorted(shown.x, "right")
    codes = np.unique(codes, return_inverse=True)[1]
    count, columns = (
        np.bincount(codes),
        (shown.x, unit * shown.columns[0], sorting.variances[cells]),
    )
    x, mean, spread = (np.bincount(codes, each) / count for each in columns)
    means = Means(x, mean, unit**2 * spread / count, np.inf * count, np.nan * count)
    fits = _lines(sides, [fit.coefficients[0] for fit in sides.fits], histogram)
    fits = [(x, unit * (sides.centre[0] + y)) for x, y in fits]
    return _picture(design, f"Density of {design.score.name}", means, fits)


def _shown(widths: Pair) -> Pair:
    return SHOWN_WIDTHS * widths[0], SHOWN_WIDTHS * widths[1]


def _lines(sides: Sides, coefficients: list[Array], rows: Sample) -> list[tuple[Array, Array]]:
    """Return each side's polynomial, from the cutoff to the end of its window or of the rows."""
    ends = max(-sides.widths[0], rows.x[0]), min(sides.widths[1], rows.x[-1])
    parts = zip(np.linspace(0, ends, 50).T, coefficients, sides.fits, strict=True)
    return [(x, own @ fit.basis(x)) for x, own, fit in parts]


def _picture(design: Design, name: str, means: Means, fits: list[tuple[Array, Array]]) -> Picture:
    """Return the picture with the score the user's way round."""
    sign = design.sign
    columns = [each[::sign] for each in means._replace(x=sign * means.x)]
    return Picture(design.cutoff, name, columns, [(sign * x, y) for x, y in fits[::sign]])


def _edges(sample: Sample, bins: int | None) -> Array:
    """Return the edges between equal bins of each side; for few scores, between those."""
    bins, sides = None if bins is None else whole_number("bins", bins, 1, 10_000), []
    for values, nobs in zip(sample.distances, sample.sizes, strict=True):
        if bins is None and len(values) <= min(MAX_BINS, nobs / 2):
            sides.append((values[1:] + values[:-1]) / 2)
        else:
            count = bins or int(np.clip(nobs**0.5, 12, MAX_BINS))
            sides.append(np.arange(1, count) * (values[-1] or 1) / count)
    return np.r_[-sides[0][::-1], 0, sides[1]]


def plot_cutoff(
    picture: Picture, variable: Numeric, ax: Any, alpha: float, title: str = ""
) -> Figure:
    """Draw the fits, and the means with their intervals."""
    check_alpha(alpha)
    (fig, (ax,)), means = get_panels(1, ax), Means(*picture.means)
    x, y = np.hstack([np.array([means.x, means.mean]), *map(np.array, picture.fits)])
    limits, show = means.limits(alpha), partial(axis_values, variable)
    name = label(f"binned means, {percent(1 - alpha)}")
    ends = picture.cutoff + x.min(), picture.cutoff + x.max()
    with Viewport.of(ax, ends, bulk_range(y, keep=y, band=limits), show):
        names = "fit within the bandwidth", "_nolegend_"
        for (at, fit), key in zip(picture.fits, names, strict=True):
            ax.plot(show(picture.cutoff + at), fit, color="C0", linewidth=2, label=key, zorder=3)
        draw_bins(ax, Bins(show(picture.cutoff + means.x), means.mean, *limits), GREY, name)
        ax.axvline(show(np.array([picture.cutoff]))[0], color=GREY, linewidth=0.8, linestyle="--")
    name_axis(ax.xaxis, variable)
    ax.set_ylabel(label(picture.response))
    if title and not ax.get_title():
        ax.set_title(title, fontsize="medium")
    add_legend(ax)
    return fig
