"""Consensus ALS in one cluster, for those of its nodes that run in this process.

Each node keeps its own copy of the factor rows that its block touches. Copies differ in their last bits even
after exact consensus, so nodes that each tested for convergence could disagree and hang the job. Instead,
whatever a decision needs is reduced to the cluster head, which broadcasts what it has decided.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from hosvd._arrays.regions import extent
from hosvd._fit.race import Race
from hosvd._fit.run import Progress
from hosvd._fit.stopping import StoppingRule
from hosvd._operands.base import Operand
from hosvd._runtime.typing import Array
from hosvd.distributed._clusters.blocks import NodeBlocks, WeightedBlocks, blocks_for
from hosvd.distributed._clusters.partition import Slab
from hosvd.distributed._comm.communicator import Task
from hosvd.distributed._consensus.network import Network, rows_within

Message = TypeVar("Message", bound=Array | None)

CONTINUE, REDO, STOP = range(3)  # what a cluster head can decide after a sweep

# Columns of the shared factors are normalised once a length is off from 1 by this factor. Normalising
# discards the nodes' cached contractions, so it is not done in every sweep. A round number, never tuned.
LENGTH_DRIFT = 16


class SweepOptions(NamedTuple):
    """When a cluster head stops its cluster, whether the nodes use momentum, and which modes are non-negative."""

    max_iter: int
    rule: StoppingRule
    momentum: bool
    nonnegative: frozenset[int]


class SweepStatus(NamedTuple):
    """What a cluster head tells the central unit after a sweep. `error` is relative to the slab's norm."""

    error: float
    converged: bool
    stopped: bool


class ClusterHead(Progress):
    """The stopping and momentum rules of one cluster. `squared_norm` is that of its slab."""

    def __init__(self, options: SweepOptions, squared_norm: float) -> None:
        super().__init__(options.rule, options.momentum)
        self.max_iter, self.squared_norm, self.converged = options.max_iter, squared_norm, False

    def relative(self, distance: float) -> float:
        return math.sqrt(max(distance, 0) / self.squared_norm) if self.squared_norm else 0.0

    def judge(self, distance: float) -> tuple[int, float]:
        """Given a sweep's squared distance, return the next action and the momentum for the next sweep.

        As in a central fit, a sweep with momentum that gains too little is redone without momentum.
        """
        error = self.relative(distance)
        if not self.accepts(error, error):
            return REDO, 0.0
        if len(self.objectives) == 1:
            # That sweep moved from the whole tensor's model to the slab's, which is no direction to keep to.
            self.streak = 0
        self.converged = self.has_converged(len(self.objectives))
        is_over = self.converged or self.has_stalled or len(self.objectives) >= self.max_iter
        return STOP if is_over or not math.isfinite(distance) else CONTINUE, self.momentum


class StartProgress(NamedTuple):
    """One start's progress in a race: the attributes of `Cluster` that a sweep changes."""

    factors: list[Array]
    previous: list[Array]
    momentum: float
    action: int
    head: ClusterHead | None


def _turns(heads: list[ClusterHead], sweeps: int) -> Iterator[tuple[int, bool]]:
    """The place of each start whose turn comes in a race, and last the winner's. Only the head's process knows them."""
    while not heads:
        yield 0, False
    race = Race(heads, sweeps)
    for (moving,) in race:
        yield heads.index(moving), False
    yield heads.index(race.leader), True


class Cluster:
    """This process's nodes of one cluster: their `blocks` and their rows of the factors.

    Methods that return a `Task` are collective: every process with a node in the cluster runs them together.
    Only the cluster head's arguments are used, and only its process gets a result. `stage` names the entry of
    the traffic report under which the messages are counted.

    `factors[mode]` has the shape (local nodes, padded rows, rank), as `NodeBlocks` takes it.
    """

    def __init__(self, slab: Slab, network: Network) -> None:
        self.slab, self.network = slab, network
        self.factors: list[Array] = []
        self.variances: list[Array] = []  # of the factors' entries, which only shrinkage has
        self.action: int = STOP
        self.head: ClusterHead | None = None
        self.entrants: list[StartProgress] = []

    def prepare(self, operands: Sequence[Operand], owned: bool) -> None:
        """Set the nodes to work on their whole blocks or, if `owned`, on the slices that the cluster owns.

        The `operands` hold those, one for each local node. The nodes' factors are discarded.
        """
        regions, nodes = self.slab.regions(owned=owned), self.network.nodes
        # Both are indexed [mode][node], over all of the cluster's nodes.
        self.rows = [[region[mode] for region in regions] for mode in range(len(regions[0]))]
        self.subtree_rows = [self.network.subtree_rows(rows) for rows in self.rows]
        self.padded = tuple(map(max, zip(*map(extent, regions), strict=True)))
        self.sizes = np.array([extent(regions[node]) for node in nodes]).T  # [mode, local node]
        self.blocks: NodeBlocks = blocks_for(operands, self.padded)
        self.factors, self.variances = ([np.empty(0)] * len(self.padded) for _ in range(2))

    def receive(self, factors: Mapping[int, Array], stage: str) -> Task[None]:
        """Send each node its rows of `factors`, which maps modes to factors of the whole tensor.

        For a tensor of order d, the key d + mode stands for the variances of that mode's factor.
        """
        for key, factor in factors.items():
            are_variances, mode = divmod(key, len(self.padded))
            spans, rows = self.subtree_rows[mode], self.rows[mode]
            own = self._for_central_unit(stage, factor[spans[0]])
            parts = yield from self.network.broadcast(own, stage, spans)
            stack = np.zeros((len(parts), self.padded[mode], own.shape[1]), np.result_type(own, float))
            for place, (node, part) in enumerate(zip(self.network.nodes, parts, strict=True)):
                stack[place, : self.sizes[mode, place]] = part[rows_within(rows[node], spans[node])]
            (self.variances if are_variances else self.factors)[mode] = stack

    def begin(self, factors: Mapping[int, Array], options: SweepOptions, stage: str) -> Task[None]:
        """Start ALS from `factors`. If the slab mode's factor is not among them, it is solved for."""
        self.nonnegative = options.nonnegative
        yield from self.receive(factors, stage)
        if self.slab.mode not in factors:
            yield from self.solve_slab_factor(stage)
        squares = np.array([[operand.squared_norm] for operand in self.blocks.operands])
        squared_norm = yield from self.network.reduce(squares, stage)
        if squared_norm is not None:
            self.head = ClusterHead(options, float(squared_norm[0]))
        self.previous, self.momentum, self.action = self.factors, 0.0, CONTINUE

    def enter(self, factors: Mapping[int, Array], options: SweepOptions) -> Task[None]:
        """Add a start to the coming `race`."""
        self.factors = list(self.factors)
        yield from self.begin(factors, options, "start")
        self.entrants.append(self._progress())

    def _progress(self) -> StartProgress:
        return StartProgress(self.factors, self.previous, self.momentum, self.action, self.head)

    def race(self, sweeps: int) -> Task[list[float] | None]:
        """Choose among the starts, with at most so many `sweeps` for each. The head calls their turns.

        The nodes are left with the winner, ready for its next sweep. Return its errors so far.
        """
        entrants, self.entrants = self.entrants, []
        turns = _turns([entrant.head for entrant in entrants if entrant.head], sweeps)
        while len(entrants) > 1:
            place, has_won = (yield from self.network.broadcast(np.array(next(turns)), "control"))[0]
            self.factors, self.previous, self.momentum, self.action, self.head = entrants[place]
            if has_won:
                break
            yield from self._sweep()
            entrants[place] = self._progress()
        return None if self.head is None else list(self.head.objectives)

    def solve_slab_factor(self, stage: str) -> Task[None]:
        """Set the slab mode's factor to the least-squares solution for the other factors.

        The central unit asks for this through the cluster head, so the terms are added up the tree and solved there.
        """
        mode, other = self.slab.mode, self.factors[self.slab.mode - 1]
        self.factors[mode] = zeros = np.zeros((len(other), self.padded[mode], other.shape[2]), other.dtype)
        terms = yield from self.network.reduce(self.blocks.terms(self.factors, mode), stage)
        solution = None if terms is None else self._solved(terms[None], zeros[:1], mode)[0]
        self.factors[mode] = np.array((yield from self.network.broadcast(solution, stage)))

    def _update(self, factors: list[Array], mode: int) -> Task[Array]:
        """One ALS update: each node forms its normal equations, averages them by consensus, and solves."""
        terms = self.blocks.terms(factors, mode)
        sizes = self.blocks.term_rows(self.sizes[mode], terms.shape[2]) * terms[0, 0].nbytes
        return self._solved((yield from self.network.average(terms, mode, sizes)), factors[mode], mode)

    def _solved(self, terms: Array, before: Array, mode: int) -> Array:
        """Each node's rows for its `terms`. Non-negative ones are sought from those that it had `before`."""
        if mode not in self.nonnegative:
            return self.blocks.solve(terms)
        pairs = zip(terms, before, strict=True)
        return np.array([self.blocks.equations(own).solve_nonnegative(old) for own, old in pairs])

    def sweep(self) -> Task[SweepStatus | None]:
        """One sweep, of which the cluster head tells the central unit."""
        yield from self._sweep()
        if self.head is None:
            return None
        self._for_central_unit("control", np.empty(len(SweepStatus._fields)))
        return SweepStatus(self.head.error, self.head.converged, self.action != CONTINUE)

    def _sweep(self) -> Task[None]:
        """Update every factor once, and once more without momentum if the cluster head rejects the result."""
        action = REDO
        while action == REDO:
            factors = list(self.factors)
            if self.momentum:
                pairs = zip(factors, self.previous, strict=True)
                factors = [new + self.momentum * (new - old) for new, old in pairs]
                for mode in self.nonnegative:
                    factors[mode] = np.maximum(factors[mode], 0)
            for mode in range(len(factors)):
                factors[mode] = yield from self._update(factors, mode)
            action, self.momentum, scales = yield from self._decide(factors)
        if scales is not None:
            factors = [factor * scale for factor, scale in zip(factors, scales, strict=True)]
            self.factors = [factor * scale for factor, scale in zip(self.factors, scales, strict=True)]
        self.previous, self.factors, self.action = self.factors, factors, action

    def _decide(self, factors: list[Array]) -> Task[tuple[int, float, Array | None]]:
        """Reduce the error to the cluster head, and broadcast its action, momentum and column scales.

        The scales, of shape (order, rank), normalise the shared factors' columns and move their lengths into
        the slab mode. They are None while no length has drifted far from 1.
        """
        shared = [mode for mode in range(len(factors)) if mode != self.slab.mode]
        squares = [np.vecdot(factors[mode].mT, factors[mode].mT).real / self._copies(mode) for mode in shared]
        distances = self.blocks.distances(factors, after_sweep=True)
        total = yield from self.network.reduce(np.column_stack([distances, *squares]), "control")
        decision = None
        if self.head is not None and total is not None:
            lengths = np.sqrt(np.where(total[1:] > 1e-300, total[1:], 1))
            drifted = lengths.max() > LENGTH_DRIFT or lengths.min() < 1 / LENGTH_DRIFT
            decision = np.concatenate(
                [self.head.judge(total[0]), lengths if drifted else np.ones_like(lengths)]
            )
        decision = (yield from self.network.broadcast(decision, "control"))[0]
        lengths = decision[2:].reshape(len(shared), -1)
        scales = (
            None if (lengths == 1).all() else np.insert(1 / lengths, self.slab.mode, lengths.prod(0), axis=0)
        )
        return int(decision[0]), float(decision[1]), scales

    def _copies(self, mode: int) -> int:
        """The number of nodes that hold each row of a factor."""
        return len(self.slab.processes) // len(self.slab.cuts[mode])

    def estimate(self) -> Task[list[Array | None]]:
        """The cluster's factors, with each row the mean of the nodes' copies of it."""
        means = []
        for mode, stack in enumerate(self.factors):
            means.append((yield from self._sum_rows(stack / self._copies(mode), mode, "stitching")))
        return means

    def refit(self, factors: Mapping[int, Array]) -> Task[tuple[Array, float] | None]:
        """The least-squares slab factor for the given shared factors, and the relative error of that model.

        The nodes' own factors are left as they were.
        """
        own, self.factors = self.factors, list(self.factors)
        yield from self.receive(factors, "stitching")
        yield from self.solve_slab_factor("stitching")
        distance = yield from self.distance({}, "stitching")
        found, self.factors = self.factors[self.slab.mode][0], own
        if self.head is None or distance is None:
            return None
        return self._for_central_unit("stitching", found), self.head.relative(distance[0])

    def mttkrp(self, mode: int, changed: Mapping[int, Array], stage: str) -> Task[Array | None]:
        """The cluster's term of a mode's MTTKRP, after the nodes have received the `changed` factors."""
        yield from self.receive(changed, stage)
        rank = self.factors[0].shape[2]
        return (yield from self._sum_rows(self.blocks.terms(self.factors, mode)[:, rank:], mode, stage))

    def row_terms(
        self, mode: int, changed: Mapping[int, Array], uncertain: bool, stage: str
    ) -> Task[Array | None]:
        """The same for data with gaps, as `row_equations` takes it. `uncertain` says to use the variances."""
        yield from self.receive(changed, stage)
        assert isinstance(self.blocks, WeightedBlocks)
        terms = self.blocks.row_terms(self.factors, mode, self.variances if uncertain else ())
        return (yield from self._sum_rows(terms, mode, stage))

    def project(self, bases: Mapping[int, Array], stage: str) -> Task[Array | None]:
        """The cluster's term of the tensor's projection on these `bases`, of which there is one for every mode."""
        yield from self.receive(bases, stage)
        shape = [stack.shape[2] for stack in self.factors]
        cores = np.zeros((len(self.network.nodes), *shape), self.factors[0].dtype)
        for node, operand in enumerate(self.blocks.operands):
            if operand.squared_norm:
                cores[node] = operand.project(self.blocks.of_node(self.factors, node))
        return self._for_central_unit(stage, (yield from self.network.reduce(cores, stage)))

    def distance(self, changed: Mapping[int, Array], stage: str) -> Task[Array | None]:
        """The squared distance from data to model, after the nodes have received the `changed` factors."""
        yield from self.receive(changed, stage)
        total = yield from self.network.reduce(self.blocks.distances(self.factors)[:, None], stage)
        return self._for_central_unit(stage, total)

    def _sum_rows(self, stack: Array, mode: int, stage: str) -> Task[Array | None]:
        """Add the nodes' rows in `stack` into one matrix for the slab, which goes to the central unit."""
        spans, rows = self.subtree_rows[mode], self.rows[mode]
        parts = []
        for place, node in enumerate(self.network.nodes):
            parts.append(np.zeros((spans[node].stop - spans[node].start, *stack.shape[2:]), stack.dtype))
            parts[-1][rows_within(rows[node], spans[node])] = stack[place, : self.sizes[mode, place]]
        return self._for_central_unit(stage, (yield from self.network.reduce(parts, stage, spans)))

    def _for_central_unit(self, stage: str, message: Message) -> Message:
        """The message, once it is counted on the link between the cluster head and the central unit."""
        if message is not None:
            self.network.count_with_central_unit(stage, message.nbytes)
        return message
