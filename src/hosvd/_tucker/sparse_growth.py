"""The HOSVD of a large sparse tensor to a given error, by growing all its modes side by side.

The classical rule bounds the sum of the modes' tails. For sparse data those overlap so much that it would
take a far larger core than the error needs, so here the core's true error is measured as it grows.
"""

import math
from collections.abc import Sequence

from hosvd._linalg.products import sum_of_squares
from hosvd._linalg.subspace import FIRST_TRIAL_RANK, rank_for_tail
from hosvd._linalg.triangle import Subspace
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._operands.sparse.tensor import with_empty_rows
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array
from hosvd._tucker.projections import Projection, classical_hosvd

SMALL_TENSOR = 1 << 26  # entries up to which any core fits, so the ranks are those of the dense tensor
FIRST_CORE = 1 << 20  # the most entries of the first core that is tried
# The most by which a try's core exceeds the last; at a high order the ranks take small steps.
CORE_GROWTH = 10


def grown_hosvd(operand: SparseOperand, ranks: Sequence[int | None], allowance: float) -> Projection:
    """The classical HOSVD at the first ranks, up to `ranks`, whose squared error is within `allowance`."""
    sizes, occupied = operand.tensor.entries.sizes, operand.tensor.occupied
    caps = {mode: min(rank, sizes[mode]) for mode, rank in enumerate(ranks) if rank}
    if not caps or math.prod(sizes) <= SMALL_TENSOR:
        return classical_hosvd(operand, ranks, allowance)
    found = _grow(operand, caps, allowance)
    bases: list[Array | None] = [None] * len(ranks)
    for mode, (vectors, _) in found.items():
        size, rank = operand.shape[mode], vectors.shape[1]
        bases[mode] = with_empty_rows(vectors, occupied[mode], size, rank, operand.dtype)
    spectra = [(found.get(mode) or operand.subspace(mode, 0)).values for mode in range(len(ranks))]
    return Projection(operand.project(bases), bases, spectra)


def _grow(operand: SparseOperand, caps: dict[int, int], allowance: float) -> dict[int, Subspace]:
    """Each capped mode's vectors on its occupied indices. A mode's cap falls once its own tail is small enough."""
    tail, trial = allowance / len(caps), min(FIRST_TRIAL_RANK, int(FIRST_CORE ** (1 / len(caps))))
    least = {mode: min(cap, operand.unfolding(mode).least_rank(allowance)) for mode, cap in caps.items()}
    found: dict[int, Subspace] = {}
    while True:
        shape = [max(least[m], min(trial, caps[m])) if m in caps else n for m, n in enumerate(operand.shape)]
        check_fits(
            "at these ranks or higher, the core", shape, operand.dtype, "choose a rank, or a larger max_error"
        )
        for mode, cap in caps.items():
            if mode not in found or len(found[mode].values) < cap:
                found[mode] = operand.unfolding(mode).leading(min(trial, cap))
            vectors, values = found[mode]
            unknown = operand.squared_norm - float(values @ values)
            if unknown <= tail or not values[-1]:
                caps[mode] = cap = min(cap, rank_for_tail(values, tail, min(unknown, tail)))
            else:  # No further value exceeds the last, which gives a lower bound on the rank.
                more = int(max(0, unknown - allowance) / values[-1] ** 2)
                least[mode] = max(least[mode], min(cap, len(values) + more) if more else 0)
            found[mode] = Subspace(vectors[:, :cap], values)
        if trial >= max(caps.values()):
            return found
        if max(least.values()) <= trial:
            bases = [found[mode].vectors if mode in found else None for mode in range(len(shape))]
            core = operand.tensor.closed_up().project(bases, operand.tensor.entries.values.dtype)
            # The factor allows for rounding.
            if operand.squared_norm * (1 + 1e-13) - sum_of_squares(core) <= allowance:
                return found
        trial = min(trial + max(16, trial // 2), math.ceil(trial * CORE_GROWTH ** (1 / len(caps))))
