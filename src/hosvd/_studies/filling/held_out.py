"""Observed entries to hold out, in the pattern of the real gaps."""

import math
from typing import NamedTuple

import numpy as np

from hosvd._runtime.typing import Array
from hosvd._studies.filling.empty_slices import in_empty_slice

# More would make the trial harder than the real task, and fewer would judge it on too little.
SHARE = 0.15
# Trials are repeated until so many entries, in so many separate blocks, have been held out.
ENOUGH_ENTRIES, ENOUGH_BLOCKS, MOST_TRIALS = 1000, 80, 5


class Trial(NamedTuple):
    """What a trial has `seen`, and what is `held` out. `blocks` numbers the block of each held entry, from 0.

    Models are `judged` on the held entries whose slices they know, since on the others all do equally badly.
    """

    seen: Array
    held: Array
    judged: Array
    blocks: Array


def trials_for(observed: Array, rng: np.random.Generator) -> list[Trial]:
    """There must be a gap, and two observed entries."""

    def trial() -> Trial:
        held, blocks = _held_out(observed, rng)
        judged = held & ~in_empty_slice(seen := observed & ~held)
        return Trial(seen, held, judged if judged.any() else held, blocks)

    first = trial()
    needed = max(ENOUGH_ENTRIES / np.count_nonzero(first.held), ENOUGH_BLOCKS / (first.blocks.max() + 1))
    return [first, *(trial() for _ in range(min(math.ceil(needed), MOST_TRIALS) - 1))]


def _held_out(seen: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The observed entries that the gaps cover once they are shifted round each mode, up to `SHARE` of them.

    Also the block of each. Errors in one block are alike, so blocks count the independent ones.
    """
    wanted = SHARE * np.count_nonzero(seen)
    covered = _shifted(~seen, rng)
    while np.count_nonzero(covered & seen) < wanted:
        covered |= _shifted(covered, rng)
    held, blocks = _thinned(covered & seen, _blocks(~seen), wanted, rng)
    if 2 * np.count_nonzero(held) > np.count_nonzero(seen):  # One gap is as large as most of the data.
        return _thinned(seen, [np.arange(size) for size in seen.shape], wanted, rng)
    return held, blocks


def _shifted(flags: Array, rng: np.random.Generator) -> Array:
    return np.roll(flags, rng.integers(flags.shape).tolist(), range(flags.ndim))


def _blocks(gaps: Array) -> list[Array]:
    """For each mode, the block of each index. Blocks are longer than the runs of gaps, so that few runs are cut.

    If gaps come in runs of length L along a mode, the share of gaps in its fibres varies L times as much as by chance.
    """
    blocks, rate = [], gaps.mean()
    for mode, size in enumerate(gaps.shape):
        run = size * gaps.mean(mode).var() / (rate * (1 - rate))
        length = size if run > max(size / 4, 1.5) else max(1, round(2 * run - 1))
        blocks.append(np.arange(size) // length)
    return blocks


def _thinned(
    flags: Array, blocks: list[Array], wanted: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The flags of random blocks, until there are as many as wanted, and the number of each one's block."""
    lots = rng.random([numbers[-1] + 1 for numbers in blocks])[np.ix_(*blocks)]
    drawn = lots[flags]
    last = np.quantile(drawn, min(wanted / len(drawn), 1), method="lower")
    return flags & (lots <= last), np.unique(drawn[drawn <= last], return_inverse=True)[1]
