"""Read a pickle of a fit without running it.

Unpickling only records the calls that the file asks for. Those on a short list are then made.
"""

from __future__ import annotations

import pickle
from typing import Any, BinaryIO, ClassVar

import numpy as np

from kernstat.storage import trust
from kernstat.storage.migration import upgrade
from kernstat.storage.tree import distribution

# Other files, such as a CSV, can begin with something that pickle would act on.
MAGIC = (pickle.PROTO, pickle.GLOBAL + b"kernstat\n")


class _Record:
    """A call that was not made. Each name in the file becomes a subclass."""

    path: ClassVar[tuple[str, str]]
    arguments: tuple
    state: Any = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        if cls.path == ("copy_reg", "_reconstructor"):  # How protocols 0 and 1 make an instance.
            return arguments[0]()
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *items: Any) -> None:
        """Ignore items that the pickle adds: no call that `_call` allows takes any."""

    __setitem__ = append = __call__ = _ignore


class _Recorder(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(
            "Record", (_Record,), {"path": (module.replace("__builtin__", "builtins"), name)}
        )


def read(file: BinaryIO) -> dict[str, Any]:
    """Return the envelope in a pickle, in format 2 or later."""
    record = _Recorder(file).load()
    if not isinstance(record, _Record) or record.path != ("kernstat", "restore"):
        held = record.path[1] if isinstance(record, _Record) else type(record).__name__
        raise ValueError(f"It holds a {held}, not a kernstat model or fit.")
    return _revive(upgrade(*record.arguments))


def _revive(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _revive(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)([item if type(item) is str else _revive(item) for item in value])
    if isinstance(value, type) and issubclass(value, _Record):
        return trust.find(*value.path)
    return _call(value) if isinstance(value, _Record) else value


def _call(record: _Record) -> Any:
    state = record.state
    match (*record.path, *record.arguments):
        case "numpy", "ndarray", shape, str(dtype), content:
            # Unlike ndarray itself, frombuffer will not take bytes for pointers to objects.
            return np.frombuffer(_revive(content), dtype).reshape(shape)
        case "builtins", "bytearray" | "bytes", *content:
            return bytearray(*_revive(content))
        case "_codecs", "encode", str(text), "latin1":
            return text.encode("latin1")
        case (
            "numpy.core.multiarray" | "numpy._core.multiarray",
            "scalar",
            _Record() as dtype,
            content,
        ):
            return np.frombuffer(_revive(content), dtype.state[1] + dtype.arguments[0]).item()
        case "statsmodels.genmod.families.links", "CDFLink":
            from statsmodels.genmod.families.links import CDFLink

            return CDFLink(_revive(state["dbn"]))
        # SciPy's private classes are only recognised, since they may have moved.
        case "scipy.stats._distn_infrastructure", "rv_continuous_frozen":
            return _revive(state["dist"])(*_revive(state["args"]), **_revive(state["kwds"]))
        case "scipy.stats._continuous_distns", str(name) if name == f"{state['name']}_gen":
            return distribution(state["name"])
    raise trust.refusal(".".join(record.path))
