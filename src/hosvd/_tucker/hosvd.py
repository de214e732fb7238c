"""The higher-order SVD, classical and sequential."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from hosvd._model.solver import Solver
from hosvd._operands.base import CompleteOperand
from hosvd._operands.convert import as_complete_operand
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._runtime.convergence import warn_convergence
from hosvd._runtime.options import check_flag, check_number
from hosvd._tucker.model import Tucker
from hosvd._tucker.projections import (
    Projection,
    check_model_fits,
    classical_hosvd,
    is_matrix,
    projection_distance,
    sequential_hosvd,
    truncated_svd,
)
from hosvd._tucker.ranks import Rank, check_rank, core_shape, largest_ranks, rank_per_mode, trimmed_shape
from hosvd._tucker.sparse_growth import grown_hosvd

RETRY_SHARES = (1, 1 / 4, 1 / 64, 1 / 4096)  # of the allowed squared error, for the modes to aim at


@dataclass(frozen=True, eq=False)
class HOSVD(Solver):
    """The higher-order singular value decomposition: a Tucker model from each mode's singular vectors.

    With neither `rank` nor `max_error`, the result is the full, economy-size HOSVD, which is exact.

    Attributes:
        rank: One rank for all modes, or one for each, where None leaves a mode whole. A rank above what a
            mode can have is clamped.
        max_error: The relative error to meet, with ranks chosen to suit; `rank` then caps them. At least
            1e-13, or 1e-5 in single precision, or 1e-6 for sparse input.
        sequential: Truncate each mode before turning to the next, which is faster and about as accurate.
            The singular values are then those of the truncated tensors. Not for sparse input.
        threads: The number of threads; by default, all that this process may use.
        progress: Show a progress bar.

    Examples:
        >>> import numpy as np, hosvd
        >>> i = np.arange(1, 41)
        >>> x = 1 / (i[:, None, None] + i[:, None] + i)
        >>> model = hosvd.HOSVD(max_error=1e-6).fit(x)
        >>> max(model.rank) < 10 and model.relative_error <= 1e-6
        True
    """

    rank: Rank | None = None
    _: KW_ONLY
    max_error: float | None = None
    sequential: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rank is not None:
            object.__setattr__(self, "rank", check_rank(self.rank))
        if self.max_error is not None:
            check_number("max_error", self.max_error, below=1)
        check_flag("sequential", self.sequential)

    def fit(self, x: Any) -> Tucker:
        """Decompose a tensor.

        Args:
            x: A dense or sparse tensor with at least 2 modes. It is not changed.

        Returns:
            The model.
        """
        with self._scope():
            return self._warn_unless_met(self._fit(as_complete_operand(x)))

    def _fit(self, operand: CompleteOperand) -> Tucker:
        if self.sequential and not operand.shrinks_by_mode:
            raise ValueError(
                "sequential=True would make sparse x dense: leave it out for the classical HOSVD"
            )
        limits = largest_ranks(operand.shape)
        ranks = rank_per_mode(limits if self.rank is None else self.rank, limits)
        allowance = self._allowance(operand)
        if allowance is None:
            check_model_fits(operand, ranks)
        (core, bases, spectra), distance = self._project(operand, ranks, allowance)
        if allowance is not None:
            # The modes' tails overlap, so meeting the bound on their sum leaves some of the allowance unused.
            sizes = {mode: len(basis) for mode, basis in enumerate(bases) if basis is not None}
            shape = trimmed_shape(core, sizes, allowance - distance)
            if shape != core.shape:
                core = core[tuple(map(slice, shape))]
                bases = [
                    None if b is None else b[:, :width].copy() for b, width in zip(bases, shape, strict=True)
                ]
                distance = projection_distance(operand, core, bases)
        error = operand.relative(distance)
        met = self.max_error is None or error <= self.max_error
        return Tucker._of_operand(operand, core, bases, spectra, relative_error=error, converged=met)

    def _warn_unless_met(self, model: Tucker) -> Tucker:
        if not model.converged:
            warn_convergence(
                f"max_error={self.max_error:g} is not met: at rank {model.rank} the relative error is "
                f"{model.relative_error:.3g}. Raise rank, or leave it out"
            )
        return model

    def _project(
        self, operand: CompleteOperand, ranks: list[int | None], allowance: float | None
    ) -> tuple[Projection, float]:
        """A projection and its squared distance. Where a cap overspends, the other modes make up for it."""
        for share in RETRY_SHARES if self.rank else [1]:
            fit = self._hosvd(operand, ranks, allowance and allowance * share)
            distance = projection_distance(operand, fit.core, fit.bases)
            if not allowance or distance <= allowance or fit.core.shape == core_shape(operand.shape, ranks):
                break
            # No model of these ranks comes nearer than the tail of any one mode.
            for values, rank in zip(fit.spectra, ranks, strict=True):
                if rank is not None and rank <= len(values):
                    kept, cut = (float(part @ part) for part in np.split(values, [rank]))
                    unseen = 0 if self.sequential else operand.squared_norm * (1 - 1e-5) - kept
                    if max(cut, unseen) > allowance:
                        return fit, distance
        return fit, distance

    def _hosvd(
        self, operand: CompleteOperand, ranks: list[int | None], allowance: float | None
    ) -> Projection:
        if is_matrix(operand.shape, ranks):
            return truncated_svd(operand, ranks, allowance)
        if isinstance(operand, SparseOperand) and allowance is not None:
            return grown_hosvd(operand, ranks, allowance)
        return (sequential_hosvd if self.sequential else classical_hosvd)(operand, ranks, allowance)

    def _allowance(self, operand: CompleteOperand) -> float | None:
        """The squared distance that `max_error` allows, less what rounding may add."""
        if self.max_error is None:
            return None
        if self.max_error < operand.smallest_error:
            raise ValueError(
                f"max_error={self.max_error:g} cannot be met for this {operand.dtype} input: ask for at least "
                f"{operand.smallest_error:g}, or leave it out for the full HOSVD"
            )
        return (self.max_error * (1 - 1e-6) - 16 * operand.epsilon) ** 2 * operand.squared_norm
