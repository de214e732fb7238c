"""The one class for dense arrays that are not in memory, whatever holds or computes their values."""

import functools
import math
import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hosvd._arrays.regions import Region, whole
from hosvd._core.tuning import SKIPPED_BYTES
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, DType, Shape


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array of which `read` gives any region, as a masked array if it has gaps. It can be pickled if `read` can.

    A region has a slice for each mode. Only `take` asks for slices with steps, and those are positive.
    """

    shape: Shape
    dtype: DType
    read: Callable[[Region], Any]
    chunks: Shape | None = None  # the shape of the units in which the values are decoded
    is_compressed: bool = True  # whether decoding a chunk costs more than reading a plain copy would
    breaks: Sequence[int] = ()  # indices of the first mode: a block across one of them is slower to read
    is_computed: bool = False  # `read` does arithmetic on our own threads, so reading ahead gains nothing
    files: tuple[str, ...] = ()  # the files and folders that `read` needs, as far as they are known

    def __getitem__(self, region: Region) -> Array:
        values: Array = np.asanyarray(self.read(region))
        shape = tuple(len(range(size)[cut]) for size, cut in zip(self.shape, region, strict=True))
        if values.shape != shape:
            raise ValueError(f"a slice of the array should have shape {shape}, got {values.shape}")
        return values

    def take(self, rows: Sequence[range | Array]) -> Array:
        """The entries at these rows of each mode, none of which is empty. Long stretches between them are not read."""
        rows = [range(r[0], r[0] + 1) if len(r) == 1 else r for r in rows]
        for mode, wanted in enumerate(rows):
            if not isinstance(wanted, range):
                return self._take_runs(rows, mode)
            if wanted.step < 0:
                return np.flip(self.take([*rows[:mode], wanted[::-1], *rows[mode + 1 :]]), mode)
        check_fits("the selection", list(map(len, rows)), self.dtype, "ask for a slice")
        return self[
            tuple(slice(r[0], r[-1] + 1, r[1] - r[0] if len(r) <= r[-1] - r[0] else None) for r in rows)
        ]

    def _take_runs(self, rows: Sequence[range | Array], mode: int) -> Array:
        """One read for each run of a mode's rows. A run ends where a whole chunk, or SKIPPED_BYTES, can be left out."""
        spans = [len(r) if isinstance(r, range) else int(np.ptp(r)) + 1 for r in rows]
        slice_bytes = math.prod(spans) // spans[mode] * self.dtype.itemsize
        unit = max(chunks_of(self)[mode], SKIPPED_BYTES // slice_bytes)
        needed, places = np.unique(rows[mode], return_inverse=True)
        pieces = []
        for run in np.split(needed, np.flatnonzero(np.diff(needed // unit) > 1) + 1):
            piece = self.take([*rows[:mode], range(run[0], run[-1] + 1), *rows[mode + 1 :]])
            pieces.append(piece if len(run) == piece.shape[mode] else piece.take(run - run[0], mode))
        join: Any = np.ma.concatenate if any(map(np.ma.isMaskedArray, pieces)) else np.concatenate
        values: Array = join(pieces, mode) if len(pieces) > 1 else pieces[0]
        return values if np.array_equal(needed, rows[mode]) else values.take(places, mode)

    def rearranged(self, axes: Sequence[int], rows: Sequence[Array | None]) -> "LazyArray":
        """The modes in the order of `axes`, each with only the given `rows`, or with all for None. Nothing is read."""
        picks = [range(self.shape[axis]) if r is None else r for axis, r in zip(axes, rows, strict=True)]
        read = functools.partial(self._read_rearranged, axes, picks)
        chunks = self.chunks and tuple(self.chunks[axis] for axis in axes)
        return LazyArray(
            tuple(map(len, picks)), self.dtype, read, chunks, self.is_compressed, files=self.files
        )

    def _read_rearranged(self, axes: Sequence[int], picks: Sequence[range | Array], region: Region) -> Array:
        rows = [picks[mode][region[mode]] for mode in np.argsort(axes)]
        return self.take(rows).transpose(axes)


# A dense array once it has been classified: NumPy's, which may be masked or a memory map, or a lazy one.
Dense: TypeAlias = Array | LazyArray


def is_stored(x: Any) -> bool:
    """Whether a classified array need not be in memory."""
    if isinstance(x, np.memmap):
        # joblib hands its workers maps of arrays that were in memory, and reading those by blocks would only be slow.
        return "joblib_memmapping_folder" not in str(x.filename) and not np.ma.isMaskedArray(x)
    return isinstance(x, LazyArray)


def chunks_of(x: Dense) -> Shape:
    """The shape of the units in which an array is decoded, which are single entries if it has no chunks."""
    return (isinstance(x, LazyArray) and x.chunks) or (1,) * len(x.shape)


def in_memory(x: Dense, name: str, remedy: str = "pass a part of it") -> Array:
    """`x` as a NumPy array, which is masked if it has gaps."""
    if not isinstance(x, LazyArray):
        return x
    check_fits(name, x.shape, x.dtype, remedy)
    return detached(x[whole(x.shape)]) if all(x.shape) else np.empty(x.shape, x.dtype)


def detached(values: Any) -> Any:
    """A copy if the values may be a view of a memory map, which would keep its file open and change with it."""
    return values.copy() if isinstance(values, np.ndarray) and not values.flags.writeable else values


def stack(parts: Sequence[Dense], files: tuple[str, ...]) -> LazyArray:
    """Like `numpy.stack(parts)`, but a part is read only when a region that meets it is asked for."""
    first, dtype = parts[0], np.result_type(*{part.dtype for part in parts})
    return LazyArray(
        (len(parts), *first.shape),
        dtype,
        functools.partial(_read_stacked, parts, dtype),
        (1, *chunks_of(first)),
        isinstance(first, LazyArray) and first.is_compressed,
        files=files,
    )


def _read_stacked(parts: Sequence[Dense], dtype: DType, region: Region) -> Array:
    shape = [len(range(size)[cut]) for size, cut in zip((len(parts), *parts[0].shape), region, strict=True)]
    block, gaps = np.empty(shape, dtype), None
    for place, part in enumerate(parts[region[0]]):
        block[place] = values = part[region[1:]]
        if np.ma.is_masked(values):
            gaps = np.zeros(shape, bool) if gaps is None else gaps
            gaps[place] = np.ma.getmask(values)
        release(part)
    return block if gaps is None else np.ma.array(block, mask=gaps)


def release(x: Any) -> None:
    """Leave a memory map's pages to the file cache, so that they do not pile up as this process's memory."""
    if not isinstance(x, np.memmap) or not hasattr(mmap, "MADV_DONTNEED"):
        return
    owner: Any = x
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if isinstance(owner.base, mmap.mmap):
        # Edits to a copy-on-write map exist in its pages alone, so the map must be known to be of another
        # kind. Only the array that opened it knows the mode: a view may have lost that attribute.
        writes_through = isinstance(owner, np.memmap) and owner.mode in ("r+", "w+")
        if writes_through or memoryview(owner.base).readonly:
            owner.base.madvise(mmap.MADV_DONTNEED)
