"""The one driver of iterative Tucker fits: higher-order orthogonal iteration (HOOI), with or without gaps."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hosvd._linalg.bases import fix_signs, random_normal
from hosvd._linalg.products import expand
from hosvd._model.iteration import converge, successive_halving, with_momentum
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._runtime.convergence import Iterate, Monitor
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.projections import Projection, projection_distance

Steps = Iterator[Iterate[Projection]]

# With gaps, each stage of growing ranks runs until a sweep gains less than STAGE_TOL. One that keeps gaining may
# be exact, and then higher ranks have nothing to spoil, so it may take many sweeps. Both are round numbers.
STAGE_TOL = 3e-3
STAGE_SWEEPS = 200
# A fit that seems to have converged is moved by this angle, and given so many sweeps to get lower. Saddles of
# symmetric and one-hot tensors are left within three; each sweep more is spent on every fit of hard data.
PROBE_ANGLE = 0.1
PROBE_SWEEPS = 5


@dataclass
class Driver:
    """A start is a model, whose core matters only where there are gaps. An empty core stands for no guess."""

    operand: Operand
    ranks: Sequence[int | None]
    tol: float
    rng: np.random.Generator

    def fit(self, starts: Sequence[Projection | None], monitor: Monitor) -> Projection:
        """Continue the best start until `monitor` stops. None stands for the HOSVD."""
        runs = [self._leaving_saddles(self.steps(start)) for start in starts]
        fit, error, _ = converge(successive_halving(runs, self.operand.epsilon, monitor.max_iter), monitor)
        if isinstance(self.operand, CompleteOperand):
            error = self.operand.relative(projection_distance(self.operand, fit.core, fit.bases))
        monitor.history[-1] = error
        return fit

    def steps(self, start: Projection | None) -> Steps:
        if isinstance(self.operand, CompleteOperand):
            return self._plain_steps(self.operand, (start or hosvd_start(self.operand, self.ranks)).bases)
        return self._imputing_steps(start or self._grown_start())

    def _plain_steps(self, operand: CompleteOperand, bases: Bases) -> Steps:
        digits = np.finfo(operand.dtype).precision // 2 + 1
        while True:
            fit = sweep(operand, self.ranks, bases)
            bases, error = (
                fit.bases,
                operand.relative(projection_distance(operand, fit.core, fit.bases, digits)),
            )
            yield Iterate(fit, error, error)

    def _imputing_steps(self, start: Projection) -> Steps:
        """EM imputation: fill the gaps from the model and sweep, which cannot raise the error over the rest."""

        def step(
            now: Iterate[Projection], before: Iterate[Projection], momentum: float
        ) -> Iterate[Projection]:
            guess = expand(now.state.core * (1 + momentum), now.state.bases) if now.state.core.size else None
            if momentum and guess is not None and before.state.core.size:
                guess -= expand(before.state.core * momentum, before.state.bases)
            fit = sweep(self.operand.imputed(guess), self.ranks, now.state.bases)
            error = self.operand.relative(self.operand.tucker_distance(fit.core, fit.bases))
            return Iterate(fit, error, error)

        return with_momentum(step, Iterate(start, math.inf, math.inf), self.tol)

    def _grown_start(self) -> Projection:
        """A start for data with gaps, from a fit of smaller ranks, which in turn starts from smaller ones.

        At full rank from the outset, a weak component would fit the first guess at the gaps and stay there.
        """
        guess, widest = None, max(rank or 0 for rank in self.ranks)
        if widest > 1:
            smaller = [rank and min(rank, math.ceil(widest / 1.5) - (widest == 2)) for rank in self.ranks]
            fit = replace(self, ranks=smaller).rough_fit()
            guess = expand(fit.core, fit.bases)
        filled = self.operand.imputed(guess)
        return sweep(filled, self.ranks, hosvd_start(filled, self.ranks).bases)

    def rough_fit(self) -> Projection:
        """The fit once it is roughly as good as it will get."""
        before = math.inf
        for now in itertools.islice(replace(self, tol=STAGE_TOL).steps(None), STAGE_SWEEPS):
            if before - now.error <= STAGE_TOL * now.error:
                break
            before = now.error
        return now.state

    def _leaving_saddles(self, steps: Steps) -> Steps:
        """Sweeps keep any symmetry that the data and the start share, and so may come to rest at a saddle."""
        before = math.inf
        while True:
            now = next(steps)
            margin = self.tol * now.objective
            if self.tol and before - now.objective <= margin and not self._is_strict_minimum(now):
                probe = self.steps(now.state._replace(bases=self.perturbed(now.state.bases, PROBE_ANGLE)))
                for trial in itertools.islice(probe, PROBE_SWEEPS):
                    if trial.objective < now.objective - margin:
                        now, steps = trial, probe
                    if trial.objective <= now.objective + margin:
                        break
            before = now.objective
            yield now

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
