"""HOOI of data whose gaps hold the last model's values, which takes a fit with few gaps most of its way.

The error from the filled data bounds the true one from above, and touches it at the model that filled it. So each sweep
gains, at the cost of one without gaps. But it hardly moves what lies mostly in the gaps, so it only makes a start.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hosvd._fit.objective import Iterate, Objective
from hosvd._fit.run import Run
from hosvd._fit.stopping import StoppingRule
from hosvd._linalg.products import column_sums, unfold
from hosvd._operands.low_rank import LowRank, TuckerValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.convergence import Note
from hosvd._runtime.progress import progress_scope
from hosvd._tucker.completion import extrapolated
from hosvd._tucker.iteration import Fit, OrthogonalIteration
from hosvd._tucker.projections import Projection, rough_hosvd
from hosvd._tucker.ranks import count_unknowns

MOST_SWEEPS = 30  # Scattered gaps take far fewer, so a fit that needs more is held back by its gaps.
LEAST_SEEN = 0.75  # of each column's part of the model, relative to the share of the data that is observed


@dataclass
class Imputation(Objective[Projection]):
    operand: WeightedOperand
    ranks: Sequence[int | None]

    @property
    def has_momentum(self) -> bool:
        return True

    def sweep(self, now: Fit) -> Fit:
        filled = self.operand.filled(TuckerValues(*now.state[:2]))
        fit = OrthogonalIteration(filled, self.ranks).sweep(now)
        error = self.operand.relative(fit.error**2 * filled.squared_norm)
        return Iterate(fit.state, error, error)

    def extrapolated(self, now: Projection, before: Projection, momentum: float) -> Projection:
        return extrapolated(now, before, momentum)

    def start(self, model: LowRank, note: Note) -> Projection | None:
        """A fit from the HOSVD of the data as any `model` fills it, unless the fit rests on its own fillings."""
        operand, ranks = self.operand, self.ranks
        with progress_scope(False):
            first = rough_hosvd(operand.filled(model), ranks, max(filter(None, ranks), default=1))
        unknowns = count_unknowns(operand.shape, ranks)
        tol = StoppingRule.default(operand.dtype, False, unknowns, operand.observed).negligible
        run = Run(self, lambda: Iterate(first, 1.0, math.inf), StoppingRule(tol, operand.dtype))
        for _ in range(MOST_SWEEPS):
            if note(run.step().error):
                return run.best.state
            if run.has_converged():
                return run.best.state if self._is_observed(run.best.state) else None
        return None

    def _is_observed(self, fit: Projection) -> bool:
        """A column that the data does not need takes up the errors of the first fillings, and keeps them for good."""
        operand, least = self.operand, LEAST_SEEN * self.operand.observed / self.operand.stored
        for mode, basis in enumerate(fit.bases):
            if basis is None:
                continue
            others = [None if other == mode else each for other, each in enumerate(fit.bases)]
            seen = np.zeros(basis.shape[1])
            for rows in operand.row_blocks(mode, basis.shape[1]):
                curvature = operand.tucker_equations(fit.core, others, mode, rows).curvature()
                seen += column_sums(np.abs(basis[rows]) ** 2 * curvature)
            if np.any(seen < least * np.linalg.norm(unfold(fit.core, mode), axis=1) ** 2):
                return False
        return True
