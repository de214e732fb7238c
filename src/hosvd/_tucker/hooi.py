"""Higher-order orthogonal iteration, with or without missing values."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hosvd._model.runaway import warn_of_runaway
from hosvd._model.shrinkage import Shrinkage
from hosvd._model.solver import IterativeSolver
from hosvd._operands.convert import as_operand, check_observed
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.convergence import statistical_tol
from hosvd._runtime.options import check_count, check_flag, make_generator
from hosvd._runtime.typing import Seed
from hosvd._tucker.driver import TuckerDriver
from hosvd._tucker.model import Tucker
from hosvd._tucker.projections import check_model_fits
from hosvd._tucker.ranks import Rank, check_rank, core_shape, largest_ranks, rank_per_mode
from hosvd._tucker.starts import choose_starts, freeze_init

LEAST_SQUARES_TOL = 1e-7  # the default tolerance without shrinkage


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

        Args:
            x: A dense or sparse tensor with at least 2 modes. It is not changed.
            mask: For dense `x`, true where it is observed. A `numpy.ma` mask counts too. Hidden values
                play no part, and may be NaN.

        Returns:
            The model. Its singular values are those of the projected tensors of the last sweep.
        """
        with self._scope():
            is_complex = isinstance(self.init, tuple) and np.iscomplexobj(self.init[0])
            operand = as_operand(
                x,
                mask,
                like=np.dtype(np.complex64) if is_complex else None,
                weights=entry_weights,
                storage="array",
            )
            check_observed(operand)
            ranks = rank_per_mode(self.rank, largest_ranks(operand.shape))
            check_model_fits(operand, ranks)
            shrinks, rng = self.shrink and operand.has_gaps_or_weights, make_generator(self.rng)
            unknowns = math.prod(core_shape(operand.shape, ranks)) + sum(
                n * (r or 0) for n, r in zip(operand.shape, ranks, strict=True)
            )
            monitor = self._monitor(
                operand.dtype, statistical_tol(unknowns, operand.observed) if shrinks else LEAST_SQUARES_TOL
            )
            starts = choose_starts(operand, ranks, self.init, self.starts, rng)
            fit = TuckerDriver(operand, ranks, monitor.tol, rng, shrinks).fit(starts, monitor)
            core, bases, spectra = fit.state
            monitor.warn_unless_done()
            shrinkage = None
            if shrinks:
                shrinkage = Shrinkage._of(
                    fit.learnt.noise**0.5 / operand.scale, fit.learnt.priors, len(ranks)
                )
            else:
                warn_of_runaway(operand, TuckerValues(core, bases), bases)
            return Tucker._of_operand(
                operand,
                core,
                bases,
                [
                    values if values.size else DenseOperand(core).subspace(mode, 0).values
                    for mode, values in enumerate(spectra)
                ],
                relative_error=fit.error,
                objective=fit.objective,
                shrinkage=shrinkage,
                converged=monitor.converged,
                history=monitor.history,
                masked=operand.has_gaps_or_weights,
            )
