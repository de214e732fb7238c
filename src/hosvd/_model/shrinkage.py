"""What a fit of data with gaps learnt about the rows of its factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hosvd._objectives.prior import RowPrior
from hosvd._operands.arrays import as_array, read_only
from hosvd._runtime.typing import Array


@dataclass(frozen=True, eq=False, repr=False)
class Shrinkage:
    """The noise, and the prior of each mode's rows, that a fit with ``shrink=True`` learnt.

    `project` uses it to place new slices of which little is observed. Its arrays are on the scale of the model's
    factors. A mode that was fixed or left whole has no prior, and gets empty arrays.

    Attributes
    ----------
    noise : float
        The standard deviation of the noise in an entry of average weight, in the data's units. NaN for Poisson's loss.
    means : tuple of ndarray of shape (rank,)
        Each mode's typical row, which is what a slice with nothing observed gets.
    covariances : tuple of ndarray of shape (rank, rank)
        How each mode's rows vary around it.
    variances : tuple of ndarray of shape (I_n, rank)
        For a CP model by least squares or Huber's loss, the posterior variance of each entry of each factor.
        Like all mean-field variances, these are too small where components are alike. Otherwise empty.

    See Also
    --------
    CPD, HOOI : The solvers that learn it.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> rng = np.random.default_rng(0)
    >>> x = np.outer(rng.random(60), rng.random(50)) + 0.1 * rng.standard_normal((60, 50))
    >>> round(hosvd.CPD(1).fit(x, mask=rng.random(x.shape) < 0.5).shrinkage.noise, 2)
    0.1
    """

    noise: float
    means: tuple[Array, ...]
    covariances: tuple[Array, ...]
    variances: tuple[Array, ...]

    def __post_init__(self) -> None:
        for name in "means", "covariances", "variances":
            self.__dict__[name] = tuple(read_only(as_array(array, name)) for array in getattr(self, name))

    def __repr__(self) -> str:
        return f"Shrinkage(noise={self.noise:.4g})"

    @classmethod
    def _of(
        cls, noise: float, priors: Mapping[int, RowPrior], order: int, variances: Sequence[Array] = ()
    ) -> "Shrinkage":
        means, covariances = zip(
            *(priors.get(mode, (np.empty(0),) * 2) for mode in range(order)), strict=True
        )
        return cls(noise, means, covariances, tuple(variances) or (np.empty(0),) * order)

    def _prior(self, mode: int) -> RowPrior | None:
        return RowPrior(self.means[mode], self.covariances[mode]) if self.means[mode].size else None

    def _cut(self, ranks: Sequence[int]) -> "Shrinkage":
        """The shrinkage of a Tucker model whose factors are cut to their leading `ranks` columns."""
        priors = {
            mode: prior.transformed(np.eye(len(prior.mean), rank))
            for mode, rank in enumerate(ranks)
            if (prior := self._prior(mode))
        }
        return self._of(self.noise, priors, len(ranks))

    def _check(self, factors: Sequence[Array]) -> None:
        for factor, *arrays in zip(factors, self.means, self.covariances, self.variances, strict=True):
            shapes = factor.shape[1:], factor.shape[1:] * 2, factor.shape
            if any(array.shape not in (shape, (0,)) for array, shape in zip(arrays, shapes, strict=True)):
                raise ValueError(f"shrinkage does not fit a factor of shape {factor.shape}")

    def _arrays(self) -> dict[str, Array]:
        parts = {"prior_mean": self.means, "prior_covariance": self.covariances, "variances": self.variances}
        return {"noise": np.array(self.noise)} | {
            f"{name}_{mode}": array for name, arrays in parts.items() for mode, array in enumerate(arrays)
        }

    @classmethod
    def _from_arrays(cls, arrays: Mapping[str, Array], order: int) -> "Shrinkage":
        means, covariances, variances = (
            tuple(arrays[f"{name}_{mode}"] for mode in range(order))
            for name in ("prior_mean", "prior_covariance", "variances")
        )
        return cls(float(arrays["noise"]), means, covariances, variances)
