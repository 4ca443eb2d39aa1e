"""One pass over the data: by the sweep where it holds its digits, else by the definition."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import thread_map
from kernstat.sizes import MEDIUM_ROWS
from kernstat.smoothers.base import GAUSSIAN_FAR
from kernstat.smoothers.line import direct
from kernstat.smoothers.line.sweep.driver import Sweep
from kernstat.smoothers.line.sweep.plain import OVERHEAD
from kernstat.smoothers.line.windows import WindowRule, Windows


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
        if not compiled and points * len(rule.line.x) < 2 * OVERHEAD:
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
