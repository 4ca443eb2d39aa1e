"""One pass over the data: by the sweep where it holds its digits, else by the definition."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import thread_map
from kernstat.sizes import MEDIUM_ROWS
from kernstat.smoothers.backend import SWEEP, load
from kernstat.smoothers.base import GAUSSIAN_FAR
from kernstat.smoothers.cholesky import left_out
from kernstat.smoothers.line import direct, plain
from kernstat.smoothers.line.sweep import SumPlan, SweepData, SweepKernel, plan_sums, workspace
from kernstat.smoothers.line.windows import WindowRule, Windows

_NONE = np.empty(0)


@dataclass(frozen=True, eq=False)
class Pass:
    """The local fits of one problem, at any sorted points.

    Attributes
    ----------
    rule : WindowRule
        The local problem, and its windows.
    x : ndarray
        The distinct values of the predictor, or nodes that stand for them in the sweep.
    columns : ndarray
        Their totals: a row of w, then one of wy for each y, then one of w²v for each v.
    responses : int
        The number of y.
    order : int
        The derivative wanted.
    """

    rule: WindowRule
    x: Array
    columns: Array
    responses: int
    order: int

    def table(self, at: Array) -> Array:
        """Return the table of `Estimates`."""
        table, swept = np.empty((len(self.columns), len(at))), self._condensed(at)

        def work(part: slice) -> None:
            table[:, part] = self._solve(swept, at[part], None, None)

        list(thread_map(work, _parts(len(at), len(swept.x))))
        return table

    def transposed(self, at: Array, u: Array) -> Array:
        """Return Σ_j u_j l(at_j) at each distinct value, per unit of its weight."""

        def work(part: slice) -> Array:
            back = np.zeros(len(self.x))
            self._solve(self, at[part], u[part], back)
            return back

        parts = thread_map(work, _parts(len(at), len(self.x)))
        return reduce(operator.iadd, parts, np.zeros(len(self.x)))

    @cached_property
    def _mass(self) -> float:
        return float(self.columns[0].sum())

    def _condensed(self, at: Array) -> Pass:
        """Return the same pass on fewer rows, where the kernel is a Gaussian and they are many."""
        rule, x = self.rule, self.x
        if rule.kernel.compact or len(x) <= MEDIUM_ROWS or not (len(at) and rule.compiles(len(at))):
            return self
        condense = load("kernstat.smoothers.jit.cells").condense
        h = rule.radius(at).min() / rule.kernel.radius
        fewer = condense(x, (x[0], x[-1]), list(self.columns), h)
        return self if fewer is None else replace(self, x=fewer[0], columns=fewer[1][1:])

    def _solve(self, swept: Pass, at: Array, u: Array | None, back: Array | None) -> Array:
        """Return the table at some of the points, and add their transposed product to `back`."""
        rule = self.rule
        if bridges := rule.bridges(at):
            out, gaps = np.empty((len(self.columns), len(at))), bridges.points
            windows, rest = (
                rule.windows(at[gaps], GAUSSIAN_FAR),
                np.delete(np.arange(len(at)), gaps),
            )
            out[:, gaps] = self._directly(windows, None if u is None else u[gaps], back)
            if len(rest):
                out[:, rest] = self._solve(swept, at[rest], None if u is None else u[rest], back)
            return out
        near = rule.windows(at, among=swept.x)

        def whole() -> Windows:
            return near if rule.kernel.compact else rule.windows(at, GAUSSIAN_FAR)

        if not self._pays(near):
            return self._directly(whole(), u, back)
        out = swept.sweep(near, u, back)
        if np.isnan(out[0].sum()):
            windows = whole()
            self._repair(windows, out, u, back)
            lost = np.flatnonzero(np.isnan(out[0]))
            out[:, lost] = self._directly(windows.take(lost), None if u is None else u[lost], back)
        return out

    def sweep(
        self, windows: Windows, u: Array | None, back: Array | None, nodes: Array = _NONE
    ) -> Array:
        """Return the table of `Estimates`, with a NaN leverage where digits were lost.

        The basis is the powers of t, or Newton's at `nodes`. With `u`, the transposed product
        of the other points is added to `back`.
        """
        shape, layout = self._plan(windows, nodes)
        data = SweepData(self.x, self.columns, nodes, not self.rule.kernel.compact)
        if not self.rule.compiles(len(windows.at)):
            return plain.sweep(data, windows, shape, layout, self.order, u, back)
        out, rows = (
            np.empty((len(self.columns), len(windows.at))),
            windows.hi.max() - windows.lo.min(),
        )
        space = workspace(data, shape, layout, self.order, rows, u is not None)
        transposed = (_NONE, _NONE) if u is None else (u, back)
        SWEEP.load().sweep(data, windows, shape, layout, space, out, *transposed)
        return out

    def _pays(self, windows: Windows) -> bool:
        """Return whether a sweep would be quicker than the direct solver."""
        if self.rule.compiles(len(windows.at)):
            return True
        # The direct solver follows a Gaussian further out.
        rows = np.minimum(
            (windows.hi - windows.lo) * (1 if self.rule.kernel.compact else 3), len(self.x)
        )
        covered = min(windows.hi.max() - windows.lo.min(), rows.sum())
        return rows.sum() > plain.OVERHEAD + plain.ROW_COST * (covered + len(rows))

    def _plan(self, windows: Windows, nodes: Array) -> tuple[SweepKernel, SumPlan]:
        kernel, variances = self.rule.kernel, len(self.columns) - 1 - self.responses
        if kernel.compact:
            terms = tuple(kernel.inner * kernel.outer * power + 1 for power in range(3))
        else:
            terms = (20 if windows.h.min() == windows.h.max() else 28,) * 3
        layout = plan_sums(self.rule.degree, terms, self.responses, variances, len(nodes) == 0)
        # The rows past a Gaussian's near reach are left out, which counts as a loss of digits.
        near = not kernel.compact and len(nodes) == 0
        tail = left_out(self._mass) if near else 0.0
        ridges = np.array([0.0] * self.rule.degree + [self.rule.ridge])
        powers, tiles = 2 if variances else 1, self._tiles(variances)
        return SweepKernel(kernel.inner, kernel.outer, terms, powers, *tiles, tail, ridges), layout

    def _repair(self, windows: Windows, out: Array, u: Array | None, back: Array | None) -> None:
        """Redo lost points in a basis made for them, halving groups while that pays."""
        groups = [np.flatnonzero(np.isnan(out[0]))] if self.rule.degree else []
        while groups:
            group = groups.pop()
            some = windows.take(group)
            rows = some.hi - some.lo
            if rows.sum() < max(1 << 14, 48 * len(group)) or not self._pays(some):
                continue
            nodes = self._nodes(some.take(np.array([len(group) // 2])))
            out[:, group] = self.sweep(some, None if u is None else u[group], back, nodes)
            lost = group[np.isnan(out[0, group])]
            groups += np.array_split(lost, 2) if len(group) > 8 else []

    def _tiles(self, variances: int) -> tuple[float, float]:
        """Return a tile's greatest width in bandwidths, and the greatest ratio of its bandwidths.

        Wide tiles are faster, and lose more digits: with K², and at high degrees.
        """
        if not self.rule.kernel.compact:
            return 0.6, 1.07
        width = (0.5 if self.rule.degree < 4 else 0.25) * (
            1 if variances or self.rule.degree == 3 else 2
        )
        return width, 1 + width

    def _nodes(self, window: Windows) -> Array:
        """Return the nodes of a basis for one window, from a sample of its rows and its ends."""
        lo, hi = window.lo[0], window.hi[0]
        ends = np.clip(np.r_[lo : lo + 16, hi - 16 : hi], lo, hi - 1)
        index = np.r_[lo : hi : (hi - lo) // 2000 + 1, ends][None]
        near = self.x[index]
        weight, _ = direct.window_weights(self.rule.kernel, near - window.at, window.h, index >= 0)
        root = np.sqrt(weight * self.columns[0, index])
        return direct.newton_basis(near, root, window.h, self.rule.degree)[1][0]

    def _directly(self, windows: Windows, u: Array | None, back: Array | None) -> Array:
        rule, out = self.rule, np.empty((len(self.columns), len(windows.at)))
        for block in direct.blocks(rule, self.columns[0], windows, self.order):
            out[0, block.points] = block.leverage
            with np.errstate(over="ignore", invalid="ignore"):
                for row, column in enumerate(self.columns[1:], 1):
                    l = block.l if row <= self.responses else block.l**2
                    out[row, block.points] = np.einsum("ij,ij->i", l, column[block.near])
            if u is not None and back is not None:
                np.add.at(back, block.near, block.l * u[block.points, None])
        return out


def _parts(points: int, rows: int) -> list[slice]:
    """Share out the points by the sizes alone, so that the thread count changes no result."""
    # Every part adds up its windows afresh, so a few points on many rows make only two.
    work = max(points, min(rows / 8, 1e5))
    count = min(2 * round(work**0.5 / 400) or 1, points)
    return [slice(points * k // count, points * (k + 1) // count) for k in range(count)]
