"""Short marks by which a checkpoint knows the data and the options of its fit."""

import functools
import hashlib
import numbers
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from hosvd._operands.base import Operand
from hosvd._runtime.typing import Array

PROBES = 4
# Sums count as the same within this power of the precision: 4e-10 in double, and 7e-5 in single.
ROUNDING_POWER = 0.6


def fingerprint(data: Operand | Array) -> tuple[str, float, list[Array]]:
    """What must be equal, then a relative tolerance and sums that must be within it.

    An operand's sums are its products with a few random tensors of rank 1. A change of any entry, gap or weight moves
    them, but the number of threads or processes does so only by rounding.
    """
    if not isinstance(data, Operand):
        return digest(data), 0.0, []
    rng, total = np.random.default_rng(0), None
    probes = [rng.standard_normal((size, PROBES)).astype(data.dtype) for size in data.shape]
    for rows in data.row_blocks(0, PROBES):
        if len((equations := data.normal_equations(probes, 0, rows)).rhs):
            block = equations.for_scales(probes[0][rows])
            total = block if total is None else total + block
    total = data.collectives.total(total)
    assert total is not None
    # The scale is a power of two, which rounding may pick differently. Logarithms keep the norm from overflowing.
    norm = np.sqrt(data.squared_norm) or 1.0
    size = np.array([1.0, (np.log(norm) - np.log(data.scale)) / 10])
    exact = digest((data.shape, data.dtype.name, data.observed))
    return exact, data.epsilon**ROUNDING_POWER, [total.rhs / norm, total.grams, size]


def is_same_data(saved: Sequence[Any], own: Sequence[Any]) -> bool:
    """Compare two lists of fingerprints."""
    return [each[0] for each in saved] == [each[0] for each in own] and all(
        np.linalg.norm(old - new) <= tolerance * np.linalg.norm(new)
        for (_, _, olds), (_, tolerance, news) in zip(saved, own, strict=True)
        for old, new in zip(olds, news, strict=True)
    )


def digest(value: Any) -> str:
    """A hash that is the same in every run. An object, such as a loss, counts by its class and public attributes."""
    return hashlib.sha256(repr(_plain(value, 3)).encode()).hexdigest()


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | bytes | range | numbers.Number):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.shape, value.dtype.str, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
    if isinstance(value, Mapping):
        return sorted((repr(key), _plain(item, depth)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_plain(item, depth) for item in value]
    if isinstance(value, Set):
        return sorted(repr(_plain(item, depth)) for item in value)
    if isinstance(value, functools.partial):
        return _plain([value.func, value.args, value.keywords], depth)
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    names = [*getattr(value, "__dict__", ()), *slots]
    public = {name: getattr(value, name, None) for name in names if name[0] != "_"}
    return getattr(value, "__qualname__", type(value).__qualname__), depth and _plain(public, depth - 1)
