"""Force the compiled engines, or plain NumPy, whatever the size of a job."""

from unittest import mock

from kernstat.smoothers.backend import Engine


def engine(compiled):
    return mock.patch.object(Engine, "suits", lambda *_: compiled)


def by_both(call):
    """Return the result of ``call`` with compiled code, and in plain NumPy."""
    results = []
    for compiled in (True, False):
        with engine(compiled):
            results.append(call())
    return results
