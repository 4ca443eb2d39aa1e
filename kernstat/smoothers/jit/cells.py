"""The two loops that sum rows into a grid of cells."""

from __future__ import annotations

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.jit.compiler import entry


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


@entry
def add_products(labels: Array, block: Array, corners: Array, out: Array) -> None:
    """Add to each row's cell its products of ``block[1:]``, weighted by ``block[0]``."""
    for j in range(corners.shape[1]):
        for i in range(len(labels)):
            block[2 + j, i] -= corners[np.uintp(labels[i]), j]
    for i in range(len(labels)):
        cell, place = out[np.uintp(labels[i])], 0
        for a in range(1, len(block)):
            weighted = block[0, i] * block[a, i]
            for b in range(1, a + 1):
                cell[np.uintp(place)] += weighted * block[b, i]
                place += 1
