"""Speckman's estimator on large data, with the linear terms smoothed on knots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.smoothers.base import VALUE, Deriv, Estimates, Smoother
from kernstat.smoothers.knots.design import product
from kernstat.smoothers.knots.smoother import AdditiveSmoother
from kernstat.smoothers.knots.terms import Curve, Term, knot_budget
from kernstat.smoothers.semiparametric import PartialSmoother


@dataclass(frozen=True, eq=False, kw_only=True)
class KnotSmoother(PartialSmoother):
    """The smoother whose β is the additive model's, AX'Wy, and whose curve is exactly S(y - Zβ).

    What β adds to a variance or a leverage is then a quadratic form in a row of X, so that no
    column of Z is smoothed. A window that is too narrow for the knots, and columns that are nearly
    collinear, get the exact estimator.

    Attributes
    ----------
    known : list of AdditiveSmoother
        The last that a copy has built, whose X and X'WX may serve again.
    """

    known: list[AdditiveSmoother] = field(default_factory=list)

    @classmethod
    def serving(cls, smoother: Smoother) -> Smoother:
        """Return a smoother on knots, if it is one curve with linear terms."""
        if not (isinstance(smoother, PartialSmoother) and smoother.on_line):
            return smoother
        parts = {"template": smoother.template, "points": smoother.points, **smoother.options()}
        return cls(**parts)

    @property
    def least_pilot(self) -> float:
        """The least span that the most knots resolve."""
        return 30 / sizes.MAX_KNOTS * (self.nobs > sizes.EXACT_ROWS)

    @cached_property
    def _knots(self) -> AdditiveSmoother | None:
        if self.nobs <= sizes.EXACT_ROWS:
            return None
        curve = Curve(Term("The smooth", (0,)), 0, self.local())
        curve = curve.with_window(self.window, max(knot_budget(self.nobs, 1), sizes.LONE_KNOTS))
        if curve.resolution < 1:
            curve = curve.with_window(self.window, sizes.MAX_KNOTS)
        # The coefficients need only half the knots that the curve itself would.
        if curve.resolution < 0.5:
            return None
        knots = self._on(curve)
        return knots if knots.inflation < sizes.MOST_INFLATION else None

    def _on(self, curve: Curve) -> AdditiveSmoother:
        """Return the additive smoother of a curve, with what it can share of the last one."""
        for known in self.known:
            if known.points is self.points and known.has_knots([curve]):
                same = known.weights is self.weights
                if same and self._is_like(known):
                    return known
                found = known.but(curves=(curve,), **({} if same else {"weights": self.weights}))
                break
        else:
            found = AdditiveSmoother.of(self.points, self.weights, (curve,))
        self.known[:] = [found]
        return found

    def _is_like(self, knots: AdditiveSmoother) -> bool:
        """Return whether some knots' curve has this smoother's local problem."""
        theirs = knots.curves[0].local.options()
        return all(value is theirs[name] for name, value in self.options().items())

    def refined(self, **changes: Any) -> Self:
        """Return a copy with a finer local fit, which keeps this one's β."""
        finer = super().refined(**changes) if self._knots is None else self.but(**changes)
        vars(finer).update(_knots=self._knots, _coarser=self)
        return finer

    @cached_property
    def coefficient_rows(self) -> Array:
        """B, with a row for each linear coefficient."""
        return super().coefficient_rows if self._knots is None else self._knots.coefficient_rows

    @property
    def coefficient_map(self) -> Any:
        """B, or what stands for it where it is too large to hold."""
        return super().coefficient_map if self._knots is None else self._knots.coefficient_map

    def coefficients(self, y: Array) -> Array:
        """Return β."""
        return super().coefficients(y) if self._knots is None else self._knots.coefficients(y)

    def _combined(self, gaps: Array) -> Array:
        if self._knots is None or self.linear_terms <= len(gaps):
            return super()._combined(gaps)
        return self._knots.lift(gaps @ self._knots.slopes)

    def apply(self, at: Points | None, y: Array, deriv: Deriv = VALUE) -> Array:
        """Return l'y at each point."""
        if self._knots is None:
            return super().apply(at, y, deriv)
        rest, linear = self._split(at, y, deriv)
        return self.local().apply(at, rest, deriv) + linear

    def evaluate(
        self,
        at: Points | None,
        y: Sequence[Array] = (),
        v: Sequence[Array] = (),
        deriv: Deriv = VALUE,
    ) -> Estimates:
        """Return l'y for each `y`, Σ l_i² v_i for each `v`, and the leverage at data rows."""
        if self._knots is None:
            return super().evaluate(at, y, v, deriv)
        parts = [self._split(at, each, deriv) for each in y]
        found = self.local().evaluate(at, [rest for rest, _ in parts], v, deriv)
        added = self._added(at, v, deriv) if at is None or v else ()
        return _completed(found, [linear for _, linear in parts], added)

    def at_rows(self, y: Array, rough: bool = False) -> Estimates:
        """Return the fit at the rows, with its leverage and its variance when σ² is 1."""
        if self._knots is None:
            return super().at_rows(y, rough)
        rest, linear = self._split(None, y, VALUE)
        found = self.local().at_rows(rest, rough)
        # A finer curve hardly changes what the linear terms add.
        source = vars(self).get("_coarser", self) if rough else self
        return _completed(found, [linear], source._added_at_rows)

    @cached_property
    def _added_at_rows(self) -> Array:
        return self._added(None, [self.unit_variance], VALUE)

    def _split(self, at: Points | None, y: Array, deriv: Deriv) -> tuple[Array, Array | float]:
        """Return y - Zβ, and z'β at the points."""
        beta = self.coefficients(y)
        own = self.points.linear @ beta
        if deriv.order or at is None:
            return y - own, 0.0 if deriv.order else own
        return y - own, at.linear @ beta

    @cached_property
    def _gaps(self) -> dict[Deriv, tuple[Array, Array]]:
        return {}

    def _gap(self, knots: AdditiveSmoother, deriv: Deriv) -> tuple[Array, Array]:
        """Return this smoother's map from totals to knots, and what takes X to z - Z's(x)."""
        if deriv not in self._gaps:
            raw, (own,), columns = knots.design.raw, knots.layout.slices, knots.layout.linear
            if deriv == VALUE and self._is_like(knots):
                operator = knots.operators[0]
            else:
                operator = replace(knots.curves[0], local=self.local()).operator(
                    raw[own, own], deriv
                )
            gap = np.zeros(raw[:, columns].shape)
            gap[own] = -product(operator, raw[own, columns])
            gap[columns] = np.eye(self.linear_terms) * (not deriv.order)
            self._gaps[deriv] = operator, gap
        return self._gaps[deriv]

    @serial_blas()
    def _added(self, at: Points | None, v: Sequence[Array], deriv: Deriv) -> Array:
        """Return what the linear terms add to each variance, and at the rows to the leverage."""
        knots = self._knots
        assert knots is not None
        design, (own,), (operator, gap) = knots.design, knots.layout.slices, self._gap(knots, deriv)
        solver, factors = knots.slopes * knots.layout.scales[:, None], []
        for each in v:
            weights = each if self.weights is None else self.weights**2 * each
            cross = product(design.weighted_gram(weights), solver.T)
            factors.append(gap @ (solver @ cross))
            factors[-1][own] += 2 * product(operator, cross[own])
        factors += [solver.T] * (at is None)
        return knots.factored_forms(at, factors, gap)


def _completed(found: Estimates, linear: list, added: Any) -> Estimates:
    """Add to the estimates of the smooth term what the linear terms give."""
    for row, part in zip(found.values, linear, strict=True):
        row += part
    for row, part in zip((*found.variances, found.leverage), added, strict=False):
        row += part
    return found
