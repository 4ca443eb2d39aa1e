"""Redraw docs/figures by running the Python blocks of the pages that show them."""

import contextlib
import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent


def figures_of(page):
    """Return the names of the stored figures that a page shows."""
    return set(re.findall(r"\]\((?:docs/)?figures/(.+?)\)", page.read_text(encoding="utf-8")))


def run_page(page):
    """Run a page's Python blocks in order, in one namespace."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    try:
        for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            # The padding makes tracebacks point at the page's own lines.
            source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            source = source.replace('"docs/', f'"{DOCS.as_posix()}/')
            exec(compile(source, str(page), "exec"), namespace)
    finally:
        plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("agg")
    with contextlib.chdir(DOCS / "figures"), plt.rc_context({"savefig.dpi": 90}):
        for page in filter(figures_of, [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]):
            run_page(page)
