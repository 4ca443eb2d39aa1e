"""What is lazy, what is saved, what is read and what is refused."""

import pickle
import subprocess
import sys
import time
from functools import cache

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from tests.partitioned.frames import N, Passes, clusters, rows, split

MODELS = {
    "smooth": (ks.locpoly, "y ~ x", {"span": 0.3}),
    "rates": (ks.local_glm, "count ~ x", {"span": 0.4, "family": "poisson", "exposure": "w"}),
    "sum": (ks.gam, "y ~ lo(x, span=0.3) + center(z) + C(g)", {}),
}


def fitted(kind, data):
    build, formula, options = MODELS[kind]
    return build(formula, data, **options).fit()


@cache
def on_dask(kind):
    return fitted(kind, split(rows()))


@pytest.mark.parametrize("kind", MODELS)
def test_values_by_row_are_lazy(kind):
    data = rows().set_axis(np.arange(N) * 2)
    data.loc[[4, 50_000], "x"] = np.nan
    frame = split(data)
    found, wanted = fitted(kind, frame), fitted(kind, data)
    with Passes() as passes:
        lazy = [found.fittedvalues, found.resid, found.predict(), found.predict(frame)]
    assert not passes.count and all(isinstance(each, dd.Series) for each in lazy)
    exact = wanted.get_prediction(data[::20]).summary_frame()
    mean = exact["mean"]
    known = [mean, wanted.resid + wanted.fittedvalues - mean, mean, mean]
    for ours, theirs in zip((each.compute() for each in lazy), known, strict=True):
        assert ours.index.equals(data.index) and ours.isna().equals(data.x.isna())
        assert ((ours - theirs).abs() / exact["mean_se"]).max() < 0.05


@pytest.mark.parametrize("kind", MODELS)
def test_a_saved_fit_holds_no_rows(kind, tmp_path):
    found, path, at = on_dask(kind), tmp_path / "fit.kernstat", rows()[:50]
    found.save(path)
    assert path.stat().st_size < 300_000
    for opened in (ks.load(path), pickle.loads(pickle.dumps(found))):
        assert opened.nobs == N
        error = opened.predict(at) - found.predict(at)
        assert (error.abs() < 0.05 * found.get_prediction(at).se_mean).all()
        ours, theirs = (each.conf_band(at, alpha=0.2) for each in (opened, found))
        assert_allclose(ours.upper - ours.lower, theirs.upper - theirs.lower, rtol=0.02)


def test_a_saved_fit_needs_no_dask(tmp_path):
    frame, paths = split(rows()), [tmp_path / name for name in ("curve", "density", "jump")]
    fits = on_dask("smooth"), ks.kde("~ z", frame).fit(), ks.rd("y ~ z", frame).fit()
    for res, path in zip(fits, paths, strict=True):
        res.save(path)
    code = """
import sys, kernstat
curve, density, jump = map(kernstat.load, sys.argv[1:])
curve.predict([0.5]), density.pdf([0.5]), jump.conf_int()
assert "dask" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, *paths], check=True)


def test_only_the_columns_in_use_are_read(tmp_path):
    split(rows()).to_parquet(tmp_path)

    def fail(part):
        raise AssertionError("a column that is not in use was computed")

    frame = dd.read_parquet(tmp_path)
    frame["unused"] = frame.z.map_partitions(fail, meta=("z", float))
    model = ks.locpoly("y ~ x", frame, weights=frame.w * 2, subset=frame.hour > 3, span=0.3)
    found = model.fit(**clusters(frame.school // 2))
    data = rows().query("hour > 3")
    wanted = ks.locpoly("y ~ x", data, weights=data.w * 2, span=0.3).fit(
        **clusters(data.school // 2)
    )
    assert found.nobs == len(data)
    assert_allclose(found.bse, wanted.bse, rtol=0.02)


def changed(column, value, row=25_000):
    data = rows().astype({column: float})
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("formula", "options", "keywords", "data"),
    [
        ("y ~ x", {}, {}, lambda: changed("x", np.inf)),
        ("y ~ np.log(x)", {}, {}, lambda: changed("x", 0)),
        ("y ~ x", {"missing": "raise"}, {}, lambda: changed("y", np.nan)),
        ("y ~ x", {"weights": "w"}, {}, lambda: changed("w", -1)),
        ("y ~ x", {}, clusters("school"), lambda: changed("school", np.nan)),
        ("event ~ x", {"family": "binomial"}, {}, lambda: changed("event", 2)),
        ("y ~ x", {}, {}, lambda: rows().assign(x=1.0)),
        ("y ~ xx", {}, {}, rows),
        ("y ~ x", {"kernel": "tricub"}, {}, rows),
        ("y ~ x", {}, {"cov_type": "clustr"}, rows),
        ("y ~ x", {}, clusters("hour"), lambda: rows().assign(hour=1)),
    ],
)
def test_bad_values_get_the_same_errors(formula, options, keywords, data):
    build, messages = ks.local_glm if "family" in options else ks.locpoly, []
    for each in (split(data()), data()):
        with pytest.raises(ValueError) as caught:
            build(formula, each, **options).fit(**keywords)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_dropped_rows_are_counted():
    data = changed("w", 0)
    data.loc[:9, "y"] = np.nan
    with pytest.warns(ks.KernstatWarning, match=f"NaN in {(data.z[10:] < -3).sum()} row"):
        found = ks.locpoly("y ~ np.log(z + 3)", split(data), weights="w").fit()
    missing = 10 + (data.z[10:] < -3).sum()
    assert f"Dropped: {missing} rows with missing values and 1 row with a weight of 0." in (
        found.summary().notes
    )
    with pytest.raises(ValueError, match="30000 have missing values"):
        ks.locpoly("y ~ x", split(rows().assign(x=np.nan)))


def test_numbers_stored_as_text_are_named():
    with pytest.raises((TypeError, ValueError), match="text"):
        ks.gam("y ~ lo(x) + z", split(rows().astype({"z": str})))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda frame: ks.quantreg("y ~ x", frame), "Quantile"),
        (lambda frame: ks.loess("y ~ x", frame, robust_iter=2), "robust_iter"),
        (lambda frame: ks.locpoly("y ~ x", frame, exact=True), "exact"),
        (lambda frame: ks.gam("y ~ lo(x) | school", frame), "Absorbing"),
        (lambda frame: ks.locpoly("y ~ x", frame, weights=np.ones(N)), "weights"),
        (lambda frame: ks.locpoly("y ~ x + z + w + skewed", frame), "4 numeric"),
        (lambda frame: ks.LocalPolynomial(frame.y, frame.x), "Dask"),
        (lambda frame: ks.locpoly("y ~ x", rows()[:99]).fit().predict(frame), "Dask"),
    ],
)
def test_what_is_not_supported_is_refused_before_any_pass(call, named):
    with Passes() as passes, pytest.raises((ValueError, TypeError), match=named):
        call(split(rows()))
    assert not passes.count


def test_members_that_need_the_rows_are_refused():
    found, at = on_dask("smooth"), {"x": [0.5]}
    calls = {
        "hat_diag": lambda: found.hat_diag,
        "get_influence": lambda: found.get_influence(),
        "get_prediction": found.get_prediction,
        "bootstrap": lambda: found.conf_band(method="bootstrap"),
        "others": lambda: found.predict(at, others="mean"),
        "deriv": lambda: found.predict(deriv=1),
        "endog": lambda: found.model.endog,
        "HAC": lambda: found.model.fit("HAC"),
        "anova": lambda: ks.anova(found, found),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"{name}.* on a Dask frame"):
            call()


def test_a_lost_worker_changes_nothing():
    from distributed import Client, LocalCluster

    def slow(part):
        time.sleep(0.05)
        return part

    frame, formula = split(rows(), 8), "y ~ lo(x) + center(z) + C(g)"
    wanted = ks.gam(formula, frame).fit(**clusters("school"))
    settings = {
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        model = ks.gam(formula, frame.map_partitions(slow, meta=frame._meta))
        client.loop.add_callback(lambda: client.loop.call_later(0.15, cluster.workers[0].close))
        found = model.fit(**clusters("school"))
        assert len(client.nthreads()) == 1
        assert_allclose(found.resid.mean().compute(), 0, atol=1e-3)
    assert found.summary().as_text() == wanted.summary().as_text()


def test_values_by_row_line_up_with_files_that_have_no_index(tmp_path):
    data = changed("x", np.nan, row=5)
    split(data).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    found = fitted("smooth", frame)
    both = frame.assign(first=found.resid, second=frame.y - found.fittedvalues).compute()
    assert len(both) == N and both["first"].isna().sum() == 1
    assert_allclose(both["first"], both["second"])
