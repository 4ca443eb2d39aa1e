"""Save and load models and results as plain, versioned data."""

from __future__ import annotations

import copy
import os
import pickle
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

FORMAT = 1


class Stored:
    """An object that is rebuilt from plain data when pickled, copied or loaded."""

    _kinds: ClassVar[dict[str, type[Stored]]] = {}

    def __init_subclass__(cls) -> None:
        Stored._kinds.setdefault(cls.__name__, cls)

    def _to_state(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        raise NotImplementedError

    def _envelope(self) -> dict[str, Any]:
        return {"format": FORMAT, "kind": type(self).__name__, "state": self._to_state()}

    def __reduce__(self) -> tuple[Any, ...]:
        # Functions are left to the pickler: those of joblib and Dask can send a lambda.
        return restore, (_plain(self._envelope()),)

    def __copy__(self) -> Self:
        return restore(self._envelope())

    def __deepcopy__(self, memo: dict) -> Self:
        return restore(copy.deepcopy(self._envelope(), memo))

    def save(self, path: str | os.PathLike) -> None:
        """Write to a file that `kernstat.load` opens.

        The file holds the rows in use, with the options and the window that was selected.

        Parameters
        ----------
        path : str or path-like
            The file. If saving fails, a file that was there is left whole.
        """
        call = _Call(restore, _plain(self._envelope(), _check_function))
        try:
            _replace(Path(path).resolve(), call)
        except FileNotFoundError:
            raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.") from None
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def restore(envelope: dict[str, Any]) -> Any:
    """Rebuild a model or results from its stored state. Pickles call this; users need not."""
    if envelope["format"] > FORMAT:
        raise ValueError(
            f"This was saved in format {envelope['format']}, by a newer kernstat than this one, "
            f"which reads up to format {FORMAT}. Upgrade kernstat."
        )
    if envelope["kind"] not in Stored._kinds:
        raise ValueError(
            f"This holds a {envelope['kind']}, which is not defined here. Import the module that "
            "defines it, or upgrade kernstat."
        )
    state = envelope["state"]
    if isinstance(state.get("model"), dict):  # Released results hold their model's envelope.
        state = state | {"model": restore(state["model"])}
    return Stored._kinds[envelope["kind"]]._from_state(state)


# Pickles refer to this one public name, so that the code behind it can move.
restore.__module__ = "kernstat"


def load(path: str | os.PathLike) -> Any:
    """Open a model or results that `save` or `pickle` wrote.

    As with pickle, loading can run code: open only files that you trust.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    model or results
    """
    with open(path, "rb") as file:
        try:
            # Other files, such as a CSV, can begin with something that pickle would act on.
            if not file.peek().startswith((pickle.PROTO, pickle.GLOBAL + b"kernstat\n")):
                raise pickle.UnpicklingError("it does not begin as a saved fit does")
            loaded = pickle.load(file)
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(
                f"{path} is truncated, or was not saved by kernstat: {error}"
            ) from None
        except (ImportError, AttributeError) as error:
            raise ValueError(
                f"{path} needs something that cannot be imported here: {error}"
            ) from error
    if not isinstance(loaded, Stored):
        raise ValueError(f"{path} holds a {type(loaded).__name__}, not a kernstat model or fit.")
    return loaded


class _Call:
    """Pickles as a call, and so loads as what the call returns."""

    def __init__(self, function: Callable, *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def _plain(value: Any, check: Callable[[str, Any], None] | None = None, name: str = "") -> Any:
    """Return a state ready to pickle, calling `check` on each function in it, with its key."""
    if isinstance(value, Stored):
        return _Call(restore, _plain(value._envelope(), check))
    if isinstance(value, dict):
        return {key: _plain(item, check, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_plain(item, check, name) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufcmMSU":
        # NumPy's own pickles name private modules, which differ between its versions.
        return _Call(np.ndarray, value.shape, value.dtype.str, bytearray(value.tobytes()))
    if check and callable(value):
        check(name, value)
    return value.item() if isinstance(value, np.generic) else value


def _check_function(name: str, function: Callable) -> None:
    """Refuse a function that another program could not find again."""
    cure = "Define it at the top level of an importable module, or add its values to the data."
    try:
        pickled = pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        raise ValueError(
            f"Cannot save the function {name!r}, which is a lambda or local function. {cure}"
        ) from None
    # Looking in the pickle also finds one that a partial or an object holds.
    if b"__main__" in pickled:
        raise ValueError(
            f"Cannot save the function {name!r}, which only this script defines. {cure}"
        )


def _replace(target: Path, content: Any) -> None:
    """Pickle to a file beside the target, which then takes its place in one step."""
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            pickle.dump(content, file, protocol=5)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
