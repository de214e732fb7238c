"""Each row of a factor has an owner, which adds up the terms for it, solves it, and sends it where it is needed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hosvd._runtime.typing import Array
from hosvd.distributed._comm.communicator import Communicator


class RowTerms(NamedTuple):
    """Arrays with one entry along their first axis for each of some `rows` of a block, counted from its start."""

    rows: slice | Array
    arrays: Sequence[Array]


def common(first: slice, second: slice) -> slice | None:
    start, stop = max(first.start, second.start), min(first.stop, second.stop)
    return slice(start, stop) if start < stop else None


class RowOwners:
    """Gives each process an equal run of a mode's rows, and brings it the other processes' terms for them.

    `held[p]` lists the ranges of the mode that the parts of process p lie in. A process sends terms straight to the
    owners of those rows and to no one else, so an owner receives at most one term for each of its rows from each
    process that has data there.
    """

    def __init__(self, comm: Communicator, size: int, held: Sequence[Sequence[slice]]) -> None:
        self.comm, self.size, self.held = comm, size, held
        self.length = -(-size // comm.size)  # of a run; the last runs may be shorter, or empty
        self.own = self.block(comm.process, 0, self.length)

    def block(self, process: int, turn: int, step: int) -> slice:
        """The rows that a process solves in one turn, if it takes `step` of them at a time. There may be none."""
        first = process * self.length
        return slice(first + turn * step, min(first + (turn + 1) * step, first + self.length, self.size))

    def own_blocks(self, step: int) -> list[slice]:
        """All processes have equally many blocks, since they trade terms in each turn."""
        return [self.block(self.comm.process, turn, step) for turn in range(-(-self.length // step))]

    def summed(
        self, own: slice, step: int, terms_for: Callable[[slice], list[RowTerms]], like: Sequence[Array]
    ) -> list[Array]:
        """The sums for one of `own_blocks(step)`. `terms_for(block)` gives this process's terms for any block.

        The sums have the types and the later axes of the arrays `like`, and are added in the order of the processes.
        """
        comm = self.comm
        turn = (own.start - comm.process * self.length) // step
        blocks = {process: self.block(process, turn, step) for process in range(comm.size)}
        outgoing = {
            process: _merged(terms_for(block))
            for process, block in blocks.items()
            if process != comm.process and self._meets(comm.process, block)
        }
        sources = [process for process in range(comm.size) if self._meets(process, own)]
        kept = terms_for(own)
        received = comm.exchange(outgoing, [source for source in sources if source != comm.process])
        totals = [np.zeros((max(0, own.stop - own.start), *array.shape[1:]), array.dtype) for array in like]
        for source in sources:
            for rows, arrays in kept if source == comm.process else received[source]:
                for total, array in zip(totals, arrays, strict=True):
                    total[rows] += array
        return totals

    def shared(self, own: Array) -> Array:
        """A factor with this process's `own` rows, the rows that its parts meet, and zeros in the others."""
        comm = self.comm
        others = [process for process in range(comm.size) if process != comm.process]
        outgoing = {
            process: [own[rows.start - self.own.start : rows.stop - self.own.start] for rows in needed]
            for process in others
            if (needed := self._needed(process, comm.process))
        }
        expected = {process: needed for process in others if (needed := self._needed(comm.process, process))}
        factor = np.zeros((self.size, own.shape[1]), own.dtype)
        factor[self.own] = own
        for process, arrays in comm.exchange(outgoing, expected.keys()).items():
            for rows, array in zip(expected[process], arrays, strict=True):
                factor[rows] = array
        return factor

    def _needed(self, holder: int, owner: int) -> list[slice]:
        """The runs of an owner's rows that a holder's parts meet."""
        ranges = sorted({(cut.start, cut.stop) for cut in self.held[holder]})
        block = self.block(owner, 0, self.length)
        return [rows for ends in ranges if (rows := common(slice(*ends), block))]

    def _meets(self, process: int, block: slice) -> bool:
        return any(common(cut, block) for cut in self.held[process])


def _merged(terms: Sequence[RowTerms]) -> list[RowTerms]:
    """The terms, with those for the same run of rows added up, as a process with several parts has them."""
    runs: dict[tuple[int, int], Sequence[Array]] = {}
    for rows, arrays in terms:
        if isinstance(rows, slice):
            known = runs.get((rows.start, rows.stop))
            runs[rows.start, rows.stop] = arrays if known is None else list(map(np.add, known, arrays))
    listed = [each for each in terms if not isinstance(each.rows, slice)]
    return [RowTerms(slice(*ends), arrays) for ends, arrays in runs.items()] + listed


def terms_within(
    block: slice, rows: slice, arrays: Sequence[Array], occupied: Array | None = None
) -> list[RowTerms]:
    """The part of `arrays`, which hold these `rows` of a mode, that falls in a block.

    `occupied` may list the only rows of the arrays that are not zero. Where those are few, the rest are left out.
    """
    if (shared := common(block, rows)) is None:
        return []
    start, stop, shift = shared.start - rows.start, shared.stop - rows.start, rows.start - block.start
    if occupied is not None:
        chosen = occupied[slice(*np.searchsorted(occupied, [start, stop]))]
        if 2 * len(chosen) < stop - start:
            return [RowTerms(chosen + shift, [array[chosen] for array in arrays])]
    return [RowTerms(slice(start + shift, stop + shift), [array[start:stop] for array in arrays])]
