"""The CP solver."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hosvd._cp.als import ALS, ANNEALED_RIDGES, Steps
from hosvd._cp.components import Components, congruences, with_unit_columns
from hosvd._cp.compression import compressed_starts
from hosvd._cp.constraints import Constraints, check_init_fits, freeze_fixed, freeze_init, freeze_modes
from hosvd._cp.diagnostics import kruskal_condition
from hosvd._cp.model import CP
from hosvd._cp.race import race
from hosvd._cp.starts import random_start, svd_start
from hosvd._model.solver import IterativeSolver
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand
from hosvd._operands.observed.masked import MaskedOperand
from hosvd._runtime.convergence import negligible_error, warn_convergence
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_choice, check_count, make_generator
from hosvd._runtime.typing import Array, Seed, Shape

MOST_TRIALS = 8  # starts raced on the data, where the core cannot stand in for it
TRIAL_WORK = 2e8  # multiplications per sweep that all of them together may take
SCARCE = 6  # observed values for each unknown, below which most starts end in a poor minimum
RUNAWAY = 100  # how many times larger than the observed values a sound model's are at most, on average
CANCELLING = -0.9  # the cosine between two components below which they mostly cancel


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
        elif not self.fixed and (occupied := operand.without_empty_slices()):
            return self._fit_occupied(operand.shape, *occupied)
        systems = max(operand.shape) if isinstance(operand, MaskedOperand) else len(operand.shape) ** 2
        check_fits("the factors", (4, sum(operand.shape), self.rank), operand.dtype, "choose a smaller rank")
        check_fits("the normal equations", (systems, self.rank, self.rank), float, "choose a smaller rank")
        constraints = Constraints.resolve(operand, self.rank, self.nonnegative, self.fixed, self.init)  # type: ignore[arg-type]
        als = ALS(operand, constraints.nonnegative, frozenset(constraints.fixed))
        starts = map(constraints.impose, self._starts(operand, constraints))
        entrants = [self._steps(als, start, place) for place, start in enumerate(starts)]
        steps = race(entrants, operand.epsilon, self.max_iter)
        del entrants
        monitor = self._monitor(operand.dtype)
        for _ in monitor:
            fit, error = next(steps)
            monitor.record(error)
        if als.has_few_digits(error):
            monitor.history[-1] = operand.relative(als.distance(fit))
        monitor.warn_unless_done()
        if isinstance(operand, MaskedOperand) and monitor.history[-1] > operand.epsilon**0.5:
            _warn_of_runaway(operand, fit)
        weights, factors = constraints.finish(fit, self.rank)
        model = CP(
            operand.unscale(weights).astype(factors[0].real.dtype),
            tuple(factors),
            nonnegative=tuple(sorted(constraints.nonnegative)),
            relative_error=monitor.history[-1],
            converged=monitor.converged,
            history=np.array(monitor.history),
        )
        warn_of_cancellation(model)
        return model

    def _steps(self, als: ALS, start: Components, place: int) -> Steps:
        operand = als.operand
        if self.method == "als":
            return als.steps(start)
        if place and _is_scarce(operand, self.rank):
            return als.accelerated_steps(start, self.tol, ANNEALED_RIDGES)
        given = not place and isinstance(self.init, tuple) and isinstance(operand, MaskedOperand)
        if given and operand.relative(als.distance(start)) < 1:  # a ridge would undo an earlier fit's work
            return als.accelerated_steps(start, self.tol, ())
        return als.accelerated_steps(start, self.tol)

    def _fit_occupied(self, shape: Shape, operand: Operand, indices: list[Array]) -> CP:
        """An empty slice's best factor row is zero."""
        check_fits("the factors", (sum(shape), self.rank), operand.dtype, "choose a smaller rank")
        model = self._fit(operand)
        factors = [np.zeros((size, self.rank), operand.dtype) for size in shape]
        for factor, rows, known in zip(factors, indices, model.factors, strict=True):
            factor[rows] = known
        return replace(model, factors=tuple(factors))

    def _starts(self, operand: Operand, constraints: Constraints) -> list[Components]:
        rng = make_generator(self.rng)
        warm = isinstance(self.init, tuple)
        wanted = self.starts or (1 if self.method == "als" or (warm and not constraints.fixed) else None)
        first = None
        if warm:
            weights, factors = with_unit_columns(self.init[1], operand.dtype, self.init[0])
            weights = weights * operand.scale
            first = Components(weights if 0 < weights.max() < 1e6 else np.ones(self.rank), factors)
        elif self.init == "random":
            first = random_start(operand, self.rank, rng, constraints.nonnegative)
        elif self.init == "svd" or self.method == "als":
            first = svd_start(operand, self.rank, rng)

        found = [] if first is None else [first]
        if self.method == "auto":
            plain = not constraints.nonnegative and not isinstance(operand, MaskedOperand)
            searched = not constraints.fixed and (plain or not warm or wanted != 1)
            minima = compressed_starts(operand, self.rank, rng, first, wanted) if searched else []
            if minima and plain:
                return minima + found if warm else minima
            found = (found + minima if warm else minima + found)[:wanted] or [
                svd_start(operand, self.rank, rng)
            ]
            most = MOST_TRIALS * (2 if _is_scarce(operand, self.rank) else 1)
            wanted = wanted or int(np.clip(TRIAL_WORK / (operand.stored * self.rank), 2, most))
        more = range(len(found), wanted or 1)
        return found + [random_start(operand, self.rank, rng, constraints.nonnegative) for _ in more]


def _is_scarce(operand: Operand, rank: int) -> bool:
    unknowns = rank * sum(operand.shape)
    return isinstance(operand, MaskedOperand) and operand.observed_share * operand.stored < SCARCE * unknowns


def _warn_of_runaway(operand: MaskedOperand, fit: Components) -> None:
    """A component may grow without bound where nothing is observed, which the error does not show."""
    squares = fit.weights @ congruences(fit.factors, fit.factors).real @ fit.weights
    if squares * operand.observed_share > RUNAWAY**2 * operand.squared_norm:
        warn_convergence(
            f"the model's values in the gaps are over {RUNAWAY} times the size of the observed ones, a sign that "
            "too few are observed to hold it in place: do not trust them, and try a lower rank or more starts"
        )


def warn_of_cancellation(model: CP) -> None:
    """Where no best model of a rank exists, a fit's components grow without bound in opposite directions."""
    weights, factors = with_unit_columns(model.factors, model.dtype, model.weights)
    matter: Array = weights > 1e-4 * weights.max()
    cosines = congruences(factors, factors).real * np.outer(matter, matter)
    first, second = sorted(map(int, np.unravel_index(cosines.argmin(), cosines.shape)))
    if cosines.min() < CANCELLING and not _is_exact_and_unique(model):
        warn_convergence(
            f"components {first} and {second} largely cancel each other (cosine {cosines.min():.4f}), a sign that "
            f"they are diverging because the data has no best model of rank {model.rank}: do not interpret "
            "them, and try a lower rank or nonnegative=True"
        )


def _is_exact_and_unique(model: CP) -> bool:
    """Then the components are the data's own, however much they cancel."""
    try:
        return model.relative_error <= negligible_error(model.dtype) and kruskal_condition(model).holds
    except ValueError:  # too many subsets of columns to tell
        return False
