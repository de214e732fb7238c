"""Constraints and penalties on the factor of one mode, for `CPD`'s option `penalties`.

Each gives the same model for rescaled data, and combines with `nonnegative`, `fixed`, gaps and Huber's loss.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.linalg

from hosvd._core.isotonic import unimodal
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.smoothing import smoothed, smoothing_ratio
from hosvd._objectives.updates import COLUMN_PASSES, ColumnUpdate, Update
from hosvd._runtime.options import check_number
from hosvd._runtime.typing import Array, DType, Shape

__all__ = ["Orthogonal", "Smooth", "Sparse", "Unimodal"]


@dataclass(frozen=True)
class Unimodal(ColumnUpdate):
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

    couples_rows: ClassVar[bool] = True

    @property
    def signed(self) -> bool:
        return False

    def column(self, target: Array, curvature: Array, present: Array, noise: float) -> Array:
        return unimodal(target, curvature, 0 if self.nonnegative else -math.inf)

    def nearest(self, factor: Array) -> Array:
        columns = [self.column(column, np.ones(len(factor)), column, 0) for column in factor.T.astype(float)]
        return np.column_stack(columns).astype(factor.dtype)


@dataclass(frozen=True)
class Orthogonal(Update):
    """The columns are orthonormal, which also rules out components that cancel each other.

    The mode needs at least as many indices as the model has components. Together with `nonnegative`, each row has
    at most one entry that is not zero, so the components split the mode's indices into clusters.

    A slice with nothing observed gets the mean of the other rows, or zeros without shrinkage, and the columns are
    orthonormal with that row in them. With `nonnegative`, it joins one cluster instead.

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

    couples_rows: ClassVar[bool] = True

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
        rows = previous * weights
        for _ in range(COLUMN_PASSES):
            # With orthogonal columns and one Gram matrix, only its diagonal counts, which leaves Procrustes' problem.
            shared = equations.shared_bound(rows)
            directions = scipy.linalg.polar(self._tied(shared.rhs * weights, equations))[0]
            weights = np.vecdot(directions.T, shared.rhs.T).real / np.maximum(shared.curvature()[0], 1e-300)
            rows = directions * weights
        return rows

    def _tied(self, rows: Array, equations: NormalEquations) -> Array:
        """The nearest rows among which each unseen one is the mean of the others or, without a prior, zero.

        Left free, those rows would grow to whatever makes the columns orthogonal. The polar factor keeps the tie,
        since it only mixes columns.
        """
        if unseen := list(self.unseen):
            has_prior, mean = equations.curvature()[unseen].any(), rows.mean(0)
            rows = rows + has_prior * (mean - np.delete(rows, unseen, 0).mean(0))
            rows[unseen] = has_prior * mean
        return rows

    def nearest(self, factor: Array) -> Array:
        nearest: Array = _one_in_each_row(factor, 1.0) if self.nonnegative else scipy.linalg.polar(factor)[0]
        return nearest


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
class Smooth(ColumnUpdate):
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

    couples_rows: ClassVar[bool] = True
    adapts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_number("strength", self.strength)

    def _amount(self, column: Array, curvature: Array, noise: float) -> tuple[float, float]:
        """The multiplier of a column's roughness, and that roughness."""
        roughness, typical = float(np.linalg.norm(np.diff(column, 2)) ** 2), float(curvature.mean())
        return typical * smoothing_ratio(len(column), roughness * typical, self.strength * noise), roughness

    def column(self, target: Array, curvature: Array, present: Array, noise: float) -> Array:
        return smoothed(target, curvature, self._amount(present, curvature, noise)[0], self.nonnegative)

    def cost(self, rows: Array, equations: NormalEquations, noise: float) -> float:
        columns = zip(rows.T, equations.curvature().T, strict=True)
        return sum(math.prod(self._amount(column, curvature, noise)) for column, curvature in columns)


@dataclass(frozen=True)
class Sparse(ColumnUpdate):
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

    adapts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_number("strength", self.strength)

    def column(self, target: Array, curvature: Array, present: Array, noise: float) -> Array:
        target, threshold = self.nearest(target), self.strength * np.sqrt(noise / curvature)
        return np.asarray(np.sign(target) * np.maximum(np.abs(target) - threshold, 0))

    def cost(self, rows: Array, equations: NormalEquations, noise: float) -> float:
        return 2 * self.strength * float(np.sum(np.sqrt(noise * equations.curvature()) * np.abs(rows)))
