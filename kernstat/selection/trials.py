"""Fits to the means of cells of rows, which selectors compare, and how fine those must be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.inference.correction import corrected
from kernstat.inference.variance import design_effect, difference_scale, has_point_mass
from kernstat.smoothers.fit import CellFit, Fit, LinearFit
from kernstat.smoothers.pilots import local_mean
from kernstat.smoothers.windows import Smooth


@dataclass(frozen=True, eq=False)
class Ladder:
    """Windows from the smoothest to the roughest; or, once indexed, one of them.

    For each window and cell it holds the fit, the weighted squared residual, the leverage, and
    the weighted square of what the fit takes up of a seasonality.
    """

    windows: Any
    fitted: Array
    squares: Array
    hat: Array
    leak: Array

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, j: Any) -> Ladder:
        return Ladder(self.windows[j], self.fitted[j], self.squares[j], self.hat[j], self.leak[j])

    @cached_property
    def trace(self) -> Any:
        """The trace of each L."""
        return self.hat.sum(axis=-1)

    def nearest(self, trace: float) -> Ladder:
        """Return the rung whose tr L is closest to a number, in proportion."""
        return self[np.abs(np.log(self.trace / trace)).argmin()]

    def between(self, place: float) -> Smooth:
        """Return the window at any place, to three digits."""
        logs = np.log([[each.span, *np.maximum(each.lambdas, 1e-300)] for each in self.windows])
        sizes = (np.exp(np.interp(place, np.arange(len(self)), each)) for each in logs.T)
        first, (span, *lambdas) = self.windows[0], (float(f"{each:.2e}") for each in sizes)
        kept = np.where(np.ptp(logs[:, 1:], axis=0) > 0, lambdas, first.lambdas)
        return replace(
            first, span=span if np.ptp(logs[:, 0]) else first.span, lambdas=tuple(kept.tolist())
        )


@dataclass(frozen=True, eq=False)
class Trials:
    """The windows tried for a least squares fit without linear terms.

    Attributes
    ----------
    means : CellFit
        The fit on the cells.
    seasonality : ndarray or None
        A pattern that was taken out of the response, and that a fit should not follow.
    """

    means: CellFit
    seasonality: Array | None = None

    @property
    def fit(self) -> LinearFit:
        """The fit on the rows."""
        return self.means.row_fit

    @property
    def count(self) -> int:
        """The number of cells."""
        return len(self.means.cells)

    @property
    def row_weights(self) -> Array:
        """The mean weight of a row in each cell."""
        return self.means.base.weighted(1 / self.means.rows_in_cells)

    def ladder(self, windows: Sequence[Smooth], most: float = np.inf) -> Ladder:
        """Return the fits in some windows, up to the first whose tr L passes `most`."""
        base, y = self.means.base, self.means.y
        rungs: list[tuple[Array, Array]] = []
        for fitted, hat in base.ladder(windows, y):
            # Cells that join several places leave a narrow window too few.
            if rungs and not np.isfinite(hat.sum()):
                break
            rungs.append((fitted, hat))
            if hat.sum() > most:
                break
        (fitted, hat), windows = np.transpose(rungs, (1, 0, 2)), windows[: len(rungs)]
        leak = np.zeros((len(rungs), 1))
        if self.seasonality is not None:
            # The fit on which intervals are centred takes up more of it.
            means = self.means.cells.mean(self.seasonality, self.fit.base.weights)
            taken = [corrected(base.but(window=each)).apply(None, means) for each in windows]
            leak = base.weighted(np.nan_to_num(taken) ** 2)
        return Ladder(windows, fitted, base.weighted((y - fitted) ** 2), hat, leak)

    def misfit(self, ladder: Ladder) -> Any:
        """Return the weighted sums of the rows' squared residuals, less each cell's slope."""
        return ladder.squares.sum(axis=-1) + self._within

    def blurs(self, rung: Ladder) -> bool:
        """Return whether a window somewhere holds only a few cells that join several values."""
        cells, x = self.means.cells, self.fit.base.points.x[:, 0]
        if rung.windows.stretch is None or not self.fit.base.on_line:
            return False
        joined = x[cells.starts] < x[cells.starts + cells.counts - 1]
        return bool(rung.hat[joined & (rung.hat > 0.25)].sum() > 2)

    def gcv(self, ladder: Ladder, nobs: float) -> Array:
        """Return the same under generalised cross-validation, among so many independent rows."""
        return (self.misfit(ladder) + self.fit.rounding) / (1 - ladder.trace / nobs).clip(1e-3) ** 2

    def variation(self, widest: Ladder) -> float:
        """Return the total sum of squares, less that of far rows, which any window fits alone."""
        rows, y = self.means.rows_in_cells, self.means.y
        share = np.square(1 - widest.hat / rows) + 1e-9
        mass = self.means.base.weighted(share * rows.sum() / (share @ rows))
        return float(mass @ (y - np.average(y, weights=mass)) ** 2 + self._within)

    @cached_property
    def _within(self) -> float:
        return self.means.about_planes[0].sum()

    def residuals(self, trial: Ladder) -> tuple[Array, Array]:
        """Return each cell's sum of squared residuals, and its degrees of freedom."""
        shares = LinearFit(self.means.base.but(window=trial.windows), self.means.y).shares
        return trial.squares + self.means.about_planes[0], shares + self.means.about_planes[1]

    def variance(self, level: Ladder, shape: Ladder) -> Array:
        """Return the variance of a row of weight 1 in each cell.

        Its `shape` comes from a very narrow fit, so that no feature passes for noise, and its
        `level` from one that leaves the slower noise in its residuals too.
        """
        base, counts, (squares, df) = (
            self.fit.base,
            self.means.rows_in_cells,
            self.residuals(shape),
        )
        pooled = (squares.sum() + self.fit.rounding) / max(df.sum(), 1e-3)
        unweighted = self.means.base
        if base.weights is not None:
            unweighted = base.but(weights=self.fit.counts).on(self.means.cells)
        if not (base.on_line or self.means.is_exact):
            # To count a surface's neighbours among all the rows would take longer than the fits.
            unweighted = unweighted.moved(unweighted.points, unweighted.weights)
        mean = local_mean(base.but(window=shape.windows), unweighted)
        values, (norm,), _ = mean.evaluate(None, [squares / counts, df / counts], [1 / counts])
        # Where a response is mostly one value, a stretch of small residuals is mere chance.
        extra = norm * (tuning.POINT_MASS_ROWS if has_point_mass(self.fit.y) else 0.05)
        smooth = (np.maximum(values[0], 0) + extra * pooled) / (np.maximum(values[1], 0) + extra)
        # A lone wild row must not pass for a feature, so it raises the variance of its own cell.
        smooth = np.maximum(smooth, squares / np.maximum(df, 1e-3) / (1 + 8 / np.maximum(df, 1)))
        wider, more = self.residuals(level)
        ratio = np.minimum(wider / smooth, 6 + 3 * more).sum() / max(more.sum(), 1e-3)
        return smooth * max(ratio, 1.0)

    def design_effect(self, trial: Ladder, variance: Array, sampled: bool) -> float:
        """Return what multiplies a smooth's variance where the weights are not precisions."""
        base, cells = self.fit.base, self.means.cells
        if base.weights is None:
            return 1.0
        hat = cells.repeat(trial.hat * self.means.base.unit_variance) * base.weights
        squares = base.weighted((self.fit.y - cells.repeat(trial.fitted)) ** 2) / cells.repeat(
            variance
        )
        return design_effect(self.fit, squares / np.maximum(1 - hat, 0.05), sampled)

    def cluster_gain(self, wide: Ladder, narrow: Ladder, groups: Array, variance: Array) -> float:
        """Return how much more noise a narrow fit follows, in units of the cells' `variance`.

        The noise is a sandwich of the wide fit's residuals; independent rows give the gain in tr L.
        """
        from scipy.sparse import csr_array

        base, cells, count = self.fit.base, self.means.cells, groups.max() + 1
        resid = base.weighted(self.fit.y - cells.repeat(wide.fitted))
        numbers = cells.repeat(np.arange(self.count))
        totals = csr_array((resid, (groups, numbers)), (count, self.count))
        signs = np.eye(count) if count <= sizes.UNIONS else _signs(np.bincount(groups, resid))
        noise = signs @ totals * self.means.base.unit_variance
        wider, narrower = (
            self.means.base.but(window=each.windows).evaluate(None, list(noise)).values
            for each in (wide, narrow)
        )
        return float((self.means.base.weighted(noise * (narrower - wider)) / variance).sum())


def _signs(totals: Array) -> Array:
    """Return rows of random signs whose squares sum to 1, dealt by the clusters' totals."""
    signs = (
        np.random.default_rng(0).choice([-1.0, 1.0], (sizes.UNIONS, len(totals)))
        / sizes.UNIONS**0.5
    )
    return signs[:, np.argsort(np.argsort(totals))]


@dataclass(frozen=True, eq=False)
class Resolution:
    """Selectors start on few cells, and go on to finer ones where those may hide a feature.

    Attributes
    ----------
    fit : Fit
        The fit on the rows.
    held_out : bool
        Whether each window is scored by many fits, on folds.
    """

    fit: Fit
    held_out: bool = False

    @property
    def has_fast_fits(self) -> bool:
        """Whether a fit takes linear time, so that cells can be as fine as the rows."""
        fit, base = self.fit, self.fit.base
        return fit.is_linear and base.on_line and not (base.linear_terms or self.held_out)

    def counts(self, first: int) -> list[int]:
        """Return the numbers of cells to try."""
        counts = [first * 4**step for step in range(11 if self.has_fast_fits else 2)]
        points = self.fit.base.points
        if not points.codes.shape[1] or len(points) <= sizes.EXACT_ROWS:
            return counts
        least = min(sizes.GROUP_CELLS * (int(points.groups().max()) + 1), sizes.MAX_SEARCH_CELLS)
        return sorted({max(count, least) for count in counts})

    @cached_property
    def _fits(self) -> list[LinearFit]:
        """The fit; unweighted too, as weights may not be precisions."""
        base, y = self.fit.base, self.fit.y
        if base.weights is None or self.fit.within is not None:
            return [LinearFit(base, y, within=self.fit.within)]
        return [LinearFit(base, y), LinearFit(base.but(weights=None), y)]

    @cached_property
    def scales(self) -> list[float]:
        """σ² from the differences between neighbours, for each of those."""
        return [difference_scale(fit) for fit in self._fits]

    def hides_signal(self, means: Fit) -> bool:
        """Return whether rows differ more across a cell than from their next neighbours."""
        if not self.has_fast_fits:
            return False
        assert isinstance(means, CellFit)
        for j, (fit, scale) in enumerate(zip(self._fits, self.scales, strict=True)):
            squares, df = (
                part.sum() for part in (fit.on(means.cells) if j else means).about_planes
            )
            if not squares > df * scale * (1 + 5 / max(df, 1) ** 0.5) + fit.rounding:
                return False
        return True
