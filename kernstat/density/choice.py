"""Choose the support, the scale and the local bandwidths of a density of one variable."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.density.axis import Axis, Histogram
from kernstat.density.local import solve, window_sums
from kernstat.density.sample import Sample
from kernstat.selection.ladder import along, local_rungs, mean_rung

# Each bandwidth tried is this many times the next.
RUNG = 2 ** (1 / 3)


class Ladder(NamedTuple):
    """The fits in windows from wide to narrow, with a row for each rung and a column for each cell.

    Attributes
    ----------
    cells : Histogram
        The rows, on their axis.
    bandwidths, logs, deviances, df : ndarray
        The windows, the logarithm of the rows' density, and each cell's share of the scores.
    noise : float
        The dispersion of the rows in these windows, which is over 1 beside heaps.
    """

    cells: Histogram
    bandwidths: Array
    logs: Array
    deviances: Array
    df: Array
    noise: float

    @classmethod
    def of(cls, cells: Histogram, widest: float, stride: int = 1) -> Ladder:
        """Fit every rung, or some of them, down to the finest detail that the rows can show."""
        at, counts, (nodes, masses) = cells.centres, cells.counts, cells.nodes
        least, top = (
            0.8 * cells.resolution,
            np.minimum(tuning.WIDEST_DENSITY * cells.scales, widest),
        )
        most = np.clip(np.log((top / least)[counts > 0].max()) / np.log(RUNG), 2, 100)
        bandwidths = np.maximum(top / RUNG ** np.arange(0, int(most) + 1, stride)[:, None], least)
        unit = float(np.median(bandwidths[0]))
        # Single precision is twice as fast, and good enough to compare windows.
        distance = np.clip((nodes[:, None] - at) / unit, -1e12, 1e12).astype(np.float32)
        masses = masses.astype(np.float32)
        sums = np.stack([window_sums(distance, masses, h / unit) for h in bandwidths], axis=1)
        fits = solve(sums, *((limit - at) / bandwidths for limit in cells.axis.limits))
        logs = fits.log - np.log(bandwidths)
        expected = logs + np.log(cells.widths)
        deviances = np.exp(expected) - counts + special.xlogy(counts, counts) - counts * expected
        # With a row left out, its own density falls by about the share of its influence.
        df = -counts * np.log1p(-np.clip(fits.influence(0.0), 0, 0.9))
        count, noise = _trough(2 * deviances.sum(axis=1), df.sum(axis=1), cells.sample.dispersion)
        return cls(
            cells, bandwidths[:count], logs[:count], 2 * deviances[:count], df[:count], noise
        )

    def scored(self, noise: float) -> tuple[Array, float]:
        """Return each cell's misfit, and the best place on the ladder for all of them."""
        # Real rows come in small clumps, which gain a little from each of very many peaks.
        spent = np.minimum(self.df, self.cells.counts / 4)
        traces, most = spent.sum(axis=1), tuning.DF_LEEWAY * tuning.ORDINARY_DF
        strict = tuning.STRICT_PENALTY * np.maximum(1 - most / traces, 0)
        misfits = self.deviances / noise + strict[:, None] * spent
        return misfits, mean_rung((misfits + 2 * self.df).sum(axis=1), traces)

    def criterion(self, noise: float) -> float:
        """Return -2 times the cross-validated log-likelihood, at the best single rung."""
        single = np.full(len(self.cells.counts), self.scored(noise)[1])
        score = along(self.deviances + 2 * noise * self.df, single).sum()
        return float(score - 2 * _saturated(self.cells, along(self.logs, single)))

    def local(self) -> Array:
        """Return the bandwidth at each cell."""
        cells, (misfits, single) = self.cells, self.scored(self.noise)
        if (cells.resolution > cells.widths).any():
            # A heap and the gaps beside it are scored together, or the path would follow them.
            u = (cells.centres[:, None] - cells.centres) / cells.resolution[:, None]
            pool = np.exp(-np.minimum(u * u / 2, 50)) * cells.widths
            misfits = misfits @ (pool / pool.sum(axis=1, keepdims=True))
        path = local_rungs(misfits, tuning.DENSITY_DF_SHARE * self.df, single)
        return np.exp(along(np.log(self.bandwidths), path))


def choose(sample: Sample, bounds: Axis, widest: float = np.inf) -> tuple[Histogram, Array, float]:
    """Return the best cells within some `bounds`, their bandwidths, and the `Ladder.criterion`.

    A bound that is NaN may be an edge to be found.
    """
    ends = np.where(np.isnan(bounds[:2]), [sample.bound(-1), sample.bound(1)], bounds[:2])
    axes = [Axis(*ends.tolist())]
    if widest == np.inf and sample.nobs >= 12:
        sides = zip((-1, 1), bounds[:2], _log_origins(sample), strict=True)
        lower, upper = ([*_ends(sample, *side)] for side in sides)
        axes = [Axis(a, b, (first, second)) for a, first in lower for b, second in upper]
    # Local choices flatter the criterion, so axes are compared at a single rung.
    tried = [Ladder.of(Histogram(sample, axis, sizes.DENSITY_CELLS), widest, 2) for axis in axes]
    noise = float(np.median([each.noise for each in tried]))

    def criterion(ladder: Ladder) -> float:
        return ladder.criterion(noise) + 2 * noise * _price(sample, ladder.cells.axis, bounds)

    cells = min(tried, key=criterion).cells
    while True:
        ladder = Ladder.of(cells, widest)
        bandwidths, count = ladder.local(), 3 * cells.count
        # Windows that are as narrow as their cells allow may want to be narrower.
        cramped = (bandwidths < 1.6 * cells.widths) & (cells.resolution == cells.widths)
        finest = sample.nobs < 4 * count or count > 9 * sizes.DENSITY_CELLS
        if finest or cells.counts[cramped].sum() < 0.05 * sample.nobs:
            return cells, bandwidths, criterion(ladder)
        cells = Histogram(sample, cells.axis, count)


def _trough(deviances: Array, df: Array, dispersion: float) -> tuple[int, float]:
    """Return how many rungs overdispersed rows can use, and their dispersion on those.

    The gain for each degree of freedom falls while rungs fit the density's shape, and rises again
    as they fit single heaps. Over fewer than 6 it is mostly chance.
    """
    wide, narrow = np.nonzero(np.triu(df - df[:, None]) > 6)
    if dispersion == 1 or not len(wide):
        return len(df), min(dispersion, 2.0)
    gains = (deviances[wide] - deviances[narrow]) / (df[narrow] - df[wide])
    noise = max(gains.min(), 2.0)
    return narrow[gains <= noise].max() + 1, min(dispersion, noise)


def _price(sample: Sample, axis: Axis, bounds: Axis) -> float:
    """Return what an axis must gain in log-likelihood for its edges and logarithms."""
    total = 0.0
    for side, end, logged, given in zip((-1, 1), axis[:2], axis.logged, bounds[:2], strict=True):
        if logged:
            total += tuning.LOG_PRICE
        elif np.isfinite(end) and end not in (given, sample.bound(side)):
            total += tuning.EDGE_PRICE - min(sample.roundness(side, end), tuning.ROUND_DISCOUNT)
    return total


def _ends(sample: Sample, side: int, given: float, origin: float) -> Iterator[tuple[float, bool]]:
    """Yield the places at which one side could end, and whether on a logarithmic scale."""
    if np.isinf(given):
        yield given, False
        return
    edge, power, error = sample.end(side)
    abrupt, pole = power < 1.12 + 2.5 * error, power < 1 - 2 * error
    # Any tail is flat within its last step or heap, so there the next one must be no higher.
    clear = (
        abrupt and error < 0.1 and (sample.is_flat(side) if sample.step else not sample.coarsest)
    )
    edge = given if np.isfinite(given) else edge
    if abrupt or edge == given:
        yield edge, False
    if not (clear or edge == given):
        yield sample.bound(side), False
    if pole or (edge == given and not clear):
        origin = edge
    room = abs(origin - sample.values[0 if side < 0 else -1])
    if (
        (pole or not clear)
        and len(sample.values) > 9
        and sample.last_step(side) / 2 < room < np.inf
    ):
        yield origin, True


def _log_origins(sample: Sample) -> list[float]:
    """Return the ends from which log distances make the rows most nearly normal, after Johnson."""
    x, ends = sample.at_shares((np.arange(48) + 0.5) / 48), sample.values[[0, -1]]
    fifth = sample.at_shares(np.array([4.5 / sample.nobs, 1 - 4.5 / sample.nobs]))
    least = np.maximum(
        np.abs(fifth - ends) * 0.5,
        [max(1e-9 * sample.spread, sample.last_step(side)) for side in (-1, 1)],
    )
    offsets = np.geomspace(least, np.maximum(2 * sample.spread, 2 * least), 24).T
    # A farther end would hardly bend the scale, and the last stands for none.
    offsets[:, -1] *= 1e3
    below, above = np.abs(x - ends[:, None])[:, None] + offsets[:, :, None]
    below, above = below[:, None], above[None]
    gains = np.log(1 / below + 1 / above).mean(axis=2) - np.log(np.log(below / above).std(axis=2))
    # An end is worth trying if it gains about a unit of log-likelihood.
    worth = max(1 / sample.nobs, 0.01) * (np.arange(24) < 23)
    best = np.unravel_index((gains - worth - worth[:, None]).argmax(), gains.shape)
    return [
        sample.rounded(last, side, (each[j] / 5, each[j], min(3 * each[j], sample.spread / 2)))
        if j < 23
        else side * np.inf
        for side, last, each, j in zip((-1, 1), ends, offsets, best, strict=True)
    ]


def _saturated(cells: Histogram, logs: Array) -> float:
    """Return the rows' log-likelihood if each cell had its own count, on the slope of `logs`.

    It puts the deviances of different axes on one footing.
    """
    (nodes, masses), counts = cells.nodes, cells.counts
    own = np.clip(np.searchsorted(cells.edges, nodes) - 1, 0, len(logs) - 1)
    tilts = np.gradient(logs, cells.centres)[own] * (nodes - cells.centres[own])
    levels = special.xlogy(counts, counts / cells.widths / cells.sample.nobs).sum()
    return float(levels + masses @ (np.clip(tilts, -1, 1) + cells.axis.log_slope(nodes)))
