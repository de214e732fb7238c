"""Starts for the whole tensor, from the minima on its HOSVD core."""

import math

import numpy as np

from hosvd._cp.core_search import CoreSearch, Minimum, Searched, WorkLimit, is_isolated
from hosvd._cp.spread_compression import SPARE, compress_in_place, dominant_bases, swept
from hosvd._fit.checkpoint import Checkpoint
from hosvd._linalg.products import in_double, khatri_rao, matmul, sum_of_squares
from hosvd._linalg.subspace import START_ACCURACY
from hosvd._objectives.components import MARGIN, Components, own_parts, with_unit_columns
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.convergence import Note
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.typing import Array
from hosvd._tucker.projections import LARGEST_CORE, Projection, rough_hosvd, sequential_hosvd
from hosvd._tucker.ranks import largest_ranks

SMALL_CORE = 4096  # entries up to which a core is widened past the rank, to keep what noise pushed out
NEAR_MISS = 0.25  # a minimum may still win on the data if it trails by this share of what the core leaves out


def core_ranks(operand: Operand, rank: int) -> list[int] | None:
    """The core's shape, or None if one that can hold the model is too large to be worth it."""
    limits = largest_ranks(operand.shape)
    for width in range(rank + SPARE, rank - 1, -1):
        ranks = [min(width, limit) for limit in limits]
        if math.prod(ranks) <= SMALL_CORE:
            return ranks
    return ranks if math.prod(ranks) <= max(LARGEST_CORE, operand.stored // 16) else None


def singular_vectors(operand: Operand, rank: int, exact: bool) -> list[Array]:
    """Up to `rank` leading ones of each mode, with zeros in any gaps. `exact` ones move a spread tensor's blocks."""
    complete, ranks = operand.zero_filled(), [min(rank, limit) for limit in largest_ranks(operand.shape)]
    if complete.is_spread and not exact:
        return dominant_bases(complete, ranks, rank + SPARE)
    return [complete.subspace(mode, count, accuracy="kept").vectors for mode, count in enumerate(ranks)]


def compress(operand: CompleteOperand, ranks: list[int], rank: int) -> tuple[Projection, float]:
    """A truncated HOSVD, and the squared norm that it leaves out."""
    if operand.is_spread:
        return compress_in_place(operand, ranks, rank)
    with progress_scope(False):
        projection = (_small_hosvd if math.prod(operand.shape) <= SMALL_CORE else rough_hosvd)(
            operand, ranks, rank
        )
    return projection, max(0, operand.squared_norm - sum_of_squares(projection.core))


def _small_hosvd(operand: CompleteOperand, ranks: list[int], rank: int) -> Projection:
    """The HOSVD of a small tensor, with its core cut to `ranks` only if the spectra fall steeply past `rank`.

    A search of a cut core would otherwise not be conclusive, and one of the whole is quicker than starts on the data.
    """
    whole = DenseOperand(operand.project([None] * len(ranks)))
    core, bases, spectra = projection = sequential_hosvd(
        whole, largest_ranks(whole.shape), None, START_ACCURACY
    )
    if any(
        n < len(s) and 2 * MARGIN * s[n] > s[min(n, rank) - 1] for s, n in zip(spectra, ranks, strict=True)
    ):
        return projection
    return Projection(core[tuple(map(slice, ranks))], bases, spectra)


def search_core(
    operand: Operand,
    rank: int,
    rng: np.random.Generator,
    first: Components | None,
    starts: int | None,
    limit: WorkLimit,
    note: Note,
    checkpoint: Checkpoint,
    must_conclude: bool = False,
) -> tuple[list[Components], bool]:
    """The minima on the core that may prove best on the data, best first. An exact one may have a lower rank.

    Also says whether the search is conclusive: whether nothing that the core leaves out could displace a
    component of the best minimum, which is worth a sweep to settle if it `must_conclude`. A search that need not is a
    short one, so its minimum must also be isolated. `limit` and `note`, which gets relative errors, are as for
    `CoreSearch`.
    """
    ranks = core_ranks(operand, rank)
    if ranks is None or not operand.squared_norm:
        return [], False
    compressed = checkpoint.recalled("core") or compress(operand.zero_filled(), ranks, rank)
    checkpoint.hold("core", compressed)
    (core, found, spectra), left_out = compressed
    noise = 30 * operand.epsilon
    widths = [max(1, int(sum(s[:n] > noise * s[0]))) for s, n in zip(spectra, core.shape, strict=True)]
    bases = [np.asarray(basis)[:, :width] for basis, width in zip(found, widths, strict=True)]
    core = in_double(core[tuple(map(slice, widths))])
    norm = math.sqrt(sum_of_squares(core))
    if not norm:
        return [], False
    core = np.divide(core, norm, order="C")

    def search(components: int, start: list[Array] | None, count: int | None) -> list[Minimum]:
        def told(distance: float) -> bool:
            return note(operand.relative(distance * norm**2))

        def keep(progress: Searched) -> None:
            checkpoint.hold(stage, progress)
            # Processes may take unlike numbers of steps here, so they cannot write together.
            if not operand.is_spread and checkpoint.is_due():
                checkpoint.write()

        stage = f"search for {components} components"
        problem = CoreSearch(core, left_out / norm**2, components, rng, noise**2, limit, told)
        return problem.run(start, count, checkpoint.recalled(stage), keep)

    # Data of a lower rank than was asked for gets that lower one, if it fits exactly.
    minima = search(max(widths), None, 5) if first is None and max(widths) < rank else []
    if not minima or minima[0].distance > noise**2:
        minima = search(rank, first and _on_core(first, bases, core), starts)
    reach, found_starts = minima[0].distance + NEAR_MISS * left_out / norm**2, []
    for factors in [minimum.factors for minimum in minima[:4] if minimum.distance <= reach]:
        expanded = [matmul(basis, f.astype(basis.dtype)) for basis, f in zip(bases, factors, strict=True)]
        weights, units = with_unit_columns(expanded, operand.dtype)
        found_starts.append(Components(norm * weights, units))
    # No component outside the core can be larger than the first singular value that was cut off.
    outside = max(
        values[width] if len(values) > width else min(left_out**0.5, values[-1])
        for values, width in zip(spectra, widths, strict=True)
    )
    is_conclusive = outside <= noise or MARGIN * outside <= own_parts(minima[0].factors, norm).min()
    is_conclusive = is_conclusive and (must_conclude or is_isolated(minima[0]))
    # On unlike processors, rounding may have led the search to other minima, and drawn other random numbers.
    found_starts, is_conclusive, rng.bit_generator.state = operand.collectives.agreed(
        (found_starts, is_conclusive, rng.bit_generator.state)
    )
    if operand.is_spread and must_conclude and not is_conclusive and not starts:
        # Bases from sums alone may catch only part of a weak component, which then looks too small to rule out others.
        # A sweep on the data gives it its true size, for far fewer messages than further starts would take.
        weights, factors = found_starts[0] = swept(operand, found_starts[0])[0]
        is_conclusive = operand.collectives.agreed(MARGIN * outside <= own_parts(factors, weights).min())
    return found_starts, is_conclusive


def _on_core(start: Components, bases: list[Array], core: Array) -> list[Array]:
    """A start's directions in the core's coordinates, with the first factor solved to suit them."""
    factors = [in_double(basis.T.conj() @ factor) for basis, factor in zip(bases, start.factors, strict=True)]
    factors[0] = np.linalg.lstsq(khatri_rao(factors[1:]), core.reshape(len(core), -1).T)[0].T
    return factors
