"""A sample with two curves, a linear term, and a response of each kind."""

import numpy as np
import pandas as pd


def curve(x):
    return np.sin(2 * np.pi * x)


def sample(n=400, seed=0):
    rng = np.random.default_rng(seed)
    x, other, null = rng.random((3, n))
    u, z = (x + 2 * other) / 3, rng.normal(size=n)
    eta = curve(x) + u**2 + 0.3 * z
    factors = {"g": rng.choice([*"abc"], n), "unit": np.arange(n) // 10, "w": rng.integers(1, 4, n)}
    responses = {
        "y": eta + rng.normal(0, 0.5, n),
        "event": 1 * (eta > rng.logistic(size=n)),
        "count": rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
        "size": rng.gamma(3, np.exp(eta) / 3),
    }
    return pd.DataFrame({"x": x, "u": u, "z": z, "null": null} | factors | responses)
