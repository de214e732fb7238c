"""The array that `read_tensor` gives for data that stays in its files."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from hosvd._arrays.stack import Stack
from hosvd._arrays.tiles import chunk_shape
from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes
from hosvd._model.indexing import select, taken
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, DType, Shape


class FileArray:
    """A read-only array whose values stay in their files until it is indexed. `read_tensor` returns one.

    The solvers and `compress` read it block by block. An index gives a NumPy array, which is a masked one if it meets a
    fill value. ``numpy.asarray`` loads everything, with NaN in the gaps.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> for step in range(3):
    ...     np.save(f"step{step}.npy", np.full((4, 5), step))
    >>> x = hosvd.read_tensor(["step0.npy", "step1.npy", "step2.npy"])
    >>> x.shape, x[:, 0, 0].tolist()
    ((3, 4, 5), [0, 1, 2])
    """

    def __init__(self, reader: Any, modes: Modes | None) -> None:
        self._reader, self._modes = reader, modes

    @property
    def shape(self) -> Shape:
        """The shape of the array."""
        return tuple(self._reader.shape)

    @property
    def dtype(self) -> DType:
        """The type of the values, once any that are packed have been unpacked."""
        dtype: DType = self._reader.dtype
        return dtype

    @property
    def ndim(self) -> int:
        """The number of modes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the array would take in memory."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def chunks(self) -> Shape | None:
        """The shape of the units in which the files are decoded, or None if there are none."""
        chunks = chunk_shape(self._reader)
        return chunks if chunks and math.prod(chunks) > 1 else None

    @property
    def dims(self) -> tuple[Hashable, ...] | None:
        """The names of the modes, or None if the file gives none. Models and compressed arrays keep them."""
        return self._modes and self._modes.dims

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        dims = "" if self._modes is None else f"dims={self.dims}, "
        return f"FileArray({dims}shape={self.shape}, dtype={self.dtype})"

    def __getitem__(self, index: Any) -> Any:
        """Reads the smallest box that holds the entries."""
        rows, rest, _ = select(index, self.shape)
        picks = [
            range(n)[row] if isinstance(row, slice) else row for n, row in zip(self.shape, rows, strict=True)
        ]
        if not all(map(len, picks)):
            return np.zeros(list(map(len, picks)), self.dtype)[rest]
        box = tuple(slice(int(min(p[0], p[-1])), int(max(p[0], p[-1])) + 1) for p in picks)
        check_fits("the selection", [cut.stop - cut.start for cut in box], self.dtype, "ask for a slice")
        inner = [
            slice(None, None, pick.step) if isinstance(pick, range) else pick - cut.start
            for pick, cut in zip(picks, box, strict=True)
        ]
        values = taken(self._reader[box], inner)[rest]
        # A view of a memory map would keep its file open, and would change with it.
        return values.copy() if isinstance(values, np.ndarray) and not values.flags.writeable else values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array in a file cannot be viewed without a copy")
        values = self[...]
        if np.ma.is_masked(values):
            values = values.astype(np.result_type(self.dtype, np.float32)).filled(np.nan)
        return np.asarray(values, dtype)


def stack(parts: Sequence[Any], names: Sequence[str], labels: Labels) -> FileArray:
    """The parts as the slices of a new first mode. Its `labels` are kept if they, or the parts, have any names."""
    for name, part in zip(names, parts, strict=True):
        if not isinstance(part, np.ndarray | FileArray):
            raise ValueError(f"{name} is not a dense array, so it cannot be a slice of a new mode")
        if part.shape != parts[0].shape:
            raise ValueError(f"{name} has shape {part.shape}, but {names[0]} has shape {parts[0].shape}")
    dims = {part.dims: name for name, part in zip(names, parts, strict=True) if getattr(part, "dims", None)}
    if len(dims) > 1:
        raise ValueError(" but ".join(f"{name} has the modes {own}" for own, name in list(dims.items())[:2]))
    inner = getattr(parts[0], "_modes", None)
    if inner is None and not labels.positional:
        inner = [Labels.counting(f"dim_{mode}", size) for mode, size in enumerate(parts[0].shape, 1)]
    while inner and labels.name in Modes(inner).dims:
        labels = labels.renamed(labels.name + "_")
    return FileArray(
        Stack([getattr(part, "_reader", part) for part in parts]), inner and Modes((labels, *inner))
    )
