"""Bring the state of format 1, which kernstat 0.1.0 wrote, up to format 2."""

from __future__ import annotations

from typing import Any

from kernstat.storage.tree import encode


def upgrade(envelope: dict[str, Any]) -> dict[str, Any]:
    """Return the envelope of an earlier format in the current one, and any other as it is.

    Format 1 spelt out the window, kernel, degree and link, so no default enters here.
    """
    if envelope["format"] != 1:
        return envelope
    state = dict(envelope["state"])
    model = state.pop("model", None)
    if "data" in state:
        state["data"] = _data(state["data"])
    if envelope["kind"] == "KernelDensity":
        state |= {"bounds": None, "circle": None}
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
