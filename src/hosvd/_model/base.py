"""The base of Tucker and CP models: a pair that unpacks, rebuilds slices, places new data and is saved."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from hosvd._archive import Archive, write_archive
from hosvd._model.indexing import select
from hosvd._model.shrinkage import Shrinkage
from hosvd._operands.arrays import read_only, split_masked
from hosvd._operands.base import Operand
from hosvd._operands.blocked.stack import stacked
from hosvd._operands.convert import Storage, as_mask, as_operand
from hosvd._operands.low_rank import LowRank
from hosvd._operands.observed.data import Observed
from hosvd._operands.sparse.coordinates import as_coordinates, with_unit_mode
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_mode
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, DType, PathLike, Shape


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Sequence[Any]):
    """A decomposed tensor. Like TensorLy's, it is a sequence of two, of which the second is the factors.

    `CP` and `Tucker` describe these fields, whose meaning depends on the fit.
    """

    relative_error: float = math.nan
    converged: bool = True
    history: Array = field(default_factory=lambda: np.empty(0))
    objective: float = math.nan
    shrinkage: Shrinkage | None = None

    _kind: ClassVar[str]

    def __post_init__(self) -> None:
        self._set(history=read_only(np.array(self.history, float)), relative_error=float(self.relative_error))
        self._set(objective=float(self.relative_error if math.isnan(self.objective) else self.objective))
        if self.shrinkage is not None:
            self.shrinkage._check(self._pair()[1])

    @property
    def _storage(self) -> Storage:
        """What `_rows_for` needs of new data."""
        return "any"

    def _set(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    @abstractmethod
    def _pair(self) -> tuple[Array, tuple[Array, ...]]: ...

    @abstractmethod
    def _values(self) -> LowRank: ...

    @abstractmethod
    def _rows_for(self, new: Operand, mode: int, shrinkage: Shrinkage | None) -> Array:
        """The best factor of `mode` for the user's data behind `new`, with the rest held fixed."""

    @abstractmethod
    def _stored_numbers(self) -> int: ...

    @abstractmethod
    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The fields and arrays that a file needs besides those of every model."""

    @classmethod
    @abstractmethod
    def _arguments(cls, archive: Archive) -> dict[str, Any]:
        """The constructor's arguments for what `_contents` stored."""

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            raise TypeError("a model is a sequence of two, not an array: use to_dense() for its entries")
        return self._pair()[index]

    @property
    def shape(self) -> Shape:
        """The shape of the tensor."""
        return tuple(len(factor) for factor in self._pair()[1])

    @property
    def dtype(self) -> DType:
        """The type of the tensor's entries."""
        return self._pair()[1][0].dtype

    @property
    def n_iter(self) -> int:
        """The number of iterations that the fit took."""
        return len(self.history)

    @property
    def compression_ratio(self) -> float:
        """The tensor's number of entries, over the number that the model stores."""
        return math.prod(self.shape) / self._stored_numbers()

    def to_dense(self, index: Any = ..., *, threads: int | None = None) -> Array:
        """Rebuild the tensor, or only a part of it. In the gaps of the data, these are the model's predictions.

        Parameters
        ----------
        index : NumPy index, optional
            Any index, such as ``np.s_[3, :, 10:20]``, or a tuple with one array of coordinates for each mode.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        ndarray
            What ``model.to_dense()[index]`` would give, without building the rest.

        Raises
        ------
        IndexError
            If the index is out of bounds.
        ValueError
            If the result would not fit in memory.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> model = hosvd.HOSVD(1).fit(np.outer([1, 2, 3], [1, 10]))
        >>> model.to_dense(([0, 2], [1, 1])).round(6).tolist()
        [10.0, 30.0]
        """
        rows, rest, points = select(index, self.shape)
        with thread_scope(threads):
            if points is not None:
                shape = np.broadcast_shapes(*(positions.shape for positions in points))
                check_fits("the selection", (*shape, len(points) + 1), np.intp, "ask for fewer entries")
                if math.prod(shape) < math.prod(map(np.size, rows)):  # type: ignore[arg-type]
                    return (
                        self._values().at([np.broadcast_to(p, shape).ravel() for p in points]).reshape(shape)
                    )
            sizes = [
                len(range(size)[row]) if isinstance(row, slice) else len(row)
                for size, row in zip(self.shape, rows, strict=True)
            ]
            check_fits("the dense tensor", sizes, self.dtype, "ask for a slice, as in to_dense(np.s_[0])")
            block = self._values().part(rows).dense() if all(sizes) else np.zeros(sizes, self.dtype)
        result: Array = block[rest]
        return result

    def project(
        self, new: Any, mode: int = 0, *, mask: ArrayLike | None = None, threads: int | None = None
    ) -> Array:
        """The factor rows that best explain new slices along a mode, with the rest of the model held fixed.

        A CP model uses the loss that it was fitted with, and keeps a non-negative mode so; penalties do not apply.
        If the model has `shrinkage`, and the slices have gaps or a mask, each row is drawn towards the typical one.

        Parameters
        ----------
        new : array_like, sparse array or Observed
            A tensor of the model's shape but for its size k along `mode`, or one slice without that mode.
        mode : int
            The mode that gains slices.
        mask : array_like of bool, optional
            For dense `new`, true where it is observed. It has the same shape.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        ndarray of shape (k, R), or (R,) for a lone slice
            The rows, on the scale of ``factors[mode]``, which has R columns.

        Raises
        ------
        ValueError
            If the shapes do not match, an observed value is not finite, or `new` does not suit the model's loss.

        Warns
        -----
        ConvergenceWarning
            If the iteration for Poisson's or Huber's loss does not settle.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> x = np.outer([1.0, 2, 2], [1, 2, 3])
        >>> model = hosvd.CPD(1).fit(x)
        >>> np.allclose(model.project(2 * x[0]), 2 * model.factors[0][0])
        True
        """
        mode = check_mode("mode", mode, len(self.shape))
        others = self.shape[:mode] + self.shape[mode + 1 :]
        new = stacked(new)
        if np.shape(new) == others:
            return self.project(
                _as_one_slice(new, mode),
                mode,
                mask=None if mask is None else _as_one_slice(as_mask(mask, others), mode),
                threads=threads,
            ).ravel()
        with thread_scope(threads):
            operand = as_operand(new, mask, "new", like=self.dtype, storage=self._storage)
            if (
                len(operand.shape) != len(self.shape)
                or operand.shape[:mode] + operand.shape[mode + 1 :] != others
            ):
                raise ValueError(
                    f"new has shape {operand.shape}, but must match the model's {self.shape} in every mode "
                    f"except mode={mode}"
                )
            # The prior is for slices with gaps. It is also used under a mask that happens to hide nothing, so that
            # a masked slice gets the same row whether it comes alone or among others.
            uses_prior = operand.has_gaps_or_weights or mask is not None
            return self._rows_for(operand, mode, self.shrinkage if uses_prior else None)

    def save(self, path: PathLike) -> None:
        """Write the model to a pickle-free `.npz` file, which `hosvd.load` opens in this and every later release.

        Parameters
        ----------
        path : str or path-like
            The file, named exactly so. One that exists is replaced only once the new one is complete.

        Raises
        ------
        OSError
            If the file cannot be written, or is read-only. An older file is then kept.

        See Also
        --------
        load : Open the file.
        write_tensor : Write a CP model for the Tensor Toolbox or GenTen.

        Examples
        --------
        >>> import hosvd
        >>> hosvd.CPD(1).fit([[1, 2], [2, 4]]).save("model.npz")
        >>> hosvd.load("model.npz").rank
        1
        """
        write_archive(path, self._to_archive())

    def _to_archive(self) -> Archive:
        fields, arrays = self._contents()
        fields |= {"converged": bool(self.converged), "shrinkage": self.shrinkage is not None}
        arrays |= {
            "relative_error": np.array(self.relative_error),
            "history": self.history,
            "objective": np.array(self.objective),
        }
        arrays |= self.shrinkage._arrays() if self.shrinkage else {}
        return Archive(self._kind, fields, arrays)

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        arguments = cls._arguments(archive)
        if archive.fields["shrinkage"]:
            arguments["shrinkage"] = Shrinkage._from_arrays(archive.arrays, len(arguments["factors"]))
        return cls(
            **arguments,
            objective=float(archive.arrays["objective"]),
            relative_error=float(archive.arrays["relative_error"]),
            converged=archive.fields["converged"],
            history=archive.arrays["history"],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_archive, (self._to_archive(),)

    def _describe(self, rank: object) -> str:
        text = (
            f"shape={self.shape}, rank={rank}, dtype={self.dtype}, relative_error={self.relative_error:.4g}"
        )
        text += f", compression_ratio={self.compression_ratio:.4g}"
        if self.n_iter:
            text += f", n_iter={self.n_iter}"
        if self.n_iter or not self.converged:
            text += f", converged={self.converged}"
        return f"{type(self).__name__}({text})"


def _as_one_slice(x: Any, mode: int) -> Any:
    """`x` with a new mode of length 1."""
    if isinstance(x, Observed):
        return Observed(with_unit_mode(x.entries, mode))
    if (entries := as_coordinates(x, "new")) is not None:
        return with_unit_mode(entries, mode)
    array, seen = split_masked(x, "new")
    return np.expand_dims(array if seen is None else np.ma.array(array, mask=~seen), mode)
