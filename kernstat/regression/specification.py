"""A regression model before it is fitted, and the terms that its rows cannot tell apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.columns import Columns
from kernstat.common.validation import reject_unknown, unknown
from kernstat.data import Dataset, Factor, Numeric, variables
from kernstat.inference.family import Response
from kernstat.regression.losses.base import Loss, is_binary
from kernstat.regression.options import SIZES, TERM_OPTIONS, Options, resolve
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.knots.smoother import AdditiveSmoother
from kernstat.smoothers.knots.terms import FEWEST_KNOTS, TERM_KEYWORDS, Term

# Knots are a grid, whose size is exponential in a term's predictors.
MAX_SURFACE = 3


class SmoothTerm(NamedTuple):
    """A smooth term, the dataset of its own predictors, and its options as checked and as given."""

    term: Term
    data: Dataset
    options: Options
    given: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Specification:
    """Smooth, linear and absorbed terms under a loss.

    Attributes
    ----------
    name, title : str
        The model's class, and its name in the heading of a summary.
    data : Dataset
        The rows, with the linear and absorbed terms.
    smooths : list of SmoothTerm
        The smooth terms.
    loss : Loss
        What the fit minimises.
    exact : bool
        Forbid knots, and the interpolation of fitted values.
    """

    name: str
    title: str
    data: Dataset
    smooths: list[SmoothTerm]
    loss: Loss
    exact: bool = False

    @property
    def has_one_window(self) -> bool:
        """Whether there is one smooth term, without a `by` or a period."""
        return len(self.smooths) == 1 and self.smooths[0].term.is_plain

    @property
    def is_plain(self) -> bool:
        """Whether the model is that one smooth, and perhaps linear terms."""
        return self.has_one_window and not self.data.grouped

    @property
    def allows_rows(self) -> bool:
        """Whether the model can be fitted on the rows."""
        loss = self.loss
        return self.is_plain and (loss.has_linear_rows if self.data.linear_names else loss.has_rows)

    @property
    def param_names(self) -> list[str]:
        """The names of the linear coefficients, or of a lone smooth's slopes and contrasts."""
        data = self.data
        if data.linear_names or not self.is_plain:
            return list(data.linear_names)
        return [each.name for each in data.numeric] + contrast_names(data)

    @property
    def curves(self) -> list[tuple[SmoothTerm, int]]:
        """Each curve's term and level. A term with a factor as `by` has a curve at each level."""
        levels = {None: 1} | dict(enumerate(len(each.levels) for each in self.data.factors))
        return [(each, j) for each in self.smooths for j in range(levels[each.term.by_factor])]

    @property
    def periodic(self) -> list[bool]:
        """Which smooth terms have a period."""
        return [each.term.period is not None for each in self.smooths]

    @property
    def monotone(self) -> list[Term]:
        """The terms that must rise or fall."""
        return [each.term for each in self.smooths if each.term.monotone]

    def direction(self, deriv: Deriv) -> int:
        """Return the sign that a slope must have on the scale of the link; 0 for any other."""
        terms = [each.term for each in self.smooths if deriv.term in (None, each.term.name)]
        ways = {term.monotone for term in terms if deriv.axis in (*term.numeric, term.by_number)}
        if deriv.order != 1 or len(ways) != 1 or None in ways:
            return 0
        return self.link_sign * (1 if "increasing" in ways else -1)

    @property
    def link_sign(self) -> int:
        """-1 if the mean falls as the linear predictor rises, and otherwise 1."""
        return -1 if self.loss.link and self.loss.link.slope(np.array([0.5]))[0] < 0 else 1

    def find(self, name: Any) -> SmoothTerm:
        """Return the smooth term that a user means."""
        names = [each.term.name for each in self.smooths]
        if not names:
            raise ValueError("The model has no smooth term.")
        return self.smooths[names.index(find_term(name, names))]

    def curves_of(self, smooth: SmoothTerm) -> list[int]:
        """Return the numbers of a term's curves."""
        return [j for j, (each, _) in enumerate(self.curves) if each is smooth]

    def check(self) -> None:
        """Refuse a model that its smoother cannot fit."""
        self.loss.check(self.data, not self.allows_rows)
        for term in self.monotone:
            if (len(term.numeric), term.period, term.by_number) != (1, None, None):
                raise ValueError(
                    f"{term.name} cannot be monotone, which needs one numeric predictor and no "
                    "period or numeric by. For a sum of curves, write lo(x, monotone=...) + lo(z)."
                )
        if self.allows_rows:
            return
        check_random(self.data, self.loss.counts_events)
        if self.exact or not self.loss.has_knots:
            raise ValueError(
                "exact and robust_iter are for one smooth term without by, period, or absorbed or "
                "random effects, and beside linear terms only for least squares. Leave them out."
            )
        for term in (terms := [each.term for each in self.smooths]):
            if term.period is not None and len(term.numeric) > 1:
                most = "one numeric predictor under a period"
            elif len(term.numeric) > MAX_SURFACE:
                most = f"up to {MAX_SURFACE} numeric predictors"
            else:
                continue
            raise ValueError(
                f"A term takes {most}, but {term.name} has {len(term.numeric)}. Split it."
            )
        check_curves(terms, self.data.points)
        check_overlap(terms, self.data.points)


def smooth_terms(
    data: Dataset, shared: dict[str, Any], own: Sequence[dict[str, Any]], linear_df: int
) -> list[SmoothTerm]:
    """Return the smooth terms, from the options of them all and those of each."""
    shared = {name: value for name, value in shared.items() if name in TERM_OPTIONS}
    by_name = {
        key: {data.find(name): value for name, value in shared.pop(key).items()}
        for key in TERM_KEYWORDS
        if isinstance(shared.get(key), Mapping)
    }
    smooths: list[SmoothTerm] = []
    for (args, by), given in zip(data.smooths, own or [{}] * len(data.smooths), strict=True):
        reject_unknown(given, (*TERM_OPTIONS, "by"), "option of lo()")
        # A size of its own, of any kind, replaces the shared one.
        sized = any(given.get(name) is not None for name in SIZES)
        kept = {name: value for name, value in shared.items() if not (sized and name in SIZES)}
        given = {key: by_name.get(key, {}).get(args[0]) for key in TERM_KEYWORDS} | kept | given
        alone = len(data.smooths) == 1
        part = data if alone and not (by or data.linear_names or data.grouped) else data.part(args)
        options = resolve(part, given, len(data.linear_names) * alone, linear_df)
        term = _term(data, part, by, given, [each.term.name for each in smooths])
        smooths.append(SmoothTerm(term, part, options, given))
    terms = [each.term for each in smooths]
    return [each._replace(term=each.term.beside(terms)) for each in smooths]


def _term(data: Dataset, own: Dataset, by: Any, given: dict[str, Any], taken: list[str]) -> Term:
    name, period = f"lo({', '.join(own.names)})", given["period"]
    if by in (*own.numeric, *own.factors):
        raise ValueError(f"{by.name} is both a predictor of {name} and its by. Remove one.")
    if name in taken:
        name += f":{by.name}" if by else f"[period={period}]" if period else f"[{len(taken) + 1}]"
    return Term(
        name,
        tuple(map(data.numeric.index, own.numeric)),
        tuple(map(data.factors.index, own.factors)),
        data.numeric.index(by) if isinstance(by, Numeric) else None,
        data.factors.index(by) if by in data.factors else None,
        **{
            k: read(given[k], own.numeric[0])
            for k, read in TERM_KEYWORDS.items()
            if given.get(k) is not None
        },
    )


def find_term(name: Any, names: list[str]) -> str:
    """Return the term that is named with any spacing, or by its predictors alone."""
    typed = "".join(str(name).split())
    for spelling in (typed, f"lo({typed})"):
        for known in names:
            if spelling == "".join(known.split()):
                return known
    raise ValueError(unknown("term", name, names))


def contrast_names(data: Dataset) -> list[str]:
    """Return the names of the contrasts of the smooth's factors."""
    return [name for f in data.factors for name in variables.contrast_names(f.name, f.levels[1:])]


def check_random(data: Dataset, counts: bool) -> None:
    """Refuse random effects whose variance the rows cannot tell, unless they are `counts`."""
    if data.random and data.sampled:
        raise ValueError(
            "Random effects take no sampling_weights, which would need a weight for each level. "
            "Leave the effects out, and use cov_type='cluster'."
        )
    coded = [*data.absorbed, *(data.design.coding.variables.values() if data.design.coding else ())]
    fixed = {each.name for each in coded if isinstance(each, Factor)}
    fixed &= {*data.linear_terms, *(each.name for each in data.absorbed)}
    for factor, _, _, names, *_ in data.random:
        name, levels = factor.name, len(factor.levels)
        single = not counts or (data.weights is None and data.y is not None and is_binary(data.y))
        if levels < 2 or (levels == data.nobs and single):
            raise ValueError(
                f"A random effect needs 2 levels or more, and some with several rows, but {name} "
                f"has {levels} in {data.nobs} rows. The factor goes after the bar: (1 + x | g)."
            )
        if "Intercept" in names and fixed & {name, f"C({name})"}:
            raise ValueError(f"{name} has both fixed and random intercepts. Remove one.")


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
        own = ([x for j, x in enumerate(t.numeric) if t.holds([j])] for t in (one, other))
        pairs = [*product(*own)]
        for j, k in [(one.numeric[0],) * 2] if set(one.numeric) == set(other.numeric) else pairs:
            order = np.argsort(x[:, j])
            first, second = np.sign(np.diff(x[order][:, [j, k]], axis=0)).T
            if abs(first @ second) == first @ first == second @ second > 0:
                raise ValueError(
                    f"{one.name} and {other.name} cannot be told apart: both hold a smooth of the "
                    "same quantity. Remove one. A surface can stand beside plain curves of its own "
                    "predictors, written alike."
                )


def identified(smoother: AdditiveSmoother, names: Sequence[str]) -> AdditiveSmoother:
    """Return the smoother with the constants that it needs, or refuse a redundant term."""
    layout, unit = smoother.layout, np.eye(smoother.layout.linear.stop)
    # Each is a direction, and its column if it may be dropped, or else its name.
    wanted: list[tuple[Array, int | str]] = [(unit[layout.one], layout.one)]
    wanted += zip(unit[layout.linear], names, strict=True)
    wanted += [(unit[own.stop], own.stop) for own in layout.slices]
    lineless, design = [], smoother.design
    for j, (curve, own) in enumerate(zip(smoother.curves, layout.slices, strict=True)):
        x, lines = curve.knots.x, curve.lines(design.raw[own, own].sum(axis=1)).T @ unit[own]
        if curve.term.period is not None:
            continue
        left, whole = (np.sum(lines @ each * lines) for each in (design.gram, design.raw))
        if left < 1e-10 * whole and smoother.bends_left(j) > 1e-8 and len(x) > len(lines) + 1:
            lineless.append(j)
        else:
            wanted += [(line, curve.term.name) for line in lines]
    absorbed = 0 if smoother.design.is_random else smoother.design.rank
    needed = sum(isinstance(name, str) for _, name in wanted) + max(absorbed, 1) + 1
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
            others = "absorbed effects and the " * (smoother.points.absorbed is not None) + "other"
            others = "strata, the time and the other" if smoother.baseline else others
            raise ValueError(
                f"{name} cannot be told apart from the {others} terms: they explain "
                f"{'it' if name in names else 'its slope'} in every row. Remove it, or one of them."
            )
    return smoother.but(
        layout=layout.identified(tuple(constants) * layout.is_centred, tuple(lineless))
    )


def check_separation(response: Response, y: Array, z: Columns, names: Sequence[str]) -> None:
    """Refuse a linear term on one side of whose range the response never leaves its limit."""
    if not response.has_zeros:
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
