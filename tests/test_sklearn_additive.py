import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernstat as ks
from kernstat.sklearn import AdditiveClassifier, AdditiveRegressor

pytestmark = pytest.mark.filterwarnings("error::kernstat.KernstatWarning")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(200, 2)), columns=["a", "b"])
    return X, np.sin(7 * X.a) + X.b + 0.2 * rng.normal(size=200)


@parametrize_with_checks([AdditiveRegressor(), AdditiveClassifier()])
def test_estimator_checks(estimator, check, recwarn, request):
    # These are about types and copies, and would only repeat a search on many features.
    if re.search("memmap|array|dtype|_tag|_classes|_int|pickle|pipeline|_2d", request.node.name):
        estimator = clone(estimator).set_params(span=0.8)
    check(estimator)


@pytest.mark.parametrize("options", [{}, {"degree": 2, "span": 0.5}, {"family": "gamma"}])
def test_the_fit_is_the_models(data, options):
    X, y, weights = data[0], np.exp(data[1]), np.arange(200) % 4
    estimator = AdditiveRegressor(**options).fit(X, y, weights)
    res = ks.AdditiveModel(y, X, weights=weights, **options).fit()
    assert_allclose(estimator.predict(X), res.predict(X), rtol=1e-5)


def test_each_kind_of_feature_gets_its_term(data):
    X, y = data
    X = X.assign(one=1, copy=X.a, total=X.a + X.b, log=np.log(X.b), flag=X.b > 0.5)
    estimator = AdditiveRegressor().fit(X.assign(three=np.arange(200) % 3), y)
    assert estimator.support_.tolist() == [1, 1, 0, 0, 0, 1, 1, 1]
    assert estimator.smooth_.tolist() == [1, 1, 0, 0, 0, 0, 0, 0]
    assert list(estimator.results_.params.index) == ["log", "flag", "three"]


def test_features_outside_smooth_are_linear(data):
    res = AdditiveRegressor(smooth=["a"]).fit(*data).results_
    assert list(res.terms.index) == ["lo(a)"]
    assert res.params["b"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("dtype", ["category", "string", object])
def test_levels_are_matched_by_label_and_an_unseen_one_gets_their_mean(data, dtype):
    X, y = data[0].assign(g=pd.Series(list("pqrr") * 50, dtype=dtype)), data[1]
    estimator = AdditiveRegressor().fit(X, y + (X.g == "q").astype(float))
    res = ks.AdditiveModel(y + (X.g == "q").astype(float), X[["a", "b"]], X[["g"]]).fit()
    new = pd.DataFrame({"a": 0.5, "b": 0.5, "g": pd.Categorical(list("rqps"), list("srqp"))})
    seen = res.predict(new[:3].astype({"g": str}))
    assert_allclose(estimator.predict(new), [*seen, seen.mean()])
    assert X.g.dtype == dtype
    with pytest.raises(ValueError, match="NaN"):
        estimator.predict(new.assign(g=None))
    with pytest.raises(ValueError, match="holds categories"):
        AdditiveRegressor(smooth=["a", "g"]).fit(X, y)


@pytest.mark.parametrize("family", ["poisson", "negativebinomial"])
def test_a_level_without_counts_has_a_small_mean(data, family):
    X = data[0].assign(none=np.arange(200) < 10)
    counts = np.random.default_rng(1).poisson(np.exp(1 + data[1])) * ~X.none
    means = AdditiveRegressor(family=family).fit(X, counts).predict(X)
    assert means[:10].max() < 0.2 and means.mean() == pytest.approx(counts.mean(), rel=0.05)


def test_separable_classes_have_finite_odds(data):
    X = data[0]
    labels = np.where(abs(X.a - 0.5) < 0.25, "in", "out")
    estimator = AdditiveClassifier().fit(X, labels)
    assert estimator.score(X, labels) > 0.97
    assert abs(estimator.decision_function(X)).max() < 30


def test_three_classes_recover_their_probabilities():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(900, 1))
    truth = softmax(2 * np.sin(6 * X + [0, 2, 4]), axis=1)
    labels = np.array(["c", "b", "a"])[rng.multinomial(1, truth).argmax(axis=1)]
    assert abs(AdditiveClassifier().fit(X, labels).predict_proba(X) - truth[:, ::-1]).mean() < 0.04


def test_only_the_ratios_of_weights_count(data):
    X, labels, weights = data[0], data[1] > 0.5, 1.0 + np.arange(200) % 3
    first, second, plain = (
        AdditiveClassifier().fit(X, labels, each).decision_function(X)
        for each in (weights, weights / 1024, None)
    )
    assert_allclose(first, second)
    assert abs(first - plain).max() > 0.05


@pytest.mark.parametrize("kind", [AdditiveRegressor, AdditiveClassifier])
@pytest.mark.parametrize(("rows", "cause"), [(5, "distinct rows"), (200, "distinct values")])
def test_a_linear_model_stands_in_with_a_warning(data, kind, rows, cause):
    X = data[0][:rows] if rows == 5 else data[0].round()
    with pytest.warns(ks.KernstatWarning, match=f"linear model.*{cause}"):
        estimator = kind().fit(X, X.a.round())
    assert estimator.results_ is None and not estimator.smooth_.any()
    assert estimator.score(X, X.a.round()) > 0.7


def test_a_lone_level_gives_the_mean(data):
    X, y = pd.DataFrame({"g": ["only"] * 200}), data[1]
    with pytest.warns(ks.KernstatWarning, match="linear model"):
        assert_allclose(AdditiveRegressor().fit(X, y).predict(X), y.mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"span": -1}, "span"),
        ({"kernel": "cube"}, "kernel"),
        ({"family": "binomial"}, "family"),
        ({"family": "poisson"}, "Poisson"),
    ],
)
def test_mistakes_raise_and_are_not_taken_for_awkward_data(data, options, message):
    with pytest.raises(ValueError, match=message):
        AdditiveRegressor(**options).fit(*data)


@pytest.mark.parametrize("estimator", [AdditiveRegressor, AdditiveClassifier])
@pytest.mark.parametrize("fitted", [bool, int])
@pytest.mark.parametrize("given", [bool, int, float, object, "boolean"])
def test_booleans_and_0_and_1_are_the_same_levels(data, estimator, fitted, given):
    flag = pd.Series(np.arange(200) % 2 == 0)
    X = data[0].assign(flag=flag.astype(fitted).astype("category"))
    model = estimator(span=0.8).fit(X, 1 * (data[1] + flag > np.median(data[1]) + 0.5))
    predict = getattr(model, "predict_proba", model.predict)
    for column in (flag.astype(given), flag.astype(given).astype("category")):
        assert_allclose(predict(X.assign(flag=column)), predict(X))
