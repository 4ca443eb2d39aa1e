"""Fisher scoring in the compiled scan, for the log and logit links.

A window that does not settle quickly is handed back, to the guards of `scoring`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.arrays import Array
from kernstat.fits.likelihood.family import ClosedForm, closed_form
from kernstat.fits.likelihood.scoring import CONVERGED
from kernstat.smoothers.backend import aligned
from kernstat.smoothers.jit.cholesky import solve
from kernstat.smoothers.jit.compiler import announce, entry, inlined, merged
from kernstat.smoothers.jit.simd import lanes, splat, total
from kernstat.smoothers.surface.scan.layout import Data, Layout, Shape, Space
from kernstat.smoothers.surface.scan.windows import (
    LEAST_PIVOT,
    add_up,
    find_window,
    leverage_of,
    polynomial,
)

_closed_form = inlined(closed_form)


@merged
def _maximise(
    data: Data,
    shape: Shape,
    layout: Layout,
    point: Array,
    count: int,
    space: Space,
    form: ClosedForm,
    own: tuple,
) -> bool:
    """Take scoring steps from `beta`, leave Z'WZ in the moments, and return if they settled."""
    informations, scores, beta, gradient = own
    y, offset, prior = lanes(data.columns)[1], lanes(data.columns)[2], lanes(space.weights)
    for _ in range(14 if shape.ridges[-1] else 10):
        for i in range(np.uint64(count)):
            leaf = space.leaves[i]
            eta = polynomial(data, layout.basis, beta, point, leaf, space) + offset[leaf]
            information, score = _closed_form(y[leaf], eta, form)
            lanes(informations)[i], lanes(scores)[i] = information * prior[i], score * prior[i]
        add_up(data, layout.products, informations, point, count, space, space.moments)
        add_up(data, layout.basis, scores, point, count, space, gradient)
        ridge = (shape.ridges, space.moments[0])
        for k in range(len(beta)):
            gradient[k] -= ridge[1] * ridge[0][k] * beta[k]
        solve(space.moments, layout.pair, ridge, gradient, space.factor, space.row, LEAST_PIVOT)
        change = 0.0
        for k in range(len(beta)):
            change += space.row[k] * gradient[k] / space.moments[0]
        for k in range(len(beta)):
            beta[k] += space.row[k] * min(1.0, 2 / np.sqrt(abs(change)))
        if abs(change) <= CONVERGED:
            return True
    return False


def _scan(
    data: Data,
    shape: Shape,
    layout: Layout,
    target: Array,
    windows: tuple,
    space: Space,
    out: Array,
    form: ClosedForm,
    start: float,
    own: tuple,
) -> None:
    """Fill a row of `out` for each point: its supporting rows, leverage, estimate and variance."""
    (points, radii, needed), (informations, _, beta, _) = windows, own
    for j in range(len(points)):
        point = points[j, : len(data.x)]
        count, out[j, 0] = find_window(data, shape, points[j], radii[j], space)
        for k in range(len(beta)):
            beta[k] = 0.0 if k else start
        if out[j, 0] < needed or not _maximise(data, shape, layout, point, count, space, form, own):
            continue
        out[j, 1], out[j, 2] = leverage_of(layout, shape, target, space), 0.0
        for k in range(len(beta)):
            out[j, 2] += beta[k] * target[k]
        # The sandwich's filling has the kernel twice, and the row's own weight once.
        filling = splat(0.0)
        for i in range(np.uint64(count)):
            leaf = space.leaves[i]
            kernel = lanes(space.weights)[i] / np.maximum(lanes(data.columns)[0, leaf], 1e-300)
            part = polynomial(data, layout.basis, space.row, point, leaf, space)
            filling += part * part * kernel * lanes(informations)[i]
        out[j, 3] = total(filling)


_compiled = entry(_scan)
announce(_compiled)


def scanner(form: ClosedForm, start: float) -> Any:
    """Return what takes the place of the least squares scan, on the columns y and offset."""

    def scan(data: Data, shape: Shape, layout: Layout, *rest: Any) -> None:
        buffers = (aligned(*data.x.shape[1:]) for _ in range(2))
        own = (*buffers, np.empty(len(layout.pair)), np.empty(len(layout.pair)))
        _compiled(data, shape, layout, *rest[:4], form, start, own)

    return scan
