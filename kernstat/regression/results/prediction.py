"""Predictions, comparisons of them and bands, as the user gets them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.validation import check_alpha, choice
from kernstat.data import Dataset
from kernstat.data.query import Query
from kernstat.data.values.columns import as_column
from kernstat.data.variables import as_floats
from kernstat.inference.bands import Bootstrap
from kernstat.inference.contrasts import Target, Transform
from kernstat.inference.pointwise import Pointwise, t_quantile
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.base import Loss
from kernstat.regression.losses.scales import Ratio, Scale
from kernstat.regression.monotone import tightened
from kernstat.smoothers.base import Deriv


class Prediction:
    """Estimates at some points, as ``get_prediction`` returns them.

    As in statsmodels, the attributes are arrays and `summary_frame` is labelled.
    """

    def __init__(
        self,
        estimation: Estimation,
        query: Query,
        deriv: Deriv,
        scale: Scale,
        weights: Array | float,
        averages: Pointwise | None = None,
    ) -> None:
        self._estimation, self._query = estimation, query
        self._scale, self._weights = scale, weights
        self._observed = scale.has_observations and averages is None
        self._fit, self._centre = averages or estimation.inference.pointwise(query.at, deriv)
        estimation.warn_if_sparse(query, self._fit.value)

    @cached_property
    def predicted_mean(self) -> Array:
        """The fit."""
        return self._query.expand(self._scale.value(self._fit.value))

    @cached_property
    def se_mean(self) -> Array:
        """The standard error of the fit."""
        return self._query.expand(self._scale.error(self._fit.value, np.sqrt(self._fit.variance)))

    @property
    def var_pred_mean(self) -> Array:
        """The variance of the fit."""
        return self.se_mean**2

    @property
    def se_obs(self) -> Array:
        """The standard deviation of a new observation about the centre of its interval."""
        return self._query.expand(np.sqrt(self._observation[0]))

    @cached_property
    def _observation(self) -> tuple[Array, float]:
        if not self._observed:
            raise ValueError(
                "Intervals for observations exist only for the curve on the response's scale, "
                "without deriv, others or versus."
            )
        noise, df = self._estimation.inference.noise_variance(self._query.at)
        centre = self._centre
        centre = centre._replace(variance=centre.variance + self._estimation.unseen(self._query.at))
        return self._scale.observations(centre, noise, self._weights), df

    def _limits(self, alpha: float, obs: bool) -> tuple[Array, Array]:
        centre = self._centre
        if obs:
            variance, df = self._observation
            return self._scale.observation_limits(centre.value, variance, self._weights, df, alpha)
        return self._scale.limits(
            centre.value, np.sqrt(centre.variance), t_quantile(centre.df, alpha)
        )

    def conf_int(self, alpha: float = 0.05, obs: bool = False) -> Array:
        """Return pointwise intervals.

        Parameters
        ----------
        alpha : float
            One less the confidence level.
        obs : bool
            For a new observation, and not for the mean.

        Returns
        -------
        ndarray
            The lower and upper limits, as two columns.
        """
        return np.column_stack([self._query.expand(limit) for limit in self._limits(alpha, obs)])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the estimates and intervals as a table.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        DataFrame
            statsmodels' columns; then `corrected` and `corrected_se`, the centre and scale of the
            intervals; `n_eff`, the number of rows that a plain mean would need to be as precise as
            the fit; and `extrapolated`. Limits for observations are NaN where they do not exist.
        """
        absent = np.full((2, len(self._fit.df)), np.nan)
        outer = self._limits(alpha, True) if self._observed else absent
        columns = [*self._scale.columns(Pointwise(self._fit, self._centre), alpha).items()]
        columns[4:4] = zip(("obs_ci_lower", "obs_ci_upper"), outer, strict=True)
        far = self._estimation.extrapolated(self._query)
        return self._query.frame(dict(columns, n_eff=self._fit.n_eff, extrapolated=far))


def new_weights(estimation: Estimation, query: Query, weights: Any) -> Array | float:
    """Return the weights of new observations: those given, else the model's at its rows, or 1."""
    if weights is None:
        at_rows = query.at is None and not estimation.data.sampled
        return 1 / estimation.fit.base.unit_variance if at_rows else 1.0
    values = as_floats(as_column(np.atleast_1d(weights), "weights"), "weights")
    count = len(estimation.data.points) if query.valid is None else len(query.valid)
    if values.shape not in ((1,), (count,)) or not (values > 0).all():
        raise ValueError(f"weights must be positive: one number, or one for each of {count} rows.")
    values = query.order.sort(np.broadcast_to(values, count))
    return values if query.valid is None else values[query.valid]


def check_alone(versus: Any, compare: str = "link", **others: Any) -> None:
    """Refuse the options that do not go with `versus`, or that need it."""
    choice("compare", compare, ("link", "difference", "ratio"))
    if versus is None and compare != "link":
        raise ValueError(f"compare={compare!r} needs versus, the points to compare with.")
    for name, value in others.items():
        if versus is not None and value is not None:
            raise ValueError(f"versus does not go with {name}. Leave one of them out.")


def is_link_ratio(loss: Loss, compare: str, deriv: Any) -> bool:
    """Return whether a difference on the link scale is shown as its exponential, if it can be."""
    if choice("compare", compare, ("link", "ratio")) == "link":
        return False
    if (deriv[-1] if isinstance(deriv, tuple) else deriv) != 0:
        raise ValueError("Slopes are compared on the link scale. Leave out compare or deriv.")
    if loss.ratio_name is None:
        raise ValueError(
            "compare='ratio' needs a log or logit link in a term, a band or a plot. Leave it out "
            "for differences, or use get_prediction without term for the ratio of two means."
        )
    return True


def comparison(loss: Loss, compare: str, offsets: Array, is_term: bool = False) -> Transform:
    """Return what takes the estimates of two sides to the scale on which they are subtracted."""
    response = loss.link
    on_link = is_link_ratio(loss, compare, 0) if is_term else False
    on_link |= compare == "link" or (compare == "ratio" and bool(response and response.is_log))

    def transform(values: Array) -> tuple[Array, Array]:
        values, slopes = values + offsets, np.ones_like(values)
        if on_link:
            return values, slopes
        if response is not None:
            values, slopes = response.mean(values), response.slope(values)
        if compare != "ratio":
            return values, slopes
        if (values <= 0).any():
            raise ValueError("A ratio needs positive means. Use compare='difference'.")
        return np.log(values), slopes / values

    return transform


def compared(
    estimation: Estimation,
    first: Query,
    second: Query,
    deriv: Deriv,
    compare: str = "link",
    is_term: bool = False,
) -> Prediction:
    """Return the comparison of two queries. A term has no mean, and is compared on the link."""
    if deriv.order and compare != "link":
        raise ValueError("Slopes are compared on the link scale. Leave out compare or deriv.")
    query, other = aligned(first, second)
    if not query.at:
        raise ValueError("A comparison needs at least one row that is complete in exog and versus.")
    offsets = np.array([query.offset, other.offset]) * (not deriv.order)
    transform = comparison(estimation.loss, compare, offsets, is_term)
    spreads = estimation.contrast(Target(query.at, deriv, other.at), transform)
    scale = Ratio() if compare == "ratio" else Scale()
    return Prediction(estimation, replace(query, versus=other.at), deriv, scale, 1.0, spreads)


COLUMNS = ("mean", "corrected", "lower", "upper")


def paired(first: Query, second: Query) -> tuple[Query, Points]:
    """Return the `aligned` queries as one with the difference of their offsets, and points."""
    query, other = aligned(first, second)
    assert query.offset is not None and other.offset is not None and other.at is not None
    return replace(query, offset=query.offset - other.offset), other.at


def aligned(first: Query, second: Query) -> tuple[Query, Query]:
    """Return the rows that are complete in both of two queries; one row pairs with them all."""
    assert first.at is not None and second.at is not None and second.valid is not None
    valid = np.ones(len(first.at), dtype=bool) if first.valid is None else first.valid
    if len(second.valid) not in (1, len(valid)):
        raise ValueError(
            f"versus must have one row, or as many as exog ({len(valid)}), not {len(second.valid)}."
        )
    both = valid & second.valid
    place = np.broadcast_to(np.cumsum(second.valid) - 1, len(valid))[both]
    offsets = [
        q.offset if q.offset is not None else np.zeros(len(q.at or ())) for q in (first, second)
    ]
    kept = both[valid]
    return (
        replace(first, at=first.at[kept], valid=both, offset=offsets[0][kept]),
        Query(second.at[place], offset=offsets[1][place]),
    )


def read_method(method: str, alpha: float, seed: Any, draws: int) -> Bootstrap | None:
    """Return the bootstrap that a user asks for, or None for the tube formula."""
    check_alpha(alpha)
    if choice("method", method, ("tube", "bootstrap")) == "tube":
        return None
    if not isinstance(draws, int | np.integer) or draws * alpha < 1:
        raise ValueError(f"draws must be a whole number, at least 1/alpha, not {draws!r}.")
    return np.random.default_rng(seed), draws


def band_table(
    estimation: Estimation,
    query: Query,
    deriv: Deriv,
    scale: Scale,
    alpha: float,
    versus: Points | None = None,
    bootstrap: Bootstrap | None = None,
) -> pd.DataFrame:
    """Return a band on the rows of a query."""
    if not query.at:
        raise ValueError("A band needs at least one complete row in exog, and in any versus.")
    band = estimation.band(target := Target(query.at, deriv, versus), alpha, bootstrap)
    estimation.warn_if_sparse(query, band.mean, gaps=False)
    centre, limits = scale.value(band.centre), scale.limits(band.centre, band.se, band.critical)
    if estimation.specification.monotone and not np.ptp(scale.shift):
        limits = tightened(estimation.specification, target, scale, centre, limits)
    values = [scale.value(band.mean), centre, *limits]
    table = with_predictors(estimation.data, query, dict(zip(COLUMNS, values, strict=True)))
    table.attrs.update(critical_value=band.critical, alpha=alpha)
    return table


def with_predictors(data: Dataset, query: Query, columns: dict[str, Array]) -> pd.DataFrame:
    """Return a table of the predictors at a query's points, then some columns."""
    assert query.at is not None
    shown: Any = data.decode(query.at)
    if query.valid is not None and not query.valid.all():
        shown = shown.set_axis(np.flatnonzero(query.valid)).reindex(range(len(query.valid)))
    table = {
        f"{name}_exog" if name in columns else name: each.array for name, each in shown.items()
    }
    table |= {name: query.expand(values) for name, values in columns.items()}
    return pd.DataFrame(table, query.index, copy=False)
