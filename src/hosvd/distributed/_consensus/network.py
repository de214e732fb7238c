"""The messages among a cluster's nodes, as one process sends, receives and counts them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hosvd._runtime.typing import Array
from hosvd.distributed._comm.communicator import Task
from hosvd.distributed._consensus.plan import CommunicationPlan

STAGES = ("start", "consensus", "control", "stitching", "polish")


class _Links:
    """This process's part of one round of consensus, for the round's `matrix` and the process of each node.

    - `sources`: the processes from which it receives.
    - `sends`: for each process to which it sends, the local nodes whose values go there.
    - `matrix`: the local nodes' rows of the round's matrix. Its columns follow the local and the received
      values, stacked process by process in `order`.
    - `message_counts`: the number of messages that each local node receives.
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
        self.message_counts = np.bincount(
            places[entries.row[own[entries.row] & (entries.row != entries.col)]], minlength=own.sum()
        )


class Network:
    """Consensus, broadcast and reduce among one cluster's nodes, for those `nodes` that run in this process.

    `processes[n]` runs node n, and `process` is this one. `traffic` has a row (rounds, messages, bytes) for
    each of the `STAGES`. It counts the messages of the algorithm, from node to node, although nodes in one
    process really share memory, and a value that several of them need is received only once.
    """

    def __init__(self, processes: Sequence[int], plan: CommunicationPlan, process: int) -> None:
        self.plan, self.process, self.processes = plan, process, list(processes)
        self.nodes = [node for node, peer in enumerate(self.processes) if peer == process]
        self.has_head = self.processes[0] == process
        self.is_spread = len(self.nodes) < len(self.processes)
        self.traffic = np.zeros((len(STAGES), 3), np.int64)
        self._links: dict[int, _Links] = {}
        self._levels = [
            [edge for edge in level if process in (self.processes[edge[0]], self.processes[edge[1]])]
            for level in plan.levels
        ]

    def count(self, stage: str, rounds: int, messages: int, size: int) -> None:
        """Add to the traffic. Only the head's process counts rounds, so the processes' counts can be summed."""
        self.traffic[STAGES.index(stage)] += rounds * self.has_head, messages, size

    def average(self, terms: Array, mode: int, sizes: Array, stage: str) -> Task[Array]:
        """Average the local nodes' `terms` over each one's group for this mode.

        With slots, the result is that mean times a constant, which cancels when the normal equations are
        solved. `sizes` are the bytes of each node's terms without padding, for the traffic count.
        """
        rounds, slots, _ = self.plan.schedules[mode]
        if slots is not None:
            place = np.arange(len(terms)), slots[self.nodes]
            slotted = np.zeros((len(terms), slots.max() + 1, *terms.shape[1:]), terms.dtype)
            slotted[place] = terms
            terms, sizes = slotted, np.full(len(terms), slotted[0].nbytes)
        values = terms.reshape(len(terms), -1).view(np.float64)
        counts = np.zeros(len(terms), int)
        for matrix, steps in rounds:
            if id(matrix) not in self._links:
                self._links[id(matrix)] = _Links(matrix, np.array(self.processes), self.process)
            links, known = self._links[id(matrix)], values
            if self.is_spread:
                received = yield {peer: values[rows] for peer, rows in links.sends.items()}, links.sources
                known = np.concatenate([received[p] if p != self.process else values for p in links.order])
            change = links.matrix @ known
            change *= steps[self.nodes, None]
            values = np.subtract(values, change, out=change)
            counts += links.message_counts
        self.count(stage, len(rounds), int(counts.sum()), int(counts @ sizes))
        terms = values.view(terms.dtype).reshape(terms.shape)
        return terms if slots is None else terms[place]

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

        yield from self._relay(self._levels, send, receive, stage)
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

        levels = [[(child, parent) for parent, child in level] for level in reversed(self._levels)]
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
        processes, messages, size = self.processes, 0, 0
        for level in levels:
            outgoing: dict[int, dict[tuple[int, int], Array]] = defaultdict(dict)
            for edge in level:
                if processes[edge[0]] == self.process:
                    outgoing[processes[edge[1]]][edge] = send(*edge)
            inbox: Mapping[int, Any] = {self.process: outgoing.pop(self.process, None)}
            if self.is_spread:
                sources = {processes[sender] for sender, _ in level} - {self.process}
                inbox = {**(yield outgoing, sources), **inbox}
            for sender, receiver in level:
                if processes[receiver] == self.process:
                    message = inbox[processes[sender]][sender, receiver]
                    receive(receiver, sender, message)
                    messages, size = messages + 1, size + message.nbytes
        self.count(stage, len(levels), messages, size)


def rows_within(rows: slice, frame: slice) -> slice:
    """Where `rows` lie in an array that holds only the rows `frame`."""
    return slice(rows.start - frame.start, rows.stop - frame.start)
