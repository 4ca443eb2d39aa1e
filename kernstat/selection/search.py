"""Find the lowest criterion: on a lattice of sizes, and over several bandwidths and λ at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.inference.correction import corrected_degree
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.windows import Fixed, Nearest, Window

# Windows this many times the data's range give the global polynomial to about 1e-4.
WIDEST = 100.0
# The bandwidths are this many to the octave, so that a minimum at a kink is met to 1e-6.
PER_OCTAVE = 2**18


@dataclass(frozen=True, eq=False)
class Lattice:
    """Candidate sizes of a window, numbered in increasing order.

    Attributes
    ----------
    like : Window
        The window that the candidates modify. Its bandwidths, if any, are the smallest.
    marks : ndarray
        The sizes that a search tries first, of which the last is the largest allowed.
    spans : ndarray or None
        The candidates if they are spans. Bandwidths are those of `like` times powers of 2.
    """

    like: Window
    marks: Array
    spans: Array | None = None

    @cached_property
    def grid(self) -> list[int]:
        """The positions of the marks."""
        return sorted({self.position(mark) for mark in self.marks})

    def value(self, position: int) -> float:
        """Return a candidate's span, or its multiple of the smallest bandwidths."""
        return 2 ** (position / PER_OCTAVE) if self.spans is None else float(self.spans[position])

    def position(self, value: float) -> int:
        """Return the position of the candidate at or just above a value."""
        value = min(value, self.marks[-1])
        if self.spans is None:
            return max(round(math.log2(value) * PER_OCTAVE / 1024) * 1024, 0)
        return int(np.searchsorted(self.spans, value * (1 - 1e-9)))

    def window(self, position: int) -> Window:
        """Return one candidate."""
        if isinstance(self.like.bandwidth, np.ndarray):
            return Fixed(self.value(position) * self.like.bandwidth, self.like.lambdas)
        return Nearest(self.value(position), self.like.lambdas)


def least_rows(smoother: Smoother) -> int:
    """Return the rank of the neighbour that sets the smallest window the corrected fit can use."""
    local = smoother.local()
    terms = local.terms(corrected_degree(smoother))
    return min(terms + 3 if local.on_line else int(1.5 * terms) + 4, smoother.nobs)


def spans(smoother: Smoother, per_octave: int) -> Lattice:
    """Return every whole number of rows, thinning to steps of 0.5%, and then spans above 1."""
    n, least = smoother.nobs, least_rows(smoother)
    rows = np.unique(np.rint(_geometric(least, n, 128)))
    values = np.r_[rows / n, _geometric(1, WIDEST**2, 32)[1:]]
    marks = np.r_[_geometric(least / n, 1, per_octave), 1.5, 3, 10, WIDEST**2]
    return Lattice(Nearest(1.0, smoother.window.lambdas), marks, values)


def bandwidths(smoother: Smoother, measured: Array, per_octave: int = 3) -> Lattice:
    """Return multiples of the bandwidths that would be a typical smallest window."""
    local = smoother.local()
    x, radius = local.points.x, smoother.kernel.radius
    ranges = np.ptp(x, axis=0)
    if local.on_line:
        probes = local.points[np.linspace(0, len(x) - 1, min(len(x), 255)).astype(int)]
    else:
        probes = local.points[np.lexsort(x.T)[:: len(x) // 64 + 1]]
    smallest = local.with_span(least_rows(smoother) / len(x), degree=corrected_degree(smoother))
    smallest = smallest.but(
        window=replace(smallest.window, lambdas=(1.0,) * len(local.window.lambdas))
    )
    least = np.where(measured, np.median(smallest.bandwidths(probes), axis=0), np.inf)
    # A Gaussian reaches past the window that a span gives it, so it may be narrower.
    # Among few values, which may be unevenly spaced, it can be narrower still.
    few = local.on_line and 20 * len(local.places.starts) <= len(x)
    least = least if smoother.kernel.compact else least / (8 if few else 2)
    whole = max((ranges / radius / least).max(), 1.0)
    marks = np.r_[_geometric(1, whole, per_octave), whole * np.array([1.5, 3, 10, WIDEST * radius])]
    like = Fixed(least, smoother.window.lambdas)
    return Lattice(like, marks)


def _geometric(low: float, high: float, per_octave: int) -> Array:
    count = int(np.ceil(np.log2(high / low) * per_octave - 1e-6))
    return low * (high / low) ** (np.arange(count + 1) / max(count, 1))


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


# Small λ matter most, so they are searched on a scale that is this much stretched near 0.
BEND = 3.0
# L-BFGS-B begins with a step of length 1, which in these units stays clear of the bounds.
FIRST_STEP = 0.5


def polish(
    scorer: Scorer, start: Window, factors: tuple[int, ...], least: Array | None, ranges: Array
) -> tuple[Window, list[tuple[Window, Score]]]:
    """Return the best window near `start`, and those tried.

    The λ of `factors` vary, and so do the bandwidths if the `least` common ones are given.
    """
    from scipy.optimize import minimize

    axes = np.empty(0, int) if least is None else np.flatnonzero(np.isfinite(least))
    widths = np.array(start.bandwidth if least is not None else [])
    # In 1/(1 + h/h0) a predictor that is smoothed away sits at a bound, with a slope there.
    unit = np.minimum(widths[axes], ranges[axes] / 3)
    tried: list[tuple[Window, Score]] = []

    def deviance(point: Array) -> float:
        lambdas = np.array(start.lambdas)
        lambdas[list(factors)] = np.minimum(np.expm1(point[len(axes) :] * BEND) / np.expm1(BEND), 1)
        window = replace(start, lambdas=tuple(lambdas.tolist()))
        if len(axes):
            bandwidth = widths.copy()
            bandwidth[axes] = unit * (1 / point[: len(axes)] - 1)
            window = replace(window, bandwidth=bandwidth)
        tried.append((window, scorer(window)))
        first = tried[0][1].deviance
        return (
            float(np.clip(tried[-1][1].deviance - first, -1e12, 1e4)) / 50
            if np.isfinite(first)
            else 0.0
        )

    bounds = [(0.0, 1.0)] * len(factors)
    if least is not None:
        # One predictor may be narrower than a window that is equally narrow in all.
        narrowest = least[axes] / 4 ** (len(axes) > 1)
        limits = (1 / (1 + h / unit) for h in (100 * WIDEST * ranges[axes], narrowest))
        bounds = [*zip(*limits, strict=True), *bounds]
    shares = np.log1p(np.array(start.lambdas)[list(factors)] * np.expm1(BEND))
    first = np.r_[1 / (1 + widths[axes] / unit), shares / BEND]
    first = np.clip(first, *np.transpose(bounds))
    minimize(
        lambda point: deviance(point * FIRST_STEP),
        first / FIRST_STEP,
        method="L-BFGS-B",
        bounds=np.array(bounds) / FIRST_STEP,
        options={"eps": 1e-5 / FIRST_STEP, "ftol": 1e-6, "gtol": 1e-4 * FIRST_STEP, "maxfun": 400},
    )
    return min(tried, key=lambda pair: pair[1].deviance)[0], tried
