"""Choosing one region for each process: a grid for a dense tensor, and boxes with equally many entries for a list."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hosvd._arrays.regions import Region, even_cuts, extent, volume, whole
from hosvd._runtime.typing import Array, Shape
from hosvd.distributed._comm.communicator import Communicator

# These are round numbers, never tuned.

# Cubes need the fewest rows of the factors. But cuts along the last mode of a C-ordered array leave short runs in
# memory or on disk, so that mode is cut only if it is this many times as long as any other.
LAST_MODE_PENALTY = 1.5
# The entries that are sampled to place the cuts, and how many more for each process. A box then holds its share of the
# entries to within a percent on a few processes, and to within some 5% on very many.
SAMPLE, SAMPLE_PER_PROCESS = 20_000, 400
# A longer mode is passed over for a shorter one if a heavy slice leaves its cut further than this from the even one.
IMBALANCE = 0.02


def near_cubes(lengths: Sequence[float], limits: Shape, count: int) -> Shape:
    """A grid of `count` blocks that are near to cubes; or of fewer, since no axis is cut more than its limit."""
    primes: list[int] = []
    for divisor in range(2, count + 1):
        while count % divisor == 0:
            primes, count = [divisor, *primes], count // divisor
    grid = [1] * len(lengths)
    for prime in primes:
        axis = max(range(len(grid)), key=lambda axis: lengths[axis] / grid[axis])
        grid[axis] = min(grid[axis] * prime, limits[axis])
    return tuple(grid)


def grid_regions(shape: Shape, process_count: int) -> list[list[Region]]:
    """For each process, a list of its block, which is empty if the tensor has too few indices to give it one."""
    grid = near_cubes([*shape[:-1], shape[-1] / LAST_MODE_PENALTY], shape, process_count)
    blocks = [[region] for region in itertools.product(*map(even_cuts, shape, grid))]
    return blocks + [[] for _ in range(process_count - len(blocks))]


def even_boxes(comm: Communicator, points: Sequence[Array] | None, shape: Shape) -> "Bisection":
    """The same on every process: boxes with about equally many of the `points` of all, by a sample of those."""
    count, samples = 0 if points is None else len(points[0]), []
    share = -(-count * (SAMPLE + SAMPLE_PER_PROCESS * comm.size) // max(comm.all_reduce(count), 1))
    if points is not None:
        chosen = np.random.default_rng(0).integers(count, size=share) if share < count else np.arange(count)
        samples.append(np.column_stack([indices[chosen] for indices in points]).astype(np.int64))
    samples, processes = comm.reduce(samples), range(comm.size)
    return comm.broadcast(None if comm.process else Bisection.of(np.vstack(samples), whole(shape), processes))


class Bisection(NamedTuple):
    """A region for some processes. Unless it is left to the first of them, it is cut along `mode` into two `halves`."""

    region: Region
    processes: range
    mode: int = 0
    halves: tuple["Bisection", ...] = ()

    @classmethod
    def of(cls, sample: Array, region: Region, processes: range) -> "Bisection":
        """Boxes that hold about equally many of the entries in `sample`.

        Each half is cut for itself. A regular grid would leave boxes empty wherever the modes' indices are correlated.
        """
        if len(processes) == 1 or len(sample) < 2 or volume(region) == 1:
            return cls(region, processes)
        count, sizes, choices = len(processes) // 2, extent(region), []
        share = count / len(processes)
        for mode in np.flatnonzero(np.array(sizes) > 1).tolist():
            indices = np.sort(sample[:, mode])
            middle = int(indices[int(share * len(indices))])
            for at in middle, middle + 1:
                if region[mode].start < at < region[mode].stop:
                    imbalance = abs(np.searchsorted(indices, at) / len(indices) - share)
                    choices.append((max(imbalance, IMBALANCE), -sizes[mode], mode, imbalance, at))
        _, _, mode, _, at = min(choices)
        below = sample[:, mode] < at
        sides = (
            (below, slice(region[mode].start, at), processes[:count]),
            (~below, slice(at, region[mode].stop), processes[count:]),
        )
        halves = [
            cls.of(sample[side], (*region[:mode], cut, *region[mode + 1 :]), own) for side, cut, own in sides
        ]
        return cls(region, processes, mode, tuple(halves))

    def regions(self) -> list[list[Region]]:
        """For each process, a list of its box, which is empty if it has none."""
        if self.halves:
            return [own for half in self.halves for own in half.regions()]
        return [[self.region]] + [[] for _ in self.processes[1:]]

    def split(
        self, points: Sequence[Array], chosen: Array | None = None
    ) -> Iterator[tuple[int, Region, Array]]:
        """For each process that has a box: the process, its box, and the places of the `points` in it."""
        if not self.halves:
            yield self.processes[0], self.region, np.arange(len(points[0])) if chosen is None else chosen
            return
        indices = points[self.mode] if chosen is None else points[self.mode][chosen]
        below = indices < self.halves[0].region[self.mode].stop
        for half, side in zip(self.halves, (below, ~below), strict=True):
            yield from half.split(points, np.flatnonzero(side) if chosen is None else chosen[side])
