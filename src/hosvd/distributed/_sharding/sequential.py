"""The sequential HOSVD of a dense tensor whose blocks stay on their processes.

A mode's Gram matrix is a sum over blocks only if no block is cut along that mode. Those modes are therefore truncated
first. If that leaves just one, the projection is about as small as the model, and process 0 finishes it exactly.

Otherwise the remaining modes get bases with a few spare vectors, by alternating least squares on a Tucker model. Each
of its steps is a sum over blocks with the size of a factor or of the core. The HOSVD of that core finishes the model.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hosvd._arrays.regions import Region
from hosvd._core.columns import split_phases
from hosvd._core.tuning import SKETCH_BUCKETS_PER_VECTOR
from hosvd._linalg.bases import complete, random_normal
from hosvd._linalg.products import adjoint_matmul, expand, matmul, sum_of_squares, unfold
from hosvd._linalg.sketch import SPARE_VECTORS, Sketching
from hosvd._linalg.subspace import FIRST_TRIAL_RANK, LONG_MODE
from hosvd._linalg.svd import thin_svd
from hosvd._operands.blocked.operand import BlockedOperand, composed
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.projections import (
    Projection,
    is_matrix,
    matrix_modes,
    mode_subspace,
    projection_distance,
    sequential_hosvd,
)

# The constants below are round numbers.

# A projection or a sketch is sent only if it is this many times smaller than the data that it sums up.
CONTRACTION = 8
# A working basis has this many spare vectors, and one more for each so many of its rank.
SPARE = 4
# The sweeps end once one gains less than this fraction of the squared error. The manual promises 0.1% of the error,
# which leaves room for twenty more such gains.
GAIN = 1e-4
MOST_SWEEPS = 50


def sequential_in_place(
    whole: BlockedOperand,
    processes: int,
    ranks: Sequence[int | None],
    allowance: float | None,
    sketching: Sketching | None,
) -> Projection:
    """As `sequential_hosvd`, but in an order and by a method with which no block moves."""
    operand, waiting = whole, list(range(len(ranks)))
    bases: list[Array | None] = [None] * len(ranks)
    spectra = [np.empty(0)] * len(ranks)
    while (mode := next((m for m in waiting if _has_local_gram(operand, m)), None)) is not None:
        rank = ranks[mode]
        truncated = sum(ranks[m] is not None for m in waiting)
        tail = None if allowance is None or rank is None else allowance / truncated
        columns = math.prod(operand.shape) // (operand.shape[mode] * processes)
        buckets = SKETCH_BUCKETS_PER_VECTOR[1] * (2 * min(rank or 0, operand.shape[mode]) + SPARE_VECTORS)
        sketch = sketching if columns >= CONTRACTION * buckets else None
        (vectors, spectra[mode]), left_out = mode_subspace(operand, mode, rank, tail, "all", sketch)
        waiting.remove(mode)
        if rank is not None:
            bases[mode] = vectors
            operand = BlockedOperand(whole.store, whole.scale, list(bases))
        if allowance is not None and tail is not None:
            allowance -= min(tail, left_out)

    left = [rank if mode in waiting else None for mode, rank in enumerate(ranks)]
    count = sum(rank is not None for rank in left)
    working = [None] * len(ranks)
    entries = math.prod(operand.shape)
    # A few long fibres are no larger than a working basis for them would be.
    is_thin = operand is not whole and entries <= (FIRST_TRIAL_RANK + SPARE) * max(operand.shape)
    if count == 0 or (count == 1 and (is_thin or CONTRACTION * entries <= whole.stored)):
        core, outer, outside = operand.project(working), list[Array | None](working), 0.0
    else:
        core, outer, outside = _working_core(operand, left, allowance)
    if waiting:
        rest = None if allowance is None else max(allowance - outside, 0)
        core, inner, values = sequential_hosvd(DenseOperand(core), left, rest, modes=waiting)
        bases = composed(bases, composed(outer, inner))
        # As in a sketch, the spare values of a working core are too low to report.
        is_exact = all(basis is None or len(basis) == basis.shape[1] for basis in outer)
        for mode in waiting:
            spectra[mode] = values[mode] if is_exact else values[mode][: core.shape[mode]]
    if is_matrix(whole.shape, ranks):
        core, inner = _diagonalised(core, *matrix_modes(whole.shape, ranks))
        bases = composed(bases, inner)
    return Projection(*_with_fixed_signs(core, bases), spectra)


def _has_local_gram(operand: BlockedOperand, mode: int) -> bool:
    """Whether the mode's Gram matrix is a sum over the blocks as they lie, and is smaller than the tensor."""
    size = operand.shape[mode]
    return operand.store.spans_freely([mode]) and size < LONG_MODE and size * size <= math.prod(operand.shape)


def _diagonalised(core: Array, first: int, second: int) -> tuple[Array, list[Array | None]]:
    """The core of a matrix with these two modes as a diagonal one of the same shape, and the bases that turn it so."""
    matrix = unfold(core, first)
    left, values, right, _ = thin_svd(matrix)
    rotations = {first: complete(left, len(matrix)), second: complete(right, matrix.shape[1]).conj()}
    diagonal = np.zeros((core.shape[min(first, second)], core.shape[max(first, second)]), core.dtype)
    np.fill_diagonal(diagonal, values)
    return diagonal.reshape(core.shape), [rotations.get(mode) for mode in range(core.ndim)]


def _with_fixed_signs(core: Array, bases: Bases) -> tuple[Array, list[Array | None]]:
    pairs = [None if basis is None else split_phases(basis) for basis in bases]
    return expand(core, [pair and np.diag(pair[1]) for pair in pairs]), [pair and pair[0] for pair in pairs]


def _working_core(
    operand: BlockedOperand, ranks: Sequence[int | None], allowance: float | None
) -> tuple[Array, list[Array | None], float]:
    """A core in bases that are a little wider than `ranks`, those bases, and the squared distance that they leave.

    With an `allowance` for that distance, the bases begin narrow and are widened only until it is met.
    """
    rng = np.random.default_rng(0)
    most = max(rank or 0 for rank in ranks)
    bases: list[Array | None] = [None] * len(ranks)
    trial = most if allowance is None else FIRST_TRIAL_RANK
    while True:
        for mode, (size, rank) in enumerate(zip(operand.shape, ranks, strict=True)):
            if rank is not None:
                needed, known = min(trial, rank), bases[mode]
                columns = random_normal(
                    rng, (size, min(size, needed + SPARE + needed // SPARE)), operand.dtype
                )
                if known is not None:
                    columns[:, : known.shape[1]] = known
                bases[mode] = thin_svd(columns).u
        core = _alternated(operand, bases)
        outside = 0.0 if allowance is None else projection_distance(operand, core, bases)
        if allowance is None or outside <= allowance or trial >= most:
            return core, bases, outside
        trial *= 2


def _alternated(operand: BlockedOperand, bases: list[Array | None]) -> Array:
    """Improve the `bases` in place, and return the core in them.

    For a mode, let V be an orthonormal basis of the rows of the core's unfolding, and P the unfolding of the tensor
    projected in all other modes. Then P V^H spans the least-squares factor for that core, and is a power step on P.
    """
    core = operand.project(bases)
    for sweep in range(MOST_SWEEPS):
        before = sum_of_squares(core)
        for mode, basis in enumerate(bases):
            if basis is None:
                continue
            rows, others = thin_svd(unfold(core, mode).T).u.T, np.delete(core.shape, mode)
            conjugate = np.moveaxis(rows.conj().reshape(-1, *others), 0, mode)
            partial = [None if other == mode else each for other, each in enumerate(bases)]
            image = operand.sum(
                "power step", _times_core, conjugate, partial, mode, shape=(len(basis), len(rows))
            )
            bases[mode] = basis = complete(thin_svd(image).u, basis.shape[1])
            core = np.moveaxis(matmul(adjoint_matmul(basis, image), rows).reshape(-1, *others), 0, mode)
        core = operand.project(bases)
        captured, total = sum_of_squares(core), operand.squared_norm
        # The first sweep starts from random bases, so it is only a sketch, whatever it gains.
        if sweep and captured - before <= GAIN * (total - captured) + 16 * operand.epsilon * total:
            break
    return core


def _times_core(
    region: Region, block: DenseOperand, core: Array, bases: Bases, mode: int
) -> tuple[Any, Array]:
    rows = [slice(None) if other == mode else cut for other, cut in enumerate(region)]
    return region[mode], block.times_core(*TuckerValues(core, bases).part(rows), mode)
