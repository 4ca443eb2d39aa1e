"""The words that users of R, Stata and statsmodels bring, and what to say to each."""

_SANDWICH = (
    "The default already allows for unequal variances. For Stata's vce(robust), use cov_type='HC1'."
)
_CLUSTER = "Use fit(cov_type='cluster', cov_kwds={'groups': 'id'})."
_NEGATIVE_BINOMIAL = (
    "In ks.gam or ks.local_glm, family='negativebinomial' estimates the dispersion. For a known "
    "one, give family=sm.families.NegativeBinomial(alpha=...)."
)
_QUASI = "Use family={!r}: its default standard errors allow for overdispersion."


def _spread(answers: dict[str, str]) -> dict[str, str]:
    return {word: answer for words, answer in answers.items() for word in words.split()}


# A keyword of ours for each of theirs. It is offered only where it is valid.
FOREIGN_KEYWORDS = _spread(
    {
        "frac f nn": "span",
        "bw bwidth h bws bw_method width": "bandwidth",
        "pweights pweight pw": "sampling_weights",
        "fweights fweight fw": "freq_weights",
        "aweights aweight aw var_weights w": "weights",
        "it iter iterations robust": "robust_iter",
        "deg p order": "degree",
        "df edf k enp_target": "target_df",
        "kern ckertype": "kernel",
        "vce vcov": "cov_type",
        "na_action": "missing",
        "ci se": "band",
        "col colour": "color",
        "lty": "linestyle",
        "nbins x_bins": "bins",
        "scatter": "show_data",
    }
)

# Advice for a word, by the kind of name that was wanted.
ADVICE = {
    "cov_type": _spread(
        {
            "robust sandwich white hetero heteroskedastic hc": _SANDWICH,
            "iid ols classical unadjusted": "Use cov_type='nonrobust'.",
            "clustered crv1 cl": _CLUSTER,
            "newey newey-west neweywest nw": "Use cov_type='HAC'.",
            "bootstrap boot": "For a bootstrap band, use conf_band(method='bootstrap').",
        }
    ),
    "family": _spread(
        {
            "negativebinomial nb negbin nbinomial nbinom nbreg negative_binomial "
            "negative.binomial": _NEGATIVE_BINOMIAL,
            "quasipoisson": _QUASI.format("poisson"),
            "quasibinomial": _QUASI.format("binomial"),
            "logit logistic bernoulli": "Use family='binomial'.",
            "probit": "Use family=sm.families.Binomial(sm.families.links.Probit()).",
            "normal": "Use family='gaussian'.",
            "symmetric": "For the robust fit of R's loess, use ks.loess(..., robust_iter=3).",
        }
    ),
    "kernel": _spread(
        {
            "normal gauss": "Use kernel='gaussian'.",
            "box rectangular rectangle rect": "Use kernel='uniform'.",
            "epan2 epan epa": "Use kernel='epanechnikov'.",
        }
    ),
    "function": _spread(
        {
            "offset": "An offset is a keyword here: offset='z', or exposure='t' for log(t).",
            "s te ti t2": "A smooth term is written lo(x), as in ks.gam('y ~ lo(x) + z', data).",
            "lp": "Write the predictors without lp(), as in ks.locpoly('y ~ x', data).",
            "factor": "A factor is written C(g).",
        }
    ),
    "keyword": _spread(
        {
            "robust": "For robust standard errors see cov_type in fit(), and for a fit that "
            "resists outliers robust_iter.",
            "family": "For a likelihood use ks.local_glm or ks.gam.",
            "cluster clusters": _CLUSTER,
            "level": "The confidence level is 1 - alpha, in the methods of the results.",
        }
    ),
}
