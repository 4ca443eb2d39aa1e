"""The density of one variable of a Dask frame, from a tally of each level's rows.

Few distinct values are counted as they are. More are summed in cells, which are cut anew where the
first pass shows a heap, or ends that the sample lacked.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Chunk
from kernstat.common.lazy import cached_property
from kernstat.common.validation import flag
from kernstat.data.partitioned.nearest import Nearest
from kernstat.data.partitioned.source import Rows, Source
from kernstat.data.partitioned.sums import Sums
from kernstat.data.values.columns import is_partitioned
from kernstat.density.bandwidths import normal_reference
from kernstat.density.prediction import DensityPrediction
from kernstat.density.results import CompactDensity, KernelDensityResults
from kernstat.density.specification import DensitySpecification
from kernstat.density.tally import Tally
from kernstat.exceptions import KernstatWarning, unsupported, warn
from kernstat.regression.partitioned.job import Job
from kernstat.regression.partitioned.model import PartitionedModel
from kernstat.smoothers.grid import CellGrid, locate
from kernstat.smoothers.partition import group_rows
from kernstat.storage import StoredWithoutRows

# With the sample's, these make four passes.
MOST_PASSES = 3


def density_model(build: Callable[..., Any], frame: Any, options: dict[str, Any]) -> Any:
    """Return the model of a Dask frame. `build` makes that of a table or a `Source`."""
    return PartitionedModel(partial(_build, build), frame, options, _fit, PartitionedDensity)


def _build(build: Callable[..., Any], source: Source, **options: Any) -> Any:
    cure = "Take one at a time, or fit in memory, to data.compute() or a sample"
    source.most_axes = 1, "A joint or conditional density of {} variables", cure
    return build(source, **options)


def _fit(job: Job) -> tuple[KernelDensityResults]:
    specification, corrects = job.model.specification, job.keywords["bias_correction"]
    flag("bias_correction", corrects)
    tallies = _tallies(job)
    densities = [specification.univariate(tally) for tally in tallies]
    # Tables and plots ask for whole percentiles, which are then among these.
    most = max(sizes.ALL_VALUES // len(tallies) // 100, 10) * 100 + 1
    rows = [(t.order_statistics(most)[:, None], t.rows.sum(), t.nobs) for t in tallies]
    data = job.data(sum(count for _, count, _ in rows))
    return (KernelDensityResults(job.model, data, specification, densities, rows, corrects),)


def _tallies(job: Job) -> list[Tally]:
    """Return the tally of each level."""
    specification, sample = job.model.specification, job.model.data.points
    groups, x = group_rows(sample), specification.wrapped(sample.x)[:, 0]
    count = int(np.clip(sizes.ALL_VALUES / len(groups), *sizes.LEVEL_VALUES))
    # A step in the kernel shows where in its cell each row lies.
    count *= 4 if specification.kernel.flat else 1
    ends, plans = specification.circle or (x.min(), x.max()), {}
    for j, rows in enumerate(groups):
        values = np.sort(x[rows])
        quantiles = np.interp(np.linspace(0, 1, count // 2), np.linspace(0, 1, len(rows)), values)
        nobs = job.source.survey.nobs * len(rows) / len(x)
        plans[j] = _Cells.following(specification, quantiles, ends, nobs)
    first = sums = job.rows.total(partial(_measure, specification, plans, True))
    tallies = {}
    for left in reversed(range(MOST_PASSES)):
        again = {}
        for j, cells in plans.items():
            table: Nearest = first[f"table {j}"]
            tallies[j] = tally = cells.tally(sums[f"cells {j}"], table)
            if table.is_whole:
                continue
            moved = table.ends != cells.ends and specification.circle is None
            if left and (moved or np.any(tally.deviations, where=cells.is_heap(tally.rows))):
                quantiles = cells.quantiles(tally)
                again[j] = _Cells.following(specification, quantiles, table.ends, tally.rows.sum())
            elif specification.selector != "auto":
                cells.check(tally)
        if plans := again:
            sums = job.rows.total(partial(_measure, specification, plans, False))
    return list(tallies.values())


class _Cells(NamedTuple):
    """About `number` cells for one level, whose bulk is in cells no wider than `step`."""

    cuts: Array
    number: int
    step: float
    centre: float
    ends: tuple[float, float]

    @classmethod
    def following(
        cls, own: DensitySpecification, quantiles: Array, ends: tuple[float, float], nobs: float
    ) -> _Cells:
        """Cut the cells from what is known of the quantiles, the ends and the number of rows."""
        (low, high), count, width = ends, 2 * len(quantiles), own.bandwidth
        first, centre, third = np.quantile(quantiles, [0.25, 0.5, 0.75])
        spread = (third - first) / 1.349 or quantiles.std()
        h = spread * normal_reference(nobs, 1) if isinstance(width, str) else width[0]
        # Two moments of a cell tell a smooth kernel nearly all, and one with corners less.
        step = h / (256 if own.kernel.flat else 32 if own.kernel.compact else 2)
        below, above = np.arcsinh((np.r_[low, high] - centre) / spread)
        inwards = np.geomspace(1e-10, 1, count // 32)
        cuts = np.r_[
            quantiles,
            centre + step * np.arange(-count // 4, count // 4),
            centre + spread * np.sinh(np.linspace(below, above, count // 8)),
            low + (centre - low) * inwards,
            high - (high - centre) * inwards,
            ends,
        ]
        cuts, repeats = np.unique(np.clip(cuts, low, high), return_counts=True)
        # The ends, and values that many rows share, get cells of their own.
        cuts = np.union1d(cuts, np.nextafter(np.r_[low, cuts[repeats > 1]], np.inf))
        return cls(cuts, count, step, centre, ends)

    def measure(self, x: Array, weights: Array | None, counts: Array | None) -> Sums:
        """Return the sums of some rows, of which each may stand for several."""
        labels = locate(self.cuts, x)
        mass = counts if weights is None else weights if counts is None else weights * counts
        sums = Sums(products=CellGrid((), (self.cuts,)).sums(labels, x[:, None], [], mass))
        if weights is not None:
            sums["squares"] = np.bincount(labels, mass * weights, len(self.cuts))
            sums["counts"] = np.bincount(labels, counts, len(self.cuts))
        return sums

    def tally(self, sums: Sums, table: Nearest) -> Tally:
        """Return the `table` of the values if it is whole, or else the cells that hold rows."""
        values = Tally(table.values, table.sums[1], table.sums[2], table.sums[0])
        if table.is_whole:
            return values
        labels, (mass, mean, scatter) = CellGrid((), (self.cuts,)).moments(sums["products"])
        squares, counts = (
            sums[k][labels] * 1.0 if k in sums else mass for k in ("squares", "counts")
        )
        x, deviations = np.clip(mean[:, 0], *table.ends), np.sqrt(scatter[:, 0, 0] / mass)
        # A heap that leaves hardly any room for other values is a point mass.
        deviations[
            self.is_heap(counts) & (deviations < 1e-8 * np.ptp(np.quantile(x, [0.25, 0.75])))
        ] = 0
        # That says nothing of how the other rows are repeated.
        stretch = values.part(values.rows <= max(counts.sum() / 50, values.rows.min()))
        return Tally(x, mass, squares, counts, deviations, stretch)

    def is_heap(self, counts: Array) -> Array:
        """Return which cells hold far more than their share of the rows."""
        return counts > max(min(64 / len(self.cuts), 0.015) * counts.sum(), 8)

    def quantiles(self, tally: Tally) -> Array:
        """Return those of all the rows, by which new cells close in on any heap."""
        assert tally.deviations is not None
        mean, upto = tally.values, np.cumsum(tally.rows)
        offset = np.abs(mean - self.cuts[locate(self.cuts, mean)])
        half = np.maximum(3**0.5 * tally.deviations, 1e-5 * offset)
        ranks, places = np.c_[upto - tally.rows, upto], np.c_[mean - half, mean + half]
        return np.interp(np.linspace(0, upto[-1], self.number // 2), ranks.ravel(), places.ravel())

    def check(self, tally: Tally) -> None:
        """Warn if many rows lie in cells that are wide beside the kernel."""
        assert tally.deviations is not None
        wide = (tally.deviations > self.step) & (tally.rows > 2)
        if (share := np.average(wide, weights=tally.rows)) > 0.01:
            warn(
                f"{share:.0%} of the rows of the Dask frame were summed in cells that are wide "
                "beside the bandwidth, so the density there is smoother than it asks. Widen it, "
                "or leave it out.",
                KernstatWarning,
            )


def _measure(
    own: DensitySpecification, plans: dict[int, _Cells], tables: bool, chunk: Chunk
) -> Sums:
    x, codes, sums = own.wrapped(chunk.points.x)[:, 0], chunk.points.codes, Sums()
    groups: dict[int, Any] = {0: slice(None)}
    if codes.shape[1]:
        groups = {codes[rows[0], 0]: rows for rows in group_rows(chunk.points)}
    for j, cells in plans.items():
        rows = groups.get(j, slice(0))
        weights, counts = (v if v is None else v[rows] for v in (chunk.weights, chunk.counts))
        sums[f"cells {j}"] = cells.measure(x[rows], weights, counts)
        if tables:
            sums[f"table {j}"] = Nearest.of(x[rows], weights, counts, cells.centre, cells.number)
    return sums


class PartitionedDensity(StoredWithoutRows, KernelDensityResults):
    """The density of one variable of a Dask frame, which is saved without the rows.

    It has the members of `KernelDensityResults`, of which those below differ.
    """

    def __init__(self, model: Any, rows: Rows, results: KernelDensityResults) -> None:
        super().__init__(model, *results._made_of)
        self._frame_rows = rows

    def pdf(self, exog: Any = None) -> Any:
        """Return the density at some points.

        Parameters
        ----------
        exog : DataFrame, dict, array_like or Dask DataFrame, optional
            The points; by default the rows of the data. For those, or for a Dask frame, the
            result is a lazy Dask Series.

        Returns
        -------
        Series, ndarray or Dask Series
        """
        return self._lazily(exog, _pdf) if _on_dask(exog) else super().pdf(exog)

    def cdf(self, exog: Any = None) -> Any:
        """Return the distribution function, at points as in `pdf`."""
        return self._lazily(exog, _cdf) if _on_dask(exog) else super().cdf(exog)

    def get_prediction(self, exog: Any = None) -> DensityPrediction:
        """Return the density at some points in memory, with its intervals."""
        if _on_dask(exog):
            unsupported(
                "get_prediction for every row", "Give the points as a pandas frame or a dict"
            )
        return super().get_prediction(exog)

    def _lazily(self, exog: Any, function: Callable[..., Array]) -> Any:
        compute = partial(function, self._compact)
        if exog is None:
            return self._frame_rows.series(compute)
        return self._frame_rows.predictions(exog.to_frame() if exog.ndim == 1 else exog, compute)

    @cached_property
    def _compact(self) -> CompactDensity:
        return self._without_rows()


def _on_dask(exog: Any) -> bool:
    return exog is None or is_partitioned(exog)


def _pdf(density: CompactDensity, rows: Any) -> Array:
    return density._pdf_at(rows.points)


def _cdf(density: CompactDensity, rows: Any) -> Array:
    return density._cdf_at(rows.points)
