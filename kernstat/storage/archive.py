"""The file since format 2: a zip of JSON and arrays that ends in its own checksum."""

from __future__ import annotations

import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

from numpy.lib.format import read_array, write_array

from kernstat.common.arrays import Array

MAGIC = b"PK\x03\x04"
_STATE = "state.json"
_SEAL = b"kernstat crc32 %08x"
_SEAL_SIZE = len(_SEAL % 0)
_BLOCK = 1 << 18


def write(target: Path, tree: Any, arrays: dict[str, Array]) -> None:
    """Write a file beside the target, which then takes its place in one step."""
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x+b") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                archive.comment = _SEAL % 0
                # A bare ZipInfo has a fixed date, so that one fit always gives the same bytes.
                text = json.dumps(tree, allow_nan=False, separators=(",", ":"))
                archive.writestr(zipfile.ZipInfo(_STATE), text)
                for name, array in arrays.items():
                    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                        write_array(member, array, allow_pickle=False)
            file.write(_seal(file))
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def read(file: BinaryIO) -> tuple[Any, dict[str, Array]]:
    """Return the tree and the arrays of a file, none of whose bytes has changed."""
    if _seal(file) != file.read():
        raise zipfile.BadZipFile("its checksum does not match")
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for name in set(archive.namelist()) - {_STATE}:
            with archive.open(name) as member:
                arrays[name] = read_array(member, allow_pickle=False)
        return json.loads(archive.read(_STATE)), arrays


def _seal(file: BinaryIO) -> bytes:
    """Return what a file's last bytes should be, and move to them.

    A zip's own checksums leave out its headers and its directory.
    """
    size, crc = file.seek(0, os.SEEK_END) - _SEAL_SIZE, 0
    file.seek(0)
    for start in range(0, size, _BLOCK):
        crc = zlib.crc32(file.read(min(_BLOCK, size - start)), crc)
    file.seek(max(size, 0))
    return _SEAL % crc
