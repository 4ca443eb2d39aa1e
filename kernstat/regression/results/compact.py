"""A fit that was saved without its rows."""

from __future__ import annotations

from copy import deepcopy
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pandas as pd

from kernstat.common.arrays import Points
from kernstat.common.validation import choice
from kernstat.data.outline import from_outline
from kernstat.data.values.plain import unpack
from kernstat.exceptions import RemovedDataError, SparseDataWarning, warn
from kernstat.inference.effects import Effects
from kernstat.inference.family import Response
from kernstat.regression.losses.family import unpack_family
from kernstat.regression.plots.fit import plot_panels
from kernstat.regression.plots.panels import Look, Panel, Picture, Surface, Trace
from kernstat.regression.results.compaction import ALPHA
from kernstat.regression.results.parameters import ParameterResults
from kernstat.regression.results.query import Query
from kernstat.regression.results.tabulation import Grid, Tabulation
from kernstat.regression.specification import find_term
from kernstat.report.tables import Summary
from kernstat.storage import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Compact(Stored):
    """Results that are no more than the state in which they were saved.

    A subclass unpacks all of it in `__init__`, while it is known whether the file is trusted.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state

    def summary(self, alpha: float = ALPHA) -> Summary:
        """Return the summary that was saved, whose `alpha` is 0.05."""
        only_defaults("summary", {"alpha": alpha}, alpha=ALPHA)
        return Summary.from_state(self._state["summary"])

    def _without_rows(self) -> Self:
        return self

    def _to_state(self) -> dict[str, Any]:
        return self._state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state)


class CompactResults(ParameterResults, Compact):
    """Results as `kernstat.load` returns them after ``save(path, remove_data=True)``.

    They keep `params` with its tests, the statistics such as `aic`, and the methods below. Any
    other member raises `RemovedDataError`.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._state, self._data = state, from_outline(state["data"])
        grids, *rest = state["tables"]
        self._tables = Tabulation([Grid(*grid) for grid in grids], *rest)
        self._response = state["family"] and Response(unpack_family(state["family"]))
        self._kept = {name: _unplain(packed) for name, packed in state["kept"].items()}
        self._views = {
            name: view | {"band": None if view["band"] is None else _unplain(view["band"])}
            for name, view in state["views"].items()
        }

    @property
    def _effects(self) -> Effects:
        return Effects(*self._state["effects"])

    @property
    def _labels(self) -> list[str] | None:
        return self._state["labels"]

    @property
    def _plain_f(self) -> bool:
        return self._state["plain_f"]

    def predict(
        self,
        exog: Any = None,
        *,
        term: str | None = None,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
        **others: Any,
    ) -> Any:
        """Return the fit at some points, interpolated from a fine grid.

        Parameters
        ----------
        exog : DataFrame, dict or array_like
            The points. Those outside the range of the data give NaN.
        term, which, offset, exposure
            As in the results that were saved.

        Returns
        -------
        Series or ndarray
        """
        if exog is None:
            refuse("predict() without exog")
        only_defaults("predict", others, deriv=0, others=None)
        choice("which", which, ("mean", "linear"))
        if term is None:
            query = Query.of(self._data, exog, offset=offset, exposure=exposure)
            assert query.at is not None
            values = self._tables.read(query.at) + (0 if query.offset is None else query.offset)
            if self._response and which == "mean":
                values = self._response.in_range(self._response.mean(values))
        else:
            query, values = self._term(Grid(*self._state["grids"][self._named(term)]), exog)
        if lost := np.isnan(values).sum():
            warn(
                f"{lost} of {len(values)} points are NaN: a fit that was saved without its rows "
                "predicts only within the range of the data.",
                SparseDataWarning,
            )
        return query.series(values)

    def _term(self, grid: Grid, exog: Any) -> tuple[Query, Any]:
        data = self._data
        numeric = [*grid.numeric, *([] if grid.by_number is None else [grid.by_number])]
        own: list[Any] = [data.numeric[j] for j in numeric]
        query = Query.of(data.part(own + [data.factors[j] for j in grid.factors]), exog)
        assert query.at is not None
        x = np.zeros((len(query.at), len(data.numeric)))
        codes = np.zeros((len(x), len(data.factors)), np.intp)
        x[:, numeric], codes[:, grid.factors] = query.at.x, query.at.codes
        return query, grid.read(Points(x, codes, x[:, :0]))

    def conf_band(self, exog: Any = None, *, term: str | None = None, **others: Any) -> Any:
        """Return the 95% band on the default grid, of the fit or of a `term`."""
        only_defaults("conf_band", {"exog": exog, **others}, exog=None, alpha=ALPHA, deriv=0)
        if (band := self._view(term)["band"]) is None:
            refuse("This band" if term or not self._state["grids"] else "A band without term=")
        return band.copy()

    def plot(
        self,
        ax: Any = None,
        *,
        term: str | None = None,
        band: str | None = "simultaneous",
        **style: Any,
    ) -> Figure:
        """Draw the fit with its 95% band, and without the data.

        Parameters
        ----------
        ax, term, band, **style
            As in the results that were saved.

        Returns
        -------
        matplotlib.figure.Figure
        """
        fixed = {"alpha": ALPHA, "deriv": 0, "show_data": False}
        fixed |= dict.fromkeys(("at", "versus", "bins", "predictor"))  # type: ignore[arg-type]
        only_defaults("plot", {name: style.pop(name) for name in fixed if name in style}, **fixed)
        look = Look.of(band, ALPHA, False, None)
        if (packed := self._view(term)["pictures"][look.band or "simultaneous"]) is None:
            raise ValueError("A contour has no band. Leave band out.")
        return plot_panels([self._picture(each, look) for each in packed], ax, style)

    def _picture(self, packed: list[Any], look: Look) -> Picture:
        numeric, (which, *rest) = self._data.numeric, packed
        if isinstance(which, list):
            return Surface([numeric[j] for j in which], *rest)
        xlabel, ylabel, caption, reach, zero, traces = rest
        curves = [Trace(*trace) for trace in traces]
        return Panel(numeric[which], xlabel, ylabel, caption, reach, zero, curves, look)

    def _named(self, term: str) -> str:
        return find_term(term, list(self._state["grids"]))

    def _view(self, term: str | None) -> dict[str, Any]:
        if not self._views:
            raise ValueError("The model has no smooth term.")
        return self._views["" if term is None else self._named(term)]

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_kept", ()):
            return deepcopy(self._kept[name])
        if name == "model" or name in vars(self).get("_state", {}).get("members", ()):
            refuse(name)
        raise AttributeError(f"'CompactResults' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<{self._state['kind']} of {self.nobs} rows, saved without them>"


def refuse(what: str) -> NoReturn:
    """Refuse what needs the rows."""
    raise RemovedDataError(
        f"{what} needs the rows, but this fit was saved with remove_data=True. Use the original "
        "fit, or save it with its data."
    )


def only_defaults(method: str, given: dict[str, Any], /, **defaults: Any) -> None:
    """Refuse any option but those with which a result was saved."""
    for name, value in given.items():
        if name not in defaults or np.ndim(value) or value != defaults[name]:
            refuse(f"{method}({name}=...)")


def _unplain(packed: dict[str, Any]) -> Any:
    if "value" in packed:
        return unpack(packed["value"], {})
    columns, index, attrs = unpack(packed["frame"], {})
    frame = pd.DataFrame(columns, index)
    frame.attrs.update(attrs)
    return frame
