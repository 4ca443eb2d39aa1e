"""Pick the smoother that suits the predictors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.hierarchy import Hierarchy, is_nested
from kernstat.smoothers.line.smoother import LineSmoother
from kernstat.smoothers.order import Order, sort_rows, sort_values
from kernstat.smoothers.semiparametric import PartialSmoother
from kernstat.smoothers.surface.interpolation import may_interpolate, meshed
from kernstat.smoothers.surface.problem import Geometry
from kernstat.smoothers.surface.smoother import SurfaceSmoother


def build_smoother(
    points: Points,
    weights: Array | None,
    measured: Array,
    ordered: tuple[bool, ...],
    *,
    exact: bool,
    tiebreaks: Sequence[Array] = (),
    **options: Any,
) -> tuple[Smoother, Order]:
    """Return the smoother for some rows, and the order in which it holds them.

    The default window's surface takes them sorted, last by `tiebreaks`, so that no sample or
    cell depends on the order in which they came.
    """
    smoother: Smoother
    if points.on_line:
        order, x = sort_values(points.x[:, 0])
        smoother = LineSmoother.of(x, weights=order.sort(weights), **options)
    else:
        geometry, order, boxes = Geometry.of(points, measured, ordered), Order(None), None
        if options["window"].automatic and is_nested(len(points)):
            boxes = Hierarchy.of(points, 1 / geometry.scales, tiebreaks)
            order, boxes = Order(boxes.places.order), boxes.settled()
        elif options["window"].automatic:
            order = sort_rows([*points.x.T, *points.codes.T, *tiebreaks])
        local = Points(order.sort(points.x), order.sort(points.codes), points.x[:, :0])
        options |= {"weights": order.sort(weights), "exact": exact}
        smoother = SurfaceSmoother.of(local, geometry, boxes, **options)
    if points.linear.shape[1]:
        linear = points.columns if order.rows is None else points.columns[order.rows]
        smoother = PartialSmoother.around(smoother, linear)
    return smoother, order


def interpolating(smoother: Smoother, y: Array) -> Smoother:
    """Return a smoother that interpolates at the rows where that is due, checked on `y`."""
    if isinstance(smoother, PartialSmoother) and may_interpolate(smoother.template):
        z = np.asarray(smoother.points.linear)
        design = np.column_stack([z, smoother.points.x])
        slopes = np.linalg.lstsq(design - design.mean(axis=0), y, rcond=None)[0]
        return smoother.but(template=interpolating(smoother.local(), y - z @ slopes[: z.shape[1]]))
    return meshed(smoother, y) if may_interpolate(smoother) else smoother


def as_surface(smoother: Smoother, exact: bool) -> SurfaceSmoother:
    """Return the same smoother on the engine that visits the rows of each window."""
    if isinstance(smoother, SurfaceSmoother):
        return smoother
    assert isinstance(smoother, LineSmoother)
    geometry = Geometry.of(smoother.points, np.ones(1, dtype=bool), ())
    return SurfaceSmoother.of(smoother.points, geometry, exact=exact, **smoother.options())
