"""The array that `read_tensor` gives for data that stays in its files."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hosvd._arrays.lazy import LazyArray, detached
from hosvd._labels.modes import Modes, WithModes
from hosvd._model.indexing import picks_of, select
from hosvd._runtime.typing import Array, DType, Shape


@dataclass(frozen=True, eq=False, repr=False)
class FileArray(WithModes):
    """A read-only array whose values stay in their files until it is indexed. `read_tensor` returns one.

    The solvers and `compress` read it block by block. An index gives a NumPy array, which is a masked one if it meets a
    gap. ``numpy.asarray`` loads everything, with NaN in the gaps. It can be pickled, and holds no file open.

    Attributes
    ----------
    name : str or None
        The variable's name in its file.
    coords : dict
        Its coordinates of up to two dimensions by name, each an `xarray.Variable`.
    attrs : dict
        Its attributes, such as "units".
    encoding : dict
        As in xarray: the "dtype" in the file, and the attributes that have been applied, such as "scale_factor".

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> for step in range(3):
    ...     np.save(f"step{step}.npy", np.full((4, 5), step))
    >>> x = hosvd.read_tensor(["step0.npy", "step1.npy", "step2.npy"])
    >>> x.shape, x[:, 0, 0].tolist()
    ((3, 4, 5), [0, 1, 2])
    """

    _array: LazyArray
    _modes: Modes | None = None
    name: str | None = None
    coords: Mapping[Any, Any] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    encoding: Mapping[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        """The shape of the array."""
        return self._array.shape

    @property
    def dtype(self) -> DType:
        """The type of the values, once any that are packed have been unpacked."""
        return self._array.dtype

    @property
    def ndim(self) -> int:
        """The number of modes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the array would take in memory."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def chunks(self) -> Shape | None:
        """The shape of the units in which the files are decoded, or None if there are none."""
        chunks = self._array.chunks
        return chunks if chunks and math.prod(chunks) > 1 else None

    @property
    def files(self) -> tuple[str, ...]:
        """The absolute paths of the files and folders that hold the values."""
        return self._array.files

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        dims = "" if self._modes is None else f"dims={self.dims}, "
        return f"FileArray({dims}shape={self.shape}, dtype={self.dtype})"

    def __getitem__(self, index: Any) -> Any:
        rows, rest = select(index, self.shape)
        picks = picks_of(self.shape, rows)
        if not all(map(len, picks)):
            return np.zeros(list(map(len, picks)), self.dtype)[rest]
        return detached(self._array.take(picks)[rest])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array in a file cannot be viewed without a copy")
        values = self[...]
        if np.ma.is_masked(values):
            values = values.astype(np.result_type(self.dtype, np.float32)).filled(np.nan)
        return np.asarray(values, dtype)
