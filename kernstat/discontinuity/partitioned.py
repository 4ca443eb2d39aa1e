"""The rows of a discontinuity in a Dask frame.

One pass sums their moments in cells that widen with the distance from the cutoff, on which the
polynomials are fitted. Later passes hand the rows near the cutoff to the estimator, chunk by chunk.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Chunk, Points
from kernstat.common.validation import flag
from kernstat.data.partitioned.sums import Groups, GroupSums, Sums, ways_of, with_crossing
from kernstat.discontinuity.design import Design, cov_type_for
from kernstat.discontinuity.results import DiscontinuityResults, fit_jump
from kernstat.discontinuity.sample import Pair, Request, Sample, Source, edges, exact_step
from kernstat.discontinuity.variance import by_value
from kernstat.exceptions import unsupported
from kernstat.inference.errors import ErrorModel
from kernstat.regression.partitioned.job import Job
from kernstat.smoothers.cells import CellGrid, locate
from kernstat.smoothers.kernels import Kernel
from kernstat.storage import StoredWithoutRows

# Factors become dense columns, so a chunk is read in pieces of about so many numbers.
PIECE = 1 << 22


class Reader(NamedTuple):
    """How a worker reads its rows, at the cutoff or at a false one that lies `shift` from it."""

    cutoff: float
    kernel: Kernel
    errors: ErrorModel
    # A typical weight.
    unit: float
    sign: int
    shift: float = 0.0

    def pieces(self, chunk: Chunk, ends: Pair | None = None) -> Iterator[Sample]:
        """Yield the rows in use. Those between some `ends` come sorted, and with their groups."""
        x = self.sign * (chunk.points.x[:, 0] - self.cutoff)
        used = (x >= 0) == (self.shift > 0) if self.shift else np.ones(len(x), bool)
        x -= self.shift
        rows = np.flatnonzero(used if ends is None else used & (x >= ends[0]) & (x < ends[1]))
        rows = rows if ends is None else rows[np.argsort(x[rows])]
        responses = (
            [chunk.y] if self.shift or chunk.treatment is None else [chunk.y, chunk.treatment]
        )
        # With two at least, adding them merges too many clusters before those are sent.
        for own in np.array_split(rows, 2 + len(rows) * chunk.points.linear.shape[1] // PIECE):
            columns = [*(each[own] for each in responses), *chunk.points[own].columns.each()]
            counts = mass = None if chunk.counts is None else chunk.counts[own] * 1.0
            if chunk.weights is not None:
                mass = chunk.weights[own] / self.unit * (1 if counts is None else counts)
            ways = () if ends is None else self._ways(chunk, own, x[own])
            table, kinds = np.array(columns, float), (len(responses), self.kernel, self.errors)
            yield Sample(x[own], table, *kinds, mass, counts, ways=ways, is_whole=False)

    def _ways(self, chunk: Chunk, rows: Array, x: Array) -> tuple[Groups, ...]:
        if self.errors.cov_type == "HAC":
            return (by_value(x),)
        return with_crossing([(keys, codes[rows]) for keys, codes in chunk.clusters])


@dataclass(frozen=True, eq=False)
class Frame(Source):
    """The rows of a Dask frame, whose `sample` holds the moments of cells.

    Attributes
    ----------
    passes : callable
        What sums a measure over all the chunks.
    design : Design
        The options, with the survey's sample of the rows for its data.
    reader : Reader
        How rows are read at the true cutoff.
    """

    passes: Callable[[Callable[[Chunk], Sums]], Sums]
    design: Design
    reader: Reader

    def placebos(self, shifts: list[float]) -> list[Sample]:
        """Return the sharp design at each false cutoff, from one pass."""
        cells = [Cells.planned(self.design, self.reader._replace(shift=each)) for each in shifts]
        sums = self._sum([each.measure for each in cells])
        return [each.sample(own) for each, own in zip(cells, sums, strict=True)]

    def total(self, requests: Sequence[Request]) -> list[Sums]:
        """Return the sums of some requests, from one pass."""
        return self._sum(
            [
                partial(
                    _near, self.reader._replace(shift=s.shift), edges(s.kernel, widths), measure
                )
                for s, widths, measure in requests
            ]
        )

    def _sum(self, measures: list[Callable[[Chunk], Sums]]) -> list[Sums]:
        return list(self.passes(partial(_each, measures)).values()) if measures else []


def _each(measures: list[Callable[[Chunk], Sums]], chunk: Chunk) -> Sums:
    return Sums({str(j): measure(chunk) for j, measure in enumerate(measures)})


def _near(reader: Reader, ends: Pair, measure: Callable[[Sample], Sums], chunk: Chunk) -> Sums:
    return reduce(operator.add, map(measure, reader.pieces(chunk, ends)))


class Nearest(NamedTuple):
    """The distinct scores that are nearest to the cutoff on each side, and the rows at each."""

    scores: Array
    tied: Array

    @classmethod
    def of(cls, x: Array, counts: Array | None) -> Nearest:
        """Count some rows, of which each may stand for several."""
        scores, tied = np.unique(x, return_counts=True)
        if counts is not None:
            tied = np.bincount(scores.searchsorted(x), counts)
        split = int(scores.searchsorted(0.0))
        kept = np.arange(
            max(split - sizes.JUMP_SCORES, 0), min(split + sizes.JUMP_SCORES, len(tied))
        )
        return cls(scores[kept], tied[kept])

    def __add__(self, other: Any) -> Nearest:
        return Nearest.of(*np.hstack([self, other]))


class Cells(NamedTuple):
    """The cells about one cutoff, and a typical value of each column, from which it is summed."""

    reader: Reader
    grid: CellGrid
    centres: Array
    responses: int

    @classmethod
    def planned(cls, design: Design, reader: Reader) -> Cells:
        """Cut the cells from the survey's sample, which holds the extremes."""
        data, count = design.data, len(design.data.points)
        responses = [data.y] if reader.shift or data.treatment is None else [data.y, data.treatment]
        columns: list[Any] = [*responses, *data.points.columns.each()]
        centres = np.array([np.quantile(each, 0.5, method="lower") for each in columns], float)
        x = np.unique(design.distance(data.points.x[:, 0]) - reader.shift)
        most = int(np.clip(sizes.JUMP_PRODUCTS // (len(columns) + 2) ** 2, *sizes.JUMP_CELLS))
        below, above = (
            _rungs(side, most, count / data.n_total) for side in (-x[x < 0][::-1], x[x >= 0])
        )
        given = [edges(reader.kernel, widths) for widths in design.settings[2:] if widths]
        cuts = np.unique(np.concatenate([-below, [0.0], above, *given]))
        return cls(reader, CellGrid((), (cuts,)), centres, len(responses))

    def measure(self, chunk: Chunk) -> Sums:
        """Return the cells' sums, the nearest scores, and the clusters."""
        sums = reduce(operator.add, map(self._measure, self.reader.pieces(chunk)))
        for j, (keys, _) in enumerate(chunk.clusters):
            halves = (GroupSums(k, np.empty((len(k), 0)), None) for k in np.split(keys, [1]))
            sums[f"way {j}"] = reduce(operator.add, halves)
        return sums

    def _measure(self, rows: Sample) -> Sums:
        labels, columns = locate(self.grid.cuts[0], rows.x), rows.columns - self.centres[:, None]
        return Sums(
            products=self.grid.sums(labels, rows.x[:, None], list(columns), rows.mass),
            counts=np.bincount(labels, rows.counts, self.grid.size),
            nearest=Nearest.of(rows.x, rows.counts),
        )

    def sample(self, sums: Sums) -> Sample:
        """Return the moments of the cells that hold any rows."""
        labels, (mass, mean, scatter) = self.grid.moments(sums["products"])
        (cuts,) = self.grid.cuts
        counts, (scores, tied) = sums["counts"][labels], sums["nearest"]
        add = partial(np.bincount, locate(cuts, scores), minlength=len(cuts))
        known, whole = add()[labels], add(tied)[labels] == counts
        # A mean of tied scores is off by its rounding.
        x = np.where(whole & (known == 1), add(scores)[labels], mean[:, 0])
        copies = _copies(scores, tied, counts / np.diff(cuts, append=np.inf)[labels])
        values = np.where(
            whole, known, np.where(scatter[:, 0, 0], np.maximum(counts / copies, 2), 1)
        )
        kinds = self.responses, self.reader.kernel, self.reader.errors
        columns = (mean[:, 1:] + self.centres).T
        sample = Sample(x, columns, *kinds, mass, counts, values, scatter)
        return replace(sample, shift=self.reader.shift, sign=self.reader.sign)


def _rungs(distances: Array, count: int, share: float) -> Array:
    """Return cuts that widen from a side's nearest row, given the distances of a share of them."""
    if len(distances) < 2:
        return np.outer(distances, [0.999, 1.001]).ravel()
    # The nearest of all the rows lies at the cutoff, or past a gap that the sample shows.
    span = distances[:10][-1] - distances[0]
    start = max(distances[0] - span, 0)
    far = 1.001 * (distances[-1] - start)
    return start + np.geomspace(min(span * share / 100, far / count), far, count)


def _copies(scores: Array, tied: Array, density: Array) -> Any:
    """Return the mean number of rows to a distinct score, in cells with some density of rows.

    Far scores are taken to fill the same grid as the nearest, or else to be tied as those are.
    """
    if not len(scores):
        return 1.0
    if np.ptp(scores) < 2 * len(scores) * (step := exact_step(scores)):
        usual = np.maximum(density * step, 1e-9)
        return usual / -np.expm1(-usual)
    return np.minimum(tied, np.quantile(tied, 0.999, method="lower")).mean()


def fit_frame(job: Job) -> tuple[DiscontinuityResults]:
    """Return the results of a model that was built on the survey's sample."""
    design, data, cov_type = job.model.specification, job.model.data, job.keywords["cov_type"]
    corrects = flag("bias_correction", job.keywords["bias_correction"])
    errors = ErrorModel(cov_type_for(data, cov_type), corrects)
    if (count := len(data.linear_names)) > sizes.MAX_JUMP_COVARIATES:
        unsupported(f"A discontinuity with {count} columns of covariates", "Use fewer")
    if cov_type == "HAC" and not design.score.is_time:
        unsupported("cov_type='HAC', where the score is no time,", "Cluster by blocks of time")
    unit = 1.0 if data.weights is None else data.weights.mean()
    design = replace(design, data=job.data(job.source.survey.nobs))
    cells = Cells.planned(design, Reader(design.cutoff, design.kernel, errors, unit, design.sign))
    sums = job.rows.total(cells.measure)
    n_clusters = [np.inf if way.merged else way.count for way in ways_of(sums)]
    if min(n_clusters, default=2) < 2:
        raise ValueError("cov_type='cluster' needs at least 2 groups, but there is 1.")

    # Only all the rows at some scores can show that they are a series.
    scores, tied = sums["nearest"]
    nearest = data.but(points=Points.numeric(scores), repeats=tied.astype(int))
    reader = cells.reader._replace(errors=replace(errors, cov_type=cov_type_for(nearest, cov_type)))
    sample = cells._replace(reader=reader).sample(sums)
    source = Frame(sample, scores, n_clusters, job.rows.total, design, reader)
    design = replace(design, data=job.data(sample.sizes.sum()))
    return (DiscontinuityResults(job.model, design, source, fit_jump(source, design.settings)),)


class PartitionedDiscontinuity(StoredWithoutRows, DiscontinuityResults):
    """The results of a discontinuity in a Dask frame, which are saved without the rows.

    The checks read the rows again: a plot or `test_balance` once, the density once or with clusters
    twice, and `sensitivity` up to four times, for all its bandwidths and cutoffs together.
    """

    def __init__(self, model: Any, rows: Any, results: DiscontinuityResults) -> None:
        super().__init__(model, *results._fitted)

    def test_balance(self, columns: Any = None, alpha: float = 0.05) -> Any:
        """Test each of the model's covariates for a jump. Other `columns` have not been read."""
        if columns is not None:
            unsupported(
                "test_balance(columns)",
                "Add them to the formula, or fit each as the response at this fit's bandwidths",
            )
        return super().test_balance(None, alpha)
