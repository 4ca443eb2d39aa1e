"""The results of a kernel density estimate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points, effective_count
from kernstat.common.validation import check_alpha, probabilities, whole_number
from kernstat.data import Dataset
from kernstat.data.dataset import from_outline, outline
from kernstat.data.query import Query
from kernstat.density.base import DensityEstimate, Estimator, Tabulated, Univariate
from kernstat.density.plot import plot_density
from kernstat.density.prediction import DensityPrediction, Level
from kernstat.density.specification import DensitySpecification, Window
from kernstat.density.summary import summarise_density, values_table
from kernstat.exceptions import RemovedDataError, SparseDataWarning, warn
from kernstat.inference.bands import tube_critical_value
from kernstat.inference.support import trimmed_range
from kernstat.regression.results.bandwidth import shown_widths
from kernstat.regression.results.prediction import with_predictors
from kernstat.report.tables import Summary
from kernstat.smoothers.kernels import get_kernel
from kernstat.smoothers.order import Order
from kernstat.smoothers.partition import group_rows
from kernstat.storage import Rowless, Stored
from kernstat.storage.trust import rebuild_own

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONTOURS = (0.25, 0.5, 0.75, 0.95)


class KernelDensityResults(Stored):
    """A kernel density estimate, as ``KernelDensity.fit()`` returns it.

    The density of a date or duration is per day. With a factor, each level has a density of its
    own, and points name their level.

    Attributes
    ----------
    model : KernelDensity
        The model that was fitted.
    bias_correction : bool
        Whether intervals are built on the estimate with the narrower window.
    """

    def __init__(
        self,
        model: Any,
        data: Dataset,
        specification: DensitySpecification,
        densities: Sequence[Estimator],
        rows: Sequence[tuple[Array, float, float, Array]],
        bias_correction: bool,
    ) -> None:
        self.model, self.bias_correction = model, bias_correction
        self._data, self._specification, self._densities = data, specification, densities
        self._made_of = data, specification, densities, rows, bias_correction
        names = [f"{self._levels.name} = {each}" for each in self._levels] if data.factors else [""]
        self._fits = [
            Level(data, specification, density, bias_correction, name, *own)
            for density, name, own in zip(densities, names, rows, strict=True)
        ]

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._data.n_total

    @property
    def bandwidth(self) -> Any:
        """The bandwidth: a number or a duration, or a Series by variable or by level.

        That of the default varies from place to place, and this is its median.
        """
        shown = [shown_widths(self._data, density.widths) for density in self._densities]
        if not self._data.factors:
            return shown[0]
        return (pd.DataFrame if len(self._data.numeric) > 1 else pd.Series)(shown, self._levels)

    @property
    def _levels(self) -> pd.Index:
        (factor,) = self._data.factors
        return pd.Index(factor.levels, name=factor.name, tupleize_cols=False)

    def pdf(self, exog: Any = None) -> Any:
        """Return the density at some points.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points, with every variable of the model; by default the rows of the data. Columns
            without names are in the order of the formula, so y comes before x in "y ~ x".

        Returns
        -------
        Series or ndarray
            One value for each row of `exog`. It is NaN for an incomplete row, and for a
            conditional density where no data are near the given values.
        """
        query, at = self._query(exog)
        values = self._pdf_at(at)
        _warn_if_lost(values)
        return query.series(values)

    def get_prediction(self, exog: Any = None) -> DensityPrediction:
        """Return the density at some points, with standard errors and pointwise intervals.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            As in `pdf`.

        Returns
        -------
        DensityPrediction
        """
        query, at = self._query(exog)
        both = self._estimates(at)
        _warn_if_lost(both[0, 0])
        return DensityPrediction(query, both)

    def conf_band(self, exog: Any = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Return a simultaneous confidence band for the density of one variable.

        It holds over the whole interval that `exog` spans, and for all the levels at once.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points; by default a grid over the data, without its sparse ends.
        alpha : float
            One less the confidence level.

        Returns
        -------
        DataFrame
            The variables, `mean` (the density), `corrected` (the estimate on which the band is
            built), `lower` and `upper`, with ``attrs["critical_value"]``.
        """
        check_alpha(alpha)
        self._univariate("conf_band()")
        query = Query(self._grid()) if exog is None else self._data.encode(exog)
        if not (at := query.at):
            raise ValueError("A band needs at least one complete row in exog.")
        lengths = [
            centre.tube_length(x.min(), x.max())
            for j, centre in enumerate(each.centre for each in self._fits)
            if isinstance(centre, Univariate) and len(x := at.x[(at.codes == j).all(axis=1)])
        ]
        selected = self.bias_correction and self._specification.selector
        level = 1 - (1 - alpha) ** (1 / tuning.DENSITY_CURVES) if selected else alpha
        critical = tube_critical_value(sum(lengths), len(lengths), np.inf, level)
        fit, centre = self._estimates(at)
        lower, upper = DensityEstimate(*centre).limits(critical)
        columns = {"mean": fit[0], "corrected": centre[0], "lower": lower, "upper": upper}
        table = with_predictors(self._data, query, columns)
        table.attrs.update(critical_value=critical, alpha=alpha)
        return table

    def cdf(self, exog: Any = None) -> Any:
        """Return the distribution function of one variable.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            As in `pdf`. A periodic variable's is counted from the start of its turn.

        Returns
        -------
        Series or ndarray
        """
        self._univariate("cdf()")
        query, at = self._query(exog)
        return query.series(self._cdf_at(at))

    def _pdf_at(self, at: Points) -> Array:
        return self._by_level(at, lambda j, x: self._densities[j].pdf(x))

    def _cdf_at(self, at: Points) -> Array:
        densities = self._univariate("cdf()")
        circle = self._specification.circle or (-np.inf, np.inf)

        def cdf(j: int, x: Array) -> Array:
            within = (x >= circle[0]) & (x <= circle[1])
            return densities[j].distribution.cdf(
                np.where(within, x, self._specification.wrapped(x))[:, 0]
            )

        return self._by_level(at, cdf)

    def ppf(self, q: Any) -> Any:
        """Return the quantiles of one variable: the inverse of `cdf`.

        Parameters
        ----------
        q : float or array_like
            Probabilities. At 0 and 1 the quantiles are where the estimate ends.

        Returns
        -------
        scalar or array
            Of the variable's own kind. With a factor, a DataFrame with a column for each level.
        """
        shares, decode = probabilities("q", q, closed=True), self._data.numeric[0].decode
        found = [decode(density.distribution.ppf(shares)) for density in self._univariate("ppf()")]
        if not self._data.factors:
            return found[0] if np.ndim(q) else found[0][0]
        return pd.DataFrame(dict(enumerate(found)), shares).set_axis(self._levels, axis=1)

    def rvs(self, size: int = 1, seed: Any = None) -> Any:
        """Draw random values from the density.

        Parameters
        ----------
        size : int
            The number of draws; with a factor, for each level.
        seed : int or numpy.random.Generator, optional
            For the same draws each time.

        Returns
        -------
        array or DataFrame
            A DataFrame with several variables or a factor.
        """
        size, rng = whole_number("size", size, 0, sizes.MAX_ROWS), np.random.default_rng(seed)
        if self._specification.dimension < len(self._data.numeric):
            raise ValueError("rvs() is not for a conditional density. Draw from the joint one.")
        table = self._data.decode(self._points([each.draw(rng, size) for each in self._densities]))
        if table.shape[1] > 1:
            return table
        return pd.Index(table.iloc[:, 0]) if self._data.numeric[0].is_time else table.values[:, 0]

    def modes(self) -> Any:
        """Return the places of the peaks of one variable's density, in rising order.

        A peak that chance could well have made is left out, unless it is the highest.

        Returns
        -------
        array
            Of the variable's own kind. With a factor, a Series that is indexed by level.
        """
        periodic = self._specification.circle is not None
        pairs = zip(self._univariate("modes()"), self._fits, strict=True)
        found = [density.modes(periodic, fit.estimates) for density, fit in pairs]
        values = self._data.numeric[0].decode(np.concatenate(found))
        if not self._data.factors:
            return values
        return pd.Series(values, self._levels.repeat(list(map(len, found))))

    def contour_levels(self, levels: Any = CONTOURS) -> Any:
        """Return the heights of the contours that enclose some probabilities.

        Parameters
        ----------
        levels : float or array_like
            The probabilities. A point is inside a contour if its `pdf` is at least the height.

        Returns
        -------
        Series or DataFrame
            The heights by probability; with a factor, a column for each level.
        """
        shares = probabilities("levels", levels)
        if self._specification.dimension < len(self._data.numeric):
            raise ValueError("contour_levels() is not for a conditional density.")
        heights = np.transpose([density.heights(shares) for density in self._densities])
        if self._data.factors:
            return pd.DataFrame(heights, shares, self._levels)
        return pd.Series(heights[:, 0], shares)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return tables of the bandwidths and of the density at a few quantiles.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        Summary
            It prints as text, and has `as_text`, `as_html`, `as_latex` and `as_csv`.
        """
        return summarise_density(self._fits, alpha)

    def plot(self, ax: Any = None, *, alpha: float = 0.05, levels: Any = CONTOURS) -> Figure:
        """Draw the density.

        One variable gets a curve with pointwise intervals, two get contours, and more get the
        marginal density of each. A conditional density is drawn at three quantiles of the first
        given variable, with any others at their medians. The levels of a factor share the axes.

        Parameters
        ----------
        ax : Axes or sequence of Axes, optional
            Where to draw; by default in a new figure.
        alpha : float
            One less the confidence level.
        levels : float or array_like
            The probabilities that the contours of two variables enclose.

        Returns
        -------
        Figure
        """
        return plot_density(self._fits, ax, alpha, probabilities("levels", levels))

    def _estimates(self, at: Points) -> Array:
        return self._by_level(at, lambda j, x: self._fits[j].estimates(x))

    def _query(self, exog: Any) -> tuple[Query, Points]:
        query = Query(None, index=self._data.index) if exog is None else self._data.encode(exog)
        return query, self._data.points if query.at is None else query.at

    def _by_level(self, at: Points, compute: Callable[[int, Array], Array]) -> Array:
        """Compute something, with the points along its last axis, by each level's density."""
        if not (self._data.factors and len(at)):
            return compute(0, at.x)
        groups = group_rows(at)
        parts = np.concatenate([compute(at.codes[rows[0], 0], at.x[rows]) for rows in groups], -1)
        return Order(np.concatenate(groups)).restore(parts.T).T

    def _points(self, parts: Sequence[Array]) -> Points:
        """Return some values for each level as points."""
        codes = np.repeat(np.arange(len(parts)), list(map(len, parts)))[:, None]
        x = np.concatenate(parts)
        return Points(x, codes[:, : len(self._data.factors)], x[:, :0])

    def _grid(self) -> Points:
        """Return for each level a grid that follows both the range and the quantiles."""
        parts, shares = [], np.linspace(0, 1, sizes.GRID_POINTS)
        for density, fit in zip(self._univariate(""), self._fits, strict=True):
            low, high = self._specification.circle or trimmed_range(fit.x[:, 0])
            cdf, ppf = density.distribution.cdf, density.distribution.ppf
            quantiles = ppf(np.interp(shares, [0, 1], cdf(np.array([low, high]))))
            even = low + shares * (high - low)
            # An even grid will do, unless it steps over much of the probability.
            uneven = np.diff(cdf(even)).max() > 0.05
            parts.append((np.union1d(even, quantiles[1:-1]) if uneven else even)[:, None])
        return self._points(parts)

    def _univariate(self, method: str) -> list[Univariate]:
        if len(self._data.numeric) > 1:
            raise ValueError(
                f"{method} is for the density of one variable, but this one has "
                f"{len(self._data.numeric)}. Estimate that variable's own."
            )
        return [density for density in self._densities if isinstance(density, Univariate)]

    def _without_rows(self) -> CompactDensity:
        self._univariate("save(remove_data=True)")
        own, grid = self._specification, self._grid()
        state = {
            "data": outline(self._data),
            "nobs": self.nobs,
            "specification": [own.kernel.name, own.bandwidth, own.bounds, own.circle],
            "bias_correction": self.bias_correction,
            "tables": [Tabulated.of(each).window for each in self._fits],
            "grid": [grid.x, grid.codes],
            "summary": self.summary().to_state(),
        }
        return rebuild_own(CompactDensity, state)

    def _to_state(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "windows": [density.window for density in self._densities],
            "bias_correction": self.bias_correction,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Any:
        return fit_in_memory(state["model"], state["bias_correction"], state["windows"])

    def __repr__(self) -> str:
        return f"<KernelDensityResults of {repr(self.model)[1:-1]}>"


class CompactDensity(Rowless, KernelDensityResults):
    """A density of one variable that was saved from a Dask frame, or with ``remove_data=True``.

    It has the members of `KernelDensityResults`, which interpolate in a fine table, and need their
    points given. Its `model` is None.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._state, (kernel, *options) = state, state["specification"]
        data = from_outline(state["data"]).but(n_total=state["nobs"])
        specification = DensitySpecification(1, get_kernel(kernel), *options)
        densities = [Tabulated(**each) for each in state["tables"]]
        # Plots take these quantiles for the rows. They are too many to be drawn as a rug.
        shares = (np.arange(1001) + 0.5) / 1001
        rows = [
            (each.distribution.ppf(shares)[:, None], 1, 1, np.empty((0, 1))) for each in densities
        ]
        super().__init__(None, data, specification, densities, rows, state["bias_correction"])

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the summary. At an `alpha` other than 0.05, its quantiles are the density's."""
        summary = Summary.from_state(self._state["summary"])
        if alpha != 0.05:
            summary.tables[-1] = values_table(self._fits, alpha)
        return summary

    def _grid(self) -> Points:
        x, codes = self._state["grid"]
        return Points(x, codes, x[:, :0])

    def _query(self, exog: Any) -> tuple[Query, Points]:
        if exog is None:
            raise RemovedDataError.of("A density without exog")
        return super()._query(exog)

    def __repr__(self) -> str:
        return f"<KernelDensityResults of {self.nobs} rows, saved without them>"


def fit_in_memory(
    model: Any, bias_correction: bool, windows: list[Window] | None = None
) -> KernelDensityResults:
    """Fit a model of rows in memory, at any `windows` that were chosen earlier."""
    data, own, copies = model.data, model.specification, Order.repeating(model.data.repeats)
    x, weights = copies.sort(data.points.x), copies.sort(data.weights)
    groups: list[Any] = [slice(None)]
    if data.factors:
        groups = group_rows(data.points if copies.rows is None else data.points[copies.rows])
    densities, rows = [], []
    for j, group in enumerate(groups):
        values, w = own.wrapped(x[group]), None if weights is None else weights[group]
        densities.append(own.fit(values, w, windows[j] if windows else None))
        effective = len(values) if w is None else effective_count(w)
        # A row's frequency says nothing of its order.
        first = group if copies.rows is None else np.unique(copies.rows[group])
        first = own.wrapped(data.points.x[first][: sizes.HUGE_ROWS])
        rows.append((values, len(values), effective, first))
    return KernelDensityResults(model, data, own, densities, rows, bias_correction)


def _warn_if_lost(values: Array) -> None:
    lost = np.isnan(values)
    if lost.any():
        warn(
            f"{lost.sum()} of {len(lost)} points have no rows near the values that the density is "
            "conditional on, and are NaN. Use a wider bandwidth.",
            SparseDataWarning,
        )
