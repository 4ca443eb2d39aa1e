"""The records that the scan's compiled functions pass to each other."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.surface.polynomials import exponents


class Data(NamedTuple):
    """The rows, by leaf and lane."""

    x: Array
    codes: Array
    columns: Array  # The weights, each y and then each v.
    responses: int
    levels: tuple


class Shape(NamedTuple):
    """The kernel."""

    inner: int
    outer: int
    radial: bool
    edge: float
    reach: float  # In radii, how far a window looks.
    tail: Array  # A bound on what this leaves out of each diagonal entry of Z'WZ, in roundings.
    per_unit: Array  # What each predictor's differences are multiplied by at a radius of 1.
    measured: Array
    log_lambdas: Array
    most_apart: Array  # The greatest distance between two levels of each factor.
    ridges: Array  # The penalty on each squared coefficient, per unit of a window's weight.


class Layout(NamedTuple):
    """The monomials, in runs that differ only in the power of the first predictor.

    Attributes
    ----------
    basis, products : ndarray
        A row for each run of Z's columns, and of their products: an earlier run, the axis that
        multiplies it, and the first and last slot.
    pair : ndarray
        The slot of the product of columns j and k.
    powers : ndarray
        The exponents of Z's columns.
    """

    basis: Array
    products: Array
    pair: Array
    powers: Array


class Space(NamedTuple):
    """Scratch. Up to `weights`, the last axis is the lanes."""

    offsets: Array
    runs: Array
    sums: Array
    weights: Array
    leaves: Array
    metric: Array
    moments: Array
    factor: Array
    row: Array


def _runs(powers: set[tuple[int, ...]]) -> tuple[Array, dict[tuple[int, ...], int]]:
    """Return the table of runs for some monomials, and the slot of each."""
    slots = {power: slot for slot, power in enumerate(sorted(powers, key=lambda p: p[::-1]))}
    heads = [power for power in slots if not power[0]]
    ends = [*(slots[head] for head in heads[1:]), len(slots)]
    table = []
    for head, end in zip(heads, ends, strict=True):
        axis = int(np.argmax(head))
        earlier = (*head[:axis], max(head[axis] - 1, 0), *head[axis + 1 :])
        table.append((heads.index(earlier), axis, slots[head], end))
    return np.array(table, dtype=np.uint64), slots


@cache
def plan_layout(degree: int, highest: tuple[int, ...]) -> Layout:
    """Lay out the monomials of a local polynomial."""
    basis, slots = _runs(set(map(tuple, exponents(degree, highest).tolist())))
    powers = np.array(list(slots))
    sums = list(map(tuple, (powers[:, None] + powers).reshape(-1, len(highest)).tolist()))
    products, slots = _runs(set(sums))
    pair = np.array([slots[power] for power in sums]).reshape(len(powers), -1)
    return Layout(basis, products, pair, powers)
