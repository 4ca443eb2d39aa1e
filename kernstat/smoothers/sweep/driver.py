"""Drive the compiled sweep, and redo with more care the points where it loses digits."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array
from kernstat.kernels import Kernel
from kernstat.smoothers import direct
from kernstat.smoothers.base import GAUSSIAN_NEAR
from kernstat.smoothers.sweep import tiles
from kernstat.smoothers.sweep.condense import condense
from kernstat.smoothers.sweep.simd import LANES
from kernstat.smoothers.sweep.sums import BLOCKS, STRIDE
from kernstat.smoothers.windows import Windows

_NONE, _COUNT = np.empty(0), np.arange(float(LANES))


class Layout(NamedTuple):
    """Which sums the sweep keeps.

    Attributes
    ----------
    series : ndarray
        A row for each run of sums of ``column * basis[j] * basis[k] * t**i``, i = 0, 1, ...:
        the column, j, k, the power of the kernel, and the first and last slot.
    plan : ndarray
        A row for each entry of Z'WZ, Z'Wy and Z'W²Z: its first slot, the power of the kernel,
        and whether it is on a diagonal.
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
    for column, (power, pairs, is_gram) in enumerate(columns):
        # With powers of t as the basis, one series holds all the products.
        entries = max(map(sum, pairs)) + 1 if powers else 1
        for j, k in [(0, 0)] if powers else pairs:
            length = (terms[power] + entries) // 2 * 2
            series.append((column, j, k, power, slot, slot + length))
            squares = [(e % 2 == 0 if powers else j == k) and is_gram for e in range(entries)]
            plan += [(slot + e, power, square) for e, square in enumerate(squares)]
            slot += length
    return np.array(series), np.array(plan)


@cache
def _layout(
    degree: int, terms: tuple[int, ...], responses: int, variances: int, powers: bool
) -> Layout:
    singles = [(j, 0) for j in range(degree + 1)]
    pairs = [(j, k) for j in range(degree + 1) for k in range(j + 1)]
    columns = [
        (1, pairs, True),
        *[(1, singles, False)] * responses,
        *[(2, pairs, True)] * variances,
    ]
    j, k = np.sort(np.indices((degree + 1, degree + 1)), axis=0)
    pair = j + k if powers else k * (k + 1) // 2 + j
    back = _slots([(1, singles, False)], terms, powers)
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

    @cached_property
    def mass(self) -> float:
        """The total weight."""
        return float(self.columns[0].sum())

    def condensed(self, h: float) -> Sweep:
        """Return the same pass on fewer rows, where the kernel is a Gaussian at least `h` wide."""
        if self.kernel.compact:
            return self
        fewer = condense(self.x, (self.x[0], self.x[-1]), [(c, 0.0) for c in self.columns], h)
        return self if fewer is None else replace(self, x=fewer[0], columns=fewer[1])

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
        tail = 1e17 * math.exp(-(GAUSSIAN_NEAR**2) / 2) * self.mass if near else 0.0
        out = np.empty((len(self.columns), len(windows.at)))
        tiles.sweep(
            (self.x, self.columns, nodes, not kernel.compact, _COUNT),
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
        slots, size = -(-int(layout.series[-1, -1]) // 8) * 8, self.degree + 1
        back_slots = int(layout.back_series[-1, -1]) if transposed else 0
        rows = windows.hi.max() - windows.lo.min()
        shapes = {
            "block": (2 + nodes,),
            "terms": (slots, BLOCKS),
            "prefixes": (4, slots),
            "window": (slots,),
            "cuts": (3,),
            "result": (len(self.columns),),
            "masks": (BLOCKS * LANES,),
            "kernels": (2, 2, terms),
            "sums": (2, len(layout.plan)),
            "taylor": (self.order + 1,),
            "target": (size,),
            "factor": (size, size),
            "row": (size,),
        }
        arrays, frames = _aligned(tuple(shapes.values())), 2 if nodes else 1
        tables = (
            np.empty((frames, rows // STRIDE + 4, slots)),
            np.zeros((frames, rows // LANES + 1, back_slots)),
        )
        return *arrays, arrays[1].ravel(), np.empty(4, dtype=np.intp), *tables
