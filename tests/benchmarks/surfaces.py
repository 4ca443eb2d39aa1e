"""Time default surfaces beside mgcv's bam, and alone on a million rows.

Run ``python -m tests.benchmarks.surfaces``, with the names of any jobs to pick.
"""

import multiprocessing
import sys

import numpy as np
import pandas as pd

import kernstat as ks

from .data import DESIGNS, VARIANTS
from .peers import RPeer, SkippedError
from .timing import best_time, duration, peak_gigabytes, print_header, print_row, seconds

NAMES = "xzwuvt"
BESIDE_BAM = {
    "bam2": ("x + z", "te(x, z, k = 12)"),
    "bam3": ("x + z + w", "te(x, z, w, k = 6)"),
    "bam-factor": ("x + C(g)", "factor(g) + s(x, by = factor(g), k = 20)"),
}
ALONE = {
    **{f"axes{d}": {"terms": " + ".join(NAMES[:d])} for d in range(2, 7)},
    "levels": {"terms": "x + C(level)"},
    "clusters": {"terms": "x + z", "clustered": True},
    "ties2": {"terms": "x + z", "digits": 2},
    "ties3": {"terms": "x + z + w", "digits": 2},
    "logit2": {"terms": "x + z", "binary": True},
    "logit3": {"terms": "x + z + w", "binary": True},
    "logit-factor": {"terms": "x + C(g)", "binary": True},
}


def frame_for(n, terms, digits=16):
    """Lognormal predictors, of which the first three have an effect if the model names them."""
    rng = np.random.default_rng(0)
    numeric = [name for name in terms.split(" + ") if name in NAMES]
    frame = pd.DataFrame({name: DESIGNS["lognormal"](rng, n).round(digits) for name in numeric})
    x, z, w = (frame.get(name, 0.0) for name in "xzw")
    mean = np.sin(4 * np.sqrt(x)) + np.cos(2 * np.log1p(z)) * np.log1p(3 * x) + np.sqrt(w)
    for name, count in (("g", 5), ("level", 200), ("cluster", 1000)):
        frame[name] = rng.integers(count, size=n)
        mean += frame[name] / count * (f"C({name})" in terms)
    odds = mean - 1 > rng.logistic(size=n)
    return frame.assign(y=mean + rng.normal(0, 0.5, n), event=1.0 * odds)


def default_job(frame, terms, clustered=False, binary=False):
    if binary:
        model = ks.local_glm(f"event ~ {terms}", frame, family="binomial")
    else:
        model = ks.locpoly(f"y ~ {terms}", frame)
    res = model.fit("cluster", {"groups": "cluster"}) if clustered else model.fit()
    return str(res.summary()), res.conf_band()


def beside_bam(terms, smooth):
    frame = frame_for(300_000, terms)
    call = (
        f"list(summary(m <- bam(y ~ {smooth}, data = d, discrete = TRUE)), "
        "predict(m, d[1:625, ], se.fit = TRUE))"
    )
    ours = best_time(lambda: default_job(frame, terms))
    try:
        theirs = RPeer("mgcv bam", "mgcv", call).time(frame, VARIANTS["base"])
    except SkippedError as reason:
        return duration(ours), f"bam skipped ({reason})", "2x"
    return duration(ours), f"bam {duration(theirs)}, {theirs / ours:.2f}x", "2x"


def alone(terms, digits=16, **options):
    default_job(frame_for(30_000, "x + z"), "x + z", **options)
    frame = frame_for(1_000_000, terms, digits)
    spent = seconds(lambda: default_job(frame, terms, **options))
    return duration(spent), f"{peak_gigabytes():.2f} GB", "5 s, 1.5 GB"


def main():
    print_header("Job", "kernstat time", "Peer or memory", "Target")
    for name in sys.argv[1:] or [*BESIDE_BAM, *ALONE]:
        if name in BESIDE_BAM:
            print_row(name, *beside_bam(*BESIDE_BAM[name]))
            continue
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            print_row(name, *pool.apply(alone, (), ALONE[name]))


if __name__ == "__main__":
    main()
