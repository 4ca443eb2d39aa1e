"""The results of a local regression."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from kernstat.arrays import Array, Points
from kernstat.data import Numeric, capture
from kernstat.data.numeric import as_floats
from kernstat.data.rows import common_offset
from kernstat.data.values.columns import as_column
from kernstat.fits.pilots import smooth_part
from kernstat.inference import specification
from kernstat.inference.asymptotics import leading_terms
from kernstat.inference.bands import Bootstrap, simultaneous_band
from kernstat.inference.errors import ErrorModel
from kernstat.inference.grid import default_grid
from kernstat.inference.target import Target
from kernstat.kernels import equivalent_kernel
from kernstat.results.band import band_table, paired, with_predictors
from kernstat.results.display import Displayed
from kernstat.results.hypothesis import HypothesisTest
from kernstat.results.local_fit import LocalFit, local_fit
from kernstat.results.prediction import Prediction
from kernstat.results.query import Query, read_deriv
from kernstat.results.scales import Proportion, Scale
from kernstat.results.state import pack_selection, unpack_selection
from kernstat.selection.select import Request, select
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.line.unsorted import fit_unsorted
from kernstat.storage import Stored
from kernstat.validation import check_alpha, choice, unknown


class LocalResults(Displayed, Stored):
    """The results of a local regression, as ``fit()`` returns them.

    pandas in gives labelled pandas out, in the caller's order of rows. Attributes are computed
    on first use.

    Attributes
    ----------
    model : LocalPolynomial
        The model that was fitted.
    """

    def predict(self, exog: Any = None, *, deriv: Any = 0) -> Any:
        """Return the fit at some points.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points; by default the rows of the data. An incomplete row gives NaN.
        deriv : int, str or (str, int)
            The order of a derivative; with several predictors, the name of one.

        Returns
        -------
        Series or ndarray
            One value for each row of `exog`.
        """
        query = self._query(exog)
        quick = self._without_sorting(query) if deriv == 0 else None
        if quick is None:
            return self._predict(query, deriv)
        query.warn_if_lost(*quick, fixed=True)
        return query.series(quick[0])

    def get_prediction(
        self, exog: Any = None, *, deriv: Any = 0, weights: Any = None
    ) -> Prediction:
        """Return the fit at some points, with standard errors and pointwise intervals.

        Parameters
        ----------
        exog, deriv
            As in `predict`.
        weights : float or array_like, optional
            The weights of the new observations, for their intervals. By default 1, or the
            model's own at the rows of the data.

        Returns
        -------
        Prediction
        """
        query = self._query(exog)
        return self._prediction(query, deriv, self._new_weights(query, weights))

    def conf_band(
        self,
        exog: Any = None,
        *,
        alpha: float = 0.05,
        deriv: Any = 0,
        method: str = "tube",
        versus: Any = None,
        seed: Any = None,
        draws: int = 999,
    ) -> pd.DataFrame:
        """Return a simultaneous confidence band.

        With one predictor it holds over the whole interval that `exog` spans, and with several
        at all the points of `exog` at once.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points; by default a grid over the data, without its sparse ends.
        alpha : float
            One less the confidence level.
        deriv : int, str or (str, int)
            As in `predict`.
        method : {"tube", "bootstrap"}
            The volume-of-tube formula, or a wild bootstrap.
        versus : DataFrame, dict or array_like, optional
            A second `exog`, or one row. The band is then for the fit at `exog` less that here.
        seed : int or numpy.random.Generator, optional
            For the bootstrap.
        draws : int
            The number of bootstrap samples.

        Returns
        -------
        DataFrame
            The predictors, `mean` (the fit), `corrected` (the centre), `lower` and `upper`, with
            ``attrs["critical_value"]``.
        """
        return self._band(exog, alpha, deriv, method, versus, seed, draws)

    def local_fit(self, x0: Any) -> LocalFit:
        """Return the weighted least squares problem at one point.

        Parameters
        ----------
        x0 : scalar, dict or one-row DataFrame
            The point.

        Returns
        -------
        LocalFit
        """
        at, options = self._data.encode(x0).points, self.model._options
        if len(at) != 1:
            raise ValueError(f"local_fit takes one complete point, but x0 has {len(at)}.")
        return local_fit(self._fit, self._order, at, 1 if self.span else options.measured.sum())

    def test_form(self, null: str = "linear") -> HypothesisTest:
        """Test whether a parametric form is enough.

        The test does not depend on the span, and allows for unequal variances and for the
        dependence that `cov_type` names. Any linear terms stay in the null model.

        Parameters
        ----------
        null : str
            "constant", "linear", or an OLS formula in the predictors, such as "x + I(x**2)".

        Returns
        -------
        HypothesisTest
        """
        points = self._fit.base.points
        if not isinstance(null, str):
            raise TypeError(f"null must be 'constant', 'linear' or a formula, not {null!r}.")
        if null == "constant":
            design = points.x[:, :0]
        elif null == "linear":
            design = specification.linear_columns(points)
        elif null.isidentifier() and null not in self._data.names:
            raise ValueError(unknown("null", null, ["constant", "linear", *self._data.names]))
        else:
            design = self._order.sort(self._data.null_design(null, capture()))
        outcome = specification.test_form(self._inference, design)
        return HypothesisTest(f"the mean is {null}", *outcome)

    def test_term(self, name: str) -> HypothesisTest:
        """Test whether a predictor matters, given the others; for a factor, whether groups differ.

        Parameters
        ----------
        name : str
            A predictor of the smooth, or a linear term.

        Returns
        -------
        HypothesisTest
        """
        if not isinstance(name, str):
            raise TypeError(f"test_term takes the name of one term, not {name!r}.")
        data, null = self._data, f"{name} has no effect"
        columns = data.linear_terms.get(name) or data.linear_terms.get(f"C({name})")
        if columns:
            return HypothesisTest(null, *self._effects.wald(columns))
        try:
            variable = data.find(name)
        except ValueError:
            raise ValueError(unknown("term", name, [*data.names, *data.linear_terms])) from None
        if isinstance(variable, Numeric):
            term = ("numeric", data.numeric.index(variable))
        else:
            term = ("factor", data.factors.index(variable))
        return HypothesisTest(null, *specification.test_term(self._inference, *term))

    def asymptotics(self, exog: Any = None, design: str = "random") -> pd.DataFrame:
        """Estimate the leading terms of the fit's bias and variance, away from the boundary.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points; by default the grid of `conf_band`.
        design : {"random", "fixed"}
            At even degrees a random design adds a term in f'/f to the bias.

        Returns
        -------
        DataFrame
            The predictor, `density`, `bias`, `variance`, `amse`, and the locally optimal
            bandwidth `h_opt`, in days for a date.
        """
        random = choice("design", design, ("random", "fixed")) == "random"
        plain, inference = smooth_part(self._fit.working), self._inference
        order = equivalent_kernel(self.model.kernel, self.model.degree)[0]
        if not plain.base.on_line or plain.base.max_degree <= order + 1:
            raise ValueError(
                f"asymptotics() needs one numeric predictor, with {order + 3} distinct values or "
                "more, and no factor."
            )
        query = self._grid() if exog is None else self._query(exog)
        assert query.at is not None
        rough = replace(plain, base=plain.base.with_span(1.0, degree=order + 1, widened=True))
        chosen = select(rough, Request("aicc", "span", (), np.array([True])), inference.errors)
        variance = inference.noise_variance(query.at)[0] * inference.covariance.inflation
        pilot = rough.base.but(window=chosen.window)
        terms = leading_terms(plain.base, pilot, plain.y, query.at, np.asarray(variance), random)
        return with_predictors(self._data, query, terms)

    def _query(self, exog: Any, **offsets: Any) -> Query:
        return Query.of(self._data, lambda: self._order, exog, **offsets)

    def _without_sorting(self, query: Query) -> tuple[Array, Array] | None:
        """Return a plain Gaussian fit on large data and its gaps, if that needs no sort."""
        data, options, h = self._data, self.model._options, self._selection.window.bandwidth
        plain = len(data.names) == 1 and not (data.linear_names or options.robust_iter)
        if (
            not (plain and isinstance(h, np.ndarray))
            or options.kernel.compact
            or data.nobs < 100_000
        ):
            return None
        if (
            query.at is None
            or data.y is None
            or data.weights is not None
            or data.repeats is not None
        ):
            return None
        return fit_unsorted(data.points.x[:, 0], data.y, query.at.x[:, 0], h[0], options.degree)

    def _own(self, at: Points) -> Query:
        return Query(at, quiet=True)

    def _grid(self, **offsets: Any) -> Query:
        at = default_grid(self._fit.base)
        return Query(at, offset=common_offset(len(at), **offsets))

    def _deriv(self, deriv: Any) -> Deriv:
        return read_deriv(self._data, self._fit.base, deriv)

    def _scale(self, query: Query, deriv: Deriv, which: str, difference: bool = False) -> Scale:
        y = self._fit.y
        binary = y[0] in (0, 1) and not (y * (1 - y)).any()
        return Proportion() if binary and not (deriv.order or difference) else Scale()

    def _predict(self, query: Query, deriv: Any, which: str = "mean") -> Any:
        order = self._deriv(deriv)
        values = self._fit.predict(query.at, order)
        query.warn_if_sparse(self._fit.base, values)
        return query.series(self._scale(query, order, which).value(values))

    def _prediction(
        self, query: Query, deriv: Any, weights: Any = 1.0, which: str = "mean"
    ) -> Prediction:
        order = self._deriv(deriv)
        return Prediction(self._inference, query, order, self._scale(query, order, which), weights)

    def _new_weights(self, query: Query, weights: Any) -> Array | float:
        if weights is None:
            own = query.at is None and not self._data.sampled
            return 1 / self._fit.base.unit_variance if own else 1.0
        values = as_floats(as_column(np.atleast_1d(weights), "weights"), "weights")
        count = len(self._data.points) if query.valid is None else len(query.valid)
        if values.shape not in ((1,), (count,)) or not (values > 0).all():
            raise ValueError(
                f"weights must be positive: one number, or one for each of {count} rows."
            )
        values = query.order.sort(np.broadcast_to(values, count))
        return values if query.valid is None else values[query.valid]

    def _band(
        self,
        exog: Any,
        alpha: float,
        deriv: Any,
        method: str,
        versus: Any,
        seed: Any,
        draws: int,
        which: str = "mean",
        **offsets: Any,
    ) -> pd.DataFrame:
        check_alpha(alpha)
        bootstrap = None
        if choice("method", method, ("tube", "bootstrap")) == "bootstrap":
            if not isinstance(draws, int | np.integer) or draws * alpha < 1:
                raise ValueError(f"draws must be a whole number, at least 1/alpha, not {draws!r}.")
            bootstrap = (np.random.default_rng(seed), draws)
        query, other = self._grid(**offsets) if exog is None else self._query(exog, **offsets), None
        if versus is not None:
            query, other = paired(query, self._query(versus, **offsets))
        return self._band_table(query, self._deriv(deriv), alpha, other, bootstrap, which)

    def _own_band(self, at: Points, deriv: Deriv, alpha: float) -> pd.DataFrame:
        return self._band_table(Query(at), deriv, alpha, None, None, "mean")

    def _band_table(
        self,
        query: Query,
        deriv: Deriv,
        alpha: float,
        versus: Points | None,
        bootstrap: Bootstrap | None,
        which: str,
    ) -> pd.DataFrame:
        scale = self._scale(query, deriv, which, versus is not None)
        if not query.at:
            raise ValueError("A band needs at least one complete row in exog, and in any versus.")
        band = simultaneous_band(self._inference, Target(query.at, deriv, versus), alpha, bootstrap)
        query.warn_if_sparse(self._fit.base, band.mean, gaps=False)
        return band_table(band, self._data, query, scale, alpha)

    def _to_state(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "errors": asdict(self._errors),
            "selection": pack_selection(self._selection),
            "compiled": self._compiled,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = state["model"]
        selection = unpack_selection(state["selection"], model._options.window)
        return cls(model, ErrorModel(**state["errors"]), selection, state["compiled"])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {repr(self.model)[1:-1]}>"
