"""Starts for the whole tensor, from the minima on its HOSVD core."""

import math
from collections.abc import Callable

import numpy as np

from hosvd._cp.core_search import Budget, CoreSearch, Minimum
from hosvd._linalg.products import in_double, khatri_rao, matmul, sum_of_squares
from hosvd._linalg.sketch import Sketching
from hosvd._linalg.subspace import START_ACCURACY
from hosvd._objectives.components import Components, own_parts, with_unit_columns
from hosvd._operands.base import Operand
from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.convergence import Note
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.typing import Array
from hosvd._tucker.driver import rough_completion
from hosvd._tucker.projections import Projection, classical_hosvd, sequential_hosvd
from hosvd._tucker.ranks import largest_ranks

SMALL_CORE = 4096  # entries up to which a core is widened past the rank, to keep what noise pushed out
LARGEST_CORE = 1 << 22
MARGIN = 2  # how many times the weakest component must exceed anything outside the core, for a search to be conclusive
NEAR_MISS = 0.25  # a minimum may still win on the data if it trails by this share of what the core leaves out


def core_ranks(operand: Operand, rank: int) -> list[int] | None:
    """The core's shape, or None if one that can hold the model is too large to be worth it."""
    limits = largest_ranks(operand.shape)
    for width in range(2 * rank + 2, rank - 1, -1):
        ranks = [min(width, limit) for limit in limits]
        if math.prod(ranks) <= SMALL_CORE and width <= rank + 3:
            return ranks
    return ranks if math.prod(ranks) <= max(LARGEST_CORE, operand.stored // 16) else None


def compress(operand: Operand, ranks: list[int], rank: int, note: Note) -> tuple[Projection, float]:
    """A truncated HOSVD and the squared norm that it leaves out; or with gaps, a Tucker model of at most `rank`."""
    with progress_scope(False):
        if isinstance(operand, WeightedOperand):
            fit = rough_completion(operand, [min(width, rank) for width in ranks], note)
            return fit.state, fit.error**2 * sum_of_squares(fit.state.core)
        operand = operand.zero_filled()  # which changes only a sparse tensor with cells held out
        # The vectors past the rank hold only noise if those up to it are well defined.
        sketching = Sketching(accurate=rank)
        # The sequential HOSVD is quicker, but holds the tensor with only its first mode compressed.
        if operand.shrinks_by_mode and (8 * ranks[0] <= operand.shape[0] or operand.stored < LARGEST_CORE):
            # A mode whose Gram matrix is costly waits until the tensor has shrunk.
            cost = operand.has_costly_gram if isinstance(operand, BlockedOperand) else None
            projection = sequential_hosvd(
                operand, ranks, None, START_ACCURACY, sorted(range(len(ranks)), key=cost), sketching=sketching
            )
        else:
            projection = classical_hosvd(operand, ranks, None, START_ACCURACY, sketching=sketching)
    return projection, max(0, operand.squared_norm - sum_of_squares(projection.core))


def search_core(
    operand: Operand,
    rank: int,
    rng: np.random.Generator,
    first: Components | None,
    starts: int | None,
    budget: Budget,
    note: Note,
    compress: Callable[[Operand, list[int], int, Note], tuple[Projection, float]] = compress,
) -> tuple[list[Components], bool]:
    """The minima on the core that may prove best on the data, best first. An exact one may have a lower rank.

    Also says whether the search is conclusive: whether nothing that the core leaves out could displace a
    component of the best minimum. `budget` and `note`, which gets relative errors, are as for `CoreSearch`.
    """
    ranks = core_ranks(operand, rank)
    if ranks is None or not operand.squared_norm:
        return [], False
    (core, found, spectra), left_out = compress(operand, ranks, rank, lambda _: note(1.0))
    noise = 30 * operand.epsilon
    widths = [
        max(1, int(np.sum(values[:width] > noise * values[0])))
        for values, width in zip(spectra, core.shape, strict=True)
    ]
    bases = [np.asarray(basis)[:, :width] for basis, width in zip(found, widths, strict=True)]
    core = in_double(core[tuple(map(slice, widths))])
    norm = math.sqrt(sum_of_squares(core))
    if not norm:
        return [], False
    core /= norm

    def search(components: int) -> CoreSearch:
        return CoreSearch(
            core,
            left_out / norm**2,
            components,
            rng,
            noise**2,
            budget,
            lambda distance: note(operand.relative(distance * norm**2)),
        )

    minima: list[Minimum] = []
    if first is None and max(widths) < rank:
        minima = search(max(widths)).run(None, 5)
    if not minima or minima[0].distance > noise**2:
        inside = None if first is None else _on_core(first, bases, core)
        minima = search(rank).run(inside, starts)
    reach = minima[0].distance + NEAR_MISS * left_out / norm**2
    found_starts = [
        with_unit_columns(
            [matmul(basis, factor.astype(basis.dtype)) for basis, factor in zip(bases, factors, strict=True)],
            operand.dtype,
            np.full(factors[0].shape[1], norm),
        )
        for distance, factors in minima[:4]
        if distance <= reach
    ]
    # No component outside the core can be larger than the first singular value that was cut off.
    outside = max(
        values[width] if len(values) > width else min(left_out**0.5, values[-1])
        for values, width in zip(spectra, widths, strict=True)
    )
    return found_starts, outside <= max(noise, own_parts(found_starts[0]).min() / MARGIN)


def _on_core(start: Components, bases: list[Array], core: Array) -> list[Array]:
    """A start's directions in the core's coordinates, with the first factor solved to suit them."""
    factors = [in_double(basis.T.conj() @ factor) for basis, factor in zip(bases, start.factors, strict=True)]
    factors[0] = np.linalg.lstsq(khatri_rao(factors[1:]), core.reshape(len(core), -1).T)[0].T
    return factors
