"""How much wider a surface's default window is along one predictor than along another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.smoothers.windows import Smooth


def best_aspect(start: Smooth, measured: Array, criterion: Callable[[Smooth], float]) -> Smooth:
    """Return the window whose log width along each `measured` predictor is averaged in turn.

    The widths go by octaves each way, under exp(-criterion / T), for as long as those count.
    """
    axes, logs = np.flatnonzero(measured), np.log2(start.aspect or np.ones(len(measured)))

    def aspect_of(logs: Array) -> tuple[float, ...]:
        ratios = np.where(measured, 2 ** (logs - logs[axes].min()), 1).round(1)
        return tuple(ratios.tolist()) if ratios.max() > tuning.ASPECTS[0] else ()

    def shaped(aspect: tuple[float, ...]) -> Smooth:
        return replace(start.resized(start.span / widening(aspect, start.aspect)), aspect=aspect)

    @cache
    def score(aspect: tuple[float, ...]) -> float:
        return criterion(shaped(aspect)) + tuning.OCTAVE_PRICE * np.log2(max(aspect, default=1))

    # With two, to widen one is to narrow the other.
    for axis in axes[int(len(axes) == 2) :]:
        unit, scores = np.arange(len(logs)) == axis, {0: score(aspect_of(logs))}
        for step in (1, -1):
            move = step
            while max(aspect := aspect_of(logs + move * unit), default=1) <= tuning.ASPECTS[1]:
                scores[move] = score(aspect)
                if not scores[move] < min(scores.values()) + tuning.TEMPERATURE:
                    break
                move += step
        values = np.nan_to_num([*scores.values()], nan=1e300)
        chance = np.exp((values.min() - values) / tuning.TEMPERATURE)
        logs += unit * np.average([*scores], weights=chance)
    return shaped(aspect_of(logs))


def widening(aspect: tuple[float, ...], before: tuple[float, ...]) -> float:
    """Return about how many times more rows a span holds under one aspect than under another."""
    return float(np.prod(aspect) / np.prod(before)) ** tuning.FILLED_POWER
