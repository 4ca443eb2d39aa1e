"""Fits to the means of cells of rows, which selectors compare, and how fine those must be."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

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
class Trial:
    """A window, and at each cell its fit, weighted squared residual and leverage.

    `leak` is the weighted square of what the fit takes up of a seasonality.
    """

    window: Smooth
    fitted: Array
    squares: Array
    hat: Array
    leak: Array | float = 0.0

    @cached_property
    def trace(self) -> float:
        """The trace of L."""
        return float(self.hat.sum())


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
    _trials: dict = field(default_factory=dict)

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

    def trial(self, window: Smooth) -> Trial:
        """Return the fit with a window, computing it once."""
        key = (window.span, window.lambdas)
        if key not in self._trials:
            smoother = self.means.base.but(window=window)
            (fitted,), _, leverage = smoother.evaluate(None, [self.means.y])
            squares = smoother.weighted((self.means.y - fitted) ** 2)
            trial = Trial(window, fitted, squares, smoother.weighted(leverage))
            if self.seasonality is not None:
                # The fit on which intervals are centred takes up more of it.
                means = self.means.cells.mean(self.seasonality, self.fit.base.weights)
                leak = corrected(smoother).apply(None, means)
                trial = replace(trial, leak=smoother.weighted(np.nan_to_num(leak) ** 2))
            self._trials[key] = trial
        return self._trials[key]

    def misfit(self, trial: Trial) -> float:
        """Return the weighted sum of the squared residuals of the rows, less each cell's slope."""
        return float(trial.squares.sum() + self._within)

    @cached_property
    def _within(self) -> float:
        return self.means.about_planes[0].sum()

    def _residuals(self, trial: Trial) -> tuple[Array, Array]:
        """Return each cell's sum of squared residuals, and its degrees of freedom."""
        shares = LinearFit(self.means.base.but(window=trial.window), self.means.y).shares
        return trial.squares + self.means.about_planes[0], shares + self.means.about_planes[1]

    def variance(self, level: Trial, shape: Trial) -> Array:
        """Return the variance of a row of weight 1 in each cell.

        Its `shape` comes from a very narrow fit, so that no feature passes for noise, and its
        `level` from one that leaves the slower noise in its residuals too.
        """
        base, counts, (squares, df) = (
            self.fit.base,
            self.means.rows_in_cells,
            self._residuals(shape),
        )
        pooled = (squares.sum() + self.fit.rounding) / max(df.sum(), 1e-3)
        unweighted = self.means.base
        if base.weights is not None:
            unweighted = base.but(weights=self.fit.counts).on(self.means.cells)
        mean = local_mean(base.but(window=shape.window), unweighted)
        values, (norm,), _ = mean.evaluate(None, [squares / counts, df / counts], [1 / counts])
        # Where a response is mostly one value, a stretch of small residuals is mere chance.
        extra = norm * (tuning.POINT_MASS_ROWS if has_point_mass(self.fit.y) else 0.05)
        smooth = (np.maximum(values[0], 0) + extra * pooled) / (np.maximum(values[1], 0) + extra)
        # A lone wild row must not pass for a feature, so it raises the variance of its own cell.
        smooth = np.maximum(smooth, squares / np.maximum(df, 1e-3) / (1 + 8 / np.maximum(df, 1)))
        wider, more = self._residuals(level)
        ratio = np.minimum(wider / smooth, 6 + 3 * more).sum() / max(more.sum(), 1e-3)
        return smooth * max(ratio, 1.0)

    def design_effect(self, trial: Trial, variance: Array, sampled: bool) -> float:
        """Return what multiplies a smooth's variance where the weights are not precisions."""
        base, cells = self.fit.base, self.means.cells
        if base.weights is None:
            return 1.0
        hat = cells.repeat(trial.hat * self.means.base.unit_variance) * base.weights
        squares = base.weighted((self.fit.y - cells.repeat(trial.fitted)) ** 2) / cells.repeat(
            variance
        )
        return design_effect(self.fit, squares / np.maximum(1 - hat, 0.05), sampled)

    def cluster_gain(self, wide: Trial, narrow: Trial, groups: Array, variance: Array) -> float:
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
            self.means.base.but(window=each.window).evaluate(None, list(noise)).values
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
