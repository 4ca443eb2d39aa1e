"""Quantile curves beside qgam's, their shares of held-out rows, and the coverage of their bands.

real: cross-validated check loss over qgam's, for each "file.csv:y:x" given. It needs Rscript with
qgam, and caches its answers in the temporary folder.
coverage: how often the default 95% band covers, under skewed errors of changing spread.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import kernstat as ks
from tests.simulations.additive import FOLDS, run, run_r, show

LEVELS = (0.1, 0.5, 0.9)
# Each is a centre, a spread, the errors' distribution, and the predictor's.
DESIGNS = {
    "sine, gamma": (lambda x: np.sin(2 * np.pi * x), lambda x: 0.2 + 0.6 * x, stats.gamma(3), None),
    "line, lognormal": (lambda x: 2 * x, lambda x: np.exp(1.5 * x), stats.lognorm(0.6), None),
    "growth, exponential": (lambda x: np.log(x + 0.1), lambda x: 0.3 + x * x, stats.expon(), None),
    "root, exponential": (lambda x: 4 * x**0.5, lambda x: 0.3 + x * x, stats.expon(), None),
    "bump, chi2": (
        lambda x: 4 * np.exp(-30 * (x - 0.4) ** 2),
        lambda x: 0.3 + 0.2 * np.sin(5 * x),
        stats.chi2(4),
        stats.beta(2, 3),
    ),
}


def real_row(source, most):
    path, y, x = source.rsplit(":", 2)
    frame = pd.read_csv(path)[[y, x]].set_axis(["y", "x"], axis=1).dropna()
    frame = frame.sample(min(len(frame), most), random_state=0, ignore_index=True)
    frame["part"] = frame.index % FOLDS
    size = min(20 if len(frame) > 500 else 10, frame.x.nunique() - 3)
    fit = f"qgam::mqgam(y ~ s(x, k = {size}), d[d$part != k, ], c{LEVELS})"
    predict = f"sapply(c{LEVELS}, function(q) qgam::qdo(m, q, predict, newdata = d[d$part == k, ]))"
    loop = f"capture.output(m <- {fit}); out[d$part == k, ] <- {predict}"
    theirs = run_r(
        f"out <- matrix(0, nrow(d), 3); for (k in unique(d$part)) {{{loop}}}; out", frame
    )
    ours = pd.concat(
        ks.quantreg("y ~ x", frame[frame.part != k]).fit(LEVELS).predict(rows)
        for k, rows in frame.groupby("part")
    ).sort_index()
    q, y = np.array(LEVELS), frame[["y"]].to_numpy()
    ours_loss, their_loss = (
        ((y - f) * (q - (y < f))).mean(0) for f in (ours.values, theirs.values)
    )
    # The largest distance of a share from q in any fifth of x, in standard errors.
    fifths = pd.DataFrame(y < ours.values).groupby(frame.x.rank(method="first") * 5 // (len(y) + 1))
    worst = np.abs((fifths.mean() - q) / np.sqrt(q * (1 - q) / (len(y) / 5))).max(axis=None)
    ratios = dict(zip(LEVELS, ours_loss / their_loss, strict=True))
    return {"data": Path(path).stem, "n": len(y), **ratios, "worst share": worst}


def real(options):
    rows = run(options, real_row, [(each, options.most) for each in options.data])
    table = pd.DataFrame(rows).set_index("data")
    show("Cross-validated check loss over qgam's", table.round(3))
    print(f"Geometric mean {stats.gmean(table[list(LEVELS)], axis=None):.4f}")


def covers(name, n, seed):
    (centre, spread, errors, design), rng = DESIGNS[name], np.random.default_rng([seed, len(name)])
    x = (design or stats.uniform()).rvs(n, random_state=rng)
    y = centre(x) + spread(x) * errors.rvs(n, random_state=rng)
    found = {}
    for q in LEVELS:
        band = ks.quantreg("y ~ x", {"x": x, "y": y}).fit(q).conf_band()
        truth = centre(band.x) + spread(band.x) * errors.ppf(q)
        found[q] = truth.between(band.lower, band.upper).all()
    return found


def coverage(options):
    seeds = range(options.seed, options.seed + options.samples)
    rows = {
        name: pd.DataFrame(run(options, covers, [(name, options.rows, s) for s in seeds])).mean()
        for name in DESIGNS
    }
    show(f"95% bands, n = {options.rows}, {options.samples} samples", pd.DataFrame(rows).T.round(3))


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.simulations.quantiles", description=__doc__
    )
    parser.add_argument("study", choices=["real", "coverage"])
    parser.add_argument("data", nargs="*", help="file.csv:y:x")
    parser.add_argument("--most", type=int, default=4000, help="rows taken from a file")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=-1)
    options = parser.parse_args()
    {"real": real, "coverage": coverage}[options.study](options)


if __name__ == "__main__":
    main()
