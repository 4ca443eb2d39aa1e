"""Fit a discontinuity to a Dask frame, on the entries that stand in for its rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Points
from kernstat.common.validation import flag
from kernstat.discontinuity.checks import MULTIPLES
from kernstat.discontinuity.pooled import Place, Pool
from kernstat.discontinuity.results import DiscontinuityResults
from kernstat.exceptions import unsupported
from kernstat.inference.errors import ErrorModel
from kernstat.regression.partitioned.model import Job


def fit_jump(job: Job) -> tuple[DiscontinuityResults]:
    """Return the results on the stand-ins."""
    design, data, cov_type = job.model.specification, job.model.data, job.keywords["cov_type"]
    corrects = flag("bias_correction", job.keywords["bias_correction"])
    errors = ErrorModel(job.model._cov_type_for(data, cov_type), corrects)
    if (count := len(data.linear_names)) > sizes.MAX_JUMP_COVARIATES:
        unsupported(f"A discontinuity with {count} columns of covariates", "Use fewer")
    if cov_type == "HAC" and not data.numeric[0].is_time:
        unsupported("cov_type='HAC', where the score is no time,", "Cluster by blocks of time")

    responses = [each for each in (data.y, data.treatment) if each is not None]
    centres = [
        np.quantile(v, 0.5, method="lower") for v in (*responses, *data.points.columns.each())
    ]
    unit = 1.0 if data.weights is None else data.weights.mean()
    place = Place(design.cutoff, 0.0, np.array(centres, float), len(responses), unit)
    pool = Pool(job.rows.total, place, design.kernel, design.settings, errors, MULTIPLES)
    (counted,) = pool.count([place])

    # Only all the rows at some scores can show that they are a series.
    sides = counted["below"], counted["above"]
    scores = Points.numeric(np.concatenate([side.values for side in sides]))
    repeats = np.concatenate([side.sums[0] for side in sides]).astype(int)
    nearest = data.but(points=scores, repeats=repeats, nobs=repeats.sum())
    errors = replace(errors, cov_type=job.model._cov_type_for(nearest, cov_type))
    (sample,) = replace(pool, errors=errors).samples([place], [counted])

    model = job.model._with_dataset(job.data(sample.nobs))
    return (DiscontinuityResults(model, errors, design.settings, sample),)
