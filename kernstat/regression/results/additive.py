"""The results of an additive model."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any, Self

from kernstat.inference.errors import ErrorModel
from kernstat.regression.additive_estimation import AdditiveEstimation, Terms
from kernstat.regression.results.glm import LocalGLMResults
from kernstat.regression.results.notes import Particulars
from kernstat.regression.results.query import Query
from kernstat.regression.results.results import LocalResults
from kernstat.regression.results.scales import Scale
from kernstat.regression.results.state import pack_window
from kernstat.regression.results.terms import TermResults
from kernstat.selection.select import Selection
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.windows import Nearest, Window


class AdditiveResults(TermResults, LocalGLMResults):
    """The results of an additive model.

    It has what `LocalGLMResults` has, but for `local_fit`, `asymptotics` and `selection`. `params`
    are the linear coefficients. A smooth term is named without its options, as ``"lo(age)"``; it
    is on the scale of the link, and centred to mean 0 over the rows.
    """

    @classmethod
    def of(
        cls,
        model: Any,
        terms: Terms,
        errors: ErrorModel,
        windows: list[Window],
        alpha: float | None,
    ) -> Self:
        """Return the results of a model whose windows are settled."""
        parts = (terms.specification, errors, Selection(Nearest(1.0)))
        return cls(model, AdditiveEstimation(*parts, terms=terms, windows=windows, alpha=alpha))

    def _scale(
        self, query: Query, deriv: Deriv, which: str = "mean", difference: bool = False
    ) -> Scale:
        # Score limits count the events in one window.
        return super()._scale(query, deriv, which, difference).for_averages()

    def _particulars(self) -> Particulars:
        if self._fit.is_linear:
            return LocalResults._particulars(self)
        found, alpha = super()._particulars(), self._estimation.alpha
        extra = [] if alpha is None else [("Alpha (estimated)", f"{alpha:.4g}")]
        return replace(found, settings=[*found.settings, *extra])

    def _to_state(self) -> dict[str, Any]:
        estimation = self._estimation
        return {
            "model": self.model,
            "errors": asdict(estimation.errors),
            "windows": [pack_window(window) for window in estimation.windows],
            "alpha": estimation.alpha,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = state["model"]
        terms = Terms(model.specification)
        windows = terms.unpacked(state["windows"])
        return cls.of(model, terms, ErrorModel(**state["errors"]), windows, state["alpha"])
