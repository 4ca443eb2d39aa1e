"""The means of bins of rows, with their intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

from kernstat.common.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Bins(NamedTuple):
    """The mean predictor and response of each bin, and the limits of the latter."""

    x: Array
    mean: Array
    lower: Array
    upper: Array


def default_count(rows: int) -> int:
    """Return a number of bins that leaves each enough rows for a share."""
    return int(np.clip(rows // 20, 4, 20))


def binned(x: Array, y: Array, weights: Array | None, count: int, alpha: float) -> Bins:
    """Return about `count` bins of equal size. Tied rows stay together."""
    known = np.isfinite(x + y)
    x, y, w = x[known], y[known], np.ones(known.sum()) if weights is None else weights[known]
    _, place, ties = np.unique(x, return_inverse=True, return_counts=True)
    if len(ties) > count:
        cuts = ((np.cumsum(ties) - ties / 2) * count / len(x)).astype(int)
        place = np.unique(cuts, return_inverse=True)[1][place]
    w = np.maximum(w, 1e-300)
    w = w / np.bincount(place, w)[place]
    centre, mean, rows = np.bincount(place, w * x), np.bincount(place, w * y), np.bincount(place)
    size = 1 / np.bincount(place, w * w)
    if not (y * (1 - y)).any():
        return Bins(centre, mean, *_wilson(np.clip(mean, 0, 1), size, alpha))
    df = np.where(rows > 1, np.maximum(size - 1, 1), np.nan)
    variance = np.bincount(place, (w * (y - mean[place])) ** 2) * (df + 1) / df
    reach = special.stdtrit(df, 1 - alpha / 2) * np.sqrt(variance)
    return Bins(centre, mean, mean - reach, mean + reach)


def _wilson(share: Array, size: Array, alpha: float) -> tuple[Array, Array]:
    pull = special.ndtri(alpha / 2) ** 2 / size
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)


def draw_bins(ax: Axes, bins: Bins, colour: Any, name: str) -> None:
    """Draw each mean as a point on its interval."""
    ax.vlines(bins.x, bins.lower, bins.upper, color=colour, linewidth=1, alpha=0.6, zorder=2.5)
    ax.plot(bins.x, bins.mean, "o", color=colour, markersize=3.5, zorder=2.5, label=name)
