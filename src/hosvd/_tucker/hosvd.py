"""The higher-order SVD, classical and sequential."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from hosvd._linalg.products import sum_of_squares
from hosvd._model.solver import Solver
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand
from hosvd._operands.observed.masked import MaskedOperand
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_flag, check_number
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array
from hosvd._tucker.model import Tucker
from hosvd._tucker.ranks import Rank, check_rank, core_shape, largest_ranks, rank_per_mode, trimmed_shape

RETRY_SHARES = (1, 1 / 4, 1 / 64, 1 / 4096)  # of the allowed squared error, for the modes to aim at


class Projection(NamedTuple):
    """An operand's core in orthonormal bases (None for a mode left whole), and each mode's singular values."""

    core: Array
    bases: list[Array | None]
    spectra: list[Array]


@dataclass(frozen=True)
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
            return self._fit(as_operand(x))

    def _fit(self, operand: Operand) -> Tucker:
        if isinstance(operand, MaskedOperand):
            raise ValueError("x has masked values, which HOSVD cannot leave out: use HOOI, or fill them in")
        if self.sequential and not operand.shrinks_by_mode:
            raise ValueError(
                "sequential=True would make sparse x dense: leave it out for the classical HOSVD"
            )
        limits = largest_ranks(operand.shape)
        ranks = rank_per_mode(limits if self.rank is None else self.rank, limits)
        allowance = self._allowance(operand)
        if allowance is None:
            check_model_fits(operand, ranks)
        else:
            ranks = list(operand.enough_ranks(ranks, allowance))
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
        return Tucker._of_operand(operand, core, bases, spectra, relative_error=operand.relative(distance))

    def _project(
        self, operand: Operand, ranks: list[int | None], allowance: float | None
    ) -> tuple[Projection, float]:
        """A projection and its squared distance. Where a cap overspends, the other modes make up for it."""
        hosvd = sequential_hosvd if self.sequential else classical_hosvd
        for share in RETRY_SHARES if self.rank else [1]:
            fit = hosvd(operand, ranks, allowance and allowance * share)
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

    def _allowance(self, operand: Operand) -> float | None:
        """The squared distance that `max_error` allows, less what rounding may add."""
        if self.max_error is None:
            return None
        if self.max_error < operand.smallest_error:
            raise ValueError(
                f"max_error={self.max_error:g} cannot be met for this {operand.dtype} input: ask for at least "
                f"{operand.smallest_error:g}, or leave it out for the full HOSVD"
            )
        return (self.max_error * (1 - 1e-6) - 16 * operand.epsilon) ** 2 * operand.squared_norm


def check_model_fits(operand: Operand, ranks: Sequence[int | None]) -> None:
    remedy = "choose a smaller rank, or a larger max_error"
    check_fits("the core", core_shape(operand.shape, ranks), operand.dtype, remedy)
    largest = max(((size, rank or 0) for size, rank in zip(operand.shape, ranks, strict=True)), key=math.prod)
    check_fits("a factor", largest, operand.dtype, remedy)


def classical_hosvd(
    operand: Operand, ranks: Sequence[int | None], allowance: float | None = None, *, all_values: bool = True
) -> Projection:
    """The squared error is at most the sum of the modes' tails, so each gets a share of the allowance."""
    truncated = sum(rank is not None for rank in ranks)
    bases: list[Array | None] = []
    spectra = []
    for mode in track(range(len(ranks)), "HOSVD", "mode"):
        rank = ranks[mode]
        tail = None if allowance is None or rank is None else allowance / truncated
        vectors, values = operand.subspace(mode, rank or 0, tail, all_values=all_values)
        bases.append(None if rank is None else vectors)
        spectra.append(values)
    if allowance is not None:
        check_model_fits(operand, [None if basis is None else basis.shape[1] for basis in bases])
    return Projection(operand.project(bases), bases, spectra)


def sequential_hosvd(
    operand: Operand, ranks: Sequence[int | None], allowance: float | None = None, *, all_values: bool = True
) -> Projection:
    """The squared error is exactly the sum of the tails, so what one mode leaves unused goes to the next."""
    order = len(ranks)
    bases: list[Array | None] = [None] * order
    spectra = [np.empty(0)] * order
    for mode in track(operand.mode_order, "HOSVD", "mode"):
        rank = ranks[mode]
        remaining = sum(r is not None and basis is None for r, basis in zip(ranks, bases, strict=True))
        tail = None if allowance is None or rank is None else allowance / remaining
        vectors, values = operand.subspace(mode, rank or 0, tail, all_values=all_values)
        spectra[mode] = values
        if rank is not None:
            bases[mode] = vectors
            operand = operand.projected([vectors if m == mode else None for m in range(order)])
        if allowance is not None and tail is not None:
            whole = len(values) >= min(len(vectors), math.prod(operand.shape) // vectors.shape[1])
            allowance -= min(tail, float(np.sum(values[vectors.shape[1] :] ** 2))) if whole else tail
    return Projection(operand.project([None] * order), bases, spectra)


def projection_distance(
    operand: Operand, core: Array, bases: Sequence[Array | None], digits: int = 8
) -> float:
    """The squared distance from an operand to its projection, with about this many correct digits."""
    difference = operand.squared_norm - sum_of_squares(core)
    if difference > 10**digits * operand.epsilon * operand.squared_norm:
        return difference
    return operand.tucker_distance(core, bases)
