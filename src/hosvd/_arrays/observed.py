"""The public type for a list of observed entries."""

from dataclasses import dataclass
from typing import Any

from hosvd._arrays.coordinates import MOST_SLICES, as_coordinates
from hosvd._arrays.dense import working_dtype
from hosvd._runtime.typing import DType, Shape


@dataclass(frozen=True, eq=False, repr=False)
class Observed:
    """The known entries of a tensor, of which all others are unknown.

    A sparse array on its own says that absent entries are zeros. Wrapped in `Observed`, it says that they were
    never seen, as for ratings or scattered measurements. A stored zero is then an observation, and so is each
    repeat of a coordinate. A fit takes time and memory in proportion to the entries.

    Parameters
    ----------
    entries : sparse array of shape (I_1, ..., I_d)
        A SciPy, pydata or pyttb sparse tensor, real or complex, with d >= 2. It is not copied. Build it as a
        ``coo_array``, since converting to other formats adds repeats up.

    Attributes
    ----------
    entries : scipy.sparse.coo_array
        The entries, in the order in which `entry_weights` may list a weight for each.

    Raises
    ------
    TypeError
        If `entries` is dense, or does not hold numbers.
    ValueError
        If it has a mode longer than 2**31 - 1.

    See Also
    --------
    CPD.fit : Also takes a dense array with a mask.

    Examples
    --------
    >>> import hosvd
    >>> from scipy.sparse import coo_array
    >>> users, films, stars = [0, 0, 1, 1, 2], [0, 1, 0, 2, 1], [5.0, 3.0, 4.0, 1.0, 2.0]
    >>> hosvd.Observed(coo_array((stars, (users, films))))
    Observed(shape=(3, 3), entries=5, dtype=float64)
    """

    entries: Any

    def __post_init__(self) -> None:
        given = self.entries.entries if isinstance(self.entries, Observed) else self.entries
        entries = as_coordinates(given, "entries", any_fill=True)
        if entries is None:
            raise TypeError(
                f"entries must be a sparse array, got {type(given).__name__}: for a dense one with gaps, "
                "pass mask= to fit"
            )
        working_dtype(entries.dtype, "entries")
        if max(entries.shape) > MOST_SLICES:
            raise ValueError(
                f"entries has a mode longer than {MOST_SLICES:,}: number its indices consecutively"
            )
        object.__setattr__(self, "entries", entries)

    @property
    def shape(self) -> Shape:
        """The shape of the whole tensor."""
        return tuple(map(int, self.entries.shape))

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        dtype: DType = self.entries.dtype
        return dtype

    @property
    def nnz(self) -> int:
        """The number of observations."""
        return len(self.entries.data)

    def __repr__(self) -> str:
        return f"Observed(shape={self.shape}, entries={self.nnz}, dtype={self.dtype})"
