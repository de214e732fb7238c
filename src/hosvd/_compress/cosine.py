"""Orthonormal bases of local cosines, which take no bytes to store, and the folding of long modes into panels.

Each vector is a cosine under a smooth window that is two blocks long. Short blocks suit a field with fronts and
eddies, and long ones a field that is the same everywhere. All of this is part of the file format.

References
----------
H. Malvar, "Lapped transforms for efficient transform/subband coding", IEEE Transactions on Acoustics, Speech, and
Signal Processing 38 (1990).
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from hosvd._arrays.dense import read_only
from hosvd._core.banded import Banded
from hosvd._linalg.products import mode_product
from hosvd._model.indexing import taken
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType, Shape

# A basis is held as a matrix. So a longer mode is folded into two: panels, and the places within a panel.
LONGEST_PANEL = 256
FEW_FIBRES = 64  # `Banded` takes room for about this many, however few the array has


@functools.lru_cache(maxsize=64)
def cosine_basis(size: int, block: int, dtype: DType) -> Array:
    """The vectors as columns, from the lowest frequency to the highest. The first is constant."""
    count = max(1, (2 * size + block) // (2 * block))
    edges, rows = np.arange(count + 1) * size // count, np.eye(size)
    # Mix the entries on both sides of each edge, which makes the blocks overlap and keeps the rows orthonormal.
    places = np.arange(overlap := size // count // 2)
    angles = np.pi / 4 * (1 + (places[:, None] + 0.5) / max(overlap, 1))
    after, before = edges[1:-1, None] + places, edges[1:-1, None] - 1 - places
    later, earlier = rows[after], rows[before]
    rows[after] = np.sin(angles) * later + np.cos(angles) * earlier
    rows[before] = np.sin(angles) * earlier - np.cos(angles) * later
    for start, stop in itertools.pairwise(edges):
        kind = 2 if stop == size else 4
        rows[start:stop] = _with_constant_first(scipy.fft.dct(rows[start:stop], kind, axis=0, norm="ortho"))
    frequencies = np.arange(size) - np.repeat(edges[:-1], np.diff(edges))
    rows = rows[np.argsort(frequencies, kind="stable")]
    # The blocks' means are alike, so they are transformed once more.
    rows[:count] = _with_constant_first(scipy.fft.dct(rows[:count], axis=0, norm="ortho"))
    return read_only(np.ascontiguousarray(rows.T, dtype))


def _with_constant_first(rows: Array) -> Array:
    """Orthonormal rows after the least rotation that leaves all but the first orthogonal to a constant."""
    sums = rows.sum(1)
    sums /= np.linalg.norm(sums)
    first = sums @ rows
    rows[1:] -= np.outer(sums[1:] / (1 + sums[0]), rows[0] + first)
    rows[0] = first
    return rows


class Cosines(NamedTuple):
    """A mode's basis of local cosines."""

    size: int
    block: int

    def basis(self, dtype: DType) -> Array:
        return cosine_basis(self.size, self.block, dtype)

    def transformed(self, array: Array, mode: int, *, overwrite: bool) -> Array:
        """The coefficients of a C-ordered array along a mode."""
        return _real_product(_banded(self, None, array.real.dtype), array, mode, overwrite)

    def expanded(self, core: Array, mode: int, *, overwrite: bool) -> Array:
        """The inverse of `transformed`, for any number of the first coefficients."""
        return _real_product(_banded(self, core.shape[mode], core.real.dtype), core, mode, overwrite)


@functools.lru_cache(maxsize=64)
def _banded(cosines: Cosines, rank: int | None, dtype: DType) -> Banded:
    basis = cosines.basis(dtype)
    return Banded(basis.T if rank is None else basis[:, :rank])


def _real_product(matrix: Banded, array: Array, mode: int, overwrite: bool) -> Array:
    pairs = array[..., None].view(array.real.dtype)
    return matrix.times(pairs, mode, overwrite, thread_count()).view(array.dtype)[..., 0]


def panel_count(size: int) -> int:
    """The number of panels for a mode; if possible, one that needs no padding."""
    fewest = -(-size // LONGEST_PANEL)
    return next((count for count in range(fewest, 2 * fewest) if size % count == 0), fewest)


def folded_shape(shape: Shape, panels: Sequence[int]) -> Shape:
    pairs = zip(shape, panels, strict=True)
    return tuple(n for size, count in pairs for n in ((count, -(-size // count)) if count > 1 else (size,)))


def in_panels(array: Array, panels: Sequence[int]) -> Array:
    """Each mode of several panels as two modes, padded with its last slice."""
    padding = [(0, -size % count) for size, count in zip(array.shape, panels, strict=True)]
    padded = np.pad(array, padding, "edge") if any(after for _, after in padding) else array
    return padded.reshape(folded_shape(array.shape, panels))


class FoldedValues(NamedTuple):
    """A Tucker model of a folded array, as a source of the values of the array itself."""

    model: TuckerValues
    shape: Shape
    panels: Sequence[int]
    cosines: Mapping[int, Cosines] = {}  # the folded modes that have such a basis

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.model.core, *self.model.bases) if array is not None)

    def block(self, rows: Sequence[slice | Array]) -> Array:
        """The entries at these rows of each mode, as a new array."""
        pairs = zip(rows, self.shape, strict=True)
        if all(isinstance(row, slice) and row.indices(size) == (0, size, 1) for row, size in pairs):
            return self.dense()
        needed: list[slice | Array] = []
        wanted: list[slice | Array] = []
        sizes = []
        for row, size, count in zip(rows, self.shape, self.panels, strict=True):
            indices = as_indices(row, size)
            if count == 1:
                needed.append(row)
                wanted.append(slice(None))
                sizes.append(len(indices))
                continue
            width = -(-size // count)
            panels, outer = np.unique(indices // width, return_inverse=True)
            places, inner = np.unique(indices % width, return_inverse=True)
            needed += [as_slice(panels), as_slice(places)]
            wanted.append(as_slice(outer * len(places) + inner))
            sizes.append(len(panels) * len(places))
        block = taken(self.model.part(needed).dense().reshape(sizes), wanted)
        return block.copy() if np.may_share_memory(block, self.model.core) else np.ascontiguousarray(block)

    def dense(self, *, consume: bool = False) -> Array:
        """All entries, as a new array or, if the model may be consumed, perhaps in the place of its core."""
        core, bases = self.model
        core = np.require(core, requirements=["C", "W"])
        growth = {
            mode: len(basis) / core.shape[mode] for mode, basis in enumerate(bases) if basis is not None
        }
        for mode in sorted(growth, key=growth.__getitem__):
            overwrite = consume or not np.may_share_memory(core, self.model.core)
            if mode in self.cosines:
                core = self.cosines[mode].expanded(core, mode, overwrite=overwrite)
            elif np.iscomplexobj(core) or core.size < FEW_FIBRES * core.shape[mode]:
                core = np.ascontiguousarray(mode_product(core, np.asarray(bases[mode]).T, mode))
            else:
                core = _real_product(Banded(np.asarray(bases[mode])), core, mode, overwrite)
        padded = core.reshape(
            [size + -size % count for size, count in zip(self.shape, self.panels, strict=True)]
        )
        block = np.ascontiguousarray(padded[tuple(map(slice, self.shape))])
        return block.copy() if not consume and np.may_share_memory(block, self.model.core) else block

    def at(self, points: Sequence[Array]) -> Array:
        halves = (
            np.divmod(indices, -(-size // count)) if count > 1 else (indices,)
            for indices, size, count in zip(points, self.shape, self.panels, strict=True)
        )
        return self.model.at(list(itertools.chain(*halves)))


def as_indices(row: slice | Array, size: int) -> Array:
    return np.arange(*row.indices(size)) if isinstance(row, slice) else row % size


def as_slice(indices: Array) -> slice | Array:
    """Consecutive indices as a slice, which selects without a copy."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
