"""The scales on which models see the data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hosvd._arrays.regions import other_modes
from hosvd._runtime.typing import Array
from hosvd._studies.arrays import mean_of_seen

FEWEST_FOR_A_SIZE = 10  # A slice with fewer values could seem to have no spread.


class View(NamedTuple):
    """``(x**power - mean) / size`` in single precision. The power 0 stands for ``log(x + shift)``.

    Each slice of the `mode` has its own mean and size, and with -1 the whole tensor has one. With None there are none.
    """

    power: float
    shift: float = 0
    mode: int | None = None
    mean: Array = np.zeros(())
    size: Array = np.ones(())

    def learnt(self, x: Array, seen: Array) -> "View":
        """With the means and sizes of the `seen` entries alone, since they would give held-out ones away."""
        if self.mode is None:
            return self
        x, rest = self._bent(np.where(seen, x, np.nan)), other_modes(x.ndim, self.mode)
        mean, counts = mean_of_seen(x, rest, float(np.nanmean(x))), seen.sum(rest, keepdims=True)
        variances = mean_of_seen((x - mean) ** 2, rest, 0)
        varies = (counts >= FEWEST_FOR_A_SIZE) & (variances > 1e-24 * mean**2)
        if 2 * counts[varies].sum() < counts.sum():
            return self._replace(mean=mean, size=np.array(np.nanstd(x) or 1))
        typical = np.exp(np.average(np.log(variances[varies]), weights=counts[varies]))
        return self._replace(mean=mean, size=np.sqrt(np.where(varies, variances, typical)))

    def of(self, x: Array) -> Array:
        return np.asarray((self._bent(x) - self.mean) / self.size, np.float32)

    def undone(self, seen_as: Array) -> Array:
        values: Array = seen_as * self.size + self.mean
        if not self.power:
            # The data is at most 1, and an error in the exponent must not run far beyond that.
            return np.exp(np.minimum(values, 1)) - self.shift
        return values if self.power == 1 else np.maximum(values, 0) ** (1 / self.power)

    def _bent(self, x: Array) -> Array:
        return x**self.power if self.power else np.log(x + self.shift)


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
    """In the mode whose slices have the least spread, in the geometric mean.

    If variables have units or offsets of their own, that is theirs.
    """
    seen = ~np.isnan(x)
    choices = (view._replace(mode=mode).learnt(x, seen) for mode in range(-1, x.ndim))
    return min(
        choices, key=lambda each: round(np.broadcast_to(np.log(each.size), x.shape).mean(where=seen), 9)
    )
