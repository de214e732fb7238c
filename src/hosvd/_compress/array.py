"""A compressed array, which decodes only what is asked of it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hosvd._archive import Archive, Saveable
from hosvd._arrays.dense import read_only
from hosvd._compress.description import DescribedVariable, Description, dtype_name, labels_as_coordinates
from hosvd._compress.grid import GridContents, PartGrid
from hosvd._compress.writing import NETCDF_SUFFIXES, ZARR_SUFFIX, suffix_of, write_dataset
from hosvd._labels.labelled import split_labels
from hosvd._labels.modes import Modes, WithModes
from hosvd._model.dense import dense_values
from hosvd._model.indexing import select
from hosvd._runtime.memory import format_bytes
from hosvd._runtime.optional import require
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, DType, Shape


@dataclass(frozen=True, eq=False, repr=False)
class Compressed(Saveable, WithModes):
    """A read-only array that is held in compressed form. `compress` makes one, and `load` opens one.

    Index it as you would a NumPy array, and only those entries are rebuilt. ``numpy.asarray`` rebuilds it all, and
    ``dask.array.from_array`` and the solvers take it as they take an array on disk. Gaps read as NaN.

    See Also
    --------
    compress : Make one.

    Notes
    -----
    `chunks` is the shape of the parts that are decoded as a whole, or None if there is only one. A file of over 64 MB
    stays open, and is read a part at a time.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.add.outer(np.arange(100), np.arange(200)).astype(np.uint16)
    >>> field = hosvd.compress(x, max_error=1e-4)
    >>> field[40, 2:5]
    array([42, 43, 44], dtype=uint16)
    """

    _values: PartGrid
    _modes: Modes | None = None
    _description: Description | None = None  # whose one field has these values

    @classmethod
    def _of(cls, description: Description) -> Self:
        """The one field of a description, with the labels that its coordinates give."""
        (field,) = description.fields.values()
        array = cls(field.values, None, description)
        # Labels need distinct names, which a matrix of covariances may lack.
        if len(set(field.dims)) < len(field.dims):
            return array
        return replace(array, _modes=split_labels(array.to_xarray())[1])

    @property
    def largest_error(self) -> float:
        """The largest error of any one entry, in the data's units. Like the others, it is measured."""
        return self._values.errors["largest_error"]

    @property
    def rms_error(self) -> float:
        """The root-mean-square error of the known entries, in the data's units. NaN for a file of format 2."""
        return self._values.errors.get("rms_error", math.nan)

    @property
    def relative_error(self) -> float:
        """‖X − X̂‖ / ‖X‖ over the known entries. With `standardize`, it is that of the standardised data."""
        return self._values.errors["relative_error"]

    @property
    def slice_errors(self) -> Array | None:
        """With `standardize`, each slice's root-mean-square error over its standard deviation."""
        return None if self._values.slice_errors is None else read_only(self._values.slice_errors)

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
        """The bytes of the coded data. A file adds a header of under 1 kB, and any coordinates and attributes."""
        return self._values.coded_bytes

    @property
    def stored_bytes(self) -> int:
        """The bytes that the data took in the type in which it was stored, such as packed integers."""
        return self.size * self._values.itemsize

    @property
    def chunks(self) -> Shape | None:
        """The shape of the parts that are decoded separately, or None if there is only one."""
        return self._values.part_shape if len(self._values.parts) > 1 else None

    @property
    def has_gaps(self) -> bool:
        """Whether any entry is unknown."""
        return self._values.has_gaps

    @property
    def standardized(self) -> int | None:
        """The position of the mode whose slices were standardised, if any."""
        return self._values.standard and self._values.standard.mode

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
            f"{format_bytes(self.compressed_bytes)} of {format_bytes(self.stored_bytes)})"
        )

    def to_dense(self, index: Any = ..., *, out: Any = None, threads: int | None = None) -> Any:
        """Rebuild the array or a part of it, in memory or block by block into `out`.

        Parameters
        ----------
        index : NumPy index, optional
            Any index, such as ``np.s_[3, :, 10:20]``.
        out : array, str or path-like, optional
            Anything of the result's shape that takes slices, such as a memory map or an HDF5 or Zarr array; or the name
            of a file to make, which ends in `.npy`, `.h5`, `.hdf5`, `.nc` or `.zarr`. The last two also get any names,
            coordinates and attributes, as xarray writes them.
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

        Notes
        -----
        A file appears only once it is complete, and never replaces one that holds other variables. In HDF5 the array
        is called "x". A `.zarr` store of data without names, coordinates or attributes is a bare array, for
        `zarr.open`; any other is a group that xarray opens.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> _ = hosvd.compress(np.ones((30, 40)), max_error=0.01).to_dense(out="ones.npy")
        >>> np.load("ones.npy").shape
        (30, 40)
        """
        suffix = suffix_of(out)
        if suffix in NETCDF_SUFFIXES or (suffix == ZARR_SUFFIX and (self._modes or self._description)):
            if (selection := self._by_dimension(index)) is not None:
                with thread_scope(threads):
                    write_dataset(self._described(), out, selection)
                return out
            if suffix != ZARR_SUFFIX:
                raise ValueError(
                    "for a netCDF file, index must hold only integers and slices: select with to_xarray()"
                )
        return dense_values(self._values, index, out, threads, units=self.chunks, has_gaps=self.has_gaps)

    def to_xarray(self) -> Any:
        """The array as an xarray `DataArray`, with its coordinates and attributes. It is read on demand.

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

        return as_data_array(self._described())

    def _to_archive(self) -> Archive:
        contents = GridContents()
        fields: dict[str, Any] = (
            self._values.record(contents)
            if self._description is None
            else {"description": self._description.record(contents)}
        )
        if self._modes is not None:
            fields["labels"] = [labels.to_json() for labels in self._modes]
        return Archive("compressed", fields, contents.arrays, contents.coded)

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        fields = archive.fields
        contents = GridContents(archive.coded or (), archive.arrays)
        description = None
        if "description" in fields:
            description = Description.from_record(fields["description"], contents)
            (grid,) = (field.values for field in description.fields.values())
        else:
            grid = PartGrid.from_record(fields, contents)
        contents.check_all_taken()
        modes = Modes.from_json(fields["labels"]) if "labels" in fields else None
        if modes is not None and modes.shape != grid.shape:
            raise ValueError(f"labels of shape {modes.shape} do not fit an array of shape {grid.shape}")
        return cls(grid, modes, description)

    def _unlabelled(self) -> Self:
        return replace(self, _modes=None, _description=None)

    def _described(self) -> Description:
        """Data that came without a description gets one from its labels, if it has any."""
        if self._description is not None:
            return self._description
        dims = self.dims or tuple(f"dim_{mode}" for mode in range(self.ndim))
        field = DescribedVariable(
            None, "field", dims, self.shape, dtype_name(self.dtype), {}, {}, self._values
        )
        return Description([field, *labels_as_coordinates(self._modes or ())])

    def _by_dimension(self, index: Any) -> dict[Hashable, Any] | None:
        """An index of integers and slices as xarray takes it; None for any other."""
        rows, rest = select(index, self.shape)
        if not all(isinstance(item, slice | np.integer) or item is Ellipsis for item in rest):
            return None
        (field,) = self._described().fields.values()
        return {
            dim: row if isinstance(row, slice) else row[0] for dim, row in zip(field.dims, rows, strict=True)
        }
