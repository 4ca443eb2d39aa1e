"""Force the compiled engines, or plain NumPy, whatever the size of a job."""

from unittest import mock

import kernstat as ks
from kernstat.smoothers.backend import Engine
from tests.kinds import sample

# Each compiles one of the two engines, which take about equally long.
FIRST_FITS = [
    lambda: ks.locpoly("y ~ x", sample(n=2000), span=0.3).fit().fittedvalues,
    lambda: ks.local_glm("y ~ x + z", sample(n=2000), family="gamma", span=0.3).fit().fittedvalues,
]


def engine(compiled):
    return mock.patch.object(Engine, "suits", lambda *_: compiled)


def by_both(call):
    """Return the result of ``call`` with compiled code, and in plain NumPy."""
    results = []
    for compiled in (True, False):
        with engine(compiled):
            results.append(call())
    return results
