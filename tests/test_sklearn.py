import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernstat as ks
from kernstat.sklearn import LocalRegressor


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(150, 8))
    return X, np.sin(7 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=150)


@pytest.mark.filterwarnings("ignore::kernstat.KernstatWarning")
@parametrize_with_checks([LocalRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("options", [{}, {"degree": 2, "span": 0.5}, {"bandwidth": [0.4, 0.6]}])
def test_the_fit_is_the_models(data, options):
    X, y, weights = data[0][:, :2], data[1], data[0][:, 2]
    estimator = LocalRegressor(**options).fit(X, y, weights)
    res = ks.LocalPolynomial(y, X, weights=weights, **options).fit()
    assert_allclose(estimator.predict(X), res.fittedvalues)
    assert estimator.results_.span == res.span


def test_weights_are_repeated_rows_at_a_given_bandwidth(data):
    X, y, counts = data[0][:, :2], data[1], np.arange(150) % 4
    weighted = LocalRegressor(bandwidth=0.5).fit(X, y, counts)
    repeated = LocalRegressor(bandwidth=0.5).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.predict(X), repeated.predict(X))


@pytest.mark.parametrize("bandwidth", [0.3, [1, 0.3, 1], {"x0": 1, "x1": 0.3, "x2": 1}])
def test_constant_and_collinear_features_are_left_out(data, bandwidth):
    x, y = data[0][:, :1], data[1]
    X = np.hstack([np.full_like(x, 0.1), x, 1 - 2 * x])
    estimator = LocalRegressor(bandwidth=bandwidth).fit(X, y)
    assert estimator.support_.tolist() == [False, True, False]
    assert_allclose(estimator.predict(X), LocalRegressor(bandwidth=0.3).fit(x, y).predict(x))


@pytest.mark.parametrize(("rows", "columns", "cause"), [(150, 8, "smooth="), (3, 2, "4 rows")])
def test_a_plane_stands_in_with_a_warning(data, rows, columns, cause):
    X, y = data[0][:rows, :columns], data[1][:rows]
    with pytest.warns(ks.KernstatWarning, match=f"fits a plane.*{cause}"):
        estimator = LocalRegressor().fit(X, y)
    assert estimator.results_ is None
    assert_allclose(estimator.predict(X), LinearRegression().fit(X, y).predict(X))


@pytest.mark.parametrize("smooth", [[0], ["a"], "a"])
def test_features_outside_smooth_are_linear(data, smooth):
    X, y = pd.DataFrame(data[0], columns=list("abcdefgh")), data[1]
    estimator = LocalRegressor(smooth=smooth).fit(X, y)
    assert_allclose(estimator.predict(X), ks.Semiparametric(y, X.a, X.iloc[:, 1:]).fit().predict())
    assert estimator.score(X, y) > 0.9


@pytest.mark.parametrize("options", [{"smooth": [9]}, {"smooth": []}, {"kernel": "cube"}])
def test_bad_options_are_refused(data, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LocalRegressor(**options).fit(*data)


def test_grid_search_over_a_pipeline(data):
    pipeline = make_pipeline(StandardScaler(), LocalRegressor())
    search = GridSearchCV(pipeline, {"localregressor__span": [0.3, 1.0, 5.0]}, cv=3)
    search.fit(data[0][:, :2], data[1])
    assert search.best_params_ == {"localregressor__span": 0.3} and search.best_score_ > 0.75


def test_scikit_learn_is_optional_and_imported_on_demand():
    script = """
import sys
import kernstat as ks
assert "sklearn" not in sys.modules
sys.modules["sklearn"] = None
try:
    ks.sklearn
except ImportError as error:
    print(error)
del sys.modules["sklearn"]
print(ks.sklearn.LocalRegressor(degree=2))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "needs scikit-learn" in printed and "LocalRegressor(degree=2)" in printed
