"""The arithmetic of consensus ALS in one cluster, for those of its nodes that run in this process."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from hosvd._arrays.regions import extent, within
from hosvd._core.tuning import SMALL_NODE_BLOCK
from hosvd._operands.base import Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.typing import Array
from hosvd.distributed._clusters.blocks import NodeBlocks, SmallBlocks
from hosvd.distributed._clusters.partition import Slab
from hosvd.distributed._comm.communicator import Task
from hosvd.distributed._consensus.network import NUMBER_BYTES, Network


class Cluster:
    """This process's nodes of one cluster, whose blocks are the `operands`.

    Each node keeps its own copy of the factor rows that its block touches. A *stack* holds those of one mode, in the
    shape (local nodes, padded rows, rank), as `NodeBlocks` takes it. The slab mode has only the slab's rows.

    Every process with a node in the cluster must make the same calls. `stage` names the entry of the traffic report
    under which their messages are counted.
    """

    def __init__(self, slab: Slab, network: Network, operands: Sequence[Operand]) -> None:
        self.slab, self.network = slab, network
        frame = tuple(slice(cuts[0].start, cuts[-1].stop) for cuts in slab.cuts)
        regions = [within(region, frame) for region in slab.regions()]
        self.shape = extent(frame)
        self.regions = [regions[node] for node in network.nodes]
        # Both are indexed [mode][node], over all of the cluster's nodes.
        self.sizes = np.array(list(map(extent, regions))).T
        self.subtree_sizes = [network.subtree_sizes(rows) for rows in zip(*regions, strict=True)]
        self.padded_shape = tuple(self.sizes.max(1).tolist())
        are_small = isinstance(operands[0], DenseOperand) and math.prod(self.padded_shape) <= SMALL_NODE_BLOCK
        self.blocks = SmallBlocks(operands, self.padded_shape) if are_small else NodeBlocks(operands)

    def received(self, factors: Mapping[int, Array], stage: str) -> dict[int, Array]:
        """By mode, the stacks for these factors from the central unit."""
        stacks = {}
        for mode, factor in factors.items():
            self.network.count_with_central_unit(stage, self.subtree_sizes[mode] * factor[0].nbytes)
            shape = len(self.regions), self.padded_shape[mode], factor.shape[1]
            stacks[mode] = np.zeros(shape, np.result_type(factor, float))
            for rows, region in zip(stacks[mode], self.regions, strict=True):
                rows[: extent(region)[mode]] = factor[region[mode]]
        return stacks

    def share_of_mean(self, stack: Array, mode: int) -> Array:
        """This process's term of the mode's factor, in which each row is the mean of the nodes' copies of it."""
        self.network.count_with_central_unit("stitching", self.subtree_sizes[mode] * stack[0, 0].nbytes)
        factor = np.zeros((self.shape[mode], stack.shape[2]), stack.dtype)
        for rows, region in zip(stack, self.regions, strict=True):
            factor[region[mode]] += rows[: extent(region)[mode]] / self._copies(mode)
        return factor

    def sweep(self, stacks: list[Array], nonnegative: Collection[int]) -> Task[tuple[list[Array], Array]]:
        """For each mode in turn, each node forms its normal equations, averages them by consensus, and solves them.

        Returns the new stacks, and this process's term of what the cluster head must know: the squared distance, and
        then the squared lengths of the shared factors' columns.
        """
        stacks = list(stacks)
        for mode, before in enumerate(stacks):
            terms = self.blocks.terms(stacks, mode)
            sizes = self.blocks.term_rows(self.sizes[mode], terms.shape[2]) * terms[0, 0].nbytes
            averages = yield from self.network.average(terms, mode, sizes)
            stacks[mode] = self._solved(averages, before, mode in nonnegative)
        squares = [
            np.vecdot(stack.mT, stack.mT).real / self._copies(mode)
            for mode, stack in enumerate(stacks)
            if mode != self.slab.mode
        ]
        distances = self.blocks.distances(stacks, terms, len(stacks) - 1)
        measures = np.column_stack([distances, *squares]).sum(0)
        self.network.count_with_head("control", measures.nbytes)
        # The head answers with its verdict, the momentum, and a scale for each of those columns.
        self.network.count_with_head("control", measures.nbytes + NUMBER_BYTES)
        return stacks, measures

    def refit(self, shared: Mapping[int, Array], is_nonnegative: bool) -> Task[tuple[Array, float]]:
        """The least-squares slab factor for these shared factors, and this process's term of its squared distance."""
        mode, given = self.slab.mode, self.received(shared, "stitching")
        other = next(iter(given.values()))
        zeros = np.zeros((len(other), self.padded_shape[mode], other.shape[2]), other.dtype)
        stacks = [given.get(each, zeros) for each in range(len(self.shape))]
        terms = self.blocks.terms(stacks, mode)
        solution = yield from self.network.at_head(
            terms.sum(0, keepdims=True), lambda total: self._solved(total, zeros[:1], is_nonnegative)
        )
        stacks[mode] = solution.repeat(len(zeros), 0)
        self.network.count_with_head("stitching", terms[0].nbytes)
        self.network.count_with_central_unit("stitching", solution.nbytes)
        self.network.count_with_central_unit("stitching", NUMBER_BYTES)
        return solution[0], float(self.blocks.distances(stacks, terms, mode).sum())

    def _solved(self, terms: Array, before: Array, is_nonnegative: bool) -> Array:
        """Each node's rows for its `terms`. Non-negative ones are sought from those that it had `before`."""
        if not is_nonnegative:
            return self.blocks.solve(terms)
        pairs = zip(terms, before, strict=True)
        return np.array([self.blocks.equations(own).solve_nonnegative(old) for own, old in pairs])

    def _copies(self, mode: int) -> int:
        """The number of nodes that hold each row of a factor."""
        return len(self.slab.processes) // len(self.slab.cuts[mode])
