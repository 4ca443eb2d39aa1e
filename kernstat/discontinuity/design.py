"""A discontinuity's checked options, and the way between them and the user's terms."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.data import Dataset, Numeric
from kernstat.data.build import named_columns
from kernstat.data.clock import find_series
from kernstat.data.values.columns import is_text, missing_rows
from kernstat.data.variables import Factor, Value, as_floats
from kernstat.discontinuity.bandwidths import Settings
from kernstat.discontinuity.sample import Pair, Sample, Source
from kernstat.inference.errors import ErrorModel
from kernstat.smoothers.kernels import Kernel


@dataclass(frozen=True, eq=False)
class Design:
    """The data, the cutoff in their floats, the options, and the name of any treatment.

    `sign` is -1 where the treated side lies below the cutoff. As in a `Sample`, the pairs of
    `settings` then begin with the side above.
    """

    data: Dataset
    cutoff: float
    kernel: Kernel
    settings: Settings
    treatment: str
    sign: int = 1

    @property
    def score(self) -> Numeric:
        """The running variable."""
        return self.data.numeric[0]

    def shown(self, widths: Pair | None) -> Any:
        """Return a bandwidth in the user's terms; a pair if the sides differ."""
        assert widths
        below, above = map(self.score.show_width, widths[:: self.sign])
        return below if below == above else (below, above)

    def widths(self, value: Any, option: str = "bandwidth") -> Pair | None:
        """Return a user's bandwidth, or pair of them, as one for each side."""
        return read_widths(self.score, value, option, self.sign)

    def distance(self, scores: Any) -> Any:
        """Return how far some scores lie from the cutoff, towards the treated side."""
        return scores - self.cutoff if self.sign > 0 else self.cutoff - scores

    def in_memory(self, errors: ErrorModel, responses: Array | None = None) -> Source:
        """Return the rows in order of their score; or other `responses`, where none is missing."""
        data, x = self.data, self.distance(self.data.points.x[:, 0])
        order, own = np.argsort(x), [each for each in (data.y, data.treatment) if each is not None]
        if responses is None:
            columns, count = np.array([*own, *data.points.columns.each()], float), len(own)
        else:
            columns, count = responses, len(responses)
            order = order[~np.isnan(responses.sum(axis=0)[order])]
        counts = mass = None if data.repeats is None else data.repeats[order] * 1.0
        if data.weights is not None:
            mass = data.weights[order] / data.weights.mean() * (1 if counts is None else counts)
        labels = [] if errors.groups is None else errors.ways()
        ways = tuple((np.arange(codes.max() + 1), codes[order].astype(np.intp)) for codes in labels)
        levels = None if data.points.absorbed is None else data.points.absorbed[order]
        x, columns = x[order], columns.take(order, axis=1)
        sample = Sample(x, columns, count, self.kernel, errors, mass, counts, ways=ways)
        sample = replace(sample, sign=self.sign, levels=levels)
        return Source(sample, x, [len(keys) for keys, _ in ways])


def read_columns(data: Dataset, given: Any) -> dict[str, Array]:
    """Return some columns or their names as floats in the rows used; a factor as each level's."""
    if isinstance(given, Real):
        raise TypeError(f"The first argument is the columns to test. Write alpha={given}.")
    given = [given] if isinstance(given, str) else given
    are_names = isinstance(given, list | tuple | pd.Index) and all(
        isinstance(g, str) for g in given
    )
    named = {name: name for name in given} if are_names else named_columns(given, "columns", "z")
    if not named:
        raise ValueError("columns is empty. Name at least one.")
    found = {}
    for name, values in named.items():
        column = data.column(values, "columns")
        if is_text(column) or isinstance(column, pd.Categorical):
            missing = missing_rows(column)
            factor = Factor.learn(name, Value(column[~missing]))
            codes = np.where(missing, np.nan, factor.encode(column))
            # The first of two levels would repeat the other's test.
            for j, level in [*enumerate(factor.levels)][len(factor.levels) == 2 :]:
                found[f"{name}[{level}]"] = np.where(missing, np.nan, codes == j)
        else:
            found[name] = as_floats(column, name)
            if np.isinf(found[name]).any():
                raise ValueError(f"{name!r} holds infinite values. Make them missing.")
    return found


def cov_type_for(data: Dataset, cov_type: str | None) -> str:
    """Return the covariance type that was asked for, or else the default for some rows."""
    if cov_type is None and find_series(data):
        # A few dates with many rows each are a coarse score, and too short a series.
        values = len(np.unique(data.points.x))
        cov_type = "local" if values < min(sizes.DISCRETE_VALUES, data.nobs) else "HAC"
    if cov_type == "nonrobust":
        raise ValueError(
            "cov_type='nonrobust' takes one variance for both sides, which a treatment may "
            "change. Leave cov_type out, or use 'HC0'."
        )
    return cov_type or "local"


def read_cutoff(variable: Numeric, value: Any) -> float:
    """Return a user's cutoff as a float of the running variable."""
    if value is None:
        if variable.is_time and not isinstance(variable.decode(0.0), pd.Timedelta):
            raise TypeError(f"{variable.name!r} holds dates, so give cutoff=, as in '2020-03-01'.")
        value = pd.Timedelta(0) if variable.is_time else 0
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if pd.api.types.is_list_like(value) or is_number == variable.is_time:
        wanted = "date or duration" if variable.is_time else "number"
        raise TypeError(f"The cutoff of {variable.name!r} must be one {wanted}, not {value!r}.")
    cutoff = float(variable.encode([value])[0])
    if not math.isfinite(cutoff):
        raise ValueError(f"The cutoff must be finite, not {value!r}.")
    return cutoff


def read_widths(variable: Numeric, value: Any, option: str, sign: int) -> Pair | None:
    """Return a user's bandwidth, or pair of them, as those of the untreated side and the other."""
    if value is None or (isinstance(value, str) and value == "auto"):
        return None
    values = list(value) if pd.api.types.is_list_like(value, allow_sets=False) else [value] * 2
    if len(values) != 2:
        raise ValueError(f"{option} must be one width, or two: below and above the cutoff.")
    first, second = (variable.width(each, option) for each in values[::sign])
    return first, second
