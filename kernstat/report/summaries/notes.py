"""What the reader of a summary should know about the fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kernstat.data.clock import is_series
from kernstat.fits.likelihood.family import is_overdispersed
from kernstat.fits.likelihood.fit import LikelihoodFit
from kernstat.fits.robust import RobustFit
from kernstat.inference.correction import corrected
from kernstat.inference.correlated import Serial, Shared
from kernstat.report import places
from kernstat.report.wording import counted, held_text, selector_name
from kernstat.selection.select import narrower_gain
from kernstat.smoothers.windows import Smooth

if TYPE_CHECKING:
    from kernstat.results.results import LocalResults

# In units of AICc, a difference that chance does not explain.
CLEAR_GAIN = 10
LOW_WEIGHT, POOLED, FEW_DF = 0.1, 0.95, 10

_INDEPENDENT = {
    "local": "with a variance that changes smoothly",
    "nonrobust": "with a constant variance",
}


def notes(results: LocalResults) -> list[str]:
    """Return the notes: how to read the tables, and then anything unusual."""
    topics = (
        *(
            _centre,
            _dependence,
            _weights,
            _contrasts,
            _held,
            _dropped,
            _selection,
            _oversmoothing,
            _smoothed_away,
        ),
        *(_computation, _outliers, _overdispersion, _little_information),
    )
    return [note for topic in topics for note in topic(results)]


def _centre(results: LocalResults) -> Iterator[str]:
    base = results._fit.base
    finer = corrected(base)
    narrower = isinstance(finer.window, Smooth) and finer.window.narrowing < 1
    if not results.bias_correction:
        yield "Intervals are centred on the fit itself, and do not allow for its bias."
    elif finer.degree == base.degree and not narrower:
        yield "The data are too few for a fit of higher degree, so intervals do not allow for bias."
    else:
        yield (
            "To allow for smoothing bias, intervals are centred on the corrected fit, of degree "
            f"{finer.degree} in {'a narrower' if narrower else 'the same'} window; std err is "
            "that fit's."
        )


def _dependence(results: LocalResults) -> Iterator[str]:
    errors = results._inference.errors
    if errors.cov_type == "cluster":
        counts = [int(codes.max()) + 1 for codes in errors.ways()[:2]]
        few = " So few clusters make standard errors unreliable." if min(counts) < 20 else ""
        ways = ", and within ".join(f"each of {count:,} clusters" for count in counts)
        yield f"Rows may be correlated within {ways}.{few}"
    elif errors.cov_type == "HAC":
        covariance = results._inference.covariance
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
    elif isinstance(shared := results._inference.covariance, Shared):
        parts = shared.parts
        found = [f"their correlation is {parts.correlation:.2g}"] if parts.shared else []
        found += [f"a row occurs {parts.copies:.2g} times on average"] if parts.copies > 1 else []
        yield (
            f"Rows with the same {' and '.join(results.model.data.names)} share more than the "
            f"curve ({' and '.join(found)}), so the fit does not follow each value, and the "
            "intervals allow for it."
        )
    else:
        yield f"Rows are taken as independent, {_variance(results)}.{_series_hint(results)}"


def _variance(results: LocalResults) -> str:
    fit, errors = results._fit, results._inference.errors
    if errors.cov_type not in _INDEPENDENT:
        return "each with its own variance"
    if errors.scale is not None:
        return f"with a dispersion of {errors.scale:g}"
    text = _INDEPENDENT[errors.cov_type]
    return text.replace("variance", "dispersion") if isinstance(fit, LikelihoodFit) else text


def _series_hint(results: LocalResults) -> str:
    data = results.model.data
    dated = isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex)
    return " If they form a time series, use cov_type='HAC'." * (dated or is_series(data))


def _weights(results: LocalResults) -> Iterator[str]:
    data, fit = results.model.data, results._fit
    if data.sampled:
        yield "The weights are sampling weights: estimates and intervals are for the population."
    elif data.weights is not None:
        trials = isinstance(fit, LikelihoodFit) and fit.response.name == "Binomial"
        meaning = "numbers of trials" if trials else "precisions, as in WLS"
        yield (
            f"The weights are taken as {meaning}. For a survey's weights use sampling_weights, "
            "and for counts of like rows freq_weights."
        )


def _contrasts(results: LocalResults) -> Iterator[str]:
    data = results.model.data
    if not data.factors or data.linear_names:
        return
    if np.isnan(results._effects.params[len(data.numeric) :]).any():
        yield "A contrast is nan where its two levels share too little of the predictors' range."
    if any(results.factor_bandwidth.values()):
        yield (
            "A contrast compares two levels fitted apart, where both have data. Predictions borrow "
            "from other levels, so the gap between them can be smaller."
        )


def _held(results: LocalResults) -> Iterator[str]:
    data, parts = results.model.data, [held_text(results, others=True)]
    if data.factors:
        if len(data.numeric) == 1:
            parts.append(f"{data.numeric[0].name} at its median")
        codes = places.typical_point(results._fit.base).codes[0]
        parts += [f"{f.name} at {f.levels[c]}" for f, c in zip(data.factors, codes, strict=True)]
    if any(parts):
        unless = ", unless the row names them" if data.factors else ""
        yield f"The last table has {', '.join(filter(None, parts))}{unless}."


def _dropped(results: LocalResults) -> Iterator[str]:
    data = results.model.data
    causes = {"missing values": data.n_missing, "a weight of 0": data.n_zero_weight}
    parts = [f"{counted(count, 'row')} with {cause}" for cause, count in causes.items() if count]
    if parts:
        yield f"Dropped: {' and '.join(parts)}."


def _selection(results: LocalResults) -> Iterator[str]:
    selection, size = results._selection, results.model._options.size
    method = selection.method
    if method.get("criterion") == "auto":
        yield from _auto_selection(results)
        return
    if method.get("dependence") == "cluster":
        yield "The selection left out whole clusters, so the fit may differ from the default one."
    elif method.get("inflation", 1) > 1.005:
        cause = "serial dependence" if "dependence" in method else "overdispersion"
        yield (
            f"To allow for {cause}, the selection counted each degree of freedom "
            f"{method['inflation']:.3g} times, which favours a smoother fit. The criteria above "
            "count it once."
        )
    if selection.bound == "smallest":
        yield (
            f"{selector_name(method['criterion'])} chose the smallest {size} allowed, so the fit "
            "follows the data closely."
        )
    elif selection.bound == "largest":
        shape = {0: "a constant", 1: "linear"}.get(results.model.degree, "one polynomial")
        yield (
            f"{selector_name(method['criterion'])} chose the largest {size} allowed: in effect, "
            f"the smooth is {shape} over the whole range."
        )


def _auto_selection(results: LocalResults) -> Iterator[str]:
    selection = results._selection
    inflation = selection.method.get("inflation", 1)
    if abs(inflation - 1) > 0.005:
        cause = "serial dependence" if results.cov_type == "HAC" else "the clusters"
        yield f"To allow for {cause}, the selection multiplied the variance by {inflation:.3g}."
    if selection.bound == "smallest":
        yield "The smallest span allowed scores best, so the fit follows the data closely."
    elif selection.bound == "largest":
        degree = results.model.degree - bool(results._fit.base.ridge)
        shape = {0: "a constant", 1: "linear"}.get(degree, "one polynomial")
        yield f"The largest span allowed scores best: the smooth could well be {shape}."


def _oversmoothing(results: LocalResults) -> Iterator[str]:
    options = results.model._options
    if options.selector is None and not (isinstance(options.window, Smooth) or _is_exact(results)):
        gain = narrower_gain(results._fit, results._inference.errors)
        if gain > CLEAR_GAIN:
            by = f" by {gain:,.0f}" if gain < np.inf else ""
            given = "target_df" if options.target_df is not None else options.size
            yield (
                f"The given {given} smooths away real structure: a narrower window lowers "
                f"AICc{by}. Intervals may miss the curve. Leave {given} out to have it chosen."
            )


def _smoothed_away(results: LocalResults) -> Iterator[str]:
    data, widths = results.model.data, results._selection.window.bandwidth
    role = ("has no effect on the fit", "enters linearly", "enters as a quadratic")
    for j, variable in enumerate(data.numeric if len(data.numeric) > 1 else ()):
        outcome = f"so it {role[results.model.degree]}."
        if not results.model._options.measured[j]:
            yield f"{variable.name} is parametric: it is left out of the distance, {outcome}"
        elif isinstance(widths, np.ndarray) and widths[j] > 3 * np.ptp(data.points.x[:, j]):
            yield f"{variable.name} is smoothed away: its bandwidth exceeds its range, {outcome}"
    for name, value in results.factor_bandwidth.items():
        if value > POOLED:
            yield f"{name} is smoothed away: with lambda near 1, its levels share one fit."


def _computation(results: LocalResults) -> Iterator[str]:
    if grown := results._fit.base.count_grown():
        yield f"The window grew at {counted(grown, 'row')}, to hold enough distinct values."
    if count := results._effects.left_out:
        yield (
            f"Some average effects leave out {counted(count, 'row')} far from all others, or from "
            "all those of a level compared."
        )
    if results._fit.interpolated:
        yield (
            "Fitted values, and the statistics that use them, are interpolated between local fits. "
            "exact=True turns this off; predictions at given points never are."
        )


def _outliers(results: LocalResults) -> Iterator[str]:
    fit = results._fit
    if isinstance(fit, RobustFit):
        low = np.count_nonzero(fit.robust_weights < LOW_WEIGHT)
        yield (
            f"The robust fit gave {counted(int(low), 'row')} a weight below {LOW_WEIGHT} (see "
            "robust_weights). R-squared, sigma and the criteria discount outliers too."
        )


def _overdispersion(results: Any) -> Iterator[str]:
    fit = results._fit
    if not (isinstance(fit, LikelihoodFit) and fit.response.known_scale and results.df_resid):
        return
    binary = fit.response.is_binary(fit.y)
    assumed = results._inference.errors.scale
    ratio = results.dispersion / (assumed or 1)
    if not binary and ratio > 1.1 and is_overdispersed(ratio, results.df_resid):
        ignored = assumed and results.cov_type in _INDEPENDENT
        yield (
            f"The response is overdispersed: its variance is {results.dispersion:.3g} times the "
            f"{fit.response.name} family's. Standard errors "
            + ("ignore this, and are too small; use scale='X2'." if ignored else "allow for this.")
        )


def _little_information(results: LocalResults) -> Iterator[str]:
    if not results.df_resid:
        yield "The fit passes through every row, so it cannot estimate sigma. Use a wider window."
    elif _is_exact(results):
        cause = "The response is constant" if np.isnan(results.rsquared) else "The fit is exact"
        known = results._inference.errors.scale or results._inference.errors.least_scale
        effect = "" if known else ", so intervals have zero width and the tests mean little"
        yield f"{cause}{effect}."
    if 0 < results.df_resid < FEW_DF:
        yield (
            f"Only {results.df_resid:.2g} residual degrees of freedom are left, so sigma, the "
            "intervals and the tests are unreliable."
        )


def _is_exact(results: LocalResults) -> bool:
    return not results.rsquared < 1 - 1e-15
