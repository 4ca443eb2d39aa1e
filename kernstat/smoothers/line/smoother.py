"""The smoother for one predictor: exact, and linear in time and memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.parallel import halves, thread_map
from kernstat.smoothers.backend import SWEEP, load
from kernstat.smoothers.base import (
    EDGE,
    GAUSSIAN_FAR,
    VALUE,
    Deriv,
    Estimates,
    Rows,
    Smoother,
)
from kernstat.smoothers.kernels import KERNELS
from kernstat.smoothers.line import direct
from kernstat.smoothers.line.passes import Pass
from kernstat.smoothers.line.spacing import LineSpacing
from kernstat.smoothers.line.windows import Line, WindowRule
from kernstat.smoothers.order import distinct, sort_values
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.windows import Fixed


@dataclass(frozen=True, eq=False, kw_only=True)
class LineSmoother(Smoother):
    """A smoother whose rows are sorted by their one predictor.

    Attributes
    ----------
    line : Line
        The predictor with its ties collapsed.
    ruler : Line
        The rows among which a span is counted: the same, unless they only summarise these.
    """

    line: Line
    ruler: Line

    @classmethod
    def of(cls, x: Array, **options: Any) -> LineSmoother:
        """Return a smoother for the sorted values `x`."""
        points, line = Points.numeric(x), Line.of(x)
        spacing = LineSpacing(points.x, np.ones(1))
        return cls(points=points, line=line, ruler=line, spacing=spacing, **options)

    @property
    def places(self) -> Partition:
        """The sets of rows that share a value."""
        return self.line.places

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
        solve = Pass(
            self.rule(deriv), self.line.x, self._columns(y, centres, v), len(y), deriv.order
        ).table
        table = solve(self.line.x) if at is None else _per_value(at.x[:, 0], solve)
        for row, centre in enumerate(centres if deriv.order == 0 else [], 1):
            table[row] += centre
        return Estimates.split(self.line.repeat(table) if at is None else table, len(y))

    def ladder(self, windows: Sequence[Any], y: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the fit at the rows and the diagonal of L, in default windows of falling spans."""
        x, centre, rule = self.line.x, typical(y), self.but(window=windows[0]).rule()
        if self.widened or len(x) > sizes.MEDIUM_ROWS:
            yield from super().ladder(windows, y)
            return
        spacing, size = cast(LineSpacing, self.spacing), windows[0].size(rule)
        spans, columns = np.array([w.span for w in windows]), self._columns([y], [centre], ())
        for start in range(0, len(windows), 8):
            if not start % 24:
                radii = spacing.radii(x, size, spans[start : start + 24]) / self.kernel.radius
            h = radii[start % 24 :][:8]
            reached = np.searchsorted(x, x + h[0] * (1 if self.kernel.compact else 6))
            if (reached - np.arange(len(x))).sum() > sizes.LADDER_PAIRS:
                yield from super().ladder(windows[start : start + 8], y)
                continue
            fitted, leverage = direct.together(x, columns, h, self.kernel, self.degree, rule.ridge)
            hat = self.weighted(self.line.repeat(leverage))
            yield from zip(self.line.repeat(fitted + centre), hat, strict=True)

    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        if at is None:
            values, shares = self.line.x, [np.array(self.line.total(row)) for row in u]
        else:
            values, inverse = np.unique(at.x[:, 0], return_inverse=True)
            shares = [np.bincount(inverse, row, len(values)) for row in u]
        job = Pass(self.rule(deriv), self.line.x, self._columns((), (), ()), 0, deriv.order)
        back = self.line.repeat(np.array([job.transposed(values, share) for share in shares]))
        return back if self.weights is None else back * self.weights

    def rows(self, at: Points, deriv: Deriv = VALUE) -> Iterator[Rows]:
        """Yield l at every point, in blocks of bounded size."""
        order = np.argsort(at.x[:, 0], kind="stable")
        line, mass = self.line, self._columns((), (), ())[0]
        rule = self.rule(deriv)
        found = rule.windows(at.x[order, 0], GAUSSIAN_FAR)
        for block in direct.blocks(rule, mass, found, deriv.order):
            index, l = _untie(line, block) if line.tied else (block.near, block.l)
            yield Rows(
                order[block.points], index, l if self.weights is None else l * self.weights[index]
            )

    def bandwidths(self, at: Points) -> Array:
        """Return the bandwidth in use at each point, as one column."""
        return _per_value(at.x[:, 0], lambda x: self.rule().windows(x).h[None]).T

    def kernel_weights(self, at: Points) -> Array:
        """Return K(u)/K(0) for every point and data row, as a dense matrix."""
        size = np.abs(self.line.ranked - at.x) / self.bandwidths(at)
        inside = size < (self.rule().slack if self.kernel.compact else np.inf)
        weights = inside * (1.0 if self.kernel.flat else self.kernel.shape(size))
        if bridges := self.rule().bridges(at.x[:, 0]):
            weights[bridges.points] = bridges.weights(self.kernel, self.line.ranked)
        return weights

    def unbridged(self, at: Points) -> Array:
        """Return which points lie in a gap that their window does not bridge."""
        x, point = self.line.x, at.x[:, 0]
        right = np.clip(np.searchsorted(x, point), 1, len(x) - 1)
        inside = (x[right - 1] < point) & (point < x[right])
        farther = np.maximum(point - x[right - 1], x[right] - point)
        reach = self.bandwidths(at)[:, 0] * (1.0 if self.kernel.compact else 4.0)
        if bridges := self.rule().bridges(point):
            reach[bridges.points] = 1.5 * bridges.radii.min(axis=0)
        return inside & (farther >= reach)

    def count_grown(self) -> int:
        """Return how many rows' windows had to grow to identify the fit."""
        line = self.line
        if not self.window.counts_rows:
            return 0
        if not line.tied and (self.window.span or 0) * self.nobs >= self.degree + 3:
            return 0
        grown = self.rule().windows(line.x).h * self.kernel.radius > self.rule().radius(line.x) * (
            1 + EDGE
        )
        return int(line.repeat(grown).sum())

    def leave_one_out(self, y: Array, rows: Array) -> Array:
        """Return the fit at each of `rows`, in increasing order, with that row deleted.

        A window that the deletion leaves too empty grows.
        """
        line, at = self.line, self.line.ranked[rows]
        mass, total = self._columns([y], [0.0], ())
        w = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        position = np.searchsorted(line.x, at)
        fits = np.full(len(rows), np.nan)
        for smoother in (self, self.but(widened=True)):
            todo = np.flatnonzero(np.isnan(fits))
            found = smoother.rule().windows(at[todo], GAUSSIAN_FAR)
            own = np.maximum(mass[position] - w, 0)[todo]
            for block in direct.blocks(smoother.rule(), mass, found, 0, own):
                part = todo[block.points]
                removed = (block.near == position[part, None]) * (w * y[rows])[part, None]
                fits[part] = (block.l * (total[block.near] - removed)).sum(axis=1)
        return fits

    def moved(self, points: Points, weights: Array | None) -> Self:
        """Return the same smoother on other sorted data."""
        line = Line.of(np.ascontiguousarray(points.x[:, 0]))
        return self.but(points=points, weights=weights, line=line, ruler=line)

    def reduced(self, points: Points, weights: Array | None) -> Self:
        """Return the smoother on fewer sorted rows that summarise its own."""
        return self.moved(points, weights).but(ruler=self.ruler)

    def partition(self, count: int, aspect: tuple[float, ...] = ()) -> Partition:
        """Return about `count` runs that follow both the quantiles and the range."""
        x, ranked = self.line.x, self.line.ranked
        if len(x) < 1.5 * count:
            return self.places
        marks = x[np.linspace(0, len(x), int(0.7 * count), endpoint=False).astype(int)]
        # The odd factor keeps the cuts off the points of a regular grid, where rounding decides.
        cuts = x[0] + (x[-1] - x[0]) * np.arange(0, 1, 2 * np.pi / count / 2)
        return Partition(np.unique(np.searchsorted(ranked, np.r_[marks, cuts])), self.nobs)

    def resolving(self, size: int) -> Partition | None:
        """Return runs of rows that put about `size` in a window.

        Where they would not halve the distinct values, these are the runs; or None if they too
        do not halve the rows.
        """
        if self.nobs <= 2 * size:
            return None
        line = self.line
        marks = np.linspace(0, len(line.x) - 1, min(len(line.x), 1024)).astype(np.intp)
        at = np.unique(np.concatenate([line.x[marks], np.linspace(line.x[0], line.x[-1], 256)]))
        widths = np.minimum(self.rule().windows(at).h * self.kernel.radius, line.x[-1] - line.x[0])
        steps = np.diff(at) / np.minimum(widths[1:], widths[:-1]) * (size / 2)
        position = np.concatenate([[0], np.cumsum(steps)])
        if position[-1] > len(line.x) / 2:
            return self.places if 2 * len(line.x) <= self.nobs else None
        cuts = np.interp(np.arange(position[-1]), position, at)
        cells = Partition(distinct(np.searchsorted(line.ranked, cuts)), self.nobs)
        return cells if len(cells) >= min(size // 4, len(line.x)) else None

    def roughly(self, y: Sequence[Array], v: Sequence[Array] = ()) -> Estimates:
        """Return the same as `evaluate` at the rows; on large data, to 1% of the residuals."""
        large = len(y) == len(v) == 1 and len(self.line.x) >= sizes.LARGE_ROWS
        for size, gain in ((32, 8), (256, 16)) if large else ():
            cells = self.resolving(size)
            few = cells and gain * len(cells) <= len(self.line.x)
            if cells and few and (found := self._between(cells, y[0], v[0])):
                return found
        return super().roughly(y, v)

    def _between(self, cells: Partition, y: Array, v: Array) -> Estimates | None:
        """Interpolate between the ends of some cells, unless the residuals would show it."""
        x = self.line.ranked
        knots = np.unique(x[np.r_[cells.starts, cells.starts - 1]])
        table = np.vstack(self.evaluate(Points.numeric(knots), [y], [v]))
        fitted, firsts = np.interp(x, knots, table[0]), np.searchsorted(x, knots)
        # Twice the spacing would err four times as much, so this keeps errors near 1% of the noise.
        rough = np.interp(knots, knots[::4], table[0, ::4])[:-4] - table[0, :-4]
        noise = (y[firsts] - table[0])[:-4]
        wrong = np.add.reduceat(rough**2 - 2e-3 * noise**2, np.arange(0, len(rough), 64)) > 0
        # Sparse tails fail, and have few rows to fit one by one.
        counts = np.diff(firsts, append=len(x))
        wrong = np.repeat(wrong, np.diff(np.arange(0, len(rough), 64), append=len(knots)))
        if counts[wrong].sum() > len(x) / 8:
            return None
        # The leverages and norms are too small for their slopes to matter.
        norms, leverage = np.repeat(table[1:], counts, axis=1)
        if wrong.any():
            rows = np.flatnonzero(np.repeat(wrong, counts))
            exact = self.evaluate(self.points[rows], [y], [v])
            fitted[rows], norms[rows], leverage[rows] = np.vstack(exact)
        return Estimates(fitted[None], norms[None], leverage)

    def rule(self, deriv: Deriv = VALUE) -> WindowRule:
        """Return what finds the windows for a derivative."""
        line, ruler = self.line, self.ruler
        # On the distinct values, the ruler knows how many rows each has.
        line = ruler if line is ruler or np.array_equal(line.x, ruler.x) else line
        return WindowRule(line, ruler.ranked, deriv.order > 0, **self.options())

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


def _per_value(x: Array, table: Callable[[Array], Array]) -> Array:
    """Compute a table at the sorted distinct values of `x`, and give each value its column."""
    order, ranked = sort_values(np.array(x))
    line = Line.of(ranked)
    columns = line.repeat(table(line.x))
    return columns if order.rows is None else np.array([order.restore(row) for row in columns])


def typical(values: Array) -> float:
    """Return a central value, which subtracted keeps the digits of values far from 0."""
    few = np.sort(values[:: len(values) // 15 + 1])
    return few[len(few) // 2]


def _untie(line: Line, block: direct.SolvedWindows) -> tuple[Array, Array]:
    """Spread a block from the distinct values to the rows."""
    first, stop = line.before[block.near[:, 0]], line.before[block.near[:, -1] + 1]
    width = (stop - first).max()
    index = np.minimum(first, len(line.ranked) - width)[:, None] + np.arange(width)
    place = np.searchsorted(line.before, index, side="right") - 1 - block.near[:, :1]
    inside = (place >= 0) & (place < block.l.shape[1])
    return index, np.take_along_axis(block.l, place * inside, axis=1) * inside


def fit_unsorted(
    x: Array, y: Array, at: Array, h: float, degree: int
) -> tuple[Array, Array] | None:
    """Return the fit at some points, and which lie in a gap; None if that would be no quicker."""
    if not SWEEP.suits(len(x)):
        return None
    condense, centre = load("kernstat.smoothers.jit.cells").condense, typical(y)
    fewer = condense(x, (x.min(), x.max()), [y], h, centre)
    if fewer is None or not len(at):
        return None
    kernel, window = KERNELS["gaussian"], Fixed(np.array([h]))
    smoother_on = partial(
        LineSmoother.of, weights=None, kernel=kernel, degree=degree, window=window
    )
    nodes, (points, inverse) = smoother_on(fewer[0]), np.unique(at, return_inverse=True)
    job = Pass(nodes.rule(), fewer[0], fewer[1], 1, 0)
    windows = nodes.rule().windows(points)
    work = np.cumsum(windows.hi - windows.lo)
    parts = [windows.take(part) for part in halves(int(np.searchsorted(work, work[-1] / 2)))]
    leverage, values = np.hstack(list(thread_map(partial(job.sweep, u=None, back=None), parts)))
    values += centre
    # Nodes blur the ends of a gap, so a narrower window looks for them.
    gaps = nodes.with_bandwidth(np.array([0.98 * h])).unbridged(Points.numeric(points))
    # Suspect points lie in the tails, and are fitted on the few rows that they can reach.
    for tail in (points < typical(x), points >= typical(x)):
        some = np.flatnonzero(tail & (gaps | np.isnan(leverage)))
        if len(some):
            reach = nodes.rule().windows(points[some], GAUSSIAN_FAR)
            low, high = fewer[0][[reach.lo.min(), reach.hi.max() - 1]]
            rows = np.flatnonzero((x > low - h) & (x < high + h))
            order, ranked = sort_values(x[rows])
            if not 1 < len(rows) < len(x) / 2 or ranked[0] == ranked[-1]:
                return None
            exact, wanted = smoother_on(ranked), Points.numeric(points[some])
            values[some] = exact.apply(wanted, order.sort(y[rows]))
            # The rows on the far side of a gap may be out of reach.
            ends = np.sort(np.r_[fewer[0][0], ranked, fewer[0][-1]])
            gaps[some] &= smoother_on(ends).unbridged(wanted)
    return values[inverse], gaps[inverse]
