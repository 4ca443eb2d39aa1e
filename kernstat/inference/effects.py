"""Average effects: mean slopes, mean contrasts, and linear coefficients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.parallel import serial_blas
from kernstat.inference.correction import corrected
from kernstat.inference.covariance import Covariance, rescaled
from kernstat.inference.pointwise import Inference, t_quantile
from kernstat.inference.sandwich import TwoWay, cluster_groups
from kernstat.inference.support import Support, bulk, is_crowded
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.knots.design import Design, gram, pieces, quadratic
from kernstat.smoothers.order import by_group, sort_values
from kernstat.smoothers.partition import Partition

# So many rows for each estimate give its degrees of freedom to about a fifth.
_DRAWS = 40


@dataclass(frozen=True, eq=False)
class Combinations:
    """The estimates AX̃'Wy, given the design and the `weights` A."""

    design: Design
    weights: Array

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, some: slice) -> Combinations:
        return Combinations(self.design, self.weights[some])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.design.lift(self.weights)

    def under(self, covariance: Covariance) -> tuple[Array, Array]:
        """Return their covariance matrix and degrees of freedom, as ``covariance.of`` would."""
        meat = covariance.meat(self.design)
        cov = self.weights @ meat @ self.weights.T
        if self.design.nobs != len(covariance.v) or not (
            covariance.raw or isinstance(covariance, TwoWay)
        ):
            return cov, np.full(len(self), covariance.df)
        if covariance.is_diagonal and not self.design.rank:
            return cov, np.minimum(self._effective_rows(covariance.v, np.diag(cov)), covariance.df)
        runs = pieces(len(self), len(covariance.v) // 4)
        covs, df = zip(*(covariance.of(np.asarray(self[run])) for run in runs), strict=True)
        return rescaled(cov, np.concatenate([np.diag(each) for each in covs])), np.concatenate(df)

    def _effective_rows(self, v: Array, variances: Array) -> Array:
        """Return Kish's count of the l²v of each, from rows drawn by their share in them all.

        It matters only where a few rows decide an estimate, and those are all drawn.
        """
        design, unit = self.design, self.weights / np.sqrt(np.abs(variances) + 1e-300)[:, None]
        mass = design.weights**2 * v
        shares = np.maximum(quadratic(design.x, unit.T @ unit) * mass, 0)
        order, ranked = sort_values(shares)
        total = np.cumsum(ranked)
        if not total[-1] > 0:
            return np.ones(len(self))
        count = _DRAWS * max(len(self), 125)
        drawn = np.searchsorted(total, (np.arange(count) + 0.5) * (total[-1] / count))
        drawn = np.unique(drawn if order.rows is None else order.rows[drawn])
        stands = np.maximum(total[-1] / count / shares[drawn], 1)
        squares = np.square(design.x[drawn] @ unit.T)
        first = (stands * mass[drawn]) @ squares
        second = (stands * mass[drawn] ** 2) @ np.square(squares, out=squares)
        return np.maximum(first**2 / (second + 1e-300), 1)


def _rows_by_level(codes: Array) -> list[Array]:
    return np.split(by_group(codes), np.bincount(codes).cumsum()[:-1])


def comparable(
    points: Points, factor: int, x: Array, rows: Array | slice = slice(None)
) -> Iterator[tuple[Array, Array]]:
    """Yield, for each level but the first, which points count in its contrast and which are far.

    The points are at `x`, with the levels of some `rows`. They count only where their other
    factors' levels occur with both of those compared, and where both have rows nearby. None counts
    if the levels do not overlap.
    """
    codes = points.codes[:, factor]
    others = points.groups([j for j in range(points.codes.shape[1]) if j != factor])
    occurs = np.zeros((codes.max() + 1, others.max() + 1), dtype=bool)
    occurs[codes, others] = True
    support, (first, *rest) = Support(points), _rows_by_level(codes)
    outside = support.beyond(x, first)
    for own, both in zip(rest, occurs[0] & occurs[1:], strict=True):
        far = outside | support.beyond(x, own)
        chosen = (both if both.any() else ~both)[others[rows]] & ~far & support.overlap(first, own)
        yield chosen, far & chosen.any()


def sparse_contrasts(
    smoother: Smoother, factor: int, mass: Array | None
) -> tuple[Any, Array, Array]:
    """Return some sparse l, the combinations of them that are mean contrasts, and the far rows.

    The smoother keeps the levels apart, so each l lies on the rows of one. The means are over
    cells of the rows, under any weights `mass`. A contrast that has no estimate combines none.
    """
    from scipy.sparse import csr_array, vstack

    points, n = smoother.points, smoother.nobs
    first, *rest = _rows_by_level(points.codes[:, factor])
    count = int(np.clip(sizes.LEVEL_POINTS / len(rest), sizes.SEARCH_CELLS, sizes.FINE_CELLS))
    cells = Partition.boxes(points.at_level((factor, 0)), count)
    centres = cells.centres(points, mass).at_level((factor, 0))
    chosen, far = map(
        np.array, zip(*comparable(points, factor, centres.x, cells.firsts), strict=True)
    )
    shares = chosen * cells.mass(mass)
    shares /= shares.sum(axis=1, keepdims=True) + 1e-300
    level, cell = np.nonzero(chosen)
    if not len(level):
        return csr_array((1, n)), np.zeros((len(rest), 1)), np.zeros(n, dtype=bool)
    at = centres[cell]
    at.codes[:, factor] = level + 1
    new = smoother.transpose(at, shares[chosen][None])[0]
    # Most levels count the same cells, and so share the first level's part.
    used = np.flatnonzero(chosen.any(axis=0))
    kinds, kind = np.unique(shares[:, used], axis=0, return_inverse=True)
    old, kind = kinds @ smoother.sparse(centres[used])[:, first], kind.ravel()
    codes = points.codes[:, factor]
    own = csr_array((np.nan_to_num(new), (codes, np.arange(n))))[1:]
    block = csr_array(np.nan_to_num(old))
    rows = vstack([own, csr_array((block.data, first[block.indices], block.indptr), (len(old), n))])
    lost = (kinds.sum(axis=1)[kind] == 0) | np.isnan(
        old.sum(axis=1)[kind] + np.bincount(codes, new)[1:]
    )
    weights = np.c_[np.eye(len(rest)), -np.eye(len(old))[kind]] * ~lost[:, None]
    return rows, weights, cells.repeat(far.sum(axis=0) > 0)


class Effects(NamedTuple):
    """Estimates, with their covariance matrix.

    Attributes
    ----------
    params, cov, df : ndarray
        The estimates, their covariances and the degrees of freedom of each.
    left_out : int
        The number of rows that some of them leave out.
    """

    params: Array
    cov: Array
    df: Array
    left_out: int

    @property
    def bse(self) -> Array:
        """The standard errors."""
        return np.sqrt(np.diag(self.cov))

    @property
    def tvalues(self) -> Array:
        """The estimates over their standard errors."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.params / self.bse

    @property
    def pvalues(self) -> Array:
        """The two-sided p-values."""
        return 2 * special.stdtr(np.minimum(self.df, 1e15), -np.abs(self.tvalues))

    def less(self, count: int, most: Array | float = 1.0) -> Effects:
        """Return the rest, if the first `count` estimate the biases of as many after them.

        Each variance gains the square of its bias, or the variance of that estimate if greater.
        Unless the bias is clear, that is scaled down to about `most` times the variance.
        """
        squares, noise = self.params[:count] ** 2, np.diag(self.cov)[:count]
        cov, own = self.cov[count:, count:].copy(), np.arange(count)
        share = np.fmin(np.resize(most, count) * cov[own, own] / (noise + 1e-300), 1)
        cov[own, own] += np.nan_to_num(
            np.fmax(share * np.fmax(squares, noise), squares - 4 * noise)
        )
        return Effects(self.params[count:], cov, self.df[count:], self.left_out)

    def take(self, some: Array | slice) -> Effects:
        """Return some of the estimates."""
        return Effects(self.params[some], self.cov[some][:, some], self.df[some], self.left_out)

    def summed(self, labels: Array) -> Effects:
        """Return the sums of the estimates that share a label, which counts from 0."""
        sums, df = cluster_groups(labels, 1.0), np.full(labels.max() + 1, np.inf)
        np.minimum.at(df, labels, self.df)
        return Effects(sums @ self.params, sums @ (sums @ self.cov).T, df, self.left_out)

    def inflated(self, factors: Array) -> Effects:
        """Return the estimates with their variances multiplied."""
        return self._replace(cov=self.cov * np.outer(factors, factors) ** 0.5)

    def limits(self, alpha: float) -> Array:
        """Return the lower and upper confidence limits, as two columns."""
        return self.params[:, None] + np.outer(t_quantile(self.df, alpha) * self.bse, [-1, 1])

    @property
    def joint_df(self) -> float:
        """The degrees of freedom of their covariance matrix as a whole."""
        return min(1 / np.mean(1 / self.df + 1e-300), 1e9)

    def wald(self, columns: list[int]) -> tuple[float, float, float]:
        """Return Wald's χ² for some estimates all being 0, its df and its p-value.

        In small samples the χ² is the one with the p-value of Hotelling's T².
        """
        from scipy.linalg import pinvh

        params, df = self.params[columns], self._replace(df=self.df[columns]).joint_df
        inverse, count = pinvh(self.cov[np.ix_(columns, columns)], rtol=1e-12, return_rank=True)
        statistic, left = float(params @ inverse @ params), max(df - count + 1, 1.0)
        pvalue = float(special.fdtrc(count, left, statistic * left / df / max(count, 1)))
        return (
            (float(special.chdtri(count, pvalue)) if pvalue > 1e-290 else statistic),
            count,
            pvalue,
        )


class Functional(NamedTuple):
    """The estimate ``row @ (y - y[0]) + shift``, with y the working response."""

    row: Array
    shift: float = 0.0


class Averages:
    """The means over the rows that make up effects, on the scale of the local polynomial."""

    def __init__(self, inference: Inference) -> None:
        self.inference, self.working = inference, inference.fit.working
        self.points = self.working.smoother.points
        self.mass, self.axes = inference.mass, inference.fit.base.points.x.shape[1]
        # The number of slopes that are compared with the corrected fit's.
        self.biases = self.axes * inference.errors.bias_correction

    @property
    def unseen(self) -> Array:
        """How much bias each slope can hide: more where the rows crowd, and any at one value."""
        crowded = np.array([*map(is_crowded, self.points.x.T)])
        return np.where(
            np.ptp(self.points.x, axis=0), np.where(crowded, tuning.UNSEEN_BIAS, 1), 1e9
        )

    def shares(self, chosen: Array) -> Array:
        """Return each row's weight in a mean over some of them."""
        weights = chosen if self.mass is None else chosen * self.mass
        return weights / weights.sum()

    def at_level(self, smoother: Smoother, shares: Array, level: tuple[int, int]) -> Functional:
        """Return the mean, up to a constant, were every row at one level of a factor."""
        return Functional(smoother.over_rows(shares[None], VALUE, level)[0])

    def slopes(self) -> tuple[list[Functional], Array]:
        """Return any `biases` of the fit's mean slopes, then those; and the rows left out."""
        own, points = self.working.smoother, self.working.smoother.points
        axes = self.axes
        # At a stray row, only the slope towards the others is known.
        stray = _strays(points) if axes > 1 else np.zeros(len(points), dtype=bool)
        if not axes:
            return [], stray
        shares = self.shares(~stray)
        slopes = self.gradient(own.for_derivative(Deriv(1), self.inference.fit.counts), shares)
        finer = self.gradient(corrected(own, Deriv(1)), shares) if self.biases else []
        pairs = zip(slopes, finer, strict=False)
        return [Functional(a.row - b.row, a.shift - b.shift) for a, b in pairs] + slopes, stray

    def gradient(self, smoother: Smoother, shares: Array) -> list[Functional]:
        """Return the mean of each first derivative."""
        slopes = (Deriv(1, axis) for axis in range(smoother.points.x.shape[1]))
        return [Functional(smoother.over_rows(shares[None], each)[0]) for each in slopes]

    def of_smooth(self) -> tuple[list[Functional], int]:
        """Return the slopes and then the contrasts, and how many rows some leave out."""
        points, (parts, stray) = self.working.smoother.points, self.slopes()
        for factor in range(points.codes.shape[1]):
            contrasts, far = _mean_contrasts(self, factor)
            parts += contrasts
            stray |= far
        return parts, int(stray.sum())

    def estimate(self, rows: Array, shifts: Array | float, slopes: int, left_out: int) -> Effects:
        """Return the estimates of some functionals, of which the first so many are slopes."""
        lost = np.isnan(rows[:, 0])
        rows = np.where(lost[:, None], 0.0, rows) if lost.any() else rows
        found: Any
        y, design = self.working.y, self.working.smoother.design
        if design is None or self.inference.given is None:
            found, params = rows, np.einsum("ij,j->i", rows, y - y[0]) + shifts
        else:
            # The rows are a sample, on which each l shows what it takes of the totals of them all.
            products = gram(design.x, design.weights), (rows @ design.x).T
            found = Combinations(design, np.linalg.lstsq(*products, rcond=1e-12)[0].T)
            params = found.weights @ design.totals(y) + shifts
        cov, df = _robust(self.inference, found, 0 if self.inference.errors.sampled else slopes)
        params[lost] = cov[lost] = cov[:, lost] = np.nan
        return Effects(params, cov, df, left_out)

    def of_linear(self) -> Iterator[Functional]:
        """Yield the effect of each linear column, of which a lone smooth has none."""
        yield from ()


def mean_effects(settings: Sequence[Averages]) -> Effects:
    """Return for each setting in turn the slopes, the contrasts and the effects of linear terms."""
    first, parts = settings[0], []
    for each in settings:
        own, left_out = each.of_smooth()
        parts += [*own, *each.of_linear()]
    # They are estimated together, with all the biases first and then all the slopes.
    ends = np.array([first.biases, first.biases + first.axes])
    kinds = np.tile(
        np.searchsorted(ends, np.arange(len(parts) // len(settings)), "right"), len(settings)
    )
    order, (biases, slopes) = np.argsort(kinds, kind="stable"), ends * len(settings)
    rows, shifts = map(np.array, zip(*(parts[j] for j in order), strict=True))
    found = first.estimate(rows, shifts, slopes, left_out)
    return found.less(biases, first.unseen).take(np.argsort(order[biases:]))


def bias_allowance(inference: Inference) -> Array:
    """Return what smoothing bias multiplies the variance of each linear coefficient by.

    It is next to nothing unless the curves nearly follow the column, as a trend does a jump.
    """
    own: Any = inference.fit.working.smoother
    finer: Any = inference.centre()
    name = "coefficient_rows" if own.design is None else "slopes"
    rows: Any = np.vstack([getattr(own, name) - getattr(finer, name), getattr(own, name)])
    y, count = inference.fit.working.y, own.linear_terms
    params = rows @ (y - y[0] if own.design is None else own.design.totals(y))
    rows = rows if own.design is None else Combinations(own.design, rows)
    both = Effects(params, *_under(inference.covariance, rows), 0)
    return (both.less(count).bse / (both.bse[count:] + 1e-150)).clip(1) ** 2


def average_effects(inference: Inference) -> Effects:
    """Return the linear coefficients if there are any, or else the slopes and then contrasts."""
    averages, smoother = Averages(inference), inference.fit.working.smoother
    if smoother.linear_terms:
        knots: Any = smoother
        # The l of many coefficients on many rows are too large to hold, and Dask has no rows.
        wide = smoother.linear_terms >= sizes.WIDE_COLUMNS and smoother.nobs > sizes.EXACT_ROWS
        if smoother.design is None or not (wide or inference.given):
            return averages.estimate(smoother.coefficient_rows, 0.0, 0, 0)
        rows = Combinations(smoother.design, knots.slopes)
        with serial_blas():
            params = smoother.coefficients(inference.fit.working.y)
            return Effects(params, *_robust(inference, rows, 0), 0)
    levels = smoother.points.codes.max(axis=0, initial=0).sum()
    wide = smoother.interpolated and levels > 8 and levels * smoother.nobs > sizes.DENSE_CONTRASTS
    return _among_many_levels(averages) if wide else mean_effects([averages])


@serial_blas()
def _among_many_levels(averages: Averages) -> Effects:
    """Return the slopes and contrasts without a dense l for each."""
    from scipy.linalg import block_diag
    from scipy.sparse import csr_array, vstack

    (slopes, stray), y, inference = averages.slopes(), averages.working.y, averages.inference
    dense = np.array([row for row, _ in slopes])
    parts = [(csr_array(np.nan_to_num(dense)), np.diag(1.0 * ~np.isnan(dense[:, 0])))]
    for factor in range(averages.working.smoother.points.codes.shape[1]):
        *part, far = sparse_contrasts(inference.centre(VALUE, [factor]), factor, averages.mass)
        parts.append((part[0], part[1]))
        stray |= far
    design = Design(vstack([each for each, _ in parts]).T.tocsr(), np.ones(len(y)))
    rows = Combinations(design, block_diag(*(each for _, each in parts)))
    params, lost = rows.weights @ design.totals(y), ~rows.weights.any(axis=1)
    cov, df = _robust(inference, rows, 0 if inference.errors.sampled else len(slopes))
    params[lost] = cov[lost] = cov[:, lost] = np.nan
    return Effects(params, cov, df, int(stray.sum())).less(averages.biases, averages.unseen)


def _under(covariance: Covariance, rows: Any) -> tuple[Array, Array]:
    return covariance.of(rows) if isinstance(rows, np.ndarray) else rows.under(covariance)


def _robust(inference: Inference, rows: Any, first: int) -> tuple[Array, Array]:
    """Return the covariance of ``rows @ y`` and its df, from `first` on robust to any variances.

    A smooth variance function cannot see a variance that depends on a linear term or a level.
    """
    covariance = inference.covariance
    cov, df = _under(covariance, rows)
    smooth = covariance.smooth
    if smooth is None or first == len(rows) or inference.errors.cov_type.startswith("HC"):
        return cov, df
    source = inference.residuals.source
    # A row that its own level fits leaves no residual, and keeps the smooth variance.
    squares = (
        source.squares * source.base.unit_variance * (source.within.heavy if source.within else 1)
    )
    own = (np.nan_to_num(squares) + 0.02 * smooth) / (np.nan_to_num(source.shares) + 0.02)
    robust = _under(Covariance(own, np.inf), rows[first:])[0]
    plain, rows_df = _under(Covariance(smooth, max(source.delta1, 1), raw=True), rows[first:])
    variances = np.diag(cov).copy()
    variances[first:] *= np.diag(robust) / (np.diag(plain) + 1e-300)
    df[first:] = np.minimum(rows_df, np.inf if covariance.is_diagonal else df[first:])
    if covariance.is_diagonal:
        cov[first:, first:] = robust
    return rescaled(cov, variances), df


def _mean_contrasts(averages: Averages, factor: int) -> tuple[list[Functional], Array]:
    """Return the mean difference from the first level, were each row at each level in turn.

    The rows that are too far from a level to count are returned too. Levels that do not overlap
    have no contrast, and get NaN.
    """
    separate = averages.inference.centre(VALUE, [factor])
    points = separate.points
    means: dict[tuple[int, bytes], Functional] = {}

    def mean(level: int, chosen: Array) -> Functional:
        key = (level, np.packbits(chosen).tobytes())
        if key not in means:
            means[key] = averages.at_level(separate, averages.shares(chosen), (factor, level))
        return means[key]

    contrasts, left_out = [], np.zeros(len(points), dtype=bool)
    for level, (chosen, far) in enumerate(comparable(points, factor, points.x), 1):
        if not chosen.any():
            contrasts.append(Functional(np.full(len(points), np.nan)))
            continue
        left_out |= far
        new, old = mean(level, chosen), mean(0, chosen)
        contrasts.append(Functional(new.row - old.row, new.shift - old.shift))
    return contrasts, left_out


def _strays(points: Points) -> Array:
    """Return which rows have no other within reach along some axis, unless all are so."""
    stray = np.zeros(len(points), dtype=bool)
    for values, ranked in zip(points.x.T, points.ranked, strict=True):
        apart = np.r_[True, np.diff(ranked) > bulk(ranked) / 2, True]
        stray |= np.isin(values, ranked[apart[1:] & apart[:-1]])
    return stray & ~stray.all()
