"""Choosing a CP rank from fits at several."""

import dataclasses
import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hosvd._cp.checks import check_components
from hosvd._cp.diagnostics.consistency import consistency_with
from hosvd._cp.diagnostics.held_out import CrossValidation, as_fitted, fibre_mode, misfit_of, values_of
from hosvd._cp.diagnostics.match import factor_match_score
from hosvd._cp.diagnostics.suggestion import Candidate, minor_share, suggested_rank
from hosvd._cp.fit import without_empty_slices
from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._cp.warnings import cancelling_pair
from hosvd._labels.strip import strip_labels
from hosvd._objectives.components import long_modes
from hosvd._objectives.loss_options import as_loss, is_squares
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import rows_of
from hosvd._operands.subsets.cells import FOLDS
from hosvd._operands.subsets.convert import subsets_of
from hosvd._runtime.convergence import ConvergenceWarning, negligible_error
from hosvd._runtime.optional import require
from hosvd._runtime.options import check_count, check_flag, make_generator
from hosvd._runtime.progress import progress_scope, track
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, Seed

LARGEST_CORE = 100_000  # entries, of a core that is built for its consistency although the data has fewer
TIE = 1e-9  # Objectives that differ by less than this fraction may do so by rounding.

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class RankScan:
    """The table that `rank_scan` makes, one entry for each rank. Print it, or pass it to `hosvd.plot.rank_scan`.

    Attributes
    ----------
    ranks : ndarray of shape (n,)
        The ranks tried, ascending.
    relative_error : ndarray of shape (n,)
        The error of the best fit at each, which is the one of lowest `objective`.
    held_out_error : ndarray of shape (n,)
        The error of fits to four fifths of the data, on the fifths that they did not see. It is on the scale of
        `objective`, without penalties and priors; for Huber's loss, it is the root of that loss over the loss of
        predicting zeros, with one threshold for all ranks. It is NaN if the tensor is too small to hold anything out.
    stability : ndarray of shape (n,)
        How well the best fit's least stable component recurs in those fits: the median of its scores in
        `factor_match`. A component without weight scores 0. The components of a matrix are not unique, so there
        the spaces that they span are compared.
    degenerate : ndarray of bool, of shape (n,)
        Whether two components of the best fit largely cancel each other, as `CPD.fit` would have warned. It is false
        for a matrix.
    core_consistency : ndarray of shape (n,)
        The best fit's `core_consistency`. Outliers are weighed down in it as they were in the fit. It is NaN where
        the core, of rank^d entries, would be larger than the data and than 100,000.
    agreement : ndarray of shape (n,)
        The median `factor_match_score` between the best fit and those from the other starts.
    models : dict of int to CP
        The best fit, by rank.
    held_out_fibres : int or None
        The position of the mode along which whole fibres were held out, or None if single entries were.
    suggested_rank : int or None
        The rank of lowest held-out error among those that have a `stability` of at least 0.8 and are not
        `degenerate`, or else the lowest. Each further component must gain more than chance would and, where
        neighbouring residuals are correlated, as scatter and drift make them, more than a minor source would, unless
        `core_consistency` stays at 80 or more. Only ranks that predict better than zeros count, and if there is none,
        this is None. Look at the table and the factors too.
    """

    ranks: Array
    relative_error: Array
    held_out_error: Array
    stability: Array
    degenerate: Array
    core_consistency: Array
    agreement: Array
    models: dict[int, CP]
    held_out_fibres: int | None
    suggested_rank: int | None

    def to_frame(self) -> "pd.DataFrame":
        """The table, indexed by rank. Its last columns say whether a fit `converged`, and which rank is `suggested`."""
        pandas = require("pandas", "a table")
        names = "relative_error", "held_out_error", "stability", "core_consistency", "agreement", "degenerate"
        columns = {name: getattr(self, name) for name in names}
        columns["converged"] = [self.models[rank].converged for rank in self.ranks]
        columns["suggested"] = self.ranks == self.suggested_rank
        frame: pd.DataFrame = pandas.DataFrame(columns, pandas.Index(self.ranks, name="rank"))
        return frame

    def __repr__(self) -> str:
        lines = ["rank  relative error  held-out error  stability  core consistency  agreement"]
        for row, rank in enumerate(self.ranks):
            remarks = {
                "suggested": rank == self.suggested_rank,
                "degenerate": self.degenerate[row],
                "not converged": not self.models[rank].converged,
            }
            lines.append(
                f"{rank:4}  {self.relative_error[row]:14.5g}  {self.held_out_error[row]:14.5g}  "
                f"{self.stability[row]:9.3f}  {self.core_consistency[row]:16.4g}  {self.agreement[row]:9.3f}  "
                + ", ".join(remark for remark, applies in remarks.items() if applies)
            )
        if self.suggested_rank is None:
            lines.append(
                "No rank is suggested, since none predicts the held-out data better than no model does."
            )
        return "\n".join(map(str.rstrip, lines))


def rank_scan(
    x: Any,
    ranks: Iterable[int],
    mask: ArrayLike | None = None,
    *,
    entry_weights: ArrayLike | None = None,
    starts: int = 4,
    folds: int | None = None,
    rng: Seed = 0,
    progress: bool = False,
    **options: Any,
) -> RankScan:
    """Fit CP models of several ranks, and suggest the one that predicts held-out data best with stable components.

    Each rank is fitted to all the data, and then again with a fifth held out, several times over. Whole fibres are
    held out if neighbouring entries share their noise, or the data's own gaps are whole fibres, and otherwise single
    entries.

    Parameters
    ----------
    x : array_like, sparse array or Observed, of shape (I_1, ..., I_d)
        The tensor. The models keep its labels, and `options` may name its modes.
    ranks : iterable of int
        The ranks to try.
    mask : array_like of bool, of shape (I_1, ..., I_d), optional
        For dense `x`, true where it is observed.
    entry_weights : array_like, optional
        How much each entry counts, as in `CPD.fit`.
    starts : int
        The fits of all the data at each rank, at least 2: one as `CPD` would make it, and the others from one
        random start each.
    folds : int, optional
        How many of the five fifths to hold out in turn. Fewer take less time, and measure less well. By default
        all are, or as many as have 100,000 entries, but at least 2.
    rng : int, numpy.random.Generator or None
        The seed of the random starts and of the folds.
    progress : bool
        Show a progress bar.
    **options
        Passed to `CPD`, such as `nonnegative`, `loss`, `penalties`, `shrink` or `threads`.

    Returns
    -------
    RankScan
        The table, with the best model of each rank. Fits that are degenerate or do not converge are marked
        there, not warned of.

    Raises
    ------
    TypeError, ValueError
        If `ranks` is not a list of ranks, or as `CPD` and its `fit` would.

    See Also
    --------
    plot.rank_scan : Draw the table.
    split_half : A sterner test of the rank that you choose.

    Notes
    -----
    Each fifth takes about an equal share of every slice. Fibres are held out where the residuals of neighbouring
    entries are correlated by 0.2 or more, since single entries would then reward a model for fitting shared noise.
    The zeros of a sparse tensor are held out like its other entries, without making it dense. Except on a sparse
    tensor, these fits shrink like any with gaps, so past the right rank the held-out error often stays level.

    Scatter and drift leave correlated residuals, of which ever more components predict a little more. Where
    neighbours are correlated by 0.05 or more, each further component must therefore remove 1% of the loss that one
    component leaves (5% for Huber's), or halve the held-out error. A minor source may do neither, but it leaves the
    core consistency high. So where that is 80 or more (in three or more modes), and under independent noise, a
    component need only beat chance: it must lower the loss by the ratio of its unknowns to the observations, or by
    0.5% if that is less.

    `examples/kinetic.py` scans real measurements with missing values.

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
    if options.get("checkpoint") is not None:
        raise ValueError("checkpoint serves one fit, and a rank scan makes many: leave it out")
    if folds is not None and check_count("folds", folds) > FOLDS:
        raise ValueError(f"folds must be at most {FOLDS}, as each holds out a fifth of the data, got {folds}")
    generator = make_generator(rng)
    x, mask, entry_weights, modes = strip_labels(x, mask, entry_weights)
    solvers = [CPD(rank, rng=generator, **options)._by_position(modes) for rank in wanted]
    with (
        thread_scope(solvers[0].threads),
        progress_scope(check_flag("progress", progress)),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        operand = solvers[0]._operand(x, mask, entry_weights)
        fits = [_best_fit(solver, operand, starts) for solver in track(solvers, "rank scan", "rank")]
        models, agreements = zip(*fits, strict=True)
        with progress_scope(False):
            consistencies = [_consistency(operand, model) for model in models]
        along, candidates, suggested = _cross_validated(
            solvers, operand, models, consistencies, folds, generator
        )
    return RankScan(
        ranks=np.array(wanted),
        relative_error=np.array([model.relative_error for model in models]),
        held_out_error=np.sqrt([candidate.loss for candidate in candidates]),
        stability=np.array([candidate.stability for candidate in candidates]),
        degenerate=np.array([candidate.degenerate for candidate in candidates]),
        core_consistency=np.array(consistencies),
        agreement=np.array(agreements),
        models={model.rank: model._labelled(modes) for model in models},
        held_out_fibres=along,
        suggested_rank=suggested,
    )


def _best_fit(solver: CPD, operand: Operand, starts: int) -> tuple[CP, float]:
    """The best of the fits from several starts, and how well the others agree with it."""
    lone = dataclasses.replace(solver, init="random", starts=1)
    with progress_scope(False):
        fits = [each._fit(operand) for each in [solver] + [lone] * (starts - 1)]
    # A tie goes to the solver's own fit, which of a matrix is the SVD and not some mixture of its components.
    margin = TIE * fits[0].objective + negligible_error(operand.dtype)
    best, *others = sorted(fits, key=lambda fit: fit.objective - margin * (fit is fits[0]))
    return best, float(np.median([factor_match_score(best, other) for other in others]))


def _consistency(operand: Operand, model: CP) -> float:
    """A loss that weighs entries down, as Huber's does outliers, does so here too."""
    if model.rank ** len(operand.shape) > max(operand.stored, LARGEST_CORE):
        return math.nan
    loss = as_loss(model.loss)
    if not (is_squares(loss) or loss.sparse):
        objective, now = as_fitted(loss, operand, values_of(model, operand))
        operand = objective.working(now)
    return consistency_with(operand, *check_components(model, "model"))


def _cross_validated(
    solvers: Sequence[CPD],
    whole: Operand,
    models: Sequence[CP],
    consistencies: Sequence[float],
    folds: int | None,
    rng: np.random.Generator,
) -> tuple[int | None, list[Candidate], int | None]:
    """The mode of the fibres that were held out, how each rank fared, and the one to suggest."""
    loss, (operand, occupied) = as_loss(solvers[0].loss), without_empty_slices(solvers[0], whole)
    # At any rank, a matrix has a consistent core, and mixtures of its components that cancel. Neither is evidence.
    has_evidence = len(long_modes(operand.shape)) > 2
    degenerate = [has_evidence and cancelling_pair(model) is not None for model in models]
    if occupied:
        models = [CP(model.weights, tuple(rows_of(model.factors, occupied.indices))) for model in models]
    subsets = subsets_of(operand)
    with progress_scope(False):
        # For each model and mode, the correlation of the residuals at neighbouring indices.
        neighbours = (subsets.neighbours(values_of(model, operand)) for model in models)
        correlations = [[pairs.correlation for pairs in by_mode] for by_mode in neighbours]
        # The residuals of the highest rank are the nearest to pure noise.
        along = fibre_mode(subsets, correlations[-1])
        validation = CrossValidation.of(subsets, along, misfit_of(loss, subsets, models), folds, rng)
    losses, stabilities = validation.run(solvers, models)
    evidence = consistencies if has_evidence else [np.nan] * len(models)
    columns = [model.rank for model in models], losses, stabilities, degenerate, map(max, correlations)
    candidates = [Candidate(*row) for row in zip(*columns, evidence, strict=True)]
    # The model of one component says what a minor gain is. A scan of one rank has none to judge.
    with progress_scope(False):
        is_known = models[0].rank == 1 or len(models) == 1
        single = models[0] if is_known else dataclasses.replace(solvers[0], rank=1)._fit(operand)
        minor = minor_share(loss) * validation.relative_loss(single)
    return along, candidates, suggested_rank(candidates, minor, validation.blind, operand)
