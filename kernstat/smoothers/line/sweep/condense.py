"""Replace the rows in each narrow cell by eight nodes that a Gaussian cannot tell from them."""

from __future__ import annotations

import numpy as np

from kernstat.arrays import Array
from kernstat.parallel import thread_map
from kernstat.smoothers.jit.compiler import entry

ORDER = 8
# On cells this narrow beside the bandwidth, eight Taylor terms leave less than rounding does.
CELLS_PER_BANDWIDTH = 32
_NODES = -np.cos((np.arange(ORDER) + 0.5) * np.pi / ORDER) / 2
_LAGRANGE = np.linalg.inv(np.vander(_NODES, increasing=True))


def _moments(x: Array, values: Array, centre: float, low: float, scale: float, out: Array) -> None:
    """Add to each cell's row of `out` the sums of value times d**k, d being the place in it."""
    for i in range(len(x)):
        place = (x[i] - low) * scale
        cell = np.uint64(place)
        d, value = place - cell - 0.5, values[i] - centre if len(values) else 1.0
        square = d * d
        for k in range(0, ORDER, 2):
            out[cell, k] += value
            out[cell, k + 1] += value * d
            value *= square


moments = entry(_moments)


def condense(
    x: Array, ends: tuple[float, float], columns: list[tuple[Array, float]], h: float
) -> tuple[Array, Array] | None:
    """Return sorted nodes and their totals for each column, or None if they would not be fewer.

    `x` lies between `ends` in any order. A column is its values, which are empty for ones, and
    a number to subtract from them.
    """
    scale = CELLS_PER_BANDWIDTH / h
    cells = (ends[1] - ends[0]) * scale + 1
    # Far from 0, the nodes' places would be rounded too coarsely.
    if cells * ORDER > len(x) / 4 or max(map(abs, ends)) > 1e3 * h:
        return None

    def totals(task: tuple[int, slice]) -> Array:
        (values, centre), part = columns[task[0]], task[1]
        out = np.zeros((int(cells) + 1, ORDER))
        moments(x[part], values[part], centre, ends[0], scale, out)
        return out

    halves = (slice(len(x) // 2), slice(len(x) // 2, None))
    tasks = [(j, half) for j in range(len(columns)) for half in halves]
    sums = np.array(list(thread_map(totals, tasks) if len(x) > 200_000 else map(totals, tasks)))
    sums = sums[::2] + sums[1::2]
    used = np.flatnonzero(sums[0, :, 0])
    nodes = ends[0] + (used[:, None] + 0.5 + _NODES) / scale
    return nodes.ravel(), np.einsum("cik,kj->cij", sums[:, used], _LAGRANGE).reshape(
        len(columns), -1
    )
