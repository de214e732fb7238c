"""Cutting an array into blocks of bounded size."""

import itertools
from collections.abc import Iterator

from hosvd._runtime.typing import Shape


def blocks(shape: Shape, limit: int) -> Iterator[tuple[slice, ...]]:
    """Slices that cover `shape` in C order, each with at most `limit` entries."""
    steps: list[int] = []
    for size in reversed(shape):
        steps.insert(0, max(1, min(size, limit)))
        limit //= max(size, 1)
    cuts = [
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    ]
    return itertools.product(*cuts)
