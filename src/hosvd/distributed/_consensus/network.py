"""The messages among a cluster's nodes, as one process sends, receives and counts them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hosvd._runtime.typing import Array
from hosvd.distributed._comm.communicator import Task
from hosvd.distributed._consensus.averaging import Round
from hosvd.distributed._consensus.lossy_links import LossyLinks, RunningSums, messages_of
from hosvd.distributed._consensus.plan import CommunicationPlan

STAGES = ("start", "consensus", "control", "stitching", "polish")
NUMBER_BYTES = 8


class _Links:
    """This process's part of one round of consensus, for the round's `matrix` and the process of each node.

    - `sources`: the processes from which it receives.
    - `sends`: for each process to which it sends, the local nodes whose values go there.
    - `matrix`: the local nodes' rows of the round's matrix. Its columns follow the local and the received
      values, stacked process by process in `order`.
    - `targets`: the node that receives each message of the round, and `incoming`: whether that is a local one. If so,
      `receivers` has that node's place, `senders` the sender's column in `matrix`, and `entries` the entry there.
    - `diagonal`: the local nodes' entries on the diagonal of the round's matrix.
    """

    def __init__(self, matrix: Any, processes: Array, process: int) -> None:
        own = processes == process
        places = np.cumsum(own) - 1
        self.targets, origins, entries = messages_of(matrix)
        self.incoming = own[self.targets]
        needed = np.union1d(origins[self.incoming], np.flatnonzero(own))
        self.order = np.unique(processes[needed]).tolist()
        self.sources = [peer for peer in self.order if peer != process]
        columns = needed[np.argsort(processes[needed], kind="stable")]
        self.matrix = matrix[np.flatnonzero(own)][:, columns].sorted_indices()
        peers, leaving = processes[self.targets], own[origins] & ~self.incoming
        self.sends = {
            peer: places[np.unique(origins[leaving & (peers == peer)])]
            for peer in np.unique(peers[leaving]).tolist()
        }
        column_of = np.zeros(len(own), int)
        column_of[columns] = np.arange(len(columns))
        self.receivers = places[self.targets[self.incoming]]
        self.senders = column_of[origins[self.incoming]]
        self.entries = entries[self.incoming]
        self.diagonal = matrix.diagonal()[own]


class Network:
    """The links among one cluster's nodes, as seen by those `nodes` that run in this process.

    `processes[n]` runs node n, and `process` is this one. `traffic` has the whole cluster's rounds, messages and bytes
    in each of the `STAGES`. It counts the messages of the algorithm, from node to node, although nodes in one
    process really share memory, and a value that several of them need is received only once.

    Every process draws the `losses` of all of the cluster's links from the same seed, so they do not depend on
    where the nodes run.
    """

    def __init__(
        self, processes: Sequence[int], plan: CommunicationPlan, process: int, losses: LossyLinks
    ) -> None:
        self.plan, self.process, self.processes, self.losses = plan, process, list(processes), losses
        self.nodes = [node for node, peer in enumerate(self.processes) if peer == process]
        self.has_head = self.processes[0] == process
        self.traffic = {stage: np.zeros(3, np.int64) for stage in STAGES}
        self._links: dict[int, _Links] = {}

    def count_with_head(self, stage: str, sizes: Array | int) -> None:
        """Count a sum up the tree, or a broadcast down it. `sizes` are the bytes on the link above each node."""
        self._count_levels(stage, sizes, self.plan.levels[1:])

    def count_with_central_unit(self, stage: str, sizes: Array | int) -> None:
        """The same, and on the link above the head, which leads to the central unit."""
        self._count_levels(stage, sizes, self.plan.levels)

    def count_from_head(self, stage: str, size: int) -> None:
        """Count a message on that link alone."""
        self._count_levels(stage, size, self.plan.levels[:1])

    def _count_levels(self, stage: str, sizes: Array | int, levels: Sequence[Array]) -> None:
        by_node = np.full(len(self.processes), sizes)
        for level in levels:
            self.traffic[stage] += self.losses.cost(by_node[level])

    def subtree_sizes(self, rows: Sequence[slice]) -> Array:
        """For each node, the length of the range that covers its own `rows` and those of all nodes below it."""
        starts, stops = np.array([(cut.start, cut.stop) for cut in rows]).T
        for level in reversed(self.plan.levels[1:]):
            np.minimum.at(starts, self.plan.parents[level], starts[level])
            np.maximum.at(stops, self.plan.parents[level], stops[level])
        sizes: Array = stops - starts
        return sizes

    def at_head(self, term: Array, finish: Callable[[Array], Array]) -> Task[Array]:
        """`finish` of the sum of the terms of the cluster's processes, which only the head's process computes."""
        head, others = self.processes[0], sorted(set(self.processes) - {self.processes[0]})
        if not self.has_head:
            yield {head: term}, ()
            answer: Array = (yield {}, [head])[head]
            return answer
        received = yield {}, others
        answer = finish(sum((received[peer] for peer in others), term))
        yield dict.fromkeys(others, answer), ()
        return answer

    def average(self, terms: Array, mode: int, sizes: Array) -> Task[Array]:
        """Average the local nodes' `terms` over each one's group for this mode.

        With slots, the result is that mean times a constant, which cancels when the normal equations are
        solved. `sizes` are the bytes of all nodes' terms without padding, for the traffic count.
        """
        rounds, slots, _, resends = self.plan.schedules[mode]
        if slots is not None:
            place = np.arange(len(terms)), slots[self.nodes]
            slotted = np.zeros((len(terms), slots.max() + 1, *terms.shape[1:]), terms.dtype)
            slotted[place] = terms
            terms, sizes = slotted, np.full(len(sizes), slotted[0].nbytes)
        run = self._run if resends or not self.losses.drop or not rounds else self._run_without_resending
        values = yield from run(terms.reshape(len(terms), -1).view(np.float64), rounds, sizes)
        terms = values.view(terms.dtype).reshape(terms.shape)
        return terms if slots is None else terms[place]

    def _run(self, values: Array, rounds: list[Round], sizes: Array) -> Task[Array]:
        change = None
        for matrix, steps, momenta in rounds:
            links, own = self._links_of(matrix), self.nodes
            local = Round(links.matrix, steps[own], None if momenta is None else momenta[own])
            change = local.change(local.matrix @ (yield from self._heard(links, values)), change)
            values = values - change
            self.traffic["consensus"] += self.losses.cost(sizes[links.targets])
        return values

    def _run_without_resending(self, values: Array, rounds: list[Round], sizes: Array) -> Task[Array]:
        """Rounds with Metropolis weights, which are all alike, on links that lose messages."""
        links = self._links_of(rounds[0][0])
        sums = RunningSums(values, links.receivers, links.senders, -links.entries, 1 - links.diagonal)
        for _ in rounds:
            arrivals = self.losses.arrivals(len(links.incoming))[links.incoming]
            sums.step((yield from self._heard(links, sums.held)), arrivals)
        size = (sizes[links.targets] + NUMBER_BYTES).sum()  # each message also carries a weight
        self.traffic["consensus"] += len(rounds) * np.array([1, len(links.targets), size])
        return sums.estimates()

    def _links_of(self, matrix: Any) -> _Links:
        if id(matrix) not in self._links:
            self._links[id(matrix)] = _Links(matrix, np.array(self.processes), self.process)
        return self._links[id(matrix)]

    def _heard(self, links: _Links, values: Array) -> Task[Array]:
        """The local nodes' values and those of their neighbours, in the order of the columns of `links.matrix`."""
        if len(self.nodes) == len(self.processes):
            return values
        received = yield {peer: values[rows] for peer, rows in links.sends.items()}, links.sources
        return np.concatenate([received[peer] if peer != self.process else values for peer in links.order])
