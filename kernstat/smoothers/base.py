"""The interface that all inference is written against."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from kernstat.common.arrays import Array, Points, count_terms
from kernstat.common.lazy import cached_property
from kernstat.smoothers.kernels import Kernel
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.spacing import Spacing
from kernstat.smoothers.windows import Nearest, Window, window_of

# A row this close to the edge of a window, relative to its width, is on the edge.
EDGE = 1e-11
# In standard deviations: past the first the Gaussian is below rounding unless a window is
# ill-conditioned, and past the second it underflows.
GAUSSIAN_NEAR, GAUSSIAN_FAR = 10.0, 38.0


def highest_degree(predictors: int) -> int:
    """Return the highest degree, and derivative, that a user may ask for."""
    return 5 if predictors == 1 else 2


class Deriv(NamedTuple):
    """Which derivative to estimate; order 0 is the curve itself, or one `term` of it."""

    order: int = 0
    axis: int = 0
    term: str | None = None

    @property
    def is_centred(self) -> bool:
        """Whether it is the value of one term, which has mean 0 over the rows."""
        return self.term is not None and not self.order


VALUE = Deriv()


class Estimates(NamedTuple):
    """What one pass of a smoother gives, with one column for each point.

    Attributes
    ----------
    values : ndarray
        l'y, one row for each y.
    variances : ndarray
        Σ l_i² v_i, one row for each v.
    leverage : ndarray
        The l_i that a row of weight 1 at the point itself gets.
    """

    values: Array
    variances: Array
    leverage: Array

    @classmethod
    def split(cls, table: Array, responses: int) -> Estimates:
        """Read a table whose rows are the leverage, the values and then the variances."""
        return cls(table[1 : 1 + responses], table[1 + responses :], table[0])


class Rows(NamedTuple):
    """Some rows of l: point ``points[j]`` gives data row ``near[j, k]`` weight ``l[j, k]``.

    `near` has a single row where the points share it.
    """

    points: Array
    near: Array
    l: Array

    def sparse(self, nobs: int) -> Any:
        """Return the block as a SciPy CSR array."""
        from scipy.sparse import csr_array

        count, width = self.l.shape
        columns = np.broadcast_to(self.near, self.l.shape).ravel()
        parts = (self.l.ravel(), columns, np.arange(count + 1) * width)
        block = csr_array(parts, (count, nobs), copy=True)
        block.eliminate_zeros()
        return block


@dataclass(frozen=True, eq=False, kw_only=True)
class Smoother(ABC):
    """A local polynomial fit to fixed predictors, as a linear map of the response.

    Wherever a method takes points `at`, None stands for the rows of the data.

    Attributes
    ----------
    points : Points
        The rows of the data.
    weights : ndarray or None
        Their precision weights.
    kernel, degree, window
        The local problem.
    spacing : Spacing
        How the rows are spread. Copies on cells or subsets keep it, and so their windows.
    widened : bool
        Grow every window until its fit leaves residual degrees of freedom.
    """

    points: Points
    weights: Array | None
    kernel: Kernel
    degree: int
    window: Window
    spacing: Spacing
    widened: bool = False

    @property
    def nobs(self) -> int:
        """The number of rows."""
        return len(self.points)

    @property
    def on_line(self) -> bool:
        """Whether the smooth has one numeric predictor and no factor; its rows are then sorted."""
        return self.points.on_line

    @property
    def design(self) -> Any:
        """The basis X, if every estimate is a combination of X'Wy; None on the rows."""
        return None

    @property
    def is_sum(self) -> bool:
        """Whether l depends on more than the predictors of one smooth."""
        return bool(self.linear_terms)

    def smooths(self) -> list[Smoother]:
        """Return the smoother of each curve on its own rows."""
        return [self.local()]

    def along(self, axis: int, y: Array) -> Array | None:
        """Return `y` less all but its curves along one predictor alone; None if it has none."""
        return y - self.linear_part(y) if self.points.x.shape[1] == 1 else None

    @property
    def linear_terms(self) -> int:
        """The number of linear coefficients beside the smooth."""
        return self.points.linear.shape[1]

    @property
    def unit_variance(self) -> Array:
        """The variance of each row when σ² is 1."""
        return np.broadcast_to(1.0, self.nobs) if self.weights is None else 1 / self.weights

    @property
    def mean_weight(self) -> float:
        """The mean of the weights."""
        return 1.0 if self.weights is None else float(self.weights.mean())

    @property
    def log_weight(self) -> float:
        """Σ log w."""
        return 0.0 if self.weights is None else float(np.log(self.weights).sum())

    @property
    def ridge(self) -> float:
        """The penalty on the squared top coefficients, per unit of a window's weight."""
        return self.window.ridge(self.kernel, self.degree)

    @property
    @abstractmethod
    def places(self) -> Partition:
        """The sets of rows that share their predictors and levels."""

    @property
    @abstractmethod
    def max_degree(self) -> int:
        """The highest degree that the data as a whole identify."""

    @abstractmethod
    def evaluate(
        self,
        at: Points | None,
        y: Sequence[Array] = (),
        v: Sequence[Array] = (),
        deriv: Deriv = VALUE,
    ) -> Estimates:
        """Return l'y for each `y`, Σ l_i² v_i for each `v`, and the leverage."""

    @abstractmethod
    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""

    @abstractmethod
    def rows(self, at: Points, deriv: Deriv = VALUE) -> Iterator[Rows]:
        """Yield l at every point, in blocks of bounded size."""

    @abstractmethod
    def bandwidths(self, at: Points) -> Array:
        """Return the bandwidth in use at each point, with a column for each predictor."""

    def kernel_weights(self, at: Points) -> Array:
        """Return K(u)/K(0) for every point and data row, as a dense matrix."""
        raise NotImplementedError

    @abstractmethod
    def unbridged(self, at: Points) -> Array:
        """Return which points lie in a gap that their window does not bridge."""

    def count_grown(self) -> int:
        """Return how many rows' windows had to grow to identify the fit."""
        return 0

    def leave_one_out(self, y: Array, rows: Array) -> Array:
        """Return the fit at each of `rows` with that row deleted."""
        raise NotImplementedError

    def moved(self, points: Points, weights: Array | None) -> Self:
        """Return the same smoother on other data, which must be in the order that it needs."""
        raise NotImplementedError

    def reduced(self, points: Points, weights: Array | None) -> Self:
        """Return the smoother on fewer rows that summarise its own, with the same windows."""
        raise NotImplementedError

    def resolving(self, size: int) -> Partition | None:
        """Return cells that put `size` or more in a window, for each predictor; None if few."""
        return None

    def following(self, size: int) -> Partition | None:
        """Return cells that put about `size` in every window, even the sparse ones, if it can."""
        return None

    def subset(self, rows: Array) -> Self:
        """Return the same smoother on some of the rows, given in increasing order."""
        return self.moved(self.points[rows], None if self.weights is None else self.weights[rows])

    @property
    def interpolated(self) -> bool:
        """Whether results at the rows of the data are interpolated."""
        return False

    def but(self, **changes: Any) -> Self:
        """Return a copy with some attributes changed."""
        return replace(self, **changes)

    def termwise(self, change: Callable[[Smoother], Smoother]) -> Smoother:
        """Return the smoother with a change to each smooth term."""
        return change(self)

    def over_rows(self, u: Array, deriv: Deriv, level: tuple[int, int] | None = None) -> Array:
        """Return Σ_j u_j l at the rows, each with one factor set to a `level` if that is given."""
        return self.transpose(None if level is None else self.points.at_level(level), u, deriv)

    def terms(self, degree: int) -> int:
        """Return the number of coefficients of a local polynomial."""
        return count_terms(self.points.x.shape[1], degree)

    @property
    def coefficient_rows(self) -> Array:
        """The l of each linear term's coefficient."""
        return np.empty((0, self.nobs))

    def coefficients(self, y: Array) -> Array:
        """Return the linear terms' coefficients."""
        return np.einsum("ij,j->i", self.coefficient_rows, y - y[0])

    def linear_part(self, y: Array) -> Array | float:
        """Return the fit of the linear terms at each row."""
        return self.points.linear @ self.coefficients(y) if self.linear_terms else 0.0

    def at_rows(self, y: Array) -> Estimates:
        """Return the fit at the rows, with its leverage and its variance when σ² is 1."""
        return self.evaluate(None, [y], [self.unit_variance])

    def roughly(self, y: Sequence[Array], v: Sequence[Array] = ()) -> Estimates:
        """Return what `evaluate` does at the rows, well enough for sums over many of them."""
        return self.evaluate(None, y, v)

    def ladder(self, windows: Sequence[Window], y: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the fit at the rows, and the diagonal of L, in each of some narrowing windows."""
        for window in windows:
            (fitted,), _, leverage = self.but(window=window).evaluate(None, [y])
            yield fitted, self.weighted(leverage)

    def local(self) -> Smoother:
        """Return the smoother of the local part alone, without any linear terms."""
        return self

    def for_derivative(self, deriv: Deriv, counts: Array | None = None) -> Smoother:
        """Return the smoother of a centred term, or of a derivative, which needs its degree.

        A term is centred over the real rows, of which each of these may stand for some `counts`.
        """
        if not deriv.order:
            return CentredSmoother.of(self, counts) if deriv.is_centred else self
        window = self.window if deriv.order < self.degree else self.window.undamped()
        return self.but(degree=max(deriv.order, self.degree), window=window.for_slopes())

    def with_span(self, span: float, **changes: Any) -> Self:
        """Return a copy with nearest-neighbour windows."""
        return self.but(window=Nearest(span, self.window.lambdas), **changes)

    def with_bandwidth(self, bandwidth: Array | Callable[[Array], Array]) -> Self:
        """Return a copy with fixed windows."""
        return self.but(window=window_of(None, bandwidth, self.window.lambdas))

    def unpooled(self, factors: Sequence[int]) -> Self:
        """Return a copy that borrows nothing across the levels of some factors."""
        lambdas = tuple(0.0 if j in factors else lam for j, lam in enumerate(self.window.lambdas))
        return self.but(window=replace(self.window, lambdas=lambdas)) if len(factors) else self

    def reweighted(self, factor: Array) -> Self:
        """Return a copy whose weights are multiplied by `factor`."""
        return self.but(weights=factor if self.weights is None else self.weights * factor)

    def weighted(self, values: Array) -> Array:
        """Return one value for each row, times the row's weight."""
        return values if self.weights is None else values * self.weights

    def options(self) -> dict[str, Any]:
        """Return the attributes that define the local problem."""
        names = ("weights", "kernel", "degree", "window", "spacing", "widened")
        return {name: getattr(self, name) for name in names}

    def partition(self, count: int, aspect: tuple[float, ...] = ()) -> Partition:
        """Return about `count` compact cells of whole places, or the places if they are as few."""
        places = self.places
        if len(places) < 2 * count:
            return places
        return places.merged(Partition.boxes(self.points[places.firsts], count, aspect=aspect))

    def on(self, cells: Partition) -> Self:
        """Return the smoother on the centres of some cells."""
        return self.reduced(cells.centres(self.points, self.weights), cells.mass(self.weights))

    def coarse(self, size: int) -> tuple[Smoother, Partition | None]:
        """Return a cheaper smoother with nearly the same correlations, and any cells it is on."""
        cells = self.resolving(size)
        return (self, None) if cells is None else (self.on(cells), cells)

    def apply(self, at: Points | None, y: Array, deriv: Deriv = VALUE) -> Array:
        """Return l'y at each point."""
        return self.evaluate(at, [y], deriv=deriv).values[0]

    def matrix(self, at: Points, deriv: Deriv = VALUE) -> Array:
        """Return l at each point as a dense matrix."""
        dense = np.zeros((len(at), self.nobs))
        for block in self.rows(at, deriv):
            dense[block.points[:, None], block.near] = block.l
        return dense

    def sparse(self, at: Points, deriv: Deriv = VALUE) -> Any:
        """Return l at each point as a SciPy CSR array."""
        from scipy.sparse import vstack

        blocks = list(self.rows(at, deriv))
        stacked = vstack([block.sparse(self.nobs) for block in blocks], format="csr")
        return stacked[np.argsort(np.concatenate([block.points for block in blocks]))]


class DerivedSmoother(Smoother):
    """A smoother that adjusts a `local` one, whose windows it has, and whose l is dense."""

    @abstractmethod
    def matrix(self, at: Points, deriv: Deriv = VALUE) -> Array:
        """Return l at each point as a dense matrix."""

    def rows(self, at: Points, deriv: Deriv = VALUE) -> Iterator[Rows]:
        """Yield l at every point, in blocks of bounded size."""
        step = 1 + (1 << 20) // self.nobs
        for where in np.split(np.arange(len(at)), range(step, len(at), step)):
            yield Rows(where, np.arange(self.nobs)[None], self.matrix(at[where], deriv))

    @property
    def places(self) -> Partition:
        """The sets of rows that share the predictors and levels of the smooth term."""
        return self.local().places

    @property
    def max_degree(self) -> int:
        """The highest degree that the data as a whole identify."""
        return self.local().max_degree

    @property
    def interpolated(self) -> bool:
        """Whether results at the rows of the data are interpolated."""
        return self.local().interpolated

    def bandwidths(self, at: Points) -> Array:
        """Return the bandwidths of the smooth term."""
        return self.local().bandwidths(at)

    def unbridged(self, at: Points) -> Array:
        """Return which points lie in a gap that their window does not bridge."""
        return self.local().unbridged(at)


@dataclass(frozen=True, eq=False, kw_only=True)
class CentredSmoother(DerivedSmoother):
    """The one smooth term of another smoother, with mean 0 over the rows.

    Its l is the whole fit's at the mean of any linear terms, less the mean of the rows of L.

    Attributes
    ----------
    whole : Smoother
        The smoother of the whole fit.
    shares : ndarray
        The weight of each row in that mean.
    """

    whole: Smoother
    shares: Array

    @classmethod
    def of(cls, whole: Smoother, shares: Array | None = None) -> Self:
        """Centre a smoother, by default with every row counted alike."""
        shares = np.full(whole.nobs, 1 / whole.nobs) if shares is None else shares / shares.sum()
        return cls(whole=whole, shares=shares, points=whole.points, **whole.options())

    @cached_property
    def _level(self) -> Array:
        """The l of the mean of the fit."""
        return self.whole.transpose(None, self.shares[None])[0]

    def _at(self, at: Points | None) -> Any:
        if not self.linear_terms:
            return at
        at = self.points if at is None else at
        return replace(at, linear=np.tile(self.shares @ self.points.linear, (len(at), 1)))

    def evaluate(
        self,
        at: Points | None,
        y: Sequence[Array] = (),
        v: Sequence[Array] = (),
        deriv: Deriv = VALUE,
    ) -> Estimates:
        """Return l'y for each `y`, and Σ l_i² v_i for each `v`."""
        columns = [*y, *(self._level * each for each in v)]
        values, variances, leverage = self.whole.evaluate(self._at(at), columns, v)
        levels = np.reshape([self._level @ each for each in columns], (-1, 1))
        variances = variances - 2 * values[len(y) :] + levels[len(y) :]
        return Estimates((values - levels)[: len(y)], variances, leverage)

    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        return self.whole.transpose(self._at(at), u) - np.outer(u.sum(axis=1), self._level)

    def matrix(self, at: Points, deriv: Deriv = VALUE) -> Array:
        """Return l at each point as a dense matrix."""
        return self.whole.matrix(self._at(at)) - self._level

    def but(self, **changes: Any) -> Self:
        """Return the term of a copy with some attributes changed."""
        return self.of(self.whole.but(**changes), self.shares)

    def coarse(self, size: int) -> tuple[Smoother, Partition | None]:
        """Return the term of a cheaper smoother, and any cells that it is on."""
        whole, cells = self.whole.coarse(size)
        return self.of(whole, self.shares if cells is None else cells.total(self.shares)), cells

    def local(self) -> Smoother:
        """Return the smoother of the local part alone."""
        return self.whole.local()
