"""Tucker ranks: checking them, fitting them to a shape, and trimming them to an error."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from hosvd._labels.modes import Modes, check_mode_or_name, positions_of
from hosvd._runtime.options import check_count
from hosvd._runtime.typing import Array, Shape

Rank: TypeAlias = int | Sequence[int | None] | Mapping[Any, int | None]


def check_rank(rank: object) -> Rank:
    if isinstance(rank, Mapping):
        modes = [check_mode_or_name("a mode in rank", mode) for mode in rank]
        return {m: None if rank[m] is None else check_count(f"rank[{m!r}]", rank[m]) for m in modes}
    if isinstance(rank, np.ndarray):
        rank = rank.tolist()
    if isinstance(rank, Sequence) and not isinstance(rank, str | bytes):
        return tuple(None if r is None else check_count(f"rank[{mode}]", r) for mode, r in enumerate(rank))
    return check_count("rank", rank)


def rank_by_position(rank: Any, modes: Modes | None) -> Any:
    """A rank that is given by mode, with positions for the names."""
    if not isinstance(rank, Mapping):
        return rank
    return dict(zip(positions_of("rank", rank, modes), rank.values(), strict=True))


def rank_per_mode(rank: Rank, limits: Iterable[int]) -> list[int | None]:
    """Each mode's rank, at most its limit, or None for a mode left whole."""
    limits = list(limits)
    if isinstance(rank, Mapping):
        given = dict(zip(positions_of("rank", rank, None, len(limits)), rank.values(), strict=True))
        rank = [given.get(mode) for mode in range(len(limits))]
    ranks = list(rank) if isinstance(rank, Sequence) else [rank] * len(limits)
    if len(ranks) != len(limits):
        raise ValueError(
            f"rank={rank} has {len(ranks)} entries, but the tensor has {len(limits)} modes: "
            "give one for each mode, or a single integer"
        )
    return [None if r is None else min(r, limit) for r, limit in zip(ranks, limits, strict=True)]


def largest_ranks(shape: Shape) -> list[int]:
    return [min(size, math.prod(shape) // size) for size in shape]


def core_shape(shape: Shape, ranks: Sequence[int | None]) -> Shape:
    return tuple(size if rank is None else rank for size, rank in zip(shape, ranks, strict=True))


def count_unknowns(shape: Shape, ranks: Sequence[int | None]) -> int:
    in_factors = sum(size * (rank or 0) for size, rank in zip(shape, ranks, strict=True))
    return math.prod(core_shape(shape, ranks)) + in_factors


def trimmed_shape(core: Array, sizes: dict[int, int], allowance: float) -> Shape:
    """The leading corner of `core` that is left after dropping slices whose squares sum to at most `allowance`.

    Only modes in `sizes`, which holds their lengths, shrink. The slice that costs least for the numbers
    that it saves goes first.
    """
    corner = core
    while True:
        choices = []
        for mode, size in sizes.items():
            if corner.shape[mode] > 1:
                last = corner[(slice(None),) * mode + (-1,)]
                cost = float(np.linalg.norm(last)) ** 2
                if cost <= allowance:
                    choices.append((cost / (last.size + size), cost, mode))
        if not choices:
            return corner.shape
        _, cost, mode = min(choices)
        allowance -= cost
        corner = corner[(slice(None),) * mode + (slice(-1),)]
