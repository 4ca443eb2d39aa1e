"""One smooth beside many linear terms, or beside a factor of many levels."""

from functools import partial

import numpy as np
import pandas as pd

import kernstat as ks

from . import data
from .peers import RPeer


def curve(n, frequency):
    """Lognormal x, and a sine. In its tail, 30 basis functions follow one of frequency 2, not 8."""
    frame = data.curve(n, "lognormal")
    x = frame["x"]
    return frame.assign(y=frame["y"] - np.sin(8 * x) + np.sin(frequency * x))


def with_numbers(n, design, count, frequency=2):
    """A lognormal curve, and `count` lognormal columns that follow its x a little."""
    rng, frame = np.random.default_rng(4), curve(n, frequency)
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()
    columns = {f"z{j}": rng.lognormal(0, 0.7, n) + 0.2 * x for j in range(count)}
    y = sum((0.1 * column for column in columns.values()), y)
    return pd.DataFrame({"x": x, "y": y, **columns}, copy=False)


def with_levels(n, design, count, frequency=2):
    """A lognormal curve, and the factor g with `count` levels of unequal sizes."""
    rng, frame = np.random.default_rng(4), curve(n, frequency)
    g = (count * rng.random(n) ** 2).astype(int)
    return frame.assign(g=g, y=frame["y"] + rng.normal(size=count)[g])


def whole_job(frame, variant, model, terms):
    res = model(f"y ~ lo(x) + {terms}", frame).fit()
    return str(res.summary()), res.conf_band()


def jobs(job):
    """Return the jobs by name, given their class."""
    found = {}
    for n, numbers, levels in ((300_000, 30, 100), (10**6, 49, 200)):
        names = " + ".join(f"z{j}" for j in range(numbers))
        kinds = {
            f"{numbers} numbers": (names, "", partial(with_numbers, count=numbers)),
            f"{levels} levels": (
                "C(g)",
                "d$g <- factor(d$g); ",
                partial(with_levels, count=levels),
            ),
        }
        sharp = partial(with_levels, count=levels, frequency=8)
        kinds[f"{levels} levels sharp"] = (*kinds[f"{levels} levels"][:2], sharp)
        for kind, (terms, first, make) in kinds.items():
            call = (
                f"local({{{{{first}m <- bam(y ~ s(x, k = 30) + {terms.replace('C(g)', 'g')}, "
                "data = d, discrete = TRUE); at <- d[rep(1, 401), ]; at$x <- grid$x; "
                "list(summary(m), predict(m, at, se.fit = TRUE))}})"
            )
            for name in ("semipar", "gam"):
                found[f"{name}-{kind.replace(' ', '-')}"] = job(
                    f"{name}, one smooth and {kind}: select, summary and band",
                    n,
                    partial(whole_job, model=getattr(ks, name), terms=terms),
                    (RPeer("mgcv bam", "mgcv", call),),
                    2,
                    make_data=make,
                    gigabytes=1.5 if n == 10**6 else None,
                )
    return found
