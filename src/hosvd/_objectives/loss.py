"""What the CP driver asks of an objective."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from hosvd._objectives.components import Components
from hosvd._objectives.updates import Update
from hosvd._operands.base import Operand
from hosvd._runtime.convergence import Iterate, Note

Fit: TypeAlias = Iterate[Components]
# Where a start comes from decides its warm-up. An earlier "fit" of this data needs none. A guess that is "near" a good
# model gets a gentle one, which keeps it near, and one that may be "far" from any gets a strong one.
Origin: TypeAlias = Literal["fit", "near", "far"]


@dataclass
class Loss(ABC):
    """A loss on some data, with an update for each free mode, in the order in which a sweep visits them."""

    operand: Operand
    updates: Mapping[int, Update]

    @property
    def adapts(self) -> bool:
        """Whether the objective has parameters that are learnt as the fit goes on, so that a sweep may raise it."""
        return any(update.adapts for update in self.updates.values())

    def begin(self, start: Components, origin: Origin, note: Note) -> Fit:
        """The iterate from which sweeps begin. A warm-up calls `note` with each error, and ends if told to."""
        return Iterate(start, 1.0, math.inf)

    @abstractmethod
    def sweep(self, now: Fit) -> Fit:
        """Update each free mode in turn."""

    def sweep_all(self, fits: Sequence[Fit]) -> list[Fit]:
        """A sweep from each of several starts, which a loss may let share their passes over the data."""
        return [self.sweep(now) for now in fits]

    def extrapolated(self, now: Components, before: Components, momentum: float) -> Components:
        """now + momentum (now - before), made to meet the constraints."""
        factors = list(now.factors)
        for mode, update in self.updates.items():
            factors[mode] = update.nearest(factors[mode] + momentum * (factors[mode] - before.factors[mode]))
        return Components(np.maximum(now.weights + momentum * (now.weights - before.weights), 0), factors)

    def error_of(self, fit: Components) -> float:
        """The relative error summed entry by entry, which keeps the digits that a sweep's error may lose."""
        operand = self.operand
        return operand.relative(operand.cp_distance(fit.weights.astype(operand.dtype), fit.factors))
