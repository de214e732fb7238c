"""The starts of a Tucker fit with gaps or weights, and the noise of the slices, which they reveal."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from hosvd._fit.loop import fitted_start
from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate
from hosvd._fit.run import Run, Start
from hosvd._fit.starts import Restart, Starts
from hosvd._fit.stopping import StoppingRule
from hosvd._linalg.bases import complete
from hosvd._linalg.svd import thin_svd
from hosvd._objectives.abundance import affordable_grown_starts, is_plentiful, is_scarce
from hosvd._objectives.components import Components, narrow_unfoldings, padded_to
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.grown_starts import GrownStarts
from hosvd._objectives.growth import Growth
from hosvd._objectives.prior import LEAST_VARIANCE
from hosvd._objectives.slice_noise import SliceNoise
from hosvd._objectives.squares import SquaredError
from hosvd._operands.low_rank import CPValues, TuckerValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.convergence import negligible_error
from hosvd._tucker.completion import Completion, orthonormalised
from hosvd._tucker.imputation import Imputation
from hosvd._tucker.iteration import Fit
from hosvd._tucker.projections import Projection, with_bases
from hosvd.losses import Squares

# Slices' noise spoils a plain fit if some level is above the first number, or they span the second, as those of
# variables in their own units do.
NOISY, OWN_UNITS = 2, 100
# A fit within the first error is exact, and is cleared under the second as its noise, relative to the data. Much less
# noise is lost in the rounding of the equations.
EXACT, CLEARING_NOISE = 1e-6, 1e-4
# A fit that is only a start has this limit, and the first tolerance or, to clear those out, the second.
ROUGH_SWEEPS, ROUGH_TOL, CLEARING_TOL = 60, 1e-3, 1e-5
CP_SWEEPS, CP_TOL = 300, 1e-4  # of the CP fit that starts a fit of scarce data


class CompletionStarts(Starts[Projection]):
    """A start is a CP model that is grown from the data's level, and then brought to the ranks.

    Where the gaps are few, a fit of the data as its mean fills it is tried first, which is far quicker. Making the
    `first` start shows whether the slices differ in `noise`, and so settles the `objective`.
    """

    def __init__(
        self,
        operand: WeightedOperand,
        ranks: Sequence[int | None],
        shrinks: bool,
        rng: np.random.Generator,
        monitor: Monitor,
        given: Projection | None,
        count: int | None,
    ) -> None:
        self.operand, self.ranks, self.shrinks = operand, ranks, shrinks
        self.rng, self.note = rng, monitor.note
        self._is_given, self._rank = given is not None, max(filter(None, ranks), default=1)
        self._modes = [mode for mode, rank in enumerate(ranks) if rank]
        self._fills = operand.can_be_filled and is_plentiful(operand, self._rank)
        self.noise, self._is_cleared, self._is_enough = SliceNoise.even(operand), False, False
        if given:
            self.noise = self._noise_under(given)
            self.first = with_bases(ranks, given.core, self.noise.restored(given.bases, power=-1))
        elif count is None and is_scarce(operand, self._rank):  # A user's count of starts bounds the effort.
            self.first = self._of_whole_cp_fit(monitor)
        else:
            self.first = self._first()
        self.objective = Completion(self.noise.rescaled, shrinks, self.noise)

    def _first(self) -> Projection:
        """This also sets the `noise`.

        A CP model misses the largest slices most, and a fit that took that for noise would go on neglecting them. So
        its noise counts only if a plain Tucker model finds such noise too, or it is too uneven to be misfit.
        """
        imputation = Imputation(self.operand, self.ranks)
        plain = imputation.start(_mean(self.operand), self.note) if self._fills else None
        self._fills = plain is not None
        if plain and not _is_uneven(self._noise_under(plain)):
            self._is_enough = True
            return plain
        model, noise = self._growth.first(None, self.shrinks)
        if not plain and _is_uneven(noise) and not _has_own_units(noise):
            plain = _settled(Completion(self.operand, True), self._of_cp(model), ROUGH_TOL).state
            if not _is_uneven(self._noise_under(plain)):
                return plain
        self.noise = noise
        return self._of_cp(model)

    def _of_whole_cp_fit(self, monitor: Monitor) -> Projection:
        """Where observations are scarce, a core could fit any start. So the race and the restarts are left to CP.

        This also sets the `noise`. Of 140 scarce problems, 11 failed this way, and 15 in a race of Tucker models.
        """
        whole = [mode for mode, rank in enumerate(self.ranks) if not rank]
        starts = GrownStarts(
            self._cp, self._rank, self.rng, self.note, learns_noise=self.shrinks, whole_modes=whole
        )
        rule = StoppingRule(CP_TOL, self.operand.dtype, True)
        model = fitted_start(starts.objective, starts.entrants(None), rule, CP_SWEEPS, monitor)
        self.noise, self._is_enough = starts.noise, True
        return self._of_cp(padded_to(model, self._rank))

    @property
    def _cp(self) -> SquaredError:
        return SquaredError(self.operand, Squares(), Constraints.none(len(self.ranks)), shrinks=True)

    @functools.cached_property
    def _growth(self) -> Growth:
        return Growth(self._cp, self._rank, self.rng, self.note, self._modes)

    def _noise_under(self, start: Projection) -> SliceNoise:
        """The residuals of an exact fit say nothing of it, nor do those of a start that is no model of the data."""
        operand, model, even = self.operand, TuckerValues(*start[:2]), SliceNoise.even(self.operand)
        if self.shrinks and operand.epsilon**0.5 < operand.relative(operand.tucker_distance(*model)) < 1:
            return even.revised(model, self._modes) or even
        return even

    def _of_cp(self, found: Components) -> Projection:
        """A fit of the rescaled data as the model fills it; or else the model in its leading singular vectors."""
        model = CPValues(found.weights, self.noise.restored(found.factors, power=-1))
        imputation = Imputation(self.noise.rescaled, self.ranks)
        if self._fills and (start := imputation.start(model, lambda _: self.note(1.0))):
            return start
        dtype, pairs = model.factors[0].dtype, zip(narrow_unfoldings(*model), self.ranks, strict=True)
        bases = [
            None if rank is None else thin_svd(matrix).u[:, :rank].astype(dtype) for matrix, rank in pairs
        ]
        rows = [
            f if basis is None else basis.T.conj() @ f for f, basis in zip(model.factors, bases, strict=True)
        ]
        return Projection(CPValues(model.weights, rows).dense(), bases, [])

    def _begun(self, start: Projection) -> Fit:
        """Least squares would keep any directions that only fit the pattern of the gaps, which shrinkage clears out."""
        start = start if self.shrinks else _settled(Completion(self.operand, True), start, ROUGH_TOL).state
        now = self.objective.begin(start)
        return self._cleared(now) or now

    def _cleared(self, now: Fit) -> Fit | None:
        """An exact fit keeps those too, since shrinkage vanishes with the noise. So it is once given a little.

        The result counts only if it becomes as exact again, for that noise may also take a weak part of the data.
        Meanwhile it goes without the directions that died, which still point into the gaps and would grow back.
        """
        if self._is_cleared or not now.error <= EXACT:
            return None
        self._is_cleared, (start, sizes) = True, self.by_size(now)
        operand = sizes.rescaled
        least = max(CLEARING_NOISE**2 * operand.squared_norm / operand.observed, LEAST_VARIANCE)
        cleared = _settled(Completion(operand, True, least_noise=least), start, CLEARING_TOL)
        live = [max(1, int(np.sum(values**2 > least))) for values in cleared.state.spectra]
        cleared = _settled(
            self.objective, _moved(_resized(cleared.state, live), sizes, self.noise), ROUGH_TOL
        )
        is_as_exact = cleared.error <= 2 * now.error + negligible_error(operand.dtype)
        return self.objective.begin(_resized(cleared.state, now.state.core.shape)) if is_as_exact else None

    def by_size(self, exact: Fit) -> tuple[Projection, SliceNoise]:
        """What passed for noise in an exact fit was the misfit of its start, and may hide a part of the data.

        So slices are rescaled by what the leading component leaves of them instead. The fit is given on that scale.
        """
        if not self.noise:
            return exact.state, self.noise
        model = orthonormalised(exact._replace(learnt=None)).state
        core, bases, _ = _resized(model, [1] * len(self.ranks))
        even = SliceNoise.even(self.operand)
        sizes = even.revised(TuckerValues(core, self.noise.restored(bases)), self._modes) or even
        return _moved(model, self.noise, sizes), sizes

    def guesses(self, count: int | None) -> tuple[list[Start[Projection]], bool]:
        return [] if self._is_given else [lambda: self._begun(self.first)], False

    def random(self) -> Start[Projection]:
        return lambda: self._begun(self._of_cp(self._growth.another()))

    @property
    def affordable(self) -> int:
        """A fit of filled data that has passed its checks needs no rival, nor does the winner of CP's race."""
        return 1 if self._is_enough else affordable_grown_starts(self.operand, self._rank)

    def restarts(self, now: Fit) -> Iterator[Restart[Projection]]:
        if cleared := self._cleared(now):
            yield Restart(lambda: cleared, sweeps=1, slack=math.inf)


def _mean(operand: WeightedOperand) -> CPValues:
    ones = [np.ones((size, 1), operand.dtype) for size in operand.shape]
    return CPValues(operand.zero_filled().project(ones).ravel() / operand.observed, ones)


def _settled(objective: Completion, start: Projection, tol: float) -> Fit:
    rule = StoppingRule(tol, objective.operand.dtype, True)
    best = Run(objective, lambda: objective.begin(start), rule).until_converged(ROUGH_SWEEPS)
    return orthonormalised(best._replace(learnt=None))


def _moved(model: Projection, old: SliceNoise, new: SliceNoise) -> Projection:
    """The HOSVD of a model of data that is rescaled by the `old` noise, for that data rescaled by the `new`."""
    bases = new.restored(old.restored(model.bases), power=-1)
    return orthonormalised(Iterate(Projection(model.core, bases, []), 1.0, 1.0)).state


def _resized(model: Projection, widths: Sequence[int]) -> Projection:
    """An HOSVD cut to these widths, or widened to them by directions that explain nothing. Whole modes stay."""
    pairs = zip(model.bases, widths, strict=True)
    bases = [None if basis is None else complete(basis, width).copy() for basis, width in pairs]
    shape = [size if b is None else b.shape[1] for size, b in zip(model.core.shape, bases, strict=True)]
    core, shared = np.zeros(shape, model.core.dtype), tuple(map(slice, np.minimum(shape, model.core.shape)))
    core[shared] = model.core[shared]
    return Projection(core, bases, [])


def _has_own_units(noise: SliceNoise) -> bool:
    return any(own is not None and own.max() > OWN_UNITS * own.min() for own in noise.levels)


def _is_uneven(noise: SliceNoise) -> bool:
    return _has_own_units(noise) or any(own is not None and own.max() > NOISY for own in noise.levels)
