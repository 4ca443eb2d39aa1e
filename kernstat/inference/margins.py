"""Marginal effects and averaged predictions, on the scale of the response.

Each is a smooth function of the linear predictor at many points. It is expanded about the fit
itself, which is steady even where events are few, and any corrected smoother enters the linear term
alone. That makes it a functional of the working response, with the delta method's variance.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points, order_statistics
from kernstat.common.lazy import cached_property
from kernstat.inference.contrasts import Target, Transform
from kernstat.inference.covariance import Spread, effective_rows
from kernstat.inference.effects import Averages, Effects, Functional, mean_effects
from kernstat.inference.family import Response
from kernstat.inference.pointwise import Inference
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.bounds import Bounds
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.partition import Partition

Dummies = Sequence[Sequence[int]]
# So many quantiles stand for the random effects.
_EFFECTS = 48
_NOTHING = Functional(np.zeros(1))


def _coefficients(fit: Fit) -> Array:
    working = fit.working
    return working.smoother.coefficients(working.y)


def _across_levels(
    fit: Fit, points: Points, parts: Callable[[Array], Array] | None, gradient: Array
) -> Functional:
    """Return what random effects add to the expansion of a sum over the rows.

    Another sample has other levels, whose effects differ by too much for the `gradient` at a
    row's own to serve. It gives way to the slope that has the right spread. `parts` returns each
    row's part in the sum, were its effect moved by so much.
    """
    rows, working = fit.base.points, fit.working
    if points.random is None:
        return _NOTHING
    # The working fit's effects have taken up Laplace's skew, which moves no estimate.
    eta = fit.free.predict(points)
    shift = gradient @ (eta - working.predict(points))
    own = eta - fit.free.predict(replace(points, random=None))
    effects = order_statistics(own, (np.arange(_EFFECTS) + 0.5) / _EFFECTS)
    sampled = rows.absorbed is None and np.all(points.random == rows.random)
    if not (parts and sampled and np.ptp(effects) > 1e-6):
        return _NOTHING._replace(shift=shift)
    sums, first = np.zeros((3, len(own))), parts(effects[0] - own)
    for effect in effects:
        part = parts(effect - own) - first
        sums += [part, part * part, part * (effect - effects.mean())]
    total, squares, trend = sums / _EFFECTS
    slopes = np.sign(trend) * np.sqrt(np.maximum(squares - total**2, 0) / effects.var())
    knots: Any = working.smoother
    row = knots.design.lifted(slopes - gradient, knots.levels(points)) * knots.design.weights
    return Functional(row, shift - row @ (working.y - working.y[0]))


class Scenario:
    """The rows of the data with some variables changed.

    A fit that interpolates at its own rows is too slow at as many new points, and so has its smooth
    taken at the centres of cells.
    """

    def __init__(self, fit: Fit, points: Points) -> None:
        self.fit, self.points = fit, points
        self.cells = Partition.boxes(points, sizes.FINE_CELLS) if fit.interpolated else None
        self.at = points if self.cells is None else self.cells.centres(points, None)

    def predict(self, deriv: Deriv = VALUE) -> Array:
        """Return the fit at each point, without any offset."""
        values = self.fit.predict(self.at, deriv)
        if self.cells is None:
            return values
        if deriv.order or not self.fit.base.linear_terms:
            return self.cells.repeat(values)
        beta = _coefficients(self.fit)
        return self.cells.repeat(values - self.at.linear @ beta) + self.points.linear @ beta

    def transpose(self, smoother: Smoother, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l at the points."""
        totals = u if self.cells is None else self.cells.total(u)
        row = smoother.transpose(self.at, totals[None], deriv)[0]
        if self.cells is None or deriv.order:
            return row
        return row + (u @ self.points.linear - totals @ self.at.linear) @ smoother.coefficient_rows


class AveragePrediction:
    """The mean of a scenario's predictions, on the link scale and without the mean offset.

    With a `response` the mean is taken on its scale, and otherwise on that of the link.
    """

    def __init__(
        self, scenario: Scenario, shares: Array, offset: Array | float, response: Response | None
    ) -> None:
        self.scenario, self.eta = scenario, scenario.predict()
        self.offset, self.levels = float(np.sum(shares * offset)), _NOTHING
        if response is None:
            self.value, self.gradient = (
                shares @ self.eta,
                shares * scenario.fit.bounds.slope(self.eta),
            )
        else:
            fit, eta = scenario.fit, self.eta + offset
            # Where effects have gains, those multiply each row's change from its own fitted mean.
            own, shares = shares * (1 - fit.effect_gains), shares * fit.effect_gains
            mean = shares @ response.in_range(response.mean(eta))
            mean = response.in_range(mean + own @ fit.fitted) if own.any() else mean
            link = response.family.link(np.array([mean]))
            self.value = link[0] - self.offset
            shares = shares / response.slope(link)
            self.gradient = shares * response.slope(eta)
            self.levels = _across_levels(
                scenario.fit,
                scenario.points,
                lambda move: shares * response.mean(eta + move),
                self.gradient,
            )
            if own.any():
                u = own * response.slope(response.family.link(fit.fitted)) / response.slope(link)
                row, y = fit.working.smoother.over_rows(u[None], VALUE, None)[0], fit.working.y
                self.levels = Functional(
                    self.levels.row + row, self.levels.shift - row @ (y - y[0])
                )


def average_spreads(
    inference: Inference, sides: Sequence[AveragePrediction], transform: Transform | None = None
) -> list[Spread]:
    """Return an average, or the difference of a function of two; then its interval's centre."""
    if np.isnan([side.value for side in sides]).any():
        return [Spread(*np.full(4, np.nan))] * 2
    working, signs = inference.fit.working, np.array([1, -1][: len(sides)])
    apart, y = Target(sides[0].scenario.points, VALUE, sides[-1].scenario.points).apart, working.y
    over_levels = sides[0].levels.row.any()

    def spread(smoother: Smoother, moves: bool) -> Spread:
        rows = np.array([side.scenario.transpose(smoother, side.gradient) for side in sides])
        rows += [side.levels.row for side in sides]
        starts = [side.gradient @ (side.eta - y[0]) - side.levels.shift for side in sides]
        steps = rows @ (y - y[0]) - starts
        values = np.array([side.value for side in sides]) + steps * moves
        values, slopes = transform(values) if transform else (values, 1.0)
        row = (signs * slopes) @ rows
        cov, df = (inference.averaging if over_levels else inference).covariance.of(row[None])
        n_eff = effective_rows(smoother, np.max(rows**2 @ smoother.unit_variance))
        return Spread(signs @ values, np.maximum(cov[0, 0], 0), df[0], n_eff)

    # Levels that are compared borrow nothing from each other.
    plain = working.smoother.unpooled(apart)
    own = spread(plain, plain is not working.smoother)
    corrects = inference.errors.bias_correction
    return [own, spread(inference.centre(VALUE, apart), True) if corrects else own]


class _Overall(Averages):
    """The means of effects over the rows, through the link of any `response`.

    `dummies` has the columns of each linear factor.
    """

    # Whether each row passes through the link with its own random effects.
    moves = True

    def __init__(self, inference: Inference, response: Response | None, dummies: Dummies) -> None:
        super().__init__(inference)
        self.dummies = dummies
        self.response = response or inference.fit.bounds or None
        self.fit = self.working if inference.fit.bounds else inference.fit
        self.offset = 0.0 if self.fit.offset is None else self.fit.offset

    # Where the effects are taken

    def shares(self, chosen: Array) -> Array:
        return super().shares(chosen) * self.fit.effect_gains

    def _predict(self, deriv: Deriv = VALUE, level: tuple[int, int] | None = None) -> Array:
        if level is None:
            return self.fit.predict(None, deriv)
        return Scenario(self.fit, self.points.at_level(level)).predict()

    def _row(
        self, smoother: Smoother, u: Array, deriv: Deriv, level: tuple[int, int] | None = None
    ) -> Array:
        if level is not None and smoother.linear_terms and self.fit.interpolated:
            # Only a smooth without linear terms interpolates at another level by itself.
            return Scenario(self.fit, self.points.at_level(level)).transpose(smoother, u, deriv)
        return smoother.over_rows(u[None], deriv, level)[0]

    def _held(self, values: Array, shares: Array) -> Array:
        """Return what passes through the link in each row."""
        return values

    # The expansion about the fit

    @cached_property
    def _eta(self) -> Array:
        return self._predict()

    def _change(
        self,
        smoother: Smoother,
        parts: Callable[[Array], Array],
        u: Array,
        eta: Array,
        level: tuple[int, int] | None = None,
    ) -> Functional:
        """Return the change in a sum of `parts`, of gradient `u`, from the fit's `eta`."""
        points, own = self.points.at_level(level), self._row(smoother, u, VALUE, level)
        row, shift = _across_levels(self.fit, points, parts if self.moves else None, u)
        return Functional(own + row, u @ (self.working.y[0] - eta) + shift)

    def _stretched(
        self, response: Response | Bounds, shares: Array, slopes: Array
    ) -> tuple[Array, Functional]:
        """Return each slope's weight in their mean, and what the error of those weights adds."""
        eta = self._held(self._eta + self.offset, shares)
        bend: Array | float = 0.0
        if isinstance(response, Response):
            step = 1e-5 * (np.abs(eta) + response.is_unitless) + 1e-300
            bend = (response.slope(eta + step) - response.slope(eta - step)) / (2 * step)
        sizes = shares * self._held(slopes, shares)
        change = self._change(
            self.working.smoother,
            lambda move: sizes * response.slope(eta + move),
            sizes * bend,
            self._eta,
        )
        return shares * response.slope(eta), change

    def gradient(self, smoother: Smoother, shares: Array) -> list[Functional]:
        """Return the mean of each first derivative."""
        axes = range(self.points.x.shape[1])
        return [self.slope(smoother, shares, Deriv(1, axis)) for axis in axes]

    def slope(self, smoother: Smoother, shares: Array, deriv: Deriv) -> Functional:
        if self.response is None:
            return Functional(self._row(smoother, shares, deriv))
        u, change = self._stretched(self.response, shares, np.nan_to_num(self._predict(deriv)))
        return Functional(self._row(smoother, u, deriv) + change.row, change.shift)

    def at_level(self, smoother: Smoother, shares: Array, level: tuple[int, int]) -> Functional:
        if self.response is None:
            return Functional(self._row(smoother, shares, VALUE, level))
        eta = self._predict(VALUE, level)
        # Far from a level's rows, its fit may be missing or overflow the link.
        eta = np.where((shares > 0) & np.isfinite(eta), eta, self._eta)
        held = self._held(eta + self.offset, shares)
        mean, u = self.response.mean, shares * self.response.slope(held)
        row, shift = self._change(smoother, lambda move: shares * mean(held + move), u, eta, level)
        return Functional(row, shift + np.sum(shares * mean(held)))

    def of_linear(self) -> Iterator[Functional]:
        """Yield the effect of each linear column."""
        rows, response = self.working.smoother.coefficient_rows, self.response
        if response is None:
            yield from map(Functional, rows)
            return
        beta, shares = _coefficients(self.fit), self.shares(np.ones(len(self.points)))
        terms = {column: list(term) for term in self.dummies for column in term}
        # The slopes differ only by their coefficients, and so share one pass.
        if len(terms) < len(rows):
            weights, unit = self._stretched(response, shares, np.ones(len(shares)))
        for column, row in enumerate(rows):
            if column not in terms:
                yield Functional(
                    weights.sum() * row + beta[column] * unit.row, beta[column] * unit.shift
                )
                continue
            term = terms[column]
            z = np.column_stack([self.points.columns.column(j) for j in term])
            old = self._held(self._eta + self.offset - z @ beta[term], shares)
            new = old + beta[column]
            gain = shares * response.slope(new)
            u = gain - shares * response.slope(old)

            def parts(move: Any, new: Array = new, old: Array = old) -> Array:
                return shares * (response.mean(new + move) - response.mean(old + move))

            change = self._change(self.working.smoother, parts, u, self._eta)
            yield Functional(
                change.row + gain.sum() * row - (u @ z) @ rows[term],
                change.shift + parts(0).sum() - gain.sum() * beta[column] + (u @ z) @ beta[term],
            )


class _AtValues(_Overall):
    """The means of effects over the rows, once those are `moved` to other points."""

    def moved(self, points: Points, offset: Array | float) -> Averages:
        """Take the effects at a point and an offset for each row."""
        self.points, self.offset = points, offset
        return self

    def _predict(self, deriv: Deriv = VALUE, level: tuple[int, int] | None = None) -> Array:
        return Scenario(self.fit, self.points.at_level(level)).predict(deriv)

    def _row(
        self, smoother: Smoother, u: Array, deriv: Deriv, level: tuple[int, int] | None = None
    ) -> Array:
        return Scenario(self.fit, self.points.at_level(level)).transpose(smoother, u, deriv)


class _AtMean(_AtValues):
    """Effects at the means of the numeric predictors, with the rest averaged on the link scale."""

    shares, moves = Averages.shares, False

    def __init__(self, inference: Inference, response: Response | None, dummies: Dummies) -> None:
        super().__init__(inference, response, dummies)
        x = self.points.x
        means = self.shares(np.ones(len(x))) @ x
        self.points = replace(self.points, x=np.tile(means, (len(x), 1)))

    def _held(self, values: Array, shares: Array) -> Array:
        return np.array([shares @ values])


def margins(
    inference: Inference,
    response: Response | None,
    at: str | Sequence[tuple[Points, Array | float]],
    dummies: Dummies,
) -> Effects:
    """Return the slopes and contrasts of the smooth, and then the effects of the linear columns.

    They are `at` the "mean", "overall", or in turn at some settings of each row's point and offset.
    `response` is None where there is no link.
    """
    model = inference.averaging if response and at != "mean" else inference, response, dummies
    if isinstance(at, str):
        return mean_effects([(_AtMean if at == "mean" else _Overall)(*model)])
    return mean_effects([_AtValues(*model).moved(*each) for each in at])
