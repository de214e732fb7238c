"""A compressed xarray Dataset."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from hosvd._archive import Archive, Saveable
from hosvd._compress.array import Compressed
from hosvd._compress.description import Description
from hosvd._compress.grid import GridContents
from hosvd._compress.writing import NETCDF_SUFFIXES, ZARR_SUFFIX, suffix_of, write_dataset
from hosvd._runtime.memory import format_bytes
from hosvd._runtime.optional import require
from hosvd._runtime.threads import thread_scope


@dataclass(frozen=True, eq=False, repr=False)
class CompressedDataset(Saveable, Mapping[Hashable, Compressed]):
    """An xarray `Dataset` in compressed form. `compress` makes one, and `load` opens one.

    It maps the name of each field, which is a variable that the bounds apply to, to its `Compressed` array, and that
    has the errors. A field in a group has a path for a name, such as `"ocean/salt"`. Everything else is kept exactly.

    See Also
    --------
    compress : Make one.

    Notes
    -----
    These are kept exactly: variables with under 4096 entries, an infinity or no bound; text, times, booleans and
    flags; the bounds and areas of cells; and records and ragged arrays, though Zarr cannot hold the ragged ones.

    Packed integers are packed as before, and are within the bound after that. The printed ratio is to the packed
    bytes. A fill value that a rounded value could equal comes back as NaN, and the variable is then not packed. Gaps
    of several kinds in a large variable, such as codes outside its valid range, all come back as its one fill value,
    unless it has `flag_values`.

    Groups come back as groups, or as a `DataTree`. A variable's name is its path, such as "ocean/salt". A file with
    one large variable loads as that array instead, and can be written as `.npy` too.

    These are not kept: dimensions that no variable has, the names of netCDF's own types, and HDF5's references and
    second links. In netCDF, half precision becomes single, and a boolean attribute becomes 0 or 1. In netCDF and
    Zarr, times with a zone become UTC, periods their starts, decimals floats, and intervals and times of day text.

    Examples
    --------
    >>> import numpy as np, xarray, hosvd
    >>> heat = np.add.outer(np.linspace(250, 300, 80), np.linspace(0, 5, 90))
    >>> run = xarray.Dataset({"t": (("y", "x"), heat, {"units": "K"}), "model": "toy"})
    >>> packed = hosvd.compress(run, max_abs_error=0.01)
    >>> list(packed), packed["t"].largest_error <= 0.01
    (['t'], True)
    >>> packed.to_xarray().t.units
    'K'
    """

    _description: Description

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def compressed_bytes(self) -> int:
        """The bytes of all coded numbers. A file adds a header, which holds the attributes and any text."""
        return sum(grid.coded_bytes for grid in self._description.grids)

    @property
    def stored_bytes(self) -> int:
        """The bytes that those numbers took in the types in which they were stored, such as packed integers."""
        return sum(math.prod(grid.shape) * grid.itemsize for grid in self._description.grids)

    def __getitem__(self, name: Hashable) -> Compressed:
        return Compressed._of(self._description.around(self._description.fields[name]))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._description.fields)

    def __len__(self) -> int:
        return len(self._description.fields)

    def __repr__(self) -> str:
        sizes = f"{format_bytes(self.compressed_bytes)} of {format_bytes(self.stored_bytes)}"
        return f"CompressedDataset(fields={list(self)}, {sizes})"

    def to_xarray(self) -> Any:
        """The dataset, with its coordinates, attributes and encodings. Like one from a file, it is read on demand.

        Returns
        -------
        xarray.Dataset, or xarray.DataTree if it has groups
            Selecting from it decodes nothing until the values are needed.

        Raises
        ------
        ImportError
            If xarray is not installed.

        Examples
        --------
        >>> import xarray, hosvd
        >>> run = xarray.Dataset({"depth": ("site", [3, 5])}, {"site": ["north", "south"]})
        >>> hosvd.compress(run, max_error=0.01).to_xarray().identical(run)
        True
        """
        require("xarray", "to_xarray", extra=None)
        from hosvd._compress.xarray import as_read

        return as_read(self._description)

    def to_dense(self, *, out: Any, threads: int | None = None) -> Any:
        """Write the dataset to a file, a part at a time.

        Parameters
        ----------
        out : str or path-like
            The file to make, which ends in `.nc` or `.zarr`. If there is just one field, anything else that
            `Compressed.to_dense` takes gets that field's values.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        str or path-like
            `out`.

        Raises
        ------
        ValueError
            If `out` cannot hold the dataset, or exists and holds other variables.
        OSError
            If the file cannot be written. An older file is then kept.

        Examples
        --------
        >>> import xarray, hosvd
        >>> run = xarray.Dataset({"depth": ("site", [3, 5])}, attrs={"title": "soundings"})
        >>> _ = hosvd.compress(run, max_error=0.01).to_dense(out="run.nc")
        >>> xarray.load_dataset("run.nc").title
        'soundings'
        """
        if suffix_of(out) in (*NETCDF_SUFFIXES, ZARR_SUFFIX):
            with thread_scope(threads):
                write_dataset(self._description, out)
            return out
        if len(self) != 1:
            raise ValueError(
                f"a dataset with the fields {list(self)} needs a name that ends in .nc or .zarr, got {out!r}"
            )
        return self[next(iter(self))].to_dense(out=out, threads=threads)

    def _to_archive(self) -> Archive:
        contents = GridContents()
        fields = {"description": self._description.record(contents)}
        return Archive("compressed-dataset", fields, contents.arrays, contents.coded)

    def _described(self) -> Description:
        return self._description

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        contents = GridContents(archive.coded or (), archive.arrays)
        description = Description.from_record(archive.fields["description"], contents)
        contents.check_all_taken()
        return cls(description)
