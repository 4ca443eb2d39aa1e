"""A selection as plain data."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from kernstat.selection.search import Score
from kernstat.selection.select import Selection
from kernstat.smoothers.windows import Widths, Window, window_of


def pack_selection(selection: Selection) -> dict[str, Any]:
    """Return a selection as plain data."""
    return {
        "window": pack_window(selection.window),
        "tried": [
            (pack_window(window), tuple(map(float, score))) for window, score in selection.tried
        ],
        "bound": selection.bound,
        "method": dict(selection.method),
    }


def unpack_selection(state: dict[str, Any], given: Window) -> Selection:
    """Return the stored selection. A user's bandwidth function comes from the `given` window."""
    window = partial(unpack_window, given=given)
    tried = [(window(packed), Score(*score)) for packed, score in state["tried"]]
    return Selection(window(state["window"]), tried, state["bound"], state["method"])


def unpack_window(packed: dict[str, Any], given: Window) -> Window:
    """Return a stored window. A user's bandwidth function comes from the `given` one."""
    bandwidth = packed["bandwidth"]
    if isinstance(bandwidth, tuple):
        bandwidth = Widths(*bandwidth)
    elif bandwidth is None and packed["span"] is None:
        bandwidth = given.bandwidth
    return window_of(packed["span"], bandwidth, tuple(packed["lambdas"]))


def pack_window(window: Window) -> dict[str, Any]:
    """Return a window as plain data."""
    width = window.bandwidth
    plain = width if isinstance(width, np.ndarray) else None
    bandwidth = (width.knots, width.widths) if isinstance(width, Widths) else plain
    return {"span": window.span, "bandwidth": bandwidth, "lambdas": list(window.lambdas)}
