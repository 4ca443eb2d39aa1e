"""Models and their fits as plain data. docs/storage.md has the schema."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from kernstat.data import Dataset
from kernstat.inference.errors import ErrorModel
from kernstat.regression.estimation import Estimation
from kernstat.regression.options import BandwidthFunction, Span
from kernstat.regression.specification import SmoothTerm, Specification
from kernstat.regression.terms import KnotTerms, RowTerms
from kernstat.selection.search import Score
from kernstat.selection.select import Selection
from kernstat.smoothers.knots.terms import TERM_KEYWORDS
from kernstat.smoothers.windows import Smooth, Widths, Window, window_of


def pack_term(smooth: SmoothTerm) -> dict[str, Any]:
    """Return the keywords that rebuild a smooth term, with any function apart under "functions"."""
    term, data, options, given = smooth
    window, size = options.window, options.size
    names = np.array([variable.name for variable in data.numeric])
    keywords: dict[str, Any] = {
        # Naming the degree of a damped fit would ask for a plain one.
        "degree": None
        if options.selector and given["degree"] is None and isinstance(window, Smooth)
        else options.degree,
        "kernel": options.kernel.name,
        "parametric": names[~options.measured].tolist(),
        "factor_bandwidth": {
            factor.name: window.lambdas[j]
            for j, factor in enumerate(data.factors)
            if j not in options.free_lambdas
        },
        **{name: getattr(term, name) for name in TERM_KEYWORDS},
    }
    # A name can show the period as it was typed, which its number of days does not give back.
    state: dict[str, Any] = {"name": term.name, "options": keywords, "functions": {}}
    if options.target_df is not None:
        keywords["target_df"] = options.target_df
    elif options.selector or size == "span":
        keywords[size] = options.selector or window.span
        state["smooth"] = None if options.selector else pack_kind(window)
    elif isinstance(window.bandwidth, np.ndarray):
        keywords[size] = window.bandwidth[options.measured].tolist()
    elif isinstance(window.bandwidth, Widths):
        state["widths"] = (window.bandwidth.knots, window.bandwidth.widths)
    else:
        state["functions"][size] = given[size]
    return state


def unpack_terms(states: Sequence[dict[str, Any]], data: Dataset) -> list[dict[str, Any]]:
    """Return the keywords that `pack_term` stored for each smooth term."""
    found = []
    for state, (args, _) in zip(states, data.smooths, strict=True):
        found.append({**state["options"], **state["functions"]})
        if state.get("smooth"):
            found[-1]["span"] = Span.of(smooth_window(found[-1]["span"], state["smooth"]))
        if "widths" in state:
            variable = next(each for each in args if each in data.numeric)
            found[-1]["bandwidth"] = BandwidthFunction(Widths(*state["widths"]), variable)
    return found


def pack_fits(model: Any, fits: Sequence[Estimation]) -> dict[str, Any]:
    """Return the state of one fit of a model, or of several that differ in their loss."""
    terms = fits[0].terms
    return {
        "model": model,
        "errors": asdict(fits[0].errors),
        "knots": terms.least_knots if isinstance(terms, KnotTerms) else None,
        "roots": [each.root for each in terms.effects] if isinstance(terms, KnotTerms) else [],
        "fits": [
            {"loss": fit.loss.parameters(), "selections": [*map(_pack_selection, fit.selections)]}
            for fit in fits
        ],
    }


def unpack_fits(state: dict[str, Any]) -> list[Estimation]:
    """Return the fits that `pack_fits` stored."""
    model: Specification = state["model"].specification
    terms = RowTerms(model) if state["knots"] is None else KnotTerms(model, state["knots"])
    if isinstance(terms, KnotTerms) and model.data.random:
        pairs = zip(terms.effects, state["roots"], strict=True)
        terms.use(tuple(each._replace(root=root) for each, root in pairs))
    errors, given = ErrorModel(**state["errors"]), [each.options.window for each, _ in model.curves]
    errors = model.loss.errors(errors, model.data, errors.scale)
    return [
        Estimation(
            replace(model, loss=replace(model.loss, **fit["loss"])),
            errors,
            terms,
            [_unpack_selection(*pair) for pair in zip(fit["selections"], given, strict=True)],
        )
        for fit in state["fits"]
    ]


def _pack_selection(selection: Selection) -> dict[str, Any]:
    return {
        "window": _pack_window(selection.window),
        "tried": [
            (_pack_window(window), tuple(map(float, score))) for window, score in selection.tried
        ],
        "bound": selection.bound,
        "method": dict(selection.method),
    }


def _unpack_selection(state: dict[str, Any], given: Window) -> Selection:
    """Return the stored selection. A user's bandwidth function comes from the `given` window."""
    window = partial(_unpack_window, given=given)
    tried = [(window(packed), Score(*score)) for packed, score in state["tried"]]
    return Selection(window(state["window"]), tried, state["bound"], state["method"])


def _unpack_window(packed: dict[str, Any], given: Window) -> Window:
    """Return a stored window. A user's bandwidth function comes from the `given` one."""
    bandwidth = packed["bandwidth"]
    if packed["smooth"]:
        return smooth_window(packed["span"], packed["smooth"], tuple(packed["lambdas"]))
    if isinstance(bandwidth, tuple):
        bandwidth = Widths(*bandwidth)
    elif bandwidth is None and packed["span"] is None:
        bandwidth = given.bandwidth
    return window_of(packed["span"], bandwidth, tuple(packed["lambdas"]))


def _pack_window(window: Window) -> dict[str, Any]:
    width = window.bandwidth
    plain = width if isinstance(width, np.ndarray) else None
    bandwidth = (width.knots, width.widths) if isinstance(width, Widths) else plain
    sizes = {"span": window.span, "bandwidth": bandwidth, "lambdas": list(window.lambdas)}
    return sizes | {"smooth": pack_kind(window)}


def pack_kind(window: Window) -> dict[str, Any] | None:
    """Return what a default window has beside its span; None for any other window."""
    if not isinstance(window, Smooth):
        return None
    stretch = window.stretch and (window.stretch.knots, window.stretch.widths)
    shape = {"stretch": stretch, "aspect": list(window.aspect)}
    return {"damped": window.damped, "precise": window.precise, **shape}


def smooth_window(span: float, kind: dict[str, Any], lambdas: tuple[float, ...] = ()) -> Smooth:
    """Return the default window that `pack_kind` stored."""
    stretch = kind["stretch"] and Widths(*kind["stretch"])
    shape = {"precise": kind["precise"], "aspect": tuple(kind.get("aspect", ()))}
    return Smooth(span, lambdas, kind["damped"], stretch=stretch, **shape)
