"""One part of a compressed array, which is coded without regard to the others, and its values once it is decoded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hosvd._compress.coding import Coded, decode_exactly, decode_gaps, decode_levels
from hosvd._compress.quantising import as_reals
from hosvd._compress.standard import Standard
from hosvd._model.indexing import taken
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.typing import Array, DType, Shape


class Part(NamedTuple):
    """`gaps` is empty if there are none."""

    coded: Coded
    gaps: bytes | memoryview

    def decoded(self, shape: Shape, dtype: DType, standard: Standard | None) -> "Decoded":
        gaps = decode_gaps(self.gaps, shape) if len(self.gaps) else None
        if self.coded.is_exact:
            return Decoded(decode_exactly(self.coded, shape, dtype), gaps, dtype, None)
        working = np.dtype(np.float32 if self.coded.layout["bits"] == 32 else float)
        working = np.result_type(working, np.complex64) if dtype.kind == "c" else working
        with np.errstate(all="raise", under="ignore"):
            return Decoded(decode_levels(self.coded, shape, working).values(), gaps, dtype, standard)


class Decoded(NamedTuple):
    """A part as a Tucker model, or as its exact values."""

    values: TuckerValues | Array
    gaps: Array | None
    dtype: DType
    standard: Standard | None

    @property
    def nbytes(self) -> int:
        arrays = (
            [self.values] if isinstance(self.values, np.ndarray) else [self.values.core, *self.values.bases]
        )
        return sum(array.nbytes for array in [*arrays, self.gaps] if array is not None)

    def block(self, rows: Sequence[slice | Array]) -> Array:
        """The entries at these rows of each mode, as a new array."""
        if isinstance(self.values, np.ndarray):
            block = taken(self.values, rows).copy()
        else:
            block = self.values.part(rows).dense()
            if np.may_share_memory(block, self.values.core):  # as it does if every mode is whole
                block = block.copy()
            block = restored(block, self.standard and self.standard.part(rows), self.dtype)
        if self.gaps is not None:
            block[taken(self.gaps, rows)] = np.nan
        return block

    def at(self, points: Sequence[Array]) -> Array:
        """The entries at these coordinates, of which there is one flat array for each mode."""
        if isinstance(self.values, np.ndarray):
            found: Array = self.values[tuple(points)]
        else:
            standard = self.standard and self.standard.part(points)._replace(mode=0)
            found = restored(self.values.at(points), standard, self.dtype)
        if self.gaps is not None:
            found[self.gaps[tuple(points)]] = np.nan
        return found


def restored(block: Array, standard: Standard | None, dtype: DType) -> Array:
    """A model's values in the data's units and type: rounded if that is an integer type, and within its range."""
    block = standard.undone(block) if standard else block
    if block.dtype == dtype:
        return block
    if dtype.kind == "c":
        return restored(as_reals(np.ascontiguousarray(block)), None, np.finfo(dtype).dtype).view(dtype)
    if dtype.kind == "f":
        most = float(min(np.finfo(dtype).max, np.finfo(block.dtype).max))
        return np.clip(block, -most, most).astype(dtype)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # The largest 64-bit integers round up to a float that the type cannot hold.
    block = np.clip(block, least, most if float(most) == most else np.nextafter(float(most), 0))
    return np.rint(block, out=block).astype(dtype)
