"""The CP solver."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from hosvd._cp.fit import CPFit
from hosvd._cp.model import CP
from hosvd._cp.options import freeze_fixed, freeze_init, freeze_modes, freeze_penalties, init_by_position
from hosvd._cp.warnings import warn_of_cancellation
from hosvd._labels.factors import align_fixed
from hosvd._labels.labelled import Labelled
from hosvd._labels.modes import Mode, Modes, position_of, positions_of
from hosvd._labels.strip import strip_labels
from hosvd._model.solver import IterativeSolver
from hosvd._objectives.loss_options import as_loss, check_loss, check_suits
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand, check_observed
from hosvd._runtime.options import check_choice, check_count, check_flag, make_generator
from hosvd._runtime.typing import Seed
from hosvd.losses import Loss
from hosvd.penalties import Penalty


@dataclass(frozen=True, eq=False)
class CPD(IterativeSolver):
    """The canonical polyadic decomposition (CP, PARAFAC): a tensor as a sum of `rank` outer products.

    Parameters
    ----------
    rank : int
        The number of components. It may exceed any dimension, and the true rank.
    method : {"auto", "als"}
        "auto" searches for the best minimum from several starts, on a compressed tensor where it can, and
        polishes it on the data with momentum. "als" makes plain alternating sweeps over the whole tensor, with
        no search, momentum or shrinkage.
    init : CP, (weights, factors), "svd" or "random", optional
        The first start. TensorLy's and pyttb's models are taken too. By default the method chooses. The data may have
        gained slices since, at the end of a mode or by new labels; their rows start from a projection.
    starts : int, optional
        How many starts to try; all but the first are random. By default "auto" decides from the size of the
        problem and from how well the starts agree. "als", and any fit from a given model with no mode fixed,
        tries one.
    nonnegative : bool, mode or sequence of modes
        True, or the modes whose factors must be non-negative. Here and below, a mode is a position or, for
        labelled data, a name.
    fixed : dict of mode to array_like of shape (I_n, rank), or sequence of modes, optional
        Factors to hold fixed, by mode; or the modes whose factors stay as they are in `init`. If every mode is
        fixed, only the weights are fitted, and they may be negative or complex. The rows of a DataFrame or a
        DataArray are aligned with the data by label, as are those of a labelled `init`.
    penalties : dict of mode to penalty, optional
        A constraint or penalty from `hosvd.penalties` for each of some free modes.
    loss : {"squares", "poisson", "huber", "bernoulli", "gamma"} or hosvd.losses.Loss
        What is minimised: "poisson" suits counts, "huber" data with outliers, "bernoulli" zeros and ones, and "gamma"
        positive values whose noise is in proportion to them. "poisson" and "gamma" make every mode non-negative. Only
        "squares" and "poisson" take a sparse array.
    shrink : bool
        Where there are gaps or unequal weights, draw each factor row towards its mode's typical row, by an amount
        learnt from the data, and let slices that differ much in noise count accordingly. False gives the plain minimum
        of the loss. Complete data is shrunk only under a loss with a link, such as "bernoulli".
    rng : int, numpy.random.Generator or None
        The seed of the random starts; None draws a fresh one.
    max_iter : int
        The most iterations. Each sweep from the chosen start is one. So is each round of the search for that start,
        which counts for at most half of `max_iter`.
    tol : float, optional
        Stop once a sweep lowers the model's `objective` by no more than this fraction of it; 0 runs all
        `max_iter` iterations. None means 1e-8, but also ends a long fit once what is left to gain is small beside
        the noise. With shrinkage, Huber's loss, `Smooth` or `Sparse`, a short fit ends that way too.
    callback : callable, optional
        Called as ``callback(iteration, relative_error)`` after each iteration. Returning True stops the fit.
    checkpoint : str or path-like, optional
        A file in which the fit keeps its progress, so that the same call goes on from there if it is made again. It is
        removed once the fit has converged. One of other data or options, or a damaged one, is refused.
    checkpoint_seconds : float
        How often that file is written.
    threads : int, optional
        The number of threads; by default, all that this process may use.
    progress : bool
        Show a progress bar.

    Raises
    ------
    TypeError, ValueError
        If an option has the wrong type or value, or two do not combine.

    See Also
    --------
    CP : The model that `fit` returns.
    rank_scan : Compare fits of several ranks.
    HOOI : A Tucker model, whose components interact.
    DistributedCPD : The same model, from blocks that stay on their nodes.

    Notes
    -----
    If exact data needs fewer than `rank` components, the rest usually come back with weight 0. If every mode is
    fixed, naming any in `nonnegative` keeps the weights non-negative.

    Huber's loss tells a peak from a spike if the peak is a few entries wide. A spare component that would only hold a
    few outliers gets weight 0. Values over 10²⁴ times the others are refused, and need a mask.

    For an `Observed` with z entries and N modes, a sweep at rank r takes about N z r² operations, and r³ for each
    factor row. The entries are held N times. With a mask, a sweep costs several times as much as without gaps, and
    more so at a high rank, and a fit in memory holds up to five more arrays of the data's size. If under 15% is
    observed, the entries are listed, and cost as those of an `Observed` do.

    References
    ----------
    T. G. Kolda and B. W. Bader, "Tensor decompositions and applications", SIAM Review 51 (2009), for the model
    and alternating least squares.

    Q. Zhao, L. Zhang and A. Cichocki, "Bayesian CP factorization of incomplete tensors with automatic rank
    determination", IEEE Transactions on Pattern Analysis and Machine Intelligence 37 (2015), for a method
    related to the shrinkage.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> a, b, c = np.random.default_rng(0).random((3, 10, 2))
    >>> model = hosvd.CPD(2).fit(np.einsum("ir,jr,kr->ijk", a, b, c))
    >>> model.relative_error < 1e-12 and hosvd.factor_match_score(model, (None, [a, b, c])) > 0.9999
    True
    """

    rank: int
    _: KW_ONLY
    method: Literal["auto", "als"] = "auto"
    init: Any = None
    starts: int | None = None
    nonnegative: bool | Mode | Sequence[Mode] = False
    fixed: Mode | Sequence[Mode] | Mapping[Any, ArrayLike] | None = None
    penalties: Mapping[Any, Penalty] | None = None
    loss: str | Loss = "squares"
    shrink: bool = True
    rng: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("method", self.method, ("auto", "als"))
        check_flag("shrink", self.shrink)
        self.__dict__.update(loss=check_loss(self.loss), penalties=freeze_penalties(self.penalties))
        if self.starts is not None:
            check_count("starts", self.starts)
        make_generator(self.rng)
        rank = check_count("rank", self.rank)
        init = freeze_init(self.init, rank, self.fixed)
        everywhere = isinstance(self.nonnegative, bool | np.bool_)
        nonnegative = bool(self.nonnegative) if everywhere else freeze_modes("nonnegative", self.nonnegative)
        fixed = freeze_fixed(self.fixed, init)
        self.__dict__.update(rank=rank, init=init, nonnegative=nonnegative, fixed=fixed)

    def fit(self, x: Any, mask: ArrayLike | None = None, *, entry_weights: ArrayLike | None = None) -> CP:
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
        CP
            The model, in the precision of `x`.

        Raises
        ------
        ValueError
            If an observed value is not finite, nothing is observed, a value is outside the loss's domain, an option
            does not suit this data, or the model would not fit in memory.
        TypeError
            If `x` does not hold numbers.

        Warns
        -----
        ConvergenceWarning
            If the fit stops before it meets `tol`, if two components cancel each other, or if a fit without
            shrinkage has values in the gaps that dwarf the observed ones.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> x = np.outer([1.0, 2, 3, 4], [1, 2, 3])
        >>> x[3, 2] = np.nan
        >>> model = hosvd.CPD(1).fit(x, mask=~np.isnan(x))
        >>> round(float(model.to_dense((3, 2))), 6)
        12.0
        """
        x, mask, entry_weights, modes = strip_labels(x, mask, entry_weights)
        solver = self._by_position(modes)
        with self._scope():
            return solver._fit(solver._operand(x, mask, entry_weights))._labelled(modes)

    def _by_position(self, modes: Modes | None) -> Self:
        """The solver for data that was stripped of these labels: modes are positions, and factors are aligned."""
        nonnegative, penalties = self.nonnegative, self.penalties or {}
        if isinstance(nonnegative, tuple):
            nonnegative = tuple(position_of("a mode in nonnegative", mode, modes) for mode in nonnegative)
        assert isinstance(self.fixed, tuple | dict)
        fixed: Any = tuple(position_of("a mode in fixed", mode, modes) for mode in self.fixed)
        if isinstance(self.fixed, dict):
            held = zip(positions_of("fixed", self.fixed, modes), self.fixed.values(), strict=True)
            fixed = align_fixed(dict(held), modes)
        penalties = dict(zip(positions_of("penalties", penalties, modes), penalties.values(), strict=True))
        init = init_by_position(self.init, modes)
        return self._with(init=init, nonnegative=nonnegative, fixed=fixed, penalties=penalties)

    @property
    def _is_complex(self) -> bool:
        """Whether a given factor is complex, which makes the fit so."""
        given = [self.init[0], *self.init[1]] if isinstance(self.init, tuple) else []
        given += self.fixed.values() if isinstance(self.fixed, Mapping) else []
        return any(np.iscomplexobj(each.data if isinstance(each, Labelled) else each) for each in given)

    def _operand(self, x: Any, mask: ArrayLike | None, weights: ArrayLike | None = None) -> Operand:
        operand = as_operand(
            x, mask, like=np.dtype(np.complex64) if self._is_complex else None, weights=weights
        )
        check_observed(operand)
        check_suits(as_loss(self.loss), operand)
        return operand

    def _fit(self, operand: Operand, *, learns_noise: bool = True) -> CP:
        fit = CPFit(self, operand, learns_noise=learns_noise)
        best = fit.run()
        fit.monitor.warn_unless_done()
        fit.warn_of_runaway(best)
        warn_of_cancellation(model := fit.model(best, CP))
        return model
