"""The starts of a HOOI fit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hosvd._arrays.dense import read_only
from hosvd._arrays.scaling import largest_part
from hosvd._core.tuning import SMALL_PROJECTION
from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate, Objective
from hosvd._fit.run import Start
from hosvd._fit.starts import Entrants, Restart, Starts
from hosvd._labels.factors import align_factors, modes_of_model, with_modes_of
from hosvd._labels.modes import Modes
from hosvd._linalg.bases import random_normal
from hosvd._linalg.sketch import Sketching
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.options import check_choice
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.completion_starts import CompletionStarts
from hosvd._tucker.iteration import Fit, OrthogonalIteration
from hosvd._tucker.model import Tucker
from hosvd._tucker.new_rows import Pair
from hosvd._tucker.projections import Projection, is_matrix, mode_subspace, tied_at_cut, with_bases
from hosvd._tucker.ranks import core_shape

# Where singular values tie at the cut, the HOSVD is an arbitrary start, and such tensors have many local minima.
# Then STARTS_ENTRIES / (the stored entries) starts compete, but at least 2 and at most STARTS_IF_TIED. Eight starts
# missed the best minimum of a Latin square of order 7.
STARTS_IF_TIED = 24
STARTS_ENTRIES = 10**7
# A fit that seems to have converged is moved by this angle, and given so many sweeps to get lower. Saddles of
# symmetric and one-hot tensors are left within three; each sweep more is spent on every fit of hard data.
NUDGE_ANGLE = 0.1
NUDGE_SWEEPS = 5


def freeze_init(init: Any) -> str | Pair | None:
    """A private copy of `init`, so that later changes to the caller's arrays do not reach the solver."""
    if init is None or isinstance(init, str):
        check_choice("init", init or "svd", ("svd", "random"))
        return init
    try:
        pair = (init.core, init.factor_matrices) if hasattr(init, "factor_matrices") else init
        core, factors = Tucker(*pair)
    except (TypeError, ValueError) as error:
        raise type(error)(f"init must be a Tucker model or a pair (core, factors): {error}") from error
    for array in core, *factors:
        largest_part(array, "init")
    return with_modes_of(init, (read_only(core.copy()), tuple(read_only(f.copy()) for f in factors)))


def init_by_position(init: Any, modes: Modes | None) -> Any:
    """`init` in the order of the data's modes and labels, with rows of NaN for labels that are new."""
    if not isinstance(init, tuple):
        return init
    factors, axes = align_factors(init[1], modes_of_model(init), modes, "init", partly=True)
    return init[0].transpose(axes), tuple(factors)


@dataclass
class CompleteStarts(Starts[Projection]):
    """The HOSVD, unless `is_random`. Only the bases count."""

    operand: CompleteOperand
    ranks: Sequence[int | None]
    rng: np.random.Generator
    is_random: bool
    is_given: bool

    def of(self, bases: Bases) -> Start[Projection]:
        return lambda: Iterate(Projection(np.empty(0), list(bases), []), 1.0, math.inf)

    def guesses(self, count: int | None) -> tuple[list[Start[Projection]], bool]:
        if self.is_random or self.is_given:
            return [], False
        operand = self.operand
        if not operand.shrinks_by_mode and math.prod(operand.shape) <= SMALL_PROJECTION:
            # A small sparse tensor is made dense, since only whole spectra show whether values tie at the cut.
            operand = DenseOperand(operand.project([None] * len(self.ranks)))
        bases: list[Array | None] = [None] * len(self.ranks)
        is_tied = False
        # A sweep finds the first mode's basis before it needs it.
        for mode, rank in [(mode, rank) for mode, rank in enumerate(self.ranks) if rank][1:]:
            (bases[mode], values), _ = mode_subspace(operand, mode, rank, None, "kept", Sketching())
            is_tied |= bool(tied_at_cut(values, rank, operand.dtype))
        return [self.of(bases)], not (is_tied or count)

    def random(self) -> Start[Projection]:
        sizes = zip(self.operand.shape, self.ranks, strict=True)
        return self.of(
            [
                np.linalg.qr(random_normal(self.rng, (n, r), self.operand.dtype)).Q if r else None
                for n, r in sizes
            ]
        )

    @property
    def affordable(self) -> int:
        return int(np.clip(STARTS_ENTRIES // self.operand.stored, 2, STARTS_IF_TIED))

    @property
    def agreement(self) -> None:
        return None

    def restarts(self, now: Fit) -> Iterator[Restart[Projection]]:
        """Sweeps keep any symmetry that the data and the start share, and so may come to rest at a saddle.

        A matrix's own SVD is the best model (Eckart and Young).
        """
        is_svd = is_matrix(self.operand.shape, self.ranks) and not (self.is_random or self.is_given)
        if not (is_svd or self._is_strict_minimum(now)):
            yield Restart(
                self.of([None if b is None else self._nudged(b) for b in now.state.bases]), NUDGE_SWEEPS
            )

    def _nudged(self, basis: Array) -> Array:
        """Each column moved in a random direction by about NUDGE_ANGLE, and made orthonormal again."""
        step = random_normal(self.rng, basis.shape, basis.dtype) * (NUDGE_ANGLE / len(basis) ** 0.5)
        return np.linalg.qr(basis + step).Q

    def _is_strict_minimum(self, now: Fit) -> bool:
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


def objective_and_entrants(
    operand: Operand,
    ranks: Sequence[int | None],
    init: str | Pair | None,
    count: int | None,
    shrinks: bool,
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[Objective[Projection], Entrants[Projection]]:
    given = checked_start(operand, ranks, *init) if isinstance(init, tuple) else None
    count = count or (1 if given or init == "random" else None)
    if operand.has_gaps_or_weights:
        grown = CompletionStarts(operand.weighted(), ranks, shrinks, rng, monitor, given, count)
        return grown.objective, grown.entrants(count, given and (lambda: grown.objective.begin(grown.first)))
    starts = CompleteStarts(operand.zero_filled(), ranks, rng, init == "random", given is not None)
    return OrthogonalIteration(starts.operand, ranks), starts.entrants(
        count, given and starts.of(given.bases)
    )


def checked_start(
    operand: Operand, ranks: Sequence[int | None], core: Array, factors: Sequence[Array]
) -> Projection:
    shape, wanted = tuple(map(len, factors)), core_shape(operand.shape, ranks)
    if any(rank not in (None, width) for rank, width in zip(ranks, core.shape, strict=True)):
        raise ValueError(
            f"init has shape {shape} and rank {core.shape}, but the fit has shape {operand.shape} and rank "
            f"{wanted}: the ranks must be equal"
        )
    core = (core * np.float64(operand.scale)).astype(operand.dtype)
    return with_bases(ranks, core, [factor.astype(operand.dtype) for factor in factors])
