"""The leading terms of the bias and the variance, as a table."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.validation import choice
from kernstat.inference.asymptotics import leading_terms
from kernstat.regression.estimation import Estimation
from kernstat.regression.results.band import with_predictors
from kernstat.selection.select import Request, select
from kernstat.smoothers.kernels import equivalent_kernel
from kernstat.smoothers.pilots import smooth_part


def asymptotic_table(estimation: Estimation, exog: Any, design: str) -> pd.DataFrame:
    """Estimate them from a pilot of higher degree, whose span is selected."""
    random = choice("design", design, ("random", "fixed")) == "random"
    (fit, rows), inference = estimation.one_smooth("asymptotics()"), estimation.inference
    plain = smooth_part(fit.working)
    order = equivalent_kernel(estimation.options.kernel, estimation.options.degree)[0]
    if not plain.base.on_line or plain.base.max_degree <= order + 1:
        raise ValueError(
            f"asymptotics() needs one numeric predictor, with {order + 3} distinct values or "
            "more, and no factor."
        )
    query = estimation.grid(exog)
    assert query.at is not None
    rough = replace(plain, base=plain.base.with_span(1.0, degree=order + 1, widened=True))
    request = Request("aicc", "span", (), np.array([True]))
    chosen = select(rough, request, estimation.errors.in_order(rows))
    variance = inference.noise_variance(query.at)[0] * inference.covariance.inflation
    pilot = rough.base.but(window=chosen.window)
    terms = leading_terms(plain.base, pilot, plain.y, query.at, np.asarray(variance), random)
    return with_predictors(estimation.data, query, terms)
