"""Bring the states of earlier formats up to the current one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernstat.storage.tree import encode

State = dict[str, Any]


def upgrade(envelope: dict[str, Any]) -> dict[str, Any]:
    """Return an envelope of format 1, from kernstat 0.1.0, in format 2, and any other as it is.

    Format 1 spelt out the window, kernel, degree and link, so no default enters here.
    """
    if envelope["format"] != 1:
        return envelope
    state = dict(envelope["state"])
    model = state.pop("model", None)
    if "data" in state:
        state["data"] = _data(state["data"])
    if envelope["kind"] == "KernelDensity":
        state |= {"bounds": [math.nan, math.nan], "circle": None}
    if envelope["kind"] == "KernelDensityResults":
        state["windows"] = [{"bandwidth": state.pop("bandwidth")}]
    tree = encode(state, lambda value, key: value)
    if model is not None:
        tree["model"] = {"$stored": upgrade(model)}
    return {"format": 2, "kind": envelope["kind"], "state": tree}


def _data(state: dict[str, Any]) -> dict[str, Any]:
    # The options of lo() are among the model's too, where they name nothing private.
    functions = {k: f for k, f in state["functions"].items() if not k.startswith("lo() option ")}
    # Labels were numbered as they appeared, so they can serve as clusters but not as times.
    return state | {"functions": functions, "unordered_groups": list(state["groups"] or ())}


def _compact_discontinuity(state: State) -> State:
    # Only the reported estimate was kept as numbers, and a note said which it was.
    corrected = state["summary"][-1][0].startswith("params holds the corrected")
    name = "effect, corrected" if corrected else "effect, conventional"
    # The bins had weights, and no variances.
    cutoff, response, sides, fits = state["picture"]
    x, means, _ = np.hstack(sides)
    picture = [cutoff, response, [x, means, *np.full((3, len(x)), np.nan)], fits]
    return state | {"estimates": {name: state["estimate"]}, "reported": name, "pictures": [picture]}


def _basis(grids: list[Any], origin: Any = (), levels: Any = ()) -> tuple[Any, ...]:
    """Return the knots of linear interpolation, where all cells had the same axes."""
    knots = [(*grid[:5], [grid[5]] * len(grid[4]), 2) for grid in grids]
    return knots, np.asarray(origin), np.ones(len(origin)), list(levels)


def _table(basis: Any, grids: list[Any], constant: float, *rest: Any) -> tuple[Any, ...]:
    level = constant + sum(grid[7] for grid in grids)
    values = np.concatenate([[level], *(grid[6].ravel() for grid in grids), *rest])
    return basis, values[:, None], None


def _compact_results(state: State) -> State:
    """Return a fit that has values on knots, but no covariance."""
    (grids, origin, slopes, effects, constant), terms = state["tables"], state["grids"]
    whole = _table(_basis(grids, origin, map(len, effects)), grids, constant, slopes, *effects)
    tables = {(0, 0, name): _table(_basis([grid]), [grid], 0.0) for name, grid in terms.items()}
    numeric = {j for grid in grids for j in (*grid[0], grid[2])} - {None}
    factors = {j for grid in grids for j in grid[1]}
    typical = np.zeros((1, len(numeric))), np.zeros((1, len(factors)), np.intp), origin[None], None
    estimation = {
        "data": state["data"],
        "terms": [(name, *grid[:3], None, grid[3]) for name, grid in terms.items()],
        "typical": typical,
        "tables": {(0, 0, None): whole, **tables},
        "family": state["family"],
        "errors": {"cov_type": "local", "bias_correction": True},
        "footprints": {},
        "pooled": [],
        "y": np.array([np.nan]),
        **dict.fromkeys(("on_knots", "offset", "noise_df", "curves", "quantile")),
    }
    span = state["kept"].get("span", {}).get("value")
    if kind := _kind(span):
        state["kept"]["span"] = {"value": ("function", "0"), "spans": {"0": (span, kind)}}
    kept = ("kind", "effects", "labels", "plain_f", "summary", "views", "kept")
    return {"estimation": estimation, "places": None, **{key: state[key] for key in kept}}


def _inputs(state: State) -> State:
    syntax = {False: "joint", True: "additive"}.get(
        state["semiparametric"], state["semiparametric"]
    )
    groups = state["groups"] and dict(state["groups"])
    for name in state.get("unordered_groups", ()):
        groups[name] = -groups[name].astype(np.int64)
    return state | {"syntax": syntax, "groups": groups}


def _kind(span: Any) -> State | None:
    """Return the kind of a default window, which the last digits of its span marked."""
    for damped, mark in ((True, "0000007e"), (False, "0000003e")):
        if isinstance(span, float) and math.isclose(
            span, float(f"{span:.2e}".replace("e", mark)), rel_tol=1e-14
        ):
            return {"damped": damped, "precise": False, "stretch": None}
    return None


def _window(state: State) -> State:
    return state | {"smooth": _kind(state["span"])}


def _term(state: State, period: float | None) -> State:
    options = {k: v for k, v in state["options"].items() if k not in ("robust_iter", "exact")}
    kept: State = {key: state[key] for key in ("functions", "widths") if key in state}
    kept["smooth"] = _kind(options.get("span"))
    return {"name": None, "options": options | {"period": period}, **kept}


def _one_smooth(state: State) -> State:
    whole = {key: state["options"][key] for key in ("robust_iter", "exact")}
    loss = {"family": state.get("family"), "alpha": None}
    return {"data": state["data"], "terms": [_term(state, None)], **loss, **whole}


def _sum_of_terms(state: State) -> State:
    terms = [_term(each, each["period"]) for each in state["terms"]]
    # An α that is to be estimated is now stored as the value to start from.
    loss = {"family": state["family"], "alpha": 0.5 if state["alpha"] else None}
    return {"data": state["data"], "terms": terms, **loss, "robust_iter": 0, "exact": False}


def _fits(state: State, knots: int | None, fits: list[State]) -> State:
    kept = {key: state[key] for key in ("model", "errors", "own") if key in state}
    return kept | {"knots": knots, "fits": fits}


def _on_knots(loss: State, windows: list[State]) -> State:
    """Return a fit whose searches were not kept."""
    search: State = {"tried": [], "bound": None, "method": {}}
    selections = [{"window": _window(each), **search} for each in windows]
    return {"loss": loss, "selections": selections}


def _local_results(state: State) -> State:
    found = state["selection"]
    tried = [(_window(window), score) for window, score in found["tried"]]
    found = found | {"window": _window(found["window"]), "tried": tried}
    return _fits(state, None, [{"loss": {}, "selections": [found]}])


def _additive_results(state: State) -> State:
    # Every additive model ran on knots, and keeps its curves there.
    loss = {} if state["alpha"] is None else {"shape": state["alpha"]}
    return _fits(state, 0, [_on_knots(loss, state["windows"])])


def _quantile_results(state: State) -> State:
    pairs = zip(state["q"], state["windows"], strict=True)
    return _fits(state, 0, [_on_knots({"q": q}, windows) for q, windows in pairs])


def _density_results(state: State) -> State:
    def without_tails(window: State) -> State:
        margins = [without_tails(each) for each in window.get("margins", ())]
        return window | ({"margins": margins} if margins else {"tails": (0.0, 0.0)})

    return state | {"windows": [without_tails(each) for each in state["windows"]]}


def _compact_density(state: State) -> State:
    """Add the half-width of the peaks of point masses, whose corners have knots close beside."""
    tables = []
    for table in state["tables"]:
        x, atoms, reach = table["x"], table["allowed"][4], 0.0
        for place, _ in atoms[:1]:
            gaps, apart = np.diff(x), np.abs(x[1:-1] - place)
            close = np.maximum(gaps[1:], gaps[:-1]) < 3e-7 * apart
            reach = float(apart[close & np.isclose(gaps[1:], gaps[:-1], 0.01, 0)].min())
        tables.append(table | {"allowed": (*table["allowed"], reach)})
    return state | {"tables": tables}


# From format 2 to 3, for each kind whose state changed. The state is decoded, so it holds arrays,
# and any model that it nests is already migrated and built.
_TO_FORMAT_3: dict[str, Callable[[State], State]] = {
    "CompactResults": _compact_results,
    "CompactDiscontinuity": _compact_discontinuity,
    "RegressionDiscontinuity": lambda state: state | {"treated": "above"},
    "CompactDensity": _compact_density,
    "KernelDensityResults": _density_results,
    **dict.fromkeys(
        ("LocalPolynomial", "NadarayaWatson", "Loess", "Semiparametric", "LocalGLM"), _one_smooth
    ),
    **dict.fromkeys(("AdditiveModel", "LocalQuantile"), _sum_of_terms),
    **dict.fromkeys(("LocalResults", "LocalGLMResults"), _local_results),
    "AdditiveResults": _additive_results,
    **dict.fromkeys(("QuantileResults", "QuantileCurves"), _quantile_results),
}


def current_state(envelope: dict[str, Any]) -> State:
    """Return the state of a decoded envelope of format 2 or later, in the current format."""
    state = envelope["state"]
    if envelope["format"] > 2:
        return state
    if data := state.get("data"):
        # Without its rows, a dataset is an outline around inputs of no rows.
        data = data | {"inputs": _inputs(data["inputs"])} if "inputs" in data else _inputs(data)
        state = state | {"data": data}
    if errors := state.get("errors"):
        state = state | {"errors": {key: value for key, value in errors.items() if key != "counts"}}
    return _TO_FORMAT_3.get(envelope["kind"], dict)(state)
