"""Walks along sorted values, to be compiled."""

from __future__ import annotations

from kernstat.common.arrays import Array


def nearest_radius(ranked: Array, at: Array, rank: int, radius: Array) -> None:
    """Fill `radius` with the distance from each sorted point to its `rank`-th nearest row."""
    last, first = len(ranked) - rank, 0
    for j in range(len(at)):
        point, stride = at[j], 4
        # Gallop, then halve. The last steps add comparisons, which spares mispredicted branches.
        while stride >= 4:
            probe = first + stride - 1
            if probe < last and point - ranked[probe] > ranked[probe + rank] - point:
                first, stride = probe + 1, stride * 2
            else:
                stride >>= 2 if stride > 8 else 1
        start = first
        for probe in range(start, start + 3):
            if probe < last:
                first += point - ranked[probe] > ranked[probe + rank] - point
        radius[j] = max(point - ranked[first], ranked[first + rank - 1] - point)


def enclose(x: Array, at: Array, radius: Array, slack: float, edges: Array) -> None:
    """Fill the rows of `edges` with lo, mid and hi, walking from the guess in its first column."""
    n = len(x)
    lo, mid, hi = edges[0, 0], edges[1, 0], edges[2, 0]
    for j in range(len(at)):
        point, reach = at[j], radius[j] * slack
        while mid < n and x[mid] < point:
            mid += 1
        while lo > 0 and point - x[lo - 1] < reach:
            lo -= 1
        while hi > 0 and x[hi - 1] - point >= reach:
            hi -= 1
        while lo + 3 < n and point - x[lo + 3] >= reach:
            lo += 4
        while hi + 3 < n and x[hi + 3] - point < reach:
            hi += 4
        left, right = lo, hi
        for step in range(3):
            lo += left + step < n and point - x[left + step] >= reach
            hi += right + step < n and x[right + step] - point < reach
        edges[0, j], edges[1, j], edges[2, j] = min(lo, mid), mid, max(hi, mid)
