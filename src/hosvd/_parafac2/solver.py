"""The PARAFAC2 solver."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from hosvd._arrays.scaling import unit_scale
from hosvd._cp.options import resolve_constraints
from hosvd._cp.solver import CPD
from hosvd._cp.warnings import warn_of_cancellation
from hosvd._labels.modes import Mode, Modes
from hosvd._model.empty_slices import spread_rows
from hosvd._model.runaway import warn_of_runaway
from hosvd._model.solver import IterativeSolver
from hosvd._objectives.constraints import Constraints
from hosvd._operands.low_rank import CPValues
from hosvd._parafac2.fit import best_fit, default_rule
from hosvd._parafac2.model import PARAFAC2Model, split_rows
from hosvd._parafac2.objective import PARAFAC2Objective
from hosvd._parafac2.slices import Slices
from hosvd._parafac2.stack import stacked
from hosvd._runtime.options import make_generator
from hosvd._runtime.typing import Seed
from hosvd.losses import Squares
from hosvd.penalties import Penalty


@dataclass(frozen=True, eq=False)
class PARAFAC2(IterativeSolver):
    """A CP model for slices whose rows do not line up, because they shift, stretch or differ in number.

    Each slice has profiles of its own along its rows. Only their cross-product is the same in all slices, and that is
    enough to make the components unique. Mode 0 is the slices, mode 1 their rows, and mode 2 their common columns.

    Parameters
    ----------
    rank : int
        The number of components. Each slice needs at least as many rows.
    starts : int, optional
        How many starts to try. By default that follows from the size of the problem and from how well they agree.
    nonnegative : bool, mode or sequence of modes
        True, or the modes whose factors must be non-negative, by position or by name.
    penalties : dict of mode to penalty, optional
        A constraint or penalty from `hosvd.penalties` for the amounts (mode 0) or the loadings (mode 2).
    rng : int, numpy.random.Generator or None
        The seed of the random starts; None draws a fresh one.
    max_iter, tol, callback, checkpoint, checkpoint_seconds, threads, progress
        As for `CPD`.

    Raises
    ------
    TypeError, ValueError
        If an option has the wrong type or value.

    See Also
    --------
    PARAFAC2Model : The model that `fit` returns.
    CPD : For slices whose rows do line up.

    Notes
    -----
    A sweep is that of the direct fit of Kiers, ten Berge and Bro, with momentum. Long slices, or very wide ones, are
    first replaced by small triangular matrices with the same best model. The starts compete on a compressed copy of
    at most 500 slices. Sweeps seldom change the signs of the amounts. So a poor fit is followed by many short ones
    with free signs, and at the end each slice tries other signs. Non-negative profiles come from the method of
    multipliers. Time and memory grow in proportion to the number of slices.

    References
    ----------
    H. A. L. Kiers, J. M. F. ten Berge and R. Bro, "PARAFAC2 - Part I. A direct fitting algorithm for the PARAFAC2
    model", Journal of Chemometrics 13 (1999).

    M. Roald, C. Schenker, V. D. Calhoun, T. Adalı, R. Bro, J. E. Cohen and E. Acar, "An AO-ADMM approach to
    constraining PARAFAC2 on all modes", SIAM Journal on Mathematics of Data Science 4 (2022), for a method related to
    that for non-negative profiles.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> runs = [np.outer(peak, [3, 4]) for peak in ([0, 1, 0], [0, 0, 2, 0])]
    >>> model = hosvd.PARAFAC2(1).fit(runs)
    >>> (model.weights * model.factors[0]).round(6).tolist()
    [[5.0], [10.0]]
    """

    rank: int
    _: KW_ONLY
    starts: int | None = None
    nonnegative: bool | Mode | Sequence[Mode] = False
    penalties: Mapping[Any, Penalty] | None = None
    rng: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checked = self._as_cp()
        self.__dict__.update(rank=checked.rank, nonnegative=checked.nonnegative, penalties=checked.penalties)

    def _as_cp(self) -> CPD:
        """These options mean what they do for CP."""
        return CPD(
            self.rank,
            starts=self.starts,
            nonnegative=self.nonnegative,
            penalties=self.penalties,
            rng=self.rng,
        )

    def fit(self, x: Any, mask: Any = None, *, entry_weights: Any = None) -> PARAFAC2Model:
        """Decompose slices.

        Parameters
        ----------
        x : list or dict of matrices of shape (I_k, J), or a tensor of shape (K, I, J)
            Real slices with the same columns: arrays, sparse arrays or `Observed` entries, with labels or without.
            The keys of a dict label the slices, and labelled columns are aligned with those of the first slice. A row
            in which nothing is observed is not part of its slice, and gets a profile of zeros.
        mask : array_like of bool, optional
            For dense slices, true where they are observed. It is laid out as `x` is, with None for a complete slice.
            A `numpy.ma` mask counts too.
        entry_weights : array_like, optional
            How much each entry's squared error counts; 0 is a gap. It is laid out as `mask` is, but may broadcast.

        Returns
        -------
        PARAFAC2Model
            The model, in the precision of `x`.

        Raises
        ------
        ValueError
            If the slices differ in their columns, one has fewer observed rows than `rank`, an observed value is not
            finite, or `penalties` names mode 1.
        TypeError
            If `x` does not hold real numbers.

        Warns
        -----
        ConvergenceWarning
            If the fit stops before it meets `tol`, if two components cancel each other, or if the values in the gaps
            dwarf the observed ones.
        """
        with self._scope():
            stack, modes, dtype = stacked(x, mask, entry_weights, "x")
            constraints = self._constraints(modes, (len(stack.lengths), *stack.data.shape))
            slices, rng = Slices.of(stack, self.rank, "x"), make_generator(self.rng)
            objective, operand = PARAFAC2Objective(slices, constraints), slices.operand
            monitor = self._monitor(default_rule(objective, self.rank), rng, operand, slices.lengths)
            best = best_fit(objective, self.rank, self.starts, rng, monitor)
            monitor.warn_unless_done()
            weights, amounts, _, loadings, profiles, *_ = best.state
            if operand.has_gaps_or_weights:
                factors = [objective.rows(best.state), loadings]
                warn_of_runaway(operand, CPValues(weights, factors), factors)
            if len(profiles) < stack.data.shape[0]:
                profiles = spread_rows(profiles, stack.observed_rows, stack.data.shape[0], 0)
            # This refuses a model that would overflow the data's type.
            unit_scale(np.sqrt(operand.squared_norm) / operand.scale, dtype, "x")
            profiles_by_slice = split_rows(profiles.astype(dtype), stack.lengths)
            model = PARAFAC2Model(
                operand.unscale(weights).astype(dtype),
                (amounts.astype(dtype), profiles_by_slice, loadings.astype(dtype)),
                nonnegative=tuple(sorted(constraints.nonnegative)),
                relative_error=best.error,
                objective=best.objective,
                converged=monitor.converged,
                history=np.array(monitor.history),
                _modes=modes,
            )
            warn_of_cancellation(model._aligned())
            return model

    def _constraints(self, modes: Modes | None, shape: tuple[int, ...]) -> Constraints:
        constraints = resolve_constraints(
            self._as_cp()._by_position(modes), shape, np.dtype(float), Squares()
        )
        if 1 not in constraints.unpenalised:
            raise ValueError(
                "penalties cannot be used on mode 1 of PARAFAC2, whose profiles differ from slice to slice: only "
                "nonnegative can"
            )
        return constraints
