"""Awkward data, bad options, tables, plots and files."""

import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col

import kernstat as ks
from tests.discontinuity.test_estimates import DATA, numbers

pytestmark = pytest.mark.filterwarnings("error")
START = pd.Timestamp("2020-03-01", tz="Europe/Paris")


def fit(data=DATA, formula="y ~ x + z", **options):
    return ks.rd(formula, data, **options).fit()


def dated():
    return DATA.assign(x=START + pd.to_timedelta(100 * DATA.x, unit="D"))


def use_everything(res):
    plt.switch_backend("agg")
    plt.close(res.plot())
    return str(res.summary()), res.sensitivity(), res.test_density()


@pytest.mark.parametrize("treatment", [None, "t"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1e3, 1.7e9), (-1, 0)])
def test_units_do_not_matter(scale, shift, treatment):
    data = DATA.assign(x=DATA.x * scale + shift, y=DATA.y * abs(scale) + shift, z=DATA.z * scale)
    res, plain = fit(data, cutoff=shift, treatment=treatment), fit(treatment=treatment)
    assert_allclose(res.bse / abs(scale), plain.bse, rtol=1e-6)
    assert_allclose(res.params.abs() / abs(scale), plain.params, rtol=1e-6)
    assert res.test_density().pvalue == pytest.approx(plain.test_density().pvalue, abs=0.02)


def test_order_arrays_and_tables_do_not_matter():
    arrays = ks.RegressionDiscontinuity(DATA.y.to_numpy(), DATA.x.to_numpy(), DATA[["z"]]).fit()
    for res in (arrays, fit(DATA.sample(frac=1, random_state=0)), fit(DATA.to_dict("list"))):
        assert_allclose(numbers(res), numbers(fit()))


def test_the_coding_of_levels_that_are_far_from_the_cutoff_does_not_matter():
    data = DATA.assign(g=np.where(DATA.x.abs() > 0.4, DATA.g + 3 * (DATA.w > 1), DATA.g))
    options = {"formula": "y ~ x + C(g)", "bandwidth": 0.3, "bias_bandwidth": 0.6}
    assert_allclose(numbers(fit(data, **options)), numbers(fit(data.assign(g=-data.g), **options)))


def test_dates_are_their_days():
    res = ks.rd("y ~ x", dated(), cutoff=START, bandwidth="40D", deriv=1).fit("HC1")
    plain = ks.rd("y ~ x", DATA, bandwidth=0.4, deriv=1).fit("HC1")
    assert_allclose(100 * numbers(res), numbers(plain))
    assert res.bandwidth == pd.Timedelta("40D") and res.model.cutoff == START
    default = fit(dated(), cutoff="2020-03-01")
    assert default.cov_type == "HAC" and "2020-03-01" in use_everything(default)[0]


def test_missing_rows_and_weights_of_zero_are_left_out():
    data = DATA.assign(t=DATA.t.astype("boolean").mask(DATA.firm == 0), w=1.0 * (DATA.firm != 1))
    res = fit(data, treatment="t", weights="w")
    assert_allclose(numbers(res), numbers(fit(DATA[DATA.firm > 1], treatment="t")))
    assert "missing values: 20 rows" in str(res.summary())


@pytest.mark.parametrize("groups", ["firm", ["firm", "score"]])
def test_frequencies_are_repeated_rows(groups):
    models = (
        ks.rd("y ~ x", DATA, freq_weights="g"),
        ks.rd("y ~ x", DATA.loc[DATA.index.repeat(DATA.g)]),
    )
    assert_allclose(*(numbers(each.fit("cluster", {"groups": groups})) for each in models))


def test_a_far_outlier_does_not_matter():
    res = fit(DATA.assign(x=DATA.x.mask(DATA.x == DATA.x.max(), 1000)))
    assert_allclose(numbers(res), numbers(fit()), atol=0.1 * res.bse["effect"])
    use_everything(res)


@pytest.mark.parametrize(("slope", "jump"), [(0, 2), (3, 0), (3, 2)])
@pytest.mark.parametrize("name", ["x", "score"])
def test_a_response_without_noise(name, slope, jump):
    data = DATA.assign(y=1 + slope * DATA[name] + jump * (DATA[name] >= 0))
    res = fit(data, f"y ~ {name}")
    assert_allclose(numbers(res), [jump, 0, jump, jump], atol=1e-9)
    use_everything(res)


def test_a_constant_response_has_no_effect_and_no_width():
    with pytest.warns(ks.KernstatWarning, match="no width"):
        res = fit(DATA.assign(y=7.3))
    assert numbers(res).tolist() == [0, 0, 0, 0]
    use_everything(res)


def test_few_rows_or_values_give_a_fit_with_a_warning():
    with pytest.warns(ks.KernstatWarning, match="only 4 rows"):
        few = ks.RegressionDiscontinuity(DATA.y[:8], [-4, -3, -2, -1, 0, 1, 2, 3.5]).fit()
    with pytest.warns(ks.KernstatWarning, match="only 3 distinct values"):
        coarse = fit(DATA.assign(x=np.floor(3 * DATA.x)))
    with pytest.warns(ks.KernstatWarning, match="only 3 clusters"):
        clustered = ks.rd("y ~ x", DATA).fit("cluster", {"groups": "g"})
    assert np.isfinite([numbers(res) for res in (few, coarse, clustered)]).all()
    with pytest.raises(ValueError, match="needs 4 bins"):
        coarse.test_density()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"cutoff": 2}, "800 rows are below it and 0 at or above"),
        ("y ~ x", {"cutoff": DATA.x.nlargest(2).min()}, "798 row.* and 2 with 2 at or above"),
        ("y ~ x", {"bandwidth": 0.001}, "the bandwidth holds"),
        ("y ~ x", {"bias_bandwidth": 0.001}, "the bias_bandwidth holds"),
        ("y ~ x", {"bandwidth": -1}, "positive"),
        ("y ~ x", {"bandwidth": [1, 2, 3]}, "one width, or two"),
        ("y ~ x", {"cutoff": "0"}, "must be one number"),
        ("y ~ x", {"cutoff": np.nan}, "finite"),
        ("y ~ x", {"cutof": 0}, "Did you mean 'cutoff'"),
        ("y ~ x", {"deriv": 2, "degree": 1}, "degree must be"),
        ("y ~ x", {"kernel": "gaussian"}, "every row"),
        ("y ~ x", {"treatment": "tt"}, "'t'"),
        ("y ~ x", {"treatment": np.ones(800)}, "constant"),
        ("y ~ x", {"treatment": DATA.x > 0.9, "bandwidth": 0.5}, "does not change"),
        ("y ~ x + t", {"treatment": "t"}, "is the treatment"),
        ("y ~ x + I(x >= 0)", {}, "marks a side"),
        ("y ~ C(g) + x", {}, "come first"),
        ("y ~ lo(x)", {}, "without lo"),
        ("y ~ 1", {}, "running variable"),
        ("y ~ x | I(x // 0.1)", {}, "which side"),
        ("y ~ x + C(x // 0.1)", {}, "which side"),
        ("y ~ x", {"treated": "under"}, "below"),
    ],
)
def test_bad_input_is_named(formula, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(DATA, formula, **options)


def test_bad_requests_are_named():
    res = fit(formula="y ~ x")
    requests = {
        "give cutoff=": lambda: fit(dated()),
        "no covariates": res.test_balance,
        "must differ": lambda: res.sensitivity(cutoffs=0),
        "One of the cutoffs": lambda: res.sensitivity(cutoffs=5),
        "One of the bandwidths": lambda: res.sensitivity(1e-4),
        "one variance": lambda: res.model.fit("nonrobust"),
        "alpha": lambda: res.conf_int(95),
    }
    for message, request in requests.items():
        with pytest.raises((TypeError, ValueError), match=message):
            request()


@pytest.mark.parametrize("model", [ks.semipar, ks.gam])
@pytest.mark.parametrize("term", ["I(x >= 0.2)", "side", "z + C(side)"])
def test_a_step_beside_a_smooth_points_here(model, term):
    with pytest.raises(ValueError, match=r"is a jump in 'x'.*ks\.rd"):
        model(f"y ~ lo(x) + {term}", DATA.assign(side=1 * (DATA.x < 0)))


def test_other_dummies_are_no_steps():
    ks.semipar("y ~ lo(x) + t + I(z > 0) + I(x == x.max())", DATA)


def test_names_stay_text():
    name = "<b>$x$</b> & 5%"
    res = fit(
        DATA.rename(columns={"x": name, "t": name + "t"}), f"y ~ Q('{name}')", treatment=name + "t"
    )
    assert "<b>" not in res.summary().as_html() and "& 5%" not in res.summary().as_latex()
    use_everything(res)


def test_the_plotted_gap_is_the_conventional_estimate():
    plt.switch_backend("agg")
    res = ks.rd("y ~ x + z", DATA, bandwidth=(0.3, 0.5)).fit(bias_correction=False)
    (ax,) = res.plot(bins=7).axes
    below, above = (line.get_xydata() for line in ax.lines[:2])
    assert above[0, 1] - below[0, 1] == pytest.approx(res.params["effect"])
    assert (below[-1, 0], above[-1, 0]) == (-0.3, 0.5) == (-res.bandwidth[0], res.bandwidth[1])
    assert len(ax.collections[0].get_segments()) == 14
    plt.close(ax.figure)


def test_summary_col_shows_it_beside_ols():
    res = fit()
    text = str(summary_col([smf.ols("y ~ t", DATA).fit(), res]))
    assert f"{res.params['effect']:.4f}" in text and f"({res.bse['effect']:.4f})" in text


def test_results_survive_storage(tmp_path):
    model = ks.rd("y ~ x + z + C(g)", dated(), cutoff=START, treatment="t", weights="w")
    res = model.fit("cluster", {"groups": "firm"})
    res.save(tmp_path / "fit")
    for other in (ks.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        assert str(other.summary()) == str(res.summary())
        pd.testing.assert_frame_equal(other.sensitivity(), res.sensitivity())


def test_results_are_saved_without_their_rows(tmp_path):
    res = fit(treatment="t")
    res.save(tmp_path / "fit", remove_data=True)
    opened = ks.load(tmp_path / "fit")
    assert isinstance(opened, ks.CompactDiscontinuity)
    assert str(opened.summary(0.1)) == str(res.summary(0.1))
    assert_allclose(numbers(opened), numbers(res))


def test_a_file_of_format_2_without_rows_opens():
    opened = ks.load(Path(__file__).parents[1] / "saved" / "compact_discontinuity2.kernstat")
    reported, conventional = opened.summary().tables[1].data[1:3]
    assert (reported[0], conventional[0]) == ("effect, corrected", "effect, conventional")
    assert_allclose(numbers(opened), np.array(reported)[[1, 2, 5, 6]].astype(float), rtol=1e-3)
    limits = np.array(opened.summary(0.2).tables[1].data[1][5:], float)
    assert_allclose(limits, opened.conf_int(0.2).iloc[0], rtol=1e-3)
    plt.close(opened.plot())
