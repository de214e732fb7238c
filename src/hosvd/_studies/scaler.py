"""Centring across modes and scaling within them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array

from hosvd._arrays.observed import Observed
from hosvd._arrays.regions import other_modes
from hosvd._cp.options import freeze_modes
from hosvd._labels.labelled import Labelled
from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._labels.matching import match_axes, match_rows, refuse_labels
from hosvd._labels.modes import Modes, positions_of
from hosvd._labels.strip import modes_of_data
from hosvd._model.base import Model
from hosvd._runtime.optional import is_instance
from hosvd._runtime.typing import Array
from hosvd._studies.arrays import Seen, mean_of_seen, places_in

# With a mean beyond this, a centred value may overflow although the scaled one does not. Half of it never does.
HUGE_MEAN = 1e290


@contextmanager
def _in_range() -> Iterator[None]:
    try:
        with np.errstate(over="raise"):
            yield
    except FloatingPointError:
        raise ValueError("the result is too large for the type of x: give x in larger units") from None


class Scaler:
    """Centres a tensor across one mode, and then scales it within another. NaN is a gap, and stays one.

    These two steps keep a CP model a CP model. Scaling each fibre, as one would the columns of a table, does not.

    Parameters
    ----------
    center : mode or sequence of modes, optional
        The mode to average over, such as that of the samples. Each fibre along it then has mean 0. With several, one
        mean is taken over them together.
    scale : mode or sequence of modes, optional
        The mode whose slices, such as variables in units of their own, each get a root mean square of 1. A slice that
        centring leaves at zero is not scaled.

    Attributes
    ----------
    means, scales : ndarray
        After `fit`, what is subtracted and then divided by. They broadcast to the data. Where nothing was observed,
        the mean is that of the slice, and the scale is 1. Each repeat in an `Observed` counts as an observation.

    See Also
    --------
    hosvd.sklearn.TensorFeatures : May follow a `Scaler` in a pipeline of scikit-learn.

    References
    ----------
    R. Bro and A. K. Smilde, "Centering and scaling in component analysis", Journal of Chemometrics 17 (2003).

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> scaler = hosvd.Scaler(center=0, scale=1).fit([[1, 100], [3, 500]])
    >>> scaler.transform([[4, np.nan], [2, 100]]).tolist()
    [[2.0, nan], [0.0, -1.0]]
    """

    means: Array
    scales: Array

    def __init__(self, center: Any = None, scale: Any = None) -> None:
        self.center, self.scale = center, scale

    @_in_range()
    def fit(self, x: Any, y: Any = None, *, mask: ArrayLike | None = None) -> Self:
        """Learn the means and scales from the observed entries.

        Parameters
        ----------
        x : array_like, DataArray, Labelled or Observed
            The tensor.
        y : optional
            Ignored. A pipeline passes its targets here.
        mask : array_like of bool, optional
            For dense `x`, true where it is observed.

        Returns
        -------
        Scaler
            This scaler.

        Raises
        ------
        TypeError, ValueError
            If `x` is sparse, has an infinite value or none at all, or lacks a mode; or if no mode was given.
        """
        seen, modes = Seen.of(x, mask)
        values, order = seen.values, len(seen.shape)
        if getattr(y, "shape", None) == seen.shape and np.asarray(y).dtype == bool:
            raise TypeError("give the mask by name, as mask=")
        across, within = (
            tuple(positions_of(name, () if given is None else freeze_modes(name, given), modes, order))
            for name, given in self.get_params().items()
        )
        if not across and not within:
            raise ValueError("give the mode to center across, the mode to scale within, or both")
        if np.isnan(values).all():
            raise ValueError("x has no observed value")
        rest, ones = other_modes(order, *within), np.ones((1,) * order)
        means, scales = 0 * ones, ones
        if across:
            means = seen.mean(values, across, np.nan)
            means = np.where(np.isnan(means), mean_of_seen(means, rest, 0), means)
        if within:
            # In units of each slice's largest value or mean, squares stay in range, and rounding has a known size.
            largest = np.maximum(seen.reduced(np.fmax, np.abs(values), rest), np.finfo(values.dtype).tiny)
            largest = np.maximum(largest, np.abs(means).max(rest, keepdims=True))
            double = values.astype(np.result_type(values, float), copy=False)
            centred = _standardised(double, seen.beside(means), seen.beside(largest))
            centred = np.abs(centred) if np.iscomplexobj(centred) else centred
            sizes = np.sqrt(seen.mean(np.square(centred, out=centred), rest, 0))
            rounding = np.finfo(values.dtype).eps + np.finfo(float).eps * values.size / means.size
            scales = np.where(sizes > rounding, sizes * largest, 1)
        self.means, self.scales, self._modes, self._shape = means, scales, modes, seen.shape
        varying = {*within, *(other_modes(order, *across) if across else ())}
        self._bound = sorted(varying)  # New data may have other indices in the rest.
        return self

    def transform(self, x: Any, *, mask: ArrayLike | None = None) -> Any:
        """Centre and scale a tensor, such as one of new samples, by what `fit` learnt.

        Parameters
        ----------
        x : array_like, DataArray, Labelled or Observed
            It may have any number of slices along the modes that were only averaged over, or lack those modes. With
            labels, its modes and indices may be in any order, and it may have only some of them.
        mask : array_like of bool, optional
            For dense `x`, true where it is observed. The other entries become NaN.

        Returns
        -------
        ndarray, DataArray, DataFrame, Labelled or Observed
            A new tensor of the kind and layout of `x`.

        Raises
        ------
        ValueError
            If the scaler was not fitted, or the shape or labels of `x` do not match.
        """
        return self._applied(x, mask, _standardised)

    def fit_transform(self, x: Any, y: Any = None, *, mask: ArrayLike | None = None) -> Any:
        """`fit` to `x`, and `transform` it."""
        return self.fit(x, y, mask=mask).transform(x, mask=mask)

    def inverse_transform(self, x: Any, *, table: Any = None) -> Any:
        """Bring values back to the data's units.

        Parameters
        ----------
        x : tensor, CP, Tucker or Series
            Anything that `transform` takes; a model, which stands for its `to_dense()`; or what a model's `predict`
            gave for `table`.
        table : DataFrame, dict, str or path-like, optional
            The labels of each prediction.

        Returns
        -------
        ndarray, DataArray, DataFrame, Series, Labelled or Observed
            Of the kind of `x`; a plain array for a model.

        Raises
        ------
        ValueError
            As `transform` does, or if `table` has an unknown label or another number of rows.
        """
        if table is not None:
            means, scales = self._for_rows(table, x)
            with _in_range():
                return _restored(x * np.ones_like(means), means, scales)
        if isinstance(x, Model):
            dense = x.to_dense()
            return np.asarray(
                self.inverse_transform(Labelled._of(dense, x._modes) if x._modes and self._modes else dense)
            )
        return self._applied(x, None, _restored)

    @_in_range()
    def _applied(self, x: Any, mask: Any, formula: Any) -> Any:
        self._check_fitted()
        seen, modes = Seen.of(x, mask)
        means, scales = map(seen.beside, self._aligned(seen.shape, modes and modes_of_data(x)))
        dtype = np.result_type(seen.values, means.dtype.kind == "c" and np.complex64)
        double = seen.values.astype(np.result_type(dtype, float), copy=False)
        result = formula(double, means, scales).astype(dtype, copy=False)
        if seen.coords is not None:
            result = Observed(coo_array((result, seen.coords), shape=seen.shape))
        if is_instance(x, "xarray", "DataArray"):
            return type(x)(result, x.coords, x.dims, x.name)  # Its attributes, such as units, no longer hold.
        if is_instance(x, "pandas", "DataFrame", "Series"):
            return type(x)(result, *x.axes)
        if is_instance(x, "polars", "DataFrame"):
            return type(x)(result, x.columns, orient="row")
        if modes is not None:
            return Labelled._of(result, modes, getattr(x, "_rows", None))
        return np.ma.masked_invalid(result) if np.ma.isMaskedArray(x) else result

    def _aligned(self, shape: tuple[int, ...], given: Modes | None) -> list[Array]:
        """The means and scales in the layout of a tensor with this shape and these labels."""
        order, known, found = len(self._shape), self._modes, [self.means, self.scales]
        if given is None:
            axes: list[Any] = list(range(order))
            if len(shape) == len(self._bound):
                axes = [self._bound.index(mode) if mode in self._bound else None for mode in axes]
        elif known is None:
            raise refuse_labels("x", "the scaler")
        else:
            axes = match_axes(known, given, "x", "the scaler")
        if len(shape) != order - axes.count(None) or any(axes[mode] is None for mode in self._bound):
            raise ValueError(f"x has shape {shape}, but the scaler was fitted to the shape {self._shape}")
        for mode in self._bound:
            rows = match_rows(given[axes[mode]], known[mode], "the scaler", "x") if known and given else None
            if rows is not None:
                found = [each.take(rows, mode) if each.shape[mode] > 1 else each for each in found]
            elif shape[axes[mode]] != self._shape[mode]:
                raise ValueError(
                    f"x has {shape[axes[mode]]} indices in mode {mode}, but the scaler has a mean or scale for each "
                    f"of {self._shape[mode]}: new samples need center to be their mode, and scale another"
                )
        lacking = tuple(mode for mode, axis in enumerate(axes) if axis is None)
        return [
            each.squeeze(lacking).transpose(np.argsort([a for a in axes if a is not None])) for each in found
        ]

    def _for_rows(self, table: Any, values: Any) -> list[Array]:
        """The mean and the scale for each of `values`, from its row in a table of labels."""
        from hosvd._labels.points import Points

        self._check_fitted()
        if self._modes is None:
            raise refuse_labels("table", "the scaler", "the whole tensor")
        points = Points(table, Modes(self._modes[mode] for mode in self._bound))
        if len(points.index) != len(values):
            raise ValueError(f"table has {len(points.index)} rows, but there are {len(values)} values")
        for labels, codes in zip(points.modes, points.codes, strict=True):
            if (codes == UNKNOWN).any():
                place = points.table.where(int(np.argmax(codes == UNKNOWN)))
                raise ValueError(
                    f"{place}: the scaler has no mean or scale for this label of {labels.name!r}"
                )
        codes_of = dict(zip(self._bound, points.codes, strict=True))
        index = tuple(codes_of.get(mode, 0) for mode in range(len(self._shape)))
        found = [each.take(places_in(each.shape, index)) for each in (self.means, self.scales)]
        if self._bound and is_instance(values, "pandas", "Series") and values.index.isin(points.index).all():
            # The table or its predictions may have been sorted since.
            rows = match_rows(Labels("row", values.index), Labels("row", points.index), "table", "x")
            return found if rows is None else [each[rows] for each in found]
        return found

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise ValueError("this Scaler has not been fitted: call fit first")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The options, by which scikit-learn copies a step of a pipeline."""
        return {"center": self.center, "scale": self.scale}

    def set_params(self, **options: Any) -> Self:
        """Change options, as a search of scikit-learn does."""
        vars(self).update(Scaler(**self.get_params() | options).get_params())
        return self

    def set_output(self, *, transform: Any = None) -> Self:
        """Does nothing: a tensor stays a tensor in a pipeline whose later steps give frames."""
        return self

    def __sklearn_tags__(self) -> Any:
        """A pipeline asks its last step for these, as ``pipeline[:-1]`` does."""
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        inputs = InputTags(three_d_array=True, allow_nan=True)
        return Tags(None, TargetTags(required=False), TransformerTags(), input_tags=inputs)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "means")

    def __repr__(self) -> str:
        return f"Scaler(center={self.center!r}, scale={self.scale!r})"


def _standardised(values: Array, means: Array, scales: Array) -> Array:
    """In place, like `_restored`, since fresh memory takes longer than the arithmetic."""
    if np.abs(means).max(initial=0) > HUGE_MEAN:
        values, means, scales = values / 2, means / 2, scales / 2
    values -= means
    values /= scales
    return values


def _restored(values: Array, means: Array, scales: Array) -> Array:
    if np.abs(means).max(initial=0) > HUGE_MEAN:
        return (values * (scales / 2) + means / 2) * 2
    values *= scales
    values += means
    return values
