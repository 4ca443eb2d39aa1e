"""Work out, while the rows are at hand, what a fit keeps once they are removed."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kernstat.data import Dataset
from kernstat.data.outline import outline
from kernstat.data.values.plain import pack
from kernstat.exceptions import KernstatWarning, SparseDataWarning, muted, warn
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.family import pack_family
from kernstat.regression.plots.panels import Look, Picture, Surface
from kernstat.regression.results.tabulation import Grid, Tabulation
from kernstat.report.figures import sample
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.knots.terms import Term

ALPHA = 0.05
# The members that are kept as they stand, where the results have them.
KEPT = (
    *("nobs", "cov_type", "bias_correction", "span", "bandwidth", "factor_bandwidth", "scale"),
    *("hat_trace", "enp", "df_resid", "df_model", "effective_dim", "ssr", "rsquared"),
    *("rsquared_adj", "llf", "aic", "aicc", "bic", "gcv", "deviance", "null_deviance"),
    *("pearson_chi2", "dispersion", "terms", "q", "check_loss", "prsquared"),
)
# Interpolation that errs by more than this share of the fit's range is reported.
_TOLERANCE = 0.01


def compact_state(
    results: Any,
    estimation: Estimation,
    terms: list[Term],
    pictures: Callable[..., list[Picture]],
    response: Any,
) -> dict[str, Any]:
    """Return the state of `CompactResults`. `terms` are those of an additive model."""
    data, summary = estimation.data, results.summary(ALPHA)
    tables, grids = _tables(estimation, terms)
    views: dict[str, Any] = {}
    # A default grid over three predictors or more would be rows.
    sizes = {"": len(data.numeric)} | {term.name: len(term.numeric) for term in terms}
    for name, size in sizes.items() if data.numeric else ():
        keyword, band = {"term": name} if name else {}, None
        with muted(SparseDataWarning):
            with suppress(ValueError):  # A sum of terms has no default grid.
                band = _plain(results.conf_band(**keyword)) if size < 3 else None
            drawn = {
                kind: _pictures(data, partial(pictures, **keyword), kind)
                for kind in ("simultaneous", "pointwise")
            }
        views[name] = {"band": band, "pictures": drawn}
    found = {name: getattr(results, name, ...) for name in KEPT}
    return {
        "kind": type(results).__name__,
        "members": [name for name in dir(type(results)) if not name.startswith("_")],
        "data": outline(data),
        "family": response and pack_family(response.family),
        "tables": [[list(grid) for grid in tables.grids], *tables[1:]],
        "grids": {name: list(grid) for name, grid in grids.items()},
        "effects": list(estimation.effects),
        "summary": summary.to_state(),
        "views": views,
        "kept": {k: _plain(v) for k, v in found.items() if v is not ... and not callable(v)},
    }


def _tables(estimation: Estimation, terms: list[Term]) -> tuple[Tabulation, dict[str, Grid]]:
    fit = estimation.fit
    rows = fit.base.points
    grids = {
        term.name: Grid.of(term, rows, partial(fit.predict, deriv=Deriv(0, 0, term.name)))
        for term in terms
    }
    parts = list(grids.values())
    alone = len(terms) < 2 and all((t.by_number, t.period) == (None, None) for t in terms)
    if alone and rows.x.shape[1]:
        whole = Term("", tuple(range(rows.x.shape[1])), tuple(range(rows.codes.shape[1])))
        parts = [Grid.of(whole, rows, fit.predict)]
    tables = Tabulation.of(parts, rows, fit.predict)
    probes = rows[sample(len(rows), 500)]
    exact = fit.predict(probes)
    errors = np.abs(tables.read(probes) - exact)
    allowed = _TOLERANCE * np.ptp(exact[np.isfinite(exact)]) + 1e-9 * np.nanmax(np.abs(exact))
    if (worst := np.fmax.reduce(errors)) > allowed or (np.isnan(errors) > np.isnan(exact)).any():
        warn(
            f"Without the rows, predictions are interpolated. Here they err by up to {worst:.2g} "
            "on the link scale, or are missing. To keep them exact, save with the rows.",
            KernstatWarning,
        )
    return tables, grids


def _pictures(data: Dataset, pictures: Callable[..., list[Picture]], band: str) -> Any:
    try:
        found = pictures(Look(band, ALPHA, False, None))
    except ValueError:  # A contour has no pointwise band.
        return None
    packed = []
    for each in found:
        if isinstance(each, Surface):
            packed.append([[data.numeric.index(v) for v in each.variables], *each[1:5]])
        else:
            traces = [list(trace[:6]) for trace in each.traces]
            packed.append([data.numeric.index(each.variable), *each[1:6], traces])
    return packed


def _plain(value: Any) -> dict[str, Any]:
    if not isinstance(value, pd.DataFrame):
        return {"value": pack(value, str)}
    columns = {name: v.tolist() if v.dtype == object else v for name, v in value.items()}
    return {"frame": pack([columns, value.index, value.attrs], str)}
