"""The model file: a pickle-free `.npz` of named arrays, and a JSON header with kind and version."""

import io
import json
import math
import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from hosvd._runtime.files import atomic_write
from hosvd._runtime.spool import BYTES_IN_MEMORY, ByteRange, SharedFile
from hosvd._runtime.typing import Array, File, PathLike

FORMAT_VERSION = 3
HEADER, CODED = "hosvd", "coded"
# In a zip file: where the first member's name stands, and what opens each record of the directory.
FIRST_NAME_AT, DIRECTORY_RECORD = 30, b"PK\x01\x02"
MOST_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # the methods that NumPy writes


@dataclass(frozen=True)
class Archive:
    """What a model stores: `fields` are JSON values, `arrays` hold no Python objects.

    The `coded` bytes of compressed data make one more array, which need never be in memory at once. They are written
    from any number of ranges, and read as one.
    """

    kind: str
    fields: Mapping[str, Any]
    arrays: Mapping[str, Array]
    coded: Sequence[ByteRange] | None = None


class Saveable(ABC):
    """A model or compressed data, which `hosvd.load` rebuilds from its archive."""

    @abstractmethod
    def _to_archive(self) -> Archive: ...

    def save(self, path: File) -> None:
        """Write it to a pickle-free `.npz` file, which `hosvd.load` opens in this and every later release.

        Parameters
        ----------
        path : str, path-like or file object
            The file, named exactly so, or open for writing bytes. A named one that exists is replaced only once the new
            one is complete.

        Raises
        ------
        OSError
            If the file cannot be written, or is read-only. An older file is then kept.
        TypeError
            If a label is of a class that only pickle could store.

        See Also
        --------
        load : Open the file.
        write_tensor : Write a CP model for the Tensor Toolbox or GenTen.

        Examples
        --------
        >>> import hosvd
        >>> hosvd.CPD(1).fit([[1, 2], [2, 4]]).save("model.npz")
        >>> hosvd.load("model.npz").rank
        1
        """
        write_archive(path, self._to_archive())


def is_name(file: object) -> bool:
    return isinstance(file, str | bytes | os.PathLike)


def describe_file(file: Any) -> str:
    """For messages."""
    name = file if is_name(file) else getattr(file, "name", None)
    return repr(os.fspath(name)) if is_name(name) else "the file"  # type: ignore[arg-type]


def check_file_object(file: Any, method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(
            f"path must be the name of a file, or a file that is open in binary mode, got {file!r}"
        )


def write_archive(path: Any, archive: Archive, *, private: bool = False) -> None:
    """`path` is a `File`."""
    header = {"version": FORMAT_VERSION, "kind": archive.kind, "fields": dict(archive.fields)}
    arrays = {HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8), **archive.arrays}
    if any(array.dtype.hasobject for array in arrays.values()):
        raise TypeError("a model file cannot hold arrays of Python objects")
    if not is_name(path):
        check_file_object(path, "write")
    opened = atomic_write(path, private=private) if is_name(path) else nullcontext(_Forward(path))
    with opened as file, zipfile.ZipFile(file, "w") as members:  # type: ignore[call-overload]
        for name, array in arrays.items():
            info = zipfile.ZipInfo(f"{name}.npy")
            if name == HEADER and archive.coded is not None:  # beside compressed data, its size matters
                info.compress_type = zipfile.ZIP_DEFLATED
            with members.open(info, "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array(member, np.asanyarray(array), allow_pickle=False)
        if archive.coded is not None:
            size = sum(piece.size for piece in archive.coded)
            with members.open(zipfile.ZipInfo(f"{CODED}.npy"), "w", force_zip64=size > 2**30) as member:
                np.lib.format.write_array_header_1_0(
                    member, {"descr": "|u1", "fortran_order": False, "shape": (size,)}
                )
                for piece in archive.coded:
                    member.write(piece.read())


class _Forward:
    """A caller's file, hidden from zipfile's seeks: one that appends or compresses claims to seek, and cannot."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def write(self, content: bytes) -> int:
        rest = memoryview(content).cast("B")
        while rest:  # an unbuffered file may take only some
            rest = rest[self.file.write(rest) or len(rest) :]
        return len(content)

    def flush(self) -> None:
        getattr(self.file, "flush", bool)()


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


def _read_arrays(members: zipfile.ZipFile, left: str | None) -> dict[str, Array]:
    """All but the member that is `left` in the file."""
    # A damaged length in the directory makes zipfile take the next records for remarks, and lose their arrays.
    if any(DIRECTORY_RECORD in member.extra + member.comment for member in members.infolist()):
        raise ValueError("its directory is damaged")
    arrays = {
        name.removesuffix(".npy"): read_member(members, name) for name in members.namelist() if name != left
    }
    # An empty array takes no bytes, however long its other modes are said to be.
    if any(not array.size and max(array.shape) > members.start_dir for array in arrays.values()):
        raise ValueError("an empty array has an impossible shape")
    return arrays


def _coded_in_file(members: zipfile.ZipFile, file: IO[bytes]) -> ByteRange | None:
    """Where the coded bytes lie, if they are many, and have the checksums for each part that came with format 3."""
    info = members.NameToInfo.get(f"{CODED}.npy")
    if not info or info.compress_type != zipfile.ZIP_STORED or info.file_size <= BYTES_IN_MEMORY:
        return None
    if json.loads(read_member(members, f"{HEADER}.npy").tobytes())["version"] < 3:
        return None
    file.seek(info.header_offset + FIRST_NAME_AT - 4)  # the lengths of the member's name and remarks
    start = file.seek(int(np.frombuffer(file.read(4), "<u2").sum()), os.SEEK_CUR)
    np.lib.format.read_magic(file)
    np.lib.format.read_array_header_1_0(file)
    kept = SharedFile(open(os.dup(file.fileno()), "rb"), os.path.abspath(file.name))  # noqa: SIM115
    return ByteRange(kept, file.tell(), start + info.file_size - file.tell())


def read_archive(path: Any) -> Archive:
    """`path` is a `File`. One that is open is read in full, since its owner may close it."""
    name = describe_file(path)
    with ExitStack() as stack:
        if is_name(path):
            file: IO[bytes] = stack.enter_context(open(path, "rb"))
        else:
            check_file_object(path, "read")
            file = path if getattr(path, "seekable", bool)() else io.BytesIO(path.read())
        try:
            with zipfile.ZipFile(file) as members:
                members.getinfo(f"{HEADER}.npy")  # refuses other files before their arrays are read
                coded = _coded_in_file(members, file) if is_name(path) else None
                arrays = _read_arrays(members, coded and f"{CODED}.npy")
            if CODED in arrays:
                if arrays[CODED].dtype != np.uint8 or arrays[CODED].ndim != 1:
                    raise ValueError("its coded data is not a row of bytes")
                coded = ByteRange.of(arrays.pop(CODED).data)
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
    return Archive(kind, fields, arrays, coded and [coded])
