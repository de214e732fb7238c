"""Consensus ALS in all clusters at once.

The nodes' copies of a factor differ in their last bits even after exact consensus, so nodes that each tested for
convergence could disagree and hang the job. Instead, a cluster's decisions rest on sums that have the same bits on
every process.
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hosvd._fit.race import Race
from hosvd._fit.run import Progress
from hosvd._fit.stopping import StoppingRule
from hosvd._runtime.typing import Array
from hosvd.distributed._clusters.cluster import Cluster
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._consensus.network import NUMBER_BYTES

# Columns of the shared factors are normalised once a length is off from 1 by this factor. Normalising
# discards the nodes' cached contractions, so it is not done in every sweep. A round number, never tuned.
LENGTH_DRIFT = 16


class ClusterRun(Progress):
    """One start of the cluster with this `index`. On a process without any of its nodes, there are no `stacks`."""

    def __init__(self, index: int, stacks: list[Array], rule: StoppingRule, has_momentum: bool) -> None:
        super().__init__(rule, has_momentum)
        self.index, self.stacks, self._before = index, stacks, stacks

    def proposal(self, nonnegative: Collection[int]) -> list[Array]:
        """The point from which the next sweep is taken."""
        if not self.momentum:
            return self.stacks
        pairs = zip(self.stacks, self._before, strict=True)
        ahead = [now + self.momentum * (now - before) for now, before in pairs]
        return [np.maximum(stack, 0) if mode in nonnegative else stack for mode, stack in enumerate(ahead)]

    def advance(self, stacks: list[Array], error: float, scales: Array | None) -> bool:
        """Move to the result of that sweep, if it is accepted. `scales` multiply each mode's columns."""
        if not self.accepts(error, error):
            return False
        if len(self.objectives) == 1:
            # That sweep moved from the whole tensor's model to the slab's, which is no direction to keep to.
            self.streak = 0
        self._before, self.stacks = self.stacks, stacks
        if scales is not None:
            self._before = [stack * scales[mode] for mode, stack in enumerate(self._before)]
            self.stacks = [stack * scales[mode] for mode, stack in enumerate(stacks)]
        return True


class ConsensusALS:
    """`own` has the clusters in which this process has nodes, by index. All processes must make the same calls."""

    def __init__(
        self, comm: Communicator, own: Mapping[int, Cluster], slab_mode: int, nonnegative: Collection[int]
    ) -> None:
        self.comm, self.own, self.slab_mode, self.nonnegative = comm, own, slab_mode, nonnegative
        self.squared_norms = self._totals(
            {index: sum(part.squared_norm for part in each.blocks.operands) for index, each in own.items()}
        )

    def hand_out(self, index: int, factors: Sequence[Array], stage: str) -> list[Array]:
        """The stacks with which a run of one cluster begins, from factors of its slab."""
        if (cluster := self.own.get(index)) is None:
            return []
        cluster.network.count_with_head(stage, NUMBER_BYTES)  # the squared norm
        return list(cluster.received(dict(enumerate(factors)), stage).values())

    def race(self, fields: Sequence[Sequence[ClusterRun]], sweeps: int) -> list[ClusterRun]:
        """Each cluster's best run, after at most so many `sweeps` of each."""
        races = [Race(field, sweeps) for field in fields]
        for turns in itertools.zip_longest(*races, fillvalue=[]):
            moving = list(itertools.chain(*turns))
            for _, cluster in self._local(moving):  # The head says whose turn it is, and whether it has won.
                cluster.network.count_with_head("control", 2 * NUMBER_BYTES)
            self._step(moving)
        return [race.leader for race in races]

    def sweep(self, runs: Sequence[ClusterRun]) -> None:
        """One sweep of each run. Its head tells the central unit the error, and whether it has converged or stopped."""
        self._step(runs)
        for _, cluster in self._local(runs):
            cluster.network.count_from_head("control", 3 * NUMBER_BYTES)

    @np.errstate(over="ignore", invalid="ignore")  # Inexact averages may diverge, which the errors show.
    def _step(self, runs: Sequence[ClusterRun]) -> None:
        """As in a central fit, a sweep with momentum that gains too little is taken again without."""
        while runs:
            tasks = {
                run.index: cluster.sweep(run.proposal(self.nonnegative), self.nonnegative)
                for run, cluster in self._local(runs)
            }
            swept = self.comm.interleave(tasks)
            totals = self._totals({index: measures for index, (_, measures) in swept.items()})
            rejected = []
            for run in runs:
                stacks = swept[run.index][0] if run.stacks else []
                measures = totals[run.index]
                scales = self._scales(measures[1:], len(stacks)) if stacks else None
                if not run.advance(stacks, self._relative(run.index, measures[0]), scales):
                    rejected.append(run)
            runs = rejected

    def _scales(self, squared_lengths: Array, order: int) -> Array | None:
        """For each mode, what normalises the shared factors' columns and moves their lengths into the slab mode.

        None while no length has drifted far from 1.
        """
        lengths = np.sqrt(np.where(squared_lengths > 1e-300, squared_lengths, 1)).reshape(order - 1, -1)
        if lengths.min() >= 1 / LENGTH_DRIFT and lengths.max() <= LENGTH_DRIFT:
            return None
        return np.insert(1 / lengths, self.slab_mode, lengths.prod(0), axis=0)

    @np.errstate(over="ignore", invalid="ignore")
    def factors(self, runs: Sequence[ClusterRun]) -> list[list[Array]]:
        """On the root, each run's factors of its slab. The other processes get an empty list."""
        shares = {
            run.index: [cluster.share_of_mean(stack, mode) for mode, stack in enumerate(run.stacks)]
            for run, cluster in self._local(runs)
        }
        means = self.comm.reduce(shares, _added)
        return [] if self.comm.process else [means[run.index] for run in runs]

    def refit(self, shared: Mapping[int, Array]) -> list[tuple[Array, float]]:
        """For each cluster, the least-squares slab factor for these shared factors, and its relative error."""
        is_nonnegative = self.slab_mode in self.nonnegative
        found = self.comm.interleave(
            {index: cluster.refit(shared, is_nonnegative) for index, cluster in self.own.items()}
        )
        factors = self._totals(
            {index: found[index][0] for index in found if self.own[index].network.has_head}
        )
        distances = self._totals({index: distance for index, (_, distance) in found.items()})
        return [(factors[index], self._relative(index, distances[index])) for index in sorted(factors)]

    def traffic(self) -> dict[int, Any]:
        """For each cluster and stage, the rounds, messages and bytes so far."""
        networks = {index: cluster.network for index, cluster in self.own.items()}
        return self._totals({index: each.traffic for index, each in networks.items() if each.has_head})

    def _local(self, runs: Sequence[ClusterRun]) -> list[tuple[ClusterRun, Cluster]]:
        return [(run, self.own[run.index]) for run in runs if run.index in self.own]

    def _totals(self, terms: dict[int, Any]) -> dict[int, Any]:
        """For each cluster, the sum of the terms that the processes have for it."""
        totals: dict[int, Any] = self.comm.all_reduce(terms, _added)
        return totals

    def _relative(self, index: int, distance: float) -> float:
        squared_norm = self.squared_norms[index]
        return math.sqrt(max(distance, 0) / squared_norm) if squared_norm else 0.0


def _added(first: Any, second: Any) -> Any:
    """The sum of numbers or arrays, or of lists or dicts of them, in which a missing key counts as zero."""
    if isinstance(first, dict):
        return first | second | {key: _added(first[key], second[key]) for key in first.keys() & second.keys()}
    return list(map(_added, first, second)) if isinstance(first, list) else first + second
