"""The solver for non-negative Tucker models."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hosvd._fit.loop import fitted_start, minimise
from hosvd._fit.monitor import Monitor
from hosvd._fit.run import Run
from hosvd._fit.starts import Entrants
from hosvd._fit.stopping import StoppingRule
from hosvd._linalg.products import expand, sum_of_squares
from hosvd._model.empty_slices import Occupied
from hosvd._model.runaway import warn_of_runaway
from hosvd._model.shrinkage import Shrinkage
from hosvd._objectives.slice_noise import SliceNoise
from hosvd._operands.base import Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.options import make_generator
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.completion import orthonormalised
from hosvd._tucker.completion_starts import EXACT, ROUGH_SWEEPS, ROUGH_TOL, CompletionStarts
from hosvd._tucker.model import Tucker
from hosvd._tucker.nonnegative_starts import NonnegativeStarts
from hosvd._tucker.nonnegative_sweeps import CompleteSweeps, WeightedSweeps, normal_form
from hosvd._tucker.projections import LARGEST_CORE, rough_hosvd
from hosvd._tucker.ranks import core_shape, count_unknowns, largest_ranks
from hosvd._tucker.solver import TIGHT_TOL, TuckerSolver, with_empty_slices
from hosvd._tucker.starts import checked_start

# Non-negative factors do not quite lie in the leading subspaces, so a compressed copy has so many times the ranks.
WIDENING = 3
SMALL_DATA = 1 << 15  # entries up to which a sweep of a copy would be no quicker


@dataclass(frozen=True, eq=False)
class NonnegativeTucker(TuckerSolver):
    """A Tucker model whose core and factors have no negative entry, so that its parts only add up.

    Each mode gets its own number of patterns, and the core says how much each combination of them contributes.

    Parameters
    ----------
    rank : int, sequence of int or None, or dict
        One rank for all modes, or one for each, where None leaves a mode whole. A dict gives ranks by the modes'
        names or positions, and leaves the others whole. A rank above what a mode can have is clamped.
    init : Tucker, (core, factors), "svd" or "random", optional
        The first start. A model must have the ranks of the fit, and is matched with the data as for `HOOI`.
        If it has negative entries, only the subspaces of its factors count. The default, "svd", takes
        non-negative columns from the data's leading subspaces, and "random" takes others from them at random.
    starts : int, optional
        How many starts to try; all but the first are random. By default up to four, or one if `init` is a model or
        "random".
    rng : int, numpy.random.Generator or None
        The seed of the random starts; None draws a fresh one.
    shrink : bool
        Where there are gaps or unequal weights, draw each factor row towards its mode's typical row, by an amount
        learnt from the data; and let slices that differ much in noise count accordingly. False gives plain least
        squares. Complete data is never shrunk.
    max_iter : int
        The most iterations. Each sweep of the data from the chosen start is one. So is each round of finding that
        start, on a compressed copy if that is quicker, which counts for at most half of `max_iter`.
    tol : float, optional
        Stop once a sweep lowers the model's `objective` by no more than this fraction of it; 0 runs all
        `max_iter` iterations. None means 1e-7, but also ends a long fit once what is left to gain is small beside
        the noise.
    callback : callable, optional
        Called as ``callback(iteration, relative_error)`` after each iteration. Returning True stops the fit.
    checkpoint, checkpoint_seconds : optional
        As for `CPD`: a file from which the same call goes on if it is made again, and how often that is written.
    threads : int, optional
        The number of threads; by default, all that this process may use.
    progress : bool
        Show a progress bar.

    Raises
    ------
    TypeError, ValueError
        If an option has the wrong type or value.

    See Also
    --------
    Tucker : The model that `fit` returns.
    HOOI : A closer fit of the same ranks, with signed patterns.
    CPD : With ``nonnegative=True``, patterns that go together one to one, and are usually unique.

    References
    ----------
    Y.-D. Kim and S. Choi, "Nonnegative Tucker decomposition", IEEE Conference on Computer Vision and Pattern
    Recognition (2007), for the model.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> rng = np.random.default_rng(0)
    >>> x = hosvd.Tucker(rng.random((3, 2, 2)), [rng.random((10, rank)) for rank in (3, 2, 2)]).to_dense()
    >>> core, factors = model = hosvd.NonnegativeTucker((3, 2, 2)).fit(x)
    >>> model.relative_error < 1e-6 and all(part.min() >= 0 for part in (core, *factors))
    True
    """

    def _fit(self, operand: Operand, ranks: list[int | None], init: Any, occupied: Occupied | None) -> Tucker:
        if operand.dtype.kind == "c":
            raise ValueError("NonnegativeTucker needs real data and a real init: use HOOI for complex ones")
        shrinks = self.shrink and operand.has_gaps_or_weights
        sizes = count_unknowns(operand.shape, ranks), min(operand.observed, operand.stored)
        rng = make_generator(self.rng)
        monitor = self._monitor(StoppingRule.default(operand.dtype, shrinks, *sizes, TIGHT_TOL), rng, operand)
        objective = (
            WeightedSweeps(operand.weighted(), shrinks)
            if operand.has_gaps_or_weights
            else CompleteSweeps(operand.zero_filled())
        )
        best = minimise(*self._entrants(objective, ranks, init, rng, monitor), monitor)
        monitor.warn_unless_done()
        best = with_empty_slices(best, occupied) if occupied else best
        core, factors, priors = normal_form(best)
        core = core.astype(operand.dtype)
        if not shrinks:
            warn_of_runaway(operand, TuckerValues(core, factors), factors)
        return Tucker._of_operand(
            operand,
            core,
            factors,
            (),
            nonnegative=True,
            relative_error=best.error,
            objective=best.objective,
            shrinkage=best.learnt
            and Shrinkage._of(
                best.learnt.noise**0.5 / operand.scale, priors, len(ranks), (), best.learnt.levels
            ),
            converged=monitor.converged,
            history=monitor.history,
            masked=operand.has_gaps_or_weights,
        )

    def _entrants(
        self,
        objective: CompleteSweeps | WeightedSweeps,
        ranks: list[int | None],
        init: Any,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> tuple[CompleteSweeps | WeightedSweeps, Entrants[TuckerValues]]:
        """The objective, since making a start may show that slices differ in noise; and the starts.

        If they compete on a compressed copy, only the fit of that copy goes on to the data.
        """
        operand, given, core = objective.operand, None, None
        count, rough = self.starts or (None if init in (None, "svd") else 1), objective
        if isinstance(init, tuple):
            subspaces: Bases = checked_start(operand, ranks, *init).bases
            if all(part.min() >= 0 for part in (init[0], *init[1])):
                given = _as_start(operand, ranks, *init)
        elif isinstance(objective, WeightedSweeps):
            grown = CompletionStarts(objective.operand, ranks, objective.shrinks, rng, monitor, None, count)
            (core, subspaces), noise = _completed(grown)
            objective = rough = WeightedSweeps(noise.rescaled, objective.shrinks, noise)
        else:
            rough, subspaces = _compressed(objective, ranks)
        starts = NonnegativeStarts(rough, subspaces, rng, given is None and init != "random", core)
        entrants = starts.entrants(count, given and functools.partial(starts.begun, given))
        if rough is objective:
            return objective, entrants
        found = fitted_start(rough, entrants, monitor.rule, self.max_iter, monitor)
        return objective, Entrants([lambda: objective.begin(found)])


def _completed(starts: CompletionStarts) -> tuple[TuckerValues, SliceNoise]:
    """A rough signed fit of data with gaps, as an HOSVD of the rescaled data; and the slices' noise that rescales it.

    If that fit is exact, slices count by their size. Non-negative sweeps are too slow to become exact, and would
    neglect the slices that false noise weighs down.
    """
    objective, noise, (start, *_) = starts.objective, starts.noise, starts.guesses(1)[0]
    run = Run(objective, start, StoppingRule(ROUGH_TOL, objective.operand.dtype, True))
    fit = orthonormalised(run.until_converged(ROUGH_SWEEPS)._replace(learnt=None))
    model, noise = starts.by_size(fit) if fit.error <= EXACT else (fit.state, noise)
    return TuckerValues(*model[:2]), noise


def _compressed(objective: CompleteSweeps, ranks: list[int | None]) -> tuple[CompleteSweeps, Bases]:
    """The objective on a compressed copy of the data where that is cheaper, and the data's leading subspaces."""
    operand, widths = objective.operand, None
    if operand.shrinks_by_mode and operand.stored > SMALL_DATA:
        most = min(operand.stored // 4, max(LARGEST_CORE, operand.stored // 16))
        for times in range(WIDENING, 0, -1):
            wider = [
                r and min(times * r, n) for r, n in zip(ranks, largest_ranks(operand.shape), strict=True)
            ]
            if math.prod(core_shape(operand.shape, wider)) <= most:
                widths = wider
                break
    with progress_scope(False):
        core, bases, _ = rough_hosvd(operand, widths or ranks, max(filter(None, ranks), default=1))
    if widths:
        objective = CompleteSweeps(
            DenseOperand(core), bases, max(operand.squared_norm - sum_of_squares(core), 0)
        )
    return objective, [
        None if basis is None else basis[:, :rank] for basis, rank in zip(bases, ranks, strict=True)
    ]


def _as_start(
    operand: Operand, ranks: list[int | None], core: Array, factors: tuple[Array, ...]
) -> TuckerValues:
    """A user's non-negative model on the operand's scale. The core takes up the factors of the modes left whole."""
    pairs = list(zip(factors, ranks, strict=True))
    core = expand(core * np.float64(operand.scale), [None if rank else factor for factor, rank in pairs])
    return TuckerValues(core, [factor.astype(operand.dtype) if rank else None for factor, rank in pairs])
