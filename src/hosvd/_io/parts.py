"""Reading on several processes, each of which takes one part of a FROSTT file."""

import io
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, TextIO

import numpy as np
from scipy.sparse import coo_array

from hosvd._io.entries import read_frostt
from hosvd._io.simulation.array import FileArray
from hosvd._io.text import TextFile
from hosvd._runtime.typing import PathLike, Shape
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._data import LocalBlock
from hosvd.distributed._sharding.tensor import regrouped


def read_share(
    comm: Communicator, read: Callable[[], Any], text: PathLike | None, read_box: Callable[[], Any]
) -> Any:
    """This process's share of the tensor that `read` gives whole. All processes must call this together.

    If the file `text` is plain FROSTT, that is what `read_box` gives. Each process opens data that stays on disk.
    Any other data is the root's alone.
    """
    is_root = comm.process == 0
    if comm.broadcast(is_root and text is not None and is_plain_frostt(text)):
        return read_box()
    x = read() if is_root else None
    is_on_disk = comm.broadcast(isinstance(x, np.memmap | FileArray))
    return read() if is_on_disk and not is_root else x


class _FileSection(io.FileIO):
    def __init__(self, path: PathLike, start: int, stop: int) -> None:
        super().__init__(path)
        self.seek(start)
        self.stop = stop

    def readinto(self, buffer: Any) -> int | None:
        return super().readinto(memoryview(buffer)[: self.stop - self.tell()])


def _text_between(path: PathLike, start: int, stop: int) -> TextIO:
    return io.TextIOWrapper(io.BufferedReader(_FileSection(path, start, stop)), "utf-8-sig", "replace")


class TextPart(TextFile):
    """The lines that begin in one of `count` equal runs of a file's bytes. Errors give a line's number in the file."""

    def __init__(self, path: PathLike, index: int, count: int) -> None:
        super().__init__(path, zipped=False)
        size, bounds = os.path.getsize(path), []
        with open(path, "rb") as file:
            for at in size * index // count, size * (index + 1) // count:
                file.seek(max(at - 1, 0))
                bounds.append(at and at - 1 + len(file.readline()))
        self.path, (self.start, stop) = path, bounds
        self.open = lambda: _text_between(path, self.start, stop)
        self.rewind()

    def error(self, line: int, problem: str) -> ValueError:
        with _text_between(self.path, 0, self.start) as before:
            return super().error(line + sum(1 for _ in before), problem)


def is_plain_frostt(path: PathLike) -> bool:
    """Whether a file is uncompressed text that begins with numbers. Only such a file can be entered in the middle."""
    if not os.path.isfile(path):
        return False
    with closing(TextFile(path, zipped=False)) as text:
        if "\0" in text.text.read(1 << 10):
            return False
        text.rewind()
        first = next(filter(None, map(str.split, text.lines())), [""])[0]
    return first[:1].isdecimal()


def read_part(
    comm: Communicator, path: PathLike, index_base: int | Sequence[int] | None, shape: Shape | None
) -> coo_array:
    """The entries of this process's lines, in their order, with the shape of the whole tensor. All must call this."""
    sizes = comm.all_gather(os.path.getsize(path))
    if len(set(sizes)) > 1:
        raise ValueError(
            f"{os.fspath(path)!r} has different sizes on different processes: give all the same file"
        )
    with (
        closing(TextFile(path, zipped=False)) as text,
        closing(TextPart(path, comm.process, comm.size)) as part,
    ):
        return read_frostt(comm, text, text.next_fields("its first entry"), part, index_base, shape)


def own_box(comm: Communicator, entries: coo_array) -> LocalBlock | None:
    """This process's box of the tensor, given the `entries` of its lines. All processes must call this together.

    Lines may come in any order, and entries at the same coordinates belong together. So the processes trade entries
    once, which leaves each with a box that holds about equally many.
    """
    piece = regrouped(comm, entries)
    if piece is None:
        return None
    return LocalBlock(piece.entries, [cut.start for cut in piece.region], entries.shape)
