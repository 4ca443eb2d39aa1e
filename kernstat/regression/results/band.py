"""Simultaneous bands as tables."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.common.validation import check_alpha, choice
from kernstat.data import Dataset
from kernstat.inference.bands import Bootstrap
from kernstat.inference.contrasts import Target
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.scales import Scale
from kernstat.regression.results.query import Query
from kernstat.smoothers.base import Deriv

COLUMNS = ("mean", "corrected", "lower", "upper")


def paired(first: Query, second: Query) -> tuple[Query, Points]:
    """Return the `aligned` queries as one with the difference of their offsets, and points."""
    query, other = aligned(first, second)
    assert query.offset is not None and other.offset is not None and other.at is not None
    return replace(query, offset=query.offset - other.offset), other.at


def aligned(first: Query, second: Query) -> tuple[Query, Query]:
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
    return (
        replace(first, at=first.at[kept], valid=both, offset=offsets[0][kept]),
        Query(second.at[place], offset=offsets[1][place]),
    )


def read_method(method: str, alpha: float, seed: Any, draws: int) -> Bootstrap | None:
    """Return the bootstrap that a user asks for, or None for the tube formula."""
    check_alpha(alpha)
    if choice("method", method, ("tube", "bootstrap")) == "tube":
        return None
    if not isinstance(draws, int | np.integer) or draws * alpha < 1:
        raise ValueError(f"draws must be a whole number, at least 1/alpha, not {draws!r}.")
    return np.random.default_rng(seed), draws


def band_table(
    estimation: Estimation,
    query: Query,
    deriv: Deriv,
    scale: Scale,
    alpha: float,
    versus: Points | None = None,
    bootstrap: Bootstrap | None = None,
) -> pd.DataFrame:
    """Return a band on the rows of a query."""
    if not query.at:
        raise ValueError("A band needs at least one complete row in exog, and in any versus.")
    band = estimation.band(Target(query.at, deriv, versus), alpha, bootstrap)
    estimation.warn_if_sparse(query, band.mean, gaps=False)
    limits = scale.limits(band.centre, band.se, band.critical)
    values = [scale.value(band.mean), scale.value(band.centre), *limits]
    table = with_predictors(estimation.data, query, dict(zip(COLUMNS, values, strict=True)))
    table.attrs.update(critical_value=band.critical, alpha=alpha)
    return table


def with_predictors(data: Dataset, query: Query, columns: dict[str, Array]) -> pd.DataFrame:
    """Return a table of the predictors at a query's points, then some columns."""
    assert query.at is not None
    shown: Any = data.decode(query.at)
    if query.valid is not None and not query.valid.all():
        shown = shown.set_axis(np.flatnonzero(query.valid)).reindex(range(len(query.valid)))
    table = {
        f"{name}_exog" if name in columns else name: each.array for name, each in shown.items()
    }
    table |= {name: query.expand(values) for name, values in columns.items()}
    return pd.DataFrame(table, query.index, copy=False)
