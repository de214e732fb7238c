"""Cutting a tensor into overlapping slabs, one for each cluster, and each slab into a grid of blocks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hosvd._operands.blocked.regions import Region, even_cuts, volume
from hosvd._runtime.typing import Shape
from hosvd.distributed._consensus.graphs import MOST_NODES, check_grid
from hosvd.distributed._sharding.distribution import Distribution

Grids: TypeAlias = Shape | tuple[Shape, ...]

# A default grid keeps this many entries of a slice on each node for each component, since every node
# trades a number for each slice and component. Beyond that, or so many nodes, clusters are added.
ENTRIES_PER_COMPONENT = 256
DEFAULT_NODES = 16


@dataclass(frozen=True)
class Slab:
    """A cluster's part of the tensor. Of the slices that slabs share, each is `owned` by one of them."""

    mode: int
    cuts: tuple[Sequence[slice], ...]  # for each mode; that of the slabs has one
    owned: slice
    processes: Sequence[int]  # the process that runs each node

    @property
    def rows(self) -> slice:
        return self.cuts[self.mode][0]

    @property
    def grid(self) -> Shape:
        return tuple(len(cuts) for mode, cuts in enumerate(self.cuts) if mode != self.mode)

    def regions(self, *, owned: bool = False) -> list[Region]:
        """Each node's block."""
        rows = [self.owned if owned else self.rows]
        return list(itertools.product(*self.cuts[: self.mode], rows, *self.cuts[self.mode + 1 :]))


def node_distribution(
    slabs: Sequence[Slab], shape: Shape, process_count: int, *, owned: bool = False
) -> Distribution:
    regions: list[list[Region]] = [[] for _ in range(process_count)]
    for slab in slabs:
        for process, region in zip(slab.processes, slab.regions(owned=owned), strict=True):
            regions[process].append(region)
    return Distribution(regions, shape)


def freeze_grid(grid: Any, clusters: int | None) -> Grids:
    grid = grid.tolist() if isinstance(grid, np.ndarray) else grid
    if not (isinstance(grid, list | tuple) and grid and isinstance(grid[0], list | tuple | np.ndarray)):
        return check_grid(grid)
    if clusters not in (None, len(grid)):
        raise ValueError(f"grid lists {len(grid)} grids, but clusters={clusters}: give one, or one for each")
    return tuple(check_grid(each, f"grid[{index}]") for index, each in enumerate(grid))


def partition(
    shape: Shape,
    mode: int,
    rank: int,
    process_count: int,
    clusters: int | None,
    overlap: int | None,
    grid: Any,
) -> list[Slab]:
    """The slabs for a model of this `rank` on so many `process_count`. Options that are None are chosen."""
    length, others = shape[mode], shape[:mode] + shape[mode + 1 :]
    if grid and isinstance(grid[0], tuple):
        clusters, grids = len(grid), list(grid)
    else:
        clusters = clusters or _default_clusters(length - (overlap or 0), others, rank, process_count, grid)
        grids = [grid or _default_grid(others, clusters, process_count)] * min(clusters, length)
    if overlap is None or clusters == 1:
        overlap = (
            max(0, min(rank, max(1, length // (4 * clusters)), length - clusters)) if clusters > 1 else 0
        )
    if length - overlap < clusters:
        raise ValueError(
            f"clusters={clusters} with overlap={overlap} needs at least {clusters + overlap} slices, but mode "
            f"{mode} has {length}: use fewer clusters, less overlap or another mode"
        )
    starts = [cut.start for cut in even_cuts(length - overlap, clusters)]
    stops = [start + overlap for start in starts[1:]] + [length]
    borders = [0, *(start + overlap // 2 for start in starts[1:]), length]
    all_cuts = []
    for counts, start, stop in zip(grids, starts, stops, strict=True):
        _check_fits(counts, others, mode)
        cuts = [even_cuts(size, count) for size, count in zip(others, counts, strict=True)]
        all_cuts.append((*cuts[:mode], [slice(start, stop)], *cuts[mode:]))
    processes = iter(
        _assign_processes(
            [volume(block) for cuts in all_cuts for block in itertools.product(*cuts)], process_count
        )
    )
    return [
        Slab(mode, cuts, slice(*owned), list(itertools.islice(processes, math.prod(map(len, cuts)))))
        for cuts, owned in zip(all_cuts, itertools.pairwise(borders), strict=True)
    ]


def adopt_blocks(distribution: Distribution, mode: int) -> list[Slab] | None:
    """Slabs whose blocks are the pieces that the process_count hold, so that none moves, if those form grids."""
    by_slab = defaultdict(list)
    for process, regions in enumerate(distribution.regions):
        for region in regions:
            by_slab[region[mode].start, region[mode].stop].append(
                ([(c.start, c.stop) for c in region], process)
            )
    slabs = []
    for rows, nodes in sorted(by_slab.items()):
        corners, processes = zip(*sorted(nodes), strict=True)
        cuts = tuple([slice(*ends) for ends in sorted(set(column))] for column in zip(*corners, strict=True))
        slab = Slab(mode, cuts, slice(*rows), processes)
        entries = math.prod(distribution.shape) // distribution.shape[mode] * (rows[1] - rows[0])
        if math.prod(slab.grid) != len(processes) or sum(map(volume, slab.regions())) != entries:
            return None
        slabs.append(slab)
    return slabs


def _check_fits(grid: Shape, sizes: Shape, mode: int) -> None:
    if len(grid) != len(sizes):
        raise ValueError(
            f"grid={grid} needs {len(sizes)} entries: one for each mode but {mode}, which is cut into slabs"
        )
    for axis, (count, size) in enumerate(zip(grid, sizes, strict=True)):
        if count > size:
            raise ValueError(
                f"grid={grid} cuts mode {axis + (axis >= mode)} into {count} blocks, but it has only {size} "
                "indices: use a smaller grid"
            )


def _default_clusters(length: int, others: Shape, rank: int, process_count: int, grid: Shape | None) -> int:
    most = max(1, length // (2 * rank))
    if grid:
        return min(most, max(1, process_count // math.prod(grid)))
    choices = [count for count in range(1, min(most, process_count) + 1) if process_count % count == 0]
    nodes = min(DEFAULT_NODES, math.prod(others) // (ENTRIES_PER_COMPONENT * rank))
    return next((count for count in choices if process_count // count <= nodes), choices[-1])


def _default_grid(sizes: Shape, clusters: int, process_count: int) -> Shape:
    """As few nodes as share out evenly among the process_count, in blocks as near to cubes as their number allows."""
    nodes = (
        1
        if clusters >= 4 * process_count
        else min(process_count // math.gcd(process_count, clusters), MOST_NODES)
    )
    primes: list[int] = []
    for divisor in range(2, nodes + 1):
        while nodes % divisor == 0:
            primes, nodes = [divisor, *primes], nodes // divisor
    grid = [1] * len(sizes)
    for prime in primes:
        axis = max(range(len(sizes)), key=lambda axis: sizes[axis] / grid[axis])
        grid[axis] = min(grid[axis] * prime, sizes[axis])
    return tuple(grid)


def _assign_processes(entries: Sequence[int], process_count: int) -> list[int]:
    """Runs of nodes with about equal entries. Two process_count then share at most one cluster."""
    if len(entries) <= process_count:
        return list(range(len(entries)))
    middles = np.cumsum(entries) - np.array(entries) / 2
    processes: list[int] = (middles * (process_count / sum(entries))).astype(int).tolist()
    return processes
