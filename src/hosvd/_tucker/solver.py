"""What the iterative Tucker solvers share: their options, and the way from a user's data to an operand and ranks."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hosvd._fit.objective import Iterate
from hosvd._labels.strip import strip_labels
from hosvd._model.empty_slices import Occupied
from hosvd._model.solver import IterativeSolver
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand, check_observed
from hosvd._runtime.options import check_count, check_flag, make_generator
from hosvd._runtime.typing import Seed
from hosvd._tucker.model import Tucker
from hosvd._tucker.new_rows import with_new_rows
from hosvd._tucker.projections import check_model_fits
from hosvd._tucker.ranks import Rank, check_rank, largest_ranks, rank_by_position, rank_per_mode
from hosvd._tucker.starts import freeze_init, init_by_position

TIGHT_TOL = 1e-7  # the default tolerance


@dataclass(frozen=True, eq=False)
class TuckerSolver(IterativeSolver, ABC):
    rank: Rank
    _: KW_ONLY
    init: Any = None
    starts: int | None = None
    rng: Seed = 0
    shrink: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.starts is not None:
            check_count("starts", self.starts)
        make_generator(self.rng)
        check_flag("shrink", self.shrink)
        self.__dict__.update(rank=check_rank(self.rank), init=freeze_init(self.init))

    def fit(self, x: Any, mask: ArrayLike | None = None, *, entry_weights: ArrayLike | None = None) -> Tucker:
        """Decompose a tensor.

        Parameters
        ----------
        x : array_like, sparse array or Observed, of shape (I_1, ..., I_d)
            The tensor, with d >= 2, in memory or on disk. It is not changed. For `HOOI` it may be complex. The absent
            entries of a sparse array are zeros, and those of an `Observed` are unknown. The model keeps the labels of a
            `DataArray`, a `DataFrame` or a `Labelled`, and a labelled mask or weights are aligned with them.
        mask : array_like of bool, of shape (I_1, ..., I_d), optional
            For dense `x`, true where it is observed. A `numpy.ma` mask counts too. Hidden values play no part, and
            may be NaN.
        entry_weights : array_like, optional
            How much each entry's loss counts, such as one over its variance; 0 is a gap. It must broadcast to the
            shape of `x` or, for an `Observed`, may have shape (nnz,). Not for a sparse array.

        Returns
        -------
        Tucker
            The model, in the precision of `x`. The singular values from `HOOI` are those of the projected tensors
            of the last sweep or, with gaps or weights, those of the core.

        Raises
        ------
        ValueError
            If an observed value is not finite, nothing is observed, `rank` or `init` does not suit the shape, or
            the model would not fit in memory.
        TypeError
            If `x` does not hold numbers.

        Warns
        -----
        ConvergenceWarning
            If the fit stops before it meets `tol`, or if a fit without shrinkage has values in the gaps that dwarf
            the observed ones.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> x = np.arange(120.0).reshape(6, 5, 4)
        >>> observed = x % 7 != 3
        >>> model = hosvd.HOOI(2).fit(np.where(observed, x, np.nan), mask=observed)
        >>> np.allclose(model.to_dense(), x)
        True
        """
        x, mask, entry_weights, modes = strip_labels(x, mask, entry_weights)
        rank, init = rank_by_position(self.rank, modes), init_by_position(self.init, modes)
        with self._scope():
            is_complex = isinstance(init, tuple) and np.iscomplexobj(init[0])
            like = np.dtype(np.complex64) if is_complex else None
            operand = as_operand(x, mask, like=like, weights=entry_weights, keep_dense=True)
            check_observed(operand)
            ranks = rank_per_mode(rank, largest_ranks(operand.shape))
            check_model_fits(operand, ranks)
            init = with_new_rows(operand, ranks, init) if isinstance(init, tuple) else init
            occupied = None if isinstance(init, tuple) else _occupied(operand, ranks)
            operand = operand.closed_up() if occupied else operand
            return self._fit(operand, ranks, init, occupied)._labelled(modes)

    @abstractmethod
    def _fit(self, operand: Operand, ranks: list[int | None], init: Any, occupied: Occupied | None) -> Tucker:
        """The operand has only the `occupied` slices, if those are given."""


def _occupied(operand: Operand, ranks: list[int | None]) -> Occupied | None:
    """Those of observed entries, if they can hold the ranks. A mode that is left whole must keep all of its slices."""
    if not (operand.has_gaps_or_weights and (occupied := Occupied.of(operand))):
        return None
    shape = tuple(map(len, occupied.indices))
    modes = zip(ranks, largest_ranks(shape), shape, operand.shape, strict=True)
    holds_ranks = all(rank <= most if rank else left == size for rank, most, left, size in modes)
    return occupied if holds_ranks else None


def with_empty_slices(fit: Iterate[Any], occupied: Occupied) -> Iterate[Any]:
    bases, learnt = occupied.extended(fit.state.bases, fit.learnt)
    return fit._replace(state=fit.state._replace(bases=bases), learnt=learnt)
