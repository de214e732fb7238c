"""The one cache for values that are computed from factor matrices."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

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
        for mode, factor in sources.items():
            if factors[mode] is not factor:
                return None
        return value

    def store(
        self, sources: Mapping[int, Array], compute: Callable[[], Value], key: Hashable = None
    ) -> Value:
        """Keep `compute()`, which depends on these factors, by mode. The old value is freed first."""
        self._entries.pop(key, None)
        value = compute()
        for array in (*sources.values(), *(value if isinstance(value, tuple) else [value])):
            while isinstance(array, np.ndarray):  # and any array of which it is a view
                array.setflags(write=False)
                array = array.base
        self._entries[key] = sources, value
        return value

    def derived(self, factors: Bases, mode: int, compute: Callable[[Array], Value]) -> Value:
        """`compute(factors[mode])`, which runs once for each new factor of the mode."""
        factor: Any = factors[mode]
        sources, value = self._entries.get(mode, ({}, factor))
        if sources.get(mode) is factor:
            return value
        return self.store({mode: factor}, lambda: compute(factor), mode)

    def of_all(self, arrays: Sequence[Array], compute: Callable[[], Value], key: Hashable) -> Value:
        """`compute()`, which runs again whenever one of the `arrays` is new."""
        known = self.lookup(arrays, (key, len(arrays)))
        return self.store(dict(enumerate(arrays)), compute, (key, len(arrays))) if known is None else known
