"""The base of Tucker and CP models: a pair that unpacks, rebuilds slices and places new data."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from hosvd._archive import Archive
from hosvd._core.tuning import FEW_VALUES_WORK
from hosvd._labels.factors import modes_of_factors
from hosvd._labels.modes import Mode, position_of
from hosvd._model.dense import ModelValues, dense_values
from hosvd._model.fitted import Fitted
from hosvd._model.frames import factor_frame, predictions
from hosvd._model.indexing import is_one_entry
from hosvd._model.new_slices import projected_rows
from hosvd._model.shrinkage import Shrinkage
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import LowRank
from hosvd._runtime.memory import check_fits
from hosvd._runtime.threads import check_threads, thread_scope
from hosvd._runtime.typing import Array, DType, Shape

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Fitted, Sequence[Any]):
    """A decomposed tensor. Like TensorLy's, it is a sequence of two, of which the second is the factors."""

    shrinkage: Shrinkage | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shrinkage is not None:
            self.shrinkage._check(self._pair()[1])
        if self._modes is not None and self._modes.shape != self.shape:
            raise ValueError(f"labels of shape {self._modes.shape} do not fit a model of shape {self.shape}")

    def _take_labels(self, factors: Sequence[Any]) -> None:
        """A model that is built from frames keeps the labels of their rows."""
        if (modes := modes_of_factors(factors)) is not None:
            self._set(_modes=modes.named())

    @property
    def _inverse_link(self) -> Callable[[Array], Array] | None:
        """What turns the model's values into those of the data, if they differ."""
        return None

    @property
    def _entries(self) -> ModelValues:
        return ModelValues(self._values(), self.shape, self.dtype, self._inverse_link)

    @property
    @abstractmethod
    def rank(self) -> Any: ...

    @abstractmethod
    def _pair(self) -> tuple[Array, tuple[Array, ...]]: ...

    @abstractmethod
    def _values(self) -> LowRank: ...

    @abstractmethod
    def _rows_for(self, new: Operand, mode: int, shrinkage: Shrinkage | None) -> Array:
        """The best factor of `mode` for the user's data behind `new`, with the rest held fixed."""

    @abstractmethod
    def _stored_numbers(self) -> int: ...

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            raise TypeError("a model is a sequence of two, not an array: use to_dense() for its entries")
        return self._pair()[index]

    @property
    def shape(self) -> Shape:
        """The shape of the tensor."""
        return tuple(map(len, self._pair()[1]))

    @property
    def dtype(self) -> DType:
        """The type of the tensor's entries."""
        return self._pair()[1][0].dtype

    @property
    def compression_ratio(self) -> float:
        """The tensor's number of entries, over the number that the model stores."""
        return math.prod(self.shape) / self._stored_numbers()

    def to_dense(self, index: Any = ..., *, out: Any = None, threads: int | None = None) -> Any:
        """Rebuild the tensor, or only a part of it. In the gaps of the data, these are the model's predictions.

        Parameters
        ----------
        index : NumPy index, optional
            Any index, such as ``np.s_[3, :, 10:20]``, or a tuple with one array of coordinates for each mode.
        out : array, str or path-like, optional
            Where to write the result block by block, so that it need not fit in memory: anything of its shape that
            takes slices, such as a memory map or an HDF5 or Zarr array; or the name of a file to make, which ends in
            `.npy`, `.h5`, `.hdf5` or `.zarr`.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        ndarray
            What ``model.to_dense()[index]`` would give, without building the rest; or `out`, if that is given.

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
        >>> model = hosvd.HOSVD(1).fit(np.outer([1, 2, 3], [1, 10]))
        >>> model.to_dense(([0, 2], [1, 1])).round(6).tolist()
        [10.0, 30.0]
        """
        values = self._entries
        if out is None and is_one_entry(index, values.shape) and values.model.entry_work <= FEW_VALUES_WORK:
            check_threads(threads)
            return values.entry(index)
        return dense_values(values, index, out, threads)

    def to_frame(self, mode: Mode) -> "pd.DataFrame":
        """One mode's factor as a table, with a row for each label and a column for each component.

        Parameters
        ----------
        mode : int or name
            The mode.

        Returns
        -------
        pandas.DataFrame of shape (I_n, R)
            A copy of ``factors[mode]``. The components count from 0, as do the rows of a mode without labels.

        Raises
        ------
        ValueError
            If the model has no such mode.
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> import hosvd
        >>> x = hosvd.Labelled([[3, 6], [4, 8]], {"site": ["north", "south"], "year": [2021, 2022]})
        >>> hosvd.CPD(1).fit(x).to_frame("site").round(6)
        component    0
        site
        north      0.6
        south      0.8
        """
        position = position_of("mode", mode, self._modes, len(self.shape))
        factor = self._pair()[1][position]
        check_fits("the factor", factor.shape, factor.dtype, "this mode was left whole, so use the core")
        return factor_frame(factor, self._modes[position] if self._modes else None)

    def predict(self, table: Any, *, threads: int | None = None) -> "pd.Series[Any]":
        """The model's value for each row of a table of labels. Only those entries are computed.

        A label that the model has never seen, or a blank one, gets its mode's typical row. A fit with gaps learns
        that row, as ``shrinkage.means``. Where there is none, such a label is an error.

        Parameters
        ----------
        table : DataFrame, dict, str or path-like
            A column for each mode, under its name: a frame of pandas or polars, a dict of labels or of lists of
            them, or a file as `from_table` reads it. Other columns are ignored.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        pandas.Series of shape (rows,)
            The values, with the index of a pandas `table`.

        Raises
        ------
        ValueError
            If the model has no labels, the table lacks a mode, or a label is unknown and has no typical row.

        Warns
        -----
        LabelWarning
            If no label of a mode is known, unless there is just one new name or id; or if a label differs from a
            known one only in letter case.

        See Also
        --------
        to_dense : Entries by position.
        project : The factor row of a new label, from its data.

        Examples
        --------
        >>> import hosvd
        >>> x = hosvd.Labelled([[3, 6], [4, 8]], {"site": ["north", "south"], "year": [2021, 2022]})
        >>> hosvd.CPD(1).fit(x).predict({"site": ["south", "north"], "year": 2022}).round(6).tolist()
        [8.0, 6.0]
        """
        if self._modes is None:
            raise ValueError(
                "this model has no labels, since its data had none: use to_dense((rows, columns, ...)) with an "
                "array of positions for each mode"
            )
        with thread_scope(threads):
            return predictions(self._entries, self._modes, self.shrinkage, table)

    def project(
        self,
        new: Any,
        mode: Mode = 0,
        *,
        mask: ArrayLike | None = None,
        entry_weights: ArrayLike | None = None,
        threads: int | None = None,
    ) -> Any:
        """The factor rows that best explain new slices along a mode, with the rest of the model held fixed.

        A CP model uses the loss that it was fitted with, and keeps a non-negative mode so; penalties do not apply.
        If the model has `shrinkage`, and the slices have gaps, a mask or weights, each row is drawn towards the typical
        one.

        Parameters
        ----------
        new : array_like, sparse array, Observed, DataArray or Labelled
            A tensor of the model's shape but for its size k along `mode`, or one slice without that mode. If it has
            labels, it is aligned with the model by them, so its modes and indices may be in any order.
        mode : int or name
            The mode that gains slices.
        mask : array_like of bool, optional
            For dense `new`, true where it is observed. It has the same shape.
        entry_weights : array_like, optional
            How much each entry of `new` counts, as in `fit`.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        ndarray of shape (k, R), or (R,) for a lone slice
            The rows, on the scale of ``factors[mode]``, which has R columns. If `new` has labels, they come as a
            DataFrame that is indexed by those of `mode`, or as a Series for a lone slice.

        Raises
        ------
        ValueError
            If the shapes or labels do not match, an observed value is not finite, or `new` does not suit the
            model's loss.

        Warns
        -----
        ConvergenceWarning
            If the iteration for another loss than squares does not settle.
        LabelWarning
            If `new` has labels in other modes that the model does not know. Their entries are left out.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> x = np.outer([1.0, 2, 2], [1, 2, 3])
        >>> model = hosvd.CPD(1).fit(x)
        >>> np.allclose(model.project(2 * x[0]), 2 * model.factors[0][0])
        True
        """
        with thread_scope(threads):
            return projected_rows(
                self, new, position_of("mode", mode, self._modes, len(self.shape)), mask, entry_weights
            )

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fields, arrays = super()._contents()
        fields["shrinkage"] = self.shrinkage is not None
        return fields, arrays | (self.shrinkage._arrays() if self.shrinkage else {})

    @classmethod
    def _arguments(cls, archive: Archive) -> dict[str, Any]:
        shrinkage = Shrinkage._from_arrays(archive.arrays) if archive.fields["shrinkage"] else None
        return super()._arguments(archive) | {"shrinkage": shrinkage}

    def _summary(self) -> str:
        return (
            f"shape={self.shape}, rank={self.rank}, dtype={self.dtype}, "
            f"relative_error={self.relative_error:.4g}, compression_ratio={self.compression_ratio:.4g}"
        )
