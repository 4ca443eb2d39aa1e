"""The default's error on curves that no one smoothness suits, beside mgcv's on the same samples.

``python -m tests.simulations.uneven`` needs ``Rscript``, as peers.py does. No constant was tuned
on these curves.
"""

import itertools

import numpy as np
import pandas as pd
from scipy import stats

from tests.simulations.peers import in_r, measures, ours

CURVES = {
    "saturation": lambda x: 4 * x / (0.03 + x),
    "ringing": lambda x: 3 * np.exp(-7 * x) * np.sin(35 * x),
    "pulse": lambda x: 3 * stats.lognorm.pdf(x, 0.35, scale=0.15) / 8,
    "melting": lambda x: x + 1.5 * np.tanh(25 * (x - 0.75)),
    "notch": lambda x: np.cos(2 * x) - 2 * np.exp(-(((x - 0.3) / 0.03) ** 2)),
    "runaway": lambda x: 4 * x**15,
}
SIZES, SAMPLES, NOISE = (300, 3000), 25, 0.25


def compare(name, n):
    rng, grid = np.random.default_rng([n, *name.encode()]), np.linspace(0.02, 0.98, 201)
    x = rng.random((SAMPLES, n))
    samples = np.stack([x, CURVES[name](x) + rng.normal(0, NOISE, x.shape)], axis=1)
    found = np.array([ours(*each, grid) for each in samples]), in_r("mgcv", samples, grid)
    own, peer = (measures(limits, CURVES[name](grid)) for limits in found)
    return {"error": own["mse"] / peer["mse"], "band": own["band"], "mgcv's band": peer["band"]}


if __name__ == "__main__":
    table = pd.DataFrame({key: compare(*key) for key in itertools.product(CURVES, SIZES)}).T
    print(table.round(2), f"Error over mgcv's: {stats.gmean(table.error):.2f}", sep="\n")
    print(table.drop(columns="error").mean().round(2).to_string())
