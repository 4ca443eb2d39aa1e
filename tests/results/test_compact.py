"""A fit that is saved without its rows."""

import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from tests.report.test_plots import close_figures  # noqa: F401
from tests.saved.cases import CASES, make_data

FITS = {
    **{name: CASES[name] for name in ("arrays", "glm", "transforms", "dates", "additive")},
    "groups": lambda d: ks.locpoly("y ~ x + g", d, span=0.8).fit(),
    "surface": lambda d: ks.locpoly("y ~ x + z", d, span=0.8).fit(),
    "codings": lambda d: ks.gam(
        "y ~ lo(x, by=w) + bs(z, df=4) + C(g, Treatment('b')) + pd.cut(w, [0, 1, 3])", d, span=0.9
    ).fit(),
    "linear": lambda d: ks.gam("y ~ x + z | firm", d).fit(),
    "quantile": lambda d: ks.quantreg("y ~ x", d, span=0.8).fit(q=0.7),
}


def saved(res, folder):
    res.save(folder / "fit", remove_data=True)
    return ks.load(folder / "fit")


@pytest.mark.parametrize("name", FITS)
def test_it_predicts_summarises_and_draws(name, tmp_path):
    data = make_data(120, seed=0)
    res = FITS[name](data)
    small, new = (
        pickle.loads(pickle.dumps(saved(res, tmp_path))),
        data.x if name == "arrays" else data,
    )
    exact = res.predict(new)
    assert_allclose(
        small.predict(new), exact, atol=(1e-2 if name == "quantile" else 2e-3) * np.ptp(exact)
    )
    assert small.summary().as_html() == res.summary().as_html()
    assert_allclose(small.conf_int(), res.conf_int())
    assert (small.nobs, small.aic) == (res.nobs, res.aic)
    if name == "linear":
        return
    for ours, theirs in zip(small.plot().axes, res.plot(show_data=False).axes, strict=True):
        assert_allclose(ours.viewLim, theirs.viewLim)
    term = {"term": "lo(x)"} if name in ("additive", "codings") else {}
    pd.testing.assert_frame_equal(small.conf_band(**term), res.conf_band(**term))
    if term:
        assert_allclose(small.predict(data, **term), res.predict(data, **term), atol=2e-3)
        pd.testing.assert_frame_equal(small.terms, res.terms)


def test_the_file_is_small_and_holds_no_rows(tmp_path):
    data = make_data(20_000, seed=1)
    saved(ks.semipar("y ~ lo(x) + center(z)", data, span=0.3).fit(), tmp_path)
    content = (tmp_path / "fit").read_bytes()
    assert len(content) < 120_000 and b"row 1" not in content
    stored = {content[j : j + 8] for j in range(len(content))}
    assert not any(value.tobytes() in stored for value in data[["y", "z"]].to_numpy().ravel())
    assert sum(value.tobytes() in stored for value in data.x.to_numpy()) <= 4


@pytest.fixture(scope="module")
def old():
    return ks.load(Path(__file__).parents[1] / "saved" / "compact2.kernstat")


def test_a_stored_file_opens(old):
    data = make_data(60, seed=0)
    assert_allclose(old.predict(data), CASES["glm"](data).predict(data), rtol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda res: res.resid,
        lambda res: res.get_prediction({"x": [0.5]}),
        lambda res: res.predict(),
        lambda res: res.predict({"x": [0.5]}, deriv=1),
        lambda res: res.conf_band({"x": [0.5]}),
        lambda res: res.summary(alpha=0.1),
        lambda res: res.plot(bins=10),
    ],
)
def test_what_needs_the_rows_says_so(old, call):
    with pytest.raises(ks.RemovedDataError, match=r"needs the rows.*remove_data=True"):
        call(old)
    assert not plt.get_fignums()


def test_it_does_not_extrapolate(old):
    with pytest.warns(ks.SparseDataWarning, match="1 of 2 points"):
        assert np.isnan(old.predict({"x": [0.5, 2]})).tolist() == [False, True]


def test_a_model_needs_its_rows(tmp_path):
    with pytest.raises(ValueError, match="without its rows"):
        ks.locpoly("y ~ x", make_data(60, seed=0)).save(tmp_path / "model", remove_data=True)
