"""The fits under a family: in each window, and on knots by local scoring."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.inference.correction import corrected
from kernstat.inference.family import Response
from kernstat.regression.losses.scoring import maximise, solve_windows
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.build import as_surface
from kernstat.smoothers.cells import Cubature
from kernstat.smoothers.criteria import Criteria, gaussian_llf
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.knots.smoother import AdditiveSmoother, DivergenceError
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.surface import direct
from kernstat.smoothers.surface.interpolation import Plan, is_long, may_interpolate
from kernstat.smoothers.surface.smoother import SurfaceSmoother

# A mean so many times the largest response comes from a link's pole, and not from the data.
REACH = 4.0
# A window that was asked for keeps the true likelihood this far. The default's ridge, which follows
# the information, would not settle there.
FARTHEST = 1e4


@dataclass(frozen=True, eq=False, kw_only=True)
class LikelihoodFit(Fit):
    """The maximum of the kernel-weighted likelihood at each point.

    Attributes
    ----------
    response : Response
        The family and link.
    exact : bool
        Forbid interpolated fitted values.
    on_cells : bool
        Whether the rows are the means of cells.
    zero : float
        What stands for an amount of 0 in a default window. Beside a stretch of them the
        polynomial would dive without limit.
    """

    least_pilot = 1 / 25
    response: Response
    exact: bool
    on_cells: bool = False
    zero: float = 0.0

    @cached_property
    def _limited(self) -> Response:
        automatic = self.base.design is None and self.base.window.automatic
        return self.response.limited(self.y, REACH if automatic else FARTHEST)

    @cached_property
    def _windows(self) -> SurfaceSmoother:
        return as_surface(self.base, self.exact)

    @cached_property
    def _plan(self) -> Plan:
        def squares(rows: Array, values: Array) -> Array:
            if self.response.known_scale:
                return np.ones(rows.shape)
            mean = self.response.mean(values + self.known_part[rows])
            return self.response.pearson(self.y[rows], mean) / self.base.unit_variance[rows]

        condensable = self.offset is None and not self.base.on_line
        return Plan(self._windows, self.y, self._solve, squares, condensable)

    @property
    def known_part(self) -> Array:
        """The offset of each row, or 0."""
        return np.broadcast_to(0.0, len(self.y)) if self.offset is None else self.offset

    @cached_property
    def _at_rows(self) -> Array:
        if self.interpolated:
            return self._plan.table()
        return self._solve(self._windows, self.y, self.base.points)

    @property
    def interpolated(self) -> bool:
        """Whether the fitted values are interpolated."""
        return may_interpolate(self._windows)

    @cached_property
    def linear_predictor(self) -> Array:
        """The local polynomial at each row, plus the offset."""
        return self._at_rows[0] + self.known_part

    @cached_property
    def fitted(self) -> Array:
        """The estimated mean of each row."""
        return self.fitted_at(self.linear_predictor)

    def fitted_at(self, eta: Array) -> Array:
        """Return the means at a linear predictor."""
        return self.response.in_range(self.response.mean(eta))

    @property
    def known_scale(self) -> bool:
        """Whether the mean determines the variance."""
        return self.response.known_scale

    def guarded(self, at: Points | None, value: Array, variance: Array) -> Array:
        """Return the corrected fit's estimates, unless out of range or from next to no events."""
        lost = self._out_of_range(value)
        if self.response.has_zeros and self.response.is_unitless:
            lost |= variance > 9
        return np.where(lost, self.predict(at), value) if lost.any() else value

    def trials(self, at: Points | None) -> Array:
        """Return the number of trials, or the exposure, that the corrected fit rests on."""
        offset = None
        if self.offset is not None and self.response.is_log:
            offset = self.offset * self.response.exposure_power
        smoother = corrected(self.base if offset is None else self.base.reweighted(np.exp(offset)))
        return 1 / smoother.evaluate(at, v=[smoother.unit_variance]).variances[0]

    def _out_of_range(self, eta: Array) -> Array:
        """Return where estimates on the scale of the link give a mean that is out of range."""
        response = self.response
        if not response.bounded or self.offset is not None:
            return np.zeros(len(eta), dtype=bool)
        mean, top = response.mean(eta), 1.0 if response.name == "Binomial" else np.inf
        top = REACH * np.abs(self.y).max() if response.has_pole else top
        fine = response.allows(eta, np.full(len(eta), response.start(self.y))) & (abs(mean) <= top)
        return ~fine & ~np.isnan(eta)

    @cached_property
    def _linearised(self) -> tuple[Array, Array]:
        return self._linearise(self.linear_predictor)

    def _linearise(self, eta: Array) -> tuple[Array, Array]:
        weights, resid = self._limited.linearise(self.y, eta)
        return np.maximum(weights, 1e-9 * np.median(weights) + 1e-200), resid

    def linearised(self) -> LinearFit:
        """Return the working fit about that to cells of rows, which is far quicker to find."""
        cells = self.base.partition(sizes.SEARCH_CELLS)
        eta = cells.repeat(replace(self.on(cells), exact=True)._at_rows[0])
        weights, resid = self._linearise(eta + self.known_part)
        return self._working(weights, eta + resid, eta + self.known_part)

    def rough_fit(self) -> tuple[Array, float]:
        """Return the means and tr L; along a line, from cells of rows that resolve the curve."""
        base, response = self.base, self.response
        pools = self.offset is None or response.is_log
        if base.design is None and base.on_line and pools and not self.exact:
            coarse = replace(self.on(base.partition(sizes.SEARCH_CELLS // 2)), exact=True)
            x, at, eta = base.points.x[:, 0], coarse.base.points.x[:, 0], coarse._at_rows[0]
            # Every other cell alone must do nearly as well.
            lines = (np.interp(x, at[k], eta[k]) for k in (slice(None), slice(1, -1, 2)))
            if coarse.trace < len(at) / 4:
                means = [response.in_range(response.mean(e + self.known_part)) for e in lines]
                full, half = (base.weighted(response.pearson(self.y, m)).sum() for m in means)
                if abs(half - full) < 0.02 * full:
                    return means[0], coarse.trace
        return self.fitted, self.trace

    @cached_property
    def working(self) -> LinearFit:
        """The least squares fit to the working response of Fisher scoring."""
        weights, resid = self._linearised
        return self._working(weights, self._at_rows[0] + resid, self.linear_predictor)

    def _working(self, weights: Array, response: Array, eta: Array) -> LinearFit:
        within = self.within
        if within is not None:
            variance = self.response.family.variance(
                self.response.in_range(self.response.mean(eta))
            )
            within = within._replace(squares=within.squares / np.maximum(variance, 1e-300))
        return LinearFit(self.base.reweighted(weights), response, within=within, totals=self.totals)

    @property
    def smoother(self) -> Smoother:
        """The smoother with the working weights."""
        return self.working.smoother

    @cached_property
    def hat(self) -> Array:
        """The influence of each row on its own fitted value."""
        return np.clip(self.base.weighted(self._at_rows[2] * self._linearised[0]), 0, 1)

    @property
    def trace(self) -> float:
        """Tr L."""
        return float(self.hat.sum())

    @cached_property
    def pearson(self) -> float:
        """The sum of the squared Pearson residuals."""
        return self.pearson_of(self.fitted) if self.within is None else self.working.ssr

    def pearson_of(self, fitted: Array) -> float:
        """Return `pearson` for some fitted values."""
        return float(self.base.weighted(self.response.pearson(self.y, fitted)).sum())

    @cached_property
    def criteria(self) -> Criteria:
        """The totals behind the criteria, with the deviance as the loss."""
        if self.totals is not None:
            return self.totals.criteria
        return self.criteria_of(self.linear_predictor, self.fitted)

    def criteria_of(self, eta: Array, fitted: Array) -> Criteria:
        """Return the criteria of some fitted values."""
        hat = self.hat
        n, trace = len(self.y), float(hat.sum())
        parts = self.base.weighted(self.response.deviance(self.y, fitted))
        deviance = max(float(parts.sum()), 1e-300)
        if self.response.is_least_squares:
            llf = gaussian_llf(deviance, n, self.base.log_weight)
        else:
            scale = 1.0 if self.known_scale else self.pearson_of(fitted) / max(n - trace, 1e-9)
            # The beta's precision is its dispersion, so its weights are only relative.
            scale = self.base.mean_weight if self.response.name == "Beta" else scale
            llf = self.response.loglike(self.y, fitted, self.base.weights, scale + 1e-300)

        def left_out() -> float:
            return float((parts / np.maximum(1 - hat, 1e-9) ** 2).sum())

        return Criteria(n, trace, deviance, llf, left_out)

    def predict(self, at: Points | None, deriv: Deriv = VALUE) -> Array:
        """Return the estimate on the scale of the link, without any offset."""
        values = self._in_windows(at, deriv._replace(term=None))[0]
        return (
            values - np.average(self._at_rows[0], weights=self.counts)
            if deriv.is_centred
            else values
        )

    def sandwich(self, at: Points | None, deriv: Deriv = VALUE) -> Array | None:
        """Return the estimates and their variances at a dispersion of 1, as two rows."""
        return None if deriv.is_centred else self._in_windows(at, deriv)

    def _in_windows(self, at: Points | None, deriv: Deriv) -> Array:
        if at is None and deriv == VALUE:
            return self._at_rows[:2]
        windows = cast(SurfaceSmoother, self._windows.for_derivative(deriv))
        if at is None and self.interpolated:
            return self._plan.like(windows, deriv).table()[:2]
        if (
            at is not None
            and self.interpolated
            and self._plan.condensable
            and is_long(windows, at, 8)
        ):
            plan = self._plan.like(windows, deriv) if deriv.order else self._plan
            return plan.at(at, [self.y], [], lambda on, y, _, at: self._solve(on, y[0], at, deriv))[
                :2
            ]
        return self._solve(windows, self.y, self.base.points if at is None else at, deriv)[:2]

    def on(self, cells: Partition) -> Self:
        """Return the fit to the means of some cells."""
        means, offset = cast(Self, super().on(cells)), self.offset
        y = self.response.pooled(self.y, lambda values: cells.mean(values, self.base.weights))
        if offset is not None and self.response.is_log:
            exposure = cells.mean(np.exp(offset - offset.max()), self.base.weights)
            means = replace(means, offset=np.log(exposure) + offset.max())
        return replace(means, y=y, on_cells=True)

    def loss_on(self, other: Self) -> float:
        """Return the deviance of this fit's predictions on another's rows."""
        mean = self.response.mean(self.predict(other.base.points) + other.known_part)
        return float(other.base.weighted(self.response.deviance(other.y, mean)).sum())

    def null_deviance(self) -> float:
        """Return the deviance of a constant on the link scale."""
        if self.totals is not None:
            return self.totals.null
        response, weighted = self.response, self.base.weighted
        eta = response.start(self.y) + self.known_part - self.known_part.mean()
        for _ in range(50):
            weights, resid = self._limited.linearise(self.y, eta)
            step = np.average(resid, weights=weighted(weights))
            if step**2 <= 1e-18 * np.average(resid**2, weights=weighted(weights)):
                break
            eta = eta + (np.clip(step, -2, 2) if response.is_unitless else step)
        return float(weighted(response.deviance(self.y, response.mean(eta))).sum())

    def local_problem(self, at: Points, kernel: Array) -> tuple[Array, Array]:
        """Return the working weights and response at the maximum of one local likelihood."""
        windows, eta, weight = self._windows, self._at_rows[0].copy(), self.base.mean_weight
        ((_, block),) = direct.blocks(windows.problem, at, VALUE, lambda block: block)
        with np.errstate(all="ignore"):
            beta = maximise(self._limited, windows, block, self.y, self.offset, weight)[0]
        eta[block.near] = beta[0] @ block.solution.design.basis
        weights, resid = self._limited.linearise(self.y, eta + self.known_part)
        return self.base.weighted(kernel) * weights, np.where(kernel > 0, eta + resid, 0)

    def is_inside(self, at: Points | None) -> Array:
        """Return which points are within the range of every predictor."""
        x, new = self.base.points.x, (self.base.points if at is None else at).x
        return ((new >= x.min(axis=0)) & (new <= x.max(axis=0))).all(axis=1)

    @cached_property
    def _nodes(self) -> tuple[Points, Array, Array] | None:
        """A few weighted rows, and their responses, with the same likelihood in every window.

        The likelihood is linear in a function of y, so each row mixes the least and greatest y.
        """
        base, y = self.base, self.y
        if self.exact or self.offset is not None or base.nobs <= sizes.EXACT_ROWS:
            return None
        low, high, smooth = y.min(), y.max(), base.on_line and not base.kernel.kinked
        cells = base.resolving(sizes.LIKELIHOOD_CELLS) if smooth and low < high else None
        if cells is None or 12 * len(cells) > base.nobs:
            return None
        statistic = self.response.sufficient(y)
        upper = (statistic - statistic.min()) / np.ptp(statistic)
        x, codes = base.points.x.T, base.points.codes[cells.firsts]
        rules = (Cubature.of(x, base.weighted(part), cells) for part in (1 - upper, upper))
        points, masses = zip(*(rule.nodes(x, codes) for rule in rules), strict=True)
        nodes, weights = Points.joined(points), np.hstack(masses)
        kept = weights > 0
        return nodes[kept], weights[kept], np.repeat([low, high], [*map(len, masses)])[kept]

    def _solve(self, windows: SurfaceSmoother, y: Array, at: Points, deriv: Deriv = VALUE) -> Array:
        """Return a table of the estimates, their variances and e'(Z'WZ)⁻¹e."""
        if self._nodes is not None:
            nodes, weights, y = self._nodes
            windows = windows.moved(nodes, weights)
        if (
            windows.window.counts_rows
            and self.base.on_line
            and (self._nodes or self.on_cells or self.within)
        ):
            # A share of the rows is no share of their summary, and the line still holds them.
            line = self.base.but(degree=windows.degree)
            windows = windows.with_bandwidth(lambda x: line.bandwidths(Points.numeric(x))[:, 0])
        weight = self.base.mean_weight
        if self.zero and self.base.window.automatic:
            y = np.where(y > 0, y, self.zero)
        table = solve_windows(self._limited, windows, y, self.offset, at, deriv, weight)
        if (
            deriv == VALUE
            and self._limited.limits
            and self.response.has_zeros
            and self.offset is None
        ):
            # Among the rows, a curve that reaches the end of the range stays there.
            among = self.is_inside(at)
            table[0, among] = self._limited.kept(table[0, among])
        if deriv == VALUE and windows.degree and (wild := self._out_of_range(table[0])).any():
            # A polynomial can leave the range beyond its rows, and a constant cannot.
            flat = windows.but(degree=0)
            table[:, wild] = solve_windows(self._limited, flat, y, None, at[wild], deriv, weight)
        return table


MAX_STEPS = 300
# The linear predictor that stands for an infinite one.
_FAR = 30.0
Solved = TypeVar("Solved")


class Move(NamedTuple):
    """A full step of scoring, and the weighted mean of its square over the rows."""

    values: Array
    size: float


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditiveFit(LikelihoodFit):
    """The fixed point of smoothing the working response under the working weights.

    Attributes
    ----------
    tolerance : float
        Scoring stops once a step moves the fit by a χ² of less than this.
    start : ndarray or None
        A linear predictor to start from.
    is_laplace : bool
        Whether the response is of whole counts, whose random effects are integrated out by
        Laplace's approximation. Scoring alone would shrink every term where a level has few.
    """

    tolerance: float = 1e-10
    start: Array | None = None
    is_laplace: bool = False

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        """Whether the fit is Ly with an L that does not depend on y."""
        return self.response.is_least_squares

    @cached_property
    def idle(self) -> Array:
        """The rows of absorbed levels whose response never leaves a limit. They tell nothing."""
        levels, idle = self.base.points.absorbed, np.zeros(len(self.y), dtype=bool)
        if levels is None or not self.response.has_zeros:
            return np.flatnonzero(idle)
        inside = [self.y > 0, self.y < 1] if self.response.name == "Binomial" else [self.y > 0]
        while True:
            count = idle.sum()
            for codes, rows in product(levels.T, inside):
                idle |= np.bincount(codes, rows & ~idle)[codes] == 0
            if idle.all():
                raise ValueError(
                    "Separation: the absorbed effects give the response in every row. Absorb "
                    "factors within whose levels it varies."
                )
            if idle.sum() == count:
                return np.flatnonzero(idle)

    @property
    def working(self) -> LinearFit:  # type: ignore[override]
        """The least squares fit to the working response of the last step."""
        return self._scored[0]

    @property
    def skew(self) -> Array | None:
        """What Laplace's approximation adds to the working response, for the terms alone."""
        return self._scored[1]

    def working_at(
        self, eta: Array, weights: Array, resid: Array
    ) -> tuple[LinearFit, Array | None]:
        """Return the working fit of a step of scoring, and its `skew`."""
        smoother, y = self.base.reweighted(weights), eta - self.known_part + resid
        if not self.is_laplace:
            return LinearFit(smoother, y), None
        # The slope of -½ log|Z'WZ + I| in each row's linear predictor, over its weight.
        above, below = (np.log(self.scoring(self.y, eta + k)[0] + 1e-300) for k in (1e-4, -1e-4))
        skew = smoother.design.leverage / smoother.design.weights * (below - above) / 4e-4
        return LinearFit(smoother, y + skew), skew

    @property
    def effects_scale(self) -> float:
        """The σ² that the variances of any random effects are relative to."""
        return 1.0 if self.is_laplace else self.working.scale

    def effects(self) -> list[Array]:
        """Return the coefficients of the effects' columns."""
        smoother, y = cast(Any, self.working.smoother), self.working.y
        rest = y - y[0] - smoother.layout.x @ smoother.theta(y)
        return smoother.design.coefficients(rest - sum(_added(*self._scored)))

    @cached_property
    @serial_blas()
    def _scored(self) -> tuple[LinearFit, Array | None]:
        response, y, offset = self.response, self.y, self.known_part
        if self.is_linear:
            return LinearFit(self.base, y - offset), None
        idle, level = self.idle, response.start(y) + offset - offset.mean()
        scored = y + (y.mean() - y) * self.shrinkage
        # Rows that are far from the fit must not pass for a dispersion that excuses it.
        most = self.base.mean_weight if response.known_scale else np.inf

        def solve(eta: Array) -> tuple[tuple[LinearFit, Array | None], Move | None]:
            weights, resid = self.scoring(scored, eta)
            weights[idle], least = 0, 1e-12 * weights.mean()
            # A row whose weight is raised keeps its score.
            faint = np.flatnonzero(weights < least)
            weights[faint], resid[faint] = least, resid[faint] * weights[faint] / least
            resid[idle] = np.where(y[idle] > 0, _FAR, -_FAR)
            fit, skew = self.working_at(eta, weights, resid)
            move = _at_modes(fit.fitted, fit, skew) + offset - eta
            weights = self.base.weighted(weights)
            move[idle] = 0
            change, noise = (np.einsum("i,i,i", each, each, weights) for each in (move, resid))
            enough = self.tolerance * min(noise / len(y), most) + 1e-24 * weights.sum()
            return (fit, skew), None if change <= enough else Move(move, change / weights.sum())

        eta = np.array(level if self.start is None else self.start)
        eta[idle] = 0 if response.known_scale else level[idle]
        return self.converge(solve, eta, level)

    def scoring(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return the working weights and residuals."""
        return self.response.linearise(y, eta)

    @cached_property
    def shrinkage(self) -> float:
        """How far each response is moved to the mean, so that a stretch without events is finite.

        Default windows have the `Curve.least` information instead.
        """
        curves = cast(AdditiveSmoother, self.base).curves
        held = all(curve.least and curve.local.window.automatic for curve in curves)
        return 0.1 / self.nobs if self.response.has_zeros and not held else 0.0

    def converge(
        self,
        solve: Callable[[Array], tuple[Solved, Move | None]],
        state: Array,
        origin: Array | float,
        at_rows: Callable[[Array], Array] = np.asarray,
    ) -> Solved:
        """Run local scoring until `solve` asks for no further move, and return what it gave then.

        The `state` is the linear predictor, or coefficients that `at_rows` turns into it. It is
        at `origin` for a constant fit.
        """
        response, share = self.response, np.ones(1)
        last: Move | None = None
        # Curves that are held to their lines stay finite, unless those lines separate.
        margin = 0.5 if self.shrinkage or not cast(AdditiveSmoother, self.base).curves else 0.01
        for _ in range(MAX_STEPS):
            solved, move = solve(state)
            if move is None:
                return solved
            # The smoother follows the weights, so the fit can swing where those change fast.
            # Each place takes a smaller share of its step for as long as it does.
            swings: Array | bool = False
            if last and move.size > last.size / 4:
                swings = (move.values + 0.3 * last.values) * last.values < 0
            share, last = np.clip(np.where(swings, share / 2, 1.2 * share), 0.02, 1), move
            step, eta = share * move.values, at_rows(state)
            rise = at_rows(state + step) - eta if response.bounded else step
            step *= response.step_length(np.array([move.size]), eta[None], rise[None], np.ones(1))
            if response.is_unitless:
                # The tail of a skewed predictor may have hundreds to go.
                reach = np.maximum(np.abs(state - origin) / 2, 4)
                step = step.clip(-reach, reach)
            state = state + step
            if response.is_binary(self.y) and not self.is_laplace:
                errors = np.abs(response.mean(at_rows(state)) - self.y)
                if np.delete(errors, self.idle).max() < margin:
                    raise DivergenceError(
                        "Separation: the terms together tell every 0 from every 1, so the fit is "
                        "infinite. Use fewer terms, or wider windows."
                    )
        raise DivergenceError(
            f"The fit did not converge in {MAX_STEPS} steps. Terms that nearly separate the "
            "response, or a link that leaves its range, can cause this. Use fewer terms, wider "
            "windows, or the family's usual link."
        )

    @property
    def interpolated(self) -> bool:
        """False: the fit is linear between its knots by definition."""
        return False

    @cached_property
    def linear_predictor(self) -> Array:
        """The sum of the terms at each row, plus the offset."""
        return _at_modes(self.working.fitted, *self._scored) + self.known_part

    @property
    def hat(self) -> Array:
        """The influence of each row on its own fitted value."""
        return self.working.hat

    @property
    def trace(self) -> float:
        """Tr L, with no pass over the rows."""
        smoother = cast(AdditiveSmoother, self.working.smoother)
        return float(smoother.traces.sum() + smoother.design.rank)

    def predict(self, at: Points | None, deriv: Deriv = VALUE) -> Array:
        """Return the estimate on the scale of the link, without any offset."""
        values = self.working.predict(at, deriv)
        return _at_modes(values, *self._scored, at) if deriv == VALUE else values

    def sandwich(self, at: Points | None, deriv: Deriv = VALUE) -> None:
        """Return None, since no window is a model by itself."""


def _at_modes(values: Array, fit: Any, skew: Array | None, at: Points | None = None) -> Array:
    """Return the estimates of a working fit, less what its effects took of what was `_added`."""
    if not (added := _added(fit, skew)):
        return values
    return values - fit.base.design.effects(sum(added), None if at is None else fit.base.levels(at))


def _added(fit: LinearFit, skew: Array | None) -> list[Array]:
    return [each for each in (skew, fit.shift) if each is not None]
