"""The variance of a jump l'y, from sums over the rows that add across chunks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.data.partitioned.sums import Groups, GroupSums, Sums, crossing, ways_of
from kernstat.discontinuity.sample import Sample
from kernstat.discontinuity.sides import Hat
from kernstat.exceptions import unsupported
from kernstat.inference.covariance import Covariance
from kernstat.inference.errors import ErrorModel
from kernstat.inference.sandwich import Sandwich, TwoWay, bartlett_groups, cluster_groups
from kernstat.smoothers.knots.design import indicators
from kernstat.smoothers.order import is_new


class Variance(NamedTuple):
    """A variance, and its degrees of freedom."""

    value: float
    df: float

    def plus(self, other: Variance) -> Variance:
        """Return the sum, with Satterthwaite's degrees of freedom."""
        if not other.value:
            return self
        total = self.value + other.value
        shares = sum((each.value / total) ** 2 / each.df for each in (self, other))
        return Variance(total, 1 / shares if shares else np.inf)


def _totals(groups: Groups, columns: Array | list[Array], rows: slice = slice(None)) -> Array:
    """Return the totals over each group of some columns, which hold the given rows."""
    keys, codes = groups
    if hasattr(columns, "tocsr"):
        return columns @ indicators(codes[rows, None], [len(keys)])
    table = [np.bincount(codes[rows], column, len(keys)) for column in columns]
    return np.array(table, float).reshape(len(columns), len(keys))


def present(groups: Groups) -> Groups:
    """Return only the groups that have rows."""
    keys, codes = groups
    used = np.bincount(codes, minlength=len(keys)) > 0
    return keys[used], (np.cumsum(used) - 1)[codes]


def by_value(x: Array) -> Groups:
    """Return the groups of equal scores among sorted ones, with keys in the same order."""
    first = is_new(x)
    return np.abs(x[first]).view(np.int64) * np.sign(x[first]).astype(np.int64), first.cumsum() - 1


def measure_errors(
    rows: Sample,
    row: Array,
    resid: Array,
    hats: list[Hat],
    cov_type: str,
    others: Sequence[Hat] = (),
) -> Sums:
    """Return what `variance` needs of a chunk, given its l and residuals.

    `hats` are the polynomials' parts of the hat matrix, and `others` those of any covariates and
    absorbed effects.
    """
    squares = rows.per_row(row * row)
    sums = Sums(nobs=rows.sizes.sum(), squares=squares.sum())
    if cov_type not in ("cluster", "HAC"):
        meat = squares
        if cov_type not in ("HC0", "HC1"):
            kept = np.maximum(1 - leverage(rows, hats, others), 1e-8)
            meat = squares / (kept * kept if cov_type == "HC3" else kept)
        return Sums(sums, meat=(resid * meat) @ resid.T, fourths=squares @ rows.per_row(squares))
    # A series' lag length follows the totals of its residuals.
    totals = (
        list(resid if rows.counts is None else resid * rows.counts) if cov_type == "HAC" else []
    )
    for j, way in enumerate(map(present, rows.ways)):
        scores, table = resid * row, [_totals(way, [squares])]
        solvers = [_totals(way, hat.solver, hat.rows) for hat in hats]
        # Bell and McCaffrey's l'Hl of each group, to which an effect of its own adds nothing.
        left = [_totals(way, hat.basis * row) for hat in others]
        right = [_totals(way, hat.solver * rows.per_row(row)) for hat in others]
        if rows.is_whole:
            forms = sum((a * b).sum(axis=0) for a, b in zip(left, right, strict=True))
            shares = (forms / (table[0][0] + 1e-300))[way[1]]
            for hat, solver in zip(hats, solvers, strict=True):
                shares[hat.rows] += np.einsum("ji,ji->i", hat.basis, solver[:, way[1][hat.rows]])
            scores = _unshrunk(scores, shares)
        else:
            # A row's leverage needs all of its group, so keep the factors of the group's mean one.
            table += [_totals(way, hat.basis * squares[hat.rows], hat.rows) for hat in hats]
            table += [*left, *solvers, *right]
        sums[f"way {j}"] = GroupSums(way[0], _totals(way, [*scores, *totals]).T, np.vstack(table).T)
    return sums


def _unshrunk(scores: Array, shares: Array) -> Array:
    """Return scores without the shrinkage by the share of their fit that their own group makes."""
    return scores / np.sqrt(1 - np.clip(shares, 0, tuning.MOST_LEVERAGE))


def leverage(rows: Sample, hats: list[Hat], others: Sequence[Hat]) -> Array:
    """Return how much of each fitted value comes from its own row."""
    own = rows.per_row(np.concatenate([np.einsum("ji,ji->i", h.basis, h.solver) for h in hats]))
    if not others:
        return own
    # That of the covariates comes from another window, so that the sum can pass 1.
    more = rows.per_row(np.sum([(hat.basis * hat.solver).sum(axis=0) for hat in others], axis=0))
    return np.minimum(own + more, np.maximum(own, tuning.MOST_LEVERAGE))


def variance(sums: Sums, mix: Array, errors: ErrorModel, spent: int) -> Variance:
    """Return the variance for a mix of the responses, after a fit with `spent` coefficients."""
    n, ways = sums["nobs"], ways_of(sums)
    if not ways:
        factor = n / max(n - spent, 1) if errors.cov_type == "HC1" else 1
        # Bell and McCaffrey's: few rows carry most of an estimate at an edge.
        df = max(sums["squares"] ** 2 / sums["fourths"], 2) if errors.bias_correction else np.inf
        return Variance(max(float(mix @ sums["meat"] @ mix) * factor, 0.0), df)
    # Each group is one unit of the sandwich, with the root of its Σl² for its l.
    scores = np.concatenate([way.scores[:, : len(mix)] @ mix for way in ways])
    table = np.vstack([way.mass for way in ways]).T
    squares, (own, solver) = table[0] + 1e-300, np.split(table[1:], 2)
    scores = _unshrunk(scores, np.einsum("ji,ji->i", own, solver) / squares)
    row = np.sqrt(squares)
    if errors.cov_type == "HAC":
        covariance = _serial(scores / row, ways[0], mix, errors)
    else:
        covariance = _clustered(
            scores / row, ways, errors.bias_correction, (n - 1) / max(n - spent, 1)
        )
    value, dfs = covariance.of(row[None])
    return Variance(float(value[0, 0]), float(dfs[0]))


def _clustered(resid: Array, totals: list[GroupSums], corrected: bool, factor: float) -> Covariance:
    ways, start = [], 0
    for count in (len(each.keys) for each in totals):
        scale = 1 if corrected else count / max(count - 1, 1) * factor
        groups = cluster_groups(np.arange(len(resid)), scale)[start : (start := start + count)]
        df = count - 1 if corrected else np.inf
        ways.append(Sandwich(resid, df, corrected, groups=groups, resid=resid))
    if len(ways) == 1:
        return ways[0]
    return TwoWay(resid, max(ways[0].df, ways[1].df), corrected, ways=tuple(ways))


def _serial(resid: Array, totals: GroupSums, mix: Array, errors: ErrorModel) -> Covariance:
    if totals.merged:
        unsupported(
            f"cov_type='HAC', the default for a series, with over {totals.count:,} distinct times "
            "near the cutoff,",
            "Round the times, cluster by blocks of time, or give cov_type='local'",
        )
    times, lags = _times(totals, errors), lags_of(totals, mix, errors)
    groups, corrected = bartlett_groups(times, lags), errors.bias_correction
    return Sandwich(resid, np.inf, corrected, groups=groups, resid=resid, overlap=lags + 1)


def _times(totals: GroupSums, errors: ErrorModel) -> Array:
    # Without ranks of their own, the times are the scores, of which a window skips none.
    return np.arange(len(totals.keys)) if errors.groups is None else totals.keys - totals.keys[0]


def lags_of(totals: GroupSums, mix: Array, errors: ErrorModel) -> int:
    """Return the given lag length, or Andrews' for Bartlett's weights and an autoregression."""
    if errors.maxlags is not None:
        return errors.maxlags
    sums = np.bincount(_times(totals, errors), totals.scores[:, len(mix) :] @ mix)
    rho = np.clip(sums[1:] @ sums[:-1] / (sums @ sums or 1.0), 0, 0.97)
    lags = 1.1447 * (len(sums) * (2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
    return int(min(lags, len(sums) / 4))


def measure_ties(rows: Sample, row: Array, resid: Array, hat: Hat) -> Sums:
    """Return what `misfit` needs of a chunk of one side, given its l, residuals and hat matrix."""
    values, w = by_value(rows.x), rows.weights
    squares, own = rows.per_row(w * w), np.einsum("ji,ji->i", hat.basis, hat.solver)
    totals = GroupSums(
        values[0], _totals(values, [w, row, *resid * w]).T, _totals(values, [squares, own]).T
    )
    sums = Sums(
        values=totals, products=(resid * squares) @ resid.T, counted=row @ rows.per_row(row)
    )
    if rows.ways:
        pairs = crossing(values, rows.ways[0])
        sums["pairs"] = GroupSums(pairs[0], _totals(pairs, [row]).T, None)
    return sums


def misfit(sums: Sums, mix: Array, degree: int) -> Variance:
    """Return the variance that one side of l'y gains where many rows share each score.

    No window can then be narrow enough for the polynomial to be right, and more rows shrink only
    the noise (Kolesár and Rothe, 2018). So the misfit of the means at the values is taken as a
    shock to each value, whose variance is estimated as by DerSimonian and Laird.
    """
    (mass, shares, *resid), (squares, hat) = sums["values"].scores.T, sums["values"].mass.T
    counts, spare = mass**2 / squares, len(mass) - degree - 1
    if spare < 1:
        return Variance(0.0, np.inf)
    between = (mix @ resid) ** 2 @ (1 / squares)
    within = counts.sum() * (mix @ sums["products"] @ mix) / squares.sum() - between
    within = max(within, 0) / max(counts.sum() - len(mass), 1)
    shock = max(between - spare * within, 0) / (counts @ (1 - hat))
    # The sandwich has counted each row with itself, or with its cluster.
    counted = np.square(sums["pairs"].scores).sum() if "pairs" in sums else sums["counted"]
    return Variance(float(shock * max(shares @ shares - counted, 0)), spare)
