"""Seeded trials, and the bounds that their number justifies."""

import numpy as np
from scipy import signal, stats

# A window in which a local fit is a global one.
WIDE = {"bandwidth": 1e7}


def least(count, rate=0.95):
    """Return the share of `count` trials that a true `rate` reaches 99 times in 100."""
    return stats.binom.ppf(0.01, count, rate) / count


def most(count, rate=0.05):
    """Return the share of `count` trials that a true `rate` stays within 99 times in 100."""
    return stats.binom.ppf(0.99, count, rate) / count


def share(count, trial):
    return np.mean([trial(np.random.default_rng(seed)) for seed in range(count)], axis=0)


def ar(rng, n, *phi):
    return signal.lfilter([1], [1, *-np.array(phi)], rng.normal(size=n + 100))[100:]


def text(res):
    return " ".join(res.summary().as_text().split())


def widths(res):
    band = res.conf_band()
    return band["upper"] - band["lower"]


def drawn_bins(figure, panel=0):
    """Return the places and the limits of the binned means in a figure."""
    lines = [each for each in figure.axes[panel].collections if hasattr(each, "get_segments")]
    ends = np.array([each for each in lines[0].get_segments() if len(each) == 2])
    return ends[:, 0, 0], ends[:, 0, 1], ends[:, 1, 1]
