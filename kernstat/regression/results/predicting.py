"""The members of results that give the fit at some points."""

from __future__ import annotations

from typing import Any

import pandas as pd

from kernstat.common.validation import choice
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.scales import Ratio
from kernstat.regression.results.margins import with_others
from kernstat.regression.results.prediction import (
    Prediction,
    band_table,
    check_alone,
    compared,
    is_link_ratio,
    new_weights,
    paired,
    read_method,
)
from kernstat.regression.results.section import section_of


class PredictionResults:
    """Results that predict, whether or not they hold their rows."""

    _estimation: Estimation

    def predict(
        self,
        exog: Any = None,
        *,
        deriv: Any = 0,
        term: str | None = None,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
        others: str | None = None,
    ) -> Any:
        """Return the fit at some points, or one term of it.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points; by default the rows of the data. An incomplete row gives NaN.
        deriv : int, str or (str, int)
            The order of a derivative; with several predictors, the name of one. Under a link,
            the mean has only a first derivative.
        term : str, optional
            A smooth term, whose columns are then all that `exog` needs. It takes none of the
            options below.
        which : {"mean", "linear"}
            The scale of the response, or of the link.
        offset, exposure : float, array_like or str, optional
            By default the columns of `exog` that the model's own were named after, or none.
        others : {"mean", "average"}, optional
            Let `exog` name only some of the variables. Each of its rows is set in all the rows of
            the data, over which "mean" averages the linear predictor, so that the other terms
            are at their means, and "average" the response's mean. Only a link makes them differ.
            The rows keep their own offsets, unless one is given.

        Returns
        -------
        Series or ndarray
            One value for each row of `exog`.
        """
        estimation, offsets = self._estimation, {"offset": offset, "exposure": exposure}
        section = section_of(estimation, term, deriv, others=others, **offsets)
        if others is not None:
            return with_others(section, exog, others, which, offsets, intervals=False)
        query = section.query(exog, **offsets)
        plain = deriv == 0 and term is None and which == "mean"
        if plain and (quick := estimation.without_sorting(query)) is not None:
            query.warn_if_lost(*quick, fixed=True)
            return query.series(quick[0])
        values = estimation.fit.predict(query.at, section.deriv)
        estimation.warn_if_sparse(query, values)
        return query.series(section.scale(query, which).value(values))

    def get_prediction(
        self,
        exog: Any = None,
        *,
        deriv: Any = 0,
        term: str | None = None,
        weights: Any = None,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
        others: str | None = None,
        versus: Any = None,
        compare: str | None = None,
    ) -> Prediction:
        """Return the fit, or one term of it, with standard errors and pointwise intervals.

        Parameters
        ----------
        exog, deriv, term, which, offset, exposure, others
            As in `predict`.
        weights : float or array_like, optional
            The weights of the new observations, such as a proportion's number of trials, for their
            intervals. By default 1, or the model's own at the rows of the data.
        versus : DataFrame, dict or array_like, optional
            A second `exog`, or one row, whose fit is subtracted. Columns that it leaves out are
            those of `exog`, so ``{"sex": "Female"}`` changes that one alone.
        compare : {"link", "difference", "ratio"}
            With `versus`, the difference on the link scale, or the difference or ratio of the
            two means. Beside `term`, "ratio" is the exponential of the first: a rate ratio under
            the log link, and an odds ratio under the logit. The default is "link", and with
            ``others="average"`` it is "difference".

        Returns
        -------
        Prediction
        """
        estimation, offsets = self._estimation, {"offset": offset, "exposure": exposure}
        on_means = versus is not None and (others, which) == ("average", "mean")
        compare = ("difference" if on_means else "link") if compare is None else compare
        check_alone(versus, compare, weights=weights)
        section = section_of(estimation, term, deriv, others=others, weights=weights, **offsets)
        if others is not None:
            return with_others(
                section, exog, others, which, offsets, True, weights, versus, compare
            )
        query = section.query(exog, **offsets)
        if versus is None:
            scale, weights = section.scale(query, which), new_weights(estimation, query, weights)
            return Prediction(estimation, query, section.deriv, scale, weights)
        if exog is None:
            raise ValueError("versus needs exog, the points to compare with it.")
        choice("which", which, ("mean", "linear"))
        other = section.reference(versus, exog, **offsets)
        return compared(estimation, query, other, section.compared, compare, term is not None)

    def conf_band(
        self,
        exog: Any = None,
        *,
        alpha: float = 0.05,
        deriv: Any = 0,
        term: str | None = None,
        method: str = "tube",
        versus: Any = None,
        compare: str = "link",
        seed: Any = None,
        draws: int = 999,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
    ) -> pd.DataFrame:
        """Return a simultaneous confidence band for the fit, or for one term of it.

        With one predictor it holds over the whole interval that `exog` spans, and with several
        at all the points of `exog` at once.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points; by default a grid over the data, without its sparse ends. With several
            smooths, that needs a `term`.
        alpha : float
            One less the confidence level.
        deriv, term, which, offset, exposure
            As in `predict`.
        method : {"tube", "bootstrap"}
            The volume-of-tube formula, or a wild bootstrap.
        versus : DataFrame, dict or array_like, optional
            As in `get_prediction`. The band is then for the difference, on the link scale.
        compare : {"link", "ratio"}
            With `versus`, that difference or its exponential. An odds ratio needs a `term`.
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
        bootstrap = read_method(method, alpha, seed, draws)
        loss, offsets = self._estimation.loss, {"offset": offset, "exposure": exposure}
        check_alone(versus, compare)
        ratio = is_link_ratio(loss, compare, deriv)
        if ratio and term is None and loss.link and not loss.link.is_log:
            raise ValueError(
                "A band for odds ratios needs term=. Without it a ratio is of the two means, for "
                "which get_prediction gives pointwise intervals."
            )
        section = section_of(self._estimation, term, deriv, **offsets)
        query, other, wanted = section.band_query(exog, **offsets), None, section.deriv
        if versus is not None:
            query, other = paired(query, section.reference(versus, exog, query.at, **offsets))
            wanted = section.compared
        scale = section.scale(query, which, other is not None)
        scale = Ratio(scale.shift) if ratio else scale
        table = band_table(self._estimation, query, wanted, scale, alpha, other, bootstrap)
        return section.narrowed(table)
