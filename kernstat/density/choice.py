"""Choose the support, the scale and the local bandwidths of a density of one variable."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, triangular_sums
from kernstat.density.axis import Axis, Histogram
from kernstat.density.local import solve, window_sums
from kernstat.density.sample import Sample

# Each bandwidth tried is this many times the next.
RUNG = 1.5


class Choice(NamedTuple):
    """A bandwidth at the centre of each cell, and the criterion as -2 log-likelihood."""

    histogram: Histogram
    bandwidths: Array
    criterion: float


def choose(sample: Sample, bounds: Axis, widest: float = np.inf) -> Choice:
    """Return the best fit within some `bounds`. One that is NaN may be an edge to be found."""

    def fitted(axis: Axis, count: int = sizes.DENSITY_CELLS) -> Choice:
        choice = local_bandwidths(Histogram(sample, axis, count), noise, widest)
        price = 0.0
        for side, end, logged, given in zip(
            (-1, 1), axis[:2], axis.logged, bounds[:2], strict=True
        ):
            if logged:
                price += tuning.LOG_PRICE
            elif np.isfinite(end) and end not in (given, sample.bound(side)):
                price += tuning.EDGE_PRICE - min(sample.roundness(side, end), tuning.ROUND_DISCOUNT)
        return choice._replace(criterion=choice.criterion + 2 * price * noise)

    axes = [
        Axis(
            *np.where(
                np.isnan(bounds[:2]), [sample.bound(-1), sample.bound(1)], bounds[:2]
            ).tolist()
        )
    ]
    noise = _noise(Histogram(sample, axes[0], sizes.DENSITY_CELLS), widest)
    if widest == np.inf and sample.nobs >= 12:
        sides = zip((-1, 1), bounds[:2], _log_origins(sample), strict=True)
        lower, upper = ([*_ends(sample, *side)] for side in sides)
        axes = [Axis(a, b, (first, second)) for a, first in lower for b, second in upper]
    best = min(map(fitted, axes), key=lambda choice: choice.criterion)
    for count in sizes.DENSITY_CELLS * np.array([3, 9]):
        # Windows that are as narrow as their cells allow may want to be narrower.
        cramped = best.bandwidths < 1.6 * best.histogram.widths
        cramped &= best.histogram.resolution == best.histogram.widths
        if best.histogram.counts[cramped].sum() < 0.05 * sample.nobs or sample.nobs < 4 * count:
            break
        best = fitted(best.histogram.axis, int(count))
    return best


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
    if (pole or not clear) and sample.step / 2 < room < np.inf:
        yield origin, True


def _log_origins(sample: Sample) -> list[float]:
    """Return the ends from which log distances make the rows most nearly normal, after Johnson."""
    x, ends = sample.at_shares((np.arange(48) + 0.5) / 48), sample.values[[0, -1]]
    fifth = sample.at_shares(np.array([4.5 / sample.nobs, 1 - 4.5 / sample.nobs]))
    least = np.maximum(np.abs(fifth - ends) * 0.5, max(1e-9 * sample.spread, sample.step))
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


def _noise(cells: Histogram, widest: float) -> float:
    """Return the dispersion that heaps leave in wider windows: the least gain for each df."""
    if cells.sample.dispersion == 1:
        return 1.0
    deviances, df = (each.sum(axis=1) for each in _ladder(cells, _rungs(cells, widest)[0])[1:])
    far = df[-1] - df > 4
    gains = (deviances - deviances[-1])[far] / (df[-1] - df)[far]
    return float(np.clip(gains.min() if far.any() else 1, 1, cells.sample.dispersion))


def _rungs(cells: Histogram, widest: float) -> tuple[Array, Array, Array]:
    least = 0.8 * cells.resolution
    top = np.minimum(tuning.WIDEST_DENSITY * cells.scales, widest)
    most = np.clip(np.log((top / least)[cells.counts > 0].max()) / np.log(RUNG), 1, 60)
    return np.maximum(top / RUNG ** np.arange(int(most) + 1)[:, None], least), top, least


def local_bandwidths(cells: Histogram, noise: float, widest: float = np.inf) -> Choice:
    """Return the mean bandwidth at each cell, under a criterion that is summed near it."""
    counts, (bandwidths, top, least) = cells.counts, _rungs(cells, widest)
    rungs = np.arange(len(bandwidths))[:, None]
    logs, deviances, df = _ladder(cells, bandwidths)
    deviances = deviances / noise
    # Real rows come in small clumps, which gain a little from each of very many peaks.
    traces = np.minimum(df, counts / 4).sum(axis=1)
    excess = tuning.STRICT_PENALTY * np.maximum(traces - tuning.DENSITY_ORDINARY_DF, 0)
    total = deviances.sum(axis=1) + 2 * df.sum(axis=1) + np.sqrt(2 * traces) + excess
    start = _mean_rung(total[:, None] / tuning.TEMPERATURE)
    prior = tuning.DENSITY_PENALTY * np.log2(RUNG) * np.abs(rungs - start)
    prices = 2 * tuning.DENSITY_DF + excess / traces
    rung, costs = np.full(len(top), start[0]), deviances + prices[:, None] * df
    for _ in range(2):
        share = cells.widths / np.maximum(top / RUNG**rung, cells.widths)
        passed = np.cumsum(share) - share / 2
        local = triangular_sums(costs, passed, np.array(tuning.DENSITY_REACH))
        rung = _mean_rung(local / tuning.DENSITY_TEMPERATURE + prior)
        sums = triangular_sums(np.array([rung * share, share]), passed, np.array(1.0))
        rung = sums[0] / sums[1]
    # Local choices flatter the criterion, so axes are compared at the common rung.
    mix = np.maximum(1 - np.abs(rungs - start), 0)
    criterion = noise * (mix * (deviances + 2 * df)).sum() - 2 * _saturated(
        cells, (mix * logs).sum(axis=0)
    )
    return Choice(cells, np.maximum(top / RUNG**rung, least), float(criterion))


def _ladder(cells: Histogram, bandwidths: Array) -> tuple[Array, Array, Array]:
    """Return for each row of `bandwidths` the log density, deviance and df of each cell."""
    at, counts, (nodes, masses) = cells.centres, cells.counts, cells.nodes
    unit = float(np.median(bandwidths[0]))
    # Single precision is twice as fast, and good enough to compare windows.
    distance = np.clip((nodes[:, None] - at) / unit, -1e12, 1e12).astype(np.float32)
    masses = masses.astype(np.float32)
    sums = np.stack([window_sums(distance, masses, h / unit) for h in bandwidths], axis=1)
    fits = solve(sums, *((limit - at) / bandwidths for limit in cells.axis.limits))
    logs = fits.log - np.log(bandwidths)
    expected = logs + np.log(cells.widths)
    deviances = 2 * (np.exp(expected) - counts + special.xlogy(counts, counts) - counts * expected)
    # With a row left out, its own density falls by about the share of its influence.
    return logs, deviances, -counts * np.log1p(-np.clip(fits.influence(0.0), 0, 0.9))


def _saturated(cells: Histogram, logs: Array) -> float:
    """Return the rows' log-likelihood if each cell had its own count, on the slope of `logs`.

    It puts the deviances of different axes on one footing.
    """
    (nodes, masses), counts = cells.nodes, cells.counts
    own = np.clip(np.searchsorted(cells.edges, nodes) - 1, 0, len(logs) - 1)
    tilts = np.gradient(logs, cells.centres)[own] * (nodes - cells.centres[own])
    levels = special.xlogy(counts, counts / cells.widths / cells.sample.nobs).sum()
    return float(levels + masses @ (np.clip(tilts, -1, 1) + cells.axis.log_slope(nodes)))


def _mean_rung(costs: Array) -> Array:
    chance = np.exp(costs.min(axis=0) - costs)
    return np.arange(len(costs)) @ chance / chance.sum(axis=0)
