"""Higher-order orthogonal iteration, with or without missing values."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hosvd._fit.loop import minimise
from hosvd._fit.stopping import StoppingRule
from hosvd._labels.strip import strip_labels
from hosvd._model.runaway import warn_of_runaway
from hosvd._model.shrinkage import Shrinkage
from hosvd._model.solver import IterativeSolver
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand, check_observed
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.options import check_count, check_flag, make_generator
from hosvd._runtime.typing import Seed
from hosvd._tucker.model import Tucker
from hosvd._tucker.projections import check_model_fits
from hosvd._tucker.ranks import Rank, check_rank, core_shape, largest_ranks, rank_by_position, rank_per_mode
from hosvd._tucker.starts import freeze_init, init_by_position, objective_and_entrants

TIGHT_TOL = 1e-7  # the default tolerance


@dataclass(frozen=True, eq=False)
class HOOI(IterativeSolver):
    """Higher-order orthogonal iteration: refines the HOSVD towards the best Tucker model of given ranks.

    Unlike `HOSVD`, it also fits data with gaps or weights.

    Parameters
    ----------
    rank : int, sequence of int or None, or dict
        One rank for all modes, or one for each, where None leaves a mode whole. A dict gives ranks by the modes'
        names or positions, and leaves the others whole. A rank above what a mode can have is clamped.
    init : Tucker, (core, factors), "svd" or "random", optional
        The first start. A model must have the shape and ranks of the fit; TensorLy's and pyttb's are taken too.
        One with labels is aligned with the data by them.
        The default, "svd", is the HOSVD or, with gaps, a model that is grown from the data's level.
    starts : int, optional
        How many starts to try; all but the first are random. By default one, or up to 24 where singular values
        tie at the cut, which makes the HOSVD an arbitrary start.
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

    rank: Rank
    _: KW_ONLY
    init: Any = None
    starts: int | None = None
    rng: Seed = 0
    shrink: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.starts is not None:
            check_count("starts", self.starts)
        make_generator(self.rng)
        check_flag("shrink", self.shrink)
        self.__dict__.update(rank=check_rank(self.rank), init=freeze_init(self.init))

    def fit(self, x: Any, mask: ArrayLike | None = None, *, entry_weights: ArrayLike | None = None) -> Tucker:
        """Decompose a tensor.

        Parameters
        ----------
        x : array_like, sparse array or Observed, of shape (I_1, ..., I_d)
            The tensor, real or complex, with d >= 2, in memory or on disk. It is not changed. The absent entries of a
            sparse array are zeros, and those of an `Observed` are unknown. The model keeps the labels of a `DataArray`,
            a `DataFrame` or a `Labelled`, and a labelled mask or weights are aligned with them.
        mask : array_like of bool, of shape (I_1, ..., I_d), optional
            For dense `x`, true where it is observed. A `numpy.ma` mask counts too. Hidden values play no part, and
            may be NaN.
        entry_weights : array_like, optional
            How much each entry's loss counts, such as one over its variance; 0 is a gap. It must broadcast to the
            shape of `x` or, for an `Observed`, may have shape (nnz,). Not for a sparse array.

        Returns
        -------
        Tucker
            The model, in the precision of `x`. Its singular values are those of the projected tensors of the last
            sweep or, with gaps or weights, those of the core.

        Raises
        ------
        ValueError
            If an observed value is not finite, nothing is observed, `rank` or `init` does not suit the shape, or
            the model would not fit in memory.
        TypeError
            If `x` does not hold numbers.

        Warns
        -----
        ConvergenceWarning
            If the fit stops before it meets `tol`, or if a fit without shrinkage has values in the gaps that dwarf
            the observed ones.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> x = np.arange(120.0).reshape(6, 5, 4)
        >>> observed = x % 7 != 3
        >>> model = hosvd.HOOI(2).fit(np.where(observed, x, np.nan), mask=observed)
        >>> np.allclose(model.to_dense(), x)
        True
        """
        x, mask, entry_weights, modes = strip_labels(x, mask, entry_weights)
        rank, init = rank_by_position(self.rank, modes), init_by_position(self.init, modes)
        with self._scope():
            is_complex = isinstance(init, tuple) and np.iscomplexobj(init[0])
            like = np.dtype(np.complex64) if is_complex else None
            operand = as_operand(x, mask, like=like, weights=entry_weights, keep_dense=True)
            check_observed(operand)
            ranks = rank_per_mode(rank, largest_ranks(operand.shape))
            return self._fit(operand, ranks, init)._labelled(modes)

    def _fit(self, operand: Operand, ranks: list[int | None], init: Any) -> Tucker:
        check_model_fits(operand, ranks)
        shrinks, rule = self.shrink and operand.has_gaps_or_weights, StoppingRule(TIGHT_TOL, operand.dtype)
        if shrinks:
            in_bases = sum(size * (rank or 0) for size, rank in zip(operand.shape, ranks, strict=True))
            unknowns = math.prod(core_shape(operand.shape, ranks)) + in_bases
            rule = StoppingRule.default(operand.dtype, True, unknowns, operand.observed, TIGHT_TOL)
        monitor, rng = self._monitor(rule), make_generator(self.rng)
        problem, entrants = objective_and_entrants(
            operand, ranks, init, self.starts, shrinks, rng, monitor.note
        )
        (core, bases, spectra), error, objective, learnt, _ = minimise(problem, entrants, monitor)
        monitor.warn_unless_done()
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
