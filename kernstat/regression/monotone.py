"""The fit whose monotone terms are projected, and which is otherwise the free one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import Recent, cached_property
from kernstat.inference.contrasts import Target
from kernstat.inference.correction import corrected
from kernstat.regression.losses.scales import InverseLink, Scale
from kernstat.regression.specification import Specification
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.criteria import Criteria
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.isotonic import rising, rising_spline
from kernstat.smoothers.knots.terms import Term
from kernstat.smoothers.windows import Window


class Nodes(NamedTuple):
    """Points along a term's curve in one group, with the weights of the rows near each.

    `automatic` says if the window is a default. The free curve is straight between any `knots`.
    """

    at: Points
    weights: Array
    has_rows: Array
    automatic: bool
    knots: Array | None


@dataclass(frozen=True, eq=False)
class MonotoneFit:
    """Stands in for a `Fit`, and takes every member that is not here from the `free` one.

    So the windows, the other terms, the variances and the tests are those of the free fit.
    `peers` are the fits of all the quantiles that must not cross.
    """

    free: Fit
    model: Specification
    peers: list[MonotoneFit] = field(default_factory=list)
    _nodes: dict[Any, Nodes] = field(default_factory=dict, init=False)
    _splines: Recent = field(default_factory=lambda: Recent(3), init=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.free, name)

    def with_window(self, window: Window) -> MonotoneFit:
        """Return the fit with another window."""
        return MonotoneFit(self.free.with_window(window), self.model)

    # The estimates

    def predict(self, at: Points | None, deriv: Deriv = VALUE) -> Array:
        """Return the estimate; where quantiles would cross, that of the curve at this rank."""
        values = self.unsorted(at, deriv)
        if self.peers and deriv.term is None:
            heights = np.array([each.unsorted(at, VALUE) for each in self.peers])
            ranked = np.argsort(heights, axis=0, kind="stable")[self.peers.index(self)]
            every = heights if deriv == VALUE else [p.unsorted(at, deriv) for p in self.peers]
            values = np.array(every)[ranked, np.arange(len(ranked))]
        return self.free.bounds.mean(values) if deriv == VALUE else values

    def unsorted(self, at: Points | None, deriv: Deriv) -> Array:
        """Return the estimates before they are confined, and kept from crossing."""
        return self._replaced(None, at, deriv, partial(self.free.unsorted, at, deriv))

    def constrained(
        self, smoother: Smoother, at: Points | None, deriv: Deriv, value: Array
    ) -> Array:
        """Return the estimates on which intervals are centred, given those of a free `smoother`."""
        if not deriv.order:
            return self._replaced(smoother, at, deriv, lambda: value)
        return np.where(value * self.model.direction(deriv) < 0, 0.0, value)

    def guarded(self, at: Points | None, value: Array, variance: Array) -> Array:
        """Return the corrected fit's estimates, or this fit's own where those make no sense."""
        kept = self.free.guarded(at, value, variance) == value
        return value if kept.all() else np.where(kept, value, self.predict(at))

    def sandwich(self, at: Points | None, deriv: Deriv = VALUE) -> Array | None:
        """Return the estimates, with any variances that the free fit's windows give."""
        found = self.free.sandwich(at, deriv)
        return None if found is None else np.array([self.predict(at, deriv), found[1]])

    @cached_property
    def linear_predictor(self) -> Array:
        """The sum of the terms at each row, plus the offset."""
        return self.predict(None) + (0.0 if self.free.offset is None else self.free.offset)

    @cached_property
    def fitted(self) -> Array:
        """The estimated mean of each row."""
        return self.free.fitted_at(self.linear_predictor)

    @cached_property
    def criteria(self) -> Criteria:
        """The totals behind the criteria, with the free fit's degrees of freedom."""
        return self.free.criteria_of(self.linear_predictor, self.fitted)

    @cached_property
    def pearson(self) -> float:
        """The sum of the squared working residuals."""
        return self.free.pearson_of(self.fitted)

    @property
    def dispersion(self) -> float:
        """Pearson's χ² over δ1."""
        return self.pearson / (self.free.working.delta1 or np.nan)

    # The projection

    def along(self, term: Term) -> Deriv:
        """Return the estimate that is projected: the term, or a fit that has nothing else."""
        data = self.model.data
        alone = len(self.model.smooths) == 1 and not (data.linear_names or data.grouped)
        return VALUE if alone else Deriv(term=term.name)

    def _replaced(
        self, centre: Smoother | None, at: Points | None, deriv: Deriv, free: Callable[[], Array]
    ) -> Array:
        """Return a `free` estimate with its monotone terms replaced, in the fit or a `centre`."""
        rows = self.free.base.points
        terms = [
            term
            for term in self.model.monotone
            if deriv.term in (None, term.name) and (not deriv.order or deriv.axis in term.numeric)
        ]
        if not terms:
            return free()
        if deriv.order > 2:
            raise ValueError("A monotone curve has two derivatives. Use deriv=1 or deriv=2.")
        total = sum(self._curve(centre, t, rows if at is None else at, deriv.order) for t in terms)
        if deriv.is_centred:
            return total - self._curve(centre, terms[0], rows, 0).mean()
        if deriv.term or self.along(terms[0]) == VALUE or (deriv.order and not self._on_knots):
            return np.asarray(total)
        own = self.free.unsorted if centre is None else partial(self._applied, centre)
        parts = (Deriv(deriv.order, deriv.axis, term.name) for term in terms)
        return free() - sum(own(at, part) for part in parts) + total

    def _applied(self, smoother: Smoother, at: Points | None, deriv: Deriv) -> Array:
        return smoother.for_derivative(deriv).apply(at, self.free.working.y, deriv)

    def _curve(self, centre: Smoother | None, term: Term, at: Points, order: int) -> Array:
        """Return a term's monotone curve, or a derivative of it, in each point's group."""
        found, sign = np.empty(len(at)), self.model.direction(Deriv(1, term.numeric[0], term.name))
        splines: dict[Any, Any] = self._splines.get(centre, dict)
        for cell, rows in groups(term, at):
            if (term, cell) not in splines:
                splines[term, cell] = self._projected(centre, term, cell, sign)
            values = splines[term, cell](at.x[rows, term.numeric[0]], order)
            found[rows] = sign * (values.clip(0) if order == 1 else values)
        return found

    def _projected(self, centre: Smoother | None, term: Term, cell: tuple, sign: int) -> Any:
        """Return the spline of a curve times its `sign`."""
        from scipy.interpolate import CubicSpline

        at, weights, _, automatic, knots = self.nodes(term, cell)
        x, deriv = at.x[:, term.numeric[0]], self.along(term)
        if knots is not None:
            at = _line(at, term, knots)
        values = (
            self.free.unsorted(at, deriv) if centre is None else self._applied(centre, at, deriv)
        )
        if centre is None and automatic:
            # The constraint removes variance and no bias, so the best curve is a finer one.
            gap = self._applied(self._finer, at, deriv) - values
            values = values + tuning.MONOTONE_FINER * np.nan_to_num(gap)
        if knots is not None:
            values = CubicSpline(knots, values)(x)
        if (known := np.isfinite(values)).sum() < 2:
            return lambda x, order: np.full(len(x), np.nan)
        return rising_spline(x[known], rising(x[known], sign * values[known], weights[known]))

    @cached_property
    def _finer(self) -> Smoother:
        return self.free.for_intervals(corrected(self.free.working.smoother))

    @property
    def _on_knots(self) -> bool:
        return self.free.base.design is not None

    def nodes(self, term: Term, cell: tuple) -> Nodes:
        """Return points over the range of a term's rows, at steps small beside its window."""
        if (term, cell) in self._nodes:
            return self._nodes[term, cell]
        base: Any = self.free.working.base
        local, knots = base.local(), None
        if self._on_knots:
            level = 0 if term.by_factor is None else cell[-1]
            curve = next(c for c in base.curves if (c.term, c.level) == (term, level))
            local, (knots,) = curve.local, curve.axes
            knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9 * np.ptp(knots)]
        like = base.points[:1][[0]]
        like.codes[:, term.grouping] = cell
        ends = _line(like, term, local.points.ranked[0][[0, -1]])
        x = (Target(term.inner(ends), VALUE).curves(local) or [])[0].at.x[:, 0]
        x = np.unique(np.r_[x, (x[1:] + x[:-1]) / 2])
        rows = (base.points.codes[:, term.grouping] == cell).all(axis=1)
        nearest = np.searchsorted((x[1:] + x[:-1]) / 2, base.points.x[rows, term.numeric[0]])
        mass: Array = np.bincount(nearest, base.weighted(np.ones(base.nobs))[rows], len(x))
        # A gap counts for next to nothing, so that the curve there follows the rows on both sides.
        weights = np.convolve(mass, [1, 2, 1])[1:-1] + (1e-6 * mass.mean() or 1.0)
        found = Nodes(_line(like, term, x), weights, mass > 0, local.window.automatic, knots)
        return self._nodes.setdefault((term, cell), found)


def groups(term: Term, at: Points) -> list[tuple[tuple, Array | slice]]:
    """Return each cell of the factors in which a term has a curve, with its points."""
    if not term.grouping:
        return [((), slice(None))]
    _, first, labels = np.unique(at.groups(term.grouping), True, True)
    cells = at.codes[first][:, term.grouping].tolist()
    return [(tuple(cell), labels == j) for j, cell in enumerate(cells)]


def _line(like: Points, term: Term, x: Array) -> Points:
    """Return copies of a point, at some values of a term's predictor."""
    at = like[np.zeros(len(x), np.intp)]
    at.x[:, term.numeric[0]] = x
    return at


def tightened(
    model: Specification, target: Target, scale: Scale, centre: Array, limits: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Return a band's limits less what no monotone curve within them can reach.

    A curve that is above a limit at one point is above it at all later ones.
    """
    at, other = target.at, target.versus
    if target.deriv.order or (other is not None and (other.x != other.x[0]).any()):
        return limits
    # A difference from one fixed place rises as the curve does.
    if (labels := Target(at, VALUE, other and replace(other, x=at.x)).curve_labels()) is None:
        return limits
    axis = int((at.x != at.x[0]).any(axis=0).argmax())
    sign = model.link_sign if isinstance(scale, InverseLink) else 1
    if not (sign := sign * model.direction(Deriv(1, axis, target.deriv.term))):
        return limits
    (lower, upper), order = np.array(limits), np.argsort(sign * at.x[:, axis])
    for rows in (order[labels[order] == label] for label in range(labels.max() + 1)):
        lower[rows] = np.fmax.accumulate(lower[rows])
        upper[rows[::-1]] = np.fmin.accumulate(upper[rows[::-1]])
    return np.maximum(np.fmin(lower, centre), limits[0]), np.minimum(
        np.fmax(upper, centre), limits[1]
    )
