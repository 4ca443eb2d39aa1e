"""On large data, linear terms go by knots and small matrices, and give the exact answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from kernstat import sizes
from kernstat.regression.options import Span
from kernstat.smoothers.windows import Smooth

N = 12_000
NUMBERS = [f"z{j}" for j in range(9)]
FORMULA = f"y ~ lo(x) + {' + '.join(NUMBERS)} + C(g)"


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x = rng.lognormal(-1, 0.7, N)
    z = rng.lognormal(0, 0.5, (N, 9)) + np.sin(np.outer(np.log(x), np.arange(9)) / 2)
    # The last levels have a handful of rows.
    g = np.minimum(rng.geometric(0.4, N), 14)
    y = np.sin(2 * np.log(x)) + z.sum(axis=1) + g % 3 + rng.normal(size=N) * (0.3 + z[:, 0] / 2)
    others = {"w": rng.uniform(0.5, 2, N), "firm": rng.integers(300, size=N)}
    others["day"] = day = rng.permutation(N) // 20
    y += np.convolve(rng.normal(size=N), np.full(4, 0.3))[day]
    return pd.DataFrame(z, columns=NUMBERS).assign(x=x, y=y, g=g, **others)


CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
CASES = {
    "smooth": {"span": Span.of(Smooth(0.185, damped=True))},
    "narrow": {"span": 0.009},
    "weighted": {"weights": "w", "span": 0.2},
    "textbook": {"bandwidth": 0.1, "kernel": "gaussian"},
    "robust": {"robust_iter": 1, "span": 0.2},
}


@pytest.mark.parametrize("case", CASES)
def test_knots_give_the_exact_estimator(frame, case):
    quick, exact = (
        ks.semipar(FORMULA, frame, exact=exact, **CASES[case]).fit("nonrobust")
        for exact in (False, True)
    )
    assert (np.abs(quick.params - exact.params) < 0.1 * exact.bse).all()
    assert_allclose(quick.bse, exact.bse, rtol=0.02)
    assert_allclose(np.ptp(quick.conf_int(), axis=1), np.ptp(exact.conf_int(), axis=1), rtol=0.02)
    assert_allclose(quick.hat_trace, exact.hat_trace, rtol=0.02)
    for deriv in (0, 1):
        one, other = (res.get_prediction(frame[:20], deriv=deriv) for res in (quick, exact))
        assert (np.abs(one.predicted_mean - other.predicted_mean) < 0.1 * other.se_mean).all()
        assert_allclose(one.se_mean, other.se_mean, rtol=0.02)


def test_the_same_window_is_selected(frame):
    quick, exact = (ks.semipar(FORMULA, frame, exact=exact).fit() for exact in (False, True))
    assert_allclose(quick.span, exact.span, rtol=0.03)


@pytest.mark.parametrize("terms", ["stamp * C(g > 2)", "year + I(year**2) + I(year**3)"])
def test_nearly_collinear_columns_keep_their_errors(frame, terms):
    data = frame.assign(stamp=frame.z0 + 1e5, year=2000.0 + frame.firm % 25)
    quick, exact = (
        ks.semipar(f"y ~ lo(x) + {terms}", data, span=0.3, exact=exact).fit()
        for exact in (False, True)
    )
    one, other = (res.get_prediction(data[:200]) for res in (quick, exact))
    assert_allclose(one.se_mean, other.se_mean, rtol=0.01)


def test_a_window_too_narrow_for_knots_is_exact(frame):
    quick, exact = (
        ks.semipar("y ~ lo(x) + z0", frame, span=0.003, exact=exact).fit()
        for exact in (False, True)
    )
    assert_allclose(quick.params, exact.params, rtol=1e-12)


@pytest.mark.parametrize(
    "errors", [{}, CLUSTERED, {"cov_type": "HAC", "cov_kwds": {"time": "day"}}]
)
@pytest.mark.parametrize("model, more", [(ks.gam, ""), (ks.gam, "| firm")])
def test_blocks_give_what_dense_rows_do(frame, model, more, errors, monkeypatch):
    def numbers():
        res = model(FORMULA + more, frame, span=0.2, weights="w").fit(**errors)
        tests = [res.test_form().statistic, res.test_term("C(g)").statistic]
        return (
            res.params,
            res.cov_params(),
            res.get_influence().hat_matrix_diag,
            np.ptp(res.conf_int(), axis=1),
            tests,
        )

    found = numbers()
    monkeypatch.setattr(sizes, "WIDE_COLUMNS", 1000)
    for one, other, rtol in zip(found, numbers(), [1e-8, 1e-6, 1e-7, 0.01, 0.02], strict=True):
        assert_allclose(one, other, rtol=rtol, atol=1e-12)
