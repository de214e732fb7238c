"""The higher-order SVD, classical and sequential."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from hosvd._core.columns import split_phases
from hosvd._linalg.bases import fix_signs
from hosvd._linalg.products import matmul, mode_product, sum_of_squares
from hosvd._linalg.svd import thin_svd
from hosvd._linalg.triangle import Subspace
from hosvd._model.solver import Solver
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand
from hosvd._operands.observed.masked import MaskedOperand
from hosvd._runtime.convergence import negligible_error, warn_convergence
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_flag, check_number
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array, Shape
from hosvd._tucker.model import Tucker
from hosvd._tucker.ranks import Rank, check_rank, core_shape, largest_ranks, rank_per_mode, trimmed_shape

RETRY_SHARES = (1, 1 / 4, 1 / 64, 1 / 4096)  # of the allowed squared error, for the modes to aim at


class Projection(NamedTuple):
    """An operand's core in orthonormal bases (None for a mode left whole), and each mode's singular values."""

    core: Array
    bases: list[Array | None]
    spectra: list[Array]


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
            return self._warn_unless_met(self._fit(as_operand(x)))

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
        self, operand: Operand, ranks: list[int | None], allowance: float | None
    ) -> tuple[Projection, float]:
        """A projection and its squared distance. Where a cap overspends, the other modes make up for it."""
        hosvd = sequential_hosvd if self.sequential else classical_hosvd
        if is_matrix(operand.shape, ranks):
            hosvd = truncated_svd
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
        if rank is not None and any(basis is not None for basis in bases):
            vectors = _with_tie_broken(operand, bases, Subspace(vectors, values))
        bases.append(None if rank is None else vectors)
        spectra.append(values)
    if allowance is not None:
        check_model_fits(operand, [None if basis is None else basis.shape[1] for basis in bases])
    return Projection(operand.project(bases), bases, spectra)


def _with_tie_broken(operand: Operand, earlier: Sequence[Array | None], found: Subspace) -> Array:
    """The next mode's vectors. If its cut falls within a run of equal singular values, any part of that run's
    subspace is a valid choice, so the one that goes best with the `earlier` modes' bases is taken.
    """
    (vectors, values), mode, rank = found, len(earlier), found.vectors.shape[1]
    tolerance = negligible_error(operand.dtype) * values[0]
    tied = np.flatnonzero(np.abs(values - values[rank - 1]) <= tolerance)
    if tied[-1] < rank or values[rank - 1] <= operand.epsilon**0.5 * values[0]:
        return vectors
    above, run = np.hsplit(operand.subspace(mode, int(tied[-1]) + 1).vectors, tied[:1])
    projected = operand.projected([*earlier, run] + [None] * (len(operand.shape) - mode - 1))
    best = projected.subspace(mode, rank - int(tied[0]), all_values=False).vectors
    return fix_signs(np.hstack([above, matmul(run, best)]))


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


def is_matrix(shape: Shape, ranks: Sequence[int | None]) -> bool:
    """Whether just two modes are longer than 1, and neither is left whole."""
    return [rank is not None for size, rank in zip(shape, ranks, strict=True) if size > 1] == [True, True]


def truncated_svd(
    operand: Operand, ranks: Sequence[int | None], allowance: float | None = None, *, all_values: bool = True
) -> Projection:
    """The HOSVD of a matrix, with a diagonal core.

    Where singular values tie, each side's vectors found alone need not pair up, and may even give a core
    of zeros. So the second side comes from the projection on the first.
    """
    long_modes = [mode for mode, size in enumerate(operand.shape) if size > 1]
    first, second = sorted(long_modes, key=lambda mode: -(ranks[mode] or 0))
    bases: list[Array | None] = [None] * len(ranks)
    left, values = operand.subspace(first, ranks[first] or 0, allowance, all_values=all_values)
    bases[first] = left
    projected = operand.projected(bases)
    right = projected.subspace(second, left.shape[1], all_values=False).vectors
    core = projected.project([right if mode == second else None for mode in range(len(ranks))])
    u, _, v, _ = thin_svd(np.moveaxis(core, first, 0).reshape(left.shape[1], -1))
    for mode, basis, rotation in (first, left, u), (second, right, v.conj()[:, : ranks[second]]):
        bases[mode], phases = split_phases(matmul(basis, rotation))
        core = mode_product(core, rotation.conj() * phases, mode)
    for mode, size in enumerate(operand.shape):
        if size == 1 and ranks[mode]:
            bases[mode] = np.ones((1, 1), operand.dtype)
    norm = np.sqrt([operand.squared_norm])
    return Projection(core, bases, [values if size > 1 else norm for size in operand.shape])


def projection_distance(
    operand: Operand, core: Array, bases: Sequence[Array | None], digits: int = 8
) -> float:
    """The squared distance from an operand to its projection, with about this many correct digits."""
    difference = operand.squared_norm - sum_of_squares(core)
    if difference > 10**digits * operand.epsilon * operand.squared_norm:
        return difference
    return operand.tucker_distance(core, bases)
