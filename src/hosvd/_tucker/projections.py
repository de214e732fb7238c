"""The algorithms of the higher-order SVD: classical, sequential, and for a matrix."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hosvd._core.columns import split_phases
from hosvd._linalg.bases import fix_signs
from hosvd._linalg.products import expand, in_double, matmul, mode_product, row_gram, sum_of_squares, unfold
from hosvd._linalg.sketch import Sketching
from hosvd._linalg.subspace import START_ACCURACY, Accuracy
from hosvd._linalg.svd import thin_svd
from hosvd._linalg.triangle import Subspace
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._runtime.convergence import negligible_error
from hosvd._runtime.memory import check_fits
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array, Bases, DType, Shape
from hosvd._tucker.ranks import core_shape

LARGEST_CORE = 1 << 22  # entries that a start's core may have, or a sixteenth of the data's if that is more


class Projection(NamedTuple):
    """An operand's core in orthonormal bases (None for a mode left whole), and each mode's singular values."""

    core: Array
    bases: list[Array | None]
    spectra: list[Array]


def with_bases(ranks: Sequence[int | None], core: Array, factors: Bases) -> Projection:
    """The same model with orthonormal bases, and none in the modes that are left whole."""
    bases = []
    for mode, (factor, rank) in enumerate(zip(factors, ranks, strict=True)):
        basis, rest = np.linalg.qr(factor) if rank and factor is not None else (None, factor)
        core = core if rest is None else mode_product(core, rest.T, mode)
        bases.append(basis)
    return Projection(core, bases, [])


def check_model_fits(operand: Operand, ranks: Sequence[int | None]) -> None:
    """Counts the data, three partial projections and the result, which are all as large as a core that cuts little."""
    remedy = "choose a smaller rank, or a larger max_error"
    check_fits("the core", core_shape(operand.shape, ranks), operand.dtype, remedy, copies=5)
    largest = max(((size, rank or 0) for size, rank in zip(operand.shape, ranks, strict=True)), key=math.prod)
    check_fits("a factor", largest, operand.dtype, remedy, copies=4)


def mode_subspace(
    operand: CompleteOperand,
    mode: int,
    rank: int | None,
    tail: float | None,
    accuracy: Accuracy,
    sketching: Sketching | None,
) -> tuple[Subspace, float]:
    """A mode's subspace, from a sketch where `sketching` allows it, and for a `tail` a bound on what is left out.

    A sketch gives only the kept values. For a start, they are followed by a bound on the next.
    """
    if rank and sketching and (sketch := operand.sketched(mode, rank, tail, sketching)):
        values = sketch.values if isinstance(accuracy, str) else np.append(sketch.values, sketch.next_value)
        return Subspace(sketch.vectors, values), sketch.left_out
    found, size = operand.subspace(mode, rank or 0, tail, accuracy=accuracy), operand.shape[mode]
    if tail is None or len(found.values) < min(size, math.prod(operand.shape) // size):
        return found, math.inf
    cut = found.values[found.vectors.shape[1] :]
    return found, float(cut @ cut)


def classical_hosvd(
    operand: CompleteOperand,
    ranks: Sequence[int | None],
    allowance: float | None = None,
    accuracy: Accuracy = "all",
    *,
    sketching: Sketching | None = None,
) -> Projection:
    """The squared error is at most the sum of the modes' tails, so each gets a share of the allowance."""
    truncated = sum(rank is not None for rank in ranks)
    bases: list[Array | None] = []
    spectra = []
    for mode in track(range(len(ranks)), "HOSVD", "mode"):
        rank = ranks[mode]
        tail = None if allowance is None or rank is None else allowance / truncated
        (vectors, values), _ = mode_subspace(operand, mode, rank, tail, accuracy, sketching)
        if rank is not None and any(basis is not None for basis in bases):
            vectors = _with_tie_broken(operand, bases, Subspace(vectors, values))
        bases.append(None if rank is None else vectors)
        spectra.append(values)
    if allowance is not None:
        check_model_fits(operand, [None if basis is None else basis.shape[1] for basis in bases])
    return Projection(operand.project(bases), bases, spectra)


def tied_at_cut(values: Array, rank: int, dtype: DType) -> range:
    """The run of equal singular values, above rounding, that a cut at `rank` splits; empty if there is none."""
    if len(values) <= rank or values[rank - 1] - values[rank] > (
        rounding := negligible_error(dtype) * values[0]
    ):
        return range(0)
    tied = np.flatnonzero(np.abs(values - values[rank - 1]) <= rounding)
    return (
        range(tied[0], tied[-1] + 1)
        if values[rank - 1] > np.finfo(dtype).eps ** 0.5 * values[0]
        else range(0)
    )


def _with_tie_broken(operand: CompleteOperand, earlier: Bases, found: Subspace) -> Array:
    """The next mode's vectors. If its cut falls within a run of equal singular values, any part of that run's
    subspace is a valid choice, so the one that goes best with the `earlier` modes' bases is taken.
    """
    (vectors, values), mode, rank = found, len(earlier), found.vectors.shape[1]
    tied = tied_at_cut(values, rank, operand.dtype)
    if not tied:
        return vectors
    above, run = np.hsplit(operand.subspace(mode, tied.stop).vectors, [tied.start])
    projected = operand.projected([*earlier, run] + [None] * (len(operand.shape) - mode - 1))
    best = projected.subspace(mode, rank - tied.start, accuracy="kept").vectors
    return fix_signs(np.hstack([above, matmul(run, best)]))


def sequential_hosvd(
    operand: CompleteOperand,
    ranks: Sequence[int | None],
    allowance: float | None = None,
    accuracy: Accuracy = "all",
    modes: Sequence[int] | None = None,
    *,
    sketching: Sketching | None = None,
) -> Projection:
    """Truncates the `modes` one after another; by default, in the order that suits the operand.

    The squared error is exactly the sum of the tails, so what one mode leaves unused goes to the next. A mode that is
    only rotated changes nothing for the others, so its product waits until the tensor is small.
    """
    order = len(ranks)
    bases: list[Array | None] = [None] * order
    rotations: list[Array | None] = [None] * order
    spectra, remaining = [np.empty(0)] * order, sum(rank is not None for rank in ranks)
    for mode in track(modes or operand.truncation_order(ranks), "HOSVD", "mode"):
        rank = ranks[mode]
        tail = None if allowance is None or rank is None else allowance / remaining
        (vectors, spectra[mode]), left_out = mode_subspace(operand, mode, rank, tail, accuracy, sketching)
        if rank is not None:
            bases[mode], remaining = vectors, remaining - 1
            if vectors.shape[1] == len(vectors):
                rotations[mode] = vectors
            else:
                operand = operand.projected([vectors if m == mode else None for m in range(order)])
        if allowance is not None and tail is not None:
            allowance -= min(tail, left_out)
    return Projection(operand.project(rotations), bases, spectra)


def rough_hosvd(operand: CompleteOperand, ranks: Sequence[int | None], accurate: int) -> Projection:
    """A HOSVD that is good enough for starts, whose leading so many vectors are `accurate`."""
    # The vectors past the rank hold only noise if those up to it are well defined.
    sketching, size = Sketching(accurate=accurate), operand.shape[0]
    # The sequential HOSVD is quicker, but holds the tensor with only its first mode compressed.
    if operand.shrinks_by_mode and (8 * (ranks[0] or size) <= size or operand.stored < LARGEST_CORE):
        # A mode whose Gram matrix is costly waits until the tensor has shrunk.
        cost = operand.has_costly_gram if isinstance(operand, BlockedOperand) else None
        modes = sorted(range(len(ranks)), key=cost)
        return sequential_hosvd(operand, ranks, None, START_ACCURACY, modes, sketching=sketching)
    return classical_hosvd(operand, ranks, None, START_ACCURACY, sketching=sketching)


def is_matrix(shape: Shape, ranks: Sequence[int | None]) -> bool:
    """Whether just two modes are longer than 1, and neither is left whole."""
    return [rank is not None for size, rank in zip(shape, ranks, strict=True) if size > 1] == [True, True]


def matrix_modes(shape: Shape, ranks: Sequence[int | None]) -> list[int]:
    """The two modes of a matrix, in the order in which `truncated_svd` takes them."""
    return sorted((mode for mode, size in enumerate(shape) if size > 1), key=lambda mode: -(ranks[mode] or 0))


def truncated_svd(
    operand: CompleteOperand,
    ranks: Sequence[int | None],
    allowance: float | None = None,
    accuracy: Accuracy = "all",
    *,
    sketching: Sketching | None = None,
) -> Projection:
    """The HOSVD of a matrix, with a diagonal core.

    Where singular values tie, each side's vectors found alone need not pair up, and may even give a core
    of zeros. So the second side comes from the projection on the first.
    """
    first, second = matrix_modes(operand.shape, ranks)
    bases: list[Array | None] = [None] * len(ranks)
    (left, values), _ = mode_subspace(operand, first, ranks[first], allowance, accuracy, sketching)
    bases[first] = left
    check_model_fits(operand, [min(size, left.shape[1]) for size in operand.shape])
    # The projection's rows are orthogonal but for rounding, so one or two Jacobi sweeps finish its SVD.
    rows = unfold(operand.project(bases), first)
    rotation, lengths, right, _ = thin_svd(rows, precondition=False)
    bases[first], left_phases = split_phases(matmul(left, rotation))
    bases[second], right_phases = split_phases(right[:, : ranks[second]].conj())
    core = np.diag(lengths * left_phases)[:, : len(right_phases)] * right_phases
    core = np.expand_dims(
        core if first < second else core.T, [m for m, size in enumerate(operand.shape) if size == 1]
    )
    for mode, size in enumerate(operand.shape):
        if size == 1 and ranks[mode]:
            bases[mode] = np.ones((1, 1), operand.dtype)
    norm = np.sqrt([operand.squared_norm])
    return Projection(
        core.astype(operand.dtype), bases, [values if size > 1 else norm for size in operand.shape]
    )


def projection_distance(operand: CompleteOperand, core: Array, bases: Bases, digits: int = 8) -> float:
    """The squared distance from an operand to its projection, with about this many correct digits."""
    difference, rounding = operand.squared_norm - sum_of_squares(core), 10**digits * operand.epsilon
    if difference > rounding * operand.squared_norm:
        return difference
    # Most of the error in that difference comes from the bases, which are orthonormal only to single precision. Once
    # that is allowed for, the roundings of the core's entries are left. They are independent, and so partly cancel.
    if operand.epsilon > 1e-10 and 16 * core.size < operand.stored:
        exact = in_double(core)
        if difference > 2 * rounding * math.sqrt(sum_of_squares(exact * exact)):
            overlaps = [None if basis is None else row_gram(basis.T).conj() for basis in bases]
            return difference + float(np.vdot(exact, expand(exact, overlaps) - exact).real)
    return operand.tucker_distance(core, bases)
