"""The CP solver."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hosvd._cp.constraints import Constraints, check_init_fits, freeze_fixed, freeze_init, freeze_modes
from hosvd._cp.driver import Driver
from hosvd._cp.model import CP
from hosvd._cp.starts import Starts
from hosvd._cp.warnings import warn_of_cancellation, warn_of_runaway
from hosvd._model.solver import IterativeSolver
from hosvd._objectives.squares import SquaredError
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_choice, check_count, make_generator
from hosvd._runtime.typing import Seed

MANY_SLICES = 10_000  # up to here, empty slices cost nothing, and a random start is that of the dense tensor


@dataclass(frozen=True, eq=False)
class CPD(IterativeSolver):
    """The canonical polyadic decomposition (CP, PARAFAC): a tensor as a sum of `rank` outer products.

    Attributes:
        rank: The number of components. It may exceed any dimension, and the true rank.
        method: "auto" compresses the tensor, searches the small core from an algebraic start and random ones
            by damped Gauss-Newton, and polishes the best on the data by ALS with momentum. "als" is plain
            alternating least squares on the whole tensor.
        init: The first start: a model, a pair `(weights, factors)`, "svd" or "random". By default it is
            algebraic for "auto" and "svd" for "als".
        starts: How many starts to try; all but the first are random. By default "auto" goes on until they
            agree, or with gaps or constraints races 2 to 16. "als", and any fit from a given model with no
            mode fixed, tries one.
        nonnegative: True, or the modes whose factors must be non-negative.
        fixed: Modes whose factors stay as they are in `init`, or a dict from modes to their factors.
        rng: A seed or a `numpy.random.Generator`; None draws a fresh seed.
        max_iter: The most sweeps over the data from the chosen start. Stopping there gives a
            `ConvergenceWarning`.
        tol: Stop once a sweep lowers the error by no more than this share of it; 0 runs all `max_iter`.
        callback: Called as `callback(iteration, relative_error)` after each of those sweeps. Returning
            True stops the fit.
        threads: The number of threads; by default, all that this process may use.
        progress: Show a progress bar.

    Examples:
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
    nonnegative: bool | int | Sequence[int] = False
    fixed: int | Sequence[int] | Mapping[int, ArrayLike] | None = None
    rng: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("method", self.method, ("auto", "als"))
        if self.starts is not None:
            check_count("starts", self.starts)
        make_generator(self.rng)
        rank = check_count("rank", self.rank)
        init = freeze_init(self.init, rank)
        everywhere = isinstance(self.nonnegative, bool | np.bool_)
        nonnegative = bool(self.nonnegative) if everywhere else freeze_modes("nonnegative", self.nonnegative)
        self.__dict__.update(
            rank=rank, init=init, nonnegative=nonnegative, fixed=freeze_fixed(self.fixed, init)
        )

    def fit(self, x: Any, mask: ArrayLike | None = None) -> CP:
        """Decompose a tensor.

        Args:
            x: A dense or sparse tensor with at least 2 modes. It is not changed.
            mask: For dense `x`, true where it is observed. A `numpy.ma` mask counts too. Hidden values
                play no part, and may be NaN.

        Returns:
            The model. A `ConvergenceWarning` also names components that cancel each other.
        """
        with self._scope():
            return self._fit(self._operand(x, mask))

    def _operand(self, x: Any, mask: ArrayLike | None) -> Operand:
        """Complex if the data or any given factor is."""
        given = [self.init[0], *self.init[1]] if isinstance(self.init, tuple) else []
        given += self.fixed.values() if isinstance(self.fixed, Mapping) else []
        like = np.dtype(np.complex64) if any(map(np.iscomplexobj, given)) else None
        return as_operand(x, mask, like=like)

    def _fit(self, operand: Operand) -> CP:
        if isinstance(self.init, tuple):
            check_init_fits(self.init, operand.shape)
        elif isinstance(operand, SparseOperand) and not self.fixed and _is_mostly_empty(operand):
            return self._fit_occupied(operand)
        remedy = "choose a smaller rank"
        check_fits("the factors", (sum(operand.shape), self.rank), operand.dtype, remedy, copies=4)
        check_fits("the normal equations", (self.rank,) * 2, float, remedy, copies=len(operand.shape) ** 2)
        constraints = Constraints.resolve(operand, self.rank, self.nonnegative, self.fixed, self.init)
        auto, monitor = self.method == "auto", self._monitor(operand.dtype)
        starts = Starts(operand, self.rank, constraints, make_generator(self.rng))
        driver = Driver(
            SquaredError(operand, constraints.updates, bool(constraints.nonnegative)),
            auto,
            self.tol,
            self.max_iter,
        )
        fit = driver.fit(
            starts.choose(self.init, self.starts, search=auto), monitor, resumed=isinstance(self.init, tuple)
        )
        monitor.warn_unless_done()
        warn_of_runaway(operand, fit, monitor.history[-1])
        model = CP._of_fit(
            operand,
            constraints.finish(fit, self.rank),
            monitor,
            nonnegative=tuple(sorted(constraints.nonnegative)),
        )
        warn_of_cancellation(model)
        return model

    def _fit_occupied(self, operand: SparseOperand) -> CP:
        """Fit the tensor without its empty slices, whose best factor rows are zero."""
        check_fits("the factors", (sum(operand.shape), self.rank), operand.dtype, "choose a smaller rank")
        model = self._fit(SparseOperand(operand.tensor.closed_up(), operand.dtype, operand.scale))
        factors = [np.zeros((size, self.rank), operand.dtype) for size in operand.shape]
        for factor, rows, known in zip(factors, operand.tensor.occupied, model.factors, strict=True):
            factor[rows] = known
        return replace(model, factors=tuple(factors))


def _is_mostly_empty(operand: SparseOperand) -> bool:
    occupied = sum(operand.tensor.entries.sizes)
    return occupied > 0 and sum(operand.shape) >= max(MANY_SLICES, 2 * occupied)
