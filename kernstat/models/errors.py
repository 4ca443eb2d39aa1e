"""Validate the arguments of `fit` into a model of the errors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernstat.data import Dataset
from kernstat.inference.errors import COV_TYPES, ErrorModel
from kernstat.validation import choice, flag, reject_unknown, whole_number


def error_model(
    data: Dataset, cov_type: str | None, cov_kwds: Any, bias_correction: bool
) -> ErrorModel:
    """Return what `fit` was asked to assume, with any groups in the caller's order."""
    if cov_type is None:
        cov_type = "HAC" if len(data.names) == 1 and data.numeric[0].is_time else "local"
    spellings = {name.lower(): name for name in COV_TYPES}
    cov_type = choice("cov_type", spellings.get(str(cov_type).lower(), cov_type), COV_TYPES)
    if cov_kwds is not None and not isinstance(cov_kwds, Mapping):
        raise TypeError(f"cov_kwds must be a dict, such as {{'groups': 'id'}}, not {cov_kwds!r}.")
    keywords = cov_kwds or {}
    valid = {"cluster": ["groups"], "HAC": ["maxlags"]}.get(cov_type, [])
    reject_unknown(keywords, valid, f"key in cov_kwds for cov_type={cov_type!r}:")
    groups = maxlags = None
    if cov_type == "cluster":
        if keywords.get("groups") is None:
            raise ValueError("cov_type='cluster' needs cov_kwds={'groups': a column or its name}.")
        groups = data.groups(keywords["groups"])
        if groups.max() < 1:
            raise ValueError("cov_type='cluster' needs at least 2 groups, but there is 1.")
    if cov_type == "HAC":
        groups = np.unique(data.points.x[:, data.clock], return_inverse=True)[1]
        if keywords.get("maxlags") is not None:
            most = min(groups.max(), 200_000_000 // data.nobs)
            maxlags = whole_number("maxlags", keywords["maxlags"], 0, most)
    return ErrorModel(cov_type, flag("bias_correction", bias_correction), groups, maxlags)
