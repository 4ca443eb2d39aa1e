"""Discontinuities in a Dask frame, against those of the same rows in memory."""

import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from tests.partitioned.frames import N, Passes, clusters, from_parts, rows, split
from tests.trials import drawn_bins, text

DATED = {"cutoff": "2021-03-26"}


@cache
def table():
    data, rng = rows(), np.random.default_rng(3)
    score = data.x - 0.5
    treated = (rng.uniform(size=N) < 0.2 + 0.6 * (score >= 0)).astype(int)
    return data.assign(
        score=score,
        coarse=np.floor(40 * score),
        fine=score.round(3),
        donut=score + 0.39 * np.sign(score),
        treated=treated,
        y=data.y + treated + rng.normal(size=N) / data.w**0.5,
        date=data.day.dt.floor("D"),
        town=data.pupil % 150,
    )


def agree(found, wanted, estimates=0.05, errors=0.02):
    assert (np.abs(found.effect - wanted.effect) / wanted.se).max() < estimates
    assert_allclose(found.se, wanted.se, rtol=errors)


def effect(results):
    return pd.DataFrame({"effect": results.params, "se": results.bse})


CASES = [
    ("y ~ score", {}, {}),
    ("y ~ score", {"kernel": "uniform", "weights": "w"}, {"cov_type": "HC3"}),
    ("y ~ score + z + C(g)", {"treatment": "treated"}, {}),
    ("y ~ score + z", {"deriv": 1, "sampling_weights": "w"}, {"bias_correction": False}),
    ("y ~ score", {"freq_weights": "times"}, {}),
    ("y ~ score + z", {"weights": "w"}, clusters("school")),
    ("y ~ score", {"treatment": "treated"}, clusters("pupil")),
    ("y ~ score + C(g)", {}, clusters(["school", "town"])),
    ("y ~ fine + z", {"weights": "w", "freq_weights": "times"}, {}),
    ("y ~ coarse + z", {}, {}),
    ("y ~ coarse", {"treated": "below"}, {}),
    ("y ~ score + C(town % 40)", {"treated": "below", "deriv": 1}, clusters("town")),
    ("y ~ coarse", {}, clusters("school")),
    ("y ~ date", DATED, {}),
    ("y ~ day", DATED, {"cov_type": "local"}),
]


def width(formula):
    return "350D" if "~ da" in formula else 9 if "coarse" in formula else 0.4


@pytest.mark.parametrize(("formula", "options", "keywords"), CASES)
def test_at_a_given_bandwidth_it_is_the_fit_in_memory(formula, options, keywords):
    data, h = table(), width(formula)
    found, wanted = (
        ks.rd(formula, each, bandwidth=h, **options).fit(**keywords) for each in (split(data), data)
    )
    agree(effect(found), effect(wanted))
    assert (found.nobs, found.nobs_used) == (wanted.nobs, wanted.nobs_used)
    assert found.cov_type == wanted.cov_type
    assert_allclose(found.conf_int(), wanted.conf_int(), atol=0.07 * wanted.bse.iloc[0])
    statistics = [each.test_density(h).statistic ** 0.5 for each in (found, wanted)]
    assert_allclose(*statistics, atol=0.02, rtol=0.02)
    if "+" in formula:
        agree(found.test_balance(), wanted.test_balance())


@pytest.mark.parametrize(("formula", "options", "keywords"), CASES)
def test_it_selects_the_bandwidths_that_it_does_in_memory(formula, options, keywords):
    data = table()
    with Passes() as passes:
        found = ks.rd(formula, split(data), **options).fit(**keywords)
        found.summary()
    assert passes.count <= 4
    wanted = ks.rd(formula, data, **options).fit(**keywords)
    ratios = [found.bandwidth / wanted.bandwidth, found.bias_bandwidth / wanted.bias_bandwidth]
    assert_allclose(ratios, 1, rtol=0.03)


@pytest.mark.parametrize(("keywords", "side"), [({}, "above"), (clusters("school"), "below")])
def test_other_bandwidths_cutoffs_and_plots(keywords, side):
    data, options = table(), {"treatment": "treated", "bandwidth": 0.2, "treated": side}
    fits = [ks.rd("y ~ score + z", each, **options).fit(**keywords) for each in (split(data), data)]
    found, wanted = (each.sensitivity(cutoffs=[-0.25, 0.2]) for each in fits)
    agree(found, wanted)
    pd.testing.assert_frame_equal(found.iloc[:, :5], wanted.iloc[:, :5])
    assert len(fits[0].sensitivity()) == 11
    with pytest.raises(ValueError, match="One of the cutoffs fails"):
        fits[0].sensitivity(cutoffs=[7])
    for name in ("plot", "plot_first_stage", "plot_density"):
        found, wanted = (drawn_bins(getattr(each, name)()) for each in fits)
        assert_allclose(found, wanted, atol=0.2 * np.mean(wanted[2] - wanted[1]))
    plt.close("all")


@pytest.mark.parametrize("keywords", [{}, clusters("pupil")])
def test_the_partitions_do_not_matter(keywords):
    data = table()
    ranked = data.sort_values(["g", "score"])
    parts = [ranked[:0], ranked[:7], ranked[7:20_000], ranked[20_000:]]
    found, wanted = (
        effect(ks.rd("y ~ score + C(g)", each, weights="w").fit(**keywords))
        for each in (from_parts(parts), split(data))
    )
    agree(found, wanted, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("formula", "copies", "keywords"),
    [("y ~ donut", 1, {}), ("y ~ score", 3, {}), ("y ~ score", 2, clusters("pupil"))],
)
def test_a_gap_at_the_cutoff_or_copied_rows(formula, copies, keywords):
    data = pd.concat([table()] * copies, ignore_index=True)
    fits = (ks.rd(formula, each, bandwidth=0.4).fit(**keywords) for each in (split(data), data))
    agree(*map(effect, fits))


@pytest.mark.parametrize("gap", [0.05, 0.3, 1])
def test_a_window_that_is_selected_past_a_gap_holds_many_rows(gap):
    data = table().assign(donut=lambda d: d.score + gap * np.sign(d.score))
    found, wanted = (ks.rd("y ~ donut", each).fit() for each in (split(data), data))
    agree(effect(found), effect(wanted), 0.1)
    assert min(wanted.nobs_used) > 1000


def test_the_summary_counts_the_clusters():
    data = table()
    res = ks.rd("y ~ score", split(data), bandwidth=0.3).fit(**clusters(["school", "town"]))
    assert f"No. Clusters: {data.school.nunique():,} and {data.town.nunique():,} " in text(res)


@pytest.mark.parametrize("count", [600, N])
def test_a_saved_fit_holds_no_rows(count, tmp_path):
    data, path = table()[:count], tmp_path / "fit.kernstat"
    found = ks.rd("y ~ date + z", split(data), treatment="treated", **DATED).fit("local")
    found.save(path)
    pickled = pickle.dumps(found)
    assert len(pickled) < 15_000
    for opened in (ks.load(path), pickle.loads(pickled)):
        assert opened.summary().as_text() == found.summary().as_text()
        assert opened.summary(0.2).as_text() == found.summary(0.2).as_text()
        assert (opened.bandwidth, opened.nobs_used) == (found.bandwidth, found.nobs_used)
        pd.testing.assert_frame_equal(opened.conf_int(0.5), found.conf_int(0.5))
        pd.testing.assert_series_equal(opened.first_stage, found.first_stage)
        with pytest.raises(ks.RemovedDataError, match="sensitivity"):
            opened.sensitivity()
    for each in (opened, found):
        plt.close(each.plot())


def test_what_cannot_be_summed_is_refused():
    frame = split(table())
    calls = {
        "HAC.*distinct times": lambda: ks.rd("y ~ day", frame, bandwidth="400D", **DATED).fit(),
        "HAC.*no time": lambda: ks.rd("y ~ score", frame).fit("HAC"),
        "Absorbing": lambda: ks.rd("y ~ score | school", frame),
        "test_balance": lambda: ks.rd("y ~ score", frame).fit().test_balance("z"),
        "199 columns": lambda: ks.rd("y ~ score + C(school)", frame).fit(),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"{name}.* on a Dask frame"):
            call()


@pytest.mark.parametrize(
    ("options", "keywords"),
    [({"cutoff": 2}, {}), ({"bandwidth": 1e-5}, {}), ({}, {"cov_type": "nonrobust"})],
)
def test_bad_options_get_the_same_errors(options, keywords):
    messages = []
    for each in (split(table()), table()):
        with pytest.raises(ValueError) as caught:
            ks.rd("y ~ score", each, **options).fit(**keywords)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
