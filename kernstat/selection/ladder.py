"""Which rung of a ladder of windows, from wide to narrow, each place along a curve takes.

A local fit depends only on the window at its own point. So a criterion that is a sum over cells
can be minimised cell by cell, at no cost beyond that of the ladder.
"""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from kernstat import tuning
from kernstat.common.arrays import Array

# The fewest and the most steps of the chain, each of which holds a matrix of the rungs.
_STEPS = 64, 4096


def mean_rung(values: Array, traces: Array) -> float:
    """Return the place on a ladder of the mean log df, under exp(-criterion / T) in the best dip.

    The criterion's `values` are on the scale of -2 log-likelihood.
    """
    best = int(values.argmin())
    if len(values) < 2 or not np.isfinite(values[best]):
        return 0.0
    dips, size = np.cumsum(values > values[best] + tuning.BARRIER), _sizes(traces)
    chance = np.exp((values[best] - values) / tuning.TEMPERATURE) * (dips == dips[best])
    mean = np.average(size, weights=chance * (np.gradient(size) + 0.01))
    # Of windows that give nearly the same fit, the widest has the firmest slopes.
    return float(np.interp(mean - 0.02, size, np.arange(len(size))))


def _sizes(traces: Array) -> Array:
    """Return the scale on which rungs are averaged, which rises strictly."""
    beyond = np.maximum.accumulate(traces) - traces[0]
    return np.log(beyond + tuning.DF_OFFSET) + 1e-3 * np.arange(len(traces))


def local_rungs(misfit: Array, df: Array, single: float) -> Array:
    """Return each cell's place on the ladder, given the best `single` place for all.

    `misfit`, on the scale of -2 log-likelihood, and `df` have a row for each rung, a third of an
    octave apart, and a column for each cell in order. The rung is a hidden Markov chain along the
    cells, whose posterior mean is mixed with the single rung by how much it gains.
    """
    df, rungs, size = np.maximum(df, 1e-12), np.arange(len(df)), _sizes(df.sum(axis=1))
    # Cells that even a window five times narrower hardly parts are one step of the chain.
    fine = df[min(int(single) + 7, len(df) - 1)]
    passed = np.cumsum(fine) - fine / 2 - fine.sum() / 2
    steps = np.rint(passed * np.clip(1.5 * fine.sum(), *_STEPS) / fine.sum())
    starts = np.flatnonzero(np.diff(steps, prepend=-np.inf))
    costs, spent = (np.add.reduceat(each, starts, axis=1).T for each in (misfit, df))
    means = _posterior(costs + tuning.LOCAL_PENALTY * spent, spent) @ size
    centres = np.add.reduceat(passed, starts) / np.diff(starts, append=len(steps))
    path, flat = np.interp(passed, centres, means), np.interp(single, rungs, size)
    scores = misfit + tuning.GAIN_PENALTY * df
    gain = along(scores, np.full(len(path), single)) - along(scores, np.interp(path, size, rungs))
    share = expit((gain.sum() - tuning.GAIN_PENALTY) / tuning.TEMPERATURE)
    return np.interp(flat + share * (path - flat), size, rungs)


def along(table: Array, places: Array) -> Array:
    """Return a table's value for each cell, at that cell's place between the rungs."""
    below, cells = places.astype(int), np.arange(table.shape[1])
    low, high = table[below, cells], table[np.minimum(below + 1, len(table) - 1), cells]
    return low + (places - below) * (high - low)


def _posterior(costs: Array, df: Array) -> Array:
    """Return the chance of each rung at each step, by the forward and backward passes."""
    variance = tuning.RUNG_RATE * (df[1:] + df[:-1]) / 2
    # Each rung that a move crosses has this price in log odds, which gives moves that variance.
    price = np.arccosh(1 + 2 / (variance[:, 1:] + variance[:, :-1]))
    height = np.cumsum(np.insert(price, 0, 0, axis=1), axis=1)
    moves = np.exp(-np.minimum(np.abs(height[:, :, None] - height[:, None]), 200))
    # Scaled on both sides, they are the same in either direction along the curve.
    root = moves.sum(axis=2) ** -0.5
    moves *= root[:, :, None] * root[:, None]
    logs = np.maximum((costs.min(axis=1, keepdims=True) - costs) / 2, -400)
    seen = np.exp(np.stack([logs, logs[::-1]], axis=1))[..., None]
    chance = np.ones_like(seen)
    for j, move in enumerate(np.stack([moves, moves[::-1]], axis=1)):
        ahead = move @ (chance[j] * seen[j])
        chance[j + 1] = ahead / ahead.sum(axis=1, keepdims=True)
    logs += np.log(chance[:, 0, :, 0] * chance[::-1, 1, :, 0])
    joint = np.exp(logs - logs.max(axis=1, keepdims=True))
    return joint / joint.sum(axis=1, keepdims=True)
