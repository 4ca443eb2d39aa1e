"""The coverage of a discontinuity's default interval, and the size and power of its tests.

Run ``python -m tests.simulations.discontinuity``. rdrobust is run beside it, if it is installed.
"""

import argparse
import importlib.util
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import signal

import kernstat as ks

# Calonico, Cattaneo and Titiunik's (2014) three means: the coefficients below 0 and above it.
MEANS = {
    "Lee": ([0.48, 1.27, 7.18, 20.21, 21.54, 7.33], [0.52, 0.84, -3.0, 7.99, -9.01, 3.56]),
    "Ludwig-Miller": (
        [3.71, 2.3, 3.28, 1.45, 0.23, 0.03],
        [0.26, 18.49, -54.81, 74.3, -45.02, 9.83],
    ),
    "curved Lee": (
        [0.48, 1.27, -3.59, 14.147, 23.694, 10.995],
        [0.52, 0.84, -0.3, -2.397, -0.901, 3.56],
    ),
    "line": ([0.0, 0.5], [0.1, 0.5]),
}
NOISE = 0.1295
# Means that no polynomial fits, each with a jump of 0.1.
CURVES = {
    "sine": lambda x: 0.4 * np.sin(4 * x + 0.5),
    "root": lambda x: np.sign(x) * (np.sqrt(np.abs(x) + 0.2) - 0.2**0.5),
    "logistic": lambda x: 0.6 / (1 + np.exp(-8 * x - 2)),
}


def outcome(rng, x, name):
    if name in CURVES:
        y = CURVES[name](x) + 0.1 * (x >= 0) + NOISE * rng.normal(size=len(x))
        return pd.DataFrame({"x": x, "y": y}), 0.1
    below, above = (np.polyval(each[::-1], x) for each in MEANS[name])
    y = np.where(x < 0, below, above) + NOISE * rng.normal(size=len(x))
    return pd.DataFrame({"x": x, "y": y}), MEANS[name][1][0] - MEANS[name][0][0]


def continuous(rng, name, n=500):
    return outcome(rng, 2 * rng.beta(2, 4, n) - 1, name)


def whole(rng, name, values, n, shocks=0.0):
    score = rng.integers(values, size=n) - values // 2
    data, truth = outcome(rng, score / (values // 2), name)
    return data.assign(x=score, y=data["y"] + shocks * rng.normal(size=values)[score]), truth


def skewed(rng, name, n):
    """A score of about 30 whole numbers, most of them below the cutoff."""
    score = np.floor(16 * (2 * rng.beta(2, 4, n) - 1))
    data, truth = outcome(rng, score / 16, name)
    return data.assign(x=score), truth


def binary(rng, n=10000):
    x = rng.integers(-12, 13, n)
    return pd.DataFrame({"x": x, "y": rng.random(n) < 0.2 * np.exp(x / 12) + 0.1 * (x >= 0)}), 0.1


def random_mean(rng, n):
    """A new smooth mean on each side, and 20 to 40 values, in every draw."""
    half = rng.integers(10, 21)
    x = rng.integers(-half, half, n)
    u, side, waves = x / half, 1 * (x >= 0), np.arange(1, 7)[:, None]
    sizes, phases = rng.normal(size=(2, 6, 2)) * [[[0.4]], [[9]]]
    terms = sizes[:, side] / waves * (np.sin(waves * u + phases[:, side]) - np.sin(phases[:, side]))
    return pd.DataFrame({"x": x, "y": terms.sum(axis=0) + NOISE * rng.normal(size=n)}), 0


def fuzzy(rng, jump, n=1000):
    x, u = rng.uniform(-1, 1, n), rng.normal(size=n)
    t = 1.0 * (u < -0.5 + 0.3 * x + jump * (x >= 0))
    return pd.DataFrame({"x": x, "t": t, "y": t + np.sin(2 * x) + u + 0.3 * rng.normal(size=n)}), 1


def clustered(rng, count=30):
    data, truth = continuous(rng, "line", 1500)
    g = rng.integers(count, size=len(data))
    shocks = NOISE * rng.normal(size=(count, 2))[g, 1 * (data["x"] >= 0)]
    return data.assign(g=g, y=data["y"] + shocks), truth


def dummies(rng, levels=50):
    data, truth = continuous(rng, "line", 1000)
    state = rng.integers(levels, size=len(data))
    return data.assign(state=state, y=data["y"] + NOISE * rng.normal(size=levels)[state]), truth


def series(rng, rho, n=700):
    x = np.arange(n) - n // 2
    noise = signal.lfilter([1], [1, -rho], rng.normal(size=n + 50))[50:]
    return pd.DataFrame({"x": x, "y": 2 * np.sin(x / 200) + (x >= 0) + noise}), 1


STUDIES = {
    "continuous": {name: partial(continuous, name=name) for name in list(MEANS)[:3]},
    "whole": {
        f"{name}, {values} values, n = {n}": partial(whole, name=name, values=values, n=n)
        for name in MEANS | CURVES
        for values, n in [(20, 1000), (20, 20000), (40, 5000)]
    }
    | {"line, 30 values with shocks": partial(whole, name="line", values=30, n=5000, shocks=0.03)},
    "skewed": {
        f"{name}, skewed score, n = {n}": partial(skewed, name=name, n=n)
        for name in list(MEANS)[:3]
        for n in (500, 10000)
    }
    | {"binary response, 25 values": binary},
    # No constant of the method was chosen on these.
    "random": {f"random means, n = {n}": partial(random_mean, n=n) for n in (500, 5000, 50000)},
    "fuzzy": {f"first stage {each}": partial(fuzzy, jump=each) for each in (0.1, 0.5, 2.0)},
    "dependent": {
        "30 clusters": clustered,
        "50 dummies": dummies,
        **{f"series, rho = {rho}": partial(series, rho=rho) for rho in (0.0, 0.6)},
    },
}
SCORES = {
    "beta": lambda rng, n: 2 * rng.beta(2, 4, n) - 1,
    "normal": lambda rng, n: rng.normal(0.5, 1, n),
    "lognormal": lambda rng, n: rng.lognormal(size=n) - 1.5,
    "whole numbers": lambda rng, n: np.rint(rng.normal(2, 6, n)),
    "copies": lambda rng, n: np.repeat(rng.normal(0.5, 1, n // 2), 2),
    "hundredths": lambda rng, n: np.round(rng.normal(0.3, 1, n), 2),
}


def ours(data):
    model = ks.rd("y ~ x" + " + C(state)" * ("state" in data), data, treatment=data.get("t"))
    res = model.fit("cluster", {"groups": "g"}) if "g" in data else model.fit()
    return res.conf_int().to_numpy()[0]


def theirs(data):
    from rdrobust import rdrobust

    data = data.astype(float)
    covs = pd.get_dummies(data["state"], drop_first=True, dtype=float) if "state" in data else None
    covs = None if covs is None else covs.to_numpy()
    try:
        out = rdrobust(data["y"], data["x"], fuzzy=data.get("t"), cluster=data.get("g"), covs=covs)
    except Exception:
        return np.full(2, np.nan)
    return out.ci.to_numpy()[2]


def coverage(make, methods, reps, seed):
    draws = (make(np.random.default_rng([seed, rep])) for rep in range(reps))
    errors = np.array([[method(data) - truth for method in methods] for data, truth in draws])
    for low, high in errors.transpose(1, 2, 0):
        length = np.nanmean(high - low) if np.isfinite(low).all() else np.nanmedian(high - low)
        failed = f" ({np.isnan(low).sum()} failed)" * bool(np.isnan(low).any())
        yield f"{np.mean((low <= 0) & (high >= 0)):.3f}{failed} | {length:.3g}"


def rejections(score, n, moved, reps, seed):
    """How often the density test rejects, when a share of the rows just below move above."""
    count = 0
    for rep in range(reps):
        rng = np.random.default_rng([seed, rep])
        x = score(rng, n)
        x = np.where((x < 0) & (rng.random(n) < moved * np.exp(-np.abs(x) / x.std() * 3)), -x, x)
        res = ks.RegressionDiscontinuity(rng.normal(size=n), x).fit()
        count += res.test_density().pvalue < 0.05
    return f"{count / reps:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=[*STUDIES, "density"])
    parser.add_argument("--reps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--alone", action="store_true", help="leave rdrobust out")
    args = parser.parse_args()
    methods = [ours] if args.alone or not importlib.util.find_spec("rdrobust") else [ours, theirs]
    warnings.simplefilter("ignore")
    for study in args.studies:
        for name, make in STUDIES.get(study, {}).items():
            print("|", " | ".join([name, *coverage(make, methods, args.reps, args.seed)]), "|")
        for name, score in SCORES.items() if study == "density" else ():
            cases = [(500, 0), (10000, 0), (10000, 0.2)]
            cells = [rejections(score, *case, args.reps, args.seed) for case in cases]
            print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main()
