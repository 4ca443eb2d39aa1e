"""Refuse terms that the rows cannot tell apart, and responses that they separate."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.columns import Columns
from kernstat.inference.family import Response
from kernstat.smoothers.knots.smoother import AdditiveSmoother
from kernstat.smoothers.knots.terms import FEWEST_KNOTS, Term


def check_knots(counts: Sequence[int]) -> None:
    """Refuse curves that have too many knots between them."""
    if sum(counts) > sizes.MAX_ALL_KNOTS:
        raise ValueError(
            f"These {len(counts)} curves need at least {sum(counts):,} knots, past the limit of "
            f"{sizes.MAX_ALL_KNOTS:,}. Use fewer terms or levels, or wider windows."
        )


def check_curves(terms: Sequence[Term], points: Points) -> None:
    """Refuse, from some of the rows, curves that would have too many knots in any windows."""
    counts: list[int] = []
    for term in terms:
        codes = np.broadcast_to(0, len(points))
        codes = codes if term.by_factor is None else points.codes[:, term.by_factor]
        levels = 1 if term.by_factor is None else codes.max() + 1
        rows = slice(None, None, len(points) // (8 * FEWEST_KNOTS * levels) + 1)
        x = points.x[rows, term.numeric[0]]
        pairs = np.unique(np.c_[codes[rows], x if term.period is None else x % term.period], axis=0)
        most = FEWEST_KNOTS if len(term.numeric) == 1 else 2
        counts += np.minimum(np.bincount(pairs[:, 0].astype(int), minlength=levels), most).tolist()
    check_knots(counts)


def check_overlap(terms: Sequence[Term], points: Points) -> None:
    """Refuse two smooths of the same predictor, or of rising or falling functions of one."""
    x = points.x[:: len(points) // 2000 + 1]
    for one, other in combinations(terms, 2):
        if (one.period, one.by_number) != (other.period, other.by_number):
            continue
        for j, k in product(one.numeric, other.numeric):
            order = np.argsort(x[:, j])
            first, second = np.sign(np.diff(x[order][:, [j, k]], axis=0)).T
            if abs(first @ second) == first @ first == second @ second > 0:
                raise ValueError(
                    f"{one.name} and {other.name} cannot be told apart: both hold a smooth of the "
                    "same quantity. Remove one: a surface, or curves by level, hold the other."
                )


def identified(smoother: AdditiveSmoother, names: Sequence[str]) -> AdditiveSmoother:
    """Return the smoother with the constants that it needs, or refuse a redundant term."""
    layout, unit = smoother.layout, np.eye(smoother.layout.linear.stop)
    # Each is a direction, and its column if it may be dropped, or else its name.
    wanted: list[tuple[Array, int | str]] = [(unit[layout.one], layout.one)]
    wanted += zip(unit[layout.linear], names, strict=True)
    wanted += [(unit[own.stop], own.stop) for own in layout.slices]
    for curve, own in zip(smoother.curves, layout.slices, strict=True):
        for x in curve.knots.x.T if curve.term.period is None else ():
            mass = smoother.design.raw[own, own].sum(axis=1)
            wanted.append(
                ((x - np.average(x, weights=mass)) / np.ptp(x) @ unit[own], curve.term.name)
            )
    needed = sum(isinstance(name, str) for _, name in wanted) + max(smoother.design.rank, 1) + 1
    if smoother.nobs < needed:
        raise ValueError(
            f"These terms need at least {needed} rows, but there are {smoother.nobs}. Add rows or "
            "remove terms."
        )
    columns = np.array([direction for direction, _ in wanted])
    whole = np.einsum("ij,ij->i", columns @ smoother.design.raw, columns)
    left, constants = columns @ smoother.design.gram @ columns.T, []
    for j, (_, name) in enumerate(wanted):
        if left[j, j] > 1e-10 * whole[j]:
            left[j:, j:] -= left[j, j:, None] * (left[j, j:] / left[j, j])
            constants += [name] if isinstance(name, int) else []
        elif isinstance(name, str):
            others = (
                "other" if smoother.points.absorbed is None else "absorbed effects and the other"
            )
            raise ValueError(
                f"{name} cannot be told apart from the {others} terms: they explain "
                f"{'it' if name in names else 'its slope'} in every row. Remove it, or one of them."
            )
    return smoother.but(layout=layout.with_constants(tuple(constants) * layout.is_centred))


def check_separation(response: Response, y: Array, z: Columns, names: Sequence[str]) -> None:
    """Refuse a linear term on one side of whose range the response never leaves its limit."""
    if not response.known_scale:
        return
    binomial = response.name == "Binomial"
    some, notall = y > 0, y < 1 if binomial else np.ones(len(y), dtype=bool)
    if not (some.any() and notall.any()):
        raise ValueError(f"The response is {y[0]:g} in every row, so there is nothing to fit.")
    for column, name in zip(z.each(), names, strict=True):
        events, others = column[some], column[notall]
        if events.min() >= others.max() or events.max() <= others.min():
            raise ValueError(
                f"Separation: on one side of a value of {name}, the response is always 0"
                f"{' or always 1' * binomial}, so its coefficient is infinite. Remove the term, or "
                "merge that level with another."
            )
