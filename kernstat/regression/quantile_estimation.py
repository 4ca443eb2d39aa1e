"""A quantile model's terms at one q, before and after their windows are settled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernstat.common.lazy import cached_property
from kernstat.regression.additive_estimation import AdditiveEstimation, AdditiveSpecification, Terms
from kernstat.regression.losses.quantile import QuantileFit, QuantileInference
from kernstat.smoothers.windows import Window


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileSpecification(AdditiveSpecification):
    """A list of terms under the check loss.

    Attributes
    ----------
    step : float
        That of a rounded response, or 0.
    """

    step: float

    @property
    def is_lone(self) -> bool:
        """Whether the model is one smooth and nothing else, as those of `LocalPolynomial` are."""
        terms = [each.term for each in self.smooths]
        return len(terms) == 1 and not (terms[0].has_by or self.data.linear_names)

    @property
    def param_names(self) -> list[str]:
        """The names of a lone smooth's average effects, or else of the linear coefficients."""
        return (
            super(AdditiveSpecification, self).param_names if self.is_lone else super().param_names
        )


@dataclass(frozen=True, eq=False)
class QuantileTerms(Terms):
    """What all the fits of one quantile share."""

    specification: QuantileSpecification
    q: float = 0.5

    def at(self, q: float) -> QuantileTerms:
        """Return the terms of another quantile, on the same sorted rows."""
        other = replace(self, q=q)
        vars(other).update(order=self.order, points=self.points, pieces=self.pieces)
        return other

    def fit(self, windows: Sequence[Window], alpha: float | None, **options: Any) -> QuantileFit:
        """Return the fit with a window for each curve."""
        plain, model, local = super().fit(windows, None), self.specification, None
        wide = [
            piece.pilot(min(1.3 * piece.pilot_span, 2 * (window.span or 1e9)))
            for piece, window in zip(self.pieces, windows, strict=True)
        ]
        if model.is_lone and not (windows[0].automatic or model.smooths[0].term.period):
            piece, weights = self.pieces[0], plain.base.weights
            weights = None if weights is None else weights[piece.rows]
            local = piece.smoother.but(window=windows[0], weights=weights), plain.y[piece.rows]
        return QuantileFit(
            plain.base,
            plain.y,
            response=plain.response,
            exact=True,
            q=self.q,
            step=model.step,
            of_spread=self.smoother([self.limited(j, each) for j, each in enumerate(wide)]),
            windows=local,
            **{"tolerance": 1e-8, **options},
        )


@dataclass(eq=False, kw_only=True)
class QuantileEstimation(AdditiveEstimation):
    """What the results of one quantile are computed from."""

    terms: QuantileTerms

    @cached_property
    def inference(self) -> QuantileInference:
        """The fit with the model of its errors."""
        return QuantileInference(self.fit, self.errors.in_order(self.order))
