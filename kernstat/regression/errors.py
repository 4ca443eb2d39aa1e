"""Validate the arguments of `fit` into a model of the errors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.validation import choice, flag, reject_unknown, whole_number
from kernstat.data import Dataset
from kernstat.data.build import named_columns
from kernstat.data.clock import find_clock, find_series
from kernstat.data.values.columns import is_partitioned
from kernstat.inference.errors import ErrorModel
from kernstat.inference.estimators import ESTIMATORS


def read_cov_type(cov_type: Any, cov_kwds: Any) -> tuple[Any, Mapping[str, Any]]:
    """Return any `cov_type` in its own spelling, and its keywords."""
    if cov_type is not None:
        spellings = {name.lower(): name for name in ESTIMATORS}
        cov_type = choice(
            "cov_type", spellings.get(str(cov_type).lower(), cov_type), list(ESTIMATORS)
        )
    if cov_kwds is not None and not isinstance(cov_kwds, Mapping):
        raise TypeError(f"cov_kwds must be a dict, such as {{'groups': 'id'}}, not {cov_kwds!r}.")
    valid = {"cluster": ["groups"], "HAC": ["time", "maxlags"]}.get(cov_type, [])
    reject_unknown(cov_kwds or {}, valid, f"key in cov_kwds for cov_type={cov_type!r}:")
    return cov_type, cov_kwds or {}


def error_model(
    data: Dataset,
    cov_type: str | None,
    cov_kwds: Any,
    bias_correction: bool,
    periodic: Sequence[bool] = (),
) -> ErrorModel:
    """Return what `fit` was asked to assume, with any groups in the caller's order."""
    series = (
        find_series(data, periodic) if cov_type is None or str(cov_type).upper() == "HAC" else None
    )
    cov_type, keywords = read_cov_type(cov_type or ("HAC" if series else "local"), cov_kwds)
    if data.sampled and cov_type == "nonrobust":
        raise ValueError(
            "cov_type='nonrobust' takes weights as precisions, which sampling_weights are not. "
            "Leave cov_type out."
        )
    groups = maxlags = time = None
    if cov_type == "cluster":
        groups = _clusters(data, keywords.get("groups"))
    if cov_type == "HAC":
        time, groups = find_clock(data, keywords.get("time"), series)
        if groups.max() < 1:
            raise ValueError(f"cov_type='HAC' needs at least 2 times, but {time} has 1.")
        if keywords.get("maxlags") is not None:
            most = min(groups.max(), 200_000_000 // data.nobs)
            maxlags = whole_number("maxlags", keywords["maxlags"], 0, most)
    corrects = flag("bias_correction", bias_correction)
    return ErrorModel(cov_type, corrects, groups, maxlags, time=time, sampled=data.sampled)


def cluster_ways(groups: Any, nobs: int = 4) -> list[Any]:
    """Return the labels of each way of clustering some number of rows."""
    if groups is None:
        raise ValueError("cov_type='cluster' needs cov_kwds={'groups': a column or its name}.")
    if isinstance(groups, list | tuple) and 0 < len(groups) < min(nobs, 4):
        ways = list(groups)
    elif is_partitioned(groups):
        ways = [groups[name] for name in groups.columns] if groups.ndim == 2 else [groups]
    elif len(getattr(groups, "shape", ())) == 2:
        ways = list(named_columns(groups, "groups", "groups").values())
    else:
        ways = [groups]
    if len(ways) > 2:
        raise ValueError(f"Clusters can go one way or two, but groups gives {len(ways)}.")
    return ways


def _clusters(data: Dataset, groups: Any) -> Array:
    codes = [data.groups(way) for way in cluster_ways(groups, len(data.points))]
    if min(each.max() for each in codes) < 1:
        raise ValueError("cov_type='cluster' needs at least 2 groups, but there is 1.")
    return codes[0] if len(codes) == 1 else np.column_stack(codes)
