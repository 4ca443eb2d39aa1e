"""Simultaneous bands as tables."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernstat.arrays import Array, Points
from kernstat.data import Dataset
from kernstat.inference import bands
from kernstat.inference.bands import Target
from kernstat.inference.pointwise import Inference
from kernstat.results.prediction import Scale
from kernstat.results.query import Query
from kernstat.smoothers.base import Deriv

COLUMNS = ("mean", "corrected", "lower", "upper")


def paired(first: Query, second: Query) -> tuple[Query, Points]:
    """Return the rows that are complete in both of two queries; one row pairs with them all."""
    assert first.at is not None and second.at is not None and second.valid is not None
    valid = np.ones(len(first.at), dtype=bool) if first.valid is None else first.valid
    if len(second.valid) not in (1, len(valid)):
        raise ValueError(
            f"versus must have one row, or as many as exog ({len(valid)}), not {len(second.valid)}."
        )
    both = valid & second.valid
    place = np.broadcast_to(np.cumsum(second.valid) - 1, len(valid))[both]
    offsets = [
        q.offset if q.offset is not None else np.zeros(len(q.at or ())) for q in (first, second)
    ]
    kept = both[valid]
    offset = offsets[0][kept] - offsets[1][place]
    return replace(first, at=first.at[kept], valid=both, offset=offset), second.at[place]


def band_table(
    inference: Inference,
    data: Dataset,
    query: Query,
    deriv: Deriv,
    versus: Points | None,
    scale: Scale,
    alpha: float,
    bootstrap: tuple[np.random.Generator, int] | None,
) -> pd.DataFrame:
    """Return the band at the points of a query, by the bootstrap if its settings are given."""
    assert query.at is not None
    if not len(query.at):
        raise ValueError("A band needs at least one complete row in exog, and in any versus.")
    fit, target = inference.fit, Target(query.at, deriv, versus)
    smoother = inference.centre(deriv, target.apart)
    spread = inference.centred(smoother, query.at, deriv)
    centre, variance = spread.value, spread.variance
    if versus is None:
        mean = fit.predict(query.at, deriv)
    else:
        apart = fit.with_window(fit.base.unpooled(target.apart).window) if target.apart else fit
        mean = apart.predict(query.at, deriv) - apart.predict(versus, deriv)
        centre = centre - smoother.apply(versus, fit.working.y, deriv)
        variance = target.variance(inference.covariance, smoother)
    centre = np.where(np.isnan(mean), np.nan, centre) if inference.errors.bias_correction else mean
    query.warn_if_sparse(fit.base, mean, gaps=False)
    df = _typical_df(spread.df)
    level = bands.working_alpha(inference, alpha)
    if bootstrap:
        critical = bands.bootstrap_critical_value(
            inference, smoother, target, df, level, *bootstrap
        )
    else:
        critical = bands.critical_value(inference, smoother, target, df, level)
    limits = scale.limits(centre, np.sqrt(variance), critical)
    values = [scale.value(mean), scale.value(centre), *limits]
    table = with_predictors(data, query, dict(zip(COLUMNS, values, strict=True)))
    table.attrs.update(critical_value=float(critical), alpha=alpha)
    return table


def with_predictors(data: Dataset, query: Query, columns: dict[str, Array]) -> pd.DataFrame:
    """Return a table of the predictors at a query's points, then some columns."""
    assert query.at is not None
    shown: Any = data.decode(query.at)
    if query.valid is not None and not query.valid.all():
        shown = shown.set_axis(np.flatnonzero(query.valid)).reindex(range(len(query.valid)))
    table = {f"{name}_exog" if name in columns else name: shown[name].array for name in shown}
    table |= {name: query.expand(values) for name, values in columns.items()}
    return pd.DataFrame(table, query.index, copy=False)


def _typical_df(df: Array) -> float:
    known = df[~np.isnan(df)]
    inverse = np.mean(1 / known) if len(known) else np.nan
    return float(1 / inverse) if inverse else np.inf
