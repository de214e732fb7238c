"""What sparse data asks of a model: its values at given coordinates, and its norm to the last digit."""

import math
from collections.abc import Sequence

import numpy as np

from hosvd._arrays.entries import Entries, renumber
from hosvd._core.sparse import Packed, model_values
from hosvd._core.tuning import SPARSE_SLAB_BLOCK
from hosvd._linalg.deferred import computed, deferred, reduced
from hosvd._linalg.products import adjoint_matmul, matmul
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Bases


def _needed_rows(factors: Sequence[Array], points: Sequence[Array], coords: Array) -> list[Array]:
    """The factors, or only the rows needed if those are fewer. `coords` gets each point's rows in them."""
    rows = []
    for column, (factor, positions) in enumerate(zip(factors, points, strict=True)):
        few = len(positions) < len(factor)
        computed(np.arange(len(positions)) if few else deferred(positions), coords[:, column])
        rows.append(factor[positions] if few else factor)
    return rows


def _packed(rows: Array) -> Packed:
    return Packed(rows, None, False, thread_count())


def cp_values(weights: Array, factors: Sequence[Array], points: Sequence[Array]) -> Array:
    """A CP model's entries at `points`, which holds one array of indices for each mode."""
    factors, shortest = list(factors), min(range(len(factors)), key=lambda mode: len(factors[mode]))
    # The kernel reads one row of coordinates for each point, which is how a list of entries holds them already.
    are_rows = isinstance(points, np.ndarray) and points.dtype == np.int32 and points.flags.f_contiguous
    if are_rows and max(map(len, factors)) <= len(points[0]):
        coords = np.transpose(points)
    else:
        factors = _needed_rows(factors, points, coords := np.empty((len(points[0]), len(points)), np.int32))
    factors[shortest] = factors[shortest] * weights.astype(factors[shortest].dtype)
    return model_values(coords, list(map(_packed, factors)), None, thread_count())


def tucker_values(core: Array, factors: Bases, points: Sequence[Array]) -> Array:
    """A Tucker model's entries at `points`.

    Points with the same indices in the modes that are left whole use the same slab of the core. If no mode is whole,
    the core is first contracted with one factor, and points with the same index in that mode share the result.
    """
    given = {mode: factor for mode, factor in enumerate(factors) if factor is not None}
    shared = [mode for mode in range(core.ndim) if mode not in given]
    count = len(points[0])
    if not given:
        return np.asarray(core[tuple(points)])
    lead = None
    if not shared:
        shared = [min(given, key=lambda mode: min(len(given[mode]), count) + count / core.shape[mode])]
        lead = given.pop(shared[0])
    core = core.transpose(*shared, *given)
    sizes = core.shape[: len(shared)] if lead is None else (len(lead),)
    unfolded = core if lead is None else core.reshape(len(core), -1)

    coords = np.empty((count, len(given) + 1), np.int32)
    keys = renumber(np.ravel_multi_index([points[m] for m in shared], sizes), math.prod(sizes), coords[:, 0])
    packed = list(
        map(_packed, _needed_rows(list(given.values()), [points[mode] for mode in given], coords[:, 1:]))
    )
    # Each point's position in the result is carried through the sort as its value; doubles hold it exactly.
    groups = Entries(coords, np.arange(count, dtype=float), (len(keys),)).sorted_by([0]).grouped([0])
    coords, places, _ = groups.entries
    values = np.empty(count, core.dtype)
    step = max(16, SPARSE_SLAB_BLOCK // math.prod(core.shape[len(shared) :]))
    for first in range(0, len(keys), step):
        chosen = keys[first : first + step]
        slabs = core[np.unravel_index(chosen, sizes)] if lead is None else matmul(lead[chosen], unfolded)
        within = slice(*groups.starts[[first, first + len(chosen)]])
        coords[within, 0] -= first
        lines = _packed(slabs.reshape(-1, core.shape[-1]))
        values[places[within].astype(np.intp)] = model_values(coords[within], packed, lines, thread_count())
    return values


def precise_gram(factor: Array) -> Array:
    """A^H A in extended precision, without the rounding of long sums, for columns of length at most 1.

    Products of multiples of 2^-25 are multiples of 2^-50, and sums of them that stay below 2 are exact.
    """
    coarse = np.round(factor * 2**25) / 2**25
    fine = factor - coarse
    exact = adjoint_matmul(coarse, coarse).astype(np.result_type(factor, np.longdouble))
    gram: Array = exact + (adjoint_matmul(coarse, fine) + adjoint_matmul(fine, factor))
    return gram


def precise_squares(array: Array) -> float:
    """The sum of squares, added in pairs."""
    reals = deferred(np.ascontiguousarray(array).view(array.real.dtype))
    return float(reduced((np.add, reals * reals))[0])
