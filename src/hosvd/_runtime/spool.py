"""Bytes that may be too many for memory, and so stay in a file until they are read."""

import os
import tempfile
import threading
import weakref
from typing import IO, Any, NamedTuple

from hosvd._runtime.typing import PathLike

BYTES_IN_MEMORY = 64 << 20


class SharedFile:
    """An open file that any thread or forked process may read. It is closed once nothing refers to it."""

    def __init__(self, file: IO[bytes], path: str | None = None) -> None:
        self.file, self.path, self._lock = file, path, threading.Lock()
        weakref.finalize(self, file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened_again, (self.path,)

    def __getitem__(self, span: slice) -> bytes:
        if hasattr(os, "pread"):
            return os.pread(self.file.fileno(), span.stop - span.start, span.start)
        with self._lock:
            self.file.seek(span.start)
            return self.file.read(span.stop - span.start)


def _opened_again(path: str) -> SharedFile:
    return SharedFile(open(path, "rb"), path)


class ByteRange(NamedTuple):
    source: bytes | memoryview | SharedFile
    start: int
    size: int

    @classmethod
    def of(cls, content: bytes | memoryview) -> "ByteRange":
        return cls(content, 0, len(content))

    def within(self, start: int, size: int) -> "ByteRange":
        if not 0 <= start <= start + size <= self.size:
            raise ValueError("it has fewer bytes than its header says")
        return ByteRange(self.source, self.start + start, size)

    def read(self) -> bytes | memoryview:
        content = self.source[self.start : self.start + self.size]
        if len(content) < self.size:
            raise ValueError("its file has been cut short since it was opened")
        return content

    def __reduce__(self) -> tuple[Any, ...]:
        """A named file is opened again, as it is by dask's workers. Other bytes are copied."""
        if isinstance(self.source, SharedFile) and self.source.path:
            return ByteRange, tuple(self)
        return ByteRange.of, (bytes(self.read()),)


class Spool:
    """Keeps the first bytes in memory, and the rest in a temporary file in `folder`."""

    def __init__(self, folder: PathLike | None = None) -> None:
        self.folder, self.size = folder, 0
        self._overflow: SharedFile | None = None

    def append(self, content: bytes) -> ByteRange:
        self.size += len(content)
        if self.size <= BYTES_IN_MEMORY:
            return ByteRange.of(content)
        self._overflow = self._overflow or SharedFile(tempfile.TemporaryFile(dir=self.folder))  # noqa: SIM115
        file = self._overflow.file
        start = file.seek(0, os.SEEK_END)
        file.write(content)
        file.flush()
        return ByteRange(self._overflow, start, len(content))
