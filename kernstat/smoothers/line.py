"""The smoother for one predictor: exact, and linear in time and memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.kernels import KERNELS
from kernstat.parallel import thread_map
from kernstat.smoothers import backend, direct, windows
from kernstat.smoothers.base import (
    EDGE,
    GAUSSIAN_FAR,
    GAUSSIAN_NEAR,
    VALUE,
    Deriv,
    Estimates,
    Rows,
    Smoother,
    Window,
)
from kernstat.smoothers.order import sort_values
from kernstat.smoothers.pool import Pool
from kernstat.smoothers.windows import Line, Windows


@dataclass(frozen=True, eq=False, kw_only=True)
class LineSmoother(Smoother):
    """A smoother whose rows are sorted by their one predictor.

    Attributes
    ----------
    line : Line
        The predictor with its ties collapsed.
    compiled : bool
        Use the compiled sweep even for small passes.
    """

    line: Line
    compiled: bool
    merges = True

    @classmethod
    def on(cls, x: Array, **options: Any) -> LineSmoother:
        """Return a smoother for the sorted values `x`."""
        return cls(points=Points.numeric(x), line=Line.of(x), **options)

    @property
    def max_degree(self) -> int:
        """The highest degree that the data as a whole identify."""
        return len(self.line.x) - 1

    def evaluate(
        self,
        at: Points | None,
        y: Sequence[Array] = (),
        v: Sequence[Array] = (),
        deriv: Deriv = VALUE,
    ) -> Estimates:
        """Return l'y for each `y`, Σ l_i² v_i for each `v`, and the leverage."""
        centres = [typical(values) for values in y]
        columns = self._columns(y, centres, v)
        if at is None:
            table = self._pass(self.line.x, columns, len(y), deriv.order)
        else:
            table = _per_value(at.x[:, 0], lambda x: self._pass(x, columns, len(y), deriv.order))
        for row, centre in enumerate(centres if deriv.order == 0 else [], 1):
            table[row] += centre
        return Estimates.split(self.line.repeat(table) if at is None else table, len(y))

    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        if at is None:
            distinct, shares = self.line.x, [np.array(self.line.total(row)) for row in u]
        else:
            distinct, inverse = np.unique(at.x[:, 0], return_inverse=True)
            shares = [np.bincount(inverse, row, len(distinct)) for row in u]
        back, mass = np.zeros((len(u), len(self.line.x))), self._columns((), (), ())
        for share, total in zip(shares, back, strict=True):
            self._pass(distinct, mass, 0, deriv.order, share, total)
        back = self.line.repeat(back)
        return back if self.weights is None else back * self.weights

    def rows(self, at: Points, deriv: Deriv = VALUE) -> Iterator[Rows]:
        """Yield l at every point, in blocks of bounded size."""
        order = np.argsort(at.x[:, 0], kind="stable")
        line, mass = self.line, self._columns((), (), ())[0]
        found = self.windows(at.x[order, 0], GAUSSIAN_FAR)
        for block in direct.blocks(line.x, mass, found, self.kernel, self.degree, deriv.order):
            index, l = _untie(line, block) if line.tied else (block.near, block.l)
            yield Rows(
                order[block.points], index, l if self.weights is None else l * self.weights[index]
            )

    def bandwidths(self, at: Points) -> Array:
        """Return the bandwidth in use at each point, as one column."""
        return _per_value(at.x[:, 0], lambda x: self.windows(x).h[None]).T

    def kernel_weights(self, at: Points) -> Array:
        """Return K(u)/K(0) for every point and data row, as a dense matrix."""
        size = np.abs(self.line.ranked - at.x) / self.bandwidths(at)
        inside = size < (self._slack if self.kernel.compact else np.inf)
        return inside * (1.0 if self.kernel.name == "uniform" else self.kernel.shape(size))

    def unbridged(self, at: Points) -> Array:
        """Return which points lie in a gap that their window does not bridge."""
        x, point = self.line.x, at.x[:, 0]
        right = np.clip(np.searchsorted(x, point), 1, len(x) - 1)
        inside = (x[right - 1] < point) & (point < x[right])
        farther = np.maximum(point - x[right - 1], x[right] - point)
        reach = self.bandwidths(at)[:, 0] * (1.0 if self.kernel.compact else 4.0)
        return inside & (farther >= reach)

    def count_grown(self) -> int:
        """Return how many rows' windows had to grow to identify the fit."""
        line = self.line
        if self.window.span is None:
            return 0
        if not line.tied and self.window.rank(self.nobs)[0] > self.degree + 2:
            return 0
        grown = self.windows(line.x).h * self.kernel.radius > self._radius(line.x) * (1 + EDGE)
        return int(line.repeat(grown).sum())

    def leave_one_out(self, y: Array, rows: Array) -> Array:
        """Return the fit at each of `rows`, in increasing order, with that row deleted.

        A window that the deletion leaves too empty grows.
        """
        line, at = self.line, self.line.ranked[rows] if self.line.tied else self.line.x[rows]
        mass, total = self._columns([y], [0.0], ())
        w = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        position = np.searchsorted(line.x, at)
        fits = np.full(len(rows), np.nan)
        for smoother in (self, self.but(spare=True)):
            todo = np.flatnonzero(np.isnan(fits))
            found = smoother.windows(at[todo], GAUSSIAN_FAR)
            own = np.maximum(mass[position] - w, 0)[todo]
            for block in direct.blocks(line.x, mass, found, self.kernel, self.degree, 0, own):
                part = todo[block.points]
                removed = (block.near == position[part, None]) * (w * y[rows])[part, None]
                fits[part] = (block.l * (total[block.near] - removed)).sum(axis=1)
        return fits

    def moved(self, points: Points, weights: Array | None) -> Self:
        """Return the same smoother on other sorted data."""
        line = Line.of(np.ascontiguousarray(points.x[:, 0]))
        return self.but(points=points, weights=weights, line=line)

    def pool(self, count: int) -> Pool:
        """Return about `count` runs of rows, or the distinct values if they are as few."""
        if len(self.line.x) >= 2 * count:
            return Pool.runs(self.line.ranked, count)
        return Pool(self.line.before[:-1] if self.line.tied else np.arange(self.nobs), self.nobs)

    def merged(self, x: Array, weights: Array) -> Self:
        """Return the smoother with the same windows on bins that stand for the rows."""
        whole = self.line.before if len(x) == len(self.line.x) else self.line.before[:0]
        line = Line(x, self.line.ranked, whole, False)
        return self.but(points=Points.numeric(x), weights=weights, line=line)

    def bin_starts(self, size: int) -> Array:
        """Return the first row of each bin, for bins that put about `size` in a window."""
        line = self.line
        marks = np.linspace(0, len(line.x) - 1, min(len(line.x), 1024)).astype(np.intp)
        at = np.unique(np.concatenate([line.x[marks], np.linspace(line.x[0], line.x[-1], 256)]))
        widths = np.minimum(self.windows(at).h * self.kernel.radius, line.x[-1] - line.x[0])
        steps = np.diff(at) / np.minimum(widths[1:], widths[:-1]) * (size / 2)
        position = np.concatenate([[0], np.cumsum(steps)])
        if position[-1] > len(line.x) / 2:
            return line.before[:-1] if line.tied else np.arange(self.nobs)
        cuts = np.interp(np.arange(position[-1]), position, at)
        return np.unique(np.searchsorted(line.ranked, cuts))

    def coarse(self, v: Array, size: int) -> tuple[Smoother, Array]:
        """Return the smoother on bins, and the variances of the bins' means."""
        starts = self.bin_starts(size) if self.nobs > 2 * size else np.arange(self.nobs)
        if len(starts) == self.nobs or len(starts) < min(size // 4, len(self.line.x)):
            return self, v
        pool, w = Pool(starts, self.nobs), self.weights
        mass = pool.mass(w)
        merged = self.merged(pool.centres(self.points, w).x[:, 0], mass)
        return merged, pool.total(v if w is None else v * w * w) / mass**2

    def windows(
        self, at: Array, reach: float = GAUSSIAN_NEAR, among: Array | None = None
    ) -> Windows:
        """Return the windows at sorted points. A Gaussian's holds `reach` standard deviations.

        Its edges are places `among` some sorted nodes, if these are given.
        """
        line, radius = self.line, self._radius(at)
        distinct, rows = self.degree + 1, (self.degree + 3) * self.spare
        if self.window.span is not None or self.spare:
            lo, _, hi = edges = self._enclose(at, radius, self._slack)
            few = hi - lo < distinct
            if self.spare:
                # Windows that are nearly short are checked too, so that the width has no jumps.
                held = line.before[hi] - line.before[lo] if len(line.before) else hi - lo
                few = (hi - lo < 2 * distinct) | (held < 3 * rows)
            short = np.flatnonzero(few)
            if len(short):
                grown = windows.grown_radius(line, at[short], distinct, rows)
                radius[short] = np.maximum(radius[short], grown)
                edges[:, short] = self._enclose(at[short], radius[short], self._slack)
        elif self.kernel.compact:
            edges = self._enclose(at, radius, self._slack)
        if self.kernel.compact:
            return Windows(at, radius, *edges)
        h = radius / self.kernel.radius
        radius = h * reach
        if reach == GAUSSIAN_FAR:
            right = np.clip(np.searchsorted(line.x, at), 1, len(line.x) - 1)
            radius += np.minimum(np.abs(at - line.x[right - 1]), np.abs(line.x[right] - at))
        return Windows(at, h, *self._enclose(at, radius, 1.0, among))

    @property
    def _slack(self) -> float:
        closed = self.kernel.name == "uniform" and self.window.span is None
        return 1 + EDGE if closed else 1 - EDGE

    def _loops(self, count: int) -> Any:
        """Return the module whose window loops suit this many points."""
        large = self.compiled or count > 20_000 or self.nobs > 200_000
        return backend.load().tiles if large else windows

    def _radius(self, at: Array) -> Array:
        bandwidth = self.window.bandwidth
        if bandwidth is not None:
            h = bandwidth(at) if callable(bandwidth) else np.full(len(at), bandwidth[0])
            return h * self.kernel.radius
        rank, stretch = self.window.rank(len(self.line.ranked))
        radius = np.empty(len(at))
        self._loops(len(at)).nearest_radius(self.line.ranked, at, rank, radius)
        return radius if stretch == 1 else radius * stretch

    def _enclose(self, at: Array, radius: Array, slack: float, x: Array | None = None) -> Array:
        x = self.line.x if x is None else x
        edges = np.empty((3, len(at)), dtype=np.intp)
        if len(at):
            edges[:, 0] = x.searchsorted((at[0] - radius[0], at[0], at[0] + radius[0]))
            self._loops(len(at)).enclose(x, at, radius, slack, edges)
        return edges

    def _columns(self, y: Sequence[Array], centres: Sequence[float], v: Sequence[Array]) -> Array:
        """Return the totals at each distinct value: w, then each wy, then each w²v."""
        columns = np.empty((1 + len(y) + len(v), self.nobs))
        columns[0] = 1.0 if self.weights is None else self.weights
        for row, values in enumerate(y):
            np.subtract(values, centres[row], out=columns[1 + row])
        for row, values in enumerate(v, 1 + len(y)):
            columns[row] = values if self.weights is None else values * self.weights
        if self.weights is not None:
            columns[1:] *= self.weights
        return np.array([self.line.total(row) for row in columns]) if self.line.tied else columns

    def _pass(
        self,
        at: Array,
        columns: Array,
        responses: int,
        order: int,
        u: Array | None = None,
        back: Array | None = None,
    ) -> Array:
        """Return the table of `Estimates` at sorted points, adding the transpose to `back`."""
        x, table = self.line.x, np.empty((len(columns), len(at)))
        job: Any = None
        brief: Any = None
        if self.compiled or (
            backend.is_large(len(at) * len(x)) and backend.is_large(self._count_pairs(at))
        ):
            job = brief = backend.load().Sweep(
                x, columns, responses, self.kernel, self.degree, order
            )
            if u is None and not self.kernel.compact and len(x) > 4000 and len(at):
                brief = job.condensed(self._radius(at).min() / self.kernel.radius)

        def work(part: slice) -> Array | None:
            share, total = (None, None) if u is None else (u[part], np.zeros(len(x)))
            out = table[:, part]
            if job is None:
                todo, found = np.arange(out.shape[1]), self.windows(at[part], GAUSSIAN_FAR)
                backend.charge((found.hi - found.lo).sum())
            else:
                found = self.windows(at[part], among=brief.x)
                out[:] = brief.run(found, share, total)
                if not np.isnan(out[0].sum()):
                    return total
                found = found if self.kernel.compact else self.windows(at[part], GAUSSIAN_FAR)
                job.repair(found, out, share, total)
                todo = np.flatnonzero(np.isnan(out[0]))
                found = found.take(todo)
            for block in direct.blocks(x, columns[0], found, self.kernel, self.degree, order):
                out[:, todo[block.points]] = _tabulate(block, columns, responses)
                if share is not None and total is not None:
                    np.add.at(total, block.near, block.l * share[todo[block.points], None])
            return total

        for total in thread_map(work, _parts(len(at), len(x if brief is None else brief.x))):
            if back is not None:
                back += total
        return table

    def _count_pairs(self, at: Array) -> float:
        found = self.windows(at[:: len(at) // 64 + 1].copy(), GAUSSIAN_FAR)
        return float((found.hi - found.lo + 50).mean() * len(at))


def _per_value(x: Array, table: Callable[[Array], Array]) -> Array:
    """Compute a table at the sorted distinct values of `x`, and give each value its column."""
    order, ranked = sort_values(np.array(x))
    line = Line.of(ranked)
    columns = line.repeat(table(line.x))
    return columns if order.rows is None else np.array([order.restore(row) for row in columns])


def _parts(points: int, rows: int) -> list[slice]:
    """Share out the points by the sizes alone, so that the thread count changes no result."""
    # Every part adds up its windows afresh, so a few points on many rows make only two.
    count = min(2 * round(max(points, min(rows / 8, 1e5)) ** 0.5 / 400) or 1, points)
    return [slice(points * k // count, points * (k + 1) // count) for k in range(count)]


def typical(values: Array) -> float:
    """Return a central value, which subtracted keeps the digits of values far from 0."""
    few = np.sort(values[:: len(values) // 15 + 1])
    return few[len(few) // 2]


def _tabulate(block: direct.Block, columns: Array, responses: int) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        sums = [
            np.einsum("ij,ij->i", block.l if row < responses else block.l**2, column[block.near])
            for row, column in enumerate(columns[1:])
        ]
    return np.array([block.leverage, *sums])


def _untie(line: Line, block: direct.Block) -> tuple[Array, Array]:
    """Spread a block from the distinct values to the rows."""
    first, stop = line.before[block.near[:, 0]], line.before[block.near[:, -1] + 1]
    width = (stop - first).max()
    index = np.minimum(first, len(line.ranked) - width)[:, None] + np.arange(width)
    place = np.searchsorted(line.before, index, side="right") - 1 - block.near[:, :1]
    inside = (place >= 0) & (place < block.l.shape[1])
    return index, np.take_along_axis(block.l, place * inside, axis=1) * inside


def fit_unsorted(x: Array, y: Array, at: Array, h: float, degree: int) -> Array | None:
    """Return a Gaussian fit at some points with no sort of the rows; None if that takes one."""
    driver, centre = backend.load(), typical(y)
    fewer = driver.condense(x, (x.min(), x.max()), [(y[:0], 0.0), (y, centre)], h)
    if fewer is None or not len(at):
        return None
    kernel, window = KERNELS["gaussian"], Window(bandwidth=np.array([h]))
    nodes = LineSmoother.on(
        fewer[0], weights=None, kernel=kernel, degree=degree, window=window, compiled=True
    )
    distinct, inverse = np.unique(at, return_inverse=True)
    leverage, values = driver.Sweep(*fewer, 1, kernel, degree, 0).run(
        nodes.windows(distinct), None, None
    )
    # Points in a gap are left to the sorted rows, from which the user is warned.
    if np.isnan(leverage).any() or nodes.unbridged(Points.numeric(distinct)).any():
        return None
    return values[inverse] + centre
