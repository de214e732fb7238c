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
    """This process's part in a round: its nodes' rows of the matrix, over the nodes from which they hear."""

    def __init__(self, matrix: Any, processes: Array, process: int) -> None:
        own, entries = processes == process, matrix.tocoo()
        heard = np.union1d(entries.col[own[entries.row]], np.flatnonzero(own))
        self.sources = [int(peer) for peer in np.unique(processes[heard]) if peer != process]
        self.processes = sorted([*self.sources, process])
        self.matrix = matrix[np.flatnonzero(own)][
            :, heard[np.argsort(processes[heard], kind="stable")]
        ].sorted_indices()
        places = np.cumsum(own) - 1
        told = own[entries.col] & ~own[entries.row]
        listeners, speakers = processes[entries.row[told]], entries.col[told]
        self.sends = {
            int(peer): places[np.unique(speakers[listeners == peer])] for peer in np.unique(listeners)
        }
        self.heard = np.bincount(
            places[entries.row[own[entries.row] & (entries.row != entries.col)]], minlength=own.sum()
        )


class Network:
    """A process gets one copy of what several of its nodes hear, but each node's message is counted.

    `traffic` has a row of rounds, messages and bytes for each of the `STAGES`.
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
        self.traffic[STAGES.index(stage)] += rounds * self.has_head, messages, size

    def average(self, terms: Array, mode: int, sizes: Array, stage: str) -> Task[Array]:
        """The mean of `terms` over each node's group, up to a factor. `sizes` are their bytes without padding."""
        rounds, slots, _ = self.plan.schedules[mode]
        if slots is not None:
            place = np.arange(len(terms)), slots[self.nodes]
            spread = np.zeros((len(terms), slots.max() + 1, *terms.shape[1:]), terms.dtype)
            spread[place] = terms
            terms, sizes = spread, np.full(len(terms), spread[0].nbytes)
        values = terms.reshape(len(terms), -1).view(np.float64)
        heard = np.zeros(len(terms), int)
        for matrix, steps in rounds:
            if id(matrix) not in self._links:
                self._links[id(matrix)] = _Links(matrix, np.array(self.processes), self.process)
            links, known = self._links[id(matrix)], values
            if self.is_spread:
                received = yield {peer: values[rows] for peer, rows in links.sends.items()}, links.sources
                known = np.concatenate(
                    [values if p == self.process else received[p] for p in links.processes]
                )
            change = links.matrix @ known
            change *= steps[self.nodes, None]
            values = np.subtract(values, change, out=change)
            heard += links.heard
        self.count(stage, len(rounds), int(heard.sum()), int(heard @ sizes))
        terms = values.view(terms.dtype).reshape(terms.shape)
        return terms if slots is None else terms[place]

    def subtree_rows(self, rows: Sequence[slice]) -> list[slice]:
        """For each node, the run of rows that covers its own and those of all nodes below it in the tree."""
        subtree_rows = list(rows)
        for level in reversed(self.plan.levels):
            for parent, child in level:
                pair = subtree_rows[parent], subtree_rows[child]
                subtree_rows[parent] = slice(min(cut.start for cut in pair), max(cut.stop for cut in pair))
        return subtree_rows

    def broadcast(
        self, value: Array | None, stage: str, subtree_rows: Sequence[slice] | None = None
    ) -> Task[list[Array]]:
        """The head's `value`, for each node here: whole, or only the rows of its `subtree_rows`."""
        held: dict[int, Any] = {0: value}

        def send(parent: int, child: int) -> Array:
            part: Array = (
                held[parent]
                if subtree_rows is None
                else held[parent][rows_within(subtree_rows[child], subtree_rows[parent])]
            )
            return part

        def receive(child: int, parent: int, message: Array) -> None:
            held[child] = message

        yield from self._relay(self._levels, send, receive, stage)
        return [held[node] for node in self.nodes]

    def reduce(
        self, values: Iterable[Array], stage: str, subtree_rows: Sequence[slice] | None = None
    ) -> Task[Array | None]:
        """On the head, the sum of the nodes' `values`, which it overwrites. Each has the rows of its `subtree_rows`."""
        held = dict(zip(self.nodes, values, strict=True))

        def receive(parent: int, child: int, message: Array) -> None:
            held[parent][
                ... if subtree_rows is None else rows_within(subtree_rows[child], subtree_rows[parent])
            ] += message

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
        """One round for each level, along its edges (sender, receiver)."""
        processes, messages, size = self.processes, 0, 0
        for level in levels:
            outgoing: dict[int, dict[tuple[int, int], Array]] = defaultdict(dict)
            for edge in level:
                if processes[edge[0]] == self.process:
                    outgoing[processes[edge[1]]][edge] = send(*edge)
            inbox: Mapping[int, Any] = {self.process: outgoing.pop(self.process, None)}
            if self.is_spread:
                inbox = {
                    **(yield outgoing, {processes[sender] for sender, _ in level} - {self.process}),
                    **inbox,
                }
            for sender, receiver in level:
                if processes[receiver] == self.process:
                    message = inbox[processes[sender]][sender, receiver]
                    receive(receiver, sender, message)
                    messages, size = messages + 1, size + message.nbytes
        self.count(stage, len(levels), messages, size)


def rows_within(rows: slice, frame: slice) -> slice:
    return slice(rows.start - frame.start, rows.stop - frame.start)
