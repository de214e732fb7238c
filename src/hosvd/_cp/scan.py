"""Choosing a CP rank from fits at several."""

import dataclasses
import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hosvd._cp.diagnostics import consistency_with, factor_match_score
from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._objectives.components import with_unit_columns
from hosvd._objectives.huber import huber_weights, robust_deviation
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.convergence import ConvergenceWarning
from hosvd._runtime.options import check_count, check_flag, make_generator
from hosvd._runtime.progress import progress_scope, track
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, Seed


@dataclass(frozen=True, eq=False, repr=False)
class RankScan:
    """The table that `rank_scan` makes, one entry for each rank. Print it, or pass it to `hosvd.plot.rank_scan`.

    Attributes
    ----------
    ranks : ndarray of shape (n,)
        The ranks tried, ascending.
    relative_error : ndarray of shape (n,)
        The error of the best fit at each, which is the one of lowest `objective`.
    core_consistency : ndarray of shape (n,)
        That fit's `core_consistency`. With Huber's loss, outliers are weighed down in it as they were in the fit.
    agreement : ndarray of shape (n,)
        The median `factor_match_score` between that fit and those from the other starts.
    models : dict of int to CP
        That fit, by rank.
    suggested_rank : int
        The highest rank whose starts agree to 0.95, which lowers the error by more than fitting noise would, and
        which has a core consistency of at least 50 or halves the squared error (collinear factors ruin the
        consistency of sound models). Failing that, the lowest. With Huber's loss, the median residual stands
        in for the error. It is a rule of thumb: look at the table and the factors too.
    """

    ranks: Array
    relative_error: Array
    core_consistency: Array
    agreement: Array
    models: dict[int, CP]
    suggested_rank: int

    def __repr__(self) -> str:
        rows = zip(self.ranks, self.relative_error, self.core_consistency, self.agreement, strict=True)
        lines = [
            f"{rank:4}  {error:14.6g}  {consistency:16.4g}  {agreement:9.3f}  {self.models[rank].converged!s:>9}"
            for rank, error, consistency, agreement in rows
        ]
        return "\n".join(["rank  relative error  core consistency  agreement  converged", *lines])


def rank_scan(
    x: Any,
    ranks: Iterable[int],
    mask: ArrayLike | None = None,
    *,
    entry_weights: ArrayLike | None = None,
    starts: int = 4,
    rng: Seed = 0,
    progress: bool = False,
    **options: Any,
) -> RankScan:
    """Fit CP models of several ranks, and tabulate their error, core consistency and agreement between starts.

    Parameters
    ----------
    x : array_like, sparse array or Observed, of shape (I_1, ..., I_d)
        The tensor.
    ranks : iterable of int
        The ranks to try.
    mask : array_like of bool, of shape (I_1, ..., I_d), optional
        For dense `x`, true where it is observed.
    entry_weights : array_like, optional
        How much each entry counts, as in `CPD.fit`.
    starts : int
        The fits at each rank, at least 2: one as `CPD` would make it, and the others from one random start each.
    rng : int, numpy.random.Generator or None
        The seed of the random starts.
    progress : bool
        Show a progress bar.
    **options
        Passed to `CPD`, such as `nonnegative`, `loss`, `penalties`, `shrink` or `threads`.

    Returns
    -------
    RankScan
        The table, with the best model of each rank. Fits that do not converge are marked there, not warned of.

    Raises
    ------
    TypeError, ValueError
        If `ranks` is not a list of ranks, or as `CPD` and its `fit` would.

    See Also
    --------
    plot.rank_scan : Draw the table.
    core_consistency, factor_match_score : Two of its columns.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> rng = np.random.default_rng(0)
    >>> x = np.einsum("ir,jr,kr->ijk", *rng.standard_normal((3, 12, 2))) + 0.05 * rng.standard_normal((12, 12, 12))
    >>> hosvd.rank_scan(x, [1, 2, 3]).suggested_rank
    2
    """
    if not isinstance(ranks, Iterable):
        raise TypeError(f"ranks must list the ranks to try, such as range(1, 6), got {ranks!r}")
    wanted = sorted({check_count("each of ranks", rank) for rank in ranks})
    if not wanted:
        raise ValueError("ranks is empty: list the ranks to try, such as range(1, 6)")
    check_count("starts", starts, minimum=2)
    generator = make_generator(rng)
    solvers = [CPD(rank, rng=generator, **options) for rank in wanted]
    rows, judged_errors, models = [], [], {}
    with thread_scope(solvers[0].threads), progress_scope(check_flag("progress", progress)):
        operand = solvers[0]._operand(x, mask, entry_weights)
        for solver in track(solvers, "rank scan", "rank"):
            lone = dataclasses.replace(solver, init="random", starts=1)
            with progress_scope(False), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                fits = [solver._fit(operand), *(lone._fit(operand) for _ in range(starts - 1))]
            best, *others = sorted(fits, key=lambda fit: fit.objective)
            judged, error = operand, best.relative_error
            if solver.loss == "huber":
                judged, error = _without_outliers(operand, best)
            consistency = consistency_with(judged, *with_unit_columns(best.factors, best.dtype, best.weights))
            judged_errors.append(error)
            agreement = np.median([factor_match_score(best, other) for other in others])
            rows.append((best.relative_error, consistency, agreement))
            models[solver.rank] = best
    errors, consistencies, agreements = np.array(rows).T
    tried = np.array(wanted)
    squares = np.square(judged_errors)
    steps, gains = np.diff(tried, prepend=0), -np.diff(squares, prepend=1)
    beats_noise = gains > steps * (2 * _noise_share(operand) * squares + (1000 * operand.epsilon) ** 2)
    sound = tried[(agreements >= 0.95) & beats_noise & ((consistencies >= 50) | (gains > steps * squares))]
    return RankScan(tried, errors, consistencies, agreements, models, int(max(sound, default=wanted[0])))


def _without_outliers(operand: Operand, model: CP) -> tuple[Operand, float]:
    """The data as Huber's loss weighs it, and the relative error that the model's typical residual stands for.

    Outliers would otherwise swamp both the core consistency and what a further component gains.
    """
    assert isinstance(operand, WeightedOperand)
    values = CPValues(model.weights * operand.scale, model.factors)
    deviation = robust_deviation(operand, values)
    return operand.reweighted(values, huber_weights(deviation)), operand.relative(
        deviation**2 * operand.observed
    )


def _noise_share(operand: Operand) -> float:
    """About the most that one component can fit of white noise's squared norm."""
    return sum(map(math.sqrt, operand.shape)) ** 2 / operand.observed
