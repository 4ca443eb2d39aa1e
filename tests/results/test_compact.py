"""A fit that is saved without its rows."""

import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from tests.saved.cases import CASES, make_data

FITS = {
    **{name: CASES[name] for name in ("arrays", "glm", "transforms", "dates", "additive")},
    "groups": lambda d: ks.locpoly("y ~ x + g", d, span=0.8).fit(),
    "surface": lambda d: ks.locpoly("y ~ x + z", d, span=0.8).fit(),
    "codings": lambda d: ks.gam(
        "y ~ lo(x, by=w) + bs(z, df=4) + C(g, Treatment('b')) + pd.cut(w, [0, 1, 3])", d, span=0.9
    ).fit(),
    "linear": lambda d: ks.gam("y ~ x + z | firm", d).fit(),
    "quantile": lambda d: ks.quantreg("y ~ x", d).fit(q=0.7),
    "cycle": lambda d: ks.gam("y ~ lo(t) + lo(t, period='7D') + z", d).fit(),
    "cluster": CASES["cluster"],
}


def saved(res, folder):
    res.save(folder / "fit", remove_data=True)
    return ks.load(folder / "fit")


def assert_same(ours, theirs, lower, upper, critical):
    """The estimates are within a tenth of a standard error, and the widths within 3%."""
    width = theirs[upper] - theirs[lower]
    for name in ("mean", "corrected"):
        assert (abs(ours[name] - theirs[name]) <= 0.1 * width / 2 / critical).all()
    assert_allclose(ours[upper] - ours[lower], width, rtol=0.03)


def assert_same_band(small, res, *exog, **options):
    ours, theirs = (each.conf_band(*exog, alpha=0.2, **options) for each in (small, res))
    pd.testing.assert_frame_equal(ours.iloc[:, :-4], theirs.iloc[:, :-4])
    assert_same(ours, theirs, "lower", "upper", theirs.attrs["critical_value"])


@pytest.mark.parametrize("name", FITS)
def test_it_gives_the_intervals_bands_summary_and_plot_of_the_original(name, tmp_path):
    data = make_data(120, seed=0)
    res, new = FITS[name](data), data.x[:40] if name == "arrays" else data[:40]
    small = pickle.loads(pickle.dumps(saved(res, tmp_path)))
    ours, theirs = (each.get_prediction(new).summary_frame(0.2) for each in (small, res))
    assert_same(ours, theirs, "mean_ci_lower", "mean_ci_upper", 1.3)
    assert_allclose(small.predict(new), ours["mean"])
    if name not in ("glm", "additive", "quantile"):
        assert_same(ours, theirs, "obs_ci_lower", "obs_ci_upper", 1.3)
    assert_same_band(small, res, new)
    assert small.summary().as_html() == res.summary().as_html()
    ours, theirs = (each.summary(0.2).tables for each in (small, res))
    assert ours[1].data == theirs[1].data and ours[-1].data[0] == theirs[-1].data[0]
    assert (small.nobs, small.aic) == (res.nobs, res.aic)
    pd.testing.assert_frame_equal(small.terms, res.terms, check_dtype=name != "linear")
    if name == "linear":
        return
    drawn = small.plot(alpha=0.2), res.plot(alpha=0.2, show_data=False)
    for ours, theirs in zip(*(figure.axes for figure in drawn), strict=True):
        assert_allclose(ours.viewLim, theirs.viewLim, atol=0.02 * theirs.viewLim.height)
    for term in res.terms.index:
        assert_same_band(small, res, term=term)


@pytest.mark.parametrize(
    ("name", "versus"),
    [("groups", {"g": "a"}), ("glm", {"x": 0.5}), ("codings", {"g": "a", "w": 1})],
)
def test_it_compares(name, versus, tmp_path):
    data = make_data(120, seed=0)
    res, new = FITS[name](data), data[(data.g != "a") & (abs(data.x - 0.5) > 0.1)]
    small = saved(res, tmp_path)
    assert_same_band(small, res, new, versus=versus)
    options = {"versus": versus, "compare": "ratio" if name == "glm" else "link"}
    ours, theirs = (each.get_prediction(new, **options).summary_frame() for each in (small, res))
    assert_same(ours, theirs, "mean_ci_lower", "mean_ci_upper", 2)


def test_on_many_rows_the_covariance_comes_from_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(ks.sizes, "STORED_PAIRS", 0)
    data = make_data(5000, seed=0)
    res = ks.semipar("y ~ lo(x) + I(z + x)", data).fit()
    assert_same_band(saved(res, tmp_path), res, data[:40])


def test_quantiles_that_would_cross_are_still_sorted(tmp_path):
    data = make_data(120, seed=0)
    res = ks.quantreg("y ~ lo(x) + z", data).fit([0.2, 0.5, 0.51])
    small = saved(res, tmp_path)
    assert_allclose(small.predict(data), res.predict(data), atol=1e-9)
    assert_allclose(saved(res[0.5], tmp_path).predict(data), res[0.5].predict(data), atol=1e-9)
    assert_same_band(small[0.2], res[0.2], term="lo(x)")
    assert small.conf_band(data).index.equals(res.conf_band(data).index)
    assert small.summary(0.2).as_text() == res.summary(0.2).as_text()
    assert len(small.plot().axes[0].lines) == 3


def test_a_fit_without_its_whole_covariance_keeps_the_default_band_and_plot(tmp_path, monkeypatch):
    monkeypatch.setattr(ks.sizes, "STORED_JOINT", 5)
    res = ks.locpoly("y ~ x", make_data(300, seed=0), span=0.2).fit()
    small, band = saved(res, tmp_path), res.conf_band()
    pd.testing.assert_frame_equal(small.conf_band(), band)
    drawn = (
        each.axes[0].collections[0].get_paths()[0].vertices
        for each in (small.plot(), res.plot(show_data=False))
    )
    assert_allclose(*drawn)
    assert small.plot(band="pointwise", alpha=0.1).axes
    with pytest.raises(ks.RemovedDataError, match="anything but a pointwise"):
        small.plot(alpha=0.1)


@pytest.mark.parametrize("terms", ["lo(x)", "lo(x) + lo(w)"])
def test_collinear_columns_keep_their_intervals(terms, tmp_path):
    data = make_data(300, seed=0).assign(year=lambda d: 2000 + 8 * d.z)
    res = ks.gam(f"y ~ {terms} + year + I(year**2)", data).fit()
    both = saved(res, tmp_path), res
    assert_allclose(*(e.get_prediction(data, versus={"year": 2030}).se_mean for e in both), 0.01)


def test_a_fit_that_knots_cannot_hold_warns(tmp_path, monkeypatch):
    monkeypatch.setattr(ks.sizes, "STORED_KNOTS", 50)
    with pytest.warns(ks.KernstatWarning, match="1 in 20 errs by"):
        saved(ks.locpoly("y ~ x + z", make_data(300, seed=0), span=0.2).fit(), tmp_path)


@pytest.fixture(scope="module")
def absorbed(tmp_path_factory):
    res = ks.gam("y ~ lo(x) + z | g", make_data(60, seed=0), span=0.8).fit()
    return saved(res, tmp_path_factory.mktemp("absorbed"))


@pytest.mark.parametrize(
    "call",
    [
        lambda res, new: res.model,
        lambda res, new: res.fittedvalues,
        lambda res, new: res.get_prediction(),
        lambda res, new: res.predict(new, deriv="x"),
        lambda res, new: res.predict(new, others="mean"),
        lambda res, new: res.conf_band(new, method="bootstrap"),
        lambda res, new: res.conf_band(new, versus={"g": "a"}),
        lambda res, new: res.plot(at={"z": 0}),
    ],
)
def test_what_needs_the_rows_is_refused(call, absorbed):
    with pytest.raises(ks.RemovedDataError, match=r"needs the rows.*remove_data=True"):
        call(absorbed, make_data(60, seed=0))


@pytest.mark.parametrize("name", ["glm", "quantile"])
def test_every_member_is_kept_or_says_that_it_needs_the_rows(name, tmp_path):
    res = FITS[name](make_data(60, seed=0))
    small = saved(res, tmp_path)
    for member in (each for each in dir(res) if not each.startswith("_")):
        try:
            getattr(small, member)
        except ks.RemovedDataError as error:
            assert str(error).startswith(f"{member} needs the rows")


def test_the_file_is_small_and_holds_no_rows(tmp_path):
    data = make_data(20_000, seed=1)
    saved(ks.semipar("y ~ lo(x) + center(z)", data, span=0.3).fit(), tmp_path)
    content = (tmp_path / "fit").read_bytes()
    assert len(content) < 250_000 and b"row 1" not in content
    stored = {content[j : j + 8] for j in range(len(content))}
    assert not any(value.tobytes() in stored for value in data[["y", "z"]].to_numpy().ravel())
    # The two ends, and the five quantiles that the summary shows.
    assert sum(value.tobytes() in stored for value in data.x.to_numpy()) <= 7


@pytest.fixture(scope="module")
def old():
    return ks.load(Path(__file__).parents[1] / "saved" / "compact2.kernstat")


def test_a_stored_file_opens(old):
    data = make_data(60, seed=0)
    assert_allclose(old.predict(data), CASES["glm"](data).predict(data), rtol=1e-4)
    band, line = old.conf_band(), old.plot().axes[0].lines[0]
    assert_allclose(band["mean"], old.predict({"x": band.x, "z": 0, "w": 1}), rtol=1e-3)
    assert_allclose(line.get_ydata(), band["mean"])
    assert old.nobs == 60 and "Poisson" in old.summary().as_text()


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
def test_a_file_of_format_2_has_no_covariance(old, call):
    with pytest.raises(ks.RemovedDataError, match=r"needs the rows.*remove_data=True"):
        call(old)
    assert not plt.get_fignums()


def test_it_does_not_extrapolate(old):
    with pytest.warns(ks.SparseDataWarning, match="1 of 2 points"):
        assert np.isnan(old.predict({"x": [0.5, 2]})).tolist() == [False, True]


def test_a_model_needs_its_rows(tmp_path):
    with pytest.raises(ValueError, match="without its rows"):
        ks.locpoly("y ~ x", make_data(60, seed=0)).save(tmp_path / "model", remove_data=True)


def test_a_stored_sum_of_terms_opens_and_is_saved_again(tmp_path):
    data = make_data(120, seed=0)
    old = ks.load(Path(__file__).parents[1] / "saved" / "compact_additive2.kernstat")
    old, exact = saved(old, tmp_path), CASES["additive"](data).get_prediction(data)
    assert (abs(old.predict(data) - exact.predicted_mean) < 0.5 * exact.se_mean).all()
    for term in old.terms.index:
        band = old.conf_band(term=term)
        assert_allclose(old.predict(band, term=term), band["mean"], atol=2e-3)
    assert len(old.plot().axes) == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("slope", [0, 3])
def test_a_line_without_noise_is_saved_without_a_warning(slope, tmp_path):
    x = np.arange(50.0)
    small = saved(ks.LocalPolynomial(1 + slope * x, x).fit(), tmp_path)
    assert_allclose(small.get_prediction([12.25]).conf_int(), 1 + slope * 12.25)
