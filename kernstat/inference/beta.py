"""The beta distribution as a family, which statsmodels does not have."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special
from statsmodels.genmod.families import Family, links

from kernstat.common.arrays import Array
from kernstat.inference.family import Response


class Beta(Family):
    """Proportions with a mean μ, under the logit link, and a variance μ(1 - μ) / (1 + `precision`).

    The likelihood is linear in logit y, and not in y, so statsmodels' GLM does not maximise it.
    """

    links = (links.Logit,)

    def __init__(self, link: Any = None, precision: float = 1.0, check_link: bool = True) -> None:
        self.precision = precision
        super().__init__(link or links.Logit(), self._variance, check_link)

    def _variance(self, mu: Array) -> Array:
        return mu * (1 - mu) / (1 + self.precision)

    def loglike_obs(self, endog: Array, mu: Array, var_weights: Any = 1, scale: Any = 1) -> Array:
        """Return each row's log-likelihood, times its weight over a typical row's, `scale`."""
        a, b = self.precision * mu, self.precision * (1 - mu)
        logs = (a - 1) * np.log(endog) + (b - 1) * np.log1p(-endog)
        return var_weights / scale * (logs - special.betaln(a, b))

    def _resid_dev(self, endog: Array, mu: Array) -> Array:
        # A row's likelihood is greatest at a mean between y and 1/2, which scoring finds.
        response = Response(self)
        eta = special.logit((self.precision * endog + 0.5) / (self.precision + 1))
        for _ in range(50):
            eta = eta + (step := response.linearise(endog, eta)[1].clip(-1, 1))
            if np.abs(step).max() < 1e-4:
                break
        return 2 * (self.loglike_obs(endog, special.expit(eta)) - self.loglike_obs(endog, mu))
