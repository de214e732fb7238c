"""Higher-order orthogonal iteration (HOOI) on complete data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from hosvd._core.tuning import TINY_PROJECTION
from hosvd._fit.objective import Iterate, Objective
from hosvd._linalg.bases import fix_signs
from hosvd._linalg.triangle import Subspace
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.projections import Projection, projection_distance

Fit: TypeAlias = Iterate[Projection]


@dataclass
class OrthogonalIteration(Objective[Projection]):
    """Only the bases of a start count."""

    operand: CompleteOperand
    ranks: Sequence[int | None]

    def sweep(self, now: Fit) -> Fit:
        digits = np.finfo(self.operand.dtype).precision // 2 + 1
        return self._measured(sweep(self.operand, self.ranks, now.state.bases), digits)

    def finished(self, best: Fit) -> Fit:
        return self._measured(best.state)

    def _measured(self, fit: Projection, *digits: int) -> Fit:
        error = self.operand.relative(projection_distance(self.operand, fit.core, fit.bases, *digits))
        return Iterate(fit, error, error)


def sweep(operand: CompleteOperand, ranks: Sequence[int | None], start: Bases) -> Projection:
    """Give each mode in turn the best basis for those of the others."""
    bases, spectra = list(start), [np.empty(0)] * len(ranks)
    partial, last = operand, None
    for mode, rank in enumerate(ranks):
        if rank is not None:
            bases[mode] = None
            partial, last = operand.projected(bases), mode
            vectors, spectra[mode] = _subspace(partial, mode, rank)
            bases[mode] = _with_idle_columns_spread(vectors, spectra[mode], operand)
    core = partial.project([basis if mode == last else None for mode, basis in enumerate(bases)])
    return Projection(core, bases, spectra)


def _subspace(projected: CompleteOperand, mode: int, rank: int) -> Subspace:
    """For a tiny projection, one call of LAPACK takes half as long as the steps that spare a large one a copy."""
    size = projected.shape[mode]
    if isinstance(projected, DenseOperand) and rank * size <= projected.stored <= TINY_PROJECTION:
        unfolding = projected.array.swapaxes(0, mode).reshape(size, -1)
        vectors, values, _ = np.linalg.svd(unfolding, full_matrices=False)
        return Subspace(fix_signs(vectors[:, :rank]), values.astype(float, copy=False))
    return projected.subspace(mode, rank, accuracy="kept")


def _with_idle_columns_spread(vectors: Array, values: Array, operand: Operand) -> Array:
    """The vectors, with those whose singular value is zero replaced by random ones.

    On scattered data the modes' vectors may have no non-zero entry of the tensor in common, so that the core is
    zero. A completion by coordinate axes would leave it so, whereas random vectors touch every entry.
    """
    nothing = operand.epsilon * operand.squared_norm**0.5
    if values[vectors.shape[1] - 1] > nothing or not nothing:
        return vectors
    found = vectors[:, : np.count_nonzero(values > nothing)]
    spread = np.random.default_rng(0).standard_normal((len(vectors), vectors.shape[1] - found.shape[1]))
    return fix_signs(np.linalg.qr(np.hstack([found, spread.astype(vectors.dtype)])).Q)
