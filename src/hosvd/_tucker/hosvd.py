"""The higher-order SVD, classical and sequential."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, cast

import numpy as np

from hosvd._arrays.dense import check_shape
from hosvd._arrays.lazy import is_stored
from hosvd._arrays.tensor import Data, as_tensor
from hosvd._arrays.tiles import Tile
from hosvd._core.tuning import SMALL_INTERMEDIATE
from hosvd._labels.strip import strip_labels
from hosvd._linalg.sketch import Sketching
from hosvd._linalg.subspace import Accuracy
from hosvd._model.solver import Solver
from hosvd._operands.base import CompleteOperand
from hosvd._operands.blocked.out_of_core import OutOfCoreOperand
from hosvd._operands.blocked.streamed import StreamedStore
from hosvd._operands.convert import as_complete_operand
from hosvd._operands.dense.unchecked import fit_unchecked
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._runtime.convergence import warn_convergence
from hosvd._runtime.options import check_choice, check_flag, check_number
from hosvd._tucker.model import Tucker
from hosvd._tucker.projections import (
    Projection,
    check_model_fits,
    classical_hosvd,
    is_matrix,
    matrix_modes,
    projection_distance,
    sequential_hosvd,
    truncated_svd,
)
from hosvd._tucker.ranks import (
    Rank,
    check_rank,
    core_shape,
    largest_ranks,
    rank_by_position,
    rank_per_mode,
    trimmed_shape,
)
from hosvd._tucker.sparse_growth import grown_hosvd

RETRY_SHARES = (1, 1 / 4, 1 / 64, 1 / 4096)  # of the allowed squared error, for the modes to aim at


@dataclass(frozen=True, eq=False)
class HOSVD(Solver):
    """The higher-order singular value decomposition: a Tucker model from each mode's singular vectors.

    With neither `rank` nor `max_error`, the result is the full, economy-size HOSVD, which is exact. For a matrix
    it is the truncated SVD.

    Parameters
    ----------
    rank : int, sequence of int or None, or dict, optional
        One rank for all modes, or one for each, where None leaves a mode whole. A dict gives ranks by the modes'
        names or positions, and leaves the others whole. A rank above what a mode can have is clamped.
    max_error : float, optional
        The relative error to meet, with ranks chosen to suit. At least 1e-13, or 1e-5 in single precision, or
        1e-6 for sparse input. `rank` then caps the ranks; if that misses the error, the model has
        ``converged=False``.
    sequential : bool
        Truncate each mode before turning to the next, which is faster and about as accurate. The singular values
        are then those of the truncated tensors. Not for sparse input.
    method : {"auto", "exact", "sketch"}
        "exact" finds each mode's whole spectrum. "sketch" finds just the kept vectors and values, at a cost that
        follows the rank. It tests its own result, and uses the exact method for any mode where the error might be
        0.1% higher; it is not for sparse input. "auto" sketches only if `sequential`, and where that is cheaper.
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
    HOOI : A lower error at the same ranks, and data with gaps.
    DistributedHOSVD : The same model, over MPI processes.

    Notes
    -----
    A mode's rank is at most its size, and at most the product of the other sizes; ``model.rank`` says what was used.
    Where `rank` caps one mode, the others make up for it if they can, to meet `max_error`.

    For a sparse tensor of over 2²⁶ entries, not counting empty slices, the ranks grow side by side until the core
    meets `max_error`, and are then trimmed. That is refused as soon as lower bounds on the ranks show that the core
    cannot fit in memory.

    References
    ----------
    L. De Lathauwer, B. De Moor and J. Vandewalle, "A multilinear singular value decomposition", SIAM Journal on
    Matrix Analysis and Applications 21 (2000).

    N. Vannieuwenhoven, R. Vandebril and K. Meerbergen, "A new truncation strategy for the higher-order singular
    value decomposition", SIAM Journal on Scientific Computing 34 (2012), for the sequential form.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> i = np.arange(1, 41)
    >>> x = 1 / (i[:, None, None] + i[:, None] + i)
    >>> model = hosvd.HOSVD(max_error=1e-6).fit(x)
    >>> max(model.rank) < 10 and model.relative_error <= 1e-6
    True
    """

    rank: Rank | None = None
    _: KW_ONLY
    max_error: float | None = None
    sequential: bool = False
    method: Literal["auto", "exact", "sketch"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rank is not None:
            object.__setattr__(self, "rank", check_rank(self.rank))
        if self.max_error is not None:
            check_number("max_error", self.max_error, below=1)
        check_flag("sequential", self.sequential)
        check_choice("method", self.method, ("auto", "exact", "sketch"))

    def fit(self, x: Any) -> Tucker:
        """Decompose a tensor.

        Parameters
        ----------
        x : array_like or sparse array, of shape (I_1, ..., I_d)
            The tensor, real or complex, with d >= 2, in memory or on disk. It is not changed. The model keeps the
            labels of a `DataArray`, a `DataFrame` or a `Labelled`.

        Returns
        -------
        Tucker
            The model, in the precision of `x`.

        Raises
        ------
        ValueError
            If `x` has gaps or a value that is not finite, an option does not suit it, or the fit would not fit
            in memory.
        TypeError
            If `x` does not hold numbers.

        Warns
        -----
        ConvergenceWarning
            If the cap that `rank` sets keeps the model from meeting `max_error`.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> core, factors = hosvd.HOSVD((2, 2, None)).fit(np.arange(120).reshape(6, 5, 4))
        >>> core.shape, factors[0].shape
        ((2, 2, 4), (6, 2))
        """
        x, _, _, modes = strip_labels(x)
        solver = self._with(rank=rank_by_position(self.rank, modes))
        with self._scope():
            model = fit_unchecked(x, solver._fit)
            if model is None:
                model = solver._fit(solver._operand(x))
            return self._warn_unless_met(model)._labelled(modes)

    def _operand(self, x: Data) -> CompleteOperand:
        """An array on disk is checked in the pass that its first mode needs anyway."""
        if not is_stored(x) or not (tile := as_tensor(x)).is_streamed:
            return as_complete_operand(x)
        check_shape(tile.shape, "x")
        operand = OutOfCoreOperand(StreamedStore(cast(Tile, tile)), 1.0, self.sequential)
        ranks = self._ranks(operand)
        modes = operand.truncation_order(ranks) if self.sequential else [0]
        first = (matrix_modes(operand.shape, ranks) if is_matrix(operand.shape, ranks) else modes)[0]
        operand.check(first, ranks[first], self._sketching(), by_error=self.max_error is not None)
        return operand

    def _ranks(self, operand: CompleteOperand) -> list[int | None]:
        """Each mode's rank, or its cap. Options that do not suit the operand are refused, without reading it."""
        if self.sequential and not operand.shrinks_by_mode:
            raise ValueError(
                "sequential=True would make sparse x dense: leave it out for the classical HOSVD"
            )
        if self.method == "sketch" and not operand.shrinks_by_mode:
            raise ValueError(
                'method="sketch" is for dense x: leave it out, since sparse x has a method of its own'
            )
        limits = largest_ranks(operand.shape)
        ranks = rank_per_mode(limits if self.rank is None else self.rank, limits)
        if self.max_error is None:
            check_model_fits(operand, ranks)
        elif self.max_error < operand.smallest_error:
            raise ValueError(
                f"max_error={self.max_error:g} cannot be met for this {operand.dtype} input: ask for at least "
                f"{operand.smallest_error:g}, or leave it out for the full HOSVD"
            )
        return ranks

    def _fit(self, operand: CompleteOperand) -> Tucker:
        ranks, allowance, sketching = self._ranks(operand), self._allowance(operand), self._sketching()
        (core, bases, spectra), distance = self._project(operand, ranks, allowance, sketching)
        if sketching and allowance is not None and distance > allowance:
            # Near rounding, a sketch can only estimate what it leaves out. A cap may also leave no room for its error.
            (core, bases, spectra), distance = self._project(operand, ranks, allowance, None)
        if allowance is not None:
            # The modes' tails overlap, so meeting the bound on their sum leaves some of the allowance unused.
            sizes = {mode: len(basis) for mode, basis in enumerate(bases) if basis is not None}
            shape = trimmed_shape(core, sizes, allowance - distance)
            if shape != core.shape:
                core = core[tuple(map(slice, shape))]
                bases = [
                    None if b is None else b[:, :width].copy() for b, width in zip(bases, shape, strict=True)
                ]
                distance = projection_distance(operand, core, bases)
        error = operand.relative(distance)
        met = self.max_error is None or error <= self.max_error
        return Tucker._of_operand(operand, core, bases, spectra, relative_error=error, converged=met)

    def _warn_unless_met(self, model: Tucker) -> Tucker:
        if not model.converged:
            warn_convergence(
                f"max_error={self.max_error:g} is not met: at rank {model.rank} the relative error is "
                f"{model.relative_error:.3g}. Raise rank, or leave it out"
            )
        return model

    def _project(
        self,
        operand: CompleteOperand,
        ranks: list[int | None],
        allowance: float | None,
        sketching: Sketching | None,
    ) -> tuple[Projection, float]:
        """A projection and its squared distance. Where a cap overspends, the other modes make up for it."""
        # Single precision cannot give eight digits of the distance without another pass over the data. Four will do
        # where that pass would be felt, unless the distance decides whether `max_error` is met.
        digits = (
            4 if operand.epsilon > 1e-10 and allowance is None and operand.stored > SMALL_INTERMEDIATE else 8
        )
        for share in RETRY_SHARES if self.rank else [1]:
            fit = self._hosvd(operand, ranks, allowance and allowance * share, sketching)
            distance = projection_distance(operand, fit.core, fit.bases, digits)
            if not allowance or distance <= allowance or fit.core.shape == core_shape(operand.shape, ranks):
                break
            # No model of these ranks comes nearer than the tail of any one mode.
            for values, rank in zip(fit.spectra, ranks, strict=True):
                if rank is not None and rank <= len(values):
                    kept, cut = (float(part @ part) for part in np.split(values, [rank]))
                    unseen = 0 if self.sequential else operand.squared_norm * (1 - 1e-5) - kept
                    if max(cut, unseen) > allowance:
                        return fit, distance
        return fit, distance

    def _hosvd(
        self,
        operand: CompleteOperand,
        ranks: list[int | None],
        allowance: float | None,
        sketching: Sketching | None,
    ) -> Projection:
        if is_matrix(operand.shape, ranks):
            return truncated_svd(operand, ranks, allowance, sketching=sketching)
        if not operand.shrinks_by_mode and allowance is not None:
            return grown_hosvd(cast(SparseOperand, operand), ranks, allowance)
        algorithm = sequential_hosvd if self.sequential else classical_hosvd
        # Where a sketch would do, so will a Gram matrix that resolves just the leading values. That saves products in
        # double precision for single-precision data, and otherwise a second pass, which only large data feels.
        accuracy: Accuracy = "all"
        if sketching and operand.epsilon > 1e-10:
            accuracy = "kept"
        elif sketching and allowance is None and operand.stored > SMALL_INTERMEDIATE:
            accuracy = "cut"
        return algorithm(operand, ranks, allowance, accuracy, sketching=sketching)

    def _sketching(self) -> Sketching | None:
        if self.method == "sketch":
            return Sketching(always=True)
        return Sketching() if self.method == "auto" and self.sequential else None

    def _allowance(self, operand: CompleteOperand) -> float | None:
        """The squared distance that `max_error` allows, less what rounding may add."""
        if self.max_error is None:
            return None
        return (self.max_error * (1 - 1e-6) - 16 * operand.epsilon) ** 2 * operand.squared_norm
