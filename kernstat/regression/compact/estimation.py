"""What the sections, predictions and bands of ordinary results ask of a fit, from its tables."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.data.dataset import from_outline
from kernstat.data.query import Query
from kernstat.exceptions import RemovedDataError, SparseDataWarning, warn
from kernstat.inference.bands import (
    Band,
    Correlations,
    simulated_critical_value,
    thinned,
    tube_critical_value,
    typical_df,
)
from kernstat.inference.contrasts import Target, Transform
from kernstat.inference.covariance import Spread
from kernstat.inference.errors import ErrorModel
from kernstat.inference.pointwise import Pointwise
from kernstat.regression.compact.tables import Errors, Table
from kernstat.regression.losses.base import Loss
from kernstat.regression.losses.family import FamilyLoss, unpack_family
from kernstat.regression.losses.quantile import QuantileLoss
from kernstat.regression.results.section import Section, TermSection, section_of
from kernstat.regression.specification import SmoothTerm, Specification
from kernstat.report.figures import Range
from kernstat.smoothers.base import VALUE, Deriv
from kernstat.smoothers.bounds import Bounds
from kernstat.smoothers.knots.terms import Term

# The steps along a curve by which its tube is measured, beside those from knot to knot.
_STEPS = 400


class CompactEstimation:
    """A fit as tables. It stands in for an `Estimation`, and for its `Fit` and `Inference`.

    Attributes
    ----------
    tables : dict of Table
        By the `Deriv` that is estimated, and the factors that are compared without pooling.
    peers : list of Table
        For a quantile, the curves that it must not cross, with its own at `rank`.
    y : ndarray
        The least, the mean and the greatest response, rounded; for a binary one, 0 and 1.
    """

    summed = None

    def __init__(self, state: dict[str, Any]) -> None:
        self.fit = self.inference = self
        self.data = data = from_outline(state["data"]).but(points=Points(*state["typical"]))
        self.tables = {key: Table.from_state(each) for key, each in state["tables"].items()}
        self.footprints = {name: Footprint(*each) for name, each in state["footprints"].items()}
        self.on_knots, self.pooled, self.y = state["on_knots"], state["pooled"], state["y"]
        self.errors = ErrorModel(**state["errors"])
        self.noise_df, self.curves = state["noise_df"], state["curves"]
        self.offset = np.empty(0) if state["offset"] else None
        self.loss, self.peers, self.bounds = Loss(), [], Bounds()
        if state["family"]:
            self.loss = loss = FamilyLoss(unpack_family(state["family"]))
            self.response, self.dispersion = loss.response, state.get("dispersion")
        elif quantile := state["quantile"]:
            self.loss, self.rank = QuantileLoss(quantile["step"]), quantile["rank"]
            self.peers = [Table.from_state(each) for each in quantile["peers"]]
            self.bounds = Bounds._make([*quantile["limits"], quantile["step"]])
        smooths = []
        for term in (Term(*each) for each in state["terms"]):
            own = [data.numeric[j] for j in term.numeric] + [data.factors[j] for j in term.factors]
            smooths.append(SmoothTerm(term, data.part(own), None, {}))  # type: ignore[arg-type]
        self.specification = Specification("", "", data, smooths, self.loss)

    def _table(self, deriv: Deriv, apart: Any = ()) -> Table:
        if (key := (*deriv, *(j for j in apart if j in self.pooled))) not in self.tables:
            raise RemovedDataError.of("This comparison" if apart else "This term")
        return self.tables[key]

    def _errors(self, deriv: Deriv = VALUE, apart: Any = ()) -> Errors:
        if (errors := self._table(deriv, apart).errors) is None:
            raise RemovedDataError.of("An interval that the file does not hold")
        return errors

    # The user's points

    def query(self, exog: Any, **offsets: Any) -> Query:
        """Return the user's points."""
        if exog is None:
            raise RemovedDataError.of("A prediction without exog")
        return self.data.encode(exog, **offsets)

    def without_sorting(self, query: Query) -> None:
        """Return None, since there are no rows to sort."""

    def unseen(self, at: Points | None) -> float:
        """Return 0, since there are no random effects."""
        return 0.0

    def extrapolated(self, query: Query) -> Array:
        """Return which points are outside the range of the data or of their level, or in a gap."""
        flags = partial(self._errors().detail, "extrapolated")
        return ~(np.max([flags(at) for at in (query.at, query.versus) if at is not None], 0) < 0.5)

    def warn_if_sparse(self, query: Query, values: Array, gaps: bool = True) -> None:
        """Warn of the points that have no estimate."""
        if lost := np.isnan(values).sum():
            warn(
                f"{lost} of {len(values)} points are NaN: a fit that was saved without its rows "
                "predicts only within the range of the data, and where it had an estimate.",
                SparseDataWarning,
            )

    # The fit

    def predict(self, at: Points, deriv: Deriv = VALUE) -> Array:
        """Return the estimate on the scale of the link."""
        if deriv != VALUE or not self.peers:
            return self._table(deriv).at(at)[0]
        return self.bounds.mean(np.sort([each.at(at)[0] for each in self.peers], axis=0)[self.rank])

    def trials(self, at: Points) -> Array:
        """Return the number of trials, or the exposure, that the corrected fit rests on."""
        return np.exp(self._errors().detail("trials", at))

    def is_inside(self, at: Points) -> bool:
        """Return True, since no point outside the range of the data has an estimate."""
        return True

    # Its inference

    def pointwise(self, at: Points, deriv: Deriv = VALUE, apart: Any = ()) -> Pointwise:
        """Return the estimates with their variances."""
        spread = self._errors(deriv, apart).spread(at)
        fit, centre = map(Spread, self._table(deriv, apart).at(at), *spread)
        fit = fit._replace(value=self.predict(at, deriv)) if self.peers else fit
        if (link := self.loss.link) and link.has_zeros and link.is_unitless and deriv == VALUE:
            # As in `LikelihoodFit.guarded`, next to no events give no correction.
            centre = centre._replace(value=np.where(centre.variance > 9, fit.value, centre.value))
        return Pointwise(fit, centre if self.errors.bias_correction else fit)

    def noise_variance(self, at: Points) -> tuple[Array, float]:
        """Return the variance, or dispersion, of a new row of weight 1, and its df."""
        return np.exp(self._errors().detail("noise", at)), self.noise_df

    def _joint(self, target: Target) -> Errors:
        if not (joint := self._errors(target.deriv, target.apart)).roots:
            raise RemovedDataError.of("Over so many knots, anything but a pointwise interval")
        return joint

    def contrast(self, target: Target, transform: Transform | None = None) -> Pointwise:
        """Return the differences, of the estimates or by the delta method of a function of them."""
        sides: Any = target.at, target.versus
        joint, found = self._joint(target), []
        if not joint.compares:
            raise RemovedDataError.of("A comparison under these clusters")
        both = (self.pointwise(at, target.deriv, target.apart) for at in sides)
        for j, (values, _, df, n_eff) in enumerate(np.transpose([*both], (1, 2, 0, 3))):
            values = self.bounds.mean(values) if j and target.deriv == VALUE else values
            values, slopes = transform(values) if transform else (values, np.ones_like(values))
            rows = _rows(joint, target, slopes)
            # The effects' variances are only approximate, and their covariances are not kept.
            if joint.own is not None and (abs(rows) @ joint.own).any():
                raise RemovedDataError.of("A comparison in which absorbed effects do not cancel")
            variance = joint.variances(rows)[j]
            found.append(Spread(values[0] - values[1], variance, df.min(axis=0), n_eff.min(axis=0)))
        return Pointwise(*found)

    def band(self, target: Target, alpha: float, bootstrap: Any = None) -> Band:
        """Return a simultaneous band."""
        if bootstrap is not None:
            raise RemovedDataError.of("The bootstrap")
        fit, centre = self.pointwise(target.at, target.deriv, target.apart)
        df, alpha = typical_df(centre.df), 1 - (1 - alpha) ** (1 / self.curves)
        if target.versus is not None:
            fit, centre = self.contrast(target)
        joint, known, critical = self._joint(target), target[np.isfinite(centre.value)], np.nan
        correlations = _Correlations(None, joint)  # type: ignore[arg-type]
        if known.at and (curves := known.traced(partial(_trace, joint))):
            length = sum(map(correlations.tube_length, curves))
            critical = tube_critical_value(length, len(curves), df, alpha)
        elif known.at:
            critical = simulated_critical_value([correlations.matrix(thinned(known))], df, alpha)
        return Band(fit.value, centre.value, np.sqrt(centre.variance), critical)


def _rows(joint: Errors, target: Target, slopes: Array | None = None) -> Any:
    """Return what takes the coefficients to a target. Two rows of `slopes` multiply its sides."""
    first, second = np.ones((2, 1, 1)) if slopes is None else slopes[:, :, None]
    rows = joint.basis.matrix(target.at).multiply(first)
    if target.versus is not None:
        rows = rows - joint.basis.matrix(target.versus).multiply(second)
    return rows.tocsr()


class _Correlations(Correlations):
    """Those of the corrected fit, where `errors` is an `Errors`."""

    def _factors(self, target: Target) -> tuple[Array, Array]:
        rows = np.nan_to_num(_rows(self.errors, target) @ self.errors.root(1))
        return rows, rows


def _trace(joint: Errors, like: Points, axis: int, low: float, high: float) -> Array:
    """Return values from `low` to `high`, at steps that are small beside those of the knots."""
    grids = [grid for grid in joint.basis.grids if axis in grid.numeric]
    knots = [axes[grid.numeric.index(axis)] for grid in grids for axes in grid.axes]
    return np.unique(np.concatenate([np.linspace(low, high, _STEPS), *knots]).clip(low, high))


class Footprint(NamedTuple):
    """Where the rows of a section lie, as far as its default band and its plot depend on that.

    Attributes
    ----------
    x, codes : ndarray
        The corners of each cell of the factors, and for a contour the occupied points of a lattice.
    typical : tuple of ndarray
        The point at which the other predictors are held.
    grid : tuple of ndarray or None
        The default band's values of the numeric predictors, and its cells.
    extents, turn
        As in `Section`.
    """

    x: Array
    codes: Array
    typical: tuple[Array, Array, Array]
    grid: tuple[Array, Array] | None
    extents: list[Range]
    turn: Range | None


@dataclass(frozen=True, eq=False)
class _Whole(Section):
    """The whole fit, with its footprint in place of its rows."""

    @property
    def _name(self) -> str:
        return ""

    @cached_property
    def _footprint(self) -> Footprint:
        if self._name not in (footprints := self.estimation.footprints):  # type: ignore[attr-defined]
            raise RemovedDataError.of("This band or plot")
        return footprints[self._name]

    @property
    def deriv(self) -> Deriv:  # type: ignore[override]
        return Deriv(term=self._name or None)

    @property
    def points(self) -> Points:
        x, codes = self._footprint[:2]
        return Points(x, codes, x[:, :0])

    @property
    def turn(self) -> Range | None:
        return self._footprint.turn

    def typical(self) -> Points:
        return Points(*self._footprint.typical)

    def extent(self, column: int) -> Range:
        return self._footprint.extents[column]

    def grid(self) -> Points:
        if self._footprint.grid is None:
            raise RemovedDataError.of("A band over three predictors, without exog,")
        x, cells = self._footprint.grid
        at = self.typical()[np.zeros(len(x) * len(cells), np.intp)]
        return replace(at, x=np.tile(x, (len(cells), 1)), codes=cells.repeat(len(x), axis=0))


@dataclass(frozen=True, eq=False)
class _Term(_Whole, TermSection):  # type: ignore[misc]
    """One smooth term in the same way."""

    @property
    def _name(self) -> str:
        return self.smooth.term.name


@section_of.register(CompactEstimation)
def _section(estimation: Any, term: Any = None, deriv: Any = 0, **whole: Any) -> Any:  # type: ignore[misc]
    if (deriv[-1] if isinstance(deriv, tuple) else deriv) != 0:
        raise RemovedDataError.of("A derivative")
    if whole.get("others") is not None:
        raise RemovedDataError.of("others=")
    section: Any = section_of.dispatch(object)(estimation, term, 0, **whole)
    return (
        _Whole(section.estimation, 0)
        if term is None
        else _Term(section.estimation, 0, section.smooth)
    )
