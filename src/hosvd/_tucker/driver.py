"""The one driver of iterative Tucker fits: higher-order orthogonal iteration (HOOI), with or without gaps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hosvd._linalg.bases import fix_signs, random_normal
from hosvd._model.iteration import converge, successive_halving, with_probes
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.convergence import Iterate, Monitor
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.completion import Completion, Fit, orthonormalised
from hosvd._tucker.projections import Projection, projection_distance

Steps = Iterator[Iterate[Projection]]

# A fit that seems to have converged is moved by this angle, and given so many sweeps to get lower. Saddles of
# symmetric and one-hot tensors are left within three; each sweep more is spent on every fit of hard data.
PROBE_ANGLE = 0.1
PROBE_SWEEPS = 5


@dataclass
class TuckerDriver:
    """A start's core matters only where there are gaps. There it may be empty, and so may the whole start."""

    operand: Operand
    ranks: Sequence[int | None]
    tol: float
    rng: np.random.Generator
    shrink: bool = False

    def fit(self, starts: Sequence[Projection], monitor: Monitor) -> Fit:
        """Continue the best start until `monitor` stops."""
        operand, monitor.adaptive = self.operand, self.shrink
        best = converge(
            successive_halving(
                map(self.steps, starts), operand.epsilon, self.tol, monitor.max_iter, agreement=None
            ),
            monitor,
        )
        if isinstance(operand, WeightedOperand):
            best = orthonormalised(best)
        else:
            error = operand.relative(projection_distance(operand.zero_filled(), *best.state[:2]))
            best = Iterate(best.state, error, error)
        monitor.history[-1] = best.error
        return best

    def steps(self, start: Projection) -> Steps:
        if isinstance(self.operand, WeightedOperand):
            return self._completion_steps(Completion(self.operand), start)
        return with_probes(self._plain_steps(start.bases), self._off_saddle, self.tol, PROBE_SWEEPS)

    def _plain_steps(self, bases: Bases) -> Steps:
        operand = self.operand.zero_filled()
        digits = np.finfo(operand.dtype).precision // 2 + 1
        while True:
            fit = sweep(operand, self.ranks, bases)
            bases, error = (
                fit.bases,
                operand.relative(projection_distance(operand, fit.core, fit.bases, digits)),
            )
            yield Iterate(fit, error, error)

    def _completion_steps(self, completion: Completion, start: Projection) -> Steps:
        now = completion.begin(start) if start.bases else completion.grown(self.ranks)
        if self.shrink:
            now = completion.with_posterior(now)
        elif not start.core.size:  # least squares from the warm-up alone often keeps wild values in the gaps
            now = Iterate(
                (rough := orthonormalised(completion.roughly_shrunk(now))).state, rough.error, math.inf
            )
        yield from completion.steps(now, self.tol)

    def _off_saddle(self, now: Fit) -> Steps | None:
        """Sweeps keep any symmetry that the data and the start share, and so may come to rest at a saddle."""
        return (
            None
            if self._is_strict_minimum(now)
            else self._plain_steps(self.perturbed(now.state.bases, PROBE_ANGLE))
        )

    def _is_strict_minimum(self, now: Iterate[Projection]) -> bool:
        """Turning the bases loses at least the least kept singular value, and gains at most the residual's norm
        for each other mode, both to second order.
        """
        kept = [values[rank - 1] for values, rank in zip(now.state.spectra, self.ranks, strict=True) if rank]
        gain = (len(kept) - 1) * now.error * self.operand.squared_norm**0.5
        return now.error <= self.operand.epsilon**0.5 or bool(gain <= min(kept, default=0))

    def perturbed(self, bases: Bases, angle: float) -> list[Array | None]:
        """Each column moved in a random direction by about this angle, and made orthonormal again."""
        return [
            None
            if basis is None
            else np.linalg.qr(
                basis + random_normal(self.rng, basis.shape, basis.dtype) * (angle / len(basis) ** 0.5)
            ).Q
            for basis in bases
        ]


def rough_completion(operand: WeightedOperand, ranks: Sequence[int]) -> Fit:
    """A Tucker model of data with gaps that is good enough for a start."""
    completion = Completion(operand)
    return orthonormalised(completion.roughly_shrunk(completion.grown(ranks)))


def hosvd_start(operand: CompleteOperand, ranks: Sequence[int | None]) -> Projection:
    """The classical HOSVD's bases and spectra, but for the first mode's, which a sweep finds before it needs them."""
    start = Projection(np.empty(0), [None] * len(ranks), [np.empty(0)] * len(ranks))
    for mode, rank in [(mode, rank) for mode, rank in enumerate(ranks) if rank][1:]:
        start.bases[mode], start.spectra[mode] = operand.subspace(mode, rank, accuracy="kept")
    return start


def sweep(operand: CompleteOperand, ranks: Sequence[int | None], start: Bases) -> Projection:
    """Give each mode in turn the best basis for those of the others."""
    bases, spectra = list(start), [np.empty(0)] * len(ranks)
    partial, last = operand, None
    for mode, rank in enumerate(ranks):
        if rank is not None:
            bases[mode] = None
            partial, last = operand.projected(bases), mode
            vectors, spectra[mode] = partial.subspace(mode, rank, accuracy="kept")
            bases[mode] = _with_idle_columns_spread(vectors, spectra[mode], operand)
    core = partial.project([basis if mode == last else None for mode, basis in enumerate(bases)])
    return Projection(core, bases, spectra)


def _with_idle_columns_spread(vectors: Array, values: Array, operand: Operand) -> Array:
    """Columns that caught nothing, replaced by random ones.

    On scattered data the modes' vectors may meet in no entry, and coordinate axes would keep it so.
    """
    nothing = operand.epsilon * operand.squared_norm**0.5
    if values[vectors.shape[1] - 1] > nothing or not nothing:
        return vectors
    found = vectors[:, : np.count_nonzero(values > nothing)]
    spread = np.random.default_rng(0).standard_normal((len(vectors), vectors.shape[1] - found.shape[1]))
    return fix_signs(np.linalg.qr(np.hstack([found, spread.astype(vectors.dtype)])).Q)
