"""What the reader of a summary should know about the fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pandas as pd

from kernstat import tuning
from kernstat.data import Dataset
from kernstat.data.clock import find_series
from kernstat.inference.bands import working_alpha
from kernstat.inference.contrasts import Target
from kernstat.inference.correction import corrected
from kernstat.inference.correlated import Serial, Shared
from kernstat.inference.estimators import ESTIMATORS
from kernstat.inference.mixed import Mixed
from kernstat.inference.peaks import steepest_fall
from kernstat.inference.sandwich import clusters_text
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.base import Particulars
from kernstat.regression.monotone import groups
from kernstat.report import places
from kernstat.report.wording import counted, held_text, selector_name, value_texts
from kernstat.selection.select import narrower_gain
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.knots.smoother import AdditiveSmoother

# In units of AICc, a difference that chance does not explain.
CLEAR_GAIN = 10
POOLED, FEW_DF = 0.95, 10
# A monotone curve is tested for a fall between each pair of so many points.
FALL_POINTS = 40


def notes(estimation: Estimation, particulars: Particulars, by_term: bool) -> list[str]:
    """Return the notes: how to read the tables, and then anything unusual.

    A summary that is not `by_term` shows one window and its curve, and has notes on those.
    """
    of_curve = (_contrasts, _held, _selection, _oversmoothing, _smoothed_away)
    return [
        *(_terms if by_term else _centre)(estimation),
        *_dependence(estimation, particulars.variance, particulars.known),
        *_monotone(estimation),
        *_effects(estimation),
        *_weights(estimation.data, particulars.weights),
        *_dropped(estimation.data),
        *(note for each in (() if by_term else of_curve) for note in each(estimation)),
        *_controls(estimation),
        *_concurvity(estimation),
        *_computation(estimation),
        *particulars.notes,
        *_little_information(estimation),
    ]


def _is_exact(estimation: Estimation) -> bool:
    """Return whether nothing is left to explain."""
    return not estimation.explained < 1 - 1e-15


def _terms(estimation: Estimation) -> Iterator[str]:
    corrects = estimation.errors.bias_correction
    how = "centred on a finer fit, to allow for" if corrects else "silent on"
    if estimation.windows:
        yield (
            "Smooth terms are centred, so their df leave out the common level. A term's test is of "
            f"no effect, given the other terms. Its intervals are {how} smoothing bias."
        )


def _centre(estimation: Estimation) -> Iterator[str]:
    base = estimation.local()
    finer = corrected(base)
    narrower = finer.window.narrowing < 1
    if not estimation.errors.bias_correction:
        yield "Intervals are centred on the fit itself, and do not allow for its bias."
    elif finer.degree == base.degree and not narrower:
        yield "The data are too few for a fit of higher degree, so intervals do not allow for bias."
    else:
        yield (
            "To allow for smoothing bias, intervals are centred on the corrected fit, of degree "
            f"{finer.degree} in {'a narrower' if narrower else 'the same'} window; std err is "
            "that fit's."
        )


def _dependence(estimation: Estimation, variance: str, known: str) -> Iterator[str]:
    errors, covariance = estimation.inference.errors, estimation.inference.covariance
    covariance = covariance.inner if isinstance(covariance, Mixed) else covariance
    if estimation.summed and estimation.summed.dependence:
        yield estimation.summed.dependence
    elif errors.cov_type == "cluster":
        yield clusters_text([int(codes.max()) + 1 for codes in errors.ways()[:2]])
    elif errors.cov_type == "HAC":
        if errors.maxlags is not None:
            how = f", by Newey and West's estimator with {counted(errors.maxlags, 'lag')}"
        elif not isinstance(covariance, Serial):
            how = ", of which the data show none"
        elif covariance.in_time:
            how = f", which multiplies the curve's variance by about {covariance.inflation:.3g}"
        else:
            how = ""
        order = errors.time or "time"
        yield f"Standard errors allow for serial dependence in the order of {order}{how}."
        if isinstance(covariance, Serial) and covariance.seasonality is not None:
            yield (
                "The series has a short repeating pattern, which the curve averages out. To follow "
                "it, use cov_type='local'."
            )
    elif isinstance(shared := covariance, Shared):
        yield shared.parts.text(estimation.specification.curves[shared.curve][0].data.names)
    else:
        data, how = estimation.data, ESTIMATORS[errors.cov_type].assumes.format(variance)
        if errors.is_modelled and errors.scale is not None:
            how = f"independent, with {known.format(errors.scale)}"
        dated = isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex)
        series = dated or find_series(data, estimation.specification.periodic) is not None
        hint = " If they form a time series, use cov_type='HAC'." * series
        rows = "Given the random effects, rows" if data.random else "Rows"
        yield f"{rows} are taken as {how}.{hint}"


def _monotone(estimation: Estimation) -> Iterator[str]:
    model, data, fit = estimation.specification, estimation.data, cast(Any, estimation.fit)
    for term in model.monotone:
        yield (
            f"{term.name} is constrained to be {term.monotone}. Coefficients, average effects, "
            "tests and degrees of freedom are those of the free fit."
        )
        axis, cells = term.numeric[0], groups(term, fit.base.points)
        level = working_alpha(estimation.inference, 0.05) / len(cells)
        for cell, _ in cells:
            nodes = fit.nodes(term, cell)
            at = nodes.at[nodes.has_rows]
            at = at[np.unique(np.linspace(0, len(at) - 1, FALL_POINTS).astype(int))]
            sign = model.direction(Deriv(1, axis, term.name))
            pvalue, *ends = steepest_fall(estimation.inference, Target(at, fit.along(term)), sign)
            if pvalue < level:
                start, end = value_texts(data.numeric[axis], at.x[ends, axis])
                factors = zip((data.factors[j] for j in term.grouping), cell, strict=True)
                where = "".join(f", for {each.name} = {each.levels[c]}" for each, c in factors)
                way = "falls" if term.monotone == "increasing" else "rises"
                yield (
                    f"The data contradict that constraint at the 5% level: the free curve {way} "
                    f"from {data.numeric[axis].name} = {start} to {end}{where}."
                )


def _effects(estimation: Estimation) -> Iterator[str]:
    if estimation.data.random:
        yield (
            "Predictions are the population's, unless they name a known level. Fitted values, and "
            "the statistics of the fit, include the random effects."
        )
    for name, *_ in estimation.without_lines:
        yield (
            f"The absorbed effects hold the straight line of {name}. The term shows only how it "
            "bends, and its slopes are measured from that line."
        )


def _weights(data: Dataset, meaning: str) -> Iterator[str]:
    if data.sampled:
        yield "The weights are sampling weights: estimates and intervals are for the population."
    elif data.weights is not None:
        yield (
            f"The weights are taken as {meaning}. For a survey's weights use sampling_weights, "
            "and for counts of like rows freq_weights."
        )


def _contrasts(estimation: Estimation) -> Iterator[str]:
    data = estimation.data
    if not data.factors or data.linear_names:
        return
    if np.isnan(estimation.effects.params[len(data.numeric) :]).any():
        yield "A contrast is nan where its two levels share too little of the predictors' range."
    if any(estimation.lambdas.values()):
        yield (
            "A contrast compares two levels fitted apart, where both have data. Predictions borrow "
            "from other levels, so the gap between them can be smaller."
        )


def _held(estimation: Estimation) -> Iterator[str]:
    data, parts = estimation.data, [held_text(estimation.data, others=True)]
    if data.factors:
        if len(data.numeric) == 1:
            parts.append(f"{data.numeric[0].name} at its median")
        codes = places.typical_point(estimation.ruler.points).codes[0]
        parts += [f"{f.name} at {f.levels[c]}" for f, c in zip(data.factors, codes, strict=True)]
    if any(parts):
        unless = ", unless the row names them" if data.factors else ""
        yield f"The last table has {', '.join(filter(None, parts))}{unless}."


def _dropped(data: Dataset) -> Iterator[str]:
    causes = {"missing values": data.n_missing, "a weight of 0": data.n_zero_weight}
    parts = [f"{counted(count, 'row')} with {cause}" for cause, count in causes.items() if count]
    if parts:
        yield f"Dropped: {' and '.join(parts)}."


def _selection(estimation: Estimation) -> Iterator[str]:
    (selection,), options = estimation.selections, estimation.options
    method, bound = selection.method, selection.bound
    auto, inflation = method.get("criterion") == "auto", method.get("inflation", 1)
    if auto:
        if abs(inflation - 1) > 0.005:
            cause = "serial dependence" if estimation.errors.cov_type == "HAC" else "the clusters"
            yield f"To allow for {cause}, the selection multiplied the variance by {inflation:.3g}."
    elif method.get("dependence") == "cluster":
        yield "The selection left out whole clusters, so the fit may differ from the default one."
    elif inflation > 1.005:
        cause = "serial dependence" if "dependence" in method else "overdispersion"
        yield (
            f"To allow for {cause}, the selection counted each degree of freedom {inflation:.3g} "
            "times, which favours a smoother fit. The criteria above count it once."
        )
    if bound is None:
        return
    chose = f"{selector_name(method['criterion'])} chose the {bound} {options.size} allowed"
    chose = f"The {bound} span allowed scores best" if auto else chose
    degree = options.degree - (auto and bool(estimation.local().ridge))
    shape = {0: "a constant", 1: "linear"}.get(degree, "one polynomial")
    if bound == "smallest":
        yield f"{chose}, so the fit follows the data closely."
    elif auto:
        yield f"{chose}: the smooth could well be {shape}."
    else:
        yield f"{chose}: in effect, the smooth is {shape} over the whole range."


def _oversmoothing(estimation: Estimation) -> Iterator[str]:
    options = estimation.options
    # The knots of a Dask frame keep no rows to try narrower windows on.
    if _is_exact(estimation) or (estimation.summed and estimation.on_knots):
        return
    if options.selector is None and not options.window.automatic:
        fit, order = estimation.one_smooth("This")
        gain = narrower_gain(fit, estimation.errors.in_order(order))
        if gain > CLEAR_GAIN:
            by = f" by {gain:,.0f}" if gain < np.inf else ""
            name = "the cross-validated error" if estimation.errors.cov_type == "cluster" else ""
            given = "target_df" if options.target_df is not None else options.size
            yield (
                f"The given {given} smooths away real structure: a narrower window lowers "
                f"{name or f'AICc{by}'}. Intervals may miss the curve. Leave {given} out to have "
                "it chosen."
            )


def _smoothed_away(estimation: Estimation) -> Iterator[str]:
    data, widths = estimation.data, estimation.window.bandwidth
    role = ("has no effect on the fit", "enters linearly", "enters as a quadratic")
    for j, variable in enumerate(data.numeric if len(data.numeric) > 1 else ()):
        outcome = f"so it {role[estimation.options.degree]}."
        if not estimation.options.measured[j]:
            yield f"{variable.name} is parametric: it is left out of the distance, {outcome}"
        elif isinstance(widths, np.ndarray) and widths[j] > 3 * np.ptp(data.points.x[:, j]):
            yield f"{variable.name} is smoothed away: its bandwidth exceeds its range, {outcome}"
    for name, value in estimation.lambdas.items():
        if value > POOLED:
            yield f"{name} is smoothed away: with lambda near 1, its levels share one fit."


def _controls(estimation: Estimation) -> Iterator[str]:
    curves = zip(estimation.specification.curves, estimation.selections, strict=True)
    named = {smooth.term.name: each.method.get("control") for (smooth, _), each in curves}
    for term, name in named.items():
        if name:
            yield (
                f"{term} has a narrower window than the response needs, so that a season or wave "
                f"in {name} is not taken for an effect. For a smooth trend, add a term with a "
                "period."
            )


def _concurvity(estimation: Estimation) -> Iterator[str]:
    model = estimation.specification
    if len(model.smooths) < 2:
        return
    smoother = cast(AdditiveSmoother, estimation.fit.working.smoother)
    shares = {each.term.name: smoother.concurvity(model.curves_of(each)) for each in model.smooths}
    shares |= {term.name: 0.0 for term in estimation.without_lines}
    most = 1 - 1 / tuning.CONCURVITY
    if close := [f"{name} ({share:.1%})" for name, share in shares.items() if share > most]:
        yield (
            "Terms nearly determine each other (concurvity): the others explain most of the "
            f"predictor of {', '.join(close)}. Their sum is sound, but each curve alone is poorly "
            "determined, and so are predictions where the predictors part."
        )


def _computation(estimation: Estimation) -> Iterator[str]:
    if estimation.summed:
        basis = estimation.summed.basis
        yield f"The rows of a Dask frame were summed at {basis}, on which the fit is computed."
        return
    if grown := estimation.fit.base.count_grown():
        yield f"The window grew at {counted(grown, 'row')}, to hold enough distinct values."
    if count := estimation.effects.left_out:
        yield (
            f"Some average effects leave out {counted(count, 'row')} far from all others, or from "
            "all those of a level compared."
        )
    if (error := getattr(estimation.terms, "error", 0.0)) > 0.15:
        yield f"A surface is a spline, about {error:.1f} standard errors from its local fits."
    if estimation.fit.interpolated:
        yield (
            "Fitted values, and the statistics that use them, are interpolated between local "
            "fits. exact=True turns this off; predictions at given points are local fits."
        )


def _little_information(estimation: Estimation) -> Iterator[str]:
    df_resid, errors = estimation.fit.df_fit.delta1, estimation.errors
    if not df_resid:
        yield "The fit passes through every row, so it cannot estimate sigma. Use a wider window."
    elif _is_exact(estimation):
        cause = "The response is constant" if np.isnan(estimation.explained) else "The fit is exact"
        known = errors.scale or errors.least_scale
        effect = "" if known else ", so intervals have zero width and the tests mean little"
        yield f"{cause}{effect}."
    if 0 < df_resid < FEW_DF:
        yield (
            f"Only {df_resid:.2g} residual degrees of freedom are left, so sigma, the "
            "intervals and the tests are unreliable."
        )
