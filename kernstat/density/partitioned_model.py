"""Estimate the density of one variable of a Dask frame, on the values that stand in for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernstat.common.validation import flag
from kernstat.data.partitioned.source import Source
from kernstat.density.partitioned_results import PartitionedDensity, PooledDensity
from kernstat.density.pooled import pool_levels
from kernstat.density.sample import effective_rows
from kernstat.regression.partitioned.model import Job, PartitionedModel

# The summary and the plots find quantiles among so many order statistics, shared by the levels.
RULER_ROWS = 200_000


def density_model(build: Callable[..., Any], frame: Any, options: dict[str, Any]) -> Any:
    """Return the model of a Dask frame. `build` makes that of a table or a `Source`."""
    return PartitionedModel(partial(_build, build), frame, options, _fit, PartitionedDensity)


def _build(build: Callable[..., Any], source: Source, **options: Any) -> Any:
    cure = "Take one at a time, or fit in memory, to data.compute() or a sample"
    source.most_axes = 1, "A joint or conditional density of {} variables", cure
    return build(source, **options)


def _fit(job: Job) -> tuple[PooledDensity]:
    specification, sample = job.model.specification, job.model.data
    corrects = flag("bias_correction", job.keywords["bias_correction"])
    levels = pool_levels(job.rows.total, specification, sample.points, job.source.survey.nobs)
    counts = [level.counted.counts.sum() for level in levels]
    densities = [specification.choose(x, w, counted) for x, w, counted in levels]
    shown = [
        (
            level.ruler(
                int(min(count, max(RULER_ROWS * count / sum(counts) // 100, 10) * 100 + 1))
            ),
            None if sample.weights is None else effective_rows(level.weights, level.counted),
        )
        for level, count in zip(levels, np.rint(counts), strict=True)
    ]
    return (PooledDensity(job.data(sum(counts)), specification, densities, corrects, shown),)
