"""A discontinuity's checked options, and the way between them and the user's terms."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from kernstat.data import Dataset, Numeric
from kernstat.discontinuity.jump import Settings
from kernstat.discontinuity.sample import Pair, Sample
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

    def sample(self, errors: ErrorModel) -> Sample:
        """Return the rows in order of their score, each as often as its frequency."""
        data, x = self.data, self.data.points.x[:, 0]
        order = np.argsort(x)
        if data.repeats is not None:
            order = np.repeat(order, data.repeats[order])
        groups = None if errors.groups is None else errors.groups[order]
        return Sample(
            x[order] - self.cutoff,
            np.array([each[order] for each in (data.y, data.treatment) if each is not None]),
            np.asarray(data.points.linear[order]).T,
            None if data.weights is None else data.weights[order] / data.weights.mean(),
            replace(errors, groups=groups),
            self.kernel,
        )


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
