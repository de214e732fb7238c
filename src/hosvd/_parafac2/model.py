"""The PARAFAC2 model."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hosvd._archive import Archive
from hosvd._arrays.dense import as_model_arrays, read_only
from hosvd._cp.model import CP
from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._labels.matching import refuse_labels
from hosvd._labels.modes import Mode, Modes, position_of
from hosvd._linalg.products import matmul
from hosvd._model.fitted import Fitted
from hosvd._model.frames import factor_frame
from hosvd._objectives.components import with_unit_columns
from hosvd._operands.low_rank import CPValues
from hosvd._parafac2.fit import new_amounts
from hosvd._parafac2.slices import Slices
from hosvd._parafac2.stack import is_one_slice, stacked
from hosvd._runtime.memory import check_fits
from hosvd._runtime.optional import require
from hosvd._runtime.options import check_mode
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, DType

if TYPE_CHECKING:
    import pandas as pd


def split_rows(stack: Array, lengths: Array) -> tuple[Array, ...]:
    """Views of the slices."""
    return tuple(stack[start:stop] for start, stop in itertools.pairwise([0, *lengths.cumsum().tolist()]))


@dataclass(frozen=True, eq=False, repr=False)
class PARAFAC2Model(Fitted):
    """Slices that share their loadings, and each have amounts and profiles of their own.

    With ``amounts, profiles, loadings = model.factors``, slice k is
    ``profiles[k] * (model.weights * amounts[k]) @ loadings.T``.

    In a fitted model all columns have length 1, and the weights descend. Every ``profiles[k].T @ profiles[k]`` is the
    same: to rounding or, if the profiles are non-negative, to three digits or more. Amounts are positive where the data
    allows it, loadings are mostly positive, and the profiles carry the signs. The arrays are read-only.

    Attributes
    ----------
    weights : ndarray of shape (rank,)
        The size of each component.
    factors : tuple
        The amounts, of shape (K, rank); a tuple of K profiles, of shape (I_k, rank); and the loadings, of shape
        (J, rank). In `labels`, mode 1 has the labels of all slices' rows, one slice after another.
    nonnegative : tuple of int
        The modes that were kept non-negative, as they are by `project`.
    relative_error, objective, converged, history
        As for `CP`, over all slices together.

    Raises
    ------
    ValueError
        If the shapes do not fit each other.

    See Also
    --------
    PARAFAC2 : The solver.

    Examples
    --------
    >>> import hosvd
    >>> model = hosvd.PARAFAC2Model([10.0], ([[1.0], [2.0]], [[[1.0]], [[0.0], [1.0]]], [[1.0], [3.0]]))
    >>> [each.tolist() for each in model.to_dense()]
    [[[10.0, 30.0]], [[0.0, 0.0], [20.0, 60.0]]]
    """

    weights: Array
    factors: tuple[Array, tuple[Array, ...], Array]
    _: KW_ONLY
    nonnegative: tuple[int, ...] = ()

    _kind: ClassVar[str] = "parafac2"

    def __post_init__(self) -> None:
        amounts, profiles, loadings = self.factors
        lengths, stack = np.array(list(map(len, profiles))), np.concatenate(profiles)
        arrays = as_model_arrays([self.weights, amounts, stack, loadings], "factors")
        weights, *factors = map(read_only, arrays)
        widths = {factor.shape[1:] for factor in factors}
        if widths != {weights.shape} or weights.ndim != 1 or len(amounts) != len(lengths):
            raise ValueError(
                "a PARAFAC2 model needs a row of amounts for each profile, and a column in all factors for each "
                f"weight, got {len(lengths)} profiles, weights of shape {weights.shape} and factors of shapes "
                f"{[factor.shape for factor in factors]}"
            )
        if np.iscomplexobj(weights):
            raise ValueError("a PARAFAC2 model must be real")
        if self._modes is not None and self._modes.shape != tuple(map(len, factors)):
            raise ValueError(f"labels of shape {self._modes.shape} do not fit the model")
        self._set(weights=weights, factors=(factors[0], split_rows(factors[1], lengths), factors[2]))
        self._set(nonnegative=tuple(check_mode("a mode in nonnegative", m, 3) for m in self.nonnegative))
        self._set(_stacked=factors, _lengths=lengths)
        super().__post_init__()

    if TYPE_CHECKING:
        _stacked: ClassVar[Sequence[Array]]  # the factors, with the profiles one below the other
        _lengths: ClassVar[Array]

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.weights)

    @property
    def shape(self) -> tuple[int, tuple[int, ...], int]:
        """The number of slices, each one's number of rows, and the number of columns."""
        return len(self._lengths), tuple(self._lengths.tolist()), len(self.factors[2])

    @property
    def dtype(self) -> DType:
        """The type of the slices' entries."""
        return self.weights.dtype

    def _rows(self) -> Array:
        return np.asarray(self._stacked[1] * self.factors[0].repeat(self._lengths, 0))

    def _aligned(self) -> CP:
        """The CP model of the slices once each is rotated to have the same profiles, H."""
        profiles = self._stacked[1].astype(float)
        squares, vectors = np.linalg.eigh(profiles.T @ profiles / len(self._lengths))
        mixing = (vectors * np.sqrt(np.maximum(squares, 0))).T.copy()
        factors = self.factors[0], mixing.astype(self.dtype), self.factors[2]
        modes = self._modes and self._modes.replaced(1, Labels.counting(self._modes[1].name, self.rank))
        record = {name: getattr(self, name) for name in ("relative_error", "converged", "history")}
        return CP(self.weights, factors, **record, _modes=modes)

    def to_dense(self, index: int | None = None, *, threads: int | None = None) -> Any:
        """Rebuild the slices. In the gaps of the data, these are the model's predictions.

        Parameters
        ----------
        index : int, optional
            The position of the one slice that is wanted.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        list of ndarray of shape (I_k, J), or one such array
            The slices.

        Raises
        ------
        IndexError
            If there is no such slice.
        ValueError
            If the result would not fit in memory.
        """
        amounts, profiles, loadings = self.factors
        if index is not None:
            index = operator.index(index)
        rows = self._rows() if index is None else profiles[index] * amounts[index]
        check_fits("the slices", (len(rows), len(loadings)), self.dtype, "ask for one at a time")
        with thread_scope(threads):
            values = matmul(rows * self.weights, loadings.T)
        return list(split_rows(values, self._lengths)) if index is None else values

    def to_frame(self, mode: Mode) -> "pd.DataFrame":
        """One mode's factor as a table, with a column for each component.

        Parameters
        ----------
        mode : int or name
            The mode. The profiles are indexed by slice and by row, so ``.loc[label]`` gives those of one slice.

        Returns
        -------
        pandas.DataFrame
            A copy of the factor.

        Raises
        ------
        ValueError
            If the model has no such mode.
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> import hosvd
        >>> hosvd.PARAFAC2(1).fit({"a": [[3, 6], [4, 8]], "b": [[1, 2]]}).to_frame("row").round(6)
        component    0
        slice row
        a     0    0.6
              1    0.8
        b     0    1.0
        """
        position = position_of("mode", mode, self._modes, 3)
        frame = factor_frame(self._stacked[position], self._modes[position] if self._modes else None)
        if position != 1:
            return frame
        import pandas as pd

        slices = self.to_frame(self._modes[0].name if self._modes else 0).index.repeat(self._lengths)
        rows = frame.index if self._modes else pd.Index(np.concatenate(list(map(np.arange, self._lengths))))
        levels = [index.get_level_values(level) for index in (slices, rows) for level in range(index.nlevels)]
        return frame.set_axis(pd.MultiIndex.from_arrays(levels))

    def predict(self, table: Any, *, threads: int | None = None) -> "pd.Series[Any]":
        """The model's value for each row of a table of labels. Only those entries are computed.

        Parameters
        ----------
        table : DataFrame, dict, str or path-like
            A column for each of the three modes, as for `CP.predict`.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        pandas.Series of shape (rows,)
            The values, with the index of a pandas `table`.

        Raises
        ------
        ValueError
            If the model has no labels, a label is unknown, or a slice does not have that row exactly once.

        Examples
        --------
        >>> import hosvd
        >>> model = hosvd.PARAFAC2(1).fit({"a": [[3, 6], [4, 8]], "b": [[1, 2]]})
        >>> model.predict({"slice": ["a", "b"], "row": [1, 0], "column": 1}).round(6).tolist()
        [8.0, 2.0]
        """
        if self._modes is None:
            raise ValueError("this model has no labels, since its data had none: use to_dense")
        require("pandas", "predict")
        import pandas as pd

        from hosvd._labels.points import Points

        slices, rows, columns = self._modes
        distinct = rows.values.unique()
        codes = distinct.get_indexer(rows.values)
        points = Points(table, Modes((slices, Labels(rows.name, distinct), columns)))
        for mode, found in enumerate(points.codes):
            if (found == UNKNOWN).any():
                raise points.unknown_label(mode)
        keys = np.arange(len(slices)).repeat(self._lengths) * len(distinct) + codes
        order, wanted = np.argsort(keys), points.codes[0].astype(np.int64) * len(distinct) + points.codes[1]
        first, last = (keys.searchsorted(wanted, side, order) for side in ("left", "right"))
        if (wrong := np.flatnonzero(last - first != 1)).size:
            at = int(wrong[0])
            owner, label = slices.values.tolist()[points.codes[0][at]], distinct.tolist()[points.codes[1][at]]
            raise ValueError(
                f"{points.table.where(at)}: the {slices.name} {owner!r} has the {rows.name} {label!r} "
                f"{last[at] - first[at]} times, and a prediction needs it once"
            )
        with thread_scope(threads):
            model = CPValues(self.weights, [self._rows(), self.factors[2]])
            values: Any = model.at([order[first], points.codes[2]]) if len(wanted) else []
        return pd.Series(values, points.index, self.dtype, "prediction")

    def project(
        self, new: Any, *, mask: Any = None, entry_weights: Any = None, threads: int | None = None
    ) -> Any:
        """The amounts that best explain new slices, which may have any number of rows.

        The loadings and the profiles' cross-product are held fixed. Non-negative modes stay so; penalties do not apply.

        Parameters
        ----------
        new : slices as `PARAFAC2.fit` takes them, or one matrix
            Labelled columns are aligned with the model's.
        mask, entry_weights : optional
            As in `fit`.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        ndarray of shape (k, rank), or (rank,) for one matrix
            Rows on the scale of the model's amounts. If `new` has labels, they come as a DataFrame or a Series.

        Raises
        ------
        ValueError
            If the columns do not match, a slice has fewer observed rows than `rank`, or a value is not finite.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> model = hosvd.PARAFAC2(1).fit([np.outer([1, 0], [1, 2])])
        >>> model.project(np.outer([0, 0, 3], [1, 2])).round(6).tolist()
        [3.0]
        """
        if is_one_slice(new):
            rows = self.project([new], mask=[mask], entry_weights=[entry_weights], threads=threads)
            return rows[0] if isinstance(rows, np.ndarray) else rows.iloc[0].rename(None)
        with thread_scope(threads):
            stack, modes, _ = stacked(new, mask, entry_weights, "new", self._modes)
            if modes and not self._modes and not modes[2].positional:
                raise refuse_labels("new", "the model")
            if stack.data.shape[1] != len(self.factors[2]):
                raise ValueError(
                    f"new has {stack.data.shape[1]} columns, but the model has {len(self.factors[2])}"
                )
            held = self._aligned().factors[1:]
            weights, (mixing, loadings) = with_unit_columns(held, np.dtype(float), self.weights)
            slices = Slices.of(stack, self.rank, "new")
            sized = new_amounts(slices, mixing, loadings, frozenset(self.nonnegative))
        amounts = np.divide(sized, weights, out=np.zeros_like(sized), where=weights > 0).astype(self.dtype)
        return amounts if modes is None else factor_frame(amounts, modes[0])

    def _summary(self) -> str:
        return f"shape={self._sizes()}, rank={self.rank}, dtype={self.dtype}, relative_error={self.relative_error:.4g}"

    def _sizes(self) -> str:
        rows = "..".join(map(str, sorted({self._lengths.min(), self._lengths.max()})))
        return f"{len(self._lengths)} x {rows} x {len(self.factors[2])}"

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fields, arrays = super()._contents()
        arrays |= {f"factor_{mode}": factor for mode, factor in enumerate(self._stacked)}
        arrays |= {"weights": self.weights, "lengths": self._lengths}
        return fields | {"nonnegative": self.nonnegative}, arrays

    @classmethod
    def _arguments(cls, archive: Archive) -> dict[str, Any]:
        arrays = archive.arrays
        if arrays["lengths"].sum() != len(arrays["factor_1"]) or (arrays["lengths"] < 0).any():
            raise ValueError("the lengths of its slices do not add up")
        factors = arrays["factor_0"], split_rows(arrays["factor_1"], arrays["lengths"]), arrays["factor_2"]
        return super()._arguments(archive) | {
            "weights": arrays["weights"],
            "factors": factors,
            "nonnegative": archive.fields["nonnegative"],
        }
