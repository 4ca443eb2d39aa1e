"""Tests of a smooth term: the null model's residuals, scored against the term's cosines."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import cast

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.parallel import serial_blas
from kernstat.inference.pointwise import Inference
from kernstat.inference.series import orthonormalise, waves
from kernstat.inference.specification import Outcome, informative_rows, score_test
from kernstat.smoothers.knots.design import gram as products
from kernstat.smoothers.knots.smoother import AdditiveSmoother
from kernstat.smoothers.knots.terms import Curve

MAX_WAVES = 32


@serial_blas()
def test_curves(inference: Inference, tested: Sequence[int], null: str | Array) -> Outcome:
    """Test that some curves are "absent", "constant", "linear", or combinations of some columns.

    A curve with a `by` holds a constant of its own, which goes with it when it is absent.
    """
    smoother = cast(AdditiveSmoother, inference.centre())
    layout, gram = smoother.layout, smoother.design.gram
    unit, count = np.eye(len(gram)), min(max(informative_rows(inference.fit.y) // 8, 2), MAX_WAVES)
    kept, cosines = [*layout.parametric.T, unit[layout.one]], []
    lines: list[Array] = []
    if isinstance(null, str) and null == "absent":
        pairs = enumerate(zip(smoother.curves, layout.slices, strict=True))
        levels = {j: unit[own.stop] for j, (curve, own) in pairs if curve.term.has_by}
        lines = [levels.pop(j) for j in tested if j in levels]
        kept = [unit[layout.one], *unit[layout.linear], *levels.values()] if lines else kept
    for j in tested:
        curve, own = smoother.curves[j], layout.slices[j]
        raw = smoother.design.raw[own, own]
        slopes, others = _directions(curve, raw.sum(axis=1), count)
        cosines.append(others @ unit[own])
        if isinstance(null, str):
            (kept if null == "linear" else lines).extend(slopes @ unit[own])
        else:
            x, weights = layout.x, smoother.design.weights
            equations = products(x, weights)[own, own], ((null.T * weights) @ x)[:, own].T
            kept.extend(np.linalg.lstsq(*equations, rcond=1e-12)[0].T @ unit[own])
    # The curves take turns, from their slowest cosines up.
    turns = [each[k] for k in range(count) for each in cosines if k < len(each)]
    columns = np.transpose([*lines, *turns[: max(count, len(tested))]])
    solver = smoother.solution(tested, _spanning(np.transpose(kept), smoother))
    rest = columns - solver.times(gram @ columns)
    size = np.einsum("ij,ij->j", columns, smoother.design.raw @ columns)
    free = np.flatnonzero(np.einsum("ij,ij->j", rest, gram @ rest) > 1e-8 * size)
    if not len(free):
        return Outcome(0.0, 0.0, 1.0)
    basis, ends = _orthonormal(rest[:, free], gram)
    weights = basis @ rest[:, free].T
    weights -= solver.after(weights @ gram)
    return score_test(inference, smoother.design, weights, int((free[ends] < len(lines)).sum()))


def _orthonormal(columns: Array, gram: Array) -> tuple[Array, Array]:
    """Orthonormalise some columns, whose products rounding may have left indefinite."""
    products = columns.T @ gram @ columns
    norm = np.sqrt(np.diag(products))
    values, vectors = np.linalg.eigh(products / norm / norm[:, None])
    root = norm[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return orthonormalise(root @ root.T)


def _spanning(columns: Array, smoother: AdditiveSmoother) -> Array:
    """Return the columns that earlier ones and the absorbed effects do not explain."""
    design = smoother.design
    whole = np.einsum("ij,ij->j", columns, design.raw @ columns)
    columns = columns[:, np.einsum("ij,ij->j", columns, design.gram @ columns) > 1e-9 * whole]
    return columns[:, _orthonormal(columns, design.gram)[1]] if columns.size else columns


def _directions(curve: Curve, mass: Array, count: int) -> tuple[Array, Array]:
    """Return, at the knots, the curve's linear directions and its cosines from the slowest."""
    knots, period = curve.knots, curve.term.period
    if period is not None:
        angles = np.arange(2, count + 2)[:, None] // 2 * knots.x[:, 0] * (2 * np.pi / period)
        return np.empty((0, len(mass))), np.cos(angles + np.arange(count)[:, None] % 2 * np.pi / 2)
    ranks = []
    for x in knots.x.T:
        index = np.unique(x, return_inverse=True)[1]
        shares = np.bincount(index, mass) / mass.sum()
        ranks.append((np.cumsum(shares) - shares / 2)[index] * np.pi)
    chosen = list(islice(waves(knots, count), count))
    frequencies = np.array([wave.frequencies for wave in chosen])
    cosines = np.cos(frequencies[:, :, None] * np.array(ranks)).prod(axis=1)
    for row, wave in zip(cosines, chosen, strict=True):
        for j, level in wave.levels:
            row *= knots.codes[:, j] == level
    lines = (knots.x - np.average(knots.x, 0, mass)) / np.ptp(knots.x, axis=0)
    return lines.T, cosines
