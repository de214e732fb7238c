"""A compressed array as an xarray DataArray that is read on demand. Only `to_xarray` imports this module."""

from typing import Any

import numpy as np
import xarray
from xarray.core import indexing

from hosvd._labels.modes import Modes


class _Backend(xarray.backends.BackendArray):
    """The interface through which xarray reads the arrays of a file."""

    def __init__(self, field: Any) -> None:
        self.field, self.shape, self.dtype = field, field.shape, field.dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> Any:
        """Here each array in the key selects along its own mode, as `numpy.ix_` has it."""
        rows = [np.atleast_1d(np.arange(size)[item]) for size, item in zip(self.shape, key, strict=True)]
        dropped = tuple(mode for mode, item in enumerate(key) if isinstance(item, int | np.integer))
        if not any(isinstance(item, np.ndarray) for item in key):
            return np.asarray(self.field[key])
        return self.field[np.ix_(*rows)].squeeze(dropped)


def as_data_array(field: Any, modes: Modes | None) -> Any:
    dims = modes.dims if modes else [f"dim_{mode}" for mode in range(field.ndim)]
    encoding = {"preferred_chunks": dict(zip(dims, field.chunks, strict=True))} if field.chunks else None
    variable = xarray.Variable(dims, indexing.LazilyIndexedArray(_Backend(field)), encoding=encoding)
    array = xarray.DataArray(
        variable, {labels.name: labels.index() for labels in modes or () if not labels.positional}
    )
    array.encoding = variable.encoding
    return array
