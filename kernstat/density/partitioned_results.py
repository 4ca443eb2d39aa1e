"""The density of a variable of a Dask frame, and the form in which it is saved."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.data import Dataset
from kernstat.data.outline import from_outline, outline
from kernstat.data.values.columns import is_partitioned
from kernstat.density.results import KernelDensityResults
from kernstat.density.specification import DensitySpecification
from kernstat.density.tabulated import Tabulated
from kernstat.regression.results.compact import Compact, refuse
from kernstat.regression.results.compaction import ALPHA
from kernstat.regression.results.partitioned import PartitionedResults, in_memory
from kernstat.regression.results.query import Query
from kernstat.smoothers.kernels import get_kernel
from kernstat.storage.trust import rebuild_own

# A plot takes these quantiles for the rows. They are too many to be drawn as a rug.
_SHARES = (np.arange(1001) + 0.5) / 1001


class PooledDensity(KernelDensityResults):
    """A density whose rows are known only by some order statistics of each level."""

    def __init__(
        self,
        data: Dataset,
        specification: DensitySpecification,
        densities: list[Any],
        bias_correction: bool,
        shown: list[tuple[Array, float | None]],
    ) -> None:
        self._data, self._specification, self._densities = data, specification, densities
        self.bias_correction, self._shown_rows = bias_correction, shown

    def _level_rows(self) -> list[tuple[Array, float | None]]:
        return self._shown_rows


class CompactDensity(Compact, PooledDensity):
    """The density of a Dask frame, as `kernstat.load` returns it.

    It has the members of `KernelDensityResults`, which interpolate in a fine table. They need their
    points given, and the summary is that at an `alpha` of 0.05.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._state, (kernel, *options) = state, state["specification"]
        data = from_outline(state["data"]).but(nobs=state["nobs"])
        specification = DensitySpecification(1, get_kernel(kernel), *options)
        densities = [Tabulated(**each) for each in state["tables"]]
        PooledDensity.__init__(self, data, specification, densities, state["bias_correction"], [])

    def _level_rows(self) -> list[tuple[Array, float | None]]:
        return [(each.ppf(_SHARES)[:, None], None) for each in self._univariate("")]

    def _grid(self) -> Points:
        x, codes = self._state["grid"]
        return Points(x, codes, x[:, :0])

    def _query(self, exog: Any) -> tuple[Query, Points]:
        return refuse("A density without exog") if exog is None else super()._query(exog)

    def __repr__(self) -> str:
        return f"<KernelDensityResults of {self.nobs} rows, saved without them>"


class PartitionedDensity(PartitionedResults):
    """The density of one variable of a Dask frame.

    It has the members of `KernelDensityResults`, of which those below differ.
    """

    _members = (
        *("nobs", "bandwidth", "bias_correction", "conf_band", "ppf", "rvs", "modes"),
        *("contour_levels", "summary", "plot"),
    )

    def pdf(self, exog: Any = None) -> Any:
        """Return the density at some points.

        Parameters
        ----------
        exog : DataFrame, dict, array_like or Dask DataFrame, optional
            The points; by default the rows of the data. For those, or for a Dask frame, the
            result is a lazy Dask Series.

        Returns
        -------
        Series, ndarray or Dask Series
        """
        return self._at(exog, self._inner.pdf, _pdf)

    def cdf(self, exog: Any = None) -> Any:
        """Return the distribution function, at points as in `pdf`."""
        return self._at(exog, self._inner.cdf, _cdf)

    def get_prediction(self, exog: Any = None) -> Any:
        """Return the density at some points in memory, with its intervals, as in memory."""
        in_memory("get_prediction", exog)
        return self._inner.get_prediction(exog)

    def _at(self, exog: Any, eager: Callable[[Any], Any], lazy: Callable[..., Array]) -> Any:
        if not (exog is None or is_partitioned(exog)):
            return eager(exog)
        compute, rows = partial(lazy, self._compact), self._source_rows
        if exog is None:
            return rows.series(compute)
        return rows.predictions(exog.to_frame() if exog.ndim == 1 else exog, compute)

    def _without_rows(self) -> CompactDensity:
        return self._compact

    @cached_property
    def _compact(self) -> CompactDensity:
        inner = self._inner
        own, grid = inner._specification, inner._grid()
        tables = map(Tabulated.of, inner._densities, inner._centres)
        state = {
            "data": outline(inner._data),
            "nobs": inner.nobs,
            "specification": [own.kernel.name, own.bandwidth, own.bounds, own.circle],
            "bias_correction": inner.bias_correction,
            "tables": [each.window for each in tables],
            "grid": [grid.x, grid.codes],
            "summary": inner.summary(ALPHA).to_state(),
        }
        return rebuild_own(CompactDensity, state)

    def __repr__(self) -> str:
        return f"<KernelDensityResults of {repr(self.model)[1:-1]}, {self.nobs} rows>"


def _pdf(density: CompactDensity, rows: Any) -> Array:
    return density._pdf_at(rows.points)


def _cdf(density: CompactDensity, rows: Any) -> Array:
    return density._cdf_at(rows.points)
