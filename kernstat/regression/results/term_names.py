"""Find the smooth term that a user means."""

from __future__ import annotations

from typing import Any

from kernstat.common.validation import unknown


def find_term(name: Any, names: list[str]) -> str:
    """Return the term that is named with any spacing, or by its predictors alone."""
    typed = "".join(str(name).split())
    for spelling in (typed, f"lo({typed})"):
        for known in names:
            if spelling == "".join(known.split()):
                return known
    raise ValueError(unknown("term", name, names))
