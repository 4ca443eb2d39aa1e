"""Sum the rows of a discontinuity into entries that stand in for them.

One pass finds the distinct scores nearest to the cutoff, which get a cell each. Beyond them cells
widen in proportion to their distance, and a second pass sums the moments of every column in them.
Clusters take a third, in wider cells that suit the bandwidth.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Chunk, Points
from kernstat.data.partitioned.nearest import Nearest
from kernstat.data.partitioned.sums import Sums
from kernstat.discontinuity.bandwidths import select
from kernstat.discontinuity.density import grid_step
from kernstat.discontinuity.jump import Settings
from kernstat.discontinuity.sample import TooFewRowsError
from kernstat.discontinuity.sigma import sigma_points
from kernstat.discontinuity.stand_ins import LIGHT, Entries, StandIns
from kernstat.exceptions import unsupported
from kernstat.inference.errors import ErrorModel
from kernstat.regression.partitioned.cells import Cells, Pooling
from kernstat.regression.partitioned.dependence import with_crossing
from kernstat.smoothers.grid import CellGrid, locate
from kernstat.smoothers.kernels import Kernel

# The clusters' cells are even up to this share of the bandwidth, and then each at most so much
# wider than the last, which loses under 1% of a variance. Few clusters share more cells.
EVEN_SHARE, GROWTH, CLUSTER_CELLS = 1 / 8, 0.12, 1 << 18
MOST_CLUSTERS = sizes.CLUSTER_TABLE[1]


class Place(NamedTuple):
    """How rows are read at the cutoff, or at a false one that lies `shift` from it.

    Attributes
    ----------
    cutoff, shift : float
        The true cutoff, and the distance from it.
    centres : ndarray
        A typical response, then treatment if it is used, and then of each covariate that is.
    responses : int
        2 with a treatment, or else 1.
    unit : float
        A typical weight.
    """

    cutoff: float
    shift: float
    centres: Array
    responses: int
    unit: float

    def moved(self, shift: float) -> Place:
        """Return the sharp design at a false cutoff."""
        centres = np.r_[self.centres[0], self.centres[self.responses :]]
        return self._replace(shift=shift, centres=centres, responses=1)

    def read(self, chunk: Chunk) -> tuple[Array, Chunk]:
        """Return the scores and the rows in use."""
        x = chunk.points.x[:, 0] - self.cutoff
        if self.shift:
            kept = np.flatnonzero((x >= 0) == (self.shift > 0))
            x, chunk = x[kept] - self.shift, _some(chunk, kept)
        weights = chunk.weights
        return x, chunk if weights is None else chunk._replace(weights=weights / self.unit)

    def columns(self, chunk: Chunk) -> Iterator[Array]:
        """Yield the columns, about their centres."""
        yield from map(operator.sub, (chunk.y, chunk.treatment), self.centres[: self.responses])
        if len(centres := self.centres[self.responses :]):
            yield from map(operator.sub, chunk.points.columns.each(), centres)

    @property
    def cells(self) -> int:
        """The number of cells for these columns."""
        count = 2 * sizes.JUMP_PRODUCTS // (len(self.centres) + 2) ** 2
        return min(max(count, sizes.JUMP_CELLS[0]), sizes.JUMP_CELLS[-1])


class Block(NamedTuple):
    """Some entries: their score and other columns as rows, their weights, and any clusters."""

    table: Array
    weights: Array
    entries: Entries
    groups: Array


@dataclass(frozen=True, eq=False)
class Pool:
    """The passes over the rows of one design.

    Attributes
    ----------
    total : callable
        What sums a measure over all the chunks.
    place : Place
        The true cutoff.
    kernel, settings, errors
        The options. The errors have no groups.
    multiples : tuple of float
        Those of a given bandwidth at which cells should be cut.
    """

    total: Callable[[Callable[[Chunk], Sums]], Sums]
    place: Place
    kernel: Kernel
    settings: Settings
    errors: ErrorModel
    multiples: tuple[float, ...]

    def count(self, places: list[Place]) -> list[Sums]:
        """Return the nearest scores "below" and "above" each place, and its clusters."""
        return self._pass(_count, [(place,) for place in places])

    def samples(self, places: list[Place], counted: list[Sums]) -> list[StandIns]:
        """Return the stand-ins at some places, given their `count`."""
        if self.errors.cov_type == "HAC" and not all(map(_is_whole, counted)):
            unsupported(
                f"cov_type='HAC', the default for a series, with over {places[0].cells // 3:,} "
                "distinct times on a side,",
                "Round the times, cluster by blocks of time, or give cov_type='local'",
            )
        samples = self._summed(places, counted, [[] for _ in places])
        if self.errors.cov_type != "cluster":
            return samples
        plans = [self._cluster_plan(*each) for each in zip(places, counted, samples, strict=True)]
        sums = self._pass(_cluster_sums, [plan[:3] for plan in plans])
        return [
            self._with_clusters(sample, _cluster_probes(own, place, cuts), narrowest)
            for sample, own, (place, cuts, _, narrowest) in zip(samples, sums, plans, strict=True)
        ]

    def _pass(self, measure: Callable[..., Sums], arguments: list[Any]) -> list[Sums]:
        return list(self.total(partial(_at_each, measure, arguments)).values())

    def _edges(self, distances: Any) -> Array:
        """Return the cuts at which windows of some widths end, as `Sample.window` has them."""
        distances = np.ravel(distances) * (1 + (1e-12 if self.kernel.flat else -1e-12))
        return np.r_[-distances, 0.0, distances]

    @property
    def _given(self) -> Array:
        return np.outer([w for pair in self.settings[2:] for w in pair or ()], self.multiples)

    def _summed(self, places: list[Place], counted: list[Sums], edges: list[Any]) -> list[StandIns]:
        poolings, ladders = [], []
        for place, own, extra in zip(places, counted, edges, strict=True):
            below, above = own["below"], own["above"]
            low, high = min(below.ends[0], above.ends[0]), max(below.ends[1], above.ends[1])
            start, values = min(below.radius, above.radius), np.r_[below.values, above.values]
            rungs = np.empty(0)
            if start < np.inf:
                rungs = np.geomspace(start, max(-low, high), place.cells // 6)
            lone = np.r_[low, values[[0, -1]], high]
            cuts = np.r_[values, lone, np.nextafter(lone, np.inf), extra]
            cuts = np.union1d(cuts, self._edges(np.r_[rungs, self._given.ravel()]))
            poolings.append(Pooling(CellGrid((), (cuts,)), np.array([[low], [high]])))
            ladders.append(rungs)
        squared = [self.errors.cov_type not in ("cluster", "HAC")] * len(places)
        sums = self._pass(_moments, list(zip(places, poolings, squared, strict=True)))
        return list(map(self._stand_ins, places, counted, poolings, ladders, sums))

    def _stand_ins(
        self, place: Place, counted: Sums, pooling: Pooling, rungs: Array, sums: Sums
    ) -> StandIns:
        tables, cuts = (counted["below"], counted["above"]), pooling.grid.cuts[0]
        cells = pooling.cells(sums)
        own, shares, table = sigma_points(cells.moments, cuts, cells.labels)
        totals = cells.moments.mass, cells.counts, *_distinct(cells, tables), cells.squares
        mass, *parts = (each[own] * shares for each in totals)
        way = np.full(len(own), -("squared" in sums), np.int8)
        blocks = [Block(table, mass, Entries._make([*parts, way]), own)]
        if "squared" in sums:
            labels, moments = pooling.grid.moments(sums["squared"])
            own, shares, table = sigma_points(moments, cuts, labels)
            counts, squares = sums["counts"][labels][own] * shares, moments.mass[own] * shares
            blocks.append(_probes(table, np.sqrt(counts * squares), counts, 0, own))
        table, weights, entries, times = _joined(blocks)
        table[1:] += place.centres[:, None]
        errors = self.errors
        return StandIns(
            table[0],
            table[1 : 1 + place.responses],
            table[1 + place.responses :],
            weights,
            replace(errors, groups=np.unique(times, return_inverse=True)[1])
            if errors.cov_type == "HAC"
            else replace(
                errors, cov_type="HC2" if errors.cov_type == "cluster" else errors.cov_type
            ),
            self.kernel,
            entries=entries,
            gain=1 / LIGHT if "squared" in sums else 1.0,
            n_ways=1,
            nearest=np.concatenate([each.values for each in tables]),
            rungs=rungs,
            narrowest=0.0,
            at_shifts=self._at_shifts,
            at_edges=partial(self._at_edges, counted),
        )

    def _at_shifts(self, shifts: list[float]) -> list[StandIns]:
        places = list(map(self.place.moved, shifts))
        return self.samples(places, self.count(places))

    def _at_edges(self, counted: Sums, edges: Array) -> StandIns:
        place = self.place._replace(centres=self.place.centres[:1], responses=1)
        return self._summed([place], [counted], [edges])[0]

    def _cluster_plan(
        self, place: Place, counted: Sums, sample: StandIns
    ) -> tuple[Place, Array, list[Array | None], float]:
        """Return the cuts, the keys of each way's clusters, and the least bandwidth they serve."""
        ways = [each for name, each in counted.items() if name.startswith("way")]
        keys = [each.values if each.is_whole else None for each in ways]
        counts = [MOST_CLUSTERS if each is None else len(each) for each in keys]
        if min(counts) < 2 and not place.shift:
            raise ValueError("cov_type='cluster' needs at least 2 groups, but there is 1.")
        far, most = np.abs(sample.x[[0, -1]]).max() or 1.0, min(CLUSTER_CELLS // max(counts), 4096)
        try:
            even = EVEN_SHARE * min(*select(sample, self.settings).bandwidth or (), far)
        except TooFewRowsError:
            even = far
        length = np.arcsinh(far / even)
        # A step in the kernel would show where in its cell each row lies.
        steps = max(int(length / GROWTH * (4 if self.kernel.flat else 1)) + 1, most)
        rungs = even * np.sinh(np.linspace(0, length, steps + 1))
        cuts = np.unique(self._edges(np.r_[rungs, np.ravel([*filter(None, self.settings[2:])])]))
        first, last = np.searchsorted(cuts, sample.x[[0, -1]], "right")
        cuts, narrowest = cuts[max(first - 1, 0) : max(last, 1)], 16 * rungs[1]
        if _is_whole(counted) and len(sample.nearest) <= len(cuts):
            cuts, narrowest = sample.nearest, 0.0
        if sum(counts) * len(cuts) * (len(place.centres) + 3) > sizes.MAX_CLUSTER_SUMS:
            unsupported(
                f"A discontinuity with {max(counts):,} clusters or more and {len(sample.z)} "
                f"covariates, under the {self.kernel.name} kernel,",
                "Use fewer covariates or larger clusters",
            )
        return place, cuts, keys, narrowest

    def _with_clusters(self, sample: StandIns, probes: list[Block], narrowest: float) -> StandIns:
        """Return a sample whose variance comes from some probes of clusters."""
        assert sample.weights is not None
        none, count = np.full(len(sample.x), -1), len(sample.y)
        table, entries = (
            np.vstack([sample.x, sample.y, sample.z]),
            sample.entries._replace(way=none),
        )
        own = [probe._replace(table=probe.table[: len(table)]) for probe in probes]
        table, weights, entries, groups = _joined(
            [Block(table, sample.weights, entries, none), *own]
        )
        return replace(
            sample,
            x=table[0],
            y=table[1 : 1 + count],
            z=table[1 + count :],
            weights=weights,
            errors=replace(self.errors, groups=groups),
            entries=entries,
            gain=1 / LIGHT,
            n_ways=len(probes),
            narrowest=narrowest,
            at_edges=lambda edges: self._with_clusters(sample.at_edges(edges), probes, narrowest),  # type: ignore[arg-type]
        )


def _is_whole(counted: Sums) -> bool:
    return counted["below"].is_whole and counted["above"].is_whole


def _distinct(cells: Cells, tables: tuple[Nearest, Nearest]) -> list[Array]:
    """Return each cell's number of distinct scores, and of equally common ones that they are worth.

    Farther scores are taken to fill the same grid as the nearest, or else to be tied as those are.
    """
    scores, tied = np.hstack([[each.values, each.sums[0]] for each in tables])
    step = grid_step(scores) if len(scores) > 1 else 0.0
    if np.ptp(scores) < 2 * len(scores) * step:
        widths = np.diff(cells.pooling.grid.cuts[0], append=cells.pooling.ends[1])[cells.labels]
        usual = cells.counts / np.maximum(widths / step, 1)
        copies = usual / -np.expm1(-usual), 1 + usual
    else:
        tied = np.minimum(tied, np.quantile(tied, 0.999, method="lower"))
        copies = tied.mean(), tied @ tied / tied.sum()
    varies = cells.moments.scatter[:, 0, 0] > 0
    return [np.where(varies, np.maximum(cells.counts / each, 2), 1) for each in copies]


def _some(chunk: Chunk, rows: Any) -> Chunk:
    columns: list[Any] = [each if each is None else each[rows] for each in chunk[:-1]]
    return Chunk(*columns, tuple((keys, codes[rows]) for keys, codes in chunk.clusters))  # type: ignore[call-arg]


def _at_each(measure: Callable[..., Sums], arguments: list[Any], chunk: Chunk) -> Sums:
    return Sums({str(j): measure(*own[0].read(chunk), *own) for j, own in enumerate(arguments)})


def _keys(chunk: Chunk) -> list[tuple[Array, Array]]:
    """Return the hashes of each way's clusters as floats, and each row's number among them."""
    ways = with_crossing(chunk.clusters)
    return [((keys >> np.uint64(11)).astype(float), codes) for keys, codes in ways]


def _count(x: Array, chunk: Chunk, place: Place) -> Sums:
    sums = Sums()
    for name, side in (("below", x < 0), ("above", x >= 0)):
        counts = None if chunk.counts is None else chunk.counts.compress(side)
        sums[name] = Nearest.of(x.compress(side), None, counts, 0.0, place.cells // 3)
    for j, (keys, _) in enumerate(_keys(chunk)):
        sums[f"way {j}"] = Nearest.of(keys, None, None, 0.0, MOST_CLUSTERS)
    return sums


def _moments(x: Array, chunk: Chunk, place: Place, pooling: Pooling, squared: bool) -> Sums:
    def of(rows: slice) -> Sums:
        points, part = Points.numeric(x[rows]), _some(chunk, rows)
        columns, w = list(place.columns(part)), part.weights
        sums = pooling.measure(points, columns, w, part.counts)
        if squared and w is not None:
            squares = w * w if part.counts is None else w * w * part.counts
            sums["squared"] = pooling.grid.sums(
                pooling.grid.labels(points), points.x, columns, squares
            )
        return sums

    # Factors become dense columns, so not for all the rows at once.
    step = (1 << 23) // len(place.centres)
    return reduce(operator.add, (of(slice(j, j + step)) for j in range(0, len(x) or 1, step)))


def _cluster_sums(x: Array, chunk: Chunk, place: Place, cuts: Array, known: list[Any]) -> Sums:
    """Return the rows, any weight, and the weighted columns of each cluster in each cell."""
    cells, sums, w = locate(cuts, x), Sums(), chunk.weights
    mass = chunk.counts if w is None else w if chunk.counts is None else w * chunk.counts
    first = 1 if w is None else 2
    for j, ((keys, places), own) in enumerate(zip(_keys(chunk), known, strict=True)):
        # Unions of independent clusters are independent, so too many are merged at random.
        count = MOST_CLUSTERS if own is None else len(own)
        codes = keys.astype(np.intp) % count if own is None else locate(own, keys)
        add = partial(np.bincount, cells * count + codes.take(places), minlength=len(cuts) * count)
        # Many clusters make a large table, each of whose sums has few rows and needs few digits.
        shape = first + 1 + len(place.centres), len(cuts) * count
        table = np.empty(shape, np.float32 if count > sizes.SMALL_ROWS else float)
        table[0] = add(chunk.counts)
        if w is not None:
            table[1] = add(mass)
        for k, column in enumerate(chain([x - cuts.take(cells)], place.columns(chunk)), first):
            table[k] = add(column if mass is None else column * mass)
        sums[str(j)] = table
    return sums


def _cluster_probes(sums: Sums, place: Place, cuts: Array) -> list[Block]:
    blocks = []
    for way, table in enumerate(sums.values()):
        used = np.flatnonzero(table[-len(place.centres) - 2] > 0)
        cells, groups = np.divmod(used, table.shape[1] // len(cuts))
        totals, means = np.split(table[:, used].astype(float), [-len(place.centres) - 1])
        means /= totals[-1]
        means[0] += cuts[cells]
        means[1:] += place.centres[:, None]
        blocks.append(_probes(means, totals[-1], totals[0], way, groups))
    return blocks


def _probes(table: Array, mass: Array, counts: Array, way: int, groups: Array) -> Block:
    zeros = np.zeros(len(mass))
    return Block(
        table, mass * LIGHT, Entries(counts, zeros, zeros, zeros, np.full(len(mass), way)), groups
    )


def _joined(blocks: list[Block]) -> Block:
    """Return some blocks as one, in the order of the score."""
    order = np.argsort(np.concatenate([each.table[0] for each in blocks]), kind="stable")

    def join(*parts: Array) -> Array:
        return np.concatenate(parts, axis=-1).take(order, axis=-1)

    tables, weights, entries, groups = zip(*blocks, strict=True)
    return Block(join(*tables), join(*weights), Entries(*map(join, *entries)), join(*groups))
