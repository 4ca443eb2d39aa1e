"""What a file may name without being trusted."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_UFUNCS = " ".join(name for name, value in vars(np).items() if isinstance(value, np.ufunc))
# None of these opens a file, evaluates text, or looks up a name that it is given. That leaves
# out patsy's Q, which formulas resolve without calling it.
_SAFE = {
    "builtins": "abs bool dict float int len list max min pow range round sorted str sum tuple",
    "datetime": "date datetime timedelta",
    "math": "ceil cos e exp floor inf log log10 log1p log2 nan pi pow sin sqrt tan tau",
    "numpy": f"""{_UFUNCS} all amax amin any arange around array asarray average bool_ clip
        column_stack cumprod cumsum datetime64 diff digitize e float32 float64 full_like geomspace
        inf int32 int64 interp isclose isin linspace logspace max mean median min nan nan_to_num
        nanmax nanmean nanmedian nanmin nanpercentile nanquantile nanstd nansum nanvar ones_like
        percentile pi polyval prod ptp quantile round searchsorted select sinc std sum timedelta64
        unique var where zeros_like""",
    "pandas": """Categorical Timedelta Timestamp cut isna notna qcut to_datetime to_numeric
        to_timedelta""",
    "patsy.builtins": """ContrastMatrix Diff Helmert I Poly Sum Treatment bs cc center cr scale
        standardize te""",
}
SAFE = {module: frozenset(names.split()) for module, names in _SAFE.items()}
# Where those are defined, which differs between versions.
_HOMES = {
    r"numpy\._?core(\._multiarray_umath)?": "numpy",
    r"pandas\.(core|_libs)\..*": "pandas",
    r"patsy(\..*)?": "patsy.builtins",
}
# Off by default, so that whatever is decoded late, or in another thread, is checked.
_TRUSTED = ContextVar("trusted", default=False)


class UntrustedError(ValueError):
    """A file needs something that could run its author's code."""


@contextmanager
def trusting(trusted: bool) -> Iterator[None]:
    """Set whether what is rebuilt within, in this thread, may run any code."""
    token = _TRUSTED.set(trusted)
    try:
        yield
    finally:
        _TRUSTED.reset(token)


def rebuild_own(build: Callable[[Any], T], state: Any) -> T:
    """Return ``build(state)``, with trust, for the state of an object that is already in memory.

    That object may have come from a file. So `build` must decode at once all that could need
    trust, and an object's state must decode to nothing more than the object holds.
    """
    with trusting(True):
        return build(state)


def is_trusted() -> bool:
    """Return whether what is being rebuilt may run any code."""
    return _TRUSTED.get()


def refusal(what: str) -> UntrustedError:
    """Return the error for a file that uses `what`."""
    return UntrustedError(
        f"It uses {what}, which could run any code. If you trust its author, open it with "
        "ks.load(path, trusted=True)."
    )


def not_found(error: Exception) -> ValueError:
    """Return the error for a file that names something which has gone."""
    return ValueError(f"It needs something that cannot be imported here: {error}")


def require_trust(what: str) -> None:
    """Refuse `what` if it comes from a file that is not trusted."""
    if not is_trusted():
        raise refusal(what)


def find(module: str, name: str = "") -> Any:
    """Import a module, or a name in it. Only those in `SAFE` need no trust."""
    home = next((home for path, home in _HOMES.items() if re.fullmatch(path, module)), module)
    if name in SAFE.get(home, ()):
        module = home
    elif name or module not in (*SAFE, "patsy"):
        require_trust(f"{module}.{name}" if name else f"the module {module}")
    try:
        return reduce(getattr, name.split(".") if name else [], importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise not_found(error) from error
