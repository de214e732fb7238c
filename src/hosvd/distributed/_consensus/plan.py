"""The plan of a cluster's talk: who averages with whom in each mode, and the tree that leads to its head."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import breadth_first_order

from hosvd._runtime.typing import Array, Shape
from hosvd.distributed._consensus.averaging import Consensus
from hosvd.distributed._consensus.graphs import adjacency, unreachable


class ConsensusSchedule(NamedTuple):
    """One mode's consensus, in all groups of nodes at once: x <- x - steps * (matrix @ x) for each round.

    With `slots`, the links within groups do not suffice. The whole cluster then averages messages that have
    room for each group's terms, and in which node n fills and reads slot `slots[n]`.
    """

    rounds: list[tuple[scipy.sparse.csr_array, Array]]
    slots: Array | None
    error: float


class CommunicationPlan(NamedTuple):
    """`levels` holds the edges (parent, child) of a spanning tree by their depth below node 0, the head."""

    schedules: list[ConsensusSchedule]
    levels: list[list[tuple[int, int]]]


def plan_communication(
    grid: Shape,
    mode: int,
    topology: str | Array,
    make_consensus: Callable[[Array], Consensus],
    use_links: bool,
) -> CommunicationPlan:
    """`make_consensus` gives a graph's consensus. `use_links` is False if that takes no notice of the links."""
    count = math.prod(grid)
    links = adjacency(topology, grid) if isinstance(topology, str) else topology
    if len(links) != count:
        raise ValueError(
            f"topology has {len(links)} nodes, but the grid is {grid}: give a grid of {len(links)} blocks"
        )
    known: dict[bytes, Consensus] = {}

    def consensus(group: Array) -> Consensus:
        among = links[np.ix_(group, group)] if use_links else np.ones((len(group),) * 2, bool)
        if (key := among.tobytes()) not in known:
            known[key] = make_consensus(among)
        return known[key]

    all_nodes = np.arange(count)
    schedules = []
    for axis, places in enumerate(np.indices((*grid[:mode], 1, *grid[mode:])).reshape(len(grid) + 1, count)):
        groups, slots = [all_nodes[places == place] for place in range(places.max() + 1)], None
        broken = [
            group for group in groups if use_links and unreachable(links[np.ix_(group, group)]) is not None
        ]
        if broken and not isinstance(topology, str):
            raise ValueError(
                f"nodes {broken[0].tolist()} share their rows of mode {axis} and must average among themselves, "
                "but in topology they are not connected: link them"
            )
        if broken:
            groups, slots = [all_nodes], places
        protocols = [consensus(group) for group in groups]
        schedules.append(
            ConsensusSchedule(_rounds(groups, protocols), slots, max(c.error for c in protocols))
        )
    return CommunicationPlan(schedules, _levels(links))


def _rounds(groups: list[Array], protocols: list[Consensus]) -> list[tuple[scipy.sparse.csr_array, Array]]:
    """Rounds that repeat share their objects. A group that needs fewer rounds sits out the last ones."""
    places = np.argsort(np.concatenate(groups))
    sizes = [len(group) for group in groups]
    idle = [(scipy.sparse.csr_array((size, size)), 0.0) for size in sizes]
    matrices, steps = {}, {}
    rounds = []
    for index in range(max(consensus.rounds for consensus in protocols)):
        parts = [
            c._schedule[index] if index < c.rounds else rest for c, rest in zip(protocols, idle, strict=True)
        ]
        blocks, sizes_of_steps = zip(*parts, strict=True)
        if (key := tuple(map(id, blocks))) not in matrices:
            matrices[key] = scipy.sparse.block_diag(blocks, "csr")[places][:, places]
            matrices[key].eliminate_zeros()
        if sizes_of_steps not in steps:
            steps[sizes_of_steps] = np.repeat(sizes_of_steps, sizes)[places]
        rounds.append((matrices[key], steps[sizes_of_steps]))
    return rounds


def _levels(links: Array) -> list[list[tuple[int, int]]]:
    order, parents = (found.tolist() for found in breadth_first_order(scipy.sparse.csr_array(links), 0))
    depths = {0: 0}
    levels: list[list[tuple[int, int]]] = []
    for node in order[1:]:
        depths[node] = depths[parents[node]] + 1
        if depths[node] > len(levels):
            levels.append([])
        levels[-1].append((parents[node], node))
    return levels
