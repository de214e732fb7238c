"""A compressed array, which decodes only what is asked of it."""

import itertools
import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hosvd._archive import Archive, write_archive
from hosvd._arrays.dense import read_only
from hosvd._arrays.regions import cover, extent, whole
from hosvd._compress.coding import Coded, check_layout
from hosvd._compress.part import Decoded, Part
from hosvd._compress.standard import Standard
from hosvd._core.tuning import DECODED_BYTES, LARGEST_PART
from hosvd._labels.modes import Modes
from hosvd._model.dense import dense_values
from hosvd._runtime.memory import format_bytes
from hosvd._runtime.optional import require
from hosvd._runtime.typing import Array, DType, PathLike, Shape

if TYPE_CHECKING:
    import pandas as pd

TYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)


class PartValues:
    """The parts as one source of values. Those that were decoded last are kept, up to a limit on their memory."""

    def __init__(
        self, parts: Sequence[Part], shape: Shape, part_shape: Shape, dtype: DType, standard: Standard | None
    ) -> None:
        self.parts, self.shape, self.part_shape, self.dtype = parts, shape, part_shape, dtype
        self.standard = standard
        self.grid = tuple(-(-size // step) for size, step in zip(shape, part_shape, strict=True))
        if math.prod(self.grid) != len(parts):
            raise ValueError(f"{len(parts)} parts of shape {part_shape} do not fill the shape {shape}")
        self.regions = cover(whole(shape), part_shape)
        self._kept: dict[int, Decoded] = {}
        self._lock = threading.Lock()  # dask reads from several threads

    def _decoded(self, number: int) -> Decoded:
        with self._lock:
            if (decoded := self._kept.pop(number, None)) is None:
                region = self.regions[number]
                standard = self.standard and self.standard.part(region)
                try:
                    decoded = self.parts[number].decoded(extent(region), self.dtype, standard)
                except (ValueError, FloatingPointError) as error:
                    raise ValueError(f"part {number} of the compressed array is damaged ({error})") from error
                while self._kept and sum(p.nbytes for p in (decoded, *self._kept.values())) > DECODED_BYTES:
                    del self._kept[next(iter(self._kept))]
            self._kept[number] = decoded
        return decoded

    def block(self, rows: Sequence[slice | Array]) -> Array:
        if len(self.parts) == 1:
            return self._decoded(0).block(rows)
        wanted = [np.arange(size)[row] for size, row in zip(self.shape, rows, strict=True)]
        block = np.empty([len(indices) for indices in wanted], self.dtype)
        for runs in itertools.product(*map(_runs, wanted, self.part_shape)):
            cell, places, own = zip(*runs, strict=True)
            block[places] = self._decoded(int(np.ravel_multi_index(cell, self.grid))).block(own)
        return block

    def at(self, points: Sequence[Array]) -> Array:
        cells, own = zip(*map(np.divmod, points, self.part_shape), strict=True)
        numbers, found = np.ravel_multi_index(cells, self.grid), np.empty(len(points[0]), self.dtype)
        for number in np.unique(numbers).tolist():
            chosen = numbers == number
            found[chosen] = self._decoded(number).at([indices[chosen] for indices in own])
        return found


def _runs(indices: Array, step: int) -> Iterator[tuple[int, slice, Array]]:
    """Each run of indices within one part: that part's place along the mode, the run, and its indices in the part."""
    cells, own = np.divmod(indices, step)
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(cells)) + 1).tolist(), len(indices)]):
        yield int(cells[start]), slice(start, stop), own[start:stop]


@dataclass(frozen=True, eq=False, repr=False)
class Compressed:
    """A read-only array that is held in compressed form. `compress` makes one, and `load` opens one.

    Index it as you would a NumPy array, and only those entries are rebuilt. ``numpy.asarray`` rebuilds it all, and
    ``dask.array.from_array`` and the solvers take it as they take an array on disk. Gaps read as NaN.

    Attributes
    ----------
    relative_error : float
        ‖X − X̂‖ / ‖X‖ over the known entries, measured on the values that are read back. With `standardize`, it is that
        of the standardised data.
    largest_error : float
        The largest error of any one entry, in the data's units.
    slice_errors : ndarray of shape (I_n,), or None
        With `standardize`, each slice's root-mean-square error over its standard deviation.

    See Also
    --------
    compress : Make one.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.add.outer(np.arange(100), np.arange(200)).astype(np.uint16)
    >>> field = hosvd.compress(x, max_error=1e-4)
    >>> field[40, 2:5]
    array([42, 43, 44], dtype=uint16)
    """

    _values: PartValues
    relative_error: float
    largest_error: float
    slice_errors: Array | None
    _modes: Modes | None

    @property
    def shape(self) -> Shape:
        """The shape of the array."""
        return self._values.shape

    @property
    def dtype(self) -> DType:
        """The type of the data; but integers with gaps come back as floats, since a gap reads as NaN."""
        return self._values.dtype

    @property
    def ndim(self) -> int:
        """The number of modes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the array would take in memory."""
        return self.size * self.dtype.itemsize

    @property
    def compressed_bytes(self) -> int:
        """The bytes of the coded data. A file adds a header of about 1 kB, and any labels."""
        return sum(len(part.coded.content) + len(part.gaps) for part in self._values.parts)

    @property
    def chunks(self) -> Shape | None:
        """The shape of the parts that are decoded separately, or None if there is only one."""
        return self._values.part_shape if len(self._values.parts) > 1 else None

    @property
    def has_gaps(self) -> bool:
        """Whether any entry is unknown."""
        return any(len(part.gaps) for part in self._values.parts)

    @property
    def standardized(self) -> int | None:
        """The position of the mode whose slices were standardised, if any."""
        return self._values.standard and self._values.standard.mode

    @property
    def dims(self) -> tuple[Hashable, ...] | None:
        """The names of the modes, or None if the data had none."""
        return self._modes and self._modes.dims

    @property
    def labels(self) -> dict[Hashable, "pd.Index[Any]"] | None:
        """Each mode's labels by its name, or None if the data had none."""
        return None if self._modes is None else self._modes.indexes()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return self.to_dense(index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a compressed array cannot be viewed without a copy")
        return np.asarray(self.to_dense(), dtype)

    def __repr__(self) -> str:
        dims = "" if self._modes is None else f"dims={self.dims}, "
        return (
            f"Compressed({dims}shape={self.shape}, dtype={self.dtype}, relative_error={self.relative_error:.4g}, "
            f"{format_bytes(self.compressed_bytes)} of {format_bytes(self.nbytes)})"
        )

    def to_dense(self, index: Any = ..., *, out: Any = None, threads: int | None = None) -> Any:
        """Rebuild the array or a part of it, in memory or block by block into `out`.

        Parameters
        ----------
        index : NumPy index, optional
            Any index, such as ``np.s_[3, :, 10:20]``.
        out : array, str or path-like, optional
            Anything of the result's shape that takes slices, such as a memory map or an HDF5 or Zarr array; or the name
            of a file to make, which ends in `.npy`, `.h5`, `.hdf5` or `.zarr`.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        ndarray
            The values, or `out` if that is given.

        Raises
        ------
        IndexError
            If the index is out of bounds.
        ValueError
            If the result would not fit in memory, or `out` has another shape.
        TypeError
            If the type of `out` cannot hold the values.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> _ = hosvd.compress(np.ones((30, 40)), max_error=0.01).to_dense(out="ones.npy")
        >>> np.load("ones.npy").shape
        (30, 40)
        """
        return dense_values(self._values, index, out, threads, units=self.chunks, has_gaps=self.has_gaps)

    def to_xarray(self) -> Any:
        """The array as an xarray `DataArray`, with its names and labels. Like one from a file, it is read on demand.

        Returns
        -------
        xarray.DataArray
            Selecting from it decodes nothing until the values are needed.

        Raises
        ------
        ImportError
            If xarray is not installed.

        Examples
        --------
        >>> import numpy as np, xarray, hosvd
        >>> x = xarray.DataArray(np.eye(2, dtype=int), {"site": ["north", "south"], "year": [2021, 2022]})
        >>> hosvd.compress(x, max_error=0.01).to_xarray().sel(site="south").values.tolist()
        [0, 1]
        """
        require("xarray", "to_xarray", extra=None)
        from hosvd._compress.xarray import as_data_array

        return as_data_array(self, self._modes)

    def save(self, path: PathLike) -> None:
        """Write the array to a pickle-free `.npz` file, which `hosvd.load` opens in this and every later release.

        Parameters
        ----------
        path : str or path-like
            The file, named exactly so. One that exists is replaced only once the new one is complete.

        Raises
        ------
        OSError
            If the file cannot be written, or is read-only. An older file is then kept.

        Examples
        --------
        >>> import hosvd
        >>> hosvd.compress([[1, 2], [2, 4]], max_error=0).save("field.npz")
        >>> hosvd.load("field.npz")[1].tolist()
        [2, 4]
        """
        write_archive(path, self._to_archive(self._modes))

    def _unlabelled(self) -> Self:
        return replace(self, _modes=None)

    def __reduce__(self) -> tuple[Any, ...]:
        # The labels go beside the archive, since pickle takes classes that a file does not.
        return self._from_archive, (self._to_archive(None),), {"_modes": self._modes}

    def _to_archive(self, modes: Modes | None) -> Archive:
        values = self._values
        fields: dict[str, Any] = {
            "shape": list(self.shape),
            "dtype": self.dtype.name,
            "relative_error": self.relative_error,
            "largest_error": self.largest_error,
            "part_shape": list(values.part_shape),
            "parts": [part.coded.layout | {"gaps": len(part.gaps)} for part in values.parts],
        }
        content = b"".join(piece for part in values.parts for piece in (part.coded.content, part.gaps))
        arrays: dict[str, Array] = {"coded": np.frombuffer(content, np.uint8)}
        if values.standard and self.slice_errors is not None:
            fields["standardized"] = values.standard.mode
            arrays["slices"] = np.array([*values.standard[1:], self.slice_errors])
        if modes is not None:
            fields["labels"] = [labels.to_json() for labels in modes]
        return Archive("compressed", fields, arrays)

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        fields, content = archive.fields, archive.arrays["coded"].data
        shape, part_shape = tuple(fields["shape"]), tuple(fields["part_shape"])
        if fields["dtype"] not in TYPES or content.format != "B":
            raise ValueError(f"its type cannot be {fields['dtype']!r}")
        if len(shape) < 2 or min(shape + part_shape) < 1 or math.prod(part_shape) > LARGEST_PART:
            raise ValueError(f"it cannot have the shape {shape} in parts of {part_shape}")
        parts, dtype, start = [], np.dtype(fields["dtype"]), 0
        for stored in fields["parts"]:
            layout = {key: value for key, value in stored.items() if key != "gaps"}
            middle = start + sum(map(sum, layout["sizes"]))
            if stored["gaps"] < 0 or (stored["gaps"] and dtype.kind not in "fc"):
                raise ValueError("its gaps do not fit its type")
            parts.append(
                Part(Coded(layout, content[start:middle]), content[middle : middle + stored["gaps"]])
            )
            start = middle + stored["gaps"]
        if start != len(content):
            raise ValueError("its parts do not fill their bytes")
        standard, slice_errors = _stored_standard(archive, shape, dtype)
        values = PartValues(parts, shape, part_shape, dtype, standard)
        for part, region in zip(parts, values.regions, strict=True):
            check_layout(part.coded.layout, extent(region))
        modes = Modes.from_json(fields["labels"]) if "labels" in fields else None
        if modes is not None and modes.shape != shape:
            raise ValueError(f"labels of shape {modes.shape} do not fit an array of shape {shape}")
        return cls(values, fields["relative_error"], fields["largest_error"], slice_errors, modes)


def _stored_standard(archive: Archive, shape: Shape, dtype: DType) -> tuple[Standard | None, Array | None]:
    if "standardized" not in archive.fields and "slices" not in archive.arrays:
        return None, None
    mode, slices = archive.fields["standardized"], archive.arrays["slices"]
    fits = 0 <= mode < len(shape) and slices.shape == (3, shape[mode]) and np.isfinite(slices).all()
    if not fits or np.iscomplexobj(slices) != (dtype.kind == "c"):
        raise ValueError("the means and deviations do not fit the standardised mode")
    return Standard(mode, slices[0], slices[1].real), read_only(slices[2].real)
