"""A discontinuity's checked options, and the way between them and the user's terms."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from kernstat import sizes
from kernstat.data import Dataset, Numeric
from kernstat.data.clock import find_series
from kernstat.discontinuity.bandwidths import Settings
from kernstat.discontinuity.sample import Pair, Sample, Source
from kernstat.inference.errors import ErrorModel
from kernstat.smoothers.kernels import Kernel


@dataclass(frozen=True, eq=False)
class Design:
    """The data, the cutoff in their floats, the options, and the name of any treatment."""

    data: Dataset
    cutoff: float
    kernel: Kernel
    settings: Settings
    treatment: str

    @property
    def score(self) -> Numeric:
        """The running variable."""
        return self.data.numeric[0]

    def shown(self, widths: Pair | None) -> Any:
        """Return a bandwidth in the user's terms; a pair if the sides differ."""
        assert widths
        below, above = map(self.score.show_width, widths)
        return below if below == above else (below, above)

    def in_memory(self, errors: ErrorModel) -> Source:
        """Return the rows in order of their score."""
        data, x = self.data, self.data.points.x[:, 0]
        order = np.argsort(x)
        responses = [each for each in (data.y, data.treatment) if each is not None]
        columns = np.array([*responses, *data.points.columns.each()], float).take(order, axis=1)
        counts = mass = None if data.repeats is None else data.repeats[order] * 1.0
        if data.weights is not None:
            mass = data.weights[order] / data.weights.mean() * (1 if counts is None else counts)
        labels = [] if errors.groups is None else errors.ways()
        ways = tuple((np.arange(codes.max() + 1), codes[order].astype(np.intp)) for codes in labels)
        x, count = x[order] - self.cutoff, len(responses)
        sample = Sample(x, columns, count, self.kernel, errors, mass, counts, ways=ways)
        return Source(sample, x, [len(keys) for keys, _ in ways])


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


def read_widths(variable: Numeric, value: Any, option: str) -> Pair | None:
    """Return a user's bandwidth, or pair of them, as one for each side."""
    if value is None or (isinstance(value, str) and value == "auto"):
        return None
    values = list(value) if pd.api.types.is_list_like(value, allow_sets=False) else [value] * 2
    if len(values) != 2:
        raise ValueError(f"{option} must be one width, or two: below and above the cutoff.")
    return variable.width(values[0], option), variable.width(values[1], option)
