"""The sweep in plain NumPy, which waits for no compiler. Its lanes are the points of a block."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.cholesky import solve
from kernstat.smoothers.line.direct import padded
from kernstat.smoothers.line.sweep import (
    SumPlan,
    SweepData,
    SweepKernel,
    TileFrame,
    combine,
    contract,
    expand,
    functional,
)
from kernstat.smoothers.line.windows import Windows

# Prefix sums start afresh after so many rows, which keeps their rounding errors from adding up.
RUN = 64
# In the direct solver's (point, row) pairs, the cost of a call, and of each row or point in it.
OVERHEAD, ROW_COST = 50_000, 40


class Tiles(NamedTuple):
    """Runs of points, and the rows that their windows cover."""

    first: Array
    last: Array
    start: Array
    stop: Array
    scale: Array


class Side(NamedTuple):
    """The rows of a block of tiles in one frame, padded to one length, a row for each tile."""

    data: SweepData
    rows: Array
    factor: Array  # 0 outside the frame; inside, 1 or the Gaussian's exp(-t²/2).
    t: Array
    basis: list[Any]
    centre: Array

    @classmethod
    def of(cls, data: SweepData, index: Array, frame: Any) -> Side:
        """Return the rows at `index`, which may run past the data."""
        start, stop, centre, scale = (each[:, None] for each in frame)
        inside, x = (index >= start) & (index < stop), data.x.take(index, mode="clip")
        t = (x - centre) * inside / scale
        basis: list[Any] = [1.0]
        for node in data.nodes:
            basis.append(basis[-1] * (x - node) * inside / scale)
        factor = np.exp(t * t * -0.5) * inside if data.gaussian else inside
        return cls(data, index, factor, t, basis, centre[:, 0])

    def heads(self, series: Array) -> Iterator[tuple[Array, range]]:
        """Yield the first term of each series, and its slots."""
        for column, j, k, power, first, last in series.tolist():
            term = self.data.columns[column].take(self.rows, mode="clip") * self.factor
            if j or k:
                term *= self.basis[j] * self.basis[k]
            yield term * self.factor if power == 2 else term, range(first, last)

    def totals(self, series: Array) -> Array:
        """Return each slot's sum over each tile."""
        heads = list(self.heads(series))
        powers = np.empty((max(len(slots) for _, slots in heads), *self.t.shape))
        powers[0] = 1.0
        for k in range(1, len(powers)):
            np.multiply(powers[k - 1], self.t, out=powers[k])
        return np.vstack([np.einsum("kij,ij->ki", powers[: len(s)], term) for term, s in heads])

    def prefixes(self, series: Array, cuts: Array) -> tuple[Array, Array]:
        """Return each slot's sums up to some places in the flattened rows, and over each tile."""
        tiles, slots, runs = len(self.t), series[-1, -1], cuts // RUN
        found, whole = np.empty((slots, *cuts.shape)), np.empty((slots, tiles))
        before = np.zeros((tiles, self.t.shape[1] // RUN))
        for term, own in self.heads(series):
            for f in own:
                within = term.reshape(tiles, -1, RUN).cumsum(axis=2)
                within[:, :-1, -1].cumsum(axis=1, out=before[:, 1:])
                np.add(within.take(cuts), before.take(runs), out=found[f])
                whole[f] = before[:, -1] + within[:, -1, -1]
                term *= self.t
        return found, whole

    def spread(self, series: Array, coefficients: Array, ends: Array, back: Array) -> None:
        """Add to `back` each point's polynomial, on the flattened rows between its two `ends`."""
        value, places = np.zeros(self.t.shape), ends.ravel() + 1
        for _, j, _, _, first, last in series.tolist():
            part = np.zeros(self.t.shape)
            for c in coefficients[first:last][::-1]:
                part *= self.t
                part += np.bincount(places, np.r_[c, -c], part.size).reshape(part.shape).cumsum(1)
            value += part * self.basis[j]
        np.add.at(back, self.rows.clip(0, len(back) - 1).ravel(), (value * self.factor).ravel())


def _tiles(windows: Windows, shape: SweepKernel) -> Tiles:
    """Cut the points by their place in bandwidths, and halve the tiles that are still too wide."""
    at, h = windows.at, windows.h
    steps = np.minimum((at[1:] - at[:-1]) / (0.9 * shape.width * np.minimum(h[1:], h[:-1])), 2)
    place = np.concatenate([[-1, 0], steps.cumsum()]) // 1
    first = np.flatnonzero(place[1:] > place[:-1])
    while True:
        last = np.append(first[1:], len(at))
        least, most = np.minimum.reduceat(h, first), np.maximum.reduceat(h, first)
        wide = (at[last - 1] - at[first] > shape.width * least) | (most > shape.ratio * least)
        if not wide.any():
            rows = np.minimum.reduceat(windows.lo, first), np.maximum.reduceat(windows.hi, first)
            return Tiles(first, last, *rows, (least + most) / 2)
        first = np.sort(np.append(first, (first + last)[wide] // 2))


def _frames(data: SweepData, windows: Windows, tiles: Tiles) -> list[tuple]:
    """Return the frame of each side, or one for both, as the compiled sweep chooses them."""
    x, (at, _, lo, mid, hi), (first, last, start, stop, scale) = data.x, windows, tiles
    middle = (at[first] + at[last - 1]) / 2
    if data.gaussian:
        return [(start, stop, middle, scale)]
    if not len(data.nodes):
        median = x.take((start + stop) // 2, mode="clip")
        return [(start, stop, median + 0.25 * (middle - median), scale)]
    edges = np.maximum.reduceat(lo, first), np.minimum.reduceat(hi, first) - 1
    left, right = x.take(edges, mode="clip")
    return [(start, mid[last - 1], left, scale), (mid[first], stop, right, scale)]


def _bounds(whole: Array, series: Array) -> Array:
    """Return a bound on each sum of absolute values."""
    bound = np.abs(whole)
    above = np.arange(2, len(bound) + 2, 2)
    above[series[:, 5] // 2 - 1] -= 2
    bound[1::2] = np.sqrt(bound[::2] * bound[above])
    return bound


def _solve_block(
    data: SweepData,
    windows: Windows,
    shape: SweepKernel,
    layout: SumPlan,
    tiles: Tiles,
    index: Array,
    order: int,
    u: Array | None,
    back: Array | None,
) -> Array:
    """Return the table of `Estimates` for some tiles, whose rows are at `index`."""
    at, h, own = windows.at, windows.h, np.repeat(np.arange(len(index)), tiles.last - tiles.first)
    sides = [Side.of(data, index, frame) for frame in _frames(data, windows, tiles)]
    edges = np.array(windows[2:] if len(sides) == 2 or shape.inner % 2 else windows[2::2])
    if data.gaussian:
        edges = np.array([tiles.start[own], tiles.stop[own]])
    # Where, in the flattened rows, the last row before each edge lies.
    cuts, scale = edges + (own * index.shape[1] - tiles.start[own]), tiles.scale[own]
    sums, kernels = np.zeros((2, len(layout.plan), len(at))), []
    for number in range(len(cuts) - 1):
        side = sides[number % len(sides)]
        if data.gaussian:
            whole = side.totals(layout.series)
        elif number < len(sides):
            found, whole = side.prefixes(layout.series, cuts)
        window = whole[:, own] if data.gaussian else found[:, number + 1] - found[:, number]
        signed = (2.0 * number - 1.0) / h
        kernels.append(np.empty((shape.powers, shape.terms[shape.powers], len(at))))
        expand(shape, signed * scale, signed * (side.centre[own] - at), kernels[-1])
        bound = _bounds(whole, layout.series)[:, own]
        contract(shape, layout.plan, kernels[-1], window, bound, sums)
    size, out = len(layout.pair), np.empty((len(data.columns), len(at)))
    target, factor, row = (np.empty((*each, len(at))) for each in ([size], [size, size], [size]))
    frame = TileFrame(0, 0, sides[0].centre[own], scale)  # type: ignore[arg-type]
    functional(at, data.nodes, frame, np.empty((order + 1, len(at))), target)
    ridge = (shape.ridges, sums[0, 0] * (h / scale) ** (2 * size - 2))
    solve(sums[0], layout.pair, ridge, target, factor, row, 0.0)
    solved = (target, factor, row)
    held = combine(sums, layout.pair, layout.responses, solved, shape.tail, out)
    out[0, ~held] = np.nan
    if u is None or back is None:
        return out
    for number, kernel in enumerate(kernels):
        coefficients, terms = np.zeros((layout.back_series[-1, -1], len(at))), shape.terms[1]
        for f, share in zip(layout.back_plan[:, 0], row * u, strict=True):
            coefficients[f : f + terms] += np.where(held, share * kernel[0, :terms], 0.0)
        side = sides[number % len(sides)]
        side.spread(layout.back_series, coefficients, cuts[number : number + 2], back)
    return out


def sweep(
    data: SweepData,
    windows: Windows,
    shape: SweepKernel,
    layout: SumPlan,
    order: int,
    u: Array | None,
    back: Array | None,
) -> Array:
    """Return the table of `Estimates`, and if `u` is given add the transposed product to `back`."""
    tiles, out = _tiles(windows, shape), np.empty((len(data.columns), len(windows.at)))
    # An empty place before and after each tile's rows gives every edge a prefix sum.
    low, length = tiles.start - 1, ((tiles.stop - tiles.start + 1) // RUN + 1) * RUN
    for part, index, _ in padded(low, low + length, 2**62):
        first, last, *rest = (each[part] for each in tiles)
        points, some = slice(first[0], last[-1]), Tiles(first - first[0], last - first[0], *rest)
        block = (windows.take(points), shape, layout, some, index, order)
        with np.errstate(all="ignore"):
            out[:, points] = _solve_block(data, *block, None if u is None else u[points], back)
    return out
