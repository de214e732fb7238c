"""How the processes that run one fit in step combine their results. A lone process has nothing to combine."""

from typing import TypeVar

import numpy as np

from hosvd._core.columns import normalise
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

Value = TypeVar("Value")


class Collectives:
    """Those of a lone process. On MPI, all processes must call each of these methods together."""

    is_root = True  # the one process that writes files

    def total(self, value: Value) -> Value:
        """The sum over all processes, leaving out any None."""
        return value

    def collected(self, items: list[Value]) -> list[Value]:
        """The items of all processes, in their order."""
        return items

    def agreed(self, value: Value) -> Value:
        """The value on which a decision is to be taken, with the same bits in every process."""
        return value

    def joined(self, blocks: list[Array], mode: int, rank: int) -> Array:
        """A mode's rows, from an array for each of the operand's `row_blocks` that is not empty.

        With complete data, a process may get only its own rows and those that its data meets.
        """
        blocks = self.collected(blocks)
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def normalise(self, rows: Array, mode: int) -> Array:
        """Scale the columns of `joined` rows to length 1, in place, and return their former lengths."""
        return normalise(rows, thread_count())

    def gathered(self, factors: list[Array]) -> list[Array]:
        """Factors that were `joined`, with all of their rows."""
        return factors

    def begin_stage(self, name: str) -> None:
        """Count the messages that follow under this name."""
