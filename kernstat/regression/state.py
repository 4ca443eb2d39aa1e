"""A model's options as plain data."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.data import Dataset
from kernstat.regression.options import Options
from kernstat.regression.results.bandwidth import BandwidthFunction
from kernstat.regression.results.families import pack_family, unpack_family
from kernstat.smoothers.windows import Smooth, Widths


def pack_options(given: dict[str, Any], options: Options, data: Dataset) -> dict[str, Any]:
    """Return the keywords that rebuild a model, with any function apart under "functions"."""
    window, size = options.window, options.size
    names = np.array([variable.name for variable in data.numeric])
    keywords: dict[str, Any] = {
        # Naming the degree of a damped fit would ask for a plain one.
        "degree": None
        if options.selector and given["degree"] is None and isinstance(window, Smooth)
        else options.degree,
        "kernel": options.kernel.name,
        "parametric": names[~options.measured].tolist(),
        "factor_bandwidth": {
            factor.name: window.lambdas[j]
            for j, factor in enumerate(data.factors)
            if j not in options.free_lambdas
        },
        "robust_iter": options.robust_iter,
        "exact": options.exact,
    }
    state: dict[str, Any] = {"options": keywords, "functions": {}}
    if options.target_df is not None:
        keywords["target_df"] = options.target_df
    elif options.selector or size == "span":
        keywords[size] = options.selector or window.span
    elif isinstance(window.bandwidth, np.ndarray):
        keywords[size] = window.bandwidth[options.measured].tolist()
    elif isinstance(window.bandwidth, Widths):
        state["widths"] = (window.bandwidth.knots, window.bandwidth.widths)
    else:
        state["functions"][size] = given[size]
    if "family" in given:
        state["family"] = pack_family(given["family"])
    return state


def unpack_options(state: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """Return the keywords that `pack_options` stored."""
    keywords = {**state["options"], **state["functions"]}
    if "widths" in state:
        keywords["bandwidth"] = BandwidthFunction(Widths(*state["widths"]), data.numeric[0])
    if "family" in state:
        keywords["family"] = unpack_family(state["family"])
    return keywords
