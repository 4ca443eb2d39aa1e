"""Drive the compiled sweep, and redo with more care the points where it loses digits."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array
from kernstat.kernels import Kernel
from kernstat.smoothers import compiled, direct
from kernstat.smoothers.base import GAUSSIAN_NEAR
from kernstat.smoothers.compiled import LANES
from kernstat.smoothers.windows import Windows

_NONE = np.empty(0)


class Layout(NamedTuple):
    """Which sums the sweep keeps.

    Attributes
    ----------
    series : ndarray
        A row for each run of sums of ``column * basis[j] * basis[k] * t**i``, i = 0, 1, ...:
        the column, j, k, the power of the kernel, and the first and last slot.
    plan : ndarray
        A row for each entry of Z'WZ, Z'Wy and Z'W²Z: its first slot and the power of the kernel.
    pair : ndarray
        Which entry is the product of basis polynomials j and k.
    responses : int
        The number of y.
    back_series, back_plan : ndarray
        The same for the one y of a transposed product.
    """

    series: Array
    plan: Array
    pair: Array
    responses: int
    back_series: Array
    back_plan: Array


def _slots(columns: list[tuple], terms: tuple[int, ...], powers: bool) -> tuple[Array, Array]:
    series, plan, slot = [], [], 0
    for column, (power, pairs) in enumerate(columns):
        # With powers of t as the basis, one series holds all the products.
        entries = max(map(sum, pairs)) + 1 if powers else 1
        for j, k in [(0, 0)] if powers else pairs:
            length = -(-(terms[power] + entries - 1) // 4) * 4
            series.append((column, j, k, power, slot, slot + length))
            plan += [(slot + entry, power) for entry in range(entries)]
            slot += length
    return np.array(series), np.array(plan)


@cache
def _layout(
    degree: int, terms: tuple[int, ...], responses: int, variances: int, powers: bool
) -> Layout:
    singles = [(j, 0) for j in range(degree + 1)]
    pairs = [(j, k) for j in range(degree + 1) for k in range(j + 1)]
    columns = [(1, pairs), *[(1, singles)] * responses, *[(2, pairs)] * variances]
    j, k = np.sort(np.indices((degree + 1, degree + 1)), axis=0)
    pair = j + k if powers else k * (k + 1) // 2 + j
    back = _slots([(1, singles)], terms, powers)
    return Layout(*_slots(columns, terms, powers), pair, responses, *back)


_local = threading.local()


def _aligned(shapes: tuple[tuple[int, ...], ...]) -> list[Array]:
    """Return this thread's scratch arrays of lanes, on cache lines: vector loads need that."""
    if getattr(_local, "shapes", None) != shapes:
        stops = list(accumulate(math.prod(shape) * LANES for shape in shapes))
        memory = np.zeros(stops[-1] + 8)
        memory = memory[-memory.ctypes.data % 64 // 8 :]
        parts = (memory[start:stop] for start, stop in pairwise([0, *stops]))
        _local.arrays = [
            part.reshape(*shape, LANES) for part, shape in zip(parts, shapes, strict=True)
        ]
        _local.shapes = shapes
    return _local.arrays


@dataclass(frozen=True, eq=False)
class Sweep:
    """One pass over the data.

    Attributes
    ----------
    x : ndarray
        The distinct values of the predictor.
    columns : ndarray
        Their totals: a row of w, then one of wy for each y, then one of w²v for each v.
    responses : int
        The number of y.
    kernel, degree, order
        The local problem and the derivative wanted.
    """

    x: Array
    columns: Array
    responses: int
    kernel: Kernel
    degree: int
    order: int

    def run(
        self, windows: Windows, u: Array | None, back: Array | None, nodes: Array = _NONE
    ) -> Array:
        """Return the table of `Estimates`, with a NaN leverage where digits were lost.

        The basis is the powers of t, or Newton's at `nodes`. With `u`, the transposed product
        of the other points is added to `back`.
        """
        kernel, variances = self.kernel, len(self.columns) - 1 - self.responses
        if kernel.compact:
            terms = tuple(kernel.inner * kernel.outer * power + 1 for power in range(3))
        else:
            terms = (20 if windows.h.min() == windows.h.max() else 28,) * 3
        layout = _layout(self.degree, terms, self.responses, variances, len(nodes) == 0)
        # The rows past a Gaussian's near reach are left out, which counts as a loss of digits.
        near = not kernel.compact and len(nodes) == 0
        tail = 1e17 * math.exp(-(GAUSSIAN_NEAR**2) / 2) * self.columns[0].sum() if near else 0.0
        out = np.empty((len(self.columns), len(windows.at)))
        compiled.sweep(
            (self.x, self.columns, nodes, not kernel.compact),
            windows.at,
            windows.h,
            windows[2:],
            (
                kernel.inner,
                kernel.outer,
                terms,
                2 if variances else 1,
                *self._tiles(variances),
                tail,
            ),
            tuple(layout),
            self._workspace(layout, terms[2], len(nodes), windows, u is not None),
            out,
            _NONE if u is None else u,
            _NONE if back is None else back,
        )
        return out

    def repair(self, windows: Windows, out: Array, u: Array | None, back: Array | None) -> None:
        """Redo lost points in a basis made for them, halving groups while that pays."""
        groups = [np.flatnonzero(np.isnan(out[0]))] if self.degree else []
        while groups:
            group = groups.pop()
            if len(group) < 8 or (windows.hi[group] - windows.lo[group]).sum() < 1 << 14:
                continue
            some = windows.take(group)
            if (some.hi - some.lo).mean() < 48:
                continue
            nodes = self._nodes(some.take(np.array([len(group) // 2])))
            out[:, group] = self.run(some, None if u is None else u[group], back, nodes)
            groups += np.array_split(group[np.isnan(out[0, group])], 2)

    def _tiles(self, variances: int) -> tuple[float, float]:
        """Return a tile's greatest width in bandwidths, and the greatest ratio of its bandwidths.

        Wide tiles are faster, and lose more digits: with K², and at high degrees.
        """
        if not self.kernel.compact:
            return 0.6, 1.07
        width = (0.5 if self.degree < 4 else 0.25) * (1 if variances or self.degree == 3 else 2)
        return width, 1 + width

    def _nodes(self, window: Windows) -> Array:
        _, index, inside = next(direct.padded(window.lo, window.hi, len(self.x)))
        near = self.x[index]
        weight, _ = direct.window_weights(self.kernel, near - window.at, window.h, inside)
        root = np.sqrt(weight * self.columns[0, index])
        return direct.newton_basis(near, root, window.h, self.degree)[1][0]

    def _workspace(
        self, layout: Layout, terms: int, nodes: int, windows: Windows, transposed: bool
    ) -> tuple[Array, ...]:
        slots, size = layout.series[-1, -1], self.degree + 1
        blocks = (windows.hi.max() - windows.lo.min()) // LANES + 4
        back_slots = layout.back_series[-1, -1] if transposed else 0
        lanes = [
            (4 + nodes,),
            (slots,),
            (2, slots),
            (2, 3, max(terms, 3)),
            (3,),
            (len(layout.plan),),
            (size,),
            (size, size),
            (size,),
            (self.order + 1,),
            (3,),
            (len(self.columns),),
        ]
        return (
            *_aligned(tuple(lanes)),
            np.empty((1, len(layout.plan))),
            np.empty(LANES, dtype=np.uint64),
            np.empty((2, LANES), dtype=np.intp),
            np.empty((2 if nodes else 1, blocks, slots)),
            np.empty((2 if nodes else 1, blocks, back_slots)),
        )
