"""The default density beside Sheather and Jones': ``python -m tests.simulations.densities``."""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

import kernstat as ks

SAMPLES, STEP = 200, np.arange
# Marron and Wand (1992): the weights, means and standard deviations of each mixture.
MIXTURES = [
    ([1], [0], [1]),
    ([0.2, 0.2, 0.6], [0, 0.5, 13 / 12], [1, 2 / 3, 5 / 9]),
    ([1 / 8] * 8, 3 * ((2 / 3) ** STEP(8) - 1), (2 / 3) ** STEP(8)),
    ([2 / 3, 1 / 3], [0, 0], [1, 0.1]),
    ([0.1, 0.9], [0, 0], [1, 0.1]),
    ([0.5, 0.5], [-1, 1], [2 / 3] * 2),
    ([0.5, 0.5], [-1.5, 1.5], [0.5, 0.5]),
    ([0.75, 0.25], [0, 1.5], [1, 1 / 3]),
    ([0.45, 0.45, 0.1], [-1.2, 1.2, 0], [0.6, 0.6, 0.25]),
    ([0.5] + [0.1] * 5, np.r_[0, STEP(5) / 2 - 1], [1] + [0.1] * 5),
    ([0.49] * 2 + [1 / 350] * 7, np.r_[-1, 1, (STEP(7) - 3) / 2], [2 / 3] * 2 + [0.01] * 7),
    (
        np.r_[0.5, 2.0 ** (1 - STEP(-2, 3)) / 31],
        np.r_[0, STEP(-2, 3) + 0.5],
        np.r_[1, 2.0 ** -STEP(-2, 3) / 10],
    ),
    (
        [0.46] * 2 + [1 / 300] * 3 + [7 / 300] * 3,
        np.r_[-1, 1, -STEP(1, 4) / 2, STEP(1, 4) / 2],
        [2 / 3] * 2 + [0.01] * 3 + [0.07] * 3,
    ),
    (2.0 ** (5 - STEP(6)) / 63, (65 - 96 * 0.5 ** STEP(6)) / 21, 32 / 63 / 2.0 ** STEP(6)),
    (
        [2 / 7] * 3 + [1 / 21] * 3,
        np.r_[(12 * STEP(3) - 15) / 7, 2 * STEP(8, 11) / 7],
        [2 / 7] * 3 + [1 / 21] * 3,
    ),
]


class Mixture:
    def __init__(self, *parts):
        self.weights, self.means, self.sds = map(np.array, parts)

    def pdf(self, x):
        return stats.norm.pdf(x[:, None], self.means, self.sds) @ self.weights

    def rvs(self, n, random_state):
        part = random_state.choice(len(self.means), n, p=self.weights / self.weights.sum())
        return random_state.normal(self.means[part], self.sds[part])


TRUTHS = {
    **{f"mixture {j}": (Mixture(*parts), (-4, 4)) for j, parts in enumerate(MIXTURES, 1)},
    "exponential": (stats.expon(), (-1, 8)),
    "uniform": (stats.uniform(), (-0.3, 1.3)),
    "beta(1, 3)": (stats.beta(1, 3), (-0.2, 1.2)),
    "beta(2, 5)": (stats.beta(2, 5), (-0.2, 1.2)),
    "lognormal": (stats.lognorm(1), (-1, 15)),
}


def study(name, n):
    (truth, ends), rng = TRUTHS[name], np.random.default_rng([n, *name.encode()])
    at, found = np.linspace(*ends, 3000), []
    density = truth.pdf(at)
    for _ in range(SAMPLES):
        x = truth.rvs(n, random_state=rng)
        fits = [ks.KernelDensity(x, bandwidth=each).fit() for each in ("auto", "plugin")]
        band = fits[0].conf_band()
        covered = band["lower"].le(inside := truth.pdf(band["x"].values)) & band["upper"].ge(inside)
        found.append([*(((res.pdf(at) - density) ** 2).sum() for res in fits), covered.all()])
    ours, theirs, coverage = np.mean(found, axis=0)
    return {"truth": name, "n": n, "error ratio": ours / theirs, "band": coverage}


if __name__ == "__main__":
    rows = Parallel(-1)(delayed(study)(name, n) for name in TRUTHS for n in (200, 5000))
    table = pd.DataFrame(rows).set_index(["truth", "n"]).unstack().loc[list(TRUTHS)]
    print(table.round(2))
    print(np.exp(np.log(table["error ratio"]).groupby(lambda name: "mixture" in name).mean()))
