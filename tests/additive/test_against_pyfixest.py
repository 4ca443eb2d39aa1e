"""Absorbed effects without a smooth, against pyfixest's stored output."""

import json

import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from tests.reference.pyfixest import STORED, panel

CASES = [case for case in json.loads(STORED.read_text()) if case["errors"] not in ("iid", "HC1")]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, [*case.values()][:5])))
def test_coefficients_and_clustered_errors(case):
    data, groups = panel(case["singletons"]), case["errors"].split(" + ")
    model = ks.gam(case["formula"], data, family=case["family"], weights=case["weights"])
    res = model.fit("cluster", {"groups": groups})
    assert_allclose(res.params, case["params"], rtol=1e-6)
    assert_allclose(res.bse, case["bse"], rtol=1e-6)
    if case["family"] == "gaussian":
        assert_allclose(res.pvalues, case["pvalues"], rtol=1e-4)
