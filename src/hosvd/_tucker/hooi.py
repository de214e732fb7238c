"""Higher-order orthogonal iteration, with or without missing values."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hosvd._model.solver import IterativeSolver
from hosvd._operands.base import CompleteOperand
from hosvd._operands.convert import as_operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.options import check_count, make_generator
from hosvd._runtime.typing import Seed
from hosvd._tucker.driver import Driver
from hosvd._tucker.model import Tucker
from hosvd._tucker.projections import check_model_fits
from hosvd._tucker.ranks import Rank, check_rank, largest_ranks, rank_per_mode
from hosvd._tucker.starts import choose_starts, freeze_init


@dataclass(frozen=True, eq=False)
class HOOI(IterativeSolver):
    """Higher-order orthogonal iteration: refines the HOSVD towards the best Tucker model of given ranks.

    Attributes:
        rank: One rank for all modes, or one for each, where None leaves a mode whole. A rank above what a
            mode can have is clamped.
        max_iter: The most sweeps over the modes. Stopping there gives a `ConvergenceWarning`.
        tol: Stop once a sweep lowers the error by no more than this share of it; 0 runs all `max_iter`.
        callback: Called as `callback(iteration, relative_error)` after each sweep. Returning True stops the fit.
        threads: The number of threads; by default, all that this process may use.
        progress: Show a progress bar.

    Examples:
        >>> import numpy as np, hosvd
        >>> x = np.arange(120.0).reshape(6, 5, 4)
        >>> observed = x % 7 != 3
        >>> model = hosvd.HOOI(2).fit(np.where(observed, x, np.nan), mask=observed)
        >>> np.allclose(model.to_dense(), x)
        True
    """

    rank: Rank
    _: KW_ONLY
    init: Any = None
    starts: int | None = None
    rng: Seed = 0
    tol: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.starts is not None:
            check_count("starts", self.starts)
        make_generator(self.rng)
        self.__dict__.update(rank=check_rank(self.rank), init=freeze_init(self.init))

    def fit(self, x: Any, mask: ArrayLike | None = None) -> Tucker:
        """Decompose a tensor.

        Args:
            x: A dense or sparse tensor with at least 2 modes. It is not changed.
            mask: For dense `x`, true where it is observed. A `numpy.ma` mask counts too. Hidden values
                play no part, and may be NaN.

        Returns:
            The model. Its singular values are those of the projected tensors of the last sweep.
        """
        with self._scope():
            is_complex = isinstance(self.init, tuple) and np.iscomplexobj(self.init[0])
            operand = as_operand(x, mask, like=np.dtype(np.complex64) if is_complex else None)
            ranks = rank_per_mode(self.rank, largest_ranks(operand.shape))
            check_model_fits(operand, ranks)
            monitor, rng = self._monitor(operand.dtype), make_generator(self.rng)
            starts = choose_starts(operand, ranks, self.init, self.starts, rng)
            core, bases, spectra = Driver(operand, ranks, self.tol, rng).fit(starts, monitor)
            monitor.warn_unless_done()
            spectra = [
                DenseOperand(core).subspace(mode, 0).values if rank is None else spectra[mode]
                for mode, rank in enumerate(ranks)
            ]
            return Tucker._of_operand(
                operand,
                core,
                bases,
                spectra,
                relative_error=monitor.history[-1],
                converged=monitor.converged,
                history=monitor.history,
                masked=not isinstance(operand, CompleteOperand),
            )
