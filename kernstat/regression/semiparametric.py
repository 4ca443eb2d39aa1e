"""One smooth term plus linear terms."""

from __future__ import annotations

from typing import Any

from kernstat import data as data_layer
from kernstat.common.validation import reject_unknown
from kernstat.data import Dataset
from kernstat.regression.local_polynomial import LocalPolynomial


class Semiparametric(LocalPolynomial):
    """The partially linear model y = m(x) + z'β, by Speckman's estimator.

    ``ks.semipar("y ~ lo(x) + z + C(g)", data)`` builds it from a formula, in which ``lo()``
    takes one or more predictors and the smoothing options. ``params`` of the results is β.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like or DataFrame
        The predictors of the smooth term.
    linear : array_like or DataFrame
        The linear terms, with no constant.
    **options
        The keywords of `LocalPolynomial`. With `family` or `period`, or a formula that has ``by=``
        or absorbs effects, the model is the `AdditiveModel` with this one smooth term.
    """

    _title, _semiparametric = "Semiparametric", True
    _general_keywords = ("period", "family", "offset", "exposure")
    _positional = ("endog", "exog", "linear")

    def __init__(self, endog: Any, exog: Any, linear: Any, **options: Any) -> None:
        reading, options = self._split(options)
        self._setup(data_layer.from_arrays(endog, exog, linear=linear, **reading), options)

    def _setup(self, data: Dataset, options: dict[str, Any]) -> None:
        inside = data.smooth_options[0] if data.smooth_options else {}
        reject_unknown(inside, self._keywords, "option of lo()")
        for name in inside.keys() & options.keys():
            raise ValueError(f"{name} is given both inside lo() and beside the formula. Keep one.")
        super()._setup(data, {**options, **inside})
