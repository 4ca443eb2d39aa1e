"""Fisher scoring in the compiled scan, for the links that have a closed form.

A window that does not settle quickly is handed back, to the guards of `scoring`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.inference.family import LOG, POWER, ClosedForm, closed_form
from kernstat.regression.losses.scoring import CONVERGED, OVERSHOOT
from kernstat.smoothers.backend import aligned
from kernstat.smoothers.jit.compiler import inlined, merged, slow_entry, solve
from kernstat.smoothers.jit.scan import (
    LEAST_PIVOT,
    add_up,
    find_window,
    leverage_of,
    polynomial,
)
from kernstat.smoothers.jit.simd import lanes, splat, total
from kernstat.smoothers.surface.scan import Monomials, ScanData, ScanKernel, ScanSpace

_closed_form = inlined(closed_form)


@merged
def _maximise(
    data: ScanData,
    shape: ScanKernel,
    layout: Monomials,
    point: Array,
    count: int,
    space: ScanSpace,
    form: ClosedForm,
    own: tuple,
) -> bool:
    """Take scoring steps from `beta`, leave Z'WZ in the moments, and return if they settled."""
    informations, scores, beta, gradient, taken = own
    y, offset, prior = lanes(data.columns)[1], lanes(data.columns)[2], lanes(space.weights)
    rise, settled, searching = np.inf, False, False
    separable = form.link != POWER and (form.variance[1] == 1 or 0 < form.exponent < 2)
    for _ in range(100 if form.bounded else (14 if shape.ridges[-1] else 10) if separable else 30):
        mass = size = splat(0.0)
        for i in range(np.uint64(count)):
            leaf = space.leaves[i]
            eta = polynomial(data, layout.basis, beta, point, leaf, space) + offset[leaf]
            information, score, curvature = _closed_form(y[leaf], eta, form)
            weight = (information if settled else curvature) * prior[i]
            lanes(informations)[i], lanes(scores)[i] = weight, score * prior[i]
            mass += information * prior[i]
            size += information * prior[i] * eta * eta
        add_up(data, layout.products, informations, point, count, space, space.moments)
        if settled:
            return True
        add_up(data, layout.basis, scores, point, count, space, gradient)
        ridge, slope = (shape.ridges, total(mass)), 0.0
        for k in range(len(beta)):
            gradient[k] -= ridge[1] * ridge[0][k] * beta[k]
            slope += gradient[k] * taken[k]
        searching = form.bounded and abs(slope) > OVERSHOOT * rise and (slope < 0 or searching)
        if searching:
            for k in range(len(beta)):
                taken[k] /= 2
                beta[k] += taken[k] if slope > 0 else -taken[k]
            rise /= 2
            continue
        solve(space.moments, layout.pair, ridge, gradient, space.factor, space.row, LEAST_PIVOT)
        rise = 0.0
        for k in range(len(beta)):
            rise += space.row[k] * gradient[k]
        scale = total(size) if form.link == POWER else ridge[1]
        length = 1.0 if form.link == POWER else min(1.0, 2 / np.sqrt(abs(rise / scale)))
        for k in range(len(beta)):
            taken[k] = space.row[k] * length
            beta[k] += taken[k]
        settled, rise = abs(rise) <= CONVERGED * scale, rise * length
        if settled and not form.newton:
            return True
    return False


@merged
def _local_start(data: ScanData, count: int, space: ScanSpace, form: ClosedForm) -> float:
    """Return the link of a window's mean less its offset, or NaN at an end of the range."""
    mass = events = shift = splat(0.0)
    for i in range(np.uint64(count)):
        prior, leaf = lanes(space.weights)[i], space.leaves[i]
        mass += prior
        events += prior * lanes(data.columns)[1, leaf]
        shift += prior * lanes(data.columns)[2, leaf]
    mean = total(events) / total(mass)
    if mean == 0 or (form.variance[2] == -1 and mean >= 1 - 1e-14):
        return np.nan
    return (np.log(mean) if form.link == LOG else mean**form.power) - total(shift) / total(mass)


@slow_entry
def _scan(
    data: ScanData,
    shape: ScanKernel,
    layout: Monomials,
    target: Array,
    windows: tuple,
    space: ScanSpace,
    out: Array,
    form: ClosedForm,
    start: float,
    own: tuple,
) -> None:
    """Fill a row of `out` for each point: its supporting rows, leverage, estimate and variance."""
    (points, radii, needed), (informations, _, beta, _, _) = windows, own
    for j in range(len(points)):
        point = points[j, : len(data.x)]
        count, out[j, 0] = find_window(data, shape, points[j], radii[j], space)
        for k in range(len(beta)):
            beta[k] = 0.0 if k else start
        if form.bounded:
            beta[0] = _local_start(data, count, space, form)
        if out[j, 0] < needed or np.isnan(beta[0]):
            continue
        if not _maximise(data, shape, layout, point, count, space, form, own):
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


def scanner(form: ClosedForm, start: float) -> Any:
    """Return what takes the place of the least squares scan, on the columns y and offset."""

    def scan(data: ScanData, shape: ScanKernel, layout: Monomials, *rest: Any) -> None:
        buffers = (aligned(*data.x.shape[1:]) for _ in range(2))
        own = (*buffers, *np.zeros((3, len(layout.pair))))
        _scan(data, shape, layout, *rest[:4], form, start, own)

    return scan
