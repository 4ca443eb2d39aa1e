"""Time a script's first fit, summary and band, with compiled code on the disk and without.

The wait is the part of the time without it that the compiler takes.
"""

import argparse
import warnings
from functools import partial

import statsmodels.api as sm

import kernstat as ks

from . import data
from .timing import duration, in_new_process, print_header, print_row, seconds_compiling

LONGEST_WAIT = 3.0
PROBIT = sm.families.Binomial(sm.families.links.Probit())

MODELS = {
    "locpoly": lambda frame: ks.locpoly("y ~ x", frame).fit(),
    "robust": lambda frame: ks.locpoly("y ~ x", frame, robust_iter=3).fit(),
    "semipar": lambda frame: ks.semipar("y ~ lo(x) + z + g", frame).fit(),
    "factor": lambda frame: ks.locpoly("y ~ x + g", frame).fit(),
    "surface": lambda frame: ks.locpoly("y ~ x + z", frame).fit(),
    "three": lambda frame: ks.locpoly("y ~ x + z + v", frame).fit(),
    "probit": lambda frame: ks.local_glm("I(y > 1) ~ x", frame, family=PROBIT).fit(),
    "logit-surface": lambda frame: ks.local_glm("I(y > 1) ~ x + z", frame, family="binomial").fit(),
    "gam": lambda frame: ks.gam("y ~ lo(x) + lo(z) + v | g", frame).fit(),
    "quantreg": lambda frame: ks.quantreg("y ~ x", frame).fit(0.9),
    "kde": lambda frame: ks.kde("~ y", frame).fit(),
    "kde-joint": lambda frame: ks.kde("~ x + y", frame).fit(),
    "rd": lambda frame: ks.rd("y ~ x", frame, cutoff=0.5).fit(),
}


def job(name, frame):
    with warnings.catch_warnings(action="ignore"):
        res = MODELS[name](frame)
        str(res.summary())
        if name not in ("rd", "kde-joint"):
            res.conf_band(**({"term": "lo(x)"} if name == "gam" else {}))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.first", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rows", nargs="+", type=int, default=[10**4, 10**5])
    parser.add_argument("--design", choices=data.DESIGNS, default="uniform")
    args = parser.parse_args()
    print_header("Model", "Rows", "Code on disk", "Empty cache", "Wait", "Target", "Result")
    for n in args.rows:
        frame = data.mixed(n, args.design)
        for name in args.models:
            call = partial(job, name, frame)
            stored, empty = in_new_process(call, stored=True), in_new_process(call, stored=False)
            wait = in_new_process(call, stored=False, measure=seconds_compiling)
            times = map(duration, (stored, empty, wait, LONGEST_WAIT))
            print_row(name, f"{n:,}", *times, "met" if wait <= LONGEST_WAIT else "missed")


if __name__ == "__main__":
    main()
