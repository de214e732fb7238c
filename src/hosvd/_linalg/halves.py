"""A model's unfolding as a product of two small matrices, from which it is built or compared in one pass."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from hosvd._core.tuning import HALF_ENTRY_COST, NARROWEST_PRODUCT, THIN_HALVES
from hosvd._linalg.products import expand, khatri_rao
from hosvd._runtime.typing import Array, Bases, Shape


def even_split(shape: Sequence[int]) -> int:
    """How many leading modes to take as rows, for an unfolding that is near to square, and rather tall than wide."""
    return min(range(1, len(shape)), key=lambda k: math.prod(shape[:k]) + 2 * math.prod(shape[k:]))


def khatri_rao_halves(weights: Array, factors: Sequence[Array]) -> tuple[int, Array, Array]:
    """The split of the modes, and the two smallest matrices, whose product unfolds a CP model."""
    split = even_split([len(factor) for factor in factors])
    return split, khatri_rao([factors[0] * weights, *factors[1:split]]), khatri_rao(factors[split:]).T


def expanded_shape(core: Array, bases: Bases) -> Shape:
    return tuple(rank if basis is None else len(basis) for rank, basis in zip(core.shape, bases, strict=True))


@functools.lru_cache(maxsize=256)
def _tucker_split(shape: Shape, ranks: Shape) -> tuple[int, int]:
    """The cheapest number of leading modes to take as rows, and how many terms the product then has."""
    ranks = tuple(map(min, shape, ranks))

    def terms(split: int) -> int:
        return min(math.prod(ranks[:split]), math.prod(ranks[split:]))

    def cost(split: int) -> int:
        rows, columns = math.prod(shape[:split]), math.prod(shape[split:])
        product = max(rows, NARROWEST_PRODUCT) * max(columns, NARROWEST_PRODUCT)
        return terms(split) * (product + HALF_ENTRY_COST * (rows + columns))

    split = min(range(len(shape) - 1, 0, -1), key=cost, default=0)
    return split, terms(split)


def has_thin_halves(core: Array, bases: Bases) -> bool:
    """False if long modes are left whole at both ends, since a half would then be a large identity."""
    shape = expanded_shape(core, bases)
    widest = max((min(basis.shape) for basis in bases if basis is not None), default=0)
    return bool(widest) and _tucker_split(shape, core.shape)[1] <= max(widest, THIN_HALVES)


def _kronecker(slow: Array, fast: Array) -> Array:
    """`np.kron` takes longer than a small model's whole product."""
    return (slow[:, None, :, None] * fast[:, None]).reshape(len(slow) * len(fast), -1)


def tucker_halves(core: Array, bases: Bases) -> tuple[int, Array, Array]:
    """The split, and the halves. One is the Kronecker product of its modes' bases, and the other holds the core."""
    split, terms = _tucker_split(expanded_shape(core, bases), core.shape)
    shrinking = [basis if basis is not None and len(basis) < basis.shape[1] else None for basis in bases]
    core = expand(core, shrinking)
    bases = [basis if done is None else None for basis, done in zip(bases, shrinking, strict=True)]

    def joined(modes: range) -> Array:
        matrices = [
            np.eye(core.shape[m], dtype=core.dtype) if (own := bases[m]) is None else own for m in modes
        ]
        return functools.reduce(_kronecker, matrices or [np.ones((1, 1), core.dtype)])

    if terms == math.prod(core.shape[split:]):
        left = expand(core, bases[:split]).reshape(-1, terms)
        return split, left, joined(range(split, core.ndim)).T
    right = expand(core, [None] * split + bases[split:])
    return split, joined(range(split)), right.reshape(terms, -1)
