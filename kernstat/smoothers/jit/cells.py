"""The loops that find the cells of rows, and put a few nodes in the place of a cell's rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.common.parallel import halves, thread_map
from kernstat.smoothers.backend import LANES, aligned
from kernstat.smoothers.jit.compiler import entry
from kernstat.smoothers.jit.simd import eights, where


@entry
def locate(cuts: Array, x: Array, found: Array) -> None:
    """Bisect for many values at once, so that no step waits for the one before."""
    for start in range(0, len(x), 512):
        values, below, left = x[start : start + 512], found[start : start + 512], len(cuts)
        while left > 1:
            half = left // 2
            for i in range(len(values)):
                below[i] += half * (cuts[np.uintp(below[i] + half)] <= values[i])
            left -= half


ORDER = 8
# On cells this narrow beside the bandwidth, eight Taylor terms leave less than rounding does.
CELLS_PER_BANDWIDTH = 32
_NODES = -np.cos((np.arange(ORDER) + 0.5) * np.pi / ORDER) / 2
_LAGRANGE = np.linalg.inv(np.vander(_NODES, increasing=True))


# Lane k of row j is bit j of k, so that d**k is a product of three factors.
_BITS = (np.arange(LANES) % ORDER >> np.arange(3)[:, None]) % 2 * 1.0


@entry
def _moments(x: Array, values: Array, cell: tuple, bits: Array, out: Array) -> None:
    """Add to each cell's part of `out` the sums of d**k, and then those of value times d**k.

    d is the place in the cell. `cell` is where the first starts, how many there are to a unit,
    and a number to subtract from the values.
    """
    (low, scale, centre), sums = cell, eights(out)
    one, two, four = eights(bits)[0, 0], eights(bits)[1, 0], eights(bits)[2, 0]
    for i in range(len(x)):
        place = (x[i] - low) * scale
        c = np.uint64(place)
        d = place - c - 0.5
        powers = where(one, d, 1.0) * where(two, d * d, 1.0) * where(four, d * d * (d * d), 1.0)
        # Two cells share a row.
        row, own = c >> np.uint64(1), (c & np.uint64(1)) << np.uint64(1)
        sums[row, own] += powers
        sums[row, own + np.uint64(1)] += powers * (values[i] - centre)


def condense(
    x: Array, ends: tuple[float, float], columns: Sequence[Array], h: float, centre: float = 0.0
) -> tuple[Array, Array] | None:
    """Return sorted nodes and their totals, or None if they would not be fewer than the rows.

    `x` lies between `ends` in any order. The totals are those of ones, and then of each column
    less `centre`.
    """
    # Far from 0, the nodes' places would be rounded too coarsely.
    if max(map(abs, ends)) >= 1e3 * h:
        return None
    scale = CELLS_PER_BANDWIDTH / h
    cells = (ends[1] - ends[0]) * scale + 1
    if cells * ORDER > len(x) / 4:
        return None

    def totals(task: tuple[Array, slice]) -> Array:
        (values, part), out = task, aligned(int(cells) // 2 + 1, LANES)
        out.fill(0.0)
        _moments(x[part], values[part], (ends[0], scale, centre), _BITS, out)
        return out.reshape(-1, 2, ORDER)

    tasks = [(values, half) for values in columns for half in halves(len(x) // 2)]
    parts = list(thread_map(totals, tasks) if len(x) > 2 * sizes.HUGE_ROWS else map(totals, tasks))
    used = np.flatnonzero(parts[0][:, 0, 0] + parts[1][:, 0, 0])
    both = [a.take(used, 0) + b.take(used, 0) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    sums = np.array([both[0][:, 0], *(each[:, 1] for each in both)])
    nodes = ends[0] + (used[:, None] + 0.5 + _NODES) / scale
    return nodes.ravel(), (sums @ _LAGRANGE).reshape(len(sums), -1)
