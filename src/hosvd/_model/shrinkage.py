"""What a fit of data with gaps learnt about the rows of its factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hosvd._arrays.dense import as_array, read_only
from hosvd._objectives.prior import RowPrior
from hosvd._runtime.typing import Array

# The attributes that have an array for each mode, and what a model file calls those.
STORED = {
    "means": "prior_mean",
    "covariances": "prior_covariance",
    "variances": "variances",
    "slice_noise": "slice_noise",
}


@dataclass(frozen=True, eq=False, repr=False)
class Shrinkage:
    """The noise, and the prior of each mode's rows, that a fit with ``shrink=True`` learnt.

    `project` uses it to place new slices of which little is observed. Its arrays are on the scale of the model's
    factors. A mode that was fixed or left whole has no prior, and gets empty arrays.

    Attributes
    ----------
    noise : float
        The standard deviation of the noise in an entry of average weight, in the data's units; where slices differ,
        that of a typical one. For a loss that is not additive it is the root of the dispersion, or NaN if that is
        known.
    means : tuple of ndarray of shape (rank,)
        Each mode's typical row, which is what a slice with nothing observed gets.
    covariances : tuple of ndarray of shape (rank, rank)
        How each mode's rows vary around it.
    variances : tuple of ndarray of shape (I_n, rank)
        For a CP model, the posterior variance of each entry of each factor. Like all mean-field variances, these are
        too small where components are alike. Empty for a Tucker model, and for rare counts.
    slice_noise : tuple of ndarray of shape (I_n,)
        The factor by which each slice's noise was taken to exceed `noise`. Empty for a mode whose slices are alike.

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
    slice_noise: tuple[Array, ...] = ()

    def __post_init__(self) -> None:
        self.__dict__.update(slice_noise=self.slice_noise or (np.empty(0),) * len(self.means))
        for name in STORED:
            self.__dict__[name] = tuple(read_only(as_array(array, name)) for array in getattr(self, name))

    def __repr__(self) -> str:
        return f"Shrinkage(noise={self.noise:.4g})"

    @classmethod
    def _of(
        cls,
        noise: float,
        priors: Mapping[int, RowPrior],
        order: int,
        variances: Sequence[Array] = (),
        levels: Sequence[Array | None] = (),
    ) -> "Shrinkage":
        none = np.empty(0)
        means, covariances = zip(*(priors.get(mode, (none, none)) for mode in range(order)), strict=True)
        return cls(
            noise,
            means,
            covariances,
            tuple(variances) or (none,) * order,
            tuple(none if each is None else each for each in levels),
        )

    def _prior(self, mode: int) -> RowPrior | None:
        return RowPrior(self.means[mode], self.covariances[mode]) if self.means[mode].size else None

    def _variance(self, scale: float) -> float:
        """That of the noise in the data times `scale`, but never zero."""
        return max(self.noise * scale, 1e-30) ** 2

    def _cut(self, ranks: Sequence[int]) -> "Shrinkage":
        """The shrinkage of a Tucker model whose factors are cut to their leading `ranks` columns."""
        known = {mode: prior for mode in range(len(ranks)) if (prior := self._prior(mode))}
        priors = {
            mode: prior.transformed(np.eye(len(prior.mean), ranks[mode])) for mode, prior in known.items()
        }
        return self._of(self.noise, priors, len(ranks), levels=self.slice_noise)

    def _check(self, factors: Sequence[Array]) -> None:
        for factor, *arrays in zip(
            factors, self.means, self.covariances, self.variances, self.slice_noise, strict=True
        ):
            shapes = factor.shape[1:], factor.shape[1:] * 2, factor.shape, factor.shape[:1]
            if any(array.shape not in (shape, (0,)) for array, shape in zip(arrays, shapes, strict=True)):
                raise ValueError(f"shrinkage does not fit a factor of shape {factor.shape}")

    def _arrays(self) -> dict[str, Array]:
        """A file has no `slice_noise` for a mode whose slices are alike."""
        return {"noise": np.array(self.noise)} | {
            f"{stem}_{mode}": array
            for name, stem in STORED.items()
            for mode, array in enumerate(getattr(self, name))
            if array.size or name != "slice_noise"
        }

    @classmethod
    def _from_arrays(cls, arrays: Mapping[str, Array]) -> "Shrinkage":
        modes = range(sum(name.startswith(STORED["means"]) for name in arrays))
        arrays = {f"slice_noise_{mode}": np.empty(0) for mode in modes} | dict(arrays)
        parts = {name: tuple(arrays[f"{stem}_{mode}"] for mode in modes) for name, stem in STORED.items()}
        return cls(float(arrays["noise"]), **parts)
