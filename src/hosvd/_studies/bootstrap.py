"""Error bars for the loadings of a CP model, from refits to resampled slices."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hosvd._cp.diagnostics.match import factor_match
from hosvd._cp.diagnostics.split_half import group_codes
from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._labels.modes import Mode, position_of
from hosvd._objectives.components import column_lengths, long_modes
from hosvd._objectives.loss_options import as_loss
from hosvd._runtime.convergence import ConvergenceWarning, warn_convergence
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_count, check_number, make_generator
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, Seed
from hosvd._studies.parallel import on_all_threads
from hosvd._studies.samples import Samples

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The outcome of `bootstrap`. Pass it to `hosvd.plot.factors` to draw the intervals.

    Attributes
    ----------
    model : CP
        The fit to all the data.
    factors : tuple of ndarray of shape (resamples, I_n, rank)
        For each mode, the factor of each refit, in the order and with the signs and scale of the model's.
    scores : ndarray of shape (resamples, rank)
        How well each component recurs in each refit, as in `factor_match`. Where that is often far below 1, the
        refits have found other components, and the intervals mix them.
    mode : int
        The position of the mode that was resampled.
    groups : int
        The number of slices, or of their groups, that were drawn from.
    """

    model: CP
    factors: tuple[Array, ...]
    scores: Array
    mode: int
    groups: int

    def interval(self, mode: Mode, level: float = 0.95) -> tuple[Array, Array]:
        """A confidence interval for each entry of one mode's factor.

        These are percentiles of the refits, taken further out for few samples as Student's t is. Each holds for its
        own entry, not for all at once.

        Parameters
        ----------
        mode : int or name
            The mode.
        level : float
            How often an interval should hold the true value.

        Returns
        -------
        low, high : ndarray of shape (I_n, rank)
            The bounds on ``model.factors[mode]``; for a complex factor, on its real and imaginary parts.

        Raises
        ------
        ValueError
            If there is no such mode, or `level` is not between 0 and 1.
        """
        draws = self.factors[position_of("mode", mode, self.model._modes, len(self.factors))]
        level, count = check_number("level", level, below=1), self.groups
        tail = scipy.special.ndtr(
            np.sqrt(count / (count - 1)) * scipy.special.stdtrit(count - 1, (1 - level) / 2)
        )
        parts = draws.view(draws.real.dtype)
        low, high = (
            np.quantile(parts, [tail, 1 - tail], 0, method="weibull").astype(parts.dtype).view(draws.dtype)
        )
        return low, high

    def to_frame(self, mode: Mode, level: float = 0.95) -> "pd.DataFrame":
        """One mode's loadings and their intervals as a table.

        Parameters
        ----------
        mode : int or name
            The mode.
        level : float
            As in `interval`.

        Returns
        -------
        pandas.DataFrame
            A row for each label and component, which are its index, and the columns `loading`, `low` and `high`.
        """
        frame, (low, high) = self.model.to_frame(mode), self.interval(mode, level)
        loadings: Any = frame.stack(future_stack=True)
        table: pd.DataFrame = loadings.to_frame("loading").assign(low=low.ravel(), high=high.ravel())
        return table

    def __repr__(self) -> str:
        scores = ", ".join(f"{score:.3f}" for score in np.median(self.scores, 0))
        return f"Bootstrap({len(self.scores)} resamples of mode {self.mode}, median match by component: {scores})"


def bootstrap(
    solver: CPD,
    x: Any,
    mode: Mode = 0,
    mask: ArrayLike | None = None,
    *,
    resamples: int = 200,
    entry_weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    rng: Seed = 0,
) -> Bootstrap:
    """Fit a CP model, and find how far its loadings would move if the samples were drawn again.

    The slices along a mode are drawn with replacement. Each draw is refitted from the model, and the refit is aligned
    with it. A slice's own scores are as uncertain as its own entries make them, so for the resampled mode each slice
    is projected on each refit with its entries drawn again too. Where those are too few to show their noise, that
    of all slices is added, and so is what the data leaves to the prior.

    Parameters
    ----------
    solver : CPD
        The rank and the options. Refits run side by side on its `threads`, and its `progress` shows them.
    x : array_like, sparse array or Observed, of shape (I_1, ..., I_d)
        The tensor, which must fit in memory.
    mode : int or name
        The mode whose slices are independent samples.
    mask : array_like of bool, of shape (I_1, ..., I_d), optional
        For dense `x`, true where it is observed.
    resamples : int
        The number of refits. Levels above 0.95 need more than the default.
    entry_weights : array_like, optional
        How much each entry counts, as in `CPD.fit`.
    groups : array_like of shape (I_n,), optional
        A key for each slice. Slices with the same key, such as replicates, are drawn together. A Series or a
        DataArray is aligned by label.
    rng : int, numpy.random.Generator or None
        The seed of the draws. The result does not depend on the number of threads that share the refits.

    Returns
    -------
    Bootstrap
        The model, and intervals for its factors.

    Raises
    ------
    TypeError, ValueError
        If `solver` is not a `CPD`, there are not two slices or groups with observations, or as `CPD.fit` would.

    Warns
    -----
    ConvergenceWarning
        As `CPD.fit` would for the model, and once if over a twentieth of the refits did not converge.

    See Also
    --------
    plot.factors : Draw the loadings with their intervals.
    split_half : Whether the components recur at all, from starts that do not know them.

    Notes
    -----
    With few samples, the percentiles are taken further out, as with Student's t. A matrix without constraints is
    refitted from the solver's own start, since nothing but that chooses among the mixtures of its components.

    References
    ----------
    H. A. L. Kiers, "Bootstrap confidence intervals for three-way methods", Journal of Chemometrics 18 (2004).

    T. C. Hesterberg, "What teachers should know about the bootstrap", The American Statistician 69 (2015), for the
    wider percentiles.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> rng = np.random.default_rng(0)
    >>> x = np.einsum("ir,jr,kr->ijk", *rng.standard_normal((3, 12, 2))) + 0.05 * rng.standard_normal((12, 12, 12))
    >>> low, high = hosvd.bootstrap(hosvd.CPD(2), x, resamples=50).interval(1)
    >>> bool(np.all(high - low < 0.05))
    True
    """
    if not isinstance(solver, CPD):
        raise TypeError(f"solver must be a CPD, such as hosvd.CPD(3), got {solver!r}")
    resamples, generator = check_count("resamples", resamples, minimum=2), make_generator(rng)
    samples = Samples.of(x, mask, entry_weights, mode)
    codes = group_codes(groups, samples.modes, samples.mode, samples.shape[samples.mode])
    drawn_from = np.unique(codes[samples.occupied()])
    if len(drawn_from) < 2:
        raise ValueError("a bootstrap needs two slices, or two groups of them, that have observations")
    check_fits("the refits", (resamples, sum(samples.shape), solver.rank), float, "take fewer resamples")
    model = solver.fit(x, mask, entry_weights=entry_weights)
    fixed: Any = solver.fixed
    held = {position_of("a mode in fixed", each, samples.modes, len(samples.shape)) for each in fixed}
    refitter = solver._with(
        starts=1, threads=1, progress=False, callback=None, checkpoint=None, fixed=tuple(fixed)
    )
    # Any mixture of a matrix's components fits alike, so a refit would keep the model's, whatever samples were drawn.
    is_pinned = (
        held or solver.nonnegative or as_loss(solver.loss).nonnegative or isinstance(solver.init, tuple)
    )
    starts_anew = len(long_modes(samples.shape)) <= 2 and not is_pinned

    def refit(seed: np.random.Generator) -> tuple[list[Array], Array, bool]:
        counts = np.bincount(seed.choice(drawn_from, len(drawn_from)), minlength=codes.max() + 1)
        rows = np.repeat(np.arange(len(codes)), counts[codes])
        start = [factor[rows] if n == samples.mode else factor for n, factor in enumerate(model.factors)]
        init = solver.init if starts_anew else (model.weights, start)
        found = samples.fit(replace(refitter, init=init, rng=seed), rows)
        scores = start[samples.mode] if samples.mode in held else samples.redrawn_scores(found, seed)
        whole = [scores if n == samples.mode else factor for n, factor in enumerate(found.factors)]
        match = factor_match(tuple(model), (found.weights, whole), skip=samples.mode)
        aligned = match.aligned
        # The model's weights stay as they are, so the scores take up what the refit's differ by.
        ratios = np.divide(aligned.weights, sizes, np.zeros(model.rank), where=sizes > 0)
        factors = [
            own if n in held else factor * lengths[n] * (ratios if n == samples.mode else 1)
            for n, (own, factor) in enumerate(zip(model.factors, aligned.factors, strict=True))
        ]
        if samples.mode not in held:
            noise = seed.standard_normal((len(codes), 1, model.rank, 2))
            noise = noise @ ([0.5**0.5, 0.5**0.5 * 1j] if model.dtype.kind == "c" else [1, 0])
            factors[samples.mode] = (factors[samples.mode] + (noise @ doubt)[:, 0]).clip(lowest)
        return factors, match.scores, found.converged

    doubt, lowest = samples.hidden_doubt(model), 0 if samples.mode in model.nonnegative else None
    lengths = np.array([column_lengths(factor) for factor in model.factors])
    sizes = np.abs(model.weights) * lengths.prod(0)
    quiet = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
    with thread_scope(solver.threads), progress_scope(solver.progress), quiet:
        refits = on_all_threads(
            refit, generator.spawn(resamples), "bootstrap", samples.values.size, model.rank
        )
    factors, scores, converged = zip(*refits, strict=True)
    if 20 * (failed := converged.count(False)) > resamples:
        warn_convergence(
            f"{failed} of {resamples} refits did not converge: raise max_iter, or lower the rank"
        )
    stacked = tuple(np.array(each, model.dtype) for each in zip(*factors, strict=True))
    return Bootstrap(model, stacked, np.array(scores), samples.mode, len(drawn_from))
