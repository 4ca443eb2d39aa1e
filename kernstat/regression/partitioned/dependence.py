"""The covariance of X'Wy from sums over what is dependent: clusters, tied rows, or times."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernstat import tuning
from kernstat.common.arrays import Array, Chunk, Points, effective_count, hashed_rows
from kernstat.common.columns import scaled
from kernstat.data.clock import Ticks
from kernstat.data.partitioned.sums import GroupSums, Sums, totals_by, ways_of, with_crossing
from kernstat.inference.sandwich import (
    cluster_df,
    clusters_text,
    greatest,
    lost_levels,
    two_way_meat,
)
from kernstat.inference.times import Timeline, serial_df, series_meat
from kernstat.regression.partitioned.scores import Scores
from kernstat.regression.terms import Piece
from kernstat.smoothers.cells import locate
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.knots.design import gram, quadratic
from kernstat.smoothers.knots.terms import Term


class Meat(NamedTuple):
    """The covariance of X'Wy under dependence.

    Attributes
    ----------
    matrices : list of ndarray
        It; and after that of two ways of clusters, each way's own.
    df : float
        Its degrees of freedom.
    note : str
        What it allows for, in words.
    mass : ndarray or None
        X'W1 in each cluster, where they are few.
    """

    matrices: list[Array]
    df: float
    note: str
    mass: Array | None = None


def measure_clusters(chunk: Chunk, x: Any, scores: Scores) -> Sums:
    """Return the totals of a sparse design in each way of clustering the rows."""
    ways = with_crossing(chunk.clusters)
    found = (GroupSums.of(way, x, scores.total, scores.mass) for way in ways)
    return Sums({f"way {j}": each for j, each in enumerate(found)})


def cluster_meat(sums: Sums, level: Array, solver: Callable[[], Array] | None) -> Meat:
    """Return the sandwich's. X times `level` is 1.

    A `solver` takes X'Wy to the fit's coefficients, and corrects for what the fit takes from each
    cluster's residuals.
    """
    ways = ways_of(sums)
    fewest = min(ways[:2], key=lambda way: len(way.keys))
    if (count := len(fewest.keys)) < 2:
        raise ValueError("cov_type='cluster' needs at least 2 groups, but there is 1.")
    note = clusters_text([way.count for way in ways[:2]], [way.merged for way in ways])
    parts = [_sandwich(way, level, solver) for way in ways]
    parts = parts if len(parts) == 1 else [two_way_meat(*parts), *parts[:2]]
    if solver is None:
        return Meat(parts[:1], np.inf, note)
    effective = count if fewest.mass is None else effective_count(fewest.mass @ level)
    return Meat(parts, float(cluster_df(effective, count - 1)), note, fewest.mass)


class ClusterScores(NamedTuple):
    """The clusters' totals about a fit, from which follow those about a null model.

    Attributes
    ----------
    sums, level : Sums, ndarray
        As in `cluster_meat`.
    x, fit : sparse array, LinearFit
        The design at some points that stand for the rows, and that fit on them.
    curves : list of slice
        The knots of each curve that has no multiplier.
    """

    sums: Sums
    level: Array
    x: Any
    fit: LinearFit
    curves: list[slice]

    def about(self, resid: Array) -> tuple[Array, Array | None]:
        """Return the sandwich under other residuals, and the totals of any few clusters."""
        from scipy.sparse.linalg import lsqr

        root = self.fit.base.unit_variance**-0.5
        move = lsqr(scaled(self.x, root), np.nan_to_num(resid - self.fit.resid) * root)[0]
        ways = {k: self._moved(way, move) for k, way in self.sums.items() if k.startswith("way")}
        few = [way.scores for way in [*ways.values()][:2] if way.mass is not None]
        meat = cluster_meat(Sums(ways), self.level, None)
        return meat.matrices[0], np.vstack(few) if few else None

    def unshrunk(self, shares: Array | None, basis: Array) -> tuple[Array | float, Array | None]:
        """Return the sandwich's gain, and the totals, with the levels that a null's basis took."""
        way, *others = ways_of(self.sums)
        if others or shares is None or way.mass is None:
            return 0.0, shares
        lost = lost_levels(way.mass @ basis.T, shares @ self.level, way.mass @ self.level + 1e-300)
        whole = shares + lost[:, None] * way.mass
        after, before = (
            _sandwich(replace(way, scores=each), self.level, None) for each in (whole, shares)
        )
        return after - before, whole

    def _moved(self, way: GroupSums, move: Array) -> GroupSums:
        """Add each cluster's X'WX times a move, as if its terms were independent within it."""
        if way.mass is None:
            return way

        def between(mass: Array, values: Array, total: Array) -> Array:
            return mass * (mass @ values / (total + 1e-300))[:, None]

        scores = way.scores + between(way.mass, move, way.mass @ self.level)
        for own in self.curves:
            mass = way.mass[:, own]
            scores[:, own] += mass * move[own] - between(mass, move[own], mass.sum(axis=1))
        return replace(way, scores=scores)


def _sandwich(way: GroupSums, level: Array, solver: Callable[[], Array] | None) -> Array:
    count = len(way.keys)
    factors = np.full(count, count / (count - 1))
    if solver is not None and way.mass is not None:
        own = quadratic(way.mass, solver()) / (way.mass @ level + 1e-300)
        factors /= 1 - np.clip(own, 0, tuning.MOST_LEVERAGE)
    return way.scores.T * factors @ way.scores


def _levels(term: Term, points: Points) -> Array:
    return np.zeros(len(points), int) if term.by_factor is None else points.codes[:, term.by_factor]


def _places(term: Term, points: Points) -> Array:
    """Return the hash of each row's place on a term's curves."""
    inner = term.inner(points)
    return hashed_rows([*inner.x.T, *inner.codes.T, _levels(term, points)])


@dataclass(frozen=True, eq=False)
class TiedRows:
    """Rows that are copied, or share an error at the places of some terms.

    Attributes
    ----------
    correlations : dict
        For each such term, that of two rows at one place, on each of its curves.
    heaps : dict
        For each such term, the hashes of its heaps, with the correlation that each lacks of that.
    level, df, note
        What multiplies all the variances, their degrees of freedom, and the same in words.
    copies : float
        How often the typical row occurs.
    """

    correlations: dict[Term, Array]
    heaps: dict[Term, pd.Series]
    level: float
    df: float
    note: str
    copies: float

    @classmethod
    def of(cls, found: list[tuple[Piece, Any]], sample: Points) -> TiedRows | None:
        """Return what is shared, if anything, given the `Sharing` of each curve of some terms."""
        correlations: dict[Term, list[float]] = {}
        heaps: dict[Term, dict[int, float]] = {}
        for piece, each in found:
            term, lacks = piece.smooth.term, each.parts.correlation - each.correlations
            correlations.setdefault(term, []).append(each.parts.correlation)
            rows, own = sample[term.rows(sample, piece.curve.level)], heaps.setdefault(term, {})
            for j in np.flatnonzero(lacks):
                # A node is its rows' mean, and a row of the sample has their very digits.
                at, inner = each.points[j : j + 1], term.inner(rows)
                far = np.abs(inner.x - at.x).sum(axis=1) + 1e300 * (inner.codes != at.codes).any(
                    axis=1
                )
                own[_places(term, rows[np.array([far.argmin()])])[0]] = lacks[j]
        shared = {term: np.array(each) for term, each in correlations.items() if any(each)}
        if not (shared or any(each.parts.copies > 1 for _, each in found)):
            return None
        piece, most = max(found, key=lambda pair: pair[1].typical)
        level, note = max(each.level for _, each in found), most.parts.text(piece.smooth.data.names)
        lacking = {term: pd.Series(heaps[term], dtype=float) for term in shared}
        return cls(shared, lacking, level, most.df(np.inf), note, most.parts.copies)

    def measure(self, chunk: Chunk, x: Any, roots: Array, scores: Array) -> Sums:
        """Return the totals of X at each place, given each row's weight times its deviation."""
        sums, lacks = Sums(), np.zeros(len(roots))
        for j, (term, shares) in enumerate(self.correlations.items()):
            codes, keys = pd.factorize(_places(term, chunk.points))
            lacks += (less := self.heaps[term].reindex(keys, fill_value=0.0).to_numpy()[codes])
            share = np.maximum(shares[_levels(term, chunk.points)] - less, 0)
            sums[f"places {j}"] = GroupSums.of((keys, codes), x, roots * share**0.5, None)
        own = lacks * roots**2 / (1 if chunk.counts is None else chunk.counts)
        sums["heaps"] = gram(x, own) if own.any() else 0.0
        return sums

    def meat(self, sums: Sums, independent: Array, scale: float) -> Meat:
        """Return the covariance, from that of `independent` rows; `scale` corrects the roots."""
        own = max(1 - sum(each.mean() for each in self.correlations.values()), 0) * self.copies
        totals = (sums[f"places {j}"].scores for j in range(len(self.correlations)))
        meat = own * independent + scale * sum(
            (each.T @ each for each in totals), self.copies * sums["heaps"]
        )
        return Meat([self.level * meat], self.df, self.note)


@dataclass(frozen=True, eq=False)
class SeriesRows:
    """Rows whose errors are correlated in time.

    Attributes
    ----------
    time, name : Ticks, str
        The predictor that is time.
    starts : ndarray
        Where each time, or each block of times, starts.
    lines : list of Timeline
        The series of all the rows and, with factors, that of each group's rows in turn.
    blocked : bool
        Whether a block holds several times.
    """

    time: Ticks
    name: str
    starts: Array
    lines: list[Timeline]
    blocked: bool

    def measure(self, chunk: Chunk, x: Any, roots: Array, scores: Array) -> Sums:
        """Return the totals of X at each time, given each row's weight times its deviation."""
        times = locate(self.starts, chunk.points.x[:, self.time.axis])
        groups = self.time.groups(chunk.points) if len(self.lines) > 1 else 0
        size = len(self.starts) * (math.prod(self.time.factors.values()) if self.lines[1:] else 1)
        codes = groups * len(self.starts) + times
        sums = Sums(counts=np.bincount(codes, chunk.counts, size))
        for name, values in {"roots": roots, "residuals": scores}.items():
            if name == "roots" or self.blocked:
                sums[name] = np.c_[
                    np.bincount(codes, values, size), totals_by(codes, size, x, values)
                ]
        return sums

    def meat(self, sums: Sums, independent: Array, scale: float) -> Meat:
        """Return the covariance, from that of `independent` rows; `scale` corrects the roots."""
        note = f"Standard errors allow for serial dependence in the order of {self.name}"
        if all(line.is_plain for line in self.lines):
            return Meat([independent], np.inf, f"{note}, of which the data show none.")
        apart = sums["counts"], sums["roots"] * scale**0.5, sums.get("residuals")
        whole = (
            None
            if each is None
            else each.reshape(-1, len(self.starts), *each.shape[1:]).sum(axis=0)
            for each in apart
        )
        pairs: Any = zip(self.lines, (whole, apart), strict=False)
        meats = (series_meat(line.process, independent, *own) for line, own in pairs)
        return Meat([greatest(*meats)], serial_df(np.inf, self.lines), f"{note}.")
