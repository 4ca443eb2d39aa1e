"""What a model hands to its results: its data, its options and its loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kernstat.common.arrays import Array, Points
from kernstat.data import Dataset, factor
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.build import build_smoother
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.kernels import Kernel
from kernstat.smoothers.knots.partial import KnotSmoother
from kernstat.smoothers.order import Order
from kernstat.smoothers.windows import Window

# From the smoother, the response and any offset to a fit. Least squares is `LinearFit` itself.
Loss = Callable[[Smoother, Array, Array | None], Fit]


@dataclass(frozen=True, eq=False)
class Options:
    """A model's options, checked and in the units of its arrays.

    Attributes
    ----------
    degree, kernel, bandwidth, target_df, robust_iter, exact
        As the user gave them.
    window : Window
        The window, with a placeholder for whatever is to be selected.
    size : str
        "span" or "bandwidth".
    selector : str or None
        What chooses the size, if it is not given.
    free_lambdas : tuple of int
        The factors whose λ is to be selected.
    measured : ndarray
        Which numeric predictors enter the distance.
    """

    degree: int
    kernel: Kernel
    bandwidth: Any
    window: Window
    size: str
    selector: str | None
    target_df: float | None
    free_lambdas: tuple[int, ...]
    measured: Array
    robust_iter: int
    exact: bool

    @property
    def is_settled(self) -> bool:
        """Whether the window is given whole, so that there is nothing to choose."""
        return self.selector is None and self.target_df is None and not self.free_lambdas


@dataclass(frozen=True, eq=False)
class Specification:
    """A regression model before it is fitted.

    Attributes
    ----------
    name, title : str
        The model's class, and its name in the heading of a summary.
    data, options, loss
        What is fitted, and how.
    """

    name: str
    title: str
    data: Dataset
    options: Options
    loss: Loss

    @property
    def param_names(self) -> list[str]:
        """The names of the linear coefficients, or else of the slopes and then the contrasts."""
        data = self.data
        return list(data.linear_names) or [each.name for each in data.numeric] + contrast_names(
            data
        )

    def start(self) -> tuple[Fit, Order]:
        """Return the fit with the window as given, and the order of its rows."""
        data = self.data
        copies = Order.repeating(data.repeats)
        points = data.points if copies.rows is None else data.points[copies.rows]
        tiebreaks = [copies.sort(data.y), *points.columns.sort_keys()]
        smoother, order = self.smoother(points, copies.sort(data.weights), tiebreaks)
        if not self.options.exact:
            smoother = KnotSmoother.serving(smoother)
        order = copies.then(order)
        return self.loss(smoother, order.sort(data.y), order.sort(data.offset)), order

    def smoother(
        self, points: Points, weights: Array | None, tiebreaks: Sequence[Array] = ()
    ) -> tuple[Smoother, Order]:
        """Return the model's smoother on some rows, and the order in which it holds them."""
        options = self.options
        return build_smoother(
            points,
            weights,
            options.measured,
            tuple(each.ordered for each in self.data.factors),
            exact=options.exact,
            tiebreaks=tiebreaks,
            kernel=options.kernel,
            degree=options.degree,
            window=options.window,
        )


def contrast_names(data: Dataset) -> list[str]:
    """Return the names of the contrasts of the smooth's factors."""
    return [name for f in data.factors for name in factor.contrast_names(f.name, f.levels[1:])]
