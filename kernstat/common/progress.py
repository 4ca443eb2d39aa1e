"""A progress bar for long work, shown only where someone is watching."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def is_watched() -> bool:
    """Return whether standard error is a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def progress(items: Iterable[Item], label: str) -> Iterable[Item]:
    """Yield `items`, with a bar once they have taken two seconds."""
    if not is_watched():
        return items
    from tqdm import tqdm

    return tqdm(items, desc=label, delay=2, leave=False)
