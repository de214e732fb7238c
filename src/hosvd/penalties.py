"""Constraints and penalties on the factor of one mode, for `CPD`'s option `penalties`.

Each gives the same model for rescaled data, and combines with `nonnegative`, `fixed`, gaps and every loss. Derive your
own from `ColumnPenalty` or, if it ties the columns to each other, from `Penalty`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.linalg

from hosvd._core.isotonic import unimodal
from hosvd._core.smoothing import smoothed, smoothing_ratios
from hosvd._linalg.equations import NormalEquations
from hosvd._objectives.updates import Update
from hosvd._runtime.options import check_number
from hosvd._runtime.typing import Array, DType, Shape

__all__ = ["ColumnPenalty", "Orthogonal", "Penalty", "Smooth", "Sparse", "Unimodal"]

# Passes over the columns in one update. More bring it nearer to the exact minimum, which the next sweep moves anyway.
COLUMN_PASSES = 3
UNSEEN_CURVATURE = 0.01  # of a row that hardly anything but its prior holds, as a fraction of the mean
UNSEEN_PASSES = 12  # in place of COLUMN_PASSES, since such rows move slowly


@dataclass(frozen=True)
class Penalty(Update):
    """The base of all penalties. One replaces the step that solves a mode's normal equations, which is `solve`.

    The squared error of the rows a_i is a constant plus the sum of a_i G_i a_i^H - 2 Re(a_i b_i^H). Of the `equations`,
    `grams` holds the G_i, or just one if all rows share it; `rhs` holds the b_i; ``curvature()`` gives the diagonals of
    the G_i; and ``solve()`` gives the rows of least squares. Columns are rescaled to length 1 after each step, so a
    constraint must not depend on their scale.

    Attributes
    ----------
    nonnegative : bool
        Set by the fit if the mode must be non-negative, which `solve` and `nearest` must then respect.
    couples_rows : bool
        Whether the step needs all rows at once, as it does by default. Otherwise it may be given any block of them.
    adapts : bool
        Whether its strength follows the noise, as is assumed by default, so that a sweep may raise the objective.

    See Also
    --------
    ColumnPenalty : Simpler to derive from, for a penalty on each column alone.
    """

    couples_rows: ClassVar[bool] = True
    adapts: ClassVar[bool] = True


class ColumnPenalty(Penalty, ABC):
    """A penalty on each column alone. Derive from it, and write `column`.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> class Symmetric(hosvd.penalties.ColumnPenalty):
    ...     def column(self, target, curvature, noise):
    ...         weighted = curvature * target
    ...         return (weighted + weighted[::-1]) / (curvature + curvature[::-1])
    >>> hosvd.CPD(1, penalties={1: Symmetric()}).fit([[1, 5, 3], [2, 10, 6]]).to_dense()[0].round(6).tolist()
    [2.0, 5.0, 2.0]
    """

    @abstractmethod
    def column(self, target: Array, curvature: Array, noise: float) -> Array:
        """The column a that minimises ``sum(curvature * abs(a - target)**2)`` plus the penalty.

        `target` is the least-squares column with the others held fixed, times the component's weight. `noise` is the
        variance of the data's noise, so that ``noise / curvature`` is that of `target`. In a non-negative mode,
        negative entries of the result become zero.
        """

    def solve(self, equations: NormalEquations, previous: Array, weights: Array, noise: float) -> Array:
        return _by_columns(
            equations, previous * weights, lambda _, x, w: self._bounded(self.column(x, w, noise))
        )

    def nearest(self, factor: Array) -> Array:
        """Without noise, a soft penalty does nothing and a hard constraint projects."""
        ones, columns = np.ones(len(factor)), factor.T.astype(np.result_type(factor, float))
        return self._bounded(np.column_stack([self.column(each, ones, 0.0) for each in columns])).astype(
            factor.dtype
        )

    def _bounded(self, values: Array) -> Array:
        return super().nearest(np.asarray(values))


def _curvatures(equations: NormalEquations) -> Array:
    """A row without data has no curvature. A slight one keeps the division defined, and leaves it to the penalty."""
    curvatures = np.broadcast_to(equations.curvature(), equations.rhs.shape)
    return np.asarray(np.maximum(curvatures, 1e-9 * curvatures.max(0) + 1e-300))


def _by_columns(
    equations: NormalEquations, start: Array, column: Callable[[int, Array, Array], Array]
) -> Array:
    """Improve one column at a time, as in hierarchical ALS, by `column(its number, target, curvature)`."""
    rows, curvatures = np.array(start, np.result_type(start, float), order="C"), _curvatures(equations)
    for _ in range(COLUMN_PASSES):
        for r, curvature in enumerate(curvatures.T):
            rows[:, r] = column(r, rows[:, r] + equations.slope(rows, r) / curvature, curvature)
    return rows


@dataclass(frozen=True)
class Unimodal(ColumnPenalty):
    """Each column rises to a single peak and then falls, as an elution profile or an emission band does.

    Needs real data. Use it with `nonnegative` if the columns cannot go below zero either.

    See Also
    --------
    Smooth : For columns with any number of peaks.

    References
    ----------
    R. Bro and N. D. Sidiropoulos, "Least squares algorithms under unimodality and non-negativity constraints",
    Journal of Chemometrics 12 (1998).

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.outer([1, 2], [1, 3, 2, 4, 1])
    >>> model = hosvd.CPD(1, penalties={1: hosvd.penalties.Unimodal()}).fit(x)
    >>> model.to_dense()[0].round(3).tolist()
    [1.0, 2.5, 2.5, 4.0, 1.0]
    """

    adapts: ClassVar[bool] = False

    @property
    def signed(self) -> bool:
        return False

    def column(self, target: Array, curvature: Array, noise: float) -> Array:
        return unimodal(target, curvature, 0 if self.nonnegative else -math.inf)


@dataclass(frozen=True)
class Orthogonal(Penalty):
    """The columns are orthonormal, which also rules out components that cancel each other.

    The mode needs at least as many indices as the model has components. Together with `nonnegative`, each row has
    at most one entry that is not zero, so the components split the mode's indices into clusters.

    The columns are orthonormal with the rows of unobserved slices in them, so those rows take what that needs. With
    shrinkage they stay as near to the typical row as the data allows.

    See Also
    --------
    hosvd.HOOI : A model in which every factor is orthonormal.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.random.default_rng(0).random((6, 5, 4))
    >>> factor = hosvd.CPD(3, penalties={0: hosvd.penalties.Orthogonal()}).fit(x).factors[0]
    >>> np.allclose(factor.T @ factor, np.eye(3))
    True
    """

    adapts: ClassVar[bool] = False

    def check(self, shape: Shape, dtype: DType, mode: int) -> None:
        super().check(shape, dtype, mode)
        if shape[0] < shape[1]:
            raise ValueError(
                f"mode {mode} has {shape[0]} indices, too few for {shape[1]} Orthogonal columns: lower the rank"
            )

    def solve(self, equations: NormalEquations, previous: Array, weights: Array, noise: float) -> Array:
        if self.nonnegative:
            curvature = np.maximum(equations.curvature(), 1e-300)
            return _one_in_each_row(equations.rhs / curvature, curvature)
        starts = [previous * weights]
        if (
            unseen := equations.curvature().sum(1) < UNSEEN_CURVATURE * equations.curvature().sum(1).mean()
        ).any():
            starts.append(_completed(equations.solve(), unseen))
        passes = UNSEEN_PASSES if unseen.any() else COLUMN_PASSES
        return min((_orthogonal_rows(equations, start, passes) for start in starts), key=equations.total)

    def nearest(self, factor: Array) -> Array:
        nearest: Array = _one_in_each_row(factor, 1.0) if self.nonnegative else scipy.linalg.polar(factor)[0]
        return nearest


def _orthogonal_rows(equations: NormalEquations, rows: Array, passes: int) -> Array:
    """With orthogonal columns and one Gram matrix, only its diagonal counts, which leaves Procrustes' problem."""
    weights = np.linalg.norm(rows, axis=0)
    for _ in range(passes):
        shared = equations.shared_bound(rows)
        directions = scipy.linalg.polar(shared.rhs * weights)[0]
        weights = np.vecdot(directions.T, shared.rhs.T).real / np.maximum(shared.curvature()[0], 1e-300)
        rows = directions * weights
    return rows


def _completed(rows: Array, unseen: Array) -> Array:
    """The rows, with the shortest `unseen` ones that make the columns orthogonal, as far as there are enough of them.

    Small steps would not find those, since their effect on the columns' products is of second order.
    """
    lengths = np.maximum(np.linalg.norm(rows[~unseen], axis=0), 1e-300)
    values, vectors = np.linalg.eigh((rows[~unseen] / lengths).T.conj() @ (rows[~unseen] / lengths))
    lacking = (np.sqrt(values[-1] - values) * vectors).T.conj()[: np.count_nonzero(unseen)] * lengths
    rows[unseen] = np.eye(int(unseen.sum()), len(lacking)) @ lacking
    return rows


def _one_in_each_row(targets: Array, curvature: Array | float) -> Array:
    """Each row keeps the positive entry that gains most. A column left empty takes the row that loses least by it."""
    gains, rows = curvature * np.maximum(targets, 0) ** 2, np.arange(len(targets))
    kept = gains.argmax(1)
    for column in np.setdiff1d(np.arange(targets.shape[1]), kept):
        spare = np.bincount(kept, minlength=targets.shape[1])[kept] > 1
        kept[np.where(spare, gains[:, column] - gains[rows, kept], -np.inf).argmax()] = column
    result = np.zeros_like(targets)
    result[rows, kept] = np.maximum(targets[rows, kept], 1e-12 * np.abs(targets).max())
    return result


@dataclass(frozen=True)
class Smooth(Penalty):
    """Penalises each column's squared second differences, for evenly spaced wavelengths, times or positions.

    How much each column is smoothed is learnt from its roughness and from the noise, by restricted maximum
    likelihood. So sharp, strong peaks stay sharp, weak and noisy columns are smoothed much, and exact data not at all.

    Parameters
    ----------
    strength : float
        Multiplies the variance of the noise that the choice assumes, so more than 1 smooths more.

    Raises
    ------
    ValueError
        If `strength` is negative or not finite.

    See Also
    --------
    Unimodal : For a single peak, without smoothing it.

    References
    ----------
    P. H. C. Eilers, "A perfect smoother", Analytical Chemistry 75 (2003).

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> wave = np.sin(np.linspace(0, 3, 50))
    >>> x = np.outer(np.ones(5), wave) + 0.2 * np.random.default_rng(0).standard_normal((5, 50))
    >>> model = hosvd.CPD(1, penalties={1: hosvd.penalties.Smooth()}).fit(x)
    >>> bool(np.abs(np.diff(model.factors[1][:, 0], 2)).max() < 0.01)
    True
    """

    strength: float = 1.0

    def __post_init__(self) -> None:
        check_number("strength", self.strength)

    def _amounts(self, rows: Array, equations: NormalEquations, noise: float) -> tuple[Array, Array]:
        """The multiplier of each column's roughness, and that roughness."""
        roughness, curvatures = (
            np.linalg.norm(np.diff(rows, 2, axis=0), axis=0) ** 2,
            np.sort(_curvatures(equations), 0),
        )
        # The median among the rows that have data.
        unseen = np.count_nonzero(curvatures <= 1e-8 * curvatures[-1], 0)
        typical = curvatures[(unseen + len(rows)) // 2, np.arange(rows.shape[1])]
        return typical * smoothing_ratios(len(rows), roughness * typical, self.strength * noise), roughness

    def solve(self, equations: NormalEquations, previous: Array, weights: Array, noise: float) -> Array:
        rows = previous * weights
        amounts, _ = self._amounts(rows, equations, noise)

        def column(number: int, target: Array, curvature: Array) -> Array:
            real = smoothed(target.real, curvature, amounts[number], self.nonnegative)
            is_real = target.dtype.kind != "c"
            return real if is_real else real + 1j * smoothed(target.imag, curvature, amounts[number], False)

        return _by_columns(equations, rows, column)

    def cost(self, rows: Array, equations: NormalEquations, noise: float) -> float:
        return float(np.dot(*self._amounts(rows, equations, noise)))


@dataclass(frozen=True)
class Sparse(ColumnPenalty):
    """Penalises the sizes of a factor's entries, as the lasso does, so that those within the noise become zero.

    Parameters
    ----------
    strength : float
        Each entry is moved towards zero by this many times its standard error. At 1, about two thirds of the
        entries that are truly zero come out as zero; at 2, 95%. Exact data has no noise, and stays exact.

    Raises
    ------
    ValueError
        If `strength` is negative or not finite.

    See Also
    --------
    Orthogonal : With `nonnegative`, it leaves only one entry in each row.

    References
    ----------
    R. Tibshirani, "Regression shrinkage and selection via the lasso", Journal of the Royal Statistical
    Society B 58 (1996).

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.outer(np.ones(20), [0, 0, 3, 0, 1]) + 0.1 * np.random.default_rng(0).standard_normal((20, 5))
    >>> model = hosvd.CPD(1, penalties={1: hosvd.penalties.Sparse(3)}).fit(x)
    >>> np.flatnonzero(model.factors[1]).tolist()
    [2, 4]
    """

    strength: float = 1.0

    couples_rows: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_number("strength", self.strength)

    def column(self, target: Array, curvature: Array, noise: float) -> Array:
        threshold = self.strength * np.sqrt(noise / curvature)
        return np.asarray(np.sign(target) * np.maximum(np.abs(target) - threshold, 0))

    def cost(self, rows: Array, equations: NormalEquations, noise: float) -> float:
        return 2 * self.strength * float(np.sum(np.sqrt(noise * equations.curvature()) * np.abs(rows)))
