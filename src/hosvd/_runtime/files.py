"""Writing a file or a folder all at once or not at all, and never showing it to more people than it is for."""

import errno
import io
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from hosvd._runtime.signals import stoppable, stopping_point, writing_scope
from hosvd._runtime.typing import PathLike

WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


@contextmanager
def _errors_naming(path: PathLike, written: PathLike) -> Iterator[None]:
    """The system's errors name no file, or the temporary one that is `written`. The user needs the name they gave."""
    try:
        yield
    except OSError as error:
        if error.errno is None or not str(error.filename or written).startswith(str(written)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


class _CheckedFile(io.FileIO):
    """A file that hides its descriptor, so that every byte goes through `write`, which reports failure.

    Given a descriptor, NumPy and Pillow write to it themselves, and miss a disk that fills near the end.
    """

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")

    def write(self, content: Any) -> int:
        stopping_point()
        return super().write(content)


def check_not_read_only(path: PathLike) -> None:
    """A rename asks only for the folder's permission, so the file's own must be looked at."""
    file = Path(path)
    # The superuser may write to anything, but a file that nobody may write to is meant to be kept.
    if file.exists() and not (file.stat().st_mode & WRITE_PERMISSIONS and os.access(file, os.W_OK)):
        problem = "the file is read-only; make it writable, or choose another name"
        raise PermissionError(errno.EACCES, problem, os.fspath(path))


def check_writable(path: PathLike) -> None:
    """Refuse, before any long work, a file that could not be put in place."""
    check_not_read_only(path)
    if not Path(path).resolve().parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(path)!r}: its folder does not exist")


@contextmanager
def atomic_write(path: PathLike, *, private: bool = False) -> Iterator[BinaryIO]:
    """Yield an open file that takes the place of `path` as in `replacing`."""
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device cannot be replaced. A folder raises here.
        with stoppable(), _errors_naming(path, path), io.BufferedWriter(_CheckedFile(path, "wb")) as device:
            yield device
        return
    with replacing(path, private=private) as partial, io.BufferedWriter(_CheckedFile(partial, "r+b")) as file:
        yield file


@contextmanager
def replacing(path: PathLike, *, folder: bool = False, private: bool = False) -> Iterator[Path]:
    """Yield an empty file or folder to fill, which takes the place of `path` only once it is complete and on disk.

    It gets the permissions of what it replaces. If there is nothing, it gets the usual ones or, if `private`, is for
    its owner alone. The block is a `writing_scope`, so long work in it must pass a `stopping_point` now and then.
    """
    check_writable(path)
    target = Path(path).resolve()
    # A rename is atomic only within one folder.
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    old = partial.with_suffix(".old")
    allowed = 0o700 if private or target.exists() else 0o777
    with writing_scope(), _errors_naming(path, partial):
        partial.mkdir(allowed) if folder else partial.touch(allowed & 0o666, exist_ok=False)
        try:
            yield partial
            _finish(partial, target)
            stopping_point(last=True)
            if folder and target.is_dir():  # a rename cannot replace a folder
                target.rename(old)
            os.replace(partial, target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
            for leftover in partial, old:
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)


def _files(path: Path) -> Iterator[Path]:
    """The file itself, or all files in the folder."""
    return filter(Path.is_file, path.rglob("*") if path.is_dir() else [path])


def _finish(partial: Path, target: Path) -> None:
    """Bring the new files to the disk, which may only now turn out to be full, and let the old readers in."""
    old_member = next(_files(target), None) if target.is_dir() else None
    for file in _files(partial):
        stopping_point()
        with open(file, "r+b") as written:
            os.fsync(written.fileno())
        if old_member:
            _copy_access(old_member, file)
    if target.exists():
        _copy_access(target, partial)


def _copy_access(old: Path, new: Path) -> None:
    """Give `new` the owner, group, permissions and access list of `old`, as far as this user may."""
    before = old.stat()
    if hasattr(os, "chown"):
        for owner, group in (-1, before.st_gid), (before.st_uid, -1):
            with suppress(OSError):
                os.chown(new, owner, group)
    if new.stat().st_gid == before.st_gid:
        shutil.copystat(old, new)
        os.utime(new)
    else:  # Another group must not gain the old one's rights, so it gets those of everybody.
        new.chmod(before.st_mode & 0o707 | (before.st_mode & 0o007) << 3)
