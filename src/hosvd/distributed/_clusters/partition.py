"""Cutting a tensor into overlapping slabs, one for each cluster, and each slab into a grid of blocks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from hosvd._arrays.regions import Region, even_cuts, volume
from hosvd._runtime.typing import Shape
from hosvd.distributed._consensus.graphs import MOST_NODES, check_grid
from hosvd.distributed._sharding.cutting import near_cubes
from hosvd.distributed._sharding.distribution import Distribution, own_ranges

Grids: TypeAlias = Shape | tuple[Shape, ...]

# These shape the default partition. All are round numbers, never tuned.

# For each slice, a node computes on its entries of the slice, and sends one number for each component. So that
# computing outweighs sending, it keeps at least this many entries of a slice for each component.
ENTRIES_PER_COMPONENT = 256
# The most nodes in a cluster. Larger clusters send more messages in consensus; more clusters load the central unit.
DEFAULT_NODES = 16
# The fewest slices in a slab for each component. A thinner slab may not determine the components.
SLICES_PER_COMPONENT = 2
# The overlap is at most a slab's length over this. It helps to match components, but is fitted twice.
OVERLAP_DIVISOR = 4
# With this many clusters for each process, whole clusters balance the load.
CLUSTERS_PER_PROCESS = 4


@dataclass(frozen=True)
class Slab:
    """A cluster's part of the tensor: a range of slices along `mode`, cut along the other modes into blocks.

    Neighbouring slabs overlap. Each slice lies in the `owned` range of exactly one slab, which is the one
    that counts it in sums over the whole tensor.
    """

    mode: int
    cuts: tuple[Sequence[slice], ...]  # each mode's index ranges; the slab mode has just one
    owned: slice
    processes: Sequence[int]  # the process that runs each node

    @property
    def rows(self) -> slice:
        return self.cuts[self.mode][0]

    @property
    def grid(self) -> Shape:
        return tuple(len(cuts) for mode, cuts in enumerate(self.cuts) if mode != self.mode)

    def regions(self) -> list[Region]:
        """Each node's block, in C order of the grid."""
        return list(itertools.product(*self.cuts))


def freeze_grid(grid: Any, clusters: int | None) -> Grids:
    """Validate the option `grid`, and return it as a tuple, or as a tuple of one grid for each cluster."""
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
    """Cut a tensor into slabs and blocks, and assign the blocks to processes. Options that are None get defaults."""
    length, others = shape[mode], shape[:mode] + shape[mode + 1 :]
    if grid and isinstance(grid[0], tuple):
        clusters, grids = len(grid), list(grid)
    else:
        clusters = clusters or _default_clusters(length - (overlap or 0), others, rank, process_count, grid)
        grids = [grid or _default_grid(others, clusters, process_count)] * min(clusters, length)
    if clusters == 1:
        overlap = 0
    elif overlap is None:
        overlap = max(0, min(rank, max(1, length // (OVERLAP_DIVISOR * clusters)), length - clusters))
    if length - overlap < clusters:
        raise ValueError(
            f"clusters={clusters} with overlap={overlap} needs at least {clusters + overlap} slices, but mode "
            f"{mode} has {length}: use fewer clusters, less overlap or another mode"
        )
    starts = [cut.start for cut in even_cuts(length - overlap, clusters)]
    stops = [start + overlap for start in starts[1:]] + [length]
    owned = own_ranges(zip(starts, stops, strict=True)).values()
    all_cuts = []
    for counts, start, stop in zip(grids, starts, stops, strict=True):
        _check_grid_suits(counts, others, mode)
        cuts = [even_cuts(size, count) for size, count in zip(others, counts, strict=True)]
        all_cuts.append((*cuts[:mode], [slice(start, stop)], *cuts[mode:]))
    sizes = [volume(block) for cuts in all_cuts for block in itertools.product(*cuts)]
    processes = iter(_assign_processes(sizes, process_count))
    return [
        Slab(mode, cuts, own, list(itertools.islice(processes, math.prod(map(len, cuts)))))
        for cuts, own in zip(all_cuts, owned, strict=True)
    ]


def adopt_blocks(
    blocks: Distribution, mode: int, clusters: int | None, overlap: int | None, grid: Any
) -> list[Slab] | None:
    """Slabs whose blocks are those that the processes already hold, so that no data moves.

    Return None unless those form slabs along `mode`, each cut into a grid, and agree with the options that were given.
    """
    by_slab = defaultdict(list)
    for process, regions in enumerate(blocks.regions):
        for region in regions:
            bounds = [(cut.start, cut.stop) for cut in region]
            by_slab[bounds[mode]].append((bounds, process))
    slabs = []
    for rows, owned in own_ranges(by_slab).items():
        corners, processes = zip(*sorted(by_slab[rows]), strict=True)
        cuts = tuple([slice(*ends) for ends in sorted(set(column))] for column in zip(*corners, strict=True))
        slab = Slab(mode, cuts, owned, processes)
        entries = math.prod(blocks.shape) // blocks.shape[mode] * (rows[1] - rows[0])
        if math.prod(slab.grid) != len(processes) or sum(map(volume, slab.regions())) != entries:
            return None
        slabs.append(slab)
    grids = tuple(slab.grid for slab in slabs)
    overlaps = {first.rows.stop - second.rows.start for first, second in itertools.pairwise(slabs)}
    agree = clusters in (None, len(slabs)) and (grid in (None, grids) or set(grids) == {grid})
    return slabs if agree and (overlap is None or overlaps <= {overlap}) else None


def placed_by_blocks(slabs: list[Slab], blocks: Distribution) -> list[Slab]:
    """The slabs with each node on the process that holds over half of its block, if every node has one."""

    def holder(region: Region) -> int:
        found = (process for process, _, part in blocks.overlaps(region) if 2 * volume(part) > volume(region))
        return next(found, -1)

    placed = [replace(slab, processes=list(map(holder, slab.regions()))) for slab in slabs]
    return placed if all(min(slab.processes) >= 0 for slab in placed) else slabs


def _check_grid_suits(grid: Shape, sizes: Shape, mode: int) -> None:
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
    """The fewest clusters that divide the processes evenly and stay within the limits on a cluster's size.

    With a given `grid`, as many clusters as there are processes for.
    """
    most = max(1, length // (SLICES_PER_COMPONENT * rank))
    if grid:
        return min(most, max(1, process_count // math.prod(grid)))
    choices = [count for count in range(1, min(most, process_count) + 1) if process_count % count == 0]
    nodes = min(DEFAULT_NODES, math.prod(others) // (ENTRIES_PER_COMPONENT * rank))
    return next((count for count in choices if process_count // count <= nodes), choices[-1])


def _default_grid(sizes: Shape, clusters: int, process_count: int) -> Shape:
    """The fewest nodes that give every process equally many, arranged so that the blocks are near to cubes.

    There are at least two, since a lone node has nobody to agree with.
    """
    even = min(process_count // math.gcd(process_count, clusters), MOST_NODES)
    nodes = 1 if clusters >= CLUSTERS_PER_PROCESS * process_count else even
    return near_cubes(sizes, sizes, max(2, nodes))


def _assign_processes(entries: Sequence[int], process_count: int) -> list[int]:
    """The process of each node, given its block's `entries`: consecutive nodes, in about equal total sizes."""
    if len(entries) <= process_count:
        return list(range(len(entries)))
    middles = np.cumsum(entries) - np.array(entries) / 2
    processes: list[int] = (middles * (process_count / sum(entries))).astype(int).tolist()
    return processes
