"""The absorbed effects of a discontinuity, which are common to both sides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernstat.common.arrays import Array
from kernstat.discontinuity.sample import Sample, TooFewRowsError
from kernstat.discontinuity.sides import ONE_SIDED, Applied, Hat, Sides
from kernstat.smoothers.knots.design import indicators
from kernstat.smoothers.knots.effects import AbsorbingDesign, Levels

# The weight of each window beside the one before, which so decides all that it can.
_LATER = 1e-8


class Absorbed:
    """The effects of some factors, fitted beside the polynomials as their dummies would be.

    As in `Adjustment`, those that the first of the `fits` leaves open come from the later ones.
    That is one regression on the rows of all the windows, each with polynomials of its own.

    Attributes
    ----------
    swept : Sample
        The rows, with each column less its effects. Every level must have a row in some window.
    rank : int
        How many effects the first window has.
    """

    def __init__(self, sample: Sample, fits: Sequence[Sides]) -> None:
        from scipy.sparse import block_diag, csr_array

        assert sample.levels is not None
        levels = (np.unique(each, return_inverse=True)[1] for each in sample.levels.T)
        self._codes, rows, weights, bases = np.column_stack([*levels]), [], [], []
        for j, sides in enumerate(fits):
            local = Applied(sides, sample)
            rows.append(used := np.flatnonzero(local.weights))
            weights.append(local.weights[used] * _LATER**j)
            split = used.searchsorted(sample.split)
            below, above = (hat.basis for hat in local.hats())
            bases += [below.T[used[:split]], above.T[used[split:] - sample.split]]
        # The effects hold the first constant. The jump is then the second, in column `step`.
        bases[0], step = bases[0][:, 1:], bases[0].shape[1] - 1
        self._rows, x = np.concatenate(rows), csr_array(block_diag(bases, "csr"))
        self._levels, own = ([*map(Levels.of, c.T)] for c in (self._codes, self._codes[self._rows]))
        self._design = design = AbsorbingDesign(x, np.concatenate(weights), own)
        norm = np.sqrt(np.diag(design.raw))
        if design.gram[step, step] < 1e-6 * norm[step] ** 2:
            raise TooFewRowsError(ONE_SIDED)
        scale = np.outer(norm, norm)
        self._inverse = np.linalg.pinv(design.gram / scale, 1e-12, hermitian=True) / scale
        self.rank = sum(len(np.unique(each)) - 1 for each in self._codes[rows[0]].T)
        columns = sample.columns - sample.columns[:, sample.split, None]
        effects = np.array([self._effects(each[self._rows]) for each in columns])
        # What the effects leave of a column that is constant within levels is only rounding.
        kept = np.ptp(columns - effects, axis=1) > 1e-7 * np.ptp(columns, axis=1)
        level = np.average(sample.columns, axis=1, weights=fits[0].weights(sample))[:, None]
        columns = (columns - effects) * kept[:, None]
        columns += level - np.average(columns, axis=1, weights=fits[0].weights(sample))[:, None]
        self.swept = replace(sample, columns=columns, levels=None)

    def _effects(self, y: Array) -> Array:
        design = self._design
        return design.effects(y - design.x @ (self._inverse @ design.totals(y)), self._levels)

    def through(self, row: Array) -> Array:
        """Return the l of the rows as they were, given that of the `swept` ones."""
        design = self._design
        own = design.lifted(row, self._levels) * design.weights
        own -= design.lift((own @ design.x @ self._inverse)[None])[0]
        return row - np.bincount(self._rows, own, len(row))

    def hat(self) -> Hat:
        """Return the effects' part of the hat matrix, as if the factors were balanced."""
        dummies = indicators(self._codes, (self._codes.max(axis=0) + 1).tolist()).T.tocsr()
        weights = np.bincount(self._rows, self._design.weights)
        solver = dummies.multiply(weights[None]).multiply(1 / (dummies @ weights)[:, None])
        return Hat(slice(None), dummies, solver.tocsr())
