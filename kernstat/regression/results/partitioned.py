"""The results of a fit to a Dask frame."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Chunk, Points
from kernstat.common.lazy import cached_property, properties
from kernstat.common.validation import choice
from kernstat.data.partitioned.source import Rows
from kernstat.data.values.columns import is_partitioned
from kernstat.exceptions import unsupported
from kernstat.inference.family import Response
from kernstat.regression.compact.results import BY_ROW, SUMMED, CompactResults, Statistics
from kernstat.regression.results.results import LocalResults
from kernstat.storage import Stored, StoredWithoutRows

# What sums over the rows give, with the members that a fit keeps without its rows.
_SHARED = {*SUMMED, *dir(CompactResults), *Statistics.__annotations__} - {*BY_ROW}
_MEMBERS = {name for name in dir(LocalResults) if not name.startswith("_")}


class Carried(NamedTuple):
    """What gives the sum of a model's terms on a worker: at the rows of its data, and anywhere."""

    at_rows: Callable[[Points], Array]
    anywhere: Callable[[Points], Array]


@properties(_MEMBERS - _SHARED, lambda results, name: unsupported(name))
@properties(_MEMBERS & _SHARED, lambda results, name: getattr(results._inner, name))
class PartitionedRegression(StoredWithoutRows):
    """The results of a regression whose rows stay in a Dask frame.

    They have the statistics, `params`, `terms`, `summary`, `plot`, `selection`, `extremum` and
    tests of the same fit in memory, and the members below. Any other raises an error that names it.

    Attributes
    ----------
    model : PartitionedModel
        The model that was fitted.
    """

    def __init__(self, model: Any, rows: Rows, inner: Any, carried: Carried | None = None) -> None:
        self.model, self._source_rows, self._inner = model, rows, inner
        self._carried = carried or Carried(*[replace(inner._estimation.fit).predict] * 2)
        self._family = inner._estimation.loss.link

    def _without_rows(self) -> Stored:
        return self._inner._without_rows()

    def __repr__(self) -> str:
        inner = self._inner
        return f"<{type(inner).__name__} of {repr(self.model)[1:-1]}, {inner.nobs} rows>"

    @cached_property
    def fittedvalues(self) -> Any:
        """The fit at each row, as a lazy Dask Series. It is NaN in the rows that were dropped."""
        return self._source_rows.series(partial(_mean, self._carried.at_rows, self._family))

    @cached_property
    def resid(self) -> Any:
        """The response less the fit, as a lazy Dask Series."""
        return self._source_rows.series(partial(_resid, self._carried.at_rows, self._family))

    def predict(self, exog: Any = None, **options: Any) -> Any:
        """Return the fit at some points.

        Parameters
        ----------
        exog : DataFrame, dict, array_like or Dask DataFrame, optional
            The points; by default the rows of the data. For those, or for a Dask frame, the
            result is a lazy Dask Series.
        **options
            As in memory, but for `others`. A lazy result takes `which`, and for another frame
            `offset` and `exposure`.

        Returns
        -------
        Series, ndarray or Dask Series
        """
        _refuse(options, others=None)
        if not (exog is None or is_partitioned(exog)):
            return self._inner.predict(exog, **options)
        which = choice("which", options.pop("which", "mean"), ("mean", "linear"))
        family = self._family if which == "mean" else None
        offsets = {} if exog is None else {k: options.pop(k, None) for k in ("offset", "exposure")}
        _refuse(options, **dict.fromkeys(options) | {"deriv": 0})
        if exog is None:
            return self._source_rows.series(partial(_mean, self._carried.at_rows, family))
        compute = partial(_mean, self._carried.anywhere, family)
        return self._source_rows.predictions(exog, compute, **offsets)

    def get_prediction(self, exog: Any = None, **options: Any) -> Any:
        """Return the fit at some points in memory, with its intervals, as in memory."""
        if exog is None or is_partitioned(exog):
            unsupported("get_prediction for every row", "Give the points as a pandas frame")
        _refuse(options, others=None)
        return self._inner.get_prediction(exog, **options)

    def conf_band(self, exog: Any = None, **options: Any) -> Any:
        """Return a simultaneous band by the tube formula, as in memory."""
        _refuse(options, method="tube")
        return self._inner.conf_band(exog, **options)


def _refuse(options: dict[str, Any], /, **only: Any) -> None:
    for name, value in only.items():
        if np.ndim(given := options.get(name, value)) or given != value:
            unsupported(f"{name}={given!r}")


def _mean(terms: Callable[[Points], Array], family: Response | None, rows: Any) -> Array:
    eta = terms(rows.points) + (0 if rows.offset is None else rows.offset)
    return eta if family is None else family.in_range(family.mean(eta))


def _resid(terms: Callable[[Points], Array], family: Response | None, rows: Chunk) -> Array:
    return rows.y - _mean(terms, family, rows)
