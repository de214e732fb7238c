"""Higher-order orthogonal iteration, with or without missing values."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hosvd._linalg.products import expand
from hosvd._model.momentum import with_momentum
from hosvd._model.solver import IterativeSolver
from hosvd._runtime.convergence import Monitor
from hosvd._runtime.typing import Array
from hosvd._tensors.dense import DenseOperand
from hosvd._tensors.masked import MaskedOperand
from hosvd._tensors.operand import Operand
from hosvd._tensors.validate import as_operand
from hosvd._tucker.hosvd import Projection, check_model_fits, projection_distance
from hosvd._tucker.model import Tucker
from hosvd._tucker.ranks import Rank, check_rank, largest_ranks, rank_per_mode


@dataclass(frozen=True)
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
            masked = isinstance(operand, MaskedOperand)
            if isinstance(operand, MaskedOperand):
                core, bases, spectra = _iterate_with_gaps(operand, ranks, monitor)
            else:
                core, bases, spectra = _iterate(operand, ranks, monitor)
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
                masked=masked,
            )


def _start(operand: Operand, ranks: Sequence[int | None]) -> list[Array | None]:
    """The classical HOSVD's bases, without the first, which a sweep computes before it is used."""
    modes = [mode for mode, rank in enumerate(ranks) if rank is not None][1:]
    return [
        operand.subspace(mode, rank, all_values=False).vectors if rank and mode in modes else None
        for mode, rank in enumerate(ranks)
    ]


def _sweep(operand: Operand, ranks: Sequence[int | None], start: Sequence[Array | None]) -> Projection:
    """Give each mode in turn the best basis for those of the others."""
    bases, spectra = list(start), [np.empty(0)] * len(ranks)
    partial, last = operand, None
    for mode, rank in enumerate(ranks):
        if rank is not None:
            bases[mode] = None
            partial, last = operand.projected(bases), mode
            bases[mode], spectra[mode] = partial.subspace(mode, rank, all_values=False)
    core = partial.project([basis if mode == last else None for mode, basis in enumerate(bases)])
    return Projection(core, bases, spectra)


def _iterate(operand: Operand, ranks: Sequence[int | None], monitor: Monitor) -> Projection:
    bases = _start(operand, ranks)
    digits = np.finfo(operand.dtype).precision // 2 + 1
    for _ in monitor:
        fit = _sweep(operand, ranks, bases)
        bases = fit.bases
        monitor.record(operand.relative(projection_distance(operand, fit.core, bases, digits)))
    return fit


def _iterate_with_gaps(operand: MaskedOperand, ranks: Sequence[int | None], monitor: Monitor) -> Projection:
    """Fill the gaps from the model and sweep, which cannot raise the error over the observed entries."""

    def step(fit: Projection, previous: Projection, momentum: float) -> tuple[Projection, float]:
        guess = expand(fit.core * (1 + momentum), fit.bases)
        if momentum:
            guess -= expand(previous.core * momentum, previous.bases)
        fit = _sweep(operand.completed(guess), ranks, fit.bases)
        return fit, operand.relative(operand.tucker_distance(fit.core, fit.bases))

    filled = operand.completed()
    steps = with_momentum(step, _sweep(filled, ranks, _start(filled, ranks)), monitor.tol)
    del filled
    for _ in monitor:
        fit, error = next(steps)
        monitor.record(error)
    return fit
