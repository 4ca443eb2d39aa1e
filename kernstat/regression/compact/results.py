"""The results of a regression that was saved without its rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from kernstat.common.arrays import Points
from kernstat.common.lazy import properties
from kernstat.common.validation import check_alpha
from kernstat.data.setting import Setting
from kernstat.data.values.plain import pack, unpack
from kernstat.exceptions import RemovedDataError, SparseDataWarning, muted, removed
from kernstat.inference.effects import Effects
from kernstat.regression.compact.estimation import CompactEstimation
from kernstat.regression.compact.state import estimation_state
from kernstat.regression.options import Span
from kernstat.regression.plots.fit import plot_panels
from kernstat.regression.plots.panels import Look, Panel, Surface, Trace, panels
from kernstat.regression.results.parameters import ParameterResults
from kernstat.regression.results.predicting import PredictionResults
from kernstat.regression.results.summary import (
    Contents,
    contents,
    curve_points,
    curve_table,
    table_of_effects,
)
from kernstat.regression.state import pack_kind, smooth_window
from kernstat.report.tables import Summary, Table
from kernstat.smoothers.base import VALUE
from kernstat.storage import Rowless
from kernstat.storage.trust import rebuild_own

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The level of the summary that is kept as text.
ALPHA = 0.05


class Statistics:
    """The values that are kept as they stand, where the results have them."""

    nobs: int
    cov_type: str
    bias_correction: bool
    span: Any
    bandwidth: Any
    factor_bandwidth: dict[str, float]
    terms: pd.DataFrame
    scale: float
    hat_trace: float
    enp: float
    df_resid: float
    df_model: float
    effective_dim: float
    ssr: float
    rsquared: float
    rsquared_adj: float
    llf: float
    aic: float
    aicc: float
    bic: float
    gcv: float
    deviance: float
    null_deviance: float
    pearson_chi2: float
    dispersion: float
    q: float
    check_loss: float
    prsquared: float


# The other members of results: those that sums over the rows give, and those that need each row.
SUMMED = ("family", "selection", "plot_selection", "extremum", "inverse", "test_form", "test_term")
BY_ROW = (
    *("model", "fittedvalues", "resid", "resid_pearson", "resid_deviance", "robust_weights"),
    *("hat_diag", "smoother", "smoother_matrix", "delta2", "cv", "estimate_scale", "centile"),
    *("get_influence", "get_margeff", "plot_diagnostics", "local_fit", "asymptotics"),
    *("cov_re", "random_effects"),
)


@properties((*SUMMED, *BY_ROW), removed)
class CompactResults(Rowless, PredictionResults, ParameterResults, Statistics):
    """Results as `kernstat.load` returns them from a Dask frame, or after ``remove_data=True``.

    They keep `params` with its tests, the statistics such as `aic`, and the methods below, which
    answer at any point within the range of the data and at any level. Derivatives, `others`, the
    bootstrap and any other member raise `RemovedDataError`.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state
        self._estimation: Any = CompactEstimation(state["estimation"])
        views = state["views"].items()
        self._views = {k: v | {"band": v["band"] and _unplain(v["band"])} for k, v in views}
        for name in Statistics.__annotations__.keys() & state["kept"].keys():
            setattr(self, name, _unplain(state["kept"][name]))

    @classmethod
    def _of(cls, results: Any, by_term: bool = False) -> Self:
        """Return some results without their rows, and perhaps with the summary `by_term` too."""
        estimation, places = results._estimation, []
        if any(each.is_random or each.slopes for each in estimation.data.grouped):
            raise ValueError("A fit with random effects or unit trends can only be kept whole.")
        if estimation.specification.monotone:
            raise ValueError("A monotone fit can only be kept whole. Leave out remove_data.")
        if estimation.specification.is_plain:
            names, at = curve_points(estimation.data, estimation.ruler.points)
            places = [names, at.x, at.codes, at.linear]
        with muted(SparseDataWarning):
            tables = estimation_state(estimation)
            footprints = {} if tables["tables"][VALUE].errors.roots else tables["footprints"]
            views = {k: _view(results, k or None, bool(v.grid)) for k, v in footprints.items()}
        kept = {name: getattr(results, name, ...) for name in Statistics.__annotations__}
        state = {
            "estimation": tables,
            "views": views,
            "kind": type(results).__name__,
            "kept": {k: _plain(v) for k, v in kept.items() if v is not ... and not callable(v)},
            "effects": list(estimation.effects),
            "labels": results._labels,
            "plain_f": results._plain_f,
            "summary": results.summary().to_state(),
            "by_term": by_term and Summary(*contents(estimation, ALPHA, True)).to_state(),
            "places": places,
        }
        return rebuild_own(cls, state)

    @property
    def _effects(self) -> Effects:
        return Effects(*self._state["effects"])

    @property
    def _labels(self) -> list[str] | None:
        return self._state["labels"]

    @property
    def _plain_f(self) -> bool:
        return self._state["plain_f"]

    def summary(self, alpha: float = ALPHA) -> Summary:
        """Summarise the fit, with intervals at level 1 - `alpha`."""
        return Summary(*self._contents(alpha, "summary"))

    def _contents(self, alpha: float, key: str) -> Contents:
        """Return the parts of a stored summary, with its intervals at another level."""
        title, settings, statistics, stored, notes = self._state[key]
        tables, places = [Table(*each) for each in stored], self._state["places"]
        if alpha != ALPHA:
            check_alpha(alpha)
            if places is None:
                raise RemovedDataError.of(
                    "A summary at another level, which this file does not hold,"
                )
            if len(self._effects.params):
                data, names = self._estimation.data, [row[0] for row in tables[0].data[1:]]
                tables[0] = table_of_effects(tables[0].title, data, names, self._effects, alpha)
            if places and key == "summary":
                tables[-1] = curve_table(self._estimation, alpha, places[0], Points(*places[1:]))
        return title, settings, statistics, tables, notes

    def plot(
        self,
        ax: Any = None,
        *,
        term: str | None = None,
        predictor: str | None = None,
        band: str | None = "simultaneous",
        alpha: float = ALPHA,
        **style: Any,
    ) -> Figure:
        """Draw the fit with its band, and without the data.

        Parameters
        ----------
        ax, term, predictor, band, alpha, **style
            As in the results that were saved.

        Returns
        -------
        matplotlib.figure.Figure
        """
        for name in ("at", "versus", "compare", "deriv", "bins", "show_data"):
            if style.pop(name, None):
                raise RemovedDataError.of(f"plot({name}=...)")
        look, numeric = Look.of(band, alpha, False, None), self._estimation.data.numeric
        kept = self._view(term, alpha == ALPHA and predictor is None).get("pictures", {})
        pictures = [
            Surface([numeric[j] for j in which], *rest)
            if isinstance(which, list)
            else Panel(numeric[which], *rest[:-1], [Trace(*each) for each in rest[-1]], look)  # type: ignore[call-arg]
            for which, *rest in kept.get(look.band or "simultaneous") or ()
        ] or panels(self._estimation, look, predictor, Setting(), Setting(), 0, term)
        return plot_panels(pictures, ax, style)

    def conf_band(self, exog: Any = None, *, term: str | None = None, **options: Any) -> Any:  # type: ignore[override]
        """Return a simultaneous band, as the results that were saved do."""
        default = {"alpha": ALPHA, "deriv": 0}
        plain = exog is None and options.keys() <= default.keys() and default | options == default
        if (band := self._view(term, plain).get("band")) is not None:
            return band.copy()
        return super().conf_band(exog, term=term, **options)

    def _view(self, term: str | None, is_default: bool) -> dict[str, Any]:
        """Return the default band and plot, which stand in for a covariance that is not kept."""
        name = "" if term is None else self._estimation.specification.find(term).term.name
        return self._views.get(name, {}) if is_default else {}

    def __repr__(self) -> str:
        return f"<{self._state['kind']} of {self.nobs} rows, saved without them>"


def _view(results: Any, term: str | None, has_grid: bool) -> dict[str, Any]:
    """Return the default band and plot of some results, or of a term, as plain data."""
    estimation, look = results._estimation, Look("simultaneous", ALPHA, False, None)
    pictures = panels(estimation, look, None, Setting(), Setting(), 0, term)
    packed = [
        [estimation.data.numeric.index(each.variable), *each[1:6], [t[:6] for t in each.traces]]
        for each in pictures
        if isinstance(each, Panel)
    ]
    band = _plain(results.conf_band(term=term)) if has_grid else None
    return {"band": band, "pictures": {"simultaneous": packed}}


def _plain(value: Any) -> dict[str, Any]:
    spans: dict[str, Any] = {}

    def stand_in(other: Any) -> Any:
        if not isinstance(other, Span):
            return str(other)
        spans[name := str(len(spans))] = float(other), pack_kind(other.window)
        return "function", name

    if not isinstance(value, pd.DataFrame):
        return {"value": pack(value, stand_in), "spans": spans}
    columns = {name: v.tolist() if v.dtype == object else v for name, v in value.items()}
    return {"frame": pack([columns, value.index, value.attrs], stand_in), "spans": spans}


def _unplain(packed: dict[str, Any]) -> Any:
    spans = {name: Span.of(smooth_window(*each)) for name, each in packed.get("spans", {}).items()}
    if "value" in packed:
        return unpack(packed["value"], spans)
    columns, index, attrs = unpack(packed["frame"], spans)
    frame = pd.DataFrame(columns, index)
    frame.attrs.update(attrs)
    return frame
