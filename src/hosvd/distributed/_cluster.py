"""Consensus ALS in one cluster: the part that falls to the nodes on this rank.

Each node keeps its own rows of every factor. Nodes differ in their last bits even after exact consensus, so
all that needs a decision is summed up the tree to the master, which floods its verdict.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hosvd._model.momentum import momentum_after
from hosvd._operands.blocked.regions import extent, within
from hosvd._runtime.convergence import Monitor
from hosvd._runtime.typing import Array
from hosvd.distributed._blocks import Blocks, blocks_for
from hosvd.distributed._network import Network, rows_within
from hosvd.distributed._partition import Slab
from hosvd.distributed._world import Task

GO_ON, RETAKE, STOP = range(3)


class Rules(NamedTuple):
    """When a master stops its cluster, and whether it lets the nodes use momentum."""

    max_iter: int
    tol: float
    momentum: bool


class Status(NamedTuple):
    """What a master tells the central unit after a sweep."""

    error: float
    converged: bool
    stopped: bool


class Master:
    """Judges each sweep. As in a central fit, one with momentum that gains too little is retaken from rest."""

    def __init__(self, rules: Rules, squared_norm: float, dtype: np.dtype[np.generic]) -> None:
        self.rules, self.squared_norm = rules, squared_norm
        self.monitor = Monitor("cluster", rules.max_iter, rules.tol, dtype)
        self.streak = 0

    def relative(self, distance: float) -> float:
        return math.sqrt(max(distance, 0) / self.squared_norm) if self.squared_norm else 0.0

    def judge(self, distance: float) -> tuple[int, float]:
        """What the nodes do next, and with which momentum."""
        error, history = self.relative(distance), self.monitor.history
        if self.streak and not history[-1] - error > self.rules.tol * error:
            self.streak = 0
            return RETAKE, 0.0
        self.monitor.record(error)
        self.streak += self.rules.momentum
        stop = self.monitor.converged or len(history) == self.rules.max_iter or not math.isfinite(distance)
        return STOP if stop else GO_ON, momentum_after(self.streak)


class Cluster:
    """Methods are tasks that all ranks with a node in the cluster run together. Arguments matter on the master."""

    def __init__(self, slab: Slab, network: Network, arrays: Sequence[Array]) -> None:
        self.slab, self.network, self.arrays = slab, network, arrays
        self.factors: list[Array] = []
        self.stopped = True
        self.master: Master | None = None

    def prepare(self, scale: float, owned: bool) -> None:
        """Turn to the whole blocks, or to only the slices that this cluster owns."""
        full, regions = self.slab.regions(), self.slab.regions(owned=owned)
        nodes = self.network.nodes
        self.rows = [[region[mode] for region in regions] for mode in range(len(full[0]))]
        self.reach = [self.network.reach(rows) for rows in self.rows]
        self.padded = tuple(map(max, zip(*map(extent, regions), strict=True)))
        self.sizes = np.array([extent(regions[node]) for node in nodes]).T
        arrays = [array[within(regions[n], full[n])] for n, array in zip(nodes, self.arrays, strict=True)]
        self.blocks: Blocks = blocks_for(arrays, self.padded, scale)
        self.factors = [np.empty(0)] * len(self.padded)

    def receive(self, factors: Mapping[int, Array], stage: str) -> Task[None]:
        """Pass factors of the whole tensor, by mode, from the central unit to the nodes that use their rows."""
        for mode, factor in factors.items():
            reach, rows = self.reach[mode], self.rows[mode]
            own = factor[reach[0]]
            self._count_with_central_unit(stage, own)
            parts = yield from self.network.flood(own, stage, reach)
            stack = np.zeros((len(parts), self.padded[mode], own.shape[1]), np.result_type(own, float))
            for place, (node, part) in enumerate(zip(self.network.nodes, parts, strict=True)):
                stack[place, : self.sizes[mode, place]] = part[rows_within(rows[node], reach[node])]
            self.factors[mode] = stack

    def begin(self, factors: Mapping[int, Array], rules: Rules, stage: str) -> Task[None]:
        """Get ready to sweep. A slab factor that is not given is solved for."""
        yield from self.receive(factors, stage)
        if self.slab.mode not in factors:
            yield from self.solve_slab_factor(stage)
        squared_norm = yield from self.network.gather(self.blocks.squared_norms[:, None].copy(), stage)
        self.master = (
            None if squared_norm is None else Master(rules, float(squared_norm[0]), self.arrays[0].dtype)
        )
        self.previous, self.momentum, self.stopped = self.factors, 0.0, False

    def solve_slab_factor(self, stage: str) -> Task[None]:
        mode = self.slab.mode
        nodes, _, rank = self.factors[mode - 1].shape
        self.factors[mode] = np.zeros((nodes, self.padded[mode], rank), self.factors[mode - 1].dtype)
        self.factors[mode] = yield from self._solution(self.factors, mode, stage)

    def _solution(self, factors: list[Array], mode: int, stage: str) -> Task[Array]:
        terms = self.blocks.terms(factors, mode)
        rank = terms.shape[2]
        terms = yield from self.network.average(
            terms, mode, (rank + self.sizes[mode]) * terms[0, 0].nbytes, stage
        )
        return self.blocks.solve(terms)

    def sweep(self) -> Task[Status | None]:
        action = RETAKE
        while action == RETAKE:
            factors = list(self.factors)
            if self.momentum:
                pairs = zip(factors, self.previous, strict=True)
                factors = [new + self.momentum * (new - old) for new, old in pairs]
            for mode in range(len(factors)):
                factors[mode] = yield from self._solution(factors, mode, "consensus")
            action, self.momentum, scales = yield from self._verdict(factors)
        if scales is not None:
            factors = [factor * scale for factor, scale in zip(factors, scales, strict=True)]
            self.factors = [factor * scale for factor, scale in zip(self.factors, scales, strict=True)]
        self.previous, self.factors, self.stopped = self.factors, factors, action == STOP
        if self.master is None:
            return None
        self._count_with_central_unit("control", np.empty(len(Status._fields)))
        return Status(self.master.monitor.history[-1], self.master.monitor.converged, self.stopped)

    def _verdict(self, factors: list[Array]) -> Task[tuple[int, float, Array | None]]:
        """The master's action and momentum, and factors for each mode's columns if their lengths have drifted."""
        shared = [mode for mode in range(len(factors)) if mode != self.slab.mode]
        squares = [np.vecdot(factors[mode].mT, factors[mode].mT).real / self._copies(mode) for mode in shared]
        distances = self.blocks.distances(factors, after_sweep=True)
        total = yield from self.network.gather(np.column_stack([distances, *squares]), "control")
        verdict = None
        if self.master is not None and total is not None:
            lengths = np.sqrt(np.where(total[1:] > 1e-300, total[1:], 1))
            # Rescaling discards a dimension tree, so it waits until it is needed.
            drifted = lengths.max() > 16 or lengths.min() < 1 / 16
            verdict = np.concatenate(
                [self.master.judge(total[0]), lengths if drifted else np.ones_like(lengths)]
            )
        verdict = (yield from self.network.flood(verdict, "control"))[0]
        lengths = verdict[2:].reshape(len(shared), -1)
        scales = (
            None if (lengths == 1).all() else np.insert(1 / lengths, self.slab.mode, lengths.prod(0), axis=0)
        )
        return int(verdict[0]), float(verdict[1]), scales

    def _copies(self, mode: int) -> int:
        """The number of nodes that hold each row of a factor."""
        return len(self.slab.hosts) // len(self.slab.cuts[mode])

    def estimate(self, modes: Sequence[int]) -> Task[list[Array] | None]:
        """The cluster's factors of these modes, as the means of its nodes' copies."""
        factors = []
        for mode in modes:
            mean = yield from self._sum_rows(self.factors[mode] / self._copies(mode), mode, "stitching")
            factors += [] if mean is None else [mean]
        return factors or None

    def refit(self, factors: Mapping[int, Array]) -> Task[tuple[Array, float] | None]:
        """The best slab factor for these other ones, and its relative error. The nodes keep their own."""
        own, self.factors = self.factors, list(self.factors)
        yield from self.receive(factors, "stitching")
        yield from self.solve_slab_factor("stitching")
        found = yield from self.estimate([self.slab.mode])
        distance = yield from self.distance({}, "stitching")
        self.factors = own
        if self.master is None or found is None or distance is None:
            return None
        return found[0], self.master.relative(distance[0])

    def psi(self, changed: Mapping[int, Array], mode: int, stage: str) -> Task[Array | None]:
        yield from self.receive(changed, stage)
        rank = self.factors[0].shape[2]
        return (yield from self._sum_rows(self.blocks.terms(self.factors, mode)[:, rank:], mode, stage))

    def distance(self, changed: Mapping[int, Array], stage: str) -> Task[Array | None]:
        yield from self.receive(changed, stage)
        total = yield from self.network.gather(self.blocks.distances(self.factors)[:, None], stage)
        self._count_with_central_unit(stage, total)
        return total

    def _sum_rows(self, stack: Array, mode: int, stage: str) -> Task[Array | None]:
        """For the central unit, the sum of the nodes' rows, each in its place in the mode."""
        reach, rows = self.reach[mode], self.rows[mode]
        parts = []
        for place, node in enumerate(self.network.nodes):
            parts.append(np.zeros((reach[node].stop - reach[node].start, stack.shape[2]), stack.dtype))
            parts[-1][rows_within(rows[node], reach[node])] = stack[place, : self.sizes[mode, place]]
        total = yield from self.network.gather(parts, stage, reach)
        self._count_with_central_unit(stage, total)
        return total

    def _count_with_central_unit(self, stage: str, message: Array | None) -> None:
        if self.network.is_master and message is not None:
            self.network.count(stage, 1, 1, message.nbytes)
