"""The one cache for values that are computed from factor matrices."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from hosvd._runtime.typing import Array, Bases

Value = TypeVar("Value")


class FactorCache(Generic[Value]):
    """Keeps one value under each key, for as long as the factors that it came from are passed again.

    Factors are recognised by identity, since comparing their entries would cost as much as some of the
    values save. That is only sound if they never change, so the cache makes them read-only: an update that
    writes to one in place raises instead of getting a stale result.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Mapping[int, Array], Value]] = {}

    def lookup(self, factors: Bases, key: Hashable = None) -> Value | None:
        """The value under `key`, unless a mode that it depends on has another factor by now."""
        sources, value = self._entries.get(key, ({}, None))
        return value if all(factors[mode] is factor for mode, factor in sources.items()) else None

    def store(
        self, sources: Mapping[int, Array], compute: Callable[[], Value], key: Hashable = None
    ) -> Value:
        """Keep `compute()`, which depends on these factors, by mode. The old value is freed first."""
        self._entries.pop(key, None)
        value = compute()
        for array in (*sources.values(), *(value if isinstance(value, tuple) else [value])):
            _freeze(array)
        self._entries[key] = sources, value
        return value

    def derived(
        self,
        factors: Bases,
        mode: int,
        compute: Callable[[Array], Value],
        variances: Sequence[Array] | None = None,
    ) -> Value:
        """`compute(factors[mode])`, which runs once for each new factor of the mode, or new `variances` of it."""
        given, key = [factors[mode], variances[mode] if variances else None], (mode, not variances)
        if (known := self.lookup(given, key)) is not None:
            return known
        sources = {place: array for place, array in enumerate(given) if array is not None}
        return self.store(sources, lambda: compute(sources[0]), key)


def _freeze(array: object) -> None:
    """Make an array read-only, and so too any array of which it is a view."""
    while isinstance(array, np.ndarray):
        array.setflags(write=False)
        array = array.base
