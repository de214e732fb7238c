"""The scales on which models see the data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hosvd._runtime.typing import Array
from hosvd._studies.arrays import mean_of_seen, other_modes

FEWEST_FOR_A_SIZE = 10  # A slice with fewer values could seem to have no spread.


class View(NamedTuple):
    """``(x**power - mean) / size`` in single precision. The power 0 stands for ``log(x + shift)``."""

    power: float
    shift: float = 0
    mean: Array = np.zeros(())
    size: Array = np.ones(())

    @property
    def is_standardised(self) -> bool:
        return bool(self.mean.ndim)

    def bent(self, x: Array) -> Array:
        return x**self.power if self.power else np.log(x + self.shift)

    def of(self, x: Array) -> Array:
        return np.asarray((self.bent(x) - self.mean) / self.size, np.float32)

    def undone(self, seen_as: Array) -> Array:
        values: Array = seen_as * self.size + self.mean
        if (
            not self.power
        ):  # The data is at most 1, and an error in the exponent must not run far beyond that.
            return np.exp(np.minimum(values, 1)) - self.shift
        return values if self.power == 1 else np.maximum(values, 0) ** (1 / self.power)


def views(x: Array) -> Iterator[View]:
    """The data, and its square roots if none is negative, which even out noise that grows with the level.

    Both come with and without standardised slices. If most values are far below their mean, logarithms are tried too.
    """
    known = x[~np.isnan(x)]
    for power in (1, 0.5) if known.min() >= 0 else (1,):
        yield from (View(power), standardised(x, View(power)))
    if known.min() >= 0 and known.mean() > 3 * np.median(known):
        yield standardised(x, View(0, known[known > 0].min() if known.min() == 0 else 0))


def standardised(x: Array, view: View) -> View:
    """With each slice of one mode centred and scaled. If variables have units or offsets of their own, it is theirs.

    That is the mode whose slices have the least spread, in the geometric mean.
    """
    x, seen = view.bent(x), ~np.isnan(x)
    overall, least = mean_of_seen(x, other_modes(x.ndim), 0), np.inf
    best = view._replace(mean=overall)
    for mode in range(x.ndim):
        rest = other_modes(x.ndim, mode)
        mean, counts = mean_of_seen(x, rest, overall.item()), seen.sum(rest, keepdims=True)
        variances = mean_of_seen((x - mean) ** 2, rest, 0)
        varies = (counts >= FEWEST_FOR_A_SIZE) & (variances > 1e-24 * mean**2)
        if 2 * counts[varies].sum() < counts.sum():
            continue
        if (typical := np.average(np.log(variances[varies]), weights=counts[varies])) < least:
            sizes = np.sqrt(np.where(varies, variances, np.exp(typical)))
            least, best = typical, view._replace(mean=mean, size=sizes)
    return best
