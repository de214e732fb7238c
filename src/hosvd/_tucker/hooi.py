"""Higher-order orthogonal iteration, with or without missing values."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import ArrayLike

from hosvd._model.solver import IterativeSolver
from hosvd._operands.convert import as_operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.observed.masked import MaskedOperand
from hosvd._tucker.hosvd import check_model_fits, projection_distance
from hosvd._tucker.model import Tucker
from hosvd._tucker.ranks import Rank, check_rank, largest_ranks, rank_per_mode
from hosvd._tucker.sweeps import filling_steps, plain_steps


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
    tol: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "rank", check_rank(self.rank))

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
            operand = as_operand(x, mask)
            ranks = rank_per_mode(self.rank, largest_ranks(operand.shape))
            check_model_fits(operand, ranks)
            monitor = self._monitor(operand.dtype)
            gaps = operand if isinstance(operand, MaskedOperand) else None
            steps = plain_steps(operand, ranks) if gaps is None else filling_steps(gaps, ranks, self.tol)
            for _ in monitor:
                (core, bases, spectra), error = next(steps)
                monitor.record(error)
            if gaps is None:
                monitor.history[-1] = operand.relative(projection_distance(operand, core, bases))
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
                masked=gaps is not None,
            )
