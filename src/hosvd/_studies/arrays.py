"""Any tensor with gaps as values in memory, among which a gap is NaN, and statistics that leave the gaps out."""

from typing import Any, NamedTuple, Self

import numpy as np

from hosvd._arrays.listed import EntryList
from hosvd._arrays.tensor import as_tensor
from hosvd._labels.modes import Modes
from hosvd._labels.strip import strip_labels
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, Shape

REMEDY = "fit a model to it, such as CPD(8)"
MOST_TERMS = 2.0**64  # A sum stays in range if its terms are divided by this.


class Seen(NamedTuple):
    """The `values` of a whole tensor of this `shape` or, with `coords`, of its listed entries."""

    values: Array
    shape: Shape
    coords: tuple[Array, ...] | None = None

    @classmethod
    def of(cls, x: Any, mask: Any = None) -> tuple[Self, Modes | None]:
        """A floating copy of the values of `x`, and its modes."""
        data, mask, _, modes = strip_labels(x, mask)
        tensor = as_tensor(data, mask)
        if tensor.kind == "sparse":
            raise TypeError(
                "x must be dense: if the entries that it leaves out are unknown, pass hosvd.Observed(x)"
            )
        if not tensor.shape or 0 in tensor.shape:
            raise ValueError(f"x must have at least one mode and one entry, got shape {tensor.shape}")
        if isinstance(tensor, EntryList):
            coords, values = tensor.entries.coords, tensor.entries.data.astype(tensor.dtype)
        else:
            check_fits("x with its gaps", tensor.shape, float, REMEDY, copies=3)
            stored, gaps = tensor.read_masked(tensor.region)
            coords, values = None, np.array(stored, order="C")
            if gaps is not None:
                values[gaps] = np.nan
        if (infinite := np.isinf(values)).any():
            place = np.unravel_index(infinite.argmax(), values.shape)
            index = tuple(map(int, place if coords is None else (each[place] for each in coords)))
            raise ValueError(f"x has {values[place]} at index {index}: make it NaN, or hide it with mask")
        return cls(values, tensor.shape, coords), modes

    def beside(self, array: Array) -> Array:
        """An array that broadcasts to the tensor, as one that broadcasts to `values`."""
        return array if self.coords is None else array.take(places_in(array.shape, self.coords))

    def reduced(self, ufunc: np.ufunc, values: Array, axes: tuple[int, ...]) -> Array:
        """Numbers in the layout of `values`, combined over these modes from 0 on. The modes keep length 1."""
        double = np.result_type(values, float)
        if self.coords is None:
            return np.asarray(ufunc.reduce(values, axes, double, keepdims=True, initial=0))
        shape = tuple(1 if mode in axes else size for mode, size in enumerate(self.shape))
        check_fits("a mean or scale for each place in x", shape, double, "center across more modes", copies=3)
        found = np.zeros(shape, double)
        ufunc.at(found.ravel(), places_in(shape, self.coords), values.astype(double))
        return found

    def mean(self, values: Array, axes: tuple[int, ...], empty: float) -> Array:
        """As `reduced`. It is `empty` where all are NaN."""
        with np.errstate(over="ignore", invalid="ignore"):
            sums, counts = self._sums(values, axes)
            means: Array = np.divide(sums, counts, np.full_like(sums, empty), where=counts > 0)
            if (overflowed := ~np.isfinite(sums)).any():
                small = self._sums(values / MOST_TERMS, axes)[0] / counts
                means[overflowed] = small[overflowed] * MOST_TERMS
        return means

    def _sums(self, values: Array, axes: tuple[int, ...]) -> tuple[Array, Any]:
        """Those of the values that are not NaN, and the numbers of their terms."""
        seen = ~np.isnan(values)
        if self.coords is None and seen.all():
            return (sums := self.reduced(np.add, values, axes)), values.size // sums.size
        return self.reduced(np.add, np.where(seen, values, 0), axes), self.reduced(np.add, seen, axes)


def places_in(shape: Shape, coords: tuple[Any, ...]) -> Array:
    """The flat positions of entries in an array that has length 1 in the modes along which it is broadcast."""
    return np.asarray(np.ravel_multi_index(coords, shape, "clip"))


def with_nan_gaps(x: Any, mask: Any = None) -> tuple[Array, Modes | None]:
    """A floating copy of `x`, and its modes. Repeated observations of an entry give their mean."""
    seen, modes = Seen.of(x, mask)
    if seen.coords is None:
        return seen.values, modes
    check_fits("x with its gaps", seen.shape, float, REMEDY, copies=3)
    return seen.mean(seen.values, (), np.nan).astype(seen.values.dtype), modes


def mean_of_seen(values: Array, axes: tuple[int, ...], empty: float) -> Array:
    return Seen(values, values.shape).mean(values, axes, empty)
