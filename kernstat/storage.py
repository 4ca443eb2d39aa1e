"""Save and load models and results as plain, versioned data."""

from __future__ import annotations

import copy
import os
import pickle
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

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
        envelope = self._envelope()
        _check_functions(envelope, portable=False)
        return restore, (envelope,)

    def __deepcopy__(self, memo: dict) -> Self:
        return restore(copy.deepcopy(self._envelope(), memo))

    def save(self, path: str | os.PathLike) -> None:
        """Write to a file that `kernstat.load` opens.

        Parameters
        ----------
        path : str or path-like
            The file. If saving fails, a file that was there is left whole.
        """
        envelope, target = self._envelope(), Path(path).resolve()
        _check_functions(envelope, portable=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("xb") as file:
                pickle.dump(_Packed(envelope), file, protocol=5)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                partial.chmod(target.stat().st_mode)
            os.replace(partial, target)
        except FileNotFoundError:
            raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.") from None
        finally:
            partial.unlink(missing_ok=True)


class _Packed:
    """Pickles as the object whose envelope it holds."""

    def __init__(self, envelope: dict[str, Any]) -> None:
        self.envelope = envelope

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self.envelope,)


def restore(envelope: dict[str, Any]) -> Any:
    """Rebuild a model or results from its stored state. Pickles call this; users need not."""
    if envelope["format"] > FORMAT:
        raise ValueError(
            f"This was saved in format {envelope['format']}, by a newer kernstat than this one, "
            f"which reads up to format {FORMAT}. Upgrade kernstat."
        )
    return Stored._kinds[envelope["kind"]]._from_state(envelope["state"])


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
            loaded = pickle.load(file)
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(
                f"{path} is truncated, or was not saved by kernstat: {error}"
            ) from None
        except (ImportError, AttributeError) as error:
            raise ValueError(
                f"{path} needs something that cannot be imported here: {error}"
            ) from None
    if not isinstance(loaded, Stored):
        raise ValueError(f"{path} holds a {type(loaded).__name__}, not a kernstat model or fit.")
    return loaded


def _check_functions(state: Any, portable: bool) -> None:
    """Refuse functions that cannot be found again, in another program if `portable`."""
    for key, value in state.items():
        if key == "functions":
            for name, function in value.items():
                _check_function(name, function, portable)
        elif isinstance(value, dict):
            _check_functions(value, portable)


def _check_function(name: str, function: Callable, portable: bool) -> None:
    cure = "Define it at the top level of an importable module, or add its values to the data."
    if portable and getattr(function, "__module__", None) == "__main__":
        raise ValueError(
            f"Cannot save the function {name!r}, which only this script defines. {cure}"
        )
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        raise ValueError(
            f"Cannot store the function {name!r}: a lambda or local function cannot be pickled. {cure}"
        ) from None
