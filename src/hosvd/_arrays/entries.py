"""A sparse tensor's entries as the kernels read them: sorted, summed, and without its empty slices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hosvd._arrays.coordinates import MOST_SLICES
from hosvd._core import entries as kernel
from hosvd._core.sparse import Packed, group_sums
from hosvd._core.tuning import ENTRYWISE_SERIAL_ENTRIES
from hosvd._linalg.deferred import computed, deferred
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Shape


class Entries(NamedTuple):
    """One row of 32-bit coordinates, below `sizes`, for each value. Values are in double precision."""

    coords: Array
    values: Array
    sizes: Shape

    def sorted_by(self, modes: Sequence[int]) -> "Entries":
        """In lexicographic order of these modes. Ties keep their order."""
        entries = self
        for mode in reversed(modes):
            entries = entries.sliced(mode).entries
        return entries

    def sliced(self, mode: int) -> "Groups":
        """Sorted by one mode, with a group for each of its slices, even an empty one."""
        coords, values, starts = kernel.sort(self.coords, self.values, mode, self.sizes[mode], thread_count())
        return Groups(Entries(coords, values, self.sizes), starts)

    def sorting_places(self, mode: int) -> Array:
        """The place that each of the entries `sliced` by this mode has among these."""
        count = len(self.coords)
        places = self._replace(values=np.arange(count, dtype=float)).sliced(mode).entries.values
        return computed(deferred(places), np.empty(count, np.int32 if count < 2**31 else np.int64))

    def steps(self, modes: Sequence[int]) -> Array:
        """The sign of the step in these modes from each entry to the next, between two ones."""
        return kernel.steps(self.coords, modes, thread_count())

    def grouped(self, modes: Sequence[int]) -> "Groups":
        """Cut wherever a coordinate changes in one of these modes."""
        return Groups(self, kernel.group_starts(self.steps(modes), thread_count()))


class Groups(NamedTuple):
    """Runs of entries: group g is starts[g]:starts[g + 1]."""

    entries: Entries
    starts: Array

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    def keys(self, mode: int) -> Array:
        """The coordinate of each group's first entry."""
        keys: Array = self.entries.coords[self.starts[:-1], mode]
        return keys

    def part(self, start: int, stop: int) -> "Groups":
        return Groups(self.entries, self.starts[start : stop + 1])

    def sums(
        self, factors: dict[int, Packed], out: Array, targets: Array | None = None, *, kronecker: bool = False
    ) -> Array:
        """`out`, with each group's sum of values times the product of their rows in these modes' factors."""
        coords, values, _ = self.entries
        if not factors:  # every mode tells groups apart, so each is one entry
            out[slice(None) if targets is None else targets, 0] = values[self.starts[:-1]]
            return out
        modes, packed = list(factors), list(factors.values())
        return group_sums(coords, values, self.starts, modes, packed, kronecker, out, targets, thread_count())


def _suits_threads(listed: Array, indexed: Array, indices: Array) -> bool:
    is_alike = (
        listed.dtype == indexed.dtype and listed[:1].flags.c_contiguous and indexed[:1].flags.c_contiguous
    )
    are_usual = indices.dtype in (np.int32, np.int64) and indices.flags.aligned
    return listed.size > ENTRYWISE_SERIAL_ENTRIES and is_alike and are_usual


def take_rows(source: Array, indices: Array, out: Array | None = None) -> Array:
    """source[indices], for indices that are not negative."""
    out = np.empty((len(indices), *source.shape[1:]), source.dtype) if out is None else out
    if _suits_threads(out, source, indices):
        kernel.move_rows(source, out, indices, False, thread_count())
    else:
        out[:] = source.take(indices, 0) if source.flags.c_contiguous else source[indices]
    return out


def take_flat(array: Array, places: Array) -> Array:
    """The entries at these places in C order, whatever the layout."""
    is_flat = array.flags.c_contiguous
    return take_rows(array.reshape(-1), places) if is_flat else array[np.unravel_index(places, array.shape)]


def stratified_places(size: int, count: int, rng: np.random.Generator) -> Array:
    """A random place in each of up to `count` like runs of range(size), which samples entries in any order evenly."""
    count = min(count, size)
    runs, length = deferred(np.arange(count, dtype=float)), size / max(count, 1)
    first, stop = np.rint(runs * length), np.rint((runs + 1) * length)
    places = np.minimum(first + (stop - first) * rng.random(count), stop - 1)
    return computed(places, np.empty(count, np.int64))


def observed_places(weights: Array, tries: int, rng: np.random.Generator) -> Array:
    """Of so many `stratified_places` in C order, those whose weight is positive."""
    places = stratified_places(weights.size, tries, rng)
    return places.compress(take_flat(weights, places) > 0)


def put_rows(out: Array, indices: Array, rows: Array) -> None:
    """out[indices] = rows, for indices that are not negative, and repeat only where the rows do."""
    if _suits_threads(rows, out, indices):
        kernel.move_rows(rows, out, indices, True, thread_count())
    else:
        out[indices] = rows


def renumber(indices: Array, size: int, out: Array) -> Array:
    """The distinct `indices`, which are below `size`, ascending. `out` gets the place of each among them."""
    if size > 8 * len(indices):
        distinct, out[:] = np.unique(indices, return_inverse=True)
        return distinct.astype(np.intp)
    present = np.zeros(size, bool)
    put_rows(present, indices, np.broadcast_to(True, len(indices)))
    take_rows(np.cumsum(present, dtype=out.dtype) - 1, indices, out)
    return np.flatnonzero(present)


def canonical_entries(
    indices: Sequence[Array], values: Array, shape: Shape, complex_values: bool, name: str = "x"
) -> tuple[Entries, list[Array]]:
    """The non-zeros in C order with duplicates summed, and each mode's occupied indices, which they count.

    The coordinates must lie within the shape.
    """
    if not values.all():
        stored = np.flatnonzero(values)
        indices, values = [positions[stored] for positions in indices], values[stored]
    coords = np.empty((len(values), len(shape)), np.int32)
    occupied = []
    for mode, (positions, size) in enumerate(zip(indices, shape, strict=True)):
        occupied.append(renumber(positions, size, coords[:, mode]))
        if len(occupied[mode]) > MOST_SLICES:
            raise ValueError(f"{name} has over {MOST_SLICES:,} non-empty slices in mode {mode}: split it")
    with np.errstate(over="ignore", invalid="ignore"):
        values = computed(deferred(values), np.empty(len(values), complex if complex_values else float))
        entries, modes = Entries(coords, values, tuple(map(len, occupied))), range(len(shape))
        del coords, values, indices
        steps = entries.steps(modes)
        if steps.min() < 0:
            entries = entries.sorted_by(modes)
            steps = entries.steps(modes)
        if not steps.all():
            firsts = kernel.group_starts(steps[:-1], thread_count())
            sums = np.add.reduceat(entries.values, firsts)
            entries = Entries(take_rows(entries.coords, firsts), sums, entries.sizes)
    return entries, occupied
