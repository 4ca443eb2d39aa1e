"""The results of a quantile regression, at one quantile or several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from kernstat.exceptions import RemovedDataError
from kernstat.regression.compact.results import CompactResults
from kernstat.regression.losses.quantile import QuantileFit, centiles
from kernstat.regression.plots.fit import plot_chart
from kernstat.regression.results.results import RegressionResults
from kernstat.regression.results.section import Section, section_of
from kernstat.regression.results.summary import contents, summarise_quantiles
from kernstat.regression.state import pack_fits, unpack_fits
from kernstat.report.tables import Summary
from kernstat.storage import Rowless, Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class QuantileResults(RegressionResults):
    """The results of a quantile regression at one `q`.

    They are those of any regression, with the quantile wherever those say "mean". `llf` is that of
    the asymmetric Laplace distribution. There are no intervals for new observations.
    """

    _fit: QuantileFit
    _together: QuantileCurves | None = None

    @property
    def q(self) -> float:
        """The quantile."""
        return self._estimation.loss.parameters()["q"]

    @property
    def check_loss(self) -> float:
        """The sum of the rows' check losses."""
        return self._fit.criteria.loss

    @property
    def prsquared(self) -> float:
        """Koenker and Machado's pseudo R²: the share of a constant's check loss that is removed."""
        return self.rsquared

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

    def _to_state(self) -> dict[str, Any]:
        # Its curve depends on those that it must not cross.
        fits = [each._estimation for each in self._together or [self]]
        return pack_fits(self.model, fits) | {"own": self.q}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Any:
        fits = [cls(state["model"], each) for each in unpack_fits(state)]
        return fits[0] if len(fits) == 1 else QuantileCurves(fits)[state["own"]]


class ByQuantile(dict[float, Any]):
    """The predictions or the margins of each quantile, by `q`.

    An attribute of theirs, such as `se_mean` or `margeff`, is a frame with a column for each.
    """

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name.startswith("_") or any(callable(getattr(each, name)) for each in self.values()):
            raise AttributeError(f"{name} is for one quantile. Choose it first, as in [0.5].")
        return _side_by_side({q: getattr(each, name) for q, each in self.items()})

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return their tables one under another, with `q` as the first level of the index."""
        return _stacked({q: each.summary_frame(alpha) for q, each in self.items()})

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return their lower and upper limits in the same way."""
        return _stacked({q: each.conf_int(alpha) for q, each in self.items()})


def _side_by_side(columns: dict[float, Any]) -> pd.DataFrame:
    return pd.DataFrame(columns).rename_axis(columns="q")


def _stacked(tables: dict[float, Any]) -> pd.DataFrame:
    return pd.concat({q: pd.DataFrame(table) for q, table in tables.items()}, names=["q"])


def _joined(member: str, doc: str, join: Any = _side_by_side) -> Any:
    return property(lambda curves: join(curves._each(member)), doc=doc)


class QuantileCurves(Stored):
    """The results at several quantiles, whose curves never cross. ``res[0.9]`` is one of them.

    Where one quantile gives a column, these give a column for each. Where it gives a table, these
    give one under another, with `q` as the first level of the index.

    Attributes
    ----------
    q : list of float
        The quantiles, in rising order.
    """

    def __init__(self, fits: Sequence[QuantileResults]) -> None:
        self._fits, self.q = list(fits), [each.q for each in fits]
        for each in fits:
            each._together, each._fit.peers[:] = self, [other._fit for other in fits]

    @property
    def model(self) -> Any:
        """The model."""
        return self._fits[0].model

    def __getitem__(self, q: float) -> QuantileResults:
        for each in self._fits:
            if np.isreal(q) and not isinstance(q, str) and abs(each.q - q) < 1e-9:
                return each
        raise KeyError(f"{q!r} is not among the fitted quantiles, {self.q}.")

    def __iter__(self) -> Iterator[QuantileResults]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def _each(self, member: str, *args: Any, **options: Any) -> dict[float, Any]:
        """Return a member of each quantile's results; for a method, what it returns."""
        found = {each.q: getattr(each, member) for each in self}
        return {q: one(*args, **options) if callable(one) else one for q, one in found.items()}

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fits[0].nobs

    params = _joined("params", "The average effects or the linear coefficients.")
    bse = _joined("bse", "Their standard errors.")
    tvalues = _joined("tvalues", "`params` over `bse`.")
    pvalues = _joined("pvalues", "The two-sided p-values of `tvalues`.")
    fittedvalues = _joined("fittedvalues", "The quantiles at each row.")
    resid = _joined("resid", "The response less the quantiles.")
    terms = _joined("terms", "Each smooth's window, degrees of freedom and test.", _stacked)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return confidence intervals for `params`, at the level 1 - `alpha`."""
        return _stacked(self._each("conf_int", alpha))

    def get_margeff(self, *args: Any, **options: Any) -> ByQuantile:
        """Return the margins, with the arguments of `RegressionResults.get_margeff`."""
        return ByQuantile(self._each("get_margeff", *args, **options))

    def get_prediction(self, exog: Any = None, **options: Any) -> ByQuantile:
        """Return the predictions, with the arguments of `RegressionResults.get_prediction`."""
        return ByQuantile(self._each("get_prediction", exog, **options))

    def conf_band(self, exog: Any = None, **options: Any) -> pd.DataFrame:
        """Return a band for each quantile, with the arguments of `RegressionResults.conf_band`.

        Each holds by itself. ``attrs["critical_value"]`` is a dict by `q`.
        """
        bands = self._each("conf_band", exog, **options)
        table, critical = _stacked(bands), {q: b.attrs["critical_value"] for q, b in bands.items()}
        table.attrs.update(bands[self.q[0]].attrs, critical_value=critical)
        return table

    def inverse(self, y: Any, **options: Any) -> pd.DataFrame:
        """Return where each curve reaches `y`, as in `RegressionResults.inverse`."""
        return _stacked(self._each("inverse", np.atleast_1d(y), **options))

    def predict(self, exog: Any = None, **options: Any) -> pd.DataFrame:
        """Return the quantiles at some points.

        Parameters
        ----------
        exog, **options
            As in `RegressionResults.predict`.

        Returns
        -------
        DataFrame
            A column for each quantile.
        """
        return _side_by_side(self._each("predict", exog, **options))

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
        return summarise_quantiles(
            self.q, [contents(each._estimation, alpha, True) for each in self]
        )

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
        sections = [Section(each._estimation, 0) for each in self]
        return plot_chart(self.q, sections, ax, show_data, style)

    def _without_rows(self) -> Stored:
        return CompactQuantiles({"fits": [CompactResults._of(each, by_term=True) for each in self]})

    def _to_state(self) -> dict[str, Any]:
        return pack_fits(self.model, [each._estimation for each in self])

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls([QuantileResults(state["model"], each) for each in unpack_fits(state)])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at q={self.q} of {repr(self.model)[1:-1]}>"


class CompactQuantiles(Rowless, QuantileCurves):
    """The results at several quantiles without their rows, each of which is `CompactResults`."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state
        self._fits, self.q = state["fits"], [each.q for each in state["fits"]]

    def summary(self, alpha: float = 0.05) -> Summary:
        """Set the fits side by side, with intervals at level 1 - `alpha`."""
        return summarise_quantiles(self.q, [each._contents(alpha, "by_term") for each in self])  # type: ignore[attr-defined]

    def plot(self, ax: Any = None, *, show_data: bool = False, **style: Any) -> Figure:
        """Draw the chart, without the data."""
        if show_data:
            raise RemovedDataError.of("plot(show_data=True)")
        views = [section_of(each._estimation) for each in self]
        return plot_chart(self.q, views, ax, False, style)

    def __repr__(self) -> str:
        return f"<QuantileCurves at q={self.q} of {self.nobs} rows, saved without them>"
