"""The fit at some points, set against that at others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.validation import choice
from kernstat.inference.contrasts import contrast
from kernstat.inference.family import Response
from kernstat.inference.target import Target
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.scales import Affine, Scale
from kernstat.regression.results.band import aligned
from kernstat.regression.results.prediction import Prediction
from kernstat.regression.results.query import Query
from kernstat.smoothers.base import Deriv


class _Ratio(Scale):
    """The scale of a ratio, from that of its logarithm."""

    def value(self, estimate: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(estimate)

    def error(self, estimate: Array, se: Array) -> Array:
        return se * self.value(estimate)

    def limits(self, estimate: Array, se: Array, critical: Array | float) -> tuple[Array, Array]:
        low, high = super().limits(estimate, se, critical)
        return self.value(low), self.value(high)


def check_alone(versus: Any, compare: str = "link", **others: Any) -> None:
    """Refuse the options that do not go with `versus`, or that need it."""
    choice("compare", compare, ("link", "difference", "ratio"))
    if versus is None and compare != "link":
        raise ValueError(f"compare={compare!r} needs versus, the points to compare with.")
    for name, value in others.items():
        if versus is not None and value is not None:
            raise ValueError(f"versus does not go with {name}. Leave one of them out.")


def compared(
    estimation: Estimation,
    first: Query,
    second: Query,
    deriv: Deriv,
    compare: str = "link",
    response: Response | None = None,
) -> Prediction:
    """Return the comparison of two queries. `response` is None where the link is the identity."""
    if deriv.order and compare != "link":
        raise ValueError("Slopes are compared on the link scale. Leave out compare or deriv.")
    query, other = aligned(first, second)
    if not query.at:
        raise ValueError("A comparison needs at least one row that is complete in exog and versus.")
    offsets = np.array([query.offset, other.offset]) * (not deriv.order)

    def transform(values: Array) -> tuple[Array, Array]:
        values, slopes = values + offsets, np.ones_like(values)
        if response is not None and compare != "link":
            if compare == "ratio" and response.is_log:
                return values, slopes
            values, slopes = response.mean(values), response.slope(values)
        if compare != "ratio":
            return values, slopes
        if (values <= 0).any():
            raise ValueError("A ratio needs positive means. Use compare='difference'.")
        return np.log(values), slopes / values

    inference = estimation.inference
    spreads = contrast(inference, Target(query.at, deriv, other.at), transform)
    scale = _Ratio() if compare == "ratio" else Affine()
    return Prediction(inference, replace(query, versus=other.at), deriv, scale, 1.0, spreads)
