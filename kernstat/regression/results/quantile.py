"""The results of a quantile regression, at one quantile or several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.inference.errors import ErrorModel
from kernstat.regression.losses.quantile import QuantileFit, centiles
from kernstat.regression.quantile_estimation import QuantileEstimation, QuantileTerms
from kernstat.regression.results.additive_terms import additive_view
from kernstat.regression.results.hypothesis import HypothesisTest
from kernstat.regression.results.notes import Particulars
from kernstat.regression.results.plots import working_residuals
from kernstat.regression.results.query import Query
from kernstat.regression.results.results import LocalResults
from kernstat.regression.results.scales import Clipped, Scale
from kernstat.regression.results.state import pack_window
from kernstat.regression.results.terms import TermResults
from kernstat.report.plots.fit import plot_chart
from kernstat.report.summaries.quantiles import summarise_quantiles
from kernstat.report.summaries.tables import Summary
from kernstat.report.text import fixed, number
from kernstat.report.views import Observations
from kernstat.selection.select import Selection
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.windows import Nearest, Window
from kernstat.storage import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class QuantileResults(TermResults):
    """The results of a quantile regression at one `q`.

    It has what `LocalResults` has, with the quantile wherever they say "mean", and the `terms` of
    `AdditiveResults`. `params` are the average effects of a lone smooth, or else the linear
    coefficients. `llf` is that of the asymmetric Laplace distribution. There are no intervals for
    new observations.
    """

    _estimation: QuantileEstimation
    _fit: QuantileFit
    _together: QuantileCurves | None = None

    @classmethod
    def of(
        cls, model: Any, terms: Any, errors: ErrorModel, windows: list[Window], alpha: float | None
    ) -> Self:
        """Return the results of a model whose windows are settled."""
        parts = (terms.specification, errors, Selection(Nearest(1.0)))
        return cls(model, QuantileEstimation(*parts, terms=terms, windows=windows, alpha=None))

    @property
    def q(self) -> float:
        """The quantile."""
        return self._estimation.terms.q

    @property
    def check_loss(self) -> float:
        """The sum of the rows' check losses."""
        return self._fit.criteria.loss

    @property
    def prsquared(self) -> float:
        """Koenker and Machado's pseudo R²: the share of a constant's check loss that is removed."""
        return 1 - self.check_loss / self._fit.null_loss if self._fit.null_loss else np.nan

    rsquared = prsquared

    def centile(self, rows: Any = None, endog: Any = None) -> Any:
        """Return where each row's response lies in its conditional distribution, from 0 to 1.

        Parameters
        ----------
        rows : DataFrame, dict or array_like, optional
            The predictors and the response; by default the rows of the data.
        endog : array_like, optional
            The response, if `rows` does not hold it.

        Returns
        -------
        Series or ndarray
            It is q on the curve of q. Elsewhere it follows the rows of the data, about the curves.
        """
        fit, query = self._fit, self._estimation.query(rows)
        if rows is None:
            y = fit.y
        else:
            y = self._data.encode_response(rows) if endog is None else np.asarray(endog, float)
            count = len(query.at or ()) if query.valid is None else len(query.valid)
            if y.shape != (count,):
                raise ValueError(f"endog has {y.size} values, but there are {count} rows.")
            y = y if query.valid is None else y[query.valid]
        return query.series(centiles(fit.peers or [fit], query.at, y))

    def test_term(self, name: str) -> HypothesisTest:
        """Test whether a term matters, or one of the predictors of a lone smooth.

        Parameters
        ----------
        name : str
            Such as "lo(age)", "z" or "C(g)".

        Returns
        -------
        HypothesisTest
        """
        joint = self._estimation.terms.specification.is_lone and len(self._data.names) > 1
        inside = joint and (name in self._data.names or not str(name).startswith("lo("))
        return (LocalResults if inside else TermResults).test_term(self, name)

    def _scale(
        self, query: Query, deriv: Deriv, which: str = "mean", difference: bool = False
    ) -> Scale:
        return Clipped() if deriv.order or difference else Clipped(self._fit.confined)

    def _particulars(self) -> Particulars:
        below = np.average(self._fit.y < self._fit.fitted, weights=self._fit.base.weights)
        statistics = [
            ("Pseudo R-squared", fixed(self.prsquared)),
            ("Check Loss", number(self.check_loss, 5)),
            ("Share Below", fixed(float(below))),
        ]
        step = self._fit.step
        notes = [f"The response is rounded, so each value is spread over its step of {step:.4g}."]
        settings = [("Quantile", f"{self.q:g}")]
        words = {"weights": "weights of the loss", "known": "a spread that changes smoothly"}
        return Particulars(statistics, self.prsquared, settings, notes * bool(step), **words)

    def _observations(self) -> Observations:
        # The mean of a bin's responses would not estimate the quantile.
        return super()._observations()._replace(in_bins=working_residuals(self._fit))

    def _pulls(self) -> Array:
        working = self._fit.working
        return working.resid / np.sqrt(working.base.unit_variance)

    def _residuals(self) -> tuple[str, Array]:
        return "Residual over the spread", (self._fit.y - self._fit.fitted) / self._fit.spread(None)

    def _to_state(self) -> dict[str, Any]:
        # Its curve depends on those that it must not cross.
        return {**_pack([self] if self._together is None else [*self._together]), "own": self.q}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Any:
        fits = _unpack(state)
        return fits[0] if len(fits) == 1 else QuantileCurves(fits)[state["own"]]


def _pack(fits: Sequence[QuantileResults]) -> dict[str, Any]:
    return {
        "model": fits[0].model,
        "errors": asdict(fits[0]._estimation.errors),
        "q": [each.q for each in fits],
        "windows": [[pack_window(w) for w in each._estimation.windows] for each in fits],
    }


def _unpack(state: dict[str, Any]) -> list[QuantileResults]:
    model, errors, fits = state["model"], ErrorModel(**state["errors"]), []
    terms = QuantileTerms(model.specification)
    for q, packed in zip(state["q"], state["windows"], strict=True):
        fits.append(QuantileResults.of(model, terms.at(q), errors, terms.unpacked(packed), None))
    return fits


class QuantileCurves(Stored):
    """The results at several quantiles, whose curves never cross. ``res[0.9]`` is one of them.

    Attributes
    ----------
    model : LocalQuantile
        The model.
    q : list of float
        The quantiles, in rising order.
    """

    def __init__(self, fits: Sequence[QuantileResults]) -> None:
        self._fits, self.model, self.q = list(fits), fits[0].model, [each.q for each in fits]
        for each in fits:
            each._together, each._fit.peers[:] = self, [other._fit for other in fits]

    def __getitem__(self, q: float) -> QuantileResults:
        for each in self._fits:
            if np.isreal(q) and not isinstance(q, str) and abs(each.q - q) < 1e-9:
                return each
        raise KeyError(f"{q!r} is not among the fitted quantiles, {self.q}.")

    def __iter__(self) -> Iterator[QuantileResults]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def _side_by_side(self, columns: Any) -> pd.DataFrame:
        return pd.DataFrame(dict(zip(self.q, columns, strict=True))).rename_axis(columns="q")

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fits[0].nobs

    @property
    def params(self) -> pd.DataFrame:
        """The average effects or the linear coefficients, with a column for each quantile."""
        return self._side_by_side(each.params for each in self)

    @property
    def bse(self) -> pd.DataFrame:
        """Their standard errors."""
        return self._side_by_side(each.bse for each in self)

    @cached_property
    def fittedvalues(self) -> pd.DataFrame:
        """The quantiles at each row."""
        return self._side_by_side(each.fittedvalues for each in self)

    def predict(self, exog: Any = None, **options: Any) -> pd.DataFrame:
        """Return the quantiles at some points.

        Parameters
        ----------
        exog, **options
            As in `AdditiveResults.predict`.

        Returns
        -------
        DataFrame
            A column for each quantile.
        """
        return self._side_by_side(each.predict(exog, **options) for each in self)

    def centile(self, rows: Any = None, endog: Any = None) -> Any:
        """Return where each row's response lies in its conditional distribution, from 0 to 1.

        Parameters
        ----------
        rows, endog
            As in `QuantileResults.centile`.

        Returns
        -------
        Series or ndarray
        """
        return self._fits[0].centile(rows, endog)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Set the fits side by side.

        Parameters
        ----------
        alpha : float
            One less the confidence level of the intervals.

        Returns
        -------
        Summary
        """
        views = [additive_view(r._estimation, r._particulars(), r.terms, alpha) for r in self]
        return summarise_quantiles(self.q, views, alpha)

    def plot(self, ax: Any = None, *, show_data: bool = True, **style: Any) -> Figure:
        """Draw the chart: every curve along the first numeric predictor, in a panel for each group.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or sequence of them, optional
            Where to draw. By default, a new figure.
        show_data : bool
            Whether to draw the rows, less the effects of the terms that are held fixed.
        **style
            Passed to each line.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if not self.model.data.numeric:
            raise ValueError("The model has no smooth term to plot.")
        views = [r._section().view() for r in self]
        middle = self._fits[int(np.abs(np.subtract(self.q, 0.5)).argmin())]
        rows = Observations(middle._fit.y - middle._fit.fitted, about_curve=True)
        views = [replace(view, observations=lambda: rows) for view in views]
        return plot_chart(self.q, views, ax, show_data, style)

    def _to_state(self) -> dict[str, Any]:
        return _pack(self._fits)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(_unpack(state))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at q={self.q} of {repr(self.model)[1:-1]}>"
