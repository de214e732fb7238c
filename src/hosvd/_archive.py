"""The model file: a pickle-free `.npz` of named arrays, and a JSON header with kind and version."""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hosvd._runtime.files import atomic_write
from hosvd._runtime.typing import Array, PathLike

FORMAT_VERSION = 2
HEADER = "hosvd"
# In a zip file: where the first member's name stands, and what opens each record of the directory.
FIRST_NAME_AT, DIRECTORY_RECORD = 30, b"PK\x01\x02"
MOST_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # the methods that NumPy writes


@dataclass(frozen=True)
class Archive:
    """What a model stores: `fields` are JSON values, `arrays` hold no Python objects."""

    kind: str
    fields: Mapping[str, Any]
    arrays: Mapping[str, Array]


def write_archive(path: PathLike, archive: Archive, *, private: bool = False) -> None:
    header = {"version": FORMAT_VERSION, "kind": archive.kind, "fields": dict(archive.fields)}
    arrays: dict[str, Any] = {HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8), **archive.arrays}
    if any(array.dtype.hasobject for array in arrays.values()):
        raise TypeError("a model file cannot hold arrays of Python objects")
    with atomic_write(path, private=private) as file:
        np.savez(file, **arrays)


def read_member(members: zipfile.ZipFile, name: str) -> Array:
    """One array of a `.npz` file, which must fill its member exactly.

    `numpy.load` stops where the array's header says, and zipfile compares the checksum only at the member's
    end. A damaged size or type would thus give a wrong array unnoticed, or ask for any amount of memory.
    """
    npy, info = np.lib.format, members.getinfo(name)
    # The members lie before the directory.
    if info.file_size > members.start_dir * MOST_EXPANSION.get(info.compress_type, math.inf):
        raise ValueError(f"{name} claims more bytes than the file can hold")
    with members.open(name) as member:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        )
        shape, _, dtype = read_header(member)
        if dtype.hasobject:
            raise ValueError(f"{name} holds Python objects")
        if member.tell() + math.prod(shape) * dtype.itemsize != info.file_size:
            raise ValueError(f"the size of {name} does not fit its shape {shape} and type {dtype}")
        member.seek(0)
        array: Array = npy.read_array(member)
    return array


def is_archive(path: PathLike) -> bool:
    """Whether the file is meant to be a model. Either end of it shows that, so one may be damaged."""
    header = f"{HEADER}.npy"
    with open(path, "rb") as file:
        start = file.read(FIRST_NAME_AT + len(header))
        if start.startswith(b"PK") and start[FIRST_NAME_AT:] == header.encode():
            return True
        try:
            return header in zipfile.ZipFile(file).namelist()
        except Exception:  # zipfile raises errors of many types
            return False


def _read_arrays(members: zipfile.ZipFile) -> dict[str, Array]:
    # A damaged length in the directory makes zipfile take the next records for remarks, and lose their arrays.
    if any(DIRECTORY_RECORD in member.extra + member.comment for member in members.infolist()):
        raise ValueError("its directory is damaged")
    arrays = {name.removesuffix(".npy"): read_member(members, name) for name in members.namelist()}
    # An empty array takes no bytes, however long its other modes are said to be.
    if any(not array.size and max(array.shape) > members.start_dir for array in arrays.values()):
        raise ValueError("an empty array has an impossible shape")
    return arrays


def read_archive(path: PathLike) -> Archive:
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as members:
                members.getinfo(f"{HEADER}.npy")  # refuses other files before their arrays are read
                arrays = _read_arrays(members)
            header = json.loads(arrays.pop(HEADER).tobytes())
            version, kind, fields = header["version"], header["kind"], header["fields"]
            if (type(version), type(kind), type(fields)) != (int, str, dict) or version < 1:
                raise ValueError("its header lacks a proper version, kind or fields")
        except MemoryError:
            raise
        except Exception as error:  # zipfile, its decompressors, NumPy and json raise errors of a dozen types
            raise ValueError(f"{name} is not a model saved by hosvd, or is damaged ({error})") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}; this release reads up to {FORMAT_VERSION}: upgrade hosvd"
        )
    if version == 1 and kind != "tags":  # which knew only least squares without shrinkage
        fields = fields | {"shrinkage": False} | ({} if kind == "tucker" else {"loss": "squares"})
        arrays["objective"] = arrays.get("relative_error", np.array(math.nan))
    return Archive(kind, fields, arrays)
