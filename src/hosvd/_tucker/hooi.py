"""Higher-order orthogonal iteration, with or without missing values."""

from dataclasses import dataclass
from typing import Any

from hosvd._fit.loop import minimise
from hosvd._fit.stopping import StoppingRule
from hosvd._model.empty_slices import Occupied
from hosvd._model.runaway import warn_of_runaway
from hosvd._model.shrinkage import Shrinkage
from hosvd._operands.base import Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.options import make_generator
from hosvd._tucker.completion import orthonormalised
from hosvd._tucker.model import Tucker
from hosvd._tucker.ranks import count_unknowns
from hosvd._tucker.solver import TIGHT_TOL, TuckerSolver, with_empty_slices
from hosvd._tucker.starts import objective_and_entrants


@dataclass(frozen=True, eq=False)
class HOOI(TuckerSolver):
    """Higher-order orthogonal iteration: refines the HOSVD towards the best Tucker model of given ranks.

    Unlike `HOSVD`, it also fits data with gaps or weights.

    Parameters
    ----------
    rank : int, sequence of int or None, or dict
        One rank for all modes, or one for each, where None leaves a mode whole. A dict gives ranks by the modes'
        names or positions, and leaves the others whole. A rank above what a mode can have is clamped.
    init : Tucker, (core, factors), "svd" or "random", optional
        The first start. A model must have the ranks of the fit; TensorLy's and pyttb's are taken too. One with labels
        is aligned with the data by them. The rows of slices that the data has gained since start from a projection.
        The default, "svd", is the HOSVD. With gaps, it is that of the data as its mean fills it, or else a model that
        is grown from the data's level.
    starts : int, optional
        How many starts to try; all but the first are random. By default one, or up to 24 where singular values
        tie at the cut, which makes the HOSVD an arbitrary start. With gaps, up to 16 where observations are scarce.
    rng : int, numpy.random.Generator or None
        The seed of the random starts, and of the nudge that leaves a saddle point; None draws a fresh one.
    shrink : bool
        Where there are gaps or unequal weights, draw each factor row towards its mode's typical row, and the core
        towards zero, by amounts learnt from the data; and let slices that differ much in noise count accordingly. False
        gives plain least squares. Complete data is never shrunk.
    max_iter : int
        The most iterations. Each sweep from the chosen start is one. So is each round of finding that start, which
        counts for at most half of `max_iter`.
    tol : float, optional
        Stop once a sweep lowers the model's `objective` by no more than this fraction of it; 0 runs all
        `max_iter` iterations. None means 1e-7 for least squares. With shrinkage it means a looser tolerance, at which
        what is left to gain is small beside the noise.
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
    HOSVD : Quicker, nearly as accurate, and able to choose the ranks.
    CPD : A model whose components can be read as sources.

    References
    ----------
    L. De Lathauwer, B. De Moor and J. Vandewalle, "On the best rank-1 and rank-(R1, R2, ..., RN) approximation
    of higher-order tensors", SIAM Journal on Matrix Analysis and Applications 21 (2000).

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.random.default_rng(0).standard_normal((6, 5, 4))
    >>> hosvd.HOOI(2).fit(x).relative_error < hosvd.HOSVD(2).fit(x).relative_error
    True
    """

    def _fit(self, operand: Operand, ranks: list[int | None], init: Any, occupied: Occupied | None) -> Tucker:
        shrinks, rule = self.shrink and operand.has_gaps_or_weights, StoppingRule(TIGHT_TOL, operand.dtype)
        if shrinks:
            unknowns = count_unknowns(operand.shape, ranks)
            rule = StoppingRule.default(operand.dtype, True, unknowns, operand.observed, TIGHT_TOL)
        rng = make_generator(self.rng)
        monitor = self._monitor(rule, rng, operand)
        problem, entrants = objective_and_entrants(operand, ranks, init, self.starts, shrinks, rng, monitor)
        best = minimise(problem, entrants, monitor)
        monitor.warn_unless_done()
        best = orthonormalised(with_empty_slices(best, occupied)) if occupied else best
        (core, bases, spectra), error, objective, learnt, _ = best
        if not shrinks:
            warn_of_runaway(operand, TuckerValues(core, bases), bases)
        spectra = [s if s.size else DenseOperand(core).subspace(m, 0).values for m, s in enumerate(spectra)]
        return Tucker._of_operand(
            operand,
            core,
            bases,
            spectra,
            relative_error=error,
            objective=objective,
            shrinkage=learnt
            and Shrinkage._of(
                learnt.noise**0.5 / operand.scale, learnt.priors, len(ranks), (), learnt.levels
            ),
            converged=monitor.converged,
            history=monitor.history,
            masked=operand.has_gaps_or_weights,
        )
