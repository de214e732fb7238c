"""What a CP fit may do with each mode's factor."""

from typing import NamedTuple

import numpy as np

from hosvd._objectives.components import Components, with_unit_columns
from hosvd._objectives.updates import Positive, Update
from hosvd._runtime.typing import Array


class Constraints(NamedTuple):
    """Each free mode's update, each fixed mode's factor as it was given, and the modes that are non-negative."""

    updates: dict[int, Update]
    fixed: dict[int, Array]
    nonnegative: frozenset[int]

    @classmethod
    def none(cls, order: int) -> "Constraints":
        return cls(dict.fromkeys(range(order), Update()), {}, frozenset())

    @property
    def signed(self) -> list[int]:
        """The free modes whose columns may change sign."""
        return [mode for mode, update in self.updates.items() if update.signed]

    @property
    def unsigned(self) -> list[int]:
        return [mode for mode, update in self.updates.items() if not update.signed]

    @property
    def unpenalised(self) -> list[int]:
        """The free modes whose rows are independent of each other, and may be rescaled one by one."""
        return [mode for mode, update in self.updates.items() if type(update) in (Update, Positive)]

    @property
    def are_absent(self) -> bool:
        return not (self.fixed or self.nonnegative) and len(self.unpenalised) == len(self.updates)

    @property
    def without_penalties(self) -> "Constraints":
        is_positive = any(isinstance(update, Positive) for update in self.updates.values())
        plain = {
            m: Positive() if is_positive else Update(nonnegative=m in self.nonnegative) for m in self.updates
        }
        return self._replace(updates=plain)

    def impose(self, start: Components, columns: Array | bool = True) -> Components:
        """The nearest start that meets the constraints which depend on signs, and has the fixed factors.

        Those of the `columns` that are mostly negative there are negated first, so that less is lost.
        """
        weights, factors = start.weights, list(start.factors)
        for mode in self.unsigned:
            signs = np.where(is_mostly_negative(factors[mode]) & columns, -1, 1)
            factors[mode] = self.updates[mode].nearest(factors[mode] * signs)
            if self.signed:
                factors[self.signed[-1]] = factors[self.signed[-1]] * signs
        if self.unsigned:
            weights, factors = with_unit_columns(factors, start.factors[0].dtype, weights)
        for mode, factor in self.fixed.items():
            factors[mode] = with_unit_columns([factor], factor.dtype).factors[0]
        return Components(weights, factors)


def is_mostly_negative(factor: Array) -> Array:
    return np.asarray((factor * np.abs(factor)).sum(0) < 0)
