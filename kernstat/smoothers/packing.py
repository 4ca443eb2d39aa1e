"""Order points so that runs of them are compact in space."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kernstat.common.arrays import Array


def packed(x: Array, sizes: Sequence[int]) -> Array:
    """Return an order of the columns of `x`: runs of each size are sorted along the next axis.

    This is sort-tile-recursive packing. Every other run goes backwards, so that it has no jumps.
    """
    count = x.shape[1]
    order = np.arange(count)
    for step, size in enumerate(sizes):
        runs = np.full((-(-count // size), min(size, count)), np.inf)
        runs.ravel()[:count] = x[step % len(x)].take(order)
        runs[1::2] *= -1
        runs.ravel()[count:] = np.inf
        order = order.take((runs.argsort() + size * np.arange(len(runs))[:, None]).ravel()[:count])
    return order


def slabs(count: int, axes: int, size: int) -> list[int]:
    """Return the sizes of the runs that pack `count` rows into compact tiles of `size`."""
    across = max(math.ceil((count / size) ** (1 / axes)), 1)
    return [size * across**power for power in range(axes, 0, -1)]


def tiles(x: Array, size: int) -> list[Array]:
    """Split the rows of `x` into compact sets of `size`, and one of those left over."""
    if len(x) <= size:
        return [np.arange(len(x))] * bool(len(x))
    order = packed(x.T, slabs(len(x), x.shape[1], size))
    return [order[start : start + size] for start in range(0, len(x), size)]
