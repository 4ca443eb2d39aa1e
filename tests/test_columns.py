"""The coded design acts as patsy's dense one does."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import kernstat as ks
from kernstat.common.columns import Columns

N = 600
TERMS = [
    "g + z",
    "g * h + z:g",
    "z:g:h + u",
    "C(g, Sum) * h",
    "C(g, Treatment(2)) * bs(z, df=3)",
    "bs(z, df=3):h + C(g, Poly)",
]


@pytest.fixture(params=TERMS)
def both(request):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(N, 4)), columns=list("xyzu"))
    frame = frame.assign(g=rng.choice(list("abcde"), N), h=rng.choice(list("pqr"), N))
    coded = ks.semipar(f"y ~ lo(x) + {request.param}", frame).data.points.linear
    return coded, np.asarray(patsy.dmatrix(request.param, frame))[:, 1:]


@pytest.mark.parametrize(
    "rows",
    [
        slice(None),
        slice(5, None, 3),
        np.arange(N)[::-1] // 2,
        np.arange(N) % 7 > 0,
        np.array([4, 1]),
    ],
)
def test_every_product_is_that_of_the_matrix(both, rows):
    coded, dense = (each[rows] for each in both)
    rng = np.random.default_rng(1)
    beta, w = rng.normal(size=dense.shape[1]), rng.random(len(dense))
    sums = sparse.csr_array(rng.integers(2, size=(3, len(dense))) * w)
    pairs = [
        (np.asarray(coded), dense),
        (list(coded.each()), dense.T),
        (np.asarray(Columns.joined([coded[1:], coded[:1]])), np.roll(dense, -1, axis=0)),
        (coded @ beta, dense @ beta),
        (w @ coded, w @ dense),
        (coded.mean(axis=0), dense.mean(axis=0)),
        (coded.summed(sums), sums @ dense),
        (coded.gram(), dense.T @ dense),
        (coded.gram(w), dense.T * w @ dense),
    ]
    for found, expected in pairs:
        assert_allclose(found, expected, atol=1e-10)
