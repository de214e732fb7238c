"""The one driver of iterative Tucker fits: higher-order orthogonal iteration (HOOI), with or without gaps."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hosvd._core.tuning import TINY_PROJECTION
from hosvd._linalg.bases import fix_signs, random_normal
from hosvd._linalg.sketch import Sketching
from hosvd._linalg.triangle import Subspace
from hosvd._model.iteration import Run, converge, successive_halving
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.convergence import Iterate, Monitor, Note
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.completion import Completion, Fit, orthonormalised
from hosvd._tucker.projections import Projection, mode_subspace, projection_distance

# A fit that seems to have converged is moved by this angle, and given so many sweeps to get lower. Saddles of
# symmetric and one-hot tensors are left within three; each sweep more is spent on every fit of hard data.
PROBE_ANGLE = 0.1
PROBE_SWEEPS = 5


@dataclass
class TuckerDriver:
    """Runs the starts, and continues the best.

    On complete data only a start's bases count. With gaps its core does too: a start with an empty core is warmed up
    from its bases, and one without bases is grown from nothing.
    """

    operand: Operand
    ranks: Sequence[int | None]
    rng: np.random.Generator
    shrink: bool = False

    def fit(self, starts: Sequence[Projection], monitor: Monitor) -> Fit:
        """Continue the best start until `monitor` stops."""
        operand, monitor.adaptive = self.operand, self.shrink
        monitor.show()
        if isinstance(operand, WeightedOperand):
            # A warm-up's error is no measure of the fit while other starts are ahead of it.
            completion = Completion(
                operand, monitor.note if len(starts) == 1 else lambda _: monitor.cancelled
            )
            begins = [functools.partial(self._begin, completion, start) for start in starts]
            runs = [Run(begin, completion.extrapolated, monitor.tol) for begin in begins]
            steps = successive_halving(runs, completion.sweep_all, monitor).steps(completion.sweep_all)
            best = orthonormalised(completion.with_typical_slices(converge(steps, monitor)))
        else:
            runs = [_plain_run(start.bases) for start in starts]
            steps = successive_halving(runs, self._plain_sweeps, monitor).steps(self._plain_sweeps)
            state = converge(steps, monitor, self._off_saddle, PROBE_SWEEPS).state
            error = operand.relative(projection_distance(operand.zero_filled(), state.core, state.bases))
            best = Iterate(state, error, error)
        monitor.history[-1] = best.error
        return best

    def _plain_sweeps(self, fits: Sequence[Fit]) -> list[Fit]:
        operand, results = self.operand.zero_filled(), []
        digits = np.finfo(operand.dtype).precision // 2 + 1
        for now in fits:
            fit = sweep(operand, self.ranks, now.state.bases)
            error = operand.relative(projection_distance(operand, fit.core, fit.bases, digits))
            results.append(Iterate(fit, error, error))
        return results

    def _begin(self, completion: Completion, start: Projection) -> Fit:
        now = completion.begin(start) if start.bases else completion.grown(self.ranks)
        if self.shrink:
            return completion.with_posterior(now)
        if start.core.size:
            return now
        # Least squares from the warm-up alone often keeps wild values in the gaps.
        return orthonormalised(completion.roughly_shrunk(now))._replace(learnt=None)

    def _off_saddle(self, now: Fit) -> Iterator[Fit] | None:
        """Sweeps keep any symmetry that the data and the start share, and so may come to rest at a saddle."""
        if self._is_strict_minimum(now):
            return None
        bases = [None if basis is None else self._nudged(basis) for basis in now.state.bases]
        return _plain_run(bases).steps(self._plain_sweeps)

    def _nudged(self, basis: Array) -> Array:
        """Each column moved in a random direction by about PROBE_ANGLE, and made orthonormal again."""
        step = random_normal(self.rng, basis.shape, basis.dtype) * (PROBE_ANGLE / len(basis) ** 0.5)
        return np.linalg.qr(basis + step).Q

    def _is_strict_minimum(self, now: Iterate[Projection]) -> bool:
        """Whether a bound on the curvature proves that this is no saddle.

        To second order, a turn of the bases loses the squared norm of the change that it makes to the model. Let u be
        the residual's norm over the least kept singular value. The part s of u² that lies outside one basis gains at
        most s times that loss, and the part outside two at most sqrt(2 (u² - s) (d - 1) / d) times, for d bases.
        The sum is below 1 for every s if u² < (d + 1) / 2d.
        """
        kept = [values[rank - 1] for values, rank in zip(now.state.spectra, self.ranks, strict=True) if rank]
        if len(kept) < 2 or now.error <= self.operand.epsilon**0.5:
            return True
        squared_residual = now.error**2 * self.operand.squared_norm
        return bool(2 * len(kept) * squared_residual < (len(kept) + 1) * min(kept) ** 2)


def _plain_run(bases: Bases) -> Run[Projection]:
    return Run(lambda: Iterate(Projection(np.empty(0), list(bases), []), 1.0, math.inf), None, 0)


def rough_completion(operand: WeightedOperand, ranks: Sequence[int], note: Note) -> Fit:
    """A Tucker model of data with gaps that is good enough for a start."""
    completion = Completion(operand, note)
    return orthonormalised(completion.roughly_shrunk(completion.grown(ranks)))


def hosvd_start(operand: CompleteOperand, ranks: Sequence[int | None]) -> Projection:
    """The classical HOSVD's bases and spectra, but for the first mode's, which a sweep finds before it needs them."""
    start = Projection(np.empty(0), [None] * len(ranks), [np.empty(0)] * len(ranks))
    for mode, rank in [(mode, rank) for mode, rank in enumerate(ranks) if rank][1:]:
        found, _ = mode_subspace(operand, mode, rank, None, "kept", Sketching())
        start.bases[mode], start.spectra[mode] = found
    return start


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
