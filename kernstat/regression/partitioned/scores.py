"""What the rows say of a fit: their scores, and the totals behind its statistics."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Chunk
from kernstat.data.partitioned.sums import Sums
from kernstat.exceptions import unsupported
from kernstat.inference.family import Response
from kernstat.regression.losses.shapes import alpha_cost
from kernstat.smoothers.criteria import Criteria, gaussian_llf
from kernstat.smoothers.fit import Totals


class Scores(NamedTuple):
    """Each row's weighted information and score, were it to occur once; and how often it does."""

    information: Array | None
    score: Array
    counts: Array | None

    def counted(self, values: Array | None) -> Any:
        """Return a value of each row, where None is 1, times its count."""
        return values if self.counts is None else self.counts * (1.0 if values is None else values)

    @property
    def mass(self) -> Array:
        """The information of all the copies of each row."""
        mass = self.counted(self.information)
        return np.ones(len(self.score)) if mass is None else mass

    @property
    def total(self) -> Array:
        """The score of all the copies of each row."""
        return self.score if self.counts is None else self.score * self.counts

    @property
    def residuals(self) -> Array:
        """The working residuals."""
        return self.score if self.information is None else self.score / (self.information + 1e-300)

    @property
    def squares(self) -> Array:
        """The squared Pearson residuals."""
        squares = self.score**2
        return squares if self.information is None else squares / (self.information + 1e-300)

    def heaviness(self, labels: Array | None = None, size: int = 1) -> Array:
        """Return in some cells the sums from which `heavy_factor` comes."""
        labels = np.zeros(len(self.score), dtype=np.intp) if labels is None else labels
        parts = self.total * self.score, self.counts, self.mass, self.counted(self.squares)
        return np.array([np.bincount(labels, each, size) for each in parts])

    def total_of(self, values: Array | None) -> float:
        """Return the sum over all copies of a value of each row, where None is 1."""
        values = self.counted(values)
        return float(len(self.score) if values is None else values.sum())


def heavy_factor(sums: Array) -> Array:
    """Return what multiplies a mean square if each row counts by its weight: 1 for precisions."""
    scores, counts, information, pearson = sums
    return np.where(pearson > 0, scores * counts / (information * pearson + 1e-300), 1.0)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A family, with first guesses of what the totals are taken about.

    Attributes
    ----------
    response : Response
        The family.
    null : float
        The best constant on the scale of the link.
    scale : float
        Pearson's estimate of the dispersion.
    estimates_alpha : bool
        Whether the family's own α is such a guess.
    """

    response: Response
    null: float
    scale: float = 1.0
    estimates_alpha: bool = False

    @classmethod
    def near(cls, response: Response, y: Array, weights: Any, offset: Array | None) -> Likelihood:
        """Return the guesses from a few rows."""
        mean = response.nudged(np.average(y, weights=weights), 10**9)
        null = float(response.family.link(mean))
        if offset is not None:
            shift = np.average(np.exp(offset) if response.is_log else offset, weights=weights)
            null -= np.log(shift) if response.is_log else shift
        return cls(response, null)

    def scores(self, chunk: Chunk, terms: Array | float) -> Scores:
        """Return the scores where the model's terms have some values."""
        eta, w = terms if chunk.offset is None else terms + chunk.offset, chunk.weights
        if self.response.is_least_squares:
            return Scores(w, chunk.y - eta if w is None else (chunk.y - eta) * w, chunk.counts)
        information, score, _ = self.response.score(chunk.y, np.broadcast_to(eta, len(chunk.y)))
        if w is not None:
            information, score = information * w, score * w
        return Scores(information, score, chunk.counts)

    def mean(self, chunk: Chunk, terms: Array | float) -> Array:
        """Return the mean of each row."""
        eta = np.broadcast_to(terms if chunk.offset is None else terms + chunk.offset, len(chunk.y))
        return self.response.in_range(self.response.mean(eta))

    def _losses(self, chunk: Chunk, terms: Array | float, scores: Scores) -> tuple[float, float]:
        """Return the deviance and Pearson's χ²."""
        pearson = scores.total_of(scores.squares)
        if self.response.is_least_squares:
            return pearson, pearson
        deviance = self.response.deviance(chunk.y, self.mean(chunk, terms))
        return scores.total_of(deviance * (1 if chunk.weights is None else chunk.weights)), pearson

    def measure(self, chunk: Chunk, terms: Array, scores: Scores) -> Sums:
        """Return the totals of a fit, and those of the constant."""
        deviance, pearson = self._losses(chunk, terms, scores)
        sums = Sums(nobs=scores.total_of(None), deviance=deviance, pearson=pearson)
        if self.estimates_alpha:
            weights = scores.counted(
                np.ones(len(terms)) if chunk.weights is None else chunk.weights
            )
            cost = alpha_cost(chunk.y, self.mean(chunk, terms), weights)
            sums["alpha"] = np.array([*map(cost, self._alphas)])
        if self.response.known_scale and chunk.weights is chunk.offset is chunk.counts is None:
            # What follows depends on the response alone, which has few values.
            y, counts = np.unique(chunk.y, return_counts=True)
            chunk = chunk._replace(y=y, counts=counts * 1.0)
        null, w = self.scores(chunk, self.null), chunk.weights
        loss = self._losses(chunk, self.null, null)[0]
        sums["null"] = np.array([loss, null.total.sum(), null.total_of(null.information)])
        if self.response.is_least_squares:
            sums["constant"] = 0.0 if w is None else null.total_of(np.log(w))
        else:
            sums["constant"] = self.response.loglike(
                chunk.y, chunk.y, w, self._assumed, chunk.counts
            )
        return sums

    def updated(self, sums: Sums, trace: float) -> Likelihood:
        """Return the better guesses that some totals give."""
        scale = sums["pearson"] / (sums["nobs"] - trace)
        _, score, information = sums.get("null", (0, 0, 1))
        null = self.null + score / (information + 1e-300)
        response = self._with_alpha(sums["alpha"]) if "alpha" in sums else self.response
        return replace(self, response=response, null=null, scale=scale + 1e-300)

    @property
    def _alphas(self) -> Array:
        """The guess of α, and two values just above it."""
        alpha = self.response.family.alpha
        return alpha + 0.003 * (alpha + 0.01) * np.arange(3)

    def _with_alpha(self, costs: Array) -> Response:
        """Return the family after Newton's step in α; itself, if that gains a χ² under 0.1."""
        (alpha, above, _), family = self._alphas, self.response.family
        slope, bend = costs @ [-1.5, 2, -0.5], abs(costs @ [1, -2, 1]) + 1e-300
        new = np.clip(alpha - (above - alpha) * slope / bend, alpha / 8, 4 * alpha + 0.1)
        if slope * (alpha - new) / (above - alpha) < 0.1:
            return self.response
        return Response(type(family)(family.link, float(new)))

    @property
    def _assumed(self) -> float:
        return 1.0 if self.response.known_scale else self.scale

    @property
    def needs_scale(self) -> bool:
        """Whether the log-likelihood can be summed only once the dispersion is known."""
        return not (self.response.known_scale or self.response.is_least_squares)

    def totals(self, sums: Sums, trace: float, norm: float) -> Totals:
        """Return the statistics of a fit, given tr L and tr LL'."""
        nobs, loss, (null, score, information) = round(sums["nobs"]), sums["deviance"], sums["null"]
        null = max(null - score**2 / (information + 1e-300), 0.0)
        if self.response.is_least_squares:
            llf = gaussian_llf(loss, nobs, sums["constant"])
        else:
            llf = sums["constant"] - loss / (2 * self._assumed)
        criteria = Criteria(nobs, trace, loss, llf, partial(unsupported, "cv"))
        return Totals(criteria, nobs - 2 * trace + norm, sums["pearson"], null)
