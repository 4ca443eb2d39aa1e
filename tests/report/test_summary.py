"""The summary: its numbers, its notes and its formats."""

import csv
import io
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col

import kernstat as ks
from kernstat.regression.results.summary import span_text
from kernstat.report.tables import Summary, Table
from kernstat.report.wording import number

pytestmark = pytest.mark.filterwarnings("error::kernstat.SparseDataWarning")

NAMES = ["<b>x</b>", "a_b & 5%", "$x$", "=1+1", "-x", "@x", "[x]", "a\\b{c}^~#", "température"]
POISSON = sm.families.Poisson()


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 200
    d = pd.DataFrame({"x": rng.random(n), "z": rng.random(n), "g": rng.choice(["a", "b"], n)})
    mean = np.sin(6 * d.x)
    return d.assign(
        y=mean + rng.normal(0, 0.3, n),
        counts=rng.poisson(np.exp(mean + 1)),
        lumpy=rng.poisson(np.exp(mean + 2) * rng.gamma(2, 0.5, n)),
        date=pd.Timestamp("2020-01-01") + pd.to_timedelta(1000 * d.x, unit="D"),
        unit=np.arange(n) % 25,
        step=np.arange(n),
    )


def header(summary):
    rows = summary.tables[0].data
    return {row[j].rstrip(":"): row[j + 1] for row in rows for j in (0, 2)}


def numbers(table):
    return np.array([row[1:] for row in table.data[1:]], dtype=float)


def notes(results):
    return " ".join(results.summary().notes)


def named(data, name):
    return ks.LocalPolynomial(data.y.rename(name), data.x.rename(name + "1"), span=0.3).fit()


MODELS = {
    "locpoly": lambda d: ks.locpoly("y ~ x", d),
    "kernel": lambda d: ks.nadaraya_watson("y ~ date", d),
    "arrays": lambda d: ks.Loess(d.y.to_numpy(), d.x.to_numpy(), target_df=6),
    "surface": lambda d: ks.loess("y ~ x + z + C(g)", d, span=0.6, factor_bandwidth=0.1),
    "semiparametric": lambda d: ks.semipar("y ~ lo(x, span=0.3) + z + C(g)", d),
    "robust": lambda d: ks.locpoly("y ~ x", d, span=0.3, robust_iter=2, weights="z"),
    "glm": lambda d: ks.local_glm("counts ~ x", d, family=POISSON, span=0.3),
}


@pytest.mark.parametrize("model", MODELS)
def test_tables_hold_the_results(data, model):
    res = MODELS[model](data).fit()
    summary = res.summary(alpha=0.1)
    effects = np.column_stack([res.params, res.bse, res.tvalues, res.pvalues, res.conf_int(0.1)])
    assert_allclose(numbers(summary.tables[1]), effects, rtol=1e-3, atol=6e-4)
    tests = [res.test_form(null).pvalue for null in ("constant", "linear")]
    assert_allclose(numbers(summary.tables[2])[:, -1], tests, atol=6e-4)
    assert float(header(summary)["AICc"]) == pytest.approx(res.aicc, abs=0.006)
    assert np.isfinite(numbers(summary.tables[3])).all()
    assert summary.tables[1].data[0][-2:] == ["[0.05", "0.95]"]
    assert max(map(len, str(summary).splitlines())) <= 79
    assert str(summary).isascii()


def test_curve_is_the_prediction_at_quantiles(data):
    res = ks.locpoly("y ~ x", data).fit()
    at = data.x.quantile([0.05, 0.25, 0.5, 0.75, 0.95], interpolation="nearest")
    columns = ["mean", "corrected", "corrected_se", "mean_ci_lower", "mean_ci_upper"]
    expected = res.get_prediction({"x": at}).summary_frame()[columns]
    assert_allclose(numbers(res.summary().tables[3]), expected, rtol=1e-3)


def test_header(data):
    holed = data.assign(y=data.y.mask(data.index < 3), w=(data.index != 9) * 1.0)
    res = ks.locpoly("y ~ x", holed, span=0.25, weights="w").fit("HC1")
    shown = header(res.summary())
    assert (shown["No. Observations"], shown["Rows Dropped"]) == ("196", "4")
    assert (shown["Span"], shown["Smoothness"]) == ("0.25 (49 rows)", "given")
    assert shown["Covariance Type"] == "HC1"
    assert shown["Sigma"] == number(res.scale**0.5)
    assert shown["Sigma (trace)"] == number(res.estimate_scale("trace") ** 0.5)
    assert "3 rows with missing values and 1 row with a weight of 0" in notes(res)


def test_dates(data):
    summary = ks.locpoly("y ~ date", data, bandwidth="120D").fit().summary()
    assert header(summary)["Bandwidth"] == "120 days"
    assert summary.tables[1].data[1][0] == "date (per day)"
    assert summary.tables[3].data[1][0].startswith("date = 2020-0")
    assert "serial dependence in the order of date" in summary.notes[1]


def test_glm(data):
    res = ks.local_glm("lumpy ~ x", data, family=POISSON, span=0.3).fit("nonrobust")
    summary = res.summary()
    assert (header(summary)["Model Family"], header(summary)["Link Function"]) == ("Poisson", "Log")
    assert float(header(summary)["Deviance"]) == pytest.approx(res.deviance, rel=1e-4)
    assert "link scale" in summary.tables[1].title
    assert "overdispersed" in notes(res) and "too small" in notes(res)
    assert "overdispersed" not in notes(MODELS["glm"](data).fit())


def test_an_ordinary_fit_has_only_the_standing_notes(data):
    first, second = ks.locpoly("y ~ x", data).fit().summary().notes
    assert "degree 2" in first
    assert "independent" in second and "HAC" not in second


CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}


@pytest.mark.filterwarnings("ignore::kernstat.SelectionWarning")
@pytest.mark.parametrize(
    ("formula", "options", "fitting", "words"),
    [
        ("y ~ x", {"degree": 2, "span": 0.5}, {}, "of degree 4"),
        ("y ~ x", {"span": 0.3}, {"bias_correction": False}, "do not allow for its bias"),
        ("y ~ step", {"span": 0.3}, {}, "serial dependence in the order of step"),
        ("y ~ step", {"span": 0.3}, {"cov_type": "local"}, "cov_type='HAC'"),
        ("y ~ date", {"span": 0.3}, {"cov_type": "local"}, "cov_type='HAC'"),
        ("y ~ x", {"span": "aicc"}, CLUSTERED, "whole clusters"),
        ("y ~ x", {}, CLUSTERED, "allow for the clusters"),
        ("y ~ x", {}, {}, "of degree 2 in a narrower window"),
        ("y ~ x", {"span": 0.9}, {}, "smooths away real structure"),
        ("y ~ x", {"bandwidth": 0.6}, {}, "smooths away real structure"),
        ("I(np.sin(6 * x)) ~ x", {"span": "aicc"}, {}, "smallest span"),
        ("I(2 * x) ~ x", {}, {}, "largest span"),
        ("y ~ I(unit % 4)", {"span": 0.2}, {}, "window grew at 200 rows"),
        ("y ~ x + z", {"bandwidth": [0.2, 50]}, {}, "z is smoothed away"),
        ("y ~ x + g", {"span": 0.3, "factor_bandwidth": 1}, {}, "g is smoothed away"),
        ("I(y + 50 * (unit == 0)) ~ x", {"span": 0.3, "robust_iter": 3}, {}, "8 rows a weight"),
    ],
)
def test_notes(data, formula, options, fitting, words):
    assert words in notes(ks.locpoly(formula, data, **options).fit(**fitting))


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (np.full(30, 3.0), "response is constant"),
        (3 * np.arange(30.0) + 1, "zero width"),
        (np.array([1.0, 3, 2, 5]), "residual degrees of freedom"),
    ],
)
@pytest.mark.parametrize("model", [ks.LocalPolynomial, ks.Loess])
def test_degenerate_data(model, y, words):
    assert words in notes(model(y, np.arange(len(y))).fit())


def test_no_warning_for_its_own_points(data):
    res = ks.locpoly("y ~ x + z", data, bandwidth=[0.01, 0.01]).fit()
    assert "nan marks" in notes(res)


def test_a_response_far_from_zero_keeps_its_digits(data):
    table = numbers(ks.locpoly("I(y + 1e6) ~ x", data, span=0.3).fit().summary().tables[3])
    assert (table[:, -2] < table[:, 1]).all() and (table[:, 1] < table[:, -1]).all()


def test_bad_alpha(data):
    with pytest.raises(ValueError, match="alpha"):
        ks.locpoly("y ~ x", data, span=0.3).fit().summary(alpha=95)


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(data, name):
    summary = named(data, name).summary()
    page = ElementTree.fromstring(summary.as_html().replace("<br>", ""))
    assert name in ["".join(cell.itertext()) for cell in page.iter("td")]
    rows = list(csv.reader(io.StringIO(summary.as_csv())))
    assert rows[1][1] == ("'" + name if name[0] in "=-@" else name)


def test_numbers_stay_numbers_in_csv():
    table = Table("t", ["", "a", "b"], [["-1+x", "-1.5e-07", "-inf"]])
    assert table.as_csv().splitlines()[-1] == "'-1+x,-1.5e-07,-inf"


def test_latex_is_escaped():
    latex = Summary("a_b & 5%", [("$x$", "-1.5")], notes=["\\x"]).as_latex()
    for part in (r"a\_b \& 5\%", r"\$x\$: & $-$1.5", r"\textbackslash{}x"):
        assert part in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(data, tmp_path):
    body = "\n\n".join(named(data, name).summary().as_latex() for name in NAMES)
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "s.tex").write_text(start + body + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "s.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)


def test_long_values_fall_back_to_one_column():
    text = Summary("t", [("name", "y" * 60)], [("other", "1" * 20)]).as_text()
    assert max(map(len, text.splitlines())) <= 79 and "y" * 60 in text


def test_summary_col_shows_it_beside_ols(data):
    res = ks.locpoly("y ~ x", data).fit()
    text = str(summary_col([sm.OLS.from_formula("y ~ x", data).fit(), res]))
    assert f"{res.params['x']:.4f}" in text and f"({res.bse['x']:.4f})" in text


def test_slow_modules_are_not_imported():
    code = (
        "import sys, numpy as np, kernstat as ks; x = np.linspace(0, 1, 200);"
        "y = np.random.default_rng(0).normal(x);"
        "str(ks.locpoly('y ~ x', {'x': x, 'y': y}).fit().summary());"
        "print(*{'matplotlib', 'scipy.stats', 'statsmodels.api'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not done.stdout.strip()


@pytest.mark.parametrize("nobs", [235, 2225, 999_983])
def test_the_printed_span_gives_the_same_window(nobs):
    for rows in range(5, nobs, nobs // 50):
        assert int(float(span_text(rows / nobs, nobs)) * nobs + 1e-5) == rows
