"""A smooth of several predictors in a sum: a quadratic spline whose knots follow its window."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.columns import sparse_gram, sparse_rows
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.knots.splines import Lattice, normal_equations
from kernstat.smoothers.knots.terms import Curve, Term
from kernstat.smoothers.surface import direct
from kernstat.smoothers.surface.interpolation import CHECKED_ROWS
from kernstat.smoothers.surface.mesh import standard_errors
from kernstat.smoothers.surface.polynomials import exponents, solve_grams
from kernstat.smoothers.windows import Window

# The error that is aimed at and the most that is accepted, in standard errors; and the cells to a
# window's radius that leave so much of the noise. The error falls with about their third power.
AIM, TOLERANCE = 0.1, 0.3
AIMED_DENSITY, LEAST_DENSITY = 2.8, 1.9
# An error is measured at a sample of the rows, so it counts as too great only with this margin.
MARGIN = 1.3
# Local fits are made on the centres of so many sets of rows for each knot.
NODES_PER_KNOT = 4
# In rows: the weight of the fit at a knot, and the ridge, which settle the splines that few reach.
KNOT_WEIGHT, RIDGE = 0.1, 0.01
# Beside windows without events, a knot needs so many for its weights to be nearly even.
FEW_EVENTS = 30.0
# A coefficient with so many times the variance of one row counts half in a main effect.
WILD_VARIANCE = 4.0


@dataclass(frozen=True, eq=False)
class Surface(Curve):
    """A `Curve` of several predictors, whose coefficients are only near its values at the knots.

    Attributes
    ----------
    lattice : Lattice
        The splines at each level of its factors.
    density : float
        The cells to the radius of the narrowest windows, along each axis.
    """

    lattice: Any = None
    density: float = 0.0

    def with_window(self, window: Window, budget: int) -> Surface:
        """Return it roughly, as a pilot needs: with knots by `budget`, or more for the window."""
        surface, d = replace(self, local=self.local.but(window=window)), len(self.term.numeric)
        lengths = np.array([max(radii[-1], 0.5) for _, radii in surface._scales])
        # An axis has two more splines than cells.
        cells = min(3 * budget, self.local.nobs) ** (1 / d) - 2
        return surface.refined(max(cells / lengths.prod() ** (1 / d), 4 / d**2), sizes.MAX_KNOTS)

    def refined(self, density: float, most: float) -> Surface:
        """Return it with some `density` of cells, or the greatest that takes `most` knots."""
        scales, levels = self._scales, math.prod(self._levels)
        while True:
            counts = [max(math.ceil(radii[-1] * density), 1) for _, radii in scales]
            # Empty cells are free only up to a point.
            size = math.prod(counts) / 100
            if size <= most:
                axes = tuple(
                    np.unique(np.interp(np.linspace(0, radii[-1], count + 1), radii, x))
                    for count, (x, radii) in zip(counts, scales, strict=True)
                )
                lattice = Lattice.over(axes, self.local.points.x)
                if (size := levels * lattice.size) <= most or max(counts) == 1:
                    return replace(self, axes=axes, lattice=lattice, density=density)
            density *= 0.98 * (most / size) ** (1 / len(scales))

    def settled(self, share: float) -> Surface:
        """Return it for a final fit, in which it has a `share` of the knots that are quick."""
        found = self.refined(max(AIMED_DENSITY, self.density), share * sizes.QUICK_SURFACE_KNOTS)
        if found.density >= LEAST_DENSITY:
            return found
        return self.refined(LEAST_DENSITY, sizes.MAX_SURFACE_KNOTS)

    def mended(self, error: float, share: float, spare: int) -> Surface:
        """Return it with the knots that its `error` calls for; itself, if it may have no more.

        The model's last `spare` knots are taken only where they can avert a refusal.
        """
        most, aim = share * sizes.QUICK_SURFACE_KNOTS, 0.8 * AIM
        if error > TOLERANCE and 1.2 * self.size > most:
            most, aim = share * sizes.MAX_SURFACE_KNOTS, 0.8 * TOLERANCE
            # The error falls about as the knots rise.
            if 1 < error / (MARGIN * TOLERANCE) < 1 + share * spare / self.size:
                most = self.size + share * spare
        if not error > MARGIN * AIM or 1.2 * self.size > most:
            return self
        found = self.refined(self.density * np.clip((error / aim) ** (1 / 3), 1.15, 3), most)
        return found if found.size > self.size else self

    @property
    def presumed_error(self) -> float:
        """The error that too few knots are known to leave, where it cannot be measured."""
        return TOLERANCE * (LEAST_DENSITY / self.density) ** 3 * (self.density < LEAST_DENSITY)

    def error(self, operator: Array, exact: Smoother, y: Array) -> float:
        """Return in standard errors how far an `operator` typically is from `exact` fits to `y`."""
        exact, rows = exact.but(window=self.local.window), exact.points
        drawn = np.random.default_rng(0).integers(len(rows), size=CHECKED_ROWS)
        (values,), (norms,), _ = exact.evaluate(rows[drawn], [y], [exact.unit_variance])
        numbers, shares = self.basis(rows)
        basis = sparse_rows(numbers, shares, self.size)
        if self.term.margins:
            operator = self._whole(sparse_gram(basis, 1 / exact.unit_variance), VALUE)
        totals = (y - y[0]) / exact.unit_variance @ basis
        own = ((operator @ totals)[numbers] * shares).sum(axis=1)
        # The surface may be centred.
        gaps, resid = own[drawn] - values, y - own
        resid -= np.average(resid, weights=1 / exact.unit_variance)
        squares = resid**2 / exact.unit_variance
        # The variance is local, but a part without noise cannot be followed without end.
        scales = np.fmax(exact.but(degree=0).apply(rows[drawn], squares), 0.01 * squares.mean())
        unit = standard_errors(values, norms * scales)
        gaps -= np.nansum(gaps / unit**2) / np.nansum(1 / unit**2)
        return float(np.nanmean((gaps / unit) ** 2) ** 0.5)

    @cached_property
    def _scales(self) -> list[tuple[Array, Array]]:
        """Values along each axis, and how many radii of the windows there lie below each."""
        points, scales = self.local.points, []
        x, step = points.x, len(points) // 256 + 1
        at = points[np.r_[np.arange(0, len(x), step), x.argmin(axis=0), x.argmax(axis=0)]]
        widths = self.local.bandwidths(at) * self.local.kernel.radius
        for rows, width in zip(at.x.T, widths.T, strict=True):
            values = np.union1d(rows, np.linspace(rows.min(), rows.max(), 200))
            # A window grows no faster than it moves.
            rate = np.nanmax(1 / (width[:, None] + np.abs(values - rows[:, None])), axis=0)
            steps = np.diff(values) * ((rate[1:] + rate[:-1]) / 2 + 1e-9 / np.ptp(values))
            scales.append((values, np.r_[0, np.cumsum(steps)]))
        return scales

    @property
    def width(self) -> int:
        """How many knots each point has a share in."""
        return 3 ** len(self.axes)

    @property
    def _side(self) -> int:
        return self.lattice.size

    @property
    def _places(self) -> Array:
        return self.lattice.knots

    def _basis(self, x: Array) -> tuple[Array, Array]:
        return self.lattice.basis(x)

    def through(self, function: Callable[[Points], Array]) -> Array:
        """Return the coefficients that interpolate a function."""
        x = np.tile(self.lattice.probes, (math.prod(self._levels), 1))
        values = function(Points(x, self.knots.codes, x[:, :0]))
        return self.lattice.through(values.reshape(-1, self._side).T).T.ravel()

    @cached_property
    def _nodes(self) -> tuple[Points, Array]:
        """The centres of small sets of the rows, and the rows in each."""
        rows, lattice = self.local.points, self.lattice
        key = rows.groups().astype(np.int64)
        for knots, x in zip(lattice.centres, rows.x.T, strict=True):
            count = math.ceil(len(knots) * NODES_PER_KNOT ** (1 / len(self.axes)))
            place = np.interp(x, knots, np.linspace(0, count - 1, len(knots)))
            key = key * count + np.rint(place).astype(np.int64)
        _, first, codes, counts = np.unique(key, True, True, True)
        x = rows.x[first]
        x += np.transpose([np.bincount(codes, each) / counts for each in (rows.x - x[codes]).T])
        return Points(x, rows.codes[first], x[:, :0]), counts

    def operator(self, gram: Array, deriv: Deriv) -> Array:
        """Return the map from the splines' weighted totals to the coefficients of the fit.

        Its margins are taken out. It keeps its `lines` whole, which the ridge would shrink away.
        """
        operator = self._whole(gram, deriv)
        if not self.term.margins:
            return operator
        values = self._whole(gram, VALUE) if deriv.order else operator
        x, mass = self.knots.x, gram.sum(axis=1)
        lines = np.c_[self.lines(mass), np.ones(self.size), (x - x[0]) / np.ptp(x, axis=0)]
        totals, margins = gram @ lines, self.margins
        # Wild coefficients cancel at the rows, but would not in their average.
        noise = values**2 @ np.abs(mass) * mass.sum() / self._nodes[1].sum()
        root = (self._crossed / (1 + (noise / WILD_VARIANCE) ** 2)) ** 0.5 + 1e-9
        effects = np.linalg.pinv(margins * root[:, None], 1e-12) * root
        fitted = np.linalg.pinv(lines.T @ totals, 1e-14, hermitian=True) @ lines.T
        taken = effects @ values + (effects @ (lines - values @ totals)) @ fitted
        if deriv.order:
            lines, margins = (self._derivative(each, deriv) for each in (lines, margins))
        return operator + (lines - operator @ totals) @ fitted - margins @ taken

    @cached_property
    def margins(self) -> Array:
        """As columns, the coefficients of the functions that other terms hold."""
        columns = np.hstack([*map(self.lattice.along, self.term.margins)])
        return np.tile(columns, (math.prod(self._levels), 1))

    @cached_property
    def _crossed(self) -> Array:
        """The splines' weights in an average over the other predictors.

        Under the rows' own weights, a main effect would follow the chance of where they fell.
        """
        (nodes, counts), lattice = self._nodes, self.lattice
        numbers, shares = lattice.basis(nodes.x)
        mass = lattice.crossed(counts @ sparse_rows(numbers, shares, lattice.size))
        return np.tile(mass, math.prod(self._levels))

    def _derivative(self, columns: Array, deriv: Deriv) -> Array:
        """Return the derivative of some splines that are the same at every level."""
        found = self.lattice.derivative(columns[: self._side], deriv.order, deriv.axis)
        return np.tile(found, (math.prod(self._levels), 1))

    def _whole(self, gram: Array, deriv: Deriv) -> Array:
        """Return the `operator` of the surface with its margins.

        Where whole windows have no events, the weights change too fast for splines to stand in
        for kernels. At knots that hold little, the fit to lumped totals then takes over, gradually.
        """
        own, operator = np.abs(gram.sum(axis=1)), self._by_splines(gram, deriv)
        if (share := min(2 * self._empty_windows(own) - 1, 1)) > 0:
            shares = share / (1 + (own / (FEW_EVENTS * self.least)) ** 2)
            operator += shares[:, None] * (super().operator(gram, deriv) - operator)
        return operator

    @serial_blas()
    def _by_splines(self, gram: Array, deriv: Deriv) -> Array:
        """Return the `operator` that is nearest to exact fits.

        A local fit needs the sums over the rows of K z y and of K z z', for its kernel K and its
        polynomials z. With the nearest spline in place of each K z, those follow from the totals
        and from `gram`, and polynomials are still reproduced. The fits at the nodes and the knots
        then give a spline by least squares.
        """
        (nodes, counts), own = self._nodes, np.abs(gram.sum(axis=1))
        at, typical = Points.joined([nodes, self.knots]), own.sum() / counts.sum()
        basis, rows = sparse_rows(*self.basis(at), self.size), slice(len(nodes))
        # A trace of the straight line determines a window that holds too little.
        added, sizes = self._added(own) + 1e-9 * typical, abs(basis)
        counts = np.r_[counts, np.full(self.size, KNOT_WEIGHT)]
        weights = (own + added + KNOT_WEIGHT * typical) / (counts @ sizes)
        mass = counts * (sizes @ weights) / sizes.sum(axis=1)
        nearest = normal_equations(basis[rows], mass[rows], RIDGE * typical)

        local: Any = self.local.reduced(nodes, mass[rows])
        problem = local.but(widened=local.widened or local.window.span is None).problem
        origin, unit = np.median(nodes.x, axis=0), problem.geometry.scales
        powers = exponents(local.degree, problem.geometry.highest)
        terms = np.tile(self.lattice.monomials(powers, origin, unit), (math.prod(self._levels), 1))
        moments = basis[rows] @ nearest(gram @ terms + added[:, None] * terms)

        def solve(block: direct.SolvedPoints) -> tuple[Array, Array]:
            design, weight, near = block.solution.design, block.solution.weight, block.near
            z, own = design.basis, design.powers[:, None]
            # The block has its own origin and units.
            offset = (origin - at.x[block.points[0]]) / design.unit + design.points[:, 0]
            shift = special.comb(own, powers) * offset ** np.maximum(own - powers, 0)
            shift = (shift * (unit / design.unit) ** powers).prod(axis=2)
            pairs = ((shift @ moments[near].T)[:, None] * z).reshape(len(z) ** 2, len(near))
            grams = design.penalised((weight @ pairs.T).reshape(-1, len(z), len(z)))
            l = np.nan_to_num(solve_grams(grams, design.functional(deriv)) @ z * weight)
            return l @ basis[near], (l * l) @ (1 / mass[near])

        fits, variances = np.empty((len(at), self.size)), np.empty(len(at))
        for where, parts in direct.blocks(problem, at, deriv, solve):
            fits[where], variances[where] = parts
        # Errors count in standard errors, within limits that keep the digits.
        usual = np.median(variances) + 1e-300
        mass /= np.clip(np.nan_to_num(variances / usual, nan=np.inf), 1e-3, 1e4)
        # A coefficient that little else determines is the fit at its knot.
        ridge = 1e-4 * mass[rows.stop :]
        fits = basis.multiply(mass[:, None]).T.tocsr() @ fits + ridge[:, None] * fits[rows.stop :]
        operator = nearest(normal_equations(basis, mass, ridge)(fits).T.copy()).T
        return self._with_line(operator, gram, added)


def curve_of(term: Term) -> type[Curve]:
    """Return the kind of a term's curves."""
    return Surface if len(term.numeric) > 1 else Curve
