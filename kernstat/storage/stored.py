"""Objects that are rebuilt from their state when they are loaded, unpickled or copied."""

from __future__ import annotations

import os
import pickle
from io import BufferedReader
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.validation import flag
from kernstat.exceptions import unsupported
from kernstat.storage import archive, pickles, trust
from kernstat.storage.migration import current_state, upgrade
from kernstat.storage.tree import READERS, Leaf, decode, describe, describe_distribution, encode

FORMAT = 3


class Stored:
    """An object that is rebuilt from plain data when pickled, copied or loaded.

    A subclass implements `_to_state` and `_from_state`. Its state may nest dicts, lists, tuples,
    arrays and other stored objects. Files know it by the name of its class.
    """

    _kinds: ClassVar[dict[str, type[Stored]]] = {}

    def __init_subclass__(cls) -> None:
        Stored._kinds.setdefault(cls.__name__, cls)

    def _to_state(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (_envelope(self, _pickled),)

    def __copy__(self) -> Self:
        return trust.rebuild_own(self._from_state, self._to_state())

    def _without_rows(self) -> Stored:
        raise ValueError(
            f"A {type(self).__name__} cannot be saved without its rows. remove_data is for the "
            "results of a regression, a density or a discontinuity."
        )

    def save(self, path: str | os.PathLike, remove_data: bool = False) -> None:
        """Write to a file that `kernstat.load` opens.

        The file holds the rows in use, with the options and the window that was selected.

        Parameters
        ----------
        path : str or path-like
            The file. If saving fails, a file that was there is left whole.
        remove_data : bool, default False
            Leave the rows out of the results, which then open as `CompactResults` or the like.
        """
        stored = self._without_rows() if flag("remove_data", remove_data) else self
        arrays: dict[str, Array] = {}
        names: dict[int, str] = {}

        def leaf(value: Any, key: str) -> Any:
            if _is_plain_array(value):
                # An array that the state holds twice is written once.
                arrays[name := names.setdefault(id(value), f"{len(arrays)}.npy")] = value
                return {"$array": name}
            if node := _public(value, leaf):
                return node
            tag, parts = describe(value, key)
            return {tag: encode(parts, leaf, key, exact=True)}

        try:
            tree = _envelope(stored, leaf)
        except RecursionError:
            raise ValueError("Cannot save a function's object that refers to itself.") from None
        try:
            archive.write(Path(path).resolve(), tree, arrays)
        except FileNotFoundError:
            raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.") from None
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


class Rowless(Stored):
    """Results that were saved without their rows, and are built from a state alone.

    The constructor unpacks it all at once, while it is known whether the file is trusted.
    """

    _state: dict[str, Any]

    def _without_rows(self) -> Self:
        return self

    def _to_state(self) -> dict[str, Any]:
        return self._state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state)  # type: ignore[call-arg]


class StoredWithoutRows(Stored):
    """Results whose rows are in a Dask frame, and so are left out of files, pickles and copies."""

    def save(self, path: str | os.PathLike, remove_data: bool = True) -> None:
        """Write a file that holds no rows, and that `kernstat.load` opens without Dask.

        Parameters
        ----------
        path : str or path-like
            The file.
        remove_data : bool, default True
            The rows are always left out.
        """
        if not remove_data:
            unsupported("Saving the rows", "Leave remove_data out")
        self._without_rows().save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._without_rows().__reduce__()

    def __copy__(self) -> Any:
        return self._without_rows()


def load(path: str | os.PathLike, trusted: bool = False) -> Any:
    """Open a model or results that `save` or `pickle` wrote.

    Parameters
    ----------
    path : str or path-like
        The file.
    trusted : bool, default False
        Let the file import and run any code. Without it, a formula, bandwidth or link may use
        only arithmetic and the transforms of NumPy, pandas and patsy.

    Returns
    -------
    model or results

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved fit, or needs ``trusted=True``.
    """
    with open(path, "rb") as file, trust.trusting(flag("trusted", trusted)):
        try:
            return _read(file)
        except ValueError as error:
            raise ValueError(f"Cannot open {path}. {error}") from error
        except (ImportError, Warning):
            raise
        except Exception as error:  # Bytes without a checksum can fail in any way.
            raise ValueError(
                f"{path} is damaged or truncated, or was not saved by kernstat: {error}"
            ) from error


def restore(envelope: dict[str, Any]) -> Any:
    """Rebuild a model or results from its stored state. Pickles call this; users need not."""
    # Unpickling can already run any code. `load` does not come this way without trust.
    with trust.trusting(True):
        return _build(upgrade(envelope), {})


# Pickles refer to this one public name, so that the code behind it can move.
restore.__module__ = "kernstat"


def _read(file: BufferedReader) -> Any:
    if file.peek().startswith(archive.MAGIC):
        return _build(*archive.read(file))
    if not file.peek().startswith(pickles.MAGIC):
        raise pickle.UnpicklingError("it does not begin as a saved fit does")
    try:
        envelope = pickles.read(file)
    except trust.UntrustedError:
        if not trust.is_trusted():
            raise
        file.seek(0)
        try:
            return pickle.load(file)
        except (ImportError, AttributeError) as error:
            raise trust.not_found(error) from error
    return _build(envelope, {})


def _build(envelope: dict[str, Any], arrays: dict[str, Array]) -> Any:
    if envelope["format"] > FORMAT:
        raise ValueError(
            f"This was saved in format {envelope['format']}, by a newer kernstat than this one, "
            f"which reads up to format {FORMAT}. Upgrade kernstat."
        )
    readers: dict[str, Any] = {**READERS, "$array": arrays.__getitem__, "$stored": _instance}
    return _instance(decode(envelope, readers))


def _instance(envelope: dict[str, Any]) -> Any:
    if envelope["kind"] not in Stored._kinds:
        raise ValueError(
            f"This holds a {envelope['kind']}, which is not defined here. Import the module that "
            "defines it, or upgrade kernstat."
        )
    return Stored._kinds[envelope["kind"]]._from_state(current_state(envelope))


def _envelope(stored: Stored, leaf: Leaf) -> dict[str, Any]:
    state = encode(stored._to_state(), leaf)
    return {"format": FORMAT, "kind": type(stored).__name__, "state": state}


def _public(value: Any, leaf: Leaf) -> dict[str, Any] | None:
    """Return the node of a stored object or of a distribution, which names nothing private."""
    if isinstance(value, Stored):
        return {"$stored": _envelope(value, leaf)}
    parts = describe_distribution(value)
    return {"$distribution": encode(parts, leaf)} if parts else None


def _is_plain_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biufcmMSU"


def _pickled(value: Any, key: str) -> Any:
    if _is_plain_array(value):
        return _PickledArray(value)
    # Functions are left to the pickler: those of joblib and Dask can send a lambda.
    return _public(value, _pickled) or value


class _PickledArray:
    """NumPy's own pickles name private modules, which differ between its versions."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        array = self.array
        return np.ndarray, (array.shape, array.dtype.str, bytearray(array.tobytes()))
