"""Tests of a parametric form, and of whether a term matters.

What the null model leaves of the working response is scored against cosines of rising frequency.
Each test asks about any linear effects, then about ever more cosines, and combines the answers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, filterfalse, groupby, islice
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import special

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points, wide_svd
from kernstat.common.parallel import serial_blas
from kernstat.inference.pointwise import Inference, t_quantile
from kernstat.inference.sandwich import Sandwich
from kernstat.inference.series import LINE, Series, Wave, orthonormalise, waves
from kernstat.inference.variance import has_point_mass
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.knots.design import gram as products
from kernstat.smoothers.knots.smoother import AdditiveSmoother
from kernstat.smoothers.knots.surface import Surface
from kernstat.smoothers.knots.terms import Curve, Term

MAX_WAVES = 64


class Outcome(NamedTuple):
    """The χ² that has the p-value, on the degrees of freedom of the most telling resolution."""

    statistic: float
    df: float
    pvalue: float


class Null(NamedTuple):
    """A null model: its orthonormal parametric columns, what computes its residuals, their df.

    It is `shared` if it gives some groups one curve. Lines have `linear_share` of a test's level.
    """

    basis: Array
    resid: Callable[[], Array]
    df: float
    shared: bool = False
    linear_share: float = tuning.LINEAR_SHARE


class Predictors(NamedTuple):
    """Some columns of the points: of their numbers, their factors and their linear terms."""

    numeric: set[int]
    factors: set[int]
    linear: list[int]


def test_form(inference: Inference, null: Array) -> Outcome:
    """Test that the mean is a combination of the columns of `null`, 1 and any linear terms."""
    points = inference.fit.base.points
    rows = informative_rows(inference.fit)
    first = [] if null.shape[1] else _linear_waves(points)
    return _against_waves(inference, null, [], *_led_by(first, waves(points, MAX_WAVES), rows))


def test_linear(inference: Inference) -> Outcome:
    """Test that the mean is linear in each predictor and additive in each factor."""
    points = inference.fit.base.points
    levels, others = [wave for wave in waves(points, 1) if wave.levels], waves(points, MAX_WAVES)
    if len(levels) > MAX_WAVES / 2:
        # They would crowd out every wave that tests something.
        others = (wave for wave in others if any(wave.frequencies) or len(wave.levels) > 1)
    chosen = _led_by([], others, informative_rows(inference.fit))
    return _against_waves(inference, points.x, levels, *chosen)


def test_term(inference: Inference, kind: str, column: int) -> Outcome:
    """Test that one "numeric" or "factor" predictor is absent from the mean."""
    points = inference.fit.base.points
    rows = informative_rows(inference.fit)
    size = int(min(rows / 6, 3 * rows**0.5, 150))
    null = list(islice(waves(points, min(size, 40), (kind, column)), size))

    def involved(wave: Wave) -> bool:
        return bool(wave.frequencies[column]) if kind == "numeric" else column in dict(wave.levels)

    first = list(filter(involved, _linear_waves(points)))
    chosen = _led_by(first, filter(involved, waves(points, MAX_WAVES)), rows)
    others = np.delete(points.x, column, axis=1) if kind == "numeric" else points.x
    others = others - others.mean(axis=0)
    return _against_waves(inference, np.hstack([others, others**2]), null, *chosen)


def informative_rows(fit: Fit) -> int:
    """Return the number of rows, or twice that of the events if they are rare."""
    if fit.informative is not None:
        return fit.informative
    y = fit.y
    return min(len(y), 2 * int((y != np.median(y)).sum())) if has_point_mass(y) else len(y)


def _linear_waves(points: Points) -> list[Wave]:
    flat = (0,) * points.x.shape[1]
    lines = [Wave((*flat[:j], LINE, *flat[j + 1 :]), ()) for j in range(len(flat))]
    return lines + [wave for wave in waves(points, 1) if wave.levels]


def _led_by(first: list[Wave], others: Iterator[Wave], rows: int) -> tuple[list[Wave], int]:
    """Return as many waves as some `rows` can test, and how many of them are the `first`."""
    budget = int(np.clip(max(rows // 4, min(len(first), rows // 2)), 1, MAX_WAVES))
    chosen = list(islice(chain(first, (wave for wave in others if wave not in first)), budget))
    return chosen, min(len(first), budget)


def _bins(points: Points, in_null: bool) -> int:
    """Return in how many bins to take each predictor's ranks, which costs a test only power.

    Waves `in_null` must follow the mean closely, or what they miss is taken for an effect.
    """
    d = points.x.shape[1]
    if len(points) <= sizes.MEDIUM_ROWS and not points.on_line:
        return len(points)
    if in_null:
        return sizes.TEST_RUNS
    # Past a few groups, the waves that are tested have low frequencies.
    share = min(10 / np.prod(points.codes.max(axis=0) + 1.0), 1)
    bins = min(round((sizes.TEST_CELLS * share) ** (1 / d)), sizes.TEST_RUNS)
    return max(bins, 32 if d == 1 else 8 if d < 5 else 5)


@serial_blas()
def _against_waves(
    inference: Inference, null: Array, rest: list[Wave], chosen: list[Wave], lead: int
) -> Outcome:
    base = inference.fit.working.base
    points = base.points
    wide = points.linear.shape[1] >= sizes.WIDE_COLUMNS and len(points) > sizes.EXACT_ROWS
    given = [*null.T, *(() if wide else points.columns.each())]
    dense = np.ones((1 + len(given), len(points)))
    for row, column in enumerate(given, 1):
        np.subtract(column, column.mean(), out=dense[row])
    if len(dense) > 2:
        # Powers of a year, say, are too nearly collinear for the normal equations.
        norms = np.linalg.norm(dense[1:], axis=1, keepdims=True) + 1e-300
        _, singular, right = wide_svd(dense[1:] / norms)
        dense = np.vstack([dense[:1], right[singular > 1e-11 * singular[0]]])
    count = _bins(points, any(any(wave.frequencies) for wave in rest))
    design = Series.on(points, 1 / base.unit_variance, count, dense, rest + chosen)
    design = replace(design, linear=points.columns.centred()) if wide else design
    size = design.given + len(rest)
    basis, kept = orthonormalise(design.gram)
    lead = int(((kept >= size) & (kept < size + lead)).sum())
    fit, fitted = inference.fit.working, basis[kept < size]

    def resid() -> Array:
        return fit.y - fit.y[0] - design.times(fitted @ design.totals(fit.y) @ fitted)

    tested = basis[(kept >= size) & (fit.nobs - len(fitted) >= 2)]
    return score_test(inference, design, tested, lead, Null(fitted, resid, fit.nobs - len(fitted)))


def score_test(inference: Inference, design: Any, weights: Array, lead: int, null: Null) -> Outcome:
    """Test that some orthonormal combinations of X'Wy have mean 0; the `lead` are linear."""
    fit = inference.fit.working
    if not len(weights):
        return Outcome(0.0, 0.0, 1.0)
    scores = weights @ design.totals(fit.y)
    if not fit.ssr > 1e-20 * fit.total_squares:
        matters = scores @ scores > 1e-12 * fit.total_squares > 0
        return Outcome(np.inf, len(scores), 0.0) if matters else Outcome(0.0, 0.0, 1.0)
    # On precise rows a false null's residuals are all misfit, which would cap the χ² at n.
    drowned = scores @ scores > 20 * fit.ssr and fit.delta1 > fit.nobs / 2
    if drowned or (found := _under_null(inference, design, weights, null)) is None:
        covariance = inference.covariance
        found = weights @ covariance.meat(design) @ weights.T, weights.T[:0]
        # The fit's own covariance has degrees of freedom.
        df = covariance.df_of(design, weights, fit.nobs / 2)
        if covariance.is_diagonal and not covariance.raw:
            # A cosine averages the variance function over all the rows.
            df = max(df, min(fit.delta1, inference.fit.variance_df))
        scores *= -special.ndtri(0.01) / t_quantile(df, 0.02)
    cov, units = found
    variances = np.abs(np.diag(cov)) + 1e-300
    # Subjects' levels are far noisier than their shapes, and would drown them.
    scale = np.sqrt(np.maximum(variances * null.shared, variances.mean() / 100**null.shared))
    return _combine(scores / scale, cov / scale / scale[:, None], units / scale, lead, null)


def _under_null(
    inference: Inference, design: Any, weights: Array, null: Null
) -> tuple[Array, Array] | None:
    """Return the scores' covariance, and the share of each row or cluster if those are few.

    They come from the null's residuals, since the fit's hide the error of whatever it follows.
    None leaves them to the fit: under a model of the errors, or where the waves explain most of
    those residuals, which would cap the χ² at the number of rows.
    """
    fit, own = inference.fit.working, inference.covariance
    few = len(fit.y) <= sizes.MEDIUM_ROWS and inference.given is None
    resid = null.resid()
    if few and own.is_diagonal and len(weights) < null.df / 2:
        explained = np.square(weights @ design.totals(fit.y)).sum()
        if explained > 0.8 * (resid**2 @ design.weights):
            return None
    resid *= np.sqrt(fit.delta1 / null.df)
    if few:
        hat = np.square(design.lift(null.basis)).sum(axis=0) / design.weights
        resid *= np.sqrt((1 - hat.mean()) / np.maximum(1 - hat, 0.01))
    if (covariance := own.under_null(resid)) is None:
        return None
    if inference.given is None or not isinstance(own, Sandwich):
        covariance = covariance.unshrunk(design, null.basis)
    if few and covariance.is_diagonal:
        units = (design.lift(weights) * resid).T * np.sqrt(fit.nobs / fit.delta1)
        return units.T @ units, units
    shares = covariance.units(design)
    cov = weights @ covariance.meat(design) @ weights.T
    return cov, weights.T[:0] if shares is None else shares @ weights.T


def _chi_squared(scores: Array, cov: Array, units: Array) -> tuple[float, float]:
    """Return the χ², and its df, that has the first three moments of the scores' sum of squares.

    The square of each of the independent `units` is in both that sum and its mean, so it does not
    vary: the moments are those under random signs.
    """
    cov, own = cov + 1e-12 * np.eye(len(cov)), (units * units).sum(axis=1)
    whole = (cov * cov).sum()
    second = max(whole - own @ own, 0.1 * whole)
    third = ((cov @ cov) * cov).sum() - own @ (3 * ((units @ cov) * units).sum(axis=1) - 2 * own**2)
    df = second**3 / max(third, second**1.5 / np.sqrt(2 * len(cov))) ** 2
    return max(df + (scores @ scores - np.trace(cov)) * np.sqrt(df / second), 0.0), df


def _combine(scores: Array, cov: Array, units: Array, lead: int, null: Null) -> Outcome:
    """Combine the χ² tests of the `lead` scores, and of 1, 2, 4, ... more, by their least p.

    Against a shared curve, shapes are as likely as lines, and each test has about half the share
    of the one before.
    """
    counts = np.unique(np.minimum(lead + 2 ** np.arange(8) * max(lead, 1), len(scores)))
    counts = np.unique(np.r_[lead, counts]) if lead else counts
    statistics, dfs = np.array(
        [_chi_squared(scores[:k], cov[:k, :k], units[:, :k]) for k in counts]
    ).T
    shares = np.full(len(counts), 1 / len(counts))
    if null.shared:
        shares = np.diff(np.r_[0, 1 - tuning.SHAPE_SHARE ** np.arange(1, len(counts)), 1])
    elif lead and len(counts) > 1:
        shares = np.r_[
            null.linear_share,
            np.full(len(counts) - 1, (1 - null.linear_share) / (len(counts) - 1)),
        ]
    # Šidák's rule, with a power that allows for the sums being nested.
    logs = np.log1p(-np.minimum(special.chdtrc(dfs, statistics), 1 - 1e-12)) / shares
    best = logs.argmax()
    pvalue = max(
        float(-np.expm1(logs[best] * (1 - tuning.NESTING * (1 - shares @ shares)))), 1e-300
    )
    statistic = special.chdtri(dfs[best], pvalue) if pvalue > 1e-300 else statistics[best]
    return Outcome(float(statistic), float(dfs[best]), pvalue)


@serial_blas()
def test_curves(
    inference: Inference, tested: Sequence[int], null: str | Array, only: Predictors | None = None
) -> Outcome:
    """Test that some curves are "absent", "constant", "linear", or combinations of some columns.

    A curve with a `by` holds a constant of its own, which goes with it when it is absent. If `only`
    some predictors are absent, the null keeps what the curves have of the others.
    """
    smoother = cast(AdditiveSmoother, inference.centre())
    layout, gram = smoother.layout, smoother.design.gram
    unit, rows = np.eye(len(gram)), informative_rows(inference.fit)
    count = min(max(rows // 8, 2), MAX_WAVES // 2)
    kept = [*layout.parametric.T, unit[layout.one]]
    lines: list[Array] = []
    if isinstance(null, str) and null == "absent":
        lines, rest = _constants(smoother, tested, only)
        kept = rest if lines else kept
    cosines, shared, keeps_lines = [], [], isinstance(null, str) and null == "linear"
    for group, involves in _groups(smoother.curves, tested, only):
        own = np.concatenate([np.arange(len(gram))[layout.slices[j]] for j in group])
        found = _directions(smoother, group, involves, count, exact=keeps_lines)
        slopes, others = (each @ unit[own] for each in found)
        cosines.append(others)
        if only and len(common := _polynomials(smoother, group, involves, rows)):
            shared.extend(_projected(smoother, own, common) @ unit[own])
        if isinstance(null, str):
            (kept if keeps_lines else lines).extend(slopes)
        else:
            kept.extend(_projected(smoother, own, null.T) @ unit[own])
    # The curves take turns, from their slowest cosines up.
    turns = [each[k] for k in range(count) for each in cosines if k < len(each)]
    columns = np.transpose([*shared, *lines, *turns[: max(count, len(tested))]])
    parametric = _spanning(np.transpose(kept), smoother)
    solver = smoother.solution(tested, parametric)
    left = columns - solver.times(gram @ columns)
    size = np.einsum("ij,ij->j", columns, smoother.design.raw @ columns)
    free = np.flatnonzero(np.einsum("ij,ij->j", left, gram @ left) > 1e-8 * size)
    if not len(free):
        return Outcome(0.0, 0.0, 1.0)
    basis, ends = _orthonormal(left[:, free], gram)
    directions, places = basis @ left[:, free].T, free[ends] - len(shared)
    weights, in_null = directions - solver.after(directions @ gram), places < 0

    def resid() -> Array:
        y = inference.fit.working.y
        totals = smoother.design.totals(y)
        theta = weights[in_null] @ totals @ directions[in_null]
        rest = y - y[0] - layout.x @ (theta + solver.times(totals[:, None])[:, 0])
        return rest - smoother.design.effects(rest)

    fitted = _orthonormal(parametric, gram)[0] @ parametric.T if parametric.size else weights[:0]
    fitted, compares = np.vstack([fitted, directions[in_null]]), bool(only and only.factors)
    null_model = Null(fitted, resid, inference.fit.working.delta1, compares)
    if all(smoother.curves[j].term.margins for j in tested):
        null_model = null_model._replace(linear_share=tuning.PRODUCT_SHARE)
    lead = int((places[~in_null] < len(lines)).sum())
    return score_test(inference, smoother.design, weights[~in_null], lead, null_model)


def _constants(
    smoother: AdditiveSmoother, tested: Sequence[int], only: Predictors | None
) -> tuple[list[Array], list[Array]]:
    """Return the linear columns and curves' levels that go with some curves, and the others."""
    layout, unit = smoother.layout, np.eye(smoother.layout.linear.stop)
    gone = [layout.linear.start + k for k in only.linear] if only else []
    stay = [layout.one, *(k for k in range(layout.linear.start, len(unit)) if k not in gone)]
    for j, (curve, own) in enumerate(zip(smoother.curves, layout.slices, strict=True)):
        if (term := curve.term).has_by:
            named = only is None or term.by_number in only.numeric or term.by_factor in only.factors
            (gone if named and j in tested else stay).append(own.stop)
    return list(unit[gone]), list(unit[stay])


def _groups(
    curves: Sequence[Curve], tested: Sequence[int], only: Predictors | None
) -> Iterator[tuple[list[int], Callable[[Wave], bool]]]:
    """Yield the curves that are tested together, and what tells the waves that are tested.

    Each stands alone, unless its `by` is to be absent. That is then the last factor of the waves.
    """
    for term, members in groupby(tested, lambda j: curves[j].term):

        def involves(wave: Wave, term: Term = term) -> bool:
            if only is None or term.by_number in only.numeric:
                return True
            factors = (*term.factors, term.by_factor)
            return any(factors[j] in only.factors for j, _ in wave.levels) or any(
                k and j in only.numeric for j, k in zip(term.numeric, wave.frequencies, strict=True)
            )

        together = only is not None and term.by_factor in only.factors
        for group in [list(members)] if together else [[j] for j in members]:
            yield group, involves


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


def _projected(smoother: AdditiveSmoother, own: Array, values: Array) -> Array:
    """Return at some knots the least squares fit to each row of `values`, which are at the rows."""
    x, weights = smoother.layout.x, smoother.design.weights
    equations = products(x, weights)[np.ix_(own, own)], ((values * weights) @ x)[:, own].T
    return np.linalg.lstsq(*equations, rcond=1e-12)[0].T


def _polynomials(
    smoother: AdditiveSmoother, group: list[int], involves: Callable[[Wave], bool], rows: int
) -> Array:
    """Return at the rows what the null keeps of some curves, in more detail than their fits have.

    What it missed would pass for an effect, and polynomials follow a steep end as cosines do not.
    """
    curve, points = smoother.curves[group[0]], smoother.points
    term, inner = curve.term, curve.term.inner(points)
    detail = max(smoother.traces[smoother.layout.slices[j]].sum() for j in group)
    most = int(min(1.5 * detail + 3, rows / 6))
    chosen = list(islice(filterfalse(involves, _held(term, inner, min(most, MAX_WAVES))), most))
    if not chosen:
        return np.empty(0)
    low, middle, high = np.quantile(inner.x, [0.1, 0.5, 0.9], axis=0)
    # Long tails are drawn in.
    x = np.arcsinh((inner.x - middle) / (high - low + 0.01 * inner.x.std(axis=0)) * 2)
    angles = np.arccos(2 * (x - x.min(axis=0)) / np.ptp(x, axis=0) - 1)
    factor = np.zeros(len(points))
    for j in group:
        own = term.rows(points, smoother.curves[j].level)
        factor[own] = 1 if term.by_number is None else points.x[own, term.by_number]
    return _values(chosen, inner, angles.T, term.period) * factor


def _directions(
    smoother: AdditiveSmoother,
    group: list[int],
    involves: Callable[[Wave], bool],
    count: int,
    exact: bool,
) -> list[Array]:
    """Return at some curves' knots the lines and `count` waves to test.

    A few rows decide a product of skewed predictors, so unless it must be `exact`, each of those
    is taken halfway to its ranks.
    """
    curves, own = [smoother.curves[j] for j in group], [smoother.layout.slices[j] for j in group]
    mass = np.concatenate([smoother.design.raw[each, each].sum(axis=1) for each in own])
    knots, period = Points.joined([curve.knots for curve in curves]), curves[0].term.period
    levels = np.repeat(np.arange(len(curves)), [curve.size for curve in curves])
    knots = replace(knots, codes=np.c_[knots.codes, levels])
    flat = [wave for wave in _linear_waves(knots) if wave.levels]
    term, places = curves[0].term, range(knots.x.shape[1])
    straight = [Wave(tuple(LINE * (j in axes) for j in places), ()) for axes in term.products]
    straight = [] if period else straight
    lines = list(filter(involves, straight))
    if not lines:
        # Groups most often differ by a level or a slope.
        apart = list(filter(involves, flat))
        lines = apart + [each._replace(levels=w.levels) for w in apart for each in straight]
    chosen = (wave for wave in _held(term, knots, count) if involves(wave) and wave not in lines)
    ranks = []
    for x in knots.x.T:
        index = np.unique(x, return_inverse=True)[1]
        shares = np.bincount(index, mass) / mass.sum()
        ranks.append((np.cumsum(shares) - shares / 2)[index] * np.pi)
    centred = (knots.x - np.average(knots.x, 0, mass)) / np.ptp(knots.x, axis=0)
    if term.margins and not exact:
        both = np.array([centred, np.transpose(ranks) - np.pi / 2])
        centred = (both / np.sqrt(np.average(both**2, 1, mass))[:, None]).mean(axis=0)
    found = [
        _values(lines, replace(knots, x=centred), ranks, None),
        _values(list(islice(chosen, count)), knots, ranks, period),
    ]
    # What the main effects miss must not pass for an interaction.
    ends = np.cumsum([0, *(curve.size for curve in curves)])
    for curve, each, start in zip(curves, own, ends, strict=False) if term.margins else ():
        margins, raw = cast(Surface, curve).margins, smoother.design.raw[each, each]
        fitted = np.linalg.pinv(margins.T @ raw @ margins, 1e-10, hermitian=True) @ margins.T
        for rows in (part[:, start : start + curve.size] for part in found):
            rows -= rows @ raw @ margins @ fitted
    return found


def _held(term: Term, points: Points, limit: int) -> Iterator[Wave]:
    """Yield the waves of a term, without those of any main effects that it leaves to others."""
    every = waves(points, limit + len(term.margins))
    return (w for w in every if w.levels or term.holds(np.flatnonzero(w.frequencies)))


def _values(chosen: list[Wave], at: Points, angles: Any, period: float | None) -> Array:
    """Return some waves at some points, given the angle of each predictor there."""
    table = np.ones((len(chosen), len(at)))
    for row, wave in zip(table, chosen, strict=True):
        for x, angle, k in zip(at.x.T, angles, wave.frequencies, strict=True):
            if period and k:
                row *= np.cos(((k + 1) // 2 * x / period + (k + 1) % 2 / 4) * 2 * np.pi)
            elif k:
                row *= x if k == LINE else np.cos(k * angle)
        for j, level in wave.levels:
            row *= at.codes[:, j] == level
    return table
