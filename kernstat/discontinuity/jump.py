"""The effect at the cutoff, conventional and corrected for bias."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.data.partitioned.sums import Sums
from kernstat.discontinuity.absorbed import Absorbed
from kernstat.discontinuity.bandwidths import Selector, Settings
from kernstat.discontinuity.sample import Pair, Request, Sample, Source, wider
from kernstat.discontinuity.sides import JUMP, Adjustment, Applied, Sides
from kernstat.discontinuity.variance import (
    Variance,
    measure_errors,
    measure_ties,
    misfit,
    variance,
)
from kernstat.inference.effects import Effects
from kernstat.inference.pointwise import t_quantile
from kernstat.smoothers.kernels import KERNELS

T = TypeVar("T")
Errors = tuple[type[Exception], ...]
KINDS = ("conventional", "corrected")


class NoFirstStageError(ValueError):
    """The treatment has no jump at all."""


class Estimate(NamedTuple):
    """An effect; for a ratio, also the two jumps from which its interval is found."""

    effect: Effects
    jumps: Effects | None = None

    @property
    def pvalue(self) -> float:
        """The p-value of no effect. A ratio is 0 when the response does not jump."""
        return float((self.effect if self.jumps is None else self.jumps).pvalues[0])

    def limits(self, alpha: float) -> Array:
        """Return the interval. That of a ratio is Anderson and Rubin's, and may be infinite."""
        if self.jumps is None:
            return self.effect.limits(alpha)[0]
        # The effects t for which the response less t times the treatment may have no jump.
        jumps, critical = self.jumps.params, np.max(t_quantile(self.jumps.df, alpha))
        (c, b), (_, a) = np.outer(jumps, jumps) - critical**2 * self.jumps.cov
        if a <= 0:
            return np.array([-np.inf, np.inf])
        return (b + np.array([-1, 1]) * math.sqrt(max(b * b - a * c, 0))) / a

    def numbers(self, alpha: float) -> list[float]:
        """Return the estimate, its standard error, t, the p-value and the two limits."""
        first = [self.effect.params[0], self.effect.bse[0], self.effect.tvalues[0]]
        return [*first, self.pvalue, *self.limits(alpha)]


class Estimator:
    """Calonico, Cattaneo and Titiunik's estimator at given bandwidths, from a sample's moments.

    Attributes
    ----------
    widths : pair of float
        How far the rows that it reads reach.
    fit, finer : Sides
        The fits of the given degree, and those of one degree more that estimate their bias.
    check : Sides or None
        Where rows are tied, the unweighted fits in a wider window, which show the misfit.
    adjustment : Adjustment
        The covariates' part.
    absorbed : Absorbed or None
        Any absorbed effects. All else is of the rows from which they are swept.
    """

    def __init__(self, sample: Sample, settings: Settings) -> None:
        degree, deriv, bandwidth, bias_bandwidth = self.settings = settings
        assert bandwidth and bias_bandwidth
        widths = wider(bandwidth, bias_bandwidth)
        near = sample.within(widths)
        near.require(degree, bandwidth, "bandwidth")
        near.require(degree + 1, bias_bandwidth, "bias_bandwidth, by default the bandwidth,")
        if is_checked := sample.errors.cov_type in ("local", "cluster") and near.is_tied:
            scaled = tuning.CHECKING_WIDTH * widths[0], tuning.CHECKING_WIDTH * widths[1]
            widths = wider(scaled, sample.reach(degree + 2 + tuning.SPARE_VALUES))
            near = sample.within(widths)
        self.widths = widths
        near, (self.fit, self.finer, *_), self.adjustment, self.absorbed = self.adjusted(
            near, widths
        )
        self.adjustment.require(self.fit)
        flat = replace(near, kernel=KERNELS["uniform"])
        self.check = Sides(flat, degree + 1, widths) if is_checked else None
        self.factors = JUMP * math.factorial(deriv) * sample.sign**deriv
        self._leading = self.fit.bias(deriv, self.factors)

    def adjusted(
        self, rows: Sample, widths: Pair
    ) -> tuple[Sample, list[Sides], Adjustment, Absorbed | None]:
        """Return the rows within some widths less any effects, their fits, and the other terms."""
        degree, _, bandwidth, bias_bandwidth = self.settings
        windows: list[Any] = [(degree, bandwidth), (degree + 1, bias_bandwidth)]
        if widths != bias_bandwidth and (rows.n_covariates or rows.levels is not None):
            windows.append((degree + 1, widths))
        fits, absorbed = [Sides(rows, *each) for each in windows], None
        if rows.levels is not None:
            rows = (absorbed := Absorbed(rows, fits)).swept
            fits = [Sides(rows, *each) for each in windows]
        return rows, fits, Adjustment(rows, fits), absorbed

    def rows(self, fit: Applied, finer: Applied) -> tuple[Array, Array]:
        """Return the l of the conventional jump, and that of the corrected one."""
        plain = fit.row(self.settings.deriv, self.factors)
        return plain, plain - finer.row(self.settings.degree + 1, self._leading)

    def measure(self, rows: Sample) -> Sums:
        """Return the sums over a chunk of rows that complete a `Jump`."""
        (degree, deriv), adjust = self.settings[:2], self.adjustment.apply
        cov_type, absorbed = rows.errors.cov_type, self.absorbed
        # Rows with absorbed effects are in memory, so this chunk is all of them.
        rows = absorbed.swept if absorbed else rows
        fit, finer = Applied(self.fit, rows), Applied(self.finer, rows)
        plain, row = self.rows(fit, finer)
        resid, finer_resid = adjust(fit.residuals), adjust(finer.residuals)
        sums = Sums(
            counts=np.array([rows.within(each.widths).sizes for each in (self.fit, self.finer)]),
            rests=np.array([resid @ plain, finer_resid @ row]),
            size=np.abs(plain) @ np.abs(adjust(rows.columns - self.fit.centre)[-1]),
        )
        others = []
        # The HC types are the textbook's, which take the covariates' coefficients as known.
        if self.adjustment.rank and not cov_type.startswith("HC"):
            others.append(hat := self.adjustment.hat(rows))
            gaps = self.fit.value(deriv, self.factors)[rows.responses :]
            bias = self.finer.value(degree + 1, self._leading)[rows.responses :]
            plain, row = plain - gaps @ hat.solver, row - (gaps - bias) @ hat.solver
        if absorbed:
            others.append(absorbed.hat())
            plain, row = absorbed.through(plain), absorbed.through(row)
        # The conventional sandwich of groups allows for no leverage of the polynomials.
        hats = [] if rows.ways else fit.hats()
        sums["conventional"] = measure_errors(rows, plain, resid, hats, cov_type, others)
        sums["corrected"] = measure_errors(rows, row, finer_resid, finer.hats(), cov_type, others)
        if self.check:
            check = Applied(self.check, rows)
            resid = adjust(check.residuals)
            for name, hat in zip(("below", "above"), check.hats(), strict=True):
                sums[name] = measure_ties(
                    rows.part(hat.rows), row[hat.rows], resid[:, hat.rows], hat
                )
        return sums


@dataclass(frozen=True, eq=False)
class Jump:
    """An estimator with its sample, and with its sums over all the rows."""

    sample: Sample
    estimator: Estimator
    sums: Sums

    def values(self, corrected: bool) -> Array:
        """Return each response's jump: that of its polynomial, and l times its residuals."""
        own = self.estimator
        jumps = (own.finer if corrected else own.fit).value(own.settings.deriv, own.factors)
        return own.adjustment.apply(jumps) + self.sums["rests"][int(corrected)]

    def variance(self, mix: Array, corrected: bool) -> Variance:
        """Return the variance of the jump in a mix of the responses."""
        own, errors = self.estimator, self.sample.errors
        spent = 2 * ((degree := own.settings.degree) + 1 + corrected)
        # The other types allow for the other terms by their leverage.
        if errors.cov_type == "HC1":
            spent += own.adjustment.rank + (own.absorbed.rank if own.absorbed else 0)
        errors = replace(errors, bias_correction=corrected)
        found = variance(self.sums[KINDS[corrected]], mix, errors, spent)
        if corrected and self.estimator.check:
            below, above = (misfit(self.sums[side], mix, degree + 1) for side in ("below", "above"))
            return found.plus(below.plus(above))
        return found

    def of(self, index: int, corrected: bool) -> Estimate:
        """Return the jump in the response, at index 0, or in a later one such as the treatment."""
        spread = self.variance(np.eye(self.sample.responses)[index], corrected)
        return Estimate(_effect(self.values(corrected)[index], spread))

    def estimate(self, corrected: bool) -> Estimate:
        """Return the jump, or in a fuzzy design its ratio to that of the treatment."""
        if self.sample.responses == 1:
            return self.of(0, corrected)
        response, treatment = self.values(False)
        if abs(treatment) <= 1e-10 * self.sums["size"]:
            raise NoFirstStageError(
                "The treatment does not change at the cutoff within the bandwidth, so its effect "
                "is not identified. Check the cutoff and the treatment's column."
            )
        ratio = response / treatment
        # The ratio is linearised, so that its bias and variance are those of one more jump.
        net = np.array([1, -ratio]) / treatment
        value = ratio + (net @ self.values(True) if corrected else 0)
        effect = _effect(value, self.variance(net, corrected))
        return Estimate(effect, self._both() if corrected else None)

    def _both(self) -> Effects:
        """Return both corrected jumps. Their covariance follows from the variance of a sum."""
        first, second = (self.variance(mix, True) for mix in np.eye(2))
        a, b = math.sqrt(first.value), math.sqrt(second.value)
        correlation = 0.0
        if a and b:
            plus, minus = (self.variance(np.array([1 / a, s / b]), True).value for s in (1, -1))
            correlation = (plus - minus) / (plus + minus)
        cov = np.array([[a * a, correlation * a * b], [correlation * a * b, b * b]])
        return Effects(self.values(True), cov, np.full(2, first.df), 0)


def fit_jumps(
    source: Source, designs: Iterable[tuple[Sample, Settings]], skipped: Errors = ()
) -> list[Jump]:
    """Fit several designs in two passes, or in one if their bandwidths are given.

    Those that raise one of the `skipped` errors are left out.
    """

    def each(make: Callable[..., T], items: Iterable[tuple[Sample, Any]]) -> list[tuple[Sample, T]]:
        made = []
        for sample, argument in items:
            with suppress(*skipped):
                made.append((sample, make(sample, argument)))
        return made

    selectors = each(Selector, designs)
    pilots = iter(source.total([own.request for _, own in selectors if own.request]))
    chosen = [
        (s, own.choose(next(pilots)) if own.request else own.settings) for s, own in selectors
    ]
    estimators = each(Estimator, chosen)
    sums = source.total([Request(sample, own.widths, own.measure) for sample, own in estimators])
    return [Jump(*pair, own) for pair, own in zip(estimators, sums, strict=True)]


def _effect(value: float, spread: Variance) -> Effects:
    return Effects(np.array([value]), np.array([[spread.value]]), np.array([spread.df]), 0)
