"""Who sends to whom in a cluster: the consensus rounds of each mode, and a spanning tree below its head."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
import scipy.sparse

from hosvd._runtime.typing import Array, Shape
from hosvd.distributed._consensus.averaging import Consensus, Round
from hosvd.distributed._consensus.graphs import adjacency, unreachable


class ConsensusSchedule(NamedTuple):
    """The rounds that average one mode's normal equations, in all groups of nodes at once.

    A group is the nodes that hold the same rows of the mode's factor. Each round is over all of the
    cluster's nodes. `error` is as in `Consensus`.

    `slots` is None unless some group is not connected by its own links. The whole cluster then averages longer
    messages with one slot for each group, so that other nodes relay a group's values. Node n fills and reads slot
    `slots[n]`, and starts with zeros in the others.

    `resends` says whether a lost message is sent again, or made up for by later ones.
    """

    rounds: list[Round]
    slots: Array | None
    error: float
    resends: bool


class CommunicationPlan(NamedTuple):
    """A schedule for each mode, and the tree along which a cluster broadcasts and reduces.

    Each node but node 0, the cluster head, has one of the `parents`. `levels[k]` lists the nodes that lie k links below
    the head.
    """

    schedules: list[ConsensusSchedule]
    parents: Array
    levels: list[Array]


def plan_communication(
    grid: Shape,
    mode: int,
    topology: str | Array,
    make_consensus: Callable[[Array], Consensus],
    use_links: bool,
) -> CommunicationPlan:
    """The plan for a cluster with this `grid` of nodes, whose slab is cut along `mode`.

    `make_consensus` builds the `Consensus` of an adjacency matrix. `use_links` is False if its method ignores
    the links, as all-reduce does; the groups then need not be connected.
    """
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
    for places in np.indices((*grid[:mode], 1, *grid[mode:])).reshape(len(grid) + 1, count):
        # A group is the nodes with one position along this mode. They hold the same rows of its factor.
        groups = [all_nodes[places == place] for place in range(places.max() + 1)]
        slots = None
        if use_links and any(unreachable(links[np.ix_(group, group)]) is not None for group in groups):
            groups, slots = [all_nodes], places
        protocols = [consensus(group) for group in groups]
        error = max(protocol.error for protocol in protocols)
        schedules.append(ConsensusSchedule(_rounds(groups, protocols), slots, error, protocols[0]._resends))
    depths, parents = scipy.sparse.csgraph.shortest_path(
        scipy.sparse.csr_array(links), indices=0, unweighted=True, return_predecessors=True
    )
    levels = [np.flatnonzero(depths == depth) for depth in np.unique(depths)]
    return CommunicationPlan(schedules, parents, levels)


def _rounds(groups: list[Array], protocols: list[Consensus]) -> list[Round]:
    """Merge the groups' rounds into rounds of the whole cluster. A group that needs fewer idles in the last ones.

    Equal rounds share their arrays, since an iteration may repeat a round thousands of times.
    """
    places, sizes = np.argsort(np.concatenate(groups)), list(map(len, groups))
    idle = [itertools.repeat(Round(scipy.sparse.csr_array((size, size)), 0.0)) for size in sizes]
    schedules = [itertools.chain(each._schedule, rest) for each, rest in zip(protocols, idle, strict=True)]
    matrices, rounds = {}, []

    @functools.cache
    def by_node(numbers: tuple[float | None, ...]) -> Array | None:
        return np.repeat([each or 0 for each in numbers], sizes)[places, None] if any(numbers) else None

    for _ in range(max(each.rounds for each in protocols)):
        blocks, steps, momenta = zip(*map(next, schedules), strict=True)
        if (key := tuple(map(id, blocks))) not in matrices:
            matrices[key] = scipy.sparse.block_diag(blocks, "csr")[places][:, places]
            matrices[key].eliminate_zeros()
        rounds.append(Round(matrices[key], by_node(steps), by_node(momenta)))
    return rounds
