"""Bringing each process the blocks of the nodes that it runs, and linking those nodes into clusters."""

import itertools
from collections.abc import Sequence

import numpy as np

from hosvd._arrays.regions import Region
from hosvd.distributed._clusters.cluster import Cluster
from hosvd.distributed._clusters.partition import Slab
from hosvd.distributed._consensus.lossy_links import LossyLinks
from hosvd.distributed._consensus.network import Network
from hosvd.distributed._consensus.plan import CommunicationPlan
from hosvd.distributed._sharding.distribution import Distribution
from hosvd.distributed._sharding.tensor import InputTensor
from hosvd.distributed._spread.local import LocalOperands, local_operands


def local_nodes(
    tensor: InputTensor, slabs: Sequence[Slab], plans: Sequence[CommunicationPlan], drop: float, seed: int
) -> tuple[dict[int, Cluster], LocalOperands]:
    """The clusters in which this process has nodes, by index, and the slices of their blocks that those own.

    Messages are lost with the probability `drop`. All processes must call this together, with the same `seed`.
    """
    process, owned = tensor.comm.process, []
    regions: list[list[Region]] = [[] for _ in range(tensor.comm.size)]
    for slab in slabs:
        for holder, region in zip(slab.processes, slab.regions(), strict=True):
            regions[holder].append(region)
            if holder == process:
                owned.append((*region[: slab.mode], slab.owned, *region[slab.mode + 1 :]))
    pieces = tensor.loaded(tensor.pieces_in(Distribution(regions, tensor.shape)))
    blocks = local_operands(tensor, pieces)
    operands = (operand for _, operand in blocks.own)
    clusters = {}
    for index, (slab, plan) in enumerate(zip(slabs, plans, strict=True)):
        if process in slab.processes:
            losses = LossyLinks(drop, np.random.default_rng([seed, index]))
            network = Network(slab.processes, plan, process, losses)
            clusters[index] = Cluster(slab, network, list(itertools.islice(operands, len(network.nodes))))
    if all(slab.owned == slab.rows for slab in slabs):
        return clusters, blocks
    parts = [piece.part(region) for piece, region in zip(pieces, owned, strict=True)]
    return clusters, local_operands(tensor, parts, blocks.scale)
