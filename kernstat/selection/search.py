"""Find the lowest criterion on a lattice: a grid, then refinement of its best dips."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kernstat.selection.lattice import Lattice
from kernstat.smoothers.windows import Window

# In units of -2 log-likelihood: closer than the first is a tie, and a dip in the grid within
# the second of the best may hide the minimum.
TIE, MARGIN = 1e-6, 3.0
# A fall by this much from one mark to the next is still far from a minimum.
STEEP = 50.0


class Score(NamedTuple):
    """A candidate's criterion, the same on the scale of -2 log-likelihood, its tr L and loss."""

    value: float
    deviance: float
    trace: float
    loss: float


Scorer = Callable[[Window], Score]


@dataclass(eq=False)
class Search:
    """The candidates tried so far.

    Attributes
    ----------
    lattice : Lattice
        All the candidates.
    scorer : callable
        Scores a window.
    tried : dict
        The score at each position tried.
    precision : float
        The least gain that is worth another step.
    """

    lattice: Lattice
    scorer: Scorer
    tried: dict[int, Score] = field(default_factory=dict)
    precision: float = 10 * TIE

    def score(self, position: int) -> Score:
        """Return the score of a candidate, computing it once."""
        if position not in self.tried:
            self.tried[position] = self.scorer(self.lattice.window(position))
        return self.tried[position]

    def best(self, among: list[int] | None = None) -> int:
        """Return the position of the lowest score; ties go to the smoother fit."""
        among = list(self.tried) if among is None else among
        lowest = min(self.tried[position].deviance for position in among)
        return max(p for p in among if not self.tried[p].deviance > lowest + TIE)

    def scan(
        self, hopeless: Callable[[Score, Score], bool] | None = None, most: float = math.inf
    ) -> None:
        """Try the grid from the widest window down, until tr L passes `most`.

        With `hopeless`, which compares the next candidate's likely tr L with the best, stop where
        it says so, and stride over stretches in which the criterion falls steeply, or rises as it
        does on pure noise.
        """
        grid = self.lattice.grid[::-1]
        place = last = 0
        while True:
            now, before = self.score(grid[place]), self.score(grid[last])
            rising = now.deviance > before.deviance + 0.4 * (now.trace - before.trace)
            steep = now.deviance < before.deviance - STEEP * (place - last)
            for skipped in [] if rising or steep else grid[last:place]:
                self.score(skipped)
            best = self.tried[self.best()]
            far = rising and now.deviance > best.deviance + 12
            stride = 1 if hopeless is None else 4 if far else 2 if steep else 1
            last, place = place, min(place + stride, len(grid) - 1)
            growth = self.lattice.value(grid[last]) / self.lattice.value(grid[place])
            if (
                place == last
                or now.trace > most
                or (
                    hopeless
                    and now is not best
                    and hopeless(now._replace(trace=now.trace * min(growth, 3)), best)
                )
            ):
                return

    def refine(self, halvings: int = 0) -> None:
        """Descend into the three lowest dips, each first by so many `halvings`."""
        order = sorted(self.tried)
        deviance = [math.inf, *(self.tried[p].deviance for p in order), math.inf]
        lowest = min(deviance)
        dips = [
            (deviance[j + 1], -position)
            for j, position in enumerate(order)
            if deviance[j] + TIE >= deviance[j + 1] < deviance[j + 2] - TIE
            and deviance[j + 1] < lowest + MARGIN
        ]
        for _, position in sorted(dips)[:3]:
            self.descend(-position, halvings)

    def comb(self, rounds: int, teeth: int) -> None:
        """Halve the gaps beside the lowest scores, since a small sample's criterion is jagged."""
        for margin in MARGIN * 0.4 ** np.arange(rounds):
            limit = self.tried[self.best()].deviance + margin
            gaps = [
                (min(self.tried[a].deviance, self.tried[b].deviance), -((a + b) // 2))
                for a, b in pairwise(sorted(self.tried))
                if b - a > 1 and abs(self.tried[a].deviance - self.tried[b].deviance) > TIE
            ]
            for _, position in sorted(gap for gap in gaps if gap[0] < limit)[:teeth]:
                self.score(-position)

    def descend(self, centre: int, halvings: int = 0) -> None:
        """Close in on the minimum between the neighbours of a tried position."""
        for step in range(40):
            left = max((p for p in self.tried if p < centre), default=centre)
            right = min((p for p in self.tried if p > centre), default=centre)
            halves = [(left + centre + 1) // 2, (centre + right) // 2]
            trials = halves if step < halvings else self._vertex(left, centre, right, halves)
            trials = [p for p in trials if p not in self.tried]
            if not trials:
                return
            for position in trials:
                self.score(position)
            centre = self.best([centre, *trials])

    def _vertex(self, left: int, centre: int, right: int, halves: list[int]) -> list[int]:
        """Return where a parabola through three scores is lowest, unless no gain is left."""
        middle = self.tried[centre].deviance
        rise_left, rise_right = (self.tried[p].deviance - middle for p in (left, right))
        a, b = centre - left, right - centre
        if not (a and b):
            # At an end of the lattice, one look inside shows whether the slope turns.
            return halves if max(a, b) > 8 and abs(rise_left + rise_right) > 0.02 else []
        curvature = (rise_left / a + rise_right / b) / (a + b)
        if not 0 < curvature < math.inf:
            return halves if curvature == math.inf else []
        shift = (rise_left / a * b - rise_right / b * a) / (a + b) / (2 * curvature)
        if curvature * shift**2 < self.precision:
            if min(rise_left, rise_right) < 200 * self.precision:
                return []
            # Far neighbours may only seem to agree with the centre, so look close by.
            shift = math.copysign(math.sqrt(100 * self.precision / curvature), shift)
        if max(a, b) > 8 * min(a, b) and abs(shift) > min(a, b) / 2:
            shift = math.copysign(max(abs(shift), 2 * min(a, b)), shift)
        move = round(shift) or (1 if b > a else -1)
        return [min(max(centre + move, left + 1), right - 1)]
