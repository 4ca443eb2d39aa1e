"""One fit to a Dask frame, and what its sample and its first pass tell of the errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Chunk, Points
from kernstat.common.lazy import cached_property
from kernstat.data import Dataset
from kernstat.data.clock import Ticks, find_series, possible_times
from kernstat.data.partitioned.source import Rows, Source
from kernstat.data.partitioned.sums import Sums
from kernstat.exceptions import unsupported
from kernstat.inference.errors import ErrorModel
from kernstat.inference.ties import Distinct
from kernstat.regression.partitioned.scores import Likelihood, heavy_factor


class Census(NamedTuple):
    """Counts the lowest values of some possible `times`, and if wanted the `copies` of rows."""

    times: list[Ticks]
    copies: bool

    def measure(self, chunk: Chunk) -> Sums:
        """Return the counts in some rows."""
        sums = Sums({each.key: each.earliest(chunk.points, chunk.counts) for each in self.times})
        if self.copies:
            sums["distinct"] = Distinct.of(chunk.points, chunk.y, chunk.counts)
        return sums


@dataclass(frozen=True, eq=False)
class Job:
    """One call of `fit`.

    Attributes
    ----------
    model : model
        The model, as built on the sample.
    source, rows : Source, Rows
        The frame, and its rows with any clusters.
    keywords : dict
        The arguments of `fit` but for `cov_kwds`, with their defaults.
    """

    model: Any
    source: Source
    rows: Rows
    keywords: dict[str, Any]

    def data(self, nobs: float) -> Dataset:
        """Return the sample's dataset, with the counts of all the rows."""
        missing, weightless = self.source.survey.tally[1:3].tolist()
        return self.model.data.but(n_total=round(nobs), n_missing=missing, n_zero_weight=weightless)

    @cached_property
    def counts(self) -> Array:
        """How many of the rows each of the sample stands for, up to a common factor."""
        repeats = self.model.data.repeats
        return self._copies if repeats is None else self._copies * repeats

    @property
    def _copies(self) -> Array:
        assert self.rows.copies is not None
        return self.rows.copies

    def weighted(self) -> Dataset:
        """Return the sample with the weights under which it stands for all the rows."""
        sample = self.model.data
        weights = self.counts if sample.weights is None else self.counts * sample.weights
        return sample.but(weights=weights, repeats=None)

    # The structure of the errors

    @property
    def is_clustered(self) -> bool:
        """Whether the rows are in clusters."""
        return self.keywords["cov_type"] == "cluster"

    @cached_property
    def possible_times(self) -> list[Ticks]:
        """The predictors that may be the time of a series, whose lowest values must be counted."""
        if self.keywords["cov_type"] not in (None, "HAC"):
            return []
        return possible_times(self.model.data, self.model.specification.periodic)

    @cached_property
    def census(self) -> Census:
        """What the first pass counts. Without ties there can be no copies."""
        data = self.model.data
        wanted = self.keywords["cov_type"] in (None, "local") and bool(data.numeric)
        return Census(self.possible_times, wanted and self.rows_per_place(data.points) > 1)

    def rows_per_place(self, points: Points, rows: Array | slice = slice(None)) -> float:
        """Return how many rows share a value of some predictors, given those in the sample."""
        share = min(self._copies.sum() / self.source.survey.nobs, 1.0)
        drawn = Distinct(points[rows], self.model.data.y[rows], np.ceil(self.counts[rows]), share)
        return drawn.per_place()

    def heavy(self, likelihood: Likelihood, predict: Callable[[Points], Array]) -> float:
        """Return the `heavy_factor` of the sample's residuals about a fit."""
        data = self.model.data
        if data.weights is None and data.offset is None:
            return 1.0
        chunk = Chunk(data.points, data.y, data.weights, self.counts, data.offset, None, ())
        scores = likelihood.scores(chunk, np.nan_to_num(predict(data.points)))
        return float(heavy_factor(scores.heaviness())[0])

    def errors(self, sums: Sums) -> tuple[ErrorModel, Ticks | None]:
        """Return the model of the errors as in memory, without its groups, and any time."""
        cov_type, data, time = self.keywords["cov_type"], self.model.data, None
        if self.possible_times:
            time = find_series(data, self.model.specification.periodic, sums)
            time = time or (self.possible_times[0] if cov_type else None)
        if cov_type == "HAC" and time is None:
            unsupported("cov_type='HAC', where time is no predictor,", "Cluster by blocks of time")
        cov_type = "HAC" if time else cov_type or "local"
        grouped = cov_type in ("HAC", "cluster")
        keywords = self.keywords | {"cov_type": "local" if grouped else cov_type, "cov_kwds": None}
        errors = replace(
            self.model._error_model(**keywords),
            cov_type=cov_type,
            time=time and data.numeric[time.axis].name,
            copies=sums["distinct"].copies() if "distinct" in sums and not grouped else 1.0,
        )
        return errors, time

    def assumed(self, errors: ErrorModel, groups: Array | None) -> ErrorModel:
        """Return what a selector assumes of nodes in some `groups`."""
        return self.model._assumed(replace(errors, groups=groups), self.keywords["cov_type"])
