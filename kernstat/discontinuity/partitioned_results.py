"""The results of a discontinuity in a Dask frame, and the form in which they are saved."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.data.outline import from_outline, outline
from kernstat.data.values.plain import pack, unpack
from kernstat.discontinuity.jump import Estimate
from kernstat.discontinuity.plot import bin_means, plot_cutoff
from kernstat.discontinuity.results import CutoffEffect
from kernstat.discontinuity.views import cutoff_view
from kernstat.inference.effects import Effects
from kernstat.regression.results.compact import Compact, only_defaults, refuse
from kernstat.regression.results.compaction import ALPHA
from kernstat.regression.results.partitioned import PARAMETERS, PartitionedResults
from kernstat.report.views import CutoffView
from kernstat.storage.trust import rebuild_own

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KEPT = ("nobs", "cov_type", "bandwidth", "bias_bandwidth", "nobs_used", "first_stage")
_CHECKS = ("test_density", "test_balance", "sensitivity")


class CompactDiscontinuity(Compact, CutoffEffect):
    """A discontinuity in a Dask frame, as `kernstat.load` returns it.

    It keeps `params` with its tests, the bandwidths, `nobs_used`, `first_stage`, the summary and
    the plot. The checks of the design raise `RemovedDataError`.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__(state)
        self._at_cutoff = Estimate(*(Effects(*each) for each in state["estimate"]))
        self._running, kept = from_outline(state["data"]).numeric[0], unpack(state["kept"], {})
        vars(self).update({name: kept[name] for name in _KEPT})

    def plot(self, bins: int | None = None, ax: Any = None) -> Figure:
        """Draw the fits, and the means of the default bins but for those of a row or two."""
        only_defaults("plot", {"bins": bins}, bins=None)
        view = CutoffView(self._running, *self._state["picture"])
        return plot_cutoff(view, None, ax, binned=True)

    def __getattr__(self, name: str) -> Any:
        if name in (*_CHECKS, "model"):
            refuse(name)
        raise AttributeError(f"'CompactDiscontinuity' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<DiscontinuityResults of {self.nobs} rows, saved without them>"


class PartitionedDiscontinuity(PartitionedResults):
    """The results of a discontinuity in a Dask frame, with the members of `DiscontinuityResults`.

    `test_density` reads the rows once more. `sensitivity` reads them twice, or with clusters three
    times, for all its placebo cutoffs together.
    """

    _members = (*PARAMETERS, *_KEPT, *_CHECKS, "summary", "plot")

    def _without_rows(self) -> CompactDiscontinuity:
        inner = self._inner
        view, means = cutoff_view(inner.model.specification, inner._sorted, inner._jump), []
        for x, y, weights in view.rows:
            several = bin_means(x, y, np.ones(len(x)), None)[2] > 2
            means.append(bin_means(x, y, weights, None)[:, several])
        state = {
            "data": outline(inner.model.data),
            "estimate": [list(each) for each in inner._at_cutoff if each is not None],
            "kept": pack({name: getattr(inner, name) for name in _KEPT}, str),
            "summary": inner.summary(ALPHA).to_state(),
            "picture": [view.cutoff, view.response, means, view.fits],
        }
        return rebuild_own(CompactDiscontinuity, state)
