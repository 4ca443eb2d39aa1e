"""One pass over the data: by the sweep where it holds its digits, else by the definition."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import thread_map
from kernstat.sizes import MEDIUM_ROWS
from kernstat.smoothers.backend import SWEEP, load
from kernstat.smoothers.base import GAUSSIAN_FAR
from kernstat.smoothers.cholesky import left_out
from kernstat.smoothers.kernels import Kernel
from kernstat.smoothers.line import direct, plain
from kernstat.smoothers.line.sweep import SumPlan, SweepData, SweepKernel, plan_sums, workspace
from kernstat.smoothers.line.windows import WindowRule, Windows

_NONE = np.empty(0)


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
    kernel, degree, order, ridge
        The local problem and the derivative wanted.
    compiled : bool
        Whether to run compiled code, or plain NumPy.
    """

    x: Array
    columns: Array
    responses: int
    kernel: Kernel
    degree: int
    order: int
    ridge: float = 0.0
    compiled: bool = True

    @cached_property
    def mass(self) -> float:
        """The total weight."""
        return float(self.columns[0].sum())

    def condensed(self, h: float) -> Sweep:
        """Return the same pass on fewer rows, where the kernel is a Gaussian at least `h` wide."""
        condense = load("kernstat.smoothers.jit.cells").condense
        fewer = condense(self.x, (self.x[0], self.x[-1]), list(self.columns), h)
        return self if fewer is None else replace(self, x=fewer[0], columns=fewer[1][1:])

    def run(
        self, windows: Windows, u: Array | None, back: Array | None, nodes: Array = _NONE
    ) -> Array:
        """Return the table of `Estimates`, with a NaN leverage where digits were lost.

        The basis is the powers of t, or Newton's at `nodes`. With `u`, the transposed product
        of the other points is added to `back`.
        """
        shape, layout = self._plan(windows, nodes)
        data = SweepData(self.x, self.columns, nodes, not self.kernel.compact)
        if not self.compiled:
            return plain.sweep(data, windows, shape, layout, self.order, u, back)
        out, rows = (
            np.empty((len(self.columns), len(windows.at))),
            windows.hi.max() - windows.lo.min(),
        )
        space = workspace(data, shape, layout, self.order, rows, u is not None)
        transposed = (_NONE, _NONE) if u is None else (u, back)
        SWEEP.load().sweep(data, windows, shape, layout, space, out, *transposed)
        return out

    def pays(self, windows: Windows, nodes: Array = _NONE) -> bool:
        """Return whether a run would be quicker than the direct solver."""
        if self.compiled:
            return True
        gaussian, (shape, layout) = not self.kernel.compact, self._plan(windows, nodes)
        # The direct solver follows a Gaussian further out.
        pairs = np.minimum((windows.hi - windows.lo) * (3 if gaussian else 1), len(self.x)).sum()
        return pairs > plain.OVERHEAD and pairs > plain.cost(
            plain.tiles_of(windows, shape), layout, gaussian
        )

    def _plan(self, windows: Windows, nodes: Array) -> tuple[SweepKernel, SumPlan]:
        kernel, variances = self.kernel, len(self.columns) - 1 - self.responses
        if kernel.compact:
            terms = tuple(kernel.inner * kernel.outer * power + 1 for power in range(3))
        else:
            terms = (20 if windows.h.min() == windows.h.max() else 28,) * 3
        layout = plan_sums(self.degree, terms, self.responses, variances, len(nodes) == 0)
        # The rows past a Gaussian's near reach are left out, which counts as a loss of digits.
        near = not kernel.compact and len(nodes) == 0
        tail = left_out(self.mass) if near else 0.0
        ridges = np.array([0.0] * self.degree + [self.ridge])
        shape = SweepKernel(
            kernel.inner,
            kernel.outer,
            terms,
            2 if variances else 1,
            *self._tiles(variances),
            tail,
            ridges,
        )
        return shape, layout

    def repair(self, windows: Windows, out: Array, u: Array | None, back: Array | None) -> None:
        """Redo lost points in a basis made for them, halving groups while that pays."""
        groups = [np.flatnonzero(np.isnan(out[0]))] if self.degree else []
        while groups:
            group = groups.pop()
            if (windows.hi[group] - windows.lo[group]).sum() < 1 << 14:
                continue
            some = windows.take(group)
            if (some.hi - some.lo).mean() < 48:
                continue
            nodes = self._nodes(some.take(np.array([len(group) // 2])))
            if not self.pays(some, nodes):
                continue
            out[:, group] = self.run(some, None if u is None else u[group], back, nodes)
            lost = group[np.isnan(out[0, group])]
            groups += np.array_split(lost, 2) if len(group) > 8 else []

    def _tiles(self, variances: int) -> tuple[float, float]:
        """Return a tile's greatest width in bandwidths, and the greatest ratio of its bandwidths.

        Wide tiles are faster, and lose more digits: with K², and at high degrees.
        """
        if not self.kernel.compact:
            return 0.6, 1.07
        width = (0.5 if self.degree < 4 else 0.25) * (1 if variances or self.degree == 3 else 2)
        return width, 1 + width

    def _nodes(self, window: Windows) -> Array:
        """Return the nodes of a basis for one window, from a sample of its rows and its ends."""
        lo, hi = window.lo[0], window.hi[0]
        ends = np.clip(np.r_[lo : lo + 16, hi - 16 : hi], lo, hi - 1)
        index = np.r_[lo : hi : (hi - lo) // 2000 + 1, ends][None]
        near = self.x[index]
        weight, _ = direct.window_weights(self.kernel, near - window.at, window.h, index >= 0)
        root = np.sqrt(weight * self.columns[0, index])
        return direct.newton_basis(near, root, window.h, self.degree)[1][0]


@dataclass(frozen=True, eq=False)
class Pass:
    """The local fits at some sorted points.

    Attributes
    ----------
    rule : WindowRule
        The data's predictor, and its windows.
    at : ndarray
        The points.
    columns : ndarray
        The totals at each distinct value: a row of w, one of wy for each y, one of w²v for each v.
    responses : int
        The number of y.
    order : int
        The derivative wanted.
    """

    rule: WindowRule
    at: Array
    columns: Array
    responses: int
    order: int

    def table(self) -> Array:
        """Return the table of `Estimates`."""
        table, sweep = np.empty((len(self.columns), len(self.at))), self._sweep
        many = sweep is not None and len(sweep.x) > MEDIUM_ROWS and len(self.at) > 0
        if sweep and many and sweep.compiled and not sweep.kernel.compact:
            sweep = sweep.condensed(self.rule.radius(self.at).min() / sweep.kernel.radius)

        def work(part: slice) -> None:
            table[:, part] = self._solve(sweep, self.at[part], None, None)

        list(thread_map(work, self._parts(len(sweep.x) if sweep else 0)))
        return table

    def transposed(self, u: Array) -> Array:
        """Return Σ_j u_j l(at_j) at each distinct value, per unit of its weight."""
        size, sweep = self.columns.shape[1], self._sweep

        def work(part: slice) -> Array:
            back = np.zeros(size)
            self._solve(sweep, self.at[part], u[part], back)
            return back

        total = np.zeros(size)
        for back in thread_map(work, self._parts(size)):
            total += back
        return total

    @cached_property
    def _sweep(self) -> Sweep | None:
        """The sweep, or None if the pass is so small that the direct solver is quicker."""
        rule, points = self.rule, len(self.at)
        compiled = rule.compiles(points)
        if not compiled and points * len(rule.line.x) < 2 * plain.OVERHEAD:
            return None
        problem = (self.responses, rule.kernel, rule.degree, self.order, rule.ridge)
        return Sweep(rule.line.x, self.columns, *problem, compiled)

    def _parts(self, rows: int) -> list[slice]:
        """Share out the points by the sizes alone, so that the thread count changes no result."""
        points = len(self.at)
        # Every part adds up its windows afresh, so a few points on many rows make only two.
        work = max(points, min(rows / 8, 1e5))
        count = min(2 * round(work**0.5 / 400) or 1, points)
        return [slice(points * k // count, points * (k + 1) // count) for k in range(count)]

    def _solve(self, sweep: Sweep | None, at: Array, u: Array | None, back: Array | None) -> Array:
        """Return the table at some of the points, and add their transposed product to `back`."""
        if sweep is not None and (bridges := self.rule.bridges(at)):
            out, swept = np.empty((len(self.columns), len(at))), np.ones(len(at), dtype=bool)
            swept[bridges.points] = False
            for some, engine in ((swept, sweep), (~swept, None)):
                if some.any():
                    out[:, some] = self._solve(
                        engine, at[some], None if u is None else u[some], back
                    )
            return out
        near = self.rule.windows(at, among=sweep.x) if sweep else None

        def whole() -> Windows:
            return (
                near if near and self.rule.kernel.compact else self.rule.windows(at, GAUSSIAN_FAR)
            )

        if not (sweep and near and sweep.pays(near)):
            return self._directly(whole(), u, back)
        out = sweep.run(near, u, back)
        if np.isnan(out[0].sum()) and self._sweep:
            windows = whole()
            self._sweep.repair(windows, out, u, back)
            lost = np.flatnonzero(np.isnan(out[0]))
            out[:, lost] = self._directly(windows.take(lost), None if u is None else u[lost], back)
        return out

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
