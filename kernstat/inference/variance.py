"""The error variance: as a smooth function of the predictors, and from differences."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import get_num_threads
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.order import Order
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.pilots import neighbourhood, variance_cells


def has_point_mass(y: Array) -> bool:
    """Return whether one value, such as 0, makes up much of a response."""
    values, counts = np.unique(y[:: len(y) // 500 + 1], return_counts=True)
    return len(y) > 20 and bool(np.mean(y == values[counts.argmax()]) > 0.3)


def relative_weights(smoother: Smoother, weights: Array, counts: Array | None = None) -> Array:
    """Return each row's weight over the mean weight of its neighbours, or on knots of all rows."""
    if smoother.design is not None:
        return weights / weights.mean()
    cells = variance_cells(smoother, counts)
    usual = neighbourhood(smoother, cells, counts).apply(None, cells.mean(weights, counts))
    return weights / cells.repeat(np.maximum(usual, 1e-12 * weights.mean()))


def row_weights(fit: Fit) -> Array:
    """Return the weight of one real row, for each that stands for them."""
    return fit.base.weighted(np.ones(len(fit.y)) if fit.counts is None else 1 / fit.counts)


def weighted_scale(fit: LinearFit) -> float:
    """Return σ² where each row counts by its weight."""
    squares = fit.squares if fit.within is None else fit.squares * fit.within.heavy
    return float(np.divide(*np.array([squares, fit.shares]) @ row_weights(fit)))


def design_effect(fit: LinearFit, squares: Array, sampled: bool) -> float:
    """Return by how much the heavier rows' standardised `squares` exceed the others'.

    That is 1 for precisions, and is taken as 1 unless the weights are `sampled` or it is clear.
    """
    if fit.within is not None:
        effect, error = np.average(fit.within.heavy, weights=fit.within.squares + 1e-300), 0.0
    elif fit.base.weights is None or not squares.any():
        return 1.0
    else:
        weights = relative_weights(fit.base, fit.base.weights)
        effect = float(np.average(squares, weights=weights) / squares.mean())
        error = (
            weights.std() / weights.mean() * squares.std() / squares.mean() / len(squares) ** 0.5
        )
    return effect if sampled or effect > max(1 + 3 * error, tuning.HEAVY) else 1.0


@dataclass(frozen=True, eq=False)
class LocalVariance:
    """Squared residuals, smoothed over a multiple of √n neighbours along one smooth.

    The smooth is divided by that of diag[(I - L)(I - L)'], which makes it unbiased. Heavy tails
    or a discrete response can leave a stretch of residuals misleadingly small, so some
    pseudo-rows at the pooled variance are added, and the degrees of freedom allow for kurtosis.

    Attributes
    ----------
    smoother : Smoother
        One on the rows.
    squares, shares : ndarray
        Each row's squared residual, and its degrees of freedom.
    point_mass : bool
        Whether one value makes up much of the response.
    counts : ndarray or None
        How many real rows each stands for.
    """

    smoother: Smoother
    squares: Array
    shares: Array
    point_mass: bool
    counts: Array | None = None

    def by_weight(self, weights: Array | None) -> LocalVariance:
        """Return the function in which each row counts among its neighbours by any `weights`."""
        if weights is None:
            return self
        relative = relative_weights(self.smoother, weights, self.counts)
        relative /= np.average(
            relative, weights=relative * (1 if self.counts is None else self.counts)
        )
        return replace(self, squares=self.squares * relative, shares=self.shares * relative)

    @cached_property
    def _pooled(self) -> float:
        total = self.shares.sum()
        return float(self.squares.sum() / total) if total > 1e-9 * len(self.shares) else np.nan

    @cached_property
    def _cells(self) -> Partition:
        return variance_cells(self.smoother, self.counts)

    @cached_property
    def _mean(self) -> Smoother:
        return neighbourhood(self.smoother, self._cells, self.counts)

    @cached_property
    def _columns(self) -> list[Array]:
        rows = self._cells.mass(self.counts)
        return [self._cells.total(each) / rows for each in (self.squares, self.shares)]

    def _smooth(self, at: Points | None) -> tuple[Array, Array]:
        """Return the sum of squares near each point, and its degrees of freedom."""
        smoother = self._mean
        values, norms, _ = smoother.evaluate(at, self._columns, [smoother.unit_variance])
        squares, df = np.maximum(values, 0)
        if smoother.on_line and smoother.nobs > 20:
            # At the ends of the data a mean lags behind a rising variance, and a line does not.
            line = smoother.but(degree=1).apply(at, self._columns[0])
            squares = np.clip(line, squares, 2 * squares)
        return squares / norms[0], df / norms[0]

    @cached_property
    def _at_cells(self) -> tuple[Array, Array]:
        return self._smooth(None)

    @cached_property
    def kurtosis(self) -> float:
        """The kurtosis of the residuals over their local standard deviation, if they are held."""
        squares, df = self._at_cells
        if not self._pooled > 0 or self.counts is not None:
            return 3.0
        # A wild residual inflates its own local variance, which would hide it.
        local = (squares + 1e-3 * self._pooled) / (df + 1e-3)
        standard = self.squares / self._cells.repeat(local)
        return float(np.einsum("i,i", standard, standard) * len(standard) / standard.sum() ** 2)

    def _shrink(self, squares: Array, df: Array) -> Array:
        pseudo = max((self.kurtosis - 4) / 2, tuning.POINT_MASS_ROWS if self.point_mass else 1e-3)
        return (squares + pseudo * self._pooled) / (df + pseudo)

    def __call__(self, at: Points | None) -> Array:
        """Return σ²(x), the variance of a row of weight 1, at some points or at the rows."""
        if at is None:
            return self._cells.repeat(self._shrink(*self._at_cells))
        return self._shrink(*self._smooth(at))

    @cached_property
    def rows(self) -> float:
        """The number of rows that a typical value of the function rests on."""
        return 1 / np.average(1 / (self._at_cells[1] + 1), weights=self._cells.mass(self.counts))

    @property
    def df(self) -> float:
        """Satterthwaite's degrees of freedom for a typical value of the function."""
        # A large residual widens its own interval, so only part of the kurtosis counts against
        # coverage; but where rare events are missing, the mean and the variance fall together.
        share = 1.0 if self.point_mass else 0.125
        df = self.rows / (1 + share * max(self.kurtosis - 3, 0))
        return min(max(df, min(self.rows, 6.0)), float(self.shares.sum()))


@dataclass(frozen=True, eq=False)
class ProductVariance:
    """A `LocalVariance` along each curve of a sum, multiplied: exp(Xγ), within its rows' range."""

    layout: Any
    logs: Array
    limits: tuple[float, float]
    df: float

    @classmethod
    def of(
        cls, fit: LinearFit, squares: Array, shares: Array, weights: Array | None
    ) -> ProductVariance:
        """Fit the factors in turn to a sample of the rows, each to what the others leave."""
        smoother: Any = fit.base
        layout, some = smoother.layout, _sample(len(squares))
        points, squares, shares = smoother.points[some], squares[some], shares[some]
        logs, rest = np.zeros(layout.linear.stop), np.zeros(len(squares))
        point_mass, noise = has_point_mass(fit.y), 1 / max(fit.delta1, 1e-300)
        for curve, own in zip(smoother.curves, layout.slices, strict=True):
            rows = np.arange(len(points))[curve.term.rows(points, curve.level)]
            if curve.term.by_number is not None or len(rows) < 20 or not squares[rows].sum() > 0:
                continue
            rows = rows[np.argsort(curve.term.inner(points).x[rows, 0], kind="stable")]
            inner = curve.term.inner(points[rows])
            local = curve.local.moved(inner, None)
            factor = LocalVariance(local, (squares / np.exp(rest))[rows], shares[rows], point_mass)
            factor = factor.by_weight(None if weights is None else weights[some][rows])
            values = np.log(np.nan_to_num(factor(curve.knots)) + 1e-9 * factor.squares.mean())
            values -= (at_rows := curve.interpolate(inner, values)).mean()
            kept = _beyond_chance(at_rows.var(), (factor.kurtosis - 1) / factor.rows)
            logs[own], noise = kept * values, noise + kept / factor.df
            rest[rows] += kept * (at_rows - at_rows.mean())
        mass = 1.0 if weights is None else weights[some]
        level = (
            (mass * squares / np.exp(rest)).sum() / (mass * shares).sum() if fit.delta1 else np.nan
        )
        logs[layout.one] = centre = np.log(level + 1e-300)
        return cls(layout, logs, (centre + rest.min(), centre + rest.max()), 1 / noise)

    def given(self, x: Any) -> Array:
        """Return σ² at some rows of X."""
        return np.exp(np.clip(x @ self.logs, *self.limits))

    def __call__(self, at: Points | None) -> Array:
        """Return σ²(x), the variance of a row of weight 1, at some points or at the rows."""
        return self.given(self.layout.basis(at))


VarianceFunction = LocalVariance | ProductVariance


def variance_function(fit: LinearFit, weights: str = "precisions") -> VarianceFunction:
    """Return σ²(x), given what the `weights` are.

    They are "precisions"; or "heavy", where each row counts as much as it does in the fit; or
    "ignored", for the variance of a row that is drawn from the population.
    """
    squares, shares, within, mass = fit.squares, fit.shares, fit.within, None
    if weights == "ignored":
        shares = fit.base.weighted(shares) / (1 if within is None else within.counts)
    elif weights == "heavy" and within is not None:
        squares, mass = squares * within.heavy, row_weights(fit)
    elif weights == "heavy":
        shares, mass = shares * np.clip(1 - fit.hat, 0.2, 1), fit.base.weights
    if fit.base.design is not None:
        return ProductVariance.of(fit, squares, shares, mass)
    local = LocalVariance(fit.base, squares, shares, has_point_mass(fit.y), fit.counts)
    return local.by_weight(mass)


def linear_factor(fit: LinearFit, v: Array, at: Points | None) -> Array | float:
    """Return what the linear terms multiply σ² by, given its values `v` along the curves.

    It is a gamma regression with the log link, in which each column is drawn a little to 0.
    """
    if not fit.base.linear_terms:
        return 1.0
    some = _sample(len(v))
    squares, shares = fit.squares[some] / (v[some] + 1e-300), fit.shares[some]
    if not (np.isfinite(squares).all() and squares.any() and shares.any()):
        return 1.0
    z, unit = np.array(fit.base.points[some].linear), shares.mean()
    squares, shares = squares / unit, shares / unit
    z -= (centre := np.average(z, axis=0, weights=shares))
    # On a range of 1, the ridge is as many rows at each level without any difference.
    z /= (ranges := np.where(z.any(axis=0), np.ptp(z, axis=0), 1) + 1e-300)
    gram = z.T * shares @ z
    inverse = np.linalg.inv(gram + tuning.LEVERAGE_PULL * np.eye(len(gram)))
    slopes = np.zeros(z.shape[1])
    for _ in range(8):
        left = squares / np.exp(z @ slopes)
        left = left / left.mean() - shares
        move = inverse @ (z.T @ left - tuning.LEVERAGE_PULL * slopes)
        slopes += move / max(np.abs(z @ move).max(), 1)
    slopes *= _beyond_chance(slopes @ gram @ slopes, left.var() * len(slopes))
    rows, slopes = z @ slopes, slopes / ranges
    logs = (fit.base.points if at is None else at).linear @ slopes - centre @ slopes
    level = np.sum(squares / np.exp(rows)) / squares.sum()
    return np.exp(np.clip(logs, rows.min(), rows.max())) * level


def _beyond_chance(shown: float, chance: float) -> float:
    """Return James and Stein's share of an estimate, given its variation and that due to chance."""
    return max(1 - chance / (shown + 1e-300), 0.0)


def _sample(nobs: int) -> Array:
    if nobs <= sizes.LARGE_ROWS:
        return np.arange(nobs)
    # Even steps could fall on the same day of every week.
    return np.sort(np.random.default_rng(0).choice(nobs, sizes.LARGE_ROWS, replace=False))


def difference_scale(fit: Fit) -> float:
    """Return σ² from the differences between neighbouring rows.

    With one predictor, each row is compared with the line through its two neighbours (Gasser,
    Sroka and Jennen-Steinmetz), and tied rows with their mean. With several, each is compared
    with its nearest neighbour.
    """
    smoother, y = fit.base, fit.y
    if not smoother.on_line:
        return _nearest_neighbour(smoother, y)
    x, w = smoother.points.x[:, 0], smoother.weights
    within = 0.0 if fit.within is None else float(fit.within.squares.sum())
    if len(places := smoother.places) < len(y):
        rows, x, y, w = y, x[places.starts], places.mean(y, w), places.mass(w)
        within += float(smoother.weighted((rows - places.repeat(y)) ** 2).sum())
    if 2 * len(y) < fit.nobs:
        # Few values lie far apart, where the curve bends; the pure error is enough.
        return within / (fit.nobs - len(y))
    return (within + _off_line(x, y, w)) / max(fit.nobs - 2, 1)


def _off_line(x: Array, y: Array, w: Array | None) -> float:
    """Return the sum of the standardised squared distances of rows from their neighbours' line."""
    before, after = x[1:-1] - x[:-2], x[2:] - x[1:-1]
    share = after / (before + after)
    other = 1 - share
    errors = share * y[:-2] + other * y[2:] - y[1:-1]
    if w is None:
        variances = 2 - 2 * share * other
    else:
        variances = share**2 / w[:-2] + 1 / w[1:-1] + other**2 / w[2:]
    return float(np.einsum("i,i", errors, errors / variances))


def _nearest_neighbour(smoother: Smoother, y: Array) -> float:
    from scipy.spatial import KDTree

    points, unit = smoother.points, smoother.unit_variance
    place = np.column_stack([points.x / points.x.std(axis=0), 1e3 * points.codes])
    tree = KDTree(place, balanced_tree=False, compact_nodes=False)
    # Asking in the tree's own order keeps it in the cache.
    found = tree.query(place[tree.indices], 2, workers=get_num_threads())[1]
    pair = Order(tree.indices).restore(found)
    other = np.where(pair[:, 0] == np.arange(len(y)), pair[:, 1], pair[:, 0])
    return float(np.mean((y - y[other]) ** 2 / (unit + unit[other])))
