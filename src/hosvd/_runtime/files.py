"""Writing a file all at once or not at all."""

import errno
import io
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from hosvd._runtime.typing import PathLike

WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


@contextmanager
def _errors_naming(path: PathLike) -> Iterator[None]:
    """The system's errors name no file, or our temporary one. The user needs the name that they gave."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


class _CheckedFile(io.FileIO):
    """A file that hides its descriptor, so that every byte goes through `write`, which reports failure.

    Given a descriptor, NumPy and Pillow write to it themselves, and miss a disk that fills near the end.
    """

    def __init__(self, path: PathLike, mode: str, destination: PathLike) -> None:
        self.destination = destination
        with _errors_naming(destination):
            super().__init__(path, mode)

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")

    def write(self, content: Any) -> int:
        with _errors_naming(self.destination):
            return super().write(content)

    def sync(self) -> None:
        with _errors_naming(self.destination):
            os.fsync(super().fileno())


def check_not_read_only(path: PathLike) -> None:
    """A rename asks only for the folder's permission, so the file's own must be looked at."""
    file = Path(path)
    # The superuser may write to anything, but a file that nobody may write to is meant to be kept.
    if file.is_file() and not (file.stat().st_mode & WRITE_PERMISSIONS and os.access(file, os.W_OK)):
        problem = "the file is read-only; make it writable, or choose another name"
        raise PermissionError(errno.EACCES, problem, os.fspath(path))


def check_writable(path: PathLike) -> None:
    """Refuse, before any long work, a file that could not be put in place."""
    check_not_read_only(path)
    if not Path(path).resolve().parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(path)!r}: its folder does not exist")


def partial_name(target: Path) -> Path:
    """An unused name in the same folder, from which a rename is atomic."""
    return target.with_name(f".{secrets.token_hex(8)}.partial")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is complete and on disk."""
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device cannot be replaced. A folder raises here.
        with io.BufferedWriter(_CheckedFile(path, "wb", path)) as device:
            yield device
        return
    check_writable(path)
    target = Path(path).resolve()
    partial = partial_name(target)
    unbuffered = _CheckedFile(partial, "xb", path)
    try:
        with io.BufferedWriter(unbuffered) as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            unbuffered.sync()
        with _errors_naming(path):
            os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
