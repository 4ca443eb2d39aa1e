"""The density of one variable of a Dask frame, from a tally of each level's rows.

One pass counts the distinct values as they are or, where they are too many, in narrow cells.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Chunk
from kernstat.common.lazy import cached_property
from kernstat.common.validation import flag
from kernstat.data.partitioned.source import Rows, Source
from kernstat.data.partitioned.sums import Sums
from kernstat.data.values.columns import is_partitioned
from kernstat.density.prediction import DensityPrediction
from kernstat.density.results import CompactDensity, KernelDensityResults
from kernstat.density.sample import Tally
from kernstat.density.specification import DensitySpecification
from kernstat.exceptions import unsupported
from kernstat.regression.partitioned.job import Job
from kernstat.regression.partitioned.model import PartitionedModel
from kernstat.smoothers.partition import group_rows
from kernstat.storage import StoredWithoutRows


def density_model(build: Callable[..., Any], frame: Any, options: dict[str, Any]) -> Any:
    """Return the model of a Dask frame. `build` makes that of a table or a `Source`."""
    return PartitionedModel(partial(_build, build), frame, options, _fit, PartitionedDensity)


def _build(build: Callable[..., Any], source: Source, **options: Any) -> Any:
    cure = "Take one at a time, or fit in memory, to data.compute() or a sample"
    source.most_axes = 1, "A joint or conditional density of {} variables", cure
    return build(source, **options)


def _fit(job: Job) -> tuple[KernelDensityResults]:
    own, sample = job.model.specification, job.model.data.points
    corrects = flag("bias_correction", job.keywords["bias_correction"])
    groups, x = group_rows(sample), own.wrapped(sample.x)[:, 0]
    limit = max(sizes.ALL_VALUES // len(groups), sizes.LEVEL_VALUES)
    ends = own.circle or (x.min(), x.max())
    plans = [partial(_Cells, np.unique(x[rows]), ends, limit) for rows in groups]
    measured = job.rows.total(partial(_measure, own, plans)).values()
    tallies = [each.finished() for each in measured]
    densities = [own.univariate(tally) for tally in tallies]
    # Two moments of a cell tell a smooth kernel nearly all, and one with corners or steps less.
    share = 1 / 200 if own.kernel.flat else 1 / 20 if own.kernel.compact else 1 / 4
    for tally, density in zip(tallies, densities, strict=True):
        cells = tally.deviations
        if own.selector != "auto" and cells is not None and cells.max() > share * density.widths[0]:
            unsupported("A bandwidth so narrow beside the range of the rows", "Widen or omit it")
    # Tables and plots ask for whole percentiles, which are then among these.
    most = max(sizes.HUGE_ROWS // len(groups) // 100, 10) * 100 + 1
    rows = [
        (t.order_statistics(most)[:, None], t.rows.sum(), t.nobs, each.first[:, None])
        for t, each in zip(tallies, measured, strict=True)
    ]
    data = job.data(sum(tally.rows.sum() for tally in tallies))
    return (KernelDensityResults(job.model, data, own, densities, rows, corrects),)


def _measure(own: DensitySpecification, plans: list[partial[_Cells]], chunk: Chunk) -> Sums:
    x, codes, sums = own.wrapped(chunk.points.x)[:, 0], chunk.points.codes, Sums()
    groups: dict[int, Any] = {0: slice(None)}
    if codes.shape[1]:
        groups = {codes[rows[0], 0]: rows for rows in group_rows(chunk.points)}
    for j, plan in enumerate(plans):
        rows = groups.get(j, slice(0))
        if chunk.weights is None and chunk.counts is None:
            tally = Tally(np.sort(x[rows]))
        else:
            order = np.argsort(x[rows])
            w, n = (
                np.ones(len(order)) if v is None else v[rows][order] * 1.0
                for v in (chunk.weights, chunk.counts)
            )
            tally = Tally(x[rows][order], n * w, n * w * w, n)
        sums[str(j)] = plan(tally, x[rows][: sizes.HUGE_ROWS].copy()).merged()
    return sums


@dataclass(frozen=True, eq=False)
class _Cells:
    """The tally of one level. Those of different rows add, with the same cells in any order.

    Cells are cut at the sample's values, which resolves the bulk, and on the finest binary lattice
    of which the rows fill at most `limit` places, which resolves the tails. The values nearest to
    either end and to the median stay as they are, to show edges and ties.

    Attributes
    ----------
    cuts, ends
        The level's distinct values in the sample, and the extremes of all the rows.
    first : ndarray
        The first rows, in the order in which they were added.
    bits : int
        The lattice has 2 ** (62 - bits) places between the ends; 0 while there are no cells.
    """

    cuts: Array
    ends: tuple[float, float]
    limit: int
    tally: Tally
    first: Array
    bits: int = 0

    def __add__(self, other: _Cells) -> _Cells:
        table = np.hstack([self.tally.table(), other.tally.table()])
        both = Tally(*table.take(np.argsort(table[0], kind="stable"), axis=1))
        first = np.r_[self.first, other.first[: sizes.HUGE_ROWS - len(self.first)]]
        return replace(self, tally=both, first=first, bits=max(self.bits, other.bits)).merged()

    def merged(self) -> _Cells:
        """Return the same rows, with one entry for each cell."""
        x, bits, (low, high) = self.tally.values, self.bits, self.ends
        starts = np.flatnonzero(np.diff(x, prepend=-np.inf))
        if bits or len(starts) > self.limit:
            x, few = x[starts], self.limit // 16
            # Neighbours share a place on any lattice that drops the bits in which they differ.
            places = ((x - low) * (2.0**62 / (high - low))).astype(np.int64)
            differ = places ^ np.r_[0, places[:-1]]
            past = np.partition(differ, -self.limit)[-self.limit] if len(x) > self.limit else 1
            bits = max(bits, int(past).bit_length(), 1)
            first = differ >> bits > 0
            first[np.minimum(x.searchsorted(self.cuts), len(x) - 1)] = True
            for middle in (0, x.searchsorted(np.median(self.cuts)), len(x)):
                first[max(middle - few, 0) : middle + few + 1] = True
            starts = starts[first]
        return replace(self, tally=self.tally.joined(starts), bits=bits)

    def finished(self) -> Tally:
        """Return the tally, with the `stretch` that any cells need."""
        tally, few = self.tally, self.limit // 16
        values = tally._replace(deviations=None)
        if not self.bits:
            return values.merged()
        middle = tally.values.searchsorted(np.median(self.cuts))
        near = np.arange(max(middle - few, 0), min(middle + few, len(tally.values)))
        # A point mass says nothing of how the other rows are repeated.
        usual = tally.rows[near] <= max(tally.rows.sum() / 50, tally.rows[near].min())
        return tally._replace(stretch=values.part(near[usual]))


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
        return self._lazily(exog, self._compact._pdf_at) if _on_dask(exog) else super().pdf(exog)

    def cdf(self, exog: Any = None) -> Any:
        """Return the distribution function, at points as in `pdf`."""
        return self._lazily(exog, self._compact._cdf_at) if _on_dask(exog) else super().cdf(exog)

    def get_prediction(self, exog: Any = None) -> DensityPrediction:
        """Return the density at some points in memory, with its intervals."""
        if _on_dask(exog):
            unsupported(
                "get_prediction for every row", "Give the points as a pandas frame or a dict"
            )
        return super().get_prediction(exog)

    def _lazily(self, exog: Any, method: Callable[..., Array]) -> Any:
        compute = partial(_at_rows, method)
        if exog is None:
            return self._frame_rows.series(compute)
        return self._frame_rows.predictions(exog.to_frame() if exog.ndim == 1 else exog, compute)

    @cached_property
    def _compact(self) -> CompactDensity:
        return self._without_rows()


def _on_dask(exog: Any) -> bool:
    return exog is None or is_partitioned(exog)


def _at_rows(method: Callable[..., Array], rows: Any) -> Array:
    return method(rows.points)
