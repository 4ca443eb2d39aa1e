"""Risk sets, and sums over them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.columns import sparse_rows
from kernstat.common.lazy import cached_property

# From a sparse array, with a column for each row, to its product with some columns F.
Summed = Callable[[Any], Array]


class Events:
    """The events in the order of their stratum and time, and at which of them each row is at risk.

    Attributes
    ----------
    weights, strata : ndarray
        Those of each row.
    rows, times, mass : ndarray
        Each event's row and time, and the mean weight of those that it ties with.
    start, stop : ndarray
        Each row is at risk from the first of these events, up to the second.
    tie, gone : ndarray
        The first event that each ties with, and under Efron's rule the share of them that has gone.
    block, chosen : ndarray
        Each event's run of neighbours, and the middle of each run. A sum that needs a mean of
        many columns at every event takes it there.
    """

    def __init__(
        self,
        time: Array,
        status: Array,
        entry: Array | None,
        strata: Array,
        weights: Array,
        efron: bool,
        runs: int | None,
    ) -> None:
        distinct, rows = np.unique(time[status > 0]), np.flatnonzero(status)
        first = strata * (len(distinct) + 1)
        exits = first + np.searchsorted(distinct, time, "right")
        self.rows: Array = rows[np.argsort(exits[rows], kind="stable")]
        rows = self.rows
        self.weights, self.strata, self.times = weights, strata, time[rows]
        passed: Any = partial(np.searchsorted, exits[rows], side="right")
        entries = first if entry is None else first + np.searchsorted(distinct, entry, "right")
        self.start, self.stop, self.tie = passed(entries), passed(exits), passed(exits[rows] - 1)
        self.tied, numbers = self.stop[rows] - self.tie, np.arange(len(rows))
        self.gone = efron * (numbers - self.tie) / self.tied
        self.mass = self.over_ties(weights[rows]) / self.tied
        own, steps = strata[rows], np.ones(len(rows))
        if runs is not None:
            # A run is a small part of its risk set too, or the information could come out negative.
            entered, left = (np.bincount(at, None, len(rows) + 1) for at in (self.start, self.stop))
            at_risk = np.cumsum(entered - left)[:-1]
            steps = np.maximum(1 / (np.bincount(own)[own] // runs + 1), runs**0.5 / at_risk)
        firsts = np.flatnonzero(np.diff(np.floor(np.cumsum(steps)) + own, prepend=-1))
        lengths = np.diff(firsts, append=len(rows))
        self.block, self.chosen = np.repeat(np.arange(len(firsts)), lengths), firsts + lengths // 2

    def over_ties(self, values: Array) -> Array:
        """Return for each event the total of some values over those that it ties with."""
        return np.bincount(self.tie, values)[self.tie]

    def exposure(self, rates: Array) -> Array:
        """Return for each row the total of some rates over the events at which it is at risk."""
        passed = np.r_[0, np.cumsum(rates)]
        found = passed[self.stop] - passed[self.start]
        found[self.rows] -= self.over_ties(rates * self.gone)
        return found

    @cached_property
    def pattern(self) -> tuple[Any, Array]:
        """What sums the rows by where they leave, enter and die; and the chosen ties in it."""
        count, (ties, own) = (
            len(self.chosen),
            np.unique(self.tie.take(self.chosen), return_inverse=True),
        )
        passed = np.r_[0, np.cumsum(np.bincount(self.chosen, minlength=len(self.rows)))]
        numbers, dying = np.zeros(len(self.rows), np.intp), np.zeros(len(self.stop), np.intp)
        numbers[ties] = count + 1 + np.arange(len(ties))
        dying[self.rows] = numbers[self.tie] * self.gone.any()
        places = np.c_[passed[self.stop], passed[self.start], dying]
        sums = sparse_rows(places, (places > 0) * [1.0, -1.0, 1.0], numbers.max() + 1).T.tocsr()
        sums.eliminate_zeros()
        return sums, count + 1 + own


@dataclass(frozen=True, eq=False)
class Risks:
    """The risk sets of some `events`, at a linear predictor `eta`.

    The information on η is H = W - A'MA, where W holds the expected events of the rows, A takes
    means over the risk sets, and M is the events' mass.
    """

    events: Events
    eta: Array

    @cached_property
    def tops(self) -> Array:
        """The greatest η of each stratum."""
        tops = np.full(self.events.strata.max() + 1, -np.inf)
        np.maximum.at(tops, self.events.strata, self.eta)
        return tops

    @cached_property
    def _logs(self) -> Array:
        return np.maximum(self.eta - self.tops[self.events.strata], -300)

    @cached_property
    def risk(self) -> Array:
        """Each row's weight times its hazard, relative to the greatest of its stratum."""
        return self.events.weights * np.exp(self._logs)

    @cached_property
    def totals(self) -> Array:
        """The total risk at each event."""
        events, risk = self.events, self.risk
        count, own = len(events.rows) + 1, risk[events.rows]
        changes = np.bincount(events.stop, risk, count) - np.bincount(events.start, risk, count)
        dying = events.over_ties(own)
        return np.maximum(np.cumsum(changes[:0:-1])[::-1], dying) - events.gone * dying

    @cached_property
    def hazard(self) -> Array:
        """The step of the baseline's cumulative hazard at each event."""
        return self.events.mass / self.totals

    @cached_property
    def expected(self) -> Array:
        """Each row's weight times its expected number of events."""
        return self.risk * np.maximum(self.events.exposure(self.hazard), 0)

    @property
    def llf(self) -> float:
        """The partial log-likelihood."""
        events = self.events
        own = events.weights[events.rows] @ self._logs[events.rows]
        return float(own - events.mass @ np.log(self.totals))

    @cached_property
    def _sums(self) -> Any:
        sums = self.events.pattern[0]
        return type(sums)(
            (sums.data * self.risk[sums.indices], sums.indices, sums.indptr), sums.shape
        )

    def means(self, summed: Summed) -> Array:
        """Return AF at the chosen events."""
        events, table = self.events, summed(self._sums)
        found = np.cumsum(table[len(events.chosen) : 0 : -1], axis=0)[::-1]
        if events.gone.any():
            found -= events.gone[events.chosen, None] * table[events.pattern[1]]
        return found / self.totals[events.chosen, None]

    @cached_property
    def _strata(self) -> tuple[Any, Array, Array]:
        """What takes each stratum's mean under W; its mass; and the mass of each chosen event."""
        strata, weights = self.events.strata, self.expected
        mass = np.bincount(strata, weights) + 1e-300
        means = sparse_rows(strata[:, None], (weights / mass[strata])[:, None], len(mass))
        return means.T.tocsr(), mass, np.bincount(self.events.block, self.events.mass)

    def lost(self, summed: Summed, level: bool = True) -> Array:
        """Return T with T'T = F'A'MAF: what the baseline takes of F, perhaps with its `level`."""
        (averages, mass, masses), events = self._strata, self.events
        means = summed(averages)
        within = self.means(summed) - means[events.strata[events.rows[events.chosen]]]
        between = means if level else means - mass @ means / mass.sum()
        return np.sqrt(np.r_[masses, mass])[:, None] * np.vstack([within, between])

    def taken(self, u: Array) -> Array:
        """Return A'MAu, but for the level."""
        (_, mass, masses), events = self._strata, self.events
        lost = self.lost(lambda sums: sums @ u[:, None], False)[:, 0]
        within, rates = lost[: len(masses)] * np.sqrt(masses), np.zeros(len(events.rows))
        rates[events.chosen] = within / self.totals[events.chosen]
        own = np.bincount(events.strata[events.rows[events.chosen]], within, len(mass))
        levels = lost[len(masses) :] / np.sqrt(mass) - own / mass
        return self.risk * events.exposure(rates) + self.expected * levels[events.strata]

    def scores(self, summed: Summed, clock: Array | float = 1.0) -> Callable[[Any], Array]:
        """Return what sums, by groups, the shares of the rows in the score of F times a clock.

        A row's share integrates its distance from the mean at risk, over its martingale.
        """
        from scipy.sparse import hstack

        events, means, clock = self.events, self.means(summed), clock * np.ones(len(self.totals))
        dying, tie = np.zeros(len(self.risk)), np.zeros(len(self.risk), np.intp)
        dying[events.rows], tie[events.rows] = 1.0, events.tie
        rates = clock * self.hazard
        own = -self.risk * events.exposure(rates)
        own[events.rows] += events.weights[events.rows] * clock
        spans = [
            (rates, events.start, self.risk),
            (rates * events.gone, tie, -self.risk * dying),
            (clock / events.tied, tie, -events.weights * dying),
        ]
        # Each sum of the means over a span of events is a difference of two running totals.
        block, count, picks, tables = np.r_[events.block, events.block[-1]], len(means), [], []
        firsts = np.flatnonzero(np.diff(events.block, prepend=-1))
        for density, start, factor in spans:
            passed, steps = (
                np.r_[0, np.cumsum(density)],
                np.bincount(events.block, density)[:, None] * means,
            )
            into = passed - passed[firsts[block]]
            ends = block[events.stop], block[start]
            values = np.c_[np.ones(len(own)), -np.ones(len(own)), into[events.stop], -into[start]]
            places = np.c_[(*ends, *(count + each for each in ends))]
            picks.append(sparse_rows(places, values * factor[:, None], 2 * count))
            tables += [np.cumsum(steps, axis=0) - steps, means]
        pick, table = hstack(picks, "csr"), np.vstack(tables)
        return lambda groups: summed(groups.multiply(own[None]).tocsr()) + groups @ pick @ table
