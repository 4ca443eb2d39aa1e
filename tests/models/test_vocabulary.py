"""Words from other tools are answered with ours."""

import pytest

import kernstat as ks
from tests.kinds import kinds, sample


@kinds()
@pytest.mark.parametrize(
    ("word", "ours"), [("frac", "span"), ("bw", "bandwidth"), ("pweights", "sampling_weights")]
)
def test_keywords(model, word, ours):
    with pytest.raises(TypeError, match=f"Here that is '{ours}'"):
        model(sample(), **{word: 0.5})


@kinds()
def test_robust_errors_and_formulas(model):
    with pytest.raises(ValueError, match="HC1'\\.") as caught:
        model(sample()).fit(cov_type="robust")
    assert "Did you mean" not in str(caught.value)
    with pytest.raises(ValueError, match="offset='z'"):
        model.build(model.template.format(x="x", y="y") + " + offset(z)", sample())
    with pytest.raises(ValueError, match=r"lo\(x\).*ks\.gam|ks\.gam.*lo\(x\)"):
        model.build("y ~ s(x)", sample())


@pytest.mark.parametrize(
    ("build", "formula", "family"),
    [
        (ks.local_glm, "y ~ x", "nb"),
        (ks.gam, "y ~ lo(x)", "nb"),
        (ks.locpoly, "y ~ x", "negativebinomial"),
    ],
)
def test_negative_binomial(build, formula, family):
    with pytest.raises((ValueError, TypeError), match=r"ks\.gam"):
        build(formula, sample(), family=family)
