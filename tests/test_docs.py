"""Every Python block of the README and the manual runs."""

import re

import matplotlib
import pytest

from docs.make_figures import DOCS, figures_of, run_page

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
@pytest.mark.filterwarnings("error::kernstat.KernstatWarning")
def test_the_examples_run_and_draw_the_figures_shown(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    run_page(page)
    assert {path.name for path in tmp_path.glob("*.png")} == figures_of(page)


@every_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
