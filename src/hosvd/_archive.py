"""The model file: a pickle-free `.npz` of named arrays, and a JSON header with kind and version."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hosvd._runtime.files import atomic_write
from hosvd._runtime.typing import Array, PathLike

FORMAT_VERSION = 1
HEADER = "hosvd"


@dataclass(frozen=True)
class Archive:
    """What a model stores: `fields` are JSON values, `arrays` hold no Python objects."""

    kind: str
    fields: Mapping[str, Any]
    arrays: Mapping[str, Array]


def write_archive(path: PathLike, archive: Archive) -> None:
    header = {"version": FORMAT_VERSION, "kind": archive.kind, "fields": dict(archive.fields)}
    arrays: dict[str, Any] = {HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8), **archive.arrays}
    if any(array.dtype.hasobject for array in arrays.values()):
        raise TypeError("a model file cannot hold arrays of Python objects")
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def read_archive(path: PathLike) -> Archive:
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as members:
                header = json.loads(members[HEADER].tobytes())
                version, kind, fields = int(header["version"]), header["kind"], header["fields"]
                arrays = {key: members[key] for key in members.files if key != HEADER}
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{name} is not a model saved by hosvd, or is damaged ({error})") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}; this release reads up to {FORMAT_VERSION}: upgrade hosvd"
        )
    return Archive(kind, fields, arrays)
