"""`impute` and its result."""

import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hosvd._arrays.dense import read_only
from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes, WithModes
from hosvd._runtime.convergence import ConvergenceWarning
from hosvd._runtime.memory import check_fits
from hosvd._runtime.optional import is_instance, require
from hosvd._runtime.options import check_flag, check_number, make_generator
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, DType, Seed, Shape
from hosvd._studies.arrays import with_nan_gaps
from hosvd._studies.filling.method import Filling, fill

if TYPE_CHECKING:
    import pandas as pd

WORKING_COPIES = 20  # of the data in double precision, at the peak


class Imputed(WithModes):
    """A tensor whose gaps `impute` has filled, with an interval for each filled value. NumPy takes it as an array.

    Attributes
    ----------
    observed : ndarray of bool
        True where a value was given, and false where it was filled in.
    held_out_error : float
        The relative error, ‖X − X̂‖ / ‖X‖, on observed entries that were held out like the real gaps. It is NaN if
        there are no gaps, or only one observed value.
    """

    def __init__(self, values: Array, filling: Filling, modes: Modes | None, source: Any = None) -> None:
        self.observed, self.held_out_error = read_only(~np.isnan(values)), filling.held_out_error
        self._nonnegative = not np.iscomplexobj(values) and np.nanmin(values) >= 0
        self._values = values
        self._spreads = filling.spreads
        self._ratios = filling.ratios
        self._modes = modes
        self._values[~self.observed] = self._of_gaps(filling.values)
        self._attrs = dict(source.attrs) if is_instance(source, "hosvd", "FileArray") else {}
        is_xarray = is_instance(source, "xarray", "DataArray")
        self._array = source.copy(data=read_only(values)).drop_encoding() if is_xarray else None

    @property
    def shape(self) -> Shape:
        """The shape of the tensor."""
        return self._values.shape

    @property
    def dtype(self) -> DType:
        """The type of its entries, which is that of the data if that is floating."""
        return self._values.dtype

    def to_dense(self) -> Array:
        """The observed values, unchanged, and the filled ones, as a new plain array."""
        return self._values.copy()

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Bounds for each value that is missing, noise and all.

        They are as wide as was needed to hold this share of the held-out entries, and follow the size of the errors
        in each slice, at each level of the values, and by how much is known nearby.

        Parameters
        ----------
        level : float
            The share of the true values that should lie within their bounds.

        Returns
        -------
        low, high : ndarray
            In the shape of the tensor; for complex data, bounds on the real and imaginary parts. At an observed entry
            both are its value. They are infinite if too few entries could be held out for so high a level.

        Raises
        ------
        ValueError
            If `level` is not between 0 and 1.
        """
        # A new error is as likely to take any place among the n held-out ones (split conformal prediction).
        place = math.ceil(check_number("level", level, below=1) * (len(self._ratios) + 1))
        widths = self._of_gaps(self._spreads * np.concatenate([[0], self._ratios, [np.inf]])[place])
        low, high = self.to_dense(), self.to_dense()
        low[~self.observed] -= widths
        high[~self.observed] += widths
        return np.maximum(low, 0) if self._nonnegative else low, high

    def to_xarray(self, level: float | None = None) -> Any:
        """The filled tensor with its labels and, if it was a DataArray, with all its coordinates and attributes.

        Parameters
        ----------
        level : float, optional
            As in `interval`.

        Returns
        -------
        xarray.DataArray or xarray.Dataset
            With a `level`, a Dataset of `value`, `low`, `high` and `observed`.
        """
        array = self._array
        if array is None:
            coords = {labels.name: labels.index() for labels in self._named() if not labels.positional}
            array = require("xarray", "a DataArray", None).DataArray(
                self._values, coords, self._named().dims, attrs=self._attrs
            )
        if level is None:
            return array.copy()
        arrays = {name: array.copy(data=values) for name, values in self._columns(level).items()}
        arrays["observed"].attrs = {}
        return require("xarray", "a Dataset", None).Dataset(arrays)

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A long table with a row for each entry, indexed by its labels.

        Parameters
        ----------
        level : float
            As in `interval`.

        Returns
        -------
        pandas.DataFrame
            With the columns `value`, `low`, `high` and `observed`.
        """
        pandas = require("pandas", "a table")
        modes = self._named()
        index = pandas.MultiIndex.from_product(
            [each.index().to_flat_index() for each in modes], names=modes.dims
        )
        frame: pd.DataFrame = pandas.DataFrame(
            {name: each.ravel() for name, each in self._columns(level).items()}, index
        )
        return frame

    def _columns(self, level: float) -> dict[str, Array]:
        low, high = self.interval(level)
        return {"value": self.to_dense(), "low": low, "high": high, "observed": self.observed.copy()}

    def _named(self) -> Modes:
        return self._modes or Modes(Labels.counting(None, size) for size in self.shape).named()

    def _of_gaps(self, numbers: Array) -> Array:
        """Real numbers, or pairs of them, as values of the tensor's type."""
        return numbers.astype(self._values.real.dtype).view(self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(read_only(self._values), dtype, copy=copy)

    def __repr__(self) -> str:
        dims = "" if self._modes is None else f"dims={self.dims}, "
        gaps = np.count_nonzero(~self.observed)
        return f"Imputed({dims}shape={self.shape}, filled={gaps}, held_out_error={self.held_out_error:.4g})"


def impute(
    x: Any,
    mask: ArrayLike | None = None,
    *,
    rng: Seed = 0,
    threads: int | None = None,
    progress: bool = False,
) -> Imputed:
    """Fill the gaps of a tensor, with no rank to choose, and give an interval for each filled value.

    Some observed entries are held out, in the pattern of the real gaps. By the error on those, it weighs CP and Tucker
    models, of the data and of its square roots, and then corrects their mean by kriging what they leave.

    Parameters
    ----------
    x : array_like, DataArray, Labelled or Observed
        The tensor, of any order, real or complex. NaN is a gap, and so are the masked entries of `numpy.ma` and the
        fill values of a file. It is loaded, and the work needs up to 20 times its size in double precision.
    mask : array_like of bool, optional
        For dense `x`, true where it is observed. A labelled one is aligned with the data.
    rng : int, numpy.random.Generator or None
        The seed of the held-out entries and the starts.
    threads : int, optional
        The number of threads; by default, all that this process may use.
    progress : bool
        Show progress bars.

    Returns
    -------
    Imputed
        The filled tensor. Observed entries are unchanged, and if none is negative, no filled one is.

    Raises
    ------
    TypeError, ValueError
        If `x` is sparse, has an infinite value or no observed one, or is too large for memory.

    See Also
    --------
    CPD : One model of a given rank, also for data that is too large to make dense.

    Notes
    -----
    The real gaps are shifted round each mode, and the observed entries that they then cover are held out, 15% in all.
    So if whole days are missing, whole days are held out. Small data is tried up to five times.

    CP models of ranks from 2 to 64, and Tucker models, are fitted with and without standardised slices. Very skewed
    data is also fitted as logarithms. Kriging predicts the residuals in the gaps from their correlations along each
    mode. It bridges a slice with nothing observed from its neighbours, as far as neighbours are alike in that mode.

    The size of the held-out errors is learnt from the slice, the level of the value and how much is known nearby. An
    interval is as many times that size as was needed to cover the held-out entries. Then all is fitted again with all
    the data.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.outer(np.arange(1.0, 11), np.arange(1.0, 9))
    >>> x[3, 2] = np.nan
    >>> round(float(hosvd.impute(x).to_dense()[3, 2]), 2)
    12.0
    """
    generator = make_generator(rng)
    with thread_scope(threads), progress_scope(check_flag("progress", progress)):
        values, modes = with_nan_gaps(x, mask)
        gaps = np.isnan(values)
        if gaps.all():
            raise ValueError("x has no observed value")
        # Real and imaginary parts make one more mode. A vector is a matrix of one column.
        parts = np.where(gaps[..., None], np.nan, values[..., None].view(values.real.dtype)).astype(float)
        parts = parts.reshape(
            [*(size for size in parts.shape if size > 1), 1, 1][: max(np.squeeze(parts).ndim, 2)]
        )
        known = values[~gaps]
        if not gaps.any() or np.all(known == known[0]):
            same = np.full(np.count_nonzero(gaps), known[0]).view(values.real.dtype)
            error = 0.0 if gaps.any() and len(known) > 1 else math.nan
            return Imputed(
                values, Filling(same, np.ones_like(same), np.zeros(len(known) - 1), error), modes, x
            )
        check_fits(
            "the work of filling x", parts.shape, float, "fill a part at a time", copies=WORKING_COPIES
        )
        parts /= (unit := np.nanmax(np.abs(parts)) or 1)
        # The fits are cut short on purpose, and those that predict badly get no weight.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = fill(parts, generator)
    return Imputed(values, found._replace(values=found.values * unit, spreads=found.spreads * unit), modes, x)
