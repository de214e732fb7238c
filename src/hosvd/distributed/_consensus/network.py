"""The messages among a cluster's nodes, as one process sends, receives and counts them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hosvd._runtime.typing import Array
from hosvd.distributed._comm.communicator import Task
from hosvd.distributed._consensus.lossy_links import RECEIPT_BYTES, LossyLinks, RunningSums, messages_of
from hosvd.distributed._consensus.plan import CommunicationPlan, Rounds

STAGES = ("start", "consensus", "control", "stitching", "polish")


class _Links:
    """This process's part of one round of consensus, for the round's `matrix` and the process of each node.

    - `sources`: the processes from which it receives.
    - `sends`: for each process to which it sends, the local nodes whose values go there.
    - `matrix`: the local nodes' rows of the round's matrix. Its columns follow the local and the received
      values, stacked process by process in `order`.
    - `incoming`: for each message of the round, whether a local node receives it. For those that one does,
      `receivers` has that node's place, `senders` the sender's column in `matrix`, and `entries` the entry there.
    - `diagonal`: the local nodes' entries on the diagonal of the round's matrix.
    """

    def __init__(self, matrix: Any, processes: Array, process: int) -> None:
        own, entries = processes == process, matrix.tocoo()
        needed = np.union1d(entries.col[own[entries.row]], np.flatnonzero(own))
        self.sources = [int(peer) for peer in np.unique(processes[needed]) if peer != process]
        self.order = sorted([*self.sources, process])
        columns = needed[np.argsort(processes[needed], kind="stable")]
        self.matrix = matrix[np.flatnonzero(own)][:, columns].sorted_indices()
        places = np.cumsum(own) - 1
        leaving = own[entries.col] & ~own[entries.row]
        receivers, senders = processes[entries.row[leaving]], entries.col[leaving]
        self.sends = {
            int(peer): places[np.unique(senders[receivers == peer])] for peer in np.unique(receivers)
        }
        to, origin, values = messages_of(matrix)
        self.incoming = own[to]
        column_of = np.zeros(len(own), int)
        column_of[columns] = np.arange(len(columns))
        self.receivers, self.senders = places[to[self.incoming]], column_of[origin[self.incoming]]
        self.entries, self.diagonal = values[self.incoming], matrix.diagonal()[own]


class Network:
    """Consensus, broadcast and reduce among one cluster's nodes, for those `nodes` that run in this process.

    `processes[n]` runs node n, and `process` is this one. `traffic` has a row (rounds, messages, bytes) for
    each of the `STAGES`. It counts the messages of the algorithm, from node to node, although nodes in one
    process really share memory, and a value that several of them need is received only once.

    Every process draws the `losses` of all of the cluster's links from the same seed, so they do not depend on
    where the nodes run.
    """

    def __init__(
        self, processes: Sequence[int], plan: CommunicationPlan, process: int, losses: LossyLinks
    ) -> None:
        self.plan, self.process, self.processes = plan, process, list(processes)
        # Only the head's process knows of the link to the central unit, so that link has draws of its own.
        self.losses, self._central_losses = losses, LossyLinks(losses.drop, losses.rng.spawn(1)[0])
        self.nodes = [node for node, peer in enumerate(self.processes) if peer == process]
        self.has_head = self.processes[0] == process
        self.is_spread = len(self.nodes) < len(self.processes)
        self.traffic = np.zeros((len(STAGES), 3), np.int64)
        self._links: dict[int, _Links] = {}

    def count(self, stage: str, rounds: int, messages: int, size: int) -> None:
        """Add to the traffic. Only the head's process counts rounds, so the processes' counts can be summed."""
        self.traffic[STAGES.index(stage)] += rounds * self.has_head, messages, size

    def count_with_central_unit(self, stage: str, size: int) -> None:
        """Count one message between the cluster head and the central unit."""
        if self.has_head:
            self._count_round(stage, np.ones(1, bool), np.array([size]), self._central_losses)

    def _count_round(self, stage: str, incoming: Array, sizes: Array, losses: LossyLinks) -> None:
        """Count a round in which every message must arrive. `sizes` are the bytes of the `incoming` ones."""
        if not losses.drop:
            self.count(stage, 1, len(sizes), int(sizes.sum()))
            return
        copies, receipts = losses.until_received(len(incoming))
        sent, answers = copies[incoming], int(receipts[incoming].sum())
        size = int(sent @ sizes) + RECEIPT_BYTES * answers
        self.count(stage, 2 * int(copies.max()), int(sent.sum()) + answers, size)

    def average(self, terms: Array, mode: int, sizes: Array) -> Task[Array]:
        """Average the local nodes' `terms` over each one's group for this mode.

        With slots, the result is that mean times a constant, which cancels when the normal equations are
        solved. `sizes` are the bytes of each node's terms without padding, for the traffic count.
        """
        rounds, slots, _, resends = self.plan.schedules[mode]
        if slots is not None:
            place = np.arange(len(terms)), slots[self.nodes]
            slotted = np.zeros((len(terms), slots.max() + 1, *terms.shape[1:]), terms.dtype)
            slotted[place] = terms
            terms, sizes = slotted, np.full(len(terms), slotted[0].nbytes)
        run = self._run if resends or not self.losses.drop or not rounds else self._run_without_resending
        values = yield from run(terms.reshape(len(terms), -1).view(np.float64), rounds, sizes)
        terms = values.view(terms.dtype).reshape(terms.shape)
        return terms if slots is None else terms[place]

    def _run(self, values: Array, rounds: Rounds, sizes: Array) -> Task[Array]:
        for matrix, steps in rounds:
            links = self._links_of(matrix)
            change = links.matrix @ (yield from self._heard(links, values))
            change *= steps[self.nodes, None]
            values = np.subtract(values, change, out=change)
            self._count_round("consensus", links.incoming, sizes[links.receivers], self.losses)
        return values

    def _run_without_resending(self, values: Array, rounds: Rounds, sizes: Array) -> Task[Array]:
        """Rounds with Metropolis weights, which are all alike, on links that lose messages."""
        links = self._links_of(rounds[0][0])
        sums = RunningSums(values, links.receivers, links.senders, -links.entries, 1 - links.diagonal)
        for _ in rounds:
            arrivals = self.losses.arrivals(len(links.incoming))[links.incoming]
            sums.step((yield from self._heard(links, sums.held)), arrivals)
        size = int((sizes[links.receivers] + values.itemsize).sum())  # each message also carries a weight
        self.count("consensus", len(rounds), len(rounds) * len(links.receivers), len(rounds) * size)
        return sums.estimates()

    def _links_of(self, matrix: Any) -> _Links:
        if id(matrix) not in self._links:
            self._links[id(matrix)] = _Links(matrix, np.array(self.processes), self.process)
        return self._links[id(matrix)]

    def _heard(self, links: _Links, values: Array) -> Task[Array]:
        """The local nodes' values and those of their neighbours, in the order of the columns of `links.matrix`."""
        if not self.is_spread:
            return values
        received = yield {peer: values[rows] for peer, rows in links.sends.items()}, links.sources
        return np.concatenate([received[peer] if peer != self.process else values for peer in links.order])

    def subtree_rows(self, rows: Sequence[slice]) -> list[slice]:
        """For each node, the shortest range that covers its own `rows` and those of all nodes below it in the tree."""
        spans = list(rows)
        for level in reversed(self.plan.levels):
            for parent, child in level:
                pair = spans[parent], spans[child]
                spans[parent] = slice(min(cut.start for cut in pair), max(cut.stop for cut in pair))
        return spans

    def broadcast(
        self, value: Array | None, stage: str, spans: Sequence[slice] | None = None
    ) -> Task[list[Array]]:
        """Send the head's `value` down the tree, and return what each local node receives.

        With `spans`, from `subtree_rows`, a node receives only the rows that it and the nodes below it need.
        """
        held: dict[int, Any] = {0: value}

        def send(parent: int, child: int) -> Array:
            part: Array = (
                held[parent] if spans is None else held[parent][rows_within(spans[child], spans[parent])]
            )
            return part

        def receive(child: int, parent: int, message: Array) -> None:
            held[child] = message

        yield from self._relay(self.plan.levels, send, receive, stage)
        return [held[node] for node in self.nodes]

    def reduce(
        self, values: Iterable[Array], stage: str, spans: Sequence[slice] | None = None
    ) -> Task[Array | None]:
        """Sum the nodes' `values` up the tree, overwriting them. Only the head's process gets the sum.

        With `spans`, from `subtree_rows`, each node's value has only the rows of its span.
        """
        held = dict(zip(self.nodes, values, strict=True))

        def receive(parent: int, child: int, message: Array) -> None:
            held[parent][... if spans is None else rows_within(spans[child], spans[parent])] += message

        levels = [[(child, parent) for parent, child in level] for level in reversed(self.plan.levels)]
        yield from self._relay(levels, lambda child, parent: held[child], receive, stage)
        return held.get(0)

    def _relay(
        self,
        levels: Sequence[Sequence[tuple[int, int]]],
        send: Callable[[int, int], Array],
        receive: Callable[[int, int, Array], None],
        stage: str,
    ) -> Task[None]:
        """Pass messages along the edges (sender, receiver) of each level in turn, one round for each level."""
        processes = self.processes
        for level in levels:
            outgoing: dict[int, dict[tuple[int, int], Array]] = defaultdict(dict)
            for edge in level:
                if processes[edge[0]] == self.process:
                    outgoing[processes[edge[1]]][edge] = send(*edge)
            inbox: Mapping[int, Any] = {self.process: outgoing.pop(self.process, None)}
            incoming = [processes[receiver] == self.process for _, receiver in level]
            edges = list(itertools.compress(level, incoming))
            if self.is_spread:
                sources = {processes[sender] for sender, _ in edges} - {self.process}
                inbox = {**(yield outgoing, sources), **inbox}
            sizes = []
            for sender, receiver in edges:
                message = inbox[processes[sender]][sender, receiver]
                receive(receiver, sender, message)
                sizes.append(message.nbytes)
            self._count_round(stage, np.array(incoming), np.array(sizes, int), self.losses)


def rows_within(rows: slice, frame: slice) -> slice:
    """Where `rows` lie in an array that holds only the rows `frame`."""
    return slice(rows.start - frame.start, rows.stop - frame.start)
