"""The starts of a HOOI fit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hosvd._arrays.dense import read_only
from hosvd._arrays.scaling import largest_part
from hosvd._core.tuning import SMALL_PROJECTION
from hosvd._labels.factors import align_factors, modes_of_model, with_modes_of
from hosvd._labels.modes import Modes
from hosvd._linalg.bases import random_normal
from hosvd._linalg.products import mode_product
from hosvd._operands.base import Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.options import check_choice
from hosvd._runtime.typing import Array
from hosvd._tucker.driver import hosvd_start
from hosvd._tucker.model import Tucker
from hosvd._tucker.projections import Projection, tied_at_cut
from hosvd._tucker.ranks import core_shape

# Where singular values tie at the cut, the HOSVD is an arbitrary start, and such tensors have many local minima.
# Then STARTS_ENTRIES / (the stored entries) starts compete, but at least 2 and at most STARTS_IF_TIED. Eight starts
# missed the best minimum of a Latin square of order 7.
STARTS_IF_TIED = 24
STARTS_ENTRIES = 10**7

Pair = tuple[Array, tuple[Array, ...]]


def freeze_init(init: Any) -> str | Pair | None:
    """A private copy of `init`, so that later changes to the caller's arrays do not reach the solver."""
    if init is None or isinstance(init, str):
        check_choice("init", init or "svd", ("svd", "random"))
        return init
    try:
        pair = (init.core, init.factor_matrices) if hasattr(init, "factor_matrices") else init
        core, factors = Tucker(*pair)
    except (TypeError, ValueError) as error:
        raise type(error)(f"init must be a Tucker model or a pair (core, factors): {error}") from error
    for array in core, *factors:
        largest_part(array, "init")
    return with_modes_of(init, (read_only(core.copy()), tuple(read_only(f.copy()) for f in factors)))


def init_by_position(init: Any, modes: Modes | None) -> Any:
    """`init` in the order of the data's modes and labels."""
    if not isinstance(init, tuple):
        return init
    factors, axes = align_factors(init[1], modes_of_model(init), modes, "init")
    return init[0].transpose(axes), tuple(factors)


def choose_starts(
    operand: Operand,
    ranks: Sequence[int | None],
    init: str | Pair | None,
    count: int | None,
    rng: np.random.Generator,
) -> list[Projection]:
    """What `init` asks for, and then random starts up to `count`."""
    starts: list[Projection] = []
    if isinstance(init, tuple):
        starts.append(_given_start(operand, ranks, *init))
    elif init != "random" and operand.has_gaps_or_weights:
        starts.append(Projection(np.empty(0), [], []))  # the driver grows this one
    elif init != "random":
        complete = operand.zero_filled()
        if not complete.shrinks_by_mode and math.prod(operand.shape) <= SMALL_PROJECTION:
            # A small sparse tensor is made dense, since only whole spectra show whether values tie at the cut.
            complete = DenseOperand(complete.project([None] * len(ranks)))
        starts.append(start := hosvd_start(complete, ranks))
        if any(r and tied_at_cut(s, r, operand.dtype) for s, r in zip(start.spectra, ranks, strict=True)):
            count = count or int(np.clip(STARTS_ENTRIES // operand.stored, 2, STARTS_IF_TIED))
    while len(starts) < (count or 1):
        sizes = zip(operand.shape, ranks, strict=True)
        bases = [np.linalg.qr(random_normal(rng, (n, r), operand.dtype)).Q if r else None for n, r in sizes]
        starts.append(Projection(np.empty(0), bases, []))
    return starts


def _given_start(
    operand: Operand, ranks: Sequence[int | None], core: Array, factors: Sequence[Array]
) -> Projection:
    shape, wanted = tuple(map(len, factors)), core_shape(operand.shape, ranks)
    if (shape, core.shape) != (operand.shape, wanted):
        raise ValueError(
            f"init has shape {shape} and rank {core.shape}, but the fit has shape {operand.shape} and rank "
            f"{wanted}: they must be equal"
        )
    core, bases = (core * np.float64(operand.scale)).astype(operand.dtype), []
    for mode, (factor, rank) in enumerate(zip(factors, ranks, strict=True)):
        given = factor.astype(operand.dtype)
        basis, rest = np.linalg.qr(given) if rank else (None, given)
        core = mode_product(core, rest.T, mode)
        bases.append(basis)
    return Projection(core, bases, [])
