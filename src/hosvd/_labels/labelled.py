"""Our own labelled tensor, and those of xarray, pandas and polars taken apart into data and labels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes
from hosvd._labels.xarray import split_data_array
from hosvd._runtime.optional import is_instance, require
from hosvd._runtime.typing import Array, DType, Shape

if TYPE_CHECKING:
    import pandas as pd


class Labelled:
    """A tensor of any kind, with a name for each mode and a label for each index. `from_table` returns one.

    Solvers treat it as they treat an xarray `DataArray`. Unlike that, it can hold sparse and `Observed` data, and it
    needs only pandas.

    Parameters
    ----------
    data : array_like, sparse array or Observed, of shape (I_1, ..., I_d)
        The tensor. It is not copied.
    labels : dict
        For each mode in order, its name and its I_n labels, or None if it has only a name.

    Attributes
    ----------
    data : ndarray, sparse array or Observed
        The tensor without its labels.

    Raises
    ------
    ValueError
        If `labels` does not fit the shape.

    See Also
    --------
    from_table : Make one from a table with a row for each entry.

    Notes
    -----
    A `DataArray` in memory is used where it is, and one in dask or in a file is read by blocks. A dimension without a
    coordinate of its own takes its labels from the other coordinates along it; several become levels. If both axes of
    a frame are called "gene", as after ``corr()``, the modes are "gene_0" and "gene_1". If a mode's name is a number,
    that number means the name and not the position. `svd` gives plain arrays.

    In a model's `predict`, spaces around a label do not count, and text finds the number or date that it spells. A
    number that is a text label without its zeros, such as 7 for "007", is refused.

    Examples
    --------
    >>> import hosvd
    >>> hosvd.Labelled([[1, 2, 3], [2, 4, 6]], {"site": ["north", "south"], "year": [2021, 2022, 2023]})
    Labelled(site: 2, year: 3; ndarray of int64)
    """

    def __init__(self, data: Any, labels: Mapping[Hashable, Sequence[Any] | None]) -> None:
        require("pandas", "a labelled tensor")
        import pandas as pd

        if split_labels(data)[1] is not None:
            raise TypeError(f"data has labels already: pass the plain array of this {type(data).__name__}")
        if not isinstance(labels, Mapping):
            raise TypeError(f"labels must be a dict from each mode's name to its labels, got {labels!r}")
        self.data = data if hasattr(data, "shape") else np.asarray(data)
        if len(labels) != len(self.shape):
            raise ValueError(f"labels has the modes {list(labels)}, but data has shape {self.shape}")
        modes = []
        for (name, values), size in zip(labels.items(), self.shape, strict=True):
            if values is None:
                modes.append(Labels.counting(name, size))
                continue
            index = values if isinstance(values, pd.Index) else pd.Index(values, tupleize_cols=False)
            if len(index) != size:
                raise ValueError(
                    f"{name!r} has {len(index)} labels, but data has {size} indices in that mode"
                )
            modes.append(Labels(name, index.copy(deep=True)))
        self._modes = Modes(modes).named()
        self._rows: pd.Index[Any] | None = None

    @classmethod
    def _of(cls, data: Any, modes: Modes, rows: "pd.Index[Any] | None" = None) -> "Labelled":
        """Without checks. For observed entries from a table, `rows` holds each one's label in the table's index."""
        labelled = cls.__new__(cls)
        labelled.data, labelled._modes, labelled._rows = data, modes, rows
        return labelled

    @property
    def dims(self) -> tuple[Hashable, ...]:
        """The names of the modes."""
        return self._modes.dims

    @property
    def labels(self) -> dict[Hashable, "pd.Index[Any]"]:
        """Each mode's labels, by its name."""
        return self._modes.indexes()

    @property
    def shape(self) -> Shape:
        """The number of labels in each mode."""
        return tuple(map(int, self.data.shape))

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return np.dtype(self.data.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if hasattr(self.data, "nnz"):
            raise TypeError(f"{self!r} is not dense: its entries are in its attribute `data`")
        return np.array(self.data, dtype, copy=copy)

    def __repr__(self) -> str:
        entries = f", {self.data.nnz} entries" if hasattr(self.data, "nnz") else ""
        return f"Labelled({self._modes.describe()}; {type(self.data).__name__} of {self.dtype}{entries})"


def split_labels(x: Any) -> tuple[Any, Modes | None]:
    """The plain data of anything, without a copy, and its modes if it has any names or labels."""
    if x is None or type(x) is np.ndarray:  # asked first, which keeps tiny fits quick
        return x, None
    if isinstance(x, Labelled):
        return x.data, x._modes
    if is_instance(x, "hosvd", "FileArray"):
        return x._array, x._modes
    if is_instance(x, "hosvd", "Compressed"):
        return x._unlabelled(), x._modes
    if is_instance(x, "hosvd", "Imputed"):
        return np.asarray(x), x._modes
    if is_instance(x, "xarray", "DataArray", "Variable"):
        return split_data_array(x)
    if is_instance(x, "xarray", "Dataset"):
        raise TypeError(
            f"a Dataset holds several arrays, {list(x.data_vars)}: pick one by its name, or stack them with "
            "to_dataarray()"
        )
    if is_instance(x, "polars", "DataFrame"):
        x = require("pandas", "a polars frame").DataFrame(x.to_numpy(), columns=x.columns, copy=False)
    if is_instance(x, "pandas", "DataFrame", "Series"):
        modes = Modes(map(_axis_labels, x.axes))
        # Both axes of a matrix of correlations or distances have the same name.
        if len(modes) == 2 and modes[0].name is not None and modes[0].name == modes[1].name:
            modes = Modes(labels.renamed(f"{labels.name}_{mode}") for mode, labels in enumerate(modes))
        is_plain = all(labels.positional for labels in modes)
        values = x.to_numpy()
        if values.dtype == object:  # Nullable columns have pd.NA in their gaps, which is no number.
            values = np.where(x.isna().to_numpy(), np.nan, values)
        return values, None if is_plain else modes
    return x, None


def _axis_labels(index: "pd.Index[Any]") -> Labels:
    """pandas numbers the rows and columns of anything that it is given no labels for."""
    counts = is_instance(index, "pandas", "RangeIndex") and (index.start, index.step) == (0, 1)  # type: ignore[attr-defined]
    return Labels(index.name, index, positional=counts and index.name is None)
